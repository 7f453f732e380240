"""The options that commands share, and making a Session from them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import suggestion
from wheelhook.cli.memory import share_one_heap
from wheelhook.cli.output import Output
from wheelhook.model.errors import BlockedError, NoEnvironmentError, WheelhookError

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.model.events import Event
    from wheelhook.model.requirements import Requirements

Callback = Callable[..., Any]


def _complete_device(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from wheelhook.api.session import Session

    devices = Session(read_config=False).known_devices()
    return [device.name for device in devices if device.name.startswith(typed)]


def _switch(*names: str, help: str) -> Callable[[Callback], Callback]:
    """A flag that is None when absent, so that the configuration can still set it."""
    return click.option(*names, is_flag=True, default=None, help=help)


def _repeated(*names: str, metavar: str, help: str) -> Callable[[Callback], Callback]:
    """An option that may be given many times. A shell completes a FILE or a DIR."""
    kind = click.Path() if metavar in ("FILE", "DIR") else None
    return click.option(*names, multiple=True, metavar=metavar, type=kind, help=help)


def _unlisted(*names: str, **how: Any) -> Callable[[Callback], Callback]:
    """One of pip's options, which its users know already. --help stays short without them."""
    return click.option(
        *names, hidden=True, **({"default": None} if "is_flag" in how else {}), **how
    )


def _stacked(*options: Callable[[Callback], Callback]) -> Callable[[Callback], Callback]:
    """One decorator that adds all these options, in this order."""

    def decorate(command: Callback) -> Callback:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


shared = _stacked(
    click.option(
        "--device",
        multiple=True,
        metavar="NAME|FILE",
        shell_complete=_complete_device,
        help="Choose for this device, such as pi-zero:bookworm.",
    ),
    click.option("--python-version", metavar="X.Y[.Z]", help="Override the device's Python."),
    click.option("-i", "--index-url", metavar="URL", help="The main index, instead of PyPI."),
    _repeated("--extra-index-url", metavar="URL", help="An index whose names come from it alone."),
    _repeated("-f", "--find-links", metavar="DIR|URL", help="A folder or page of more files."),
    _switch("--no-index", help="Use only --find-links and a --piwheels-url."),
    click.option("--piwheels-url", metavar="URL", help="The root of a piwheels instance."),
    _switch("--no-piwheels", help="Never ask piwheels."),
    _switch("--pre", help="Treat pre-releases like any other."),
    click.option("--exclude-newer", metavar="DATE", help="Ignore what was uploaded later."),
    _repeated("--build", metavar="NAME", help="Allow a source build of NAME, or :all:."),
    click.option(
        "--max-fallback",
        metavar="AGE|any",
        help="How much older a wheel may be than source.  [default: 1 year]",
    ),
    _repeated("--replace", metavar="OLD=NEW", help="Install NEW in place of OLD."),
    _switch("--no-undeclared-deps", help="Add no package for an import that isn't declared."),
    _switch("--no-build-isolation", help="Build with the environment's own packages."),
    click.option(
        "--debian-mirror", metavar="URL", help="Where builds for other devices get Debian."
    ),
    click.option("--cache-dir", metavar="DIR", type=click.Path(), help="Where to keep downloads."),
    _switch("--no-cache", help="Keep nothing afterwards."),
    _switch("--offline", help="Use only the cache."),
    _switch("--refresh", help="Ask the indexes again, however fresh the cache."),
    click.option(
        "--cert", metavar="FILE", type=click.Path(), help="A bundle of certificate authorities."
    ),
    click.option("--proxy", metavar="URL", help="Send requests through this proxy."),
    _repeated("--trusted-host", metavar="HOST", help="Skip this host's certificate check."),
    click.option(
        "--timeout", metavar="SECONDS", help="Give up on a silent connection.  [default: 15]"
    ),
    click.option("--retries", metavar="N", help="Further tries per request.  [default: 3]"),
    _repeated("--disable-plugin", metavar="NAME", help="Go on without this plugin."),
    _unlisted("--build-constraint", multiple=True),
    _unlisted("--only-binary", multiple=True),
    _unlisted("--no-binary", multiple=True),
    _unlisted("-C", "--config-settings", multiple=True),
    _unlisted("--client-cert"),
    _unlisted("--keyring-provider"),
    _unlisted("--ignore-error-codes", multiple=True),
    _unlisted("--link-mode"),
    _unlisted("--isolated", is_flag=True),
    _switch("--no-input", help="Never ask a question."),
    _switch("--json", help="Print the result as one JSON object."),
    _switch("-q", "--quiet", help="Print only warnings and errors."),
    _switch("-v", "--verbose", help="Show each setting's origin, and each request."),
)
python = click.option(
    "-p",
    "--python",
    metavar="PATH",
    type=click.Path(),
    help="This interpreter's or venv's environment.",
)
place = _stacked(
    python,
    click.option(
        "-t", "--target", metavar="DIR", type=click.Path(), help="A plain folder, as in pip."
    ),
    click.option(
        "--image",
        metavar="ROOTFS",
        type=click.Path(),
        help="A mounted image. --python is a venv in it.  [default: /opt/venv]",
    ),
    _unlisted("--user", is_flag=True),
    _unlisted("--prefix"),
    _unlisted("--root"),
    _unlisted("--system", is_flag=True),
    _unlisted("--require-virtualenv", is_flag=True),
)
break_system = _switch("--break-system-packages", help="Change an externally managed Python.")
renewing = _stacked(
    _unlisted("--force-reinstall", is_flag=True),
    _unlisted("--upgrade-strategy"),
    _unlisted("-P", "--upgrade-package", multiple=True),
)
trying = _switch("--try", "try_imports", help="Import the packages first. This runs their code.")
upgrade = click.option(
    "-U", "--upgrade", is_flag=True, help="Take the newest version of what is named."
)
require_hashes = _switch("--require-hashes", help="Insist on a pin and a hash for everything.")
dry_run = click.option("--dry-run", is_flag=True, help="Decide and verify, but change nothing.")
apt = click.option("--apt", is_flag=True, help="First install the missing system libraries.")
venv = click.option("--venv", is_flag=True, help="Make ./.venv if there is no environment.")
compiling = _stacked(
    click.option("--no-compile", is_flag=True, help="Write no bytecode."),
    _switch("--fetch-python", help="Fetch a Python for another device's bytecode."),
)
writing = _stacked(
    trying,
    dry_run,
    compiling,
    apt,
    break_system,
)
selecting = _stacked(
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
    selecting,
)
upgrading = _stacked(
    click.option("-U", "--upgrade", is_flag=True, help="Let every pin move."),
    _repeated("-P", "--upgrade-package", metavar="NAME", help="Let this pin move."),
)


