"""The only judgement of a set of packages: clashes, libraries, imports and system packages.

install, lock, bundle, check and the gateway all call `review`, and so they agree.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from wheelhook.model.errors import Blocker, VetoError
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.imports import SearchPath
from wheelhook.model.names import is_system_package, normalise
from wheelhook.model.plan import Package, Plan
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import Effect, Verdict, as_rejections, having
from wheelhook.model.wheel import Wheel
from wheelhook.planning.imports.modules import Importable
from wheelhook.planning.operation import Operation
from wheelhook.planning.undeclared import Lack, LackFinder, in_words, why_left_out
from wheelhook.planning.verifier import Clash, clashes, missing_file

if TYPE_CHECKING:
    from wheelhook.environment.installed import Distribution
    from wheelhook.planning.imports.trial import Result
    from wheelhook.store.wheels import StoredWheel


class Inspected(NamedTuple):
    """A file with the verifier's verdicts, and the wheel that it is or that was built from it."""

    judged: JudgedFile
    wheel: StoredWheel


class Present(NamedTuple):
    """An installed package. `judged` is None if it needed no inspection."""

    distribution: Distribution
    wheel: Wheel
    judged: JudgedFile | None = None


class AllowedFixes(NamedTuple):
    """What a plan may do about a need that no metadata declares."""

    may_add: Callable[[Lack], bool] = lambda lack: False
    may_name_package: Callable[[Lack], bool] = lambda lack: True
    #: What a project's Pi-built wheel requires too. See `LackFinder`.
    board_requirements: Callable[[str, bool], list[Requirement]] = lambda name, ask: []
    has_wheel: Callable[[str], bool] = lambda name: False
    version_with: Callable[[str, Collection[str]], Version | None] = lambda name, names: None


class PackageSet(NamedTuple):
    """The packages that a device will have. Each mapping is by project."""

    versions: Mapping[str, Version]
    new: Mapping[str, Inspected] = {}
    staying: Mapping[str, Present] = {}
    #: Those of `staying` that have to work. The rest are only beside them.
    kept: Collection[str] = ()
    leaving: Sequence[Wheel] = ()
    #: Where else their imports may be met. With None, imports are not read.
    search_path: SearchPath | None = None
    allowed: AllowedFixes = AllowedFixes()


class Review(NamedTuple):
    """What is wrong with a set of packages, and what it needs. Each mapping is by project."""

    clashes: Sequence[Clash] = ()
    #: The packages that pass alone, but can't work in this set.
    rejections: Mapping[str, Verdict] = {}
    #: The needs that no metadata declares, and that a requirement would cure.
    additions: Sequence[Lack] = ()
    #: Those that are left, each with the words for it and for its fix.
    lacks: Sequence[tuple[Lack, Verdict]] = ()
    #: Whether one of them is met by a module that only the system's packages have.
    needs_system: bool = False
    #: What `try_imports` showed.
    trials: Mapping[str, Result] = {}
    #: The system packages that each needs, and all of those that the device lacks.
    apt: Mapping[str, tuple[str, ...]] = {}
    missing_packages: tuple[str, ...] = ()
    #: The warnings and notes on single packages.
    warnings: Sequence[Verdict] = ()
    #: What the plugins said of the whole.
    verdicts: Sequence[Verdict] = ()
    #: The needs that a missing system package meets, each with the note that says so.
    system_lacks: Sequence[tuple[Lack, Verdict]] = ()

    def completed(self, plan: Plan) -> Plan:
        """The plan, with the system packages and the warnings."""
        packages = [
            replace(package, apt=apt) if (apt := self.apt[package.name]) != package.apt else package
            for package in plan.packages
        ]
        said = [*plan.warnings, *self.warnings, *(_in_full(words) for _, words in self.lacks)]
        said += [_in_full(verdict) for verdict in self.verdicts if verdict.effect != Effect.REJECT]
        warnings = tuple(dict.fromkeys(said))
        return replace(plan, packages=tuple(packages), apt=self.missing_packages, warnings=warnings)


