"""An old application on a clean, emulated trixie board, which is sent Python 3.11."""

import os
import shutil
from pathlib import Path

import pytest
from ssh_boards import SSHD, Boards
from standalone_pythons import pack, publish
from support import named_device, run

from wheelhook import Settings
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.plugins.debian.archive import Archive, RootFileSystem
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store
from wheelhook.testing import build_wheel

pytestmark = pytest.mark.real
MAIN = """
import sys, numpy, PIL.Image, spidev
def main():
    pixels = numpy.asarray(PIL.Image.new("L", (4, 4), 3).resize((2, 2), PIL.Image.ANTIALIAS))
    spidev.SpiDev()
    print(sys.version_info[:2], PIL.__version__, numpy.__version__, pixels.sum())
"""


def bookworms_python(store, settings):
    """Debian's Python 3.11 for arm64, as an archive that runs from any folder."""
    archive = Archive(store.roots, "bookworm", "arm64", settings, Reporter())
    RootFileSystem("debian").add(archive.trees(["python3.11", "libpython3.11-dev"]))
    for part in "lib/python3.11", "include/python3.11", "include/aarch64-linux-gnu/python3.11":
        place = part.replace("aarch64-linux-gnu/", "")
        shutil.copytree(
            f"debian/usr/{part}",
            f"prefix/{place}",
            ignore=shutil.ignore_patterns("config-3*", "sitecustomize.py"),
            dirs_exist_ok=True,
        )
    os.mkdir("prefix/bin")
    shutil.copy("debian/usr/bin/python3.11", "prefix/bin")
    os.symlink("python3.11", "prefix/bin/python3")
    return pack("prefix", "python.tar.gz")


def test_pins_that_end_at_3_11_run_on_trixie_with_a_library_that_is_built(
    tmp_path, httpserver, monkeypatch
):
    if not os.path.exists(SSHD):
        pytest.skip("needs Debian's openssh-server")
    cache = Path(os.environ["WHEELHOOK_CACHE_DIR"])
    store, settings = Store(cache), Settings(cache)
    publish(httpserver, bookworms_python(store, settings), "3.11.2", "aarch64", monkeypatch)
    boards = Boards(tmp_path / "ssh")
    monkeypatch.setenv("PATH", str(boards.bin), prepend=":")
    root = DebianRoot(named_device("pi5:trixie-64"), store, settings, Reporter())
    root.start(str(tmp_path / "root"), ["base-files"])
    boards.add_emulated("garden", root, Command([], "/tmp", {}))  # which has no network
    pins = ["pillow==9.5.0", "numpy==1.26.4", "spidev"]
    app = build_wheel("app", scripts=["app"], requires=pins, files={"app/__init__.py": MAIN})
    deploy = "wheelhook", "deploy", app.save("dist"), "--to", "garden", "--build", "spidev"

    with boards.serving():
        run(*deploy, "--python", "3.11")
        assert run("ssh", "garden", ".local/bin/app") == "(3, 11) 9.5.0 1.26.4 12\n"
        boards.traffic("garden")
        assert "was up to date" in run(*deploy)
        assert boards.traffic("garden")[1] < 100_000
    assert len(httpserver.log) == 1
