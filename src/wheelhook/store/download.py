"""Brings one file into the cache, hashing it on the way, or reads only pieces of it."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import IO

from wheelhook.model import limits
from wheelhook.model.errors import GoneError, HashMismatchError, SourceError, VerificationError
from wheelhook.model.events import Event, Reporter
from wheelhook.model.releases import DistFile
from wheelhook.model.text import in_bytes
from wheelhook.model.urls import index_name, is_local, local_path
from wheelhook.store.client import Client, CutError, back_off, content_length
from wheelhook.store.disk import require_space
from wheelhook.store.threads import raise_if_cancelled, sleep

PluginFetch = Callable[[DistFile, int], Iterable[bytes] | None]
# A rebuild may differ in size, and is read to its end so that its hash can be shown.
_OVERSIZE_BYTES = 2**26


def digest_of(path: str, algorithm: str = "sha256") -> str:
    with open(path, "rb", buffering=0) as stream:
        hasher = hashlib.new(algorithm, usedforsecurity=False)
        return hashlib.file_digest(stream, lambda: hasher).hexdigest()


def check_other_hash(file: DistFile, path: str) -> None:
    """Raise VerificationError unless the bytes have the source's hash of another kind."""
    algorithm = file.other_hash.partition(":")[0]
    actual = algorithm and f"{algorithm}:{digest_of(path, algorithm)}"
    if actual != file.other_hash:
        raise VerificationError(
            f"the hash of {file.filename} from {index_name(file.url)} is wrong; "
            f"nothing was installed\n  expected {file.other_hash}\n  received {actual}\n"
            "It was altered or replaced. Try again with `refresh`, then report it."
        )


