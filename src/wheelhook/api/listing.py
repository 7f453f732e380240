"""`list`, `why` and `show`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelhook.environment import recovery as locking
from wheelhook.environment.graph import PackageGraph
from wheelhook.environment.installed import distributions
from wheelhook.model.environment import Environment
from wheelhook.model.names import normalise
from wheelhook.model.reports import Details, Installed, Why
from wheelhook.model.requirements import Request
from wheelhook.model.text import one_line
from wheelhook.model.verdict import Effect, having
from wheelhook.planning.finder import Finder
from wheelhook.planning.operation import Operation
from wheelhook.planning.verifier import Verifier
from wheelhook.store.threads import map_in_threads

_LOOKUPS = 8


def list_packages(
    operation: Operation, environment: Environment, *, outdated: bool
) -> tuple[Installed, ...]:
    """The packages by name. With `outdated`, only those of its own that have a newer version."""
    graph = _graph(operation, environment)
    packages = [_described(graph, name) for name in sorted(graph.packages)]
    if not outdated:
        return tuple(packages)
    # The OS looks after its own, and no index has what came from a path or URL.
    due = [package for package in packages if not package.inherited]
    due = [package for package in due if not graph.packages[package.name].is_direct]
    operation = operation.keeping(graph.homes)
    return tuple(package for package in _with_latest(operation, due) if package.latest)


def _with_latest(operation: Operation, packages: list[Installed]) -> list[Installed]:
    """The packages, each with the newer versions that the device could have."""
    verifier = Verifier(operation, Finder(operation))

    def look_up(package: Installed) -> Installed:
        newer = Request(package.name, SpecifierSet(f">{package.version.public}"))
        source: Version | None = None
        for choice in verifier.finder.choices(newer, with_source=True):
            file = choice.file
            if having(choice.verdicts, Effect.LAST_RESORT):
                continue
            # Only a wheel that is at hand is inspected.
            is_at_hand = file.is_wheel and operation.store.has(file.sha256)
            if not file.is_wheel:
                source = source or file.version
            elif not (is_at_hand and verifier.verify(choice).rejected):
                return replace(package, latest=file.version, latest_source=source)
        return replace(package, latest=source, needs_build=source is not None)

    return map_in_threads(look_up, packages, _LOOKUPS)


def why(operation: Operation, environment: Environment, name: str) -> Why:
    """The shortest chain of requirements to a package, from each one that it is there for."""
    graph, name = _graph(operation, environment), normalise(name)
    graph.require_installed(name)
    ways: dict[str, tuple[str, ...]] = {name: ()}
    waiting = [name]
    for reached in waiting:
        for parent in graph.required_by[reached]:
            if parent not in ways:
                ways[parent] = (str(graph.requires[parent][reached]), *ways[reached])
                waiting.append(parent)
    ends = [end for end in ways if end in graph.requested or not graph.required_by[end]]
    chains = tuple((end, *ways[end]) for end in sorted(ends) if end != name)
    reasons = [
        f"{parent} {reason}"
        for parent in graph.required_by[name]
        for line, reason in graph.packages[parent].added.items()
        if line == str(graph.requires[parent][name])
    ]
    return Why(_described(graph, name), chains, tuple(map(one_line, reasons)))


def show(operation: Operation, environment: Environment, name: str) -> Details:
    graph, name = _graph(operation, environment), normalise(name)
    graph.require_installed(name)
    distribution = graph.packages[name]
    metadata, paths = distribution.metadata, [file.path for file in distribution.files or ()]
    links = [line.partition(",") for line in metadata.get_all("Project-URL")]
    homes = [url for label, _, url in links if normalise(label) in ("homepage", "home-page")]
    # Some projects put the licence's whole text there.
    licence = metadata.get("License-Expression") or metadata.get("License") or ""
    scripts = os.path.realpath(environment.scripts)
    commands = [os.path.basename(path) for path in paths if os.path.dirname(path) == scripts]
    return Details(
        _described(graph, name),
        summary=one_line(metadata.get("Summary") or ""),
        home_page=one_line(metadata.get("Home-page") or "".join(homes[:1])),
        license=one_line(licence.strip().partition("\n")[0]),
        location=Path(distribution.site),
        wheel=one_line(str(distribution.receipt.get("filename", ""))),
        apt=distribution.apt,
        commands=tuple(sorted(commands)),
        files=tuple(sorted(map(distribution.relative, paths))),
    )


def _graph(operation: Operation, environment: Environment) -> PackageGraph:
    if not environment.purelib.is_dir():
        return operation.graph({})
    with locking.locked(environment, operation.reporter):
        return operation.graph(distributions(environment))


def _described(graph: PackageGraph, name: str) -> Installed:
    distribution = graph.packages[name]
    origin, request = distribution.origin, distribution.request
    return Installed(
        name,
        distribution.version,
        requested=distribution.is_requested,
        inherited=distribution.inherited,
        requires=tuple(sorted(graph.requires[name])),
        required_by=tuple(graph.required_by[name]),
        asked=str(request.on(name)) if request and not distribution.inherited else None,
        url=origin.url if origin else None,
        editable=bool(origin and origin.editable),
    )
