"""Finds an installed package's own files again, after another package has overwritten them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from wheelhook.environment.installed import Distribution
from wheelhook.environment.placement import Layout, NewFile, place
from wheelhook.finder.finder import Finder
from wheelhook.finder.verifier import Verifier
from wheelhook.model.errors import WheelhookError
from wheelhook.model.plan import Package
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Request
from wheelhook.model.urls import last_segment
from wheelhook.operation import Operation


class Originals:
    """Looks in the cache, then with `finder`, then in the usual sources."""

    def __init__(self, operation: Operation, layout: Layout, finder: Finder | None) -> None:
        self._operation, self._layout, self._finder = operation, layout, finder

    def of(self, distribution: Distribution, digests: Mapping[str, str]) -> dict[str, NewFile]:
        """As many as can be found of the files with these RECORD digests, by path."""
        found: dict[str, NewFile] = {}
        fetcher = Verifier(Finder(self._operation, sources=[])).fetcher
        for file in self._likely_wheels(distribution):
            with contextlib.suppress(WheelhookError):
                files = place(Package(file), fetcher.wheel(file), None, self._layout)
                found |= {
                    path: files[path]
                    for path, digest in digests.items()
                    if path in files and files[path].hash == digest
                }
            if len(found) == len(digests):
                break
        return found

    def _likely_wheels(self, distribution: Distribution) -> Iterator[DistFile]:
        name = distribution.name
        yield from distribution.cached_wheels(self._operation.store)
        if "archive_info" in (origin := distribution.read_json("direct_url.json")):
            with contextlib.suppress(ValueError, KeyError):
                yield DistFile(last_segment(origin["url"]), origin["url"])
        for finder in filter(None, [self._finder, Finder(self._operation)]):
            with contextlib.suppress(WheelhookError):
                project = finder.project(name, complete=True)
                if distribution.version in project:
                    release = project.release(distribution.version)
                    accepted = finder.judge(release, Request(name, pinned=True)).accepted
                    yield from (one.file for one in accepted if one.file.is_wheel)
