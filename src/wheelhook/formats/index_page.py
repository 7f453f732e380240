"""Writes the pages of a package index (PEP 503 and 691). Text from other indexes is escaped."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from typing import Any, NamedTuple
from urllib.parse import quote

from wheelhook.model.containers import grouped_by
from wheelhook.model.releases import DistFile
from wheelhook.model.text import one_line

_COPIED_TO_LINKS = ("requires-python", "size", "upload-time")


class Link(NamedTuple):
    """A file on a project's page. `yanked` is the reason, True without one, or False."""

    file: DistFile
    url: str
    yanked: bool | str = False
    uploaded: datetime | None = None
    #: Whether the index serves its METADATA too (PEP 658).
    has_metadata: bool = False


def project_json(name: str, links: Sequence[Link]) -> str:
    has_sizes = all(link.file.size is not None for link in links)
    page = {
        "meta": {"api-version": "1.1" if has_sizes else "1.0"},  # 1.1 promises sizes
        "name": name,
        "versions": list(dict.fromkeys(str(link.file.version) for link in links)),
        "files": list(map(_entry, links)),
    }
    return json.dumps(page)


def project_html(name: str, links: Iterable[Link], footer: str = "") -> str:
    """A project's page, with the HTML of `footer` under its links."""
    return html_page(f"Links for {name}", [*(_anchor(_entry(link)) for link in links), footer])


def static_index(files: Iterable[DistFile]) -> dict[str, str]:
    """The pages, by path, with which any web server is an index of the files beside `simple`."""
    in_order = sorted(files, key=lambda file: (file.name, file.filename))
    pages, anchors = {}, []
    for name, own in grouped_by(lambda file: file.name, in_order).items():
        links = [Link(file, f"../../{quote(file.filename)}") for file in own]
        pages[f"simple/{name}/index.html"] = project_html(name, links)
        anchors.append(f'<a href="{name}/">{name}</a><br>')
    return {**pages, "simple/index.html": html_page("Projects", anchors)}


def html_page(title: str, body: Iterable[str]) -> str:
    """A whole HTML page. `title` is text, and `body` is lines of HTML."""
    head = (
        '<meta charset="utf-8"><meta name="pypi:repository-version" content="1.0">'
        f"<title>{escape(title)}</title>"
    )
    style = "<style>body{font-family:sans-serif}td,th{padding:0 .6em;text-align:left}</style>"
    lines = [
        "<!DOCTYPE html>",
        f"<html><head>{head}{style}</head><body><h1>{escape(title)}</h1>",
        *body,
        "</body></html>",
    ]
    return "\n".join(lines) + "\n"


def _hashes(file: DistFile) -> dict[str, str]:
    if file.sha256:
        return {"sha256": file.sha256}
    algorithm, _, digest = file.other_hash.partition(":")
    return {algorithm: digest} if digest else {}


def _entry(link: Link) -> dict[str, Any]:
    """The link as one of PEP 691's `files`."""
    file, uploaded = link.file, link.uploaded
    entry = {
        "filename": file.filename,
        "url": link.url,
        "hashes": _hashes(file),
        "requires-python": file.requires_python and one_line(file.requires_python),
        "size": file.size,
        "upload-time": uploaded and uploaded.astimezone(UTC).isoformat().replace("+00:00", "Z"),
        "yanked": one_line(link.yanked) if isinstance(link.yanked, str) else link.yanked,
        # Under PEP 714's name alone: pip 23.0 crashes on the older key in JSON.
        "core-metadata": link.has_metadata,
    }
    return {key: value for key, value in entry.items() if value is not None}


def _anchor(entry: dict[str, Any]) -> str:
    data: dict[str, Any] = {key: entry[key] for key in _COPIED_TO_LINKS if key in entry}
    if entry["yanked"]:
        data["yanked"] = "" if entry["yanked"] is True else entry["yanked"]
    if entry["core-metadata"]:
        data |= {"core-metadata": "true", "dist-info-metadata": "true"}
    url = entry["url"]
    for algorithm, digest in entry["hashes"].items():
        url += f"#{algorithm}={digest}"
    attributes = "".join(f' data-{key}="{escape(str(value))}"' for key, value in data.items())
    return f'<a href="{url}"{attributes}>{escape(entry["filename"])}</a><br>'
