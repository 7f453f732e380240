"""Applications in venvs of their own, scripts that name their requirements, and `show`."""

import errno
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import attempt, installed, make_venv, run, site_of, write

from wheelhook.testing import build_wheel

BIN = Path("home/.local/bin")
TOOLS = Path("home/.local/share/wheelhook/tools")


def commands():
    return sorted(path.name for path in BIN.glob("*"))


def test_a_tool_is_installed_upgraded_rolled_back_and_removed(cli, pypi):
    pypi.wheel("helper", scripts=["not-its-own"])
    pypi.wheel("Printer", "1.0", scripts=["print", "old"], requires=["helper"])
    assert "is not on your PATH" in cli("tool", "install", "Printer<3").err
    assert commands() == ["old", "print"] and attempt(BIN.absolute() / "print").returncode == 0
    for version in "2.0", "3.0":
        pypi.wheel("Printer", version, scripts=["print", "new"])
    cli("tool", "upgrade", "printer", "--refresh")
    (listed,) = cli("tool", "list", "--json").json["tools"]
    assert (listed["version"], listed["commands"]) == ("2.0", ["new", "print"])
    cli("tool", "rollback", "printer")
    assert commands() == ["old", "print"]
    cli("tool", "uninstall", "PRINTER")
    assert commands() == [] and list(TOOLS.iterdir()) == []


def test_a_tool_is_mended_like_any_venv(cli, pypi):
    pypi.wheel("printer", scripts=["print"])
    cli("tool", "install", "printer")
    next(TOOLS.rglob("printer/__init__.py")).unlink()
    cli("tool", "check", "printer", status=1)
    cli("tool", "check", "printer", "--fix")
    assert attempt(BIN.absolute() / "print").returncode == 0


def test_a_tool_takes_plugins_and_may_be_a_path(cli, pypi):
    pypi.wheel("plugin")
    wheel = build_wheel("printer", scripts=["print"]).save(".")
    cli("tool", "install", wheel.name)
    cli("tool", "install", f"./{wheel.name}", "--with", "plugin")
    assert "plugin" in installed(site_of(TOOLS / "printer/bin/python"))


def test_a_failed_install_leaves_nothing_and_its_suggestion_works(cli, pypi):
    pypi.sdist("gpio")
    pypi.wheel("printer", scripts=["print"], requires=["gpio"])
    said = cli("tool", "install", "printer", status=1).err
    assert "wheelhook tool install --build gpio printer" in said and list(TOOLS.iterdir()) == []
    cli("tool", "install", "--build", "gpio", "printer")
    assert commands() == ["print"]


def test_a_library_is_no_tool(cli, pypi):
    pypi.wheel("lib")
    assert "has no commands" in cli("tool", "install", "lib", status=1).err
    assert cli("tool", "list").out == "No tool is installed\n"


def test_another_programs_command_is_replaced_only_by_force(cli, pypi):
    pypi.wheel("printer", scripts=["print"])
    write(BIN / "print", "mine")
    assert "--force" in cli("tool", "install", "printer", status=5).err
    assert (BIN / "print").read_text() == "mine"
    cli("tool", "install", "printer", "--force")
    assert (BIN / "print").is_symlink()


@pytest.mark.rest
def test_one_tool_that_fails_to_upgrade_stops_no_other(cli, pypi):
    for name in "first", "second":
        pypi.wheel(name, scripts=[name])
        cli("tool", "install", name)
        newer = pypi.wheel(name, "2.0", scripts=[name])
        if name == "first":
            pypi.serve_instead(newer, b"altered")
    assert "+ second 2.0" in cli("tool", "upgrade", "--all", "--refresh", status=4).out


@pytest.mark.parametrize("name", ["absent", "..", "../tools"])
def test_only_an_installed_tool_can_be_uninstalled(cli, name):
    TOOLS.mkdir(parents=True)
    assert "is not installed" in cli("tool", "uninstall", name, status=2).err
    assert TOOLS.exists()


def test_a_new_venv_has_a_working_pip_and_passes_check(cli, pypi):
    pypi.wheel("lib")
    cli("install", "--venv", "lib")
    assert "lib" in run(Path(".venv/bin/pip").absolute(), "list")
    cli("check")
    cli("uninstall", "--unneeded", "lib")
    assert cli("list", "--freeze").out.startswith("pip==")


