"""Imports modules, each in a process of its own, and writes down those that fail.

Its source is handed to the device's Python, 3.7 or later, so it uses the standard library alone.
Its argument is JSON: `sites` to import from, `modules` as pairs of a top-level name and the names
inside it, `seconds` for each import, and a `folder` to write in.
"""

from __future__ import annotations

import contextlib
import ctypes.util
import importlib
import json
import os
import resource
import signal
import site
import sys
import traceback

plan = json.loads(sys.argv.pop())
missed: list[str] = []
find_library = ctypes.util.find_library


def find_and_remember(name: str) -> str | None:
    """Call find_library, and note a miss, since each package words that error differently."""
    found = find_library(name)
    if not found:
        missed.append(str(name))
    return found


def report(module: str, **facts: object) -> None:
    with open(f"{plan['folder']}/{module}.log", errors="replace") as log:
        output = log.read()[-4000:]
    with open(f"{plan['folder']}/failures", "a") as failures:
        failures.write(json.dumps({"module": module, "output": output, **facts}) + "\n")


def import_here(module: str, inner: list[str]) -> None:
    log = os.open(f"{plan['folder']}/{module}.log", os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(plan["seconds"])
    try:
        importlib.import_module(module)
    except BaseException as error:
        traceback.print_exc(limit=0)
        sys.stderr.flush()
        report(module, error=f"{type(error).__name__}: {error}", missed=missed)
        return
    signal.alarm(0)
    for name in inner:
        if name not in sys.modules:
            import_apart(name, [])


def import_apart(module: str, inner: list[str]) -> None:
    open(f"{plan['folder']}/{module}.log", "w").close()
    child = os.fork()
    if not child:
        try:
            import_here(module, inner)
        finally:
            os._exit(0)  # skip the package's exit handlers
    _, status = os.waitpid(child, 0)
    if os.WIFSIGNALED(status):
        report(module, signal=os.WTERMSIG(status))
    elif status:
        report(module, error=f"it exited with status {os.WEXITSTATUS(status)}")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.util.find_library = find_and_remember
    for folder in plan["sites"]:
        with contextlib.suppress(Exception):
            site.addsitedir(folder)
    for top, names in plan["modules"]:
        import_apart(top, names)
