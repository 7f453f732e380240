"""An index that answers as PyPI or as piwheels does."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from html import escape
from typing import Any

from werkzeug import Request, Response
from werkzeug.exceptions import HTTPException
from werkzeug.wsgi import FileWrapper

from wheelhook.model.names import normalise, parse_filename
from wheelhook.model.wheel import Metadata
from wheelhook.testing.wheels import Built, build_sdist, build_wheel

_JSON = "application/vnd.pypi.simple.v1+json"


@dataclass
class _Listed:
    built: Built
    sha256: str
    metadata: Metadata
    apt: list[str]
    builder: str


@dataclass
class _Release:
    released: str = "2024-01-01 00:00:00"
    yanked: bool = False
    skip_reason: str = ""
    files: dict[str, _Listed] = field(default_factory=dict)


class Index:
    """A package index in memory. Point wheelhook at its `simple`, or its `url` for piwheels.

    Stock it with `wheel`, `sdist`, `add` and `release`. As piwheels, it serves JSON documents and
    plain HTML pages. As PyPI, it serves PEP 691. Both serve PEP 658, if `serves_metadata`.
    `requests` records what was asked. `intercept` may return a response in place of the usual one.
    """

    def __init__(self, name: str, url: str, *, like_piwheels: bool = False) -> None:
        self.name, self.url, self.simple = name, url, f"{url}/simple"
        self.like_piwheels = like_piwheels
        self.serves_metadata = True
        self._archived: set[str] = set()
        self.requests: list[Request] = []
        self.intercept: Callable[[Request], Response | None] = lambda request: None
        #: Documents to serve as they are, by project.
        self.documents: dict[str, bytes] = {}
        self._projects: dict[str, dict[str, _Release]] = {}
        self._files: dict[str, Built] = {}

    def release(
        self,
        name: str,
        version: str,
        *,
        yanked: bool | None = None,
        skip_reason: str = "",
        released: str = "",
    ) -> None:
        """List a release, with or without files, or change its facts."""
        release = self._projects.setdefault(normalise(name), {}).setdefault(version, _Release())
        if yanked is not None:
            release.yanked = yanked
        if skip_reason:
            release.skip_reason = skip_reason
        if released:
            release.released = released

    def add(self, built: Built, *, apt: Iterable[str] = (), builder: str = "cp311") -> Built:
        """List a file. A second one of the same name replaces the first, as a rebuild does."""
        parsed = parse_filename(built.filename)
        assert parsed, f"{built.filename} is not a distribution's file name"
        self.release(parsed.project, str(parsed.version))
        listed = _Listed(
            built, built.sha256, Metadata.parse(built.metadata.decode()), list(apt), builder
        )
        self._projects[parsed.project][str(parsed.version)].files[built.filename] = listed
        self._files[built.filename] = built
        return built

    def wheel(
        self,
        name: str,
        version: str = "1.0",
        tag: str = "py3-none-any",
        *,
        apt: Iterable[str] = (),
        builder: str = "cp311",
        **contents: Any,
    ) -> Built:
        """Build and add a wheel whose `MARKER` is this index's name. See `build_wheel`."""
        built = build_wheel(name, version, tag, **{"marker": self.name, **contents})
        return self.add(built, apt=apt, builder=builder)

    def sdist(self, name: str, version: str = "1.0", **contents: Any) -> Built:
        """Build and add an sdist. See `build_sdist`."""
        return self.add(build_sdist(name, version, **contents))

    def serve_instead(self, built: Built, data: bytes) -> None:
        """Keep the listing, but send other bytes."""
        self._files[built.filename] = Built(built.filename, data, built.metadata)

    def archive(self, built: Built) -> None:
        """Move a file to another address and leave a 404, as piwheels does with old ones."""
        self._archived.add(built.filename)

    def _address(self, name: str, filename: str) -> str:
        folder = "archive" if filename in self._archived else "simple"
        return f"{self.url}/{folder}/{name}/{filename}"

    def respond(self, request: Request) -> Response:
        self.requests.append(request)
        return self.intercept(request) or self.usual_response(request)

    def usual_response(self, request: Request) -> Response:
        """The answer when nothing intercepts the request."""
        kind, _, path = request.path.removeprefix("/").partition("/")
        name, _, rest = path.partition("/")
        response = None
        if kind == "project" and self.like_piwheels:
            response = self._document_response(request, name, rest)
        elif kind in ("simple", "archive") and rest:
            if (rest.removesuffix(".metadata") in self._archived) == (kind == "archive"):
                response = self._download_response(request, rest)
        elif kind == "simple":
            response = self._page_response(request, name)
        return response or Response("<h1>404 Not Found</h1>", 404, content_type="text/html")

    def _document_response(self, request: Request, name: str, rest: str) -> Response | None:
        if name not in self.documents and name not in self._projects:
            return None
        if rest == "json":
            return Response(status=301, headers={"Location": f"{request.path}/"})
        if rest == "json/":
            body = self.documents.get(name) or json.dumps(self.document(name))
            return Response(body, content_type="application/json")
        return None

    def _page_response(self, request: Request, name: str) -> Response | None:
        if name not in self._projects:
            return None
        if not self.like_piwheels and _JSON in request.headers.get("Accept", ""):
            return Response(self._json_page(name), content_type=_JSON)
        return Response(self._html_page(name), content_type="text/html")

    def _download_response(self, request: Request, filename: str) -> Response | None:
        built = self._files.get(filename.removesuffix(".metadata"))
        if built is None:
            return None
        if filename == built.filename:
            return _file_response(request, built.data)
        return Response(built.metadata) if self.serves_metadata else None

    def document(self, name: str) -> dict[str, Any]:
        """The project as piwheels describes it."""

        def describe(listed: _Listed) -> dict[str, Any]:
            lines = listed.metadata.get_all("Requires-Dist")
            needed = [line for line in lines if "extra" not in line.partition(";")[2]]
            names = {normalise(re.split(r"[^\w.-]", line)[0]) for line in needed}
            return {
                "file_url": self._address(name, listed.built.filename),
                "filehash": listed.sha256,
                "filesize": len(listed.built.data),
                "builder_abi": listed.builder,
                "platform": listed.built.filename.removesuffix(".whl").rpartition("-")[2],
                "requires_python": listed.metadata.get("Requires-Python"),
                "apt_dependencies": listed.apt,
                "pip_dependencies": sorted(names),
            }

        releases = {}
        for version, release in self._projects[name].items():
            files = {filename: describe(listed) for filename, listed in release.files.items()}
            releases[version] = {**vars(release), "files": files}
        return {"package": name, "releases": releases}

    def _entries(self, name: str) -> list[dict[str, Any]]:
        return [
            {
                "filename": filename,
                "url": self._address(name, filename) if filename in self._archived else filename,
                "hashes": {"sha256": listed.sha256},
                "size": len(listed.built.data),
                "requires-python": listed.metadata.get("Requires-Python"),
                "upload-time": f"{release.released.replace(' ', 'T')}Z",
                "yanked": release.yanked,
                "core-metadata": self.serves_metadata and bool(listed.built.metadata),
            }
            for release in self._projects[name].values()
            for filename, listed in release.files.items()
        ]

    def _json_page(self, name: str) -> str:
        page = {"name": name, "versions": list(self._projects[name]), "files": self._entries(name)}
        return json.dumps({"meta": {"api-version": "1.1"}, **page})

    def _html_page(self, name: str) -> str:
        links = []
        for entry in self._entries(name):
            attributes = f'href="{entry["url"]}#sha256={entry["hashes"]["sha256"]}"'
            if entry["requires-python"]:
                attributes += f' data-requires-python="{escape(entry["requires-python"])}"'
            if entry["core-metadata"]:
                attributes += ' data-core-metadata="true"'
            if entry["yanked"]:
                attributes += ' data-yanked=""'
            links.append(f"<a {attributes}>{entry['filename']}</a>")
        return f"<!DOCTYPE html><title>Links for {name}</title>\n" + "\n".join(links)


def _file_response(request: Request, data: bytes) -> Response:
    # Werkzeug refuses a suffix that is longer than the file, where web servers send the whole.
    suffix = re.fullmatch(r"bytes=-(\d+)", request.headers.get("Range", ""))
    if suffix and int(suffix[1]) > len(data):
        request.environ["HTTP_RANGE"] = "bytes=0-"
    response = Response(
        FileWrapper(io.BytesIO(data), 2**18),
        content_type="application/octet-stream",
        direct_passthrough=True,
    )
    response.content_length = len(data)
    try:
        return response.make_conditional(request, accept_ranges=True, complete_length=len(data))
    except HTTPException as error:
        return Response(status=error.code)
