"""`lock`: plans for each device, keeping what an earlier lock chose, and writes the result."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from wheelhook.api.goals import completing_goal, moved_to, tell_of_overrides
from wheelhook.api.inputs import Asked
from wheelhook.formats.inputs import is_toml
from wheelhook.formats.lock_text import (
    EarlierLock,
    Locked,
    amended_text,
    merge_plans,
    pylock_text,
    requirements_text,
    source_options,
)
from wheelhook.formats.pylock import Entry, Lock, locked_device
from wheelhook.formats.requirements_file import Inputs
from wheelhook.model.containers import grouped_by
from wheelhook.model.device import Device
from wheelhook.model.errors import VerificationError
from wheelhook.model.plan import Package, Plan
from wheelhook.model.policy import Policy, without_hashes
from wheelhook.model.releases import DIRECT, DistFile, Role
from wheelhook.model.reports import LockResult
from wheelhook.model.requirements import Requirement
from wheelhook.model.urls import split_login
from wheelhook.model.verdict import Verdict
from wheelhook.planning.draft import Outcome
from wheelhook.planning.finder import Finder
from wheelhook.planning.goal import Goal, LockedVersion, preferences_of
from wheelhook.planning.operation import Operation
from wheelhook.planning.planner import finder_for, plan
from wheelhook.planning.sources import plugins_sources
from wheelhook.store.disk import replace_file
from wheelhook.store.text import read_text
from wheelhook.store.wheels import StoredWheel

_RELATIVE_LINES = ("-r", "-c", "-f", ".", "--find", "--req", "--con")


def lock(
    operation: Operation,
    asked: Asked,
    devices: Sequence[Device],
    earlier: EarlierLock,
    *,
    check: bool,
) -> LockResult:
    """Write the lock, or with `check` only see whether it would change."""
    output = earlier.path
    plans = [outcome.plan for outcome in plan_each(operation, asked, devices, earlier)]
    text = _text(operation, asked, plans, earlier)
    changed = earlier.differs_from(text)
    if not check and earlier.differs_from(text, in_goal=True):
        replace_file(output, text.encode())
    return LockResult(output, tuple(plans), changed, operation.reporter.warnings)


def under_earlier(operation: Operation, asked: Asked, earlier: EarlierLock) -> Operation:
    """The operation, with the sources and the overrides that last from earlier locks.

    An override that a configuration gave lasts only as long as it is there.
    """
    own = operation.lasting(earlier.overrides, is_renewed=True)
    records = [moved_to(asked.made_under, asked.inputs.requirements)]
    if not asked.lock:
        records.append(own.only(own.names - own.configured))
    if earlier.text and any(_is_same(file, earlier.path) for file in asked.inputs.texts):
        del records[0]
    operation = operation.keeping(earlier.homes, earlier.homes).under_kept(records)
    tell_of_overrides(operation)
    return operation


def _is_same(file: str, output: Path) -> bool:
    return os.path.realpath(file) == os.path.realpath(output)


def plan_each(
    operation: Operation,
    asked: Asked,
    devices: Sequence[Device],
    earlier: EarlierLock,
    *,
    may_add_hashes: bool = True,
    is_for_a_bundle: bool = False,
    on_accepted: Callable[[Device, StoredWheel], object] | None = None,
) -> list[Outcome]:
    """An outcome for each device, as if nothing were installed. See `Pipeline` for the callback."""
    outcomes = []
    operation = replace(operation, common={} if len(devices) > 1 else None)
    if asked.unused_lock:
        message = f"{asked.unused_lock} isn't used, since more than its project was asked for"
        operation.reporter.warn("lock", message)
    if project := asked.project:
        operation.reporter.tell(
            Verdict.note("lock", f"the versions are those of {project.lock.path}")
        )
    for device in devices:
        # A lock is for other copies of the device too, so this one's libraries don't count.
        on_device = operation.for_device(replace(device, root=None))
        if may_add_hashes:
            policy = on_device.policy.for_locking(completes_a_lock=bool(asked.lock))
            on_device = on_device.under(policy)
        if asked.lock:
            goal = completing_goal(on_device, asked.lock)
        else:
            goal = _goal(asked.inputs, on_device.policy, device, earlier)
        locked = goal.names
        if project:
            goal = project.goal(on_device, goal)
        goal = replace(goal, earlier_lock=_locked_versions(device, earlier))
        if is_for_a_bundle:  # an editable's wheel only points at a folder on this machine
            lines = [line._replace(editable=False) for line in goal.requirements]
            goal = replace(goal, requirements=lines)

        # Building runs an sdist's code, so it is compared before that, and wheels afterwards.
        refuse = functools.partial(_refuse_if_replaced, on_device, goal, asked, earlier)
        outcome = plan(
            on_device.under(replace(on_device.policy, vet_source=refuse)),
            goal,
            will_install=bool(on_accepted),
            may_skim=not is_for_a_bundle,
            on_accepted=on_accepted and functools.partial(on_accepted, device),
        )
        if project:
            project.check(on_device, outcome, locked)
        for package in outcome.plan.packages:
            if not package.direct_url:
                refuse(package.file)
            _note_changes(on_device, package, goal, asked)
        outcomes.append(outcome)
    return outcomes


def _goal(asked: Inputs, policy: Policy, device: Device, earlier: EarlierLock) -> Goal:
    """The hashes that we were given choose among files, but don't forbid the device's own."""
    hashed = [line for line in [*policy.pins, *policy.constraints] if line.hashes]
    locked = locked_device(earlier.pylock, device) if earlier.pylock else None
    return Goal(
        requirements=[
            line._replace(hashes=line.hashes or earlier.archive_hashes(line))
            for line in map(without_hashes, asked.requirements)
        ],
        preferred=preferences_of([*earlier.pins(device, locked), *hashed]),
    )


def _locked_versions(device: Device, earlier: EarlierLock) -> dict[str, LockedVersion]:
    """What the earlier lock has for the device. One that is new to it has nothing to keep to."""
    locked = locked_device(earlier.pylock, device) if earlier.pylock else None
    if earlier.pylock and not locked:
        return {}
    return {
        name: LockedVersion(version, earlier.apt_of(name, locked))
        for name, (version, _) in preferences_of(earlier.pins(device, locked)).items()
    }


def _refuse_if_replaced(
    operation: Operation, goal: Goal, asked: Asked, earlier: EarlierLock, file: DistFile
) -> None:
    """Refuse a file that has taken the place of one that the earlier lock or the input pinned."""
    locked = None if asked.lock else earlier.namesake_of(file)
    if locked and locked.sha256 != file.sha256:
        raise VerificationError(
            f"{file.filename} was rebuilt upstream since {earlier.path} pinned it\n"
            f"  locked sha256:{locked.sha256}\n  now    sha256:{file.sha256}\n"
            f'If you trust the new build, run this again with `upgrade="{file.name}"`.'
        )
    pinned = _pinned_hashes(operation, file) or {
        pin
        for line in earlier.standing_lines
        if line.name == file.name and line.allows(file.version)
        for pin in line.hashes
    }
    # piwheels' builds share their names with PyPI's files, and are rebuilt now and then.
    if not pinned or f"sha256:{file.sha256}" in pinned or file.role is Role.SUPPLEMENT:
        return
    if asked.lock:
        is_replaced = any(file.filename in own.filenames for own in _entries_like(asked.lock, file))
        where, advice = str(asked.lock.path), "write that lock afresh"
    else:
        is_replaced = _has_replaced_a_pin(finder_for(operation, goal), file, pinned)
        where, advice = "your requirements", "remove its old hash, and run this again"
    if is_replaced:
        raise VerificationError(
            f"{file.filename} from {file.source} is not the file that {where} pinned\n"
            f"  now sha256:{file.sha256}\nIf you trust it, {advice}."
        )


def _pinned_hashes(operation: Operation, file: DistFile) -> set[str]:
    hashes = operation.policy.hashes(file.name, file.version)
    return {pin for pin in hashes if pin.startswith("sha256:")}


def _note_changes(operation: Operation, package: Package, goal: Goal, asked: Asked) -> None:
    """Note a version that has moved, or a file that the lock or the input had no hash for."""
    file = package.file
    before = None if asked.lock else goal.preferred.get(file.name)
    known = _pinned_hashes(operation, file) or (before.hashes if before else ())
    if before and before.version != file.version:
        message = f"{file.name} moves from {before.version} to {file.version}"
    elif known and f"sha256:{file.sha256}" not in known and not package.direct_url:
        message = f"added the hash of {file.filename} from {file.source}"
    else:
        return
    operation.reporter.tell(Verdict.note("lock", message))


def _has_replaced_a_pin(finder: Finder, file: DistFile, pinned: set[str]) -> bool:
    """Whether a pinned hash is listed no more, and can only have been this file's.

    A requirements file doesn't say which file a hash is for.
    """
    listed = finder.project(file.name, complete=True).release(file.version).files
    matched = [other for other in listed if f"sha256:{other.sha256}" in pinned]
    if pinned <= {f"sha256:{other.sha256}" for other in matched}:
        return False
    others = [other for other in listed if other.source == file.source and other.url != file.url]
    # Any machine would have pinned a pure wheel.
    is_universal = file.is_wheel and not file.is_native
    return set(others) <= set(matched) or (
        is_universal and not any(other.is_wheel for other in matched)
    )


def _entries_like(lock: Lock, file: DistFile) -> list[Entry]:
    return [
        entry
        for entry in lock.entries
        if entry.requirement.name == file.name
        and not (entry.requirement.url or file.source == DIRECT)
        and entry.requirement.allows(file.version)
    ]


def _with_its_other_files(operation: Operation, lock: Lock, locked: Locked) -> Locked:
    """Carry over the files that the input has for other machines, such as the PC."""
    first = locked.first
    alike = _entries_like(lock, first.file)
    files = [file for entry in alike for file in entry.files]
    hashes = {pin for entry in alike for pin in entry.requirement.hashes}
    if hashes and not files:  # only the index knows their addresses
        finder = finder_for(operation, completing_goal(operation, lock))
        listed = finder.project(first.name, complete=True).files_of(first.version)
        files = [file for file in listed if f"sha256:{file.sha256}" in hashes]
    carried = [replace(file, url=split_login(file.url)[0]) for file in files if file.sha256]
    return locked._replace(other_files=tuple(carried))


def _text(operation: Operation, asked: Asked, plans: Sequence[Plan], earlier: EarlierLock) -> str:
    output, folder = earlier.path, earlier.path.absolute().parent
    entries, devices = merge_plans(plans, operation.reporter), [each.device for each in plans]
    if is_toml(output):
        if asked.lock and not asked.lock.devices:
            entries = [_with_its_other_files(operation, asked.lock, entry) for entry in entries]
        if not re.fullmatch(r"pylock(\.[^.]+)?\.toml", output.name):
            message = "pip and uv read a lock only if it is called pylock.toml or pylock.NAME.toml"
            operation.reporter.warn("lock", message)
        made_with = {**asked.made_with, **overruled_in(operation, plans)}
        return pylock_text(entries, list(map(earlier.as_recorded, devices)), folder, made_with)

    sources = {
        source.name: source
        for device in devices
        for source in plugins_sources(operation.for_device(device), operation.settings)
    }
    options = source_options(entries, operation.settings, sources, folder)
    given = asked.inputs.requirements
    if amendable := _amendable(given, output):
        path, lines = amendable
        return amended_text(read_text(path), lines, entries, options, operation.overrides)
    locked = [entry.requirement for entry in asked.lock.entries] if asked.lock else []
    known = [*given, *locked, *earlier.standing_lines]
    return requirements_text(
        entries, devices, options, known, operation.system_of, operation.overrides
    )


def overruled_in(operation: Operation, plans: Sequence[Plan]) -> dict[str, list[str]]:
    """The overrides and replacements to record, so that the board agrees with the lock."""
    names = {package.name for each in plans for package in each.packages}
    pairs = {f"{old}={new}" for old, new in operation.settings.replace if new in names}
    return {**operation.overrides.to_record(), "replace": sorted(pairs)}


def _amendable(given: Sequence[Requirement], output: Path) -> tuple[Path, list[Requirement]] | None:
    """The file that was asked for, with its lines, if its text can carry over to the output."""
    by_file = grouped_by(lambda line: line.origin.rpartition(":")[0], given)
    for file, lines in by_file.items():
        if not os.path.isfile(file):
            continue
        is_sole_hashed = len(by_file) == 1 and all(line.hashes for line in lines)
        if _is_same(file, output) or (is_sole_hashed and _keeps_its_meaning(Path(file), output)):
            return Path(file), lines
    return None


def _keeps_its_meaning(file: Path, output: Path) -> bool:
    """Whether the file's relative paths, if it has any, hold from the output's folder too."""
    if file.resolve().parent == output.resolve().parent:
        return True
    return not any(line.startswith(_RELATIVE_LINES) for line in read_text(file).split("\n"))
