"""`wheelhook deploy`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options
from wheelhook.cli.dialect import PipStyleCommand
from wheelhook.cli.suggestion import spell_out
from wheelhook.model.errors import NoFitError
from wheelhook.model.pythons import requested_version
from wheelhook.model.text import counted, one_line

if TYPE_CHECKING:
    from wheelhook.cli.output import Output
    from wheelhook.model.reports import Deployment


def _a_version(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not requested_version(value):
        raise click.BadParameter("name a version, such as 3.11.")
    return value


@click.command(cls=PipStyleCommand)
@click.option(
    "--to",
    "hosts",
    multiple=True,
    required=True,
    metavar="[USER@]HOST",
    help="A board, as ssh knows it. Repeat it for more.",
)
@options.service
@click.option("--apt", is_flag=True, help="Install the system libraries that a board lacks.")
@click.option("--rollback", is_flag=True, help="Go back to the version before.")
@click.option("--force", is_flag=True, help="Replace commands of the same names.")
@click.option(
    "-p",
    "--python",
    metavar="X.Y",
    callback=_a_version,
    help="Run it on this Python, which is sent if a board lacks it.",
)
@options.requirements
@options.upgrade_pins
@options.settings_of("deploy")
def deploy(
    hosts: Sequence[str], apt: bool, upgrade: bool, upgrade_package: Sequence[str], **given: Any
) -> int:
    """Build an application on this machine, and install it on boards over ssh, as a tool.

    With no REQ it is the project in this folder. REQ may be a bundle too. A board needs only sshd
    and python3.

    \b
    Examples:
      wheelhook deploy --to pi@garden.local
      wheelhook deploy --to garden --to shed --service --health 'curl -f localhost:8000'
      wheelhook deploy --to garden --python 3.11
      wheelhook deploy --to garden --rollback
    """
    how = {key: given.pop(key) for key in ("rollback", "health", "force")}
    how |= {"service": options.take_service(given), "upgrade": upgrade or upgrade_package}
    asked = options.take_requirements(given, needed=False)
    with options.session(given) as (session, output):
        questions = _Questions(output)
        ended = session.deploy(
            asked, hosts, apt=apt or questions.about_apt, ask_password=questions.password, **how
        )
        errors = list(dict.fromkeys(each.error for each in ended if each.error))
        if output.as_json or len(ended) > 1 or not errors:
            data = {"format": 1, "deployments": [each.to_json() for each in ended]}
            output.result(data, list(_table(ended)), always=bool(errors))
        if len(errors) == 1 and not output.as_json:
            raise errors[0]  # which adds the command that would cure it
        for error in errors:
            if isinstance(error, NoFitError):
                spell_out(error, options.typed_arguments(), output)
            output.tell("error", str(error))
        return max((error.exit_status for error in errors), default=0)


class _Questions:
    """What a deployment may ask, if there is a terminal."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._has_terminal = sys.stdin.isatty() and sys.stderr.isatty()

    def about_apt(self, host: str, packages: Sequence[str]) -> bool:
        if not self._output.is_interactive:
            return False
        with self._output.paused():
            question = one_line(f"{host} lacks {', '.join(packages)}. Install them there?")
            return click.confirm(question, err=True)

    def password(self, host: str) -> str | None:
        if not (self._has_terminal and self._output.may_ask):
            return None
        with self._output.paused():
            return str(click.prompt(f"Password for sudo on {host}", hide_input=True, err=True))


def _table(ended: Sequence[Deployment]) -> Iterator[str]:
    rows = [(each.host, each.device.name if each.device else "", _outcome(each)) for each in ended]
    hosts, devices = (max(len(row[column]) for row in rows) for column in (0, 1))
    for host, device, outcome in rows:
        yield f"{host:{hosts}}  {device:{devices}}  {outcome}"


def _outcome(ended: Deployment) -> str:
    result = ended.result
    if ended.error:
        cause = str(ended.error).removeprefix(f"on {ended.host}, ")
        return f"failed: {cause.splitlines()[0].split('. ')[0]}"
    if change := result.get("change"):
        back = {package["name"]: package["version"] for package in change["removed"]}
        gone = [package["name"] for package in change["added"] if package["name"] not in back]
        parts = [*map(" ".join, back.items()), *(f"no {name}" for name in gone)]
        return f"went back to {', '.join(parts)}"
    changed = {package["name"] for package in result["packages"]}
    parts = [f"installed {counted(len(changed), 'package')}" if changed else "was up to date"]
    parts.append(f"sent {ended.sent_bytes / 1000:,.0f} kB")
    if service := result["service"]:
        parts.append(f"{service} is running")
    else:
        parts.append(f"its commands: {', '.join(result['commands'])}")
    return f"{result['tool']}: {'; '.join(parts)}"
