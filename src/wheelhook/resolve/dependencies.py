"""Reads what a package requires on a device."""

import functools
import re
from collections.abc import Mapping

from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.wants import Want
from wheelhook.model.wheel import Metadata

_ONLY_UNDER_EXTRA = re.compile(
    r""";(?:\s*\([^()]*\)\s*and|(?:(?!\bor\b)[^()])*)\s*extra\s*==\s*['"]([\w.-]+)['"]\s*$"""
)


@functools.lru_cache(maxsize=8192)
def _parsed(line: str) -> Want:
    return Want.parse(line)


def requirements_of(metadata: Metadata, device: Device, extra: str = "") -> list[Want]:
    """The plain requirements, or those that `extra` adds. Raises ValueError for a line that can't be read."""
    wants = []
    for line in metadata.get_all("Requires-Dist"):
        # Most lines belong to extras that nobody asked for, and parsing is the costly part.
        if (guard := _ONLY_UNDER_EXTRA.search(line)) and normalise(guard[1]) != extra:
            continue
        try:
            want = _parsed(line)
            if want.applies(device, extra) and not (extra and want.applies(device)):
                wants.append(want)
        except (ValueError, InputError):
            raise ValueError(f"its requirement {line!r} can't be read") from None
    return wants


def unmet(metadata: Metadata, versions: Mapping[str, Version], device: Device) -> list[Want]:
    """The requirements that these installed `versions` don't satisfy."""
    try:
        wants = requirements_of(metadata, device)
    except ValueError:
        return []
    return [w for w in wants if w.name not in versions or not w.specifier.contains(versions[w.name], prereleases=True)]
