"""Commits a plan: lists the files that come and go, and swaps them in one transaction."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence

from wheelhook.environment.changes import Changes
from wheelhook.environment.history import History, HistoryUpdate, Summary, fingerprint
from wheelhook.environment.installed import Distribution, all_distributions, nameless
from wheelhook.environment.placement import (
    Layout,
    NewFile,
    bytecode_files,
    unpacked_files,
    with_metadata,
    with_request,
)
from wheelhook.environment.transaction import commit
from wheelhook.model.environment import Environment
from wheelhook.model.events import Reporter
from wheelhook.model.plan import Plan
from wheelhook.model.settings import Settings
from wheelhook.model.text import counted
from wheelhook.store.bytecode import Bytecode
from wheelhook.store.cache import Store
from wheelhook.store.disk import flush_file_system
from wheelhook.store.filesets import FileSet
from wheelhook.store.wheels import StoredWheel


class Installation:
    """One change to an environment.

    With `rehash`, every cached file is hashed again. If the change `is_undoable`, the files that it
    replaces are kept in the venv's history.
    """

    def __init__(
        self,
        environment: Environment,
        store: Store,
        settings: Settings,
        reporter: Reporter,
        *,
        rehash: bool = False,
        is_undoable: bool = False,
    ) -> None:
        self._environment, self._layout = environment, Layout(environment)
        self._store, self._settings, self._reporter = store, settings, reporter
        self._rehash, self._is_undoable = rehash, is_undoable

    @functools.cached_property
    def _is_one_disk(self) -> bool:
        cache, site = self._store.root, self._environment.purelib
        return os.stat(cache).st_dev == os.stat(site).st_dev

    def commit(
        self,
        plan: Plan,
        wheels: Mapping[str, StoredWheel],
        bytecode: Mapping[str, Bytecode],
        *,
        originals: Mapping[str, Sequence[StoredWheel]] | None = None,
        stranded: Sequence[Distribution] = (),
    ) -> None:
        """Apply the plan atomically. The caller holds the environment's lock.

        `originals` restore the files that a leaving package had overwritten. The `stranded`
        packages, which were installed for another Python, are removed too.
        """
        # How a package was requested is not worth failing for, where all else is in place.
        has_requests = plan._requests and os.access(self._environment.purelib, os.W_OK)
        if not (plan.packages or plan.removed or has_requests or stranded):
            return
        environment, layout, reporter = self._environment, self._layout, self._reporter
        for wheel in wheels.values():
            wheel.unpacked(rehash=self._rehash)
            self._warn_of_stale_record(wheel)

        reporter.step("Installing", phase="install")
        going = {*plan.removed, *wheels}
        own = [package for package in all_distributions(environment) if not package.inherited]
        leaving = [package for package in [*own, *nameless(environment)] if package.name in going]
        staying = [package for package in own if package.name not in going]
        placed = self._files_of(plan, wheels, bytecode)
        changes = Changes(layout, placed, [*leaving, *stranded], staying, originals or {}, reporter)
        amended = [package for package in staying if package.name in plan._requests]
        for distribution in amended:
            changes.amend(with_request(distribution, plan._requests[distribution.name]))

        history = History(environment)
        is_kept = self._is_undoable and history.is_kept and bool(plan.packages or plan.removed)
        update = HistoryUpdate()
        if is_kept:
            summary = _summary(plan, changes, layout, amended)
            # What is too large to keep is pruned at once, and isn't worth hashing.
            fits = summary.size <= self._settings.history_limit
            update = history.new_entry(summary, layout.base, changes.take_out if fits else ())
        link = self._settings.link_mode == "hardlink" and self._is_one_disk
        commit(changes, layout, reporter, update, link=link)
        if is_kept:
            self._prune(history)
        sources = [wheel.unpacked() for wheel in wheels.values()]
        self._seal([*sources, *(compiled.files for compiled in bytecode.values())])

    def _files_of(
        self, plan: Plan, wheels: Mapping[str, StoredWheel], bytecode: Mapping[str, Bytecode]
    ) -> Iterator[dict[str, NewFile]]:
        """For each package, every file that installing it adds."""
        layout = self._layout
        for package in plan.packages:
            name, wheel = package.name, wheels[package.name]
            files = unpacked_files(wheel, layout)
            compiled = bytecode_files(name, bytecode[name], layout) if name in bytecode else {}
            yield with_metadata(package, wheel, files | compiled, layout)

    def _prune(self, history: History) -> None:
        limit = self._settings.history_limit
        with contextlib.suppress(OSError):  # the change is made, and the next one prunes again
            history.prune(limit)
        if limit and not history.entries():
            message = "this change can't be rolled back: history-limit or the disk is too small"
            self._reporter.warn("history", message)

    def _warn_of_stale_record(self, wheel: StoredWheel) -> None:
        facts = wheel.unpacked().facts
        if count := facts["stale_count"]:
            self._reporter.warn(
                "record",
                f"the RECORD in {wheel.file.filename} is wrong about {counted(count, 'file')}, "
                f"such as {facts['stale'][0]}; the wheel's hash is right, "
                "so a true RECORD is written",
            )

    def _seal(self, cached: Sequence[FileSet]) -> None:
        """Mark cached files as sound and on the disk, so the next install need not hash them."""
        # On the environment's own file system, the commit has just flushed them.
        if not self._is_one_disk and not all(files.sealed for files in cached):
            flush_file_system(self._store.root)
        for files in cached:
            files.seal()


def _summary(
    plan: Plan, changes: Changes, layout: Layout, amended: Sequence[Distribution]
) -> Summary:
    added = {package.name: str(package.version) for package in plan.packages}
    records = {
        file.owner: fingerprint(file.content.decode(errors="surrogateescape"))
        for path, file in changes.files.items()
        if isinstance(file.content, bytes) and path.endswith("/RECORD") and file.owner in added
    }
    return Summary(
        added,
        removed={name: str(version) for name, version in plan.removed.items()},
        fingerprints=records,
        requests={distribution.name: distribution.read("REQUESTED") for distribution in amended},
        amended=sorted(changes.amended),
        size=sum(os.lstat(f"{layout.base}/{path}").st_size for path in changes.take_out),
    )
