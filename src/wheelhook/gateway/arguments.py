"""Reads pip's or uv's command line well enough to find its indexes, inputs and outputs."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from wheelhook.formats.options import is_option, take_option

_SHORT = {
    "r": "--requirement",
    "c": "--constraint",
    "e": "--editable",
    "i": "--index-url",
    "f": "--find-links",
    "o": "--output",
    "t": "--target",
    "p": "--python",
    "P": "--upgrade-package",
    "C": "--config-settings",
    "b": "--build-constraint",
    "d": "--dest",
    "w": "--with",
}
_SWITCHES = {"U": "--upgrade", "q": "--quiet", "v": "--verbose", "n": "--no-cache", "h": "--help"}
_SPELLINGS = {
    "--requirements": "--requirement",
    "--constraints": "--constraint",
    "--build-constraints": "--build-constraint",
    "--override": "--overrides",
    "--output-file": "--output",
    "--pypi-url": "--index-url",
    "--default-index": "--index-url",
}
_OTHERS_WITH_VALUE = """
    abi all-releases allow-insecure-host annotation-style bounds branch cache-dir cert client-cert
    color config-file config-setting config-setting-package config-settings-package
    custom-compile-command default-timeout depth directory env-file exclude exclude-newer
    exclude-newer-package excludes exists-action extra extra-index-url fork-strategy format from
    group implementation index index-strategy keyring-provider link-mode local-log log log-file
    marker no-binary no-binary-package no-build-isolation-package no-build-package
    no-editable-package no-emit-package no-extra no-group no-install-package no-sources-package
    only-binary only-final only-group only-install-package optional out-dir output-format overrides
    package path platform prefix prerelease prerelease-package preview-features progress-bar project
    prompt proxy prune python-fetch python-platform python-preference python-version refresh-package
    reinstall-package report requirements-from-script resolution resume-retries retries rev root
    root-user-action script src tag timeout tls-ca-store torch-backend trusted-host upgrade-group
    upgrade-strategy uploaded-prior-to use-deprecated use-feature wheel-dir with-editable
    with-executables-from with-requirements
"""
_WITH_VALUE = {*_SHORT.values(), *(f"--{name}" for name in _OTHERS_WITH_VALUE.split())}
# These take a value elsewhere, by their long or their short name.
_SWITCHES_OF: dict[tuple[str, ...], tuple[str, ...]] = {
    ("pip", "list"): ("--editable", "--output"),
    ("uv", "add"): ("--editable",),
    ("uv", "pip", "list"): ("--editable",),
    ("uv", "run"): ("--script",),
    ("uv", "tool", "install"): ("--editable",),
    ("uv", "venv"): ("--constraint",),
}
# pip accepts any unambiguous start of a flag. These are the ones that must not slip past.
_ABBREVIABLE = {
    "--index-url": 5,
    "--extra-index-url": 5,
    "--find-links": 4,
    "--no-index": 8,
    "--requirement": 11,
    "--constraint": 6,
}
# The words that may come next, after an installer or a group of its commands.
_COMMANDS = {
    ("pip",): """
        cache check completion config debug download freeze hash help index inspect install list
        lock search show uninstall wheel
    """,
    ("pip", "index"): "versions",
    ("uv",): """
        add audit auth build cache check export format help init lock pip publish python remove run
        self sync tool tree venv version workspace
    """,
    ("uv", "pip"): "check compile freeze install list show sync tree uninstall",
    ("uv", "tool"): "audit dir install list run uninstall update-shell upgrade",
}


class Word(NamedTuple):
    """An option by its long name, or a positional word, whose `flag` is empty.

    `raw` is what was typed.
    """

    flag: str
    value: str
    raw: tuple[str, ...]

    def with_value(self, value: str) -> Word:
        """The same word, its flag spelt as it was typed, with another value."""
        if not self.flag:
            return Word("", value, (value,))
        first = self.raw[0]
        typed = first.partition("=")[0] if first.startswith("--") else first[:2]
        return Word(self.flag, value, (typed, value))


def _is_bare_option(word: Word) -> bool:
    return word.flag.startswith("-") and len(word.raw) == 1 and not word.value


class CommandLine:
    """The arguments of pip or uv, split into `words`.

    `command` is such as ("install",) or ("pip", "compile"). `tail` is what follows `--`, or
    belongs to the program that `run` starts.
    """

    def __init__(self, installer: str, arguments: Sequence[str]) -> None:
        self.installer = installer
        self.command: tuple[str, ...] = ()
        self.words: list[Word] = []
        waiting = deque(arguments)
        while waiting and waiting[0] != "--":
            if is_option(waiting[0]):
                flag, value, raw = take_option(waiting, self._full_name, self._takes_value)
                self.words.append(Word(flag, value or "", raw))
            elif expected := _COMMANDS.get((installer, *self.command)):
                self._command_or_value(waiting.popleft(), expected.split())
            elif "run" in self.command:
                break
            else:
                word = waiting.popleft()
                self.words.append(Word("", word, (word,)))
        self.tail = list(waiting)

    def _command_or_value(self, word: str, commands: Sequence[str]) -> None:
        """A word that is no command, after an option that we don't know, is that option's value."""
        last = self.words[-1] if self.words else None
        if word not in commands and last and _is_bare_option(last):
            self.words[-1] = Word(last.flag, word, (*last.raw, word))
        else:
            self.command += (word,)
            self.words.append(Word("command", word, (word,)))

    def _takes_value(self, flag: str) -> bool:
        if self.installer == "uv" and self.command[:1] != ("pip",) and flag == "--no-binary":
            return False
        switches = _SWITCHES_OF.get((self.installer, *self.command), ())
        return flag in _WITH_VALUE and flag not in switches

    def _full_name(self, typed: str) -> str:
        if not typed.startswith("--"):
            letters = {**_SHORT, "m": "--marker"} if self.command == ("add",) else _SHORT
            name = letters.get(typed[1], "")
            return name if self._takes_value(name) else _SWITCHES.get(typed[1], typed)
        if self.installer == "pip":
            for name, shortest in _ABBREVIABLE.items():
                if len(typed) >= shortest and name.startswith(typed):
                    return name
        return _SPELLINGS.get(typed, typed)

    def values(self, *flags: str) -> list[str]:
        return [word.value for word in self.words if word.flag in flags]

    def value(self, flag: str) -> str | None:
        """The last value given for the flag, which is the one that counts."""
        return next(reversed(self.values(flag)), None)

    def has(self, *flags: str) -> bool:
        return bool(self.values(*flags))
