"""One Debian release's packages, fetched and verified by apt, and each unpacked once."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Collection, Sequence
from urllib.parse import unquote

from wheelhook.disk.durable import flush_file_system
from wheelhook.disk.locks import folder_lock
from wheelhook.disk.records import Records
from wheelhook.disk.workers import affordable_workers, map_in_threads
from wheelhook.model.errors import InstallError, NoFitError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.model.text import counted
from wheelhook.systems.apt import Apt, AptError
from wheelhook.systems.apt_sources import AptSource, cache_name

_UNUSED = [f"--exclude=./usr/share/{name}" for name in ("doc", "man", "info", "locale", "lintian")]
_UNPACKING_BYTES = 128 * 2**20


def package_in(tree: str) -> str:
    """The name of the package that a tree was unpacked from."""
    return os.path.basename(tree).partition("_")[0]


class Archive:
    """The packages of one release and architecture. A package's files are a "tree" in the cache.

    A tree gets its name only once it is whole and on the disk, so none is ever half made. Each set
    of `added` archives has its own trees, since one name and version may differ between two.
    """

    def __init__(
        self,
        cache: str,
        release: str,
        architecture: str,
        settings: Settings,
        reporter: Reporter,
        added: Sequence[AptSource] = (),
    ) -> None:
        self.name = f"{release}-{architecture}"
        self.folder = f"{cache}/{cache_name(release, architecture, added)}"
        self._apt = Apt(f"{self.folder}/apt", release, architecture, settings, added)
        self._resolved = Records(f"{self.folder}/resolved")
        self._reporter = reporter

    def trees(self, packages: Collection[str], *, only: Sequence[str] = ()) -> list[str]:
        """The trees of these packages and of all that they depend on.

        With `only`, the trees have just those paths, and dependencies are left out.
        """
        key = " ".join([*sorted(packages), *only])
        if trees := self._known(key):
            return trees
        with folder_lock(self.folder):
            if trees := self._known(key):
                return trees
            needs_index = self._resolved.get("mirror") != self._apt.mirror
            if needs_index:
                self._update()
            try:
                names = self._fetch(sorted(packages), only)
            except (AptError, NoFitError):
                if needs_index:
                    raise
                self._update()  # a point release takes the earlier files off the mirrors
                names = self._fetch(sorted(packages), only)
            self._resolved.put(key, names)
        return [self._tree(name) for name in names]

    def _known(self, key: str) -> list[str]:
        trees = [self._tree(name) for name in self._resolved.get(key) or ()]
        return trees if all(map(os.path.isdir, trees)) else []

    def _tree(self, name: str) -> str:
        return f"{self.folder}/trees/{name}"

    def _update(self) -> None:
        self._reporter.step(f"Reading Debian's index for {self.name}", is_slow=True)
        self._apt.update()
        self._resolved.put("mirror", self._apt.mirror)

    def _fetch(self, packages: list[str], only: Sequence[str]) -> list[str]:
        verb = "download" if only else "install"
        try:
            listed = self._apt.run(verb, "--print-uris", *packages)
        except AptError as error:
            raise NoFitError(
                f"Debian {self.name} can't provide {' '.join(packages)}:\n{error.output}\n"
                "Correct the names, if a recipe of yours gives them. If they are in another "
                "archive, such as Raspberry Pi's, add an [apt-archive.NAME] to wheelhook.toml."
            ) from None
        names = sorted(
            unquote(line.split()[1]).removesuffix(".deb").replace(":", "-")
            for line in listed.splitlines()
            if line.startswith("'")
        )
        missing = [name for name in names if not os.path.isdir(self._tree(name))]
        if missing:
            count = counted(len(missing), "package")
            self._reporter.step(f"Fetching {count} of Debian {self.name}", is_slow=True)
            self._download_and_unpack(missing, only)
        return names

    def _download_and_unpack(self, names: list[str], only: Sequence[str]) -> None:
        drafts = f"{self.folder}/drafts"
        shutil.rmtree(drafts, ignore_errors=True)
        os.makedirs(drafts)
        os.makedirs(f"{self.folder}/trees", exist_ok=True)
        try:
            self._apt.run("download", *map(package_in, names), cwd=drafts)
            debs = {package_in(file): f"{drafts}/{file}" for file in os.listdir(drafts)}
            map_in_threads(
                lambda name: _unpack(debs[package_in(name)], f"{drafts}/{name}", only),
                names,
                affordable_workers(_UNPACKING_BYTES),
            )
            flush_file_system(drafts)
            for name in names:
                os.rename(f"{drafts}/{name}", self._tree(name))
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


def _unpack(deb: str, folder: str, only: Sequence[str]) -> None:
    # Not `dpkg-deb -x`: as root it keeps the archive's owners, whom a user namespace doesn't know.
    os.mkdir(folder)
    tar = ["tar", "-x", "--no-same-owner", "--no-same-permissions", "-C", folder, *_UNUSED, *only]
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", deb], stdout=subprocess.PIPE) as reader:
        done = subprocess.run(
            tar, stdin=reader.stdout, capture_output=True, text=True, errors="replace"
        )
    if done.returncode or reader.returncode:
        raise InstallError(
            f"{os.path.basename(deb)} can't be unpacked: {done.stderr.strip()[-300:]}\n"
            "Free some space, or give --cache-dir a folder on a Linux file system."
        )
