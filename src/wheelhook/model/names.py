"""Project names, and what a distribution's file name says."""

import functools
import re
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelhook.model.containers import FrozenDict

_PROJECT = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
# packaging's parse_wheel_filename takes six times as long on numpy's 4,300 files (18 ms
# against 3 ms on a PC), and its parse_sdist_filename refuses .tar.bz2.
_WHEEL = re.compile(
    r"([\w.]+)-([\w.!+]+)(?:-(\d[\w.]*))?-([\w.]+)-([\w.]+)-([\w.]+)\.whl", re.ASCII
)
_SDIST = re.compile(
    r"([\w.-]+?)-(v?\d[\w.!+]*(?:-\d+)?)(?:\.tar\.gz|\.tgz|\.tar\.bz2|\.tar\.xz|\.zip)", re.ASCII
)
_DEBIAN_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]")
_SYSTEM_PACKAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9+._:-]*[A-Za-z0-9+]")
_SHA256 = re.compile(r"[0-9a-f]{64}")


class FileName(NamedTuple):
    project: str
    version: Version
    build: str = ""
    pythons: tuple[str, ...] = ()
    abis: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()


@functools.lru_cache(maxsize=4096)
def normalise(name: str) -> str:
    """The name as PEP 503 spells it. Cached, as an index's page repeats it for every file."""
    return canonicalize_name(name)


def project_in(line: str) -> str:
    """The project that a requirement names, without the cost of parsing the rest."""
    return normalise(re.split(r"[^\w.-]", line)[0])


def is_project_name(name: str) -> bool:
    return bool(_PROJECT.fullmatch(name))


def is_debian_package(name: str) -> bool:
    # A trailing "-" would make `apt install` remove the package.
    return bool(_DEBIAN_PACKAGE.fullmatch(name))


def is_system_package(name: str) -> bool:
    """Whether it could name a package on some system, and is safe as one word of a command."""
    return bool(_SYSTEM_PACKAGE.fullmatch(name))


def is_sha256(text: str) -> bool:
    return bool(_SHA256.fullmatch(text))


@functools.lru_cache(maxsize=16384)
def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:
        return None


def project_and_version(filename: str) -> tuple[str, Version] | None:
    """The quick part of `parse_filename`, for sorting thousands of files into releases."""
    found = _WHEEL.fullmatch(filename) or _SDIST.fullmatch(filename)
    version = found and parse_version(found[2])
    return (normalise(found[1]), version) if found and version else None


def parse_filename(filename: str) -> FileName | None:
    """None unless it names a wheel or an sdist. No name that passes can hold a path."""
    if not (known := project_and_version(filename)):
        return None
    if wheel := _WHEEL.fullmatch(filename):
        pythons, abis, platforms = (tuple(part.lower().split(".")) for part in wheel.group(4, 5, 6))
        return FileName(*known, wheel[3] or "", pythons, abis, platforms)
    return FileName(*known)


#: The hex digits of each kind of hash that an index may list, strongest first.
HASH_DIGITS = FrozenDict(
    {
        "sha512": 128,
        "sha3_512": 128,
        "blake2b": 128,
        "sha384": 96,
        "sha3_384": 96,
        "sha256": 64,
        "sha3_256": 64,
        "blake2s": 64,
        "sha224": 56,
        "sha1": 40,
        "md5": 32,
    }
)


def is_hash(text: str) -> bool:
    """Whether it is like "sha512:…", in lower case."""
    algorithm, _, digest = text.partition(":")
    return len(digest) == HASH_DIGITS.get(algorithm) and bool(re.fullmatch("[0-9a-f]+", digest))
