"""The packages in an environment, whoever installed them, and each as hooks see it."""

from __future__ import annotations

import contextlib
import functools
import glob
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from packaging.version import Version

from wheelhook.model.environment import Environment
from wheelhook.model.names import (
    is_sha256,
    is_system_package,
    normalise,
    parse_filename,
    parse_version,
)
from wheelhook.model.releases import DIRECT, DistFile, Home, Role
from wheelhook.model.requirements import NO_OVERRIDES, Overrides, RequestedFile, Requirement
from wheelhook.model.urls import file_url
from wheelhook.model.wheel import Metadata, egg_requirements
from wheelhook.store.cache import Store
from wheelhook.store.text import table

RECEIPT = "wheelhook.json"
_INFO_FOLDER = re.compile(
    r"(?P<name>[^\W_].*?)(?:-(?P<version>\d[^-]*)(?:-.*)?)?\.(?:dist|egg)-info", re.DOTALL
)


class Recorded(NamedTuple):
    """A file that a package says it owns. `hash` is `algorithm=digest`, or empty."""

    path: str
    hash: str


class Distribution:
    """An installed package. `info` is its .dist-info or .egg-info.

    An inherited one belongs to the system, and is never changed.
    """

    def __init__(self, name: str, info: str, version: Version | None, *, inherited: bool) -> None:
        self.name, self.info, self.inherited = name, info, inherited
        self.site = os.path.dirname(info)
        self.version = version or parse_version(self.metadata.get("Version") or "") or Version("0")

    def read(self, filename: str) -> str | None:
        """A file in `info`, or with no name `info` itself, as an old .egg-info is a file."""
        try:
            with open(os.path.join(self.info, filename) if filename else self.info, "rb") as stream:
                return stream.read().decode(errors="surrogateescape")
        except OSError:
            return None

    def read_json(self, filename: str) -> dict[str, Any]:
        with contextlib.suppress(ValueError):
            return table(json.loads(self.read(filename) or "{}"))
        return {}

    @functools.cached_property
    def metadata(self) -> Metadata:
        """Its metadata, with any requirements that were added when it was installed."""
        text = self.read("METADATA") or self.read("PKG-INFO") or self.read("")
        metadata = Metadata.parse(text or "")
        if self.info.endswith(".egg-info") and not metadata.get("Requires-Dist"):
            return Metadata((*metadata.fields, *egg_requirements(self.read("requires.txt") or "")))
        added = [("requires-dist", line) for line in self.added if metadata.fields]
        return Metadata((*metadata.fields, *added))

    @property
    def extras(self) -> list[str]:
        """The extras that it offers."""
        return list(map(normalise, self.metadata.get_all("Provides-Extra")))

    @property
    def added(self) -> dict[str, str]:
        """The requirements that it doesn't declare and was given, each with its reason."""
        return {line: str(reason) for line, reason in table(self.receipt, "added").items()}

    @functools.cached_property
    def receipt(self) -> dict[str, Any]:
        """Which file wheelhook installed it from; empty if another tool did."""
        return self.read_json(RECEIPT)

    @functools.cached_property
    def request(self) -> RequestedFile | None:
        """What it was asked for with, or None if it came only as a dependency."""
        text = self.read("REQUESTED")
        return None if text is None else RequestedFile.parse(text)

    @property
    def overrides(self) -> Overrides:
        """Those that it was asked for under."""
        return self.request.overrides if self.request and not self.inherited else NO_OVERRIDES

    @property
    def is_requested(self) -> bool:
        """Whether the user asked for it. That is assumed if its installer doesn't say."""
        is_reliable = (self.read("INSTALLER") or "").strip() in ("pip", "uv", "wheelhook")
        return not self.inherited and (self.request is not None or not is_reliable)

    @property
    def origin(self) -> Requirement | None:
        """The path or URL that it was installed from, unless that was an index."""
        record = self.read_json("direct_url.json")
        url = record.get("url")
        if not isinstance(url, str):
            return None
        if vcs := table(record, "vcs_info"):
            url = f"{vcs.get('vcs')}+{url}@{vcs.get('commit_id')}"
        if record.get("subdirectory"):
            url += f"#subdirectory={record['subdirectory']}"
        editable = bool(table(record, "dir_info").get("editable"))
        return Requirement(self.name, url=url, editable=editable)

    @property
    def is_direct(self) -> bool:
        """Whether it came from a path or URL, or from a bundle that was made from one."""
        return self.origin is not None or self.receipt.get("source") == DIRECT

    @property
    def place(self) -> str:
        """Where a package that `is_direct` came from, in words."""
        return (self.origin and self.origin.url) or "a bundle, which had it from a path or URL"

    @property
    def home(self) -> Home | None:
        """The source that wheelhook took it from. None if another installer did, or no source."""
        name, address = (str(self.receipt.get(key) or "") for key in ("source", "index"))
        if not name or self.is_direct:
            return None
        if not address and name.startswith("/"):  # an earlier release's word for a folder
            return Home(name, role=Role.ADDITIVE, guess=file_url(name))
        role = next((role for role in Role if role.value == self.receipt.get("role")), Role.MAIN)
        return Home(name, address, role)

    @property
    def lost_records(self) -> list[str]:
        """The files that a .dist-info folder must have, and that are missing or empty."""
        if not self.info.endswith(".dist-info"):
            return []
        lacks = {"METADATA": not self.metadata.get("Name"), "RECORD": not self.files}
        return [name for name, is_lost in lacks.items() if is_lost]

    def cached_wheels(self, store: Store) -> Iterator[DistFile]:
        """The wheel that wheelhook installed it from, if the cache still has that."""
        filename, sha256 = str(self.receipt.get("filename")), str(self.receipt.get("sha256"))
        is_sound = filename.endswith(".whl") and parse_filename(filename) and is_sha256(sha256)
        path = f"{store.entry(sha256)}/archive"
        if is_sound and os.path.exists(path):
            name, address, role, _ = self.home or Home(str(self.receipt.get("source", "")))
            url = file_url(path)
            yield DistFile(
                filename, url, sha256, apt=self.apt, source=name, role=role, index=address
            )

    @property
    def apt(self) -> tuple[str, ...]:
        """The system packages that it was found to need."""
        return tuple(filter(is_system_package, self._listed("apt")))

    @property
    def replaces(self) -> tuple[str, ...]:
        """The projects that it was installed to replace."""
        return self._listed("replaces")

    def _listed(self, key: str) -> tuple[str, ...]:
        listed = self.receipt.get(key)
        return tuple(map(str, listed)) if isinstance(listed, list) else ()

    @functools.cached_property
    def is_compiled(self) -> bool:
        """Whether it has extension modules. If it lists no files, its folders are searched."""
        if self.files:
            return any(file.path.endswith(".so") for file in self.files)
        for top in (self.read("top_level.txt") or self.name.replace("-", "_")).split():
            pattern = f"{glob.escape(self.site)}/{glob.escape(top)}"
            if glob.glob(f"{pattern}.*.so") or glob.glob(f"{pattern}/**/*.so", recursive=True):
                return True
        return False

    @functools.cached_property
    def files(self) -> list[Recorded] | None:
        """The files that it owns. None if it keeps no list, as Debian's packages don't."""
        from wheelhook.store.filesets import parse_record

        if (record := self.read("RECORD")) is not None:
            files = [
                Recorded(os.path.normpath(os.path.join(self.site, self._placed(path))), hash_)
                for path, hash_, _ in parse_record(record)
            ]
            return files or None  # a power cut leaves it empty
        if (listed := self.read("installed-files.txt")) is not None:
            lines = [line for line in listed.splitlines() if line and "\0" not in line]
            return [Recorded(os.path.normpath(os.path.join(self.info, line)), "") for line in lines]
        return None

    def relative(self, path: str) -> str:
        """One of its files' paths, from its site."""
        is_inside = path.startswith(f"{self.site}/")
        return path[len(self.site) + 1 :] if is_inside else os.path.relpath(path, self.site)

    def _placed(self, path: str) -> str:
        # `pip install --target` records scripts where they were before it moved them.
        moved = path.startswith("../../bin/") and os.path.exists(f"{self.site}/{path[6:]}")
        return path[6:] if moved else path


