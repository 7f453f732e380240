"""Reads the user's text and TOML files, and finds lines in them for error messages."""

import codecs
import re
import tomllib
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
]


def decode(data: bytes, where: str) -> str:
    """The text, with plain newlines and spaces. It is UTF-8 unless a byte-order mark says not."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise InputError(
            f"{where}:{line}: this line is not {encoding.upper()} text. Save the file as UTF-8."
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").replace("\xa0", " ")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{where}:{line}: this line is not {encoding.upper()} text. Save the file as UTF-8."
        )
    return text.removesuffix("\x1a")  # which `copy` on Windows may append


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


_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""


def load_toml(text: str) -> dict[str, Any]:
    """As `tomllib.loads`, but a key that would use up the memory is a ValueError too."""
    if found := re.search(f"(?:{_KEY_PART}){{{limits.TOML_KEY_PARTS}}}", text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(
            f"a key has more parts than the limit of {limits.TOML_KEY_PARTS} (at line {line})"
        )
    return tomllib.loads(text)


def check_ini(text: str) -> str:
    """Return the text. Raises ValueError if `configparser` could take too long over it."""
    if text.count("\n") > limits.INI_LINES or re.search(rf"[^\S\n]{{{limits.INI_SPACES}}}", text):
        raise ValueError(
            f"it is past the limit of {limits.INI_LINES:,} lines, "
            f"or of {limits.INI_SPACES} spaces in a row"
        )
    return text


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Parse TOML, or raise an InputError that gives the line."""
    try:
        return load_toml(text)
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
