"""Keeps secrets out of addresses, so that any address in the program may be shown or stored.

An address holds `${NAME}` in place of a secret, and only the HTTP client and git fill it in. Text
from anyone but the user goes through `without_variables` first, so it can name no variable.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from wheelhook.model.errors import InputError
from wheelhook.model.urls import (
    QUERY_TOKEN,
    USERINFO,
    VARIABLE,
    Login,
    host_of,
    last_segment,
    origin,
    split_login,
    without_variables,
)

#: The names of the variables that have been seen in addresses. Builds inherit none of them.
_in_addresses: set[str] = set()
_LOGIN_OF_VARIABLES = re.compile(rf"(?:[^:]*:)?{VARIABLE.pattern}:?")
# What leads up to a path or a query, the path's folders, its last segment, and the query.
_ADDRESS = re.compile(r"((?:[\w+]+:)?//[^/?#]*|)([^?#]*/|)([^?#]*)(\?[^#]*|)")
_ONE_ADDRESS = re.compile(r"""[^\s'"]+""")


class UnsetVariableError(InputError):
    """An address or a line names a variable that the environment lacks."""


def note_variable(name: str) -> None:
    """Treat the variable as one that may hold a secret."""
    _in_addresses.add(name)


def _value_of(found: re.Match[str]) -> str:
    note_variable(found[1])
    return os.environ[found[1]]


def take_login(url: str) -> tuple[str, Login | None]:
    """As `split_login`, but a login whose secret is a variable is read, and stays in the URL."""
    bare, login = split_login(url)
    written = urlsplit(url).netloc.rpartition("@")[0] if login else ""
    if "${" not in written:
        return bare, login
    kept = url if _LOGIN_OF_VARIABLES.fullmatch(written) else bare
    try:
        user, _, password = VARIABLE.sub(_value_of, written).partition(":")
    except KeyError:  # ~/.netrc or the keyring may have the login
        return kept, None
    return kept, (unquote(user), unquote(password))


def take_tokens(url: str, tokens: dict[str, str], page: str = "") -> str:
    """The URL with a variable in place of each token in its query. Those go into `tokens`.

    It may be a link on a `page`.
    """
    if "?" not in url or not QUERY_TOKEN.search(url):
        return url
    whole = urljoin(page, url)
    # No other host can have the variable sent to it.
    host, file = hashlib.sha256(origin(whole).encode(errors="replace")).hexdigest(), _file_of(whole)

    def take(found: re.Match[str]) -> str:
        name = f"{found[1][1:-1]}_{host[:8]}".upper().replace("-", "_")
        tokens[f"{name} {file}"] = found[2]
        return f"{found[1]}${{{name}}}"

    return QUERY_TOKEN.sub(take, url)


def _file_of(url: str) -> str:
    """What a token is kept under, since an index may sign each of its links differently."""
    return f"{origin(url)} {last_segment(url).removesuffix('.metadata')}"


def _link_to(url: str) -> str:
    """What a link's login is kept under. It serves that one file, and the file's metadata."""
    return origin(url) + unquote(urlsplit(url).path).removesuffix(".metadata")


class Secrets:
    """Fills secrets into addresses on their way out, and takes them from what comes back."""

    def __init__(self, tokens: Mapping[str, str]) -> None:
        self.tokens = dict(tokens)
        #: The variables that have been filled in, by their values.
        self._sent: dict[str, str] = {}
        self._in_links: dict[str, Login] = {}

    def login_in_link(self, url: str) -> Login | None:
        """The login that a page's link had for this file."""
        # A stranger's link can't choose the account that an index's pages are read with.
        return None if url.endswith("/") else self._in_links.get(_link_to(url))

    def reveal(self, url: str) -> str:
        """The address to send. Raises UnsetVariableError."""
        file = _file_of(url) if "${" in url else ""

        def value(found: re.Match[str]) -> str:
            if token := self.tokens.get(f"{found[1]} {file}"):
                return token
            try:
                secret = _value_of(found)
            except KeyError:
                raise UnsetVariableError(
                    f"{url} needs the environment variable {found[1]}, which is not set. "
                    f"Set it to what {host_of(url)} expects there."
                ) from None
            if secret:
                self._sent |= dict.fromkeys([secret, quote(secret, safe="")], found[0])
            return secret

        return VARIABLE.sub(value, url)

    def mask(self, text: str) -> str:
        """The text, with variables in place of their values in its addresses."""
        sent = [secret for secret in list(self._sent) if secret in text]
        if not sent:
            return text
        either = "|".join(map(re.escape, sorted(sent, key=len, reverse=True)))
        # A short value may be part of any word. A percent-encoded character ends one.
        whole = re.compile(rf"(?:(?<![^\W_])|(?<=%\w\w))(?:{either})(?![^\W_])")

        def in_part(part: str) -> str:
            return whole.sub(lambda found: self._sent[found[0]], part)

        def in_address(word: re.Match[str]) -> str:
            parts = _ADDRESS.match(word[0])
            assert parts
            host, folders, name, query = parts.groups()
            name = self._sent.get(name, name) if folders else name
            return f"{host}{in_part(folders)}{name}{in_part(query)}{word[0][parts.end() :]}"

        return _ONE_ADDRESS.sub(in_address, text)

    def are_in(self, text: str) -> bool:
        return bool(USERINFO.search(text) or QUERY_TOKEN.search(text)) or self.mask(text) != text

    def taken_from(self, value: Any, url: str, page: str) -> tuple[Any, bool]:
        """What was parsed from a page, fit to cache, and whether its links had their own secrets.

        `url` is what was asked for, and `page` where that led.
        """
        # Another address's variable may have changed by the time that this page is used again.
        own = Secrets({})
        own.reveal("".join(found[0] for found in VARIABLE.finditer(url) if found[1] in os.environ))
        text = json.dumps(value, ensure_ascii=False)
        if not any(sign in text for sign in ["$", "?", "@", *own._sent]):
            return value, False
        tokens: dict[str, str] = {}
        logins: dict[str, Login] = {}

        def cleaned(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: cleaned(inner) for key, inner in part.items()}
            if isinstance(part, list | tuple):
                return list(map(cleaned, part))
            if not isinstance(part, str):
                return part
            bare, login = split_login(part)
            if login and login != ("git", ""):
                part, logins[_link_to(urljoin(page, bare))] = bare, login
            return take_tokens(own.mask(without_variables(part)), tokens, page)

        value = cleaned(value)
        self.tokens |= tokens
        self._in_links |= logins
        return value, bool(tokens or logins)


_CREDENTIAL = re.compile(
    r"(?i)(^|_)(TOKEN|SECRET|PASSW(OR)?D|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)"
    r"|^(PIP|UV|WHEELHOOK|POETRY|PDM|HATCH|TWINE|FLIT)_.*(USERNAME|AUTH|CLIENT_CERT)$"
)


def without_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """The environment that a build may inherit. What it needs to download, it keeps."""
    secrets = [value for name in list(_in_addresses) if (value := variables.get(name))]
    kept = {}
    for name, value in variables.items():
        if name.lower().endswith("_proxy") or name.startswith("CARGO_REGISTR"):
            kept[name] = value
        elif name not in _in_addresses and not _CREDENTIAL.search(name):
            # An index's address stays, or a build that runs pip would turn to PyPI.
            if "://" in value:
                value = QUERY_TOKEN.sub(r"\1", USERINFO.sub("://", value))
                for secret in secrets:
                    value = value.replace(f"/{secret}/", "/****/")
            kept[name] = value
    return kept
