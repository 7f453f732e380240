"""Every kind of advice at a stop, followed to the letter."""

import dataclasses
import gzip
import io
import os
import pty
import shlex
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import PI5, installed, write

from wheelhook import NoFitError, WayOut
from wheelhook.testing import build_sdist

TRIXIE = "pi5:trixie-64"
ON_TRIXIE = ["--device", TRIXIE, "--target", "libs"]
CP311, CP313 = (f"{abi}-{abi}-manylinux_2_17_aarch64" for abi in ("cp311", "cp313"))


@pytest.fixture
def advice(cli):
    """Runs a command that must stop. Returns its error, and the arguments of each command in it."""

    def stop(*arguments):
        said = cli(*arguments, status=1).err
        lines = [line.strip() for line in said.splitlines() if line.startswith("  wheelhook ")]
        return said, [shlex.split(line)[1:] for line in lines]

    return stop


def versions(folder="libs"):
    return {name: text.split()[0] for name, text in installed(folder).items()}


@pytest.fixture
def imaging(pypi):
    """A project whose older versions have no wheel for trixie's Python, and don't build there."""
    for version in "1.0", "1.1", "2.0", "3.0":
        pypi.sdist("imaging", version, before="raise SystemExit('too old')")
        pypi.wheel("imaging", version, CP311 if version < "2" else CP313)


@pytest.mark.usefixtures("imaging")
class TestAPinThatIsOlderThanThePython:
    def test_the_nearest_version_with_a_wheel_comes_before_a_build(self, cli, advice):
        said, (nearest, build) = advice("install", "imaging[jpeg]==1.0", *ON_TRIXIE)
        assert "imaging[jpeg]==2.0" in nearest and "--build" in build
        assert "Python 3.11 has wheels of imaging" in said
        cli(*nearest)
        assert versions() == {"imaging": "2.0"}

    @pytest.mark.parametrize("line", ["imaging==1.0", "app"], ids=["in a file", "by a package"])
    def test_a_pin_that_was_not_typed_is_overridden(self, cli, advice, pypi, line):
        pypi.wheel("app", requires=["imaging==1.0"])
        _, (nearest, _) = advice("install", "-r", write("list.txt", line), *ON_TRIXIE)
        cli(*nearest)
        assert versions()["imaging"] == "2.0"

    def test_a_command_that_can_bring_a_python_is_offered_that_first(self, advice):
        _, (python, *_) = advice("bundle", "imaging==1.0", "--device", TRIXIE)
        assert python[:3] == ["bundle", "--python", "3.11"]

    def test_a_lock_is_offered_another_python_but_no_other_version(self, cli, advice):
        cli("lock", "imaging==1.0", "--device", PI5)
        _, commands = advice("bundle", "-r", "pylock.toml", "--device", TRIXIE)
        assert [command[1:3] for command in commands] == [
            ["--python", "3.11"],
            ["--build", "imaging"],
        ]

    def test_a_version_that_would_not_resolve_is_not_named(self, advice, pypi):
        pypi.wheel("imaging", "2.0", CP313, requires=["absent"])
        said, commands = advice("install", "imaging==1.0", *ON_TRIXIE)
        assert "2.0" not in said and len(commands) == 1

    def test_a_library_gets_the_options(self, make_session, site):
        with pytest.raises(NoFitError) as stop:
            make_session(TRIXIE).install("imaging==1.0")
        way = next(way for way in stop.value.ways_out if way.options[0][0] == "override")
        assert isinstance(way, WayOut)
        make_session(TRIXIE, **{name: [value] for name, value in way.options}).install("imaging")
        assert versions(site) == {"imaging": "2.0"}

    @pytest.mark.usefixtures("indexes")
    def test_a_terminal_is_asked_under_the_command_that_a_yes_runs(self):
        ours, theirs = pty.openpty()
        os.write(ours, b"y\n")
        command = ["wheelhook", "install", "imaging==1.0", *ON_TRIXIE]
        subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, check=True)
        before, asked, _ = os.read(ours, 2**16).partition(b"Run that now?")
        assert asked and b"imaging==2.0" in before.splitlines()[-1]
        assert versions() == {"imaging": "2.0"}


def test_a_failed_build_of_an_old_pin_leads_to_the_nearest_wheel(cli, advice, pypi):
    pypi.sdist("imaging", "1.0", before="raise SystemExit('too old')")
    pypi.wheel("imaging", "2.0")
    _, (nearest,) = advice("install", "--build", ":all:", "imaging==1.0", "--target", "libs")
    cli(*nearest)
    assert versions() == {"imaging": "2.0"}


