"""`wheelhook sync`."""

from typing import Any

import click

from wheelhook.cli import options
from wheelhook.cli.apt import session_with_apt
from wheelhook.cli.dialect import PipStyleCommand


@click.command(cls=PipStyleCommand)
@click.argument("lock", default="pylock.toml", type=click.Path())
@options.selecting
@options.place
@options.venv
@options.writing
@options.settings_of("sync")
def sync(lock: str, dry_run: bool, no_compile: bool, apt: bool, venv: bool, **given: Any) -> None:
    """Make an environment equal to LOCK, without resolving.

    LOCK is a pylock.toml, a uv.lock, a poetry.lock, a bundle's folder or a pinned requirements
    file. Other packages are removed, except pip, setuptools and wheel.

    \b
    Examples:
      wheelhook sync pylock.toml
      wheelhook sync /media/usb/bundle --apt
    """
    given["files"] = [lock]
    asked = options.take_requirements(given)
    with session_with_apt(given, wanted=apt and not dry_run) as (session, output):
        if venv and not dry_run:
            output.new_venv(session.make_venv())
        output.plan(session.sync(asked, dry_run=dry_run, bytecode=not no_compile), dry_run=dry_run)
