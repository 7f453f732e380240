"""Reads the fields of a JSON object that came from outside, checking the type of each.

Each function raises ValueError, with words that fit after "the document is damaged:".
"""

import json
from typing import Any


def typed(data: Any, key: str, kind: type | tuple[type, ...], default: Any = None) -> Any:
    """The value at `key`, which must be of this kind, or `default` if it is absent or null."""
    if not isinstance(data, dict):
        raise ValueError(f"it has a {type(data).__name__} where an object belongs")
    value = data.get(key)
    return default if value is None else _checked(value, key, kind)


def required(data: Any, key: str, kind: type) -> Any:
    """The value at `key`, which must be there and of this kind."""
    value = typed(data, key, kind)
    if value is None:
        raise ValueError(f'"{key}" is missing')
    return value


def required_list(data: Any, key: str, kind: type) -> tuple[Any, ...]:
    """The list at `key`, whose items must all be of this kind."""
    return tuple(_checked(item, key, kind) for item in required(data, key, list))


def required_mapping(data: Any, key: str, kind: type) -> dict[str, Any]:
    """The object at `key`, whose values must all be of this kind."""
    return {name: _checked(item, key, kind) for name, item in required(data, key, dict).items()}


def _checked(value: Any, key: str, kind: type | tuple[type, ...]) -> Any:
    is_bool_for_int = kind is int and isinstance(value, bool)
    if is_bool_for_int or not isinstance(value, kind):
        raise ValueError(f'"{key}" can\'t hold {json.dumps(value, default=str)[:60]}')
    return value
