"""Reads Simple API pages, JSON or HTML, into releases, without trusting their fields' types."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin, urlsplit

from wheelhook.toolkit import (
    HASH_DIGITS,
    DistFile,
    LazyFiles,
    NoFitError,
    Page,
    Release,
    Source,
    SourceError,
    is_hash,
    is_local,
    is_sha256,
    is_web,
    last_segment,
    normalise,
    parse_time,
    parse_version,
    project_and_version,
    typed,
)


def json_object(body: bytes) -> dict[str, Any]:
    try:
        data = json.loads(body)
    except ValueError:
        what = "a web page, not JSON" if body.lstrip()[:1] == b"<" else "malformed JSON"
        raise ValueError(f"it is {what}") from None
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def file_address(page: str, link: str, source: str) -> str:
    """Where `link` points. A remote page may only point at the web."""
    try:
        # urljoin drops line breaks only from a link that has the page's scheme.
        url = urlsplit(urljoin(page, link)).geturl()
    except ValueError:
        url = ""
    if not (is_web(url) or (is_local(url) and is_local(page))):
        raise SourceError(
            f"{source} lists a file at {link}, where an index may not point. Tell whoever runs it."
        )
    return url


ACCEPT = (
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, "
    "text/html;q=0.1"
)
_DISTRIBUTION = re.compile(r"\.(whl|tar\.\w+|tgz|zip|egg|exe|rpm|msi)$")
# PEP 792.
_STATUSES = {"archived": "expect no more updates", "deprecated": "look for a successor"}

# filename, link, hashes, size, requires-python, upload time, yanked (or the reason), has metadata
Row = list[Any]


def digest_page(page: Page, project: str | None) -> dict[str, Any]:
    """A page in the form that is cached. `project` is whose page it should be, if anyone's."""
    is_json = "json" in page.content_type.lower() or page.body.lstrip()[:1] == b"{"
    base, rows, status = _json_page(page) if is_json else _html_page(page, project)
    for row in rows:
        # Later, one variable may stand for several of the base's folders, and a login is
        # kept only for the link that has it.
        if (row[1].startswith("../") or "@" in base) and is_web(base):
            row[1] = urljoin(base, row[1])
    return {"base": base, "projects": grouped(rows, project), "status": status}


def grouped(rows: list[Row], project: str | None) -> dict[str, dict[str, list[Row]]]:
    """The rows of wheels and sdists, by project and version, with their hashes checked."""
    projects: dict[str, dict[str, list[Row]]] = {}
    for row in rows:
        known = project_and_version(row[0])
        if known and project in (None, known[0]):
            row[2] = _hashes_to_check(row[0], row[2])
            projects.setdefault(known[0], {}).setdefault(str(known[1]), []).append(row)
    return projects


def _hashes_to_check(filename: str, listed: dict[str, Any]) -> tuple[str | None, str]:
    """The SHA-256, and the strongest of the others unless that is a weaker one."""
    given = {name.lower(): str(digest).lower() for name, digest in listed.items() if digest}
    sha256 = given.get("sha256")
    if sha256 and not is_sha256(sha256):
        raise ValueError(f"the hash of {filename} is not a SHA-256")
    strongest = next((name for name in HASH_DIGITS if name in given), "sha256")
    if strongest == "sha256":
        return sha256, ""
    other = f"{strongest}:{given[strongest]}"
    if not is_hash(other):
        raise ValueError(f"the hash of {filename} is not a {strongest}")
    return sha256, other


def releases(digested: dict[str, Any], project: str, source: Source) -> list[Release]:
    status, why = digested.get("status", ("", ""))
    reason = f": {' '.join(why.split()).rstrip('.')[:300]}" if why else ""
    notice = ""
    if status in _STATUSES:
        notice = f"{source.name} marks {project} as {status}, so {_STATUSES[status]}{reason}"
    if status == "quarantined":  # another source's copy is no safer
        raise NoFitError(
            f"{source.name} has quarantined {project}, as it does a project that may be "
            f"malware{reason}. Do without it, and check any machine that has it."
        )
    make = functools.partial(_file, digested["base"], source)
    found = []
    for text, rows in digested["projects"].get(project, {}).items():
        version = parse_version(text)
        assert version
        yanks = [row[6] for row in rows if row[6]]
        why_yanked = next((yank for yank in yanks if isinstance(yank, str)), "")
        files, is_yanked = LazyFiles(make, rows), len(yanks) == len(rows)
        found.append(Release(version, files, is_yanked, why_yanked, notice=notice))
    return found


def _file(base: str, source: Source, row: Row) -> DistFile:
    filename, link, (sha256, other), size, requires_python, uploaded, yanked, has_metadata = row
    url, time = file_address(base, link, source.name), parse_time(uploaded)
    return DistFile(
        filename,
        url,
        sha256,
        size,
        requires_python,
        time,
        bool(yanked),
        has_metadata,
        source=source.name,
        role=source.role,
        index=source.address,
        other_hash=other,
    )


