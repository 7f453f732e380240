"""Recipes for projects that Debian doesn't package. Each names its evidence."""

from packaging.version import Version

from wheelhook.plugins.modules import project_with_wheel
from wheelhook.toolkit import Device, Recipe, hookimpl

_RECIPES = {
    # Its setup.py runs swig, and without PYPI=1 links to a liblgpio that Debian doesn't have:
    # https://pypi.org/project/lgpio/0.2.2.0/#files
    "lgpio": Recipe(build_packages=("swig",), variables={"PYPI": "1"}),
}


@hookimpl
def wheelhook_recipe(name: str, version: Version, device: Device) -> Recipe | None:
    if name != "adafruit-blinka" or not device.board:
        return _RECIPES.get(name)
    requirements = [_blinkas_pin_driver(version, device)]
    # Of its optional backends, only this has wheels on PyPI. Those for PWM and for the older
    # boards' NeoPixels would force a build on everyone.
    # https://pypi.org/project/Adafruit-Blinka-Raspberry-Pi5-Neopixel/#files
    has_wheel = device.libc == "glibc" and device.python_minor in ("3.11", "3.12", "3.13")
    if device.board == "pi5" and version.release >= (8, 56) and has_wheel:
        requirements.append("adafruit-blinka-raspberry-pi5-neopixel>=1.0.0rc2")
    return Recipe(requirements=tuple(requirements))


def _blinkas_pin_driver(version: Version, device: Device) -> str:
    """What Blinka drives a Pi's pins with. PyPI's wheels aren't built on a Pi, so they omit it.

    The evidence is platform_dependencies.py since 10.0, and before that setup.py and each chip's
    pin.py: https://pypi.org/project/Adafruit-Blinka/#history
    """
    if version.major >= 10:
        return "gpiod>=2.2.2,<3"
    if device.board != "pi5":
        return project_with_wheel("RPi", device) or "RPi.GPIO"
    if version.release >= (8, 56):
        return project_with_wheel("lgpio", device) or "lgpio"
    return "gpiod" if (8, 24) <= version.release < (8, 44) else "rpi-lgpio"
