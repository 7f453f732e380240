"""RPi.GPIO and its replacement, rpi-lgpio, which share their files.

See https://pypi.org/project/rpi-lgpio/
"""

import re

from wheelhook.toolkit import Device, Verdict, hookimpl


@hookimpl
def wheelhook_stand_ins() -> dict[str, str]:
    return {"rpi-gpio": "rpi-lgpio"}


@hookimpl
def wheelhook_judge_release(name: str, device: Device) -> Verdict | None:
    if name != "rpi-gpio" or not device.board:
        return None
    if device.board == "pi5":
        fault = "drive a Pi 5's pins"
    elif _has_recent_kernel(device):
        fault = "detect edges on Linux 6.6 or later"
    else:
        return None
    message = f"RPi.GPIO can't {fault}; rpi-lgpio can: pass --replace rpi-gpio=rpi-lgpio"
    return Verdict.warn("gpio", message)


def _has_recent_kernel(device: Device) -> bool:
    """Whether it runs Linux 6.6 or later. If it doesn't say, bookworm and all that is newer do."""
    if release := re.match(r"(\d+)\.(\d+)", device.kernel):
        return (int(release[1]), int(release[2])) >= (6, 6)
    return device.libc != "glibc" or device.libc_version.release >= (2, 36)
