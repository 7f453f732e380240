"""Installs a bundle on an emulated 64-bit Pi 4, beside uv, with empty caches, and imports it.

The target is in CPU time, since the emulator has more cores to spare than a board may.

"Written" is what the kernel charges to the install and the first import as output to a disk
(`ru_oublock`), so it counts files that are deleted again. "Kept" is the blocks that the venv and
the cache then hold, with a hard-linked file counted once. TMPDIR must be on a disk.
"""

from __future__ import annotations

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from rig import BIN, DOWNLOADS, ROUNDS, childrens_cpu_seconds, exit_status, verdict

from wheelhook import Session
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store

DEVICE = "pi4:bookworm-64"
PACKAGES = ["flask", "requests", "sqlalchemy", "pydantic", "rich"]
IMPORT = f"import {', '.join(PACKAGES)}"
PROJECT = Path(__file__).parent.parent
CACHE = DOWNLOADS / "board"
TARGET = 3
SYNC = "sync bundle --python venv --cache-dir cache"
UV = "tools/bin/uv pip install -p venv --cache-dir cache --no-index -f bundle"
UV_DEFAULTS = "uv at its defaults"
UV_BYTECODE = "uv with bytecode"
TOOLS = {
    UV_DEFAULTS: f"{UV} -r bundle/requirements.txt",
    UV_BYTECODE: f"{UV} -r bundle/requirements.txt --compile-bytecode",
    "wheelhook": f"PYTHONPATH=tools python3 -m wheelhook {SYNC}",
    "wheelhook.pyz, at its first use": f"WHEELHOOK_CACHE_DIR=cache python3 wheelhook.pyz {SYNC}",
}


class Cost(NamedTuple):
    install_cpu: float
    #: From the command until the application is imported, in CPU seconds and by the clock.
    ready_cpu: float
    ready_seconds: float
    written_bytes: float
    kept_bytes: float


def prepare(home: Path) -> DebianRoot:
    """Put the bundle and the tools in `home`, and return the board."""
    subprocess.run([BIN / "pip", "wheel", "-q", "--no-deps", "-w", home, PROJECT], check=True)
    (wheel,) = home.glob("*.whl")
    zipapp = [PROJECT / "tools/build_zipapp.py", home / "wheelhook.pyz"]
    subprocess.run([sys.executable, *zipapp], check=True)
    options = {"no_piwheels": True, "read_config": False, "cache_dir": CACHE}
    with Session(DEVICE, target=home / "tools", **options) as session:
        board = DebianRoot(session.device, Store(CACHE), Settings(CACHE), Reporter())
        board.start(f"{home}/root")
        session.install([str(wheel), "uv"])
        session.bundle(PACKAGES, home / "bundle")
    return board


def cpu_seconds(board: DebianRoot, home: Path, line: str) -> float:
    start = childrens_cpu_seconds()
    with tempfile.TemporaryFile() as log:
        if board.run(Command(["sh", "-c", line], str(home), {}, [], [str(home)]), log):
            log.seek(0)
            raise SystemExit(f"{line} failed:\n{log.read().decode()}")
    return childrens_cpu_seconds() - start


def childrens_written_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * 512


def kept_bytes(*folders: Path) -> int:
    statuses = [path.lstat() for folder in folders for path in folder.rglob("*")]
    return sum({status.st_ino: status.st_blocks * 512 for status in statuses}.values())


def start_afresh(board: DebianRoot, home: Path) -> None:
    for folder in "venv", "cache":
        shutil.rmtree(home / folder, ignore_errors=True)
    cpu_seconds(board, home, "python3 -m venv --without-pip venv")


def require_bytecode(board: DebianRoot, home: Path, tool: str) -> None:
    """Stop unless every module that is imported has bytecode. It is slow, so it isn't timed."""
    start_afresh(board, home)
    cpu_seconds(board, home, f"{TOOLS[tool]} && venv/bin/python -B -v -c '{IMPORT}' 2>imports")
    for said in (home / "imports").read_text().splitlines():
        if said.startswith("# code object from") and "/venv/" in said and said.endswith(".py"):
            raise SystemExit(f"{tool} left a module without usable bytecode: {said}")


def install_and_import(board: DebianRoot, home: Path, tool: str) -> Cost:
    start_afresh(board, home)
    os.sync()  # a page that is still dirty would not be counted again

    start, written = time.perf_counter(), childrens_written_bytes()
    installing = cpu_seconds(board, home, TOOLS[tool])
    importing = cpu_seconds(board, home, f"venv/bin/python -c '{IMPORT}'")
    seconds, written = time.perf_counter() - start, childrens_written_bytes() - written
    kept = kept_bytes(home / "venv", home / "cache")
    return Cost(installing, installing + importing, seconds, written, kept)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        board = prepare(home)
        rounds = [
            {tool: install_and_import(board, home, tool) for tool in TOOLS} for _ in range(ROUNDS)
        ]
        for tool in TOOLS.keys() - {UV_DEFAULTS}:
            require_bytecode(board, home, tool)
    costs = {}
    for tool in TOOLS:
        columns = zip(*(costs_by_tool[tool] for costs_by_tool in rounds), strict=True)
        cost = costs[tool] = Cost(*map(statistics.median, columns))
        print(
            f"{tool}: installs in {cost.install_cpu:.1f} s of CPU; "
            f"imported after {cost.ready_seconds:.1f} s ({cost.ready_cpu:.1f} s of CPU); "
            f"{cost.written_bytes / 1e6:.1f} MB written, {cost.kept_bytes / 1e6:.1f} MB kept"
        )
    speed = costs[UV_BYTECODE].install_cpu / costs["wheelhook"].install_cpu
    print(
        f"{speed:.1f} times the speed of {UV_BYTECODE}; target {TARGET}: {verdict(speed >= TARGET)}"
    )
    ours, theirs = (costs[tool].written_bytes for tool in ("wheelhook", UV_BYTECODE))
    print(f"{ours / theirs:.2f} of the bytes that it writes: {verdict(ours < theirs)}")


if __name__ == "__main__":
    main()
    sys.exit(exit_status())
