"""Writing that survives a power cut or a full card."""

import contextlib
import errno
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from wheelhook.model.errors import InstallError, OutOfMemoryError
from wheelhook.model.text import in_megabytes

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
        import shutil

        shutil.copy2(source, target, follow_symlinks=False)


def require_space(folder: str, size: int, purpose: str) -> None:
    """Raise InstallError unless `size` bytes, and some to spare, are free at `folder`."""
    free, needed = _free_bytes(folder), size + _SPARE_BYTES
    if free < needed:
        raise InstallError(
            f"not enough free space for {purpose}: it needs {in_megabytes(needed)}, "
            f"and {folder} has {in_megabytes(int(free))}. {_how_to_free(folder)}"
        )


def _free_bytes(folder: str) -> float:
    usage = os.statvfs(folder)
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
            is_temporary = is_apart and _free_bytes(temporary) < _SPARE_BYTES
        if is_temporary:
            return f"Free some in the temporary folder, {temporary}, or set TMPDIR to another."
    return "Free some (`wheelhook cache clean` may help) and try again."


def describe_disk_error(error: OSError) -> str:
    """Word a failed read or write as its cause and the next step."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"no space is left on the disk. {_how_to_free(error.filename)}"
    place = f" ({error.filename})" if isinstance(error.filename, str) else ""
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        advice = "Use a venv, --target or --cache-dir that you may write to."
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
    """Where temporary files go: to TMPDIR, but past a /tmp that is in memory if there is a disk."""
    import tempfile

    usual = tempfile.gettempdir()
    places = ["/tmp", "/var/tmp", os.path.expanduser("~")] if usual == "/tmp" else []
    on_disk = (place for place in places if os.access(place, os.W_OK) and not _is_in_memory(place))
    return next(on_disk, usual)


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder that is fit for large files, for the length of the block."""
    import tempfile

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
