import sys
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import named_device, run, system_of, write

from wheelhook import NoFitError
from wheelhook.plugins.manager import Plugins
from wheelhook.toolkit import Settings, normalise

BULLSEYE, BOOKWORM, TRIXIE = "pi4:bullseye-64", "pi4:bookworm-64", "pi5:trixie-64"
HOOK = Plugins(discover=False).hook


def provider(module, device, **changes):
    """The requirement and the Debian package that provide a module, or None."""
    device = replace(named_device(device), **changes)
    if answer := HOOK.wheelhook_module(name=module, device=device, settings=Settings(Path())):
        return answer.requirement, answer.debian_package
    package = system_of(device).module_package(module)
    return package and ("", package)


@pytest.mark.parametrize(
    ("module", "device", "package"),
    [
        ("gi", BOOKWORM, "python3-gi"),
        ("gi", "pi5:forky-64", "python3-gi"),
        ("cv2", BULLSEYE, "python3-opencv"),
        ("PIL", TRIXIE, "python3-pil"),
        ("google.protobuf", TRIXIE, "python3-protobuf"),
        ("zope.event", TRIXIE, "python3-zope.event"),
        ("google_auth_oauthlib", TRIXIE, "python3-google-auth-oauthlib"),
        ("xattr", TRIXIE, "python3-xattr"),  # python3-pyxattr has one too
        ("jack", TRIXIE, "python3-jack-client"),  # and so has the application jack
        ("gnuradio", TRIXIE, "gnuradio"),
        ("torch", TRIXIE, "python3-torch"),
        ("libcamera", "aarch64:trixie", "python3-libcamera"),
        ("crypt", TRIXIE, "python3-crypt-r"),
    ],
)
def test_debians_table_gives_a_package_and_never_a_requirement(module, device, package):
    assert provider(module, device) == ("", package)


@pytest.mark.parametrize(
    "module", ["tests", "utils", "config", "common", "lib", "piper", "google", "pyaudioop", "g", ""]
)
def test_a_generic_or_unknown_name_has_no_answer(module):
    assert [provider(module, device) for device in (BULLSEYE, BOOKWORM, TRIXIE)] == [None] * 3


def test_a_package_that_is_only_for_64_bits_is_not_named_for_32():
    assert provider("torch", "pi5:trixie-32") is None


@pytest.mark.parametrize("module", ["gi", "libcamera"])
def test_debians_packages_are_only_for_its_own_minor_version_of_python(module):
    assert provider(module, BOOKWORM, python="3.11.9")
    assert provider(module, BOOKWORM, python="3.12.1") is None
    assert provider(module, "pi4:noble-64") is None
    assert provider(module, "pi4:alpine3.22-64") is None


def test_only_debians_own_python_lacks_parts_of_the_standard_library():
    assert provider("tkinter", BOOKWORM) == provider("turtle", TRIXIE) == ("", "python3-tk")
    assert provider("distutils", BOOKWORM) == ("", "python3-distutils")
    assert provider("lib2to3", TRIXIE) is None
    assert provider("tkinter", BOOKWORM, python="3.11.9") is None
    assert provider("distutils", BOOKWORM, python="3.11.9") is None


@pytest.mark.parametrize(
    ("name", "device", "package"),
    [
        ("Gtk-3.0.typelib", BULLSEYE, "gir1.2-gtk-3.0"),
        ("Gst-1.0.typelib", TRIXIE, "gir1.2-gstreamer-1.0"),
        ("Gtk-4.0.typelib", BULLSEYE, None),
        ("Gtk-3.0.typelib", "pi4:alpine3.22-64", None),
        ("Unheard-1.0.typelib", TRIXIE, None),
    ],
)
def test_a_typelib_has_its_package(name, device, package):
    assert system_of(device).library_package(name) == package


@pytest.mark.parametrize(
    ("module", "last", "first_without", "successor"),
    [("audioop", "3.12.9", "3.13.0", "audioop-lts"), ("imp", "3.11.9", "3.12.0", "zombie-imp")],
)
def test_a_dropped_module_has_a_successor_once_it_is_gone(module, last, first_without, successor):
    assert provider(module, BOOKWORM, python=last) is None
    assert provider(module, BOOKWORM, python=first_without) == (successor, "")


@pytest.mark.parametrize("device", [BULLSEYE, "x86_64:trixie", "pi4:alpine3.22-64"])
def test_pkg_resources_comes_from_a_setuptools_that_has_it(device):
    assert provider("pkg_resources", device) == ("setuptools<82", "")


@pytest.mark.parametrize(
    ("module", "device", "answer"),
    [
        ("libcamera", BOOKWORM, ("", "python3-libcamera")),
        ("pykms", TRIXIE, ("", "python3-kms++")),
        ("RTIMU", "pi-zero:bullseye", ("", "python3-rtimulib")),
        ("RTIMU", "aarch64:trixie", None),
        ("gpiod", TRIXIE, ("gpiod", "python3-libgpiod")),
        ("gpiod", "pi-zero:trixie", ("", "python3-libgpiod")),
        ("gpiod", "pi5:noble-64", ("gpiod", "")),
        ("lgpio", BOOKWORM, ("lgpio", "python3-lgpio")),
        ("lgpio", TRIXIE, ("adafruit-lgpio", "python3-lgpio")),
        ("RPi", BOOKWORM, ("rpi-lgpio", "python3-rpi-lgpio")),
        ("RPi.GPIO", TRIXIE, ("", "python3-rpi-lgpio")),
        ("RPi", BULLSEYE, ("", "python3-rpi.gpio")),
        # This may be a Pi's image, where python3-rpi.gpio would remove python3-rpi-lgpio.
        ("RPi", "aarch64:trixie", None),
        ("RPi.GPIO", "aarch64:trixie", None),
    ],
)
def test_a_pis_own_modules_come_without_a_build_or_a_removal(module, device, answer):
    assert provider(module, device) == answer


