"""`wheelhook tool`: applications, each in a venv of its own, with links to its commands on PATH."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options
from wheelhook.cli.dialect import PipStyleCommand
from wheelhook.cli.options import session_with_apt
from wheelhook.cli.repair import check, rollback
from wheelhook.formats.config_files import user_folder
from wheelhook.model.errors import InputError, InstallError, NoFitError, WheelhookError
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.requirements import Requirement, Requirements
from wheelhook.model.text import did_you_mean
from wheelhook.store.disk import folder_lock
from wheelhook.store.threads import uninterrupted

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.cli.output import Output

_PLACES = ("python", "target", "image", "user", "prefix", "root", "system", "require_virtualenv")
# As uv takes it: name@1.0, or name@latest.
_AT_VERSION = re.compile(r"(?P<name>[\w.-]+(\[[\w.,-]*\])?)@(?P<version>latest|\d[\da-z.!+]*)")
_names = click.argument("names", nargs=-1, metavar="[NAME]...")
_all = click.option("--all", "is_all", is_flag=True, help="Every tool.")


@click.group()
def tool() -> None:
    """Install applications, each in a venv of its own, with its commands in ~/.local/bin.

    \b
    Examples:
      wheelhook tool install --apt --build :all: octoprint
      wheelhook tool install ./bundle
      wheelhook tool upgrade --all
    """


@tool.command(cls=PipStyleCommand)
@click.argument("requirement", metavar="REQ")
@click.option(
    "-w",
    "--with",
    "others",
    multiple=True,
    metavar="REQ",
    help="Also install this, such as a plugin.",
)
@options.upgrade
@click.option("--force", is_flag=True, help="Replace commands of the same names.")
@click.option("-p", "--python", metavar="PATH", help="Make its venv with this Python.")
@options.apt
@options.settings_of("tool install")
def install(
    requirement: str, others: Sequence[str], upgrade: bool, force: bool, apt: bool, **given: Any
) -> None:
    """Install an application or a bundle. Name it again to change its version, or add plugins."""
    from wheelhook.formats.bundle import application_of, is_bundle

    if (at := _AT_VERSION.fullmatch(requirement)) and not os.path.exists(requirement):
        is_latest = at["version"] == "latest"
        requirement = at["name"] if is_latest else f"{at['name']}=={at['version']}"
        upgrade |= is_latest
    asked = Requirements(packages=[requirement, *others], constraints=given.pop("constraint"))
    if from_bundle := is_bundle(requirement):
        if others or asked.constraints:
            raise click.UsageError("a bundle is installed as it is. To change it, bundle again.")
        with options.session({"json": given["json"]}):
            name = application_of(requirement)
    else:
        name = _name_of(requirement, given)
    venv = _tools_folder() / name
    with _turn_at(venv, given):
        is_new = name not in _installed_tools()
        if given["python"] and not is_new:
            raise click.UsageError(f"{name} has a Python already. Uninstall it to choose another.")
        place = {"python": given["python"]} if is_new else {}
        # The system's own copy would satisfy the requirement, but has no commands in the venv.
        how: dict[str, Any] = {"upgrade": upgrade, "reinstall": [name] if is_new else []}
        with (
            _changing(venv, given, apt=apt, force=force, **place) as (session, output),
            _removed_on_failure(venv) if is_new else contextlib.nullcontext(),
        ):
            if is_new:
                _empty(venv)  # of what a killed install left
                session.make_venv(venv, with_pip=not from_bundle)
            plan = session.sync(requirement) if from_bundle else session.install(asked, **how)
            commands = _link_current_commands(session, venv, force=force)
            lines = output.plan_lines(plan, dry_run=False)
            lines.append(f"Its commands: {', '.join(commands)}")
            output.result({**plan.to_json(), "tool": name, "commands": commands}, lines)
            output.apt(plan.apt)
            if advice := _path_advice():
                output.tell("warning", advice)


@contextlib.contextmanager
def _turn_at(venv: Path, given: dict[str, Any]) -> Iterator[None]:
    """Keep other commands away from a tool, from before it is looked at until it is linked."""

    def announce_wait() -> None:
        output.note(f"waiting for another wheelhook to finish with {venv.name}")

    with contextlib.ExitStack() as held:
        with options.session({key: given[key] for key in ("json", "quiet")}) as (_, output):
            held.enter_context(folder_lock(str(venv), on_wait=announce_wait))
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # only if it was made just to be locked
                venv.rmdir()


@contextlib.contextmanager
def _changing(
    venv: Path, given: dict[str, Any], *, apt: bool, force: bool = False, **place: Any
) -> Iterator[tuple[Session, Output]]:
    """A session in which the tool's packages change only if its commands can follow."""

    def link_in_advance(commands: Mapping[str, Sequence[str]]) -> None:
        if venv.name in commands:
            for path in _new_links(venv, commands[venv.name], force=force):
                if not path.exists():  # it leads nowhere until the commit
                    _link(path, venv)

    own = {"python": venv, "user": False, "application": venv.name, "on_commands": link_in_advance}
    with session_with_apt(given | own | place, wanted=apt) as opened:
        try:
            yield opened
        finally:
            for path in _links_of(venv):
                if not path.exists():
                    path.unlink()


