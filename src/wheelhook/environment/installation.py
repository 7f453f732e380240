"""Commits a plan: lists the files that come and go, stages them, and swaps them in at once."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from wheelhook.environment.changes import Changes
from wheelhook.environment.damage import first_of
from wheelhook.environment.history import History, HistoryUpdate, Summary, fingerprint
from wheelhook.environment.installed import Distribution, all_distributions, nameless
from wheelhook.environment.journal import Journal, Notes, settle
from wheelhook.environment.placement import (
    Layout,
    NewFile,
    bytecode_files,
    unpacked_files,
    with_metadata,
    with_request,
)
from wheelhook.environment.recovery import workspace_of
from wheelhook.model.containers import grouped_by
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError
from wheelhook.model.events import Reporter
from wheelhook.model.plan import Plan
from wheelhook.model.settings import Settings
from wheelhook.model.text import counted
from wheelhook.store.bytecode import Bytecode
from wheelhook.store.cache import Store
from wheelhook.store.disk import (
    NO_LINKS,
    clone_or_copy,
    describe_disk_error,
    flush_file_system,
    free_bytes,
    hand_over,
    has_space,
    let_all_read,
    other_owner,
    require_space,
)
from wheelhook.store.filesets import FileSet, hash_of_file
from wheelhook.store.threads import map_in_threads, raise_if_cancelled, uninterrupted, usable_cores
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
        only_recorded: Collection[str] = (),
        spares_card: bool = False,
    ) -> None:
        """Apply the plan atomically. The caller holds the environment's lock.

        `originals` restore the files that a leaving package had overwritten. The `stranded`
        packages, which were installed for another Python, are removed too. Of those that are
        `only_recorded`, just the .dist-info folder is installed. If it `spares_card`, a wheel's
        first install takes the unpacked files out of the cache, so that they are written only once.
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
        is_shared = self._settings.link_mode == "hardlink"
        may_move = spares_card and not is_shared and wheels and self._is_one_disk
        moved = [name for name in wheels if may_move and wheels[name].claim_files()]
        linked = wheels.keys() if is_shared else moved
        placed = self._files_of(plan, wheels, bytecode, only_recorded, linked)
        changes = Changes(layout, placed, [*leaving, *stranded], staying, originals or {}, reporter)
        amended = [package for package in staying if package.name in plan._requests]
        for distribution in amended:
            changes.amend(with_request(distribution, plan._requests[distribution.name]))

        history = History(environment)
        is_kept = self._is_undoable and history.is_kept and bool(plan.packages or plan.removed)
        limit, update = self._settings.history_limit, HistoryUpdate()
        link = (is_shared or bool(moved)) and self._is_one_disk
        site = str(environment.purelib)
        if not plan.packages:  # on a disk that is nearly full, a removal is meant to free space
            limit = int(min(limit, free_bytes(site)))
        if changes.only_removes and not has_space(site, _space_needed(changes, link)):
            _remove_in_place(changes, layout, reporter)
            limit = 0
        else:
            if is_kept:
                summary = _summary(plan, changes, layout, amended)
                # What is too large to keep is pruned at once, and isn't worth hashing.
                old = changes.take_out if summary.size <= limit else ()
                update = history.new_entry(summary, layout.base, old, changes.hashes)
            commit(changes, layout, reporter, update, link=link)
        if is_kept:
            self._prune(history, limit)
        sources = [wheel.unpacked() for wheel in wheels.values()]
        self._seal([*sources, *(compiled.files for compiled in bytecode.values())])
        self._store.moved_out.update(wheels[name].entry for name in moved)

    def _files_of(
        self,
        plan: Plan,
        wheels: Mapping[str, StoredWheel],
        bytecode: Mapping[str, Bytecode],
        only_recorded: Collection[str],
        linked: Collection[str],
    ) -> Iterator[dict[str, NewFile]]:
        """For each package, every file that installing it adds."""
        layout = self._layout
        for package in plan.packages:
            name, wheel = package.name, wheels[package.name]
            files = unpacked_files(wheel, layout, link=name in linked)
            if name in only_recorded:
                files = {path: files[path] for path in files if path.startswith(wheel.dist_info)}
            elif name in bytecode:
                files |= bytecode_files(name, bytecode[name], layout, link=name in linked)
            yield with_metadata(package, wheel, files, layout)

    def _prune(self, history: History, limit: int) -> None:
        with contextlib.suppress(OSError):  # the change is made, and the next one prunes again
            history.prune(limit)
        if self._settings.history_limit and not history.entries():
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


_BLOCK_BYTES = 4096
_FILES_AN_EVENT = 200
_FILES_A_THREAD = 500
_MOST_THREADS = 4


def takes_links(environment: Environment) -> bool:
    """Whether its files may share the cache's owner and mode, as hard links do."""
    return not (environment.root or other_owner(environment.data))