def _check_api_version(version: str) -> None:
    if version.partition(".")[0] != "1":
        raise ValueError(f"it speaks version {version} of the Simple API, and wheelhook speaks 1")


def _json_page(page: Page) -> tuple[str, list[Row], tuple[str, str]]:
    data = json_object(page.body)
    meta = typed(data, "meta", dict, {})
    _check_api_version(typed(meta, "api-version", str, "1.0"))
    marker = typed(data, "project-status", dict, {})
    status = (
        typed(marker, "status", str) or typed(marker, "state", str) or meta.get("project-status")
    )
    reason = typed(marker, "reason", str) or meta.get("project-status-reason")
    return page.url, list(_json_rows(data)), (str(status or ""), str(reason or ""))


def _json_rows(data: dict[str, Any]) -> Iterator[Row]:
    files = typed(data, "files", list)
    if files is None:
        raise ValueError("it has no list of files")
    for file in files:
        link = typed(file, "url", str)
        if not link:
            raise ValueError("a file has no URL")
        yanked = file.get("yanked")
        yield [
            typed(file, "filename", str, ""),
            link.partition("#")[0],
            _hashes_in(link) | typed(file, "hashes", dict, {}),
            typed(file, "size", int),
            typed(file, "requires-python", str),
            typed(file, "upload-time", str),
            (yanked or True) if isinstance(yanked, str) else bool(yanked),
            file.get("core-metadata", file.get("dist-info-metadata")) not in (None, False),
        ]


def _hashes_in(link: str) -> dict[str, str]:
    return dict(re.findall(r"[#&](\w+)=([^&]*)", link[link.find("#") :])) if "#" in link else {}


def _html_page(page: Page, project: str | None) -> tuple[str, list[Row], tuple[str, str]]:
    parsed = read_page(page)
    _check_api_version(parsed.meta.get("repository-version") or "1.0")
    rows: list[Row] = []
    for anchor in parsed.anchors:
        address = anchor.get("href") or ""
        link = address.partition("#")[0]
        size = anchor.get("data-size") or ""
        metadata = anchor.get("data-core-metadata", anchor.get("data-dist-info-metadata", "false"))
        rows.append([
            last_segment(link),
            link,
            _hashes_in(address),
            int(size) if size.isdecimal() else None,
            anchor.get("data-requires-python"),
            anchor.get("data-upload-time"),
            "data-yanked" in anchor and (anchor["data-yanked"] or True),
            metadata != "false",
        ])  # fmt: skip
    status = parsed.meta.get("project-status", ""), parsed.meta.get("project-status-reason", "")
    if project and not (parsed.meta or any(_DISTRIBUTION.search(row[0]) for row in rows)):
        # An index's page for a project without files says nothing, or little but the name.
        text = normalise(" ".join(parsed.text.split()))
        is_bare = text.replace(" ", "") in ("", project, project * 2)
        if not (is_bare or re.search("links for|index of", text)):
            raise ValueError("it is a web page that lists no files")
    return parsed.base, rows, status


_TEXT_SAMPLE = 2000
_LONGEST_TAG = 2**19


class LinkPage(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.base = url
        #: The <meta> tags of the Simple API, without their "pypi:".
        self.meta: dict[str, str] = {}
        self.anchors: list[dict[str, str | None]] = []
        self.text = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        name = attributes.get("name") or ""
        is_refresh = (attributes.get("http-equiv") or "").lower() == "refresh"
        if tag == "a":
            self.anchors.append(attributes)
        elif tag == "base" and is_web(base := urljoin(self.base, attributes.get("href"))):
            self.base = base
        elif tag == "meta" and name.startswith("pypi:"):
            self.meta[name.removeprefix("pypi:")] = attributes.get("content") or ""
        elif tag in ("form", "script") or (tag == "meta" and is_refresh):
            self.handle_data(f" <{tag}> ")  # a portal may show no words at all

    def handle_data(self, data: str) -> None:
        if len(self.text) < _TEXT_SAMPLE:
            self.text += data


def read_page(page: Page) -> LinkPage:
    parsed = LinkPage(page.url)
    text, most = page.body.decode(errors="replace"), _LONGEST_TAG
    try:
        # Not `close`, which reads the rest again for each tag that is left open.
        for start in range(0, len(text), most):
            parsed.feed(text[start : start + most])
            if len(parsed.rawdata) > most * (
                16 if parsed.cdata_elem else 1
            ):  # a script may be long
                raise ValueError(f"it has a tag that is past the limit of {most:,} characters")
        if not parsed.cdata_elem and re.search(r"(?i)<a\s", parsed.rawdata):
            raise ValueError("it is HTML with a tag that is never closed")
        parsed.handle_data(parsed.rawdata)
    except AssertionError as error:  # html.parser's way of refusing a bad declaration
        raise ValueError("it is malformed HTML") from error
    return parsed
