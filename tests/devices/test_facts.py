"""Boards, OS releases and recipes are data, whether wheelhook, a user or a plugin supplies them."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import requests
from support import MANY_64, PI4, PI5, ROOT, V7, ZERO, attempt, elf, installed, run, write

from wheelhook import Board, Device, OsRelease, hookimpl, judge_document

DATA_FILES = ROOT / "src/wheelhook/data"
ROCK = """
[board.rock5]
machines = ["aarch64"]
aliases = ["rock-5b"]
models = ["Radxa ROCK 5"]
page-size = 16384
"""
FEDORA = '[os.fedora42]\nfamily = "fedora"\npython = "3.11.9"\nlibc-version = "2.41"\n'
PLUGIN = """
from wheelhook import Board, hookimpl

@hookimpl
def wheelhook_devices():
    models = ("Radxa ROCK 5",)
    return [Board("rock5", ("aarch64",), aliases=("rock-5b",), models=models, page_size=16384)]
"""


def edit_a_copy_of_wheelhook(filename, text, monkeypatch):
    """Add to one data file, in a copy of the package that later commands will run."""
    shutil.copytree(ROOT / "src/wheelhook", "edited/wheelhook")
    path = Path("edited/wheelhook/data", filename)
    path.write_text(f"{path.read_text()}\n{text}")
    monkeypatch.setenv("PYTHONPATH", str(Path("edited").absolute()))


@pytest.fixture(params=["data file", "configuration", "plugin"])
def rock5(request, indexes, monkeypatch):
    """Adds the board in each way, and gives it a requirement in a recipe of the user's."""
    configuration = '[recipe.hat.boards]\nrock-5b = ["pins"]\n'
    if request.param == "data file":
        edit_a_copy_of_wheelhook("boards.toml", ROCK, monkeypatch)
    elif request.param == "plugin":
        write("extra/rock.py", PLUGIN)
        write("extra/rock-1.dist-info/METADATA", "Name: rock\nVersion: 1\n")
        write("extra/rock-1.dist-info/entry_points.txt", "[wheelhook]\nrock = rock\n")
        monkeypatch.setenv("PYTHONPATH", str(Path("extra").absolute()))
    else:
        configuration += ROCK
    write("wheelhook.toml", configuration)


def test_an_added_board_is_listed_installed_for_and_locked(rock5, pypi):
    pypi.wheel("hat", tag=MANY_64)
    pypi.wheel("pins")
    assert "rock5:noble (aarch64, CPython 3.12" in run("wheelhook", "device", "--list")
    run("wheelhook", "install", "hat", "--device", "rock5:bookworm", "--target", "rock")
    run("wheelhook", "install", "hat", "--device", PI5, "--target", "pi")
    assert (set(installed("rock")), set(installed("pi"))) == ({"hat", "pins"}, {"hat"})

    run("wheelhook", "lock", "hat", "--device", "rock-5b:bookworm")
    (device,) = tomllib.loads(Path("pylock.toml").read_text())["tool"]["wheelhook"]["devices"]
    assert device["name"] == "rock-5b:bookworm"
    run("wheelhook", "lock", "-r", "pylock.toml", "-o", "pylock.again.toml")
    assert tomllib.loads(Path("pylock.again.toml").read_text())["tool"]["wheelhook"]["devices"] == [
        device
    ]
    run("wheelhook", "lock", "hat", "--device", "rock-5b:bookworm", "--check")
    run("wheelhook", "sync", "pylock.toml", "--device", "rock5:bookworm", "--target", "synced")
    assert set(installed("synced")) == {"hat", "pins"}


