"""`wheelhook upgrade`."""

from typing import Any

import click

from wheelhook.cli import options
from wheelhook.cli.apt import session_with_apt
from wheelhook.cli.dialect import PipStyleCommand


@click.command(cls=PipStyleCommand)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options.place
@options.writing
@options.settings_of("upgrade")
def upgrade(
    names: tuple[str, ...], dry_run: bool, no_compile: bool, apt: bool, **given: Any
) -> None:
    """Move packages to their newest versions that fit, together: all, or those that are named.

    A package keeps its extras, and until it is named, the bounds that it was installed with.

    \b
    Examples:
      wheelhook upgrade
      wheelhook upgrade numpy --try
    """
    with session_with_apt(given, wanted=apt and not dry_run) as (session, output):
        plan = session.upgrade(names, dry_run=dry_run, bytecode=not no_compile)
        output.plan(plan, dry_run=dry_run)
