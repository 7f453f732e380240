"""Replacements: one project that takes the place of another, as rpi-lgpio does for RPi.GPIO.

A mapping of replacements gives, by project, the one that replaces it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from wheelhook.environment.installed import Distribution
from wheelhook.model.requirements import Requirement
from wheelhook.model.settings import Settings
from wheelhook.model.verdict import Verdict
from wheelhook.planning.operation import Operation


def in_force(
    operation: Operation,
    installed: Mapping[str, Distribution],
    coming: Collection[str] = (),
    named: Collection[str] = (),
) -> dict[str, str]:
    """The replacements that hold among these packages.

    A plugin's holds if the replacement is installed or `coming`. The user's always holds, and
    goes on holding for as long as the replacement stays installed. A project that is `named` by
    its path or URL is never replaced: it takes its replacement's place.
    """
    replacements = {
        old: new
        for answer in operation.hook.wheelhook_stand_ins(
            device=operation.device, settings=operation.settings
        )
        for old, new in answer.items()
        if new in coming or (new in installed and not (old in installed and installed[old].origin))
    }
    for distribution in installed.values():
        if not distribution.inherited:
            replacements.update(dict.fromkeys(distribution.replaces, distribution.name))
    for old, new in reversed(operation.settings.replace):
        replacements.pop(new, None)
        replacements[old] = new
    for old in replacements.keys() & named:
        new = replacements.pop(old)
        if new not in named:  # the two have files of the same names
            replacements[new] = old
    return replacements


def applied(
    replacements: Mapping[str, str], requirements: Iterable[Requirement], of: str = ""
) -> list[Requirement]:
    """The requirements, with any version of a replacement in place of what it replaces.

    They are those `of` one project, which may require the very project that it replaces.
    """
    result = []
    for requirement in requirements:
        new = replacements.get(requirement.name)
        if new is None or requirement.url:
            result.append(requirement)
        elif new != of:
            result.append(Requirement(new))
    return result


def displaced(replacements: Mapping[str, str], chosen: Collection[str]) -> set[str]:
    """The projects that must go, because their replacements were chosen."""
    return {old for old, new in replacements.items() if new in chosen}


def to_reinstall(
    replacements: Mapping[str, str], installed: Mapping[str, Distribution], settings: Settings
) -> set[str]:
    """The installed replacements that the old project may have overwritten, or that are new."""
    own = {name: package for name, package in installed.items() if not package.inherited}
    names = set()
    for old, new in replacements.items():
        if new not in own:
            continue
        is_unrecorded = (old, new) in settings.replace and old not in own[new].replaces
        if old in own or is_unrecorded:
            names.add(new)
    return names


def replaced_by(name: str, earlier: Distribution | None, settings: Settings) -> tuple[str, ...]:
    """The projects that the user has said, now or before, that this one replaces."""
    now = [old for old, new in settings.replace if new == name]
    return tuple(sorted({*now, *(earlier.replaces if earlier else ())}))


def notes(replacements: Mapping[str, str], in_use: Collection[str]) -> list[Verdict]:
    return [
        Verdict.note("replace", f"{new} stands in for {old}")
        for old, new in sorted(replacements.items())
        if new in in_use
    ]
