"""On graphs with cycles, extras and conflicts, the answer is held against trying every one."""

import itertools
import random

import pytest
from packaging.requirements import Requirement

from wheelhook import NoFitError
from wheelhook.testing import build_wheel

NAMES, VERSIONS = "abcde", ("1", "2", "3")
EXTRAS = ["", "", "", "[x]"]
SPECIFIERS = ["", "", ">=2", ">=3", "<3", "<2", "!=3", "==2"]


class Graph:
    """Projects with random requirements, whose wheels are saved in `folder`."""

    def __init__(self, seed, folder):
        chance = random.Random(seed)

        def some(names, count):
            return [
                name + chance.choice(EXTRAS) + chance.choice(SPECIFIERS)
                for name in chance.sample(names, count)
            ]

        self.asked, self.requires = some(NAMES, 2), {}
        for name, version in itertools.product(NAMES, VERSIONS):
            others = NAMES.replace(name, "")
            always, with_extra = some(others, chance.randint(0, 2)), some(others, 1)
            self.requires[name, version, ""] = list(map(Requirement, always))
            self.requires[name, version, "x"] = list(map(Requirement, with_extra))
            lines = [*always, *(f"{line}; extra == 'x'" for line in with_extra)]
            build_wheel(name, version, requires=lines, headers=["Provides-Extra: x"]).save(folder)

    def needed_of(self, versions):
        """Those of `versions` that are needed, or None if they break a requirement."""
        waiting, seen = list(map(Requirement, self.asked)), set()
        while waiting:
            need = waiting.pop()
            if need.name not in versions or versions[need.name] not in need.specifier:
                return None
            for extra in "", *need.extras:
                if (key := (need.name, versions[need.name], extra)) not in seen:
                    seen.add(key)
                    waiting += self.requires[key]
        return {name: version for name, version, _ in seen}

    def solutions(self):
        choices = itertools.product(VERSIONS, repeat=len(NAMES))
        found = (self.needed_of(dict(zip(NAMES, choice, strict=True))) for choice in choices)
        return [solution for solution in found if solution]


@pytest.mark.parametrize("seed", range(40))
def test_a_solution_is_found_whenever_there_is_one(make_session, seed):
    graph = Graph(seed, "wheels")
    session = make_session(no_index=True, find_links=["wheels"])
    if solutions := graph.solutions():
        plan = session.resolve(graph.asked)
        assert {package.name: str(package.version) for package in plan.packages} in solutions
    else:
        with pytest.raises(NoFitError):
            session.resolve(graph.asked)
