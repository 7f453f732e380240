"""The Python that a lock or a bundle is for, where that is not a device's own."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

from packaging.version import Version

from wheelhook.api.inputs import Asked
from wheelhook.formats.pylock import Lock
from wheelhook.model.device import Device
from wheelhook.model.pythons import StandalonePython, has_python, requested_version
from wheelhook.model.urls import local_path
from wheelhook.store.cache import Store
from wheelhook.store.download import digest_of

#: Gives a device a Python that it lacks: one to carry there, or the version that it will find.
Provider = Callable[[Device, Version], StandalonePython | Version]


def with_python(
    asked: Asked, devices: Sequence[Device], wanted: Version | None, provide: Provider
) -> tuple[Asked, list[Device]]:
    """The devices as they are with the wanted Python, and what their lock must record of that."""
    if wanted is None:
        return asked, list(devices)
    changed, carried, own = [], set(), []
    for device in devices:
        if not has_python(device, wanted):
            own.append(f"{device.name}={device.python}")
            if isinstance(python := provide(device, wanted), StandalonePython):
                carried.add(python)
                python = python.version
            device = device.with_python(python)
        changed.append(device)
    made_with = {**asked.made_with, "python": [str(wanted)], "own-pythons": own}
    return asked._replace(made_with=made_with, pythons=sorted(carried)), changed


def with_own_pythons(
    devices: Iterable[Device], made_with: Mapping[str, Sequence[str]]
) -> list[Device]:
    """A lock's devices, as they were before `with_python`."""
    pairs = (text.rpartition("=") for text in made_with.get("own-pythons", ()))
    own = {name: requested_version(version) for name, _, version in pairs}
    return [
        each.with_python(python) if (python := own.get(each.name)) else each for each in devices
    ]


def carried_before(
    locks: Iterable[Lock | None], device: Device, wanted: Version, store: Store
) -> StandalonePython | None:
    """The Python that one of these locks pins, if its archive is still at hand."""
    for build in (build for lock in locks if lock for build in lock.pythons):
        path = local_path(build.url)
        if build.serves(device, wanted) and (
            store.has(build.sha256) or (os.path.isfile(path) and digest_of(path) == build.sha256)
        ):
            return build
    return None
