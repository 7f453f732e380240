"""The commands that change what is installed: `install`, `sync`, `upgrade` and `uninstall`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import consent, options
from wheelhook.cli.consent import RunInsteadError, Typed
from wheelhook.cli.dialect import PipStyleCommand
from wheelhook.cli.options import session_with_apt
from wheelhook.cli.suggestion import with_flag
from wheelhook.model.errors import BrokenError, InputError, NoEnvironmentError
from wheelhook.store.disk import temporary_folder

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.cli.output import Output
    from wheelhook.model.plan import Plan


@contextlib.contextmanager
def _offering_a_venv(
    session: Session, output: Output, dry_run: Callable[[], Plan], bundle: str | None = None
) -> Iterator[None]:
    """If the block finds no environment, ask for one, and for all else that a `dry_run` shows."""
    try:
        yield
    except NoEnvironmentError:
        if not consent.can_rerun(output):
            raise
        output.needs_venv, session.install_apt = True, None
        with temporary_folder() as folder, output.without_notes():
            # On a Pi a venv sees apt's packages, and so may need less.
            session.make_venv(folder / "venv", with_pip=False, bundle=bundle)
            try:
                apt = dry_run().apt
            except BrokenError as error:
                if not (apt := error.apt):
                    raise
        apt = apt if output.can_install_system_packages else ()
        if not consent.is_agreed(output, venv=True, apt=apt):
            raise
        words = with_flag(options.typed_arguments(), "--venv")
        raise RunInsteadError(Typed(with_flag(words, "--apt") if apt else words)) from None


@click.command(cls=PipStyleCommand)
@options.requirements
@options.place
@options.upgrade
@click.option(
    "--reinstall", multiple=True, metavar="NAME", help="Choose NAME afresh and replace it."
)
@options.pips_upgrade_options
@click.option("--no-deps", is_flag=True, help="Leave dependencies out.")
@options.venv
@options.install_options
@options.settings_of("install")
def install(dry_run: bool, no_compile: bool, apt: bool | None, venv: bool, **given: Any) -> None:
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
    with session_with_apt(given, wanted=False if dry_run else apt) as (session, output):
        if dry_run:
            output.plan(session.install(asked, **how, dry_run=True), dry_run=True)
            return
        is_new = venv and bool(session.make_venv())
        with _offering_a_venv(session, output, lambda: session.resolve(asked, **how)):
            output.plan(plan := session.install(asked, **how, bytecode=not no_compile))
        output.whereabouts(session.venv, plan, is_new=is_new)


@click.command(cls=PipStyleCommand)
@click.argument("lock", default="pylock.toml", type=click.Path())
@options.extras_and_groups
@options.place
@options.venv
@options.install_options
@options.settings_of("sync")
def sync(
    lock: str, dry_run: bool, no_compile: bool, apt: bool | None, venv: bool, **given: Any
) -> None:
    """Make an environment equal to LOCK, without resolving.

    LOCK is a pylock.toml, a uv.lock, a poetry.lock, a bundle's folder or a pinned requirements
    file. Other packages are removed, except pip, setuptools and wheel.

    \b
    Examples:
      wheelhook sync pylock.toml
      wheelhook sync /media/usb/bundle --apt
    """
    from wheelhook.formats.bundle import python_of

    if venv and dry_run and not given["python"]:  # for the venv that would be made
        with contextlib.suppress(InputError):  # the session reports a lock that can't be read
            given["python"] = str(python_of(lock)[0] or "") or None
    given["files"] = [lock]
    asked = options.take_requirements(given)
    with session_with_apt(given, wanted=False if dry_run else apt) as (session, output):
        is_new = venv and not dry_run and bool(session.make_venv(bundle=lock))
        with _offering_a_venv(session, output, lambda: session.sync(asked, dry_run=True), lock):
            plan = session.sync(asked, dry_run=dry_run, bytecode=not no_compile)
        output.plan(plan, dry_run=dry_run)
        if not dry_run:
            output.whereabouts(session.venv, plan, is_new=is_new)


@click.command(cls=PipStyleCommand)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options.place
@options.install_options
@options.settings_of("upgrade")
def upgrade(
    names: tuple[str, ...], dry_run: bool, no_compile: bool, apt: bool | None, **given: Any
) -> None:
    """Move packages to their newest versions that fit, together: all, or those that are named.

    A package keeps its extras, and until it is named, the bounds that it was installed with.

    \b
    Examples:
      wheelhook upgrade
      wheelhook upgrade numpy --try
    """
    with session_with_apt(given, wanted=False if dry_run else apt) as (session, output):
        plan = session.upgrade(names, dry_run=dry_run, bytecode=not no_compile)
        output.plan(plan, dry_run=dry_run)
        if not dry_run:
            output.whereabouts(session.venv, plan)


@click.command(cls=PipStyleCommand)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--unneeded", is_flag=True, help="Also remove what nothing requested depends on.")
@options.place
@options.dry_run
@click.option("-y", "--yes", is_flag=True, expose_value=False, help="Not needed: nothing is asked.")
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
