"""Undoing a venv's changes, one by one."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import installed, make_venv, packages_in, run, site_of, snapshot, write

from wheelhook import InputError, Session


@pytest.fixture
def upgraded(cli, pypi, python, monkeypatch):
    """A venv after two changes. Returns its states before each."""
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    pypi.wheel("app", requires=["old"], scripts=["app"], files={"app/gone/x.py": ""})
    pypi.wheel("old")
    states = [packages_in("venv")]
    cli("install", "app")
    states.append(packages_in("venv"))
    pypi.wheel("app", "2.0", requires=["new"], scripts=["app"], files={"app/gone": ""})
    pypi.wheel("new")
    cli("upgrade")
    return states


def test_each_rollback_goes_one_further_back_with_no_index_or_cache(cli, upgraded, pypi):
    shutil.rmtree("cache")
    pypi.requests.clear()
    changes = cli("rollback", "--list", "--json").json["changes"]
    assert [[one["version"] for one in change["removed"]] for change in changes] == [["1.0"], []]
    assert " + app 1.0" in cli("rollback", "--dry-run").out
    assert run("venv/bin/app") == "app 2.0\n"
    cli("rollback")
    assert packages_in("venv") == upgraded[1]
    assert run("venv/bin/app") == "app 1.0\n"
    cli("check")
    cli("rollback")
    assert packages_in("venv") == upgraded[0]
    assert "no change to roll back" in cli("rollback", status=5).err
    assert pypi.requests == []


def test_nothing_of_the_history_is_in_site_packages(upgraded, python):
    assert not list(site_of(python).rglob("*wheelhook-*"))
    assert "app==2.0" in run("pip", "--python", python, "freeze")


@pytest.mark.parametrize(
    ("by_pip", "told"),
    [
        ("install app==1.0", "app is 1.0 now, not 2.0"),
        ("uninstall -y new", "new 1.0 has been removed"),
        ("", "app 2.0: differs from RECORD: app/__init__.py"),
    ],
)
def test_it_refuses_if_someone_else_has_changed_those_packages(
    cli, upgraded, pypi, python, by_pip, told
):
    if by_pip:
        run("pip", "--python", python, *by_pip.split(), PIP_INDEX_URL=pypi.simple)
    else:
        (site_of(python) / "app/__init__.py").unlink()
        write(site_of(python) / "app/__init__.py", "patched = True")
    before = packages_in("venv")
    assert told in cli("rollback", status=5).err
    assert packages_in("venv") == before


def test_what_someone_else_added_stays_and_its_needs_are_named(cli, upgraded, pypi, python):
    pypi.wheel("addon", requires=["new"])
    run("pip", "--python", python, "install", "-i", pypi.simple, "addon")
    assert "addon: still requires new" in cli("rollback", status=1).err
    cli("rollback", "--allow-broken")
    assert installed(site_of(python)).keys() == {"addon", "app", "old"}


def test_a_request_that_was_recorded_with_a_change_goes_with_it(cli, upgraded, pypi):
    before = packages_in("venv")
    pypi.wheel("other")
    cli("install", "other", "new<2")
    cli("rollback")
    assert packages_in("venv") == before


def test_the_history_keeps_to_its_count_and_its_size(cli, upgraded, pypi, monkeypatch):
    for major in range(3, 9):
        pypi.wheel("app", f"{major}.0", files={"app/data": "x" * 100_000})
        cli("upgrade")
    assert len(cli("rollback", "--list", "--json").json["changes"]) == 5
    monkeypatch.setenv("WHEELHOOK_HISTORY_LIMIT", "250KB")
    cli("install", "app==7.0")
    assert len(cli("rollback", "--list", "--json").json["changes"]) == 2
    monkeypatch.setenv("WHEELHOOK_HISTORY_LIMIT", "50KB")
    assert "can't be rolled back" in cli("install", "app==6.0").err
    cli("rollback", status=5)


@pytest.mark.parametrize(
    ("harm", "told"),
    [("future", "a newer wheelhook"), ("summary", "is damaged"), ("file", "not as they were kept")],
)
def test_a_history_that_cannot_be_trusted_is_refused(cli, upgraded, harm, told):
    entry = Path("venv/.wheelhook-history/2")
    if harm == "file":
        max((entry / "old").glob("[0-9]*"), key=lambda path: path.stat().st_size).write_bytes(b"")
    else:
        write(entry / "change.json", json.dumps({"format": 2}) if harm == "future" else "")
    before = packages_in("venv")
    assert told in cli("rollback", status=5).err
    assert packages_in("venv") == before


def edit_in_place(path):
    """As a tool does that keeps the file's size, inode and time."""
    before = path.stat()
    with path.open("r+b") as stream:
        stream.seek(before.st_size - 1)
        stream.write(b"#")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def shared(cli, pypi, python, monkeypatch):
    """lib 1.0, in the venv and in another that has the same files. Returns that one's package."""
    monkeypatch.setenv("WHEELHOOK_LINK_MODE", "hardlink")
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    pypi.wheel("lib", files={"lib/limits.py": "VOLTS = 3\n"})
    pypi.wheel("lib", "2.0")
    other = make_venv("other")
    cli("install", "lib==1.0")
    cli("install", "lib==1.0", "--python", other)
    return site_of(other) / "lib"


def as_an_earlier_release_kept_it():
    Path("venv/.wheelhook-history/2/hashes.json").unlink()


@pytest.mark.parametrize("is_earlier", [False, True])
def test_a_kept_file_that_was_edited_in_another_venv_is_refused(cli, shared, is_earlier):
    cli("upgrade", "lib>1")
    if is_earlier:
        as_an_earlier_release_kept_it()
    edit_in_place(shared / "limits.py")
    before = snapshot("venv")
    for options in [], ["--dry-run"]:
        assert "lib/limits.py" in cli("rollback", *options, status=5).err
    assert snapshot("venv") == before


@pytest.mark.parametrize("is_earlier", [False, True])
def test_kept_bytecode_that_was_edited_is_left_for_python_to_make(cli, shared, python, is_earlier):
    cli("upgrade", "lib>1")
    if is_earlier:
        as_an_earlier_release_kept_it()
    edit_in_place(next(shared.glob("__pycache__/limits.*")))
    cli("rollback")
    assert not list(site_of(python).glob("lib/__pycache__/limits.*"))
    assert run(python, "-c", "import lib.limits; print(lib.limits.VOLTS)") == "3\n"
    cli("check")


def test_what_the_user_had_edited_before_the_change_comes_back(cli, shared, python):
    write(site_of(python) / "lib/limits.py", "VOLTS = 12\n")
    (site_of(python) / "lib/__init__.py").unlink()
    (site_of(python) / "lib/__init__.py").symlink_to("limits.py")
    before = packages_in("venv")
    cli("upgrade", "lib>1")
    cli("rollback")
    assert before.items() <= packages_in("venv").items()


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "hashes": {}}'])
def test_damaged_hashes_are_not_taken_for_none(cli, upgraded, text):
    write("venv/.wheelhook-history/2/hashes.json", text)
    assert "is damaged" in cli("rollback", status=5).err


def test_a_folder_has_no_history(cli, pypi, site):
    pypi.wheel("lib")
    cli("install", "lib", "--target", site)
    with pytest.raises(InputError, match="only a venv"):
        Session(target=site).rollback()
