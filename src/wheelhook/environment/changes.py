"""Works out the renames that turn an environment into the next one. Touches nothing."""

import contextlib
import functools
import itertools
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelhook.environment.damage import first_of
from wheelhook.environment.installed import Distribution, LinkedProject
from wheelhook.environment.journal import HISTORY, WORKSPACE
from wheelhook.environment.placement import Layout, NewFile, unpacked_files, written
from wheelhook.model.errors import InstallError, VerificationError
from wheelhook.model.events import Reporter
from wheelhook.model.text import counted
from wheelhook.store.filesets import hash_of_file
from wheelhook.store.wheels import StoredWheel

_VENV_OWN = re.compile(r"pyvenv\.cfg|bin/(python|pypy)[\d.]*t?")
# These are only reserved in a venv. A wheel may still put files inside lib64, which is a link.
_VENV_EXTRAS = re.compile(
    r"bin/((de)?activate(\.\w+)?|activate_this\.py|Activate\.ps1)|lib|lib64|\.gitignore|CACHEDIR\.TAG"
)
_OUR_FOLDERS = {WORKSPACE, HISTORY}
_SAVED_SUFFIX = ".wheelhook-saved"
_BYTECODE_SUFFIX = re.compile(r"\.[^.]+(\.opt-.)?\.pyc$")
_ABSENT = 0


class _Owner(NamedTuple):
    distribution: Distribution
    hash: str


