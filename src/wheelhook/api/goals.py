"""The Goal of each verb that installs: from requirements, a lock, a saved plan or what is there."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from wheelhook.api.inputs import Asked
from wheelhook.environment.graph import SEEDS, PackageGraph
from wheelhook.environment.installed import Distribution
from wheelhook.formats.pylock import Entry, Lock, entries_for, locked_device, pins_of
from wheelhook.formats.requirements_file import parse_requirement
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, InstallError, NoFitError
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.plan import Package, Plan
from wheelhook.model.policy import without_hashes
from wheelhook.model.requirements import (
    Overrides,
    RequestedFile,
    Requirement,
    pin_of,
    unmet,
)
from wheelhook.model.settings import NONE
from wheelhook.model.urls import index_above, is_piwheels, is_pypi, origin, split_login
from wheelhook.model.verdict import Verdict
from wheelhook.planning.faults import fault, stop_for
from wheelhook.planning.goal import ALL, Goal, LockFacts, Preference, preferences_of
from wheelhook.planning.operation import Operation
from wheelhook.store.cache import Store
from wheelhook.store.text import table


def install_goal(
    operation: Operation,
    asked: Asked,
    chosen: Sequence[Package] = (),
    *,
    upgrade: bool | Collection[str] = False,
    reinstall: Sequence[str] = (),
    no_deps: bool = False,
) -> Goal:
    """The goal of having what was asked for, and these `chosen` files with their dependencies."""
    to_reinstall = _project_names(reinstall)
    if asked.lock:
        return replace(locked_goal(operation, asked.lock), reinstall=to_reinstall)

    requirements = [*asked.inputs.requirements, *map(_requirement_for, chosen)]
    unlisted = to_reinstall - {ALL, *(requirement.name for requirement in requirements)}
    requirements += map(Requirement, sorted(unlisted))
    if not requirements:
        operation.reporter.warn("input", "there is nothing to install: no requirement was given")
    moving = {ALL} if upgrade is True else set(upgrade or ())
    if ALL in moving:
        moving = {*moving, *(requirement.name for requirement in requirements)} - {ALL}
    return Goal(
        requirements=requirements,
        files={package.name: package.file for package in chosen},
        implied=unlisted,
        reinstall=to_reinstall,
        upgrade=moving,
        upgrade_all=bool(upgrade) and operation.settings.upgrade_strategy == "eager",
        no_deps=no_deps,
        constraints_to_keep=asked.constraints_to_keep(operation.device),
        made_under=asked.made_under,
    )


def _requirement_for(package: Package) -> Requirement:
    """The requirement that a package was chosen for, with its extras and bounds."""
    if package.direct_url:
        raise InputError(
            f"{package.name} came from {package.file.url}. Install that, or its whole plan."
        )
    return RequestedFile.parse(package._request).on(package.name)


def _project_names(reinstall: Sequence[str]) -> set[str]:
    for name in reinstall:
        if name != ALL and not is_project_name(name):
            raise InputError(
                f"`reinstall` takes a project's name, not {name!r}. "
                "Give the version as a requirement."
            )
    return set(map(normalise, reinstall))


def sync_goal(operation: Operation, asked: Asked) -> Goal:
    """The goal of having exactly what a lock or a pinned requirements file lists."""
    if asked.lock:
        return replace(locked_goal(operation, asked.lock), exact=True)
    requirements = asked.inputs.requirements
    if not requirements:
        raise InputError(
            "the file lists nothing, so sync would remove every package. Check how it was made."
        )
    for requirement in requirements:
        if not (requirement.is_pinned or requirement.url):
            raise InputError(
                f"{requirement.origin}: sync doesn't resolve, and {requirement} is not pinned. "
                "Run `Session.lock()`."
            )
    return Goal(
        requirements=requirements,
        no_deps=True,
        exact=True,
        lock=LockFacts(),
        made_under=asked.made_under,
    )


def upgrade_goal(operation: Operation, asked: Asked, installed: PackageGraph) -> Goal:
    """The goal of having the newest of what is named, or of everything if nothing is."""
    direct = [name for name in installed.own if _stays_direct(operation, installed, name)]
    # An index's project of the same name is no upgrade for the user's own code.
    pins = [pin_of(name, installed.versions[name]) for name in direct]
    if asked.inputs.requirements:
        named = [_with_its_extras(operation, line, installed) for line in asked.inputs.requirements]
        return Goal(
            requirements=named,
            constraints=pins,
            upgrade={requirement.name for requirement in named},
            upgrade_all=operation.settings.upgrade_strategy == "eager",
            # A dependency that is upgraded by name is still only a dependency.
            implied={line.name for line in named} - installed.requested,
        )

    roots = list(map(installed.as_requested, installed.roots()))
    if held := [f"{root.name}{root.specifier}" for root in roots if _is_capped(root)]:
        message = f"keeping to what was asked for: {', '.join(held)}. Name a package to lift that"
        operation.reporter.tell(Verdict.note("upgrade", message))
    return Goal(
        requirements=roots,
        constraints=pins,
        upgrade=set(installed.own) - set(direct),
        implied=set(installed.own),
    )


def _stays_direct(operation: Operation, installed: PackageGraph, name: str) -> bool:
    return installed.packages[name].is_direct and not operation.settings.may_change_source(name)


def _with_its_extras(
    operation: Operation, requirement: Requirement, installed: PackageGraph
) -> Requirement:
    name = requirement.name
    installed.require_installed(name or str(requirement))
    if _stays_direct(operation, installed, name):
        place = installed.packages[name].place
        raise InputError(f"{name} came from {place}. Install that again to upgrade it.")
    return requirement._replace(extras=requirement.extras | installed.as_requested(name).extras)


def with_kept_constraints(operation: Operation, goal: Goal, installed: PackageGraph) -> Goal:
    """The goal, under the constraints that the requested packages were installed with.

    One is lifted by naming a version of its project, or by another constraint on that.
    """
    if goal.lock:
        return goal
    named = {line.name for line in goal.requirements if line.specifier or line.url}
    lifted = named.difference(goal.implied) | {line.name for line in operation.policy.constraints}
    renewed = goal.names - set(goal.implied) if goal.constraints_to_keep is not None else ()
    owners = {
        text: name
        for name in installed.own
        if name not in renewed
        for text in (installed.packages[name].request or RequestedFile()).constraints
    }
    kept = []
    for text, owner in owners.items():
        line = parse_requirement(text, f"{owner} was installed under that")
        version = installed.versions.get(line.name)
        if line.name not in lifted and (version is None or line.allows(version)):
            kept.append(line)
    if kept and goal.upgrade:
        message = "keeping to the constraints of an earlier install. Name a version to lift one"
        operation.reporter.tell(Verdict.note("upgrade", message))
    return replace(goal, constraints=[*goal.constraints, *kept])


def with_kept_overrides(
    operation: Operation, goal: Goal, packages: Mapping[str, Distribution]
) -> tuple[Operation, Goal]:
    """Add the overrides that these packages were installed under, and those of the goal's lock.

    A package that a lock or a file names again loses those that a configuration gave it.
    """
    named, records = goal.names - set(goal.implied), []
    for name, package in packages.items():
        if not (record := package.overrides) or goal.exact or (goal.lock and name in named):
            continue
        record = operation.lasting(record, is_renewed=name in named)
        if name in named and goal.constraints_to_keep is not None:
            record = record.only(record.names - record.configured)
        records.append(record)
    earlier = Overrides.merged(records) | goal.made_under
    if not goal.lock:
        lines = goal.on(operation.device).requirements
        earlier = moved_to(earlier, (line for line in lines if line.name in named))
    if any(package.overrides for package in packages.values()) or earlier:
        operation = replace(operation, kept_overrides=operation.lasting(earlier))
    tell_of_overrides(operation)
    new = operation.overrides.only(operation.given_overrides.names | goal.made_under.names)
    if new and not goal.no_deps:
        # An override holds for what is there already, too.
        graph = operation.graph(packages)
        lines = [line for name in graph.own for line in graph.requirements(name)]
        due = {line.name for line in unmet(lines, graph.versions)} & new.names - goal.names
        requirements = [*goal.requirements, *map(Requirement, sorted(due))]
        goal = replace(goal, requirements=requirements, implied={*goal.implied, *due})
    return operation, replace(goal, overrides_to_keep=new)


def moved_to(earlier: Overrides, named: Iterable[Requirement]) -> Overrides:
    """Earlier overrides, where naming a project ends its exclusion, and a version moves it."""
    lines = [line for line in named if line.name in earlier.names]
    earlier = earlier.only(earlier.names - (earlier.excluded & {line.name for line in lines}))
    moved = [line for line in lines if line.name in earlier.names and (line.specifier or line.url)]
    return earlier | Overrides(tuple(moved))


def tell_of_overrides(operation: Operation) -> None:
    """Note the overrides that hold, though this call wasn't given them."""
    kept = operation.overrides.only(operation.overrides.names - operation.given_overrides.names)
    if kept:
        kinds = ["override"] * bool(kept.lines) + ["exclude"] * bool(kept.excluded)
        options = " and ".join(f'`{kind}="{NONE}"`' for kind in kinds)
        message = f"keeping to {kept}, as before. To drop that, pass {options}"
        operation.reporter.tell(Verdict.note("override", message))


