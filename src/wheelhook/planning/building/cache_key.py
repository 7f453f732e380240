"""All that goes into a build, as the key under which the cache keeps its wheel."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from wheelhook.devices.machine import ThisMachine
from wheelhook.model.recipe import Recipe
from wheelhook.planning.building.sources import SourceCode
from wheelhook.planning.operation import Operation
from wheelhook.plugins.debian.roots import DebianRoot

_BUILD_HOOKS = (
    "wheelhook_build",
    "wheelhook_prepare_source",
    "wheelhook_toolchain",
    "wheelhook_remedy",
)
# The user's variables that compilers and build systems read.
_READ_BY_BUILDS = r"CC|CXX|FC|\w*FLAGS|PKG_CONFIG\w*|CMAKE_(ARGS|PREFIX_PATH)|CPATH|LIBRARY_PATH"


def cache_key(
    operation: Operation,
    source: SourceCode,
    name: str,
    recipe: Recipe,
    machine: ThisMachine | DebianRoot,
    *,
    must_be_pure: bool,
) -> str:
    """The key of a project's build on a machine, or "" if the source can change."""
    if not source.identity:
        return ""
    device = operation.device
    if isinstance(machine, DebianRoot):
        system: list[Any] = [device.os, device.machine, device.board, machine.fingerprint]
    else:
        here = machine.device
        # A project's own switches are usually named after it, as in PYYAML_FORCE_CYTHON.
        prefix = name.upper().replace("-", "_") or "_"
        names = re.compile(rf"{_READ_BY_BUILDS}|{re.escape(prefix)}_\w+")
        system = [
            f"{here.machine} {here.arm_level} {here.abi} {here.libc} {here.libc_version}",
            must_be_pure,
            {key: value for key, value in os.environ.items() if names.fullmatch(key)},
            operation.settings.no_build_isolation and str(operation.python),
        ]
    parts = [
        source.identity,
        source.subdirectory,
        system,
        build_parts(recipe),
        sorted(map(str, operation.policy.build_constraints)),
        operation.plugins.fingerprint(_BUILD_HOOKS, operation.settings),
        repr(device) if operation.plugins.implementing("wheelhook_build") else "",
    ]
    return json.dumps(parts, sort_keys=True)


def build_parts(recipe: Recipe) -> dict[str, Any]:
    """The parts of a recipe that bear on a build, as JSON."""
    keys = "build_packages", "variables", "config_settings", "build_constraints"
    return {key: getattr(recipe, key) for key in keys}
