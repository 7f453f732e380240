"""Frozen dataclasses that are quick to define.

`@dataclass(frozen=True)` compiles six methods for each class, at every start. For our classes that
would be a tenth of a warm install's instructions, so here they are ordinary functions, and
`dataclass` only lists the fields. `fields`, `replace`, `help` and subclasses work as usual.
"""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen_dataclass(cls: type[T]) -> type[T]:
    """As `@dataclass(frozen=True)`."""
    made: Any = dataclass(init=False, repr=False, eq=False)(cls)
    made.__dataclass_params__.frozen = True  # or a frozen subclass would be refused
    own = fields(made)
    compared = attrgetter(*(one.name for one in own if one.compare))
    hashed = attrgetter(*(one.name for one in own if one.compare and one.hash is not False))

    def is_equal(self: object, other: object) -> Any:
        return compared(self) == compared(other) if type(other) is type(self) else NotImplemented

    def show(self: object) -> str:
        shown = (f"{one.name}={getattr(self, one.name)!r}" for one in own if one.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def guarded(change: Callable[..., None]) -> Callable[..., None]:
        def guard(self: object, name: str, *new: object) -> None:
            if type(self) is cls or name in made.__dataclass_fields__:
                raise FrozenInstanceError(f"cannot change {name!r}; use dataclasses.replace")
            change(self, name, *new)  # a subclass's own attribute

        return guard

    made.__init__ = _initializer(made, [one for one in own if one.init])
    made.__signature__ = _Signature(cls)
    made.__eq__, made.__repr__ = is_equal, show
    made.__hash__ = lambda self: hash(hashed(self))
    made.__setattr__, made.__delattr__ = guarded(object.__setattr__), guarded(object.__delattr__)
    return cls


def _initializer(cls: type, given: list[Field[Any]]) -> Callable[..., None]:
    names = {one.name for one in given}
    positional = [one.name for one in given if not one.kw_only]
    defaults = {one.name: one.default for one in given if one.default is not MISSING}
    factories = {
        one.name: one.default_factory for one in given if one.default_factory is not MISSING
    }
    has_checks = hasattr(cls, "__post_init__")

    def initialize(self: Any, /, *values: Any, **named: Any) -> None:
        passed = dict(zip(positional, values), **named) if values else named  # noqa: B905
        state = defaults | passed
        is_misplaced = len(passed) != len(values) + len(named)
        for name, make in factories.items():
            if name not in state:
                state[name] = make()
        if is_misplaced or state.keys() != names:
            _signature_of(cls).bind(*values, **named)  # raises the usual TypeError
        self.__dict__.update(state)
        if has_checks:
            self.__post_init__()

    return initialize


class _Signature:
    """A class's `__signature__`, which is worked out only for whoever asks, as `help` does."""

    def __init__(self, owner: type) -> None:
        self._owner = owner

    def __get__(self, instance: object, cls: type) -> inspect.Signature | None:
        has_another = cls is not self._owner and "__init__" in vars(cls)
        return None if has_another else _signature_of(cls)


def _signature_of(cls: Any) -> inspect.Signature:
    kinds, parameters = inspect.Parameter, []
    for one in sorted(fields(cls), key=attrgetter("kw_only")):
        if one.init:
            kind = kinds.KEYWORD_ONLY if one.kw_only else kinds.POSITIONAL_OR_KEYWORD
            default = one.default if one.default_factory is MISSING else one.default_factory()
            default = kinds.empty if default is MISSING else default
            parameters.append(kinds(one.name, kind, default=default, annotation=one.type))
    return inspect.Signature(parameters)
