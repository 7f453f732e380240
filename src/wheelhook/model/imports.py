"""A package's Python source, the imports that it certainly makes, and where they may be met."""

import ast
import contextlib
import threading
import warnings
from collections.abc import Sequence
from typing import NamedTuple

#: The end of a name that is a GObject typelib's, and no module's.
TYPELIB = ".typelib"


class Import(NamedTuple):
    """An import from outside the wheel and the standard library, and the `file` that makes it.

    It works if all the modules of any one of its `choices` are there.
    """

    choices: list[list[str]]
    file: str
    #: The command's module or second module that makes it; empty for the project's main module.
    start: str = ""
    #: The application that loads it as a plugin, if nothing else does.
    loader: str = ""
    #: "main" or "side", if `start` is the module of the project's main command or of another.
    command: str = ""
    #: Whether only running that command's function makes it. An earlier return may avoid it.
    is_in_function: bool = False


class SearchPath(NamedTuple):
    """The folders that a device's Python will search. The first is the environment's own."""

    folders: Sequence[str] = ()
    #: How to make that Python see the system's modules, if it doesn't.
    how_to_see_system: str = ""
    #: Whether that Python is known. A plain folder or a lock may be used with any.
    is_known: bool = False


# The filter of warnings is the whole process's.
_LOCK = threading.Lock()
_TRIES = 3


def parse_source(source: bytes) -> ast.Module | None:
    """The syntax tree, or None if this Python can't parse it. Nothing is run."""
    with _LOCK, warnings.catch_warnings(action="ignore"):  # about its escapes, for its author
        for _ in range(_TRIES):
            # Another thread's parse can spoil ours: https://github.com/python/cpython/issues/106905
            with contextlib.suppress(SystemError):
                try:
                    return ast.parse(source)
                except (SyntaxError, ValueError, RecursionError, MemoryError):
                    break
    return None
