"""Chooses the login for a request: an index's own, or one from .netrc, uv or the keyring."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import shlex
import shutil
import subprocess
from urllib.parse import quote, unquote, urlsplit

from wheelhook.model.errors import InputError
from wheelhook.model.settings import Settings
from wheelhook.model.urls import VARIABLE, Login, host_of, is_piwheels, is_pypi, is_web, origin
from wheelhook.store.threads import Once


class Logins:
    """The user's logins, each for the index that it was given with. Safe to share between threads.

    As in pip, an address gets the login of the index that has the longest path in common with it.
    No login leaves its host and port. A login that is a string is a token.
    """

    def __init__(self, settings: Settings) -> None:
        indexes = [settings.index_url, *settings.extra_index_url]
        indexes += [index for _, index in settings.package_index]
        self._by_index: dict[str, Login | str | None] = dict.fromkeys(
            map(_place, filter(is_web, indexes))
        )
        for url, login in settings._logins.items():
            self.add(url, login)
        self._uv = shlex.split(settings.uv_command or "")
        self._asked_uv: Once[tuple[str, str], Login | str | None] = Once()
        self._asked_keyring: Once[str, Login | None] = Once()

    def add(self, url: str, login: Login | str) -> None:
        self._by_index[_place(url)] = login

    def find(self, url: str, netrc: Login | None) -> Login | str | None:
        """The login to send. `netrc` is what that file has for the URL's host."""
        logins = [self._by_index[index] for index in self._nearest(url)]
        own = logins[0] if logins else None
        if isinstance(own, str) or (own and own[1]):
            return own
        user = own[0] if own else ""
        if netrc and user in ("", netrc[0]):
            return netrc
        return self._from_uv(url, user) or next(filter(None, logins), None)

    def ask_keyring(self, url: str, netrc: Login | None, *, was_refused: bool) -> bool:
        """Look for a bare user's password, or after a refusal for a whole login. True if found."""
        index = next(iter(self._nearest(url)), origin(url))
        own = self._by_index.get(index)
        is_bare = isinstance(own, tuple) and not own[1] and self.find(url, netrc) == own
        if not (is_bare or was_refused):
            return False
        if own and not is_bare:  # another thread may have asked since the request was sent
            return self._asked_keyring.get(index, lambda: None) is not None
        user = own[0] if own else ""
        login = self._asked_keyring.get(index, lambda: _from_keyring(index, user))
        if login:
            self._by_index[index] = login
        return login is not None

    def _nearest(self, url: str) -> list[str]:
        """The known indexes of the URL's host, the likeliest to be its own first."""
        server, path = origin(url), _segments(url)

        def nearness(index: str) -> tuple[int, bool, bool, bool]:
            own = _segments(index)
            common = max(count for count in range(len(own) + 1) if _starts(path, own[:count]))
            has_login = self._by_index[index] is not None
            return common, common == len(own), has_login, origin(index) == server

        # A host that moves us from http to https still gets its credentials; never the reverse.
        servers = server, server.replace("https:", "http:", 1)
        indexes = [index for index in list(self._by_index) if origin(index) in servers]
        return sorted(indexes, key=nearness, reverse=True)

    def _from_uv(self, url: str, user: str) -> Login | str | None:
        """What `uv auth login` has stored. It is asked for before any request is refused.

        An index may answer a stranger with 404, and a public namesake would then be taken.
        """
        is_public = is_pypi(url) or is_piwheels(url) or host_of(url) == "files.pythonhosted.org"
        if not self._uv or is_public:
            return None
        path = _segments(url)
        index = next((one for one in self._nearest(url) if _starts(path, _segments(one))), None)
        asked = index or "/".join([origin(url), *map(quote, path[:-1])])
        login = self._asked_uv.get((asked, user), lambda: _stored_by_uv(self._uv, asked, user))
        if login and index:  # its files may lie outside the path that uv has the login for
            self._by_index[index] = login
        return login


def _place(url: str) -> str:
    """The address without a login, a query or a last slash."""
    return origin(url) + urlsplit(url).path.rstrip("/")


def _segments(url: str) -> list[str]:
    """The parts of its path as they are sent, with their variables filled in."""
    path = VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), urlsplit(url).path)
    return unquote(path).rstrip("/").split("/")[1:]


def _starts(path: list[str], start: list[str]) -> bool:
    return path[: len(start)] == start


def _stored_by_uv(uv: list[str], url: str, user: str) -> Login | str | None:
    address = url.replace("://", f"://{quote(user, safe='')}@", 1) if user else url
    # A uv that is too old to have this command answers nothing.
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        done = subprocess.run(
            [*uv, "auth", "helper", "--protocol=bazel", "get"],
            input=json.dumps({"uri": f"{address}/"}).encode(),
            capture_output=True,
        )
        scheme, _, secret = json.loads(done.stdout)["headers"]["Authorization"][0].partition(" ")
        if scheme != "Basic":
            return str(secret)
        name, _, password = base64.b64decode(secret).decode().partition(":")
        return name, password
    return None


def _from_keyring(index: str, user: str) -> Login | None:
    """The login that is kept under the index, or else under its host."""
    program = shutil.which("keyring")
    if not program:
        raise InputError(
            '`keyring_provider="subprocess"` needs `keyring` on PATH. Run: pipx install keyring'
        )
    own = [f"{index}/", index] if _segments(index) else []
    for service in *own, host_of(index):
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