def test_an_added_board_is_served(rock5, pypi):
    wheel = pypi.wheel("hat", tag=MANY_64)
    pypi.wheel("hat", tag=V7)
    command = ["wheelhook", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            page = requests.get(f"{address}/rock5:bookworm/simple/hat/").text
        finally:
            server.terminate()
    assert set(re.findall(r">(\S+\.whl)<", page)) == {wheel.filename}


def python_on(model):
    """A Python that reports this device-tree model."""
    patch = f's/"model": "[^"]*"/"model": "{model}"/'
    script = write("board/python", f"#!/bin/sh\n{sys.executable} \"$@\" | sed '{patch}'\n")
    script.chmod(0o755)
    return script


def test_an_added_board_is_recognised_by_its_model(rock5):
    said = run("wheelhook", "device", "--json", "--python", python_on("Radxa ROCK 5B"))
    assert json.loads(said)["board"] == "rock5"


@pytest.mark.parametrize(
    ("model", "board"),
    [
        ("Raspberry Pi Model B Plus Rev 1.2", "pi1"),
        ("Raspberry Pi Compute Module Rev 1.0", "pi1"),
        ("Raspberry Pi Zero W Rev 1.1", "pi-zero"),
        ("Raspberry Pi Zero 2 W Rev 1.0", "pi-zero-2"),
        ("Raspberry Pi 400 Rev 1.0", "pi4"),
        ("Raspberry Pi Compute Module 5 Lite Rev 1.0", "pi5"),
        ("Raspberry Pi 55", ""),
    ],
)
def test_a_pi_is_recognised_by_its_model(cli, model, board):
    assert cli("device", "--json", "--python", python_on(model)).json["board"] == board


def test_another_makers_board_gets_nothing_that_is_for_a_pi(cli, pypi):
    write("wheelhook.toml", f'{ROCK}[board.pi6]\nmachines = ["aarch64"]')
    pypi.wheel("adafruit-blinka", "10.0.0")
    pypi.wheel("gpiod", "2.3")
    for board, count in ("rock5", 1), ("pi6", 2):
        options = "--device", f"{board}:trixie", "--dry-run", "--json"
        assert len(cli("install", "adafruit-blinka", *options).json["packages"]) == count


def test_an_added_boards_pages_decide_what_fits(cli, pypi):
    write("wheelhook.toml", f'{ROCK}small-pages = "Boot the other kernel."')
    pypi.wheel("lib", tag=MANY_64, files={"lib/_native.abi3.so": elf("pages-4k")})
    error = cli("install", "lib", "--device", "rock5:bookworm", "--dry-run", status=1).err
    assert "Boot the other kernel." in error


class Lab:
    @hookimpl
    def wheelhook_devices(self):
        return [
            Board("beagle", ("armv7l",)),
            OsRelease("lab1", "lab", "3.11.2", "2.36"),
            Device("kiosk", "armv7l", "3.11.2", "glibc", "2.36"),
        ]


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("beagle:lab1", {"plugins": [Lab()]}),
        ("kiosk", {"plugins": [Lab()]}),
        ("beagle:bookworm", {"board": {"beagle": {"machines": ["armv7l"]}}}),
        ("pi2:fedora42", tomllib.loads(FEDORA)),
    ],
)
def test_judge_document_knows_what_was_added(piwheels, device, options):
    wheel = piwheels.wheel("lib", tag=V7)
    document = requests.get(f"{piwheels.url}/project/lib/json/").text
    assert judge_document(document, device, "lib", **options).chosen.file.filename == wheel.filename


def test_a_recipe_can_name_a_plugins_whole_device(make_session, pypi, site):
    pypi.wheel("hat")
    pypi.wheel("pins")
    recipe = {"hat": {"boards": {"kiosk": ["pins"]}}}
    make_session("kiosk", plugins=[Lab()], recipe=recipe).install("hat")
    assert set(installed(site)) == {"hat", "pins"}


def test_adding_a_release_is_an_edit_to_one_data_file(monkeypatch):
    edit_a_copy_of_wheelhook("os.toml", FEDORA, monkeypatch)
    device = json.loads(run("wheelhook", "device", "pi5:fedora42-64", "--json"))
    assert (device["python"], device["page_size"]) == ("3.11.9", 4096)


HAT = """
[recipe.hat]
run-packages = ["i2c-tools"]

[[recipe.hat.when]]
boards = ["pi5"]
requirements = ["pins"]
warning = "it needs a fan"

[module.acme_bus]
requirement = "acme-bus"
"""


@pytest.mark.parametrize("place", ["data file", "configuration"])
def test_adding_a_recipe_is_an_edit_to_one_file(indexes, pypi, site, monkeypatch, place):
    if place == "data file":
        edit_a_copy_of_wheelhook("recipes.toml", HAT, monkeypatch)
    else:
        write("wheelhook.toml", HAT)
    pypi.wheel("hat", files={"hat/__init__.py": "import acme_bus"})
    pypi.wheel("pins")
    pypi.wheel("acme-bus")
    done = attempt("wheelhook", "install", "hat", "--device", PI5, "--target", site)
    assert done.returncode == 0 and set(installed(site)) >= {"pins", "acme_bus"}
    assert "sudo apt install i2c-tools" in done.stdout and "it needs a fan" in done.stderr


