"""`wheelhook pip`, `wheelhook uv` and `wheelhook run`."""

import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from wheelhook.api.session import Session
from wheelhook.cli import options
from wheelhook.cli.output import Output
from wheelhook.cli.suggestion import spell_out_for_a_wrapper
from wheelhook.gateway import shims
from wheelhook.gateway.command import WrappedCommand
from wheelhook.gateway.wrapper import run_program, run_wrapped
from wheelhook.model.errors import NoFitError, WheelhookError
from wheelhook.store.disk import disk_errors, temporary_folder

_ELSEWHERE = ("--python", "--target", "--prefix", "--root", "--user", "--help")
_ON_AN_ENVIRONMENT = ("install", "uninstall", "list", "freeze", "show", "check")


class _Verbatim(click.Command):
    """Hands on every word, `--` and `--help` included."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["arguments"] = args
        return []


@click.command(cls=_Verbatim)
def pip(arguments: list[str]) -> int:
    """Run pip with wheelhook's choices. Settings come from WHEELHOOK_* and wheelhook.toml."""
    return _wrap(["pip", *arguments], {})


@click.command(cls=_Verbatim)
def uv(arguments: list[str]) -> int:
    """Run uv with wheelhook's choices. Settings come from WHEELHOOK_* and wheelhook.toml."""
    return _wrap(["uv", *arguments], {})


@click.command(context_settings={"allow_interspersed_args": False})
@options.settings_of("run")
@click.option("--shim", hidden=True, type=click.Path(path_type=Path))
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run(command: tuple[str, ...], shim: Path | None, **given: Any) -> int:
    """Run any command, so that each pip or uv that it starts gets wheelhook's choices.

    \b
    Examples:
      wheelhook run -- pipx install octoprint
      wheelhook run --build spidev -- ./install.sh
    """
    return _wrap(command, given, shims.leave_outer(shim) if shim else None)


def _wrap(words: Sequence[str], given: dict[str, Any], outer: shims.Outer | None = None) -> int:
    try:
        with disk_errors(), _without_pipes(WrappedCommand(words)) as command:
            return _run(command, given, outer or shims.Outer((), options.typed_arguments()))
    except WheelhookError as error:
        Output().fail(error)
        return error.exit_status


def _run(command: WrappedCommand, given: dict[str, Any], outer: shims.Outer) -> int:
    own = {key: value for key, value in given.items() if value} | {"inherited": outer.choices}
    destination: dict[str, Any] = {"python": command.python(), "target": command.target()}
    _note_other_venv(command, destination["python"])
    if not command.needs_gateway:
        with contextlib.suppress(WheelhookError):  # our settings are nothing to this command
            Session(on_event=Output().show_event, use_own_venv=False, **destination).recover()
        return run_program([*command.program, *command.arguments], os.environ, None)
    if command.folder != Path.cwd():  # so that we read requirements files as uv will, there
        os.environ.setdefault("PROJECT_ROOT", str(command.folder))
    with options.session({**own, **command.settings(), **destination}) as (session, output):
        session.recover()
        output.share_terminal()
        note = functools.partial(output.tell, "note")
        report = run_wrapped(session, command, sys.stdout.buffer.write, note, outer.typed)
        for problem in report.problems:
            if isinstance(problem, NoFitError):
                spell_out_for_a_wrapper(problem, outer.typed, session.settings.build, output)
            output.tell("error" if report.status else "warning", f"wheelhook: {problem}")
            blockers = problem.blockers if isinstance(problem, NoFitError) else ()
            if outer.typed[0] != "run" and any(each.kind == "broken" for each in blockers):
                note("pip and uv take none of our flags. To go on, set WHEELHOOK_ALLOW_BROKEN=1")
        for warning in report.warnings:
            output.tell("warning", warning)
        output.apt(report.apt, to_stderr=True)
        return report.status


def _note_other_venv(command: WrappedCommand, python: str | None) -> None:
    """Print a note if pip is not in the venv that `wheelhook install` would use."""
    if command.group not in _ON_AN_ENVIRONMENT or command.is_uv or not python:
        return
    if command.line.has(*_ELSEWHERE) or os.environ.get("PIP_PYTHON"):
        return
    venv = Path(os.environ.get("VIRTUAL_ENV") or ".venv")
    if (venv / "pyvenv.cfg").exists() and Path(python).parent.parent.resolve() != venv.resolve():
        Output().tell(
            "note",
            f"this pip works on {python}, not on {venv}, which `wheelhook install` would use. "
            f"For that one, run `wheelhook pip --python {shlex.quote(str(venv))} …`",
        )


@contextlib.contextmanager
def _without_pipes(command: WrappedCommand) -> Iterator[WrappedCommand]:
    """The command, with piped requirements copied to a file: the installer reads them too."""
    files = filter(command.is_file, command.line.words)
    piped = [word for word in files if word.value == "-" or word.value.startswith("/dev/")]
    if not (piped and command.needs_gateway):
        yield command
        return
    with temporary_folder() as folder:
        replaced = {}
        for number, word in enumerate(piped):
            copy = folder / f"input-{number}.txt"
            with click.open_file(word.value, "rb") as source:
                copy.write_bytes(source.read())
            replaced[word] = word.with_value(str(copy))
        arguments = [part for word in command.line.words for part in replaced.get(word, word).raw]
        yield WrappedCommand([*command.program, *arguments, *command.line.tail])
