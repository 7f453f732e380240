"""Carries out a plan: unpack and compile in the cache, then one transaction."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from wheelhook.environment.bytecode import BytecodeSupply
from wheelhook.environment.changes import Changes
from wheelhook.environment.history import History, HistoryUpdate, Summary, fingerprint
from wheelhook.environment.installed import Distribution, all_distributions, nameless
from wheelhook.environment.linker import Linker
from wheelhook.environment.originals import original_files
from wheelhook.environment.placement import (
    Layout,
    NewFile,
    bytecode_files,
    unpacked_files,
    with_metadata,
    with_request,
)
from wheelhook.environment.transaction import commit, takes_links
from wheelhook.model.environment import Environment
from wheelhook.model.plan import Plan
from wheelhook.model.text import counted
from wheelhook.planning.finder import Finder
from wheelhook.planning.operation import Operation
from wheelhook.store.bytecode import Bytecode
from wheelhook.store.disk import flush_file_system
from wheelhook.store.filesets import FileSet
from wheelhook.store.wheels import StoredWheel


class Installation:
    """One change to an environment. Wheels may be handed to it while the plan is still forming.

    Every cached file is hashed again if the policy checks hashes. If the change
    `is_undoable`, the files that it replaces are kept in the venv's history.
    """

    def __init__(
        self,
        operation: Operation,
        environment: Environment,
        bytecode: BytecodeSupply | None = None,
        *,
        is_undoable: bool = False,
    ) -> None:
        self._operation, self._environment = operation, environment
        self._is_undoable = is_undoable
        #: Where to look first for the wheel of an installed package, such as in a lock.
        self.finder: Finder | None = None
        self._bytecode = bytecode
        self._layout = Layout(environment)
        self._linker = Linker(self._layout.folders["purelib"])
        #: The files of each wheel that the linker was given.
        self._placed: dict[StoredWheel, dict[str, NewFile]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._linker.close()
        if self._bytecode:
            self._bytecode.cancel()

    def unpack(self, wheel: StoredWheel) -> None:
        wheel.unpacked(rehash=self._operation.policy.checks_hashes)

    def compile(self, wheel: StoredWheel) -> None:
        """Start compiling the wheel, so that it overlaps with the other downloads."""
        if self._bytecode:
            self._bytecode.start(wheel)

    def link(self, wheel: StoredWheel) -> None:
        """Start linking the wheel's files, so that it overlaps with the checks on the others."""
        if self._may_link and wheel not in self._placed:
            self._placed[wheel] = unpacked_files(wheel, self._layout)
            self._linker.add(self._placed[wheel])

    @functools.cached_property
    def _is_one_disk(self) -> bool:
        cache, site = self._operation.store.root, self._environment.purelib
        return os.stat(cache).st_dev == os.stat(site).st_dev

    @functools.cached_property
    def _may_link(self) -> bool:
        is_wanted = self._operation.settings.link_mode == "hardlink"
        return is_wanted and self._is_one_disk and takes_links(self._environment)

    def commit(
        self, plan: Plan, wheels: Mapping[str, StoredWheel], stranded: Sequence[Distribution] = ()
    ) -> None:
        """Apply the plan atomically. The caller holds the environment's lock.

        The `stranded` packages, which were installed for another Python, are removed too.
        """
        if not (plan.packages or plan.removed or plan._requests or stranded):
            return
        operation, environment, layout = self._operation, self._environment, self._layout
        for wheel in wheels.values():
            self.unpack(wheel)
            self.compile(wheel)
            self._warn_of_stale_record(wheel)
        bytecode = self._bytecode.finish(wheels) if self._bytecode else {}

        operation.reporter.step("Installing", phase="install")
        going = {*plan.removed, *wheels}
        own = [package for package in all_distributions(environment) if not package.inherited]
        leaving = [package for package in [*own, *nameless(environment)] if package.name in going]
        staying = [package for package in own if package.name not in going]
        placed = self._files_of(plan, wheels, bytecode)
        originals = functools.partial(original_files, operation, layout, self.finder)
        changes = Changes(
            layout, placed, [*leaving, *stranded], staying, originals, operation.reporter
        )
        amended = [package for package in staying if package.name in plan._requests]
        for distribution in amended:
            changes.amend(with_request(distribution, plan._requests[distribution.name]))

        history = History(environment)
        is_kept = self._is_undoable and history.is_kept and bool(plan.packages or plan.removed)
        update = HistoryUpdate()
        if is_kept:
            summary = _summary(plan, changes, layout, amended)
            # What is too large to keep is pruned at once, and isn't worth hashing.
            fits = summary.size <= operation.settings.history_limit
            update = history.new_entry(summary, layout.base, changes.take_out if fits else ())
        commit(
            changes, layout, operation.reporter, update, link=self._may_link, linker=self._linker
        )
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
            files = self._placed.pop(wheel, None) or unpacked_files(wheel, layout)
            compiled = bytecode_files(name, bytecode[name], layout) if name in bytecode else {}
            if compiled and self._linker.has_begun:
                self._linker.add(compiled)
            yield with_metadata(package, wheel, files | compiled, layout)

    def _prune(self, history: History) -> None:
        limit = self._operation.settings.history_limit
        with contextlib.suppress(OSError):  # the change is made, and the next one prunes again
            history.prune(limit)
        if limit and not history.entries():
            message = "this change can't be rolled back: history-limit or the disk is too small"
            self._operation.reporter.warn("history", message)

    def _warn_of_stale_record(self, wheel: StoredWheel) -> None:
        facts = wheel.unpacked().facts
        if count := facts["stale_count"]:
            self._operation.reporter.warn(
                "record",
                f"the RECORD in {wheel.file.filename} is wrong about {counted(count, 'file')}, "
                f"such as {facts['stale'][0]}; the wheel's hash is right, "
                "so a true RECORD is written",
            )

    def _seal(self, cached: Sequence[FileSet]) -> None:
        """Mark cached files as sound and on the disk, so the next install need not hash them."""
        # On the environment's own file system, the commit has just flushed them.
        if not self._is_one_disk and not all(files.sealed for files in cached):
            flush_file_system(self._operation.store.root)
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
