"""Systems without apt: with no plugin, and with the one in examples/alpine."""

import json
import os
import tomllib
from pathlib import Path

import pytest
from support import MUSL_V7, PI4, ROOT, V7, elf, installed, linking_libfoo, named_device, write

from wheelhook import PluginError, System, hookimpl

ALPINE = "pi4:alpine3.22-32"
MODULE = "lib/_native.abi3.so"


@pytest.fixture
def alpine_plugin(monkeypatch):
    """The example, under the entry point that its pyproject.toml declares."""
    example = ROOT / "examples/alpine"
    project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["wheelhook"].items()
    write("extra/alpine-1.dist-info/METADATA", "Name: alpine\nVersion: 1\n")
    write("extra/alpine-1.dist-info/entry_points.txt", f"[wheelhook]\n{name} = {module}\n")
    monkeypatch.syspath_prepend("extra")
    monkeypatch.syspath_prepend(example)


def image(os_release, libc="glibc"):
    write("image/usr/bin/python3.11", elf("v6"))
    os.symlink("python3.11", "image/usr/bin/python3")
    write("image/etc/os-release", os_release)
    if libc == "musl":
        write("image/lib/ld-musl-armhf.so.1", elf("v6"))
    else:
        write("image/usr/lib/libc.so.6", elf("v6") + b"stable release version 2.36.")
    return "--image", "image"


def test_adding_an_os_is_one_plugin(alpine_plugin, cli, pypi, site):
    pypi.wheel("lib", tag=MUSL_V7, files={MODULE: linking_libfoo()})
    done = cli("install", "lib", "--device", ALPINE, "--target", site)
    assert "On the device, run:\n  apk add so:libfoo.so.1\n" in done.out
    assert "apt" not in done.out + done.err
    assert cli("show", "lib", "--target", site, "--json").json["packages"][0]["apt"] == [
        "so:libfoo.so.1"
    ]


def test_a_lock_gives_each_system_its_own_command(alpine_plugin, cli, pypi):
    pypi.wheel("lib", tag=MUSL_V7, files={MODULE: linking_libfoo()})
    pypi.wheel("lib", tag="cp311-cp311-manylinux_2_17_armv7l", files={MODULE: elf("uses-ssl-3")})
    said = cli("lock", "lib", "--device", ALPINE, "--device", PI4, "-o", "pins.txt").out
    for text in said, Path("pins.txt").read_text():
        assert "apk add so:libfoo.so.1\n" in text and "sudo apt install libssl3\n" in text


def test_check_advises_apk_until_the_image_has_the_package(alpine_plugin, cli, pypi):
    place = image("ID=alpine\n", "musl")
    pypi.wheel("lib", tag="cp311-abi3-linux_armv6l", files={MODULE: linking_libfoo()})
    assert cli("install", "lib", *place, "--json").json["apt"] == ["so:libfoo.so.1"]
    assert "fix: apk add so:libfoo.so.1" in cli("check", *place, status=1).out
    write("image/lib/apk/db/installed", "P:foo\np:so:libfoo.so.1=1.0\n")
    write("image/usr/lib/libfoo.so.1", elf("v6"))
    cli("check", *place)


