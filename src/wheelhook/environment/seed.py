"""Gives a new venv the pip that its Python comes with."""

from __future__ import annotations

from pathlib import Path

from wheelhook.devices.probe import Interpreter
from wheelhook.model.environment import SCHEMES


def add_pip(interpreter: Interpreter) -> bool:
    """Unpack ensurepip's wheel, which takes a Pi seconds where ensurepip takes minutes.

    Returns False if the Python has no such wheel.
    """
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.sources import WheelFile

    # Debian and Fedora keep it apart, in the second folder.
    folders = f"{interpreter.paths['stdlib']}/ensurepip/_bundled", "/usr/share/python-wheels"
    wheel = next((path for folder in folders for path in Path(folder).glob("pip-*.whl")), None)
    if wheel is None:
        return False
    venv = interpreter.environment
    scheme = {name: str(getattr(venv, name)) for name in SCHEMES}
    destination = SchemeDictionaryDestination(scheme, venv.shebang, "posix")
    with WheelFile.open(wheel) as source:
        install(source, destination, {"INSTALLER": b"wheelhook\n"})
    return True
