"""Orders the accepted files of one version."""

import re

from wheelhook.toolkit import Device, DistFile, Role, hookimpl

_BY_ROLE = {Role.ADDITIVE: 2, Role.EXCLUSIVE: 1, Role.MAIN: 1, Role.SUPPLEMENT: 0}


@hookimpl(specname="wheelhook_rank")
def wheelhook_rank_wheels_first(file: DistFile) -> tuple[int, int]:
    return 400, file.is_wheel


@hookimpl(specname="wheelhook_rank")
def wheelhook_rank_native_first(file: DistFile) -> tuple[int, int]:
    return 300, file.is_native


@hookimpl(specname="wheelhook_rank")
def wheelhook_rank_by_source(file: DistFile) -> tuple[int, int]:
    """Prefer the project's own wheel: it is the one tested, and the one in a PC's lock."""
    return 200, _BY_ROLE[file.role]


@hookimpl(specname="wheelhook_rank")
def wheelhook_rank_by_tags(file: DistFile, device: Device) -> tuple[int, int]:
    platforms, pythons = device.platforms, device.python_tags
    platform = min(
        (platforms[tag] for tag in file.platforms if tag in platforms), default=len(platforms)
    )
    python = min((pythons[tag] for tag in file.python_tags if tag in pythons), default=len(pythons))
    is_fallback = "linux_armv6l" in file.platforms and device.machine != "armv6l"
    return 100, -(is_fallback * 10**6 + python * 1000 + platform)


@hookimpl(specname="wheelhook_rank")
def wheelhook_rank_by_build_tag(file: DistFile) -> tuple[int, int]:
    number = re.match(r"\d{1,18}", file.build_tag)
    return 50, int(number[0]) + 1 if number else 0
