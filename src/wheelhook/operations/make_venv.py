"""Makes ./.venv for someone who has no environment yet."""

from __future__ import annotations

import sys
from pathlib import Path

from wheelhook.devices.image import is_raspberry_pi_os
from wheelhook.devices.probe import probe
from wheelhook.environment.venvs import make_venv, system_python
from wheelhook.model.errors import InputError, NoEnvironmentError
from wheelhook.operations.setup import Setup


def make_venv_here(setup: Setup) -> Path | None:
    """The new venv, or None if there is an environment already."""
    try:
        setup.location.environment(setup.device)
    except NoEnvironmentError:
        pass
    else:
        return None
    venv, python = Path(".venv").absolute(), system_python() or Path(sys.executable)
    here = probe(python, setup.store.probes).device
    if setup.settings.device and not here.runs_wheels_of(setup.device):
        raise InputError(f"a venv here would be for {here}, not {setup.device}. Use --target.")
    # A Pi's camera and GPIO libraries come from apt.
    make_venv(venv, python, with_system=bool(here.board) or is_raspberry_pi_os(Path("/")))
    setup.location.new_venv = venv
    setup.forget_python()
    return venv