class LinkedProject(Distribution):
    """A project that `setup.py develop` installed, as Debian's pip still does for `-e`.

    Its `info` is an .egg-link, and `folder` is on a line of easy-install.pth. Its metadata is in
    that folder, which is the user's own.
    """

    def __init__(self, link: str, source: Distribution) -> None:
        self.folder, self._source = source.site, source
        super().__init__(source.name, link, source.version, inherited=source.inherited)
        self.metadata = source.metadata
        self.files = [Recorded(link, "")]

    def read(self, filename: str) -> str | None:
        if filename == "direct_url.json":
            return json.dumps({"url": file_url(self.folder), "dir_info": {"editable": True}})
        return "" if filename == "REQUESTED" else self._source.read(filename)


def _linked_project(link: str, *, inherited: bool) -> LinkedProject | None:
    """The project that an .egg-link names. None if it has been moved away."""
    name = normalise(os.path.basename(link).removesuffix(".egg-link"))
    with contextlib.suppress(OSError, ValueError), open(link, errors="surrogateescape") as lines:
        folder = os.path.normpath(os.path.join(os.path.dirname(link), lines.readline().strip()))
        for entry in sorted(os.listdir(folder)):
            if entry.endswith(".egg-info") and normalise(entry.removesuffix(".egg-info")) == name:
                source = Distribution(name, f"{folder}/{entry}", None, inherited=inherited)
                return LinkedProject(link, source)
    return None


