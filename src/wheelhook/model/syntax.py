"""Parses a package's Python source, safely from any thread."""

import ast
import contextlib
import threading
import warnings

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
