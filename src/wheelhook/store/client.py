"""The HTTP client: credentials, retries, stalls, and plain words for what failed."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from wheelhook.model import limits
from wheelhook.model.errors import InputError, SourceError, UnreachableError
from wheelhook.model.settings import Settings
from wheelhook.model.urls import USERINFO, Login, host_of, is_web, origin, split_login
from wheelhook.store.logins import Logins
from wheelhook.store.secrets import Secrets, take_login, take_tokens
from wheelhook.store.threads import on_cancel, raise_if_cancelled, sleep

if TYPE_CHECKING:
    import requests

# No working clock is behind the day that this was written.
_EARLIEST_PLAUSIBLE = datetime(2026, 12, 1, tzinfo=UTC)


def describe_status(url: str, status: int) -> str:
    if status in (401, 403):
        advice = "Check the credentials, in the index's URL, ~/.netrc or the keyring."
        if status == 403:
            advice += f' If it means "not there", pass `ignore_error_codes="{host_of(url)}=403"`.'
    elif status in (407, 511):
        advice = (
            "The network wants a login: check the proxy's credentials, or sign in to the portal."
        )
    else:
        advice = "Try again later, or check the index's address."
    return f"{host_of(url)} answered HTTP {status} for {url}. {advice}"


def describe_failure(url: str, error: Exception, secrets: Secrets) -> SourceError:
    """Our error for a request that got no response. An UnreachableError is worth another try."""
    import requests

    host, text = host_of(url), USERINFO.sub("://", secrets.mask(str(error)))
    if re.search("malloc failure|annot allocate memory|MemoryError", text):
        raise MemoryError
    if isinstance(error, requests.exceptions.SSLError) and "EOF" not in text:
        return SourceError(describe_certificate(host, text, datetime.now(UTC)))
    if isinstance(error, requests.Timeout):
        return UnreachableError(
            f"can't reach {host}: it timed out. Check the network, or raise `timeout`."
        )
    if isinstance(error, requests.ConnectionError):
        cause = re.search(r"\[Errno -?\d+\] ([\w ]+)", text)
        reason = cause[1].strip() if cause else "the connection was dropped"
        if isinstance(error, requests.exceptions.ProxyError):
            return UnreachableError(
                f"can't reach {host} through the proxy: {reason}. Check the proxy setting."
            )
        return UnreachableError(f"can't reach {host}: {reason}. Check the network and the address.")
    return SourceError(
        f"the request for {url} failed: {text}. Check the address and the proxy setting."
    )


def describe_certificate(host: str, detail: str, now: datetime) -> str:
    """Describe a TLS failure, and point at the clock if that may be the cause."""
    found = re.search(r"certificate verify failed: ([^(]+)", detail)
    if not found:
        found = re.search(r"\[SSL: (\w+)", detail)
    reason = found[1].strip() if found else "the handshake failed"
    if now < _EARLIEST_PLAUSIBLE or "not yet valid" in detail or "has expired" in detail:
        advice = (
            f"This machine's clock says {now:%Y-%m-%d}, and a Pi forgets the time when it is off. "
            "If that is wrong, run `sudo timedatectl set-ntp true` or `sudo date -s`."
        )
    else:
        advice = "If the network has its own certificate authority, name it with `cert`."
    return f"the TLS certificate of {host} can't be verified: {reason}. {advice}"


def retry_after(header: str | None) -> float:
    """Seconds to wait, from either form of the header."""
    if not header:
        return 0
    if header.strip().isdecimal():
        return float(header)
    from email.utils import parsedate_to_datetime  # slow to import, and rarely needed

    try:
        return parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _is_exempt(url: str, no_proxy: Iterable[str]) -> bool:
    """Whether the URL's host is in one of these domains or networks, as uv reads them."""
    import ipaddress

    host = urlsplit(url).hostname or ""
    for entry in no_proxy:
        if entry == "*" or f".{host}".endswith(f".{entry.lower().lstrip('.')}"):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


CONNECTIONS = 16
#: In `trusted_host`, this stands for uv's "*". To pip, a star is only a name that no host has.
ANY_HOST = "any-host.invalid"
_BUSY = (408, 429, 500, 502, 503, 504, 520, 522, 524)
# The shares of `timeout` that an impatient caller waits, to connect and then to be answered.
_IMPATIENT_SHARES = (0.2, 0.4)
_OUTAGE_SECONDS = 60
_CHUNK_BYTES = 2**18
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# Its bucket answers 403 for a project that it lacks. uv makes the same exception.
_KNOWN_MISSING_CODES = (("download.pytorch.org", 403),)


