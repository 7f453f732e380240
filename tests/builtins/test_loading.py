"""Wheels that install and then can't be loaded, each beside a device where it can."""

import json

import pytest
from support import MANY_64, MANY_V7, PI4, PI5, V7, ZERO, attempt, elf, installed, write

from wheelhook import Environment, NoFitError

MODULE = "lib/_native.abi3.so"
ABI3, ABI3_64 = "cp37-abi3-linux_armv6l", "cp37-abi3-linux_aarch64"
TRIXIE, BULLSEYE, PI4_64 = "pi4:trixie-32", "pi4:bullseye-32", "pi4:bookworm-64"


def libraries(**named):
    return {f"lib/{stem}.abi3.so": elf(name) for stem, name in named.items()}


@pytest.mark.parametrize(
    ("library", "member", "tag", "fails", "loads", "said"),
    [
        ("pages-4k", MODULE, ABI3_64, PI5, PI4_64, "kernel8.img"),
        ("pages-4k", MODULE, ABI3_64, PI5, "pi5:noble-64", "pages of 4 KiB"),
        ("pages-4k", "lib/linux/arm64-v8a/libcore.so", "py3-none-any", PI5, PI4_64, "pages"),
        ("executable-stack", "lib/libcore.so", ABI3, TRIXIE, PI4, "executable stack"),
        ("new-cxxabi", MODULE, ABI3, PI4, TRIXIE, "CXXABI_1.3.15"),
        ("uses-ssl-1.1", MODULE, ABI3, PI4, BULLSEYE, "libssl.so.1.1, which Debian bookworm"),
        ("v8", MODULE, ABI3, "pi2:bookworm", PI4, "ARMv8 code"),
        ("v7-neon", MODULE, "cp37-abi3-linux_armv8l", ZERO, PI4, "ARMv7 code"),
        ("v6", "lib/adslib.so", "py3-none-any", PI5, PI4, "compiled its adslib.so for 32 bits"),
    ],
)
def test_it_is_refused_where_it_fails_and_nowhere_else(
    make_session, piwheels, library, member, tag, fails, loads, said
):
    piwheels.wheel("lib", tag=tag, files={member: elf(library)})
    with pytest.raises(NoFitError, match=said):
        make_session(fails).resolve("lib")
    assert make_session(loads).install("lib").warnings == ()
    assert [finding.rule for finding in make_session(fails).check()] == ["binary"]
    assert make_session(loads).check() == ()


def test_one_sound_library_on_the_devices_shelf_does_not_excuse_another(make_session, pypi):
    files = {"lib/arm64/libcore.so": elf("pages-4k"), "lib/arm64/libaudio.so": elf("pages-16k")}
    pypi.wheel("lib", tag=MANY_64, files=files)
    with pytest.raises(NoFitError, match=r"libcore\.so is laid out"):
        make_session(PI5).resolve("lib")


@pytest.mark.parametrize(
    ("device", "tag", "files"),
    [
        ("pi2:bookworm", V7, libraries(_simd="v8", _fft="v7-neon")),
        (ZERO, ABI3, libraries(_simd="v8", _fft="v6")),
        (ZERO, "cp311-cp311-linux_armv8l", libraries(_native="v6")),
        (PI5, "py3-none-any", {"lib/attach_linux_amd64.so": elf("x86_64")}),
        (PI5, "py3-none-any", {"lib/android/arm64-v8a/libcore.so": elf("pages-4k")}),
    ],
)
def test_no_false_alarm(make_session, piwheels, device, tag, files):
    piwheels.wheel("lib", tag=tag, files=files)
    assert make_session(device).resolve("lib").warnings == ()


def test_armv7_is_refused_on_a_zero_whatever_is_beside_it(make_session, piwheels):
    piwheels.wheel("lib", tag=ABI3, files=libraries(_a="v6", _b="v7-neon", _c="v8"))
    with pytest.raises(NoFitError, match="ARMv7 code"):
        make_session(ZERO).resolve("lib")


def test_a_pure_wheel_from_elsewhere_with_foreign_code_only_warns(make_session, pypi):
    pypi.wheel("lib", files={"lib/adslib.so": elf("x86_64")})
    (warning,) = make_session(PI5).resolve("lib").warnings
    assert "adslib.so is x86_64 code" in warning.message


