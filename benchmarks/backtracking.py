"""Resolves the real `boto3 'urllib3<1.25.4'`, which rules out years of releases, beside uv.

The first run fills both tools' caches from PyPI, which takes minutes.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

from rig import (
    BIN,
    DOWNLOADS,
    ROUNDS,
    clean_variables,
    distant_index,
    exit_status,
    fresh_venv,
    measure,
    median,
    verdict,
)

from wheelhook import Metadata
from wheelhook.store.disk import read_record
from wheelhook.testing import Built, Index

ASKED = ["boto3", "urllib3<1.25.4"]
CACHES = DOWNLOADS / "boto3"
TARGET = 5


def commands(python: Path) -> dict[str, list[object]]:
    ours = [BIN / "wheelhook", "install", "--no-piwheels", "--cache-dir", CACHES / "wheelhook"]
    uv = [BIN / "uv", "pip", "install", "--cache-dir", CACHES / "uv"]
    return {"wheelhook": [*ours, "-p", python, *ASKED], "uv": [*uv, "-p", python, *ASKED]}


def fill_caches(home: Path) -> None:
    if (CACHES / "filled").exists():
        return
    for command in commands(home / "venv/bin/python").values():
        fresh_venv(home / "venv")
        measure(command, {**os.environ, "HOME": str(home), "PIP_CONFIG_FILE": os.devnull})
    (CACHES / "filled").touch()


def warm(home: Path) -> None:
    tools, variables = commands(fresh_venv(home / "venv")), clean_variables(home)
    rounds = [
        [measure([*command, "--offline", "--dry-run"], variables) for command in tools.values()]
        for _ in range(ROUNDS)
    ]
    ours, uv = (median(runs).cpu_seconds for runs in zip(*rounds, strict=True))
    print(
        f"warm and offline, CPU time: wheelhook {ours:.2f} s, uv {uv:.2f} s; "
        f"{ours / uv:.1f} of uv; target {TARGET}: {verdict(ours / uv <= TARGET)}"
    )


def stock_from_the_cache(index: Index) -> None:
    """The real wheels that were fetched; and for the others, small ones with their requirements."""
    for path in CACHES.glob("wheelhook/v1/metadata/*"):
        metadata = Metadata(tuple(map(tuple, read_record(str(path)))))
        name, version = metadata.get("Name"), metadata.get("Version")
        index.wheel(name, version, "py2.py3-none-any", requires=metadata.get_all("Requires-Dist"))
    for path in CACHES.glob("wheelhook/v1/files/*/archive"):
        with zipfile.ZipFile(path) as archive:
            member = next(one for one in archive.namelist() if one.endswith("-info/METADATA"))
            filename = f"{member.partition('.dist-info')[0]}-py2.py3-none-any.whl"
            index.add(Built(filename, path.read_bytes(), archive.read(member)))


def cold(home: Path) -> None:
    with distant_index(latency=0.01) as index:
        index.like_piwheels, index.serves_metadata = False, True
        stock_from_the_cache(index)
        python = fresh_venv(home / "venv")
        install = [BIN / "wheelhook", "install", "-p", python, "-i", index.simple, *ASKED]
        run = measure(install, clean_variables(home))
    paths = [request.path for request in index.requests]
    fetched = {path.rpartition("/")[2] for path in paths if path.endswith(".whl")}
    receipts = home.glob("venv/lib/*/site-packages/*/wheelhook.json")
    installed = {json.loads(path.read_text())["filename"] for path in receipts}
    read = sum(path.endswith(".metadata") for path in paths)
    print(
        f"cold, with PEP 658: {run.seconds:.1f} s, {read} metadata files, {len(installed)} wheels "
        f"installed, {len(fetched - installed)} others fetched: {verdict(fetched == installed)}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill_caches(Path(folder))
        warm(Path(folder))
        cold(Path(folder))


if __name__ == "__main__":
    main()
    sys.exit(exit_status())
