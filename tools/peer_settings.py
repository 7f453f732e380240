"""Reports the settings, variables and flags of pip and uv that data/peers.toml doesn't sort.

It asks the pip and the uv that are installed beside it, and exits with 1 if it finds any.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from wheelhook.formats.peers import handling_of

PIP, UV = [sys.executable, "-m", "pip"], [sys.executable, "-m", "uv"]
PIP_COMMANDS = "install download wheel lock list index uninstall freeze show"
UV_COMMANDS = "add,export,lock,pip compile,pip install,pip sync,run,sync,tool install,tool run"
#: For each of uv's tables: the file that has it, and the lines that open it.
UV_TABLES = {
    "uv": ("pyproject.toml", "[tool.uv]\n"),
    "uv-pip": ("uv.toml", "[pip]\n"),
    "uv-index": ("uv.toml", '[[index]]\nurl = "https://index.invalid"\n'),
}


def said_by(*command: str, folder: str | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def flags_in(usage: str) -> set[str]:
    return set(re.findall(r"(?m)^ {2,6}(?:-\w, )?--([a-z0-9-]+)", usage))


def uv_keys(table: str, candidates: Iterable[str]) -> Iterator[str]:
    """Those of the candidates that uv knows as keys of a table.

    uv prints no list of its keys. But no key takes `[[1]]`, so it names each one that it knows.
    A key that is in neither its help nor --show-settings is missed.
    """
    filename, opening = UV_TABLES[table]
    keys = sorted(set(candidates) - {"url"})
    with tempfile.TemporaryDirectory() as folder:
        while True:
            Path(folder, filename).write_text(opening + "".join(f"{key} = [[1]]\n" for key in keys))
            found = re.search(
                r"\d+ \| ([a-z0-9-]+) = ", said_by(*UV, "cache", "dir", folder=folder)
            )
            if not found or found[1] not in keys:
                return
            keys.remove(found[1])
            yield found[1]


def known_to_peers() -> dict[str, set[str]]:
    """The names that pip and uv have, by the table of peers.toml that should sort them."""
    pip = "".join(said_by(*PIP, command, "--help") for command in PIP_COMMANDS.split())
    uv = "".join(said_by(*UV, "help", *command.split()) for command in UV_COMMANDS.split(","))
    shown = said_by(*UV, "pip", "install", "--show-settings", "lib")
    fields = [field.replace("_", "-") for field in re.findall(r"(?m)^ +([a-z_]+):", shown)]
    candidates = {*flags_in(uv), *fields, *re.findall(r"\b[a-z]+(?:-[a-z]+)+\b", uv)}
    return {
        "pip": flags_in(pip),
        "uv": {
            *flags_in(uv),
            *re.findall(r"env:\s+(UV_\w+)", uv),
            *uv_keys("uv", candidates),
            *uv_keys("uv-pip", candidates),
        },
        "uv-index": set(uv_keys("uv-index", candidates)),
    }


def main() -> int:
    status = 0
    for table, names in known_to_peers().items():
        if unsorted := sorted(name for name in names if not handling_of(table, name)):
            print(f"[{table}] lacks: {' '.join(unsorted)}")
            status = 1
    print(
        said_by(*PIP, "--version").partition(" from")[0], "and", said_by(*UV, "--version"), end=""
    )
    return status


if __name__ == "__main__":
    sys.exit(main())
