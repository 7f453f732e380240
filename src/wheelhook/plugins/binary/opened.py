"""Finds the libraries that Python code opens by name, through ctypes or cffi."""

from __future__ import annotations

import ast
import re

from wheelhook.toolkit import Wheel, parse_source

_OPENERS = ("find_library", "CDLL", "LoadLibrary", "dlopen")
_ELSEWHERE = r"(?<![a-z])(tests?|examples?|docs?|win(32|dows)?|mac(os)?|osx|darwin|\w*bsd)(?![a-z])"
# A binding is small. Reading every module of the large projects would double a cold resolve.
_MOST_MODULES = 150
_MODULE_BYTES = 2**20


def opened_by_name(wheel: Wheel) -> list[str]:
    """The literal names that a pure wheel gives, such as "zbar" or "libzbar.so.0"."""
    if wheel.file.is_native:  # a wheel that was built for a platform brings what it opens
        return []
    names: list[str] = wheel.remember("opened-1", lambda: _scan(wheel))
    return names


def _scan(wheel: Wheel) -> list[str]:
    modules = [
        member
        for member in wheel.members
        if member.endswith(".py") and not re.search(_ELSEWHERE, member.lower())
    ]
    if len(modules) > _MOST_MODULES:
        return []
    names: set[str] = set()
    for member in modules:
        source = wheel.head(member, _MODULE_BYTES)
        has_bindings = b"ctypes" in source or b"cffi" in source
        if has_bindings and any(opener.encode() in source for opener in _OPENERS):
            names |= _names_in(source)
    return sorted(names)


def _names_in(source: bytes) -> set[str]:
    """The strings passed to an opener: directly, or through a variable or a loop."""
    tree = parse_source(source)
    nodes = list(ast.walk(tree)) if tree else []
    bound: dict[str, set[str]] = {}
    for node in nodes:
        if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
            bound.setdefault(node.target.id, set()).update(_strings(node.iter))
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            bound.setdefault(node.targets[0].id, set()).update(_strings(node.value))

    names: set[str] = set()
    for node in nodes:
        if not (isinstance(node, ast.Call) and node.args):
            continue
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if function.endswith(_OPENERS):
            argument = node.args[0]
            names |= _strings(argument)
            if isinstance(argument, ast.Name):
                names |= bound.get(argument.id, set())
    return names


def _strings(node: ast.expr) -> set[str]:
    items = node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
    values = [item.value for item in items if isinstance(item, ast.Constant)]
    return {value for value in values if isinstance(value, str)}
