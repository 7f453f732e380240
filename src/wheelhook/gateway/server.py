"""Serves the app with waitress: for one wrapped command, or for a fleet with a path per device."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import logging
import os
import re
import resource
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from wheelhook.gateway.app import Gateway, Observer
from wheelhook.gateway.build_queue import BuildQueue
from wheelhook.gateway.offers import ListingRules, Listings
from wheelhook.model.errors import InputError, InstallError, WheelhookError
from wheelhook.store.threads import Pool, start_thread

if TYPE_CHECKING:
    from wheelhook.api.mirror import Mirror
    from wheelhook.api.session import Session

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
    """A listening socket that pauses when the process runs out of files or memory."""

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


KEY_BYTES = 32


def kept_key(path: Path) -> bytes | None:
    """Random bytes, the same every time, from a file that only this user can read.

    None if there can be no such file.
    """
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with open(descriptor, "r+b") as stream:
            status = os.fstat(descriptor)
            if status.st_uid == os.geteuid() and not status.st_mode & 0o077:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                key = stream.read(KEY_BYTES)
                if len(key) != KEY_BYTES:
                    stream.seek(0)
                    stream.write(key := os.urandom(KEY_BYTES))
                return key
    return None


# Long enough for a fleet that starts together to share one lookup.
_FLEET_RULES = ListingRules(seconds=3, most_projects=64, yank_stale=True, mark_private=True)
# Of the connections, for clients that wait for a build.
_SHARE_THAT_MAY_WAIT = 0.5
_DEVICE_WITH_PYTHON = re.compile(r"([^@]+)@(3\.\d{1,2})")


class _Log(Observer):
    """Writes a line for each request and error."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write

    def answered(self, client: str, request: str, status: int) -> None:
        self._write(f"{client} {request} {status}")

    def failed(self, error: WheelhookError) -> None:
        self._write(f"error: {error}")


def fleet_gateway(
    session: Session, log: Callable[[str], object], secret: str, builds: BuildQueue
) -> Gateway:
    """The app of `wheelhook serve`. A path that names no device is for the session's own.

    A device's name may end in another Python's version, as in pi5:trixie-64@3.14.
    """
    mirror = functools.partial(session.mirror, build=True, for_strangers=True)
    by_device = {"": Listings(mirror(), _FLEET_RULES)}
    lock = threading.Lock()

    def mirror_for(name: str) -> Mirror:
        if not (found := _DEVICE_WITH_PYTHON.fullmatch(name)):
            return mirror(device=name)
        return mirror(device=mirror_for(found[1]).device.with_python(Version(found[2])))

    def listings_for(prefix: str, user_agent: str) -> Listings:
        name = prefix.strip().lower()
        with lock:
            if name not in by_device:
                by_device[name] = Listings(mirror_for(name), _FLEET_RULES)
            return by_device[name]

    waiting = int(_connection_limit() * _SHARE_THAT_MAY_WAIT)
    return Gateway(listings_for, _Log(log), secret=secret, builds=builds, most_waiting=waiting)
