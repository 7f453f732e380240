"""Containers for frozen values: read-only dicts and lists, and values sorted into groups.

They are subclasses, unlike `MappingProxyType`, so `json`, `pickle` and `==` treat them as usual.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

K = TypeVar("K")
V = TypeVar("V")


def _refuse(self: object, *arguments: Any, **options: Any) -> NoReturn:
    raise TypeError("this value is read-only; make a copy with dict() or list()")


class FrozenDict(dict[K, V]):
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class FrozenList(list[V]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


def frozen(value: Any) -> Any:
    """A read-only copy of nested mappings and lists."""
    if isinstance(value, Mapping):
        return FrozenDict({key: frozen(item) for key, item in value.items()})
    if isinstance(value, list):
        return FrozenList(map(frozen, value))
    return value


def settle(instance: object, **fields: object) -> None:
    """Set fields of a frozen dataclass, from its `__post_init__`."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def grouped_by(key: Callable[[V], K], values: Iterable[V]) -> dict[K, list[V]]:
    """The values for each key. Both keep their order."""
    groups: dict[K, list[V]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


def reachable(
    starts: Iterable[tuple[K, str]], edges: Callable[[K, str], Iterable[tuple[K, str]]]
) -> list[K]:
    """The packages that can be reached. A step is a package and one of its extras, or ""."""
    seen: dict[tuple[K, str], None] = {}
    waiting = list(starts)
    while waiting:
        step = waiting.pop()
        if step not in seen:
            seen[step] = None
            waiting += edges(*step)
    return list(dict.fromkeys(node for node, _ in seen))
