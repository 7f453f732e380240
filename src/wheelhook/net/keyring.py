"""Asks the `keyring` program for an index's credentials, as pip and uv do."""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
from collections.abc import Sequence

from wheelhook.model.errors import InputError
from wheelhook.model.urls import Login, host_of


def login_from_keyring(url: str, indexes: Sequence[str], user: str | None) -> Login | None:
    """The login that is kept under the URL's index, or else under its host."""
    program = shutil.which("keyring")
    if not program:
        raise InputError(
            "--keyring-provider subprocess needs `keyring` on PATH. Run: pipx install keyring"
        )
    host = host_of(url)
    own = [index for index in indexes if host_of(index) == host]
    own.sort(key=lambda index: not url.startswith(index))
    services = [f"{own[0]}/", own[0], host] if own else [host]
    for service in services:
        words = ["--mode=creds", "--output=json", "get", service]
        if user:
            words = ["get", service, user]
        done = subprocess.run([program, *words], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        answer = done.stdout.decode(errors="replace").rstrip("\r\n")
        if done.returncode or not answer:
            continue
        if user:
            return user, answer
        with contextlib.suppress(ValueError, KeyError, TypeError):  # older ones need a user's name
            found = json.loads(answer)
            return str(found["username"]), str(found["password"])
    return None
