"""The machine that packages must run on. Tags and markers come from here alone."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from packaging import tags
from packaging.version import Version

from wheelhook.model.containers import FrozenDict, frozen, settle
from wheelhook.model.facts import BOARDS, OS_RELEASES, as_version

T = TypeVar("T")

THIS_MACHINE = "this-machine"
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_IMPLEMENTATIONS = {"cpython": ("CPython", "cp"), "pypy": ("PyPy", "pp")}


def _positions(items: Iterable[T]) -> Mapping[T, int]:
    """Each item, with its position in the list."""
    return FrozenDict({item: place for place, item in enumerate(dict.fromkeys(items))})


@dataclass(frozen=True)
class Device:
    """A CPU, a libc and a Python.

    `machine` is the userland's, whatever the kernel. `arm_level` is the CPU's (6, 7 or 8).
    `root` is where its files are, if they are on this machine. `evidence` tells how a probe knew.
    `board` is its model, such as "pi5", if that is known. `page_size` is its kernel's, in bytes;
    0 stands for the usual one on that board. `os_family` is needed only where `os` is not one of
    the built-in releases. `nvidia_gpu` says that a probe has found one.
    """

    name: str
    machine: str
    python: Version
    libc: str
    libc_version: Version
    arm_level: int | None = None
    glibcxx: Version | None = None
    os: str = ""
    implementation: str = "cpython"
    abi: str = ""
    hard_float: bool = True
    kernel: str = ""
    root: str | None = field(default=None, compare=False)
    evidence: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    board: str = field(default="", compare=False)
    page_size: int = field(default=0, compare=False)
    os_family: str = field(default="", compare=False, repr=False)
    nvidia_gpu: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        """Accept versions and the ARM level as text, which is how a plugin's author writes them."""
        for key in "name", "machine", "libc", "os", "implementation", "abi", "kernel", "board":
            if not isinstance(getattr(self, key), str):
                raise TypeError(f"a Device's {key} must be text, not {getattr(self, key)!r}")
        settle(
            self,
            python=as_version("a Device's python", self.python),
            libc_version=as_version("a Device's libc_version", self.libc_version),
            glibcxx=as_version("a Device's glibcxx", self.glibcxx) if self.glibcxx else None,
            arm_level=int(self.arm_level) if self.arm_level else None,
            evidence=frozen(self.evidence),
            page_size=int(self.page_size) or self._usual_page_size(),
        )

    def _usual_page_size(self) -> int:
        if self.machine != "aarch64":
            return 4096
        if self.kernel:
            sizes = (board.page_size for board in BOARDS.values() if board.has_kernel(self.kernel))
            return next(sizes, 16384 if "16k" in self.kernel else 4096)
        board = BOARDS.get(self.board)
        return board.page_size_under(self.machine, self.family) if board else 4096

    def __str__(self) -> str:
        python = f"{self._implementation[0]} {self.python_minor}"
        return f"{self.name} ({self.machine}, {python}, {self.libc} {self.libc_version})"

    @property
    def is_arm(self) -> bool:
        return self.machine.startswith(("arm", "aarch64"))

    @property
    def is_32_bit_arm(self) -> bool:
        return self.machine.startswith("arm")

    @property
    def is_raspberry_pi(self) -> bool:
        """Whether its board is named as a Pi is: "pi", and then a digit or a dash."""
        return bool(re.match(r"pi[\d-]", self.board))

    @property
    def has_nvidia_gpu(self) -> bool:
        """Whether a probe has found one, or its kernel or its board's name is a Jetson's."""
        return self.nvidia_gpu or "tegra" in self.kernel or "jetson" in self.board

    @property
    def family(self) -> str:
        """The distribution that its OS is or derives from, such as "debian", or "" if unknown."""
        release = OS_RELEASES.get(self.os)
        return release.family if release else self.os_family

    @property
    def python_minor(self) -> str:
        return f"{self.python.major}.{self.python.minor}"

    @property
    def _implementation(self) -> tuple[str, str]:
        return _IMPLEMENTATIONS.get(self.implementation, (self.implementation, self.implementation))

    @functools.cached_property
    def platforms(self) -> Mapping[str, int]:
        """The platform tags that it runs, each with its position: 0 is best."""
        own = [f"linux_{self.machine}"]
        if self.machine == "armv7l":
            own.append("linux_armv6l")
        if self.machine in ("armv6l", "armv7l"):
            # It names the 64-bit kernel under the build. Only the headers tell what the code is.
            own.append("linux_armv8l")
        return _positions([*self._portable_platforms(), *own, "any"])

    def _portable_platforms(self) -> list[str]:
        # packaging works out manylinux and musllinux tags only for the machine that it runs on.
        if self.machine in ("armv6l", "armv5tel") or not self.hard_float:
            return []
        newest = self.libc_version.minor
        if self.libc == "musl":
            return [f"musllinux_1_{minor}_{self.machine}" for minor in range(newest, -1, -1)]
        platforms = []
        for minor in range(newest, 4, -1):
            platforms.append(f"manylinux_2_{minor}_{self.machine}")
            if minor in _LEGACY_MANYLINUX:
                platforms.append(f"{_LEGACY_MANYLINUX[minor]}_{self.machine}")
        return platforms

    @functools.cached_property
    def python_tags(self) -> Mapping[tuple[str, str], int]:
        """The (python, abi) tag pairs that it runs, each with its position: 0 is best."""
        version = self.python.major, self.python.minor
        interpreter = f"{self._implementation[1]}{self.python.major}{self.python.minor}"
        abi = self.abi or (f"{interpreter}m" if version < (3, 8) else interpreter)
        if self.implementation == "cpython":
            specific = tags.cpython_tags(version, [abi], ["any"])
        else:
            specific = tags.generic_tags(interpreter, [abi], ["any"])
        generic = tags.compatible_tags(version, interpreter, ["any"])
        return _positions((tag.interpreter, tag.abi) for tag in [*specific, *generic])

    @functools.cached_property
    def markers(self) -> Mapping[str, str]:
        """Every environment marker, so that none falls back to the machine running us."""
        markers = {
            "implementation_name": self.implementation,
            "implementation_version": str(self.python),
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": self._implementation[0],
            "platform_release": self.kernel or self._first_kernel(),
            "platform_system": "Linux",
            "platform_version": os.uname().version if self.root == "/" else "",
            "python_full_version": str(self.python),
            "python_version": self.python_minor,
            "sys_platform": "linux",
        }
        return FrozenDict(markers)

    def _first_kernel(self) -> str:
        """The oldest version of Linux that a board runs its OS with."""
        named = OS_RELEASES.get(self.os)
        # Any other OS is as old as the releases that have its C library.
        older = [
            release
            for release in OS_RELEASES.values()
            if release.libc == self.libc and release.libc_version <= self.libc_version
        ]
        release = named or max(older, key=lambda release: release.libc_version, default=None)
        return release.kernel if release else "0"

    def with_python(self, version: Version) -> Device:
        full = Version(f"{version.major}.{version.minor}.{version.micro}")
        return replace(
            self, python=full, abi=self.abi if full.release[:2] == self.python.release[:2] else ""
        )

    def runs_wheels_of(self, other: Device) -> bool:
        """Whether whatever was chosen for `other` runs here too."""
        return (
            other.python_tags.keys() == self.python_tags.keys()
            and other.platforms.keys() <= self.platforms.keys()
            and (other.libc, other.hard_float) == (self.libc, self.hard_float)
            and other.libc_version <= self.libc_version
        )

    def to_json(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "format": 1,
            "name": self.name,
            "machine": self.machine,
            "arm_level": self.arm_level,
            "hard_float": self.hard_float,
            "python": str(self.python),
            "implementation": self.implementation,
            "abi": self.abi,
            "libc": self.libc,
            "libc_version": str(self.libc_version),
            "glibcxx": self.glibcxx and str(self.glibcxx),
            "os": self.os,
            "kernel": self.kernel,
            "board": self.board,
            "page_size": self.page_size,
        }
        if self.os_family and self.os not in OS_RELEASES:
            facts["os_family"] = self.os_family
        if self.nvidia_gpu:
            facts["nvidia_gpu"] = True
        return facts
