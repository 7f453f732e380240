import json
import os
import platform
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from packaging import tags
from support import DATA, PI4, ZERO, attempt, elf, known_devices, named_device, write

from wheelhook import InputError, Session
from wheelhook.devices.probe import device_from_facts
from wheelhook.toolkit import has_library

ZERO_CPU = (
    "model name\t: ARMv6-compatible processor rev 7 (v6l)\n"
    "Features\t: half thumb vfp\nCPU architecture: 7\n"
)
PI2_CPU = "Features\t: half thumb neon vfpv4 lpae\nCPU architecture: 7\n"
PI4_CPU = "Features\t: half thumb neon vfpv4 lpae crc32\nCPU architecture: 7\n"
PC_CPU = "vendor_id\t: GenuineIntel\n"


def read_back(facts):
    """The device in a file that holds these facts."""
    return named_device(str(write("board.json", json.dumps(facts))))


def probed(uname, cpuinfo, binary="v6", **changes):
    facts = {
        "platform": "linux",
        "python": [3, 11, 2],
        "implementation": "cpython",
        "soabi": "cpython-311-arm-linux-gnueabihf",
        "executable": "/usr/bin/python3",
        "binary": str(DATA / f"elf/{binary}.so"),
        "elf_header": elf(binary)[:64].hex(),
        "uname": uname,
        "kernel": "6.6",
        "cpuinfo": cpuinfo,
        "os_release": 'ID=raspbian\nVERSION_CODENAME="bookworm"\n',
        "libc_path": "/usr/lib/arm-linux-gnueabihf/libc.so.6",
        "glibc": "2.36",
        "musl": "",
        "glibcxx": "3.4.30",
    }
    return device_from_facts(facts | changes)


@pytest.mark.parametrize(
    ("uname", "cpuinfo", "binary", "machine", "level"),
    [
        pytest.param("armv6l", ZERO_CPU, "v6", "armv6l", 6, id="a Zero, whose cpuinfo says 7"),
        pytest.param("armv7l", PI2_CPU, "v6", "armv7l", 7, id="a Pi 2"),
        pytest.param("armv7l", PI4_CPU, "v6", "armv7l", 8, id="a Pi 4 on a 32-bit kernel"),
        pytest.param("aarch64", PI4_CPU, "v6", "armv7l", 8, id="32 bits on a 64-bit kernel"),
        pytest.param("armv8l", PI4_CPU, "v7-neon", "armv7l", 8, id="armv8l"),
        pytest.param("armv7l", PC_CPU, "v6", "armv6l", 6, id="an emulated v6 container"),
        pytest.param(
            "armv7l",
            PI4_CPU + "Hardware\t: QEMU v9\n",
            "v6",
            "armv6l",
            6,
            id="the same, on a newer qemu",
        ),
        pytest.param("armv7l", PC_CPU, "v7-neon", "armv7l", 7, id="an emulated v7 container"),
    ],
)
def test_the_elf_header_gives_the_width_and_the_cpu_the_level(
    uname, cpuinfo, binary, machine, level
):
    device = probed(uname, cpuinfo, binary)
    assert (device.machine, device.arm_level, device.markers["platform_machine"]) == (
        machine,
        level,
        machine,
    )
    assert (device.os, device.root) == ("bookworm", "/")


def test_musl_gets_musllinux_and_no_manylinux():
    device = probed("armv7l", PI2_CPU, glibc="", musl="1.2", libc_path="/lib/ld-musl-armhf.so.1")
    assert list(device.platforms)[:2] == ["musllinux_1_2_armv7l", "musllinux_1_1_armv7l"]
    assert not any("manylinux" in tag for tag in device.platforms)


def test_a_new_python_on_an_old_os_keeps_the_old_glibc():
    device = probed(
        "armv7l", PI2_CPU, python=[3, 13, 1], soabi="cpython-313-arm-linux-gnueabihf", glibc="2.31"
    )
    assert ("cp313", "cp313") in device.python_tags
    assert next(iter(device.platforms)) == "manylinux_2_31_armv7l"


def test_the_probe_agrees_with_packaging_about_this_python():
    device = Session(read_config=False, cache_dir="cache").device
    assert str(device.python) == platform.python_version()
    assert all(
        (t.interpreter, t.abi) in device.python_tags and t.platform in device.platforms
        for t in tags.sys_tags()
    )


def test_an_old_interpreter_is_probed_and_compiles_its_own_bytecode(
    make_session, pypi, site, outside
):
    pyenv = Path(outside.get("PYENV_ROOT") or f"{outside['HOME']}/.pyenv")
    found = [*pyenv.glob("versions/3.7*/bin/python"), *filter(None, [shutil.which("python3.7")])]
    old = next((one for one in found if attempt(one, "-V").returncode == 0), None) or pytest.skip(
        "no Python 3.7 here"
    )
    pypi.wheel("lib")
    plan = make_session(None, python=old, target=site).install("lib")
    assert ("cp37", "cp37m") in plan.device.python_tags
    assert os.listdir(site / "lib/__pycache__") == ["__init__.cpython-37.pyc"]


def test_something_that_is_no_python_is_refused(cli):
    write("fake", "#!/bin/sh\necho hello\n").chmod(0o755)
    assert "not a working Python" in cli("device", "--python", "./fake", status=2).err


