"""Finds an installed package's own files again, after another package has overwritten them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from wheelhook.environment.installed import Distribution
from wheelhook.environment.placement import Layout, NewFile, unpacked_files
from wheelhook.model.errors import WheelhookError
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Request
from wheelhook.model.urls import last_segment
from wheelhook.planning.finder import Finder
from wheelhook.planning.operation import Operation
from wheelhook.planning.verifier import Verifier


def original_files(
    operation: Operation,
    layout: Layout,
    finder: Finder | None,
    distribution: Distribution,
    hashes: Mapping[str, str],
) -> dict[str, NewFile]:
    """As many as can be found of the package's files with these hashes, by path."""
    found: dict[str, NewFile] = {}
    fetcher = Verifier(Finder(operation, sources=[])).fetcher
    for wheel in _likely_wheels(operation, finder, distribution):
        with contextlib.suppress(WheelhookError):
            stored = fetcher.wheel(wheel)
            stored.unpacked(rehash=True)
            files = unpacked_files(stored, layout)
            found |= {path: file for path, file in files.items() if hashes.get(path) == file.hash}
        if len(found) == len(hashes):
            break
    return found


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
