"""What someone sees, and is asked, at a terminal."""

import click
import pexpect
import pytest
from support import MANY_64, PI4, installed

from wheelhook.cli.main import wheelhook
from wheelhook.testing import build_wheel


def typed(line, columns=80):
    return pexpect.spawn(f"wheelhook {line}", dimensions=(24, columns), encoding="utf-8")


def rest_of(terminal):
    terminal.expect(pexpect.EOF)
    return terminal.before.replace("\r\n", "\n")


@pytest.mark.usefixtures("indexes")
@pytest.mark.parametrize("command", ["install", "tool install"])
def test_one_yes_covers_the_venv_and_the_builds_that_come_to_light(pypi, command):
    pypi.wheel("app", requires=["pins"], scripts=["app"])
    hidden = build_wheel("pins", requires=["bus"]).save("hidden").absolute()
    pypi.sdist("pins", before=f"shutil.copy({str(hidden)!r}, '.')")
    pypi.sdist("bus")
    terminal = typed(f"{command} app")
    terminal.expect_exact("Go on? [Y/n]")
    assert "build pins 1.0 from source" in terminal.before and "error" not in terminal.before
    assert ("make a venv" in terminal.before) == (command == "install")
    terminal.sendline("")
    said = rest_of(terminal)
    assert terminal.wait() == 0 and "Go on?" not in said and "bus 1.0 must be built too" in said
    venv = ".venv" if command == "install" else "home/.local/share/wheelhook/tools/app"
    assert installed(venv).keys() >= {"app", "pins", "bus"}


@pytest.mark.usefixtures("indexes")
@pytest.mark.parametrize(("place", "status"), [("", 2), ("--target libs", 1)])
def test_a_command_that_has_drained_a_pipe_is_not_run_again(pypi, place, status):
    pypi.sdist("pins")
    line = f"wheelhook install {place} -r <(echo pins)"
    terminal = pexpect.spawn("bash", ["-c", line], encoding="utf-8")
    assert "Go on?" not in rest_of(terminal) and terminal.wait() == status


@pytest.mark.usefixtures("indexes")
def test_a_narrow_terminal_gets_whole_words_and_whole_commands(pypi):
    pypi.sdist("a-long-name")
    line = f"install a-long-name --device {PI4} --target libs --no-input"
    *words, command = rest_of(typed(line, columns=40)).replace("\x1b[K", "\n").strip().split("\n")
    words = [click.unstyle(each).strip("\r") for each in words]
    assert (
        command.strip() == f"wheelhook install --build a-long-name {line.removeprefix('install ')}"
    )
    assert max(map(len, words)) <= 40
    assert f"1 package has no wheel for {PI4}" in " ".join(" ".join(words).split())


def test_every_flag_is_in_the_help_and_the_commands_own_come_first(cli):
    context = click.Context(wheelhook)
    commands = [wheelhook.get_command(context, name) for name in wheelhook.list_commands(context)]
    commands += wheelhook.get_command(context, "tool").commands.values()
    options = [each for one in commands for each in one.params if isinstance(each, click.Option)]
    assert {option.name for option in options if option.hidden or not option.help} == {"shim"}
    said = cli("install", "--help").out.partition("Options:")[2]
    assert said.index("--no-deps") < said.index("--cache-dir")
    assert "--target" not in cli("rollback", "--help").out


def test_the_list_of_devices_has_the_boards_other_names(cli):
    said = cli("device", "--list").out
    assert all(f"{name} is another name for pi" in said for name in ["pi400", "cm5", "pi-zero-w"])


def test_explain_all_groups_what_is_for_other_devices(cli, pypi):
    for minor in range(20):
        pypi.wheel("lib", f"1.{minor}", MANY_64)
    for python in range(8, 13):
        pypi.wheel("lib", "2.0", f"cp3{python}-cp3{python}-win_amd64")
    pypi.wheel("lib", "2.0")
    said = cli("explain", "lib", "--all", "--device", PI4).out
    assert "1.0 to 1.19: none of these 20 versions fits" in said
    assert "rejected 5 wheels for other" in said and len(said.splitlines()) < 10
    assert cli("explain", "lib", "--all", "-v", "--device", PI4).out.count("  rejected lib-") == 25
