"""Finds a module's statements that may import something, and decides the conditions on them.

Parsing whole modules would take longer than the rest of an install, so a regular expression steps
over the other statements, and only these are parsed.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Container
from typing import Any

from wheelhook.model.device import Device
from wheelhook.model.imports import parse_source

_STARTS = rb"import |from |if\b|try:|gi\.require_version"
# Strings and comments are consumed whole, so that an example in a docstring isn't taken for code.
_WITHIN_LINES = (
    rb"""[^"'#\n]++|#[^\n]*+"""
    rb'''|"""(?:[^\\"]++|\\.|"(?!""))*+"""|"(?!"")(?:[^\\"\n]++|\\.)*+"'''
    rb"""|'''(?:[^\\']++|\\.|'(?!''))*+'''|'(?!'')(?:[^\\'\n]++|\\.)*+'"""
)
_OTHER_CODE = re.compile(rb"(?:%s|\n(?!%s))*+" % (_WITHIN_LINES, _STARTS), re.DOTALL)
_STATEMENT = re.compile(
    rb"\n(?:%s|\n(?=[\s#)\]}]|(?:else|elif|except|finally)\b))*+" % _WITHIN_LINES, re.DOTALL
)
_START = re.compile(rb"\n(?:%s)" % _STARTS)
_LONGEST_START = 20
# Nearly half of all imports are one of these, and can be judged without being parsed.
_OF_ONE_MODULE = re.compile(rb"\n(?:from (\w+)[\w.]* import |import (\w+)[\w. ]*\s*\Z)")
_FOR_TYPING = re.compile(rb"\nif (?:\w+\.)?TYPE_CHECKING:")


def importing_statements(source: bytes, known: Container[str] = ()) -> list[ast.stmt]:
    """The statements, in order. There are none in a module that this Python can't parse.

    Those that only import a `known` module, or that are only for type checkers, may be left out.
    """
    excerpts = [text for text in _excerpts(source) if not _needs_no_parsing(text, known)]
    tree = parse_source(b"".join(excerpts)) or parse_source(source)
    return tree.body if tree else []


def _needs_no_parsing(statement: bytes, known: Container[str]) -> bool:
    if plain := _OF_ONE_MODULE.match(statement):
        return (plain[1] or plain[2]).decode() in known and b";" not in statement
    return bool(_FOR_TYPING.match(statement)) and b"\nel" not in statement


def _excerpts(source: bytes) -> list[bytes]:
    source = b"\n" + source.removeprefix(b"\xef\xbb\xbf")
    last_word = max(source.rfind(b"import"), source.rfind(b"require_version"))
    starts = [found.start() for found in _START.finditer(source, 0, last_word + _LONGEST_START)]
    excerpts, position = [], 0
    while starts and position <= starts[-1]:
        skipped = _OTHER_CODE.match(source, position, starts[-1] + _LONGEST_START)
        statement = skipped and _STATEMENT.match(source, skipped.end())
        if not statement:
            break
        if b"import" in statement[0] or b"require_version" in statement[0]:
            excerpts.append(statement[0])
        position = statement.end()
    return excerpts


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
