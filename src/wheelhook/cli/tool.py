"""`wheelhook tool`: applications, each in a venv of its own. It only calls the usual verbs."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options, tool_folders
from wheelhook.cli.apt import session_with_apt
from wheelhook.cli.check import check
from wheelhook.cli.dialect import PipStyleCommand
from wheelhook.cli.rollback import rollback
from wheelhook.model.errors import InputError, NoFitError, WheelhookError
from wheelhook.model.requirements import Requirement, Requirements

if TYPE_CHECKING:
    from wheelhook.api.session import Session

_PLACES = ("python", "target", "image", "user", "prefix", "root", "system", "require_virtualenv")
_names = click.argument("names", nargs=-1, metavar="[NAME]...")
_all = click.option("--all", "is_all", is_flag=True, help="Every tool.")


@click.group()
def tool() -> None:
    """Install applications, each in a venv of its own, with its commands in ~/.local/bin.

    \b
    Examples:
      wheelhook tool install --apt --build :all: octoprint
      wheelhook tool upgrade --all
    """


@tool.command(cls=PipStyleCommand)
@click.argument("requirement", metavar="REQ")
@click.option("-w", "--with", "others", multiple=True, metavar="REQ", help="Add a plugin of its.")
@options.upgrade
@click.option("--force", is_flag=True, help="Replace commands of the same names.")
@click.option("-p", "--python", metavar="PATH", help="Make its venv with this Python.")
@options.apt
@options.settings_of("tool install")
def install(
    requirement: str, others: Sequence[str], upgrade: bool, force: bool, apt: bool, **given: Any
) -> None:
    """Install an application. Name it again to change its version, or to add plugins."""
    asked = Requirements(packages=[requirement, *others])
    name = _name_of(requirement, given)
    venv = tool_folders.tools_folder() / name
    is_new = name not in tool_folders.installed_tools()
    if given["python"] and not is_new:
        raise click.UsageError(f"{name} has a Python already. Uninstall it to choose another.")
    place = {"python": given["python"] if is_new else venv, "user": False}
    # apt's own copy would satisfy the requirement, but has no commands in the venv.
    how: dict[str, Any] = {"upgrade": upgrade, "reinstall": [name] if is_new else []}
    with (
        session_with_apt(given | place, wanted=apt) as (session, output),
        _removed_on_failure(venv) if is_new else contextlib.nullcontext(),
    ):
        if is_new:
            session.make_venv(venv)
        plan = session.install(asked, **how)
        commands = _link(session, venv, force=force)
        lines = [*output.plan_lines(plan, dry_run=False), f"Its commands: {', '.join(commands)}"]
        output.result({**plan.to_json(), "tool": name, "commands": commands}, lines)
        output.apt(plan.apt)
        if advice := tool_folders.path_advice():
            output.tell("warning", advice)


@contextlib.contextmanager
def _removed_on_failure(venv: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        tool_folders.remove(venv)
        raise


def _name_of(requirement: str, given: dict[str, Any]) -> str:
    """The project's name. Only the package at a path or a URL can tell it."""
    with contextlib.suppress(ValueError):
        if not Path(requirement).is_file():
            return Requirement.parse(requirement).name
    with (
        tempfile.TemporaryDirectory() as empty,
        options.session({**given, "target": empty}) as (session, output),
        output.hushed(),
    ):
        return session.resolve([requirement], no_deps=True).packages[0].name


def _link(session: Session, venv: Path, *, force: bool = False) -> list[str]:
    """Put on PATH the commands that the tool now has, and return them."""
    commands = list(session.show(venv.name).commands)
    if not commands:
        raise NoFitError(
            f"{venv.name} has no commands, so it is no tool. "
            f"Use `wheelhook install --venv {venv.name}` for a library."
        )
    tool_folders.link(venv, commands, force=force)
    return commands


def _chosen(names: Sequence[str], is_all: bool) -> list[Path]:
    if bool(names) == is_all:
        raise InputError("name a tool, or pass --all.")
    venvs = map(tool_folders.venv_of, names or tool_folders.installed_tools())
    # wheelhook may be a tool itself, and is changed only by name.
    return [venv for venv in venvs if names or venv.resolve() != Path(sys.prefix).resolve()]


