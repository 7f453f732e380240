"""Runs the probe script in an interpreter, and remembers its answer."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from wheelhook.devices.elf import header_of
from wheelhook.devices.facts import device_from_facts
from wheelhook.disk.records import Records
from wheelhook.model.device import Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError

_TIMEOUT_SECONDS = 120
_SCRIPT_VERSION = 4


class Interpreter(NamedTuple):
    """A probed Python: the `command` that starts it, its device, and where it keeps packages."""

    command: Path
    device: Device
    executable: str
    is_venv: bool
    paths: dict[str, str]
    site: list[str]
    cache_tag: str
    magic: str
    #: As `paths`, under the prefix "/", and for the user's own site if it reads that.
    prefix_paths: dict[str, str]
    user_paths: dict[str, str]

    @property
    def environment(self) -> Environment:
        """Where it keeps packages, and the folders that it inherits."""
        return self.environment_at(self.paths)

    def environment_at(self, scheme: Mapping[str, str]) -> Environment:
        """The environment of one of its install schemes."""
        paths = {name: Path(path) for name, path in scheme.items()}
        include = "include/site" if self.is_venv else "include"
        headers = paths["data"] / include / f"python{self.device.python_minor}"
        own = {os.path.realpath(paths[name]) for name in ("purelib", "platlib")}
        inherited = tuple(
            Path(folder)
            for folder in self.site
            if os.path.isdir(folder) and os.path.realpath(folder) not in own
        )
        folders = paths["purelib"], paths["platlib"], paths["scripts"], headers, paths["data"]
        return Environment(*folders, self.executable, self.command, inherited)


def probe(command: Path, cache: Records) -> Interpreter:
    """Ask the Python at `command` about itself, unless `cache` has its answer."""
    key = _cache_key(command)
    facts = cache.get(key) if key else None
    if facts is None:
        facts = _run(command)
        if key:
            cache.put(key, facts)
    return Interpreter(
        command=command,
        device=device_from_facts(facts),
        executable=facts["executable"],
        is_venv=facts["is_venv"],
        paths=facts["paths"],
        site=facts["site"],
        cache_tag=facts["cache_tag"],
        magic=facts["magic"],
        prefix_paths=facts["prefix_paths"],
        user_paths=facts["user_paths"],
    )


def _cache_key(command: Path) -> str | None:
    """All that could change the answer, moving the card to another board included."""
    if not header_of(command):
        return None  # a shim or a wrapper may start anything
    parts: list[object] = [
        _SCRIPT_VERSION,
        str(command),
        os.path.realpath(command),
        tuple(os.uname()),
    ]
    parts += [
        os.environ.get(name) for name in ("QEMU_CPU", "LD_LIBRARY_PATH", "HOME", "PYTHONUSERBASE")
    ]
    for path in command, "/etc/ld.so.cache", "/etc/os-release":
        with contextlib.suppress(OSError):
            status = os.stat(path)
            parts.append((status.st_size, status.st_mtime_ns))
    for path in command.parent.parent / "pyvenv.cfg", Path("/proc/device-tree/model"):
        with contextlib.suppress(OSError):
            parts.append(path.read_bytes())
    return repr(parts)


def _run(command: Path) -> dict[str, Any]:
    import subprocess

    script = Path(__file__).with_name("probe_script.py").read_text()
    # -I would hide the user's site folder, so keep the current folder off the path by hand.
    code = f"import sys; sys.path[:] = filter(None, sys.path); exec({script!r})"
    try:
        done = subprocess.run(
            [str(command), "-E", "-B", "-c", code],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
        # A wrapper or a sitecustomize may print something too.
        answer = done.stdout[done.stdout.rindex(b'{"platform"') :]
        facts: dict[str, Any] = json.loads(answer.splitlines()[0])
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = getattr(error, "strerror", None) or "it never answered"
        raise InputError(
            f"can't run the Python at {command}: {reason}. "
            "For another machine's, use --device with --target."
        ) from None
    except ValueError:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        reason = last_line or f"exit status {done.returncode}"
        raise InputError(
            f"{command} is not a working Python 3.7 or later ({reason}). Name one with --python."
        ) from None
    return facts
