"""Merges the devices' plans into lock entries, with markers only where the devices differ."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from wheelhook.model.device import Device
from wheelhook.model.events import Reporter
from wheelhook.model.plan import Package, Plan
from wheelhook.model.releases import DistFile


class Locked(NamedTuple):
    """One version of one project. `packages` is by device name.

    `other_files` are those that another tool's lock had, for machines that aren't named.
    """

    packages: dict[str, Package]
    marker: str
    other_files: tuple[DistFile, ...] = ()

    @property
    def first(self) -> Package:
        return next(iter(self.packages.values()))


def merge_plans(plans: Sequence[Plan], reporter: Reporter) -> list[Locked]:
    """One entry for each version that any device gets. Warns of devices that markers confuse."""
    groups: dict[tuple[str, object, str], dict[str, Package]] = {}
    for plan in plans:
        for package in plan.packages:
            key = (package.name, package.version, json.dumps(package.direct_url))
            groups.setdefault(key, {})[plan.device.name] = package
    devices = [plan.device for plan in plans]
    confused: dict[tuple[str, ...], set[str]] = {}
    entries = []
    for (name, _, _), packages in sorted(groups.items()):
        users = [device for device in devices if device.name in packages]
        others = [device for device in devices if device.name not in packages]
        clauses = set()
        for device in users:
            clause, twins = _clause(device, others)
            clauses.add(clause)
            for twin in twins:
                pair = tuple(sorted([device.name, twin.name]))
                confused.setdefault(pair, set()).add(name)
        marker = _either(sorted(clauses)) if others else ""
        entries.append(Locked(packages, marker))
    for pair, names in sorted(confused.items()):
        reporter.warn(
            "lock",
            f"markers can't tell {' from '.join(pair)}, and they differ in "
            f"{', '.join(sorted(names))}: pip and uv need a lock for each. "
            "`wheelhook sync` tells them apart in a pylock.toml",
        )
    return entries


def _reported_machines(device: Device) -> set[str]:
    """The values that pip and uv may see for `platform_machine` on the device."""
    # They ask the kernel, and a 32-bit Pi 4 boots a 64-bit one.
    if device.machine == "armv7l" and device.arm_level == 8:
        return {"armv7l", "armv8l", "aarch64"}
    return {device.machine}


def _distinguishing_key(device: Device, other: Device) -> str | None:
    """The first marker variable that tells two devices apart, if any does."""
    if _reported_machines(device).isdisjoint(_reported_machines(other)):
        return "platform_machine"
    for key in "python_version", "implementation_name":
        if device.markers[key] != other.markers[key]:
            return key
    return None


def _clause(device: Device, others: Sequence[Device]) -> tuple[str, list[Device]]:
    """A marker that holds on `device` and on none of `others`, but for those returned."""
    keys = set()
    twins = []
    for other in others:
        key = _distinguishing_key(device, other)
        if key is None:
            twins.append(other)
        keys.add(key or "platform_machine")
    terms = [f'{key} == "{device.markers[key]}"' for key in sorted(keys - {"platform_machine"})]
    if "platform_machine" in keys:
        twins_machines = {twin.machine for twin in twins} - {device.machine}
        machines = _reported_machines(device) - twins_machines
        either = " or ".join(f'platform_machine == "{machine}"' for machine in sorted(machines))
        terms.insert(0, f"({either})" if terms and len(machines) > 1 else either)
    return " and ".join(terms), twins


def _either(clauses: list[str]) -> str:
    if len(clauses) == 1:
        return clauses[0]
    return " or ".join(f"({clause})" if " and " in clause else clause for clause in clauses)
