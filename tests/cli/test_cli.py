import os
import pty
import subprocess
import sys

import pytest
from support import PI4, attempt, command_names, installed, run

import wheelhook


def on_a_terminal(*command, **variables):
    leader, follower = pty.openpty()
    with subprocess.Popen(
        command, stdout=follower, stderr=follower, env={**os.environ, "TERM": "xterm", **variables}
    ):
        os.close(follower)
        output = b""
        with (
            open(leader, "rb", buffering=0) as screen,
            pytest.raises(OSError, match="Input/output"),
        ):
            while True:
                output += screen.read(4096)
    return output.decode()


def test_a_terminal_gets_progress_and_colour_unless_no_color(indexes, pypi):
    pypi.wheel("lib")
    pypi.sdist("lib", "2.0")
    coloured = on_a_terminal("wheelhook", "install", "lib", "--target", "one")
    assert "\r\x1b[KResolving" in coloured and "\x1b[36m" in coloured
    assert "\x1b[36m" not in on_a_terminal(
        "wheelhook", "install", "lib", "--target", "two", NO_COLOR="1"
    )


def test_an_indexs_words_stay_text(cli, piwheels):
    piwheels.release("lib", "1.0", skip_reason="a\x1b]0;title\x07 \x9b2J \u202eb\nerror: fake")
    for command in ["explain"], ["install", "--dry-run"]:
        outcome = cli(*command, "lib", "--device", PI4, status=1)
        text = outcome.out + outcome.err
        assert (
            "title" in text
            and not set(text) & set("\x1b\x07\x9b\u202e")
            and "\nerror: fake" not in text
        )


def test_usage_errors_exit_2_and_are_json_when_asked(cli):
    assert "Did you mean install?" in cli("instal", status=2).err
    assert cli("install", "--json", status=2).json["error"]["kind"] == "input"
    assert cli("install", "lib=1", "--json", "--dry-run", status=2).json["error"]["kind"] == "input"


def test_quiet_prints_nothing_on_success(cli, pypi):
    pypi.wheel("lib")
    assert cli("install", "lib", "--target", "site", "-q") == ("", "")


@pytest.mark.parametrize("command", sorted(set(command_names()) - {"pip", "uv"}))
def test_every_commands_help_has_an_example(cli, command):
    assert "Example" in cli(command, "--help").out


def test_version_and_completion():
    assert (
        run(sys.executable, "-m", "wheelhook", "--version")
        == f"wheelhook {wheelhook.__version__}\n"
    )
    words = {"COMP_WORDS": "wheelhook install --device pi-zero:book", "COMP_CWORD": 3}
    assert (
        run("wheelhook", _WHEELHOOK_COMPLETE="bash_complete", **words) == "plain,pi-zero:bookworm\n"
    )


def test_exit_handlers_run():
    script = (
        "import atexit, runpy; atexit.register(print, 'handled'); "
        "runpy.run_module('wheelhook', run_name='__main__')"
    )
    done = attempt(sys.executable, "-c", script, "no-such-command")
    assert (done.returncode, done.stdout) == (2, "handled\n")


def imported_by(*arguments):
    lines = attempt(
        sys.executable, "-X", "importtime", "-m", "wheelhook", *arguments
    ).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_a_command_imports_only_the_heavy_libraries_that_it_uses(cli, pypi):
    pypi.wheel("lib")
    cli("lock", "lib")
    cli("sync", "--target", "site")
    for_help = imported_by("--help")
    assert "click" in for_help and "packaging" not in for_help
    satisfied = imported_by("install", "lib", "--target", "site")
    assert "packaging" in satisfied and "requests" not in satisfied
    assert not {"requests", "installer"} & imported_by("sync", "--target", "other")
    assert installed("other") == {"lib": "1.0 pypi"}


def test_a_missing_choice_is_listed_plainly(cli):
    assert "\n  info,\n" in cli("cache", status=2).err
