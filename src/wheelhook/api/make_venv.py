"""Makes a venv: ./.venv for someone who has no environment yet, or a tool's own."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

from wheelhook.api.setup import Setup
from wheelhook.devices.image import is_raspberry_pi_os
from wheelhook.devices.probe import probe
from wheelhook.environment.venvs import add_pip, make_venv, system_python
from wheelhook.model.errors import InputError, NoEnvironmentError
from wheelhook.model.events import Reporter
from wheelhook.store.disk import hand_over, other_owner


def make_venv_for(setup: Setup, folder: Path | None) -> Path | None:
    """Make a venv the session's environment. With no `folder`, only if it has no other."""
    location = setup.location
    if folder is None:
        with contextlib.suppress(NoEnvironmentError):
            location.environment(setup.device)
            return None
    elif location.given or location.target is not None:
        raise InputError(f"a venv at {folder} and another place are both named. Drop one.")
    elif folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder for the venv.")
    venv = (folder or Path(".venv")).absolute()
    named = location.command if location.python else None
    python = named or system_python() or Path(sys.executable)
    here = probe(python, setup.store.probes).device
    if setup.settings.device and not here.runs_wheels_of(setup.device):
        raise InputError(f"a venv here would be for {here}, not {setup.device}. Use --target.")

    reporter = Reporter(setup.on_event)
    reporter.step("Making a venv")
    owner = other_owner(venv)
    # A Pi's camera and GPIO libraries come from apt.
    make_venv(venv, python, with_system=here.is_raspberry_pi or is_raspberry_pi_os(Path("/")))
    location.new_venv, location.python = venv, folder and venv
    setup.forget_python()
    if not add_pip(probe(venv / "bin/python", setup.store.probes)):
        advice = "`wheelhook install pip` adds it"
        reporter.warn("venv", f"the venv has no pip, since {python} comes with none. {advice}")
    if owner:
        hand_over(venv.resolve(), owner)
    return venv