@pytest.mark.parametrize("how", ["required", "named", "installed"])
def test_another_wheel_may_bring_a_library_that_debian_dropped(make_session, piwheels, how):
    piwheels.wheel("old-ssl", tag=V7, files={"old_ssl/libssl.so.1.1": elf("v6")})
    options = {"requires": ["old-ssl"] if how == "required" else [], "apt": ["libssl1.1"]}
    piwheels.wheel("lib", tag=V7, files={MODULE: elf("uses-ssl-1.1")}, **options)
    if how == "installed":
        make_session().install("old-ssl")
    assert make_session().install(["lib", "old-ssl"] if how == "named" else "lib").apt == ()
    assert make_session().check() == ()
    make_session().uninstall("old-ssl")
    assert "binary" in [finding.rule for finding in make_session().check()]


def test_the_board_may_have_a_library_that_debian_dropped(make_session, piwheels, tmp_path):
    piwheels.wheel("lib", tag=V7, files={MODULE: elf("uses-ssl-1.1")}, apt=["libssl1.1"])
    write("image/usr/local/lib/libssl.so.1.1", elf("v6"))
    image = Environment.in_image(tmp_path / "image", "/opt/app", "3.11")
    assert make_session(environment=image).install("lib").apt == ()


@pytest.mark.parametrize("requires", [[], ["old-ssl"]])
@pytest.mark.rest
def test_a_host_gets_the_same_answer_on_a_dropped_library(indexes, pypi, site, requires):
    pypi.wheel("old-ssl", files={"old_ssl/libssl.so.1.1": b""})
    pypi.wheel("lib", "1.0")
    pypi.wheel("lib", "2.0", MANY_V7, files={MODULE: elf("uses-ssl-1.1")}, requires=requires)
    platform = ["--platform", "manylinux_2_17_armv7l", "--only-binary", ":all:"]
    arguments = ["install", *platform, "--python-version", "3.11", "--target", site, "lib"]
    done = attempt("wheelhook", "pip", *arguments, WHEELHOOK_DEVICE=PI4)
    assert installed(site)["lib"] == ("2.0 pypi" if requires else "1.0 pypi"), done.stderr


def test_a_library_that_raspberry_pi_may_supply_only_warns(make_session, piwheels):
    piwheels.wheel("lib", tag=V7, files={MODULE: elf("uses-camera-0.4")})
    (warning,) = make_session().resolve("lib").warnings
    assert "needs libcamera.so.0.4" in warning.message


@pytest.mark.parametrize(
    ("device", "builder", "rules"),
    [(TRIXIE, "cp311", ["time64"]), (TRIXIE, "cp313", []), (PI4, "cp311", [])],
)
def test_an_older_build_is_warned_of_64_bit_time(make_session, piwheels, device, builder, rules):
    piwheels.wheel("lib", tag=ABI3, builder=builder, files={MODULE: elf("uses-ssl-3")})
    assert [one.rule for one in make_session(device).resolve("lib").warnings] == rules


def board_file(cli, name, **facts):
    """A device file as 0.1 wrote it, with no board and no page size, but for `facts`."""
    device = cli("device", PI5, "--json").json
    del device["board"], device["page_size"]
    return write(name, json.dumps({**device, "name": "this-machine", **facts}))


@pytest.mark.parametrize(
    ("kernel", "size"), [("6.12.25+rpt-rpi-2712", 16384), ("6.12.25+rpt-rpi-v8", 4096)]
)
def test_an_old_device_file_derives_its_page_size(cli, kernel, size):
    assert (
        cli("device", board_file(cli, "a.json", kernel=kernel), "--json").json["page_size"] == size
    )


def test_a_lock_stays_up_to_date_when_its_device_gains_a_page_size(cli, pypi):
    pypi.wheel("lib")
    cli("lock", "lib", "--device", board_file(cli, "board.json"))
    cli("lock", "lib", "--device", board_file(cli, "board.json", page_size=16384), "--check")


def test_sync_tells_a_locks_devices_apart_by_their_pages(cli, pypi, site):
    pypi.wheel("lib", "1.0", MANY_64, files={MODULE: elf("pages-16k")})
    pypi.wheel("lib", "2.0", MANY_64, files={MODULE: elf("pages-4k")})
    small, large = board_file(cli, "a.json"), board_file(cli, "b.json", page_size=16384)
    cli("lock", "lib", "--device", small, "--device", large)
    for size, version in (4096, "2.0 pypi"), (16384, "1.0 pypi"):
        cli("sync", "--target", site, "--device", board_file(cli, "c.json", page_size=size))
        assert installed(site) == {"lib": version}
