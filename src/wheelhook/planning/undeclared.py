"""Finds what packages need that their metadata doesn't declare, and what would provide it."""

import functools
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from wheelhook.devices.system import System, has_typelib
from wheelhook.model.imports import TYPELIB, Import, SearchPath
from wheelhook.model.names import is_system_package, normalise, project_in
from wheelhook.model.recipe import ModuleProvider
from wheelhook.model.requirements import Requirement, readable_requirements, with_replacements
from wheelhook.model.verdict import Effect, Verdict
from wheelhook.model.wheel import Wheel
from wheelhook.planning.imports.modules import Importable, prefixes, standard_library
from wheelhook.planning.imports.names import REMOVED_IN, absent_names, owners_of
from wheelhook.planning.imports.reading import certain_imports, entry_points, loader_of
from wheelhook.planning.operation import Operation


class Lack(NamedTuple):
    """Something that a project needs, doesn't declare and won't have.

    `reason` reads on from the project's name, as in "imports audioop, in pydub/utils.py".
    """

    project: str
    reason: str
    requirement: Requirement | None = None
    debian_package: str = ""
    #: Whether that package is a module that only a Python which sees the system's finds.
    needs_system: bool = False
    #: Whether a dependency that is absent, as under `no_deps`, may be what brings it.
    is_doubtful: bool = False
    #: It stops the project's "import", its "main command", a "side command" or a "part".
    stops: str = "part"
    #: The projects that may have it, and that the user has excluded.
    excluded: Sequence[str] = ()
    #: What to do, if no package would cure it.
    advice: str = ""


