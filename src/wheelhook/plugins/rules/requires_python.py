"""Rejects files whose Requires-Python leaves out the device's Python."""

import functools

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelhook.toolkit import Cause, Device, DistFile, Verdict, hookimpl, repaired_specifiers


@hookimpl
def wheelhook_judge(file: DistFile, device: Device) -> Verdict | None:
    written = file.requires_python
    if not written:
        return None
    specifier = _if_valid(written) or _if_valid(repaired_specifiers(written))
    if specifier is None:
        return Verdict.warn("requires-python", f"its Requires-Python, {written!r}, can't be read")
    if not _allows(specifier, device.python):
        message = f"needs Python {written}"
        return Verdict.reject(
            "requires-python", message, every_build=True, cause=Cause.PYTHON_VERSION
        )
    if _if_valid(written) is None:
        message = f"its Requires-Python, {written!r}, is malformed, and was read as {specifier}"
        return Verdict.warn("requires-python", message)
    return None


@functools.lru_cache(maxsize=512)
def _if_valid(text: str) -> str | None:
    """The text, if it is a valid specifier."""
    try:
        for clause in SpecifierSet(text):
            clause.contains("0")  # only this reads its numbers
    except ValueError:
        return None
    return text


@functools.lru_cache(maxsize=512)
def _allows(specifier: str, python: Version) -> bool:
    return SpecifierSet(specifier).contains(python, prereleases=True)
