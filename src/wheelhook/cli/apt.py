"""The `--apt` option of the commands that install."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wheelhook.cli import options
from wheelhook.model.errors import InputError

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.cli.output import Output


@contextlib.contextmanager
def session_with_apt(given: dict[str, Any], *, wanted: bool) -> Iterator[tuple[Session, Output]]:
    """A command's session and output. If `wanted`, it installs missing system packages."""

    def install(packages: Sequence[str]) -> None:
        session.system().install(packages, output)

    with options.session({**given, "install_apt": install if wanted else None}) as opened:
        session, output = opened
        if wanted and session.device.root != "/":
            raise InputError(
                f"--apt would change this machine, not {session.device.name}. "
                "Drop it, and install the system packages there."
            )
        yield session, output
