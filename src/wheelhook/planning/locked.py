"""Reads a lock as a goal for one device, with the lock itself as the only source."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from wheelhook.formats.pylock import Entry, Lock, entries_for, locked_device
from wheelhook.model.device import Device
from wheelhook.model.errors import NoFitError
from wheelhook.model.policy import without_hashes
from wheelhook.model.requirements import Requirement
from wheelhook.model.urls import index_above, is_piwheels, is_pypi, origin, split_login
from wheelhook.planning.goal import Goal, LockFacts, preferences_of
from wheelhook.planning.operation import Operation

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
    files = {
        entry.requirement.name: [
            replace(file, url=operation.client.learn(file.url)) for file in entry.files
        ]
        for entry in entries
    }
    source_only = [name for name, own in files.items() if not any(file.is_wheel for file in own)]
    facts = LockFacts(
        files,
        # A lock that has no addresses leaves it to its hashes to choose among an index's files.
        may_look_elsewhere=any(not (entry.files or entry.requirement.url) for entry in entries),
        indexes=_private_indexes(operation, entries),
        # wheelhook locks an sdist only under --build, so its own lock is that permission.
        builds=source_only if lock.devices else (),
        bytecode=[shipped for entry in entries for shipped in entry.bytecode],
        is_foreign=is_foreign,
        advice="" if is_for_device else _how_to_complete(lock, device),
    )
    is_undated = any(not file.upload_time for own in files.values() for file in own)
    if operation.settings.exclude_newer and is_undated:
        message = f"exclude-newer can't be applied to the files that {lock.path} gives no date for"
        operation.reporter.warn("too-new", message)
    return Goal(requirements=pins_of(entries), no_deps=True, lock=facts)


def pins_of(entries: Sequence[Entry]) -> list[Requirement]:
    """The requirements of entries that are known to apply."""
    return [entry.requirement._replace(marker=None) for entry in entries]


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
        elif entry.files:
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
    words = ["wheelhook", "lock", "-r", str(lock.path), "-o", output, "--device", device.name]
    words += ["--all-extras"] if ":all:" in lock.chosen_extras else []
    words += [f"--extra={name}" for name in lock.chosen_extras if name != ":all:"]
    words += [f"--group={name}" for name in lock.chosen_groups]
    return (
        "To keep the lock's versions, and add the files that this device needs:\n"
        f"  {shlex.join(words)}"
    )