def review(operation: Operation, packages: PackageSet, plan: Plan | None = None) -> Review:
    """Judge a set of packages on the operation's device.

    `plan` is the change that leads to the set. It is given up at the first clash, rejection or
    addition, so plugins see only plans that stand. With no plan, it goes on to find every fault.
    """
    judged = {name: present.judged for name, present in packages.staying.items() if present.judged}
    judged |= {name: inspected.judged for name, inspected in sorted(packages.new.items())}
    wheels: dict[str, Wheel] = {name: present.wheel for name, present in packages.staying.items()}
    wheels |= {name: inspected.wheel for name, inspected in packages.new.items()}
    must_work = {*packages.new, *packages.kept}
    subjects = [name for name in judged if name in must_work]

    broken = [clash for file in judged.values() for clash in clashes(file, packages.versions)]
    rejections = {}
    for name in subjects:
        own = judged[name].rejected
        if rejection := own[0] if own else missing_file(judged[name], wheels.values()):
            rejections[name] = rejection
    if plan and (broken or rejections):
        cures = [] if broken else _with_missing_files(operation, packages.allowed, rejections)
        return Review(additions=cures) if cures else Review(broken, rejections)

    sound = {name: wheels[name] for name in subjects if name not in rejections}
    lacks = _lacks(operation, packages, sound)
    left_out = [why_left_out(lack) for lack in lacks if lack.excluded]
    lacks, allowed = [lack for lack in lacks if not lack.excluded], packages.allowed
    if additions := [lack for lack in lacks if lack.requirement and allowed.may_add(lack)]:
        return Review(additions=additions)
    apt = _system_needs(operation, packages, sound)
    from_system = [lack for lack in lacks if lack.debian_package and not lack.is_doubtful]
    from_system = list(filter(allowed.may_name_package, from_system))
    for lack in from_system:
        apt[lack.project] = tuple(sorted({*apt.get(lack.project, ()), lack.debian_package}))
    trials = _trials(operation, packages, apt) if operation.settings.try_imports else {}
    warnings = [
        verdict.about(f"{name} {packages.versions[name]}")
        for name in sound
        if name in packages.new or not plan
        for verdict in having(judged[name].verdicts, Effect.WARN, Effect.LAST_RESORT, Effect.NOTE)
    ]
    warnings += left_out
    for name, result in sorted(trials.items()):
        apt[name] = tuple(sorted({*apt.get(name, ()), *result.apt}))
        if result.verdict and result.is_fatal:
            rejections.setdefault(name, result.verdict)
        elif result.verdict:
            warnings.append(result.verdict.about(f"{name} {packages.versions[name]}"))
    system = operation.system
    missing = tuple(system.missing({name for own in apt.values() for name in own}))
    search_path = packages.search_path or SearchPath()
    worded = [
        (lack, in_words(lack, search_path, system, is_from_system=lack in from_system))
        for lack in lacks
    ]
    left = [(lack, words) for lack, words in worded if words.effect is not Effect.NOTE]
    system_lacks = [
        (lack, words)
        for lack, words in worded
        if words.effect is Effect.NOTE
        and (lack.debian_package in missing or not search_path.is_known)
    ]
    warnings += [_in_full(words) for _, words in system_lacks]
    needs_system = any(lack.needs_system for lack in from_system)
    found = Review(
        broken, rejections, (), left, needs_system, trials, apt, missing, warnings, (), system_lacks
    )
    if plan and rejections:
        return found
    return found._replace(verdicts=_plugins_verdicts(operation, packages, sound, found, plan))


def _with_missing_files(
    operation: Operation, allowed: AllowedFixes, rejections: Mapping[str, Verdict]
) -> list[Lack]:
    """The projects that may be added, since they bring the files that a wheel is rejected for."""
    lacks = [
        Lack(name, rejection.message, line)
        for name, rejection in rejections.items()
        if rejection.filenames and rejection.constraint
        for line in operation.overrides.in_place_of(
            Requirement.parse(rejection.constraint), operation.device
        )
        if allowed.has_wheel(line.name)  # without one, an older version is the better cure
    ]
    return list(filter(allowed.may_add, lacks))


def approved(
    operation: Operation, plan: Plan, found: Review, proven: Collection[Verdict] = ()
) -> Plan:
    """The completed plan, whose warnings are now told. Raises VetoError if a plugin rejects it.

    The warnings that are `proven` faults are left out, since the caller will stop for those.
    """
    plan = found.completed(plan)
    about_to_be_installed = plan.apt if operation.installs_system_packages else ()
    for warning in plan.warnings:
        is_proven = any(warning.message.endswith(fault.message) for fault in proven)
        if not is_proven and warning.system_package not in about_to_be_installed:
            operation.reporter.tell(warning)
    if vetoes := having(found.verdicts, Effect.REJECT):
        raise _vetoed(plan, vetoes)
    return replace(plan, warnings=operation.reporter.warnings)


