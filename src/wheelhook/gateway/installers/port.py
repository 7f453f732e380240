"""Gives a wrapper's gateway the address that it had last time.

pip and uv file their caches by address, so a new one would cost a new copy of everything. But uv
takes a cached wheel by its name alone, so the address must change with whatever decides the bytes
behind a name.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wheelhook.gateway.index.server import listen
from wheelhook.model.errors import InputError
from wheelhook.model.urls import is_local, local_path

if TYPE_CHECKING:
    from wheelhook.api.session import Session

_KEY_BYTES = 32
# Below the ports that the kernel hands out by itself.
_PORTS = range(20000, 32000)
# Up to this many commands can run at once, each on a port that it will get again.
_NEIGHBOURS = 4
_DECIDING_SETTINGS = """
    index_url extra_index_url package_index find_links folder_index piwheels_url no_piwheels
    no_index plugin recipe config_settings
"""
_SOURCE_OPTION = re.compile(r"(?m)^\s*(?:-[if]|--(?:extra-|no-)?(?:index|find-links|pypi)).*")


class Port(NamedTuple):
    """A listening socket, and the first part of the gateway's paths.

    That is a secret, so that other users of this machine can't reach a private index through us.
    """

    listener: socket.socket
    secret: str

    @property
    def root(self) -> str:
        return f"http://127.0.0.1:{self.listener.getsockname()[1]}/{self.secret}"


def open_port(session: Session, requirements_files: Iterable[str]) -> Port:
    """Start listening. `requirements_files` are the texts of the command's own files."""
    facts = repr(list(_deciding_facts(session, requirements_files))).encode(errors="replace")
    settings = session.settings
    key = os.urandom(_KEY_BYTES) if settings.no_cache else _users_key(settings.cache_dir)
    digest = hmac.digest(key, facts, "sha256")
    first, secret = int.from_bytes(digest[-4:]), f"wheelhook-{digest[:8].hex()}"
    for number in range(first, first + _NEIGHBOURS):
        with contextlib.suppress(InputError):  # it is in use
            return Port(listen("127.0.0.1", _PORTS[number % len(_PORTS)]), secret)
    return Port(listen("127.0.0.1", 0), secret)


def _deciding_facts(session: Session, requirements_files: Iterable[str]) -> Iterator[object]:
    settings = session.settings
    yield session.device.to_json() | {"kernel": ""}
    yield [getattr(settings, name) for name in _DECIDING_SETTINGS.split()]
    yield [plugin.name for plugin in session.plugins() if plugin.enabled]
    lines = [line for text in requirements_files for line in _SOURCE_OPTION.findall(text)]
    yield lines
    # A wheel in a folder is often built again under the same name.
    folders = [local_path(url) for url in settings.find_links if is_local(url)]
    for folder in [*folders, *(re.split(r"[\s=]", line.strip())[-1] for line in lines)]:
        with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
            yield sorted((entry.name, entry.stat().st_mtime_ns) for entry in entries)


def _users_key(cache: Path) -> bytes:
    """Random bytes that only this user can read, and that last as long as the cache's folder."""
    path, key = cache / f"gateway-key-{os.geteuid()}", os.urandom(_KEY_BYTES)
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with open(descriptor, "r+b") as stream:
            status = os.fstat(descriptor)
            if status.st_uid == os.geteuid() and not status.st_mode & 0o077:
                kept = stream.read(_KEY_BYTES)
                if len(kept) == _KEY_BYTES:
                    return kept
                stream.seek(0)
                stream.write(key)
    return key
