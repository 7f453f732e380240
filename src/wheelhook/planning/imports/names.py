"""Tells when a module is there, but certainly lacks a name that another package takes from it."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterable, Iterator, Mapping

from wheelhook.model.wheel import Wheel
from wheelhook.planning.imports.calls import body_of, text_of
from wheelhook.planning.imports.modules import modules_in, prefixes, provided_by, source_in

_ABSTRACT_CLASSES = """
    AsyncGenerator AsyncIterable AsyncIterator Awaitable ByteString Callable Collection Container
    Coroutine Generator Hashable ItemsView Iterable Iterator KeysView Mapping MappingView
    MutableMapping MutableSequence MutableSet Reversible Sequence Set Sized ValuesView
"""
# The much used names in each release's list of removals: https://docs.python.org/3/whatsnew/
_REMOVALS = {
    8: "cgi.escape cgi.parse_qs cgi.parse_qsl platform.linux_distribution time.clock",
    9: "base64.decodestring base64.encodestring fractions.gcd",
    10: " ".join(f"collections.{name}" for name in _ABSTRACT_CLASSES.split()),
    11: "asyncio.coroutine inspect.ArgSpec inspect.formatargspec inspect.getargspec",
    12: """
        configparser.SafeConfigParser importlib.find_loader pkgutil.ImpImporter ssl.match_hostname
        ssl.wrap_socket
    """,
    14: "ast.Bytes ast.NameConstant ast.Num ast.Str pkgutil.find_loader pkgutil.get_loader",
}
#: By name in the standard library, the first minor version of Python that doesn't have it.
REMOVED_IN = {name: minor for minor, names in _REMOVALS.items() for name in names.split()}

# A base class or a decorator is looked up as soon as its module is imported.
_AT_DEFINITION = re.compile(
    rb"\n(?:class \w+\([\w., ]*?\b|(?:    )?@)((?:collections|asyncio)\.\w+)"
)
# After a dot, a word belongs to something else, unless it is assigned to.
_WORD = re.compile(rb"(?<![.\w])[\w\x80-\xff]+|(?<=\.)\w+(?= = )")
# With any of these, a module may have names that its source doesn't spell out.
_MAKES_NAMES = re.compile(
    rb"import \*|__getattr__|__path__|__dict__|\b(?:globals|locals|vars|exec|setattr)\(|\.modules\b"
    rb"|meta_path|_getframe|(?<!ogger\()(?<![.\w])__(?:name|package|spec)__(?! ==)"
)


def used_in_definitions(source: bytes) -> Iterator[str]:
    """The removed names that a module needs, as in `class Table(collections.Mapping)`."""
    for name in map(bytes.decode, _AT_DEFINITION.findall(source)):
        module = name.partition(".")[0]
        rebound = rf"\bas {module}\b|\b{module}(?:\.\w+)? = |setattr\({module}"
        if name in REMOVED_IN and not re.search(rebound.encode(), source):
            yield name


def absent_names(wheel: Wheel, names: Iterable[str]) -> dict[str, str]:
    """For each dotted name that the wheel certainly lacks, its first part that isn't there."""
    unseen = _never_spelt(wheel, names)
    return {name: part for name, part, source in unseen if source and not _may_make_names(source)}


def has_names(wheel: Wheel, names: Iterable[str]) -> bool:
    """Whether each dotted name is a module of the wheel, or is spelt out in one."""
    return not any(_never_spelt(wheel, names))


def _never_spelt(wheel: Wheel, names: Iterable[str]) -> Iterator[tuple[str, str, bytes]]:
    """Each name that can't be seen, the part of it, and the source that should have had that."""
    modules = modules_in(wheel.members)
    importable = {prefix for module in modules for prefix in prefixes(module)}

    source_of = functools.cache(lambda module: source_in(wheel, modules.get(module, "")))
    words_of = functools.cache(lambda module: set(_WORD.findall(source_of(module))))
    for name in names:
        part = next((prefix for prefix in prefixes(name) if prefix not in importable), "")
        parent, _, last = part.rpartition(".")
        # An outer package may put a name into an inner one, and every module has some of its own.
        is_spelt = any(last.encode() in words_of(module) for module in reversed(prefixes(parent)))
        if part and not (is_spelt or last.startswith("__")):
            yield name, part, source_of(parent)


def _may_make_names(source: bytes) -> bool:
    """Whether it may have names that it doesn't spell out. Many a `__getattr__` spells out all."""
    body = body_of("__getattr__", source)
    if body and isinstance(body[-1], ast.Raise) and all(map(_is_for_a_literal, body[:-1])):
        source = text_of("__getattr__").sub(b"", source)
    return bool(_MAKES_NAMES.search(source))


def _is_for_a_literal(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(ast.Compare(ast.Name(), [ast.Eq()], [ast.Constant()]), _, others):
            return all(map(_is_for_a_literal, others))
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.Expr)


def owners_of(wheels: Mapping[str, Wheel]) -> dict[str, str]:
    """The project behind each outermost module. It is empty for a module that several share."""
    owners: dict[str, str] = {}
    for name, wheel in wheels.items():
        for module in set(provided_by(wheel).modules):
            owners[module] = "" if module in owners else name
    return owners
