"""Installs the projects in projects.txt one by one, and uses each on a clean emulated board.

wheelhook runs on the PC, with no flag. If it stops, the first command that it prints is run, once,
unless that installs another project instead.
pip and uv run on the board, which has compilers for them. Packages come from PyPI alone. A project
works if it can be imported, and if each of its commands can be started with --help. An install that
takes longer than LIMIT_SECONDS has failed.

Arguments choose among the tools, the devices, the lists and the projects. The first list is the
default.
"""

from __future__ import annotations

import collections
import functools
import itertools
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from importlib import metadata
from pathlib import Path

from rig import BIN, DOWNLOADS, exit_status, verdict

from wheelhook import Device, NoFitError, Session
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.model.names import normalise, project_in
from wheelhook.model.settings import Settings
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store

CACHE = DOWNLOADS / "projects"
TOOLS = ("wheelhook", "pip", "uv")
DEVICES = ("pi5:trixie-64", "pi4:bookworm-32")
LIMIT_SECONDS, START_SECONDS = 1200, 90
TARGET = 0.95
COMPILERS = ["build-essential", "python3-dev", "pkg-config", "ca-certificates"]
COMPILERS += ["coreutils", "findutils", "grep", "sed", "mawk", "bash", "gzip"]
WORKS, STOPS, WRONG, UNCHECKED = "works", "stops", "installs, then fails", "can't be checked"
# The emulated board has no pins, buses or kernel modules. Code that gets so far has been loaded.
NO_HARDWARE = r"/dev/(gpio|i2c|spi|mem)|/sys/(bus|class)|modprobe|open gpiochip|w1 therm kernel"
FAILS_TO_LOAD = r"ImportError|ModuleNotFoundError|SyntaxError|cannot open shared object|Illegal"


def read_lists() -> dict[str, dict[str, str]]:
    """By list, each project's module."""
    lists: dict[str, dict[str, str]] = {}
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if line.startswith("["):
            projects = lists[line.strip("[]")] = {}
        elif line and not line.startswith("#"):
            name, _, module = line.partition(" ")
            projects[name] = module or name.replace("-", "_")
    return lists


def new_board(device: Device, folder: Path, apt: Collection[str]) -> DebianRoot:
    board = DebianRoot(device, Store(CACHE), Settings(CACHE), Reporter(), as_the_board=True)
    board.start(tempfile.mkdtemp(dir=folder) + "/root", ["base-files", *apt])
    board.add_packages([])  # which writes ld.so.cache
    return board


def failure_of(board: DebianRoot, command: Command) -> str:
    """The last line of a command that fails."""
    with tempfile.TemporaryFile() as log:
        try:
            status = board.run(command, log)
        except subprocess.TimeoutExpired:
            return "it took too long"
        log.seek(0)
        said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return (said or f"status {status}") if status else ""


def use(board: DebianRoot, site: Path, name: str, module: str) -> tuple[str, str]:
    """Import the project, and start its commands."""

    def run(code: str) -> str:
        arguments = ["python3", "-c", f"import site; site.addsitedir({str(site)!r})\n{code}"]
        return failure_of(board, Command(arguments, "/tmp", {}, [str(site)], seconds=START_SECONDS))

    if (failure := run(f"import {module}")) and not re.search(NO_HARDWARE, failure):
        return WRONG, failure
    for command in commands_of(name, site):
        entry = f"__import__('importlib.metadata').metadata.EntryPoint('', {command!r}, '')"
        failure = run(f"import sys; sys.argv = [{name!r}, '--help']; {entry}.load()()")
        if re.search(FAILS_TO_LOAD, failure):
            return WRONG, f"{command}: {failure}"
    return WORKS, ""


def commands_of(name: str, site: Path) -> list[str]:
    own = metadata.distributions(name=name, path=[str(site)])
    points = [point for distribution in own for point in distribution.entry_points]
    return [
        point.value for point in points if point.group == "console_scripts" and not point.extras
    ]


