"""What a build needs that is not here: Debian packages on this machine, or Rust in a root."""

from __future__ import annotations

import os
import re
import shutil

from wheelhook.building.survey import Survey, survey
from wheelhook.devices.probe import probe
from wheelhook.devices.system import missing_packages
from wheelhook.model.releases import DistFile
from wheelhook.operation import Operation
from wheelhook.store.fetcher import Fetcher
from wheelhook.systems.machine import ThisMachine


def rust_obstacle(found: Survey) -> str | None:
    """Why a root can't build the project, if it is written in Rust."""
    uses_cargo = any(
        re.match(r"maturin|setuptools.rust|puccinialin", line.lower())
        for line in found.build_requirements
    )
    if uses_cargo and found.has_cargo_project:
        return "it is written in Rust, which wheelhook can't build for another device"
    return None


def cannot_be_built(operation: Operation, sdist: DistFile, fetcher: Fetcher) -> str | None:
    """Why a build of the sdist for another device is bound to fail, if that is known."""
    here = ThisMachine(operation.python, operation.store)
    if here.builds_for(operation.device) or operation.plugins.implementing("wheelhook_build"):
        return None
    return rust_obstacle(survey(sdist, fetcher))


def provide_build_packages(operation: Operation, sdist: DistFile, fetcher: Fetcher) -> None:
    """Have the missing packages installed if that is allowed, or else name them.

    The build is tried either way, since Debian's lists can be too generous.
    """
    missing = missing_for_build(operation, sdist, fetcher)
    if not missing:
        return
    if operation.install_apt:
        operation.install_apt(missing)
    else:
        operation.reporter.warn(
            "build",
            f"building {sdist.name} {sdist.version} needs packages that are missing; "
            f"pass --apt, or run: sudo apt install {' '.join(missing)}",
        )


def missing_for_build(operation: Operation, sdist: DistFile, fetcher: Fetcher) -> tuple[str, ...]:
    """The packages that this machine lacks to build an sdist. Empty for another device."""
    device = operation.device
    if device.root != "/" or not os.path.exists("/var/lib/dpkg/status"):
        return ()
    wanted = list(operation.recipe(sdist.name, sdist.version).build_packages)
    toolchain = _missing_toolchain(operation)
    if toolchain and (wanted or survey(sdist, fetcher).has_compiled_code):
        wanted += toolchain
    return missing_packages(device, wanted)


def _missing_toolchain(operation: Operation) -> list[str]:
    missing = []
    if not (shutil.which("cc") and shutil.which("c++")):
        missing.append("build-essential")
    # A Python from pyenv or uv brings its own headers.
    include = probe(operation.python, operation.store.probes).paths["include"]
    if not os.path.exists(f"{include}/Python.h"):
        missing.append("python3-dev")
    return missing
