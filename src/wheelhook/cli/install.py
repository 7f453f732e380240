"""`wheelhook install`."""

from typing import Any

import click

from wheelhook.cli import options
from wheelhook.cli.apt import session_with_apt
from wheelhook.cli.dialect import PipStyleCommand


@click.command(cls=PipStyleCommand)
@options.requirements
@options.place
@options.upgrade
@click.option(
    "--reinstall", multiple=True, metavar="NAME", help="Choose NAME afresh and replace it."
)
@options.renewing
@click.option("--no-deps", is_flag=True, help="Leave dependencies out.")
@options.venv
@options.writing
@options.settings_of("install")
def install(dry_run: bool, no_compile: bool, apt: bool, venv: bool, **given: Any) -> None:
    """Install packages into a venv or a folder, whole or not at all.

    It takes pip's and uv's other options too, or says what to use instead.

    \b
    Examples:
      wheelhook install gpiozero 'numpy<3'
      wheelhook install -r requirements.txt --apt
      wheelhook install --device pi4:bookworm-32 --target libs pydantic
      wheelhook install --build spidev spidev
    """
    how = {key: given.pop(key) for key in ("upgrade", "reinstall", "no_deps")}
    asked = options.take_requirements(given, needed=not how["reinstall"])
    if moving := given.pop("upgrade_package"):
        how["upgrade"] = (*moving, ":all:") if how["upgrade"] else moving
    if given.pop("force_reinstall"):
        how["reinstall"] += (":all:",)
    with session_with_apt(given, wanted=apt and not dry_run) as (session, output):
        if dry_run:
            output.plan(session.install(asked, **how, dry_run=True), dry_run=True)
            return
        if venv:
            output.new_venv(session.make_venv())
        output.plan(session.install(asked, **how, bytecode=not no_compile))
