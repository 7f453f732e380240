"""Counts the real applications that work on a clean board after one command on a PC, beside pip.

Arguments pick applications by their first package. It fails unless all of ours work.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

from rig import BIN, DOWNLOADS, exit_status, verdict

from wheelhook import Device, Session, WheelhookError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.store.layout import Store
from wheelhook.systems.machine import Command
from wheelhook.systems.roots import DebianRoot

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


def outcome_on_board(device: Device, site: Path, apt: Collection[str], code: str) -> str:
    """What comes of running `code` on a board that has only Python and `apt`."""
    with tempfile.TemporaryDirectory(dir=site.parent) as folder, tempfile.TemporaryFile() as log:
        board = DebianRoot(device, Store(CACHE), Settings(CACHE), Reporter())
        board.start(f"{folder}/root", apt)
        script = f"import site; site.addsitedir({str(site)!r}); {code}"
        status = board.run(Command(["python3", "-c", script], "/tmp", {}, [str(site)]), log)
        log.seek(0)
        said = log.read().decode().strip().rpartition("\n")[2]
    return f"installs, then fails: {said or status}" if status else "works"


def pip_installs(device: Device, packages: list[str], site: Path) -> bool:
    """pip's own way to install for another machine, given every tag that the device takes."""
    options = ["--only-binary=:all:", f"--python-version={device.python}", f"--target={site}"]
    options += [f"--platform={tag}" for tag in device.platforms]
    command = [BIN / "pip", "--isolated", "install", "--no-compile", *options, *packages]
    return not subprocess.run(command, capture_output=True).returncode


def compare(name: str, packages: list[str], code: str, home: Path) -> tuple[str, str]:
    """The outcomes of ours and of pip's, whose board gets the apt packages that we name too."""
    options = {"no_piwheels": True, "read_config": False, "cache_dir": CACHE, "build": [":all:"]}
    with Session(name, target=home / "ours", **options) as session:
        device, apt = session.device, ()
        try:
            apt = session.install(packages).apt
            ours = outcome_on_board(device, home / "ours", apt, code)
        except WheelhookError as error:
            ours = f"stops: {error}"
    if not pip_installs(device, packages, home / "pip"):
        return ours, "stops"
    return ours, outcome_on_board(device, home / "pip", apt, code)


def main() -> None:
    outcomes = []
    DOWNLOADS.mkdir(exist_ok=True)
    for device, apps in APPS.items():
        for names, code in apps.items():
            if sys.argv[1:] and names.split()[0] not in sys.argv:
                continue
            start = time.perf_counter()
            with tempfile.TemporaryDirectory(dir=DOWNLOADS) as folder:
                ours, pips = compare(device, names.split(), code, Path(folder))
            outcomes.append((ours, pips))
            seconds = time.perf_counter() - start
            print(f"{names}, {device}, {seconds:.0f} s: {ours} | pip {pips}", flush=True)
    ours, pips = (column.count("works") for column in zip(*outcomes, strict=True))
    print(f"of {len(outcomes)}: wheelhook {ours}, pip {pips}: {verdict(ours == len(outcomes))}")


if __name__ == "__main__":
    main()
    sys.exit(exit_status())