def test_armv6_never_takes_armv7_and_armv7_takes_armv6_last():
    assert list(named_device(ZERO).platforms) == ["linux_armv6l", "linux_armv8l", "any"]
    assert list(named_device(PI4).platforms)[-4:-1] == [
        "linux_armv7l",
        "linux_armv6l",
        "linux_armv8l",
    ]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("pi4:bookworm", "pi4:bookworm-32 or pi4:bookworm-64"),
        ("pi-zero:bookworm-64", "no 64-bit"),
        ("pizero:bookwork", "Did you mean pi-zero:bookworm?"),
        ("pi5", "needs an OS"),
    ],
)
def test_a_wrong_name_gets_advice(cli, name, advice):
    assert advice in cli("device", name, status=2).err


def test_names_ignore_case_and_aliases_match_their_board():
    assert replace(named_device("CM4:Bookworm-32"), name=PI4) == named_device(PI4)


def test_a_bare_python_version_means_patch_zero(cli):
    assert cli("device", ZERO, "--python-version", "3.9", "--json").json["python"] == "3.9.0"


def test_every_device_survives_being_saved():
    devices = known_devices()
    assert devices and [read_back(device.to_json()) for device in devices] == list(devices)


def test_a_saved_probe_is_another_machine_even_in_utf16(cli):
    write("board.json", cli("device", "--json").out.encode("utf-16"))
    device = Session("board.json").device
    assert (device.name, device.root, device.python.release) == (
        "board.json",
        None,
        sys.version_info[:3],
    )


@pytest.mark.parametrize(
    ("change", "said"), [({"format": 2}, "Upgrade"), ({"libc": None}, "missing")]
)
def test_a_later_or_incomplete_device_file_is_refused(change, said):
    with pytest.raises(InputError, match=said):
        read_back(named_device(ZERO).to_json() | change)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, []) for key in named_device(ZERO).to_json()),
        *(("machine", name) for name in ("armhf", "arm64", "armv7", "pi4")),
        *{"format": "1", "python": 3.1, "abi": "cp39", "arm_level": "6"}.items(),
        *{"format": True, "hard_float": 1, "page_size": 16, "glibcxx": False}.items(),
    ],
)
def test_a_wrong_value_in_a_device_file_is_refused_by_its_key(key, value):
    with pytest.raises(InputError, match=f'board.json: "{key}" can.t be .*: it takes'):
        read_back(named_device(ZERO).to_json() | {key: value})


def test_dpkg_counts_under_t64_names_but_not_for_other_architectures(
    make_session, piwheels, tmp_path
):
    stanzas = [
        ("libssl3t64", "installed", "armhf"),
        ("libgl1", "installed", "amd64"),
        ("libgomp1", "config-files", "armhf"),
    ]
    text = "\n".join(
        f"Package: {n}\nStatus: install ok {state}\nArchitecture: {arch}\n"
        for n, state, arch in stanzas
    )
    write("var/lib/dpkg/status", text)
    device = replace(named_device(PI4), root=str(tmp_path))
    piwheels.wheel("lib", apt=["libssl3", "libgl1", "libgomp1"])
    assert make_session(device).resolve("lib").apt == ("libgl1", "libgomp1")


def test_a_library_counts_only_if_it_is_for_the_device(tmp_path):
    write("usr/lib/arm-linux-gnueabihf/libours.so.1", elf("v6"))
    write("usr/lib/x86_64-linux-gnu/libtheirs.so.1", elf("x86_64"))
    device = replace(named_device(PI4), root=str(tmp_path))
    assert (has_library(device, "libours.so.1"), has_library(device, "libtheirs.so.1")) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("armhf:bookworm", "armv7l, CPython 3.11, glibc 2.36"),
        ("pi5:forky-64", "aarch64, CPython 3.14, glibc 2.43"),
        ("pi5:ubuntu24.04-64", "aarch64, CPython 3.12, glibc 2.39"),
        ("pi4:resolute-32", "armv7l, CPython 3.14, glibc 2.43"),
        ("armhf:alpine-3.23", "armv6l, CPython 3.12, musl 1.2"),
    ],
)
def test_other_systems_have_names(name, facts):
    assert str(named_device(name)) == f"{name} ({facts})"


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("armel:bookworm", None),
        ("pi6:trixie-64", None),
        ("armhf:bokworm", "armhf:bookworm"),
        ("rpi4:trixy-32", "pi4:trixie-32"),
    ],
)
def test_a_suggestion_keeps_the_cpu_and_the_width(name, suggestion):
    with pytest.raises(InputError) as caught:
        named_device(name)
    assert re.findall(r"Did you mean (\S+)\?", str(caught.value)) == (
        [suggestion] if suggestion else []
    )


def test_markers_know_the_kernel(make_session, pypi):
    build = os.uname().version.split()[0]
    needs = ['new; platform_release >= "6.2"', f'here; "{build}" in platform_version']
    pypi.wheel("lib", requires=needs), pypi.wheel("new"), pypi.wheel("here")

    def names(device):
        return {package.name for package in make_session(device).resolve("lib").packages}

    assert names("pi5:trixie-64") == {"lib", "new"} and names("pi5:bookworm-64") == {"lib"}
    assert "here" in names(None)
