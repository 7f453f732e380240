"""The commands for a fleet: `serve`, and `enable` and `disable`, which point installers at it."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import shlex
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from wheelhook.cli import options
from wheelhook.formats.config_files import NO_HOME, user_folder
from wheelhook.formats.flags import with_flags
from wheelhook.gateway import enabling
from wheelhook.gateway.build_queue import BuildQueue
from wheelhook.gateway.server import (
    KEY_BYTES,
    Server,
    allow_more_files,
    fleet_gateway,
    kept_key,
    listen,
)
from wheelhook.model.device import THIS_MACHINE, Device
from wheelhook.model.errors import InputError
from wheelhook.model.text import printable
from wheelhook.model.urls import with_login
from wheelhook.store.threads import Pool

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.cli.output import Output

DEFAULT_PORT = 8314
_ANY = ("0.0.0.0", "::")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_STOP = {signal.SIGINT, signal.SIGTERM}
_POLL_SECONDS = 0.1


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on.",
)
@click.option(
    "--port",
    default=DEFAULT_PORT,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="0 takes a free one.",
)
@options.settings_of("serve")
def serve(host: str, port: int, **given: Any) -> None:
    """Serve wheelhook's choices as a package index, with a path per device and one cache.

    With --build it also builds, in a root, the wheels that boards ask for and no index has.

    \b
    Example:
      wheelhook serve --host 0.0.0.0 --build :all:
      pip install -i http://SERVER:8314/pi-zero:bookworm/simple/ --trusted-host SERVER numpy
    """
    with options.session(given) as (session, output):
        session.recover()
        allow_more_files()
        output.share_terminal()

        def log(line: str) -> None:
            if not session.settings.quiet or line.startswith(("error", "warning")):
                click.echo(printable(with_flags(line)), err=True)

        key_file = session.settings.cache_dir / "serve-secret"
        if not (key := kept_key(key_file)):
            log(f"warning: {key_file} can't be kept private, so a restart changes the secret")
        secret = (key or os.urandom(KEY_BYTES))[:16].hex()
        builds = BuildQueue(log)
        app = fleet_gateway(session, log, secret, builds)
        listener = listen(host, port)
        url_host = f"[{host}]" if ":" in host else host
        root = f"http://{url_host}:{listener.getsockname()[1]}"
        for_boards = root.replace(url_host, socket.gethostname(), 1) if host in _ANY else root
        # Handled, not blocked: a build's processes would inherit the mask, and be unstoppable.
        caught: list[int] = []
        for number in _STOP:
            signal.signal(number, lambda number, frame: caught.append(number))
        with contextlib.redirect_stderr(_LossyLog()), Server(lambda: app, listener):
            lines = [
                f"Serving {root}/simple/ for {session.device}",
                f"and {root}/DEVICE/simple/ for any named device",
                "For packages that need your login, run this on a board:",
                f"  wheelhook enable {shlex.quote(for_boards)} --secret {secret}",
            ]
            with contextlib.suppress(OSError):  # it goes to the same log
                output.result({"format": 1, "url": root, "secret": secret}, lines)
            while not caught:
                time.sleep(_POLL_SECONDS)
            builds.close()
            log("Stopped")


_MOST_WAITING = 1000
_FLUSH_SECONDS = 0.2


class _LossyLog(io.TextIOBase):
    """Writes to descriptor 2 from a thread of its own. What can't be written is dropped."""

    encoding = "utf-8"

    def __init__(self) -> None:
        # If it was closed from the start, its number may be a client's socket by now.
        self._is_open = sys.__stderr__ is not None
        self._waiting: collections.deque[bytes] = collections.deque(maxlen=_MOST_WAITING)
        self._writer = Pool(1)
        self._is_stuck = False

    def isatty(self) -> bool:
        return self._is_open and os.isatty(2)

    def write(self, text: str) -> int:
        if self._is_open:
            self._waiting.append(str.encode(text, errors="replace"))
        return len(text)

    def flush(self) -> None:
        """Wait a moment for the writing, unless the reader is known to have stopped."""
        if self._is_stuck or not self._waiting:
            return
        drained = threading.Event()
        self._writer.submit(lambda: self._drain(drained))
        if not drained.wait(_FLUSH_SECONDS):
            self._is_stuck = not drained.is_set()

    def _drain(self, drained: threading.Event) -> None:
        while self._waiting:
            with contextlib.suppress(OSError):  # a full disk, or a pipe that nobody reads
                os.write(2, self._waiting.popleft())
        drained.set()
        self._is_stuck = False


