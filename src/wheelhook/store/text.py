"""Reads the user's text and TOML files, in whatever encoding they were saved."""

import codecs
import contextlib
import re
from pathlib import Path
from typing import Any

from wheelhook.model import limits
from wheelhook.model.errors import InputError

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
]
# As Python, Emacs and Vim write it. A comment that only mentions an encoding declares none.
_DECLARED = re.compile(
    rb"\A(?:.*\n)?#(?:[ \t]*(?:en)?|.*-\*-.*\b(?:en)?|.*\bvim?:.*fileen)coding[:=][ \t]*([-\w.]+)"
)


def _evident_encoding(data: bytes) -> str | None:
    """The encoding that a byte-order mark, a NUL byte or a `coding:` comment shows."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    declared = _DECLARED.match(data)
    with contextlib.suppress(LookupError, ValueError):  # it is no encoding of text, such as h264
        if declared and b"# ".decode(declared[1].decode()) == "# ":
            return declared[1].decode()
    return None


def decode(data: bytes, where: str) -> str:
    """The text with plain newlines and spaces, and no byte-order marks."""
    encoding = _evident_encoding(data)
    try:
        text = data.decode(encoding or "utf-8")
    except (ValueError, LookupError):
        if encoding:
            raise InputError(f"{where} is not valid {encoding} text. Save it as UTF-8.") from None
        text = data.decode("cp1252", errors="replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").replace("\xa0", " ")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{where}:{line}: not text, or two encodings in one file. Save it as UTF-8."
        )
    return text.removesuffix("\x1a")


def read_text(path: Path, named_in: str = "") -> str:
    """Read and decode a user's file. Errors start with `named_in`, the place that named it."""
    prefix = f"{named_in}: " if named_in else ""
    try:
        with path.open("rb") as stream:
            data = stream.read(limits.DOCUMENT_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{prefix}can't read {path}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None
    if len(data) > limits.DOCUMENT_BYTES:
        raise InputError(
            f"{prefix}{path} is larger than {limits.DOCUMENT_BYTES // 2**20} MiB. Check the path."
        )
    return decode(data, str(path))


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Parse TOML, or raise an InputError that gives the line."""
    import tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.search(r"at line (\d+)", str(error))
        line = found[1] if found else text.count("\n") + 1
        raise InputError(f"{where}:{line}: not valid TOML: {error}. Correct that line.") from None


def locate(text: str, where: str | Path, *needles: str) -> str:
    """`file:line` of the first needle that occurs, for formats whose parser keeps no positions."""
    position = next((text.index(needle) for needle in needles if needle in text), 0)
    line = text.count("\n", 0, position) + 1
    return f"{where}:{line}"


def table(parent: Any, *keys: str) -> dict[str, Any]:
    """The TOML table or JSON object at `keys`, or an empty one."""
    for key in keys:
        parent = parent.get(key) if isinstance(parent, dict) else None
    return parent if isinstance(parent, dict) else {}
