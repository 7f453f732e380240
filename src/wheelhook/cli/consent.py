"""On a terminal, says what a command needs leave to do, and asks once.

Without a terminal, the same things need --venv, --build and --apt.
"""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from wheelhook.cli.suggestion import spell_out, with_flag
from wheelhook.model.errors import BlockedError, NoFitError, WheelhookError
from wheelhook.model.text import printable

if TYPE_CHECKING:
    from wheelhook.cli.output import Output


class Typed(NamedTuple):
    """The words after `wheelhook`, and whether the user has said yes to the builds they need."""

    words: list[str]
    allows_builds: bool = False

    @property
    def reads_a_pipe(self) -> bool:
        """Whether its requirements would be gone if it were run again."""
        paths = (word.rpartition("=")[2].removeprefix("-r") for word in self.words)
        return any(path == "-" or (os.path.exists(path) and Path(path).is_fifo()) for path in paths)


class RunInsteadError(Exception):
    """The user has agreed to run another command."""

    def __init__(self, typed: Typed) -> None:
        self.typed = typed


def can_rerun(output: Output) -> bool:
    return output.is_interactive and not typed_command().reads_a_pipe


def typed_command() -> Typed:
    typed: Typed = click.get_current_context().find_root().obj
    return typed


def is_agreed(
    output: Output, *, venv: bool = False, builds: Sequence[str] = (), apt: Sequence[str] = ()
) -> bool:
    """List what will be done, and ask."""
    steps = ["make a venv, a private folder for the packages"] * venv
    if builds:
        steps.append(f"build {', '.join(builds)} from source, and whatever else that needs")
    if apt or (builds and output.can_install_system_packages):
        manager = output.system_of(None).manager
        named = f"{', '.join(apt)}, and any other" if apt else "any"
        steps.append(f"install {named} system package that is missing, with {manager}")
    lines = ["To install this, wheelhook will:", *(f"  - {step}" for step in steps)]
    return output.confirm("\n".join([*lines, "Go on?"]), default=True)


def refusal() -> WheelhookError:
    return WheelhookError("nothing was installed. To try without that, pass `no_input`.")


def stop_or_offer(error: WheelhookError, output: Output) -> None:
    """Show an error, unless a yes gets past it. That raises RunInsteadError."""
    words, allows_builds = typed_command()
    words = with_flag(words, "--venv") if output.needs_venv else words
    best = spell_out(error, words, output) if isinstance(error, NoFitError) else None
    if not (best and can_rerun(output)):
        output.fail(error)
        return
    way, arguments = best
    allowed = {name for flag, name in itertools.pairwise(words) if flag == "--build"}
    is_for_builds = all(option == "build" and name not in allowed for option, name in way.options)
    if isinstance(error, BlockedError) and is_for_builds:
        builds = [f"{each.name} {each.version}" for each in error.blockers]
        if allows_builds:
            output.note(f"{', '.join(builds)} must be built too")
        elif not is_agreed(output, venv=output.needs_venv, builds=builds, apt=way.apt):
            output.fail(error)
            return
        if output.can_install_system_packages:
            arguments = with_flag(arguments, "--apt")
        raise RunInsteadError(Typed(arguments, allows_builds=True))
    output.fail(error)
    line = f"wheelhook {shlex.join(arguments)}"
    repeated = "" if str(error).endswith(line) else f"  {printable(line)}\n"
    if output.confirm(f"{repeated}Run that now?", default=False):
        raise RunInsteadError(Typed(arguments))
