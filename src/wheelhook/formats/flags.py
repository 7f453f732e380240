"""Puts the library's messages into the command line's words.

The library names no flags. It writes a setting or an argument as Python does, in backticks:
`no_piwheels` or `reinstall="numpy"`, and a verb as `Session.fix()`. Here those become
--no-piwheels, --reinstall numpy and `wheelhook check --fix`.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

from wheelhook.model.settings import DECLARATIONS, flag_of

#: The arguments of `Session` and its verbs.
_FLAGS = {
    "python": "--python",
    "target": "--target",
    "reinstall": "--reinstall",
    "no_deps": "--no-deps",
    "dry_run": "--dry-run",
    "upgrade": "--upgrade-package",
    "extras": "--extra",
    "groups": "--group",
    "output": "-o",
    "files": "-r",
    "editables": "-e",
    "constraints": "-c",
    "install_apt": "--apt",
    "Session.make_venv()": "--venv",
}
#: The verbs whose command is not their name.
_COMMANDS = {
    "explain": "explain --all",
    "fix": "check --fix",
    "prune_cache": "cache clean",
    "known_devices": "device --list",
}
_KEYWORD = re.compile(r'`(?P<name>[a-z_]+|Session\.make_venv\(\))(?:="(?P<value>[^"`]*)")?`')
_CALL = re.compile(r'`Session\.([a-z_]+)\(\)` with ((?:`[a-z_]+="[^"`]*"`(?:, )?)+)')
_VERB = re.compile(
    r'`Session\.(?P<name>[a-z_]+)\((?:"(?P<value>[^"`]*)"|(?P<upgrade>upgrade=True))?\)`'
)
#: The keys of --json that hold our own sentences. The others may hold a package's text.
_SENTENCE_KEYS = ("message", "fix", "failure", "reasons")


def with_flags(message: str) -> str:
    """The message, with flags and commands in place of keywords and methods."""
    message = _CALL.sub(_as_command_line, message)
    return _VERB.sub(_as_command, _KEYWORD.sub(_as_flag, message))


def _as_flag(found: re.Match[str]) -> str:
    name = found["name"]
    if name in _FLAGS:
        flag = _FLAGS[name]
    elif name in DECLARATIONS and DECLARATIONS[name].commands:
        flag = flag_of(name)
    elif name in DECLARATIONS:  # it has no flag, so name its key in wheelhook.toml
        return found[0].replace(name, name.replace("_", "-"), 1)
    else:
        return found[0]
    if (name, found["value"]) == ("extras", ":all:"):
        return "--all-extras"
    return f"{flag} {shlex.quote(found['value'])}" if found["value"] else flag


def _as_command(found: re.Match[str]) -> str:
    words = ["wheelhook", _COMMANDS.get(found["name"], found["name"]), found["value"]]
    words += ["-U"] if found["upgrade"] else []
    return f"`{' '.join(filter(None, words))}`"


def json_with_flags(data: Any) -> Any:
    """A result for --json, with flags in all of its messages."""
    if isinstance(data, Mapping):
        return {
            key: _sentences_with_flags(value) if key in _SENTENCE_KEYS else json_with_flags(value)
            for key, value in data.items()
        }
    return list(map(json_with_flags, data)) if isinstance(data, list | tuple) else data


def _sentences_with_flags(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_sentences_with_flags, value))
    return with_flags(value) if isinstance(value, str) else value


def _as_command_line(found: re.Match[str]) -> str:
    """A verb with its arguments, as a line that can be pasted."""
    flags = map(_as_flag, _KEYWORD.finditer(found[2]))
    return " ".join(["wheelhook", _COMMANDS.get(found[1], found[1]), *flags])