def commit(
    changes: Changes,
    layout: Layout,
    reporter: Reporter,
    update: HistoryUpdate,
    *,
    link: bool,
) -> None:
    """Apply the changes atomically. The caller holds the environment's lock.

    With `link`, files are hard-linked where the file system allows it. A signal stops the staging,
    but waits for the swap.
    """
    workspace = workspace_of(layout.environment)
    site = os.path.dirname(workspace)
    owner, is_image = other_owner(layout.environment.data), bool(layout.environment.root)
    link = link and takes_links(layout.environment)
    require_space(site, _space_needed(changes, link), "this install")
    empty = [(path, os.stat(f"{layout.base}/{path}").st_mode) for path in changes.empty]
    journal = Journal(
        os.path.relpath(layout.base, workspace), sorted(changes.take_out), empty, changes.move_in
    )

    def tell_of_delay() -> None:
        reporter.warn("signal", f"the change to {site} was under way, and has been finished")

    with _undoing_on_failure(workspace):
        os.mkdir(workspace)
        _stage(changes, workspace, link, reporter)
        if is_image:  # the board's users are not the one whose umask this is
            public = [path for path, file in changes.files.items() if not file.keeps_mode]
            for path in *changes.folders, *public:
                let_all_read(f"{workspace}/new/{path}")
        _write_notes(changes, workspace, update)
        if owner:  # before the swap, so that the owner can recover if it is interrupted
            hand_over(workspace, owner)
        raise_if_cancelled()  # the last chance
        with uninterrupted(tell_of_delay):
            with _undoing_on_failure(workspace):
                journal.write(workspace)
                journal.apply(workspace)
            with contextlib.suppress(OSError):  # it is committed; the next command can clear up
                settle(workspace)
    if changes.edited:
        reporter.warn(
            "edited",
            f"your changes to {first_of(sorted(changes.edited))} are kept in "
            f"{layout.base}/{changes.edits_folder}",
        )


def _remove_in_place(changes: Changes, layout: Layout, reporter: Reporter) -> None:
    """Remove packages from a disk that has no room for a journal. Edited files stay.

    Their records go last, so that the same command finishes the job if it is killed.
    """
    going = changes.take_out - changes.edited
    with uninterrupted():
        for path in sorted(going, key=lambda path: ("-info/" in path, path.endswith("/RECORD"))):
            os.unlink(f"{layout.base}/{path}")
        for folder in changes.empty:
            with contextlib.suppress(OSError):
                os.rmdir(f"{layout.base}/{folder}")
    if changes.edited:
        edited = first_of(sorted(changes.edited))
        reporter.warn("edited", f"your changes to {edited} are left in {layout.base}")


@contextlib.contextmanager
def _undoing_on_failure(workspace: str) -> Iterator[None]:
    site = os.path.dirname(workspace)
    try:
        yield
    except InstallError:
        raise  # an inner block has dealt with it
    except BaseException as error:
        try:
            with uninterrupted():
                outcome = settle(workspace)
        except OSError as second:
            raise InstallError(
                f"can't change {site} ({second.strerror}), nor undo the change yet. "
                "Fix the cause; the next wheelhook command there restores the environment."
            ) from error
        if not isinstance(error, OSError):
            raise
        if outcome != "finished":
            raise InstallError(
                f"can't change {site}: {describe_disk_error(error)} The environment is as it was."
            ) from error


def _write_notes(changes: Changes, workspace: str, update: HistoryUpdate) -> None:
    digests = {path: hash_of_file(f"{workspace}/new/{path}") for path in sorted(changes.unrecorded)}
    keep_at = update.entry and os.path.relpath(update.entry, workspace)
    discard = update.undoes and os.path.relpath(update.undoes, workspace)
    if digests or keep_at or discard:
        Notes(digests, keep_at, discard).write(workspace)
    for name, text in update.files.items():
        Path(workspace, name).write_text(text)


def _space_needed(changes: Changes, link: bool) -> int:
    sizes = [file.size for file in changes.files.values() if not (link and file.may_link)]
    return sum(sizes) + _BLOCK_BYTES * (len(sizes) + len(changes.folders))


def _stage(changes: Changes, workspace: str, link: bool, reporter: Reporter) -> None:
    """Build every new file under the workspace's `new/`."""
    os.mkdir(f"{workspace}/old")
    os.mkdir(f"{workspace}/new")
    for folder in changes.folders:
        os.mkdir(f"{workspace}/new/{folder}")
    by_owner = grouped_by(lambda item: item[1].owner, changes.files.items())

    def stage(owner: str) -> None:
        files = by_owner[owner]
        for done, (path, file) in enumerate(files, start=1):
            raise_if_cancelled()
            target = f"{workspace}/new/{path}"
            if not (link and file.may_link and _try_to_link(file, target)):
                _write(target, file)
            if done == len(files) or not done % _FILES_AN_EVENT:
                reporter.progress(owner, "install", done, len(files))

    # This is mostly the kernel's work, so threads do run side by side.
    threads = min(usable_cores(), _MOST_THREADS, 1 + len(changes.files) // _FILES_A_THREAD)
    map_in_threads(stage, list(by_owner), threads)


def _try_to_link(file: NewFile, target: str) -> bool:
    try:
        os.link(file.content, target, follow_symlinks=False)
    except OSError as error:
        # A link fails with ENOENT if, that moment, another run that is compiling the same wheel
        # replaces the file. A copy takes either one.
        if error.errno not in (*NO_LINKS, errno.ENOENT):
            raise
        return False
    return True


def _write(path: str, file: NewFile) -> None:
    """Make a new file, with this run's owner and umask."""
    mode = 0o777 if file.executable else 0o666
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        if isinstance(file.content, bytes):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(file.content)
            return
        status = clone_or_copy(file.content, descriptor)
        # FAT keeps no owners, and only an owner may set a time.
        with contextlib.suppress(PermissionError):
            if file.keeps_mode:
                os.fchmod(descriptor, status.st_mode & 0o777)
            # The bytecode holds this time.
            os.utime(descriptor, ns=(status.st_mtime_ns, status.st_mtime_ns))
    finally:
        os.close(descriptor)