def by_wheelhook(device: Device, name: str, module: str, folder: Path) -> tuple[str, str]:
    site = folder / "site"
    words = ["install", name, f"--device={device.name}", f"--target={site}", "--json"]
    words += ["--no-piwheels", f"--cache-dir={CACHE}"]
    for _ in range(2):
        command = ["timeout", str(LIMIT_SECONDS), BIN / "wheelhook", *words]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        answer = json.loads(done.stdout or '{"error": {"message": "it took too long"}}')
        if not done.returncode:
            break
        lines = (way["command"] or "" for way in answer["error"].get("ways_out", ()))
        words = next((shlex.split(line)[1:] for line in lines if line.startswith("wheelhook")), [])
        if not any(project_in(word) == normalise(name) for word in words):  # it gives another
            break
    if done.returncode:
        return STOPS, " ".join(answer["error"]["message"].split())
    try:
        board = new_board(device, folder, answer["apt"])
    except NoFitError:  # a package is in Raspberry Pi's own archive
        return UNCHECKED, " ".join(answer["apt"])
    outcome, detail = use(board, site, name, module)
    warnings = [warning["message"] for warning in answer["warnings"] if warning["rule"] == "import"]
    return outcome, " | ".join([detail, *warnings]) if detail else ""


def peers_board(device: Device, folder: Path) -> DebianRoot:
    """A board with compilers, and with pip and uv in `folder`/tools. They never run apt."""
    board, tools = new_board(device, folder, COMPILERS), str(folder / "tools")
    with Session(device, target=tools, no_piwheels=True, cache_dir=CACHE) as session:
        session.install(["pip", "uv"])
    failure_of(
        board, Command(["python3", "-m", "compileall", "-q", tools], "/tmp", {}, [], [tools])
    )
    (folder / "cache").mkdir()
    return board


def by_a_peer(
    tool: str, board: DebianRoot, name: str, module: str, folder: Path
) -> tuple[str, str]:
    venv = board.make_venv(str(folder / "venv"))
    python, tools, cache = venv.scripts / "python", folder.parent / "tools", folder.parent / "cache"
    starts = {"pip": [str(python), "-m", "pip"], "uv": [f"{tools}/bin/uv", "pip"]}
    variables = {"PYTHONPATH": str(tools), "XDG_CACHE_HOME": str(cache), "PIP_COMPILE": "0"}
    variables |= {"UV_PYTHON": str(python), "UV_SYSTEM_CERTS": "1"}
    arguments: Sequence[str] = [*starts[tool], "install", name]
    writable = [str(venv.data), str(cache)]
    command = Command(arguments, "/tmp", variables, [str(tools)], writable, LIMIT_SECONDS, True)
    if failure := failure_of(board, command):
        return STOPS, failure
    return use(board, venv.purelib, name, module)


def outcomes(tool: str, device: Device, modules: dict[str, str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=CACHE) as shared:
        if tool == "wheelhook":
            install = functools.partial(by_wheelhook, device)
        else:
            install = functools.partial(by_a_peer, tool, peers_board(device, Path(shared)))
        for name, module in modules.items():
            start = time.perf_counter()
            with tempfile.TemporaryDirectory(dir=shared) as folder:
                outcome, detail = install(name, module, Path(folder))
            seconds = time.perf_counter() - start
            print(f"{name:36}{seconds:4.0f} s  {outcome}  {detail[:400]}", flush=True)
            yield outcome


def main(words: list[str]) -> None:
    lists = read_lists()
    every = {name: module for own in lists.values() for name, module in own.items()}
    if unknown := set(words) - {*TOOLS, *DEVICES, *lists, *every}:
        raise SystemExit(f"There is no tool, device, list or project called {min(unknown)}.")
    chosen = [name for word in words for name in lists.get(word, [word]) if name in every]
    tools, devices = ([each for each in own if each in words] or own for own in (TOOLS, DEVICES))
    for tool, named in itertools.product(tools, devices):
        modules = {name: every[name] for name in chosen or lists["first"]}
        counts = collections.Counter(
            outcomes(tool, Session(named, read_config=False).device, modules)
        )
        summary = f"{tool} for {named}: " + "; ".join(
            f"{count} {what}" for what, count in counts.items()
        )
        is_met = not counts[WRONG] and counts[WORKS] >= TARGET * counts.total()
        print(summary + (f": {verdict(is_met)}" if tool == "wheelhook" else ""), flush=True)


if __name__ == "__main__":
    CACHE.mkdir(parents=True, exist_ok=True)
    with Store(CACHE).in_use(None):  # or else pruning would remove our boards' /tmp
        main(sys.argv[1:])
    sys.exit(exit_status())
