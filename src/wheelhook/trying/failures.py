"""Tells what a failed import means: a wheel that can't run, a missing library, or neither."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping
from typing import Any, NamedTuple

_FATAL_SIGNALS = {signal.SIGILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE}
# The words of glibc's and musl's loaders, then of numpy, Cython and pybind11 on another's ABI.
_FATAL_WORDS = re.compile(
    r"(?m)^.*(ELF load command|executable stack|undefined symbol|symbol not found"
    r"|version `\S+' not found|wrong ELF class|invalid ELF header|failed to map segment"
    r"|_ARRAY_API not found|may indicate binary incompatibility|multiarray failed to import"
    r"|compiled against (API|ABI) version|Python version mismatch).*$"
)
_MISSING = re.compile(
    r"(?:^|[ '])([\w.+-]+): cannot open shared object file|Error loading shared library ([\w.+-]+):"
)
_QUOTED_CHARACTERS = 300


class Failure(NamedTuple):
    """An import that failed. `libraries` are those that it looked for in vain."""

    module: str
    message: str
    is_fatal: bool = False
    libraries: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"`import {self.module}` {self.message}"


def failure_in(report: Mapping[str, Any], folder: str) -> Failure:
    """The meaning of a line that import_script.py wrote. Paths in `folder` are shortened."""
    module, output = report["module"], report["output"].replace(f"{folder}/", "")
    number = report.get("signal")
    if number == signal.SIGALRM:
        return Failure(module, "did not finish in time")
    if number:
        lines = [line for line in output.splitlines() if line.strip() and "qemu" not in line]
        last_words = f", saying: {_quoted(lines[-1])}" if lines else ""
        message = f"dies of {signal.strsignal(number)}{last_words}"
        return Failure(module, message, number in _FATAL_SIGNALS)

    error = report["error"].replace(f"{folder}/", "")
    linked = [by_glibc or by_musl for by_glibc, by_musl in _MISSING.findall(f"{error}\n{output}")]
    libraries = tuple(dict.fromkeys([*linked, *report.get("missed", ())]))
    # With a library missing, other errors, such as numpy's failing to import, prove nothing.
    if not linked and (fatal := _FATAL_WORDS.search(f"{error}\n{output}")):
        return Failure(module, f"fails: {_quoted(fatal[0])}", is_fatal=True)
    return Failure(module, f"fails: {_quoted(error)}", libraries=libraries)


def _quoted(text: str) -> str:
    return " ".join(text.split())[:_QUOTED_CHARACTERS]
