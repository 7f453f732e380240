"""`wheelhook uninstall`."""

from typing import Any

import click

from wheelhook.cli import options
from wheelhook.cli.dialect import PipStyleCommand


@click.command(cls=PipStyleCommand)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--unneeded", is_flag=True, help="Also remove what nothing requested depends on.")
@options.place
@options.dry_run
# We never ask, but pip's users type this by habit.
@click.option("-y", "--yes", is_flag=True, hidden=True, expose_value=False)
@options.settings_of("uninstall")
def uninstall(names: tuple[str, ...], unneeded: bool, dry_run: bool, **given: Any) -> None:
    """Remove packages, whoever installed them.

    \b
    Examples:
      wheelhook uninstall flask werkzeug
      wheelhook uninstall --unneeded flask
    """
    if not (names or unneeded):
        raise click.UsageError("name a package, or pass --unneeded.")
    with options.session(given) as (session, output):
        plan = session.uninstall(names, unneeded=unneeded, dry_run=dry_run)
        if plan.removed:
            output.plan(plan, dry_run=dry_run)
        else:
            output.result(plan.to_json(), ["Nothing to remove"])
