"""`wheelhook tool`: applications, each in a venv of its own, with links to its commands on PATH."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options, switching, toolbox
from wheelhook.cli.dialect import PipStyleCommand
from wheelhook.cli.options import session_with_apt
from wheelhook.cli.probation import Probation
from wheelhook.cli.repair import check, rollback, show_rollback
from wheelhook.model.errors import InputError, WheelhookError
from wheelhook.model.pythons import has_python, requested_version
from wheelhook.model.requirements import Requirements
from wheelhook.store.disk import folder_lock, temporary_folder

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.cli.output import Output
    from wheelhook.model.plan import Plan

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
      wheelhook tool install octoprint
      wheelhook tool install ./bundle --service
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
@click.option("-p", "--python", metavar="PATH|X.Y", help="Run it on this Python, such as 3.11.")
@options.apt
@options.service
@options.settings_of("tool install")
def install(
    requirement: str,
    others: Sequence[str],
    upgrade: bool,
    force: bool,
    apt: bool | None,
    health: str | None,
    **given: Any,
) -> None:
    """Install an application or a bundle. Name it again to change its version, or add plugins."""
    from wheelhook.formats.bundle import is_bundle, python_of

    service = options.take_service(given)
    if (at := _AT_VERSION.fullmatch(requirement)) and not os.path.exists(requirement):
        is_latest = at["version"] == "latest"
        requirement = at["name"] if is_latest else f"{at['name']}=={at['version']}"
        upgrade |= is_latest
    asked = Requirements(packages=[requirement, *others], constraints=given.pop("constraint"))
    if (from_bundle := is_bundle(requirement)) and (others or asked.constraints):
        raise click.UsageError("a bundle is installed as it is. To change it, bundle again.")
    with options.session(given) as (session, output), output.without_notes():
        name = session.name_of(requirement)
    venv = toolbox.tools_folder() / name
    with _turn_at(venv, given):
        is_new = name not in toolbox.installed_tools()
        with options.session({key: given[key] for key in ("json", "quiet")}):
            python = given["python"] or (from_bundle and python_of(requirement)[0])
            is_moving = bool(python) and not is_new and not _has_python(venv, str(python))
        is_fresh, bundle = is_new or is_moving, requirement if from_bundle else None
        place = {"python": given["python"]} if is_fresh else {}
        # The system's own copy would satisfy the requirement, but has no commands in the venv.
        how: dict[str, Any] = {"upgrade": upgrade, "reinstall": [name] if is_fresh else []}

        def install_with(session: Session, **more: Any) -> Plan:
            if bundle:
                return session.sync(bundle, dry_run="dry_run" in more)
            return session.install(asked, **how, **more)

        if is_moving:  # all that is slow, or likely to fail, while the tool is still in its place
            with (
                session_with_apt(given | {"user": False, "application": name}, wanted=apt) as (
                    session,
                    output,
                ),
                temporary_folder() as folder,
            ):
                session.make_venv(folder / name, with_pip=False, bundle=bundle)
                with output.without_notes():
                    install_with(session, dry_run=True, in_place_of=venv)
        with (
            _changing(venv, given, apt=apt, force=force, **place) as (session, output),
            _removed_on_failure(venv) if is_new else contextlib.nullcontext(),
            switching.set_aside(venv) if is_moving else contextlib.nullcontext() as former,
        ):
            if is_new:
                switching.empty(venv)  # of what a killed install left
            if is_fresh:
                session.make_venv(venv, with_pip=not from_bundle, bundle=bundle)
            with Probation(session, output, venv, service, health) as probation:
                plan = install_with(session, in_place_of=former)
                switching.finish(venv)
                commands = toolbox.link_current_commands(session, venv, force=force)
                running = probation.prove(plan, commands)
            lines = output.plan_lines(plan, dry_run=False)
            lines.append(f"Its commands: {', '.join(commands)}")
            if running:
                lines.append(f"It runs as a service. Its log: {shlex.join(running.log_command)}")
            data = {"tool": name, "commands": commands, "service": running and running.name}
            output.result({**plan.to_json(), **data}, lines)
            output.apt(plan.apt)
            if advice := toolbox.path_advice():
                output.tell("warning", advice)


def _has_python(venv: Path, python: str) -> bool:
    """Whether a tool runs on the Python that a version, a command or a path names."""
    from wheelhook.api.session import Session

    if not (venv / "bin/python").exists():
        return False
    if wanted := requested_version(python):
        with Session("this-machine", python=venv) as session:
            return has_python(session.device, wanted)
    path = os.path.expanduser(python)
    path = f"{path}/bin/python" if os.path.isdir(path) else shutil.which(path) or path
    return os.path.realpath(path) == os.path.realpath(venv / "bin/python")


@contextlib.contextmanager
def _turn_at(venv: Path, given: dict[str, Any]) -> Iterator[None]:
    """Keep other commands away from a tool, from before it is looked at until it is linked."""

    def announce_wait() -> None:
        output.note(f"waiting for another wheelhook to finish with {venv.name}")

    with contextlib.ExitStack() as held:
        with options.session({key: given[key] for key in ("json", "quiet")}) as (_, output):
            held.enter_context(folder_lock(str(venv), on_wait=announce_wait))
            switching.recover(venv)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # only if it was made just to be locked
                venv.rmdir()


@contextlib.contextmanager
def _changing(
    venv: Path, given: dict[str, Any], *, apt: bool | None, force: bool = False, **place: Any
) -> Iterator[tuple[Session, Output]]:
    """A session in which the tool's packages change only if its commands can follow."""

    def link_in_advance(commands: Mapping[str, Sequence[str]]) -> None:
        if venv.name in commands:
            for path in toolbox.new_links(venv, commands[venv.name], force=force):
                if not path.exists():  # it leads nowhere until the commit
                    toolbox.link(path, venv)

    own = {"python": venv, "user": False, "application": venv.name, "on_commands": link_in_advance}
    with session_with_apt(given | own | place, wanted=apt) as opened:
        try:
            yield opened
        finally:
            for path in toolbox.links_of(venv):
                if not path.exists():
                    path.unlink()


