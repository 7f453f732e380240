"""Renders offers as Simple API pages. Whatever came from an index is escaped."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC
from html import escape
from typing import Any
from urllib.parse import quote

from wheelhook.gateway.index.offers import Offer
from wheelhook.model.explanation import JudgedRelease
from wheelhook.model.releases import DistFile
from wheelhook.model.text import one_line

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
_COPIED_TO_LINKS = ("requires-python", "size", "upload-time")


def negotiate(accept: str) -> str | None:
    """PEP 691's choice of form, or None if the client takes none of ours."""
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


def _hashes(file: DistFile) -> dict[str, str]:
    if file.sha256:
        return {"sha256": file.sha256}
    algorithm, _, digest = file.other_hash.partition(":")
    return {algorithm: digest} if digest else {}


def _entry(offer: Offer) -> dict[str, Any]:
    """The offer as listed of PEP 691's `files`."""
    file = offer.file
    uploaded = file.upload_time or offer.released
    entry = {
        "filename": file.filename,
        "url": f"../../files/{file.name}/{offer.key}/{quote(file.filename)}",
        "hashes": _hashes(file),
        "requires-python": file.requires_python and one_line(file.requires_python),
        "size": file.size,
        "upload-time": uploaded and uploaded.astimezone(UTC).isoformat().replace("+00:00", "Z"),
        "yanked": one_line(offer.yanked) if isinstance(offer.yanked, str) else offer.yanked,
        # Under PEP 714's name alone: pip 23.0 crashes on the older key in JSON.
        "core-metadata": file.is_wheel,
    }
    return {key: value for key, value in entry.items() if value is not None}


def root(form: str, device: str) -> bytes:
    """The index's own page. No source can list every project, so it lists none."""
    if form == JSON:
        return json.dumps({"meta": {"api-version": "1.1"}, "projects": []}).encode()
    text = f"<p>Packages for {escape(device)}. Add a project's name to the address.</p>"
    return _document("wheelhook", [text])


def project_json(name: str, offers: Sequence[Offer]) -> bytes:
    versions = list(dict.fromkeys(str(offer.file.version) for offer in offers))
    has_sizes = all(offer.file.size is not None for offer in offers)
    page = {
        "meta": {"api-version": "1.1" if has_sizes else "1.0"},  # 1.1 promises sizes
        "name": name,
        "versions": versions,
        "files": list(map(_entry, offers)),
    }
    return json.dumps(page).encode()


def project_html(name: str, offers: Sequence[Offer], verdicts: str = "") -> bytes:
    """A project's PEP 503 page, with the HTML of `verdicts` under its links."""
    links = [_link(_entry(offer)) for offer in offers]
    return _document(f"Links for {name}", [*links, verdicts])


def _link(entry: dict[str, Any]) -> str:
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


def verdict_table(releases: Iterable[JudgedRelease], device: str) -> str:
    """Every file's verdict, for a person. It has no links, so the page is still a true listing."""
    rows = []
    for judged in releases:
        notes = "; ".join(note.message for note in judged.notes)
        rows.append(f"<tr><th>{escape(str(judged.release.version))}<td><td><td>{escape(notes)}")
        for listed in judged.files:
            verdicts = listed.rejected or listed.warnings
            said = "; ".join(f"{verdict.rule}: {verdict.message}" for verdict in verdicts)
            state = "rejected" if listed.rejected else "accepted"
            cells = (listed.file.filename, listed.file.source, state, said)
            rows.append("<tr>" + "".join(f"<td>{escape(one_line(cell))}" for cell in cells))
    return "\n".join([f"<h2>Verdicts for {escape(device)}</h2>", "<table>", *rows, "</table>"])


def _document(title: str, body: Iterable[str]) -> bytes:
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
    return "\n".join(lines).encode()
