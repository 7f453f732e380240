"""Decides, for a device, the conditions on the platform that guard imports."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from wheelhook.model.device import Device

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_STRING_METHODS = ("startswith", "endswith", "lower")


def facts_of(device: Device) -> dict[str, Any]:
    """The values of the expressions that conditions use, by their source text."""
    python = device.python
    return {
        "__name__": "",
        "TYPE_CHECKING": False,
        "PY2": False,
        "PY3": True,
        "os.name": "posix",
        "platform.machine()": device.machine,
        "platform.python_implementation()": device.markers["platform_python_implementation"],
        "platform.system()": "Linux",
        "sys.implementation.name": device.implementation,
        "sys.platform": "linux",
        "sys.version_info": (python.major, python.minor, python.micro, "final", 0),
        "sys.version_info.major": python.major,
        "sys.version_info.minor": python.minor,
    }


def decide(test: ast.expr, facts: dict[str, Any]) -> bool | None:
    """Whether a condition holds, or None if only running it would tell."""
    match test:
        case ast.BoolOp(op, values):
            answers = [decide(value, facts) for value in values]
            deciding = isinstance(op, ast.Or)
            if deciding in answers:
                return deciding
            return None if None in answers else not deciding
        case ast.UnaryOp(ast.Not(), operand):
            answer = decide(operand, facts)
            return None if answer is None else not answer
    try:
        return bool(_value(test, facts))
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def _value(node: ast.expr | None, facts: dict[str, Any]) -> Any:
    """The value of an expression that is made of facts and constants. Raises for any other."""
    match node:
        case None:
            return None
        case ast.Constant(value):
            return value
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return tuple(_value(item, facts) for item in items)
        case ast.Compare(left, [op], [right]):
            return _COMPARISONS[type(op)](_value(left, facts), _value(right, facts))
        case ast.Subscript(whole, ast.Slice(lower, upper, None)):
            return _value(whole, facts)[_value(lower, facts) : _value(upper, facts)]
        case ast.Subscript(whole, index):
            return _value(whole, facts)[_value(index, facts)]
        case ast.Call(ast.Attribute(text, method), arguments) if method in _STRING_METHODS:
            values = [_value(argument, facts) for argument in arguments]
            return getattr(_value(text, facts), method)(*values)
        case ast.Attribute(_, "TYPE_CHECKING" | "PY2" | "PY3" as name):
            return facts[name]
    return facts[ast.unparse(node)]
