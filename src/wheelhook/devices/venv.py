"""Makes a venv, whether or not its Python can run here, and reads its pyvenv.cfg."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from wheelhook.model.device import Device
from wheelhook.model.errors import InstallError
from wheelhook.store.disk import replace_file


def read_configuration(venv: Path) -> dict[str, str]:
    """The settings in a venv's pyvenv.cfg. Empty if that file is missing."""
    try:
        lines = (venv / "pyvenv.cfg").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    pairs = (line.partition("=") for line in lines)
    return {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}


def make_venv(venv: Path, python: Path, *, with_system: bool) -> None:
    """Make a venv with no pip, or point one at another Python, which must run on this machine."""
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
            "If it lacks the venv module, install the system's package of it: python3-venv."
        )


def write_venv(venv: Path, python: str, device: Device, *, with_system: bool) -> None:
    """As `make_venv`, for a `python` that is at that path only on the device.

    It adds what is missing, and writes no script to activate the venv.
    """
    scripts = venv / "bin"
    scripts.mkdir(parents=True, exist_ok=True)
    for name in "python", "python3", f"python{device.python_minor}":
        if not os.path.lexists(scripts / name):
            (scripts / name).symlink_to(python)
    if not read_configuration(venv):
        settings = {
            "home": os.path.dirname(python),
            "include-system-site-packages": str(with_system).lower(),
            "version": str(device.python),
        }
        write_configuration(venv, settings)


def write_configuration(venv: Path, settings: Mapping[str, str]) -> None:
    lines = [f"{key} = {value}\n" for key, value in settings.items()]
    replace_file(venv / "pyvenv.cfg", "".join(lines).encode())