class Download:
    """One file's download. It appends to `path`, so what an earlier run left there is resumed."""

    def __init__(
        self, file: DistFile, path: str, client: Client, plugins: PluginFetch, reporter: Reporter
    ) -> None:
        self._file, self._path = file, path
        self._client, self._plugins, self._reporter = client, plugins, reporter
        self._total = file.size

    def run(self) -> str:
        """The SHA-256 of the complete file, which is the listed one if there is one."""
        file = self._file
        if (file.size or 0) > limits.ARCHIVE_BYTES:
            raise self._too_large(limits.ARCHIVE_BYTES)
        require_space(os.path.dirname(self._path), file.size or 0, file.filename)
        is_resumed = os.path.exists(self._path) and os.path.getsize(self._path) > 0
        actual, size = self._receive()
        if file.sha256 not in (None, actual) and is_resumed:
            os.unlink(self._path)  # the old part may be damaged, or of an earlier build
            actual, size = self._receive()
        try:
            if file.sha256 not in (None, actual) or file.size not in (None, size):
                raise self._mismatch(actual, size)
            check_other_hash(file, self._path)
        except VerificationError:
            os.unlink(self._path)
            raise
        return actual

    def _receive(self) -> tuple[str, int]:
        with open(self._path, "a+b") as out:
            out.seek(0)
            self._hash = hashlib.file_digest(out, "sha256")
            failures, furthest = 0, out.tell()
            while True:
                try:
                    self._append(out)
                    return self._hash.hexdigest(), out.tell()
                except CutError as error:
                    # Any progress resets the count of retries.
                    failures = 0 if out.tell() > furthest else failures + 1
                    furthest = max(furthest, out.tell())
                    if failures > self._client.settings.retries:
                        of_total = f" of {self._total:,}" if self._total else ""
                        raise SourceError(
                            f"{self._file.filename} was cut short at {furthest:,}{of_total} bytes: "
                            f"{error}. Run the command again to resume."
                        ) from None
                    sleep(back_off(failures - 1) if failures else 0)

    def _append(self, out: IO[bytes]) -> None:
        file = self._file
        limit = limits.ARCHIVE_BYTES if file.size is None else 2 * file.size + _OVERSIZE_BYTES
        chunks = self._plugins(file, out.tell())
        if chunks is None:
            chunks = self._from_disk(out.tell()) if is_local(file.url) else self._from_web(out)
        event = Event("download", file.filename, package=file.name, phase="download")
        for chunk in chunks:
            out.write(chunk)
            self._hash.update(chunk)
            raise_if_cancelled()
            if out.tell() > limit:
                os.unlink(self._path)
                raise self._too_large(limit)
            self._reporter.emit(replace(event, done=out.tell(), total=self._total))

    def _from_disk(self, offset: int) -> Iterator[bytes]:
        path = local_path(self._file.url)
        try:
            with open(path, "rb") as stream:
                stream.seek(offset)
                while chunk := stream.read(2**18):
                    yield chunk
        except OSError as error:
            raise SourceError(
                f"can't read {path}: {error.strerror}. Check that it is there and readable."
            ) from None

    def _from_web(self, out: IO[bytes]) -> Iterator[bytes]:
        file, offset = self._file, out.tell()
        headers = {"Accept-Encoding": "identity"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
        with self._client.get(file.url, headers) as response:
            self._reporter.detail(f"GET {file.url}: {response.status_code}")
            if response.status_code == 404:
                raise GoneError(
                    f"{file.filename} is gone from {file.url} (HTTP 404). It was deleted upstream; "
                    "if a lock names it, run `Session.lock(upgrade=True)`.",
                    file,
                )
            if response.status_code == 416 and offset:
                return  # we have all that there is
            resumed = re.match(
                rf"bytes {offset}-\d+/(\d{{1,18}})", response.headers.get("Content-Range", "")
            )
            declared = int(resumed[1]) if resumed else content_length(response)
            if not resumed:
                out.seek(0)
                out.truncate()
                self._hash = hashlib.sha256()
                if response.status_code == 206:
                    raise CutError("the server sent the wrong part")
            self._total = declared or file.size
            yield from self._client.chunks(response)
        # Without a Content-Length, only the listed size can tell whether the body is complete.
        if out.tell() < (declared if declared is not None else file.size or 0):
            raise CutError("the server stopped early")

    def _too_large(self, limit: int) -> VerificationError:
        return VerificationError(
            f"{self._file.filename} is larger than the limit of {in_bytes(limit)}. "
            "Tell whoever lists it."
        )

    def _mismatch(self, actual: str, size: int) -> HashMismatchError:
        file = self._file
        listed_size = "" if file.size is None else f" ({file.size:,} bytes)"
        lines = [
            f"the hash or size of {file.filename} from {index_name(file.url)} is wrong; "
            "nothing was installed",
            f"  expected sha256:{file.sha256 or '(none listed)'}{listed_size}",
            f"  received sha256:{actual} ({size:,} bytes)",
        ]
        is_truncated = False
        with contextlib.suppress(OSError), open(self._path, "rb") as stream:
            if stream.read(512).lstrip()[:1] == b"<":
                lines.append(
                    "What arrived is a web page: a captive portal or a proxy may be in the way."
                )
            elif is_local(file.url) and size < (file.size or 0):
                lines.append("The file was cut short: copy it again.")
                is_truncated = True
        return HashMismatchError("\n".join(lines), file, actual, is_truncated=is_truncated)


# A wheel's directory, and nearly always its METADATA, are at its end.
_WINDOW_BYTES = 2**17
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-\d+/(\d{1,18})")


class RemoteFile(io.RawIOBase):
    """A seekable file over HTTP Range requests. Raises SourceError if the server ignores them."""

    def __init__(self, client: Client, url: str) -> None:
        self._client, self._url = client, url
        self._position = self.size = 0
        self._pieces: list[tuple[int, bytes]] = []
        self._load(f"-{_WINDOW_BYTES}")

    def _load(self, span: str) -> tuple[int, bytes]:
        """Fetch and keep a range. Returns its offset and its bytes."""
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        with self._client.get(self._url, headers) as response:
            found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if response.status_code != 206 or not found:
                raise SourceError(f"{self._url} is sent whole or not at all")
            self.size = int(found[2])
            piece = (int(found[1]), self._client.body(response, limits.DOCUMENT_BYTES))
        self._pieces.append(piece)
        return piece

    def _piece_covering(self, start: int, end: int) -> tuple[int, bytes]:
        for offset, data in self._pieces:
            if offset <= start and end <= offset + len(data):
                return offset, data
        last = min(end + _WINDOW_BYTES, self.size) - 1
        return self._load(f"{start}-{last}")

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}
        self._position = max(0, starts[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self.size if size < 0 else min(start + size, self.size)
        if start >= end:
            return b""
        offset, data = self._piece_covering(start, end)
        self._position = end
        return data[start - offset : end - offset]
