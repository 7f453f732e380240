"""Times a cross build beside pip on the emulated board. Fails unless ours is four times sooner."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from rig import verdict

from wheelhook import Device, Plan, Session
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store

DEVICE = "pi4:bookworm-32"
PROJECTS = ["pillow", "cffi"]
BUILD_REQUIREMENTS = ["setuptools", "wheel", "pybind11", "pycparser"]
TARGET = 4


def ours(cache: Path, target: Path) -> tuple[Plan, float, int]:
    """Install. Returns the plan, the seconds that it took and the number of builds."""
    steps: list[str] = []
    start = time.perf_counter()
    with Session(
        DEVICE,
        target=target,
        cache_dir=cache,
        build=PROJECTS,
        no_piwheels=True,
        read_config=False,
        on_event=lambda event: steps.append(event.message),
    ) as session:
        plan = session.install(PROJECTS)
    return plan, time.perf_counter() - start, sum(step.startswith("Built ") for step in steps)


def download_for_pip(plan: Plan, folder: Path) -> None:
    """The board has no network, so pip's time includes no download."""
    with Session(DEVICE, no_piwheels=True, read_config=False, no_cache=True) as session:
        session.download(BUILD_REQUIREMENTS, folder)
    for package in plan.packages:
        urllib.request.urlretrieve(package.file.url, folder / package.file.filename)


def pip_on_the_board(device: Device, packages: set[str], cache: Path, files: Path) -> float:
    """The seconds that pip takes, with the board's own compiler and the same -dev packages."""
    store = Store(cache)
    packages = packages | {"build-essential", "python3-dev", "python3-pip", "pkg-config"}
    pip = ["python3", "-m", "pip", "install", "--no-index", "-f", str(files), "--target", "libs"]
    with store.scratch() as folder, tempfile.TemporaryFile() as log:
        root = DebianRoot(device, store, Settings(cache), Reporter())
        root.start(f"{folder}/root", packages)
        start = time.perf_counter()
        if root.run(Command([*pip, *PROJECTS], "/tmp", {}, [str(files)]), log):
            log.seek(0)
            raise SystemExit(log.read().decode())
        return time.perf_counter() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        _, from_nothing, _ = ours(home / "first", home / "site-1")
        cache = home / "roots-only"
        (cache / "v1").mkdir(parents=True)
        shutil.move(home / "first/v1/roots", cache / "v1/roots")
        plan, seconds, builds = ours(cache, home / "site-2")
        _, again, builds_again = ours(cache, home / "site-3")

        records = home.glob("site-2/*/wheelhook-build.json")
        packages = {name for path in records for name in json.loads(path.read_text())["packages"]}
        download_for_pip(plan, home / "files")
        pip = pip_on_the_board(plan.device, packages, cache, home / "files")

    is_met = pip / seconds >= TARGET and builds == len(PROJECTS) and not builds_again
    print(f"With an empty cache: {from_nothing:.0f} s")
    print(f"With the root cached: {seconds:.0f} s, {builds} builds")
    print(f"A second install: {again:.1f} s, {builds_again} builds")
    print(f"pip on the emulated board: {pip:.0f} s")
    print(f"{pip / seconds:.1f} times sooner; target {TARGET}: {verdict(is_met)}")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
