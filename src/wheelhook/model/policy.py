"""The user's rules on what may enter: hashes and constraints."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.version import Version

from wheelhook.model.errors import InputError, VerificationError
from wheelhook.model.names import project_and_version
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Request, Requirement, by_project
from wheelhook.model.urls import last_segment
from wheelhook.model.verdict import Verdict, refused

_HASHES_ARE_REQUIRED = (
    "hashes are being checked, so every package must be pinned with == and have a hash"
)
_HOW_TO_PIN = "`Session.lock()` writes a file with every pin and hash."


@dataclass(frozen=True)
class Policy:
    """What may enter, on one device, whatever the verb. `Verifier.admit` applies it.

    Every operation starts with the whole policy. The `for_…` methods are the only exemptions.
    """

    #: The lines that the user wrote, or a lock's entries, for the sake of their hashes.
    pins: Sequence[Requirement] = ()
    constraints: Sequence[Requirement] = ()
    #: Every package must be pinned and hashed, as under pip's --require-hashes.
    requires_hashes: bool = False
    #: While a lock is being made, a file may be added that has none of the pinned hashes.
    adds_wheels: bool = False
    adds_source: bool = False
    #: The constraints on what a build requires.
    build_constraints: Sequence[Requirement] = ()
    #: Is shown each sdist, with its hash, before any of its code runs. It raises to refuse one.
    vet_source: Callable[[DistFile], object] | None = None

    @functools.cached_property
    def _lines(self) -> dict[str, list[Requirement]]:
        return by_project([*self.pins, *self.constraints])

    @functools.cached_property
    def _constraints(self) -> dict[str, list[Requirement]]:
        return by_project(self.constraints)

    def constraints_on(self, name: str) -> Sequence[Requirement]:
        return self._constraints.get(name, ())

    def _request(self, name: str) -> Request:
        return Request.of(name, self._lines.get(name, ()) if name else ())

    @functools.cached_property
    def checks_hashes(self) -> bool:
        """Whether the user has asked for any hash to be checked."""
        return self.requires_hashes or any(line.hashes for line in [*self.pins, *self.constraints])

    def hashes(self, name: str, version: Version | None = None) -> frozenset[str]:
        """The hashes that are pinned for a project, unless its pin is for another `version`."""
        request = self._request(name)
        if version and not request.allows(version):
            return frozenset()
        return request.hashes

    def hashes_for(self, file: DistFile) -> frozenset[str]:
        """The hashes that a listed file is held to. Raises if it needs a pin and has none."""
        if self.adds_wheels if file.is_wheel else self.adds_source:
            return frozenset()
        hashes = self.hashes(file.name, file.version)
        if self.requires_hashes and not hashes:
            raise _refusal([f"  {file.filename} is not pinned"])
        return hashes

    def objection(self, name: str, version: Version) -> Verdict | None:
        """A rejection, if a constraint rules this version out."""
        for constraint in self.constraints_on(name):
            if not constraint.allows(version):
                message = f"{constraint.origin} constrains it to {constraint}"
                return Verdict.reject("constraint", message, every_build=True)
        return None

    def require_allowed(self, name: str, version: Version) -> None:
        if objection := self.objection(name, version):
            message = (
                f"{name} {version} can't be used: {objection.message}. "
                "Ask for a version that it allows, or change the constraint."
            )
            raise refused(message, name, version, [objection])

    def require_pins(self, requirements: Iterable[Requirement], origin: str) -> None:
        """If hashes are required, refuse all the requirements that lack one, in one error.

        `origin` says where they came from, for those that are not from a file.
        """
        if not self.requires_hashes:
            return
        faults = [
            f"  {requirement} ({requirement.origin or origin}) {fault}"
            for requirement in requirements
            if (fault := self._fault(requirement))
        ]
        if faults:
            raise _refusal(faults)

    def _fault(self, requirement: Requirement) -> str | None:
        request = self._request(requirement.name)
        lines = [requirement, *self._lines.get(requirement.name, [])]
        url = next((line.url for line in lines if line.url), "")
        if url and not _is_one_file(url):
            return "is a folder or a repository, which has no hash"
        if not url and not request.pinned:
            return "is not pinned"
        in_url = [pin for pin in hashes_in_url(url) if not pin.startswith(("md5", "sha1"))]
        return None if requirement.hashes or request.hashes or in_url else "has no hash"

    def readmit(self, name: str, version: Version, receipt: Mapping[str, Any]) -> None:
        """Let a package come back from a venv's history, or raise why it can't."""
        self.require_allowed(name, version)
        pinned = self.hashes(name)
        if pinned and f"sha256:{receipt.get('sha256')}" not in pinned:
            raise VerificationError(
                f"the earlier {name} {version} matches no pinned hash. Install a version that does."
            )
        if self.requires_hashes and not (pinned or receipt.get("pinned")):
            raise _refusal([f"  the earlier {name} {version} was not installed under a hash"])

    def with_pins(self, pins: Iterable[Requirement]) -> Policy:
        """The policy, with more files pinned: those of an earlier plan or an earlier install."""
        added = [pin for pin in pins if not self.hashes(pin.name)]
        return replace(self, pins=[*self.pins, *added])

    def for_locking(self, *, completes_a_lock: bool) -> Policy:
        """The policy of `lock`, which is where hashes come from, and so can't require them.

        Source code is run, so a lock's own hashes still hold for that.
        """
        constraints = list(map(without_hashes, self.constraints))
        pins = [*self.pins, *(line for line in self.constraints if line.hashes)]
        return replace(
            self,
            pins=pins,
            constraints=constraints,
            requires_hashes=False,
            adds_wheels=True,
            adds_source=not completes_a_lock,
        )

    def for_gateway(self, configured: Sequence[Requirement], *, is_required: bool) -> Policy:
        """The policy behind pip or uv, which applies the constraints on its own command line.

        Only the `configured` ones, which the settings name, are applied here.
        """
        applied = [line for line in self.constraints if line in configured]
        hashed = [line for line in self.constraints if line.hashes and line not in configured]
        pins = [*self.pins, *hashed]
        return Policy(pins, applied, is_required, build_constraints=self.build_constraints)

    def for_build_requirements(self, own: Iterable[Requirement] = ()) -> Policy:
        """The policy of a build environment: the build constraints, with one build's `own`.

        A version that the user pinned must have the pinned hash. The others are only named.
        """
        hashed = [line for line in [*self.pins, *self.constraints] if line.hashes]
        constraints = [*self.build_constraints, *own]
        return Policy(hashed, constraints, build_constraints=self.build_constraints)


def without_hashes(requirement: Requirement) -> Requirement:
    """The requirement, free to take any file. A URL names one file, and keeps its hashes."""
    return requirement if requirement.url else requirement._replace(hashes=frozenset())


def hashes_in_url(url: str) -> frozenset[str]:
    pairs = parse_qsl(urlsplit(url).fragment)
    return frozenset(
        f"{name}:{digest.lower()}" for name, digest in pairs if re.fullmatch(r"sha\d+|md5", name)
    )


def _is_one_file(url: str) -> bool:
    if url.startswith("git+"):
        return False
    filename = last_segment(url)
    return bool(project_and_version(filename) or re.search(r"\.(zip|tar\.\w+)$", filename))


def _refusal(faults: Sequence[str]) -> InputError:
    return InputError("\n".join([_HASHES_ARE_REQUIRED, *faults, _HOW_TO_PIN]))
