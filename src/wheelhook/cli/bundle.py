"""`wheelhook bundle`."""

from typing import Any

import click

from wheelhook.cli import options
from wheelhook.cli.dialect import PipStyleCommand
from wheelhook.cli.lock import summary


@click.command(cls=PipStyleCommand)
@options.requirements
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    metavar="DIR",
    type=click.Path(),
    help="A new folder, or an earlier bundle.",
)
@options.upgrading
@options.no_compile
@options.python
@options.settings_of("bundle")
def bundle(
    folder: str, upgrade: bool, upgrade_package: tuple[str, ...], no_compile: bool, **given: Any
) -> None:
    """Write a folder that installs offline: verified wheels, their bytecode and a lock.

    \b
    Examples:
      wheelhook bundle -r requirements.txt --device pi-zero:bookworm -o bundle
      wheelhook sync bundle                                  # on the board
      pip install --no-index -r bundle/requirements.txt      # or without wheelhook
    """
    asked = options.take_requirements(given)
    with options.session(given) as (session, output):
        moving = upgrade or upgrade_package
        result = session.bundle(asked, folder, upgrade=moving, bytecode=not no_compile)
        output.result(result.to_json(), summary(f"Wrote {folder}", result, session))
