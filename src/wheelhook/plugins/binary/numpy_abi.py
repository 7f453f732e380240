"""Keeps compiled code away from a numpy that it can't load, whatever its metadata allows.

A module built for numpy 1 fetches the C API from `numpy.core`, and under numpy 2 dies with
`_ARRAY_API not found`. One built with numpy 2 tries `numpy._core` first, and names the oldest
numpy that it accepts in an error message, as "(NumPy 1.23)".
"""

import contextlib
import re
from collections.abc import Iterator
from typing import IO

from packaging.requirements import Requirement
from packaging.specifiers import Specifier
from packaging.version import Version

from wheelhook.plugins.binary.contents import basename, code_in
from wheelhook.toolkit import Device, Verdict, Wheel, hookimpl, parse_version

_RULE = "numpy-abi"
_NEEDS_NUMPY = re.compile(r"numpy(?![\w.-])", re.IGNORECASE)
_NUMPY_2 = Version("2")
_API, _NEW_API = b"_ARRAY_API", b"numpy._core"
_OLD_API = (b"numpy.core._multiarray_umath", b"numpy.core.multiarray")
_OLDEST = re.compile(rb"\(NumPy (\d\.\d\d?)\)")
# Fetching the C API takes this symbol, which little else uses. Symbols come early in a file.
_CAPSULE, _HEAD_BYTES = b"PyCapsule_Type", 2**16
_CHUNK_BYTES = 2**20
_OVERLAP_BYTES = 64


@hookimpl
def wheelhook_inspect(wheel: Wheel, device: Device) -> Verdict | None:
    """Constrain numpy to what the wheel's code accepts, unless its metadata does that already."""
    if not wheel.file.is_native or wheel.file.name == "numpy":
        return None
    lines = [line for line in wheel.metadata.get_all("Requires-Dist") if _NEEDS_NUMPY.match(line)]
    bounds = _bounds(lines, device)
    lower = [version for operator, version in bounds if operator in (">", ">=", "==", "~=")]
    declared = max(lower, default=Version("0"))

    def read() -> tuple[str, str] | None:
        members = _loaded(wheel, device)
        return _need(wheel, members, declared) if lines or _shows_numpy(wheel, members) else None

    need = wheel.remember(f"numpy-3-{device.machine}-{device.python_minor}-{declared}", read)
    if not need:
        return None
    name, oldest = basename(need[0]), need[1]
    if oldest:
        message = f"{name} was built for numpy {oldest} or later"
        return Verdict.constrain(_RULE, message, f"numpy>={oldest}")
    # Unless a wheel declares numpy, its old code may never be used.
    if not lines or declared >= _NUMPY_2 or any(_is_below_2(*bound) for bound in bounds):
        return None
    return Verdict.constrain(_RULE, f"{name} was built for numpy 1", "numpy<2")


def _bounds(lines: list[str], device: Device) -> list[tuple[str, Version]]:
    """The operator and version of each clause that holds on the device, with no extra."""
    clauses: list[Specifier] = []
    for line in lines:
        with contextlib.suppress(ValueError, KeyError):  # a malformed line promises nothing
            requirement = Requirement(line)
            marker = requirement.marker
            if not marker or marker.evaluate({**device.markers, "extra": ""}):
                clauses += requirement.specifier
    return [
        (clause.operator, version)
        for clause in clauses
        if (version := parse_version(clause.version.removesuffix(".*")))
    ]


def _is_below_2(operator: str, version: Version) -> bool:
    if operator == "<":
        return version <= _NUMPY_2
    return operator in ("<=", "==", "~=") and version < _NUMPY_2


def _loaded(wheel: Wheel, device: Device) -> list[str]:
    """The imported code, and the libraries that it links which the wheel has several copies of."""
    code = code_in(wheel, device)
    needed = {name for binary in code.imported.values() for name in binary.needed}
    linked = [member for member in code.optional if basename(member) in needed]
    return sorted([*code.imported, *linked])


def _shows_numpy(wheel: Wheel, members: list[str]) -> bool:
    """Whether its file names or first bytes suggest numpy. Reading every wheel whole is slow."""
    if "numpy" in "\n".join(wheel.members):
        return True
    heads = (wheel.head(member, _HEAD_BYTES) for member in members)
    return any(_CAPSULE in head or _API in head for head in heads)


def _need(wheel: Wheel, members: list[str], declared: Version) -> tuple[str, str] | None:
    """A member and the oldest numpy that it accepts, or "" if it was built for numpy 1.

    The least demanding member counts: h5py has one for numpy 2, which only numpy 2 makes it load.
    None if no member names a numpy, or one accepts the `declared` version.
    """
    needs, is_for_numpy_2 = [], False
    for member in members:
        strings, versions = _strings_in(wheel, member)
        is_for_numpy_2 |= _NEW_API in strings
        if versions:
            if min(versions) <= declared:
                return None
            needs.append((min(versions), member))
        elif not is_for_numpy_2 and not strings.isdisjoint(_OLD_API):
            return member, ""
    if not needs:
        return None
    oldest, member = min(needs)
    return member, str(oldest)


def _strings_in(wheel: Wheel, member: str) -> tuple[set[bytes], set[Version]]:
    """If a member uses numpy's C API, the modules that it seeks it in and the versions it names."""
    strings: set[bytes] = set()
    versions: set[Version] = set()
    with wheel.open(member) as stream:
        # Most of the bytes are in libraries that don't, and one search is enough for those.
        if any(_API in window for window in _windows(stream)):
            for window in _windows(stream):
                strings.update(name for name in (_NEW_API, *_OLD_API) if name in window)
                versions.update(Version(number.decode()) for number in _OLDEST.findall(window))
    return strings, versions


def _windows(stream: IO[bytes]) -> Iterator[bytes]:
    """The whole stream, in pieces that overlap."""
    stream.seek(0)
    window = b""
    while chunk := stream.read(_CHUNK_BYTES):
        window = window[-_OVERLAP_BYTES:] + chunk
        yield window