_user = click.option(
    "--user", is_flag=True, help="Your own configuration, even when there is a venv."
)


@click.command()
@click.argument("url", default=f"http://127.0.0.1:{DEFAULT_PORT}")
@click.option("--secret", help="What the server printed, for packages that need its login.")
@_user
@options.python
@options.settings_of("enable")
def enable(url: str, secret: str | None, user: bool, **given: Any) -> None:
    """Point plain pip and `uv pip` at the `wheelhook serve` at URL.

    It changes the configuration of the active venv or ./.venv; with none, or with --user, your own.

    \b
    Examples:
      wheelhook enable
      wheelhook enable http://fleet.lan:8314 --user
    """
    with options.session(given) as (session, output):
        venv = _venv(given["python"], user)
        index = with_login(_index_url(url, session), "wheelhook" if secret else "", secret or "")
        enabling.require_own_indexes_served(index, venv, session.settings)
        _show(output, enabling.enable(index, venv), f"pip and uv now ask {index}")
        for choice in enabling.indexes_before_ours():
            output.note(f"uv still asks the index in {choice.origin} first")


@click.command()
@_user
@options.python
@options.settings_of("disable")
def disable(user: bool, **given: Any) -> None:
    """Restore the files that `enable` changed, byte for byte.

    \b
    Example:
      wheelhook disable --user
    """
    with options.session(given) as (_, output):
        changes = enabling.disable(_venv(given["python"], user))
        nothing = "Nothing was enabled here. For your own configuration, add --user."
        _show(output, changes, "Disabled" if changes else nothing)


def _index_url(url: str, session: Session) -> str:
    """The address, on the server at `url`, of the index for the session's device."""
    if not url.startswith(("http://", "https://")) or any(map(str.isspace, url)):
        raise InputError(
            f"{url!r} is not a server's address. Write it like http://fleet.lan:{DEFAULT_PORT}."
        )
    root = url.rstrip("/").removesuffix("/simple")
    if urlsplit(root).path:
        return f"{root}/simple/"
    device = session.device
    named = _known_device(device, session.known_devices())
    if not named and device.name == THIS_MACHINE and urlsplit(root).hostname in _LOOPBACK:
        return f"{root}/{THIS_MACHINE}@{device.python_minor}/simple/"
    if not named:
        raise InputError(
            f"the server has no name for {device}. "
            "Pass --device with the nearest that `wheelhook device --list` shows."
        )
    python = "" if named.python_minor == device.python_minor else f"@{device.python_minor}"
    return f"{root}/{named.name}{python}/simple/"


def _known_device(device: Device, known: Sequence[Device]) -> Device | None:
    """The named device that is this one, but perhaps for its Python."""

    def traits(of: Device) -> tuple[object, ...]:
        return of.board, of.os, of.machine, of.arm_level, of.libc, of.hard_float

    same = [other for other in known if traits(other) == traits(device)]
    return min(same, key=lambda other: other.name != device.name, default=None)


def _venv(python: str | None, user: bool) -> Path | None:
    """The venv whose configuration is meant, or None for the user's own."""
    named = Path(python or os.environ.get("VIRTUAL_ENV") or ".venv").absolute()
    for folder in named, named.parent.parent:
        if not user and (folder / "pyvenv.cfg").is_file():
            return folder
    if python and not user:
        raise InputError(f"{python} is not in a venv. Name one, or pass --user.")
    if user_folder("XDG_CONFIG_HOME", ".config").is_relative_to(NO_HOME):
        raise InputError("this user has no home folder to configure. Set HOME, or name a venv.")
    return None


def _show(output: Output, changes: list[enabling.EditedFile], headline: str) -> None:
    data = {
        "format": 1,
        "files": [{"path": str(change.path), "outcome": change.outcome} for change in changes],
    }
    output.result(data, [headline, *(f"  {change.path}: {change.outcome}" for change in changes)])
