"""A lock is read back whole, or refused."""

import shutil
from pathlib import Path

import pytest
from support import DATA, PI5, ZERO, installed, run, write

from wheelhook import InputError
from wheelhook.testing import build_wheel


@pytest.mark.parametrize("name", ["pylock.toml", "locked.txt"])
def test_a_lock_that_is_cut_at_any_line_removes_nothing(make_session, pypi, name):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    pypi.wheel("other")
    make_session([PI5, ZERO]).lock(["app", "other"], name)
    session = make_session(ZERO)
    session.sync(name)
    lines = Path(name).read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        try:
            plan = session.sync(write(f"cut/{name}", "".join(lines[:count])), dry_run=True)
        except InputError:
            continue
        assert not plan.removed, lines[count]


@pytest.mark.parametrize("verb", [["install", "-r"], ["sync"], ["lock", "-r"], ["bundle", "-r"]])
def test_every_verb_says_that_a_lock_is_cut_short(cli, pypi, verb):
    pypi.wheel("app")
    pypi.wheel("lib")
    cli("lock", "app", "lib", "-o", "locked.txt")
    write("locked.txt", Path("locked.txt").read_text().partition("lib==")[0])
    where = ["-o", "out"] if verb[0] in ("lock", "bundle") else ["--target", "out"]
    assert "locked.txt is cut short" in cli(*verb, "locked.txt", *where, status=2).err


def test_an_earlier_releases_lock_is_refused_if_cut_and_is_current_if_not(cli, pypi):
    shutil.copytree(DATA / "format-1/bundle", "old")
    write("old/pylock.toml", Path("old/pylock.toml").read_text().partition("[tool.wheelhook]")[0])
    assert "cut short" in cli("sync", "old", "--device", ZERO, "--target", "out", status=2).err

    pin = f"app==1.0 \\\n    --hash=sha256:{pypi.wheel('app').sha256}\n"
    header = f"# Locked by wheelhook (format 1) for {PI5}\n--index-url {pypi.simple}\n"
    cli("lock", "app", "--device", PI5, "-o", write("old.txt", header + pin), "--check")


@pytest.mark.matrix(step=3)
@pytest.mark.parametrize("folder", ["my wheels #1", "Pat's wheels", "a#b${HOME}"])
def test_a_folder_with_an_odd_name_is_read_back_by_every_installer(cli, python, folder):
    wheel = build_wheel("lib")
    write(f"{folder}/{wheel.filename}", wheel.data)
    cli("lock", "lib", "--find-links", folder, "-o", "locked.txt")
    cli("sync", "locked.txt", "--target", "ours")
    run("pip", "install", "-r", "locked.txt", "--target", "pips")
    run("uv", "pip", "install", "--python", python, "-r", "locked.txt", "--target", "uvs")
    assert installed("ours") == installed("pips") == installed("uvs") == {"lib": "1.0"}
