"""Source code: unpacking it from an archive or from git, and reading it without running it."""

from __future__ import annotations

import contextlib
import io
import os
import re
import subprocess
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from packaging.direct_url import DirectUrl, VcsInfo
from packaging.version import Version

from wheelhook.formats.project_table import ProjectTable
from wheelhook.model import limits
from wheelhook.model.errors import InputError, SourceError
from wheelhook.model.names import normalise, parse_version
from wheelhook.model.releases import DistFile
from wheelhook.model.urls import USERINFO, split_login, with_login
from wheelhook.model.wheel import Metadata, egg_requirements
from wheelhook.planning.building.folders import source_files
from wheelhook.store.disk import read_record, write_record
from wheelhook.store.fetcher import Fetcher
from wheelhook.store.secrets import Secrets, take_login
from wheelhook.store.text import load_toml, table
from wheelhook.store.threads import raise_if_cancelled

_POLL_SECONDS = 0.1


class SourceCode(NamedTuple):
    """Something to build: an `archive`, or else a `folder`.

    `identity` is a hash or a commit, if its bytes can't change. An sdist that `is_listed` came from
    an index, not from the user. `names` are what the user's settings may call it: its name, if
    they gave one, and its address.
    """

    label: str
    archive: DistFile | None = None
    folder: str = ""
    subdirectory: str = ""
    identity: str | None = None
    editable: bool = False
    is_listed: bool = False
    names: tuple[str, ...] = ("",)
    #: A folder's hash as it is now, if its build reads nothing else.
    fingerprint: str = ""


def clone(url: str, folder: str) -> DirectUrl:
    """Check out `URL[@REVISION]`, and return its PEP 610 record."""
    parts = urlsplit(url)
    path, at, revision = parts.path.rpartition("@") if "@" in parts.path else (parts.path, "", "")
    address, secrets = f"{parts.scheme}://{parts.netloc}{path}", Secrets({})
    public, login = (address, None) if parts.netloc.startswith("git@") else take_login(address)
    real = secrets.reveal(split_login(address)[0] if "${" in parts.netloc else address)
    real = with_login(real, *login).replace(":@", "@", 1) if login else real

    def git(*arguments: str) -> str:
        return _git(public, secrets, *arguments)

    if revision.startswith("-") or (at and not revision):
        raise InputError(f"{url} names no revision after its @. Give a branch, a tag or a commit.")
    git("clone", "--quiet", "--no-checkout", "--", real, folder)
    checkout = revision or "HEAD"
    if revision.startswith("refs/"):
        git("-C", folder, "fetch", "--quiet", "origin", revision)
        checkout = "FETCH_HEAD"
    git("-C", folder, "checkout", "--quiet", checkout, "--")
    git("-C", folder, "submodule", "update", "--quiet", "--init", "--recursive")
    commit = git("-C", folder, "rev-parse", "HEAD")
    if real != public:  # git notes the address in these, where the build could read it
        for pattern in "config", "FETCH_HEAD", "logs/**/*":
            for note in filter(Path.is_file, Path(folder, ".git").rglob(pattern)):
                text = secrets.mask(USERINFO.sub("://", note.read_text(errors="surrogateescape")))
                note.write_text(text, errors="surrogateescape")
    return DirectUrl(
        url=public,
        vcs_info=VcsInfo(vcs="git", commit_id=commit, requested_revision=revision or None),
    )


def _git(address: str, secrets: Secrets, *arguments: str) -> str:
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    pipe = subprocess.PIPE
    try:
        git = subprocess.Popen(
            ["git", *arguments], stdout=pipe, stderr=pipe, errors="replace", env=environment
        )
    except FileNotFoundError:
        raise InputError(
            f"git is needed for {address}. Install the system's package of it."
        ) from None
    with git:
        try:
            output, errors = _output_of(git)
        finally:
            git.terminate()
    if git.returncode:
        raise SourceError(
            f"git failed on {address}:\n  {secrets.mask(errors.strip())}\n"
            "Check the address and the revision."
        )
    return output.strip()


def _output_of(git: subprocess.Popen[str]) -> tuple[str, str]:
    """Its output and its errors. It polls, since git's helpers may hold the pipes after it ends."""
    while True:
        raise_if_cancelled()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return git.communicate(timeout=_POLL_SECONDS)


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


def survey_folder(project: str, cache: str) -> Survey:
    return _survey(_files_in(project, cache))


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
    project = ProjectTable(_parsed_toml(texts.get("pyproject.toml", "")))
    if project.name:
        return project.name, project.version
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


def _files_in(project: str, cache: str) -> Iterator[tuple[str, IO[bytes] | None]]:
    """As `_members`, for a folder, without what is hidden or is no source."""
    for name in source_files(project, cache):
        member, path = f"project/{name}", Path(project, name)
        if "/." not in member:
            is_wanted = _WANTED.fullmatch(member) and path.is_file()
            yield member, io.BytesIO(path.read_bytes()) if is_wanted else None


def _is_exact(metadata: Metadata) -> bool:
    """From version 2.2, PEP 643 has an sdist mark the fields that a build may change."""
    version = re.fullmatch(r"(\d+)\.(\d+)", metadata.get("Metadata-Version") or "")
    is_recent = version is not None and (int(version[1]), int(version[2])) >= (2, 2)
    return is_recent and "requires-dist" not in map(str.lower, metadata.get_all("Dynamic"))


def _parsed_toml(text: str) -> dict[str, Any]:
    try:
        return load_toml(text)
    except (ValueError, RecursionError):  # the build will say what is wrong
        return {}


def build_requirements_in(project: str) -> list[str]:
    """What an unpacked project's pyproject.toml says that its build needs."""
    path = Path(project, "pyproject.toml")
    pyproject = _parsed_toml(path.read_text(errors="replace") if path.is_file() else "")
    listed = table(pyproject, "build-system").get("requires")
    return [line for line in listed if isinstance(line, str)] if isinstance(listed, list) else []
