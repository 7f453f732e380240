"""Reads what a package requires on a device."""

import functools
import re
from collections.abc import Iterable, Mapping

from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requirement, repaired_specifiers
from wheelhook.model.wheel import Metadata

_ONLY_UNDER_EXTRA = re.compile(
    r""";(?:\s*\([^()]*\)\s*and|(?:(?!\bor\b)[^()])*)\s*extra\s*==\s*['"]([\w.-]+)['"]\s*$"""
)


@functools.lru_cache(maxsize=8192)
def _parsed(line: str) -> Requirement:
    """A line that had to be repaired keeps its text in `origin`, for the warning."""
    try:
        return Requirement.parse(line)
    except ValueError:
        return Requirement.parse(repaired_specifiers(line))._replace(origin=line)


def requirements_of(metadata: Metadata, device: Device, extra: str = "") -> list[Requirement]:
    """The plain requirements, or those that `extra` adds.

    Raises ValueError for a line that can't be read.
    """
    requirements = []
    for line in metadata.get_all("Requires-Dist"):
        # Most lines belong to extras that nobody asked for, and parsing is the costly part.
        if (guard := _ONLY_UNDER_EXTRA.search(line)) and normalise(guard[1]) != extra:
            continue
        try:
            requirement = _parsed(line)
            if requirement.applies(device, extra) and not (extra and requirement.applies(device)):
                requirements.append(requirement)
        except (ValueError, InputError):
            raise ValueError(f"its requirement {line!r} can't be read") from None
    return requirements


def readable_requirements(metadata: Metadata, device: Device, extra: str = "") -> list[Requirement]:
    """As `requirements_of`, but empty if a line can't be read."""
    try:
        return requirements_of(metadata, device, extra)
    except ValueError:
        return []


def with_replacements(
    requirements: Iterable[Requirement], replacements: Mapping[str, str], of: str = ""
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


def unmet(
    requirements: Iterable[Requirement], versions: Mapping[str, Version]
) -> list[Requirement]:
    """The requirements that these versions don't satisfy."""
    return [
        requirement
        for requirement in requirements
        if requirement.name not in versions or not requirement.allows(versions[requirement.name])
    ]
