"""Compiles each cached tree once per Python, in that Python, while other work goes on."""

import collections
import contextlib
import json
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, run
from typing import NamedTuple

from wheelhook.model.errors import InstallError
from wheelhook.store import filesets
from wheelhook.store.cache import Store
from wheelhook.store.filesets import FileSet
from wheelhook.store.threads import (
    affordable_workers,
    map_in_threads,
    raise_if_cancelled,
    start_thread,
)
from wheelhook.store.wheels import StoredWheel

_WORKER_BYTES = 60 * 2**20
_BATCH_BYTES = 2**18
# Not `test` or `testing`, which are often API, as in Django and numpy.
_TESTS = "/tests/"


class Bytecode(NamedTuple):
    """A wheel's bytecode in the cache: `files`, under the folder `tree`."""

    tree: str
    files: FileSet


class _Batch(NamedTuple):
    """Source files for one worker to compile. Their bytecode's rows are added to `result`."""

    wheel: StoredWheel
    paths: list[str]
    result: Bytecode


class Compiler:
    """Compiles wheels in the background, in worker processes of `python`.

    `flavour` names the kind of bytecode that this Python writes.

    Bytecode that `is_portable` is checked against its source's hash, not its time, so it survives
    any copying. That costs a little at each import. Applications don't import a package's own
    `tests` folders, so those are compiled only `with_tests`.
    """

    def __init__(
        self,
        store: Store,
        python: Path,
        flavour: str,
        *,
        rehash: bool,
        is_portable: bool,
        with_tests: bool,
    ) -> None:
        self._store, self._python, self._rehash = store, python, rehash
        self._flavour, self._is_portable = flavour, is_portable
        self._with_tests = with_tests
        self._batches: queue.SimpleQueue[_Batch | None] = queue.SimpleQueue()
        self._ended: queue.SimpleQueue[_Batch] = queue.SimpleQueue()
        #: How many sources each project has to compile.
        self._totals: collections.Counter[str] = collections.Counter()
        self._threads: list[threading.Thread] = []
        self._compiled: dict[str, Bytecode] = {}
        self._new: list[FileSet] = []
        self._failed: set[str] = set()
        self._cancelled = self._is_stopped = False
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return not self._batches.empty()

    def start(self, wheel: StoredWheel) -> None:
        """Queue the wheel's sources, unless its bytecode is already cached."""
        with self._lock:
            if wheel.entry not in self._compiled and not self._is_stopped:
                self._start(wheel)

    def _start(self, wheel: StoredWheel) -> None:
        sources = wheel.unpacked()
        if self._is_portable:
            tree = f"{wheel.entry}/portable-{self._flavour}"
            manifest = f"{tree}-files"
        else:
            tree, manifest = wheel.tree, f"{wheel.entry}/bytecode-{self._flavour}"
        modules = sources.modules
        if not self._with_tests and any(_TESTS in path for path in modules):
            modules = {path: size for path, size in modules.items() if _TESTS not in path}
            manifest += "-no-tests"
        cached = filesets.load_intact(manifest, tree, rehash=self._rehash)
        if cached and cached.mtime == sources.mtime:
            self._compiled[wheel.entry] = Bytecode(tree, cached)
            return
        filesets.discard(manifest)
        self._store.grew(wheel.entry)
        result = Bytecode(tree, FileSet(manifest, sources.mtime, [], {}))
        self._compiled[wheel.entry] = result
        self._new.append(result.files)
        for paths in _in_batches(modules):
            self._submit(_Batch(wheel, paths, result))

    def _submit(self, batch: _Batch) -> None:
        if not self._threads:
            count = affordable_workers(_WORKER_BYTES)
            started = [start_thread(self._drive_worker) for _ in range(count)]
            self._threads = list(filter(None, started))
        self._totals[batch.wheel.file.name] += len(batch.paths)
        self._batches.put(batch)

    def _drive_worker(self) -> None:
        """Feed batches to a worker process until the queue gives None."""
        command = _worker_command(self._python)
        batch = self._batches.get()
        while batch and not self._cancelled:
            with (
                contextlib.suppress(OSError, ValueError, MemoryError),
                Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as worker,
            ):
                assert worker.stdin and worker.stdout
                while batch and not self._cancelled:
                    output, files = batch.result
                    request = json.dumps([batch.wheel.tree, output, files.mtime, batch.paths])
                    worker.stdin.write(request.encode() + b"\n")
                    worker.stdin.flush()
                    files.rows.extend(json.loads(worker.stdout.readline()))
                    self._ended.put(batch)
                    batch = self._batches.get()
            if batch:  # it died, of a full disk or too little memory; the next batch gets a new one
                self._failed.add(batch.result.files.manifest)
                self._ended.put(batch)
                batch = self._batches.get()

    def finish(self, on_progress: Callable[[str, int, int], object]) -> dict[str, Bytecode]:
        """Wait for the workers. Returns the bytecode that could be compiled, by cache entry.

        `on_progress` gets a project, and how many of how many of its sources are done.
        """
        self._stop()
        if not self._threads:  # none could start
            self._batches.put(None)
            self._drive_worker()
        left = self._totals.copy()
        due = left.total()
        while due:
            raise_if_cancelled()
            wheel, paths, _ = self._ended.get()
            name = wheel.file.name
            left[name] -= len(paths)
            due -= len(paths)
            on_progress(name, self._totals[name] - left[name], self._totals[name])
        for files in self._new:
            if files.manifest not in self._failed:
                files.rows.sort()
                files.save()
        return {
            entry: bytecode
            for entry, bytecode in self._compiled.items()
            if bytecode.files.manifest not in self._failed
        }

    def close(self) -> None:
        """Drop the batches that haven't started, and end the workers."""
        self._cancelled = True
        self._stop()
        while self._threads:
            self._threads.pop().join()

    def _stop(self) -> None:
        with self._lock:
            self._is_stopped = True
        for _ in self._threads:
            self._batches.put(None)


def _worker_command(python: Path) -> list[str]:
    script = Path(__file__).with_name("compile_script.py").read_text()
    return [str(python), "-I", "-S", "-B", "-W", "ignore", "-c", script]


def compile_reproducibly(
    files: Mapping[str, bytes], python: Path, store: Store
) -> dict[str, bytes]:
    """The portable bytecode of those files that are modules, by path.

    What a process has compiled before affects its output, so each batch gets a new one.
    """
    modules = {f"lib/{name}": len(files[name]) for name in sorted(files) if name.endswith(".py")}
    with store.scratch() as folder:

        def compile_batch(paths: tuple[str, ...]) -> list[str]:
            for path in paths:
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(files[path.removeprefix("lib/")])
            request = json.dumps([folder, f"{folder}/out", 0, paths]).encode()
            done = run(_worker_command(python), input=request, capture_output=True)
            if done.returncode:
                cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise InstallError(f"{python} failed to write bytecode: {cause}. Try again.")
            return [row[0] for row in json.loads(done.stdout)]

        batches = list(map(tuple, _in_batches(modules)))
        written = map_in_threads(compile_batch, batches, affordable_workers(_WORKER_BYTES))
        return {
            path.removeprefix("lib/"): Path(folder, "out", path).read_bytes()
            for paths in written
            for path in paths
        }


def _in_batches(modules: Mapping[str, int]) -> Iterator[list[str]]:
    """The sources' paths, in lists of about equal weight."""
    paths: list[str] = []
    weight = 0
    for path, size in modules.items():
        paths.append(path)
        weight += size
        if weight >= _BATCH_BYTES:
            yield paths
            paths, weight = [], 0
    if paths:
        yield paths
