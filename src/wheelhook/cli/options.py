"""The options that commands share, and making a Session from them."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import consent
from wheelhook.cli.output import Output
from wheelhook.model.errors import (
    InputError,
    WheelhookError,
)
from wheelhook.model.requirements import Requirements
from wheelhook.model.settings import DECLARATIONS, flag_of
from wheelhook.store.disk import disk_errors

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.model.events import Event

_M_ARENA_MAX = -8


@functools.cache
def _share_one_heap() -> None:
    """Have all threads allocate from one heap.

    glibc gives each its own, which costs a cold resolve a quarter of its memory for no speed.
    """
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


Callback = Callable[..., Any]


def _complete_device(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from wheelhook.api.session import Session

    devices = Session(read_config=False, use_own_venv=False).known_devices()
    return [device.name for device in devices if device.name.startswith(typed)]


def _repeated(*names: str, metavar: str, help: str) -> Callable[[Callback], Callback]:
    """An option that may be given many times. A shell completes a FILE or a DIR."""
    kind = click.Path() if metavar in ("FILE", "DIR") else None
    return click.option(*names, multiple=True, metavar=metavar, type=kind, help=help)


def _stacked(*options: Callable[[Callback], Callback]) -> Callable[[Callback], Callback]:
    """One decorator that adds all these options, in this order."""

    def decorate(command: Callback) -> Callback:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _option_for(name: str) -> Callable[[Callback], Callback]:
    """A setting's flag. It is None when absent, so that the configuration can still set it."""
    declared = DECLARATIONS[name]
    how: dict[str, Any] = {"multiple": declared.is_list, "metavar": declared.metavar or None}
    if declared.kind == "switch":
        how = {"is_flag": True, "default": None}
    elif declared.kind in ("path", "constraint"):
        how["type"] = click.Path()  # which a shell completes
    elif declared.kind == "device":
        how["shell_complete"] = _complete_device
    flags = filter(None, [declared.short, flag_of(name)])
    return click.option(*flags, name, help=declared.help, **how)


def settings_of(command: str) -> Callable[[Callback], Callback]:
    """The flags of the settings that a command uses, as model/settings.py declares them."""
    names = [name for name, declared in DECLARATIONS.items() if command in declared.commands]
    return _stacked(*map(_option_for, names))


python = click.option(
    "-p",
    "--python",
    metavar="PATH|X.Y",
    type=click.Path(),
    help="This interpreter, venv or version of Python.",
)
place = _stacked(
    python,
    click.option(
        "-t", "--target", metavar="DIR", type=click.Path(), help="A plain folder, as in pip."
    ),
)
pips_upgrade_options = _stacked(
    click.option("--force-reinstall", is_flag=True, help="Replace all that is needed."),
    _repeated("-P", "--upgrade-package", metavar="NAME", help="Take the newest version of NAME."),
)
upgrade = click.option(
    "-U", "--upgrade", is_flag=True, help="Take the newest version of what is named."
)
dry_run = click.option("--dry-run", is_flag=True, help="Decide and verify, but change nothing.")
apt = click.option(
    "--apt", is_flag=True, default=None, help="First install the missing system libraries."
)
venv = click.option(
    "--venv", is_flag=True, help="Make the venv if there is none: ./.venv, or --python's."
)
no_compile = click.option("--no-compile", is_flag=True, help="Write no bytecode.")
install_options = _stacked(dry_run, no_compile, apt)
service = _stacked(
    click.option("--service", is_flag=True, help="Have systemd run it, now and at each boot."),
    click.option(
        "--service-command", metavar="COMMAND", help="The same, with this command and arguments."
    ),
    click.option("--health", metavar="COMMAND", help="Run this afterwards; go back if it fails."),
)
extras_and_groups = _stacked(
    _repeated("--extra", "extras", metavar="NAME", help="An extra of a pyproject.toml or a lock."),
    click.option("--all-extras", is_flag=True, help="All of them."),
    _repeated("--group", "groups", metavar="[FILE:]NAME", help="A dependency group."),
)
requirements = _stacked(
    click.argument("packages", nargs=-1, metavar="[REQ]..."),
    _repeated(
        "-r",
        "--requirement",
        "files",
        metavar="FILE",
        help="A requirements file, a pyproject.toml, a script or a lock.",
    ),
    _repeated("-c", "--constraint", "constraints", metavar="FILE", help="Limit versions."),
    _repeated("-e", "--editable", "editables", metavar="DIR", help="A project, in place."),
    extras_and_groups,
)
upgrade_pins = _stacked(
    click.option("-U", "--upgrade", is_flag=True, help="Let every pin move."),
    _repeated("-P", "--upgrade-package", metavar="NAME", help="Let this pin move."),
)


