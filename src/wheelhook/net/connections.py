"""HTTP connections that stop waiting when their work is cancelled."""

import contextlib
import functools
import queue
import socket

from urllib3 import HTTPResponse
from urllib3.connection import HTTPConnection

from wheelhook.disk.cancelling import on_cancel
from wheelhook.disk.workers import start_thread


class _Cancellable(HTTPConnection):
    def connect(self) -> None:
        """Connect in a thread that can be left behind, since nothing interrupts a name look-up."""
        outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        connect = super().connect

        def attempt() -> None:
            try:
                connect()
                outcome.put(None)
            except Exception as error:
                outcome.put(error)

        with on_cancel(lambda: outcome.put(None)):
            if not start_thread(attempt):
                attempt()
            if error := outcome.get():
                raise error

    def getresponse(self) -> HTTPResponse:  # type: ignore[override]
        with on_cancel(self._hang_up):
            return super().getresponse()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError, AttributeError):  # it is closed already
            self.sock.shutdown(socket.SHUT_RDWR)


@functools.cache
def cancellable_class(usual: type[HTTPConnection]) -> type[HTTPConnection]:
    """A pool's own kind of connection, plain, TLS or SOCKS, made cancellable."""
    return type(usual.__name__, (_Cancellable, usual), {})
