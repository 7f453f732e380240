"""Gets the Python packages that will really run onto a Raspberry Pi or any ARM board.

The names below are the public API. They are imported on first use, so that the
command line pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from wheelhook.version import __version__ as __version__

if TYPE_CHECKING:
    from wheelhook.builtins.sources.indexes import SimpleIndex as SimpleIndex
    from wheelhook.hookspecs import Page as Page
    from wheelhook.hookspecs import Web as Web
    from wheelhook.hookspecs import hookimpl as hookimpl
    from wheelhook.model.asked import Requirements as Requirements
    from wheelhook.model.build import Build as Build
    from wheelhook.model.build import BuildFailure as BuildFailure
    from wheelhook.model.build import Remedy as Remedy
    from wheelhook.model.build import Root as Root
    from wheelhook.model.device import Device as Device
    from wheelhook.model.environment import Environment as Environment
    from wheelhook.model.errors import Blocker as Blocker
    from wheelhook.model.errors import CancelledError as CancelledError
    from wheelhook.model.errors import InputError as InputError
    from wheelhook.model.errors import InstallError as InstallError
    from wheelhook.model.errors import NoFitError as NoFitError
    from wheelhook.model.errors import PluginError as PluginError
    from wheelhook.model.errors import Rejection as Rejection
    from wheelhook.model.errors import SourceError as SourceError
    from wheelhook.model.errors import VerificationError as VerificationError
    from wheelhook.model.errors import WheelhookError as WheelhookError
    from wheelhook.model.events import Event as Event
    from wheelhook.model.explanation import Explanation as Explanation
    from wheelhook.model.explanation import JudgedFile as JudgedFile
    from wheelhook.model.explanation import JudgedRelease as JudgedRelease
    from wheelhook.model.plan import Package as Package
    from wheelhook.model.plan import Plan as Plan
    from wheelhook.model.recipe import ModuleProvider as ModuleProvider
    from wheelhook.model.recipe import Recipe as Recipe
    from wheelhook.model.releases import DistFile as DistFile
    from wheelhook.model.releases import Release as Release
    from wheelhook.model.releases import Role as Role
    from wheelhook.model.releases import Source as Source
    from wheelhook.model.reports import CacheInfo as CacheInfo
    from wheelhook.model.reports import Change as Change
    from wheelhook.model.reports import Details as Details
    from wheelhook.model.reports import Finding as Finding
    from wheelhook.model.reports import Installed as Installed
    from wheelhook.model.reports import LockResult as LockResult
    from wheelhook.model.reports import PluginInfo as PluginInfo
    from wheelhook.model.reports import Repair as Repair
    from wheelhook.model.reports import Why as Why
    from wheelhook.model.requirements import Request as Request
    from wheelhook.model.settings import Settings as Settings
    from wheelhook.model.verdict import Cause as Cause
    from wheelhook.model.verdict import Effect as Effect
    from wheelhook.model.verdict import Verdict as Verdict
    from wheelhook.model.wheel import Metadata as Metadata
    from wheelhook.model.wheel import Wheel as Wheel
    from wheelhook.operations.judge_document import judge_document as judge_document
    from wheelhook.operations.mirror import Mirror as Mirror
    from wheelhook.operations.mirror import Verified as Verified
    from wheelhook.operations.saved_plan import read_plan as read_plan
    from wheelhook.session import Session as Session

_HOMES = {
    "builtins.sources.indexes": ("SimpleIndex",),
    "hookspecs": ("Page", "Web", "hookimpl"),
    "model.asked": ("Requirements",),
    "model.build": ("Build", "BuildFailure", "Remedy", "Root"),
    "model.device": ("Device",),
    "model.environment": ("Environment",),
    "model.errors": (
        "Blocker",
        "CancelledError",
        "InputError",
        "InstallError",
        "NoFitError",
        "PluginError",
        "Rejection",
        "SourceError",
        "VerificationError",
        "WheelhookError",
    ),
    "model.events": ("Event",),
    "model.explanation": ("Explanation", "JudgedFile", "JudgedRelease"),
    "model.plan": ("Package", "Plan"),
    "model.recipe": ("ModuleProvider", "Recipe"),
    "model.releases": ("DistFile", "Release", "Role", "Source"),
    "model.reports": (
        "CacheInfo",
        "Change",
        "Details",
        "Finding",
        "Installed",
        "LockResult",
        "PluginInfo",
        "Repair",
        "Why",
    ),
    "model.requirements": ("Request",),
    "model.settings": ("Settings",),
    "model.verdict": ("Cause", "Effect", "Verdict"),
    "model.wheel": ("Metadata", "Wheel"),
    "operations.judge_document": ("judge_document",),
    "operations.mirror": ("Mirror", "Verified"),
    "operations.saved_plan": ("read_plan",),
    "session": ("Session",),
}


def _load(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"wheelhook.{home}"), name)
    raise AttributeError(f"module 'wheelhook' has no attribute {name!r}")


if not TYPE_CHECKING:  # a type checker goes by the imports above, and so catches a misspelt name
    __all__ = sorted(["__version__", *(name for names in _HOMES.values() for name in names)])
    __getattr__ = _load

    def __dir__() -> list[str]:
        return __all__
