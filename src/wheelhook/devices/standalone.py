"""Finds, fetches and unpacks python-build-standalone's builds of CPython."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.version import Version

from wheelhook.devices.probe import Interpreter, probe
from wheelhook.model.device import Device
from wheelhook.model.errors import GoneError, InputError, NoFitError, SourceError, VerificationError
from wheelhook.model.events import Reporter
from wheelhook.model.names import is_sha256
from wheelhook.model.pythons import TRIPLES, StandalonePython, platform_of
from wheelhook.model.settings import Settings
from wheelhook.model.urls import is_local, last_segment
from wheelhook.model.web import Page
from wheelhook.store.cache import Store
from wheelhook.store.client import Client
from wheelhook.store.disk import make_once
from wheelhook.store.extract import extract
from wheelhook.store.fetcher import Fetcher
from wheelhook.store.pages import Pages
from wheelhook.store.threads import Latch

_COMMAND = "python/bin/python3"
_RELEASES = re.compile(r"^https://[^?#]+/python-build-standalone/releases/download(?=/)")
# pbs-installer lists only these. The others' archives are beside them, from Python 3.9 on.
_IN_PBS_INSTALLER = ("aarch64-glibc", "x86_64-glibc")
_UV_PLATFORMS = {
    ("aarch64", "gnu"): "aarch64-glibc",
    ("aarch64", "musl"): "aarch64-musl",
    ("armv7", "gnueabihf"): "armv7l-glibc",
    ("x86_64", "gnu"): "x86_64-glibc",
    ("x86_64", "musl"): "x86_64-musl",
}
_RELOCATION = """

# Added by wheelhook. This Python was built for /install, with compilers that only its makers have.
def _relocate(settings):
    import re, sys
    tools = dict(CC="cc", LINKCC="cc", LDSHARED="cc", BLDSHARED="cc", AR="ar")
    tools.update(CXX="c++", LDCXXSHARED="c++")
    for name, value in settings.items():
        if isinstance(value, str):
            value = re.sub(r"(^| |-[IL])/install(?=/| |$)", lambda m: m[1] + sys.base_prefix, value)
            settings[name] = re.sub(r"^\\S+", tools[name], value) if name in tools else value

_relocate(build_time_vars)
"""


def can_get_python(device: Device, minor: str) -> bool:
    """Whether python-build-standalone has that version for the device. It asks no server."""
    return any(_published(device, Version(minor)))


def _published(device: Device, wanted: Version) -> Iterator[StandalonePython]:
    """The newest build, if there is one. Its hash is empty where pbs-installer has none."""
    platform = platform_of(device)
    is_listed = platform in _IN_PBS_INSTALLER
    if platform not in TRIPLES or not (is_listed or wanted.release >= (3, 9)):
        return
    from pbs_installer import get_download_link

    machine = device.machine if is_listed else "x86_64"
    try:
        found, (url, sha256) = get_download_link(str(wanted), machine, "linux")
    except ValueError:
        return
    version = Version(f"{found.major}.{found.minor}.{found.micro}")
    if is_listed and sha256 and url.endswith(".tar.gz"):
        yield StandalonePython(version, platform, url, sha256)
    elif url.endswith("_stripped.tar.gz"):
        url = url.replace(TRIPLES["x86_64-glibc"], TRIPLES[platform])
        yield StandalonePython(version, platform, url, "")


def _read_downloads(page: Page) -> list[list[str]]:
    """The plain CPython builds for Linux in uv's list, as the fields of `StandalonePython`."""
    rows = []
    try:
        for entry in json.loads(page.body).values():
            arch = entry["arch"] if isinstance(entry["arch"], dict) else {"family": entry["arch"]}
            platform = _UV_PLATFORMS.get((arch["family"], entry["libc"]))
            is_plain = not (arch.get("variant") or entry.get("variant") or entry.get("prerelease"))
            if platform and is_plain and (entry["name"], entry["os"]) == ("cpython", "linux"):
                version = Version("{major}.{minor}.{patch}".format_map(entry))
                sha256 = (entry.get("sha256") or "").lower()
                if is_sha256(sha256):
                    rows.append([str(version), platform, str(entry["url"]), sha256])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{page.url} is not a list of Pythons in uv's format ({error!r}). "
            "Correct it, or unset `python_downloads_json_url`."
        ) from None
    return rows


def _read_sums(page: Page) -> dict[str, str]:
    lines = re.findall(r"(?m)^([0-9a-f]{64}) +\*?(\S+)", page.body.decode(errors="replace"))
    return {filename: sha256 for sha256, filename in lines}