@pytest.mark.parametrize(
    ("version", "device", "driver"),
    [("2.0", PI4, "gpiod"), ("1.0", PI4, "smbus2"), ("2.0", "armv7l:bookworm", "smbus2")],
)
def test_the_manuals_conditional_recipe_takes_the_first_choice_that_fits(
    cli, pypi, site, version, device, driver
):
    page = (ROOT / "plugin_docs/tasks/building.md").read_text()
    write("wheelhook.toml", "\n".join(re.findall(r"(?s)```toml\n(.*?)```", page)))
    for name in "my-hat", "gpiod", "smbus2":
        pypi.wheel(name, version)
    cli("install", "my-hat", "--device", device, "--target", site)
    assert set(installed(site)) == {"my_hat", driver}
    assert "too slow" in cli("install", "my-hat", "--device", ZERO, "--dry-run").err


def test_a_new_module_table_applies_to_what_is_installed(cli, pypi, site):
    pypi.wheel("app", files={"app/__init__.py": "import acme_bus"})
    pypi.wheel("acme-bus")
    for _ in range(2):
        cli("install", "app", "--target", site)
    write("wheelhook.toml", '[module.acme_bus]\nrequirement = "acme-bus"')
    cli("install", "app", "--target", site)
    assert "acme_bus" in installed(site)


def test_a_users_stand_in_meets_a_dependency(cli, pypi, site):
    write("wheelhook.toml", '[recipe.pillow]\nstand-in = "Pillow_SIMD"')
    pypi.wheel("app", requires=["pillow"])
    pypi.wheel("pillow")
    pypi.wheel("pillow-simd")
    cli("install", "app", "pillow-simd", "--target", site)
    assert set(installed(site)) == {"app", "pillow_simd"}


def test_the_manuals_board_and_os_make_a_device(cli):
    page = (ROOT / "plugin_docs/tasks/pc.md").read_text()
    write("wheelhook.toml", "\n".join(re.findall(r"(?s)```toml\n(.*?)```", page)))
    device = cli("device", "rock5:fedora42", "--json").json
    assert (device["board"], device["os_family"]) == ("rock5", "fedora")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[board.rock]", "machines must list"),
        ('[board.rock]\nmachines = ["arm64"]', "machines must list"),
        ('[board.rock]\nmachines = ["armv6l", "armv7l"]', "one of each width"),
        ('[board."a:b"]\nmachines = ["aarch64"]', "one word in lower case"),
        (f"{ROCK}arm-level = 7", "arm-level can't be 7"),
        (f"{ROCK}pages = 1", "but not pages"),
        (f"{ROCK}emulation.cpu.cores = '4'", "cores must be a whole number"),
        ('[os.mine]\nfamily = "arch"', "it needs a family, a python and a libc-version"),
        (FEDORA.replace('"3.11.9"', "3.11"), "python must be text in quotes"),
        (f'{FEDORA}libc = "bionic"', "libc must be glibc or musl"),
        ('[recipe.hat.when]\npython = ">=3"', "double brackets"),
        ('[[recipe.hat.when]]\npython = "3.11"', "python must be a range of versions"),
        ('[[recipe.hat.when]]\nboards = ["pi55"]', "'pi55' is not a board"),
        ('[[recipe.hat.when]]\nrun-packages = ["a; reboot"]', "system packages' names"),
        ('[recipe.hat]\nstand-in = "HAT"', "can't stand in for itself"),
        ('[module.bus]\nrequirement = "./bus"', "is not a requirement"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(cli, table, message):
    write("wheelhook.toml", table)
    assert message in " ".join(cli("install", "hat", "--dry-run", status=2).err.split())


@pytest.mark.parametrize("filename", ["boards.toml", "os.toml", "recipes.toml"])
def test_each_built_in_file_is_a_valid_configuration_with_evidence(cli, filename):
    text = (DATA_FILES / filename).read_text()
    before = cli("device", "--list").out
    write("wheelhook.toml", text)
    assert cli("device", "--list").out == before
    for tables in tomllib.loads(text).values():
        for name, table in tables.items():
            assert table["evidence"][0].startswith("http"), name
