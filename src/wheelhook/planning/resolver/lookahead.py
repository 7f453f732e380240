"""Runs ahead of the resolver: fetches what it will ask for, and skips versions that must fail.

Under `urllib3<1.25.4`, 1,500 versions of boto3 each need a botocore that can't be had. The resolver
would pin each one and backjump, and every backjump costs more than the last.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator

from packaging.specifiers import SpecifierSet

from wheelhook.model.requirements import Requirement
from wheelhook.planning.resolver.candidates import Candidate, Candidates
from wheelhook.store.client import CONNECTIONS
from wheelhook.store.threads import Pool

_BATCH = 8


class Prefetcher:
    """Fetches pages and metadata that the resolver is likely to ask for.

    It only warms memos: a wrong guess or an error here changes no result. It sleeps until the
    first real request, because with a warm cache threads only cost time.
    """

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._went_online = candidates.operation.went_online
        self._pool = Pool(CONNECTIONS, is_optional=True)
        self._lock = threading.Lock()
        self._seen: set[object] = set()
        self._tries: collections.Counter[tuple[str, str]] = collections.Counter()

    def close(self) -> None:
        self._pool.close()

    def expect(self, requirements: Iterable[Requirement]) -> None:
        for requirement in requirements:
            if not requirement.url:
                key = requirement.name, requirement.extras
                self._submit(key, functools.partial(self._follow, requirement))

    def tried(self, candidate: Candidate) -> None:
        """From a project's second version on, keep the next few being fetched."""
        self._tries[candidate.name, candidate.extra] += 1
        is_due = self._tries[candidate.name, candidate.extra] % 4 == 2
        if not (is_due and self._went_online.is_released):
            return
        below = Requirement(candidate.name, SpecifierSet(f"<{candidate.version.public}"))
        with contextlib.suppress(Exception):
            for older in itertools.islice(self._candidates.listed(candidate.name, [below]), _BATCH):
                if older.file and older.file.is_wheel:
                    read = functools.partial(self._candidates.metadata, older)
                    self._submit(older.file.url, read)

    def _submit(self, key: object, job: Callable[[], object]) -> None:
        def quietly() -> None:
            with contextlib.suppress(Exception):
                job()

        with self._lock:
            if key in self._seen:
                return
            self._seen.add(key)
        self._went_online.then(lambda: self._pool.submit(quietly))

    def _follow(self, requirement: Requirement) -> None:
        candidates = self._candidates
        if any(user.url for user in candidates.users(requirement.name)):
            return
        best = next(candidates.listed(requirement.name, [requirement]))
        if best.file and not candidates.goal.no_deps:
            for name in set(best.file.likely_needs) - candidates.installed.keys():
                self._submit(name, functools.partial(candidates.finder.project, name))
        candidates.metadata(best)
        if best.listed:
            candidates.artifacts.expect(best.listed)
        for extra in "", *requirement.extras:
            self.expect(candidates.requirements(best._replace(extra=extra)))


# The resolver meets the first few itself: most searches end there, and its errors need the causes.
_UNCHECKED = 8
_DEPTH = 2


class DeadEnds:
    """Looks a few requirements deep for one that nothing meets, beside the user's own."""

    def __init__(self, candidates: Candidates, prefetcher: Prefetcher) -> None:
        self._candidates, self._prefetcher = candidates, prefetcher
        self._unmeetable: dict[tuple[str, str, int], bool] = {}

    def without(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        """The candidates, less the dead ends."""
        # A short search is bounded by the resolver's own steps.
        yield from itertools.islice(candidates, None if self._candidates.most_steps else _UNCHECKED)
        for candidate in candidates:
            if not self._is_dead_end(candidate, _DEPTH):
                yield candidate

    def _is_dead_end(self, candidate: Candidate, depth: int) -> bool:
        for requirement in self._candidates.requirements(candidate):
            if not requirement.url and self._is_unmeetable(requirement, depth - 1):
                self._candidates.mark_dead_end(candidate)
                self._prefetcher.tried(candidate)
                return True
        return False

    def _is_unmeetable(self, requirement: Requirement, depth: int) -> bool:
        key = requirement.name, str(requirement.specifier), depth
        if key not in self._unmeetable:
            options = self._candidates.usable(requirement.name, [requirement], "")
            self._unmeetable[key] = all(
                depth and self._is_dead_end(option, depth) for option in options
            )
        return self._unmeetable[key]
