"""Decides where each file of a cached wheel goes, and makes the package's metadata files."""

import contextlib
import json
import os
import re
import shlex
import stat
from typing import NamedTuple

from wheelhook.environment.installed import RECEIPT, Distribution
from wheelhook.model.environment import SCHEMES, Environment
from wheelhook.model.plan import Package
from wheelhook.store.bytecode import Bytecode
from wheelhook.store.filesets import FileSet, amend_record, format_record, hash_of_bytes
from wheelhook.store.wheels import StoredWheel

_LONGEST_SHEBANG = 127


class NewFile(NamedTuple):
    """A file to install. `content` is the path of a cached file, or the bytes to write.

    `hash` is as in RECORD. A file `may_link` if it already has the owner and mode that a new file
    would get. A file that `keeps_mode` is the user's own, so the umask doesn't apply.
    """

    owner: str
    content: str | bytes
    hash: str
    size: int
    executable: bool = False
    may_link: bool = False
    keeps_mode: bool = False


class Layout:
    """An environment's folders, with links resolved. A change's paths are relative to `base`."""

    def __init__(self, environment: Environment) -> None:
        self.environment, self.umask = environment, _umask()
        self.folders = {
            scheme: os.path.realpath(getattr(environment, scheme)) for scheme in SCHEMES
        }
        self.base = os.path.commonpath(self.folders.values())
        self._prefixes = {
            scheme: "" if folder == self.base else os.path.relpath(folder, self.base) + "/"
            for scheme, folder in self.folders.items()
        }

    def prefixes(self, project: str) -> dict[str, str]:
        """For each scheme, what leads from `base` to a project's files."""
        return {**self._prefixes, "headers": f"{self._prefixes['headers']}{project}/"}


def unpacked_files(wheel: StoredWheel, layout: Layout, *, link: bool = False) -> dict[str, NewFile]:
    """The wheel's own files, by their paths from `layout.base`."""
    name, sources, files = wheel.file.name, wheel.unpacked(), {}
    prefixes = layout.prefixes(name)
    linkable = _linkable_modes(sources, layout.umask) if link else ()
    for cached, digest, size, mode in sources.rows:
        scheme, _, path = cached.partition("/")
        source, executable = f"{wheel.tree}/{cached}", bool(mode & stat.S_IXUSR)
        if scheme == "scripts" and (script := _with_shebang(source, layout.environment.shebang)):
            file = written(name, script, executable=True)
        else:
            file = NewFile(name, source, f"sha256={digest}", size, executable, mode in linkable)
        files[prefixes[scheme] + path] = file
    return files


def bytecode_files(
    name: str, bytecode: Bytecode, layout: Layout, *, link: bool
) -> dict[str, NewFile]:
    """A project's bytecode, by its paths from `layout.base`."""
    files = {}
    prefixes = layout.prefixes(name)
    linkable = _linkable_modes(bytecode.files, layout.umask) if link else ()
    for cached, _, size, mode in bytecode.files.rows:
        scheme, _, path = cached.partition("/")
        # Python may rewrite bytecode, so RECORD gives it no hash.
        file = NewFile(name, f"{bytecode.tree}/{cached}", "", size, may_link=mode in linkable)
        files[prefixes[scheme] + path] = file
    return files


def with_metadata(
    package: Package, wheel: StoredWheel, files: dict[str, NewFile], layout: Layout
) -> dict[str, NewFile]:
    """The package's `files`, and those that an install adds to its .dist-info folder."""
    site = layout.prefixes(package.name)[wheel.root_scheme]
    info = f"{site}{wheel.dist_info}"
    added = _metadata_files(package)
    files = files | {f"{info}/{name}": written(package.name, added[name]) for name in added}
    rows = [
        (
            path.removeprefix(site)
            if path.startswith(site)
            else os.path.relpath(f"/{path}", f"/{site}"),
            file.hash,
            str(file.size) if file.hash else "",
        )
        for path, file in files.items()
    ]
    rows.append((f"{wheel.dist_info}/RECORD", "", ""))
    files[f"{info}/RECORD"] = written(package.name, format_record(rows))
    return files


def _linkable_modes(files: FileSet, umask: int) -> tuple[int, ...]:
    """The modes that this run would give new files; none if these are someone else's.

    A link shares its owner and mode with every environment that has the file.
    """
    if files.owner not in (None, (os.geteuid(), os.getegid())):
        return ()
    return stat.S_IFREG | 0o666 & ~umask, stat.S_IFREG | 0o777 & ~umask


def _umask() -> int:
    # os.umask reads it only by changing it, under the other threads' feet.
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        if found := re.search(rb"Umask:\s*(\d+)", status.read(256)):
            return int(found[1], 8)
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def written(owner: str, data: bytes, *, executable: bool = False) -> NewFile:
    return NewFile(owner, data, hash_of_bytes(data), len(data), executable)


def _metadata_files(package: Package) -> dict[str, bytes]:
    """The files, other than RECORD, that an install adds to the .dist-info folder."""
    file = package.file
    receipt: dict[str, object] = {
        "format": 1,
        "filename": file.filename,
        "sha256": file.sha256,
        "source": file.source,
        "apt": package.apt,
    }
    if file.index:
        receipt |= {"index": file.index, "role": file.role.value}
    if package.replaces:
        receipt["replaces"] = package.replaces
    if package._added:
        receipt["added"] = package._added
    if package._is_pinned:
        receipt["pinned"] = True
    files = {"INSTALLER": b"wheelhook\n", RECEIPT: json.dumps(receipt).encode()}
    if package.requested:
        files["REQUESTED"] = package._request.encode()
    if package.direct_url:
        files["direct_url.json"] = json.dumps(package.direct_url, sort_keys=True).encode()
    return files


def with_request(distribution: Distribution, text: str | None) -> dict[str, NewFile | None]:
    """The files to write, by absolute path, to replace a package's REQUESTED or to remove it."""
    name, info = distribution.name, os.path.realpath(distribution.info)
    request = None if text is None else text.encode()
    files = {f"{info}/REQUESTED": None if request is None else written(name, request)}
    if record := distribution.read("RECORD"):
        amended = amend_record(record, {f"{os.path.basename(info)}/REQUESTED": request})
        files[f"{info}/RECORD"] = written(name, amended)
    return files


def _with_shebang(script: str, python: str) -> bytes | None:
    """The script as `python` will run it. None unless it starts with the placeholder `#!python`."""
    # Not `installer.utils.fix_shebang`: it drops the -u of `#!python -u`, and for `/a b/python`
    # it writes a line that the kernel can't run.
    with open(script, "rb") as stream:
        if stream.read(8) != b"#!python":
            return None
        options = stream.readline().partition(b" ")[2].strip()
        return _shebang(python, options) + stream.read()


def _shebang(python: str, options: bytes) -> bytes:
    command = os.fsencode(python)
    if python.startswith("/usr/bin/env "):
        return b"#!%s\n" % command  # env takes no further word
    if options:
        options = b" " + options
    if not re.search(r"\s", python) and len(b"#!%s\n" % command) <= _LONGEST_SHEBANG:
        return b"#!%s%s\n" % (command, options)
    # The kernel can't run that line. These are a command to sh, and a string to Python.
    quoted = os.fsencode(shlex.quote(python))
    return b"#!/bin/sh\n'''exec' %s%s \"$0\" \"$@\"\n' '''\n" % (quoted, options)
