"""`list`, `why` and `show`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelhook.environment import recovery as locking
from wheelhook.environment.installed import Distribution, distributions
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise
from wheelhook.model.reports import Details, Installed, Why
from wheelhook.model.requirements import Request
from wheelhook.model.text import did_you_mean, one_line
from wheelhook.model.verdict import Effect, having
from wheelhook.planning.inventory import Inventory
from wheelhook.planning.operation import Operation
from wheelhook.store.threads import map_in_threads

_LOOKUPS = 8


def list_packages(
    operation: Operation, environment: Environment, *, outdated: bool
) -> tuple[Installed, ...]:
    """The packages by name. With `outdated`, only those of its own that have a newer version."""
    inventory = _inventory(operation, environment)
    packages = [_described(inventory, name) for name in sorted(inventory.installed)]
    if not outdated:
        return tuple(packages)
    # apt looks after the system's, and no index has what came from a path or URL.
    due = [package for package in packages if not (package.inherited or package.url)]
    return tuple(package for package in with_latest(operation, due) if package.latest)


def with_latest(operation: Operation, packages: list[Installed]) -> list[Installed]:
    """The packages, each with the newer versions that the device could have."""
    from wheelhook.planning.finder import Finder
    from wheelhook.planning.verifier import Verifier

    verifier = Verifier(Finder(operation))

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
    inventory, name = _inventory(operation, environment), normalise(name)
    require_installed(name, inventory.installed)
    ways: dict[str, tuple[str, ...]] = {name: ()}
    waiting = [name]
    for reached in waiting:
        for parent in inventory.required_by[reached]:
            if parent not in ways:
                ways[parent] = (str(inventory.requires[parent][reached]), *ways[reached])
                waiting.append(parent)
    ends = [end for end in ways if end in inventory.requested or not inventory.required_by[end]]
    chains = tuple((end, *ways[end]) for end in sorted(ends) if end != name)
    reasons = [
        f"{parent} {reason}"
        for parent in inventory.required_by[name]
        for line, reason in inventory.installed[parent].added.items()
        if line == str(inventory.requires[parent][name])
    ]
    return Why(_described(inventory, name), chains, tuple(map(one_line, reasons)))


def show(operation: Operation, environment: Environment, name: str) -> Details:
    inventory, name = _inventory(operation, environment), normalise(name)
    require_installed(name, inventory.installed)
    distribution = inventory.installed[name]
    metadata, paths = distribution.metadata, [file.path for file in distribution.files or ()]
    links = [line.partition(",") for line in metadata.get_all("Project-URL")]
    homes = [url for label, _, url in links if normalise(label) in ("homepage", "home-page")]
    # Some projects put the licence's whole text there.
    licence = metadata.get("License-Expression") or metadata.get("License") or ""
    scripts = os.path.realpath(environment.scripts)
    commands = [os.path.basename(path) for path in paths if os.path.dirname(path) == scripts]
    return Details(
        _described(inventory, name),
        summary=one_line(metadata.get("Summary") or ""),
        home_page=one_line(metadata.get("Home-page") or "".join(homes[:1])),
        license=one_line(licence.strip().partition("\n")[0]),
        location=Path(distribution.site),
        wheel=one_line(str(distribution.receipt.get("filename", ""))),
        apt=distribution.apt,
        commands=tuple(sorted(commands)),
        files=tuple(sorted(os.path.relpath(path, distribution.site) for path in paths)),
    )


def require_installed(name: str, installed: Mapping[str, Distribution]) -> None:
    if name not in installed:
        hint = did_you_mean(name, list(installed)) or " `wheelhook list` shows what is."
        raise InputError(f"{name} is not installed.{hint}")


def _inventory(operation: Operation, environment: Environment) -> Inventory:
    if not environment.purelib.is_dir():
        return Inventory(operation, {})
    with locking.locked(environment, operation.reporter):
        return Inventory(operation, distributions(environment))


def _described(inventory: Inventory, name: str) -> Installed:
    distribution = inventory.installed[name]
    origin, request = distribution.origin, distribution.request
    return Installed(
        name,
        distribution.version,
        requested=distribution.is_requested,
        inherited=distribution.inherited,
        requires=tuple(sorted(inventory.requires[name])),
        required_by=tuple(inventory.required_by[name]),
        asked=str(request.on(name)) if request and not distribution.inherited else None,
        url=origin.url if origin else None,
        editable=bool(origin and origin.editable),
    )
