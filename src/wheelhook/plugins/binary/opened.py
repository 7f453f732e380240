"""Reads a wheel's Python code for the libraries that it opens, and the programs that it runs."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from wheelhook.plugins.binary.contents import basename, is_for_elsewhere
from wheelhook.toolkit import Wheel, parse_source

_OPENERS = ("find_library", "CDLL", "LoadLibrary", "dlopen")
# A binding is small. Reading every module of the large projects would double a cold resolve.
_MOST_MODULES = 150
_MODULE_BYTES = 2**20


class Binding(NamedTuple):
    """A module that opens libraries with ctypes or cffi.

    Each of `libraries` is a list of names, such as "zbar" or "libzbar.so.0", of which one will do.
    `functions` are the attributes that it takes from the result of a call, as it is imported and
    with no fallback. `imports` are the top-level modules that it imports or tries to.
    """

    member: str
    libraries: list[list[str]]
    functions: list[str]
    imports: list[str]


def bindings_in(wheel: Wheel) -> list[Binding]:
    if wheel.file.is_native:  # a wheel that was built for a platform brings what it opens
        return []
    rows: list[Any] = wheel.remember("opened-3", lambda: list(_scan(wheel)))
    return [Binding(*row) for row in rows]


def runs_any(wheel: Wheel, programs: Sequence[str]) -> bool:
    """Whether its code starts programs, and has a string that is one of these names."""

    def search() -> bool:
        name = re.compile(rf"""["'](?:{"|".join(map(re.escape, programs))})["']""".encode())
        sources = [source for _, source in _sources(wheel)]
        return any(b"subprocess" in one for one in sources) and any(map(name.search, sources))

    digest = hashlib.sha256(" ".join(programs).encode()).hexdigest()[:16]
    return bool(programs and wheel.remember(f"runs-{digest}", search))


def is_imported_by_package(wheel: Wheel, member: str) -> bool:
    """Whether a module is a top-level one, or its package's `__init__.py` imports it."""
    top, _, inner = member.removesuffix(".py").removesuffix("/__init__").partition("/")
    if not inner or f"{top}/__init__.py" not in wheel.members:
        return not inner
    statement = rf"(?m)^\s*(from|import) .*\b{re.escape(basename(inner))}\b".encode()
    return bool(re.search(statement, wheel.head(f"{top}/__init__.py", _MODULE_BYTES)))


def _sources(wheel: Wheel) -> Iterator[tuple[str, bytes]]:
    modules = [path for path in wheel.members if path.endswith(".py")]
    modules = [path for path in modules if not is_for_elsewhere(path)]
    for member in modules if len(modules) <= _MOST_MODULES else ():
        yield member, wheel.head(member, _MODULE_BYTES)


def _scan(wheel: Wheel) -> Iterator[Binding]:
    for member, source in _sources(wheel):
        has_bindings = b"ctypes" in source or b"cffi" in source
        may_open = has_bindings and any(opener.encode() in source for opener in _OPENERS)
        tree = parse_source(source) if may_open else None
        if tree and (libraries := _libraries(tree)):
            imports = re.findall(rb"(?m)^\s*(?:import|from) (\w+)", source)
            modules = sorted({name.decode() for name in imports})
            yield Binding(member, libraries, _functions(tree), modules)


def _name(node: ast.AST) -> str:
    """The last word of `name` or `owner.name`."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _libraries(tree: ast.Module) -> list[list[str]]:
    """The strings passed to an opener: directly, or through variables, loops and functions."""
    nodes = list(ast.walk(tree))
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    values: dict[str, list[ast.expr]] = {}
    first_will_do = set()
    for node in nodes:
        for name, value in _assignments(node, functions):
            values.setdefault(name, []).append(value)
        if isinstance(node, ast.For):
            inner = list(ast.walk(node))
            if any(isinstance(each, ast.Break | ast.Return) for each in inner):
                first_will_do.update(inner)

    libraries: list[list[str]] = []
    for node in nodes:
        if isinstance(node, ast.Call) and node.args and _name(node.func).endswith(_OPENERS):
            names = list(dict.fromkeys(_strings(node.args[0], values)))
            groups = [names] if node in first_will_do else [[name] for name in names]
            libraries += [group for group in groups if group and group not in libraries]
    return libraries


def _assignments(
    node: ast.AST, functions: dict[str, ast.FunctionDef]
) -> Iterator[tuple[str, ast.expr]]:
    """The variables that a node gives a value or an item to, whatever their scope."""
    if isinstance(node, ast.For | ast.comprehension):
        yield _name(node.target), node.iter
    elif isinstance(node, ast.Assign):
        yield _name(node.targets[0]), node.value
    elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
        yield _name(node.target), node.value
    elif isinstance(node, ast.Call) and _name(node.func) in functions:
        parameters = [each.arg for each in functions[_name(node.func)].args.args]
        yield from zip((name for name in parameters if name != "self"), node.args, strict=False)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_added = node.func.attr in ("append", "extend", "insert")
        if is_added and node.args:
            yield _name(node.func.value), node.args[-1]


def _strings(start: ast.expr, values: dict[str, list[ast.expr]]) -> Iterator[str]:
    """The literal strings that an expression may be, or hold, in the order of the source."""
    waiting, seen = [start], {""}
    while waiting:
        node, parts = waiting.pop(), []
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Tuple | ast.List | ast.Set):
            parts = node.elts
        elif isinstance(node, ast.Dict | ast.BoolOp):
            parts = node.values
        elif isinstance(node, ast.IfExp):
            parts = [node.body, node.orelse]
        elif isinstance(node, ast.Subscript):
            parts = [node.value]
        elif isinstance(node, ast.Call) and _name(node.func) == "get":
            parts = [getattr(node.func, "value", node.func), *node.args[1:]]
        elif _name(node) not in seen:
            seen.add(_name(node))
            parts = values.get(_name(node), [])
        waiting += reversed(parts)


def _functions(tree: ast.Module) -> list[str]:
    statements = [node for node in tree.body if isinstance(node, ast.Assign | ast.Expr)]
    results = {
        _name(node.targets[0])
        for node in statements
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
    }
    nodes = [node for statement in statements for node in ast.walk(statement)]
    deferred = {part for node in nodes if isinstance(node, ast.Lambda) for part in ast.walk(node)}
    used = [
        node
        for node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
        if node.value.id in results and node not in deferred
    ]
    own = {node.attr for node in used if isinstance(node.ctx, ast.Store)}
    return sorted({node.attr for node in used} - own)
