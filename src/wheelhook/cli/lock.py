"""The commands that pin files for devices: `lock` and `bundle`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options
from wheelhook.cli.dialect import PipStyleCommand
from wheelhook.cli.output import size_of
from wheelhook.formats.bundle import install_command
from wheelhook.model.errors import NoFitError
from wheelhook.model.plan import apt_needs
from wheelhook.model.text import counted

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.model.reports import LockResult


@click.command(cls=PipStyleCommand)
@options.requirements
@click.option(
    "-o",
    "--output",
    "path",
    default="pylock.toml",
    show_default=True,
    type=click.Path(dir_okay=False),
    help="*.toml is a PEP 751 lock; any other name a hashed requirements file.",
)
@options.upgrade_pins
@click.option("--check", is_flag=True, help="Write nothing; fail if the output is stale.")
@options.python
@options.settings_of("lock")
def lock(
    path: str, upgrade: bool, upgrade_package: tuple[str, ...], check: bool, **given: Any
) -> None:
    """Pin versions and hashes for one or more devices. Existing pins stay unless -U.

    With no requirement, it takes the project in this folder.

    \b
    Examples:
      wheelhook lock -r requirements.in --device this-machine --device pi-zero:bookworm
      wheelhook lock -r hashed.txt -o hashed.txt --device pi4:bookworm-32     # add that Pi's hashes
    """
    asked = options.take_requirements(given, needed=False)
    with options.session(given) as (session, output):
        result = session.lock(asked, path, upgrade=upgrade or upgrade_package, check=check)
        if check and result.changed:
            raise NoFitError(f"{path} is stale or missing. Run the same command without --check.")
        headline = f"Wrote {path}" if result.changed else f"{path} is up to date"
        output.result(result.to_json(), _summary(headline, result, session))


def _summary(headline: str, result: LockResult, session: Session) -> list[str]:
    """The headline, then each device's count of packages and what it needs from its system."""
    lines = [headline]
    for plan in result.plans:
        lines.append(f"  {plan.device}: {counted(len(plan.packages), 'package')}")
        if plan.size:
            lines.append(f"    {size_of(plan)}")
        if apt := apt_needs(plan.packages):
            lines.append(f"    {session.system(plan.device).install_command(apt)}")
    return lines


@click.command(cls=PipStyleCommand)
@options.requirements
@click.option(
    "-o",
    "--output",
    "folder",
    default="bundle",
    show_default=True,
    metavar="DIR",
    type=click.Path(),
    help="A new folder, or an earlier bundle.",
)
@options.upgrade_pins
@options.no_compile
@options.python
@options.settings_of("bundle")
def bundle(
    folder: str, upgrade: bool, upgrade_package: tuple[str, ...], no_compile: bool, **given: Any
) -> None:
    """Write a folder that installs offline: verified wheels, their bytecode, a lock and wheelhook.

    With no requirement, it takes the project in this folder, with its own lock.

    \b
    Examples:
      wheelhook bundle --device pi5:trixie-64
      wheelhook bundle -r requirements.txt --device pi-zero:bookworm -o bundle
      python3 bundle/wheelhook.pyz sync bundle --venv        # on the board
      pip install --no-index -r bundle/requirements.txt      # or without wheelhook
    """
    asked = options.take_requirements(given, needed=False)
    with options.session(given) as (session, output):
        moving = upgrade or upgrade_package
        result = session.bundle(asked, folder, upgrade=moving, bytecode=not no_compile)
        there = os.path.join(".", os.path.basename(os.path.abspath(folder)))
        lines = _summary(f"Wrote {folder}", result, session)
        lines += ["Copy it to the board, and run there:", f"  {install_command(folder, there)}"]
        output.result(result.to_json(), lines)
