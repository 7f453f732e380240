"""The Debian packages that a build on this machine needs, and that the machine lacks."""

from __future__ import annotations

import os
import shutil

from wheelhook.devices.probe import probe
from wheelhook.devices.system import missing_packages
from wheelhook.model.build import COMPILERS
from wheelhook.model.recipe import Recipe
from wheelhook.model.releases import DistFile
from wheelhook.planning.building.sources import survey
from wheelhook.planning.operation import Operation
from wheelhook.store.fetcher import Fetcher


def provide_build_packages(
    operation: Operation, label: str, recipe: Recipe, *, is_compiled: bool
) -> tuple[str, ...]:
    """Have the missing packages installed if that is allowed, or else name and return them.

    The build is tried either way, since Debian's lists can be too generous.
    """
    if not uses_dpkg(operation):
        return ()
    wanted = list(recipe.build_packages)
    if wanted or is_compiled:
        wanted += _missing_toolchain(operation)
    missing = missing_packages(operation.device, wanted)
    if missing and operation.install_apt:
        operation.install_apt(missing)
        return ()
    if missing:
        operation.reporter.warn(
            "build",
            f"building {label} needs packages that are missing; "
            f"pass --apt, or run: sudo apt install {' '.join(missing)}",
        )
    return missing


def missing_for_build(operation: Operation, sdist: DistFile, fetcher: Fetcher) -> tuple[str, ...]:
    """What can be told of that before a build. Empty for another device."""
    if not uses_dpkg(operation):
        return ()
    wanted = list(operation.recipe(sdist.name, sdist.version).build_packages)
    toolchain = _missing_toolchain(operation)
    if toolchain and (wanted or survey(sdist, fetcher).has_compiled_code):
        wanted += toolchain
    return missing_packages(operation.device, wanted)


def uses_dpkg(operation: Operation) -> bool:
    """Whether the device is this machine, and that has Debian's packages."""
    return operation.device.root == "/" and os.path.exists("/var/lib/dpkg/status")


def _missing_toolchain(operation: Operation) -> list[str]:
    missing = []
    if not (shutil.which("cc") and shutil.which("c++")):
        missing.append(COMPILERS)
    # A Python from pyenv or uv brings its own headers.
    include = probe(operation.python, operation.store.probes).paths["include"]
    if not os.path.exists(f"{include}/Python.h"):
        missing.append("python3-dev")
    return missing
