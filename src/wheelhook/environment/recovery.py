"""Locks an environment, and undoes a change that was killed there, sparing later edits."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from wheelhook.environment.journal import WORKSPACE, Journal, read_journal, read_notes, settle
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError
from wheelhook.model.events import Reporter
from wheelhook.model.names import normalise
from wheelhook.store.disk import (
    disk_errors,
    flush,
    flush_file_system,
    folder_lock,
    hand_over,
    let_all_read,
    other_owner,
)
from wheelhook.store.filesets import hash_of_file, parse_record
from wheelhook.store.threads import uninterrupted

# Left in the workspace, so that a recovery which is itself killed goes on in the same way.
_BEGUN, _CLEARED = "sparing", "sparing-cleared"


def recover(workspace: str) -> str | None:
    """Bring the environment to a whole state, and say what became of the change, if there was one.

    The caller holds the environment's lock.
    """
    if not os.path.exists(f"{workspace}/journal"):
        return settle(workspace)
    swap = _InterruptedSwap(workspace, read_journal(workspace))
    if not swap.has_changed():
        return settle(workspace)
    swap.undo_the_rest()
    settle(workspace)
    spared = ", ".join(sorted(swap.superseded)) or "the files"
    return f"undone, but for {spared} that something else has changed since"


class _InterruptedSwap:
    """An interrupted swap, and what pip or anyone else has done on top of it.

    It goes by RECORD files and not by times, since a Pi's clock may have run backwards.
    """

    def __init__(self, workspace: str, journal: Journal) -> None:
        self._workspace, self._journal = workspace, journal
        self._base = os.path.normpath(f"{workspace}/{journal.base}")
        self._site = os.path.relpath(os.path.dirname(workspace), self._base)
        #: Where each file that has been taken out now is.
        kept = {path: f"{workspace}/old/{number}" for number, path in enumerate(journal.take_out)}
        self._taken_out = {path: file for path, file in kept.items() if os.path.lexists(file)}
        self._moved_in = [
            path for path in journal.move_in if not os.path.lexists(f"{workspace}/new/{path}")
        ]
        #: The projects of the change that another tool has installed since, and their files.
        self.superseded: set[str] = set()
        self._theirs: set[str] = set()
        self._ours = read_notes(workspace).digests
        self._read_records()

    def _read_records(self) -> None:
        paths = [*self._journal.take_out, *self._journal.move_in]
        involved = {_project_of(path) for path in paths} - {None}
        for folder in self._info_folders(f"{self._workspace}/new"):
            self._ours = self._record(f"{self._workspace}/new/{folder}/RECORD") | self._ours
        for folder in self._info_folders(self._base):
            name, record = _project_of(folder), f"{folder}/RECORD"
            is_still_old = record in self._journal.take_out and record not in self._taken_out
            if name not in involved or is_still_old:
                continue
            files = self._record(f"{self._base}/{record}")
            has_arrived = folder in self._moved_in or record in self._moved_in
            if has_arrived and files and self._is_our_record(folder):
                self._ours = files | self._ours
            elif files and name:
                self.superseded.add(name)
                self._theirs.update(files)

    def _is_our_record(self, folder: str) -> bool:
        if self._ours.get(f"{folder}/RECORD"):  # it was amended, or is being rolled back
            return self._is_ours(f"{folder}/RECORD")
        return _text(f"{self._base}/{folder}/INSTALLER") == "wheelhook\n"

    def _info_folders(self, top: str) -> Iterator[str]:
        with contextlib.suppress(OSError):
            for name in os.listdir(f"{top}/{self._site}"):
                if name.endswith(".dist-info"):
                    yield os.path.normpath(f"{self._site}/{name}")

    def _record(self, path: str) -> dict[str, str]:
        """The digests in a RECORD, by path from the base."""
        rows = parse_record(_text(path))
        return {os.path.normpath(f"{self._site}/{row.path}"): row.hash for row in rows}

    def _moved_in_files(self) -> Iterator[str]:
        for path in self._moved_in:
            if os.path.isfile(f"{self._base}/{path}"):
                yield path
            for folder, _, names in os.walk(f"{self._base}/{path}"):
                yield from (os.path.relpath(f"{folder}/{name}", self._base) for name in names)

    def _is_ours(self, path: str) -> bool:
        """Whether a file is as we put it there, or is bytecode that Python has added."""
        if path in self._theirs:
            return False
        if path not in self._ours:
            return path.endswith(".pyc")
        digest = self._ours[path]
        return not digest or digest == hash_of_file(f"{self._base}/{path}")

    def has_changed(self) -> bool:
        if self.superseded or os.path.exists(f"{self._workspace}/{_BEGUN}"):
            return True
        arrived = tuple(f"{path}/" for path in self._moved_in)
        is_occupied = any(
            os.path.lexists(f"{self._base}/{path}") and not f"{path}/".startswith(arrived)
            for path in self._taken_out
        )
        return is_occupied or not all(map(self._is_ours, self._moved_in_files()))

    def undo_the_rest(self) -> None:
        """Remove the files that are still ours, and put the old ones back where there is room."""
        self._mark(_BEGUN)
        if not os.path.exists(f"{self._workspace}/{_CLEARED}"):
            self._remove_ours()
            self._mark(_CLEARED)
        obsolete = {
            file
            for path, kept in self._taken_out.items()
            if path.endswith("/RECORD") and _project_of(path) in self.superseded
            for file in self._record(kept)
        }
        for path, kept in self._taken_out.items():
            target = f"{self._base}/{path}"
            if path in obsolete or _project_of(path) in self.superseded or os.path.lexists(target):
                continue
            with contextlib.suppress(FileExistsError, NotADirectoryError):  # a file is in the way
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.rename(kept, target)
        flush_file_system(self._workspace)
        os.unlink(f"{self._workspace}/journal")
        flush([self._workspace])

    def _remove_ours(self) -> None:
        # What is left of a superseded project's old metadata would pass for a second copy of it.
        remnants = [
            path
            for path in self._journal.take_out
            if _project_of(path) in self.superseded and path not in self._theirs
        ]
        going = {*filter(self._is_ours, self._moved_in_files()), *remnants}
        # RECORD and INSTALLER last, since they tell which files are ours.
        for path in sorted(going, key=lambda path: (".dist-info/" in path, "INSTALLER" in path)):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self._base}/{path}")
        emptied = [path for path, _ in self._journal.empty if _project_of(path) in self.superseded]
        for path in *self._moved_in, *emptied:
            for folder, _, _ in os.walk(f"{self._base}/{path}", topdown=False):
                with contextlib.suppress(OSError):  # it has someone else's files
                    os.rmdir(folder)

    def _mark(self, name: str) -> None:
        os.makedirs(f"{self._workspace}/{name}", exist_ok=True)
        flush_file_system(self._workspace)


def _project_of(path: str) -> str | None:
    """The project whose .dist-info folder this is, or is in."""
    for part in path.split("/"):
        if part.endswith(".dist-info"):
            return normalise(part.removesuffix(".dist-info").rpartition("-")[0])
    return None


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="surrogateescape")
    except OSError:
        return ""


def workspace_of(environment: Environment) -> str:
    """The folder where a change to the environment is staged."""
    return f"{os.path.realpath(environment.purelib)}/{WORKSPACE}"


@contextlib.contextmanager
def locked(environment: Environment, reporter: Reporter) -> Iterator[None]:
    """Hold the environment's lock, having first recovered from any interrupted change.

    Locking makes the site folder. If the block fails, folders made only for that are removed.
    What root has made in another user's environment ends up as that user's.
    """
    if environment.root:
        from wheelhook.environment.venvs import require_inside

        require_inside(environment, environment.root)
    owner = other_owner(environment.data)
    site, workspace = os.path.realpath(environment.purelib), workspace_of(environment)
    made = [path for path in (Path(site), *Path(site).parents) if not os.path.exists(path)]

    def announce_wait() -> None:
        message = f"Waiting for another wheelhook to finish with {site}"
        reporter.step(message, is_slow=True, phase="wait")

    with folder_lock(site, on_wait=announce_wait):
        try:
            if os.path.isdir(workspace):
                with uninterrupted():
                    outcome = recover(workspace)
                reporter.warn(
                    "recovery", f"an interrupted change to {site} was found and has been {outcome}"
                )
            for path in made if environment.root else ():
                let_all_read(path)
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                for path in made:
                    os.rmdir(path)
            raise
        finally:
            # Any other environment may be a whole home folder, so only its new part is touched.
            venv = [environment.data] if (environment.data / "pyvenv.cfg").exists() else []
            for top in *made[-1:], *venv:
                if owner and top.exists():
                    hand_over(top.resolve(), owner)


def recover_if_interrupted(environment: Environment, reporter: Reporter) -> None:
    """For commands that don't change the environment themselves."""
    if os.path.isdir(workspace_of(environment)):
        try:
            with disk_errors(), locked(environment, reporter):
                pass  # taking the lock recovers
        except InstallError as error:
            reporter.warn("recovery", f"an interrupted change can't be undone: {error}")
