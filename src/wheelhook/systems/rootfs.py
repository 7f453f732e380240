"""A Debian system in a folder, made of hard links to its packages' trees."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from wheelhook.disk.durable import flush_file_system, link_or_copy
from wheelhook.disk.locks import folder_lock
from wheelhook.systems.archive import package_in

# Since bookworm these are links into /usr, but older packages still install under them.
_MERGED = ("bin", "sbin", "lib", "lib64")
# The packages' own scripts would link these libraries one folder up, the later ones winning.
_ALTERNATIVES = (
    "blas",
    "lapack",
    "atlas",
    "openblas-serial",
    "openblas-openmp",
    "openblas-pthread",
)


class RootFileSystem:
    """A root file system that costs a fraction of a second, and can be thrown away.

    Its files are the cache's own, so a command in it must see them read-only.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._trees: list[str] = []
        for name in _MERGED:
            os.makedirs(f"{folder}/usr/{name}")
            os.symlink(f"usr/{name}", f"{folder}/{name}")

    def add(self, trees: Iterable[str], *, replace: bool = False) -> None:
        """Link in the trees that it lacks. With `replace`, their files replace those there."""
        for tree in trees:
            if tree in self._trees:
                continue
            self._trees.append(tree)
            with os.scandir(tree) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        place = f"usr/{entry.name}" if entry.name in _MERGED else entry.name
                        _link_folder(entry.path, f"{self.folder}/{place}", replace)
        for alternative in _ALTERNATIVES:
            for library in glob.glob(f"usr/lib/*/{alternative}/lib*.so*", root_dir=self.folder):
                parent, _, name = library.rsplit("/", 2)
                self.link(f"/{parent}/{name}", f"{alternative}/{name}")

    def has(self, path: str) -> bool:
        return os.path.lexists(self.folder + path)

    def has_package(self, name: str) -> bool:
        return any(package_in(tree) == name for tree in self._trees)

    def write(self, path: str, text: str, *, executable: bool = False) -> None:
        place = Path(self.vacate(path))
        place.write_text(text)
        place.chmod(0o755 if executable else 0o644)

    def link(self, path: str, target: str) -> None:
        os.symlink(target, self.vacate(path))

    def package_with_library(self, soname: str, triplet: str) -> str | None:
        paths = f"usr/lib/{triplet}/{soname}", f"lib/{triplet}/{soname}"
        for tree in self._trees:
            if any(os.path.lexists(f"{tree}/{path}") for path in paths):
                return package_in(tree)
        return None

    def vacate(self, path: str) -> str:
        """Clear a path for a new file. Writing into the old one would change the cache."""
        place = self.folder + path
        os.makedirs(os.path.dirname(place), exist_ok=True)
        if os.path.lexists(place):
            os.unlink(place)
        return place


def _link_folder(source: str, target: str, replace: bool) -> None:
    try:
        os.mkdir(target)
    except FileExistsError:
        # A package's link may be absolute, and from outside the root would lead into this machine.
        if os.path.islink(target) or not os.path.isdir(target):
            os.unlink(target)
            os.mkdir(target)
    with os.scandir(source) as entries:
        for entry in entries:
            place = f"{target}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                _link_folder(entry.path, place, replace)
                continue
            try:
                link_or_copy(entry.path, place)
            except FileExistsError:
                if replace and (os.path.islink(place) or not os.path.isdir(place)):
                    os.unlink(place)
                    link_or_copy(entry.path, place)


def make_once(folder: str, fill: Callable[[str], object]) -> None:
    """Have `fill` make a folder in the cache, whole or not at all, unless it is there."""
    if os.path.isdir(folder):
        return
    draft = f"{folder}.lock/draft"
    with folder_lock(f"{folder}.lock"):
        if not os.path.isdir(folder):
            shutil.rmtree(draft, ignore_errors=True)
            fill(draft)
            flush_file_system(draft)
            os.rename(draft, folder)