def take_requirements(options: dict[str, Any], *, needed: bool = True) -> Requirements:
    """Remove the options that name requirements from `options`, and return them as one value."""
    from wheelhook.model.requirements import Requirements

    given = {
        key: options.pop(key, ())
        for key in ("packages", "files", "constraints", "editables", "extras", "groups")
    }
    if options.pop("all_extras"):
        given["extras"] = [":all:"]
    if needed and not any(given[key] for key in ("packages", "files", "editables", "groups")):
        raise click.UsageError("name a requirement, or a file of them with -r.")
    return Requirements(**given)


def typed_arguments() -> list[str]:
    """The words after `wheelhook`, as the user typed them."""
    return list(click.get_current_context().find_root().obj)


@contextlib.contextmanager
def session(options: dict[str, Any]) -> Iterator[tuple[Session, Output]]:
    """Open a command's session and output.

    One of our errors, raised inside the block, is shown and ends the command with its status.
    """
    from wheelhook.api.session import Session
    from wheelhook.store.disk import disk_errors

    as_json = bool(options.get("json")) or os.environ.get("WHEELHOOK_JSON") in ("1", "true")
    output = Output(as_json=as_json)

    def on_event(event: Event) -> None:
        # Threads start with the first step. Until then, ctypes isn't worth loading.
        if event.kind == "step":
            share_one_heap()
        output.show_event(event)

    try:
        with output, disk_errors(), Session(on_event=on_event, **options) as made:
            output.configure(made.settings)
            yield made, output
    except BlockedError as error:
        arguments = suggestion.with_builds(error, typed_arguments())
        output.fail(error.amended(command=suggestion.as_command(error, arguments)))
        if output.may_offer:
            suggestion.offer(error, arguments)
        raise click.exceptions.Exit(error.exit_status) from None
    except WheelhookError as error:
        output.fail(error)
        if isinstance(error, NoEnvironmentError) and output.may_offer:
            suggestion.offer_venv(typed_arguments())
        raise click.exceptions.Exit(error.exit_status) from None