@tool.command("list")
@options.settings_of("tool list")
def list_(**given: Any) -> None:
    """Show the tools, with their commands and their venvs."""
    from wheelhook.api.session import Session

    with options.session(given) as (_, output):
        tools, lines = [], []
        for venv in map(tool_folders.venv_of, tool_folders.installed_tools()):
            version, commands = None, [link.name for link in tool_folders.links_of(venv)]
            with contextlib.suppress(WheelhookError), Session(python=venv, **given) as session:
                version = str(session.show(venv.name).package.version)
            tools.append(
                {"name": venv.name, "version": version, "commands": commands, "venv": str(venv)}
            )
            state = version or f"is broken; run `wheelhook tool check --fix {venv.name}`"
            lines += [f"{venv.name} {state}  {venv}", *(f"  {command}" for command in commands)]
        output.result({"format": 1, "tools": tools}, lines or ["No tool is installed"], always=True)


@tool.command(cls=PipStyleCommand)
@_names
@_all
@options.dry_run
@options.apt
@options.settings_of("tool upgrade")
def upgrade(names: Sequence[str], is_all: bool, dry_run: bool, apt: bool, **given: Any) -> int:
    """Move tools to their newest versions, within the bounds that they were installed with."""
    with options.session(given) as (_, output):
        tools, lines, failures = [], [], []
        for venv in _chosen(names, is_all):
            try:
                data, said = _upgraded(venv, given, dry_run=dry_run, apt=apt and not dry_run)
            except click.exceptions.Exit as failure:
                if not is_all or output.as_json:
                    raise
                failures.append(failure.exit_code)  # it has been shown, and stops no other tool
            else:
                tools.append(data)
                lines += said
        output.result({"format": 1, "tools": tools}, lines)
        return max(failures, default=0)


def _upgraded(
    venv: Path, given: dict[str, Any], *, dry_run: bool, apt: bool
) -> tuple[dict[str, Any], list[str]]:
    """Upgrade one tool, and return its result as JSON and as lines."""
    place = {"python": venv, "user": False}
    with session_with_apt(given | place, wanted=apt) as (session, output):
        plan = session.upgrade(dry_run=dry_run)
        if not dry_run:
            _link(session, venv)
        output.apt(plan.apt, to_stderr=True)
        summary, *rows = output.plan_lines(plan, dry_run=dry_run)
        return {**plan.to_json(), "tool": venv.name}, [f"{venv.name}: {summary}", *rows]


@tool.command()
@_names
@_all
@options.settings_of("tool uninstall")
def uninstall(names: Sequence[str], is_all: bool, **given: Any) -> None:
    """Remove tools, with their venvs and their commands."""
    with options.session(given) as (_, output):
        venvs = _chosen(names, is_all)
        for venv in venvs:
            tool_folders.remove(venv)
        removed = [venv.name for venv in venvs]
        output.result({"format": 1, "removed": removed}, [f"Removed {name}" for name in removed])


def _for_a_tool(command: click.Command, summary: str) -> click.Command:
    """One of the usual commands, which takes a tool's name in place of an environment."""

    def callback(name: str, **given: Any) -> Any:
        quiet = {"json": given["json"]}
        with options.session(quiet):
            venv = tool_folders.venv_of(name)
        assert command.callback
        status = command.callback(python=venv, user=False, **given)
        if not status and (given.get("fix") or command is rollback):
            with options.session({**quiet, "python": venv, "user": False}) as (session, _):
                is_there = any(package.name == venv.name for package in session.list())
                if is_there:  # or else its first install has been rolled back
                    _link(session, venv)
                else:
                    tool_folders.remove(venv)
        return status

    own = [parameter for parameter in command.params if parameter.name not in _PLACES]
    parameters = [click.Argument(["name"]), *own]
    return click.Command(command.name, params=parameters, callback=callback, help=summary)


tool.add_command(_for_a_tool(check, "Diagnose a tool, and with --fix mend it."))
tool.add_command(_for_a_tool(rollback, "Undo a tool's last change, offline."))