class LackFinder:
    """Compares packages with a device that has these `versions`, and these `importable` modules.

    `board_requirements` gives what another wheel of a project's version requires on this board.
    It is told whether the project has a missing import, and so is worth a request.
    `version_with` gives the newest version of a project that has some dotted names.
    """

    def __init__(
        self,
        operation: Operation,
        versions: Mapping[str, Version],
        replacements: Mapping[str, str],
        importable: Importable,
        wheels: Mapping[str, Wheel],
        board_requirements: Callable[[str, bool], list[Requirement]],
        version_with: Callable[[str, Collection[str]], Version | None],
    ) -> None:
        self._operation, self._device = operation, operation.device
        self._versions, self._replacements = versions, replacements
        self._importable, self._board_requirements = importable, board_requirements
        self._wheels = wheels
        self._absent_names = functools.cache(self._find_absent_names)
        # One search serves all the names that a project takes from another.
        self._version_for = functools.cache(
            lambda name, owner: version_with(owner, self._absent_names(name, owner))
        )
        self._overrides = operation.overrides
        self._standard = standard_library(self._device.python.minor)

    def lacks_of(self, name: str, wheel: Wheel) -> list[Lack]:
        by_start: dict[str, dict[str, Lack]] = {}
        for item in certain_imports(wheel, self._device):
            by_start[item.start] = self._lacks_in(name, wheel, item) | by_start.get(item.start, {})
        by_module: dict[str, Lack] = {}
        for start, own in by_start.items():
            # A command or a second module that needs one of the extras is an optional part.
            is_optional = start and any(_is_for_an_extra(wheel, module) for module in own)
            for module, lack in own.items():
                has_a_cure = lack.requirement or lack.debian_package
                is_needed = lack.stops == "main command" and name == self._operation.application
                # A side command may be meant for use beside some other project.
                is_for_elsewhere = lack.stops == "side command" and not has_a_cure
                if is_needed or not (is_optional or is_for_elsewhere):
                    by_module.setdefault(module, lack)
        lacks = list(self._less_absent_dependencies(wheel, by_module))

        operation, present = self._operation, (self._versions, self._replacements)
        if operation.recipe(name, self._versions[name]).requirements:
            return [*lacks, *recipe_lacks(operation, name, *present)]
        on_a_pi = self._board_requirements(name, bool(lacks))
        unmet = _unmet(operation, on_a_pi, *present)
        return [
            *lacks,
            *(Lack(name, "declares more when it is built on a Pi", line) for line in unmet),
        ]

    def _less_absent_dependencies(self, wheel: Wheel, lacks: dict[str, Lack]) -> Iterator[Lack]:
        """The lacks, without those that a dependency's absence explains."""
        if not lacks:
            return
        declared = readable_requirements(wheel.metadata, self._device, "", self._overrides)
        required = with_replacements(declared, self._replacements)
        absent = [line.name for line in required if line.name not in self._versions]
        written = {line.name for line in readable_requirements(wheel.metadata, self._device)}
        excluded = sorted(written - {line.name for line in declared} - self._versions.keys())
        recipes = [self._operation.recipe(name, Version("0")) for name in absent]
        explained = {"", *(recipe.debian_package for recipe in recipes)}
        for module, lack in sorted(lacks.items()):
            is_named = any(normalise(prefix) in absent for prefix in prefixes(module))
            if lack.requirement:
                needed = self._overrides.in_place_of(lack.requirement, self._device)
                yield from (lack._replace(requirement=line) for line in needed)
                if not needed:
                    yield lack._replace(excluded=[lack.requirement.name])
            elif excluded:
                yield lack._replace(excluded=excluded)
            elif not absent:
                yield lack
            elif lack.debian_package not in explained and not is_named:
                yield lack._replace(is_doubtful=True)

    def _lacks_in(self, name: str, wheel: Wheel, item: Import) -> dict[str, Lack]:
        """By module, what an import lacks in the first of its choices that can be cured."""
        missing_part = self._importable.missing_part
        if item.loader and (item.loader in self._standard or missing_part(item.loader)):
            return {}
        stops = f"{item.command} command" if item.command else "part" if item.start else "import"
        choices = []
        for modules in item.choices:
            pairs = (self._lack(name, wheel, item, module) for module in modules)
            lacks = dict(filter(None, pairs))
            lacks |= self._split_off_parts(name, item, modules, lacks)
            if not lacks:
                return {}
            choices.append({module: lack._replace(stops=stops) for module, lack in lacks.items()})
        for lacks in choices:
            if all(lack.requirement or lack.debian_package for lack in lacks.values()):
                return lacks
        # It is likely but not certain, so it is worth a cure and no alarm.
        return {} if item.is_in_function else choices[0]

    def _split_off_parts(
        self, name: str, item: Import, modules: Iterable[str], lacks: Mapping[str, Lack]
    ) -> dict[str, Lack]:
        """The parts of a system's module that are in packages of their own, as PyQt5.QtSvg is."""
        parts = {}
        for part in (prefixes(module)[1] for module in modules if "." in module):
            top = lacks.get(part.partition(".")[0])
            is_systems = top and top.debian_package and not top.requirement
            if (is_systems or self._importable.system_lacks(part)) and (
                package := self._operation.system.module_package(part)
            ):
                reason = f"imports {part}, in {item.file}"
                parts[part] = Lack(name, reason, None, package, needs_system=True)
        return parts

    def _lack(self, name: str, wheel: Wheel, item: Import, module: str) -> tuple[str, Lack] | None:
        """The module or typelib that is missing, if one is, with what would provide it."""
        device, top = self._device, module.partition(".")[0]
        if module.endswith(TYPELIB):
            if has_typelib(device, module):
                return None
            package = self._operation.hook.wheelhook_library(name=module, device=device)
            package = package or self._operation.system.library_package(module) or ""
            package = package if is_system_package(package) else ""
            return module, Lack(name, f"loads {module}, in {item.file}", None, package)

        if module in REMOVED_IN and top in self._standard:
            since = REMOVED_IN[module]
            reason = f"uses {module}, in {item.file}, which Python 3.{since} dropped"
            advice = f'Use an older Python, as with `python="3.{since - 1}"`'
            return module, Lack(name, reason, advice=advice)

        missing = self._importable.missing_part(module)
        if not missing:
            is_vital = item.command == "main" or not item.start
            return self._absent_name(name, item, module) if is_vital else None
        lack = Lack(name, f"imports {missing}, in {item.file}")
        if top in self._standard:  # a part that its distribution may have split off
            provider = self._provider(top, top)
            package = provider.debian_package if provider else ""
            return (top, lack._replace(debian_package=package)) if package else None
        if missing == top and is_plugin_for(wheel, top):
            return None
        if provider := self._provider(missing, module):
            requirement = Requirement.parse(provider.requirement) if provider.requirement else None
            lack = Lack(name, lack.reason, requirement, provider.debian_package, needs_system=True)
        return missing, lack

    @functools.cached_property
    def _owners(self) -> dict[str, str]:
        return owners_of(self._wheels)

    def _owner_of(self, module: str) -> str:
        inmost_first = reversed(prefixes(module))
        return next((self._owners[name] for name in inmost_first if name in self._owners), "")

    def _find_absent_names(self, name: str, owner: str) -> dict[str, str]:
        """What one project takes from another, whose version lacks it. See `absent_names`."""
        wheel = self._wheels[name]

        def find() -> dict[str, str]:
            imports = certain_imports(wheel, self._device)
            names = {name for item in imports for choice in item.choices for name in choice}
            taken = [name for name in sorted(names) if self._owner_of(name) == owner]
            return absent_names(self._wheels[owner], taken)

        file = self._wheels[owner].file  # an installed package has no hash
        key = f"absent-1-{self._device.python_minor}-{owner}-{file.sha256 or file.version}"
        absent: dict[str, str] = wheel.remember(key, find)
        return absent

    def _absent_name(self, name: str, item: Import, module: str) -> tuple[str, Lack] | None:
        """A name that the module's project has dropped or not yet added, and a version with it."""
        owner = self._owner_of(module) if "." in module else ""
        absent = self._absent_names(name, owner) if owner and name in self._wheels else {}
        if module not in absent or self._importable.is_in_a_folder(absent[module]):
            return None
        present, part = self._versions[owner], absent[module]
        reason = f"imports {part}, in {item.file}, which {owner} {present} lacks"
        if version := self._version_for(name, owner):
            bound = Requirement.parse(f"{owner}{'<=' if version < present else '>='}{version}")
            return part, Lack(name, reason, bound)
        return part, Lack(name, reason, advice=f"Ask for another version of {name} or of {owner}")

    def _provider(self, missing: str, module: str) -> ModuleProvider | None:
        """What provides the missing module, or else the used part of that namespace package."""
        operation = self._operation
        for name in prefixes(module)[missing.count(".") :]:
            provider = operation.hook.wheelhook_module(
                name=name, device=self._device, settings=operation.settings
            )
            if isinstance(provider, ModuleProvider):
                return provider
            if package := operation.system.module_package(name):
                return ModuleProvider(debian_package=package)
        return None