@pytest.mark.parametrize("move", [shutil.move, lambda old, new: shutil.copytree(old, new, True)])
def test_check_notices_a_moved_venv_and_mends_it(cli, pypi, move):
    pypi.wheel("printer", scripts=["print"])
    cli("install", "printer", "--python", make_venv("old place"))
    move("old place", "new")
    said = cli("check", "--python", "new", status=1).out
    assert "it was moved from" in said and "its command print still runs" in said
    cli("check", "--fix", "--python", "new")
    shutil.rmtree("old place", ignore_errors=True)
    assert attempt(Path("new/bin/print").absolute()).returncode == 0
    assert "old place" not in Path("new/bin/activate").read_text()


def test_a_named_wheel_takes_its_replacements_place_and_keeps_it(cli, pypi, site):
    pypi.wheel("rpi-lgpio")
    pypi.wheel("app", requires=["RPi.GPIO"])
    cli("install", "rpi-lgpio", "--target", site)
    cli("install", build_wheel("rpi-gpio", marker="mine").save("."), "--target", site)
    cli("install", "app", "--target", site)
    assert installed(site) == {"app": "1.0 pypi", "rpi_gpio": "1.0 mine"}


def test_show_gives_pips_fields_and_ours(cli, pypi, python):
    pypi.wheel("dep")
    wheel = pypi.wheel("printer", scripts=["print"], requires=["dep"])
    cli("install", "printer", "--python", python)
    lines = cli("show", "-f", "Printer", "dep", "--python", python).out.splitlines()
    expected = ["Name: printer", "Requires: dep", "Commands: print", "  printer/__init__.py", "---"]
    assert {*expected, "Required-by: printer", f"Installed-from: {wheel.filename}"} <= set(lines)
    assert "Did you mean printer" in cli("show", "printr", "--python", python, status=2).err


SCRIPT = """#!/usr/bin/env python3
# /// script
# requires-python = ">=3.9"
# dependencies = [
#   "lib<2",
# ]
#
# [tool.other]
# note = '''
# ///
# '''
# ///
raise SystemExit("it was run")
"""


