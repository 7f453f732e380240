"""Chooses the modules of a wheel that are worth importing."""

from __future__ import annotations

import re
from collections.abc import Sequence

_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:[^\W\d]\w*/)*[^\W\d]\w*)"
    r"\.(py|so|(?:abi3t?|cpython-[\w-]+|pypy[\w-]+)\.so)"
)
# Scripts and tests that were packaged by mistake, and builds for CPUs that are chosen at run time.
_SKIPPED = re.compile(
    r"(^|[._])(tests?|testing|docs?|examples?|benchmarks?|setup|conftest|scripts|bin|main"
    r"|neon|sve|avx\w*|sse\d\w*|x86|amd64|win32|cuda\w*|mypyc)([._]|$)"
)
# A large project has a hundred compiled modules, all from one compiler.
_MOST_INNER = 6


def modules_to_import(members: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each top-level module, with the few inside it that load compiled code.

    A namespace package is shared, so what is in it counts as top-level.
    """
    suffixes = {
        found[1].replace("/", "."): found[2] for found in map(_MODULE.fullmatch, members) if found
    }
    packages = {name.removesuffix(".__init__") for name in suffixes if name.endswith(".__init__")}
    inner: dict[str, list[str]] = {}
    for name, suffix in sorted(suffixes.items(), key=lambda item: (item[0].count("."), item[0])):
        top = _outermost(name, packages)
        is_private = suffix == "py" and top.rpartition(".")[2].startswith("_")
        if _SKIPPED.search(name) or is_private or (suffix == "so" and "lib" in name):
            continue
        # A binding such as pyzbar opens its library in a module of the package's own name.
        is_loader = suffix not in ("py", "so") or name == f"{top}.{top}"
        names = inner.setdefault(top, [])
        if is_loader and top != name.removesuffix(".__init__") and len(names) < _MOST_INNER:
            names.append(name.removesuffix(".__init__"))
    plain = [(top, names) for top, names in inner.items() if "." not in top]
    return plain + [(top, names) for top, names in inner.items() if "." in top][:_MOST_INNER]


def _outermost(name: str, packages: set[str]) -> str:
    """The first package on the way to a module, or else the module."""
    parts = name.split(".")
    parents = (".".join(parts[:depth]) for depth in range(1, len(parts)))
    return next((parent for parent in parents if parent in packages), name)
