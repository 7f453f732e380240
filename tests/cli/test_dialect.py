"""pip's and uv's options, given to wheelhook."""

import json
import os
import pty
import re
import subprocess
import sys

import click
import pytest
from command_line import parse
from support import PI5, attempt, installed, make_venv, run, site_of, write

from wheelhook.gateway.arguments import CommandLine
from wheelhook.testing import build_sdist

OPTION = re.compile(r"(?m)^ +(?:(-\w), )?(--[\w-]+)(?:\.\.\.)?(?:, --[\w-]+)*( <[^>]+>)?(?:  |$)")


def options_of(*command, **variables):
    """Each option in a program's help, by each of its names, and whether it takes a value."""
    found = OPTION.findall(run(*command, "--help", **variables))
    assert len(found) > 8
    return {name: bool(value) for *names, value in found for name in names if name}


@pytest.mark.parametrize("installer", ["pip", "pip 23.0", "uv"])
def test_every_install_option_is_honoured_accepted_or_answered(installer, request):
    if installer == "pip 23.0":
        old = {"PYTHONPATH": request.getfixturevalue("old_pip")}
        options = options_of(sys.executable, "-m", "pip", "install", **old)
    else:
        options = options_of(*(["uv", "pip"] if installer == "uv" else ["pip"]), "install")
    assert len(options) > 50
    for name in options.keys() - {"-h", "--help"}:
        words = ["lib", name, *(["value"] if options[name] else [])]
        try:
            assert parse("install", *words)["packages"] == ("lib",), name
        except click.UsageError as error:
            assert re.match(
                rf"wheelhook has no {name}\. (Use|Name|Set|Run|Write|Drop) ", error.message
            )


@pytest.mark.parametrize(
    "command",
    ["pip", "pip install", "pip download", "pip wheel", "pip lock", "pip list", "uv", "uv venv"]
    + [f"uv {name}" for name in ("add", "build", "export", "lock", "remove", "run", "sync", "tree")]
    + [f"uv pip {name}" for name in ("compile", "install", "list", "sync")]
    + ["uv tool install", "uv tool run", "uv tool upgrade"],
)
def test_the_wrappers_know_which_of_an_installers_options_take_a_value(command):
    installer, *words = command.split()
    wrong = []
    for name, takes_value in options_of(installer, *words).items():
        line = CommandLine(installer, [*words, name, "-@"])
        if (line.words[-1].value == "-@") != takes_value:
            wrong.append(name)
    assert wrong == []


@pytest.mark.parametrize(
    "words",
    [
        "uv --python-preference only-system pip install",
        "uv --brand-new value pip --newer value install",
        "uv --brand-new pip install",
        "pip --log-file install install",
        "pip -Z value install",
    ],
)
def test_no_option_hides_the_subcommand(words):
    installer, *arguments = words.split()
    line = CommandLine(installer, [*arguments, "lib"])
    assert (line.command[-1], line.values("")) == ("install", ["lib"])


def test_a_scripts_line_works_as_it_is(cli, pypi, site):
    pypi.wheel("lib")
    flags = """
        --no-cache-dir --prefer-binary --only-binary=:all: --disable-pip-version-check --no-input
        --progress-bar off --root-user-action=ignore --default-timeout 100 --no-warn-script-loc -qU
    """
    cli("install", *flags.split(), f"-t{site}", "lib")
    assert installed(site) == {"lib": "1.0 pypi"}
    assert not os.path.exists("cache")
    assert "Use --json" in cli("install", "lib", "--report", "-", status=2).err


@pytest.mark.parametrize("flag", ["--force-reinstall", "-I", "--reinstall"])
def test_everything_can_be_reinstalled(cli, pypi, site, flag):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    cli("install", "app", "--target", site)
    assert len(cli("install", "app", flag, "--target", site, "--json").json["packages"]) == 2


@pytest.mark.parametrize(
    ("flags", "moved"),
    [("-U", {"app"}), ("-U --upgrade-strategy eager", {"app", "lib"}), ("-P lib", {"lib"})],
)
def test_an_upgrade_goes_as_far_as_it_is_told(cli, pypi, site, flags, moved):
    for version in "1.0", "2.0":
        pypi.wheel("app", version, requires=["lib"])
        pypi.wheel("lib", version)
    cli("install", "app==1.0", "-c", write("old.txt", "lib==1.0"), "--target", site)
    cli("install", "app", "-c", os.devnull, "--target", site)  # it forgets the constraint
    cli("install", "app", *flags.split(), "--target", site)
    assert {name for name, found in installed(site).items() if found == "2.0 pypi"} == moved


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize(
    "flags", ["--user", "--prefix place", "--root place", "--root place --prefix /opt"]
)
def test_files_go_where_pip_puts_them(cli, pypi, tmp_path, flags):
    pypi.wheel("lib", scripts=["tool"])
    python = make_venv("venv", *(["--system-site-packages"] if flags == "--user" else []))
    place = tmp_path / ("home/.local" if flags == "--user" else "place")

    def files():
        found = {path for path in place.rglob("*") if path.name in ("tool", "__init__.py")}
        assert len(found) == 2
        return found

    run("pip", "--python", python, "install", "-i", pypi.simple, *flags.split(), "lib")
    pips = files()
    cli("uninstall", "--python", python, *flags.split(), "lib")
    assert not any(path.exists() for path in pips)
    cli("install", "--python", python, *flags.split(), "lib")
    assert files() == pips
    assert installed(site_of(python)) == {}


