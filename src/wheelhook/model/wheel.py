"""A wheel as plugins see it: its metadata, its contents, and bytecode that travels beside it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

from wheelhook.model import limits
from wheelhook.model.names import normalise, parse_version

if TYPE_CHECKING:
    from wheelhook.model.releases import DistFile


@dataclass(frozen=True)
class Metadata:
    """The header fields of a METADATA file, with their names in lower case."""

    fields: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> Metadata:
        """The fields of the first `limits.METADATA_LINES` lines. See `check_limits`."""
        # By hand: importing packaging.metadata takes 27 ms on a PC, more than a warm resolve.
        fields: list[tuple[str, list[str]]] = []
        for line in _header(text).split("\n", limits.METADATA_LINES)[: limits.METADATA_LINES]:
            if line[:1] in (" ", "\t") and fields:
                fields[-1][1].append(line.strip())
            elif ":" in line:
                name, _, value = line.partition(":")
                fields.append((name.lower(), [value.strip()]))
        return cls(
            tuple(
                (name, " ".join(lines).strip()) for name, lines in fields if name != "description"
            )
        )

    def get_all(self, name: str) -> list[str]:
        name = name.lower()
        return [value for key, value in self.fields if key == name]

    def get(self, name: str) -> str | None:
        return next(iter(self.get_all(name)), None)

    def describes(self, file: DistFile) -> bool:
        name, version = normalise(self.get("Name") or ""), parse_version(self.get("Version") or "")
        return (name, version) == (file.name, file.version)


def _header(text: str) -> str:
    end = re.search(r"\n\r?\n", text)
    return (text[: end.start()] if end else text).lstrip("\ufeff")


def check_limits(text: str) -> str:
    """Return a METADATA file's text. Raises ValueError if using it could exhaust the memory."""
    header = _header(text)
    if header.count("\n") >= limits.METADATA_LINES:
        raise ValueError(f"its METADATA has more lines than the limit of {limits.METADATA_LINES:,}")
    if len(header) > limits.REQUIREMENTS_CHARACTERS:
        metadata = Metadata.parse(header)
        lines = [*metadata.get_all("Requires-Dist"), *metadata.get_all("Requires-Python")]
        if sum(map(len, lines)) > limits.REQUIREMENTS_CHARACTERS:
            raise ValueError(
                f"its requirements are longer than the limit of "
                f"{limits.REQUIREMENTS_CHARACTERS:,} characters"
            )
    return text


def egg_requirements(text: str) -> Iterator[tuple[str, str]]:
    """The lines of an egg's requires.txt, as METADATA's fields."""
    marker = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if not (section := re.fullmatch(r"\[([^:]*):?(.*)\]", line)):
            yield "requires-dist", line + marker
            continue
        extra, condition = section.groups()
        conditions = [f"({condition})"] if condition else []
        if extra:
            conditions.append(f'extra == "{extra}"')
            yield "provides-extra", extra
        marker = f"; {' and '.join(conditions)}" if conditions else ""


class Wheel(Protocol):
    """A wheel whose hash has been verified or, in `check`, one that is installed."""

    @property
    def file(self) -> DistFile: ...

    @property
    def metadata(self) -> Metadata: ...

    @property
    def members(self) -> Sequence[str]:
        """The paths of the files in it."""

    def open(self, member: str) -> AbstractContextManager[IO[bytes]]:
        """A member's bytes. The stream can seek."""

    def head(self, member: str, size: int) -> bytes:
        """A member's first bytes, without unpacking the rest."""

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        """The result of `compute()`, which must suit JSON, cached by the wheel's hash and `key`."""


BYTECODE_FORMAT = 1


class Shipped(NamedTuple):
    """An archive of one wheel's bytecode, as a bundle's lock lists it.

    `wheel` is the wheel's file name. `tag` and `magic` say which Python can use it.
    """

    wheel: str
    path: str
    sha256: str
    tag: str
    magic: str
