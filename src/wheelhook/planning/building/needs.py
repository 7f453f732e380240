"""The system packages that a build on this machine needs, and that the machine lacks."""

from __future__ import annotations

import os
import shutil

from wheelhook.devices.probe import probe
from wheelhook.model.recipe import Recipe
from wheelhook.model.releases import DistFile
from wheelhook.planning.building.sources import survey
from wheelhook.planning.operation import Operation
from wheelhook.store.fetcher import Fetcher


def provide_build_packages(
    operation: Operation, label: str, recipe: Recipe, *, is_compiled: bool
) -> tuple[str, ...]:
    """Have the missing packages installed if that is allowed, or else name and return them.

    The build is tried either way, since a distribution's lists can be too generous.
    """
    if not is_known_system_here(operation):
        return ()
    wanted = list(recipe.build_packages)
    if wanted or is_compiled:
        wanted += _missing_toolchain(operation)
    missing = tuple(operation.system.missing(wanted))
    if missing and operation.install_apt:
        operation.install_apt(missing)
        return ()
    if missing:
        operation.reporter.warn(
            "build",
            f"building {label} needs packages that are missing; "
            f"pass `install_apt`, or run: {operation.system.install_command(missing)}",
        )
    return missing


def missing_for_build(operation: Operation, sdist: DistFile, fetcher: Fetcher) -> tuple[str, ...]:
    """The missing packages, as far as they are known before the build. None for another device."""
    if not is_known_system_here(operation):
        return ()
    wanted = list(operation.recipe(sdist.name, sdist.version).build_packages)
    toolchain = _missing_toolchain(operation)
    if toolchain and (wanted or survey(sdist, fetcher).has_compiled_code):
        wanted += toolchain
    return tuple(operation.system.missing(wanted))


def is_known_system_here(operation: Operation) -> bool:
    """Whether the device is this machine, and a plugin knows its system's packages."""
    return operation.device.root == "/" and bool(operation.system.name)


def _missing_toolchain(operation: Operation) -> list[str]:
    missing: list[str] = []
    if not (shutil.which("cc") and shutil.which("c++")):
        missing += operation.system.tool_packages("cc")
    # A Python from pyenv or uv brings its own headers.
    include = probe(operation.python, operation.store.probes).paths["include"]
    if not os.path.exists(f"{include}/Python.h"):
        missing += operation.system.tool_packages("Python.h")
    return missing
