"""A venv inside a mounted image."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from wheelhook.devices.image import inside, is_raspberry_pi_os
from wheelhook.disk.durable import replace_file
from wheelhook.disk.ownership import let_all_read
from wheelhook.environment.journal import HISTORY, WORKSPACE
from wheelhook.environment.venvs import read_configuration, sees_the_system
from wheelhook.model.device import Device
from wheelhook.model.environment import SCHEMES, Environment
from wheelhook.model.errors import InputError

_USUAL_VENV = "/opt/venv"


def venv_in_image(root: Path, named: str | None, device: Device) -> Environment:
    """The venv that will be at `named` once the image has booted."""
    path = re.sub(r"/bin/python[\d.]*$", "", named or _USUAL_VENV)
    if not path.startswith("/"):
        raise InputError(
            f"with --image, --python is a venv's path on the board, like {_USUAL_VENV}."
        )
    venv = inside(root, path)
    if not (venv / "pyvenv.cfg").exists() and (venv / "bin/python3").is_file():
        raise InputError(f"{path} in {root} is no venv. Name one, or a new folder.")
    environment = Environment.in_image(root, f"/{venv.relative_to(root)}", device.python_minor)
    if not _should_see_the_system(venv, root):
        return environment
    minor = device.python_minor
    folders = f"/usr/local/lib/python{minor}/dist-packages", "/usr/lib/python3/dist-packages"
    return replace(environment, inherited=tuple(inside(root, folder) for folder in folders))


def require_inside(environment: Environment, root: Path) -> None:
    """Refuse a venv with a link that this machine would follow out of the image."""
    venv = environment.data
    places = [getattr(environment, scheme) for scheme in SCHEMES]
    places += [venv / name for name in ("pyvenv.cfg", "bin/activate", HISTORY)]
    for place in *places, environment.purelib / WORKSPACE, *venv.glob("lib/python3*/site-packages"):
        if not Path(os.path.realpath(place)).is_relative_to(os.path.realpath(root)):
            raise InputError(
                f"a link leads {place} out of the image, to {os.path.realpath(place)} on this "
                "machine. Nothing was changed. Make that link relative, or name another venv."
            )


def _should_see_the_system(venv: Path, root: Path) -> bool:
    # A Pi's camera and GPIO libraries come from apt.
    return sees_the_system(venv) if read_configuration(venv) else is_raspberry_pi_os(root)


def make_bootable(environment: Environment, device: Device) -> None:
    """Add the files that make a folder of packages a venv, with the paths that the board sees."""
    venv, scripts = environment.data, environment.scripts
    assert environment.root
    new = [
        path for path in (scripts, scripts / "activate", venv / "pyvenv.cfg") if not path.exists()
    ]
    scripts.mkdir(exist_ok=True)
    for name in "python", "python3", f"python{device.python_minor}":
        if not os.path.lexists(scripts / name):
            (scripts / name).symlink_to("/usr/bin/python3")
    if not (scripts / "activate").exists():
        replace_file(scripts / "activate", _activation(os.path.dirname(environment.shebang)))
    if not read_configuration(venv):
        sees = str(_should_see_the_system(venv, environment.root)).lower()
        text = (
            f"home = /usr/bin\ninclude-system-site-packages = {sees}\nversion = {device.python}\n"
        )
        replace_file(venv / "pyvenv.cfg", text.encode())
    for path in new:
        let_all_read(path)


def _activation(scripts: str) -> bytes:
    venv = shlex.quote(os.path.dirname(scripts))
    return f'export VIRTUAL_ENV={venv}\nexport PATH="$VIRTUAL_ENV/bin:$PATH"\n'.encode()
