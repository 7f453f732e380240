"""What venvs need: pip, a place in a mounted image, and help after a move or an OS upgrade."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from wheelhook.devices.image import inside, is_raspberry_pi_os
from wheelhook.devices.probe import Interpreter
from wheelhook.devices.venv import read_configuration, write_configuration, write_venv
from wheelhook.environment.installed import Distribution, distributions
from wheelhook.environment.journal import HISTORY, WORKSPACE
from wheelhook.model.device import Device
from wheelhook.model.environment import SCHEMES, Environment
from wheelhook.model.errors import InputError
from wheelhook.store.disk import let_all_read, replace_file

_SCRIPT_HEAD_BYTES = 4096
# A path that is long, or has a space, goes on the second line.
_SHEBANG = r"""#!(?:/bin/sh\n'''exec' )?["']?(/.+?)/bin/python[\d.]*\b"""
_ACTIVATED = r"""VIRTUAL_ENV=["']?(/[^"'\n]+)"""


def sees_the_system(venv: Path) -> bool:
    return read_configuration(venv).get("include-system-site-packages", "").lower() == "true"


def open_to_the_system(venv: Path) -> None:
    """Make a venv see the system's packages."""
    write_configuration(venv, read_configuration(venv) | {"include-system-site-packages": "true"})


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
    return packages_in(environment.data, apart_from=environment.purelib)


def packages_in(venv: Path, apart_from: Path | None = None) -> dict[str, Distribution]:
    """A venv's packages for any version of Python, read without running it."""
    found: dict[str, Distribution] = {}
    sites = venv.glob("lib/python3*/site-packages")
    for site in sorted(sites, key=lambda site: (len(str(site)), str(site))):
        if not (apart_from and site.resolve() == apart_from.resolve()):
            found |= distributions(Environment.in_folder(site))
    return found


def bundled_pip(interpreter: Interpreter) -> Path | None:
    """ensurepip's wheel, if the Python has one."""
    # Debian and Fedora keep it apart, in the second folder.
    folders = f"{interpreter.paths['stdlib']}/ensurepip/_bundled", "/usr/share/python-wheels"
    return next((path for folder in folders for path in Path(folder).glob("pip-*.whl")), None)


def add_pip(interpreter: Interpreter, wheel: Path) -> None:
    """Unpack the wheel, which takes a Pi seconds where ensurepip takes minutes."""
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.sources import WheelFile

    class Destination(SchemeDictionaryDestination):
        def write_script(self, name: str, *arguments: Any, **options: Any) -> Any:
            if name.startswith("pip3."):  # the wheel names the Python that it was built with
                name = f"pip{interpreter.device.python_minor}"
            return super().write_script(name, *arguments, **options)

    venv = interpreter.environment
    scheme = {name: str(getattr(venv, name)) for name in SCHEMES}
    destination = Destination(scheme, venv.shebang, "posix")
    with WheelFile.open(wheel) as source:
        install(source, destination, {"INSTALLER": b"wheelhook\n"})


_USUAL_VENV = "/opt/venv"
# The saved PATH has the name that venv's own script gives it, so each can undo the other.
_ACTIVATE = """\
deactivate () {
    export PATH="${_OLD_VIRTUAL_PATH:-$PATH}"
    unset _OLD_VIRTUAL_PATH VIRTUAL_ENV
    unset -f deactivate
}
_OLD_VIRTUAL_PATH="${_OLD_VIRTUAL_PATH:-$PATH}"
export VIRTUAL_ENV=VENV
export PATH="$VIRTUAL_ENV/bin:$_OLD_VIRTUAL_PATH"
"""


def venv_in_image(root: Path, named: str | None, device: Device) -> Environment:
    """The venv that will be at `named` once the image has booted."""
    path = re.sub(r"/bin/python[\d.]*$", "", named or _USUAL_VENV)
    if not path.startswith("/"):
        raise InputError(
            f"with `image`, `python` is a venv's path on the board, like {_USUAL_VENV}."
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
    with_system = _should_see_the_system(venv, environment.root)
    write_venv(venv, "/usr/bin/python3", device, with_system=with_system)
    if not (scripts / "activate").exists():
        replace_file(scripts / "activate", _activation(os.path.dirname(environment.shebang)))
    for path in new:
        let_all_read(path)


def _activation(scripts: str) -> bytes:
    return _ACTIVATE.replace("VENV", shlex.quote(os.path.dirname(scripts))).encode()


def moved_from(environment: Environment, script: str | None = None) -> str | None:
    """Where a venv on this machine was made, if a script, by default `activate`, says elsewhere."""
    venv = environment.data
    if not (environment.interpreter and read_configuration(venv)):
        return None
    return former_place(venv, script or venv / "bin/activate")