def take_requirements(options: dict[str, Any], *, needed: bool = True) -> Requirements:
    """Remove the options that name requirements from `options`, and return them as one value."""
    given = {
        key: options.pop(key, ())
        for key in ("packages", "files", "constraints", "editables", "extras", "groups")
    }
    if options.pop("all_extras"):
        given["extras"] = [":all:"]
    if needed and not any(given[key] for key in ("packages", "files", "editables", "groups")):
        raise click.UsageError("name a requirement, or a file of them with -r.")
    return Requirements(**given)


def take_service(options: dict[str, Any]) -> bool | str:
    """Remove the service's options from `options`. Returns its command, or whether it is wanted."""
    command, is_wanted = options.pop("service_command"), bool(options.pop("service"))
    if command is None:
        return is_wanted
    with contextlib.suppress(ValueError):
        if shlex.split(command):
            return str(command)
    raise click.UsageError("--service-command is empty, or has a quote that is not closed.")


def typed_arguments() -> list[str]:
    """The words after `wheelhook`, as the user typed them."""
    return list(consent.typed_command().words)


@contextlib.contextmanager
def session(options: dict[str, Any]) -> Iterator[tuple[Session, Output]]:
    """Open a command's session and output.

    One of our errors, raised inside the block, is shown and ends the command with its status.
    """
    from wheelhook.api.session import Session

    as_json = bool(options.get("json")) or os.environ.get("WHEELHOOK_JSON") in ("1", "true")
    output = Output(as_json=as_json)

    def on_event(event: Event) -> None:
        # Threads start with the first step. Until then, ctypes isn't worth loading.
        if event.kind == "step":
            _share_one_heap()
        output.show_event(event)

    try:
        with (
            output,
            disk_errors(),
            Session(on_event=on_event, use_own_venv=False, **options) as made,
        ):
            output.configure(made.settings)
            output.system_of = made.system
            yield made, output
    except WheelhookError as error:
        consent.stop_or_offer(error, output)
        raise click.exceptions.Exit(error.exit_status) from None


@contextlib.contextmanager
def session_with_apt(
    given: dict[str, Any], *, wanted: bool | None
) -> Iterator[tuple[Session, Output]]:
    """A command's session and output. It installs missing system packages if they are `wanted`.

    With None, it does so on a terminal, once the user has agreed.
    """

    def install(packages: Sequence[str]) -> None:
        nonlocal wanted
        with output.paused():  # builds may ask side by side
            wanted = wanted or consent.is_agreed(output, apt=packages)
        if not wanted:
            raise consent.refusal()
        made.system().install(packages, output)

    with session(given) as (made, output):
        if wanted and made.device.root != "/":
            raise InputError(
                f"--apt would change this machine, not {made.device.name}. "
                "Drop it, and install the system packages there."
            )
        if wanted is None and output.is_interactive:
            output.can_install_system_packages = made.device.root == "/" and bool(
                made.system().name
            )
        if wanted or output.can_install_system_packages:
            made.install_apt = install
        yield made, output