class TestADependencyThatEndsAtAnOlderPython:
    @pytest.fixture(autouse=True)
    def stock(self, pypi):
        for version, day, needs in ("0.4", "2023-06", []), ("0.6", "2024-02", ["tflite-runtime"]):
            pypi.wheel("wake", version, requires=needs)
            pypi.release("wake", version, released=f"{day}-01 00:00:00")
        pypi.wheel("tflite-runtime", "2.14", CP311)
        pypi.wheel("ai-edge-litert", "2.0", CP313)

    @pytest.mark.parametrize(
        ("place", "result"),
        [(0, {"wake": "0.6", "ai_edge_litert": "2.0"}), (1, {"wake": "0.4"}), (2, {"wake": "0.6"})],
        ids=["its successor", "the old series", "without it"],
    )
    def test_there_is_no_slide_and_each_way_out_works(self, cli, advice, place, result):
        said, commands = advice("install", "wake", *ON_TRIXIE)
        assert "wake 0.6 can't be installed" in said and not Path("libs/wake").exists()
        cli(*commands[place])
        assert versions() == result

    @pytest.mark.parametrize("asked", [["wake<0.5"], ["wake", "--max-fallback", "any"]])
    def test_the_old_series_can_be_asked_for(self, cli, asked):
        cli("install", *asked, *ON_TRIXIE)
        assert versions() == {"wake": "0.4"}

    def test_giving_way_to_another_requirement_is_no_slide(self, cli, pypi):
        pypi.wheel("tflite-runtime", "1.0", CP313)
        pypi.wheel("wake", "0.6", requires=["tflite-runtime>=1"])
        pypi.wheel("tflite-runtime", "0.5", CP313)
        cli("install", "wake", "tflite-runtime<1", *ON_TRIXIE)
        assert versions()["wake"] == "0.4"


@pytest.mark.parametrize(("module", "project"), [("PIL", "pillow"), ("cv2", "opencv-python")])
def test_a_modules_name_leads_to_its_project(cli, advice, pypi, module, project):
    pypi.wheel(project)
    _, (command,) = advice("install", module, *ON_TRIXIE)
    assert versions() == {} and module not in command
    cli(*command)
    assert versions() == {project.replace("-", "_"): "1.0"}


def test_frozen_lines_that_only_the_system_has_can_be_left_out(cli, advice, pypi):
    pypi.wheel("six")
    listed = write("frozen.txt", "six\npkg-resources==0.0.0\ncupshelpers==1.0\n")
    said, commands = advice("install", "-r", listed, *ON_TRIXIE)
    assert "frozen.txt:3), delete those lines" in said and "python3-cupshelpers" in said
    cli(*commands[0])
    assert versions() == {"six": "1.0"}


@pytest.mark.parametrize("asked", ["python-apt", "python-apt==1.1.0b5"])
def test_debians_package_is_named_pinned_or_not(advice, pypi, asked):
    pypi.sdist("python-apt", "0.7.8")
    assert "\n  sudo apt install python3-apt" in advice("install", asked, *ON_TRIXIE)[0]


def test_a_mistyped_version_is_not_sent_to_debian(advice, pypi):
    pypi.wheel("flask", "3.0")
    assert "apt" not in advice("install", "flask==30", *ON_TRIXIE)[0]


def test_another_platforms_requirement_does_not_rule_out_the_source(advice, pypi):
    pc = "cp38-abi3-manylinux_2_17_x86_64"
    for version, needs in ("5.2", ["glue"]), ("5.11", ["glue", "gui-libraries"]):
        pypi.sdist("gui", version, requires=["glue"])
        pypi.wheel("gui", version, pc, requires=needs)
    pypi.wheel("gui-libraries", "1.0", pc)
    pypi.wheel("glue")
    assert "gui 5.11 " in advice("install", "gui", *ON_TRIXIE)[0]


@pytest.mark.parametrize("asked", ["RPi.GPIO", "reader"])
def test_what_cannot_work_on_the_board_is_replaced_and_not_built(cli, advice, pypi, asked):
    pypi.sdist("RPi.GPIO", "0.7.1", before="raise SystemExit('it was built')")
    pypi.wheel("reader", requires=["RPi.GPIO"])
    pypi.wheel("rpi-lgpio")
    place = ["--device", PI5, "--target", "libs", "--build", ":all:"]
    said, (command,) = advice("install", asked, *place)
    assert "can't drive a Pi 5" in said and "Building" not in said
    cli(*command)
    assert "rpi_lgpio" in versions()


def test_no_build_is_offered_for_a_device_that_this_machine_cannot_compile_for(advice, pypi):
    pypi.add(with_c_code(build_sdist("pins")))
    said, commands = advice("install", "pins", "--device", "aarch64:alpine3.22", "--target=libs")
    assert "on the device itself, with --build pins" in said and commands == []


def with_c_code(sdist):
    data = io.BytesIO(gzip.decompress(sdist.data))
    with tarfile.open(fileobj=data, mode="a") as archive:
        archive.addfile(tarfile.TarInfo("pins-1.0/pins.c"))
    return dataclasses.replace(sdist, data=gzip.compress(data.getvalue()))


def test_a_date_that_holds_back_the_tools_is_named_as_the_cause(cli, advice, pypi):
    needs_new_tools = "import tools; assert tools.VERSION == '2.0'"
    pypi.sdist("lib", build_requires=["tools"], before=needs_new_tools)
    for name, version, year in ("lib", "1.0", 2020), ("tools", "1.0", 2020), ("tools", "2.0", 2026):
        if name == "tools":
            pypi.wheel(name, version)
        pypi.release(name, version, released=f"{year}-01-01 00:00:00")
    dated = ["--exclude-newer", "2021-06-01", "--build", "lib", "--target", "libs"]
    said, (command,) = advice("install", "lib", *dated)
    assert "The likely cause is --exclude-newer" in said and "Trying" not in said
    cli(*command)
    assert versions() == {"lib": "1.0"}


def test_the_one_module_of_an_empty_package_is_held_to_its_imports(cli, pypi, python):
    pypi.wheel("shim", files={"shim/__init__.py": "# nothing\n", "shim/pins.py": "import absent"})
    assert "absent" in cli("install", "shim", "--python", python, status=1).err
