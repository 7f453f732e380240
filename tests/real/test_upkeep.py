"""An upgrade of the OS, an image and a fleet, with real packages and real tools."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import PI4, ROOT, attempt, named_device, run, write

from wheelhook import Settings
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store
from wheelhook.testing import build_wheel

pytestmark = pytest.mark.real


def wheelhook(*arguments):
    return json.loads(run("wheelhook", *arguments, "--json"))


def test_a_venv_follows_its_system_to_a_newer_python(outside):
    pyenvs = map(str, Path(outside.get("HOME", "/")).glob(".pyenv/versions/3.13*/bin/python3"))
    newer = next(pyenvs, None) or shutil.which("python3.13") or pytest.skip("needs a Python 3.13")
    system = Path("system/bin/python3").absolute()
    system.parent.mkdir(parents=True)
    system.symlink_to("/usr/bin/python3")
    run(system, "-m", "venv", "--without-pip", ".venv")
    wheelhook("install", "flask", "numpy<2.3", "pillow", "uvicorn[standard]")
    before = wheelhook("list")["packages"]

    system.unlink()
    system.symlink_to(newer)
    assert "No module named" in attempt(".venv/bin/flask", "--version").stderr
    assert "its Python is now 3.13" in attempt("wheelhook", "check").stdout
    assert wheelhook("check", "--fix")["findings"] == []
    assert wheelhook("list")["packages"] == before
    assert "Python 3.13" in run(".venv/bin/flask", "--version")
    use = (
        "import numpy, PIL.Image, uvloop; print(numpy.asarray(PIL.Image.new('L', (2, 2), 3)).sum())"
    )
    assert run(".venv/bin/python", "-c", use) == "12\n"


def test_an_image_that_was_filled_from_here_runs_its_scripts(tmp_path):
    cache = Path(os.environ["WHEELHOOK_CACHE_DIR"])
    image = DebianRoot(named_device(PI4), Store(cache), Settings(cache), Reporter())
    image.start(f"{tmp_path}/image")
    plan = wheelhook("install", "pyaudio", "flask", "--build", "pyaudio", "--image", "image")
    assert (plan["device"]["machine"], plan["device"]["os"]) == ("armv7l", "bookworm")

    def on_the_board(*arguments):
        with open("output", "w+b") as output:
            image.run(Command(arguments, "/tmp", {}), output)
        return Path("output").read_text()

    use = "import pyaudio; print(pyaudio.get_portaudio_version() > 0)"
    assert "Could not import" in on_the_board("/opt/venv/bin/python", "-c", use)
    image.install(plan["apt"])
    assert on_the_board("/opt/venv/bin/python", "-c", use) == "True\n"
    assert "Flask 3" in on_the_board("/opt/venv/bin/flask", "--version")


def test_the_playbook_rolls_back_only_its_own_bad_change(tmp_path):
    hosts = [
        f"{host} ansible_connection=local ansible_python_interpreter={sys.executable} "
        f"app_folder={tmp_path / host} app_restart='echo >> {tmp_path / host}/restarts' "
        f"app_health_check='{tmp_path / host}/venv/bin/app && test ! -e {tmp_path}/outage'"
        for host in ("one", "two")
    ]
    write("boards.ini", "\n".join(hosts))

    def deploy(version, **contents):
        build_wheel("app", version, scripts=["app"], **contents).save("links")
        wheelhook("bundle", f"app=={version}", "--no-index", "-f", "links", "-o", "bundle")
        files = f"bundle={tmp_path}/bundle"
        playbook = ROOT / "examples/ansible/deploy.yml"
        return attempt(
            "ansible-playbook", "-i", "boards.ini", playbook, "-e", files, LC_ALL="C.UTF-8"
        )

    def boards():
        return [
            (run(f"{host}/venv/bin/app").split()[1], len(Path(host, "restarts").read_text()))
            for host in ("one", "two")
        ]

    for version in "1.0", "2.0":
        done = deploy(version)
        assert done.returncode == 0, done.stdout + done.stderr
    assert boards() == [("2.0", 2), ("2.0", 2)]
    assert "Rolled back." in deploy("3.0", files={"app/__init__.py": "raise OSError"}).stdout
    assert boards() == [("2.0", 4), ("2.0", 2)]
    write("outage", "")
    assert "Nothing had changed." in deploy("2.0").stdout
    assert boards() == [("2.0", 4), ("2.0", 2)]
