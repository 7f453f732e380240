"""What uv is told about the network, build hashes and pre-releases, which holds behind it too."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wheelhook.formats import uv_config
from wheelhook.formats.project_table import strings_in
from wheelhook.formats.setting_values import is_on
from wheelhook.gateway.arguments import CommandLine
from wheelhook.model.settings import Choice
from wheelhook.store.client import ANY_HOST
from wheelhook.store.text import table


class UvSettings:
    """One uv command's flags, variables and configuration `files`, the weakest file first.

    `program` is the words that start uv.
    """

    def __init__(
        self,
        line: CommandLine,
        files: Sequence[Path],
        variables: Mapping[str, str],
        program: Sequence[str],
    ) -> None:
        self._line, self._variables, self._program = line, variables, program
        self._files = {file: uv_config.portable_settings(file) for file in files}

    def network_choices(self) -> list[Choice]:
        """How uv would reach an index, as settings for the gateway, which does so in its place."""
        return [choice for choice in self._network_choices() if choice.value]

    def _network_choices(self) -> Iterator[Choice]:
        if self._program:
            yield Choice("uv_command", shlex.join(self._program), "the command")
        for file, settings in self._files.items():
            for key in "http-proxy", "https-proxy", "no-proxy":
                if key in settings:
                    yield Choice(key.replace("-", "_"), settings[key], str(file))
            hosts = strings_in([settings.get("allow-insecure-host"), settings.get("trusted-host")])
            yield Choice("trusted_host", as_trusted_hosts(hosts), str(file))
        if not self._line.has("--allow-insecure-host", "--trusted-host"):  # which replace it
            hosts = self._variables.get("UV_INSECURE_HOST", "").split()
            yield Choice("trusted_host", as_trusted_hosts(hosts), "$UV_INSECURE_HOST")
        if certificate := self._variables.get("SSL_CLIENT_CERT"):
            yield Choice("client_cert", certificate, "$SSL_CLIENT_CERT")

    @property
    def may_prefer_old_versions(self) -> bool:
        return any(map(self._value, ("resolution", "dependency-metadata", "python-version")))

    @property
    def requires_build_hashes(self) -> bool:
        flags = "--require-build-hashes", "--no-require-build-hashes"
        if given := [word.flag for word in self._line.words if word.flag in flags]:
            return given[-1] == flags[0]
        return is_on(str(self._value("require-build-hashes")))

    @property
    def allows_prereleases(self) -> bool:
        value = self._line.value("--prerelease") or self._value("prerelease")
        return uv_config.allows_prereleases(value)

    def index_called(self, word: str) -> str:
        """`NAME=URL`, if the word is the name of a configured index, or else the word itself."""
        place = uv_config.index_called(word, list(self._files))
        return f"{word}={place}" if place and not os.path.isdir(word) else word

    def _value(self, key: str) -> Any:
        """A setting's value in its variable, or else in the strongest file that has it."""
        sections = list(self._files.values())
        if self._line.command[:1] == ("pip",):
            sections += [table(settings, "pip") for settings in self._files.values()]
        configured = next((each[key] for each in reversed(sections) if key in each), "")
        return self._variables.get(f"UV_{key.upper().replace('-', '_')}") or configured


def as_trusted_hosts(hosts: Iterable[str]) -> list[str]:
    """uv's insecure hosts, as values of `trusted_host`. An http:// one says nothing of https."""
    secure = [host.removeprefix("https://") for host in hosts if not host.startswith("http://")]
    return [ANY_HOST if host == "*" else host.partition("/")[0] for host in secure]
