"""Reads the dependencies of a Poetry project, with poetry-core."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.version import Version
from poetry.core.constraints.version import Version as PoetryVersion
from poetry.core.constraints.version import parse_constraint

from wheelhook.model.urls import with_login

if TYPE_CHECKING:
    from poetry.core.packages.dependency import Dependency


class Declared(NamedTuple):
    """One of Poetry's dependencies. `source` is the name of the index that it is pinned to."""

    name: str
    extras: frozenset[str]
    marker: str
    is_optional: bool
    source: str
    allows: Callable[[Version], bool]
    #: As PEP 508 text, without the marker. It raises ValueError if that can't say the same.
    as_text: Callable[[], str]


def declared_in(dependencies: Any, folder: Path) -> Iterator[Declared]:
    """The dependencies in a table of Poetry's, but for Python itself. Raises ValueError."""
    from poetry.core.factory import Factory

    for name, written in dict(dependencies).items():
        if name.lower() == "python":
            continue
        for form in written if isinstance(written, list) else [written]:
            if not isinstance(form, str | dict):
                raise ValueError(f"the version of {name} must be text in quotes")
            yield _declared(Factory.create_dependency(name, form, root_dir=folder.absolute()))


def declared_as(text: str, folder: Path) -> Declared:
    """The same for a PEP 508 requirement."""
    from poetry.core.packages.dependency import Dependency

    return _declared(Dependency.create_from_pep_508(text, relative_to=folder.absolute()))


def _declared(dependency: Dependency) -> Declared:
    return Declared(
        dependency.name,
        frozenset(dependency.extras),
        "" if dependency.marker.is_any() else str(dependency.marker),
        dependency.is_optional(),
        dependency.source_name or "",
        lambda version: dependency.constraint.allows(PoetryVersion.parse(str(version))),
        lambda: _as_text(dependency),
    )


def _as_text(dependency: Dependency) -> str:
    text = dependency.base_pep_508_name
    if "||" not in text:
        return text
    return f"{dependency.complete_name}{_without_alternatives(dependency.constraint)}"


def _without_alternatives(union: Any) -> str:
    """`^1 || ^3` as `>=1,<4,!=2.*`. PEP 440 has no "or", so only whole series can be left out."""
    first, *_, last = union.ranges
    clauses = []
    if first.min:
        clauses.append(f"{'>=' if first.include_min else '>'}{first.min}")
    if last.max:
        clauses.append(f"{'<=' if last.include_max else '<'}{last.max}")
    for below, above in itertools.pairwise(union.ranges):
        if below.include_max or not above.include_min:
            if below.max != above.min or below.include_max or above.include_min:
                raise ValueError(f"`{union}` can't be said without ||")
            clauses.append(f"!={below.max}")
        else:
            clauses += _series_between(Version(str(below.max)), Version(str(above.min)), union)
    return ",".join(clauses)


def _series_between(start: Version, stop: Version, union: object) -> list[str]:
    if start.micro or stop.micro or (start.major != stop.major and (start.minor or stop.minor)):
        raise ValueError(f"`{union}` can't be said without ||")
    if start.major == stop.major:
        return [f"!={start.major}.{minor}.*" for minor in range(start.minor, stop.minor)[:100]]
    return [f"!={major}.*" for major in range(start.major, stop.major)[:100]]


def python_allowed(constraint: str) -> Callable[[Version], bool]:
    parsed = parse_constraint(constraint)
    return lambda version: parsed.allows(PoetryVersion.parse(str(version)))


def index_with_login(name: str, url: str) -> str:
    """An index's URL, with any credentials that Poetry's variables hold for its name."""
    prefix = "POETRY_HTTP_BASIC_" + re.sub(r"\W", "_", name).upper()
    user, password = (os.environ.get(f"{prefix}_{key}", "") for key in ("USERNAME", "PASSWORD"))
    return with_login(url, user, password)
