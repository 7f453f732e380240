"""Wraps each `pip` and `uv` that a script starts by name, as if it had run `wheelhook pip`.

Variables alone can't do that: they hide the indexes that a script names, or lose to them, and
they tell us nothing of what it asks for.
"""

from __future__ import annotations

import os
import pickle
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelhook.model.settings import Choice

_PROGRAMS = ("pip", "pip3", "uv")
_STATE = "state"


class Outer(NamedTuple):
    """What a `wheelhook run` hands down. It lasts no longer than that command."""

    #: Its settings, and the words that were typed after `wheelhook`.
    choices: Sequence[Choice]
    typed: Sequence[str]
    #: For each variable that it changed, its own value and the user's. None is unset.
    variables: Mapping[str, tuple[str | None, str | None]] = {}


def with_shims(variables: Mapping[str, str], folder: Path, outer: Outer) -> dict[str, str]:
    """Make `folder`, which only this user may reach, and return the variables with it on PATH."""
    folder.mkdir()
    changed = {
        name: (variables.get(name), os.environ.get(name))
        for name in {*variables, *os.environ}
        if variables.get(name) != os.environ.get(name)
    }
    (folder / _STATE).write_bytes(pickle.dumps(outer._replace(variables=changed)))
    paths = list(map(os.path.abspath, sys.path))
    start = f"import sys; sys.path = {paths!r}; from wheelhook.cli.main import main; main()"
    for name in filter(shutil.which, _PROGRAMS):
        words = [sys.executable, "-I", "-c", start, "run", "--shim", str(folder), "--", name]
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / name).chmod(0o700)
    return {**variables, "PATH": os.pathsep.join([str(folder), *os.get_exec_path()])}


def leave_outer(folder: Path) -> Outer:
    """Give this process the variables that the script would have had without `run`."""
    outer: Outer = pickle.loads((folder / _STATE).read_bytes())
    for name, (ours, users) in outer.variables.items():
        if os.environ.get(name) == ours:
            os.environ.pop(name, None)
            os.environ.update({} if users is None else {name: users})
    os.environ["PATH"] = os.pathsep.join(path for path in os.get_exec_path() if path != str(folder))
    (folder / "used").touch()
    return outer


def were_used(folder: Path) -> bool:
    return (folder / "used").exists()
