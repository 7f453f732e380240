"""Finds the Debian package that has a file, in the archives' `Contents`."""

from __future__ import annotations

import functools
import glob
import gzip
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelhook.disk.durable import replacing
from wheelhook.disk.locks import folder_lock
from wheelhook.model.errors import SourceError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.model.systems import STABLE
from wheelhook.systems.apt import Apt
from wheelhook.systems.apt_sources import added_sources, cache_name
from wheelhook.systems.architectures import Architecture

_TARGET = "Acquire::IndexTargets::deb::Contents"
_OPTIONS = (
    f"{_TARGET}::MetaKey=$(COMPONENT)/Contents-$(ARCHITECTURE)",
    f"{_TARGET}::ShortDescription=Contents",
    f"{_TARGET}::Description=$(RELEASE) Contents",
    f"{_TARGET}::KeepCompressed=true",
    f"{_TARGET}::KeepCompressedAs=gz",
    "Acquire::IndexTargets::deb::Packages::DefaultEnabled=false",
)
_USEFUL = re.compile(
    rb"^((?:usr/)?(?:include/\S+|s?bin/[^/\s]+"
    rb"|(?:lib|share)/(?:[^/\s]+/){0,2}[^/\s]+\.(?:pc|so[.\d]*)))[ \t]+(\S+)$",
    re.MULTILINE,
)
# These have the usual files too, for other systems or in place of the usual package.
_UNUSUAL = re.compile(
    r"cross|mingw|android|musl|dietlibc|wine|newlib|klibc|busybox|toybox|^lib(32|64)"
)
_BLOCK_BYTES = 2**22


class Contents:
    """The headers, libraries, .pc files and programs of one release and architecture.

    A mirror may lack the release's list, or have one that its signature doesn't cover. Another
    release's verified list is then used, since such packages seldom change their names.
    """

    def __init__(
        self,
        cache: str,
        release: str,
        architecture: Architecture,
        settings: Settings,
        reporter: Reporter,
    ) -> None:
        self._cache, self._release, self._architecture = cache, release, architecture
        self._settings, self._reporter = settings, reporter

    def package_with(self, patterns: Sequence[str]) -> str | None:
        """The package with a matching path. Earlier patterns win, then short paths and names.

        A pattern is a regular expression for a path below / or /usr. TRIPLET stands for the
        architecture's.
        """
        paths = [pattern.replace("TRIPLET", self._architecture.triplet) for pattern in patterns]
        expressions = [re.compile(rf"(?m)^(?:usr/)?({path}) (\S+)$".encode()) for path in paths]
        found = []
        for block in itertools.chain.from_iterable(map(_blocks, self._indexes)):
            for rank, expression in enumerate(expressions):
                for path, owners in expression.findall(block):
                    for owner in owners.decode().split(","):
                        package = owner.rpartition("/")[2]
                        if not _UNUSUAL.search(package):
                            found.append((rank, path.count(b"/"), len(package), package))
        return min(found)[-1] if found else None

    @functools.cached_property
    def _indexes(self) -> list[str]:
        """Debian's index, and that of the added archives, if they can be had."""
        cache, release, settings = self._cache, self._release, self._settings
        architecture = self._architecture.name
        folder = f"{cache}/{cache_name(release, architecture, ())}/contents"
        releases = dict.fromkeys([release, *STABLE])
        apts = [Apt(f"{folder}/apt", other, architecture, settings) for other in releases]
        indexes = [self._index(folder, apts, "Debian's list")]
        if added := added_sources(release, settings, self._reporter):
            folder = f"{cache}/{cache_name(release, architecture, added)}/contents"
            apt = Apt(f"{folder}/apt", release, architecture, settings, added, has_debian=False)
            indexes.append(self._index(folder, [apt], "the other archives' lists"))
        return [index for index in indexes if index]

    def _index(self, folder: str, apts: Sequence[Apt], title: str) -> str | None:
        """The path of a file with the useful tenth of the first list that there is, or None."""
        path = f"{folder}/index.gz"
        with folder_lock(folder):
            if os.path.exists(path):
                return path
            self._reporter.step(f"Reading {title} of files", is_slow=True)
            failures = []
            for apt in apts:
                try:
                    _write_index(apt, path)
                except SourceError as error:
                    failures.append(error)
                    self._reporter.detail(str(error))
                else:
                    return path
                finally:
                    shutil.rmtree(apt.folder, ignore_errors=True)
        self._reporter.warn("contents", f"missing files can't be looked up: {failures[0]}")
        return None


def _write_index(apt: Apt, path: str) -> None:
    apt.update(_OPTIONS)
    with replacing(Path(path)) as stream, gzip.open(stream, "wb", compresslevel=1) as index:
        for whole in glob.glob(f"{glob.escape(apt.folder)}/lists/*Contents-*.gz"):
            for block in _blocks(whole):
                index.write(b"".join(b"%s %s\n" % line for line in _USEFUL.findall(block)))


def _blocks(path: str) -> Iterator[bytes]:
    """A gzipped file, in pieces of whole lines."""
    with gzip.open(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            yield block + stream.readline()