def recipe_lacks(
    operation: Operation,
    name: str,
    versions: Mapping[str, Version],
    replacements: Mapping[str, str],
) -> list[Lack]:
    """What a project's recipe requires on the device, and these `versions` don't meet."""
    lines = map(Requirement.parse, operation.recipe(name, versions[name]).requirements)
    unmet = _unmet(operation, lines, versions, replacements)
    return [Lack(name, "needs more on this board than it declares", line) for line in unmet]


def _unmet(
    operation: Operation,
    requirements: Iterable[Requirement],
    versions: Mapping[str, Version],
    replacements: Mapping[str, str],
) -> Iterator[Requirement]:
    for written in (line for line in requirements if line.applies(operation.device)):
        for line in operation.overrides.in_place_of(
            written._replace(marker=None), operation.device
        ):
            (needed,) = with_replacements([line], replacements)
            if not (needed.name in versions and needed.allows(versions[needed.name])):
                yield line


def why_added(lack: Lack) -> str:
    return f"{lack.requirement} was added, because {lack.project} {lack.reason}"


def why_left_out(lack: Lack) -> Verdict:
    message = f"{lack.reason}, and nothing provides that. You excluded {', '.join(lack.excluded)}"
    return Verdict.warn("import", message).about(lack.project)


def in_words(
    lack: Lack, search_path: SearchPath, system: System, *, is_from_system: bool
) -> Verdict:
    """A warning whose hint is the fix, or a note if installing its system package is enough."""
    reason, package, manager = lack.reason, lack.debian_package, system.manager
    if is_from_system and not (lack.needs_system and search_path.how_to_see_system):
        message = f"{reason}, which is in {manager}'s {package}"
        if lack.needs_system and not search_path.is_known:
            message += ". A venv sees that only with --system-site-packages"
        return Verdict("import", message, project=lack.project, system_package=package)

    fix = system.install_command([package])
    if lack.requirement:
        fix = f"wheelhook install {shlex.quote(str(lack.requirement))}"
        message = f"{reason}. Add '{lack.requirement}' to what you install"
    elif is_from_system:
        fix = search_path.how_to_see_system
        message = f"{reason}, which is in {manager}'s {package}. To see {manager}'s modules, {fix}"
    elif lack.is_doubtful:
        message = (
            f"{reason}. Unless a dependency that is absent brings it, install {manager}'s {package}"
        )
    elif package:
        message = (
            f"{reason}, which is in {manager}'s {package}. The lock says so once it is upgraded"
        )
    elif lack.advice:
        fix, message = "", f"{reason}. {lack.advice}"
    else:
        fix = "install the package that has it"
        message = f"{reason}, and nothing provides that"
    return Verdict("import", message, Effect.WARN, fix, project=lack.project)


def _is_for_an_extra(wheel: Wheel, module: str) -> bool:
    """Whether an extra requires a project of the module's name, so its author knows."""
    lines = [line for line in wheel.metadata.get_all("Requires-Dist") if "extra" in line]
    names = {project_in(line) for line in lines}
    return not names.isdisjoint([normalise(module), f"py{module}", f"python-{module}"])


def is_plugin_for(wheel: Wheel, module: str) -> bool:
    """Whether its name or an entry point says so. Its application will bring the module then."""
    loaders = set(map(loader_of, entry_points(wheel))) - {"distutils", "setuptools"}
    return module in loaders or wheel.file.name.startswith(f"{normalise(module)}-")
