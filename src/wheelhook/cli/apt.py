"""Runs apt for `--apt`."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wheelhook.cli import options
from wheelhook.model.errors import InputError, InstallError

if TYPE_CHECKING:
    from wheelhook.cli.output import Output
    from wheelhook.model.plan import Plan
    from wheelhook.session import Session

    #: Installs the apt packages that a dry run of the command names. It refuses another device.
    Provide = Callable[[Callable[[], Plan] | None], None]


@contextlib.contextmanager
def session_with_apt(
    given: dict[str, Any], *, wanted: bool
) -> Iterator[tuple[Session, Output, Provide]]:
    """A command's session and output, and what to call before it installs."""

    def install(packages: Sequence[str]) -> None:
        if packages:
            _run_apt(packages, may_ask=output.may_ask)

    def provide(dry_run: Callable[[], Plan] | None) -> None:
        if not wanted:
            return
        if session.device.root != "/":
            raise InputError(
                f"--apt would change this machine, not {session.device.name}. "
                "Drop it, and run apt there."
            )
        if dry_run:
            with output.hushed():
                install(dry_run().apt)

    with options.session({**given, "install_apt": install if wanted else None}) as opened:
        session, output = opened
        yield session, output, provide


def _run_apt(packages: Sequence[str], *, may_ask: bool) -> None:
    """Install Debian packages, with sudo unless we are root."""
    import shutil
    import subprocess

    command = ["apt-get", "install", "--yes", "--no-install-recommends", *packages]
    if not may_ask:
        command[:0] = ["env", "DEBIAN_FRONTEND=noninteractive"]
    if os.geteuid() != 0:
        command[:0] = ["sudo"] if may_ask else ["sudo", "--non-interactive"]
    if not shutil.which(command[0]):
        raise InstallError(
            f"--apt needs {command[0]}, which is not here. "
            f"Install these yourself: {' '.join(packages)}"
        )
    status = subprocess.run(command, stdout=sys.stderr).returncode
    if status:
        raise InstallError(
            f"`{' '.join(command)}` failed with status {status}, so nothing was installed. "
            "Try `sudo apt update` first."
        )
