"""Chooses the modules of a wheel that are worth importing."""

from __future__ import annotations

import re
from collections.abc import Sequence

_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:[^\W\d]\w*/)*[^\W\d]\w*)"
    r"\.(py|so|(?:abi3t?|cpython-[\w-]+|pypy[\w-]+)\.so)"
)
# Importing one of these runs a program, or is for a compiled package's own code to do.
_NEVER = re.compile(r"(^|\.)(setup|conftest|__main__|\w*__mypyc)$")
# At the top of a wheel that has other modules, these were packaged by mistake.
_STRAY = re.compile(r"(^|\.)(tests?|testing|docs?|examples?|benchmarks?|scripts|bin|main)(\.|$)")
# Compiled tests, and builds for CPUs that are chosen at run time.
_OPTIONAL = re.compile(
    r"(^|[._])(tests?|testing|neon|sve|avx\w*|sse\d\w*|x86|amd64|win32|cuda\w*)([._]|$)"
)
_LIBRARY = re.compile(r"(^|\.)lib")
# A large project has a hundred compiled modules, all from one compiler.
_MOST_INNER = 6


def modules_to_import(members: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each top-level module, with the few inside it that load compiled code.

    A namespace package is shared, so what is in it counts as top-level. Modules that look stray
    are left out, unless the wheel has no others.
    """
    suffixes = {
        found[1].replace("/", "."): found[2] for found in map(_MODULE.fullmatch, members) if found
    }
    packages = {name.removesuffix(".__init__") for name in suffixes if name.endswith(".__init__")}
    inner: dict[str, list[str]] = {}
    for name, suffix in sorted(suffixes.items(), key=lambda item: (item[0].count("."), item[0])):
        top = _outermost(name, packages)
        if _NEVER.search(name) or (suffix == "so" and _LIBRARY.search(name)):
            continue
        # A binding such as pyzbar opens its library in a module of the package's own name.
        is_loader = suffix not in ("py", "so") or name == f"{top}.{top}"
        names = inner.setdefault(top, [])
        inside = name.removesuffix(".__init__").removeprefix(top)
        if is_loader and inside and not _OPTIONAL.search(inside) and len(names) < _MOST_INNER:
            names.append(top + inside)
    tops = [top for top in inner if not _looks_stray(top, suffixes.get(top))] or list(inner)
    plain = [(top, inner[top]) for top in tops if "." not in top]
    return plain + [(top, inner[top]) for top in tops if "." in top][:_MOST_INNER]


def _looks_stray(top: str, suffix: str | None) -> bool:
    """Whether a top-level name suggests that users don't import it. A package has no `suffix`."""
    if _STRAY.search(top):
        return True
    if suffix not in (None, "py"):
        return bool(_OPTIONAL.search(top))
    prefixes = ("_", "test_") if suffix else ("_",)
    in_namespace = top.partition(".")[2]
    return top.rpartition(".")[2].startswith(prefixes) or bool(_OPTIONAL.search(in_namespace))


def _outermost(name: str, packages: set[str]) -> str:
    """The first package on the way to a module, or else the module."""
    parts = name.split(".")
    parents = (".".join(parts[:depth]) for depth in range(1, len(parts)))
    return next((parent for parent in parents if parent in packages), name)
