"""The Debian releases behind Raspberry Pi OS and piwheels' builders."""

from collections.abc import Mapping
from typing import NamedTuple

from packaging.version import Version

from wheelhook.model.containers import FrozenDict


class System(NamedTuple):
    """A Debian release. `builder_abi` is what piwheels calls its builders that run it."""

    name: str
    python: Version
    builder_abi: str
    glibc: Version
    glibcxx: Version


_RELEASES = {
    name: System(name, Version(python), abi, Version(glibc), Version(glibcxx))
    for name, python, abi, glibc, glibcxx in [
        ("jessie", "3.4.2", "cp34m", "2.19", "3.4.20"),
        ("stretch", "3.5.3", "cp35m", "2.24", "3.4.22"),
        ("buster", "3.7.3", "cp37m", "2.28", "3.4.25"),
        ("bullseye", "3.9.2", "cp39", "2.31", "3.4.28"),
        ("bookworm", "3.11.2", "cp311", "2.36", "3.4.30"),
        ("trixie", "3.13.5", "cp313", "2.41", "3.4.33"),
        # Still Debian's testing, so these may rise.
        ("forky", "3.14.7", "cp314", "2.43", "3.4.36"),
    ]
}
SYSTEMS: Mapping[str, System] = FrozenDict(_RELEASES)
#: The releases whose packages are settled, newest first.
STABLE = ("trixie", "bookworm", "bullseye")