def succeeding_goal(operation: Operation, goal: Goal, former: PackageGraph) -> Goal:
    """The goal, with what was asked for in a former environment, at the same versions if they fit.

    Naming a version, a path or a URL for a project replaces what was asked of it there.
    """
    goal, kept = with_kept_constraints(operation, goal, former), []
    urls = {line.url for line in goal.requirements if line.url}
    renamed = {line.name for line in goal.requirements if line.specifier or line.url}
    if any(line.url for line in goal.requirements[:1]):
        renamed.add(operation.application)
    for name in sorted(former.requested - SEEDS - renamed):
        line, origin = former.as_requested(name), former.packages[name].origin
        if name in goal.upgrade:
            line = Requirement(name, extras=line.extras)
        elif origin:
            line = origin._replace(extras=line.extras)
        elif former.packages[name].is_direct:  # an index's project of that name is another
            place = former.packages[name].place
            raise InputError(f"{name} came from {place}. Bundle it again with `python`.")
        if line.url not in urls:
            kept.append(line)
    staying = former.own - SEEDS - set(goal.upgrade)
    preferred = {name: Preference(former.versions[name]) for name in staying}
    return replace(goal, requirements=[*goal.requirements, *kept], preferred=preferred)


def _is_capped(requirement: Requirement) -> bool:
    return any(clause.operator not in (">", ">=") for clause in requirement.specifier)


