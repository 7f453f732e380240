"""Explains why a resolve has no solution."""

from collections.abc import Mapping, Sequence

from wheelhook.model.containers import grouped_by
from wheelhook.model.errors import Blocker, NoFitError
from wheelhook.model.explanation import refusal
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import refused
from wheelhook.planning.reasons import no_fit
from wheelhook.planning.resolver.candidates import Candidate, Candidates

#: A requirement that could not be met, and who has it; None is the user.
Unmet = tuple[Requirement, Candidate | None]
_MOST_LINES = 8
_MOST_LINKS = 7


def impossible(
    causes: Sequence[Unmet], candidates: Candidates, first_parents: Mapping[str, Candidate]
) -> NoFitError:
    """The first requirement that nothing satisfies even alone, else the conflict."""
    by_name = grouped_by(lambda cause: cause[0].name, causes)
    for group in by_name.values():
        for requirement, parent in group:
            chain = _chain(parent, first_parents)
            if error := _unsatisfiable(requirement, candidates, chain, _parents(group)):
                return error
    return _conflict(by_name, candidates)


def _unsatisfiable(
    requirement: Requirement, candidates: Candidates, chain: list[str], parents: Sequence[str]
) -> NoFitError | None:
    name, finder = requirement.name, candidates.finder
    if next(candidates.usable(name, [requirement], ""), None):
        return None
    named = next((line for line in [requirement, *candidates.users(name)] if line.url), None)
    file = candidates.artifacts.direct(named).file if named else candidates.goal.files.get(name)
    if not file:
        if _clashes(requirement, candidates):
            return None
        return no_fit(finder, candidates.request(name, [requirement]), chain, parents)
    if not (rejections := finder.judge_alone(file).rejected):
        return None
    headline = f"{file.filename} {refusal(rejections, finder.device)}"
    advice = ["Name another file, or ask for the project by name."]
    if plan := candidates.goal.saved_plan:
        advice, parents = [], next(each.required_by for each in plan.packages if each.name == name)
    message = "\n".join([headline, *chain, *advice])
    return refused(message, file.name, file.version, rejections, parents)


def _parents(group: Sequence[Unmet]) -> tuple[str, ...]:
    """The other packages that have these requirements. An extra requires its own project."""
    names = {parent.name for line, parent in group if parent and parent.name != line.name}
    return tuple(sorted(names))


def _clashes(requirement: Requirement, candidates: Candidates) -> bool:
    """Whether it and the user's requirements each match some version, but none together."""
    versions = candidates.finder.project(requirement.name, complete=True).versions
    requirements = [requirement, *candidates.users(requirement.name)]
    matches = [set(filter(line.allows, versions)) for line in requirements]
    return all(matches) and not set.intersection(*matches)


def _chain(parent: Candidate | None, first_parents: Mapping[str, Candidate]) -> list[str]:
    chain: list[Candidate] = []
    while parent and parent not in chain:
        chain.append(parent)
        parent = first_parents.get(parent.name)
    links = list(map(str, chain))
    if len(links) > _MOST_LINKS:
        ends = _MOST_LINKS // 2
        links[ends:-ends] = [f"a chain of {len(links) - 2 * ends:,} more"]
    return [f"  required by {', which is required by '.join(links)}"] if links else []


def _conflict(by_name: Mapping[str, list[Unmet]], candidates: Candidates) -> NoFitError:
    lines = []
    for name, group in by_name.items():
        for user in candidates.users(name):
            role = "you constrain it to" if user in candidates.constraints else "you require"
            lines.append(f"{role} {user}" + (f" ({user.origin})" if user.origin else ""))
        lines += _askers(group)
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
    names = ", ".join(list(by_name)[:4])
    cause = f"the requirements on {names} conflict: no version that fits satisfies them all"
    advice = "Loosen one of them, or drop a package that asks for it."
    blockers = [Blocker(name, None, _parents(group), "conflict") for name, group in by_name.items()]
    return NoFitError(
        "\n".join([cause, *(f"  {line}" for line in lines), advice]), blockers=blockers
    )


def _askers(group: Sequence[Unmet]) -> list[str]:
    """A line for each package and requirement, with its versions summed up."""
    versions: dict[tuple[str, str], dict[str, None]] = {}
    for requirement, parent in group:
        if parent:
            versions.setdefault((parent.name, str(requirement)), {})[str(parent)] = None
    lines = []
    for (_, text), (newest, *older) in versions.items():
        verb = f"and {len(older)} older require" if older else "requires"
        lines.append(f"{newest} {verb} {text}")
    return lines
