"""What a Raspberry Pi's kernel tells a program that asks which board it is on.

The values are from real boards' /proc/cpuinfo:

- Pi 1: https://github.com/hyperion-project/hyperion/pull/805
- Zero: https://github.com/home-assistant/hassbian-scripts/pull/155
- Zero 2: https://github.com/pinout-xyz/Pinout.xyz/issues/471
- Pi 2: https://github.com/motom001/DoorPi/issues/42
- Pi 3, 4 and 5: https://github.com/hrw/arm-socs-table/issues/6, /31 and /96

Kernels differ in the Hardware line: some lack it, and some name a Pi 4's own chip. Here it has the
family's name, which programs know best: https://github.com/raspberrypi/linux/issues/4270
"""

from __future__ import annotations

from typing import NamedTuple

from wheelhook.model.device import Device

DEVICE_TREE = "/sys/firmware/devicetree/base"
#: Where a root keeps what it shows in /proc beside the kernel's own files.
PROC_FILES = "/.board"

_ARMV6 = "half thumb fastmult vfp edsp java tls"
_ARMV7 = "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32 lpae evtstrm"
_ARMV8 = "fp asimd evtstrm crc32 cpuid"
_ARMV8_2 = (
    "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop "
    "asimddp"
)


class _Chip(NamedTuple):
    name: str
    cores: int
    bogomips: float
    variant: int
    part: int
    revision: int
    features_32: str
    features_64: str = ""


class _Board(NamedTuple):
    model: str
    compatible: str
    revision: int
    chip: _Chip


_BCM2835 = _Chip("bcm2835", 1, 697.95, 0, 0xB76, 7, _ARMV6)
_BCM2836 = _Chip("bcm2836", 4, 38.4, 0, 0xC07, 5, _ARMV7)
_BCM2837 = _Chip("bcm2837", 4, 38.4, 0, 0xD03, 4, f"{_ARMV7} crc32", _ARMV8)
_BCM2711 = _Chip("bcm2711", 4, 108, 0, 0xD08, 3, f"{_ARMV7} crc32", _ARMV8)
_BCM2712 = _Chip("bcm2712", 4, 108, 4, 0xD0B, 1, f"{_ARMV7} crc32", _ARMV8_2)
_BOARDS = {
    "pi1": _Board("Raspberry Pi Model B Rev 2", "model-b", 0x000D, _BCM2835),
    "pi-zero": _Board("Raspberry Pi Zero W Rev 1.1", "model-zero-w", 0x9000C1, _BCM2835),
    "pi-zero-2": _Board("Raspberry Pi Zero 2 W Rev 1.0", "model-zero-2-w", 0x902120, _BCM2837),
    "pi2": _Board("Raspberry Pi 2 Model B Rev 1.1", "2-model-b", 0xA01041, _BCM2836),
    "pi3": _Board("Raspberry Pi 3 Model B Rev 1.2", "3-model-b", 0xA02082, _BCM2837),
    "pi4": _Board("Raspberry Pi 4 Model B Rev 1.2", "4-model-b", 0xC03112, _BCM2711),
    "pi5": _Board("Raspberry Pi 5 Model B Rev 1.0", "5-model-b", 0xD04170, _BCM2712),
}
_LEAST_CHIPS = {"armv6l": _BCM2835, "aarch64": _BCM2837}


def hardware_files(device: Device) -> dict[str, bytes]:
    """The files that describe an ARM device, by path. An unknown board has only a CPU."""
    board = _BOARDS.get(device.board)
    chip = board.chip if board else _LEAST_CHIPS.get(device.machine, _BCM2836)
    cpuinfo = "".join(_core(number, chip, device.machine) for number in range(chip.cores))
    if not board:
        return {f"{PROC_FILES}/cpuinfo": cpuinfo.encode()}
    cpuinfo += (
        f"Hardware\t: BCM2835\nRevision\t: {board.revision:04x}\n"
        f"Serial\t\t: {0:016}\nModel\t\t: {board.model}\n"
    )
    return {
        f"{PROC_FILES}/cpuinfo": cpuinfo.encode(),
        f"{DEVICE_TREE}/model": f"{board.model}\0".encode(),
        f"{DEVICE_TREE}/compatible": f"raspberrypi,{board.compatible}\0brcm,{chip.name}\0".encode(),
        f"{DEVICE_TREE}/system/linux,revision": board.revision.to_bytes(4),
    }


def kernel_release(device: Device) -> str:
    """The device's own `uname -r`, or one like Raspberry Pi OS's. It is never this machine's."""
    if device.kernel:
        return device.kernel
    flavour = {"armv6l": "v6", "aarch64": "v8"}.get(device.machine, "v7")
    if device.page_size == 16384:
        flavour = "2712"
    return f"6.12.0+rpt-rpi-{flavour}" if device.board else "6.12.0"


def _core(number: int, chip: _Chip, machine: str) -> str:
    is_64_bit = machine == "aarch64"
    name = f"ARMv7 Processor rev {chip.revision} (v7l)"
    if machine == "armv6l":
        name = f"ARMv6-compatible processor rev {chip.revision} (v6l)"
    lines = [
        f"processor\t: {number}",
        *([] if is_64_bit else [f"model name\t: {name}"]),
        f"BogoMIPS\t: {chip.bogomips:.2f}",
        f"Features\t: {chip.features_64 if is_64_bit else chip.features_32}",
        "CPU implementer\t: 0x41",
        f"CPU architecture: {8 if is_64_bit else 7}",
        f"CPU variant\t: {chip.variant:#x}",
        f"CPU part\t: {chip.part:#x}",
        f"CPU revision\t: {chip.revision}",
    ]
    return "\n".join(lines) + "\n\n"
