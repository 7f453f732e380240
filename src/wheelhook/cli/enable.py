"""`wheelhook enable` and `wheelhook disable`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from wheelhook.cli import options
from wheelhook.cli.serve import DEFAULT_PORT
from wheelhook.model.errors import InputError

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.cli.output import Output
    from wheelhook.gateway.enabling import EditedFile

_user = click.option(
    "--user", is_flag=True, help="Your own configuration, even when there is a venv."
)


@click.command()
@click.argument("url", default=f"http://127.0.0.1:{DEFAULT_PORT}")
@_user
@options.python
@options.settings_of("enable")
def enable(url: str, user: bool, **given: Any) -> None:
    """Point plain pip and `uv pip` at the `wheelhook serve` at URL.

    It changes the configuration of the active venv or ./.venv; with none, or with --user, your own.

    \b
    Examples:
      wheelhook enable
      wheelhook enable http://fleet.lan:8314 --device pi-zero:bookworm --user
    """
    from wheelhook.gateway import enabling

    with options.session(given) as (session, output):
        index = _index_url(url, session)
        changes = enabling.enable(index, _venv(given["python"], user))
        _show(output, changes, f"pip and uv now ask {index}")
        if enabling.uv_has_own_indexes():
            output.tell(
                "warning",
                "uv has an [[index]] of its own, so plain `uv lock` will record the server. "
                "Use `wheelhook uv lock`.",
            )


@click.command()
@_user
@options.python
@options.settings_of("disable")
def disable(user: bool, **given: Any) -> None:
    """Restore the files that `enable` changed, byte for byte.

    \b
    Example:
      wheelhook disable --user
    """
    from wheelhook.gateway import enabling

    with options.session(given) as (_, output):
        changes = enabling.disable(_venv(given["python"], user))
        nothing = "Nothing was enabled here. For your own configuration, add --user."
        _show(output, changes, "Disabled" if changes else nothing)


def _index_url(url: str, session: Session) -> str:
    """The address, on the server at `url`, of the index for the session's device."""
    if not url.startswith(("http://", "https://")) or any(map(str.isspace, url)):
        raise InputError(
            f"{url!r} is not a server's address. Write it like http://fleet.lan:{DEFAULT_PORT}."
        )
    root = url.rstrip("/")
    if root.endswith("/simple"):
        return f"{root}/"
    if urlsplit(root).path:
        return f"{root}/simple/"
    if session.settings.device:
        return f"{root}/{session.device.name}/simple/"
    if urlsplit(root).hostname not in ("127.0.0.1", "localhost", "::1"):
        raise InputError(
            "another machine's server must be told which board this is. Pass --device BOARD:OS."
        )
    return f"{root}/simple/"


def _venv(python: str | None, user: bool) -> Path | None:
    """The venv whose configuration is meant, or None for the user's own."""
    from wheelhook.formats.config_files import NO_HOME, user_folder

    named = Path(python or os.environ.get("VIRTUAL_ENV") or ".venv").absolute()
    for folder in named, named.parent.parent:
        if not user and (folder / "pyvenv.cfg").is_file():
            return folder
    if python and not user:
        raise InputError(f"{python} is not in a venv. Name one, or pass --user.")
    if user_folder("XDG_CONFIG_HOME", ".config").is_relative_to(NO_HOME):
        raise InputError("this user has no home folder to configure. Set HOME, or name a venv.")
    return None


def _show(output: Output, changes: list[EditedFile], headline: str) -> None:
    data = {
        "format": 1,
        "files": [{"path": str(change.path), "outcome": change.outcome} for change in changes],
    }
    output.result(data, [headline, *(f"  {change.path}: {change.outcome}" for change in changes)])