class Changes:
    """The steps that install `packages` and remove `leaving`, as paths from the layout's base.

    In order: `take_out` files, drop the `empty` folders, then `move_in` whole new folders and
    single files. `files` and `folders` are all that must be staged for that. `originals` are
    the wheels of staying packages whose files may have to be restored.
    """

    def __init__(
        self,
        layout: Layout,
        packages: Iterable[Mapping[str, NewFile]],
        leaving: Sequence[Distribution],
        staying: Sequence[Distribution],
        originals: Mapping[str, Sequence[StoredWheel]],
        reporter: Reporter,
    ) -> None:
        self._layout, self._staying, self._reporter = layout, staying, reporter
        self._top = _with_slash(layout.base)
        self._roots = tuple(map(_with_slash, layout.folders.values()))
        self._real_folders: dict[str, str] = {}
        #: By the losing and the winning package, the paths to which they write different bytes.
        self._clashes: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._is_venv = os.path.exists(f"{self._top}pyvenv.cfg")
        #: By staying package, the files of its own that a leaving one has overwritten.
        self._overwritten: dict[Distribution, dict[str, str]] = {}
        self._saved: list[str] = []
        self._unlisted = {package.name for package in leaving if package.files is None}
        #: The new files that are in no new package's RECORD, and those that `amend` changes.
        self.unrecorded: set[str] = set()
        self.amended: set[str] = set()
        #: The files that go and that someone has edited, and the folder that gets their copies.
        self.edited: set[str] = set()
        self.edits_folder = ""
        #: The hashes of the files that go, as far as they have been read.
        self.hashes: dict[str, str] = {}

        self.files: dict[str, NewFile] = {}
        for files in packages:
            self._add_files(files)
        self.take_out = {path for distribution in leaving for path in self._removable(distribution)}
        for distribution, hashes in self._overwritten.items():
            self._restore(distribution, hashes, originals.get(distribution.name, ()))
        for distribution in leaving:
            if isinstance(distribution, LinkedProject):
                self._unlink_project(distribution)
        self.folders = sorted(with_parents({path.rpartition("/")[0] for path in self.files}))
        self.empty = self._emptied(leaving)

        # Each new path moves in at the highest level where the environment has nothing.
        self.move_in: list[str] = []
        gone = self.take_out.union(self.empty)
        merged = self._move_in_folders(gone)
        self._move_in_files(merged, gone)
        self.only_removes = bool(self.take_out) and not self.files
        self._find_edits(leaving)
        if self.edited:
            self._keep_edits()
        self._report_clashes()
        self._report_saved()

    def amend(self, files: Mapping[str, NewFile | None]) -> None:
        """Replace or remove files, by their absolute paths, in a staying package's own folder."""
        for absolute, file in files.items():
            path = self._relative(absolute)
            if not path:
                continue
            self.amended.add(path)
            self.only_removes = False
            if os.path.lexists(absolute):
                self.take_out.add(path)
            if file:
                self.files[path] = file
                self.folders = sorted(with_parents([*self.folders, os.path.dirname(path)]))
                self.move_in.append(path)
                self.unrecorded.add(path)

    def _add_files(self, files: Mapping[str, NewFile]) -> None:
        for path in files.keys() & self.files.keys():
            earlier, later = self.files[path], files[path]
            if earlier.hash != later.hash:
                self._clashes[earlier.owner, later.owner].append(path)
        self.files.update(files)

    def _find_edits(self, leaving: Sequence[Distribution]) -> None:
        """Find the files to take out whose bytes are in no RECORD, old or new."""
        claims: dict[str | None, set[str]] = defaultdict(set)
        for distribution in leaving:
            for recorded in distribution.files or ():
                if recorded.hash.startswith("sha256=") and not recorded.path.endswith(".pyc"):
                    claims[self._relative(recorded.path)].add(recorded.hash)
        for path in self.take_out:
            if path in claims and _has_content(self._top + path):
                with contextlib.suppress(PermissionError):
                    self.hashes[path] = actual = hash_of_file(self._top + path)
                    is_coming = path in self.files and self.files[path].hash == actual
                    if actual not in claims[path] and not is_coming:
                        self.edited.add(path)

    def _keep_edits(self) -> None:
        """Copy the edited files to a new folder, where Python won't import them."""
        site = self._layout.prefixes("")["purelib"]
        top = site + _SAVED_SUFFIX
        folders = (f"{top}/{number}" for number in itertools.count(1))
        self.edits_folder = next(name for name in folders if _kind(self._top + name) == _ABSENT)
        copies = {f"{self.edits_folder}/{path.removeprefix(site)}": path for path in self.edited}
        for copy, path in copies.items():
            self._add_copy(path, copy)
        self.folders = sorted(with_parents([*self.folders, *map(os.path.dirname, copies)]))
        self.move_in.append(top if _kind(self._top + top) == _ABSENT else self.edits_folder)

    def _add_copy(self, path: str, copy: str) -> None:
        size = os.path.getsize(self._top + path)
        self.files[copy] = NewFile("", self._top + path, "", size, keeps_mode=True)
        self.unrecorded.add(copy)

    def _report_clashes(self) -> None:
        for (loser, winner), paths in self._clashes.items():
            self._reporter.warn(
                "overlap",
                f"{loser} and {winner} write different bytes to {first_of(sorted(paths))}; "
                f"{winner} wins",
            )

    def _report_saved(self) -> None:
        if self._saved:
            path, others = min(self._saved), len(self._saved) - 1
            more = f", and so are {counted(others, 'more file')}" if others else ""
            self._reporter.warn(
                "saved",
                f"{self.files[path].owner} replaces {path}, which belongs to no package; "
                f"it is kept, with {_SAVED_SUFFIX} added to its name{more}",
            )

    def _relative(self, path: str) -> str | None:
        """The path from the base. None if it leaves the environment, even by a linked folder."""
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = _with_slash(os.path.realpath(folder))
        real = self._real_folders[folder]
        if not real.startswith(self._roots):
            return None
        return (real + name).removeprefix(self._top)

    @functools.cached_property
    def _owners(self) -> dict[str, _Owner]:
        """Which staying package owns each file. Read only if one is removed or overwritten."""
        owners = {}
        for distribution in self._staying:
            for recorded in distribution.files or ():
                if path := self._relative(recorded.path):
                    owners[path] = _Owner(distribution, recorded.hash)
        return owners

    def _removable(self, distribution: Distribution) -> Iterator[str]:
        """The distribution's files that exist, are in the environment and are nobody else's."""
        for path in self._files_of(distribution):
            relative = self._relative(path)
            if relative is None:
                self._reporter.warn(
                    "record",
                    f"{distribution.name}'s RECORD names files outside the environment; "
                    "they are left alone",
                )
            elif self._is_reserved_file(relative) or _kind(path) in (_ABSENT, stat.S_IFDIR):
                continue
            elif relative not in self._owners:
                yield relative
            elif relative not in self.files and self._is_overwritten(relative, distribution):
                owner = self._owners[relative]
                self._overwritten.setdefault(owner.distribution, {})[relative] = owner.hash
                yield relative
                yield from self._bytecode_of(relative)

    def _is_overwritten(self, path: str, leaving: Distribution) -> bool:
        """Whether a file that a staying package shares has the leaving one's bytes instead."""
        theirs = self._owners[path].hash
        if not theirs.startswith("sha256=") or _kind(self._top + path) != stat.S_IFREG:
            return False
        actual = hash_of_file(self._top + path)
        return actual != theirs and any(recorded.hash == actual for recorded in leaving.files or ())

    def _bytecode_of(self, path: str) -> Iterator[str]:
        """A source's bytecode files. They go with it, as the next may have its size and time."""
        folder, name = os.path.split(path)
        cache = os.path.join(folder, "__pycache__")
        with contextlib.suppress(OSError):
            for cached in os.listdir(self._top + cache):
                if _BYTECODE_SUFFIX.sub(".py", cached) == name:
                    yield f"{cache}/{cached}"

    def _restore(
        self, distribution: Distribution, wanted: Mapping[str, str], wheels: Sequence[StoredWheel]
    ) -> None:
        """Take from a package's wheels its `wanted` files, which are hashes by path."""
        found = {
            path: file
            for wheel in wheels
            for path, file in unpacked_files(wheel, self._layout).items()
            if wanted.get(path) == file.hash
        }
        self.files.update(found)
        self.unrecorded.update(found)
        if lost := set(wanted) - found.keys():
            name = distribution.name
            self._reporter.warn(
                "overlap",
                f"{name}'s own {min(lost)} was overwritten by a package that is going, and its "
                f'wheel can\'t be found. Install it again, with `reinstall="{name}"`',
            )

    def _unlink_project(self, project: LinkedProject) -> None:
        """Take a project's folder off the list that all such projects share."""
        listing = f"{project.site}/easy-install.pth"
        path = self._relative(listing)
        if not path or not os.path.isfile(listing):
            return
        text = self.files[path].content if path in self.files else Path(listing).read_bytes()
        assert isinstance(text, bytes)
        kept = [
            line
            for line in text.splitlines(keepends=True)
            if os.path.normpath(os.path.join(project.site, os.fsdecode(line.strip())))
            != project.folder
        ]
        self.take_out.add(path)
        self.unrecorded.add(path)
        self.files[path] = written(project.name, b"".join(kept))

    def _files_of(self, distribution: Distribution) -> set[str]:
        """A package's recorded files, its metadata folder, and bytecode that Python wrote."""
        if distribution.files is None and not self._needs_no_record(distribution):
            raise InstallError(
                f"{distribution.name} {distribution.version} keeps no list of its files in "
                f"{distribution.info}, so it can't be removed. "
                "Remove it with the tool that installed it, or use a fresh venv."
            )
        paths = {recorded.path for recorded in distribution.files or ()}
        for folder, _, names in os.walk(distribution.info):
            paths.update(os.path.join(folder, name) for name in names)
        for folder in {os.path.dirname(path) for path in paths if path.endswith(".py")}:
            with contextlib.suppress(OSError):
                for name in os.listdir(f"{folder}/__pycache__"):
                    source = f"{folder}/{_BYTECODE_SUFFIX.sub('.py', name)}"
                    if source in paths and self._relative(source) not in self._owners:
                        paths.add(f"{folder}/__pycache__/{name}")
        return paths

    def _needs_no_record(self, distribution: Distribution) -> bool:
        """Whether a package can go without a list of its files, as it is being reinstalled."""
        is_reinstalled = self._relative(f"{distribution.info}/RECORD") in self.files
        # With no METADATA either, it is only what some installer left behind.
        return is_reinstalled or len(distribution.lost_records) == 2

    def _emptied(self, leaving: Sequence[Distribution]) -> list[str]:
        """The folders that `take_out` leaves empty, deepest first."""
        prefixes = self._layout.prefixes("")
        keep = with_parents(prefixes[name].rstrip("/") for name in prefixes if name != "headers")
        folders = with_parents(path.rpartition("/")[0] for path in self.take_out)
        # An empty folder left inside would keep the package importable, as a namespace.
        for distribution in leaving:
            for folder, _, _ in os.walk(distribution.info):
                if relative := self._relative(folder):
                    folders.add(relative)
        for folder in folders - keep:
            if _kind(f"{self._top}{folder}/__pycache__") == stat.S_IFDIR:
                folders.add(f"{folder}/__pycache__")

        gone = set(self.take_out)
        empty = []
        for folder in sorted(folders - keep, reverse=True):
            if all(f"{folder}/{name}" in gone for name in os.listdir(self._top + folder)):
                gone.add(folder)
                empty.append(folder)
        return empty

    def _move_in_folders(self, gone: set[str]) -> set[str]:
        """Move in the folders that are new. Returns those that exist, and must be merged into."""
        merged = {""}
        for path in self.folders:
            if path in self.files:
                raise VerificationError(
                    f"{self.files[path].owner} has a file {path}, where another wheel has a folder."
                )
            if path.rpartition("/")[0] not in merged:
                continue  # it arrives inside its parent
            if _is_reserved(path):
                raise VerificationError(
                    f"a wheel would write to {path}, which is the environment's own. It is refused."
                )
            target = self._top + path
            if path in gone or _kind(target) == _ABSENT:
                self.move_in.append(path)
            elif os.path.isdir(target) and os.path.realpath(target).startswith(self._top):
                merged.add(path)
            else:
                raise InstallError(
                    f"{target} is in the way: a folder must go there. Move it and try again."
                )
        return merged

    def _move_in_files(self, merged: set[str], gone: set[str]) -> None:
        """Move in, one by one, the files whose folder exists."""
        for path, file in list(self.files.items()):
            if path.rpartition("/")[0] not in merged:
                continue
            if self._is_reserved_file(path):
                raise VerificationError(
                    f"{file.owner} would replace {path}, which is the environment's own. "
                    "It is refused."
                )
            if path not in gone:
                self._make_way(path, file)
            self.move_in.append(path)

    def _make_way(self, path: str, file: NewFile) -> None:
        """Take out whatever file is where `file` must go."""
        target = self._top + path
        kind = _kind(target)
        if kind == _ABSENT:
            return
        if kind == stat.S_IFDIR:
            raise InstallError(
                f"the folder {target} is in the way of {file.owner}'s file. Move it and try again."
            )
        owner = self._owners.get(path)
        if not owner and kind != stat.S_IFREG:
            raise InstallError(
                f"{target} is in the way of {file.owner}'s file, and belongs to no package. "
                "Move it and try again."
            )
        if file.hash and kind == stat.S_IFREG and (actual := hash_of_file(target)) != file.hash:
            self.take_out.update(self._bytecode_of(path))
            if owner:
                self._clashes[owner.distribution.name, file.owner].append(path)
                if owner.hash.startswith("sha256=") and owner.hash != actual:
                    self.edited.add(path)
            elif ".dist-info/" not in path and file.owner not in self._unlisted:
                self._save(path)
            elif ".dist-info/" not in path and _has_content(target):
                self.edited.add(path)
        self.take_out.add(path)

    def _save(self, path: str) -> None:
        """Keep a file that is nobody's under another name, as part of the same change."""
        names = (f"{path}{_SAVED_SUFFIX}{number or ''}" for number in itertools.count())
        saved = next(name for name in names if _kind(self._top + name) == _ABSENT)
        self._add_copy(path, saved)
        self.move_in.append(saved)
        self._saved.append(path)

    def _is_reserved_file(self, path: str) -> bool:
        return _is_reserved(path) or (self._is_venv and bool(_VENV_EXTRAS.fullmatch(path)))


def _is_reserved(path: str) -> bool:
    return bool(_VENV_OWN.fullmatch(path)) or not _OUR_FOLDERS.isdisjoint(path.split("/"))


def _kind(path: str) -> int:
    """The file type, as in `stat.S_IFDIR`, without following a link."""
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return _ABSENT


def _has_content(path: str) -> bool:
    """Whether it is a plain file that isn't empty, as a power cut may leave one."""
    status = os.lstat(path)
    return stat.S_ISREG(status.st_mode) and status.st_size > 0


def _with_slash(folder: str) -> str:
    return folder.rstrip("/") + "/"


def with_parents(folders: Iterable[str]) -> set[str]:
    """These relative folders, and all that lead to them."""
    found: set[str] = set()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found
