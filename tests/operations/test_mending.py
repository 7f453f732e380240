"""`check --fix`, and making a venv where there is none."""

import contextlib
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PI4, V6, V7, ZERO, installed, packages_in, run, site_of, write

HARMS = {
    "an emptied module": ["lib/__init__.py"],
    "an emptied RECORD": ["lib-1.0.dist-info/RECORD"],
    "an emptied METADATA": ["lib-1.0.dist-info/METADATA"],
    "everything emptied": ["lib/*.py", "lib-1.0.dist-info/*"],
}


@pytest.fixture
def venv(cli, pypi, python, monkeypatch):
    """An active venv with app and lib 1.0, though there is a lib 2.0. Returns its packages."""
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    pypi.wheel("app", requires=["lib"], scripts=["app"])
    pypi.wheel("lib")
    cli("install", "app<2")
    pypi.wheel("lib", "2.0")
    return site_of(python)


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize("harm", HARMS)
def test_what_a_power_cut_took_comes_back_at_the_same_version(cli, venv, harm, is_removed):
    for path in [path for pattern in HARMS[harm] for path in venv.glob(pattern)]:
        if is_removed:
            path.unlink()
        else:
            path.write_bytes(b"")
    assert "lib: " in cli("check", status=1).out
    before = packages_in("venv")
    assert " + lib 1.0" in cli("check", "--fix", "--dry-run", status=1).out
    assert packages_in("venv") == before
    assert "Mended lib" in cli("check", "--fix").out
    assert run("venv/bin/python", "-c", "import lib; lib.main()") == "lib 1.0\n"
    assert "No problems" in cli("check", "--fix").out
    assert not list(venv.rglob("*saved*"))


def test_mending_needs_no_network_while_the_cache_has_the_wheel(cli, venv, pypi):
    (venv / "lib/__init__.py").unlink()
    pypi.requests.clear()
    cli("check", "--fix", "--offline")
    assert installed(venv)["lib"] == "1.0 pypi"


def test_a_missing_requirement_is_installed(cli, venv):
    cli("uninstall", "lib")
    repair = cli("check", "--fix", "--json").json
    assert (len(repair["found"]), repair["findings"]) == (1, [])
    assert installed(venv)["lib"] == "2.0 pypi"


def test_code_for_another_cpu_is_replaced(cli, piwheels, site):
    piwheels.wheel("lib", "2.0", V7)
    piwheels.wheel("lib", "1.0", V6)
    cli("install", "lib", "--target", site, "--device", PI4)
    cli("check", "--fix", "--target", site, "--device", ZERO)
    assert installed(site) == {"lib": "1.0 piwheels"}


def strand(site):
    """Leave the packages with an older Python, which is gone."""
    site.parent.rename("venv/lib/python3.9")
    for link in Path("venv/bin").glob("python*"):
        link.unlink()
        link.symlink_to("/nowhere/python3.9")


def test_a_stranded_venv_gets_the_same_packages_for_its_new_python(cli, venv):
    strand(venv)
    assert "check --fix" in cli("list", status=2).err
    assert "2 packages stayed with Python 3.9" in cli("check", status=1).out
    cli("check", "--fix")
    assert run("venv/bin/app") == "app 1.0\n"
    assert installed("venv/lib") == installed(venv) == {"app": "1.0 pypi", "lib": "1.0 pypi"}
    assert "requested as app<2" in cli("list").out
    cli("rollback", status=5)


def test_a_stranded_venv_stays_as_it_is_if_its_packages_cannot_be_had(cli, venv):
    strand(venv)
    shutil.rmtree("cache")
    before = packages_in("venv")
    cli("check", "--fix", "--offline", status=3)
    assert packages_in("venv") == before


def test_an_emptied_pyvenv_cfg_is_written_again(cli, venv):
    write("venv/pyvenv.cfg", "")
    cli("check", "--fix")
    assert run("venv/bin/app") == "app 1.0\n"


@pytest.mark.parametrize("is_a_pi", [False, True])
def test_a_flag_makes_the_venv(cli, pypi, monkeypatch, is_a_pi):
    monkeypatch.setattr("wheelhook.environment.location.is_raspberry_pi_os", lambda root: is_a_pi)
    pypi.wheel("lib", scripts=["tool"])
    assert "made " in cli("install", "--venv", "lib").err
    assert run(".venv/bin/tool") == "lib 1.0\n"
    assert ("site-packages = true" in Path(".venv/pyvenv.cfg").read_text()) == is_a_pi
    assert "made " not in cli("install", "--venv", "lib").err


def test_no_venv_is_made_for_another_device_or_a_dry_run(cli, pypi):
    pypi.wheel("lib")
    assert "--target" in cli("install", "--venv", "lib", "--device", ZERO, status=2).err
    cli("install", "--venv", "lib", "--dry-run")
    assert not os.path.exists(".venv")


@pytest.mark.usefixtures("indexes")
@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 2)])
def test_a_terminal_is_offered_the_venv(pypi, answer, status):
    pypi.wheel("lib")
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    command = [sys.executable, "-m", "wheelhook", "install", "lib"]
    done = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=120)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that it is closed and drained
        while True:
            shown += os.read(ours, 2**16)
    assert b"make a venv" in shown.partition(b"error")[0]
    assert done.returncode == status
    assert installed(".venv") == ({} if status else {"lib": "1.0 pypi"})