class CutError(SourceError):
    """The body stopped before its end."""


class BusyError(UnreachableError):
    """The host would only say that it can't answer now, as with HTTP 503."""


def back_off(attempt: int) -> float:
    """The seconds to wait after a failed attempt, counting from 0."""
    return float(min(0.25 * 2**attempt, 8))


class Client:
    """Makes HTTP requests as the settings say. Safe to share between threads.

    `requests` is imported on first use: a warm install never needs it.
    """

    def __init__(self, settings: Settings, *, anonymous: bool = False) -> None:
        self.settings, self._is_anonymous = settings, anonymous
        self._logins = Logins(settings)
        self.secrets = Secrets(settings._tokens)
        self._lock = threading.Lock()
        self._session: requests.Session | None = None
        self._options: dict[str, dict[str, Any]] = {}
        self._answered: set[str] = set()
        self._down: dict[str, tuple[float, str]] = {}

    def learn(self, url: str) -> str:
        """Remember the URL's credentials, and return the URL without them."""
        url, login = take_login(url)
        if login:
            self._logins.add(url, login)
        return take_tokens(url, self.secrets.tokens)

    def log_in(self, url: str, login: Login | str) -> None:
        """Keep a user and a password, or a token, for the index at a URL. No error repeats them."""
        match login:
            case str() if re.fullmatch("[!-~]+", login.strip()):
                self._logins.add(url, login.strip())
            case (str(user), str(password)):
                self._logins.add(url, (user, password))
            case _:
                raise InputError(
                    f"the login for {host_of(url)} is neither a user and a password, "
                    "nor a token of one ASCII word. Check what its plugin was given."
                )

    def has_login(self, url: str) -> bool:
        """Whether a request for the URL may carry a login, or a certificate of ours."""
        options = self._options_for(url)
        may_ask = self.settings.keyring_provider != "disabled"
        return bool(options["login"] or options["cert"] or may_ask)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _connect(self) -> requests.Session:
        with self._lock:
            if self._session is None:
                from wheelhook.store.transport import new_session

                self._session = new_session(CONNECTIONS, self._options_for)
            return self._session

    def _options_for(self, url: str) -> dict[str, Any]:
        """How to reach the URL. Asked for each redirect, so no login leaves its host.

        Only a redirect's URL can hold a login here, and that serves this one request.
        """
        url, in_redirect = split_login(url)
        options = dict(self._options_of_host(url))
        netrc = options.pop("netrc")
        if self._is_anonymous:
            return {**options, "login": None, "cert": None}
        login = in_redirect or self.secrets.login_in_link(url) or self._logins.find(url, netrc)
        return {**options, "login": login}

    def _options_of_host(self, url: str) -> dict[str, Any]:
        key = origin(url)
        if key not in self._options:
            self._options[key] = self._configured_options(url)
        return self._options[key]

    def _configured_options(self, url: str) -> dict[str, Any]:
        from requests import utils

        settings = self.settings
        bundle = settings.cert or next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
        if origin(url).startswith("https"):
            for path in bundle, settings.client_cert:
                if path and not os.path.exists(path):
                    raise InputError(
                        f"the certificate file {path} does not exist. "
                        "Correct the setting that names it."
                    )
        verify: bool | str = str(bundle) if bundle else True
        host = host_of(url)
        if not {host, host.rpartition(":")[0], ANY_HOST}.isdisjoint(settings.trusted_host):
            verify = False
        proxies = {"all": settings.proxy} if settings.proxy else utils.get_environ_proxies(url)
        if proxy := settings.https_proxy if url.startswith("https:") else settings.http_proxy:
            proxies = {} if _is_exempt(url, settings.no_proxy) else {"all": proxy}
        return {
            "verify": verify,
            "cert": str(settings.client_cert) if settings.client_cert else None,
            "proxies": proxies,
            "netrc": utils.get_netrc_auth(url),
        }

    @contextlib.contextmanager
    def get(
        self,
        url: str,
        headers: Mapping[str, str],
        *,
        impatient: bool = False,
        is_page: bool = False,
    ) -> Iterator[requests.Response]:
        """Send a GET, and yield a response with a status of 2xx, 304, 404 or 416, its body unread.

        An `impatient` caller gives a host that is not known to work one short try. If the URL
        `is_page` of an index, any other status by which that index means "not there" becomes 404.
        """
        if self.settings.offline:
            raise UnreachableError(
                f"{url} is not in the cache, and `offline` is set. Run once without it."
            )
        if not is_web(url):
            raise SourceError(
                f"nothing can fetch {url}: it is not http(s), and no plugin takes it."
            )
        raise_if_cancelled()
        impatient = impatient and origin(url) not in self._answered
        url = split_login(self.learn(url))[0]
        with (
            self._send_logged_in(url, headers, impatient) as response,
            on_cancel(lambda: _hang_up(response)),
        ):
            codes = (*_KNOWN_MISSING_CODES, *self.settings.ignore_error_codes)
            if is_page and (host_of(url), response.status_code) in codes:
                response.status_code = 404
            if response.status_code >= 300 and response.status_code not in (304, 404, 416):
                raise SourceError(self._describe(response))
            yield response

    def _describe(self, response: requests.Response) -> str:
        return describe_status(self.secrets.mask(response.url), response.status_code)

    def _send_logged_in(
        self, url: str, headers: Mapping[str, str], impatient: bool
    ) -> requests.Response:
        """Send a request. The keyring is asked for a missing password, or after a refusal."""
        if self.settings.keyring_provider == "disabled" or self._is_anonymous:
            return self._send(url, headers, impatient)
        self._ask_keyring(url, was_refused=False)
        response = self._send(url, headers, impatient)
        if response.status_code == 401 and self._ask_keyring(response.url, was_refused=True):
            response.close()
            response = self._send(url, headers, impatient)
        return response

    def _ask_keyring(self, url: str, *, was_refused: bool) -> bool:
        netrc = self._options_of_host(url)["netrc"]
        return self._logins.ask_keyring(url, netrc, was_refused=was_refused)

    def _send(self, url: str, headers: Mapping[str, str], impatient: bool) -> requests.Response:
        """Send a request, and try again while the host is unreachable or busy."""
        session = self._connect()
        import requests
        import urllib3

        server, revealed = origin(url), self.secrets.reveal(url)
        since, reason = self._down.get(server, (None, ""))
        if impatient and since is not None and time.monotonic() - since < _OUTAGE_SECONDS:
            raise UnreachableError(reason)
        to_connect, to_answer = _IMPATIENT_SHARES if impatient else (1, 1)
        timeout = to_connect * self.settings.timeout, to_answer * self.settings.timeout
        attempt = 0
        while True:
            pause = back_off(attempt)
            try:
                response = session.get(revealed, headers=headers, stream=True, timeout=timeout)
            except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
                failure = describe_failure(url, error, self.secrets)
                if not isinstance(failure, UnreachableError):
                    raise failure from None
            else:
                if response.status_code not in _BUSY:
                    self._answered.add(server)
                    return response
                response.close()
                failure = BusyError(self._describe(response))
                pause = max(pause, retry_after(response.headers.get("Retry-After")))
                if pause > limits.RETRY_AFTER_SECONDS:
                    failure = BusyError(
                        f"{host_of(url)} is busy, and asks to wait {pause:.0f} s. Try again then."
                    )
            if impatient or attempt >= self.settings.retries or pause > limits.RETRY_AFTER_SECONDS:
                self._answered.discard(server)
                self._down[server] = (time.monotonic(), str(failure))
                raise failure
            sleep(pause)
            attempt += 1

    def chunks(self, response: requests.Response, *, decode: bool = False) -> Iterator[bytes]:
        """The body. Raises CutError if it breaks off, goes quiet or only trickles."""
        import urllib3

        host = host_of(response.url)
        try:
            while chunk := response.raw.read1(_CHUNK_BYTES, decode_content=decode):
                raise_if_cancelled()  # after a hang-up, TLS may give undecrypted bytes
                yield chunk
        except (TimeoutError, urllib3.exceptions.TimeoutError):
            raise CutError(f"{host} stalled for {self.settings.timeout:g} s") from None
        except (urllib3.exceptions.HTTPError, OSError):
            raise CutError(f"the connection to {host} broke off") from None

    def body(self, response: requests.Response, limit: int) -> bytes:
        """The whole body, decoded. Raises SourceError if it is more than `limit` bytes."""
        too_large = SourceError(
            f"{self.secrets.mask(response.url)} is larger than the limit of {limit // 2**20} MiB. "
            "Check the address."
        )
        if (content_length(response) or 0) > limit:
            raise too_large
        data = bytearray()
        for chunk in self.chunks(response, decode=True):
            data += chunk
            if len(data) > limit:
                raise too_large
        return bytes(data)


def _hang_up(response: requests.Response) -> None:
    with contextlib.suppress(OSError, RuntimeError, ValueError):  # it has ended already
        response.raw.shutdown()


def content_length(response: requests.Response) -> int | None:
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and len(length) < 20 else None
