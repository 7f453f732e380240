"""Finds what packages need that their metadata doesn't declare, and what would provide it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from packaging.version import Version

from wheelhook.devices.system import has_typelib
from wheelhook.imports.certain import certain_imports
from wheelhook.imports.modules import Importable, prefixes
from wheelhook.imports.stdlib import SPLIT_OFF, standard_library
from wheelhook.model.imports import TYPELIB, Import, SearchPath
from wheelhook.model.names import is_debian_package, normalise
from wheelhook.model.recipe import ModuleProvider
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import Effect, Verdict
from wheelhook.model.wheel import Wheel
from wheelhook.operation import Operation
from wheelhook.planner.dependencies import unmet
from wheelhook.planner.replacements import applied


class Lack(NamedTuple):
    """Something that a project needs, doesn't declare and won't have.

    `reason` reads on from the project's name, as in "imports audioop, in pydub/utils.py".
    """

    project: str
    reason: str
    requirement: Requirement | None = None
    debian_package: str = ""
    #: Whether that package is a module that only a Python which sees apt's packages finds.
    needs_system: bool = False


class Needs:
    """Compares packages with a device that has these `versions`, and these `importable` modules.

    `board_requirements` gives what another wheel of a project's version requires on this board.
    It is told whether the project has a missing import, and so is worth a request.
    """

    def __init__(
        self,
        operation: Operation,
        versions: Mapping[str, Version],
        replacements: Mapping[str, str],
        importable: Importable,
        board_requirements: Callable[[str, bool], list[Requirement]],
    ) -> None:
        self._operation, self._device = operation, operation.device
        self._versions, self._replacements = versions, replacements
        self._importable, self._board_requirements = importable, board_requirements
        self._standard = standard_library(self._device.python.minor)

    def lacks_of(self, name: str, wheel: Wheel) -> list[Lack]:
        imports = certain_imports(wheel, self._device)
        lacks = [lack for item in imports for lack in self._lacks_in(name, wheel, item)]
        if lacks and self._has_absent_dependency(wheel):
            # Those would explain most of what is missing, and are reported in their own right.
            lacks = [lack for lack in lacks if lack.requirement]
        lines = self._operation.recipe(name, self._versions[name]).requirements
        requirements, whose = list(map(Requirement.parse, lines)), "its recipe"
        if not requirements:
            requirements = self._board_requirements(name, bool(lacks))
            whose = "its wheel for a Pi"
        for requirement in requirements:
            if requirement.applies(self._device) and not self._is_met(requirement):
                reason = f"needs {requirement} on this board, by {whose}"
                lacks.append(Lack(name, reason, requirement._replace(marker=None)))
        return list({lack.reason.partition(",")[0]: lack for lack in reversed(lacks)}.values())[
            ::-1
        ]

    def _is_met(self, requirement: Requirement) -> bool:
        (needed,) = applied(self._replacements, [requirement])
        return needed.name in self._versions and needed.allows(self._versions[needed.name])

    def _has_absent_dependency(self, wheel: Wheel) -> bool:
        missing = unmet(wheel.metadata, self._versions, self._device, self._replacements)
        return any(requirement.name not in self._versions for requirement in missing)

    def _lacks_in(self, name: str, wheel: Wheel, item: Import) -> list[Lack]:
        """What the likeliest of an import's choices lacks: the first that can be cured."""
        if item.loader and (item.loader in self._standard or self._missing(item.loader)):
            return []
        choices = []
        for modules in item.choices:
            lacks = [lack for module in modules for lack in self._lack(name, wheel, item, module)]
            if not lacks:
                return []
            choices.append(lacks)
        curable = (
            own for own in choices if all(lack.requirement or lack.debian_package for lack in own)
        )
        return next(curable, choices[0])

    def _missing(self, module: str) -> str | None:
        return self._importable.missing_part(module)

    def _lack(self, name: str, wheel: Wheel, item: Import, module: str) -> Iterator[Lack]:
        hook, device, top = self._operation.hook, self._device, module.partition(".")[0]
        if module.endswith(TYPELIB):
            if not has_typelib(device, module):
                package = hook.wheelhook_library(name=module, device=device) or ""
                reason = f"loads {module}, in {item.file}"
                yield Lack(name, reason, None, package if is_debian_package(package) else "")
        elif top in SPLIT_OFF and top in self._standard:
            provider = self._missing(top) and hook.wheelhook_module(name=top, device=device)
            if provider and provider.debian_package:
                yield Lack(name, f"imports {top}, in {item.file}", None, provider.debian_package)
        elif missing := self._missing(module):
            if not item.is_main and _is_for_an_extra(wheel, missing):
                return
            reason = f"imports {missing}, in {item.file}"
            provider = None if _is_plugin_for(wheel, top) else self._provider(missing, module)
            if provider is None:
                yield Lack(name, reason)
                return
            requirement = Requirement.parse(provider.requirement) if provider.requirement else None
            yield Lack(name, reason, requirement, provider.debian_package, needs_system=True)

    def _provider(self, missing: str, module: str) -> ModuleProvider | None:
        """What provides the missing module, or else the used part of that namespace package."""
        for name in prefixes(module)[missing.count(".") :]:
            if provider := self._operation.hook.wheelhook_module(name=name, device=self._device):
                return provider  # type: ignore[no-any-return]
        return None


def why_added(lack: Lack) -> str:
    return f"{lack.requirement} was added, because {lack.project} {lack.reason}"


def in_words(lack: Lack, search_path: SearchPath, *, is_by_apt: bool) -> Verdict:
    """A warning whose hint is the fix, or a note if installing its Debian package is enough."""
    package = lack.debian_package
    if is_by_apt and not (lack.needs_system and search_path.how_to_see_apt):
        return Verdict("import", f"{lack.reason}, which is in {package}", project=lack.project)
    if lack.requirement:
        fix = f"wheelhook install {shlex.quote(str(lack.requirement))}"
        message = (
            f"{lack.reason}, and that is missing. Add '{lack.requirement}' to what you install"
        )
    elif is_by_apt:
        fix = search_path.how_to_see_apt
        message = f"{lack.reason}, which is in apt's {package}. To see apt's modules, {fix}"
    elif package:
        fix = f"sudo apt install {package}"
        message = f"{lack.reason}, which is in {package}. The lock will say so once it is upgraded"
    else:
        fix = "install the package that has it"
        message = (
            f"{lack.reason}, and nothing provides that. If it is a plugin, that is usually "
            "the application that it belongs to, and no fault"
        )
    return Verdict("import", message, Effect.WARN, fix, project=lack.project)


def _is_for_an_extra(wheel: Wheel, module: str) -> bool:
    """Whether an extra requires a project of the module's name, so its author knows."""
    lines = [line for line in wheel.metadata.get_all("Requires-Dist") if "extra" in line]
    names = {normalise(re.split(r"[^\w.-]", line)[0]) for line in lines}
    return not names.isdisjoint([normalise(module), f"py{module}", f"python-{module}"])


def _is_plugin_for(wheel: Wheel, module: str) -> bool:
    """Whether its name or an entry point says so. Installing the application is no cure then."""
    from wheelhook.imports.reading import entry_points, loader_of

    loaders = set(map(loader_of, entry_points(wheel))) - {"distutils", "setuptools"}
    return module in loaders or wheel.file.name.startswith(f"{normalise(module)}-")
