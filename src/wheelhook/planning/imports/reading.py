"""Follows a wheel's imports from its top-level modules and entry points, through its own files."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from wheelhook.model.device import Device
from wheelhook.model.imports import TYPELIB, Import
from wheelhook.model.names import normalise
from wheelhook.model.wheel import Wheel
from wheelhook.planning.imports.calls import Function, bodies_run_by
from wheelhook.planning.imports.modules import (
    SOURCE_BYTES,
    SPLIT_OFF,
    modules_in,
    outermost,
    prefixes,
    provided_by,
    source_in,
    standard_library,
)
from wheelhook.planning.imports.names import REMOVED_IN, used_in_definitions
from wheelhook.planning.imports.scanner import decide, facts_of, importing_statements

_COMMANDS = ("console_scripts", "gui_scripts")
# What gets packaged by mistake, beside the project's own modules.
_STRAY = re.compile(
    r"_.*|tests?|testing|docs?|examples?|samples?|demos?|benchmarks?|scripts|tools|build|setup"
    r"|conftest|noxfile|test_.*|.*_tests?"
)
# These change where modules are sought, or make the named module at run time.
_USES_OF_SYS = re.compile(rb"""sys\.(?:path|meta_path|modules\[['"](\w+))""")
_LAZY_IMPORTS = re.compile(rb"""importer\.\w+\([^\n'"]*['"](\w+)""")
_PUT_BACK = re.compile(rb"(collections\.\w+) = ")
_UNRELATED_ERRORS = {"AttributeError", "KeyError", "KeyboardInterrupt", "NameError", "TypeError"}


def read_imports(wheel: Wheel, device: Device) -> list[Import]:
    """The imports that are neither optional, lazy nor for another platform."""
    reader = _Reader(wheel, device)
    main, tops = reader.top_modules()
    groups = entry_points(wheel)
    commands = [module for group in _COMMANDS for module in groups.pop(group, ())]

    seen: set[str] = set()
    found = reader.follow(main, seen)
    main_command = _main_command(wheel)
    for start in [*main_command, *tops, *commands]:
        command = "main" if start in main_command else "" if start in tops else "side"
        found += [
            item._replace(start=start, command=command) for item in reader.follow([start], seen)
        ]
    for entry in _main_entry(wheel):
        how: dict[str, Any] = {"start": entry[0], "command": "main", "is_in_function": True}
        found += [item._replace(**how) for item in reader.follow_calls(entry, set(seen))]
    for group, modules in groups.items():
        loader = loader_of(group)
        if loader in reader.modules:  # its own backends, among which it chooses at run time
            continue
        for item in reader.follow(modules, set(seen)):
            found.append(item._replace(start=group, loader=loader))
    unique: dict[object, Import] = {}
    for item in found:
        unique.setdefault((repr(item.choices), item.start), item)
    return [item for item in unique.values() if not reader.is_provided_at_run_time(item)]


def is_a_backport(wheel: Wheel, device: Device) -> bool:
    """Whether all that it offers is in the standard library of the device's Python already."""
    tops = {name for name in provided_by(wheel).modules if not is_stray(name)}
    return bool(tops) and tops <= standard_library(device.python.minor) - SPLIT_OFF


def main_modules(wheel: Wheel, device: Device) -> list[str]:
    """The modules that someone who installs the project imports."""
    return _Reader(wheel, device).top_modules()[0]


def loaded_files(wheel: Wheel, device: Device, *, with_command: bool) -> set[str]:
    """The wheel's own files that importing it certainly loads, or starting its main command."""
    reader, seen = _Reader(wheel, device), set[str]()
    reader.follow([*reader.top_modules()[0], *(_main_command(wheel) if with_command else ())], seen)
    return {reader.modules[module] for module in seen}


def _main_command(wheel: Wheel) -> list[str]:
    return [module for module, _ in _main_entry(wheel)]


def _main_entry(wheel: Wheel) -> list[Function]:
    """The function of the command that has the project's name, or else of its only one."""
    groups = _named_entry_points(wheel)
    commands = {
        normalise(name): (module, function)
        for group in _COMMANDS
        for name, module, function in groups.get(group, ())
    }
    if wheel.file.name in commands:
        return [commands[wheel.file.name]]
    return list(commands.values()) if len(commands) == 1 else []


def entry_points(wheel: Wheel) -> dict[str, list[str]]:
    """By group, the modules behind a wheel's entry points, less those that need an extra."""
    groups = _named_entry_points(wheel)
    return {group: [module for _, module, _ in points] for group, points in groups.items()}


def _named_entry_points(wheel: Wheel) -> dict[str, list[tuple[str, str, str]]]:
    groups: dict[str, list[tuple[str, str, str]]] = {}
    for member in wheel.members:
        if not re.fullmatch(r"[^/]+-info/entry_points\.txt", member):
            continue
        text = wheel.head(member, SOURCE_BYTES).decode(errors="replace")
        for group, lines in re.findall(r"(?ms)^\[(.+?)\]\s*$(.*?)(?=^\[|\Z)", text):
            points = re.findall(r"(?m)^([^=\n]*)=\s*([\w.]+)[ :]*(\w*)[^\[\n]*$", lines)
            groups[group] = [(name.strip(), module, function) for name, module, function in points]
    return groups


def _named_most_like(project: str, modules: Sequence[str]) -> list[str]:
    """Those that have two or more of its words, as tb_device_mqtt has of tb-mqtt-client's."""
    words = set(project.split("-"))
    shared = {name: len(words.intersection(name.lower().split("_"))) for name in modules}
    return [name for name in modules if shared[name] == max(2, *shared.values())]


def is_stray(module: str) -> bool:
    """Whether a module's name suggests that it was packaged by mistake, or is private."""
    return any(map(_STRAY.fullmatch, module.split(".")))


def loader_of(group: str) -> str:
    """The module that an entry point's group is named after, as pytest is by "pytest11"."""
    return re.split(r"[^a-z]", group.lower())[0]


class _Reader:
    """Reads one wheel's modules, each at most once."""

    def __init__(self, wheel: Wheel, device: Device) -> None:
        self._wheel, self._facts = wheel, facts_of(device)
        self._standard = standard_library(device.python.minor) - SPLIT_OFF
        self._removed = {name for name, since in REMOVED_IN.items() if device.python.minor >= since}
        # The names that are imported from platform and sys may stand in a condition.
        self._needs_no_look = self._standard - {"platform", "sys"}
        self._needs_no_look -= {name.partition(".")[0] for name in self._removed}
        self.modules = modules_in(wheel.members)
        self._statements: dict[str, list[ast.stmt]] = {}
        self._choices: dict[ast.stmt, list[Import]] = {}
        self._own_facts: dict[str, dict[str, Any]] = {}
        self._changes_the_path = False
        self._made: set[str] = set()

    def top_modules(self) -> tuple[list[str], list[str]]:
        """The project's main modules, and all those at its top that don't look stray."""
        packages = outermost(self.modules)
        packages = list(filter(self.is_importable_alone, packages)) if packages[1:] else packages
        project = self._wheel.file.name
        named = [name for name in packages if normalise(name) == project and "._" not in name]
        tops = [name for name in packages if not is_stray(name)]
        main = named or (tops if len(tops) == 1 else _named_most_like(project, tops))
        return [*main, *filter(None, map(self._only_content_of, main))], tops

    def _only_content_of(self, package: str) -> str | None:
        """The one module in a package that is otherwise empty, as RPi.GPIO is in RPi."""
        inside = [name for name in self.modules if name.rpartition(".")[0] == package]
        if len(inside) != 1 or is_stray(inside[0]):
            return None
        source = self._wheel.head(self.modules[package], SOURCE_BYTES)
        return None if re.search(rb"(?m)^\s*[^#\s]", source) else inside[0]

    def is_importable_alone(self, name: str) -> bool:
        """Whether users may import it. A file in a folder that is no package is usually data."""
        return "." not in name or "/__init__." in self.modules[name]

    def is_provided_at_run_time(self, item: Import) -> bool:
        """Whether the wheel makes the modules at run time, or may put its copies on `sys.path`."""
        copies = self._inner_names if self._changes_the_path else set()
        unmade = [set(names) - self._made for names in item.choices]
        tops = [{name.partition(".")[0] for name in names} for names in unmade]
        return any(names - self._made <= copies for names in tops)

    @functools.cached_property
    def _inner_names(self) -> set[str]:
        return {part for path in self._wheel.members for part in re.split(r"[/.]", path)[1:-1]}

    def follow(self, names: Iterable[str], seen: set[str], file: str = "") -> list[Import]:
        """What importing these modules needs, apart from those already `seen`, which grows."""
        found = []
        waiting = [(name, file) for name in names]
        asked = set()
        for name, importer in waiting:
            if name in asked:
                continue
            asked.add(name)
            own = [prefix for prefix in prefixes(name) if prefix in self.modules]
            if not own and importer and not self._needs_no_package(name, importer):
                found.append(Import([[name]], importer))
            for module in (module for module in own if module not in seen):
                seen.add(module)
                member = self.modules[module]
                for step in self._steps(self._parsed(member), module, seen):
                    if isinstance(step, Import):
                        found.append(step)
                    else:
                        waiting.append((step, member))
        return found

    def follow_calls(self, entry: Function, seen: set[str]) -> Iterator[Import]:
        """What the imports inside a command's functions need."""
        for module, body in bodies_run_by(entry, functools.cache(self._source), self._names_in):
            for step in self._steps(body, module, seen):
                if isinstance(step, Import):
                    yield step
                else:
                    yield from self.follow([step], seen, self.modules[module])

    def _source(self, module: str) -> bytes:
        return source_in(self._wheel, self.modules.get(module, ""))

    def _names_in(self, module: str, body: Sequence[ast.stmt]) -> dict[str, str]:
        """The dotted name behind each name that a module, or this body in it, plainly imports."""
        names = {}
        for statement in *self._parsed(self.modules.get(module, "")), *body:
            if isinstance(statement, ast.ImportFrom):
                parts = self._origin_of(statement, module)
                for alias in statement.names:
                    names[alias.asname or alias.name] = ".".join([*parts, alias.name])
            elif isinstance(statement, ast.Import):
                for alias in statement.names:
                    top = alias.name.partition(".")[0]
                    names[alias.asname or top] = alias.name if alias.asname else top
        return names

    def _needs_no_package(self, name: str, importer: str) -> bool:
        """Whether Python has it. Cython compiles its own imports away."""
        top = name.partition(".")[0]
        if top != "cython":
            return top in self._standard and name not in self._removed
        stem = importer.removesuffix("py")
        return any(path.startswith(stem) and path.endswith(".so") for path in self._wheel.members)

    def _parsed(self, member: str) -> list[ast.stmt]:
        if member.endswith(".py") and member not in self._statements:
            source = self._wheel.head(member, SOURCE_BYTES)
            uses = _USES_OF_SYS.findall(source)
            self._changes_the_path |= b"" in uses
            self._made.update(map(bytes.decode, [*uses, *_LAZY_IMPORTS.findall(source)]))
            self._made.update(map(bytes.decode, _PUT_BACK.findall(source)))
            self._statements[member] = [
                *importing_statements(source, self._needs_no_look),
                *(ast.Import([ast.alias(name)]) for name in used_in_definitions(source)),
            ]
        return self._statements.get(member, [])

    def _steps(
        self, body: Sequence[ast.stmt], module: str, seen: set[str]
    ) -> Iterator[str | Import]:
        """The name of each module that the statements import, or an Import for a choice."""
        for statement in body:
            match statement:
                case ast.Import(names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom():
                    yield from self._imported_from(statement, module)
                case ast.Expr(ast.Call(ast.Attribute(ast.Name("gi"), method), arguments)):
                    for typelib in _typelibs(method, arguments):
                        yield Import([[typelib]], self.modules[module])
                case ast.If() | ast.Try():
                    branches = self._branches(statement, module)
                    if len(branches) == 1:
                        yield from self._steps(branches[0], module, seen)
                    else:
                        if statement not in self._choices:
                            self._choices[statement] = self._choice(branches, module, seen)
                        yield from self._choices[statement]

    def _origin_of(self, statement: ast.ImportFrom, module: str) -> list[str]:
        """The parts of the absolute name that stands after `from`."""
        parts = [statement.module] if statement.module else []
        if statement.level:
            package = module.split(".")
            if "/__init__." in self.modules[module]:
                package.append("__init__")
            parts[:0] = package[: -statement.level]
        return parts

    def _imported_from(self, statement: ast.ImportFrom, module: str) -> list[str]:
        parts = self._origin_of(statement, module)
        names = [".".join([*parts, alias.name]).removesuffix(".*") for alias in statement.names]
        submodules = [name for name in names if name in self.modules]
        if submodules or (statement.level and ".".join(parts) not in self.modules):
            return submodules
        return names[:1] if ".".join(parts) in self.modules else names

    def _branches(self, statement: ast.If | ast.Try, module: str) -> list[list[ast.stmt]]:
        """The ways through a statement that may be taken, and don't end in an error."""
        if isinstance(statement, ast.If):
            holds = decide(statement.test, self._facts_in(module))
            if holds is None:
                return [statement.body, statement.orelse]
            return [statement.body if holds else statement.orelse]
        handlers = [handler.body for handler in statement.handlers if _may_catch(handler)]
        fallbacks = [body for body in handlers if not _gives_up(body)]
        return [[*statement.body, *statement.orelse], *fallbacks]

    def _facts_in(self, module: str) -> dict[str, Any]:
        """The facts, also by the module's own names, as after `from platform import system`."""
        if module not in self._own_facts:
            pairs = itertools.product(self._names_in(module, ()).items(), self._facts.items())
            self._own_facts[module] = self._facts | {
                name + key.removeprefix(dotted): value
                for (name, dotted), (key, value) in pairs
                if key == dotted or key.startswith((f"{dotted}.", f"{dotted}("))
            }
        return self._own_facts[module]

    def _choice(self, branches: list[list[ast.stmt]], module: str, seen: set[str]) -> list[Import]:
        """One Import that any of the branches meets. There is none if a branch needs nothing."""
        member = self.modules[module]
        choices: list[list[str]] = []
        # The fallback comes last, and is usually the branch that needs nothing.
        for branch in reversed(branches):
            steps = list(self._steps(branch, module, seen))
            needs = [step for step in steps if isinstance(step, Import)]
            if names := [step for step in steps if isinstance(step, str)]:
                needs += self.follow(names, set(seen), member)
            if not needs:
                return []
            plain = [need.choices[0][0] for need in needs if len(need.choices) == 1]
            # A branch that only makes a further choice, as in an elif, passes its choices on.
            own = [sorted(set(plain))] if plain else needs[0].choices
            choices = [*own, *(choice for choice in choices if choice not in own)]
        return [Import(choices, member)]


def _may_catch(handler: ast.ExceptHandler) -> bool:
    """Whether a handler may take a failed import, or a typelib's ValueError."""
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return not all(isinstance(kind, ast.Name) and kind.id in _UNRELATED_ERRORS for kind in kinds)


def _gives_up(body: Sequence[ast.stmt]) -> bool:
    match body[-1]:
        case ast.Raise() | ast.Expr(ast.Call(ast.Attribute(ast.Name("sys"), "exit"))):
            return True
        case ast.Return(
            ast.Constant(int(status)) | ast.UnaryOp(ast.USub(), ast.Constant(int(status)))
        ):
            return bool(status)
    return False


def _typelibs(method: str, arguments: list[ast.expr]) -> list[str]:
    """What `gi.require_version` or `gi.require_versions` is given, if that is spelt out."""
    with contextlib.suppress(ValueError, TypeError):
        values = [ast.literal_eval(argument) for argument in arguments]
        pairs = {"require_version": [values], "require_versions": values[0] if values else ()}
        return [
            f"{name}-{version}{TYPELIB}" for name, version in dict(pairs.get(method, ())).items()
        ]
    return []


def certain_imports(wheel: Wheel, device: Device) -> list[Import]:
    """As `read_imports`, from the cache if the wheel has been read before."""

    def read() -> list[Import]:
        provided_by(wheel)  # the review will ask for it, and the archive is open now
        try:
            return read_imports(wheel, device)
        except RecursionError:  # no real package nests its conditions so deep
            return []

    key = f"imports-9-{device.implementation}-{device.python}-{device.machine}"
    return [Import(*row) for row in wheel.remember(key, read)]
