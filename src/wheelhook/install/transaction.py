"""Stages a set of changes beside the environment, then swaps them in."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

from wheelhook.disk.durable import require_space
from wheelhook.disk.locks import folder_lock
from wheelhook.install.changes import Changes
from wheelhook.install.journal import WORKSPACE, Journal, settle
from wheelhook.install.placement import Layout, NewFile
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError
from wheelhook.model.events import Reporter

_BLOCK_BYTES = 4096
_NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP, errno.EACCES, errno.ENOSYS)


def _workspace(environment: Environment) -> str:
    return f"{os.path.realpath(environment.purelib)}/{WORKSPACE}"


@contextlib.contextmanager
def exclusively(environment: Environment, reporter: Reporter) -> Iterator[None]:
    """Wait for other wheelhooks, and mend what an interrupted one left. A folder made for nothing is removed."""
    site = os.path.realpath(environment.purelib)
    made = [path for path in _lineage(site) if not os.path.exists(path)]
    with folder_lock(site, on_wait=lambda: reporter.step(f"Waiting for another wheelhook to finish with {site}")):
        try:
            if outcome := settle(_workspace(environment)):
                reporter.warn("recovery", f"an interrupted change to {site} was found and has been {outcome}")
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                for path in made:
                    os.rmdir(path)
            raise


def mend(environment: Environment, reporter: Reporter) -> None:
    """For commands that only read."""
    if os.path.isdir(_workspace(environment)):
        with exclusively(environment, reporter):
            pass


def _lineage(path: str) -> Iterator[str]:
    while path != (parent := os.path.dirname(path)):
        yield path
        path = parent


def commit(changes: Changes, layout: Layout, *, cache: str, link: bool) -> None:
    """Whole or not at all. Hold `exclusively`."""
    workspace = _workspace(layout.environment)
    site = os.path.dirname(workspace)
    link = link and os.stat(cache).st_dev == os.stat(site).st_dev
    written = [file.size for file in changes.files.values() if not link or isinstance(file.content, bytes)]
    require_space(site, sum(written) + _BLOCK_BYTES * (len(written) + len(changes.folders)), "this install")
    empty = [(path, os.stat(f"{layout.base}/{path}").st_mode) for path in changes.empty]
    journal = Journal(os.path.relpath(layout.base, workspace), sorted(changes.take_out), empty, changes.move_in)
    try:
        os.mkdir(workspace)
        _stage(changes, workspace, link)
        journal.write(workspace)
        journal.apply(workspace)
    except BaseException as error:
        try:
            outcome = settle(workspace)
        except OSError as second:
            raise InstallError(
                f"can't change {site} ({second.strerror}), nor undo the change yet. "
                "Mend the cause; the next wheelhook command there restores the environment."
            ) from error
        if not isinstance(error, OSError):
            raise
        if outcome != "finished":
            raise InstallError(f"can't change {site}: {describe(error)} The environment is as it was.") from error
    with contextlib.suppress(OSError):  # it is committed; the next command can clear up
        settle(workspace)


def describe(error: OSError) -> str:
    """The cause and the next step."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "no space is left on the disk. Free some (`wheelhook cache clean` may help) and try again."
    place = f" ({error.filename})" if isinstance(error.filename, str) else ""
    denied = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
    advice = "Use a venv, --target or --cache-dir that you may write to." if denied else "Mend that and try again."
    return f"{error.strerror or error}{place}. {advice}"


def _stage(changes: Changes, workspace: str, link: bool) -> None:
    os.mkdir(f"{workspace}/old")
    os.mkdir(f"{workspace}/new")
    stage = os.open(f"{workspace}/new", os.O_RDONLY)
    try:
        for folder in changes.folders:
            os.mkdir(folder, dir_fd=stage)
        for path, file in changes.files.items():
            if link and isinstance(file.content, str):
                try:
                    os.link(file.content, path, dst_dir_fd=stage)
                    continue
                except OSError as error:
                    if error.errno not in _NO_LINKS:
                        raise
            _write(f"{workspace}/new/{path}", file)
    finally:
        os.close(stage)


def _write(path: str, file: NewFile) -> None:
    if isinstance(file.content, bytes):
        mode = 0o777 if file.executable else 0o666
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(file.content)
        return
    import shutil

    shutil.copyfile(file.content, path)
    status = os.stat(file.content)
    with contextlib.suppress(PermissionError):  # FAT has no modes
        os.chmod(path, status.st_mode & 0o777)
        os.utime(path, ns=(status.st_mtime_ns, status.st_mtime_ns))  # the bytecode holds this time
