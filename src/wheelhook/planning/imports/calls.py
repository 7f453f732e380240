"""Finds the functions that a command runs: its entry point, and those that this plainly calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence

from wheelhook.model.imports import parse_source

#: A module, and the name of a function in it.
Function = tuple[str, str]

_MOST_FUNCTIONS = 30


def text_of(name: str) -> re.Pattern[bytes]:
    """Finds the source of a module's function."""
    return re.compile(rb"(?ms)^(?:async )?def %s\(.*?(?=^[^\s#)]|\Z)" % re.escape(name.encode()))


def body_of(name: str, source: bytes) -> list[ast.stmt]:
    """The statements of a module's function, with its `with` blocks opened. Only it is parsed."""
    found = text_of(name).search(source)
    tree = parse_source(found[0]) if found else None
    return list(_opened(getattr(tree.body[0], "body", ()))) if tree else []


def _opened(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.With | ast.AsyncWith):
            yield from _opened(statement.body)
        else:
            yield statement


def bodies_run_by(
    entry: Function,
    source_of: Callable[[str], bytes],
    names_in: Callable[[str, Sequence[ast.stmt]], dict[str, str]],
) -> Iterator[tuple[str, list[ast.stmt]]]:
    """Each function's module and body. A call under a condition, or of a method, isn't followed.

    `names_in` gives the dotted name behind each name that a module, or a body in it, imports.
    """
    waiting = [entry]
    for module, name in waiting:
        body = body_of(name, source_of(module))
        names = names_in(module, body)
        # With no body here, the module may have imported the function from another.
        for called in _called_in(body) if body else [name]:
            first, dot, rest = called.partition(".")
            owner, _, function = (names.get(first, f"{module}.{first}") + dot + rest).rpartition(
                "."
            )
            is_new = source_of(owner) and (owner, function) not in waiting
            if is_new and len(waiting) < _MOST_FUNCTIONS:
                waiting.append((owner, function))
        if body:
            yield module, body


def _called_in(body: Sequence[ast.stmt]) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, ast.Expr | ast.Return | ast.Assign):
            calls = [statement.value]
            for call in calls:  # as in sys.exit(run())
                if isinstance(call, ast.Call):
                    calls += call.args
                    if re.fullmatch(r"[\w.]+", name := ast.unparse(call.func)):
                        yield name
