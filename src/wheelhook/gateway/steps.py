"""Turns the command that the user typed into the runs of the installer that carry it out."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelhook.gateway.arguments import Word
from wheelhook.gateway.command import EDIT_A_PROJECT, WrappedCommand
from wheelhook.gateway.redirect import RequirementCopies
from wheelhook.model.errors import InputError
from wheelhook.store.text import table

# The gateway and its variables take the place of these.
_DROPPED_OPTIONS = """
    config-file default-timeout extra-index-url find-links index index-strategy index-url no-config
    no-index proxy timeout
"""
# What uv's other project commands share with `uv lock`, and then with `uv sync`.
_LOCK_OPTIONS = """
    allow-insecure-host cache-dir color config-setting config-settings config-settings-package
    directory exclude-newer exclude-newer-package fork-strategy keyring-provider link-mode locked
    managed-python native-tls no-binary no-binary-package no-build no-build-isolation
    no-build-isolation-package no-build-package no-cache no-managed-python no-progress
    no-python-downloads no-sources no-sources-package offline prerelease prerelease-package project
    python python-preference quiet refresh refresh-package resolution system-certs tls-ca-store
    upgrade upgrade-group upgrade-package verbose
    no-require-build-hashes pre require-build-hashes trusted-host
"""
_SYNC_OPTIONS = """
    active all-packages compile-bytecode no-editable no-editable-package no-install-local
    no-install-package no-install-project no-install-workspace package python-platform reinstall
    reinstall-package
"""
_SELECTING = """
    all-extras all-groups dev extra group no-default-groups no-dev no-extra no-group only-dev
    only-group
