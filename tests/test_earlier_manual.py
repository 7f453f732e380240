"""What an earlier manual showed still works. Its hooks are in plugins/test_hook_pages.py."""

import runpy
import shlex
import shutil
import sys
from types import SimpleNamespace

import pytest
from command_line import parse
from support import (
    EARLIER_MANUAL,
    ZERO,
    attempt,
    command_names,
    demand_login,
    installed,
    run,
    write,
)

from wheelhook import NoFitError, WheelhookError

EXAMPLES = EARLIER_MANUAL / "examples"


def lines_of(name):
    lines = (EARLIER_MANUAL / name).read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def example_plugin(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


def test_every_command_is_still_there():
    assert set(lines_of("command-names.txt")) <= set(command_names())


@pytest.mark.parametrize(
    "line", [line for line in lines_of("commands.txt") if "--help" not in line]
)
def test_a_command_line_is_accepted(line):
    assert parse(*shlex.split(line)[1:])


@pytest.mark.parametrize("flag", lines_of("install-flags.txt"))
def test_install_takes_a_flag_and_does_not_just_drop_it(flag):
    assert parse("install", *shlex.split(flag), "lib") != parse("install", "lib")


@pytest.mark.parametrize(
    ("name", "folder", "expected"),
    [
        ("session", "libs", {"flask": "3.0 pypi"}),
        ("saved_plans", "app", {"flask": "3.0 pypi"}),
        ("environments", "rootfs/opt/app", {"flask": "3.0 pypi"}),
        ("judging", ".", {}),
        ("errors", "libs", {}),
    ],
)
def test_a_program_of_the_api_page_runs(indexes, pypi, name, folder, expected):
    pypi.wheel("flask", "3.0", scripts=["flask"])
    run(sys.executable, shutil.copy(EARLIER_MANUAL / f"api/{name}.py", "sample.py"))
    assert installed(folder) == expected


def test_the_first_plugin_decides_and_passes_its_own_test(indexes, pypi):
    shutil.copytree(EARLIER_MANUAL / "first-plugin", ".", dirs_exist_ok=True)
    assert "1 passed" in run("pytest", "-q", "blocklist")
    write("blocklist/blocklist-1.0.dist-info/METADATA", "Name: blocklist\nVersion: 1.0\n")
    write(
        "blocklist/blocklist-1.0.dist-info/entry_points.txt", "[wheelhook]\nblocklist = blocklist"
    )
    pypi.wheel("six", "1.16.0")
    pypi.wheel("six", "1.17.0")
    done = attempt("wheelhook", "install", "six<1.18", "--target", "site", PYTHONPATH="blocklist")
    assert installed("site") == {"six": "1.16.0 pypi"} and "on our blocklist" in done.stderr


def test_a_script_lists_its_own_requirements(cli, pypi):
    pypi.wheel("gpiozero")
    cli("install", "--venv", "-r", shutil.copy(EARLIER_MANUAL / "blink.py", "."))
    assert installed(".venv") == {"gpiozero": "1.0 pypi"}


def test_the_image_installer_fills_an_image(indexes, piwheels):
    piwheels.wheel("app", scripts=["app"], apt=["libgomp1"])
    said = run(sys.executable, EXAMPLES / "provision_image.py", "mnt", ZERO, "app")
    assert "sudo apt install libgomp1" in said
    assert installed("mnt/opt/app/lib/python3.11/site-packages") == {"app": "1.0 piwheels"}


def test_the_licence_policy_passes_over_a_licence(make_session, pypi, site):
    for version, licence in ("1.0", "GPL-3.0-only OR ISC"), ("2.0", "ISC AND SSPL-1.0"):
        pypi.wheel("lib", version, headers=[f"License-Expression: {licence}"])
    plugins = [example_plugin("licence_policy.py")]
    make_session(plugins=plugins, plugin={"licence-policy": {"allow": ["ISC"]}}).install("lib")
    assert installed(site) == {"lib": "1.0 pypi"}


def test_the_recipe_in_a_configuration_file_applies(make_session, pypi):
    shutil.copy(EARLIER_MANUAL / "config/recipes.toml", "wheelhook.toml")
    for name in "my-sensor", "smbus2", "gpiod":
        pypi.wheel(name, "2.0")
    plan = make_session("pi5:bookworm-64", read_config=True).resolve("my-sensor")
    assert {package.name for package in plan.packages} == {"my-sensor", "smbus2", "gpiod"}
    assert plan.apt == ("i2c-tools",)


def test_the_archive_in_a_configuration_file_is_read(make_session):
    shutil.copy(EARLIER_MANUAL / "config/archives.toml", "wheelhook.toml")
    keyring = write("raspberrypi-archive-keyring.gpg", "").absolute()
    archive = make_session(read_config=True).settings.apt_archive["raspberrypi"]
    assert (archive.url, archive.keyring) == ("http://archive.raspberrypi.com/debian", keyring)
    assert (archive.suite, archive.components) == ("bookworm", ("main",))


def test_the_policy_in_a_configuration_file_holds(cli, pypi, make_session):
    shutil.copy(EARLIER_MANUAL / "config/policy.toml", "wheelhook.toml")
    wheel = pypi.wheel("lib")
    pypi.wheel("stranger")
    write("constraints.txt", f"lib==1.0 --hash=sha256:{wheel.sha256}")
    assert "allow-list" in cli("install", "lib", "--dry-run", status=2).err
    session = make_session(read_config=True, plugins=[type("Plugin", (), {"name": "allow-list"})()])
    assert session.settings.exclude_newer is not None
    assert session.resolve("lib").packages[0].file.sha256 == wheel.sha256
    with pytest.raises(WheelhookError, match="hash"):
        session.resolve("stranger")


def test_the_company_index_logs_in_and_keeps_strangers_out(
    make_session, make_index, pypi, site, monkeypatch
):
    private = make_index("private")
    demand_login(private, "Bearer abc")
    monkeypatch.setenv("COMPANY_INDEX_TOKEN", "abc")
    private.wheel("app", requires=["lib"])
    for name in "app", "lib", "stranger":
        pypi.wheel(name, "9.0")
    own = {"company-index": {"url": private.simple, "allow": ["lib"]}}
    session = make_session(plugins=[example_plugin("company_index.py")], plugin=own)
    session.install("app")
    assert installed(site) == {"app": "1.0 private", "lib": "9.0 pypi"}
    with pytest.raises(NoFitError, match="allow-list"):
        session.install("stranger")


def test_the_warnings_remedy_cures_a_build(make_session, pypi):
    is_quiet = "'-w' in os.environ.get('CPPFLAGS', '').split()"
    failure = "a.c:1:1: error: unused variable [-Werror=unused-variable]"
    pypi.sdist("strict", before=f"import os, sys; {is_quiet} or sys.exit({failure!r})")
    session = make_session(None, plugins=[example_plugin("warnings_remedy.py")], build=["strict"])
    (package,) = session.install("strict").packages
    assert package.built["remedies"] == ["the compiler's warnings turned off"]


def test_the_updater_plans_applies_undoes_and_reports(cli, pypi, python):
    updater, venv = [sys.executable, EXAMPLES / "updater.py"], python.parent.parent
    pypi.wheel("app", scripts=["app"])
    cli("install", "app", "--python", python)
    pypi.wheel("app", "2.0", scripts=["app"])
    pypi.wheel("app", "3.0", requires=["absent"])
    planned = run(*updater, "plan", venv, "plan.json", "app==2.0").splitlines()
    assert {"app: download 100%", "would install app 2.0"} <= set(planned)
    assert attempt(*updater, "apply", venv, "plan.json", "false").returncode == 10
    assert installed(venv) == {"app": "1.0 pypi"}
    assert "updated" in run(*updater, "apply", venv, "plan.json", venv / "bin/app")
    assert installed(venv) == {"app": "2.0 pypi"}
    assert "blocked by absent, for app" in attempt(*updater, "plan", venv, "x", "app==3.0").stdout


@pytest.mark.parametrize(
    "line",
    [
        "install --no-compile --no-deps --dry-run --upgrade --reinstall lib --upgrade-package lib",
        "install -r pyproject.toml --extra camera --group dev",
        "lock lib --upgrade --upgrade-package lib",
        "uninstall --unneeded",
    ],
)
def test_the_flags_that_the_prose_named_are_accepted(line):
    assert parse(*line.split())
