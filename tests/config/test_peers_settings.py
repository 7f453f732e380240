"""Each setting of pip's and uv's is followed, known not to matter, or named."""

import itertools

import pytest
from support import BIN, installed, run, write

from wheelhook.formats.peers import HANDLINGS, listed

INSTALL = "install", "lib", "--target", "site"


@pytest.fixture(autouse=True)
def lib(pypi, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    pypi.wheel("lib")


@pytest.mark.parametrize("table", ["pip", "uv", "uv-index"])
def test_no_name_is_sorted_twice(table):
    for one, other in itertools.combinations(HANDLINGS, 2):
        assert not listed(table, one) & listed(table, other)


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("pip.conf", "[install]\nnovelty = 0", "novelty"),
        ("pip.conf", "[global]\nonly-final = :all:", "only-final"),
        ("pip.conf", "[install]\ntarget = /elsewhere", "target"),
        (
            "pyproject.toml",
            '[tool.uv]\noverride-dependencies = [{package = {name = "a"}, dependencies = ["b"]}]',
            "scoped-override-dependencies",
        ),
        ("uv.toml", '\nresolution = "lowest"', "resolution"),
        ("uv.toml", "[pip]\nnovelty = false", "novelty"),
        ("pyproject.toml", "[tool.uv]\nnovelty = 1", "novelty"),
        (
            "uv.toml",
            '[[index]]\nnovelty = 1\nurl = "http://127.0.0.1:9"\nexplicit = true',
            "novelty",
        ),
    ],
)
def test_a_setting_is_refused_by_name_until_it_is_declared_harmless(cli, file, text, name):
    write(file, text)
    said = " ".join(cli(*INSTALL, status=2).err.split())
    assert f"{file}:2 sets" in said and f'harmless-setting = ["{name}"]' in said
    write("wheelhook.toml", f'harmless-setting = ["{name}"]')
    assert name not in cli(*INSTALL).err


def test_a_variable_is_refused_too_but_does_not_stop_an_uninstall(cli, monkeypatch):
    cli(*INSTALL)
    monkeypatch.setenv("UV_RESOLUTION", "lowest")
    assert "$UV_RESOLUTION sets" in cli(*INSTALL, status=2).err
    cli("uninstall", "lib", "--target", "site")


def test_ordinary_configuration_raises_no_alarm(cli, piwheels, monkeypatch):
    ordinary = "break-system-packages = true\nformat = columns\nprefer-binary = 1\nno-deps = no"
    write("pip.conf", f"[global]\nextra-index-url={piwheels.simple}\n{ordinary}\n[list]\nnovel = 1")
    write("uv.toml", 'resolution = "highest"\nno-sources = false\nlink-mode = "copy"')
    for name in "PIP_VERSION", "PIP_ROOT_USER_ACTION", "UV_THREADPOOL_SIZE", "UV_COMPILE_BYTECODE":
        monkeypatch.setenv(name, "1")
    assert "wheelhook does not" not in cli(*INSTALL).err


def test_uv_applies_its_own_settings_and_a_lock_has_applied_them(cli, pypi):
    pypi.wheel("lib", "2.0")
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["lib>=1"]\n'
    write("pyproject.toml", project + '[tool.uv]\nresolution = "lowest"')
    run(BIN / "wheelhook", "uv", "lock")
    cli("install", "-r", "uv.lock", "--target", "site")
    assert installed("site") == {"lib": "1.0 pypi"}


def test_uvs_leave_for_pre_releases_is_followed(cli, pypi):
    pypi.wheel("lib", "2.0a1")
    write("uv.toml", 'prerelease = "allow"')
    cli(*INSTALL)
    assert installed("site") == {"lib": "2.0a1 pypi"}
