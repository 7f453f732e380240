"""Takes chosen files through download, hash, unpack, inspect and compile, overlapping the steps."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from wheelhook.environment.installation import Installation
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile
from wheelhook.model.text import counted
from wheelhook.planning.finder import FileId, identity
from wheelhook.planning.imports.reading import certain_imports
from wheelhook.planning.review import Inspected
from wheelhook.planning.verifier import Verifier
from wheelhook.store.threads import Once, Pool, affordable_workers, raise_if_cancelled, usable_cores
from wheelhook.store.wheels import StoredWheel

if TYPE_CHECKING:
    from wheelhook.planning.reader import Reader

# piwheels is a small service, and a Pi's Wi-Fi is no faster for more streams.
_DOWNLOADS = 6
_LARGE_BYTES = 2**20
_INSPECTION_BYTES = 48 * 2**20
# Starting a reader takes about as long as reading this many wheels. A linker starts sooner.
_MANY = 12


#: Gives the wheel that a chosen file is, or that was built from it.
Fetch = Callable[[DistFile], StoredWheel]


class Pipeline:
    """Has the verifier judge many files at once.

    With an `installation`, each wheel is unpacked and compiled as it arrives. Without one, wheels
    are inspected in their archives, with the help of a `Reader` if a core is spare.
    """

    def __init__(self, verifier: Verifier, installation: Installation | None) -> None:
        self._verifier, self._installation = verifier, installation
        self._operation = verifier.finder.operation
        self._downloads = Pool(_DOWNLOADS)
        self._results: Once[FileId, Inspected] = Once()
        # Unpacking is mostly Python, and more threads only slow it. Inspecting is mostly zlib.
        count = 1 if installation else affordable_workers(_INSPECTION_BYTES)
        self._inspections, self._workers = Pool(count), threading.Semaphore(count)
        # One thread, since more would keep the resolver's requests waiting for the interpreter.
        self._early = Pool(1, is_optional=True)
        self._reader: Reader | None = None
        self._new_projects: set[str] = set()
        self._lock = threading.Lock()
        # If the call is online already, a plan for another device has read most of the wheels.
        self._wants_reader = count > 1 and not self._operation.went_online.is_released

    def close(self) -> None:
        for pool in self._downloads, self._inspections, self._early:
            pool.close()
        with self._lock:
            self._wants_reader = False
        if self._reader:
            self._reader.close()

    def count_on(self, file: DistFile) -> None:
        """Note a likely file, and start the reader once there are many new wheels to read."""
        with self._lock, contextlib.suppress(OSError):
            if self._wants_reader and file.is_wheel and not self._operation.store.has(file.sha256):
                self._new_projects.add(file.name)
            if self._wants_reader and len(self._new_projects) >= _MANY:
                from wheelhook.planning.reader import Reader

                self._wants_reader = False
                self._reader = Reader(self._operation.store, self._operation.device)
                self._early.submit(self._reader.wait)

    def start_early(self, listed: JudgedFile, fetch: Fetch) -> None:
        """Begin on a wheel that the resolver will probably choose, if that takes no download."""
        if listed.file.is_wheel and self._operation.store.has(listed.file.sha256):
            self._early.submit(functools.partial(self._prepare, listed, fetch))

    def finished(self, files: Sequence[JudgedFile], fetch: Fetch) -> Iterator[Inspected]:
        """The result for each file, as it is done. The first error is raised."""
        self._operation.reporter.step(f"Fetching {counted(len(files), 'wheel')}", phase="download")
        store = self._operation.store
        remote = [listed for listed in files if not store.has(listed.file.sha256)]
        remote_names = {listed.file.name for listed in remote}
        done: queue.SimpleQueue[JudgedFile] = queue.SimpleQueue()

        # Largest first, so that the longest download isn't left for last.
        for listed in sorted(remote, key=lambda listed: -(listed.file.size or 0)):
            self._start(listed, fetch, done.put)
        cached = [listed for listed in files if listed.file.name not in remote_names]
        links_early = len(cached) >= _MANY and usable_cores() > 1
        for listed in cached:
            result = self._result(listed, fetch)
            if self._installation and links_early and not result.judged.rejected:
                self._installation.link(result.wheel)
            yield result
        for _ in remote:
            yield self._result(done.get(), fetch)

    def _start(
        self, listed: JudgedFile, fetch: Fetch, on_end: Callable[[JudgedFile], object]
    ) -> None:
        """Download it, then queue the rest, so that no connection waits for the processor."""

        def download() -> None:
            with contextlib.suppress(BaseException):
                fetch(listed.file)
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

    def _process(self, listed: JudgedFile, fetch: Fetch) -> Inspected:
        wheel = fetch(listed.file)
        with self._workers, wheel.reading():
            raise_if_cancelled()
            self._operation.reporter.progress(wheel.file.name, "inspect")
            if self._installation:
                self._installation.unpack(wheel)
            elif self._reader:
                self._reader.read(wheel)
            judged = self._verifier.verify(listed, wheel)
            if self._installation and not judged.rejected:
                self._installation.compile(wheel)
            if not judged.rejected:  # the review will need them, and others are still arriving
                certain_imports(wheel, self._operation.device)
        return Inspected(judged, wheel)
