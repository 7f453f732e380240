"""uv's project commands, which run in an overlay so that uv.lock never names the gateway."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import BIN, attempt, installed, run, write

from wheelhook.testing import build_wheel

pytestmark = pytest.mark.usefixtures("indexes")
GATEWAY = re.compile(r"wheelhook-\w+/")
BACKEND = """
import shutil
def build_editable(folder, *arguments, **options):
    shutil.copy({wheel!r}, folder)
    return {wheel!r}
build_wheel = build_editable
"""


def project(folder, name, dependencies=(), more=""):
    """An installable project, whose wheel points back at its folder."""
    wheel = build_wheel(name, "1", requires=dependencies, marker="local").save(folder)
    write(f"{folder}/backend.py", BACKEND.format(wheel=wheel.name))
    text = f"""
[project]
name = "{name}"
version = "1"
requires-python = ">=3.11"
dependencies = {list(dependencies)}
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
{more}"""
    return write(f"{folder}/pyproject.toml", text)


def uv(*arguments, **variables):
    return run("wheelhook", "uv", *arguments, **variables)


def origins(venv):
    return sorted(path.read_text() for path in Path(venv).rglob("direct_url.json"))


@pytest.mark.rest
def test_the_lock_never_names_the_gateway_while_uv_runs(pypi, tmp_path):
    pypi.wheel("lib")
    pypi.wheel("other")
    lock, seen = tmp_path / "app/uv.lock", []
    pypi.intercept = lambda request: seen.append(lock.read_text() if lock.exists() else "")
    project("app", "app", ["lib"])
    uv("sync", "--project", "app")
    uv("add", "other", "--directory", tmp_path / "app", "--refresh")
    assert any(seen)
    assert not GATEWAY.search("".join(seen) + lock.read_text())
    assert installed("app/.venv").keys() == {"app", "lib", "other"}
    uv("remove", "other", "--project", "app")
    assert installed("app/.venv").keys() == {"app", "lib"}


@pytest.mark.rest
def test_a_killed_first_sync_leaves_no_gateway_behind(pypi, tmp_path):
    pypi.wheel("lib")
    project(".", "app", ["lib"])
    script = f'#!/bin/sh\n{BIN}/uv "$@"\ncase "$*" in *--help*) ;; *) kill -9 $PPID; esac\n'
    write("fake/uv", script).chmod(0o755)
    path = f"{tmp_path}/fake:{os.environ['PATH']}"
    assert attempt("wheelhook", "uv", "sync", PATH=path, TMPDIR=tmp_path).returncode == -9
    assert not Path("uv.lock").exists()
    uv("sync")
    run("uv", "sync", "--locked", UV_DEFAULT_INDEX=pypi.simple)


@pytest.mark.rest
@pytest.mark.parametrize("command", [["run", "true"], ["add", "lib"], ["export"]])
def test_the_choice_of_certificates_holds_for_every_run_of_uv(pypi, tmp_path, command):
    pypi.wheel("lib")
    project(".", "app", ["lib"])
    write("logged/uv", f'#!/bin/sh\necho "$*" >> {tmp_path}/log\nexec {BIN}/uv "$@"\n').chmod(0o755)
    uv("--tls-ca-store", "system", *command, PATH=f"{tmp_path}/logged:{os.environ['PATH']}")
    lines = Path("log").read_text().splitlines()
    # uv's help and its stored logins are on the disk.
    runs = [line for line in lines if "--help" not in line and not line.startswith("auth helper")]
    assert len(runs) > 1
    assert [line for line in runs if "--tls-ca-store system" not in line] == []


def test_a_lock_that_names_a_dead_gateway_is_mended(pypi):
    wheel = pypi.wheel("lib")
    project(".", "app", ["lib"])
    uv("lock")
    sound, dead = Path("uv.lock").read_text(), "http://127.0.0.1:9/wheelhook-0123abcd"
    text = sound.replace(f"{pypi.simple}/lib/", f"{dead}/files/lib/{wheel.sha256}/")
    write("uv.lock", text.replace(pypi.simple, f"{dead}/simple"))
    pypi.wheel("lib", "2.0")
    uv("sync")
    assert Path("uv.lock").read_text() == sound


def test_the_backup_of_a_killed_earlier_release_is_restored(pypi):
    pypi.wheel("lib")
    project(".", "app", ["lib"])
    uv("lock")
    sound = Path("uv.lock").rename(".uv.lock.wheelhook-backup").read_text()
    write("uv.lock", 'registry = "http://127.0.0.1:9/wheelhook-0123abcd/simple"')
    uv("sync", "--frozen")
    assert Path("uv.lock").read_text() == sound


def test_two_services_may_start_at_once(pypi):
    pypi.wheel("lib", scripts=["serve"])
    project(".", "app", ["lib"])
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: uv("run", "serve"), range(3))) == ["lib 1.0\n"] * 3


@pytest.mark.rest
def test_a_workspace_with_path_sources_gets_what_plain_uv_gives(pypi, tmp_path, monkeypatch):
    pypi.wheel("lib")
    pypi.wheel("tool")
    project("beside", "beside", ["lib"])
    project("far", "far")
    sources = f"""
[tool.uv.workspace]
members = ["packages/*"]
[tool.uv.sources]
beside = {{ path = "../beside", editable = true }}
far = {{ path = "{tmp_path}/far" }}
member = {{ workspace = true }}
"""
    project("app", "app", ["beside", "far", "member"], sources)
    member = project("app/packages/member", "member").absolute()
    monkeypatch.chdir(member.parent)
    uv("add", "tool", "--optional", "extra")
    assert "tool>=1.0" in member.read_text()
    assert installed("../../.venv").keys() == {"member", "tool"}
    monkeypatch.chdir(tmp_path / "app")
    uv("sync")
    ours = Path("uv.lock").rename("ours.lock").read_text()
    run("uv", "sync", UV_DEFAULT_INDEX=pypi.simple, UV_PROJECT_ENVIRONMENT="plain")
    assert installed(".venv") == installed("plain")
    assert origins(".venv") == origins("plain")
    files = re.compile(r"(?m)^    \{ url = .*$")  # the gateway adds sizes and dates
    assert files.sub("", ours) == files.sub("", Path("uv.lock").read_text())


def test_a_path_that_is_added_is_saved_as_plain_uv_saves_it(pypi, tmp_path):
    project("far", "far")
    project("near", "near")
    for folder, command in ("ours", ["wheelhook", "uv"]), ("plain", ["uv"]):
        project(folder, "app")
        arguments = ["add", "--directory", folder, "../near", tmp_path / "far"]
        run(*command, *arguments, UV_DEFAULT_INDEX=pypi.simple)
    sources = [
        Path(one, "pyproject.toml").read_text().partition("[tool.uv.sources]")[2]
        for one in ("ours", "plain")
    ]
    assert "near" in sources[0]
    assert sources[0].partition("[[")[0].strip() == sources[1].partition("[[")[0].strip()


def test_export_and_scripts(pypi):
    pypi.wheel("lib")
    project(".", "app", ["lib"])
    uv("export", "-o", "out.txt")
    assert "lib==1.0" in Path("out.txt").read_text()
    write("tool.py", "# /// script\n# dependencies = []\n# ///\nimport lib; lib.main()")
    uv("lock", "--script", "tool.py")
    uv("add", "--script", "tool.py", "lib")
    assert uv("run", "tool.py") == "lib 1.0\n"
    assert not GATEWAY.search(Path("tool.py").read_text() + Path("tool.py.lock").read_text())
