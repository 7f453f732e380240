"""Locks a folder against other threads and processes.

The lock is the kernel's, on the folder itself: it leaves no file, and dies with its holder.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

from wheelhook.disk.cancelling import sleep

# A blocking `flock` could not be cancelled.
_POLL_SECONDS = 0.02


class InUseError(Exception):
    """Someone else has the lock."""


def give_up() -> None:
    """An `on_wait` that raises InUseError instead of waiting."""
    raise InUseError


@contextlib.contextmanager
def folder_lock(
    folder: str, *, shared: bool = False, on_wait: Callable[[], object] | None = None
) -> Iterator[None]:
    """Lock `folder`, making it if need be. `on_wait` runs before any waiting, and may raise."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    while True:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not _try_to_lock(descriptor, mode):
                if on_wait:
                    on_wait()
                while not _try_to_lock(descriptor, mode):
                    sleep(_POLL_SECONDS)
            # The last holder may have removed the folder.
            if os.path.isdir(folder) and os.path.samestat(os.fstat(descriptor), os.stat(folder)):
                yield
                return
        finally:
            os.close(descriptor)


def _try_to_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
