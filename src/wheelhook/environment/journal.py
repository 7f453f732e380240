"""The record of a swap in progress, and undoing it.

The workspace holds `new/` (staged files), `old/` (those taken out) and `journal`. While the
journal exists the swap can be undone from any point, any number of times. Renaming it to
`done` is the commit. `notes.json` has what a journal of format 1 has no place for.
"""

import contextlib
import errno
import json
import os
import re
import shutil
from typing import Literal, NamedTuple

from wheelhook.model.errors import InstallError
from wheelhook.store.disk import flush, flush_file_system

WORKSPACE = ".wheelhook-transaction"
HISTORY = ".wheelhook-history"
_FORMAT = 1


class Journal(NamedTuple):
    """The renames of one swap: files to take out, emptied folders and their modes, new paths.

    `base` is relative to the workspace, and the rest to `base`, so that a card can be recovered
    on another machine.
    """

    base: str
    take_out: list[str]
    empty: list[tuple[str, int]]
    move_in: list[str]

    def write(self, workspace: str) -> None:
        """Put the journal and the staged files on the disk. Nothing may move before both are."""
        with open(f"{workspace}/journal.draft", "w") as draft:
            json.dump({"format": _FORMAT, **self._asdict()}, draft)
        flush_file_system(workspace)
        os.rename(f"{workspace}/journal.draft", f"{workspace}/journal")
        flush([workspace])

    def apply(self, workspace: str) -> None:
        """Carry out the swap, and commit it."""
        base = os.path.normpath(f"{workspace}/{self.base}")
        for number, path in enumerate(self.take_out):
            os.rename(f"{base}/{path}", f"{workspace}/old/{number}")
        for number, (path, _) in enumerate(self.empty):
            try:  # kept, because making it again might need space that a full disk lacks
                os.rename(f"{base}/{path}", f"{workspace}/old/folder-{number}")
            except OSError as error:
                if error.errno != errno.EXDEV:  # Docker can't rename a folder from an earlier layer
                    raise
                os.rmdir(f"{base}/{path}")
        if self.take_out:
            flush_file_system(workspace)  # the old files are safe before new ones take their names
        for path in self.move_in:
            os.rename(f"{workspace}/new/{path}", f"{base}/{path}")
        flush_file_system(workspace)
        os.rename(f"{workspace}/journal", f"{workspace}/done")
        flush([workspace])

    def undo(self, workspace: str) -> None:
        """Reverse as much of the swap as was carried out."""
        base = os.path.normpath(f"{workspace}/{self.base}")
        for path in reversed(self.move_in):
            if not os.path.lexists(f"{workspace}/new/{path}") and os.path.lexists(f"{base}/{path}"):
                os.rename(f"{base}/{path}", f"{workspace}/new/{path}")
        flush_file_system(workspace)
        for number, (path, mode) in reversed(list(enumerate(self.empty))):
            if os.path.isdir(f"{workspace}/old/folder-{number}"):
                os.rename(f"{workspace}/old/folder-{number}", f"{base}/{path}")
            elif not os.path.isdir(f"{base}/{path}"):
                os.mkdir(f"{base}/{path}")
                os.chmod(f"{base}/{path}", mode)
        for number, path in enumerate(self.take_out):
            if os.path.lexists(f"{workspace}/old/{number}"):
                os.rename(f"{workspace}/old/{number}", f"{base}/{path}")
        flush_file_system(workspace)
        os.unlink(f"{workspace}/journal")
        flush([workspace])


class Notes(NamedTuple):
    """What a swap's journal has no field for. `digests` are of new files that no RECORD lists.

    Once it is committed, the workspace is kept at `keep_at`, and the one at `discard` is removed.
    Both are relative to the workspace.
    """

    digests: dict[str, str]
    keep_at: str = ""
    discard: str = ""

    def write(self, workspace: str) -> None:
        with open(f"{workspace}/notes.json", "w") as stream:
            json.dump({"format": _FORMAT, **self._asdict()}, stream)


def read_notes(workspace: str) -> Notes:
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        with open(f"{workspace}/notes.json") as stream:
            data = json.load(stream)
        if data.pop("format") == _FORMAT and isinstance(data["digests"], dict):
            return Notes(**data)
    return Notes({})


def settle(workspace: str) -> Literal["finished", "undone"] | None:
    """Bring the environment to the old or the new state, and remove the workspace.

    Returns what became of the change, if there was one. The caller holds the environment's lock.
    """
    if not os.path.isdir(workspace):
        return None
    is_committed = os.path.exists(f"{workspace}/done")
    if os.path.exists(f"{workspace}/journal"):
        read_journal(workspace).undo(workspace)
    _remove_tree(f"{workspace}/new")
    if is_committed:
        _follow_notes(workspace)
    _remove_tree(f"{workspace}/old")
    _remove_tree(workspace)
    return "finished" if is_committed else "undone"


def _follow_notes(workspace: str) -> None:
    notes = read_notes(workspace)
    if notes.discard and (entry := _in_history(workspace, notes.discard)):
        discard(entry)
    if notes.keep_at and (entry := _in_history(workspace, notes.keep_at)):
        try:
            os.makedirs(os.path.dirname(entry), exist_ok=True)
            os.rename(workspace, entry)
        except OSError:
            # A history with a gap would roll back the wrong change, and the space may be needed.
            _remove_tree(os.path.dirname(entry))


def _in_history(workspace: str, relative: str) -> str | None:
    is_an_entry = re.fullmatch(rf"(\.\./){{1,9}}{re.escape(HISTORY)}/\d{{1,18}}", str(relative))
    return os.path.normpath(f"{workspace}/{relative}") if is_an_entry else None


def discard(entry: str) -> None:
    """Remove an entry of the history. `done` goes first, so that a part of one is ignored."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{entry}/done")
    _remove_tree(entry)


def read_journal(workspace: str, name: str = "journal") -> Journal:
    try:
        with open(f"{workspace}/{name}") as stream:
            data = json.load(stream)
        if data.pop("format") != _FORMAT:
            raise InstallError(
                f"a newer wheelhook was interrupted in {workspace}. Run that one to recover."
            )
        journal = Journal(**data)
        if b"\0" in os.fsencode("".join([journal.base, *journal.take_out, *journal.move_in])):
            raise ValueError
        return journal
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InstallError(
            f"the journal in {workspace} is damaged, so an interrupted change can't be undone. "
            "Make the environment afresh, or move that folder away and run `Session.check()`."
        ) from None


def _remove_tree(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)
