"""The one exception tree. A `kind` and an exit status never change."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from wheelhook.model.text import printable, shortened

if TYPE_CHECKING:
    from packaging.version import Version

    from wheelhook.model.releases import DistFile


class Cause(enum.Enum):
    """What kind of rejection it is. The core acts on this, never on a rule's name or words."""

    #: Nobody should be given the file.
    UNFIT = "unfit"
    #: It is meant for another CPU, libc or OS.
    OTHER_PLATFORM = "other-platform"
    #: It was compiled for another Python.
    OTHER_ABI = "other-abi"
    #: Its project doesn't support this version of Python.
    PYTHON_VERSION = "python-version"
    #: It is source code, and a build is the cure.
    NEEDS_BUILD = "needs-build"
    #: It might run, but the user's own policy doesn't allow it, on any device.
    FORBIDDEN = "forbidden"


#: The causes which mean that a file is sound, but was built for some other device.
FOR_ANOTHER_DEVICE = frozenset({Cause.OTHER_ABI, Cause.OTHER_PLATFORM})


class Blocker(NamedTuple):
    """A package that stands in the way. `version` is None if no one version is at fault."""

    name: str
    version: Version | None
    #: The names of the packages that need it.
    required_by: tuple[str, ...] = ()
    kind: Literal[
        "no-such-project",
        "no-such-version",
        "conflict",
        "needs-build",
        "needs-gpu",
        "build-failed",
        "broken",
        "rejected",
    ] = "rejected"


class Rejection(NamedTuple):
    """What a rule had against a version. A veto that names no package has "" and None."""

    name: str
    version: Version | None
    rule: str
    cause: Cause
    message: str


class WayOut(NamedTuple):
    """A step that would get past a stop. `reason` leads up to the step, or is all of it.

    It is the same call with more `options`, such as ("build", "lgpio"), once the system packages
    `apt` are there. Or it is another `command`, or only words.
    """

    reason: str
    options: tuple[tuple[str, str], ...] = ()
    apt: tuple[str, ...] = ()
    command: str = ""

    def __str__(self) -> str:
        keywords = " ".join(f'`{name}="{value}"`' for name, value in self.options)
        if step := self.command or (keywords and f"install with {keywords}"):
            return f"{self.reason}:\n  {step}"
        return self.reason

    def as_words(self) -> WayOut:
        """The same advice, for a caller that has no such options."""
        return WayOut(f"{self.reason}.") if self.options else self


class WheelhookError(Exception):
    """Base of every error. `str(error)` gives the cause and the next step, safe to print."""

    kind: ClassVar[str] = "error"
    exit_status: ClassVar[int] = 1

    def __init__(self, message: str) -> None:
        super().__init__(shortened(printable(message)))

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints under "error"."""
        return {"kind": self.kind, "message": str(self)}


class NoFitError(WheelhookError):
    """Nothing satisfies the requirements on this device. Its text is `cause`, then `ways_out`."""

    kind = "no-fit"
    exit_status = 1

    def __init__(
        self,
        message: str,
        builds: Iterable[str] = (),
        *,
        blockers: Iterable[Blocker] = (),
        rejections: Iterable[Rejection] = (),
        apt: Iterable[str] = (),
        ways_out: Iterable[WayOut] = (),
    ) -> None:
        super().__init__(message)
        self.cause: str = self.args[0]
        #: Best first.
        self.ways_out = tuple(dict.fromkeys(ways_out))
        #: The projects whose source, if it were built, would cure it.
        self.builds = tuple(dict.fromkeys(builds))
        self.blockers = tuple(dict.fromkeys(blockers))
        self.rejections = tuple(dict.fromkeys(rejections))
        #: The system packages that a build or an import needs, and that this machine lacks.
        self.apt = tuple(sorted(set(apt)))

    def __str__(self) -> str:
        return "\n".join([self.cause, *(shortened(printable(str(way))) for way in self.ways_out)])

    def to_json(self) -> dict[str, Any]:
        def fields(value: Blocker | Rejection) -> dict[str, Any]:
            return {**value._asdict(), "version": value.version and str(value.version)}

        return {
            **super().to_json(),
            "builds": list(self.builds),
            "blockers": [
                {**fields(blocker), "required_by": list(blocker.required_by)}
                for blocker in self.blockers
            ],
            "rejections": [
                {**fields(rejection), "cause": rejection.cause.value}
                for rejection in self.rejections
            ],
            "apt": list(self.apt),
            "ways_out": [
                {"message": way.reason, "options": way.options, "command": way.command or None}
                for way in self.ways_out
            ],
        }


def reworded(message: str, *errors: NoFitError) -> NoFitError:
    """An error with other words, and the fields of all of these."""
    return NoFitError(
        message,
        [name for error in errors for name in error.builds],
        blockers=[blocker for error in errors for blocker in error.blockers],
        rejections=[rejection for error in errors for rejection in error.rejections],
        apt=[package for error in errors for package in error.apt],
        ways_out=[way for error in errors for way in error.ways_out],
    )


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


class CancelledError(WheelhookError):
    """`Session.cancel` stopped the call."""

    kind = "cancelled"
    exit_status = 130

    def __init__(self, message: str = "it was cancelled, and nothing has changed.") -> None:
        super().__init__(message)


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

    finding = "the plan was vetoed"

    def __init__(self, reasons: str, **fields: Any) -> None:
        super().__init__(f"{self.finding}; nothing was installed\n{reasons}", **fields)
        self.reasons = printable(reasons)


class RelistedError(NoFitError):
    """A file that pip or uv was offered turned out unusable, and is listed no more."""


class BlockedError(NoFitError):
    """Only builds stand in the way."""


class BrokenError(VetoError):
    """There is proof that something would not work afterwards. Its `apt` would cure some of it."""

    finding = "the result would not work"


class UnhealthyError(NoFitError):
    """A tool's service or its health check failed after a change. Its `apt` may be the cause."""
