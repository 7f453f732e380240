"""Carries a goal out: plans it once, provides system packages, and commits the plan."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wheelhook.api.goals import succeeding_goal, with_kept_constraints, with_kept_overrides
from wheelhook.environment.graph import PackageGraph
from wheelhook.environment.installation import Installation
from wheelhook.environment.installed import Distribution, distributions, nameless
from wheelhook.environment.location import Location
from wheelhook.environment.recovery import locked
from wheelhook.environment.venvs import packages_in, stranded_in
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError
from wheelhook.model.events import Event
from wheelhook.model.names import normalise
from wheelhook.model.plan import Plan
from wheelhook.model.text import counted
from wheelhook.model.verdict import Verdict
from wheelhook.planning import planner
from wheelhook.planning.bytecode import BytecodeSupply
from wheelhook.planning.draft import Outcome
from wheelhook.planning.goal import Goal
from wheelhook.planning.imports.reading import is_a_backport
from wheelhook.planning.installed import VerifiedPackages
from wheelhook.planning.operation import Operation
from wheelhook.planning.originals import original_wheels
from wheelhook.store.disk import require_space
from wheelhook.store.download import digest_of
from wheelhook.store.wheels import StoredWheel


def install(
    operation: Operation,
    location: Location,
    make_goal: Callable[[PackageGraph], Goal],
    *,
    dry_run: bool,
    bytecode: bool = True,
    break_system_packages: bool = False,
    is_repair: bool = False,
    in_place_of: Path | None = None,
) -> Plan:
    """Bring the environment to a goal, whole or not at all, and return what was done.

    The goal is made from what is installed once the environment is locked. A dry run fetches and
    verifies all but the largest wheels, and only reads the environment. A repair also mends the
    venv itself, takes along the packages that were installed for another Python, and can't be
    rolled back. See `succeeding_goal` for the venv that it may be `in_place_of`.
    """
    if dry_run:
        environment = location.environment_at_hand(operation.device)
    else:
        environment = location.writable_environment(
            operation.device, break_system_packages=break_system_packages, may_be_broken=is_repair
        )
    stranded = list(stranded_in(environment).values()) if environment and is_repair else []

    with contextlib.ExitStack() as held:
        if environment and not dry_run:
            held.enter_context(locked(environment, operation.reporter))
        installed = operation.graph(distributions(environment) if environment else {})
        goal = with_kept_constraints(operation, make_goal(installed), installed)
        known = {package.name: package for package in stranded} | dict(installed.packages)
        if in_place_of:
            former = operation.graph(packages_in(in_place_of))
            goal, known = succeeding_goal(operation, goal, former), {**former.packages, **known}
        operation, goal = with_kept_overrides(operation, goal, known)
        installed = operation.graph(installed.packages)
        homes = {package.name: package.home for package in stranded} | installed.homes
        if in_place_of:
            goal = replace(goal, overrides_to_keep=operation.overrides)
            homes = former.homes | homes
        operation = operation.keeping(homes, {*goal.names, *goal.upgrade})
        supply = None
        if environment and bytecode and not dry_run:
            supply = held.enter_context(_bytecode_supply(operation, goal, location, environment))

        outcome = planner.plan(
            operation,
            goal,
            installed,
            former=[*stranded, *nameless(environment)] if environment else (),
            search_path=location.search_path(environment) if environment else None,
            will_install=not dry_run,
            may_skim=dry_run,
            on_accepted=supply.start if supply else None,
        )
        plan, wheels = outcome.plan, outcome.wheels
        _report_plan(operation, plan)
        if dry_run or not environment:
            return plan

        _spare_ourselves(plan, environment)
        if operation.on_commands:
            operation.on_commands({name: _commands_of(wheels[name]) for name in wheels})
        plan = replace(plan, apt=provide_system_packages(operation, plan.apt))
        compiled = supply.finish(wheels) if supply else {}
        if is_repair:
            location.mend_venv(environment)
        operation.installation(environment, is_undoable=not is_repair).commit(
            plan,
            wheels,
            compiled,
            originals=outcome.originals,
            stranded=stranded,
            only_recorded=list(_harmful_backports(operation, outcome, environment)),
            spares_card=operation.device.root == "/" and operation.device.is_arm,
        )
        location.finish(environment, needs_system=outcome.needs_system)
        if outcome.sound:
            now = distributions(environment)
            VerifiedPackages(operation).add(now[name] for name in now.keys() & outcome.sound)
    return _announce(operation, plan, environment)


def _harmful_backports(
    operation: Operation, outcome: Outcome, environment: Environment
) -> Iterator[str]:
    """The packages that would hide the standard library, which comes after PYTHONPATH."""
    is_a_folder = environment.purelib == environment.data
    for package in outcome.plan.packages if is_a_folder else ():
        if not package.direct_url and is_a_backport(outcome.wheels[package.name], operation.device):
            message = f"{package.name}'s modules were left out, since they would hide Python's own"
            operation.reporter.tell(Verdict.note("backport", message))
            yield package.name


def planned_name(operation: Operation, goal: Goal) -> str:
    """The name of a goal's one package, which is fetched or built to find that out."""
    return planner.plan(operation, goal).plan.packages[0].name


