"""The index as a WSGI app: its routes, its pages, and the HTTP status for each failure."""

from __future__ import annotations

import base64
import contextlib
import hmac
import json
import os
import re
import threading
from collections.abc import Callable, Generator, Iterable
from html import escape
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple
from urllib.parse import quote

from wheelhook.formats.flags import with_flags
from wheelhook.formats.index_page import Link, html_page, project_html, project_json
from wheelhook.gateway.build_queue import BuildQueue, Job
from wheelhook.gateway.offers import Listings, Offer, key_of_url
from wheelhook.model.errors import InputError, NoFitError, WheelhookError
from wheelhook.model.explanation import JudgedRelease
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.text import one_line
from wheelhook.version import __version__

if TYPE_CHECKING:
    from wheelhook.api.mirror import Mirror

JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"
_FORMS = {
    JSON: JSON,
    "application/vnd.pypi.simple.latest+json": JSON,
    HTML: HTML,
    "application/vnd.pypi.simple.latest+html": HTML,
    "text/html": "text/html",
    "text/*": "text/html",
    "*/*": "text/html",
}


def negotiate(accept: str) -> str | None:
    """The content type to answer with (PEP 691), or None if the client accepts none of ours."""
    ranked = []
    for item in (accept or "*/*").lower().replace(" ", "").split(","):
        kind, _, quality = item.partition(";q=")
        try:
            form = _FORMS[kind.partition(";")[0]]
            weight = float(quality or 1)
        except (KeyError, ValueError):
            continue
        is_specific = "*" not in kind
        ranked.append((weight, is_specific, form == JSON, kind, form))
    if not ranked:
        return None
    weight, _, _, _, form = max(ranked)
    return form if weight > 0 else None


def _root_page(form: str, mirror: Mirror) -> bytes:
    """The index's own page. No source can list every project, so it lists none.

    `enable` reads which indexes are behind it, as digests, since an address may be a secret.
    """
    if form == JSON:
        meta = {"api-version": "1.1", "_indexes": list(map(key_of_url, mirror.indexes))}
        return json.dumps({"meta": meta, "projects": []}).encode()
    text = f"<p>Packages for {escape(str(mirror.device))}. Add a project's name to the address.</p>"
    return html_page("wheelhook", [text]).encode()


def _link_to(offer: Offer) -> Link:
    file = offer.file
    url = f"../../files/{file.name}/{offer.key}/{quote(file.filename)}"
    return Link(file, url, offer.yanked, file.upload_time or offer.released, file.is_wheel)


def _verdict_table(releases: Iterable[JudgedRelease], device: str) -> str:
    """Every file's verdict, for a person. It has no links, which an installer would follow."""
    rows = []
    for judged in releases:
        notes = with_flags("; ".join(note.message for note in judged.notes))
        rows.append(f"<tr><th>{escape(str(judged.release.version))}<td><td><td>{escape(notes)}")
        for listed in judged.files:
            verdicts = listed.rejected or listed.warnings
            said = "; ".join(f"{verdict.rule}: {verdict.message}" for verdict in verdicts)
            state = "rejected" if listed.rejected else "accepted"
            cells = (listed.file.filename, listed.file.source, state, with_flags(said))
            rows.append("<tr>" + "".join(f"<td>{escape(one_line(cell))}" for cell in cells))
    return "\n".join([f"<h2>Verdicts for {escape(device)}</h2>", "<table>", *rows, "</table>"])


def _build_section(job: Job) -> str:
    if not job.failure:
        return f"<p>{escape(job.label)} is being built.</p>"
    text = escape(with_flags(job.failure))
    return f"<h2>Building {escape(job.label)} failed</h2>\n<pre>{text}</pre>"


def _is_browser(environ: dict[str, Any]) -> bool:
    accept, agent = environ.get("HTTP_ACCEPT", ""), environ.get("HTTP_USER_AGENT", "")
    return "xhtml" in accept or "Mozilla" in agent


_ROUTE = re.compile(
    r"(?:/(?P<prefix>[^/]+))??"
    r"/(?:simple(?P<project>/[^/]*/?)?|files/(?P<file>[^/]+/[0-9a-f]{64}/[^/]+))"
)
_TEXT = "text/plain; charset=utf-8"
_BYTES = "application/octet-stream"
_SAFETY = [
    ("X-Content-Type-Options", "nosniff"),
    ("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'"),
]
_USAGE = b"wheelhook serves /DEVICE/simple/, as in /pi-zero:bookworm/simple/\n"
_FOR_EVER = "max-age=31536000, immutable"
#: pip gives up after 15 seconds of silence.
HEARTBEAT_SECONDS = 2
_LONGEST_REASON = 400


