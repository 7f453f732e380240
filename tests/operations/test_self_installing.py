"""Bundles that install themselves, as tools or into a venv at any path."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import attempt, installed, run, site_of, write

from wheelhook.formats.bundle import application_of
from wheelhook.testing import build_wheel

TOOLS = Path("home/.local/share/wheelhook/tools")


def application(edition, **options):
    code = {"app/__init__.py": f"def main(): print({edition!r})"}
    return f"./{build_wheel('app', scripts=['app'], files=code, **options).save('.').name}"


def says():
    return run(Path("home/.local/bin/app").absolute()).strip()


def test_a_bundled_tool_is_updated_within_a_version_and_rolled_back(cli, pypi):
    pypi.wheel("lib", scripts=["lib"])
    cli("bundle", application("one", requires=["lib"]), "-o", "first")
    assert "second/wheelhook.pyz tool install ./second" in (
        cli("bundle", application("two"), "-o", "second").out
    )
    cli("tool", "install", "./first", "--offline")
    cli("tool", "install", "second", "--offline")
    assert says() == "two" and not installed(TOOLS)
    cli("tool", "rollback", "app")
    assert says() == "one" and "lib" in installed(TOOLS)


@pytest.mark.parametrize("is_a_path", [True, False])
def test_a_bundled_tool_is_not_upgraded_to_a_public_namesake(cli, pypi, is_a_path):
    wheel = application("mine")
    Path("links").mkdir()
    shutil.copy(wheel, "links")
    cli("bundle", *([wheel] if is_a_path else ["app", "-f", "links"]), "-o", "bundle")
    cli("tool", "install", "./bundle")
    pypi.wheel("app", "9.0", scripts=["app"])
    cli("tool", "upgrade", "app", "--refresh")
    assert says() == "mine"


def test_without_a_record_the_application_is_the_one_that_nothing_requires(cli, pypi):
    pypi.wheel("another", scripts=["another"])
    pypi.wheel("app", scripts=["app"], requires=["another"])
    pypi.wheel("rival", scripts=["rival"])
    cli("bundle", "-r", write("one.txt", "another\napp"), "-o", "one")
    assert application_of("one") == "app"
    assert (
        "sync ./two --venv" in cli("bundle", "-r", write("two.txt", "app\nrival"), "-o", "two").out
    )
    assert "it could be app or rival" in cli("tool", "install", "./two", status=2).err
    cli("bundle", "rival", "-r", "two.txt", "-o", "two")
    assert application_of("two") == "rival"


@pytest.mark.parametrize("named", ["opt/app", "opt/app/bin/python", "env"])
def test_a_venv_is_made_at_any_path(cli, pypi, named):
    pypi.wheel("lib")
    for _ in range(2):
        cli("install", "lib", "--venv", "--python", named)
    assert "lib" in installed(site_of(Path(named.removesuffix("/bin/python"), "bin/python")))
    assert not Path(".venv").exists()


@pytest.mark.parametrize("named", ["python3.99", "3.99", "/usr/bin/python3.99"])
def test_a_missing_python_is_not_taken_for_a_new_venv(cli, named):
    assert "no Python " in cli("install", "lib", "--venv", "--python", named, status=2).err


@pytest.mark.rest
def test_the_bundles_wheelhook_installs_it_and_makes_the_same_file_again(cli):
    wheel = application("one")
    line = cli("bundle", wheel, "-o", "bundle").out.splitlines()[-1].split()
    assert "wheelhook.pyz tool install ." in Path("bundle/README.txt").read_text()
    bare = [sys.executable, "-S"]  # which sees no installed package
    run(*bare, *line[1:])
    assert says() == "one"
    names = zipfile.ZipFile("bundle/wheelhook.pyz").namelist()
    assert not [name for name in names if name.endswith(".so")]
    assert any(re.match(r"click-.*/LICENSE", name) for name in names)
    assert any(name.endswith(f"{sys.implementation.cache_tag}.pyc") for name in names)
    done = attempt(*bare, line[1], "bundle", wheel, "-o", "again", "--no-cache-dir")
    assert done.returncode == 0, done.stderr
    assert Path("again/wheelhook.pyz").read_bytes() == Path("bundle/wheelhook.pyz").read_bytes()
