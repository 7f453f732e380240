"""What the readers of locks and projects share, above all the walk over a graph of packages."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise

Node = TypeVar("Node", bound=Hashable)
# What reading TOML of the wrong shape can raise.
_MALFORMED = (LookupError, TypeError, ValueError, OverflowError, AttributeError, RecursionError)


def reachable(
    starts: Iterable[tuple[Node, str]], edges: Callable[[Node, str], Iterable[tuple[Node, str]]]
) -> list[Node]:
    """The packages that can be reached. A step is a package and one of its extras, or ""."""
    seen: dict[tuple[Node, str], None] = {}
    waiting = list(starts)
    while waiting:
        step = waiting.pop()
        if step not in seen:
            seen[step] = None
            waiting += edges(*step)
    return list(dict.fromkeys(node for node, _ in seen))


@contextlib.contextmanager
def reading(path: Path, tool: str) -> Iterator[None]:
    """Turn whatever a malformed lock raises into one clear error."""
    try:
        yield
    except _MALFORMED as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not a valid lock: {what}. Run `{tool} lock` again.") from None


def by_normal_name(named: Mapping[str, Any]) -> dict[str, Any]:
    """A table of projects, extras or groups, with its keys normalised."""
    return {normalise(name): value for name, value in named.items()}


def with_extras_decided(marker: str, active: Collection[str]) -> str:
    """A marker with each test of `extra` replaced by its answer.

    packaging evaluates a marker for one extra at a time, and a lock's may test several.
    """

    def answer(found: re.Match[str]) -> str:
        is_true = (normalise(found[2]) in active) == (found[1] == "==")
        return "os_name == 'posix'" if is_true else "os_name != 'posix'"

    return re.sub(r"""\bextra\s*([=!]=)\s*['"]([^'"]*)['"]""", answer, marker)
