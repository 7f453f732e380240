"""The apt archives that a root has beside Debian's own: the user's, and an image's."""

from __future__ import annotations

import base64
import binascii
import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelhook.devices.image import inside
from wheelhook.disk.text import read_text
from wheelhook.model.errors import InputError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.model.urls import split_login

_BEGIN, _END = (f"-----{word} PGP PUBLIC KEY BLOCK-----" for word in ("BEGIN", "END"))
# How a public key's packet starts: https://www.rfc-editor.org/rfc/rfc9580#section-4.2
_KEY_STARTS = (b"\x98", b"\x99", b"\x9a", b"\xc6")
_LINE = re.compile(r"\s*deb\s+(?:\[([^]]*)\]\s*)?(\S+)\s+(\S+)(.*)")
_WEB_ADDRESS = re.compile(r"https?://[^\s/\[\]]+(/\S*)?", re.IGNORECASE)
_DEBIAN_OR_RASPBIAN = re.compile(
    r"[^/]*//([\w.-]+\.)?(debian\.org|raspbian\.org|raspbian\.raspberrypi\.(com|org))(/.*)?"
)


class AptSource(NamedTuple):
    """One suite of one archive. `keys` may sign it; with none, Debian's may.

    `name` and `next_step` are for its errors.
    """

    url: str
    suite: str
    components: tuple[str, ...]
    keys: bytes = b""
    name: str = ""
    next_step: str = ""


class _Entry(NamedTuple):
    """An entry of an image's lists, as it is written."""

    url: str
    suite: str
    components: tuple[str, ...]
    signed_by: str


def added_sources(release: str, settings: Settings, reporter: Reporter) -> list[AptSource]:
    """The user's archives, then the image's."""
    sources = []
    for name, archive in settings.apt_archive.items():
        table = f"[apt-archive.{name}]"
        keys = _keys_in(archive.keyring)
        if not keys:
            raise InputError(
                f"the keyring of {table}, {archive.keyring}, can't be read or has no public key. "
                "Give the archive's .gpg or .asc file, such as `gpg --export` writes."
            )
        suite, next_step = archive.suite or release, f"Check the network, and correct {table}."
        sources.append(AptSource(archive.url, suite, archive.components, keys, table, next_step))
    if settings.image and not settings.no_image_archives:
        sources += _sources_of_image(settings.image, reporter)
    return merged(sources)


def merged(sources: Iterable[AptSource]) -> list[AptSource]:
    """Each suite once, with its first keys and all its components. apt refuses two sets of keys."""
    found: dict[tuple[str, str], AptSource] = {}
    for source in sources:
        first = found.setdefault((source.url, source.suite), source)
        components = tuple(dict.fromkeys(first.components + source.components))
        found[source.url, source.suite] = first._replace(components=components)
    return list(found.values())


def cache_name(release: str, architecture: str, added: Sequence[AptSource]) -> str:
    """A name for what these archives serve. It depends on no path of this machine."""
    if not added:
        return f"{release}-{architecture}"
    facts = [(source.url, source.suite, source.components, source.keys) for source in added]
    return f"{release}-{architecture}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}"


def inline(keys: bytes) -> str:
    """Keys as the value of a Signed-By field. A path there could have no space in it."""
    return "\n ".join(["", _BEGIN, ".", *base64.encodebytes(keys).decode().split(), _END])


def _keys_in(path: Path) -> bytes:
    """The keys of a binary or armoured keyring, or nothing."""
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError:
        return b""
    return data if data.startswith(_KEY_STARTS) else _unarmoured(data.decode(errors="replace"))


def _unarmoured(text: str) -> bytes:
    keys = b""
    for block in re.findall(f"{_BEGIN}(.*?){_END}", text, re.DOTALL):
        # Headers have a colon, and the checksum starts with "=".
        lines = re.findall(r"(?m)^[ \t]*([A-Za-z0-9+/]+=*|=+)[ \t\r]*$", block)
        try:
            keys += base64.b64decode("".join(lines))
        except binascii.Error:
            return b""
    return keys


def _sources_of_image(image: Path, reporter: Reporter) -> Iterator[AptSource]:
    for path in ["/etc/apt/sources.list", *_listed(image, "/etc/apt/sources.list.d")]:
        if not (path.endswith((".list", ".sources")) and inside(image, path).is_file()):
            continue
        text = read_text(inside(image, path))
        for entry in _lines(text) if path.endswith(".list") else _stanzas(text):
            if _is_the_base(entry):
                continue
            name, keys = f"the image's {path}", _keys_of(entry, image)
            if not _WEB_ADDRESS.fullmatch(entry.url):
                reporter.warn("apt", f"an archive in {name} is left out, as it is not on the web")
            elif not keys:
                url = split_login(entry.url)[0]
                reporter.warn("apt", f"{url}, in {name}, is left out: the image has no key for it")
            else:
                next_step = (
                    "Check the network. To do without the image's archives, "
                    "set no-image-archives = true in wheelhook.toml."
                )
                url = entry.url.rstrip("/")
                yield AptSource(url, entry.suite, entry.components, keys, name, next_step)


def _is_the_base(entry: _Entry) -> bool:
    """Whether it is Debian's, which a root has anyway, or Raspbian's rebuild of that.

    Raspbian's packages have Debian's names and versions, so the two must not be mixed. Its mirrors
    are known by their "rpi" component.
    """
    has_their_key = re.search(r"/(debian|raspbian)-archive-", entry.signed_by)
    is_theirs = _DEBIAN_OR_RASPBIAN.fullmatch(entry.url)
    return bool(has_their_key or is_theirs or "rpi" in entry.components)


def _keys_of(entry: _Entry, image: Path) -> bytes:
    """The keys that the entry names, or else all that the image trusts."""
    if _BEGIN in entry.signed_by:
        return _unarmoured(entry.signed_by)
    paths = re.findall(r"/[^\s,]+", entry.signed_by)
    if not paths:
        trusted = ["/etc/apt/trusted.gpg", *_listed(image, "/etc/apt/trusted.gpg.d")]
        paths = [path for path in trusted if path.endswith((".gpg", ".asc"))]
    return b"".join(_keys_in(inside(image, path)) for path in paths)


def _listed(image: Path, folder: str) -> list[str]:
    return sorted(f"{folder}/{path.name}" for path in inside(image, folder).glob("*"))


def _lines(text: str) -> Iterator[_Entry]:
    for line in text.splitlines():
        if found := _LINE.fullmatch(line.partition("#")[0]):
            options, url, suite, components = found.groups("")
            signed_by = re.findall(r"\bsigned-by=(\S+)", options.replace('"', ""))
            yield _Entry(url.strip('"'), suite, tuple(components.split()), ",".join(signed_by))


def _stanzas(text: str) -> Iterator[_Entry]:
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        pairs = re.findall(r"(?m)^([\w-]+)[ \t]*:(.*(?:\n[ \t].*)*)", stanza)
        fields = {name.lower(): value.strip() for name, value in pairs}
        types, urls, suites, components = (
            fields.get(name, "").split() for name in ("types", "uris", "suites", "components")
        )
        if "deb" in types and fields.get("enabled", "").lower() not in ("no", "false", "0", "off"):
            for url, suite in itertools.product(urls, suites):
                yield _Entry(url, suite, tuple(components), fields.get("signed-by", ""))
