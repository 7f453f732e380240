"""One table declares each setting, and a command has the flags of only those that it uses."""

import shutil
import sys
from pathlib import Path

import click
import pytest
from command_line import parse
from support import command_names, run, write

import wheelhook
from wheelhook.formats import setting_values
from wheelhook.model.settings import DECLARATIONS

NEW_SETTING = """\
    patience: int = setting(
        7, "count", {"plugins"}, help="How long to wait.", pip=("calm",), uv=("UV_CALM",)
    )

"""


def test_a_new_setting_is_one_edit(monkeypatch):
    shutil.copytree(Path(wheelhook.__file__).parent, "copy/wheelhook")
    table = Path("copy/wheelhook/model/settings.py")
    last = "    def __post_init__"
    table.write_text(table.read_text().replace(last, NEW_SETTING + last))
    monkeypatch.setenv("PYTHONPATH", "copy")

    def patience(keyword="", **variables):
        program = f"import wheelhook; print(wheelhook.Session({keyword}).settings.patience)"
        return int(run(sys.executable, "-c", program, **variables))

    assert patience() == 7
    assert patience(PIP_CALM=1) == 1
    assert patience(UV_CALM=2) == 2
    write("wheelhook.toml", "patience = 3")
    assert patience() == 3
    assert patience(WHEELHOOK_PATIENCE=4) == 4
    assert patience("patience=5") == 5
    command = sys.executable, "-m", "wheelhook"
    assert "How long to wait." in run(*command, "plugins", "--patience", "6", "--help")
    assert "--patience" not in run(*command, "cache", "--help")


def test_the_table_names_only_kinds_and_commands_that_exist():
    tools = {f"tool {name}" for name in ("install", "list", "upgrade", "uninstall")}
    for name, declared in DECLARATIONS.items():
        assert hasattr(setting_values, f"as_{declared.kind}"), name
        assert declared.commands <= {*command_names(), *tools}, name


@pytest.mark.parametrize(
    "line",
    [
        "rollback --proxy http://proxy.test",
        "rollback --index-url https://index.test",
        "tool rollback app --build lib",
        "cache info --build lib",
        "cache info --device pi4:bookworm-32",
        "plugins --offline",
        "show lib --pre",
        "uninstall lib --build lib",
        "explain lib --no-build-isolation",
    ],
)
def test_a_command_refuses_an_option_that_it_does_not_use(line):
    with pytest.raises(click.NoSuchOption):
        parse(*line.split())


def test_uninstall_drops_the_options_that_scripts_give_every_pip_command():
    general = "--no-cache-dir --no-input --default-timeout 100 --proxy http://proxy.test"
    assert parse("uninstall", *general.split(), "lib") == parse("uninstall", "lib")
