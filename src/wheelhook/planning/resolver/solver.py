"""Pins one project after another, and goes back when their requirements conflict.

This is the algorithm of resolvelib 1.2, which pip uses, and a test holds it to the same steps.
resolvelib itself copies and rechecks every project for each pin, which for 2,000 packages takes
400 MB. Here there is one state, and a trail of its changes by which to undo them.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from wheelhook.model import limits
from wheelhook.planning.resolver.candidates import Candidate, Key
from wheelhook.planning.resolver.provider import Dependency, Matches, Provider

# A leap may skip the only solution, so it gets this share of the rounds that are left.
_LEAP_SHARE = 0.1


class Ask(NamedTuple):
    """A dependency, and who has it; None is the user."""

    dependency: Dependency
    parent: Candidate | None


class Criterion(NamedTuple):
    """All that is asked of one project or extra, and what is left to choose from."""

    #: How many were met before it, which settles ties.
    place: int
    asks: tuple[Ask, ...] = ()
    #: Their dependencies, without repeats: hundreds of packages may ask for the same thing.
    needs: Mapping[Hashable, Dependency] = {}
    #: The addresses of the candidates that led to a conflict.
    refused: frozenset[str] = frozenset()
    matches: Matches = lambda: iter(())
    pin: Candidate | None = None


class ConflictError(Exception):
    """No candidates meet these together."""

    def __init__(self, asks: Sequence[Ask]) -> None:
        self.asks = asks


class _State:
    """The criteria, with every earlier value of each."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self.criteria: dict[Key, Criterion] = {}
        #: The criteria that lack a pin that satisfies them, each with its turn.
        self.unmet: dict[Key, tuple[object, ...]] = {}
        self.trail: list[tuple[Key, Criterion | None]] = []

    def put(self, key: Key, criterion: Criterion) -> None:
        self.trail.append((key, self.criteria.get(key)))
        self._set(key, criterion)

    def rewind(self, length: int) -> None:
        while len(self.trail) > length:
            self._set(*self.trail.pop())

    def copy(self) -> _State:
        other = _State(self._provider)
        other.criteria, other.unmet = dict(self.criteria), dict(self.unmet)
        other.trail = list(self.trail)
        return other

    def _set(self, key: Key, criterion: Criterion | None) -> None:
        self.unmet.pop(key, None)
        if criterion is None:
            del self.criteria[key]
            return
        self.criteria[key] = criterion
        pin, needs = criterion.pin, criterion.needs.values()
        if not (pin and all(self._provider.satisfies(need, pin) for need in needs)):
            self.unmet[key] = *self._provider.preference(key, needs), criterion.place


class _Step(NamedTuple):
    """A point to go back to: just after a pin, or before the first."""

    trail_length: int
    pin: Candidate | None
    suspects: set[Key]


class _Leap(NamedTuple):
    """How things stood before the first jump over a pin that had no part in the conflict."""

    state: _State
    steps: list[_Step]
    last_round: int


