"""Splits options as pip and uv do, on a command line or in a requirements file."""

from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple


class Option(NamedTuple):
    """An option under its full name. `raw` is the one or two words that were typed."""

    name: str
    value: str | None
    raw: tuple[str, ...]


def take_option(
    words: deque[str], full_name: Callable[[str], str], takes_value: Callable[[str], bool]
) -> Option:
    """Remove the option at the start of `words`: `--a=b`, `--a b`, `-ab` or `-a b`.

    Where short options share a dash, as in `-Ur FILE`, only the first is removed.
    """
    word = words.popleft()
    value: str | None = None
    if word.startswith("--"):
        typed, equals, attached = word.partition("=")
        name = full_name(typed)
        if equals:
            value = attached
    else:
        typed, attached = word[:2], word[2:]
        name = full_name(typed)
        if attached and takes_value(name):
            value = attached.removeprefix("=")
        elif attached:
            words.appendleft(f"-{attached}")
            word = typed
    if value is None and takes_value(name) and words:
        value = words.popleft()
        return Option(name, value, (word, value))
    return Option(name, value, (word,))


def is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def unabbreviated(typed: str, known: Collection[str]) -> str:
    """The one known option that starts with `typed`, as pip allows, or else `typed` itself."""
    if typed in known or not typed.startswith("--") or typed == "--":
        return typed
    starting = [name for name in known if name.startswith(typed)]
    return starting[0] if len(starting) == 1 else typed
