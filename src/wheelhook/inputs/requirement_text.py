"""Reads one requirement as a user writes it: PEP 508, a path or a URL."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from wheelhook.model.errors import InputError
from wheelhook.model.names import is_project_name, normalise, project_and_version
from wheelhook.model.requirements import Requirement
from wheelhook.model.urls import file_url, is_local, last_segment, local_path

_URL = re.compile(r"[a-z][a-z0-9+.-]*://|file:", re.IGNORECASE)
_NAMED_URL = re.compile(r"([\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*(.+)")
_EXTRAS_AT_END = re.compile(r"\[[\w\s,.-]*\]\Z")
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_OTHER_VCS = ("hg+", "svn+", "bzr+")
_DIGITS = {"sha256": 64, "sha384": 96, "sha512": 128}


def parse_requirement(
    text: str, origin: str, *, editable: bool = False, base: Path | None = None, shown: str = ""
) -> Requirement:
    """Parse a requirement, a path or a URL. Raises an InputError that starts with `origin`.

    `base` is a second place to try a relative path. `shown` replaces `text` in errors.
    """
    text = text.strip()
    is_bare_folder = editable and re.match(r"[\w.-]+(\[|$)", text)
    try:
        requirement = _parse(f"./{text}" if is_bare_folder else text, base)
    except ValueError as error:
        where = f"{origin}: " if origin else ""
        raise InputError(
            f"{where}{shown or text!r} is not a requirement: {_advice(text, error)}"
        ) from None
    if editable and not _is_folder(requirement.url):
        raise InputError(
            f"{origin or text}: only a project's folder can be editable. Clone it, or drop -e."
        )
    return requirement._replace(origin=origin, editable=editable)


def parse_hash(text: str) -> str:
    """Check an `algorithm:digest`, and return it in lower case. Raises ValueError."""
    algorithm, _, digest = text.strip().lower().partition(":")
    if algorithm not in _DIGITS:
        raise ValueError("a hash starts with sha256:, sha384: or sha512:")
    if not re.fullmatch(f"[0-9a-f]{{{_DIGITS[algorithm]}}}", digest):
        raise ValueError(f"a {algorithm} hash has {_DIGITS[algorithm]} hex digits")
    return f"{algorithm}:{digest}"


def is_strong_hash(text: str) -> bool:
    return text.lower().startswith(tuple(_DIGITS))


def strong_hashes(texts: Iterable[str]) -> frozenset[str]:
    """Parse a lock's hashes, leaving out weak ones such as MD5. Raises ValueError."""
    return frozenset(map(parse_hash, filter(is_strong_hash, texts)))


def _is_folder(url: str | None) -> bool:
    return bool(url and is_local(url) and os.path.isdir(local_path(url)))


def _parse(text: str, base: Path | None) -> Requirement:
    named = _NAMED_URL.fullmatch(text)
    if named and not _URL.match(text):
        return _parse_location(named[1], named[2], base)
    if _URL.match(text) or _looks_like_path(text.partition(";")[0].strip()):
        return _parse_location("", text, base)
    return Requirement.parse(text)


def _looks_like_path(text: str) -> bool:
    has_separator = "/" in text or "\\" in text
    return has_separator or text.startswith((".", "~")) or text.lower().endswith(_ARCHIVES)


def _parse_location(name: str, text: str, base: Path | None) -> Requirement:
    """Parse `LOCATION[extras] ; marker`. `name` is what stood before an @, with any extras."""
    # In a URL, only a semicolon beside a space starts the marker.
    separator = r"\s+;|;\s+" if _URL.match(text) else ";"
    location, *markers = re.split(separator, text, maxsplit=1)
    location = location.strip()
    extras = ""
    if found := _EXTRAS_AT_END.search(location):
        location, extras = location[: found.start()], found[0]
    url = _as_url(location, base)
    name = name or _name_in(url)

    # packaging reads the extras and the marker, but only after a name.
    head = name or "unnamed"
    if "[" not in head:
        head += extras
    parsed = Requirement.parse("; ".join([head, *markers]))
    return parsed._replace(name=normalise(parsed.name) if name else "", url=url)


def _name_in(url: str) -> str:
    """The project that a wheel's file name or an `#egg=` names, or else nothing."""
    egg = parse_qs(urlsplit(url).fragment).get("egg", [""])[0]
    filename = last_segment(url)
    known = project_and_version(filename)
    if known and filename.endswith(".whl"):
        return known[0]
    return egg if is_project_name(egg.partition("[")[0]) else ""


def _as_url(location: str, base: Path | None) -> str:
    if location.lower().startswith(_OTHER_VCS):
        raise ValueError("git is the only version control that wheelhook can fetch from")
    if _URL.match(location) and not is_local(location):
        urlsplit(location).port  # noqa: B018 - raises ValueError for a bad address
        return location
    fragment = ""
    if is_local(location):
        location, fragment = local_path(location), urlsplit(location).fragment
    if not os.path.exists(location):
        location = location.replace("\\", "/")
    path = os.path.expanduser(location)
    if base and not os.path.exists(path) and os.path.exists(base / path):
        path = str(base / path)
    return file_url(path) + (f"#{fragment}" if fragment else "")


def _advice(text: str, error: ValueError) -> str:
    if re.match(r"[\w.\[\], -]+=[^=]", text):
        return "a single = is no operator. Use == to pin a version."
    if re.fullmatch(r"[\w.-]+\s+v?\d[\w.]*", text):
        return "put == between the name and the version."
    if re.search("[\u2018\u2019\u201c\u201d\u2013\u2014]", text):
        return "it has typographic quotes or dashes. Type plain ones."
    return f"{str(error).splitlines()[0].rstrip('.')}. Write it as in `name[extra]>=1.0 ; marker`."
