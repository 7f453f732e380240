"""Makes venvs, and finds what an upgrade of the OS has stranded in one."""

from __future__ import annotations

import os
import re
from pathlib import Path

from wheelhook.disk.durable import replace_file
from wheelhook.environment.installed import Distribution, distributions
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError

_SCRIPT_HEAD_BYTES = 4096
# A path that is long, or has a space, goes on the second line.
_SHEBANG = r"""#!(?:/bin/sh\n'''exec' )?["']?(/.+?)/bin/python[\d.]*\b"""
_ACTIVATED = r"""VIRTUAL_ENV=["']?(/[^"'\n]+)"""


def read_configuration(venv: Path) -> dict[str, str]:
    """The settings in a venv's pyvenv.cfg. Empty if that file is missing."""
    try:
        lines = (venv / "pyvenv.cfg").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    pairs = (line.partition("=") for line in lines)
    return {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}


def sees_the_system(venv: Path) -> bool:
    return read_configuration(venv).get("include-system-site-packages", "").lower() == "true"


def open_to_the_system(venv: Path) -> None:
    """Make a venv see the system's packages."""
    settings = read_configuration(venv) | {"include-system-site-packages": "true"}
    lines = [f"{key} = {value}\n" for key, value in settings.items()]
    replace_file(venv / "pyvenv.cfg", "".join(lines).encode())


def is_broken(venv: Path) -> bool:
    """Whether it is a venv whose Python is gone, or no longer knows that it is in one."""
    is_whole = (venv / "bin/python").exists() and "home" in read_configuration(venv)
    return (venv / "pyvenv.cfg").exists() and not is_whole


def successor_python(venv: Path) -> Path | None:
    """The Python that is now where the venv's own came from."""
    if (venv / "bin/python").exists():
        return (venv / "bin/python").resolve()
    home = Path(read_configuration(venv).get("home", "/usr/bin"), "python3")
    return home if home.exists() else None


def system_python() -> Path | None:
    """The first python3 on PATH that is in no venv."""
    for folder in os.get_exec_path():
        python = Path(folder, "python3").absolute()
        if os.access(python, os.X_OK) and not (python.parent.parent / "pyvenv.cfg").exists():
            return python
    return None


def make_venv(venv: Path, python: Path, *, with_system: bool) -> None:
    """Make a venv, or point one at another Python. `add_pip` gives it pip."""
    import subprocess

    command = [str(python), "-m", "venv", "--without-pip", str(venv)]
    if with_system:
        command.append("--system-site-packages")
    if prompt := read_configuration(venv).get("prompt"):
        command.append("--prompt=" + prompt.strip("'"))
    for link in venv.glob("bin/python*"):
        if link.is_symlink() and link.resolve() != python.resolve():
            link.unlink()  # `venv` leaves a link that is there, even a dead one
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise InstallError(
            f"{python} can't make a venv at {venv}: {done.stdout}{done.stderr}"
            "If it lacks the module, run: sudo apt install python3-venv"
        )


def former_place(venv: Path, script: str | Path) -> str | None:
    """The other folder that one of a venv's scripts takes it to be in, after a move or a copy."""
    try:
        with open(script, "rb") as stream:
            text = os.fsdecode(stream.read(_SCRIPT_HEAD_BYTES))
    except OSError:
        return None
    found = re.match(_SHEBANG, text)
    if not text.startswith("#!"):
        found = re.search(_ACTIVATED, text) if os.path.basename(script) == "activate" else None
    if not found or os.path.realpath(found[1]) == os.path.realpath(venv):
        return None
    # A script may name the system's Python on purpose.
    is_a_system = os.path.exists(f"{found[1]}/bin") and not read_configuration(Path(found[1]))
    return None if is_a_system else found[1]


def stranded_in(environment: Environment) -> dict[str, Distribution]:
    """The packages that a venv has for other versions of Python than its own."""
    if environment.purelib == environment.data or not (environment.data / "pyvenv.cfg").exists():
        return {}
    found: dict[str, Distribution] = {}
    sites = environment.data.glob("lib/python3*/site-packages")
    for site in sorted(sites, key=lambda site: (len(str(site)), str(site))):
        if site.resolve() != environment.purelib.resolve():
            found |= distributions(Environment.in_folder(site))
    return found
