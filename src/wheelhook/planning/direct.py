"""Opens a requirement that names a path or a URL."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

from packaging.direct_url import ArchiveInfo, DirectUrl, DirInfo

from wheelhook.model.errors import (
    HashMismatchError,
    InputError,
    NoFitError,
    SourceError,
    UnpinnedError,
    VerificationError,
)
from wheelhook.model.names import is_sha256, parse_filename
from wheelhook.model.policy import Policy, hashes_in_url
from wheelhook.model.releases import DIRECT, DistFile, Role
from wheelhook.model.requirements import Requirement
from wheelhook.model.urls import is_local, is_web, last_segment, local_path
from wheelhook.planning.artifacts import Direct
from wheelhook.planning.building.folders import fingerprint
from wheelhook.planning.building.sources import SourceCode, clone
from wheelhook.planning.builds import Builds
from wheelhook.planning.verifier import Verifier, explained_mismatch


def open_direct(requirement: Requirement, verifier: Verifier, builds: Builds) -> Direct:
    """The wheel that a path or URL holds, or that is built from the source code there."""
    if verifier.operation.is_confined:  # it could name our files, or use our logins
        raise NoFitError(
            f"{requirement.name} is required by its address, and a server takes packages only "
            "from its indexes. If you trust it, build it on the server with `Session.bundle()`."
        )
    verifier.operation.policy.require_pins([requirement], "named")
    try:
        with _opened(requirement, verifier) as (content, record):
            if isinstance(content, SourceCode):
                names = requirement.name, requirement.url or ""
                content = builds.of_named(content._replace(names=names))
    except HashMismatchError as error:
        raise explained_mismatch(error) from None

    # The wheel goes by the address that the user gave, for it or for its source.
    url = f"git+{record.url}" if record.vcs_info else record.url
    file = replace(content, url=url, source=DIRECT, role=Role.ADDITIVE, index="")
    return Direct(file, record.to_dict(generate_legacy_hash=True))


@contextlib.contextmanager
def _opened(
    requirement: Requirement, verifier: Verifier
) -> Iterator[tuple[DistFile | SourceCode, DirectUrl]]:
    """The wheel or the source code that it names, and its PEP 610 record."""
    assert requirement.url
    operation = verifier.operation
    url = requirement.url.partition("#")[0]
    subdirectory = parse_qs(urlsplit(requirement.url).fragment).get("subdirectory", [""])[0]

    if url.startswith("git+"):
        _refuse_if_hashed(requirement, operation.policy)
        url = url.removeprefix("git+")
        if operation.settings.offline and not is_local(url):
            raise SourceError(f"{url} can't be fetched, because `offline` is set. Run without it.")
        with operation.store.scratch() as folder:
            record = replace(clone(url, folder), subdirectory=subdirectory or None)
            assert record.vcs_info
            commit = record.vcs_info.commit_id
            yield SourceCode(url, folder=folder, subdirectory=subdirectory, identity=commit), record
        return

    url = operation.client.learn(url) if is_web(url) else url
    record = DirectUrl(url=url, subdirectory=subdirectory or None)
    if is_local(url) and not os.path.exists(local_path(url)):
        where = f"{requirement.origin}: " if requirement.origin else ""
        raise InputError(f"{where}{local_path(url)} does not exist. Check the path.")
    if is_local(url) and os.path.isdir(local_path(url)):
        _refuse_if_hashed(requirement, operation.policy)
        folder = os.path.join(local_path(url), subdirectory)
        source = SourceCode(folder.rstrip("/"), folder=folder, editable=requirement.editable)
        if not source.editable:
            source = source._replace(fingerprint=fingerprint(folder, str(operation.store.root)))
        yield source, replace(record, dir_info=DirInfo(editable=requirement.editable or None))
        return

    file = _checked_file(url, requirement, verifier)
    assert file.sha256
    record = replace(record, archive_info=ArchiveInfo(hashes={"sha256": file.sha256}))
    if file.is_wheel:
        yield file, record
    else:
        yield SourceCode(url, file, subdirectory=subdirectory, identity=file.sha256), record


def _refuse_if_hashed(requirement: Requirement, policy: Policy) -> None:
    if policy.requires_hashes or policy.hashes(requirement.name):
        raise InputError(
            f"{requirement} needs a hash, and a folder or a repository has none. Name a file."
        )


def _checked_file(url: str, requirement: Requirement, verifier: Verifier) -> DistFile:
    """The file at `url`, held to the hashes in its address and in the user's files."""
    in_url = hashes_in_url(requirement.url or "")
    pinned = requirement.hashes or verifier.operation.policy.hashes(requirement.name)
    file = DistFile(_filename(url), url, _sole_sha256(in_url or pinned), source=DIRECT)
    file = verifier.fetcher.with_hash(file)
    try:
        verifier.check_hashes(file, in_url)
        verifier.check_hashes(file, pinned)
    except UnpinnedError as error:
        raise VerificationError(str(error)) from None  # there is no other file to try
    return file


def _sole_sha256(hashes: frozenset[str]) -> str | None:
    if len(hashes) != 1:
        return None
    algorithm, _, digest = min(hashes).partition(":")
    return digest if algorithm == "sha256" and is_sha256(digest) else None


def _filename(url: str) -> str:
    name = last_segment(url)
    if parse_filename(name):
        return name
    if name.lower().endswith(".whl"):
        raise InputError(
            f"{name} is not a wheel's file name, NAME-VERSION-PYTHON-ABI-PLATFORM.whl. "
            "Restore its name."
        )
    return "archive-0.zip"  # such as a forge's main.zip; its kind is read from its bytes
