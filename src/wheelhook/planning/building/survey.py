"""Reads what an sdist says of itself, without running any of it."""

from __future__ import annotations

import contextlib
import io
import os
import re
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from packaging.version import Version

from wheelhook.model import limits
from wheelhook.model.names import normalise, parse_version
from wheelhook.model.releases import DistFile
from wheelhook.model.wheel import Metadata, egg_requirements
from wheelhook.planning.building.sources import is_venv
from wheelhook.store.disk import read_record, write_record
from wheelhook.store.fetcher import Fetcher
from wheelhook.store.text import table

_WANTED = re.compile(
    r"[^/]+/(PKG-INFO|pyproject\.toml|setup\.py|setup\.cfg)|(?:[^/]+/){1,2}[^/]+\.egg-info/(requires\.txt)"
)
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|pyx|i|f90|rs)$")
_NOT_BUILT = re.compile(r"/(tests?|docs?|examples?)/")


class Survey(NamedTuple):
    """What an sdist shows. Its metadata `is_exact` if every wheel built from it must agree."""

    metadata: Metadata
    is_exact: bool
    has_compiled_code: bool
    #: The project's normalised name and its version, where it states them plainly.
    name: str = ""
    version: str = ""

    @property
    def parsed_version(self) -> Version:
        return parse_version(self.version) or Version("0")


def survey(sdist: DistFile, fetcher: Fetcher) -> Survey:
    """Read an sdist, downloading it if need be. An unreadable one gives an empty survey."""
    sdist = fetcher.with_hash(sdist)
    assert sdist.sha256
    path = f"{fetcher.store.entry(sdist.sha256)}/survey-3.fact"
    if (saved := read_record(path)) is not None:
        fields, *others = saved
        return Survey(Metadata(tuple(map(tuple, fields))), *others)
    found = _survey(_members(fetcher.archive(sdist)))
    write_record(path, [found.metadata.fields, *found[1:]])
    return found


def survey_folder(project: str) -> Survey:
    return _survey(_files_in(project))


def _survey(members: Iterator[tuple[str, IO[bytes] | None]]) -> Survey:
    texts: dict[str, str] = {}
    has_compiled_code = False
    with contextlib.suppress(
        tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError
    ):
        for name, stream in members:
            has_compiled_code |= bool(_COMPILED.search(name) and not _NOT_BUILT.search(name))
            if stream and (wanted := _WANTED.fullmatch(name)):
                text = stream.read(limits.METADATA_BYTES).decode(errors="replace")
                texts.setdefault(wanted[1] or wanted[2], text)

    metadata = Metadata.parse(texts.get("PKG-INFO", ""))
    is_exact = _is_exact(metadata)
    fields = list(metadata.fields)
    if not is_exact and not metadata.get("Requires-Dist"):
        fields += egg_requirements(texts.get("requires.txt", ""))
    name, version = _name_and_version(metadata, texts)
    return Survey(Metadata(tuple(fields)), is_exact, has_compiled_code, normalise(name), version)


def _name_and_version(metadata: Metadata, texts: dict[str, str]) -> tuple[str, str]:
    """From PKG-INFO, or else from the project's own files, as a repository has only those."""
    if name := metadata.get("Name"):
        return name, metadata.get("Version") or ""
    pyproject = _parsed_toml(texts.get("pyproject.toml", ""))
    for stated in table(pyproject, "project"), table(pyproject, "tool", "poetry"):
        if "name" in stated:
            return str(stated["name"]), str(stated.get("version", ""))
    in_setup_py = r"""\bsetup\((?:[^()]|\([^()]*\)){0,2000}?\bname\s*=\s*["']([\w.-]+)["']"""
    found = re.search(r"(?m)^name\s*[=:]\s*([\w.-]+)", texts.get("setup.cfg", ""))
    found = found or re.search(in_setup_py, texts.get("setup.py", ""))
    return found[1] if found else "", ""


def _members(archive: str) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each file's name, with its bytes if it is one that we read."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist()[: limits.MEMBERS]:
                yield name, zipped.open(name) if _WANTED.fullmatch(name) else None
        return
    with tarfile.open(archive, "r|*") as tarred:
        for count, member in enumerate(tarred):
            if count > limits.MEMBERS or member.offset + member.size > limits.UNPACKED_BYTES:
                return
            if member.isfile():
                yield member.name.removeprefix("./"), tarred.extractfile(member)


def _files_in(project: str) -> Iterator[tuple[str, IO[bytes] | None]]:
    """As `_members`, for a folder. Hidden folders and venvs are no part of the project."""
    for folder, subfolders, names in os.walk(project):
        subfolders[:] = [
            name for name in subfolders if name[0] != "." and not is_venv(f"{folder}/{name}")
        ]
        for name in names:
            member = os.path.normpath(f"project/{os.path.relpath(folder, project)}/{name}")
            is_wanted = _WANTED.fullmatch(member) and os.path.isfile(f"{folder}/{name}")
            yield member, io.BytesIO(Path(folder, name).read_bytes()) if is_wanted else None


def _is_exact(metadata: Metadata) -> bool:
    """From version 2.2, PEP 643 has an sdist mark the fields that a build may change."""
    version = re.fullmatch(r"(\d+)\.(\d+)", metadata.get("Metadata-Version") or "")
    is_recent = version is not None and (int(version[1]), int(version[2])) >= (2, 2)
    return is_recent and "requires-dist" not in map(str.lower, metadata.get_all("Dynamic"))


def _parsed_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):  # the build will say what is wrong
        return {}


def build_requirements_in(project: str) -> list[str]:
    """What an unpacked project's pyproject.toml says that its build needs."""
    path = Path(project, "pyproject.toml")
    pyproject = _parsed_toml(path.read_text(errors="replace") if path.is_file() else "")
    listed = table(pyproject, "build-system").get("requires")
    return [line for line in listed if isinstance(line, str)] if isinstance(listed, list) else []
