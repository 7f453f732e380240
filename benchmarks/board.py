"""Installs a bundle with bytecode on an emulated 64-bit Pi 4, beside uv, with empty caches.

The figure is CPU time, since the emulator has more cores to spare than a board may.
"""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rig import BIN, DOWNLOADS, ROUNDS, childrens_cpu_seconds, exit_status, verdict

from wheelhook import Session
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.store.layout import Store
from wheelhook.systems.machine import Command
from wheelhook.systems.roots import DebianRoot

DEVICE = "pi4:bookworm-64"
PACKAGES = ["flask", "requests", "sqlalchemy", "pydantic", "rich"]
PROJECT = Path(__file__).parent.parent
CACHE = DOWNLOADS / "board"
TARGET = 3
SYNC = "sync bundle --python venv --cache-dir cache"
TOOLS = {
    "uv": "tools/bin/uv pip install -p venv --cache-dir cache --compile-bytecode --no-index "
    "-f bundle -r bundle/requirements.txt",
    "wheelhook": f"PYTHONPATH=tools python3 -m wheelhook {SYNC}",
    "wheelhook.pyz, at its first use": f"WHEELHOOK_CACHE_DIR=cache python3 wheelhook.pyz {SYNC}",
}


def prepare(home: Path) -> DebianRoot:
    """Put the bundle and the tools in `home`, and return the board."""
    subprocess.run([BIN / "pip", "wheel", "-q", "--no-deps", "-w", home, PROJECT], check=True)
    (wheel,) = home.glob("*.whl")
    zipapp = [PROJECT / "tools/build_zipapp.py", wheel, home / "wheelhook.pyz"]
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


def install(board: DebianRoot, home: Path, line: str) -> float:
    for folder in "venv", "cache":
        shutil.rmtree(home / folder, ignore_errors=True)
    cpu_seconds(board, home, "python3 -m venv --without-pip venv")
    seconds = cpu_seconds(board, home, line)
    use = f"venv/bin/python -B -v -c 'import {', '.join(PACKAGES)}' 2>imports"
    cpu_seconds(board, home, use)
    for said in (home / "imports").read_text().splitlines():
        if said.startswith("# code object from") and "/venv/" in said and said.endswith(".py"):
            raise SystemExit(f"{line} left a module without usable bytecode: {said}")
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        board = prepare(home)
        rounds = [[install(board, home, line) for line in TOOLS.values()] for _ in range(ROUNDS)]
    medians = dict(zip(TOOLS, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for tool, seconds in medians.items():
        print(f"{tool}: {seconds:.1f} s of CPU, {medians['uv'] / seconds:.1f} times uv's speed")
    print(f"target {TARGET}: {verdict(medians['uv'] / medians['wheelhook'] >= TARGET)}")


if __name__ == "__main__":
    main()
    sys.exit(exit_status())
