"""RPi.GPIO and its replacement, rpi-lgpio, which share their files.

See https://pypi.org/project/rpi-lgpio/
"""

from wheelhook.toolkit import Device, Verdict, hookimpl


@hookimpl
def wheelhook_stand_ins() -> dict[str, str]:
    return {"rpi-gpio": "rpi-lgpio"}


@hookimpl
def wheelhook_judge_release(name: str, device: Device) -> Verdict | None:
    if name != "rpi-gpio" or device.board != "pi5":
        return None
    message = "RPi.GPIO can't drive a Pi 5's pins; rpi-lgpio can: pass --replace rpi-gpio=rpi-lgpio"
    return Verdict.warn("gpio", message)
