"""Finds the installed files that differ from their RECORD."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence

from wheelhook.environment.installed import Distribution, Recorded
from wheelhook.model.text import counted
from wheelhook.store.filesets import hash_of_file


def first_of(paths: Sequence[str]) -> str:
    """Name the first of some files, and count the rest."""
    if len(paths) == 1:
        return paths[0]
    return f"{paths[0]} and {counted(len(paths) - 1, 'more file')}"


class Damage:
    """Compares packages with their records. A shared file may match either RECORD."""

    def __init__(self, distributions: Iterable[Distribution]) -> None:
        self._claims: dict[str, set[str]] = {}
        for distribution in distributions:
            for recorded in distribution.files or ():
                self._claims.setdefault(recorded.path, set()).add(recorded.hash)

    def of(self, distribution: Distribution) -> Iterator[str]:
        """A line for each kind of damage that the package has."""
        if lost := distribution.lost_records:
            yield f"missing or empty: its {' and '.join(lost)}"
        states: dict[str, list[str]] = {}
        for recorded in distribution.files or ():
            is_checkable = recorded.hash and not recorded.path.endswith(".pyc")
            if is_checkable and (state := self._state(recorded)):
                states.setdefault(state, []).append(distribution.relative(recorded.path))
        for state, paths in states.items():
            yield f"{state}: {first_of(paths)}"

    def _state(self, recorded: Recorded) -> str | None:
        algorithm = recorded.hash.partition("=")[0]
        if not os.path.isfile(recorded.path):
            return "missing"
        if algorithm not in hashlib.algorithms_guaranteed or algorithm.startswith("shake"):
            return None
        actual = hash_of_file(recorded.path, algorithm)
        if actual in self._claims.get(recorded.path, {recorded.hash}):
            return None
        return "differs from RECORD" if os.path.getsize(recorded.path) else "emptied"


def overwritten_files(
    staying: Sequence[Distribution], leaving: Sequence[Distribution], replaced: Iterable[str]
) -> dict[Distribution, set[str]]:
    """By staying package, the hashes of its files that now hold a leaving package's bytes.

    The `replaced` paths, relative to site-packages, are about to be overwritten anyway.
    """
    theirs = {file.path: file.hash for package in leaving for file in package.files or ()}
    shared = [
        (package, file)
        for package in (staying if theirs else ())
        for file in package.files or ()
        if file.hash.startswith("sha256=") and theirs.get(file.path, file.hash) != file.hash
    ]
    replaced = set(replaced if shared else ())
    overwritten: dict[Distribution, set[str]] = {}
    for package, (path, own_hash) in shared:
        is_due = os.path.isfile(path) and os.path.relpath(path, package.site) not in replaced
        if is_due and hash_of_file(path) == theirs[path]:
            overwritten.setdefault(package, set()).add(own_hash)
    return overwritten