def nameless(environment: Environment) -> Iterator[Distribution]:
    """The environment's own .dist-info folders that have no METADATA, and so are no package."""
    for site in _own_sites(environment):
        yield from filter(_is_nameless, _distributions_in(site, inherited=False))


def all_distributions(environment: Environment) -> Iterator[Distribution]:
    """Every package that the environment's Python would see, in import order.

    A name comes twice when an earlier install was left half done, or shadows the system's.
    """
    own = _own_sites(environment)
    for site in *own, *map(str, environment.inherited):
        found = _distributions_in(site, inherited=site not in own)
        yield from itertools.filterfalse(_is_nameless, found)


def _own_sites(environment: Environment) -> list[str]:
    return list(dict.fromkeys(map(os.path.realpath, (environment.purelib, environment.platlib))))


def _is_nameless(distribution: Distribution) -> bool:
    info = distribution.info
    return info.endswith(".dist-info") and not os.path.exists(f"{info}/METADATA")


def _distributions_in(site: str, *, inherited: bool) -> Iterator[Distribution]:
    try:
        entries = sorted(os.listdir(site))
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.endswith(".egg-link"):
            yield from filter(None, [_linked_project(f"{site}/{entry}", inherited=inherited)])
        elif entry.endswith("-info") and (found := _INFO_FOLDER.fullmatch(entry)):
            name, version = normalise(found["name"]), parse_version(found["version"] or "")
            yield Distribution(name, f"{site}/{entry}", version, inherited=inherited)


def distributions(environment: Environment) -> dict[str, Distribution]:
    """The package that Python would import, by name."""
    found: dict[str, Distribution] = {}
    for distribution in all_distributions(environment):
        found.setdefault(distribution.name, distribution)
    return found


class InstalledWheel:
    """Implements `Wheel`. Nothing is read until it is asked for, or if it is `remembered`."""

    def __init__(
        self, distribution: Distribution, remembered: dict[str, Any] | None = None
    ) -> None:
        self._distribution = distribution
        self._remembered = {} if remembered is None else remembered

    @functools.cached_property
    def file(self) -> DistFile:
        distribution = self._distribution
        return DistFile(
            self._filename(),
            file_url(distribution.info),
            requires_python=self.metadata.get("Requires-Python"),
            apt=distribution.apt,
            source=str(distribution.receipt.get("source") or "the environment"),
        )

    def _filename(self) -> str:
        """The name in our receipt, else one made from the tags in WHEEL."""
        distribution = self._distribution
        lines = Metadata.parse(distribution.read("WHEEL") or "").get_all("Tag")
        parts = zip(*(line.split("-") for line in lines), strict=False)
        tags = "-".join(".".join(dict.fromkeys(part)) for part in parts)
        # These tags name the kernel of the build, as in piwheels' armv6l files. Inspection
        # finds out which CPU the code needs.
        tags = re.sub(r"-linux_armv[78]l", "-linux_armv6l", tags)
        stem = f"{distribution.name.replace('-', '_')}-{distribution.version}"
        for name in (
            str(distribution.receipt.get("filename")),
            f"{stem}-{tags}.whl",
            f"{stem}-py3-none-any.whl",
        ):
            if name.endswith(".whl") and parse_filename(name):
                return name
        return "unknown-0-py3-none-any.whl"

    @property
    def metadata(self) -> Metadata:
        return self._distribution.metadata

    @functools.cached_property
    def members(self) -> tuple[str, ...]:
        def present() -> list[str]:
            paths = (file.path for file in self._distribution.files or ())
            return list(map(self._distribution.relative, filter(os.path.isfile, paths)))

        return tuple(self.remember("members", present))

    def open(self, member: str) -> IO[bytes]:
        return open(os.path.join(self._distribution.site, member), "rb")

    def head(self, member: str, size: int) -> bytes:
        with self.open(member) as stream:
            return stream.read(size)

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]
