from dataclasses import replace

import pytest
from packaging.version import Version
from support import MANY_V7, PI4, V6, V7, ZERO, downloads, elf, named_device, write

from wheelhook import Environment, NoFitError

MODULE = "lib/_native.abi3.so"
ABI3 = "cp37-abi3-linux_armv6l"


@pytest.mark.parametrize("step", ["install", "resolve"])
@pytest.mark.parametrize(
    ("device", "member", "library", "said"),
    [
        (ZERO, MODULE, "v7-neon", "ARMv7 code"),
        (ZERO, "lib/_native.so", "v7-neon", "ARMv7 code"),
        (ZERO, "lib/_native.cpython-311-arm-linux-gnueabihf.so", "v7-neon", "ARMv7 code"),
        (ZERO, MODULE, "v7-barriers", "ARMv7 code"),
        (ZERO, MODULE, "v6-with-thumb-2", "ARMv7 code"),
        (ZERO, MODULE, "v6-with-v7-start", "ARMv7 code"),
        (PI4, MODULE, "x86_64", "x86_64 code"),
        (PI4, "lib/libcore.so.1", "x86_64", "x86_64 code"),
        (PI4, MODULE, "soft-float", "soft-float"),
        ("pi4:bullseye-32", MODULE, "new-glibc", "GLIBC_2.34"),
        (PI4, MODULE, "new-glibcxx", "GLIBCXX_3.4.32"),
    ],
)
def test_code_that_cannot_run_is_passed_over_with_the_reason(
    make_session, piwheels, step, device, member, library, said
):
    piwheels.wheel("lib", "2.0", ABI3, files={member: elf(library)})
    piwheels.wheel("lib", "1.0", ABI3, files={member: elf("v6")})
    plan = getattr(make_session(device), step)("lib")
    assert str(plan.packages[0].version) == "1.0"
    assert said in plan.warnings[0].message


@pytest.mark.parametrize(
    ("device", "files"),
    [
        pytest.param("pi2:bookworm", {MODULE: "v7-neon"}, id="NEON"),
        pytest.param(ZERO, {MODULE: "v6-marked-v7"}, id="ARMv6 code that is marked as ARMv7"),
        pytest.param(
            ZERO,
            {MODULE: "v6", "lib/tools/helper.so": "x86_64", "lib/stub.elf": "soft-float"},
            id="data beside a module",
        ),
        pytest.param(ZERO, {"lib/attach_linux_amd64.so": "x86_64"}, id="labelled data alone"),
        pytest.param(
            ZERO,
            {"lib/a/libengine.so": "v6", "lib/b/libengine.so": "v7-neon"},
            id="a build per CPU",
        ),
        pytest.param(
            ZERO,
            {MODULE: "v6", "lib/_native.cpython-39-x86_64-linux-gnu.so": "x86_64"},
            id="another Python's module",
        ),
        pytest.param(
            ZERO, {MODULE: "v6", "lib/_fast_neon.abi3.so": "v7-neon"}, id="an optional fast module"
        ),
    ],
)
def test_no_false_alarm(make_session, piwheels, device, files):
    piwheels.wheel("lib", tag=V6, files={member: elf(name) for member, name in files.items()})
    plan = make_session(device).resolve("lib")
    assert (len(plan.packages), plan.warnings) == (1, ())


def test_a_bundled_library_that_a_module_loads_must_fit_too(make_session, piwheels):
    piwheels.wheel(
        "lib",
        tag=V6,
        files={MODULE: elf("uses-openblas"), "lib.libs/libopenblas.so.0": elf("v7-neon")},
    )
    with pytest.raises(NoFitError, match=r"libopenblas\.so\.0 is ARMv7"):
        make_session(ZERO).resolve("lib")


def test_a_truncated_module_is_rejected(make_session, piwheels):
    piwheels.wheel("lib", tag=V7, files={MODULE: elf("v6")[:300]})
    with pytest.raises(NoFitError, match="damaged"):
        make_session().resolve("lib")


