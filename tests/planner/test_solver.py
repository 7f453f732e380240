"""The solver takes resolvelib's steps, and so makes pip's choices, on any graph."""

import random
from types import SimpleNamespace

import pytest
import resolvelib
from packaging.version import Version

from wheelhook.model import limits
from wheelhook.model.requirements import Requirement
from wheelhook.planner.resolver.candidates import Candidate
from wheelhook.planner.resolver.provider import Dependency, Provider, TooLongError, as_dependencies
from wheelhook.planner.resolver.solver import ConflictError, Solver


class RandomProjects(Provider):
    """Projects with cycles, extras and conflicts, and a log of what a search did with them."""

    def __init__(self, seed):
        chance = random.Random(seed)
        names = [f"p{number}" for number in range(chance.randint(3, 12))]

        def some_dependencies(most):
            lines = [
                name
                + chance.choice(["", "", "", "", "[x]", "[x,y]"])
                + chance.choice(["", "", "", ">=2", ">=3", "<4", "<3", "!=3", "==2"])
                for name in chance.sample(names, chance.randint(0, most))
            ]
            return as_dependencies(map(Requirement.parse, lines))

        self.roots = some_dependencies(3)
        self.needs, self.log, self._order = {}, [], {}
        self._steps_left = limits.RESOLVER_ROUNDS
        self.listed = {name: [] for name in names}
        for name in names:
            for number in 4, 3, 2, 1:
                file = SimpleNamespace(url=f"{name}-{number}")
                project = Candidate(name, Version(str(number)), SimpleNamespace(file=file))
                self.listed[name].append(project)
                self.needs[str(project)] = some_dependencies(3)
                for extra in "xy":
                    tie = Dependency(Requirement(name), exactly=project)
                    self.needs[str(project._replace(extra=extra))] = [tie, *some_dependencies(1)]

    def matches(self, key, needs, refused):
        return [
            candidate._replace(extra=key[1])
            for candidate in self.listed[key[0]]
            if candidate.address not in refused
            if all(self.satisfies(need, candidate) for need in needs)
        ].__iter__

    def dependencies(self, candidate):
        self.log.append(str(candidate))
        return self.needs[str(candidate)]

    def reject(self, candidate, asks):
        self.log.append((str(candidate), described(asks)))
        self.take_step()


class Adapter(resolvelib.AbstractProvider, resolvelib.BaseReporter):
    def __init__(self, projects):
        self.projects = projects
        self.is_satisfied_by = lambda requirement, candidate: projects.satisfies(
            requirement, candidate
        )
        self.get_dependencies = projects.dependencies

    def identify(self, requirement_or_candidate):
        return requirement_or_candidate.key

    def get_preference(self, identifier, information, backtrack_causes, **_):
        suspects = {side.key for cause in backtrack_causes for side in cause if side}
        needs = [need for need, _ in information[identifier]]
        return identifier not in suspects, self.projects.preference(identifier, needs)

    def find_matches(self, identifier, requirements, incompatibilities):
        needs = [*requirements[identifier], *requirements.get((identifier[0], ""), ())]
        refused = {candidate.address for candidate in incompatibilities[identifier]}
        return self.projects.matches(identifier, needs, refused)

    def starting_round(self, index):
        self.projects.take_step()

    def rejecting_candidate(self, criterion, candidate):
        self.projects.reject(candidate, criterion.information)


def described(asks):
    return [f"{parent} needs {need.requirement} [{need.extra}]" for need, parent in asks]


def ours(projects):
    try:
        solution = Solver(projects).solve(projects.roots)
    except ConflictError as conflict:
        return described(conflict.asks)
    except TooLongError:
        return None
    return {key: (str(held.pin), described(held.asks)) for key, held in solution.items()}


def theirs(projects):
    adapter = Adapter(projects)
    try:
        pins, _, criteria = resolvelib.Resolver(adapter, adapter).resolve(
            projects.roots, limits.RESOLVER_ROUNDS
        )
    except resolvelib.ResolutionImpossible as conflict:
        return described(conflict.causes)
    except (TooLongError, resolvelib.ResolutionTooDeep):
        return None
    return {key: (str(pin), described(criteria[key].information)) for key, pin in pins.items()}


@pytest.mark.parametrize("rounds", [40, 100])
def test_the_steps_and_the_answer_are_those_of_resolvelib(monkeypatch, rounds):
    monkeypatch.setattr(limits, "RESOLVER_ROUNDS", rounds)
    for seed in range(150):
        first, second = RandomProjects(seed), RandomProjects(seed)
        try:
            expected = theirs(second)
        except RecursionError:  # resolvelib follows a cycle among abandoned projects for ever
            expected = ours(RandomProjects(seed))
        assert ours(first) == expected, seed
        assert first.log == second.log, seed
