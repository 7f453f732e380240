"""Finds the command, and turns every failure or interrupt into a message and an exit status."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

import click

from wheelhook.cli.consent import RunInsteadError, Typed
from wheelhook.model.errors import InputError, OutOfMemoryError, is_out_of_memory
from wheelhook.model.text import did_you_mean
from wheelhook.version import __version__

INTERRUPTED = 130
_RETRY_SECONDS = 0.005
# How long cleaning up may take. Committing an install delays this, as it does any signal.
_GRACE_SECONDS = 20
# An exception raised in these can leave a lock held for ever, or be swallowed.
_FRAGILE_FILES = ("<frozen importlib", "threading.py", "weakref.py", "_weakrefset.py")


def handle_interrupts() -> None:
    """Turn Ctrl-C, SIGTERM and a dropped connection into a KeyboardInterrupt."""
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)


def _interrupt(number: int, frame: FrameType | None) -> None:
    if frame and _is_fragile(frame):
        signal.signal(signal.SIGALRM, _interrupt)
        signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        return
    signal.signal(signal.SIGALRM, lambda number, frame: os._exit(INTERRUPTED))
    signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS)
    raise KeyboardInterrupt


def _is_fragile(frame: FrameType) -> bool:
    """Whether it is unsafe to raise an exception in this frame."""
    code = frame.f_code
    is_waiting = code.co_name in ("wait", "join", "_wait_for_tstate_lock", "acquire")
    is_theirs = any(name in code.co_filename for name in _FRAGILE_FILES)
    return code.co_name == "__del__" or (is_theirs and not is_waiting)


# Listed here so that --help imports none of them. name: (module, summary)
_COMMANDS = {
    "install": ("install", "Install packages into a venv or a folder."),
    "tool": ("tool", "Install applications, each in a venv of its own."),
    "uninstall": ("install", "Remove packages."),
    "upgrade": ("install", "Move packages to their newest versions that fit."),
    "rollback": ("repair", "Undo the last change, offline."),
    "list": ("listing", "Show what is installed, or outdated."),
    "show": ("listing", "Show an installed package in full."),
    "why": ("listing", "Show what needs an installed package."),
    "explain": ("info", "Show what an install would take, and why not anything newer."),
    "check": ("repair", "Diagnose an environment, and fix it."),
    "device": ("device", "Show this machine, or a named device."),
    "lock": ("lock", "Pin versions and hashes for one or more devices."),
    "sync": ("install", "Make an environment equal to a lock or a bundle."),
    "bundle": ("lock", "Write a folder that installs offline."),
    "deploy": ("deploy", "Send an application to boards over ssh, and install it."),
    "pip": ("installers", "Run pip with wheelhook's choices."),
    "uv": ("installers", "Run uv with wheelhook's choices."),
    "run": ("installers", "Run any command whose pip or uv should use them."),
    "serve": ("serve", "Serve those choices to a fleet, as a package index."),
    "enable": ("serve", "Point pip's and uv's configuration at a server."),
    "disable": ("serve", "Restore that configuration."),
    "plugins": ("info", "List the plugins and their hooks."),
    "cache": ("info", "Show, prune or empty the cache."),
}
# Threads' stacks count against a limit on memory, and the usual size is 8 MiB.
_STACK_BYTES = 2 * 2**20
# Imports and index pages make many objects and few cycles. Python would look for those every 700.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _LazyGroup(click.Group):
    """Imports a command's module only when that command is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            module = importlib.import_module(f"wheelhook.cli.{_COMMANDS[cmd_name][0]}")
            command: click.Command = getattr(module, "list_" if cmd_name == "list" else cmd_name)
            return command
        if ctx.resilient_parsing:
            return None
        raise click.UsageError(
            f"there is no command {cmd_name!r}.{did_you_mean(cmd_name, list(_COMMANDS))}", ctx
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(
    __version__, "--version", "-V", prog_name="wheelhook", message="%(prog)s %(version)s"
)
def wheelhook() -> None:
    """Get the Python packages that will really run onto a Raspberry Pi or any ARM board.

    \b
    Examples:
      wheelhook install gpiozero numpy
      wheelhook install --device pi-zero:bookworm --target libs -r requirements.txt
      wheelhook explain opencv-python --device pi4:bookworm-32
      wheelhook pip install pillow
    """


def run(arguments: Sequence[str], *, allows_builds: bool = False) -> int:
    """Run one command, and return its exit status."""
    as_json = "--json" in arguments and arguments[0] not in ("pip", "uv", "run")
    try:
        typed = Typed(list(arguments), allows_builds)
        return int(wheelhook.main([*arguments], "wheelhook", standalone_mode=False, obj=typed) or 0)
    except RunInsteadError as instead:
        return run(instead.typed.words, allows_builds=instead.typed.allows_builds)
    except click.ClickException as error:
        _show_usage_error(error, as_json=as_json)
        return 2
    except (click.Abort, KeyboardInterrupt):
        with contextlib.suppress(OSError):  # the terminal may be gone
            click.echo("interrupted", err=True)
        return INTERRUPTED
    except (MemoryError, ImportError, SystemError) as error:
        if not is_out_of_memory(error):
            raise
        from wheelhook.cli.output import show_failure

        show_failure(OutOfMemoryError(), as_json=as_json)
        return OutOfMemoryError.exit_status


def _show_usage_error(error: click.ClickException, *, as_json: bool) -> None:
    from wheelhook.cli.output import show_failure

    if type(error).__name__ == "NoArgsIsHelpError":  # by name, since click doesn't export it
        click.echo(error.format_message(), err=True)
        return
    context = getattr(error, "ctx", None)
    path = context.command_path if context else "wheelhook"
    message = error.format_message().expandtabs(2)  # click indents a list of choices with tabs
    show_failure(InputError(f"{message}\nSee `{path} --help`."), as_json=as_json)


def main() -> NoReturn:
    threading.stack_size(_STACK_BYTES)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        handle_interrupts()
        status = run(sys.argv[1:])
        gc.freeze()  # or else Python's last collection adds an eighth to a warm install
        sys.exit(status)
    except KeyboardInterrupt:  # a second one, or one that came at the very end
        os._exit(INTERRUPTED)
