"""Turns a list of blockers into a whole command, and offers to run it."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from wheelhook.cli.output import Output
    from wheelhook.model.errors import BlockedError

_TAKE_APT = ("install", "sync", "upgrade", "check")
_MAKE_A_VENV = ("install", "sync")


class RunInsteadError(Exception):
    """The user has agreed to run another command, with these `arguments`."""

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments


def with_builds(error: BlockedError, typed: Sequence[str]) -> list[str]:
    """The arguments that were typed, with all that the builds need."""
    length = 2 if typed[0] == "tool" else 1
    command, rest = typed[:length], typed[length:]
    added = [word for name in error.builds for word in ("--build", name)]
    if error.apt and command[-1] in _TAKE_APT and "--apt" not in rest:
        added.insert(0, "--apt")
    return [*command, *added, *rest]


def as_command(
    error: BlockedError, arguments: Sequence[str], output: Output, variables: str = ""
) -> str:
    """A line for a shell. Where `--apt` isn't among the arguments, the packages come first."""
    line = f"{variables}wheelhook {shlex.join(arguments)}"
    if error.apt and "--apt" not in arguments:
        install = output.system_of(None).install_command(error.apt)
        return f"{install if os.geteuid() else install.removeprefix('sudo ')} && {line}"
    return line


def as_wrapped_command(
    error: BlockedError, typed: Sequence[str], allowed: Sequence[str], output: Output
) -> str:
    """A line for a shell that runs pip or uv again. Those take none of our flags."""
    if typed[0] == "run":
        return as_command(error, with_builds(error, typed), output)
    names = ",".join([*allowed, *error.builds])
    return as_command(error, typed, output, f"WHEELHOOK_BUILD={shlex.quote(names)} ")


def offer(error: BlockedError, arguments: list[str]) -> None:
    """On a terminal, ask whether to run it, and raise RunInsteadError for a yes."""
    is_one_command = not error.apt or "--apt" in arguments
    if is_one_command and _is_agreed("Run that now?"):
        raise RunInsteadError(arguments)


def offer_venv(typed: Sequence[str]) -> None:
    """As `offer`, for a command that found no environment."""
    command, *rest = typed
    if command in _MAKE_A_VENV and _is_agreed("Make ./.venv now?"):
        raise RunInsteadError([command, "--venv", *rest])


def offer_apt(typed: Sequence[str]) -> None:
    """As `offer`, for a command that stopped because this machine lacks system packages."""
    length = 2 if typed[0] == "tool" else 1
    is_possible = typed[length - 1] in _TAKE_APT and not {"--apt", "--dry-run"} & set(typed)
    if is_possible and _is_agreed("Install those system packages, and go on?"):
        raise RunInsteadError([*typed[:length], "--apt", *typed[length:]])


def _is_agreed(question: str) -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty() and click.confirm(question, err=True)
