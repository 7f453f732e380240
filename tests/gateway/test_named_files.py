"""The policy holds for files that no index lists: those named to pip or uv, and a venv's pip."""

import io
import os
import tarfile
from pathlib import Path

import pytest
from support import attempt, elf, installed, run, write

from wheelhook.testing import build_sdist, build_wheel

pytestmark = pytest.mark.usefixtures("indexes")
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {}\n'
PLUGIN = """from wheelhook import Cause, Verdict, hookimpl
@hookimpl
def wheelhook_judge(file):
    if file.name not in ("good", "carrier"):
        return Verdict.reject("allow-list", "it is not on our list", cause=Cause.FORBIDDEN)
"""


@pytest.fixture
def allow_list(monkeypatch):
    write("plugins/allow_list.py", PLUGIN)
    write("plugins/allow_list-1.0.dist-info/METADATA", "Name: allow-list\nVersion: 1.0\n")
    write("plugins/allow_list-1.0.dist-info/entry_points.txt", "[wheelhook]\nlisted = allow_list")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("plugins"))


def words_for(form, name, pypi):
    """Words for `pip install` that name the package without asking an index."""
    wheel = pypi.wheel(name)
    url = f"{pypi.simple.rstrip('/')}/{name}/{wheel.filename}"
    if form == "folder":
        with tarfile.open(fileobj=io.BytesIO(build_sdist(name, "1.0").data)) as archive:
            archive.extractall("code", filter="data")
        return [f"code/{name}-1.0"]
    if form == "lock":
        head = (
            f'lock-version="1.0"\ncreated-by="test"\n[[packages]]\nname="{name}"\nversion="1.0"\n'
        )
        files = f'wheels=[{{url="{url}", hashes.sha256="{wheel.sha256}"}}]\n'
        return ["-r", write("pylock.toml", head + files)]
    if form == "dependency":
        return [build_wheel("carrier", requires=[f"{name} @ {url}"]).save(name)]
    return {
        "path": [wheel.save(".").name],
        "url": [url],
        "file": ["-r", write("r.txt", f"{name} @ {url}")],
    }[form]


@pytest.mark.matrix(step=5)
@pytest.mark.usefixtures("allow_list")
@pytest.mark.parametrize("form", ["path", "url", "file", "folder", "lock", "dependency"])
@pytest.mark.parametrize("installer", ["pip", "uv pip"])
def test_a_plugin_judges_what_an_installer_is_given(installer, form, pypi, site):
    install = ["wheelhook", *installer.split(), "install", "--target", site]
    assert "not on our list" in attempt(*install, *words_for(form, "bad", pypi)).stderr
    assert installed(site) == {}
    run(*install, *words_for(form, "good", pypi))
    assert "good" in installed(site)


@pytest.mark.matrix(step=4)
@pytest.mark.usefixtures("allow_list")
@pytest.mark.parametrize(
    "command", ["sync", "sync --frozen", "tool run ./WHEEL", "run --no-project --with WHEEL true"]
)
def test_a_plugin_judges_the_paths_of_uvs_other_commands(command):
    wheel = build_wheel("bad", scripts=["bad"]).save(".").name
    sources = f'[tool.uv.sources]\nbad = {{ path = "{wheel}" }}\n'
    write("pyproject.toml", PROJECT.format(["bad"]) + sources)
    run("uv", "lock", "--offline")
    done = attempt("wheelhook", "uv", *command.replace("WHEEL", wheel).split())
    assert "not on our list" in done.stderr and installed(".venv") == {}


def test_a_named_wheel_with_another_cpus_code_is_refused(site):
    native = f"py3-none-linux_{os.uname().machine}"
    wheel = build_wheel("lib", tag=native, files={"lib/_native.abi3.so": elf("v6")}).save(".")
    done = attempt("wheelhook", "uv", "pip", "install", "--target", site, wheel)
    assert done.returncode == 1 and installed(site) == {}


@pytest.mark.parametrize("policy", ["plugin", "constraint", "hashes"])
def test_a_new_venv_does_without_a_pip_that_policy_forbids(policy, pypi, request, monkeypatch):
    write("r.txt", f"good==1.0 --hash=sha256:{pypi.wheel('good').sha256}")
    if policy == "plugin":
        request.getfixturevalue("allow_list")
    elif policy == "constraint":
        monkeypatch.setenv("WHEELHOOK_CONSTRAINT", str(write("limits.txt", "pip>=999")))
    else:
        monkeypatch.setenv("WHEELHOOK_REQUIRE_HASHES", "1")
    assert "the venv has no pip" in attempt("wheelhook", "install", "--venv", "-r", "r.txt").stderr
    assert installed(".venv") == {"good": "1.0 pypi"} and not Path(".venv/bin/pip").exists()
    run("wheelhook", "check")


@pytest.mark.usefixtures("allow_list")
def test_a_plugin_judges_the_path_that_a_script_installs(site):
    script = ["wheelhook", "run", "--", "sh", "-c", f"uv pip install --target {site} $0"]
    assert "not on our list" in attempt(*script, build_wheel("bad").save(".")).stderr
    run(*script, build_wheel("good").save("."))
    assert list(installed(site)) == ["good"]


@pytest.mark.usefixtures("allow_list")
def test_a_frozen_project_is_not_itself_held_to_the_plugin(pypi):
    pypi.wheel("good")
    write("pyproject.toml", PROJECT.format(["good"]))
    run("wheelhook", "uv", "lock")
    run("wheelhook", "uv", "sync", "--frozen")
    assert installed(".venv") == {"good": "1.0 pypi"}
