import errno
import io
import os
import random
import shutil
import stat
import struct
import time
import warnings
import zipfile

import pytest
from support import attempt, downloads, installed, site_of, snapshot, write

from wheelhook import Requirements, VerificationError
from wheelhook.store.archive import open_zip
from wheelhook.testing import Built, build_wheel


def with_member(name, mode=0o100644):
    wheel = build_wheel("lib")
    buffer = io.BytesIO(wheel.data)
    with zipfile.ZipFile(buffer, "a") as archive, warnings.catch_warnings(action="ignore"):
        member = zipfile.ZipInfo(name)
        member.external_attr = mode << 16
        archive.writestr(member, "/etc")
    return Built(wheel.filename, buffer.getvalue())


def with_script(line):
    return build_wheel(
        "lib", files={"lib-1.0.dist-info/entry_points.txt": f"[console_scripts]\n{line}\n"}
    )


BAD_WHEELS = {
    "parent path": (with_member("../out.py"), "escapes"),
    "absolute path": (with_member("/tmp/out.py"), "escapes"),
    "backslashes": (with_member("..\\out.py"), "escapes"),
    "escape from data": (with_member("lib-1.0.data/scripts/../../out.py"), "escapes"),
    "link": (with_member("lib/link", stat.S_IFLNK | 0o777), "link"),
    "duplicate": (with_member("lib/__init__.py"), "duplicate"),
    "duplicate by way of data": (with_member("lib-1.0.data/platlib/lib/__init__.py"), "duplicate"),
    "file and folder": (with_member("lib"), "both a file and a folder"),
    "unknown scheme": (with_member("lib-1.0.data/elsewhere/x"), "no known .data folder"),
    "second dist-info": (with_member("other-1.dist-info/METADATA"), "2 .dist-info"),
    "script path": (with_script("../out.py = lib:main"), "escapes"),
    "script code": (with_script("tool = os; print(1)"), "names no function"),
    "other name": (
        build_wheel("lib", files={"lib-1.0.dist-info/METADATA": "Name: pip\nVersion: 1.0"}),
        "is of pip",
    ),
    "other version": (
        build_wheel("lib", files={"lib-1.0.dist-info/METADATA": "Name: lib\nVersion: 2"}),
        "is of lib 2",
    ),
    "other folder": (
        Built(
            "lib-1.0-py3-none-any.whl",
            build_wheel(
                "lib.x", files={"lib_x-1.0.dist-info/METADATA": "Name: lib\nVersion: 1.0"}
            ).data,
        ),
        "in lib_x",
    ),
    "future format": (
        build_wheel("lib", files={"lib-1.0.dist-info/WHEEL": "Wheel-Version: 2.0"}),
        "Wheel-Version",
    ),
    "not a zip": (Built("lib-1.0-py3-none-any.whl", b"hello"), "not a zip"),
}


@pytest.mark.parametrize("step", ["install", "resolve"])
@pytest.mark.parametrize("case", BAD_WHEELS)
def test_a_bad_wheel_is_refused_before_anything_is_written(
    make_session, pypi, tmp_path, site, step, case
):
    wheel, said = BAD_WHEELS[case]
    pypi.add(wheel)
    with pytest.raises(VerificationError, match=said):
        getattr(make_session(), step)("lib")
    assert (
        not site.exists()
        and not list(tmp_path.rglob("out.py"))
        and not list(tmp_path.rglob("tree"))
    )


@pytest.mark.parametrize("limit", ["MEMBERS", "UNPACKED_BYTES", "ARCHIVE_BYTES", "METADATA_BYTES"])
def test_a_wheel_past_a_limit_is_refused(make_session, piwheels, set_limit, limit):
    piwheels.wheel("lib")
    set_limit(limit, 2)
    with pytest.raises(VerificationError, match="limit"):
        make_session().install("lib")


def end_record(members, size, offset=0, comment=b""):
    fields = (members, members, size, offset, len(comment))
    return struct.pack("<4s4xHHIIH", b"PK\5\6", *fields) + comment


def zip64_end_records(members, size, offset=0, *, at=0, extension=b""):
    fields = (44 + len(extension), members, members, size, offset)
    record = struct.pack("<4sQ12xQQQQ", b"PK\6\6", *fields) + extension
    return record + struct.pack("<4s4xQI", b"PK\6\7", at, 1)


