"""A second process reads wheels for a dry run, and must change none of its answers."""

import threading
from dataclasses import replace
from unittest import mock

import pytest
from support import ZERO, elf, write

from wheelhook import VerificationError
from wheelhook.builtins.binary import contents
from wheelhook.planner import pipeline
from wheelhook.planner.reader import Reader
from wheelhook.testing import build_wheel

ABI3 = "cp37-abi3-linux_armv6l"


@pytest.fixture
def readers(piwheels, monkeypatch):
    """Each reader's process, on any number of cores. Wheels wait until one is ready."""
    processes, is_ready, wait = [], threading.Event(), Reader.wait

    def noting_wait(reader):
        wait(reader)
        if not is_ready.is_set():
            processes.append(reader._process)
            is_ready.set()

    def hold_back(request):
        assert ".whl" not in request.path or is_ready.wait(60)

    monkeypatch.setattr(Reader, "wait", noting_wait)
    monkeypatch.setattr(pipeline, "affordable_workers", lambda bytes_each: 2)
    monkeypatch.setattr(pipeline, "_MANY", 1)
    piwheels.intercept = hold_back
    piwheels.wheel("lib", "2.0", ABI3, files={"lib/_native.abi3.so": elf("v7-neon")})
    files = {"lib/_native.abi3.so": elf("v6"), "lib/__init__.py": "import tkinter"}
    piwheels.wheel("lib", "1.0", ABI3, files=files)
    return processes


def assert_inspected(plan):
    assert str(plan.packages[0].version) == "1.0"
    assert "ARMv7 code" in plan.warnings[0].message
    assert "python3-tk" in plan.apt


def test_the_reader_spares_this_process_the_reading_and_ends(make_session, readers, monkeypatch):
    def refuse(*arguments):
        raise AssertionError("the main process read a wheel")

    monkeypatch.setattr(contents, "read_binary", refuse)
    monkeypatch.setattr("wheelhook.imports.reading.read_imports", refuse)
    assert_inspected(make_session(ZERO).resolve("lib"))
    assert [process.returncode for process in readers] == [-9]


def test_the_reader_ignores_poetrys_own_packaging(make_session, readers, monkeypatch, tmp_path):
    vendored = tmp_path / "poetry/core/_vendor"
    write(vendored / "packaging/__init__.py", "raise ImportError")
    monkeypatch.syspath_prepend(vendored)
    assert_inspected(make_session(ZERO).resolve("lib"))
    assert [process.returncode for process in readers] == [-9]


@pytest.mark.parametrize("script", ["1 / 0", "print(end='.')"])
def test_a_reader_that_fails_is_done_without(make_session, readers, monkeypatch, script):
    monkeypatch.setattr("wheelhook.planner.reader._SCRIPT", script)
    assert_inspected(make_session(ZERO).resolve("lib"))
    assert len(readers) == 1


def test_a_damaged_member_gets_the_usual_error(make_session, piwheels, readers):
    built = build_wheel("bad", files={"bad/__init__.py": "import os"})
    start = built.data.index(b"bad/__init__.py") + len("bad/__init__.py")
    damaged = built.data[:start] + bytes(4) + built.data[start + 4 :]
    piwheels.add(replace(built, data=damaged))
    with pytest.raises(VerificationError, match=r"bad-1\.0-py3-none-any\.whl is refused"):
        make_session(ZERO).resolve("bad")
    assert len(readers) == 1


@pytest.mark.parametrize(("wheels", "expected"), [(3, 0), (20, 1)])
def test_only_many_wheels_are_worth_a_reader(make_session, piwheels, monkeypatch, wheels, expected):
    started, start = [], Reader.__init__
    monkeypatch.setattr(Reader, "__init__", lambda *arguments: started.append(start(*arguments)))
    monkeypatch.setattr(pipeline, "affordable_workers", lambda bytes_each: 2)
    names = [f"lib{number}" for number in range(wheels)]
    for name in names:
        piwheels.wheel(name)
    assert len(make_session().resolve(names).packages) == wheels
    assert len(started) == expected


@pytest.mark.parametrize("setting", ["offline", "refresh"])
def test_a_run_whose_wheels_are_cached_starts_no_reader(make_session, readers, setting):
    make_session(ZERO).resolve("lib")
    with mock.patch.object(Reader, "__init__", side_effect=OSError) as start:
        assert_inspected(make_session(ZERO, **{setting: True}).resolve("lib"))
    assert not start.called