def test_user_is_refused_where_python_would_not_read_it(cli, python):
    assert "Drop --user" in cli("install", "lib", "--user", "--python", python, status=2).err


def test_no_binary_still_needs_leave_to_build(cli, pypi, site):
    pypi.wheel("lib")
    pypi.sdist("lib")
    install = ["install", "-r", write("r.txt", "--no-binary lib\nlib"), "--target", site]
    assert "--build lib" in cli(*install, status=1).err
    cli(*install, "--build", "lib")
    assert installed(site) == {"lib": "1.0 built"}


@pytest.mark.parametrize("flag", ["--only-binary=:all:", "--prefer-binary"])
def test_no_flag_lifts_the_stop_at_a_stale_version(cli, pypi, flag):
    pypi.wheel("lib", "0.1")
    pypi.release("lib", "0.1", released="2020-01-01 00:00:00")
    pypi.sdist("lib", "2.0")
    assert "years older" in cli("install", "lib", flag, "--device", PI5, "--dry-run", status=1).err


def test_only_binary_keeps_a_project_out_of_build_all(cli, pypi, site):
    pypi.wheel("lib", "1.0")
    pypi.sdist("lib", "1.1")
    cli("install", "lib", "--build", ":all:", "--only-binary", "other,LIB", "--target", site)
    assert installed(site) == {"lib": "1.0 pypi"}


def test_a_backend_gets_its_own_settings_and_the_commands(cli, pypi, tmp_path):
    for name in "one", "two":
        record = f"import json; json.dump(config_settings, open({str(tmp_path / name)!r}, 'w'))"
        pypi.add(build_sdist(name, before=record))
    write("r.txt", "one --config-settings=a=1 --config-settings a=2\ntwo")
    cli("install", "-r", "r.txt", "--build", ":all:", "-C", "b=--x=y", "--dry-run")
    assert json.loads((tmp_path / "one").read_text()) == {"a": ["1", "2"], "b": "--x=y"}
    assert json.loads((tmp_path / "two").read_text()) == {"b": "--x=y"}


@pytest.mark.parametrize(("flags", "is_asked"), [(["--no-input"], False), ([], True)])
def test_no_input_asks_nothing_on_a_terminal(indexes, pypi, flags, is_asked):
    pypi.sdist("lib")
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    command = ["wheelhook", "install", "lib", "--dry-run", *flags]
    done = subprocess.run(command, stdin=theirs, stderr=theirs, timeout=120)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):
        while True:
            shown += screen.read(4096)
    assert done.returncode == 1 and b"--build lib" in shown
    assert (b"Go on?" in shown) == is_asked


def test_pips_variables_and_files_are_read_as_pip_reads_them(cli, pypi, site, monkeypatch):
    pypi.wheel("lib", "1.0")
    pypi.wheel("lib", "2.0rc1")
    monkeypatch.setenv("PIP_PRE", "y")
    lines = """
lib --prefer-binary --no-index
secret @ https://${UNSET}@example.invalid/secret.zip ; sys_platform == "win32"
"""
    said = cli("install", "-r", write("r.txt", lines), "--target", site).err
    assert installed(site) == {"lib": "2.0rc1 pypi"}
    assert "r.txt:2 has --no-index after a requirement" in said
    assert cli("explain", "lib", "--isolated", "--json").json["chosen"]["version"] == "1.0"
    write("r.txt", lines.replace("win32", "linux"))
    assert (
        "r.txt:3: the environment variable UNSET"
        in cli("install", "-r", "r.txt", "--dry-run", status=2).err
    )


def test_a_program_that_never_asked_the_gateway_is_named(indexes):
    write("poetry", "#!/bin/sh\n").chmod(0o755)
    assert "install -r poetry.lock" in attempt("wheelhook", "run", "./poetry", "install").stderr
    assert "true never asked" in attempt("wheelhook", "run", "true").stderr


@pytest.mark.rest
def test_pip_says_when_it_is_not_in_the_venv_at_hand(indexes):
    assert attempt("wheelhook", "pip", "list").stderr == ""
    make_venv(".venv")
    assert "not on .venv" in attempt("wheelhook", "pip", "list").stderr
    assert attempt("wheelhook", "pip", "--python", ".venv", "list").stderr == ""
