"""Reads what a package requires on a device."""

import functools
import re
from collections.abc import Mapping

from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.requirements import Requirement, repaired_specifiers
from wheelhook.model.wheel import Metadata
from wheelhook.planning.replacements import applied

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


def readable_requirements(metadata: Metadata, device: Device) -> list[Requirement]:
    """An installed package's plain requirements, or none if one can't be read."""
    try:
        return requirements_of(metadata, device)
    except ValueError:
        return []


def unmet(
    metadata: Metadata,
    versions: Mapping[str, Version],
    device: Device,
    replacements: Mapping[str, str],
) -> list[Requirement]:
    """The requirements that these installed `versions` don't satisfy."""
    return [
        requirement
        for requirement in applied(replacements, readable_requirements(metadata, device))
        if requirement.name not in versions or not requirement.allows(versions[requirement.name])
    ]
