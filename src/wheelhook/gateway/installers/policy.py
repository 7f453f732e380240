"""Holds a wrapped command to the policy where the gateway can't.

pip and uv take files from their own caches, from paths and URLs, and from a lock's addresses,
without asking their index.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from wheelhook.gateway.installers.command import WrappedCommand
from wheelhook.model.errors import InputError
from wheelhook.model.requirements import Requirements

if TYPE_CHECKING:
    from wheelhook.api.mirror import Mirror
    from wheelhook.api.session import Session


def refuse_breaches(session: Session, command: WrappedCommand, mirror: Mirror) -> None:
    """Raise before the command starts, if it would break the policy or can't be held to it."""
    if not command.takes_files:
        return
    if mirror.requires_hashes and not command.can_require_hashes:
        raise InputError(
            "hashes are required, and this command can't be held to them. "
            "Use `wheelhook install`, `wheelhook pip install` or `wheelhook uv pip install`."
        )
    if session.settings.constraint and command.is_project_command:
        for lock in command.locks_to_install():
            session.mirror(Requirements(files=[lock]))  # which checks the lock's versions


def unchecked(session: Session, command: WrappedCommand) -> Iterator[str]:
    """A warning for each part of the policy that some of the command's files get round."""
    settings = session.settings
    takes_lock_as_it_is = command.is_frozen or not command.is_project_command
    if settings.exclude_newer and takes_lock_as_it_is:
        for lock in command.locks_to_install():
            yield f"exclude-newer can't be applied to {lock}, since no index is asked"
    if settings.constraint and command.is_project_command and command.project.has_direct_sources():
        yield "uv applies no constraints to the paths and URLs that a project depends on"
