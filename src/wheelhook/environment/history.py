"""What the last few changes to a venv replaced, kept so that they can be rolled back.

An entry is a committed workspace that was moved here whole. `old/` has the files that were taken
out, and `done` says where they were. `change.json` sums the change up, and `hashes.json` has the
old files' hashes, since they may still be hard links to files that someone edits elsewhere.
"""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.environment.damage import first_of
from wheelhook.environment.journal import HISTORY, discard, read_journal
from wheelhook.formats.older_formats import changed_in_unhashed_history
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError
from wheelhook.store.filesets import hash_of_bytes, hash_of_file

SUMMARY, HASHES = "change.json", "hashes.json"
_FORMAT = 1
_MOST_ENTRIES = 5


class HistoryUpdate(NamedTuple):
    """What a change does to the history: it becomes an `entry`, it `undoes` one, or neither.

    `files` are the texts to keep in a new entry, by file name.
    """

    entry: str = ""
    files: Mapping[str, str] = {}
    undoes: str = ""


class Summary(NamedTuple):
    """What a change did.

    `added` and `removed` give versions, and `fingerprints` the state in which it left each added
    package. `requests` has the earlier REQUESTED files of those that stayed, or None for none.
    `amended` are the files that it rewrote for them. `size` is that of all the old files.
    """

    added: dict[str, str]
    removed: dict[str, str]
    fingerprints: dict[str, str]
    requests: dict[str, str | None]
    amended: list[str]
    size: int


def fingerprint(record: str) -> str:
    """A hash of a RECORD, less bytecode and REQUESTED. It tells one installation from another."""
    rows = [row for row in record.splitlines() if ",sha256=" in row and "/REQUESTED," not in row]
    return hashlib.sha256("\n".join(sorted(rows)).encode(errors="surrogateescape")).hexdigest()


class History:
    """A venv's entries. Other environments keep none, as they have no folder for them."""

    def __init__(self, environment: Environment) -> None:
        venv = os.path.realpath(environment.data)
        self.is_kept = (
            os.path.exists(f"{venv}/pyvenv.cfg") and environment.purelib != environment.data
        )
        self._folder = f"{venv}/{HISTORY}"

    def _numbered(self) -> list[str]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        numbers = sorted((name for name in names if name.isdecimal()), key=int, reverse=True)
        return [f"{self._folder}/{number}" for number in numbers]

    def entries(self) -> list[str]:
        """The folders of the entries, newest first."""
        return [entry for entry in self._numbered() if os.path.exists(f"{entry}/done")]

    def new_entry(
        self, summary: Summary, base: str, old: Iterable[str], known: Mapping[str, str]
    ) -> HistoryUpdate:
        """The entry for a change that is about to take out the files `old`, under `base`.

        Some of their hashes are `known`.
        """
        hashes = {path: known.get(path) or _hash_of_any(f"{base}/{path}") for path in old}
        files = {
            SUMMARY: json.dumps({"format": _FORMAT, **summary._asdict()}, indent=1),
            HASHES: json.dumps({"format": _FORMAT, "hashes": hashes}),
        }
        last = max(map(int, map(os.path.basename, self._numbered())), default=0)
        return HistoryUpdate(f"{self._folder}/{last + 1}", files)

    def prune(self, limit: int) -> None:
        """Drop the oldest entries, until few enough are left and they fit in `limit` bytes."""
        keep = []
        with contextlib.suppress(InstallError):  # nothing before a damaged one can be reached
            for entry in self.entries()[:_MOST_ENTRIES]:
                limit -= read_summary(entry).size or 1
                if limit < 0:
                    break
                keep.append(entry)
        for entry in reversed(self._numbered()):
            if entry not in keep:
                discard(entry)


def read_summary(entry: str) -> Summary:
    with _reading(entry):
        summary = Summary(**_read_json(entry, SUMMARY))
        for version in *summary.added.values(), *summary.removed.values():
            Version(version)
        is_sound = (
            summary.fingerprints.keys() == summary.added.keys()
            and all(isinstance(text, str | None) for text in summary.requests.values())
            and isinstance(summary.amended, list)
            and isinstance(summary.size, int)
        )
        if not is_sound:
            raise ValueError
    return summary


def old_files(entry: str, summary: Summary) -> dict[str, str]:
    """Where each file to put back is kept, by its path in the venv.

    Raises InstallError if any has changed since it was taken out. Bytecode is left out instead,
    since Python makes it again.
    """
    paths = read_journal(entry, "done").take_out
    kept = {path: f"{entry}/old/{number}" for number, path in enumerate(paths)}
    with _reading(entry):
        if any(os.path.isabs(path) or ".." in path.split("/") for path in paths):
            raise ValueError
        if not all(map(os.path.lexists, kept.values())):
            raise ValueError
        if os.path.exists(f"{entry}/{HASHES}"):
            hashes = _read_json(entry, HASHES)["hashes"]
            changed = [path for path in paths if _hash_of_any(kept[path]) != hashes[path]]
        else:
            # With no hashes of it, bytecode counts as changed.
            changed = changed_in_unhashed_history(kept, summary.size, _hash_of_any)
            changed += filter(_is_bytecode, kept)
    lost = [path for path in changed if not _is_bytecode(path)]
    if lost:
        raise InstallError(
            f"the files in {entry} are not as they were kept: {first_of(lost)}.\n"
            "An edit in another environment can do that, through a hard link. "
            "Nothing was touched. Install the versions by name."
        )
    left_out = {*changed, *summary.amended}
    return {path: file for path, file in kept.items() if path not in left_out}


def _is_bytecode(path: str) -> bool:
    return "__pycache__" in path.split("/")


def _hash_of_any(path: str) -> str:
    """The hash of a file, or of a link's target path. Empty for what can't be read."""
    with contextlib.suppress(OSError):
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return hash_of_bytes(os.fsencode(os.readlink(path)))
        if stat.S_ISREG(mode):
            return hash_of_file(path)
    return ""


def _read_json(entry: str, name: str) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(Path(entry, name).read_bytes())
    if data.pop("format") != _FORMAT:
        raise InstallError(f"a newer wheelhook wrote {entry}. Roll back with that one.")
    return data


@contextlib.contextmanager
def _reading(entry: str) -> Iterator[None]:
    """Turn whatever a damaged entry raises into one clear error."""
    try:
        yield
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        raise InstallError(
            f"{entry} is damaged, so its change can't be rolled back. Install the versions by name."
        ) from None
