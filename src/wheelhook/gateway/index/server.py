"""Serves a WSGI app with waitress."""

from __future__ import annotations

import contextlib
import errno
import logging
import resource
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from wheelhook.model.errors import InputError, InstallError
from wheelhook.store.threads import Pool, start_thread

# Lets the caller start its installer before our imports compete with it.
_HEAD_START_SECONDS = 0.01
# uv opens dozens of connections, and a fleet has many uvs.
_CONNECTIONS = 900
# A request holds its socket, the cache's locks, and a file or an upstream connection.
_FILES_PER_CONNECTION, _SPARE_FILES = 4, 16
_ACCEPT_PAUSE_SECONDS = 0.05
_STOP_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket. Clients may connect at once, and wait until the server runs."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        plain = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"can't listen on {host}:{port}: {reason}. Choose another --host or --port."
        ) from None
    return _Listener(fileno=plain.detach())


class _Listener(socket.socket):
    def accept(self) -> tuple[socket.socket, Any]:
        try:
            return super().accept()
        except OSError as error:
            # The client is still waiting, so waitress would try again at once, for ever.
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                time.sleep(_ACCEPT_PAUSE_SECONDS)
            raise


class _Dispatcher:
    """Gives each request a thread when it comes.

    waitress has a fixed number, and clients that wait for one slow download would take them all.
    """

    def __init__(self) -> None:
        self._pool = Pool(_CONNECTIONS)

    def add_task(self, task: Any) -> None:
        def serve() -> None:
            with contextlib.suppress(Exception):  # the task has answered 500, if it could
                task.service()

        self._pool.submit(serve)

    def shutdown(self) -> None:
        self._pool.close()


class Server:
    """Serves the app that `make_app` makes, in a thread, for the length of a `with` block."""

    def __init__(self, make_app: Callable[[], Any], listener: socket.socket) -> None:
        self._make_app, self._listener = make_app, listener
        self._channels: dict[int, Any] = {}
        self._server: Any = None
        self._ready = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> None:
        self._thread = start_thread(self._run)
        if not self._thread:
            raise InstallError(
                "the gateway needs a thread, and the system allows no more. "
                "Raise the limit on processes or memory (see `ulimit -a`)."
            )

    def _run(self) -> None:
        time.sleep(_HEAD_START_SECONDS)
        try:
            # Imported here, so that the installer is already starting up meanwhile.
            import waitress.server

            logging.getLogger("waitress").setLevel(logging.ERROR)
            self._server = waitress.server.create_server(
                self._make_app(),
                map=self._channels,
                sockets=[self._listener],
                threads=0,
                connection_limit=_connection_limit(),
                asyncore_use_poll=True,
                max_request_body_size=1024,
                ident="wheelhook",
            )
            self._server.task_dispatcher = _Dispatcher()
        except BaseException:
            self._listener.close()  # a client must fail rather than wait for ever
            raise
        finally:
            self._ready.set()
        self._server.run()

    def __exit__(self, *exception: object) -> None:
        self._ready.wait(_STOP_SECONDS)
        if not (self._server and self._thread):
            return
        try:
            # waitress documents no way to stop from another thread. These are its internals.
            self._server.task_dispatcher.shutdown()
            with contextlib.suppress(OSError):  # it was awake, and has closed the trigger already
                self._server.trigger.pull_trigger(self._close_channels)
        except (AttributeError, TypeError):
            # Without them, refuse new clients. The threads are daemons, and end with the process.
            with contextlib.suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)
        else:
            self._thread.join(_STOP_SECONDS)

    def _close_channels(self) -> None:
        for channel in list(self._channels.values()):
            channel.close()


def _connection_limit() -> int:
    """As many as there are file descriptors for. Further clients wait their turn."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return _CONNECTIONS
    return max(4, min(_CONNECTIONS, (files - _SPARE_FILES) // _FILES_PER_CONNECTION))


def allow_more_files() -> None:
    """Raise this process's limit on open files to what a full server needs, if it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _CONNECTIONS * _FILES_PER_CONNECTION + _SPARE_FILES
    if soft != resource.RLIM_INFINITY and soft < wanted:
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