@contextlib.contextmanager
def _removed_on_failure(venv: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        _remove_tool(venv)
        raise


def _name_of(requirement: str, given: dict[str, Any]) -> str:
    """The project's name. For a path or a URL, that takes reading the package."""
    with contextlib.suppress(ValueError):
        if not Path(requirement).is_file():
            return Requirement.parse(requirement).name
    with (
        tempfile.TemporaryDirectory() as empty,
        options.session({**given, "target": empty}) as (session, output),
        output.without_notes(),
    ):
        return session.resolve([requirement], no_deps=True).packages[0].name


def _link_current_commands(session: Session, venv: Path, *, force: bool = False) -> list[str]:
    """Put on PATH the commands that the tool now has, and return them."""
    commands = list(session.show(venv.name).commands)
    with uninterrupted():
        for path in _new_links(venv, commands, force=force):
            _link(path, venv)
        for path in _links_of(venv):
            if path.name not in commands:
                path.unlink()
    return commands


def _named_venvs(names: Sequence[str], is_all: bool) -> list[Path]:
    if bool(names) == is_all:
        raise InputError("name a tool, or pass --all.")
    venvs = map(_venv_of, names or _installed_tools())
    # wheelhook may be a tool itself, and is changed only by name.
    return [venv for venv in venvs if names or venv.resolve() != Path(sys.prefix).resolve()]


@tool.command("list")
@options.settings_of("tool list")
def list_(**given: Any) -> None:
    """Show the tools, with their commands and their venvs."""
    from wheelhook.api.session import Session

    with options.session(given) as (_, output):
        tools, lines = [], []
        for venv in map(_venv_of, _installed_tools()):
            version, commands = None, [link.name for link in _links_of(venv)]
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
        for venv in _named_venvs(names, is_all):
            try:
                data, summary = _upgraded(venv, given, dry_run=dry_run, apt=apt and not dry_run)
            except click.exceptions.Exit as failure:
                if not is_all or output.as_json:
                    raise
                failures.append(failure.exit_code)  # it has been shown, and stops no other tool
            else:
                tools.append(data)
                lines += summary
        output.result({"format": 1, "tools": tools}, lines)
        return max(failures, default=0)


def _upgraded(
    venv: Path, given: dict[str, Any], *, dry_run: bool, apt: bool
) -> tuple[dict[str, Any], list[str]]:
    """Upgrade one tool, and return its result as JSON and as lines."""
    with _turn_at(venv, given), _changing(venv, given, apt=apt) as (session, output):
        plan = session.upgrade(dry_run=dry_run)
        if not dry_run:
            _link_current_commands(session, venv)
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
        venvs = _named_venvs(names, is_all)
        for venv in venvs:
            with _turn_at(venv, given):
                _remove_tool(venv)
        removed = [venv.name for venv in venvs]
        output.result({"format": 1, "removed": removed}, [f"Removed {name}" for name in removed])


def _for_a_tool(command: click.Command, summary: str) -> click.Command:
    """One of the usual commands, which takes a tool's name in place of an environment."""

    def callback(name: str, **given: Any) -> Any:
        quiet = {"json": given["json"]}
        with options.session(quiet):
            venv = _venv_of(name)
        assert command.callback
        with _turn_at(venv, given):
            status = command.callback(python=venv, user=False, **given)
            if not status and (given.get("fix") or command is rollback):
                with _changing(venv, quiet, apt=False) as (session, _):
                    if any(package.name == venv.name for package in session.list()):
                        _link_current_commands(session, venv)
                    else:  # its first install has been rolled back
                        _remove_tool(venv)
        return status

    own = [parameter for parameter in command.params if parameter.name not in _PLACES]
    parameters = [click.Argument(["name"]), *own]
    return click.Command(command.name, params=parameters, callback=callback, help=summary)


tool.add_command(_for_a_tool(check, "Diagnose a tool, and with --fix mend it."))
tool.add_command(_for_a_tool(rollback, "Undo a tool's last change, offline."))


def _tools_folder() -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "wheelhook/tools"


def _commands_folder() -> Path:
    return user_folder("XDG_BIN_HOME", ".local/bin")


def _installed_tools() -> list[str]:
    return sorted(path.parent.name for path in _tools_folder().glob("*/pyvenv.cfg"))


def _venv_of(name: str) -> Path:
    """The venv of an installed tool."""
    known = _installed_tools()
    if not (is_project_name(name) and normalise(name) in known):
        hint = did_you_mean(name, known) or " `wheelhook tool list` shows those that are."
        raise InputError(f"the tool {name} is not installed.{hint}")
    return _tools_folder() / normalise(name)


def _links_of(venv: Path) -> list[Path]:
    """The commands on PATH that lead into a tool's venv."""
    return sorted(
        link
        for link in _commands_folder().glob("*")
        if link.is_symlink() and link.readlink().parent == venv / "bin"
    )


def _new_links(venv: Path, commands: Sequence[str], *, force: bool) -> list[Path]:
    """The links that a tool with these commands lacks. Raises if it can't have them all."""
    if not commands:
        raise NoFitError(
            f"{venv.name} has no commands, so it is no tool. "
            f"Use `wheelhook install --venv {venv.name}` for a library."
        )
    folder, own = _commands_folder(), _links_of(venv)
    new = [folder / command for command in commands if folder / command not in own]
    if taken := [str(path) for path in new if path.is_dir() or (path.exists() and not force)]:
        raise InstallError(
            f"{' and '.join(taken)} would be replaced. "
            "Remove what is there, or pass --force to `wheelhook tool install`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    is_changing = new or any(path.name not in commands for path in own)
    if is_changing and not os.access(folder, os.W_OK):
        raise InstallError(f"{folder} can't be written to. Check its permissions.")
    return new


def _link(path: Path, venv: Path) -> None:
    path.unlink(missing_ok=True)
    path.symlink_to(venv / "bin" / path.name)


def _remove_tool(venv: Path) -> None:
    for path in _links_of(venv):
        path.unlink()
    _empty(venv)


def _empty(venv: Path) -> None:
    """Remove all that is in the folder. The folder itself is the lock, and goes with that."""
    (venv / "pyvenv.cfg").unlink(missing_ok=True)  # first, so that half a venv is no tool
    for path in list(venv.glob("*")):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _path_advice() -> str | None:
    """What to do if the commands' folder is not on PATH."""
    folder = _commands_folder()
    if os.path.realpath(folder) in map(os.path.realpath, os.get_exec_path()):
        return None
    export = f'export PATH={shlex.quote(str(folder))}:"$PATH"'
    return f"{folder} is not on your PATH. Run this, or log in again: {export}"
