"""Stages a set of changes beside the environment, then swaps them in."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelhook.environment.changes import Changes
from wheelhook.environment.history import HistoryUpdate
from wheelhook.environment.journal import Journal, Notes, settle
from wheelhook.environment.placement import Layout, NewFile
from wheelhook.environment.recovery import workspace_of
from wheelhook.model.containers import grouped_by
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError
from wheelhook.model.events import Reporter
from wheelhook.store.disk import (
    NO_LINKS,
    describe_disk_error,
    hand_over,
    let_all_read,
    other_owner,
    require_space,
)
from wheelhook.store.filesets import hash_of_file
from wheelhook.store.threads import map_in_threads, raise_if_cancelled, uninterrupted, usable_cores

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
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
        if isinstance(file.content, bytes):
            stream.write(file.content)
            return
    shutil.copyfile(file.content, path)
    status = os.stat(file.content)
    # FAT keeps no owners, and only an owner may set a time.
    with contextlib.suppress(PermissionError):
        if file.keeps_mode:
            os.chmod(path, status.st_mode & 0o777)
        os.utime(path, ns=(status.st_mtime_ns, status.st_mtime_ns))  # the bytecode holds this time
