"""Counts the real applications that work on a clean board, with wheelhook and with pip.

wheelhook gets one command on a PC. pip is tried on the PC too, where it can only take wheels. If
that doesn't work, it gets its best chance: it runs on the emulated board, with a compiler and the
Debian packages that a knowing user would install. Its time leaves out installing those, while
wheelhook's includes fetching whatever its cache lacks of Debian.

Arguments pick applications by their first package. It fails unless all of ours work.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from rig import BIN, DOWNLOADS, exit_status, verdict

from wheelhook import Device, Session, WheelhookError
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store

CACHE = DOWNLOADS / "apps"
#: By device and packages, code that uses them and needs no hardware.
APPS = {
    "pi5:trixie-64": {
        "lgpio gpiozero": "import gpiozero.pins.lgpio, lgpio; assert lgpio.error_text(-1)",
        "octoprint": "import octoprint.server, octoprint.util.net as n; n.get_lan_ranges()",
        "inky": "import inky.auto, spidev; assert spidev.SpiDev().fileno() == -1",
        "flask paho-mqtt pyserial": "import flask, paho.mqtt.client, serial; flask.Flask('a')",
        "matplotlib pandas": "import pandas; pandas.Series([1, 2]).plot().figure.savefig('a')",
        "bleak": "import bleak.backends.bluezdbus.client",
        "pygobject": "from gi.repository import GLib; assert GLib.get_monotonic_time()",
    },
    "pi4:bookworm-64": {
        "pyaudio": "import pyaudio; assert pyaudio.get_sample_size(pyaudio.paInt16) == 2",
        "pygame": "import pygame; assert pygame.Surface((2, 3)).get_height() == 3",
        "onnxruntime": "import onnxruntime; assert onnxruntime.get_available_providers()",
        "systemd-python": "import systemd.daemon; systemd.daemon.notify('READY=1')",
        "pycups": "import cups; assert cups.getServer()",
    },
    "pi4:bookworm-32": {
        "pillow": "import PIL.Image; PIL.Image.new('L', (4, 4)).save('a.png')",
        "psutil": "import psutil; assert psutil.cpu_count()",
        "aiohttp lxml": "import aiohttp.web, lxml.etree; lxml.etree.fromstring('<a/>')",
        "mysqlclient": "import MySQLdb; assert MySQLdb.get_client_info()",
    },
}
#: What a knowing user installs before pip builds on the board: for all, and by first package.
BUILD_TOOLS = ["build-essential", "python3-dev", "pkg-config", "ca-certificates"]
DEV_PACKAGES = {
    "lgpio": ["swig"],
    "pygobject": ["libgirepository-2.0-dev", "libcairo2-dev", "gir1.2-glib-2.0"],
    "pyaudio": ["portaudio19-dev"],
    "systemd-python": ["libsystemd-dev"],
    "pycups": ["libcups2-dev"],
    "pillow": ["libjpeg-dev", "zlib1g-dev", "libfreetype-dev"],
    "mysqlclient": ["default-libmysqlclient-dev"],
}
#: Without this, lgpio links to a library that only Raspberry Pi's archive has.
VARIABLES = {"lgpio": {"PYPI": "1"}}
OPTIONS = {"no_piwheels": True, "read_config": False, "cache_dir": CACHE}
WORKS = "works"


class Outcome(NamedTuple):
    text: str
    #: How long the installer ran.
    seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.text}"


def new_board(device: Device, folder: str, apt: Collection[str]) -> DebianRoot:
    board = DebianRoot(device, Store(CACHE), Settings(CACHE), Reporter())
    board.start(f"{folder}/root", apt)
    return board


def failure_of(board: DebianRoot, command: Command) -> str | None:
    """Run a command. If it fails, return the last thing that it said."""
    with tempfile.TemporaryFile() as log:
        status = board.run(command, log)
        log.seek(0)
        said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return (said or str(status)) if status else None


def try_code(board: DebianRoot, site: Path, code: str) -> str:
    script = f"import site; site.addsitedir({str(site)!r}); {code}"
    failure = failure_of(board, Command(["python3", "-c", script], "/tmp", {}, [str(site)]))
    return f"installs, then fails: {failure}" if failure else WORKS


def try_on_clean_board(device: Device, site: Path, apt: Collection[str], code: str) -> str:
    """What comes of running `code` on a board that has only Python and `apt`."""
    with tempfile.TemporaryDirectory(dir=site.parent) as folder:
        return try_code(new_board(device, folder, apt), site, code)


def pip_installs(device: Device, packages: list[str], site: Path) -> bool:
    """pip's own way to install for another machine, given every tag that the device takes."""
    options = ["--only-binary=:all:", f"--python-version={device.python}", f"--target={site}"]
    options += [f"--platform={tag}" for tag in device.platforms]
    command = [BIN / "pip", "--isolated", "install", "--no-compile", *options, *packages]
    return not subprocess.run(command, capture_output=True).returncode