class Reply(NamedTuple):
    status: int
    body: bytes | BinaryIO | Generator[bytes]
    content_type: str = _TEXT
    headers: tuple[tuple[str, str], ...] = (("Cache-Control", "no-cache"), ("Vary", "Accept"))
    #: In place of the status's usual phrase. It is all that pip shows of a failure.
    reason: str = ""


_NEEDS_SECRET = Reply(
    401,
    b"this package comes from an index that needs a login, so it needs the server's secret. "
    b"Run the `wheelhook enable` line that `wheelhook serve` printed.\n",
    headers=(("WWW-Authenticate", 'Basic realm="wheelhook"'), ("Cache-Control", "no-store")),
)


def _body_for(error: WheelhookError) -> bytes:
    return f"{with_flags(str(error))}\n".encode()


def _as_reason(text: str) -> str:
    line = one_line(with_flags(text))[:_LONGEST_REASON].rstrip(".:")
    return line.encode("ascii", "replace").decode()


def _instead_of_sdist(job: Job | None) -> Reply:
    """An installer that has chosen an sdist can't be given a wheel. This stops it, and says why."""
    said = job.state if job else "the server has too many builds to do. Run the command again later"
    reason = _as_reason(said)
    if job and job.failure:
        reason += ". The project's page on the server has more"
    body = f"{with_flags(job.failure) if job and job.failure else reason}\n".encode()
    return Reply(410, body, headers=(("Cache-Control", "no-store"),), reason=reason)


class Observer:
    """Is told of each request. This one does nothing."""

    def answered(self, client: str, request: str, status: int) -> None: ...

    def failed(self, error: WheelhookError) -> None: ...

    def admit(self, listings: Listings, offer: Offer) -> None:
        """Called before a file or its metadata is served. It may raise, to refuse."""

    def served(
        self, listings: Listings, offer: Offer, *, whole: bool, had_a_copy: bool
    ) -> None: ...


