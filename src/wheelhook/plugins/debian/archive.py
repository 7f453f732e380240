"""One Debian release's packages: fetched by apt, unpacked once, and linked into a file system.

Bytecode depends on the version of Python, not on the CPU.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import gzip
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from wheelhook.devices.probe import Interpreter, probe
from wheelhook.model.device import Device
from wheelhook.model.errors import InstallError, NoFitError, SourceError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.model.text import counted
from wheelhook.plugins.debian.alternatives import Alternative, alternatives_in
from wheelhook.plugins.debian.apt import Apt, AptError, AptSource, added_sources, cache_name
from wheelhook.plugins.debian.architectures import Architecture, kernels_architecture
from wheelhook.plugins.debian.tables import RELEASES
from wheelhook.store.cache import Store
from wheelhook.store.disk import (
    Records,
    flush_file_system,
    folder_lock,
    link_or_copy,
    make_once,
    replacing,
)
from wheelhook.store.threads import affordable_workers, map_in_threads

_UNUSED = [f"--exclude=./usr/share/{name}" for name in ("doc", "man", "info", "locale", "lintian")]
_UNPACKING_BYTES = 128 * 2**20
# The number changes with what a tree holds. Its script is at the top, where no root links it.
_TREES, _POSTINST = "trees-2", "postinst"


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
        if trees := self._cached_trees(key):
            return trees
        with folder_lock(self.folder):
            if trees := self._cached_trees(key):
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

    def _cached_trees(self, key: str) -> list[str]:
        trees = [self._tree(name) for name in self._resolved.get(key) or ()]
        return trees if all(map(os.path.isdir, trees)) else []

    def _tree(self, name: str) -> str:
        return f"{self.folder}/{_TREES}/{name}"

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
        os.makedirs(f"{self.folder}/{_TREES}", exist_ok=True)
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
            "Free some space, or give `cache_dir` a folder on a Linux file system."
        )
    script = subprocess.run(["dpkg-deb", "--info", deb, "postinst"], capture_output=True).stdout
    if b"update-alternatives" in script:
        Path(folder, _POSTINST).write_bytes(script)


_TARGET = "Acquire::IndexTargets::deb::Contents"
_OPTIONS = (
    f"{_TARGET}::MetaKey=$(COMPONENT)/Contents-$(ARCHITECTURE)",
    f"{_TARGET}::ShortDescription=Contents",
    f"{_TARGET}::Description=$(RELEASE) Contents",
    f"{_TARGET}::KeepCompressed=true",
    f"{_TARGET}::KeepCompressedAs=gz",
    "Acquire::IndexTargets::deb::Packages::DefaultEnabled=false",
)
_USEFUL = re.compile(
    rb"^((?:usr/)?(?:include/\S+|s?bin/[^/\s]+"
    rb"|(?:lib|share)/(?:[^/\s]+/){0,3}[^/\s]+\.(?:pc|so[.\d]*)))[ \t]+(\S+)$",
    re.MULTILINE,
)
# These have the usual files too, for other systems or in place of the usual package.
_UNUSUAL = re.compile(
    r"cross|mingw|android|musl|dietlibc|wine|newlib|klibc|busybox|toybox|^lib(32|64)"
)
_BLOCK_BYTES = 2**22


class Contents:
    """The headers, libraries, .pc files and programs of one release and architecture.

    A mirror may lack the release's list, or have one that its signature doesn't cover. Another
    release's verified list is then used, since such packages seldom change their names.
    """

    def __init__(
        self,
        cache: str,
        release: str,
        architecture: Architecture,
        settings: Settings,
        reporter: Reporter,
    ) -> None:
        self._cache, self._release, self._architecture = cache, release, architecture
        self._settings, self._reporter = settings, reporter

    def package_with(self, patterns: Sequence[str]) -> str | None:
        """The package with a matching path. Earlier patterns win, then short paths and names.

        A pattern is a regular expression for a path below / or /usr. TRIPLET stands for the
        architecture's.
        """
        paths = [pattern.replace("TRIPLET", self._architecture.triplet) for pattern in patterns]
        expressions = [re.compile(rf"(?m)^(?:usr/)?({path}) (\S+)$".encode()) for path in paths]
        found = []
        for block in itertools.chain.from_iterable(map(_blocks, self._indexes)):
            for rank, expression in enumerate(expressions):
                for path, owners in expression.findall(block):
                    for owner in owners.decode().split(","):
                        package = owner.rpartition("/")[2]
                        if not _UNUSUAL.search(package):
                            found.append((rank, path.count(b"/"), len(package), package))
        return min(found)[-1] if found else None

    @functools.cached_property
    def _indexes(self) -> list[str]:
        """Debian's index, and that of the added archives, if they can be had."""
        cache, release, settings = self._cache, self._release, self._settings
        architecture = self._architecture.name
        folder = f"{cache}/{cache_name(release, architecture, ())}/contents"
        releases = dict.fromkeys([release, *reversed(RELEASES)])
        apts = [Apt(f"{folder}/apt", other, architecture, settings) for other in releases]
        indexes = [self._index(folder, apts, "Debian's list")]
        if added := added_sources(release, settings, self._reporter):
            folder = f"{cache}/{cache_name(release, architecture, added)}/contents"
            apt = Apt(f"{folder}/apt", release, architecture, settings, added, has_debian=False)
            indexes.append(self._index(folder, [apt], "the other archives' lists"))
        return [index for index in indexes if index]

    def _index(self, folder: str, apts: Sequence[Apt], title: str) -> str | None:
        """The path of a file with the useful lines of the first list that can be had."""
        path = f"{folder}/index-2.gz"
        with folder_lock(folder):
            if os.path.exists(path):
                return path
            self._reporter.step(f"Reading {title} of files", is_slow=True)
            failures = []
            for apt in apts:
                try:
                    _write_index(apt, path)
                except SourceError as error:
                    failures.append(error)
                    self._reporter.detail(str(error))
                else:
                    return path
                finally:
                    shutil.rmtree(apt.folder, ignore_errors=True)
        self._reporter.warn("contents", f"missing files can't be looked up: {failures[0]}")
        return None