class Solver:
    """One search. The provider ends it, by raising, if it goes on too long."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._state = _State(provider)
        self._steps: list[_Step] = []
        #: Those in the latest conflict, which are settled before anything else.
        self._suspects: set[Key] = set()
        #: What any version of each has ever depended on.
        self._children: dict[Key, set[Key]] = collections.defaultdict(set)
        self._leap: _Leap | None = None
        self._may_leap = True

    def solve(self, roots: Iterable[Dependency]) -> dict[Key, Criterion]:
        """The pinned criteria that the roots lead to. Raises ConflictError."""
        for dependency in roots:
            self._add(Ask(dependency, None))
        self._record_step(None)
        for round in itertools.count():
            self._provider.take_step()
            unmet = self._state.unmet
            if self._leap and round > self._leap.last_round:
                self._undo_leap(self._leap)
            elif not unmet:
                break
            else:
                due = [key for key in self._suspects if key in unmet] or unmet
                if causes := self._pin_first_match(min(due, key=unmet.__getitem__)):
                    self._go_back(causes, round)
        return self._reachable()

    def _record_step(self, pin: Candidate | None) -> None:
        self._steps.append(_Step(len(self._state.trail), pin, self._suspects))

    def _add(self, ask: Ask) -> None:
        key, criteria = ask.dependency.key, self._state.criteria
        old = criteria.get(key) or Criterion(len(criteria))
        new = old._replace(asks=(*old.asks, ask), needs=_distinct([ask], old.needs))
        if not self._narrow(key, new):
            raise ConflictError(new.asks)

    def _narrow(self, key: Key, criterion: Criterion) -> bool:
        """Adopt a stricter criterion, unless nothing matches it."""
        name, extra = key
        needs = list(criterion.needs.values())
        if extra and (project := self._state.criteria.get((name, ""))):
            needs += project.needs.values()
        matches = self._provider.matches(key, needs, criterion.refused)
        if not next(matches(), None):
            return False
        self._state.put(key, criterion._replace(matches=matches))
        return True

    def _pin_first_match(self, key: Key) -> list[Ask]:
        """Returns the causes if no match can be pinned."""
        causes: dict[int, Ask] = {}
        trail_length = len(self._state.trail)
        for candidate in self._state.criteria[key].matches():
            try:
                self._pin(candidate)
                return []
            except ConflictError as conflict:
                self._state.rewind(trail_length)
                self._provider.reject(candidate, conflict.asks)
                causes.update((id(ask), ask) for ask in conflict.asks)
        return list(causes.values())

    def _pin(self, candidate: Candidate) -> None:
        state, key = self._state, candidate.key
        dependencies = self._provider.dependencies(candidate)
        children = {dependency.key for dependency in dependencies}
        settled = [child for child in children & state.criteria.keys() if child not in state.unmet]
        for dependency in dependencies:
            self._add(Ask(dependency, candidate))
        self._children[key] |= children
        state.put(key, state.criteria[key]._replace(pin=candidate))
        for unsettled in [child for child in settled if child in state.unmet]:
            self._withdraw_asks_of(unsettled)
        self._record_step(candidate)

    def _withdraw_asks_of(self, parent: Key) -> None:
        """A pin that has to change no longer has a say."""
        for child in self._children[parent]:
            if old := self._state.criteria.get(child):
                asks = tuple(ask for ask in old.asks if not ask.parent or ask.parent.key != parent)
                self._state.put(child, old._replace(asks=asks, needs=_distinct(asks, {})))

    def _go_back(self, causes: list[Ask], round: int) -> None:
        """Refuse an earlier pin, keeping the refusals that were made since."""
        suspects = {side.key for ask in causes for side in ask if side}
        while culprit := self._back_to_culprit(suspects, round):
            criteria = self._state.criteria
            refusals = [(key, held.refused) for key, held in criteria.items() if held.refused]
            refusals.append((culprit.key, frozenset([culprit.address])))
            self._state.rewind(self._steps[-1].trail_length)
            if all(self._refuse(key, addresses) for key, addresses in refusals):
                self._suspects = suspects
                return
        if not self._leap:
            raise ConflictError(causes)
        self._undo_leap(self._leap)

    def _back_to_culprit(self, suspects: set[Key], round: int) -> Candidate | None:
        """Rewind to just after the latest pin that may be to blame, and take its step away."""
        while len(self._steps) > 1:
            trail_length, pin, _ = self._steps.pop()
            assert pin
            self._state.rewind(trail_length)
            if pin.key not in suspects:
                if not self._may_leap:
                    return pin
                if not self._leap:
                    allowed = int((limits.RESOLVER_ROUNDS - round - 1) * _LEAP_SHARE)
                    self._leap = _Leap(self._state.copy(), list(self._steps), round + allowed)
            if any(dependency.key in suspects for dependency in self._provider.dependencies(pin)):
                return pin
            if not any(held.pin for key, held in self._state.criteria.items() if key != pin.key):
                return pin
        return None

    def _refuse(self, key: Key, addresses: frozenset[str]) -> bool:
        old = self._state.criteria.get(key)
        return not old or self._narrow(key, old._replace(refused=old.refused | addresses))

    def _undo_leap(self, leap: _Leap) -> None:
        self._state, self._steps = leap.state, leap.steps
        trail_length, _, self._suspects = self._steps.pop()
        self._state.rewind(trail_length)
        self._leap, self._may_leap = None, False

    def _reachable(self) -> dict[Key, Criterion]:
        """Leave out what only an abandoned version asked for."""
        criteria = self._state.criteria
        asked_by: dict[int, list[Key]] = collections.defaultdict(list)
        for key, criterion in criteria.items():
            for ask in criterion.asks:
                asked_by[id(ask.parent)].append(key)
        reached, due = {}, asked_by[id(None)]
        while due:
            key = due.pop()
            if key not in reached:
                reached[key] = criteria[key]
                due += asked_by[id(criteria[key].pin)]
        return reached


def _distinct(
    asks: Iterable[Ask], earlier: Mapping[Hashable, Dependency]
) -> dict[Hashable, Dependency]:
    needs = dict(earlier)
    for need, _ in asks:
        is_plain = not (need.exactly or need.requirement.url)
        needs.setdefault(str(need.requirement.specifier) if is_plain else id(need), need)
    return needs