"""
# These apply only to the step that writes the lock.
_RELOCKING = ("--locked", "--upgrade", "--upgrade-package", "--upgrade-group", "--refresh")


class Step(NamedTuple):
    """One run of the installer.

    If it `is_in_overlay`, it runs in an overlay of the project, whose uv.lock names the gateway.
    pip and uv install nothing until they have every file, so a step that runs no program
    `is_repeatable`.
    """

    words: list[Word]
    tail: Sequence[str] = ()
    is_in_overlay: bool = False
    is_repeatable: bool = True
    #: Whether it only edits the project, and needs the index names in the user's configuration.
    keeps_configuration: bool = False

    @property
    def command(self) -> str:
        return next((word.raw[0] for word in self.words if word.flag == "command"), "")

    @property
    def arguments(self) -> list[str]:
        return [*(part for word in self.words for part in word.raw), *self.tail]


def steps_of(
    command: WrappedCommand, copies: RequirementCopies, *, require_hashes: bool
) -> list[Step]:
    """The runs that carry out the command, in order."""
    if not command.is_installer:
        return [Step([], command.arguments, is_repeatable=False)]
    words = list(_redirected_words(command, copies))
    if require_hashes and command.can_require_hashes and not command.line.has("--require-hashes"):
        words.append(_word("--require-hashes"))  # for the files that it has in its own cache
    whole = Step(words, command.line.tail, is_repeatable=command.verb != "run")
    if not command.is_project_command or command.is_frozen or not _has_lock(command):
        return [whole]
    return list(_project_steps(command, whole))


def _project_steps(command: WrappedCommand, whole: Step) -> Iterator[Step]:
    """Lock in the overlay, install there all that has an address, then finish in the project."""
    line, verb, words, script = command.line, command.verb, whole.words, command.project.script()
    if not (script or line.has("--no-sources")):
        _refuse_conditional_indexes(command)
    if verb == "add" and line.has("--index", "--index-url"):
        # Let uv save the index in the project, as asked, before the gateway takes its place.
        given = line.values("--index", "--index-url")
        is_named = any(command.uv_settings.index_called(word) != word for word in given)
        yield Step([*line.words, _word("--frozen")], line.tail, keeps_configuration=is_named)

    if verb == "lock" or (verb == "sync" and line.has("--dry-run", "--check")):
        yield whole._replace(is_in_overlay=True)
        return
    if verb in EDIT_A_PROJECT:
        editing = [*_without(words, "--no-sync"), _word("--no-sync")]
        yield Step(editing, line.tail, is_in_overlay=True)
        if not (script or line.has("--no-sync", "--dry-run")):
            yield from _sync_after_editing(command, words)
        return
    if script or verb not in ("sync", "run") or line.has("--isolated"):
        of_script = [_word("--script", str(script))] if script else []
        yield Step([_word("lock"), *_only(words, _LOCK_OPTIONS), *of_script], is_in_overlay=True)
    elif verb == "sync":
        yield _sync_in_overlay(command, _without(words, "command", "--output-format"))
    else:
        yield _sync_in_overlay(command, _only(words, _LOCK_OPTIONS, _SYNC_OPTIONS, _SELECTING))
    yield _frozen(whole)


def _refuse_conditional_indexes(command: WrappedCommand) -> None:
    """A lock made through the gateway has one index for a package, whatever the platform."""
    for source in command.project.index_sources():
        if source.is_conditional:
            raise InputError(
                f"{source.origin}: [tool.uv.sources] gives {source.project} an index only for some "
                "platforms, extras or groups, which can't be locked through wheelhook. "
                "Run plain `uv lock`, then add --frozen here or use `wheelhook install -r uv.lock`."
            )


def _sync_after_editing(command: WrappedCommand, words: list[Word]) -> Iterator[Step]:
    """What `uv add`, `uv remove` and `uv version` do once they have locked."""
    options = _without(_only(words, _LOCK_OPTIONS, _SYNC_OPTIONS), *_RELOCKING)
    if command.verb == "add":
        options += [_word("--extra", name) for name in command.line.values("--optional")]
        options += _only(words, "group")
    yield _sync_in_overlay(command, [*options, _word("--frozen")])
    exactness = [] if command.verb == "remove" else [_word("--inexact")]
    yield _frozen(Step([_word("sync"), *options, *exactness]))


def _sync_in_overlay(command: WrappedCommand, options: list[Word]) -> Step:
    """A sync without the project's own code, which would be installed from the overlay's path."""
    usage = subprocess.run([*command.program, "sync", "--help"], capture_output=True).stdout
    flag = "--no-install-local" if b"--no-install-local" in usage else "--no-install-workspace"
    words = [_word("sync"), *_without(options, "--inexact", "--exact", flag), _word("--inexact")]
    if not any(word.flag.startswith("--only-install") for word in options):
        words.append(_word(flag))
    return Step(words, is_in_overlay=True)


def _frozen(step: Step) -> Step:
    return step._replace(words=[*_without(step.words, *_RELOCKING), _word("--frozen")])


def _word(*raw: str) -> Word:
    return Word(raw[0] if raw[0].startswith("-") else "command", "".join(raw[1:]), raw)


def _only(words: list[Word], *lists: str) -> list[Word]:
    """The words whose option is in one of the lists of names."""
    flags = {f"--{name}" for names in lists for name in names.split()}
    return [word for word in words if word.flag in flags]


def _without(words: list[Word], *flags: str) -> list[Word]:
    return [word for word in words if word.flag not in flags]


def _redirected_words(command: WrappedCommand, copies: RequirementCopies) -> Iterator[Word]:
    """The words, without those that would lead the installer round the gateway."""
    dropped = [f"--{name}" for name in _DROPPED_OPTIONS.split()]
    if not command.is_uv:
        dropped.append("--isolated")
    for word in _without(command.line.words, *dropped):
        given = copies.for_installer(command.located(word.value)) if command.is_file(word) else ""
        yield word.with_value(given) if given in copies.originals else word


def _has_lock(command: WrappedCommand) -> bool:
    """Whether a project command would read or write a lock."""
    line, verb, project = command.line, command.verb, command.project
    if project.script():
        return verb == "lock" or project.lock_file().exists()
    if verb == "run" and line.has("--no-sync"):
        return False
    if verb == "version" and not line.has("", "--bump"):
        return False
    data = project.read()
    uv = table(data, "tool", "uv")
    if not project.pyprojects() or uv.get("managed") is False:
        return False
    return verb != "run" or bool(uv or data.keys() & {"project", "dependency-groups"})