class Gateway:
    """The Simple API as a WSGI app.

    `listings_for` is given the path's first part, or "", and the User-Agent. It raises InputError
    for a wrong one. With `revalidate`, a client must ask before it uses a file from its own cache,
    so that the observer learns of that too. A private offer is only for clients whose password is
    the `secret`. With `builds`, sdists go to that queue, and up to `most_waiting` clients wait.
    """

    def __init__(
        self,
        listings_for: Callable[[str, str], Listings],
        observer: Observer,
        *,
        revalidate: bool = False,
        secret: str = "",
        builds: BuildQueue | None = None,
        most_waiting: int = 0,
    ) -> None:
        self._builds, self._may_wait = builds, threading.Semaphore(most_waiting)
        self._caching = "no-cache" if revalidate else _FOR_EVER
        self._listings_for, self._observer, self._secret = listings_for, observer, secret

    def _holds_secret(self, environ: dict[str, Any]) -> bool:
        with contextlib.suppress(ValueError):
            login = base64.b64decode(environ.get("HTTP_AUTHORIZATION", "").partition(" ")[2])
            return hmac.compare_digest(login.partition(b":")[2], self._secret.encode())
        return False

    def __call__(
        self, environ: dict[str, Any], start_response: Callable[..., object]
    ) -> Iterable[bytes]:
        method, path = environ["REQUEST_METHOD"], environ.get("PATH_INFO", "/")
        try:
            reply = self._route(path, environ)
        except WheelhookError as error:
            self._observer.failed(error)
            reply = Reply(502, _body_for(error))
            if isinstance(error, NoFitError):
                reply = Reply(410, reply.body, reason=_as_reason(str(error).partition("\n")[0]))
        client = environ.get("REMOTE_ADDR", "")
        self._observer.answered(client, one_line(f"{method} {path}"), reply.status)
        body, status = (
            reply.body,
            f"{reply.status} {reply.reason or HTTPStatus(reply.status).phrase}",
        )
        headers = [("Content-Type", reply.content_type), *reply.headers, *_SAFETY]
        if isinstance(body, Generator):
            start_response(status, [*headers, ("X-Accel-Buffering", "no")])  # for nginx
            return body
        size = len(body) if isinstance(body, bytes) else os.fstat(body.fileno()).st_size
        start_response(status, [*headers, ("Content-Length", str(size))])
        if isinstance(body, bytes):
            return [] if method == "HEAD" else [body]
        if method == "HEAD":
            body.close()
            return []
        wrapped: Iterable[bytes] = environ["wsgi.file_wrapper"](body, 2**16)
        return wrapped

    def _route(self, path: str, environ: dict[str, Any]) -> Reply:
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return Reply(405, b"only GET and HEAD\n")
        if path == "/health":
            health = {"format": 1, "status": "ok", "version": __version__}
            return Reply(200, json.dumps(health).encode(), "application/json")
        route = _ROUTE.fullmatch(path)
        if not route:
            return Reply(200 if path == "/" else 404, _USAGE)
        accept, agent = environ.get("HTTP_ACCEPT", ""), environ.get("HTTP_USER_AGENT", "")
        try:
            listings = self._listings_for(route["prefix"] or "", agent)
        except InputError as error:
            return Reply(404, _body_for(error))
        if route["file"]:
            return self._file(listings, environ, *route["file"].split("/"))
        name = (route["project"] or "").strip("/")
        if name and not is_project_name(name):
            return Reply(404, b"that is not a project's name\n")
        if route["project"] != (f"/{normalise(name)}/" if name else "/"):
            parent = "../" if path.endswith("/") else ""
            location = f"{parent}{normalise(name) or 'simple'}/"
            return Reply(301, b"", headers=(("Location", location),))
        form = negotiate(accept)
        if not form:
            return Reply(406, f"ask for {JSON} or text/html\n".encode())
        if not name:
            return Reply(200, _root_page(form, listings.mirror), form)
        return self._project(listings, environ, name, form)

    def _project(self, listings: Listings, environ: dict[str, Any], name: str, form: str) -> Reply:
        offers = listings.offers(name)
        if offers is None:
            return Reply(404, f"no source has {name}\n".encode())
        # Not 404, after which an installer might take a namesake from another index.
        if name in listings.private and not self._holds_secret(environ):
            return _NEEDS_SECRET
        is_installer = environ["REQUEST_METHOD"] == "GET" and not _is_browser(environ)
        sdist = listings.to_build(offers) if self._builds and is_installer else None
        job = self._builds.request(listings.mirror, sdist) if self._builds and sdist else None
        if not job or job.failure:
            return Reply(200, self._page(listings, environ, name, form, offers), form)

        def page_once_built(offers: list[Offer]) -> Generator[bytes]:
            # Those who wait must leave connections for others. The rest are told at the sdist.
            if self._may_wait.acquire(blocking=False):
                try:
                    while not job.done.wait(HEARTBEAT_SECONDS):
                        yield b"\n"  # JSON and HTML may both start with white space
                finally:
                    self._may_wait.release()
            with contextlib.suppress(WheelhookError):  # it is too late for another status
                offers = listings.offers(name, after=job.ended) or offers
            yield self._page(listings, environ, name, form, offers)

        return Reply(200, page_once_built(offers), form)

    def _page(
        self, listings: Listings, environ: dict[str, Any], name: str, form: str, offers: list[Offer]
    ) -> bytes:
        links, mirror = list(map(_link_to, offers)), listings.mirror
        if form == JSON:
            return project_json(name, links).encode()
        footer: list[str] = []
        if self._builds:
            jobs = (self._builds.known(mirror, offer.judged) for offer in offers)
            footer += map(_build_section, filter(None, jobs))
        if _is_browser(environ):
            footer.append(_verdict_table(mirror.listing(name) or (), str(mirror.device)))
        return project_html(name, links, "\n".join(footer)).encode()

    def _file(
        self, listings: Listings, environ: dict[str, Any], name: str, key: str, requested: str
    ) -> Reply:
        filename = requested.removesuffix(".metadata")
        offer = listings.find(normalise(name), key, filename) if is_project_name(name) else None
        if offer is None or (filename != requested and not offer.file.is_wheel):
            return Reply(404, b"no source lists that file for this device\n")
        if offer.is_private and not self._holds_secret(environ):
            return _NEEDS_SECRET
        if self._builds and listings.mirror.is_to_be_built(offer.judged):
            return _instead_of_sdist(self._builds.request(listings.mirror, offer.judged))
        is_whole = filename == requested
        self._observer.admit(listings, offer)
        body = listings.open(offer) if is_whole else listings.metadata(offer)
        tag = f'"{key}"'
        has_a_copy = environ.get("HTTP_IF_NONE_MATCH") == tag
        self._observer.served(listings, offer, whole=is_whole, had_a_copy=has_a_copy)
        if not offer.file.sha256:  # it may change under the same address
            return Reply(200, body, _BYTES, (("Cache-Control", "no-store"),))
        control = f"private, {self._caching}" if offer.is_private else self._caching
        caching = ("Cache-Control", control), ("ETag", tag)
        if not has_a_copy:
            return Reply(200, body, _BYTES, caching)
        if not isinstance(body, bytes):
            body.close()
        return Reply(304, b"", _BYTES, caching)
