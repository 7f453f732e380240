"""The gate: every file is admitted here, under the policy, and every wheel is inspected here."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from wheelhook.model.device import Device
from wheelhook.model.errors import (
    Cause,
    GoneError,
    HashMismatchError,
    InputError,
    NoFitError,
    UnpinnedError,
    VerificationError,
)
from wheelhook.model.explanation import JudgedFile, refusal
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement
from wheelhook.model.text import in_bytes
from wheelhook.model.urls import is_local, is_web
from wheelhook.model.verdict import Effect, Verdict, having, refused
from wheelhook.model.wheel import Wheel
from wheelhook.planning.finder import Finder
from wheelhook.planning.operation import Operation
from wheelhook.store.download import digest_of
from wheelhook.store.fetcher import Fetcher
from wheelhook.store.wheels import SkimmedWheel, StoredWheel

UNPINNED = Verdict.reject("hash", "matches no pinned hash")


class Verifier:
    """Holds a file to the operation's policy, and judges a wheel by its contents."""

    def __init__(self, operation: Operation, finder: Finder) -> None:
        self.operation, self.finder = operation, finder
        self.fetcher = Fetcher(
            operation.store,
            operation.client,
            self._fetch_by_plugin,
            operation.reporter,
            operation.went_online,
            finder.moved,
            operation.shared("wheels", dict),
        )

    def _fetch_by_plugin(self, file: DistFile, offset: int) -> Iterable[bytes] | None:
        chunks: Iterable[bytes] | None = self.operation.hook.wheelhook_fetch(
            file=file, offset=offset, settings=self.operation.settings
        )
        if chunks is None and is_web(file.url):
            self.finder.log_in()
        return chunks

    # The bytes

    def admit(self, file: DistFile) -> None:
        """Let a listed file in, or raise why the policy keeps it out."""
        policy = self.operation.policy
        policy.require_allowed(file.name, file.version)
        self.check_hashes(file, policy.hashes_for(file))
        if policy.vet_source and not file.is_wheel:
            policy.vet_source(self.fetcher.with_hash(file))

    def fetch(self, file: DistFile) -> StoredWheel:
        """A listed wheel that is admitted, and whose bytes match its listing."""
        self.admit(file)
        return self.fetcher.wheel(file)

    def skim(self, listed: JudgedFile) -> SkimmedWheel | None:
        """As `fetch`, for a large wheel that isn't to be installed, and is under no suspicion."""
        if self.operation.settings.try_imports or having(listed.verdicts, Effect.SUSPECT):
            return None
        if wheel := self.fetcher.skim(listed.file):
            self.admit(listed.file)
        return wheel

    def check_hashes(self, file: DistFile, pinned: frozenset[str]) -> None:
        """Raise UnpinnedError, unless the file's bytes match one of `pinned`."""
        if not pinned:
            return
        algorithms = sorted({pin.partition(":")[0] for pin in pinned})
        actual = [f"{algorithm}:{self._digest(file, algorithm)}" for algorithm in algorithms]
        if pinned.isdisjoint(actual):
            lines = [
                f"{file.filename} from {file.source} matches no pinned hash; nothing was installed",
                *(f"  expected {pin}" for pin in sorted(pinned)),
                *(f"  received {digest}" for digest in actual),
                "It was altered or rebuilt. If you trust it, add its hash.",
            ]
            raise UnpinnedError("\n".join(lines), file)

    def _digest(self, file: DistFile, algorithm: str) -> str | None:
        if algorithm == "sha256":
            return self.fetcher.with_hash(file).sha256
        path = self.fetcher.archive(file)
        try:
            return digest_of(path, algorithm)
        except ValueError:
            message = f"{file.url} names a hash algorithm that doesn't exist. Use sha256."
            raise InputError(message) from None

    # The contents

    def verify(self, listed: JudgedFile, wheel: Wheel | None = None) -> JudgedFile:
        """A file with all its verdicts: those on its listing, and those on its contents.

        `wheel` is its contents if the caller has them: fetched, built from it, or installed.
        """
        if listed.rejected:
            return listed
        wheel = wheel or self.fetch(listed.file)
        operation = self.operation
        found = self.finder.judge_declared(listed.file, wheel.metadata.get("Requires-Python"))
        if not listed.file.is_wheel:
            found += self.finder.judge_alone(wheel.file).rejected
        if isinstance(wheel, SkimmedWheel):
            size = in_bytes(wheel.size)
            message = f"its {size} were not downloaded or inspected; an install does both"
            found.append(Verdict.note("not-inspected", message))
        else:
            found += operation.hook.wheelhook_inspect(
                wheel=wheel,
                device=operation.device,
                system=operation.system,
                settings=operation.settings,
            )
        said = [verdict for verdict in listed.verdicts if verdict.effect is not Effect.NOTE]
        return JudgedFile(listed.file, _with_suspicions_settled([*said, *found]))

    def verify_installed(self, wheel: Wheel) -> JudgedFile:
        """As `verify`, for a package that is in an environment already."""
        return self.verify(self.finder.judge_alone(wheel.file), wheel)

    # A stale page

    def relist(self, error: HashMismatchError | GoneError) -> None:
        """Have the file's project listed afresh if a stale page explains the error, or raise it."""
        file = error.file
        now = None if is_local(file.url) else self.finder.listed_now(file)
        if isinstance(error, GoneError):
            if not now and self.finder.relist(file.name):
                return
            rebuilt = None if now or not file.sha256 else self.finder.moved(file)
            if not rebuilt or rebuilt.sha256 == file.sha256:
                raise error
            raise VerificationError(
                f"{file.filename} was rebuilt upstream, and has moved to {rebuilt.url}\n"
                f"  expected sha256:{file.sha256}\n  now      sha256:{rebuilt.sha256}\n"
                f"{_how_to_accept(file)}"
            ) from None
        is_rebuilt = now is not None and now.sha256 == error.actual != file.sha256
        # A hash that the user pinned is never replaced.
        is_pinned = self.operation.policy.hashes_for(file)
        if not is_rebuilt or is_pinned or not self.finder.relist(file.name):
            is_listed = bool(now and now.sha256)
            raise explained_mismatch(error, is_rebuilt=is_rebuilt, is_listed=is_listed) from None


