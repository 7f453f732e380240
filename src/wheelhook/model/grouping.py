"""Sorts values into groups once, so that nothing searches every package for each package."""

from collections.abc import Callable, Iterable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def grouped_by(key: Callable[[V], K], values: Iterable[V]) -> dict[K, list[V]]:
    """The values for each key. Both keep their order."""
    groups: dict[K, list[V]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups
