"""All that a plugin needs: the hooks' types, and the helpers that the built-in plugins use.

This is public API. The built-in sources, rules, toolchains and remedies import from here alone, so
whatever they do, anyone's plugin can.
"""

from wheelhook.devices.elf import Binary, elf_machine, exported_names, read_binary
from wheelhook.devices.system import Console, System, has_library, library_files
from wheelhook.hookspecs import Page, Web, hookimpl
from wheelhook.model.build import COMMAND_FAILED, COMPILERS, Build, BuildFailure, Remedy, Root
from wheelhook.model.device import Device
from wheelhook.model.errors import NoFitError, SourceError
from wheelhook.model.facts import BOARDS, SYSTEMS, Board, OsRelease, python_release_date
from wheelhook.model.imports import parse_source
from wheelhook.model.json_fields import typed
from wheelhook.model.names import (
    HASH_DIGITS,
    is_debian_package,
    is_hash,
    is_project_name,
    is_sha256,
    is_system_package,
    normalise,
    parse_version,
    project_and_version,
)
from wheelhook.model.plan import Plan
from wheelhook.model.recipe import ModuleProvider, Recipe
from wheelhook.model.releases import DistFile, LazyFiles, Release, Role, Source, parse_time
from wheelhook.model.requirements import Request, repaired_specifiers
from wheelhook.model.settings import Settings
from wheelhook.model.urls import (
    PIWHEELS,
    file_url,
    index_name,
    is_local,
    is_piwheels,
    is_pypi,
    is_web,
    last_segment,
    local_path,
    split_login,
)
from wheelhook.model.verdict import Cause, Effect, Verdict
from wheelhook.model.wheel import Wheel

__all__ = [
    "BOARDS",
    "COMMAND_FAILED",
    "COMPILERS",
    "HASH_DIGITS",
    "PIWHEELS",
    "SYSTEMS",
    "Binary",
    "Board",
    "Build",
    "BuildFailure",
    "Cause",
    "Console",
    "Device",
    "DistFile",
    "Effect",
    "LazyFiles",
    "ModuleProvider",
    "NoFitError",
    "OsRelease",
    "Page",
    "Plan",
    "Recipe",
    "Release",
    "Remedy",
    "Request",
    "Role",
    "Root",
    "Settings",
    "Source",
    "SourceError",
    "System",
    "Verdict",
    "Web",
    "Wheel",
    "elf_machine",
    "exported_names",
    "file_url",
    "has_library",
    "hookimpl",
    "index_name",
    "is_debian_package",
    "is_hash",
    "is_local",
    "is_piwheels",
    "is_project_name",
    "is_pypi",
    "is_sha256",
    "is_system_package",
    "is_web",
    "last_segment",
    "library_files",
    "local_path",
    "normalise",
    "parse_source",
    "parse_time",
    "parse_version",
    "project_and_version",
    "python_release_date",
    "read_binary",
    "repaired_specifiers",
    "split_login",
    "typed",
]
