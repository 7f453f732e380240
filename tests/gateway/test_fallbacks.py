"""Behind pip and uv, a stale version stops the command too."""

import shlex
from pathlib import Path

import pytest
from support import attempt, installed, run, write

pytestmark = pytest.mark.usefixtures("indexes", "stock")
INSTALLERS = pytest.mark.parametrize("installer", [["pip"], ["uv", "pip"]], ids=["pip", "uv"])
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {}\n'


@pytest.fixture
def stock(pypi):
    for name, version, day in ("display", "1.0", "2020-03-01"), ("pins", "0.0.0.2", "2020-11-13"):
        pypi.wheel(name, version)
        pypi.release(name, version, released=f"{day} 00:00:00")
    pypi.wheel("display", "2.6", requires=["bus"])
    pypi.sdist("bus", "3.8")
    pypi.sdist("pins", "0.2.2")


@pytest.mark.matrix(step=7)
@INSTALLERS
@pytest.mark.parametrize(("name", "blocker"), [("display", "bus"), ("pins", "pins")])
def test_the_installer_is_stopped_with_a_command_that_works(installer, name, blocker, site):
    done = attempt("wheelhook", *installer, "install", "--target", site, name)
    assert done.returncode != 0
    assert installed(site) == {}
    typed = f"wheelhook {shlex.join(installer)} install --target {site} {name}"
    command = f"WHEELHOOK_BUILD={blocker} {typed}"
    assert f"  {command}\n" in done.stderr
    run("sh", "-c", command)
    assert installed(site)[blocker].endswith("built")


@INSTALLERS
def test_an_old_version_that_is_asked_for_is_not_hidden(installer, pypi, site):
    pypi.wheel("app", requires=["pins<0.1"])
    done = attempt("wheelhook", *installer, "install", "--target", site, "display<2", "app")
    assert installed(site) == {"app": "1.0 pypi", "display": "1.0 pypi", "pins": "0.0.0.2 pypi"}
    assert "wheelhook:" not in done.stderr


def test_a_local_projects_dependencies_count_as_asked_for(site):
    for bound, is_stopped in ("", True), ("<2", False):
        write("app/pyproject.toml", PROJECT.format([f"display{bound}"]))
        done = attempt("wheelhook", "uv", "pip", "compile", "-", stdin="./app")
        assert ("bus 3.8" in done.stderr) is is_stopped
    assert "display==1.0" in done.stdout


@pytest.mark.matrix(step=3)
@pytest.mark.parametrize("pip", ["pip", "python -m pip", "uv pip"])
@pytest.mark.parametrize(("name", "blocker"), [("display", "bus"), ("pins", "pins")])
def test_a_script_is_stopped_too_unless_it_pins_the_version(pip, name, blocker, site):
    script = ["wheelhook", "run", "--", "sh", "-c", f'{pip} install --target {site} "$@"', "sh"]
    done = attempt(*script, name)
    assert done.returncode and installed(site) == {}
    assert done.stderr.count(f"wheelhook run --build {blocker} --") == 1
    run(*script, "display==1.0", "pins==0.0.0.2")
    assert installed(site) == {"display": "1.0 pypi", "pins": "0.0.0.2 pypi"}


def test_requirements_that_only_the_installer_reads_get_no_stale_version(site):
    write("pyproject.toml", PROJECT.format([]) + '[dependency-groups]\ndev = ["pins"]\n')
    done = attempt("wheelhook", "uv", "pip", "install", "--target", site, "--group", "dev")
    assert "WHEELHOOK_BUILD=pins" in done.stderr and installed(site) == {}


@pytest.mark.rest
def test_a_uv_project_stops_unless_the_version_is_locked():
    write("pyproject.toml", PROJECT.format(["pins"]))
    assert "WHEELHOOK_BUILD=pins wheelhook uv lock" in attempt("wheelhook", "uv", "lock").stderr
    assert not Path("uv.lock").exists()
    run("wheelhook", "uv", "lock", WHEELHOOK_MAX_FALLBACK="any")
    run("wheelhook", "uv", "sync")
    assert installed(".venv") == {"pins": "0.0.0.2 pypi"}


def test_a_script_gets_an_old_version_that_a_bound_calls_for(pypi, site):
    pypi.wheel("app", requires=["pins<0.1"])
    run("wheelhook", "run", "--", "sh", "-c", f"uv pip install --target {site} app 'display<2'")
    assert installed(site) == {"app": "1.0 pypi", "display": "1.0 pypi", "pins": "0.0.0.2 pypi"}
