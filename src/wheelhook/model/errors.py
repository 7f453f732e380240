"""The one exception tree. A `kind` and an exit status never change."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from wheelhook.model.text import printable

if TYPE_CHECKING:
    from wheelhook.model.releases import DistFile


class WheelhookError(Exception):
    """Base of every error. `str(error)` gives the cause and the next step, safe to print."""

    kind: ClassVar[str] = "error"
    exit_status: ClassVar[int] = 1

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class NoFitError(WheelhookError):
    """Nothing satisfies the requirements on this device."""

    kind = "no-fit"
    exit_status = 1


class InputError(WheelhookError):
    """An argument, a setting or a file that the user wrote is wrong."""

    kind = "input"
    exit_status = 2


class PluginError(WheelhookError):
    """A plugin failed to load, broke a hook's contract or raised."""

    kind = "plugin"
    exit_status = 2


class SourceError(WheelhookError):
    """An index or a download failed."""

    kind = "source"
    exit_status = 3


class VerificationError(WheelhookError):
    """A file's hash or contents failed verification."""

    kind = "verification"
    exit_status = 4


class InstallError(WheelhookError):
    """The environment, or the cache, can't be changed."""

    kind = "environment"
    exit_status = 5


class UnreachableError(SourceError):
    """The host gave no answer at all."""


class GoneError(SourceError):
    """A file that was listed answers 404."""


class HashMismatchError(VerificationError):
    """A complete download is not the file that was listed."""

    def __init__(self, message: str, file: DistFile, actual: str) -> None:
        super().__init__(message)
        self.file, self.actual = file, actual
