"""Puts source code into a folder: from an archive, or from git."""

import contextlib
import glob
import os
import shutil
import stat
import subprocess
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.direct_url import DirectUrl, VcsInfo

from wheelhook.model import limits
from wheelhook.model.errors import InputError, SourceError, VerificationError
from wheelhook.model.releases import DistFile
from wheelhook.model.urls import split_login
from wheelhook.store.threads import raise_if_cancelled

_PRIVATE = (".env", ".netrc", ".pypirc")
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


def extract(archive: str, filename: str, folder: str) -> str:
    """Unpack an archive into `folder`, and return the project's folder.

    Links are made last, so that nothing can be written through one.
    """
    try:
        unpack = _extract_zip if zipfile.is_zipfile(archive) else _extract_tar
        _make_links(unpack(archive, folder), folder)
    except (
        ValueError,
        EOFError,
        KeyError,
        FileExistsError,
        RuntimeError,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        raise VerificationError(f"{filename} is refused: {error}. Pin another version.") from None
    entries = os.listdir(folder)
    if len(entries) == 1 and os.path.isdir(f"{folder}/{entries[0]}"):
        return f"{folder}/{entries[0]}"
    return folder


def copy_folder(folder: str, copy: str) -> str:
    """Copy a project for a root, less venvs, earlier builds and the usual credentials."""

    def left_out(parent: str, names: list[str]) -> list[str]:
        if os.path.basename(parent) == ".git":
            return ["config"]
        built_here = glob.glob("build/bdist.*", root_dir=parent)
        return [
            name
            for name in names
            if name in _PRIVATE or is_venv(f"{parent}/{name}") or (name == "build" and built_here)
        ]

    return shutil.copytree(folder, copy, symlinks=True, ignore=left_out)


def is_venv(folder: str) -> bool:
    return os.path.exists(f"{folder}/pyvenv.cfg")


def _extract_zip(archive: str, folder: str) -> dict[str, str]:
    """Unpack all but the symbolic links, and return the target of each of those."""
    links = {}
    with zipfile.ZipFile(archive) as packed:
        _check([(member.filename, member.file_size) for member in packed.infolist()])
        for member in packed.infolist():
            mode = member.external_attr >> 16
            if stat.S_ISLNK(mode):
                links[member.filename] = packed.read(member).decode()
            else:
                path = packed.extract(member, folder)
                os.chmod(path, os.stat(path).st_mode | mode & 0o111)
    return links


def _extract_tar(archive: str, folder: str) -> dict[str, str]:
    """As `_extract_zip`. By hand, since bookworm's Python has no extraction filters."""
    links = {}
    with tarfile.open(archive) as packed:
        _check([(member.name, member.size) for member in packed])
        for member in packed:
            path = os.path.join(folder, member.name)
            os.makedirs(path if member.isdir() else os.path.dirname(path), exist_ok=True)
            if member.issym():
                links[member.name] = member.linkname
            elif not member.isdir() and (stream := packed.extractfile(member)):
                with open(path, "wb") as out:
                    shutil.copyfileobj(stream, out)
                os.chmod(path, 0o755 if member.mode & 0o100 else 0o644)
                os.utime(path, (member.mtime, member.mtime))
    return links


def _make_links(links: dict[str, str], folder: str) -> None:
    # With every parent a real folder first, no link can be made by way of another.
    for name in links:
        os.makedirs(os.path.dirname(f"{folder}/{name}"), exist_ok=True)
    for name, target in links.items():
        os.symlink(target, f"{folder}/{name}")
    for name in links:
        if not Path(os.path.realpath(f"{folder}/{name}")).is_relative_to(os.path.realpath(folder)):
            raise ValueError(f"the link {name!r} leads out of its folder")


def _check(members: list[tuple[str, int]]) -> None:
    if len(members) > limits.MEMBERS or sum(size for _, size in members) > limits.UNPACKED_BYTES:
        raise ValueError("it is past the limit on members or unpacked size")
    for name, _ in members:
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError(f"the path {name!r} escapes its folder")


def clone(url: str, folder: str) -> DirectUrl:
    """Check out `URL[@REVISION]`, and return its PEP 610 record."""
    parts = urlsplit(url)
    path, at, revision = parts.path.rpartition("@") if "@" in parts.path else (parts.path, "", "")
    address = f"{parts.scheme}://{parts.netloc}{path}"
    if revision.startswith("-") or (at and not revision):
        raise InputError(f"{url} names no revision after its @. Give a branch, a tag or a commit.")
    _git(address, "clone", "--quiet", "--no-checkout", "--", address, folder)
    checkout = revision or "HEAD"
    if revision.startswith("refs/"):
        _git(address, "-C", folder, "fetch", "--quiet", "origin", revision)
        checkout = "FETCH_HEAD"
    _git(address, "-C", folder, "checkout", "--quiet", checkout, "--")
    _git(address, "-C", folder, "submodule", "update", "--quiet", "--init", "--recursive")
    commit = _git(address, "-C", folder, "rev-parse", "HEAD")
    public = address if parts.netloc.startswith("git@") else split_login(address)[0]
    return DirectUrl(
        url=public,
        vcs_info=VcsInfo(vcs="git", commit_id=commit, requested_revision=revision or None),
    )


def _git(address: str, *arguments: str) -> str:
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    pipe = subprocess.PIPE
    try:
        git = subprocess.Popen(
            ["git", *arguments], stdout=pipe, stderr=pipe, errors="replace", env=environment
        )
    except FileNotFoundError:
        raise InputError(f"git is needed for {address}. Install it: sudo apt install git") from None
    with git:
        try:
            output, errors = _output_of(git)
        finally:
            git.terminate()
    if git.returncode:
        raise SourceError(
            f"git failed on {address}:\n  {errors.strip()}\nCheck the address and the revision."
        )
    return output.strip()


def _output_of(git: subprocess.Popen[str]) -> tuple[str, str]:
    """Its output and its errors. It polls, since git's helpers may hold the pipes after it ends."""
    while True:
        raise_if_cancelled()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return git.communicate(timeout=_POLL_SECONDS)
