"""Writing safely: through power cuts and full cards, under locks, and for the right owner.

The lock is the kernel's, on the folder itself: it leaves no file, and dies with its holder.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import math
import os
import re
import shutil
import stat
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from wheelhook.model.errors import InstallError, OutOfMemoryError
from wheelhook.model.text import in_bytes
from wheelhook.store.threads import sleep

_SPARE_BYTES = 2**20
#: The errors of a hard link that a copy would not meet.
NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP, errno.EACCES, errno.ENOSYS)


def flush(paths: Iterable[str | Path]) -> None:
    """Wait until these files and folders are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Some file systems can't sync a folder.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


def flush_file_system(folder: str) -> None:
    """Wait for all writes to `folder`'s file system: far cheaper than thousands of fsyncs."""
    try:
        import ctypes

        syncfs = ctypes.CDLL(None, use_errno=True).syncfs
    except (ImportError, AttributeError, OSError):
        os.sync()
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a draft that replaces `path`, atomically and durably, if the block succeeds.

    A link is followed, and the mode is kept.
    """
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as stream:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(stream.fileno(), path.stat().st_mode & 0o777)
            yield stream
        flush([draft])
        os.replace(draft, path)
        flush([path.parent])
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, data: bytes) -> None:
    """Write a file atomically and durably."""
    with replacing(path) as stream:
        stream.write(data)


def link_or_copy(source: str, target: str) -> None:
    """Make a hard link, or a copy where the file system allows no link."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno not in NO_LINKS:
            raise
        shutil.copy2(source, target, follow_symlinks=False)


def clone_or_copy(source: str, target: int) -> os.stat_result:
    """Fill an empty, open file, sharing blocks if the file system can. Returns `source`'s stat."""
    descriptor = os.open(source, os.O_RDONLY)
    try:
        status = os.fstat(descriptor)
        left = status.st_size
        # The kernel clones on Btrfs, XFS and ZFS. It may refuse, as between two file systems.
        with contextlib.suppress(OSError, AttributeError):
            while left and (copied := os.copy_file_range(descriptor, target, left)):
                left -= copied
        if left:
            with (
                open(descriptor, "rb", closefd=False) as old,
                open(target, "wb", closefd=False) as new,
            ):
                shutil.copyfileobj(old, new)
        return status
    finally:
        os.close(descriptor)


def has_space(folder: str, size: int) -> bool:
    """Whether `size` bytes, and some to spare, are free at `folder`."""
    return free_bytes(folder) >= size + _SPARE_BYTES


def require_space(folder: str, size: int, purpose: str) -> None:
    """Raise InstallError unless the folder `has_space`."""
    if not has_space(folder, size):
        raise InstallError(
            f"not enough free space for {purpose}: it needs {in_bytes(size + _SPARE_BYTES)}, "
            f"and {folder} has {in_bytes(int(free_bytes(folder)))}. {_how_to_free(folder)}"
        ) from OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_lack_of_space(error: BaseException | None) -> bool:
    """Whether the error comes from a disk that is full, or would be."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return error is not None and is_lack_of_space(error.__cause__)


def free_bytes(folder: str) -> float:
    usage = os.statvfs(folder)
    if usage.f_files and not usage.f_ffree:
        return 0  # it can hold no more files
    blocks = usage.f_bfree if os.geteuid() == 0 else usage.f_bavail
    return blocks * usage.f_frsize if usage.f_blocks else math.inf


def _how_to_free(path: object) -> str:
    """Advice for a full disk at `path`, which may be unknown. TMPDIR may be on another disk."""
    with contextlib.suppress(OSError):
        temporary = temporary_place()
        if isinstance(path, str):
            is_temporary = path.startswith(os.path.join(temporary, "wheelhook-"))
        else:
            is_apart = os.stat(temporary).st_dev != os.stat(".").st_dev
            is_temporary = is_apart and free_bytes(temporary) < _SPARE_BYTES
        if is_temporary:
            return f"Free some in the temporary folder, {temporary}, or set TMPDIR to another."
    return "Free some (`Session.prune_cache()` may help) and try again."


def describe_disk_error(error: OSError) -> str:
    """Describe a failed read or write: its cause, and what to do next."""
    if is_lack_of_space(error):
        return f"no space is left on the disk. {_how_to_free(error.filename)}"
    place = f" ({error.filename})" if isinstance(error.filename, str) else ""
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        advice = "Use a venv, `target` or `cache_dir` that you may write to."
    elif error.errno in (errno.EAGAIN, errno.EMFILE, errno.ENFILE):
        advice = "A limit on processes or open files was met. Raise it (see `ulimit -a`)."
    else:
        advice = "Fix that and try again."
    return f"{error.strerror or error}{place}. {advice}"


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    """Turn a lack of memory, and any OSError but a broken pipe, into an InstallError."""
    try:
        yield
    except BrokenPipeError:  # only a reader, such as `head`, that has had enough
        raise
    except MemoryError:
        raise OutOfMemoryError from None
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise OutOfMemoryError from None
        raise InstallError(
            f"a file can't be read or written: {describe_disk_error(error)}"
        ) from error


def _is_in_memory(folder: str) -> bool:
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        disk = os.stat(folder).st_dev
        mount = rb"(?m)^\d+ \d+ %d:%d .* - (tmpfs|ramfs|\w+ /dev/zram)"
        return bool(re.search(mount % (os.major(disk), os.minor(disk)), mounts.read()))
    return False


def temporary_place() -> str:
    """The folder for temporary files: TMPDIR, or one on a disk if /tmp is in memory."""
    usual = tempfile.gettempdir()
    places = ["/tmp", "/var/tmp", os.path.expanduser("~")] if usual == "/tmp" else []
    on_disk = (place for place in places if os.access(place, os.W_OK) and not _is_in_memory(place))
    return next(on_disk, usual)


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder that is fit for large files, for the length of the block."""
    try:
        folder = tempfile.TemporaryDirectory(
            prefix="wheelhook-", dir=temporary_place(), ignore_cleanup_errors=True
        )
    except OSError as error:
        raise InstallError(
            f"no temporary folder can be made: {error.strerror}. "
            "Free some space there, or set TMPDIR to another."
        ) from None
    with folder:
        yield Path(folder.name)