@contextlib.contextmanager
def _removed_on_failure(venv: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        toolbox.remove_tool(venv)
        raise


def _named_venvs(names: Sequence[str], is_all: bool) -> list[Path]:
    if bool(names) == is_all:
        raise InputError("name a tool, or pass --all.")
    venvs = map(toolbox.venv_of, names or toolbox.installed_tools())
    # wheelhook may be a tool itself, and is changed only by name.
    return [venv for venv in venvs if names or venv.resolve() != Path(sys.prefix).resolve()]


@tool.command("list")
@options.settings_of("tool list")
def list_(**given: Any) -> None:
    """Show the tools, with their commands and their venvs."""
    from wheelhook.api.session import Session

    with options.session(given) as (_, output):
        tools, lines = [], []
        for venv in map(toolbox.venv_of, toolbox.installed_tools()):
            version, commands = None, [link.name for link in toolbox.links_of(venv)]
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
def upgrade(
    names: Sequence[str], is_all: bool, dry_run: bool, apt: bool | None, **given: Any
) -> int:
    """Move tools to their newest versions, within the bounds that they were installed with."""
    with options.session(given) as (_, output):
        tools, lines, failures = [], [], []
        for venv in _named_venvs(names, is_all):
            try:
                data, summary = _upgraded(
                    venv, given, dry_run=dry_run, apt=False if dry_run else apt
                )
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
    venv: Path, given: dict[str, Any], *, dry_run: bool, apt: bool | None
) -> tuple[dict[str, Any], list[str]]:
    """Upgrade one tool, and return its result as JSON and as lines."""
    with _turn_at(venv, given), _changing(venv, given, apt=apt) as (session, output):
        if dry_run:
            plan = session.upgrade(dry_run=True)
        else:
            with Probation(session, output, venv) as probation:
                plan = session.upgrade()
                probation.prove(plan, toolbox.link_current_commands(session, venv))
        output.apt(plan.apt, to_stderr=True)
        summary, *rows = output.plan_lines(plan, dry_run=dry_run)
        return {**plan.to_json(), "tool": venv.name}, [f"{venv.name}: {summary}", *rows]


@tool.command()
@_names
@_all
@options.settings_of("tool uninstall")
def uninstall(names: Sequence[str], is_all: bool, **given: Any) -> None:
    """Remove tools, with their venvs, their commands and their services."""
    with options.session(given) as (_, output):
        venvs = _named_venvs(names, is_all)
        for venv in venvs:
            with _turn_at(venv, given):
                toolbox.remove_tool(venv)
                shutil.rmtree(venv.parent.with_name("deployed") / venv.name, ignore_errors=True)
        removed = [venv.name for venv in venvs]
        output.result({"format": 1, "removed": removed}, [f"Removed {name}" for name in removed])


def _undo_move(venv: Path, given: dict[str, Any]) -> bool:
    """Roll back a tool's last change if that moved it to another Python, and say whether it did."""
    from wheelhook.api.session import Session

    if not (former := switching.former(venv)):
        return False
    settings = {key: value for key, value in given.items() if key not in ("list_all", "dry_run")}
    with options.session(settings | {"python": venv, "user": False}) as (session, output):
        changes = session.history()
        if len(changes) != 1 or venv.name in changes[0].removed:
            return False
        with Session(target=max(former.glob("lib/python3*/site-packages")), user=False) as old:
            back = {package.name: package.version for package in old.list()}
        if not given["dry_run"]:
            switching.go_back(venv)
        show_rollback(output, replace(changes[0], removed=back), dry_run=given["dry_run"])
    return True


def _for_a_tool(command: click.Command, summary: str) -> click.Command:
    """One of the usual commands, which takes a tool's name in place of an environment."""

    def callback(name: str, **given: Any) -> Any:
        quiet = {"json": given["json"]}
        with options.session(quiet):
            venv = toolbox.venv_of(name)
        assert command.callback
        with _turn_at(venv, given):
            if command is rollback and not given["list_all"] and _undo_move(venv, given):
                status = 0
            else:
                status = command.callback(python=venv, user=False, **given)
            is_a_change = given.get("fix") or (command is rollback and not given["list_all"])
            if is_a_change and not (status or given["dry_run"]):
                with _changing(venv, quiet, apt=False) as (session, output):
                    if command is rollback:
                        Probation(session, output, venv).settle()
                    else:  # a service that was failing is started again by systemd
                        toolbox.link_current_commands(session, venv)
        return status

    own = [parameter for parameter in command.params if parameter.name not in _PLACES]
    parameters = [click.Argument(["name"]), *own]
    return click.Command(command.name, params=parameters, callback=callback, help=summary)


tool.add_command(_for_a_tool(check, "Diagnose a tool, and with --fix mend it."))
tool.add_command(_for_a_tool(rollback, "Undo a tool's last change, offline."))
