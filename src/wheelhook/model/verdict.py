"""What a rule says about a release, a file or a plan."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace

from packaging.version import Version

from wheelhook.model.errors import Blocker, NoFitError, Rejection
from wheelhook.model.errors import Cause as Cause
from wheelhook.model.requirements import Requirement
from wheelhook.model.text import one_line


class Effect(enum.Enum):
    """What a verdict does to the choice."""

    REJECT = "reject"
    SUSPECT = "suspect"
    LAST_RESORT = "last-resort"
    WARN = "warn"
    NOTE = "note"
    CLEAR = "clear"
    CONSTRAIN = "constrain"
    NEEDS_FILES = "needs-files"


@dataclass(frozen=True)
class Verdict:
    """A rule's name and one sentence. Make one with the class methods.

    A verdict on a whole plan names the package that it is about in `project`, if it is about one.
    """

    rule: str
    message: str
    effect: Effect = Effect.NOTE
    hint: str = ""
    every_build: bool = False
    cause: Cause = Cause.UNFIT
    project: str = ""
    #: The versions of another project that a wheel can run beside, such as "numpy<2". With
    #: `filenames`: a requirement that brings those.
    constraint: str = ""
    #: The names of files that other wheels have to bring, such as "libssl.so.1.1". On a plan: the
    #: project's own files that can't be loaded.
    filenames: tuple[str, ...] = ()
    #: On a plan: the system package whose installation settles it.
    system_package: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", one_line(self.message))

    @classmethod
    def reject(
        cls,
        rule: str,
        message: str,
        *,
        hint: str = "",
        every_build: bool = False,
        cause: Cause = Cause.UNFIT,
    ) -> Verdict:
        """Never use it.

        `hint` is shown as the next step when this is all that stands in the way.
        `every_build` says that no other file of the version could do better.
        `cause` says whether another device could use it, a build would cure it, or a policy
        forbids it.
        """
        return cls(rule, message, Effect.REJECT, hint, every_build, cause)

    @classmethod
    def suspect(cls, rule: str, message: str) -> Verdict:
        """Reject it unless inspecting its contents clears `rule`."""
        return cls(rule, message, Effect.SUSPECT)

    @classmethod
    def last_resort(cls, rule: str, message: str) -> Verdict:
        """Use it, with a warning, only if nothing else satisfies the requirement."""
        return cls(rule, message, Effect.LAST_RESORT, every_build=True)

    @classmethod
    def warn(cls, rule: str, message: str) -> Verdict:
        """Use it, and tell the user."""
        return cls(rule, message, Effect.WARN)

    @classmethod
    def constrain(cls, rule: str, message: str, constraint: str) -> Verdict:
        """Use the wheel only where `constraint` holds, though its metadata doesn't say so."""
        Requirement.parse(constraint)
        return cls(rule, message, Effect.CONSTRAIN, constraint=constraint)

    @classmethod
    def needs_files(cls, rule: str, message: str, *filenames: str) -> Verdict:
        """Reject the wheel unless those beside it have files of these names."""
        return cls(rule, message, Effect.NEEDS_FILES, filenames=filenames)

    @classmethod
    def note(cls, rule: str, message: str) -> Verdict:
        """Explain something without changing the choice."""
        return cls(rule, message, Effect.NOTE)

    @classmethod
    def clear(cls, rule: str, message: str) -> Verdict:
        """Lift the suspicion that `rule` raised."""
        return cls(rule, message, Effect.CLEAR)

    def about(self, subject: str) -> Verdict:
        """The same verdict, for a place where its subject isn't obvious."""
        return replace(self, message=f"{subject}: {self.message}")

    def to_json(self) -> dict[str, str]:
        return {"rule": self.rule, "message": self.message}


def having(verdicts: Iterable[Verdict], *effects: Effect) -> tuple[Verdict, ...]:
    if not verdicts:  # as for most files, many times over
        return ()
    return tuple(verdict for verdict in verdicts if verdict.effect in effects)


def as_rejections(
    name: str, version: Version | None, verdicts: Iterable[Verdict]
) -> list[Rejection]:
    return [Rejection(name, version, said.rule, said.cause, said.message) for said in verdicts]


def refused(
    message: str,
    name: str,
    version: Version,
    verdicts: Iterable[Verdict],
    required_by: Iterable[str] = (),
) -> NoFitError:
    """The error for one version that the rules rejected, when no other can be tried."""
    blocker = Blocker(name, version, tuple(required_by))
    return NoFitError(
        message, blockers=[blocker], rejections=as_rejections(name, version, verdicts)
    )
