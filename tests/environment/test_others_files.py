"""Files that belong to another package, the venv, the user or another run."""

import os
import sys

import pytest
from support import attempt, installed, run, site_of, write

SHARED = "gpio/__init__.py"


@pytest.fixture
def rivals(pypi, monkeypatch):
    monkeypatch.setenv("WHEELHOOK_ALLOW_BROKEN", "1")
    for name in "first", "later":
        pypi.wheel(name, files={SHARED: f"print({name!r})"})


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("how", ["uninstall", "sync", "empty cache", "installed by pip"])
def test_a_shared_file_goes_back_to_the_package_that_stays(cli, rivals, pypi, python, how):
    for name in "first", "later":
        if how == "installed by pip":
            run("pip", "--python", python, "install", "-i", pypi.simple, name)
        else:
            cli("install", name, "--python", python)
    assert run(python, "-c", "import gpio") == "later\n"
    if how == "empty cache":
        cli("cache", "clean")
    if how == "sync":
        cli("sync", write("pins.txt", "first==1.0"), "--python", python)
    else:
        cli("uninstall", "later", "--python", python)
    assert run(python, "-c", "import gpio") == "first\n"
    cli("check", "--python", python)


def test_a_shared_file_that_cannot_be_restored_is_removed_and_named(cli, rivals, site):
    cli("install", "first", "--target", site)
    cli("install", "later", "--target", site)
    cli("cache", "clean")
    assert "--reinstall first" in cli("uninstall", "later", "--target", site, "--offline").err
    assert not (site / SHARED).exists()


def test_a_file_that_no_package_owns_is_kept(cli, pypi, site):
    pypi.wheel("lib", files={"config.py": "theirs", "same.py": "same"})
    write(site / "config.py", "mine").chmod(0o600)
    write(site / "config.py.wheelhook-saved", "older")
    write(site / "same.py", "same")
    assert "replaces config.py" in cli("install", "lib", "--target", site).err
    saved = {path.name: path.read_text() for path in site.glob("*saved*")}
    assert saved == {"config.py.wheelhook-saved": "older", "config.py.wheelhook-saved1": "mine"}
    assert (site / "config.py.wheelhook-saved1").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "options", [{"scripts": ["activate"]}, {"files": {"lib-1.0.data/data/lib64": ""}}]
)
def test_a_wheel_cannot_replace_the_venvs_own_files(cli, pypi, python, options):
    pypi.wheel("lib", **options)
    assert "environment's own" in cli("install", "lib", "--python", python, status=4).err
    cli("install", "lib", "--target", "plain")


def test_a_record_cannot_delete_the_venvs_own_files(cli, pypi, python):
    pypi.wheel("lib")
    cli("install", "lib", "--python", python)
    record = site_of(python) / "lib-1.0.dist-info/RECORD"
    write(record, record.read_text() + "../../../bin/activate,,\n../../../lib64,,\n")
    cli("uninstall", "lib", "--python", python)
    assert os.path.exists("venv/bin/activate")
    assert os.path.islink("venv/lib64")


@pytest.fixture
def developed(python, tmp_path):
    """A project of the user's, as `setup.py develop` leaves it."""
    write("mine/lib/__init__.py", "VERSION = '0.5'\nMARKER = 'mine'\n")
    write("mine/lib.egg-info/PKG-INFO", "Metadata-Version: 2.1\nName: lib\nVersion: 0.5\n")
    write(site_of(python) / "lib.egg-link", f"{tmp_path}/mine\n.")
    return write(site_of(python) / "easy-install.pth", f"{tmp_path}/mine\n/opt/another\n")


def test_an_egg_link_is_not_shadowed_by_its_namesake(cli, pypi, python, developed):
    pypi.wheel("lib")
    pypi.wheel("app", requires=["lib"])
    cli("install", "app", "--python", python)
    assert run(python, "-c", "import lib; print(lib.MARKER)") == "mine\n"
    cli("check", "--python", python)


def test_removing_an_egg_link_leaves_the_project(cli, python, developed):
    cli("uninstall", "lib", "--python", python)
    assert developed.read_text() == "/opt/another\n"
    assert attempt(python, "-c", "import lib").returncode == 1
    assert installed("mine") == {"lib": "0.5 mine"}


@pytest.mark.parametrize("umasks", [(0o077, 0o022), (0o022, 0o077)])
def test_each_install_has_its_own_umask(cli, pypi, tmp_path, umasks):
    pypi.wheel("lib", scripts=["tool"])
    for umask in umasks:
        before = os.umask(umask)
        try:
            cli("install", "lib", "--target", str(umask))
        finally:
            os.umask(before)
    for umask in umasks:
        modes = {path.stat().st_mode & 0o777 for path in (tmp_path / str(umask)).rglob("*")}
        assert modes == {0o666 & ~umask, 0o777 & ~umask}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("given_away", ["first", "cache"])
def test_root_installs_nothing_that_another_user_can_rewrite(cli, pypi, tmp_path, given_away):
    pypi.wheel("lib")
    cli("install", "lib", "--target", "first")
    run("chown", "-R", "12345", given_away)
    cli("install", "lib", "--target", "second")
    assert {path.stat().st_uid for path in (tmp_path / "second").rglob("*")} == {0}
    assert run(sys.executable, "-c", "import lib; lib.main()", PYTHONPATH="second") == "lib 1.0\n"