VAST_DIRECTORIES = {
    "plain": end_record(1, 2**30),
    "before a comment": end_record(1, 2**30, comment=b"x" * 65_535),
    "zip64 size": zip64_end_records(1, 2**40) + end_record(1, 1),
    "zip64 members": zip64_end_records(10**6, 1) + end_record(1, 1),
    "zip64, extended": zip64_end_records(1, 2**40, extension=bytes(99)) + end_record(1, 1),
    "zip64, pointing elsewhere": zip64_end_records(1, 2**40, at=2**63) + end_record(1, 1),
}


@pytest.mark.parametrize("case", VAST_DIRECTORIES)
def test_a_vast_zip_directory_is_refused_unread(case):
    with pytest.raises(ValueError, match="more members than the limit"):
        open_zip(io.BytesIO(VAST_DIRECTORIES[case]))


def test_a_zip64_wheel_is_not_judged_by_its_placeholder_sizes(make_session, pypi, site):
    wheel = build_wheel("lib")
    body, end = wheel.data[:-22], wheel.data[-22:]
    directory = struct.unpack("<10xHII2x", end)
    placeholders = end_record(0xFFFF, 0xFFFFFFFF, 0xFFFFFFFF)
    data = body + zip64_end_records(*directory, at=len(body)) + placeholders
    pypi.add(Built(wheel.filename, data, wheel.metadata))
    make_session().install("lib")
    assert installed(site) == {"lib": "1.0"}


def test_a_stale_record_warns_and_a_true_one_is_written(make_session, pypi):
    pypi.wheel("lib", files={"lib-1.0.dist-info/RECORD": "lib/__init__.py,sha256=old,1\n"})
    assert [warning.rule for warning in make_session().install("lib").warnings] == ["record"]
    assert make_session().check() == ()


def test_a_record_with_stray_lines_and_backslashes_still_vouches_for_its_files(make_session, pypi):
    with zipfile.ZipFile(io.BytesIO(build_wheel("lib").data)) as archive:
        record = archive.read("lib-1.0.dist-info/RECORD").decode()
    untidy = "\nstray\n" + record.replace("/", "\\")
    pypi.add(build_wheel("lib", files={"lib-1.0.dist-info/RECORD": untidy}))
    assert not make_session().install("lib").warnings


@pytest.mark.parametrize(
    ("member", "path"),
    [
        ("lib-1.0.data/scripts/tool", "bin/tool"),
        ("Lib-1.0.0.data/scripts/tool", "bin/tool"),
        ("wheel-0.data/scripts/tool", "wheel-0.data/scripts/tool"),
        ("lib-1.0.data", "lib-1.0.data"),
    ],
)
def test_only_a_wheels_own_data_folder_is_spread(make_session, pypi, site, member, path):
    pypi.wheel("lib", files={member: "content"})
    make_session().install("lib")
    assert (site / path).read_text() == "content"


@pytest.mark.parametrize(
    "text",
    ["Wheel-Version: 1.0\nRoot-Is-Purelib: True\n", "\ufeffWheel-Version: 1.0\n"],
    ids=["capital", "byte-order mark"],
)
def test_an_unusual_wheel_file_is_understood(make_session, pypi, site, text):
    pypi.wheel("lib", files={"lib-1.0.dist-info/WHEEL": text})
    make_session().install("lib")
    assert installed(site) == {"lib": "1.0 pypi"}


def test_a_warm_install_downloads_nothing_and_shares_files_only_on_request(make_session, pypi):
    pypi.wheel("lib")
    for target in "first", "second":
        make_session(target=target).install("lib")
        make_session(target=f"linked-{target}", link_mode="hardlink").install("lib")
    assert len(downloads(pypi)) == 1
    assert os.path.samefile("linked-first/lib/__init__.py", "linked-second/lib/__init__.py")
    assert os.stat("first/lib/__init__.py").st_nlink == 1


def test_files_are_copied_where_the_kernel_will_not_do_it(make_session, pypi, site, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EXDEV, "another file system")

    pypi.wheel("lib")
    monkeypatch.setattr(os, "copy_file_range", refuse)
    make_session().install("lib")
    assert installed(site) == {"lib": "1.0 pypi"}


def test_copied_bytecode_is_still_valid(make_session, pypi, python):
    pypi.wheel("lib")
    make_session(None, python=python, link_mode="copy").install("lib")
    assert "__init__.cpython" in next(
        line
        for line in attempt(python, "-v", "-c", "import lib").stderr.splitlines()
        if "lib/__init__" in line.replace("/__pycache__", "")
        and "matches" in line
        and "site-packages" in line
    )


