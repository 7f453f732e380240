"""A requests session that can be cancelled, and decides credentials, proxy and trust per hop."""

import base64
import contextlib
import functools
import http.client
import io
import math
import os
import queue
import re
import socket
import ssl
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPResponse
from urllib3.connection import HTTPConnection
from urllib3.exceptions import InsecureRequestWarning
from urllib3.util import create_urllib3_context

from wheelhook.model.urls import Login, split_login
from wheelhook.store.threads import on_cancel, start_thread
from wheelhook.version import __version__

_STALL_BYTES = 1024


class _Paced(io.RawIOBase):
    """A socket's bytes. It times out once a whole timeout's wait has brought less than 1 KiB."""

    def __init__(self, stream: Any, timeout: float) -> None:
        self._stream, self._timeout = stream, timeout
        self.restart()

    def restart(self) -> None:
        self._bytes, self._waited = 0, 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._waited > self._timeout:
            raise TimeoutError
        start = time.monotonic()
        count: int = self._stream.readinto(buffer)
        if self._bytes:  # the wait for the first byte has the socket's own timeout
            self._waited += time.monotonic() - start
        self._bytes += count
        if self._bytes >= _STALL_BYTES:
            self.restart()
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()


class _PacedResponse(http.client.HTTPResponse):
    """A response whose headers and framing can't be sent a byte at a time, any more than a body."""

    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self._paced = _Paced(self.fp.detach(), sock.gettimeout() or math.inf)
        self.fp = io.BufferedReader(self._paced)

    def begin(self) -> None:
        super().begin()
        self._paced.restart()


def _tls_context() -> ssl.SSLContext:
    """A context that accepts what pip and uv do, such as an authority that has no `keyUsage`."""
    context = create_urllib3_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which is on from Python 3.13
    return context


class _Cancellable(HTTPConnection):
    response_class = _PacedResponse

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


class _PerHopAdapter(HTTPAdapter):
    def __init__(self, connections: int, options_for: Callable[[str], dict[str, Any]]) -> None:
        super().__init__(pool_maxsize=connections)
        self._options_for = options_for
        self._silenced: set[str] = set()
        self._lock = threading.Lock()
        self._contexts: dict[object, ssl.SSLContext] = {}

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        options = self._options_for(request.url or "")
        request.url = split_login(request.url or "")[0]
        request.headers.pop("Authorization", None)
        if login := options.pop("login"):
            request.headers["Authorization"] = _authorization(login)
        if not options["verify"] and request.url.startswith("https:"):
            self._silence_warning(urlsplit(request.url).hostname or "")
        response = super().send(request, *args, **{**kwargs, **options})
        length = response.raw.length_remaining
        is_small = (
            length is not None and length < 2**16 and "Content-Encoding" not in response.headers
        )
        if response.is_redirect and not is_small:
            response.close()  # `requests` would read all of its body, however long
            response.raw = io.BytesIO()
        return response

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = cancellable_class(type(pool).ConnectionCls)
        return pool

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify and host["scheme"] == "https":
            return host, {"cert_reqs": "CERT_REQUIRED", "ssl_context": self._trust(verify, cert)}
        return host, pool

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        if not verify:  # else each connection would load the certificates again
            super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]

    def _trust(self, bundle: str | bool, client_cert: str | None) -> ssl.SSLContext:
        """The user's authorities, or else the system's as in pip, and certifi's."""
        with self._lock:
            if (bundle, client_cert) not in self._contexts:
                context = _tls_context()
                if not isinstance(bundle, str):
                    context.load_default_certs()
                path = bundle if isinstance(bundle, str) else requests.utils.DEFAULT_CA_BUNDLE_PATH
                try:
                    context.load_verify_locations(
                        **{"capath" if os.path.isdir(path) else "cafile": path}
                    )
                    if client_cert:
                        context.load_cert_chain(client_cert)
                except OSError as error:
                    raise requests.exceptions.SSLError(error) from error
                self._contexts[bundle, client_cert] = context
            return self._contexts[bundle, client_cert]

    def _silence_warning(self, host: str) -> None:
        """Drop urllib3's warning about one host, which the user chose to trust."""
        # Once only: adding a filter again removes it for a moment, while other threads send.
        with self._lock:
            if host not in self._silenced:
                warnings.filterwarnings("ignore", f".*'{re.escape(host)}'", InsecureRequestWarning)
                self._silenced.add(host)


def _authorization(login: Login | str) -> str:
    if isinstance(login, str):
        return f"Bearer {login}"
    credentials = base64.b64encode(":".join(login).encode()).decode()
    return f"Basic {credentials}"


def new_session(connections: int, options_for: Callable[[str], dict[str, Any]]) -> requests.Session:
    """A session that asks `options_for` about each URL: its `login`, and options for `send`."""
    session = requests.Session()
    session.trust_env = False  # `options_for` reads the environment, once per host
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    session.headers["User-Agent"] = f"wheelhook/{__version__} Python/{python}"
    adapter = _PerHopAdapter(connections, options_for)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session