def pip_on_board(
    device: Device, packages: list[str], apt: Collection[str], code: str, home: Path
) -> Outcome:
    """The newest pip, in a venv on a board that can build, with the network."""
    known = DEV_PACKAGES.get(packages[0], [])
    board = new_board(device, str(home), [*BUILD_TOOLS, *known, *apt])
    for name, program in ("cc", "gcc"), ("c++", "g++"):  # as the packages' scripts would
        board.files.link(f"/usr/bin/{name}", program)
    board.add_packages([])  # which writes ld.so.cache
    venv = board.make_venv(str(home / "venv"))
    with Session(device, target=venv.purelib, fetch_python=True, **OPTIONS) as session:
        session.install("pip")

    pip = [str(venv.scripts / "python"), "-m", "pip", "install", *packages]
    variables = VARIABLES.get(packages[0], {})
    command = Command(pip, "/tmp", variables, writable=[str(home / "venv")], network=True)
    start = time.perf_counter()
    failure = failure_of(board, command)
    seconds = time.perf_counter() - start
    return Outcome(f"stops: {failure}" if failure else try_code(board, venv.purelib, code), seconds)


def compare(name: str, packages: list[str], code: str, home: Path) -> dict[str, Outcome]:
    """Each installer's outcome. pip's boards get the apt packages that we name too."""
    outcomes = {}
    start = time.perf_counter()
    with Session(name, target=home / "ours", build=[":all:"], **OPTIONS) as session:
        device, apt, stop = session.device, (), None
        try:
            apt = session.install(packages).apt
        except WheelhookError as error:
            stop = f"stops: {error}"
    seconds = time.perf_counter() - start
    text = stop or try_on_clean_board(device, home / "ours", apt, code)
    outcomes["wheelhook"] = Outcome(text, seconds)

    start = time.perf_counter()
    is_installed = pip_installs(device, packages, home / "pip")
    seconds = time.perf_counter() - start
    text = try_on_clean_board(device, home / "pip", apt, code) if is_installed else "stops"
    outcomes["pip on the PC"] = Outcome(text, seconds)

    if text != WORKS:
        outcomes["pip on the board"] = pip_on_board(device, packages, apt, code, home)
    return outcomes


def main() -> None:
    working: list[set[str]] = []
    DOWNLOADS.mkdir(exist_ok=True)
    for device, apps in APPS.items():
        for names, code in apps.items():
            if sys.argv[1:] and names.split()[0] not in sys.argv:
                continue
            with tempfile.TemporaryDirectory(dir=DOWNLOADS) as folder:
                outcomes = compare(device, names.split(), code, Path(folder))
            working.append({tool for tool, outcome in outcomes.items() if outcome.text == WORKS})
            columns = [f"{tool}: {outcome}" for tool, outcome in outcomes.items()]
            print(f"{names}, {device}", *columns, sep=" | ", flush=True)
    ours = sum("wheelhook" in tools for tools in working)
    on_pc = sum("pip on the PC" in tools for tools in working)
    on_board = sum("pip on the board" in tools for tools in working)
    print(
        f"of {len(working)}: wheelhook {ours}, pip on the PC {on_pc}, "
        f"pip at its best {on_pc + on_board}: {verdict(0 < ours == len(working))}"
    )


if __name__ == "__main__":
    # Else a run beside this one, as it prunes the cache, would remove our boards' /tmp.
    with Store(CACHE).in_use(None):
        main()
    sys.exit(exit_status())