@pytest.mark.parametrize(("device", "is_advised"), [(BULLSEYE, True), (BOOKWORM, False)])
def test_debians_rpi_gpio_is_advised_only_where_it_removes_nothing(cli, pypi, device, is_advised):
    pypi.sdist("rpi-gpio", "0.7.1")
    error = cli("install", "rpi-gpio", "--device", device, "--dry-run", status=1).err
    assert ("python3-rpi.gpio" in error) == is_advised


NEOPIXEL = "adafruit-blinka-raspberry-pi5-neopixel>=1.0.0rc2"


@pytest.mark.parametrize(
    ("version", "device", "requirements"),
    [
        ("10.0.0", TRIXIE, {"gpiod>=2.2.2,<3", NEOPIXEL}),
        ("10.0.0", "pi5:resolute-64", {"gpiod>=2.2.2,<3"}),
        ("10.0.0", "pi-zero:bookworm", {"gpiod>=2.2.2,<3"}),
        ("10.0.0", "aarch64:trixie", set()),
        ("9.2.0", TRIXIE, {"adafruit-lgpio", NEOPIXEL}),
        ("8.56.0", "pi5:bookworm-64", {"lgpio", NEOPIXEL}),
        ("8.47.0", "pi5:bookworm-64", {"rpi-lgpio"}),
        ("8.43.0", "pi5:bookworm-64", {"gpiod"}),
        ("8.69.0", BOOKWORM, {"rpi-lgpio"}),
        ("8.69.0", "pi-zero:bookworm", {"RPi.GPIO"}),
    ],
)
def test_blinka_needs_what_drives_the_boards_pins(
    make_session, pypi, version, device, requirements
):
    pypi.wheel("adafruit-blinka", version)
    for name in (
        "gpiod",
        "lgpio",
        "adafruit-lgpio",
        "rpi-lgpio",
        "RPi.GPIO",
        Requirement(NEOPIXEL).name,
    ):
        pypi.wheel(name, "2.2.2")
        pypi.wheel(name, "3.0")
    plan = make_session(device).resolve("adafruit-blinka")
    assert {one.name: str(one.version) for one in plan.packages if not one.requested} == {
        normalise(needed.name): max(needed.specifier.filter(["2.2.2", "3.0"]))
        for needed in map(Requirement, requirements)
    }


@pytest.mark.parametrize(
    ("gpiod", "neopixel", "blocker"),
    [("2.2.1", "1.0", "gpiod"), ("2.2.2", "1.0.0rc1", Requirement(NEOPIXEL).name)],
)
def test_blinka_takes_no_driver_that_is_too_old(make_session, pypi, gpiod, neopixel, blocker):
    pypi.wheel("adafruit-blinka", "10.0.0")
    pypi.wheel("gpiod", gpiod)
    pypi.wheel(Requirement(NEOPIXEL).name, neopixel)
    with pytest.raises(NoFitError, match=blocker):
        make_session(TRIXIE).resolve("adafruit-blinka")


@pytest.mark.parametrize(
    ("device", "requirements"),
    [
        (TRIXIE, ("gpiod", "lgpio", "smbus2")),
        (BOOKWORM, ("smbus2",)),
        ("aarch64:trixie", ("smbus2",)),
    ],
)
def test_a_users_recipe_gives_requirements_by_board(make_session, pypi, device, requirements):
    write(
        "wheelhook.toml",
        '[recipe.My_Sensor]\nrequirements = ["smbus2"]\n'
        '[recipe.My_Sensor.boards]\npi5 = ["gpiod>=2"]\nCM5 = ["lgpio"]',
    )
    for name in "my-sensor", "gpiod", "lgpio", "smbus2":
        pypi.wheel(name, "2.0")
    plan = make_session(device, read_config=True).resolve("my-sensor")
    assert {package.name for package in plan.packages} == {"my-sensor", *requirements}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('requirements = "gpiod"', "requirements must be a list"),
        ('requirements = { gpiod = "2" }', "requirements must be a list"),
        ("requirements = [2]", "2 is not a requirement"),
        ('requirements = ["gpiod 2"]', "'gpiod 2' is not a requirement"),
        ('requirements = ["./gpiod"]', "'./gpiod' is not a requirement"),
        ('boards = ["pi5"]', "boards must be a table"),
        ('boards.pi5 = "gpiod"', "pi5 must be a list"),
        ('boards.rpi5 = ["gpiod"]', "'rpi5' is not a board"),
        ('boards."pi5:trixie" = ["gpiod"]', "'pi5:trixie' is not a board"),
        ('requires = ["gpiod"]', "boards, but not requires"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(cli, line, message):
    write("wheelhook.toml", f"[recipe.sensor]\n{line}")
    error = " ".join(cli("install", "sensor", "--dry-run", status=2).err.split())
    assert message in error
    assert "[recipe.sensor]" in error


def test_an_install_that_asks_nothing_reads_neither_table(indexes, pypi):
    pypi.wheel("six")
    script = (
        "import runpy, sys; "
        "sys.addaudithook(lambda event, given: event == 'open' and print(given[0])); "
        "runpy.run_module('wheelhook', run_name='__main__')"
    )
    opened = run(sys.executable, "-c", script, "install", "six", "--device", TRIXIE, "-t", "site")
    assert "METADATA" in opened
    assert "modules.txt" not in opened and "typelibs.txt" not in opened
