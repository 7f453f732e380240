"""Deploys a project to clean emulated boards through sshd, beside pip and uv on the same boards.

The project has a dozen dependencies from PyPI, and one of them is built from C: spidev, which is
one small file, or lgpio, which drives a Pi 5's pins and has a wheel for some boards. Each time is
from the first command until the application has started, with no wheel in any cache. pip and uv get
a head start: their board has them already, with compilers and all that lgpio's build needs, and pip
has its venv. The PC's Debian packages are cached in all but the run that is named "a new PC".
Arguments choose among the boards.
"""

from __future__ import annotations

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import BIN, DOWNLOADS, ROUNDS, exit_status, verdict

from wheelhook import Session
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from ssh_boards import Boards

DEVICES = ["pi5:trixie-64", "pi2:bookworm"]
CACHE = DOWNLOADS / "deploy"
#: The dependencies that have wheels, and their modules.
PACKAGES = "flask requests rich gpiozero smbus2 schedule humanize waitress paho-mqtt pyserial"
PACKAGES += " python-dotenv"
MODULES = "flask, requests, rich, gpiozero, smbus2, schedule, humanize, waitress, paho.mqtt.client"
MODULES += ", serial, dotenv"
#: The one that is built, and a call into its C code.
COMPILED = {"spidev": "spidev.SpiDev()", "lgpio": "lgpio.error_text(-1)"}
PYPROJECT = """\
[project]
name = "garden"
version = "1.0"
dependencies = {dependencies}
scripts.garden = "garden:main"

[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
"""
COMPILERS = ["gcc", "libc6-dev", "python3-dev", "python3-venv", "swig", "tar", "ca-certificates"]
# For each other tool: what makes it ready, which isn't timed, and its install.
OTHERS = {
    "pip": ("python3 -m venv venv", "venv/bin/pip install -q ./garden"),
    "uv": ("true", "tools/bin/uv venv -q venv && tools/bin/uv pip install -q -p venv ./garden"),
}
TARGET_RATIO, TARGET_BYTES = 0.5, 200_000


def shell(line: str, cwd: Path) -> str:
    done = subprocess.run(line, shell=True, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{line} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def timed(line: str, cwd: Path, expected: str) -> float:
    start = time.perf_counter()
    if not (said := shell(line, cwd)).endswith(f"{expected}\n"):
        raise SystemExit(f"{line} should end by printing {expected}:\n{said}")
    return time.perf_counter() - start


def write_project(folder: Path, compiled: str, word: str) -> None:
    (folder / "garden").mkdir(parents=True, exist_ok=True)
    dependencies = [*PACKAGES.split(), compiled]
    (folder / "pyproject.toml").write_text(PYPROJECT.format(dependencies=dependencies))
    code = f"import {MODULES}, {compiled}\ndef main():\n    {COMPILED[compiled]}\n"
    (folder / "garden/__init__.py").write_text(f"{code}    print({word!r})\n")


def add_board(boards: Boards, name: str, device: str, *, is_for_others: bool) -> Path:
    """A board with Python alone and no network, or one that is ready for pip and uv."""
    with Session(device, read_config=False) as session:
        root = DebianRoot(session.device, Store(CACHE), Settings(CACHE), Reporter())
    root.start(f"{boards.folder}/{name}-root", ["base-files", *COMPILERS * is_for_others])
    command = Command([], "/tmp", {"UV_SYSTEM_CERTS": "1", "PYPI": "1"}, network=is_for_others)
    return boards.add_emulated(name, root, command)


def empty(folder: Path) -> None:
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def with_another_tool(tool: str, device: str, home: Path, work: Path) -> float:
    prepare, install = OTHERS[tool]
    empty(home)
    Session(device, target=home / "tools", no_piwheels=True, cache_dir=CACHE).install(["uv"])
    shell(f"ssh other '{prepare}'", work)
    line = f"tar c garden | ssh other 'tar x --no-same-owner && {install} && venv/bin/garden'"
    return timed(line, work, "one")


def deploy(work: Path, expected: str, options: str = "") -> float:
    line = f"{BIN}/wheelhook deploy --to clean --build :all: --no-piwheels --fetch-python {options}"
    line += f" --cache-dir {work}/cache && ssh clean .local/bin/garden"
    return timed(line, work / "garden", expected)


def first_deployment(home: Path, work: Path) -> float:
    empty(home)
    for part in work.glob("cache/v1/*"):
        if part.name != "roots":
            shutil.rmtree(part) if part.is_dir() else part.unlink()
    return deploy(work, "one")


def compare(device: str, compiled: str, boards: Boards, work: Path) -> None:
    clean = add_board(boards, "clean", device, is_for_others=False)
    other = add_board(boards, "other", device, is_for_others=True)
    write_project(work / "garden", compiled, "one")
    seconds = {
        tool: statistics.median(with_another_tool(tool, device, other, work) for _ in range(ROUNDS))
        for tool in OTHERS
    }
    best = min(seconds.values())
    seconds["wheelhook on a new PC"] = first_deployment(clean, work)
    seconds["wheelhook"] = statistics.median(first_deployment(clean, work) for _ in range(ROUNDS))
    empty(clean)
    seconds["to a second board"] = deploy(work, "one")

    write_project(work / "garden", compiled, "two")
    boards.traffic("clean")
    seconds["an update"] = deploy(work, "two")
    _, sent = boards.traffic("clean")
    seconds["a rollback"] = deploy(work, "one", "--rollback")

    print(
        f"{device}, {compiled}: "
        + ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())
    )
    ratio = seconds["wheelhook"] / best
    print(f"  {ratio:.2f} of the faster tool's time: {verdict(ratio <= TARGET_RATIO)}")
    print(f"  the update sent {sent / 1000:.0f} kB: {verdict(sent < TARGET_BYTES)}", flush=True)


def main(devices: list[str]) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    for device, compiled in itertools.product(devices or DEVICES, COMPILED):
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            boards = Boards(Path(folder, "ssh"))
            os.environ["PATH"] = f"{boards.bin}:{os.defpath}"
            with boards.serving():
                compare(device, compiled, boards, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
    sys.exit(exit_status())