def saved_plan_goal(operation: Operation, plan: Plan, installed: PackageGraph) -> Goal:
    """The goal of carrying out a plan as it is. Raises if what it assumed is no longer true."""
    if not operation.device.runs_wheels_of(plan.device):
        raise InputError(
            f"the plan is for {plan.device}, not for {operation.device}. Resolve again."
        )
    for name, version in plan.unchanged.items():
        if installed.versions.get(name) != version:
            raise InstallError(
                f"the plan counts on {name} {version}, which is no longer installed. Resolve again."
            )
    stop_for(operation, list(_moved_since(plan, installed)), installed.versions)
    for package in plan.packages:
        _require_still_cached(package, operation.store)
    files = {package.name: package.file for package in plan.packages}
    texts = [*plan._requests.values(), *(package._request for package in plan.packages)]
    records = [RequestedFile.parse(text).overrides for text in texts]
    return Goal(
        requirements=[Requirement(name) for name in [*files, *plan.unchanged]],
        files=files,
        reinstall=files.keys(),
        no_deps=True,
        lock=LockFacts(files={}, advice="Nothing was installed. Resolve again."),
        saved_plan=plan,
        made_under=Overrides.merged(records),
    )


def _moved_since(plan: Plan, installed: PackageGraph) -> Iterator[Verdict]:
    """A fault for each package that is neither as the plan found it nor as it leaves it."""
    after = {package.name: package.version for package in plan.packages}
    for name in sorted({*plan.removed, *after}):
        before = plan.removed.get(name)
        now = installed.versions[name] if name in installed.own else None
        if now not in (before, after.get(name)):
            message = f"the plan was made for {before or 'none'}, but {now or 'none'} is installed"
            yield fault(name, "plan", message, "Resolve again.")


def _require_still_cached(package: Package, store: Store) -> None:
    """A wheel that was built from a path or URL can't be fetched: its address is the source's."""
    file, record = package.file, package.direct_url
    if not (record and file.sha256):
        return
    was_built = table(record, "archive_info", "hashes").get("sha256") != file.sha256
    if was_built and not store.has(file.sha256):
        raise InstallError(
            f"the plan counts on the wheel that was built from {file.url}, "
            "which is not in this cache. Resolve again."
        )


