"""The one exception tree. A `kind` and an exit status never change."""

from __future__ import annotations

from collections.abc import Iterable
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

    def __init__(self, message: str, builds: Iterable[str] = ()) -> None:
        super().__init__(message)
        #: The projects whose source, if it were built, would cure it.
        self.builds = tuple(builds)


class InputError(WheelhookError):
    """An argument, a setting or a file that the user wrote is wrong."""

    kind = "input"
    exit_status = 2


class NoEnvironmentError(InputError):
    """No venv was named, active or at hand."""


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


class OutOfMemoryError(InstallError):
    """The machine, or a limit on this process, gives no more memory."""

    def __init__(self) -> None:
        super().__init__(
            "memory ran out. Stop another program, add swap or raise the limit, and try again; "
            "or make a bundle on a PC."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Python says it in several ways, by where the allocation failed."""
    words = (
        "failed to map segment",
        "annot allocate memory",
        "without exception",
        "without setting",
    )
    is_indirect = isinstance(error, ImportError | SystemError | OSError)
    return isinstance(error, MemoryError) or (is_indirect and any(w in str(error) for w in words))


class UnreachableError(SourceError):
    """The host gave no answer, or none that was whole."""


class GoneError(SourceError):
    """A file that was listed answers 404."""

    def __init__(self, message: str, file: DistFile) -> None:
        super().__init__(message)
        self.file = file


class HashMismatchError(VerificationError):
    """A complete download is not the file that was listed. `actual` is the hash that it has."""

    def __init__(
        self, message: str, file: DistFile, actual: str, *, is_truncated: bool = False
    ) -> None:
        super().__init__(message)
        self.file, self.actual, self.is_truncated = file, actual, is_truncated


class UnpinnedError(VerificationError):
    """A file is the one that was listed, but matches none of the user's hashes."""

    def __init__(self, message: str, file: DistFile) -> None:
        super().__init__(message)
        self.file = file


class VetoError(NoFitError):
    """A plugin rejected a whole plan. `reasons` is the message without its first line."""

    def __init__(self, reasons: str) -> None:
        super().__init__(f"the plan was vetoed; nothing was installed\n{reasons}")
        self.reasons = printable(reasons)


class RelistedError(NoFitError):
    """A file that pip or uv was offered turned out unusable, and is listed no more."""


class BlockedError(NoFitError):
    """Only builds stand in the way.

    The message is `cause`, a command, then `afterword`. `apt` are the Debian packages that the
    builds need and this machine lacks.
    """

    def __init__(
        self,
        cause: str,
        builds: Iterable[str],
        *,
        apt: Iterable[str] = (),
        afterword: str = "",
        command: str = "",
    ) -> None:
        builds = tuple(builds)
        self.cause, self.apt, self.afterword = cause, tuple(apt), afterword
        command = command or "install with " + " ".join(f"--build {name}" for name in builds)
        lines = [
            cause,
            "To build them:" if builds[1:] else "To build it:",
            f"  {command}",
            afterword,
        ]
        super().__init__("\n".join(filter(None, lines)), builds)

    def with_command(self, command: str) -> BlockedError:
        """The same error, for a caller that knows the whole command to suggest."""
        return BlockedError(
            self.cause, self.builds, apt=self.apt, afterword=self.afterword, command=command
        )
