"""Spares the resolver the versions that fail whatever else is chosen.

Under `urllib3<1.25.4`, 1,500 versions of boto3 each need a botocore that can't be had. The solver
would pin each one and backjump, and every backjump costs more than the last.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from wheelhook.model.requirements import Requirement
from wheelhook.planning.resolver.candidates import Candidate, Candidates
from wheelhook.planning.resolver.prefetch import Prefetcher

# The resolver meets the first few itself: most searches end there, and its errors need the causes.
_UNCHECKED = 8
_DEPTH = 2


class DeadEnds:
    """Looks a few requirements deep for one that nothing meets, beside the user's own."""

    def __init__(self, candidates: Candidates, prefetcher: Prefetcher) -> None:
        self._candidates, self._prefetcher = candidates, prefetcher
        self._unmeetable: dict[tuple[str, str, int], bool] = {}

    def left_out_of(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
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