@pytest.mark.parametrize("name", ["blink.py", "BLINK.PY", "blink"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_names_its_own_requirements(cli, pypi, site, name, encoding):
    for version in "1.0", "2.0":
        pypi.wheel("lib", version)
    write(name, SCRIPT.replace("\n", "\r\n").encode(encoding))
    cli("install", "-r", name, "--target", site)
    assert installed(site) == {"lib": "1.0 pypi"}


@pytest.mark.parametrize(
    ("old", "new", "words", "status"),
    [
        ("# /// script\n", "", "has no block", 2),
        ("# ///\n", "", "isn't closed", 2),
        ("raise", "\n# /// script\n# ///\n#", "more than one", 2),
        ("lib<2", "lib<<2", "blink.py:5", 2),
        (">=3.9", ">=4", "blink.py:3: it needs Python >=4", 1),
        (">=3.9", "new", "blink.py:3: write requires-python", 2),
        ("[tool.other]", "[[tool.uv.index]]", "needs a url", 2),
    ],
)
def test_a_faulty_script_is_told_where(cli, pypi, old, new, words, status):
    write("blink.py", SCRIPT.replace(old, new))
    assert words in cli("install", "-r", "blink.py", "--dry-run", status=status).err


@pytest.mark.parametrize("verb", [["upgrade"], ["install", "-U"]], ids=["upgrade", "install"])
@pytest.mark.parametrize("scripts", [["new", "taken"], []], ids=["one is taken", "none"])
def test_a_tool_whose_new_commands_cannot_be_linked_stays_as_it_was(cli, pypi, verb, scripts):
    pypi.wheel("printer", scripts=["print"])
    cli("tool", "install", "printer")
    write(BIN / "taken", "mine")
    pypi.wheel("printer", "2.0", scripts=scripts)
    cli("tool", *verb, "printer", "--refresh", status=5 if scripts else 1)
    assert commands() == ["print", "taken"] and (BIN / "taken").read_text() == "mine"
    assert run(BIN.absolute() / "print") == "printer 1.0\n"


def test_a_tool_whose_commit_fails_keeps_only_its_old_commands(cli, pypi, monkeypatch):
    def fill_the_disk(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    pypi.wheel("printer", scripts=["print"])
    cli("tool", "install", "printer")
    pypi.wheel("printer", "2.0", scripts=["new"])
    monkeypatch.setattr("wheelhook.environment.installation.Installation.commit", fill_the_disk)
    cli("tool", "upgrade", "printer", "--refresh", status=5)
    assert commands() == ["print"]


@pytest.mark.usefixtures("indexes")
def test_a_failing_install_of_a_tool_does_not_remove_anothers_work(pypi):
    pypi.wheel("printer", scripts=["print"])
    has_asked, may_fail = threading.Event(), threading.Event()

    def hold_back_the_typo(request):
        if "typo" in request.path:
            has_asked.set()
            may_fail.wait()

    pypi.intercept = hold_back_the_typo
    install = ["wheelhook", "tool", "install", "printer"]
    with subprocess.Popen([*install, "--with", "typo"]) as failing:
        has_asked.wait()
        with subprocess.Popen(install, stderr=subprocess.PIPE, text=True) as sound:
            said = sound.stderr.readline()
            may_fail.set()
            sound.communicate()
    assert "waiting for another" in said and (failing.returncode, sound.returncode) == (1, 0)
    assert run(BIN.absolute() / "print") == "printer 1.0\n"


@pytest.mark.usefixtures("indexes")
def test_installs_that_make_the_same_venv_all_succeed(pypi):
    names = ["one", "two", "three"]
    for name in names:
        pypi.wheel(name)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: run("wheelhook", "install", "--venv", name), names))
    assert installed(".venv") == dict.fromkeys(names, "1.0 pypi")


def test_the_line_for_the_path_can_be_pasted(cli, pypi, monkeypatch):
    monkeypatch.setenv("XDG_BIN_HOME", 'my "tools" $1 #1')
    pypi.wheel("printer", scripts=["print-it"])
    line = cli("tool", "install", "printer").err.partition("log in again: ")[2]
    assert run("sh", "-c", f"{line}\nprint-it") == "printer 1.0\n"


def test_a_tool_may_be_named_with_its_version_as_uv_names_it(cli, pypi):
    for version in "1.0", "2.0":
        pypi.wheel("printer", version, scripts=["print"])
    for asked, version in ("printer@1.0", "1.0"), ("printer@latest", "2.0"):
        cli("tool", "install", asked)
        assert cli("tool", "list", "--json").json["tools"][0]["version"] == version


def test_a_data_folder_that_is_not_absolute_is_ignored(cli, pypi, monkeypatch):
    pypi.wheel("printer", scripts=["print"])
    monkeypatch.setenv("XDG_DATA_HOME", "~/data")
    monkeypatch.setenv("XDG_BIN_HOME", "bin")
    cli("tool", "install", "printer")
    assert commands() == ["print"] and (TOOLS / "printer").exists() and not Path("~").exists()


def test_a_link_to_a_venv_that_is_gone_is_named(cli, pypi):
    pypi.wheel("lib")
    Path(".venv").symlink_to("/media/stick/venv")
    said = cli("install", "lib", "--venv", status=2).err
    assert "is a link to /media/stick/venv" in said and "python3-venv" not in said


def test_a_new_venvs_pip_is_named_for_its_own_python(cli, pypi, monkeypatch):
    pypi.wheel("lib")
    pip = build_wheel("pip", scripts=["pip", "pip3.4"]).save("bundled")
    monkeypatch.setattr("wheelhook.environment.location.bundled_pip", lambda python: pip)
    cli("install", "lib", "--venv")
    names = {path.name for path in Path(".venv/bin").glob("pip*")}
    assert names == {"pip", f"pip3.{sys.version_info.minor}"}


@pytest.mark.parametrize("place", [[], ["--python", "my venvs/one"]])
def test_an_install_says_how_to_use_a_venv_that_is_not_active(cli, pypi, monkeypatch, place):
    pypi.wheel("one"), pypi.wheel("two")
    venv = Path(place[1] if place else ".venv")
    make_venv(venv)
    for name in "one", "two":
        advice = cli("install", name, *place).err.partition("Use it with: ")[2].strip()
        run("sh", "-c", f"{advice} && python -c 'import {name}'")
    assert "activate" not in cli("install", "one", "--target", "site", *place).err
    monkeypatch.setenv("VIRTUAL_ENV", str(venv.absolute()))
    assert "activate" not in cli("install", "one", *place).err
