"""What to install, as a caller states it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, fields

from wheelhook.model.frozen_dataclass import frozen_dataclass


@frozen_dataclass
class Requirements:
    """The command line's REQ, `-r`, `-c`, `-e`, `--extra` and `--group`."""

    _: KW_ONLY
    packages: Sequence[str] = ()
    files: Sequence[str | os.PathLike[str]] = ()
    constraints: Sequence[str | os.PathLike[str]] = ()
    editables: Sequence[str] = ()
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, as_tuple(getattr(self, field.name)))


def as_tuple(value: str | os.PathLike[str] | Iterable[str]) -> tuple[str, ...]:
    """A lone string is one item, not a sequence of letters."""
    return (os.fspath(value),) if isinstance(value, str | os.PathLike) else tuple(value)


def as_requirements(value: Requirements | Iterable[str]) -> Requirements:
    return value if isinstance(value, Requirements) else Requirements(packages=as_tuple(value))