def _vetoed(plan: Plan, vetoes: Sequence[Verdict]) -> VetoError:
    lines = [f"  {veto.rule}: {_in_full(veto).message}" for veto in vetoes]
    hints = [veto.hint for veto in vetoes if veto.hint]
    lines += hints or ["Change the requirements, or that plugin's settings."]
    versions = {**plan.unchanged, **{package.name: package.version for package in plan.packages}}
    rejections = []
    for veto in vetoes:
        name = normalise(veto.project)
        rejections += as_rejections(name, versions.get(name), [veto])
    blockers = [Blocker(said.name, said.version) for said in rejections if said.name]
    return VetoError("\n".join(lines), blockers=blockers, rejections=rejections)


def _system_needs(
    operation: Operation, packages: PackageSet, inspected: Mapping[str, Wheel]
) -> dict[str, tuple[str, ...]]:
    """A package that is known to fit has its needs in its receipt. The plugins know the others'."""
    needs = {name: packages.staying[name].distribution.apt for name in packages.kept}
    beside = [present.wheel for name, present in packages.staying.items() if name not in inspected]
    answers = operation.hook.wheelhook_apt(
        wheels=list(inspected.values()),
        beside=beside,
        device=operation.device,
        system=operation.system,
    )
    for name, wheel in inspected.items():
        named = [package for answer in answers for package in answer.get(name, ())]
        named += operation.recipe(name, wheel.file.version).run_packages
        needs[name] = tuple(sorted(set(filter(is_system_package, named))))
    return needs


def _lacks(operation: Operation, packages: PackageSet, wheels: Mapping[str, Wheel]) -> list[Lack]:
    if packages.search_path is None:
        return []
    staying = packages.staying
    own = {
        name: staying[name].wheel for name in staying if not staying[name].distribution.inherited
    }
    new = [inspected.wheel for inspected in packages.new.values()]
    importable = Importable(new, packages.search_path.folders, packages.leaving, own.values)
    if importable.loses_a_module:  # any package may have counted on it, whatever it declares
        wheels = {**own, **wheels}
    installed = {name: present.distribution for name, present in staying.items()}
    in_force = operation.replacements.in_force(installed, packages.versions)
    members = {name: staying[name].wheel for name in packages.kept}
    members |= {name: inspected.wheel for name, inspected in packages.new.items()}
    asks = packages.allowed.board_requirements, packages.allowed.version_with
    needs = LackFinder(operation, packages.versions, in_force, importable, members, *asks)
    return [lack for name, wheel in wheels.items() for lack in needs.lacks_of(name, wheel)]


def _trials(
    operation: Operation, packages: PackageSet, apt: Mapping[str, Sequence[str]]
) -> dict[str, Result]:
    from wheelhook.planning.imports.trial import try_imports

    new = {name: inspected.wheel for name, inspected in packages.new.items()}
    staying = {name: present.distribution for name, present in packages.staying.items()}
    names = [*new, *(name for name in packages.kept if not staying[name].inherited)]
    needed = [package for own in apt.values() for package in own]
    return try_imports(operation, new, staying, names, needed)


def _plugins_verdicts(
    operation: Operation,
    packages: PackageSet,
    wheels: Mapping[str, Wheel],
    found: Review,
    plan: Plan | None,
) -> list[Verdict]:
    """With no plan, each package is shown as a plan of its own, so each verdict has a project."""
    beside = [present.wheel for present in packages.staying.values()]

    def ask(plan: Plan) -> list[Verdict]:
        answers = operation.hook.wheelhook_planned(
            plan=plan,
            wheels=[wheels[package.name] for package in plan.packages],
            beside=beside,
            system=operation.system,
            settings=operation.settings,
        )
        return [verdict for answer in answers for verdict in answer]

    if plan:
        return ask(found.completed(plan))
    return [
        replace(verdict, project=name)
        for name, wheel in wheels.items()
        for verdict in ask(Plan(operation.device, (Package(wheel.file, found.apt[name]),)))
    ]


def _in_full(verdict: Verdict) -> Verdict:
    return verdict.about(verdict.project) if verdict.project else verdict
