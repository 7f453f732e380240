"""Locks 500 packages for 20 devices, beside the same for one."""

from __future__ import annotations

import random
import shutil
import sys
import tempfile
from pathlib import Path

from rig import (
    BIN,
    ROUNDS,
    Run,
    clean_variables,
    distant_index,
    exit_status,
    measure,
    median,
    verdict,
)

from wheelhook.testing import Index

PACKAGES = 500
BOARDS = "pi-zero:{} pi1:{} pi2:{} pi3:{}-32 pi3:{}-64 pi-zero-2:{}-32 pi4:{}-32 pi4:{}-64"
BOARDS += " pi5:{}-32 pi5:{}-64"
DEVICES = [board.format(os) for os in ("bookworm", "trixie") for board in BOARDS.split()]
PLATFORMS = ("linux_armv6l", "linux_armv7l", "manylinux_2_17_aarch64")
# Each device is resolved on its own, but they share their listings and wheels.
TARGET = len(DEVICES) // 2


def stock(index: Index) -> None:
    """Each has three versions and needs up to three others. One in ten has a wheel per system."""
    chance = random.Random(0)
    native = [f"{abi}-{abi}-{platform}" for abi in ("cp311", "cp313") for platform in PLATFORMS]
    for number in range(1, PACKAGES):
        later = range(number + 1, PACKAGES)
        requires = [f"lib{one}>=1" for one in chance.sample(later, min(len(later), number % 4))]
        for version in "1.0", "1.1", "2.0":
            for tag in ["py3-none-any"] if number % 10 else native:
                index.wheel(f"lib{number}", version, tag, requires=requires, marker=tag)
    index.wheel("app", requires=[f"lib{number}" for number in range(1, PACKAGES)])


def lock(index: Index, home: Path, devices: list[str], *, is_cold: bool) -> Run:
    (home / "pylock.toml").unlink(missing_ok=True)
    if is_cold:
        shutil.rmtree(home / ".cache", ignore_errors=True)
    options = ["--no-index", "--piwheels-url", index.url, *(f"--device={one}" for one in devices)]
    return measure([BIN / "wheelhook", "lock", "app", *options], clean_variables(home))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, distant_index(latency=0) as index:
        stock(index)
        for name, is_cold in ("cold", True), ("warm", False):
            rounds = [
                [
                    lock(index, Path(folder), some, is_cold=is_cold)
                    for some in (DEVICES[:1], DEVICES)
                ]
                for _ in range(ROUNDS)
            ]
            one, twenty = (median(runs).seconds for runs in zip(*rounds, strict=True))
            print(
                f"{name}: one device {one:.2f} s, {len(DEVICES)} devices {twenty:.2f} s; "
                f"{twenty / one:.1f} times; target {TARGET}: {verdict(twenty / one <= TARGET)}"
            )


if __name__ == "__main__":
    main()
    sys.exit(exit_status())
