"""Works out what a release would require, without building it or downloading a wheel."""

from __future__ import annotations

import contextlib

from wheelhook.model.errors import SourceError, VerificationError
from wheelhook.model.releases import DistFile, Role
from wheelhook.model.wheel import Metadata
from wheelhook.planning.verifier import Verifier

# A guess is not worth a large download.
LARGEST_SDIST_BYTES = 8 * 2**20


def estimated_metadata(
    file: DistFile, verifier: Verifier, *, must_be_exact: bool = False
) -> Metadata | None:
    """The metadata of another platform's wheel of the release, else its sdist's PKG-INFO."""
    siblings = verifier.finder.project(file.name).files_of(file.version)
    for other in _files_to_read([file, *siblings]):
        # An estimate that fails leaves the failure to whoever needs the file.
        with contextlib.suppress(SourceError, VerificationError):
            if metadata := _metadata_in(other, verifier, must_be_exact):
                return metadata
    return None


def _files_to_read(files: list[DistFile]) -> list[DistFile]:
    """One wheel, for Linux if there is one, then one sdist."""
    # A supplement's wheels are rebuilds, and its server is small.
    wheels = [
        file
        for file in files
        if file.is_wheel and (file.has_metadata or file.role is not Role.SUPPLEMENT)
    ]
    wheels.sort(key=lambda file: file.is_native and "linux" not in file.platforms[0])
    sdists = [file for file in files if not file.is_wheel]
    small = [file for file in sdists if (file.size or 0) <= LARGEST_SDIST_BYTES]
    return [*wheels[:1], *small[:1]]


def _metadata_in(file: DistFile, verifier: Verifier, must_be_exact: bool) -> Metadata | None:
    if file.is_wheel:
        # A setup.py may add requirements on Windows alone, with no marker.
        is_alike = not file.is_native or "linux" in file.platforms[0]
        return verifier.fetcher.peek(file) if is_alike or not must_be_exact else None
    from wheelhook.planning.building.sources import survey

    found = survey(file, verifier.fetcher)
    return found.metadata if found.is_exact or not must_be_exact else None
