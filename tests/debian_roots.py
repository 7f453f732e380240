"""The Debian roots in which builds run, for tests that need a board's own system."""

import tempfile
from pathlib import Path

from support import named_device

from wheelhook import Settings
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store


def on_board(device, site, code, apt=(), *, cache):
    """The output of Python code, run under qemu on a clean board with `site` and `apt`."""
    store, settings = Store(Path(cache)), Settings(Path(cache))
    with store.scratch() as folder, tempfile.TemporaryFile() as output:
        root = DebianRoot(named_device(device), store, settings, Reporter())
        root.start(f"{folder}/root", apt)
        command = Command(["python3", "-c", code], "/tmp", {"PYTHONPATH": str(site)}, [str(site)])
        status = root.run(command, output)
        output.seek(0)
        said = output.read().decode()
    assert status == 0, said
    return said
