"""What a root tells a program about its board."""

import re
from pathlib import Path

import pytest
from support import known_devices, named_device

from wheelhook.devices.boards import Catalogue
from wheelhook.plugins.debian.emulation import DEVICE_TREE, PROC_FILES, Hardware
from wheelhook.toolkit import BOARDS, Settings

SETTINGS = Settings(Path("cache"))
PIS = [device for device in known_devices() if device.board and device.os == "trixie"]


@pytest.mark.parametrize("device", PIS, ids=lambda device: device.name)
def test_every_board_is_recognised_by_its_own_files(device):
    files = Hardware(device, SETTINGS).files()
    cpuinfo = dict(re.findall(r"(.+?)\t*: (.*)", files[f"{PROC_FILES}/cpuinfo"].decode()))
    assert Catalogue(BOARDS.values()).board_of_model(cpuinfo["Model"]) == device.board
    assert files[f"{DEVICE_TREE}/model"] == cpuinfo["Model"].encode() + b"\0"
    assert ("neon" in cpuinfo["Features"]) == (device.machine == "armv7l")
    assert ("crc32" in cpuinfo["Features"]) == (device.arm_level == 8)
    assert Hardware(device, SETTINGS).kernel_release.endswith("2712") == (device.page_size == 16384)
    if device.board != "pi1":  # later boards' revision codes hold the chip's number
        chip = ["2835", "2836", "2837", "2711", "2712"][int(cpuinfo["Revision"][2])]
        assert files[f"{DEVICE_TREE}/compatible"].endswith(f"\0brcm,bcm{chip}\0".encode())


def test_a_device_with_no_board_does_not_claim_to_be_a_pi():
    (cpuinfo,) = Hardware(named_device("armv6l:bookworm"), SETTINGS).files().values()
    assert b"ARMv6" in cpuinfo
    assert b"Raspberry" not in cpuinfo


@pytest.mark.parametrize(
    ("model", "board"),
    [
        ("Raspberry Pi 5 Model B Rev 1.0\0", "pi5"),
        ("Raspberry Pi 500 Rev 1.0", "pi5"),
        ("Raspberry Pi Compute Module 5 Lite Rev 1.0", "pi5"),
        ("Raspberry Pi Zero 2 W Rev 1.0", "pi-zero-2"),
        ("Raspberry Pi Zero W Rev 1.1", "pi-zero"),
        ("Raspberry Pi Model B Plus Rev 1.2", "pi1"),
        ("Radxa ROCK 5B", ""),
    ],
)
def test_the_board_is_read_from_the_device_tree(model, board):
    assert Catalogue(BOARDS.values()).board_of_model(model) == board
