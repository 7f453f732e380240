"""Reads wheels in a second process, since one process runs Python on only one core at a time.

The reader only fills the cache with the facts that the built-in checks will ask for. Every verdict
is still given by the main process, so a reader that is late, or fails, changes no result.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
import sys
import threading
from subprocess import DEVNULL, PIPE, Popen

from wheelhook.model.device import Device
from wheelhook.model.settings import Settings
from wheelhook.planning.imports.reading import certain_imports
from wheelhook.plugins.manager import Plugins
from wheelhook.store.cache import Store
from wheelhook.store.wheels import StoredWheel

# It must import wheelhook from where this process did, which may be a zipapp.
_SCRIPT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_IDLE = b"."


class Reader:
    """A process that reads one wheel at a time for a device. Safe to share between threads."""

    def __init__(self, store: Store, device: Device) -> None:
        self._store, self._device = store, device
        # poetry-core puts its own `packaging` first, which may not unpickle our versions.
        path = [entry for entry in sys.path if not str(entry).endswith("poetry/core/_vendor")]
        command = [sys.executable, "-I", "-S", "-B", "-c", _SCRIPT, *path]
        self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        self._idle = threading.Semaphore(0)

    def wait(self) -> None:
        """Wait until it is free, or has ended. Once it has, it is given no more work."""
        assert self._process.stdout
        with contextlib.suppress(OSError, ValueError):  # it was closed meanwhile
            if self._process.stdout.read(1) == _IDLE:
                self._idle.release()

    def read(self, wheel: StoredWheel) -> None:
        """Have the wheel read and wait for that, unless the reader is busy or still starting."""
        assert self._process.stdin
        # If its archive hasn't been needed so far, an earlier run has read it.
        if wheel.file.sha256 in self._store.verified and self._idle.acquire(blocking=False):
            job = self._store.folder, wheel.file, wheel.archive(), self._device
            with contextlib.suppress(Exception):  # it has died, or a plugin's class won't pickle
                pickle.dump(job, self._process.stdin)
                self._process.stdin.flush()
                self.wait()

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()


def serve() -> None:
    """The reader's own loop. It ends at any error, which the main process will meet for itself."""
    plugins = Plugins(discover=False)
    while True:
        sys.stdout.buffer.write(_IDLE)
        sys.stdout.flush()
        folder, file, archive, device = pickle.load(sys.stdin.buffer)
        wheel = StoredWheel(Store(folder), file, functools.partial(str, archive))
        with wheel.reading():
            settings = Settings(folder)
            system = plugins.system(device, settings)
            plugins.hook.wheelhook_inspect(
                wheel=wheel, device=device, system=system, settings=settings
            )
            certain_imports(wheel, device)
