"""The `--apt` option of the commands that install."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wheelhook.cli import options
from wheelhook.model.errors import InputError

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.cli.output import Output
    from wheelhook.model.plan import Plan

    #: Installs the apt packages that a dry run of the command names. It refuses another device.
    Provide = Callable[[Callable[[], Plan] | None], None]


@contextlib.contextmanager
def session_with_apt(
    given: dict[str, Any], *, wanted: bool
) -> Iterator[tuple[Session, Output, Provide]]:
    """A command's session and output, and what to call before it installs."""

    def install(packages: Sequence[str]) -> None:
        if packages:
            session.system().install(packages, output)

    def provide(dry_run: Callable[[], Plan] | None) -> None:
        if not wanted:
            return
        if session.device.root != "/":
            raise InputError(
                f"--apt would change this machine, not {session.device.name}. "
                "Drop it, and install the system packages there."
            )
        if dry_run:
            with output.hushed():
                install(dry_run().apt)

    with options.session({**given, "install_apt": install if wanted else None}) as opened:
        session, output = opened
        yield session, output, provide
