"""Types the manual's commands into a shell, page by page, with small stand-ins for its packages."""

import re
import sys

import pytest
from support import attempt, make_venv, run, write
from test_manual import DOCS, PAGES, blocks

from wheelhook import Session
from wheelhook.testing import build_wheel

# These need more than an index. The tests of deploying, serving, images and real packages run such.
ELSEWHERE = re.compile(
    r"\bdeploy|--service|\b(serve|enable|disable)\b|fleet\.lan|--image|--try|pipx|git\+|nox"
    r"|get-wheelhook|^python3 wheelhook\.pyz|--device \S+ --python"
    r"|blocklist|'six"  # the tutorial has a test of its own
    r"|^pip install pydub"  # which shows a failure
)
PROJECTS = "numpy pillow gpiozero pydub glances octoprint secret myapp spidev pyaudio bcrypt flask"
PYPROJECT = """
[project]
name = "myapp"
version = "3.0"
requires-python = ">=3.11"
dependencies = ["gpiozero"]
"""
BACKEND = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
COPYING = "import shutil\nbuild_wheel = lambda folder, *_, **__: shutil.copy({!r}, folder) and {!r}"


def commands_in(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    lines += re.findall(r"(?m)^\$ (.*)", "".join(blocks(page, "console")))
    return [line for line in lines if not ELSEWHERE.search(line)]


@pytest.fixture
def desk(indexes, pypi, page, monkeypatch):
    """A project's folder, with an active venv and a tool that both have something to upgrade."""
    for name in PROJECTS.split():
        pypi.wheel(name, scripts=[name])
    monkeypatch.setenv("VIRTUAL_ENV", str(make_venv(".venv").parent.parent.absolute()))
    monkeypatch.setenv("PIP_PYTHON", str(make_venv("other").absolute()))
    run("wheelhook", "install", "numpy")
    if page.name == "tools.md":
        run("wheelhook", "tool", "install", "octoprint")
    for name, version in ("numpy", "2.0"), ("flask", "2.2.2"), ("pillow", "10.4.0"):
        pypi.wheel(name, version)
    pypi.wheel("octoprint", "2.0", scripts=["octoprint"])
    monkeypatch.setenv("WHEELHOOK_REFRESH", "1")
    for name in "requirements.txt", "requirements.in":
        write(name, "myapp==1.0\n")
    wheel = build_wheel("myapp", "3.0", requires=["gpiozero"], scripts=["myapp"]).save("built")
    write("backend.py", COPYING.format(str(wheel.absolute()), wheel.name))
    write("pyproject.toml", PYPROJECT + BACKEND * (page.name in ("bundles.md", "python.md")))
    if page.name == "locks.md":
        run("uv", "lock", "--default-index", pypi.simple, "--python", sys.executable)


@pytest.mark.rest
@pytest.mark.usefixtures("desk")
@pytest.mark.parametrize("page", list(filter(commands_in, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_succeed_in_order(page, pypi, tmp_path):
    places = {
        "https://packages.example.com/simple": pypi.simple,
        "https://cdn.example/bundle": (tmp_path / "bundle").as_uri(),
        "/opt/app": str(tmp_path / "app"),
        "--python 3.11": "--python {}.{}".format(*sys.version_info),
    }
    for written in commands_in(page):
        line = re.sub("|".join(places), lambda found: places[found[0]], written)
        done = attempt("bash", "-c", line)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


def test_the_first_pages_program_runs(indexes, pypi):
    pypi.wheel("flask"), pypi.wheel("gpiozero")
    (program,) = blocks(DOCS / "index.md", "python")
    assert "gpiozero 1.0 from" in run(sys.executable, write("program.py", program))


def test_the_page_on_boards_has_every_name():
    session, text = Session(read_config=False), (DOCS / "boards.md").read_text()
    names = {*session.board_aliases(), *session.board_aliases().values()}
    names |= {device.os for device in session.known_devices()}
    assert [name for name in names if f"`{name}`" not in text] == []
