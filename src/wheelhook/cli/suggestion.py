"""Turns the ways out of a stop into whole commands."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from wheelhook.cli.output import Output
    from wheelhook.model.errors import NoFitError, WayOut

_TAKE_APT = ("install", "sync", "upgrade", "check")
_MAKE_A_VENV = ("install", "sync")
_NAMED = re.compile(r"(?P<name>[\w.-]+)\s*(?P<extras>\[.*\])?\s*([<>=!~@][^;/]*)?")


def spell_out(
    error: NoFitError, typed: Sequence[str], output: Output
) -> tuple[WayOut, list[str]] | None:
    """Give each of its ways out a whole command. Returns the one to offer, with its arguments.

    A way whose options this command doesn't have is left as words.
    """
    ways, offers = [], []
    for way in error.ways_out:
        if arguments := way.options and _arguments_for(way, typed):
            ways.append(way._replace(command=_as_line(way, arguments, output)))
            if not way.apt or "--apt" in arguments:
                offers.append((way, arguments))
        else:
            ways.append(way.as_words())
    error.ways_out = tuple(ways)
    return offers[0] if offers else None


def _arguments_for(way: WayOut, typed: Sequence[str]) -> list[str] | None:
    """The arguments that were typed, with the way's options."""
    from wheelhook.model.settings import flag_of  # --help loads this module, and needs no settings

    length = 2 if typed[0] == "tool" else 1
    command, rest = typed[:length], list(typed[length:])
    added = ["--apt"] if way.apt and command[-1] in _TAKE_APT and "--apt" not in rest else []
    context = click.get_current_context()
    flags = {flag for parameter in context.command.params for flag in parameter.opts}
    for name, value in way.options:
        flag = "--python" if name == "python" else flag_of(name)
        if name in ("override", "replace") and _retype(rest, name, value, context.params):
            continue
        if name == "python":
            if not _can_bring_a_python(command[0], context.params):
                return None
            if command[0] in _MAKE_A_VENV:
                added += [] if "--venv" in rest else ["--venv"]
                if os.path.exists(".venv"):  # which has another Python, and stays as it is
                    added, flag = [*added, "--python", f"venv{value}"], "--python-version"
        if flag not in flags and command[0] != "run":
            return None
        added += [flag, value]
    return [*command, *added, *rest]


def _retype(words: list[str], option: str, value: str, given: Mapping[str, Any]) -> bool:
    """Change the requirement that an option is about, if it was typed. A pin keeps its extras."""
    from wheelhook.model.names import normalise

    old, _, new = value.partition("=")
    for word in [*given.get("packages", ()), given.get("requirement", "")]:
        typed = _NAMED.fullmatch(word)
        if typed and normalise(typed["name"]) == normalise(old) and word in words:
            place = max(place for place, each in enumerate(words) if each == word)
            is_pin = option == "override"
            words[place] = f"{typed['name']}{typed['extras'] or ''}={new}" if is_pin else new
            return True
    return False


def _can_bring_a_python(command: str, given: Mapping[str, Any]) -> bool:
    is_placed = any(map(given.get, ("python", "target", "image")))
    return command in (*_MAKE_A_VENV, "tool", "bundle", "deploy") and not is_placed


def _as_line(way: WayOut, arguments: Sequence[str], output: Output, variables: str = "") -> str:
    """A line for a shell. Where `--apt` isn't among the arguments, the packages come first."""
    line = f"{variables}wheelhook {shlex.join(arguments)}"
    if way.apt and "--apt" not in arguments:
        install = output.system_of(None).install_command(way.apt)
        return f"{install if os.geteuid() else install.removeprefix('sudo ')} && {line}"
    return line


def spell_out_for_a_wrapper(
    error: NoFitError, typed: Sequence[str], allowed: Sequence[str], output: Output
) -> None:
    """As `spell_out`, for pip or uv. Those take none of our flags, and only builds can be set."""

    def spelt(way: WayOut) -> WayOut:
        if {name for name, _ in way.options} != {"build"}:
            return way.as_words()
        if typed[0] == "run":
            return way._replace(command=_as_line(way, _arguments_for(way, typed) or (), output))
        names = ",".join([*allowed, *(value for _, value in way.options)])
        variable = f"WHEELHOOK_BUILD={shlex.quote(names)} "
        return way._replace(command=_as_line(way, typed, output, variable))

    error.ways_out = tuple(map(spelt, error.ways_out))


def with_flag(typed: Sequence[str], flag: str) -> list[str]:
    """The arguments that were typed, with a flag after the command's name."""
    length = 2 if typed[0] == "tool" else 1
    return [*typed[:length], *[flag] * (flag not in typed), *typed[length:]]