def _write_index(apt: Apt, path: str) -> None:
    apt.update(_OPTIONS)
    with replacing(Path(path)) as stream, gzip.open(stream, "wb", compresslevel=1) as index:
        for whole in glob.glob(f"{glob.escape(apt.folder)}/lists/*Contents-*.gz"):
            for block in _blocks(whole):
                index.write(b"".join(b"%s %s\n" % line for line in _USEFUL.findall(block)))


def _blocks(path: str) -> Iterator[bytes]:
    """A gzipped file, in pieces of whole lines."""
    with gzip.open(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            yield block + stream.readline()


# Since bookworm these are links into /usr, but older packages still install under them.
_MERGED = ("bin", "sbin", "lib", "lib64")


class RootFileSystem:
    """A root file system made of hard links, which is quick to make and can be thrown away.

    Its files are the cache's own, so a command in it must see them read-only.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._trees: list[str] = []
        self._priorities: dict[str, int] = {}
        for name in _MERGED:
            os.makedirs(f"{folder}/usr/{name}")
            os.symlink(f"usr/{name}", f"{folder}/{name}")

    def add(self, trees: Iterable[str], *, replace: bool = False) -> None:
        """Link in the trees that it lacks. With `replace`, their files replace those there."""
        alternatives: list[Alternative] = []
        for tree in trees:
            if tree in self._trees:
                continue
            self._trees.append(tree)
            with os.scandir(tree) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        place = f"usr/{entry.name}" if entry.name in _MERGED else entry.name
                        _link_folder(entry.path, f"{self.folder}/{place}", replace)
            with contextlib.suppress(FileNotFoundError):
                alternatives += alternatives_in(Path(tree, _POSTINST).read_text(errors="replace"))
        for alternative in alternatives:  # last, since a target may be another package's
            self._choose(alternative)

    def _choose(self, alternative: Alternative) -> None:
        """Make an alternative's link, unless a file or a better alternative is there."""
        link, target, priority = alternative
        parent = os.path.dirname(link)
        # A package's link may be absolute, and from outside the root would lead into this machine.
        is_inside = Path(self.folder + parent).resolve().is_relative_to(Path(self.folder).resolve())
        is_free = not self.has(link) or priority > self._priorities.get(link, priority)
        if is_inside and is_free and self.has(target):
            self._priorities[link] = priority
            folders = (
                os.path.realpath(self.folder + each) for each in (os.path.dirname(target), parent)
            )
            self.link(link, os.path.join(os.path.relpath(*folders), os.path.basename(target)))

    def has(self, path: str) -> bool:
        return os.path.lexists(self.folder + path)

    def has_package(self, name: str) -> bool:
        return any(package_in(tree) == name for tree in self._trees)

    def write(self, path: str, text: str, *, executable: bool = False) -> None:
        place = Path(self.clear_path(path))
        place.write_text(text)
        place.chmod(0o755 if executable else 0o644)

    def link(self, path: str, target: str) -> None:
        os.symlink(target, self.clear_path(path))

    def package_with_library(self, soname: str, triplet: str) -> str | None:
        paths = f"usr/lib/{triplet}/{soname}", f"lib/{triplet}/{soname}"
        for tree in self._trees:
            if any(os.path.lexists(f"{tree}/{path}") for path in paths):
                return package_in(tree)
        return None

    def clear_path(self, path: str) -> str:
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


# Debian's Python starts through its own loader, since this machine's C library may be older.
_LAUNCHER = """#!/bin/sh
libraries="${{0%/*}}/usr/lib/{triplet}"
exec "$libraries/{loader}" --library-path "$libraries" "${{0%/*}}/usr/bin/python{minor}" "$@"
"""


def debians_python(
    device: Device, store: Store, settings: Settings, reporter: Reporter
) -> Interpreter | None:
    """The release's Python for this machine's CPU, if it is cached or may be fetched."""
    native = kernels_architecture()
    if not native:
        return None
    archive = Archive(store.roots, device.os, native.name, settings, reporter)
    command = Path(archive.folder, "python/python")
    if not (settings.may_fetch_python or command.exists()):
        return None

    def assemble(folder: str) -> None:
        files = RootFileSystem(folder)
        files.add(archive.trees(["python3"]))
        loader = min(Path(folder, "usr/lib", native.triplet).glob("ld-linux*")).name
        script = _LAUNCHER.format(triplet=native.triplet, loader=loader, minor=device.python_minor)
        files.write("/python", script, executable=True)

    make_once(str(command.parent), assemble)
    return probe(command, store.probes)
