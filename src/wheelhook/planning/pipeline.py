"""Takes chosen files through download, hash check and inspection, overlapping the steps."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence

from wheelhook.model import limits
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile
from wheelhook.model.text import counted
from wheelhook.planning.finder import FileId, identity
from wheelhook.planning.imports.reading import certain_imports
from wheelhook.planning.review import Inspected
from wheelhook.planning.verifier import Verifier
from wheelhook.store.disk import require_space
from wheelhook.store.threads import Once, Pool, affordable_workers, raise_if_cancelled
from wheelhook.store.wheels import StoredWheel

# piwheels is a small service, and a Pi's Wi-Fi is no faster for more streams.
DOWNLOADS = 6
_LARGE_BYTES = 2**20
_INSPECTION_BYTES = 48 * 2**20


#: Gives the wheel that a chosen file is, or that was built from it.
Fetch = Callable[[DistFile], StoredWheel]


class Pipeline:
    """Has the verifier judge many files at once.

    If the caller `will_install`, wheels are unpacked in the cache and inspected there, which spares
    reading each archive twice. `on_accepted` hears of each that passes, while others are arriving.
    A caller that needs no wheel's bytes `may_skim`, so that the largest aren't downloaded.
    """

    def __init__(
        self,
        verifier: Verifier,
        will_install: bool,
        on_accepted: Callable[[StoredWheel], object] | None,
        may_skim: bool = False,
    ) -> None:
        self._operation, self._verifier = verifier.operation, verifier
        self._will_install, self._on_accepted = will_install, on_accepted
        self._may_skim = may_skim
        self._downloads = Pool(DOWNLOADS)
        self._results: Once[FileId, Inspected] = Once()
        # Unpacking is mostly Python, and more threads only slow it. Inspecting is mostly zlib.
        count = 1 if will_install else affordable_workers(_INSPECTION_BYTES)
        self._inspections, self._workers = Pool(count), threading.Semaphore(count)
        # One thread, since more would keep the resolver's requests waiting for the interpreter.
        self._early = Pool(1, is_optional=True)

    def close(self) -> None:
        for pool in self._downloads, self._inspections, self._early:
            pool.close()

    def start_early(self, listed: JudgedFile, fetch: Fetch) -> None:
        """Begin on a wheel that the resolver will probably choose, if that takes no download."""
        if listed.file.is_wheel and self._operation.store.has(listed.file.sha256):
            self._early.submit(functools.partial(self._prepare, listed, fetch))

    def finished(self, files: Sequence[JudgedFile], fetch: Fetch) -> Iterator[Inspected]:
        """The result for each file, as it is done. The first error is raised."""
        store, reporter = self._operation.store, self._operation.reporter
        if files:
            reporter.step(f"Fetching {counted(len(files), 'wheel')}", phase="download")
        remote = [listed for listed in files if not store.has(listed.file.sha256)]
        # A wheel unpacks to at least its own size. Each one's true size is checked in its turn.
        sizes = [listed.file.size or 0 for listed in remote]
        size = sum(size for size in sizes if size <= limits.INSPECTED_BYTES or not self._may_skim)
        size *= 2 if self._will_install else 1
        if size and os.path.isdir(store.root):
            require_space(store.root, size, counted(len(remote), "download"))
        remote_names = {listed.file.name for listed in remote}
        done: queue.SimpleQueue[JudgedFile] = queue.SimpleQueue()
        # Largest first, so that the longest download isn't left for last.
        for listed in sorted(remote, key=lambda listed: -(listed.file.size or 0)):
            self._start(listed, fetch, done.put)
        for listed in files:
            if listed.file.name not in remote_names:
                yield self._result(listed, fetch)
        for _ in remote:
            yield self._result(done.get(), fetch)

    def _start(
        self, listed: JudgedFile, fetch: Fetch, on_end: Callable[[JudgedFile], object]
    ) -> None:
        """Download it, then queue the rest, so that no connection waits for the processor."""

        def download() -> None:
            with contextlib.suppress(BaseException):
                self._wheel(listed, fetch)
            # A large one is mostly zlib, which runs beside the rest, and mustn't be left for last.
            self._inspections.submit(inspect, is_urgent=(listed.file.size or 0) > _LARGE_BYTES)

        def inspect() -> None:
            self._prepare(listed, fetch)
            on_end(listed)

        self._downloads.submit(download)

    def _prepare(self, listed: JudgedFile, fetch: Fetch) -> None:
        # Whoever needs the result will meet any error again.
        with contextlib.suppress(BaseException):
            self._result(listed, fetch)

    def _result(self, listed: JudgedFile, fetch: Fetch) -> Inspected:
        return self._results.get(identity(listed.file), lambda: self._process(listed, fetch))

    def _wheel(self, listed: JudgedFile, fetch: Fetch) -> StoredWheel:
        skimmed = self._verifier.skim(listed) if self._may_skim else None
        return skimmed or fetch(listed.file)

    def _process(self, listed: JudgedFile, fetch: Fetch) -> Inspected:
        operation, wheel = self._operation, self._wheel(listed, fetch)
        with self._workers, wheel.reading():
            raise_if_cancelled()
            operation.reporter.progress(wheel.file.name, "inspect")
            if self._will_install:
                wheel.unpacked(rehash=operation.policy.checks_hashes)
            judged = self._verifier.verify(listed, wheel)
            if not judged.rejected:
                if self._on_accepted:
                    self._on_accepted(wheel)
                # The review will need them, and other wheels are still arriving.
                certain_imports(wheel, operation.device)
        return Inspected(judged, wheel)