def test_an_edit_through_a_link_does_not_spread(make_session, pypi, site):
    pypi.wheel("lib")
    make_session(link_mode="hardlink").install("lib")
    with (site / "lib/__init__.py").open("r+") as linked:
        linked.write("VERSION = '6")
    make_session(target="second").install("lib")
    assert (installed(site), installed("second")) == ({"lib": "6.0 pypi"}, {"lib": "1.0 pypi"})


def edit_and_keep_the_time(path):
    before = path.stat()
    time.sleep(0.02)  # a tick of the clock that files' times come from
    with path.open("r+") as linked:
        linked.write("VERSION = '6")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_edit_that_keeps_the_size_and_the_time_does_not_spread(make_session, pypi, site):
    pypi.wheel("lib")
    make_session(link_mode="hardlink").install("lib")
    edit_and_keep_the_time(site / "lib/__init__.py")
    make_session(target="second").install("lib")
    assert installed("second") == {"lib": "1.0 pypi"}


def test_files_that_nobody_has_touched_are_not_hashed_again(make_session, pypi, monkeypatch):
    pypi.wheel("lib")
    make_session().install("lib")
    monkeypatch.setattr("wheelhook.store.filesets.hash_of_file", pytest.fail)
    for target in "second", "third":
        make_session(target=target).install("lib")


def test_with_hashes_an_edit_is_noticed_after_its_environment_has_gone(make_session, pypi, site):
    pin = pypi.wheel("lib").sha256
    make_session(link_mode="hardlink").install("lib")
    edit_and_keep_the_time(site / "lib/__init__.py")
    shutil.rmtree(site)
    make_session(target="second").install(
        Requirements(files=[write("r.txt", f"lib==1.0 --hash=sha256:{pin}")])
    )
    assert installed("second") == {"lib": "1.0 pypi"}


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1] + b"\xff", None],
    ids=["emptied", "flipped", "deleted"],
)
def test_damage_to_every_cached_file_is_noticed_and_repaired(
    make_session, pypi, python, tmp_path, damage
):
    pypi.wheel("lib", scripts=["tool"])
    session = make_session(None, python=python, link_mode="copy")
    session.install("lib")
    good = {
        path: facts
        for path, facts in snapshot(site_of(python)).items()
        if not path.endswith(".pyc")
    }
    files = sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    for victims in [*([file] for file in files), files]:
        for path in filter(os.path.exists, victims):
            if damage:
                path.write_bytes(damage(path.read_bytes()))
            else:
                path.unlink()
        make_session(None, python=python, link_mode="copy").install([], reinstall=["lib"])
        assert good.items() <= snapshot(site_of(python)).items(), victims


def test_the_cache_stays_under_its_limit_by_dropping_the_least_recently_used(
    make_session, pypi, site
):
    for name in "one", "two", "three":
        pypi.wheel(name, files={f"{name}/data": random.Random(name).randbytes(100_000)})
    for number, name in enumerate(["one", "two", "one", "three"]):
        make_session(cache_limit="500kB", target=f"t{number}").install(name)
    assert make_session().cache_info().wheels == 2
    assert make_session(offline=True).install(["one", "three"]).packages


def test_clean_empties_the_cache_and_spares_environments(cli, pypi, site):
    pypi.wheel("lib")
    cli("install", "lib", "--target", site)
    assert cli("cache", "prune", "--json").json["wheels"] == 1
    cleaned = cli("cache", "clean", "--json").json
    assert (cleaned["wheels"], cleaned["size"]) == (0, 0) and cleaned["freed"] > 0
    assert installed(site) == {"lib": "1.0 pypi"}


def test_no_cache_leaves_nothing_behind(indexes, pypi, site, tmp_path):
    pypi.wheel("lib")
    (tmp_path / "tmp").mkdir()
    attempt("wheelhook", "install", "lib", "--target", site, "--no-cache", TMPDIR=tmp_path / "tmp")
    assert installed(site) == {"lib": "1.0 pypi"}
    assert not (tmp_path / "cache").exists() and not os.listdir("tmp")


def test_a_packages_own_tests_are_compiled_only_on_request(make_session, pypi, python):
    pypi.wheel("lib", files={"lib/tests/slow.py": "", "lib/testing/api.py": "", "lib/tests.py": ""})

    def compiled(**settings):
        make_session(None, python=python, **settings).install("lib", reinstall=["lib"])
        return {path.name.partition(".")[0] for path in python.parent.parent.rglob("*.pyc")}

    assert compiled() == {"__init__", "api", "tests"}
    assert compiled(compile_tests=True) == {"__init__", "api", "tests", "slow"}
    assert compiled() == {"__init__", "api", "tests"}
