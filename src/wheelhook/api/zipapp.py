"""Packs the wheelhook that is running into one file, which any Linux Python 3.11+ runs."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from wheelhook.devices.probe import Interpreter
from wheelhook.model.errors import InstallError
from wheelhook.model.names import normalise
from wheelhook.store.bytecode import compile_reproducibly
from wheelhook.store.cache import Store
from wheelhook.store.disk import replace_file
from wheelhook.store.filesets import parse_record

_PACKAGE = Path(__file__).parents[1]
# Compiled modules only speed up the Python beside them. The rest is for this machine, or for tools.
_LEFT_OUT = re.compile(r"^\.\./|^/|(^|/)(\.|__pycache__/)|\.(so|pyd|pyc|pth|exe)$|\.dist-info/")
_NOTICE = re.compile(r"(?i)METADATA|licenses/.+|(LICEN[CS]E|COPYING|NOTICE|AUTHORS)[^/]*")


def zipapp(store: Store, pythons: Iterable[Interpreter]) -> bytes:
    """wheelhook.pyz, with bytecode for each of these Pythons. It is reproducible."""
    by_tag = {python.cache_tag: python for python in pythons}
    pythons = [by_tag[tag] for tag in sorted(by_tag)]
    files, records = _installed_files()
    states = {name: os.stat(path) for name, path in files.items()}
    inputs = [
        {name: (state.st_size, state.st_ctime_ns) for name, state in states.items()},
        [(python.cache_tag, python.magic) for python in pythons],
    ]
    key = f"zipapp {_digest(json.dumps(inputs).encode())}"
    if (known := store.aliases.get(key)) and (path := Path(store.entry(known), "archive")).exists():
        store.touch(store.entry(known))
        if _digest(data := path.read_bytes()) == known:
            return data

    sources = {name: Path(path).read_bytes() for name, path in files.items()}
    data = _archive(sources | records, pythons, store)
    entry = store.entry(sha256 := _digest(data))
    replace_file(Path(entry, "archive"), data)
    store.grew(entry)
    store.aliases.put(key, sha256)
    return data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _installed_files() -> tuple[dict[str, str], dict[str, bytes]]:
    """By their names in the archive: where each file is now, and a RECORD for each project."""
    files: dict[str, str] = {}
    records = {}
    for name, distribution in _distributions().items():
        site = Path(str(distribution.locate_file("")))
        listed = [row.path for row in parse_record(distribution.read_text("RECORD") or "")]
        info = f"{name.replace('-', '_')}-{distribution.version}.dist-info"
        own = {}
        for path in listed:
            folder, _, inside = path.partition("/")
            if folder.endswith(".dist-info") and _NOTICE.fullmatch(inside):
                own[f"{info}/{inside}"] = f"{site}/{path}"
        if not own:
            raise _incomplete(f"the RECORD of {name}")
        if name == "wheelhook":  # an editable install lists none of its code
            site, listed = _PACKAGE.parent, list(_files_under(_PACKAGE))
        own |= {path: f"{site}/{path}" for path in listed if not _LEFT_OUT.search(path)}
        if lost := [path for path in own.values() if not os.path.isfile(path)]:
            raise _incomplete(lost[0])
        files |= own
        records[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in sorted(own)).encode()
    return files, records


def _files_under(package: Path) -> Iterator[str]:
    for folder, _, names in os.walk(package):
        inside = os.path.relpath(folder, package.parent)
        yield from (f"{inside}/{name}" for name in sorted(names))


def _distributions() -> dict[str, metadata.Distribution]:
    """wheelhook, and all that it requires."""
    found, due = {}, ["wheelhook"]
    while due:
        if (name := normalise(due.pop())) in found:
            continue
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise _incomplete(f"the metadata of {name}") from None
        lines = map(Requirement, found[name].requires or ())
        due += [line.name for line in lines if not line.marker or line.marker.evaluate()]
    return found


def _incomplete(what: str) -> InstallError:
    return InstallError(
        f"wheelhook can't copy itself into a bundle, since its installation lacks {what}. "
        "Install wheelhook again, in a venv of its own."
    )


def _archive(sources: Mapping[str, bytes], pythons: Sequence[Interpreter], store: Store) -> bytes:
    members = dict(sources)
    for python in pythons:
        members |= compile_reproducibly(sources, python.command, store)
    # The name of the folder that it unpacks to. Bytecode follows from the sources.
    build = _digest(repr(sorted((name, _digest(sources[name])) for name in sources)).encode())
    start = sources["wheelhook/api/zipapp_script.py"]
    members["__main__.py"] = start.replace(b"@BUILD@", build[:16].encode())
    stream = io.BytesIO()
    stream.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(stream, "w") as archive:
        for name in sorted(members):
            archive.writestr(zipfile.ZipInfo(name), members[name], zipfile.ZIP_DEFLATED)
    return stream.getvalue()