def provide_system_packages(operation: Operation, missing: Sequence[str]) -> tuple[str, ...]:
    """Install what this machine lacks, if the user allows that. Returns what is still missing."""
    if not (missing and operation.installs_system_packages):
        return tuple(missing)
    assert operation.install_apt
    operation.install_apt(missing)
    return tuple(operation.system.missing(missing))


def _bytecode_supply(
    operation: Operation, goal: Goal, location: Location, environment: Environment
) -> BytecodeSupply:
    return BytecodeSupply(
        operation,
        location.interpreter if environment.interpreter else None,
        goal.lock.bytecode if goal.lock else (),
        # A folder for another device has yet to be copied there, which may change its times.
        is_portable=not (environment.interpreter or environment.root),
    )


def _spare_ourselves(plan: Plan, environment: Environment) -> None:
    if "wheelhook" not in plan.removed or any(new.name == "wheelhook" for new in plan.packages):
        return
    with contextlib.suppress(OSError):
        if os.path.samefile(environment.data, sys.prefix):
            raise InstallError(
                "this would remove wheelhook from the venv that it runs in. "
                "Give it its own, with pipx."
            )


def _commands_of(wheel: StoredWheel) -> list[str]:
    places = (os.path.split(row[0]) for row in wheel.unpacked().rows)
    return sorted(name for folder, name in places if folder in ("scripts", "data/bin"))


def _changed(plan: Plan) -> list[str]:
    return sorted({*plan.removed, *(package.name for package in plan.packages)})


def _report_plan(operation: Operation, plan: Plan) -> None:
    total = len(_changed(plan))
    message = f"{counted(total, 'package')} to change"
    operation.reporter.emit(Event("detail", message, total=total, phase="plan"))


def _announce(operation: Operation, plan: Plan, environment: Environment) -> Plan:
    """Tell the plugins and the caller of a committed plan, and return it with every warning.

    The environment's lock must be free, since a plugin may start another install there.
    """
    warnings = dict.fromkeys([*plan.warnings, *operation.reporter.warnings])
    plan = replace(plan, warnings=tuple(warnings))
    if plan.packages or plan.removed:
        operation.hook.wheelhook_installed(
            plan=plan, environment=environment, settings=operation.settings
        )
    for name in _changed(plan):
        operation.reporter.progress(name, "done")
    return plan


def uninstall(
    operation: Operation,
    names: Iterable[str],
    environment: Environment,
    *,
    unneeded: bool,
    dry_run: bool,
) -> Plan:
    """Remove packages, whole or not at all. One that isn't ours to remove is a warning."""
    reporter = operation.reporter
    with locked(environment, reporter):
        installed = operation.graph(distributions(environment))
        known = {package.name: package for package in nameless(environment)}
        known.update(installed.packages)
        removed = {}
        for name in map(normalise, names):
            if name not in known:
                reporter.warn("uninstall", f"{name} is not installed")
            elif known[name].inherited:
                reporter.warn(
                    "uninstall", f"{name} belongs to the system, in {known[name].site}, and stays"
                )
            else:
                removed[name] = known[name].version
        if unneeded:
            _refuse_if_unreadable(known, removed)
            removed |= {name: installed.versions[name] for name in installed.unneeded(removed)}
        for dependent, requirement in installed.broken_by({}, removed):
            reporter.warn("conflict", f"{dependent.name} still requires {requirement}")

        plan = Plan(operation.device, removed=removed, warnings=reporter.warnings)
        _report_plan(operation, plan)
        if dry_run:
            return plan
        originals = original_wheels(operation.keeping(installed.homes), None, installed, removed)
        installation = Installation(
            environment, operation.store, operation.settings, reporter, is_undoable=True
        )
        installation.commit(plan, {}, {}, originals=originals)
    return _announce(operation, plan, environment)


def _refuse_if_unreadable(known: Mapping[str, Distribution], going: Container[str]) -> None:
    for name, distribution in known.items():
        if not (distribution.inherited or name in going or distribution.metadata.fields):
            raise InstallError(
                f"{name} has lost its METADATA, so what it needs is unknown. "
                "Run `Session.fix()` first."
            )


def download(operation: Operation, goal: Goal, folder: Path) -> tuple[Path, ...]:
    """Copy into a folder all the wheels that a goal needs, whatever is installed."""
    wheels = planner.plan(*with_kept_overrides(operation, goal, {})).wheels
    require_space_for(wheels.values(), folder)
    return tuple(copy_wheel(wheel, folder) for wheel in wheels.values())


def require_space_for(wheels: Iterable[StoredWheel], folder: Path) -> None:
    """Raise InstallError unless all the wheels that the folder lacks will fit in it."""
    new = [wheel for wheel in wheels if not (folder / wheel.file.filename).exists()]
    if size := sum(os.path.getsize(wheel.archive()) for wheel in new):
        nearest = next(filter(Path.exists, [folder, *folder.absolute().parents]))
        require_space(str(nearest), size, counted(len(new), "wheel"))


def copy_wheel(wheel: StoredWheel, folder: Path) -> Path:
    """Put the wheel's file in `folder`, whole or not at all, unless it is there already."""
    path = folder / wheel.file.filename
    if path.exists() and digest_of(str(path)) == wheel.file.sha256:
        return path
    archive, draft = wheel.archive(), folder / f".{path.name}.draft"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copyfile(archive, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path
