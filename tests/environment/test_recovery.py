"""What commands do on finding a change that was killed, and what others did since."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import PI4, WORKSPACE, attempt, installed, run, site_of, snapshot, write

KILLED_INSTALL = """
import os, runpy, sys

renames = int(sys.argv.pop(1))

def count(event, arguments):
    global renames
    if event == "os.rename" and ".wheelhook-transaction" in str(arguments):
        if not renames or str(arguments[1]).endswith("/done"):
            os._exit(0 if renames else 9)
        renames -= 1

sys.addaudithook(count)
runpy.run_module("wheelhook", run_name="__main__")
"""


@pytest.fixture
def kill_upgrade(cli, pypi, python):
    """Kills an upgrade of app and lib after some renames. False if it had fewer."""
    for version in "1.0", "2.0", "3.0":
        pypi.wheel("app", version, files={f"app/v{version[0]}.py": ""}, scripts=["app"])
        pypi.wheel("lib", version)
    cli("install", "app==1.0", "lib==1.0", "--no-compile", "--python", python)
    shutil.copytree("venv", "before", symlinks=True)

    def kill(renames):
        shutil.rmtree("venv")
        shutil.copytree("before", "venv", symlinks=True)
        command = ["install", "app==2.0", "lib==2.0", "--no-compile", "--python", python]
        return attempt(sys.executable, "-c", KILLED_INSTALL, renames, *command).returncode == 9

    return kill


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize(
    "command",
    [
        "pip --python venv/bin/python freeze",
        "pip --python venv/bin/python install lib",
        "uv pip install lib",
        "run -- true",
        f"lock lib --device {PI4}",
        "bundle lib -o bundle",
        "device",
    ],
)
def test_every_command_recovers_first(kill_upgrade, python, command):
    assert kill_upgrade(12)
    variables = {
        "VIRTUAL_ENV": python.parent.parent,
        "PATH": f"{python.parent}:{os.environ['PATH']}",
    }
    done = attempt("wheelhook", *command.split(), **variables)
    assert done.returncode == 0, done.stderr
    assert "has been undone" in done.stderr
    assert installed("venv") == {"app": "1.0 pypi", "lib": "1.0 pypi"}


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("version", ["1.0", "2.0", "3.0"])
@pytest.mark.parametrize("renames", [3, 8, 14, 22, 24, 26, 99])
def test_recovery_leaves_what_pip_installed_since(
    cli, kill_upgrade, pypi, python, renames, version
):
    kill_upgrade(renames)
    pip = ["pip", "--python", python, "install", "--no-compile", "-i", pypi.simple]
    if attempt(*pip, "--force-reinstall", f"app=={version}").returncode:
        run(*pip, "--ignore-installed", f"app=={version}")  # as pip's own hint says
    pips = snapshot(site_of(python) / "app")
    cli("check", "--python", python)
    assert installed("venv") == {"app": f"{version} pypi", "lib": "1.0 pypi"}
    assert snapshot(site_of(python) / "app").items() <= pips.items()
    assert run("venv/bin/app") == f"app {version}\n"
    assert not (site_of(python) / WORKSPACE).exists()


@pytest.mark.parametrize("renames", [14, 99])
def test_recovery_leaves_a_file_that_was_written_since(cli, kill_upgrade, python, renames):
    kill_upgrade(renames)
    (site_of(python) / "app/__init__.py").unlink(missing_ok=True)
    mine = write(site_of(python) / "app/__init__.py", "mended by hand")
    assert "has changed since" in cli("device", "--python", python).err
    assert Path(mine).read_text() == "mended by hand"
    assert installed("venv") == {"lib": "1.0 pypi"}