def test_the_apt_option_runs_the_systems_own_installer(
    alpine_plugin, cli, pypi, python, monkeypatch
):
    write("bin/apk", '#!/bin/sh\necho "$@" >apk.log\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=":")
    here = cli("device", "--json").json
    write("here.json", json.dumps(here | {"os": "alpine", "os_family": "alpine"}))
    write("wheelhook.toml", '[recipe.lib]\nrun-packages = ["sensor-tools"]')
    pypi.wheel("lib")
    done = cli("install", "lib", "--apt", "--device", "here.json", "--python", python)
    assert "running apk add sensor-tools" in done.err
    assert Path("apk.log").read_text() == "add sensor-tools\n"


@pytest.mark.parametrize(
    ("os_release", "libc"),
    [("ID=alpine", "musl"), ("ID=fedora", "glibc"), ("ID=archarm\nID_LIKE=arch", "glibc")],
)
def test_no_system_without_apt_is_told_to_run_it(cli, pypi, piwheels, os_release, libc):
    place = image(os_release, libc)
    write("image/var/lib/dpkg/status", "")  # building for a Pi needs dpkg, on any system
    write("wheelhook.toml", 'allow-broken = true\n[recipe.app]\nrun-packages = ["i2c-tools"]')
    files = {"app/__init__.py": "import gi, tkinter"}
    piwheels.wheel("app", requires=["lib"], files=files, apt=["libgomp1"])
    pypi.wheel("lib", tag="cp311-abi3-linux_armv6l", files={MODULE: elf("uses-openblas")})
    pypi.sdist("netifaces", "0.11.0")
    device = json.dumps(cli("install", "app", *place, "--dry-run", "--json").json["device"])
    elsewhere = "--device", write("board.json", device)
    outcomes = [
        cli("install", "app", *place),
        cli("check", *place, status=1),
        cli("explain", "app", *elsewhere),
        cli("lock", "app", *elsewhere, "-o", "pins.txt"),
        cli("install", "netifaces", *place, status=1),
    ]
    said = "".join(done.out + done.err for done in outcomes) + Path("pins.txt").read_text()
    assert "needs libopenblas.so.0" in said and "install i2c-tools with the system's" in said
    assert "apt" not in said.replace(os.getcwd(), "") and "libgomp1" not in said


@pytest.mark.parametrize(
    "os_release",
    [
        "ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=lunar",
        'ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_CODENAME=wilma',
        "ID=elementary\nID_LIKE=ubuntu",
        "ID=deepin",
    ],
)
def test_a_relative_of_debian_is_told_to_run_apt(cli, piwheels, os_release):
    place = image(os_release)
    write("image/etc/debian_version", "12")
    piwheels.wheel("app", apt=["libgomp1"])
    assert "sudo apt install libgomp1" in cli("install", "app", *place).out


@pytest.mark.parametrize(
    ("facts", "has_apt"),
    [
        ({"os": "scarthgap", "os_family": "poky"}, False),
        ({"os": "fedora"}, False),
        ({"os": "wilma", "os_family": "debian"}, True),
        ({"os": "wilma"}, True),
    ],
)
def test_a_device_file_tells_whether_the_board_has_apt(cli, piwheels, site, facts, has_apt):
    write("board.json", json.dumps(named_device(PI4).to_json() | facts))
    piwheels.wheel("app", tag=V7, apt=["libgomp1"])
    said = cli("install", "app", "--device", "board.json", "--target", site).out
    assert ("sudo apt install libgomp1" in said) == has_apt


def system_plugin(**methods):
    class Plugin:
        name = "mine"

        @hookimpl
        def wheelhook_system(self, device):
            return type("Mine", (System,), {"name": "Mine", **methods})(device)

    return Plugin()


@pytest.mark.parametrize("name", ["so:lib;reboot", "--allow-untrusted", "two words", "$(id)", "a-"])
def test_a_name_that_is_unsafe_in_a_command_is_dropped(make_session, pypi, name):
    pypi.wheel("lib", tag=MUSL_V7, files={MODULE: linking_libfoo()})
    plugin = system_plugin(library_package=lambda self, library: name)
    plan = make_session(ALPINE, plugins=[plugin]).install("lib")
    assert plan.apt == () and name not in str(plan.warnings)


def test_a_faulty_system_is_named_and_changes_nothing(make_session, pypi, site):
    pypi.wheel("lib")
    plugin = system_plugin(missing=lambda self, packages: 1 / 0)
    with pytest.raises(PluginError, match="mine failed in its system's missing: ZeroDivision"):
        make_session(plugins=[plugin]).install("lib")
    assert installed(site) == {}
