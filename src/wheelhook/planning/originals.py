"""Finds an installed package's wheel again, after another package has overwritten its files."""

import contextlib
from collections.abc import Collection, Iterable, Iterator

from wheelhook.environment.damage import overwritten_files
from wheelhook.environment.graph import PackageGraph
from wheelhook.environment.installed import Distribution
from wheelhook.model.errors import WheelhookError
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Request
from wheelhook.model.urls import last_segment
from wheelhook.planning.finder import Finder
from wheelhook.planning.operation import Operation
from wheelhook.planning.verifier import Verifier
from wheelhook.store.wheels import StoredWheel


def original_wheels(
    operation: Operation,
    finder: Finder | None,
    installed: PackageGraph,
    removed: Collection[str],
    coming: Iterable[StoredWheel] = (),
) -> dict[str, list[StoredWheel]]:
    """By package that stays, the wheels that can restore what the `removed` ones overwrote.

    `finder` is asked before the usual sources, since it may be a lock's.
    """
    own = [installed.packages[name] for name in installed.own]
    leaving = [package for package in own if package.name in removed]
    staying = [package for package in own if package.name not in removed]
    replaced = (member for wheel in coming for member in wheel.members)
    return {
        package.name: list(_wheels_with(operation, finder, package, hashes))
        for package, hashes in overwritten_files(staying, leaving, replaced).items()
    }


def _wheels_with(
    operation: Operation, finder: Finder | None, package: Distribution, hashes: set[str]
) -> Iterator[StoredWheel]:
    """The package's likely wheels, until between them they have files with all these hashes."""
    fetcher = Verifier(operation, Finder(operation, sources=[])).fetcher
    for file in _likely_wheels(operation, finder, package):
        with contextlib.suppress(WheelhookError):
            wheel = fetcher.wheel(file)
            hashes -= {f"sha256={digest}" for _, digest, _, _ in wheel.unpacked(rehash=True).rows}
            yield wheel
        if not hashes:
            return


def _likely_wheels(
    operation: Operation, first: Finder | None, distribution: Distribution
) -> Iterator[DistFile]:
    """The package's wheel in the cache, at its URL, from the `first` finder and from the usual."""
    name, origin = distribution.name, distribution.read_json("direct_url.json")
    yield from distribution.cached_wheels(operation.store)
    if "archive_info" in origin:
        with contextlib.suppress(ValueError, KeyError):
            yield DistFile(last_segment(origin["url"]), origin["url"])
    for finder in filter(None, [first, Finder(operation)]):
        with contextlib.suppress(WheelhookError):
            project = finder.project(name, complete=True)
            if distribution.version in project:
                release = project.release(distribution.version)
                accepted = finder.judge(release, Request(name, pinned=True)).accepted
                yield from (judged.file for judged in accepted if judged.file.is_wheel)