# A blocking `flock` could not be cancelled.
_POLL_SECONDS = 0.02


class InUseError(Exception):
    """Someone else has the lock."""


def give_up() -> None:
    """An `on_wait` that raises InUseError instead of waiting."""
    raise InUseError


@contextlib.contextmanager
def folder_lock(
    folder: str, *, shared: bool = False, on_wait: Callable[[], object] | None = None
) -> Iterator[None]:
    """Lock `folder`, making it if need be. `on_wait` runs before any waiting, and may raise."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    while True:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not _try_to_lock(descriptor, mode):
                if on_wait:
                    on_wait()
                while not _try_to_lock(descriptor, mode):
                    sleep(_POLL_SECONDS)
            # The last holder may have removed the folder.
            if os.path.isdir(folder) and os.path.samestat(os.fstat(descriptor), os.stat(folder)):
                yield
                return
        finally:
            os.close(descriptor)


def _try_to_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def make_once(folder: str, fill: Callable[[str], object]) -> None:
    """Have `fill` make a folder, whole or not at all, unless it is there."""
    if os.path.isdir(folder):
        return
    draft = f"{folder}.lock/draft"
    with folder_lock(f"{folder}.lock"):
        if not os.path.isdir(folder):
            shutil.rmtree(draft, ignore_errors=True)
            try:
                fill(draft)
                flush_file_system(draft)
                os.rename(draft, folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)


Owner = tuple[int, int]


def other_owner(place: Path) -> Owner | None:
    """If we are root: the user and group of `place`, or of the folder that will hold it.

    None if that is root's too.
    """
    if os.geteuid():
        return None
    status = next(folder for folder in (place, *place.absolute().parents) if folder.exists()).stat()
    return (status.st_uid, status.st_gid) if status.st_uid else None


def hand_over(top: str | Path, owner: Owner) -> None:
    """Give a folder and root's files in it to `owner`, except files with other hard links."""
    for _, _, files, folder in os.fwalk(top):
        links = (entry.name for entry in os.scandir(folder) if entry.is_symlink())
        for name in {".", *files, *links}:
            # FAT keeps no owners.
            with contextlib.suppress(PermissionError, FileNotFoundError):
                status = os.lstat(name, dir_fd=folder)
                if not status.st_uid and (name == "." or status.st_nlink == 1):
                    os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)


def let_all_read(path: str | Path) -> None:
    """Make a file or a folder readable by everyone, as `chmod a+rX` does."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    with contextlib.suppress(PermissionError):
        os.chmod(path, mode | (0o555 if mode & stat.S_IXUSR else 0o444))


def read_record(path: str) -> Any:
    """The value saved at `path`, or None if it is missing or damaged."""
    try:
        with open(path, "rb", buffering=0) as stream:
            data = stream.read()
        checksum, body = data[:8], data[8:]
        return json.loads(body) if int(checksum, 16) == zlib.crc32(body) else None
    except (OSError, ValueError):
        return None


def write_record(path: str, value: Any) -> None:
    """Save a value with its checksum. A failure is ignored: the value is only worked out again."""
    data = json.dumps(value, separators=(",", ":")).encode()
    draft = f"{path}.{os.getpid()}-{threading.get_ident()}"
    try:
        with open(draft, "wb") as stream:
            stream.write(b"%08x" % zlib.crc32(data) + data)
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)


class Records:
    """A folder of records, by any key."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _path(self, key: str) -> str:
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        return f"{self._folder}/{digest[:40]}"

    def get(self, key: str) -> Any:
        return read_record(self._path(key))

    def put(self, key: str, value: Any) -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self._folder, exist_ok=True)
            write_record(self._path(key), value)