def test_a_suspicion_needs_clearing(make_session, piwheels):
    piwheels.wheel("lib", tag=ABI3, builder="cp313", files={MODULE: elf("v6")})
    assert make_session().resolve("lib").warnings == ()
    with pytest.raises(NoFitError, match="built on trixie"):
        make_session(disable_plugin=["binary"]).resolve("lib")
    assert len(downloads(piwheels)) == 1


def test_musl_refuses_piwheels_native_wheels(make_session, piwheels):
    piwheels.wheel("lib", tag=V7)
    with pytest.raises(NoFitError, match="builds for glibc"):
        make_session(replace(named_device(PI4), libc="musl", libc_version=Version("1.2"))).resolve(
            "lib"
        )


def test_found_and_listed_libraries_merge_under_the_devices_names(make_session, piwheels):
    piwheels.wheel(
        "lib", tag=ABI3, files={MODULE: elf("uses-openblas")}, apt=["libssl3", "libgomp1"]
    )
    assert make_session().resolve("lib").apt == ("libgomp1", "libopenblas0", "libssl3")
    assert make_session("pi4:trixie-32").resolve("lib").apt == (
        "libgomp1",
        "libopenblas0",
        "libssl3t64",
    )


def test_a_library_of_no_known_package_is_named(make_session, pypi):
    pypi.wheel("lib", tag=MANY_V7, files={MODULE: elf("uses-rare")})
    plan = make_session().resolve("lib")
    assert plan.apt == () and "apt-file search librare.so.7" in plan.warnings[0].message


@pytest.mark.parametrize("installed_first", [False, True])
def test_a_library_that_a_dependency_brings_is_not_missing(make_session, pypi, installed_first):
    pypi.wheel("blas", tag=MANY_V7, files={"blas/libopenblas.so.0": elf("openblas")})
    pypi.wheel("lib", tag=MANY_V7, files={MODULE: elf("uses-openblas")}, requires=["blas"])
    if installed_first:
        make_session().install("blas")
    assert make_session().install("lib").apt == ()


def test_check_names_a_missing_library_until_the_image_has_it(make_session, pypi, tmp_path):
    pypi.wheel("lib", tag=MANY_V7, files={MODULE: elf("uses-openblas")})
    session = make_session(environment=Environment.in_image(tmp_path / "image", "/opt/app", "3.11"))
    assert session.install("lib").apt == ("libopenblas0",)
    assert [(finding.rule, finding.fix) for finding in session.check()] == [
        ("library", "sudo apt install libopenblas0")
    ]
    write("image/usr/lib/arm-linux-gnueabihf/libopenblas.so.0", elf("openblas"))
    assert session.check() == ()


def test_a_table_that_runs_in_circles_is_damage(make_session, piwheels):
    import io

    from elftools.elf.elffile import ELFFile

    data = bytearray(elf("new-glibc"))
    file = ELFFile(io.BytesIO(data))
    header = file["e_shoff"] + file.get_section_index(".gnu.version_r") * file["e_shentsize"]
    data[header + 28 : header + 32] = b"\xff" * 4  # four billion entries, each leading to itself
    piwheels.wheel("lib", tag=V7, files={MODULE: bytes(data)})
    with pytest.raises(NoFitError, match="damaged"):
        make_session().resolve("lib")


def test_a_lock_lists_libraries_that_this_copy_of_the_device_happens_to_have(
    make_session, pypi, tmp_path
):
    pypi.wheel("lib", tag=MANY_V7, files={MODULE: elf("uses-openblas")})
    write("usr/lib/libopenblas.so.0", elf("openblas"))
    session = make_session(replace(named_device(PI4), root=str(tmp_path)))
    assert (session.resolve("lib").apt, session.lock("lib").plans[0].apt) == ((), ("libopenblas0",))


def test_a_malformed_entry_in_an_apt_list_loses_no_advice(make_session, piwheels):
    listed = ["libopenblas0 (>= 1)", "libopenblas0;", "", "libgomp1"]
    piwheels.wheel("lib", tag=ABI3, files={MODULE: elf("uses-openblas")}, apt=listed)
    assert make_session().resolve("lib").apt == ("libgomp1", "libopenblas0")