def unfit_build_error(wheel: DistFile, device: Device, rejection: Verdict) -> NoFitError:
    """The error for a wheel that was built, and then rejected."""
    cure = "" if rejection.cause is Cause.FORBIDDEN else ", or give it a recipe"
    advice = rejection.hint or f"Ask for another version{cure}."
    message = f"{wheel.filename} was built, but {refusal([rejection], device)}\n{advice}"
    return refused(message, wheel.name, wheel.version, [rejection])


def _with_suspicions_settled(verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
    """A suspicion that nothing clears becomes a rejection, unless there is a firmer one."""
    cleared = {verdict.rule for verdict in having(verdicts, Effect.CLEAR)}
    rejections = having(verdicts, Effect.REJECT) or [
        replace(verdict, effect=Effect.REJECT)
        for verdict in having(verdicts, Effect.SUSPECT)
        if verdict.rule not in cleared
    ]
    settled = (Effect.REJECT, Effect.SUSPECT, Effect.CLEAR)
    remarks = [verdict for verdict in verdicts if verdict.effect not in settled]
    return tuple(dict.fromkeys([*rejections, *remarks]))


def _how_to_accept(rebuilt: DistFile) -> str:
    return (
        f'If you trust the new build, lock again with `upgrade="{rebuilt.name}"`. '
        "A bundle keeps its files through rebuilds."
    )


def explained_mismatch(
    error: HashMismatchError, *, is_rebuilt: bool = False, is_listed: bool = False
) -> VerificationError:
    """A mismatch, with what it means."""
    file = error.file
    if error.is_truncated:
        return VerificationError(str(error))
    if is_rebuilt:
        meaning = (
            f"It was rebuilt upstream: {file.source} now lists the hash that arrived. "
            f"{_how_to_accept(file)}"
        )
    elif is_listed:
        meaning = (
            f"It was altered on the way or on the server: {file.source} lists other bytes. "
            "Try again, then report it."
        )
    else:
        meaning = (
            "It was altered or replaced, and no index vouches for the new bytes. "
            "Get the original file again."
        )
    return VerificationError(f"{error}\n{meaning}")


class Clash(NamedTuple):
    """A wheel, and the `version` of another project that it can't run beside."""

    file: DistFile
    verdict: Verdict
    constraint: Requirement
    version: Version

    def __str__(self) -> str:
        return (
            f"{self.file.name} {self.file.version} needs {self.constraint}: {self.verdict.message}"
        )

    def error(self) -> NoFitError:
        name = self.constraint.name
        message = (
            f"{self}\nIt can't run beside {name} {self.version}. Ask for '{self.constraint}' too, "
            f"or do without {self.file.name}."
        )
        return refused(message, self.file.name, self.file.version, [self.verdict])


def clashes(judged: JudgedFile, versions: Mapping[str, Version]) -> Iterator[Clash]:
    """The constraints of a verified wheel that these versions break."""
    for verdict in having(judged.verdicts, Effect.CONSTRAIN):
        constraint = Requirement.parse(verdict.constraint)
        version = versions.get(constraint.name)
        if version is not None and not constraint.allows(version):
            yield Clash(judged.file, verdict, constraint, version)


def depends_on_others(judged: JudgedFile) -> bool:
    """Whether the wheel fits only beside certain others."""
    return bool(having(judged.verdicts, Effect.CONSTRAIN, Effect.NEEDS_FILES))


def missing_file(judged: JudgedFile, others: Iterable[Wheel]) -> Verdict | None:
    """A rejection, if the wheel needs a file that none of the others has."""
    if not (needs := having(judged.verdicts, Effect.NEEDS_FILES)):
        return None
    present = {member.rpartition("/")[2] for wheel in others for member in wheel.members}
    for need in needs:
        if not all(fnmatch.filter(present, pattern) for pattern in need.filenames):
            return replace(need, effect=Effect.REJECT)
    return None