def under_pins_of(operation: Operation, plan: Plan) -> Operation:
    """A plan pins its files as a lock does. A folder or a repository has no hash to pin."""
    pins = []
    for package in plan.packages:
        pin = pin_of(package.name, package.version, package.file.sha256)
        if package.direct_url and "archive_info" not in package.direct_url:
            pin = Requirement(package.name, url=package.file.url)
        pins.append(pin)
    policy = operation.policy.with_pins(pins)
    policy.require_pins(pins, "in the plan")
    return operation.under(policy if policy.requires_hashes else operation.policy)


_PYPIS_FILES = "https://files.pythonhosted.org"


def locked_goal(operation: Operation, lock: Lock) -> Goal:
    """The goal of installing exactly what the lock has for the operation's device."""
    device = operation.device
    entries = entries_for(lock, device)
    is_for_device = locked_device(lock, device) is not None
    is_foreign = bool(lock.devices) and not is_for_device
    if is_foreign and any(entry.requirement.marker for entry in lock.entries):
        names = ", ".join(locked.name for locked in lock.devices)
        raise NoFitError(
            f"{lock.path} was made for {names}, not for {device}. "
            "Lock again with this `device` too."
        )
    private = _private_indexes(operation, entries)
    # What is installed from another tool's lock must remember its index too.
    indexes = {} if lock.devices else dict(private)
    files = {
        entry.requirement.name: [
            replace(
                file,
                url=operation.client.learn(file.url),
                index=operation.client.learn(file.index) or indexes.get(file.name, ""),
            )
            for file in entry.files
        ]
        for entry in entries
    }
    source_only = [name for name, own in files.items() if not any(file.is_wheel for file in own)]
    facts = LockFacts(
        files,
        # A lock that has no addresses leaves it to its hashes to choose among an index's files.
        may_look_elsewhere=any(not (entry.files or entry.requirement.url) for entry in entries),
        indexes=private,
        # wheelhook locks an sdist only under `build`, so its own lock is that permission.
        builds=source_only if lock.devices else (),
        bytecode=[shipped for entry in entries for shipped in entry.bytecode],
        is_complete=device in lock.devices,
        advice="" if is_for_device else _how_to_complete(lock, device),
    )
    is_undated = any(not file.upload_time for own in files.values() for file in own)
    if operation.settings.exclude_newer and is_undated:
        message = f"exclude-newer can't be applied to the files that {lock.path} gives no date for"
        operation.reporter.warn("too-new", message)
    return Goal(requirements=pins_of(entries), no_deps=True, lock=facts, made_under=lock.overrides)


def completing_goal(operation: Operation, lock: Lock) -> Goal:
    """The goal of the lock's versions, with other files where it has none for the device."""
    goal = locked_goal(operation, lock)
    assert goal.lock
    if locked_device(lock, operation.device):
        return goal
    return replace(
        goal,
        requirements=list(map(without_hashes, goal.requirements)),
        preferred=preferences_of(line for line in goal.requirements if not line.url),
        lock=goal.lock._replace(may_look_elsewhere=True, advice=""),
    )


def _private_indexes(operation: Operation, entries: Sequence[Entry]) -> list[tuple[str, str]]:
    """Each project that was locked from a private index, paired with that index."""
    settings, pairs = operation.settings, []
    known = {origin(url) for url in (_PYPIS_FILES, settings.index_url, *settings.extra_index_url)}
    for entry in entries:
        if entry.index_url:
            index = operation.client.learn(entry.index_url).rstrip("/")
            is_private = not is_pypi(index) and index != settings.index_url
        elif entry.files and entry.files[0].source != "PyTorch":
            url = split_login(entry.files[0].url)[0]
            index = index_above(url, entry.files[0].name) or url.rpartition("/")[0]
            is_private = origin(index) not in known
        else:
            continue
        if is_private and not is_piwheels(index, settings.piwheels_url):
            pairs.append((entry.requirement.name, index))
    return pairs


def _how_to_complete(lock: Lock, device: Device) -> str:
    output = "pylock.pi.toml" if lock.path.name == "pylock.toml" else "pylock.toml"
    arguments = [("files", str(lock.path)), ("output", output), ("device", device.name)]
    arguments += [("extras", name) for name in lock.chosen_extras]
    arguments += [("groups", name) for name in lock.chosen_groups]
    keywords = ", ".join(f'`{name}="{value}"`' for name, value in arguments)
    return (
        "To keep the lock's versions, and add the files that this device needs:\n"
        f"  `Session.lock()` with {keywords}"
    )