class StandalonePythons:
    """Gets standalone Pythons, as the settings allow. Nothing is unpacked before it is verified."""

    def __init__(self, settings: Settings, store: Store, reporter: Reporter) -> None:
        self._settings, self._store, self._reporter = settings, store, reporter

    def find(self, device: Device, wanted: Version) -> StandalonePython:
        """The newest build of that version for the device. Raises if none can be had."""
        if device.machine == "armv6l":
            raise NoFitError(
                f"there is no standalone Python for ARMv6, so {device.name} can't be given "
                f"Python {wanted}. Use an OS that has it, or build it on the board with pyenv."
            )
        listing = self._settings.python_downloads_json_url
        builds = self._listed_at(listing) if listing else _published(device, wanted)
        fitting = [build for build in builds if build.serves(device, wanted)]
        if not fitting:
            raise InputError(
                f"{listing or 'python-build-standalone'} has no Python {wanted} for "
                f"{device.machine} with {device.libc}. "
                "Name another version, or install it yourself."
            )
        build = max(fitting)
        if mirror := self._settings.python_install_mirror:
            build = build._replace(url=_RELEASES.sub(lambda _: mirror.rstrip("/"), build.url))
        if self._settings.python_downloads == "never" and not self._store.has(build.sha256 or None):
            raise NoFitError(
                f"Python {wanted} would have to be downloaded for {device.name}, and "
                '`python_downloads` or UV_PYTHON_DOWNLOADS forbids that. Set it to "automatic", '
                "or install that Python yourself."
            )
        return build if build.sha256 else build._replace(sha256=self._published_hash(build))

    def _listed_at(self, url: str) -> list[StandalonePython]:
        if (rows := self._read(url, _read_downloads)) is None:
            raise InputError(f"{url} does not exist. Correct `python_downloads_json_url`.")
        return [StandalonePython(Version(version), *rest) for version, *rest in rows]

    def _published_hash(self, build: StandalonePython) -> str:
        url = f"{build.url.rpartition('/')[0]}/SHA256SUMS"
        sums: dict[str, str] = self._read(url, _read_sums) or {}
        if not (sha256 := sums.get(unquote(last_segment(build.url)))):
            raise SourceError(
                f"{url} gives no hash for Python {build.version} on {build.platform}. "
                "Name another version, or if that is your mirror, copy the file there."
            )
        return sha256

    def _read(self, url: str, parse: Callable[[Page], Any]) -> Any:
        with contextlib.closing(Client(self._settings)) as client:
            return Pages(client, self._store.pages, self._reporter).read(url, parse)

    def archive(self, build: StandalonePython) -> str:
        """The path of its verified archive in the cache."""
        if not (self._store.has(build.sha256) or is_local(build.url)):
            self._reporter.step(f"Downloading Python {build.version}", is_slow=True)
        with contextlib.closing(Client(self._settings)) as client:
            fetcher = Fetcher(
                self._store, client, lambda *_: None, self._reporter, Latch(), lambda _: None, {}
            )
            try:
                return fetcher.archive(build.file)
            except SourceError as error:
                if is_local(build.url) or self._settings.offline:
                    raise
                cause = f"{build.url} is not there." if isinstance(error, GoneError) else error
                raise SourceError(
                    f"Python {build.version} can't be downloaded: {cause}\n"
                    "`python_install_mirror` names another place to get it from."
                ) from None

    def unpacked(self, build: StandalonePython, parent: Path | None = None) -> Path:
        """Its interpreter, in a folder under `parent`, or else in the cache."""
        folder = (parent or Path(self._store.roots, "pythons")) / build.folder_name

        def fill(draft: str) -> None:
            archive, filename = self.archive(build), build.file.filename
            self._reporter.step(f"Unpacking Python {build.version}")
            os.mkdir(draft)
            extract(archive, filename, draft)
            if not os.path.isfile(f"{draft}/{_COMMAND}"):
                raise VerificationError(f"{filename} has no {_COMMAND}. Tell whoever lists it.")
            _relocate(Path(draft, "python"))

        make_once(str(folder), fill)
        return folder / _COMMAND

    def for_this_machine(self, minor: str) -> Interpreter | None:
        """A Python of that version that runs here, if it is cached or may be fetched."""
        here = probe(Path(sys.executable), self._store.probes).device
        pattern = f"pythons/cpython-{minor}.*-{platform_of(here)}-*/{_COMMAND}"
        command = max(Path(self._store.roots).glob(pattern), default=None)
        if not command and self._settings.may_fetch_python:
            command = self.unpacked(self.find(here, Version(minor)))
        return probe(command, self._store.probes) if command else None


def _relocate(top: Path) -> None:
    """Correct what it tells a build about its own place and its compilers."""
    for path in top.glob("lib/python3*/_sysconfigdata_*.py"):
        if not path.is_symlink():
            path.write_bytes(path.read_bytes() + _RELOCATION.encode())
    for path in top.glob("lib/pkgconfig/*.pc"):
        path.write_bytes(path.read_bytes().replace(b"=/install", b"=${pcfiledir}/../.."))
