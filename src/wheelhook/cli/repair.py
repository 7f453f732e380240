"""The commands that mend an environment: `check` and `rollback`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options
from wheelhook.cli.options import session_with_apt
from wheelhook.model.text import in_bytes

if TYPE_CHECKING:
    from wheelhook.cli.output import Output
    from wheelhook.model.reports import Change, Finding, Repair


@click.command()
@click.option("--fix", is_flag=True, help="Carry out the fixes.")
@options.dry_run
@options.apt
@options.place
@options.settings_of("check")
def check(fix: bool, dry_run: bool, apt: bool | None, **given: Any) -> int:
    """Diagnose an environment, whoever installed it, and with --fix mend it.

    Finds missing libraries, code for the wrong CPU or glibc, unmet requirements, files that a power
    cut emptied or that differ from RECORD, and packages that an upgrade of the OS has stranded.

    \b
    Examples:
      wheelhook check
      wheelhook check --fix --apt
      wheelhook check --target libs --device pi-zero:bookworm
    """
    with session_with_apt(given, wanted=apt if fix and not dry_run else False) as (session, output):
        if fix:
            repair = session.fix(dry_run=dry_run)
            if repair.found:
                return _show_repair(output, repair, dry_run=dry_run)
            findings, data = repair.found, repair.to_json()
        else:
            findings = session.check()
            listed = [finding.to_json() for finding in findings]
            data = {"format": 1, "device": session.device.to_json(), "findings": listed}
        lines = _finding_lines(findings) or [f"No problems found for {session.device}"]
        output.result(data, lines, always=bool(findings))
        return int(bool(findings))


def _finding_lines(findings: Sequence[Finding]) -> list[str]:
    return [f"{found.package}: {found.message}\n  fix: {found.fix}" for found in findings]


def _show_repair(output: Output, repair: Repair, *, dry_run: bool) -> int:
    mended = [finding for finding in repair.found if finding not in repair.remaining]
    lines = [f"Mended {finding.package}: {finding.message}" for finding in mended]
    if repair.plan.packages:
        lines += output.plan_lines(repair.plan, dry_run=dry_run)
    lines += _finding_lines(repair.remaining)
    output.result(repair.to_json(), lines, always=bool(repair.remaining))
    if dry_run or not repair.remaining:
        output.apt(repair.plan.apt)
    return int(bool(repair.remaining))


@click.command()
@click.option("--list", "list_all", is_flag=True, help="Show the changes, newest first.")
@options.dry_run
@options.python
@options.settings_of("rollback")
def rollback(list_all: bool, dry_run: bool, **given: Any) -> None:
    """Undo a venv's last change, with no network. Each run goes one further back.

    \b
    Examples:
      wheelhook rollback --list
      wheelhook rollback
    """
    with options.session(given) as (session, output):
        if list_all:
            changes = session.history()
            lines = []
            for change in changes:
                lines.append(f"{_when(change)}, {in_bytes(change.size)} kept")
                lines += _rows(change.removed, change.added)
            data = {"format": 1, "changes": [change.to_json() for change in changes]}
            output.result(data, lines or ["There is no change to roll back"], always=True)
        else:
            show_rollback(output, session.rollback(dry_run=dry_run), dry_run=dry_run)


def show_rollback(output: Output, change: Change, *, dry_run: bool) -> None:
    headline = f"{'Would roll' if dry_run else 'Rolled'} back the change of {_when(change)}"
    data = {"format": 1, "change": change.to_json()}
    output.result(data, [headline, *_rows(change.added, change.removed)])


def _when(change: Change) -> str:
    return f"{change.time.astimezone():%Y-%m-%d %H:%M}"


def _rows(going: Mapping[str, object], coming: Mapping[str, object]) -> list[str]:
    rows = [(name, f" - {name} {version}") for name, version in going.items()]
    rows += [(name, f" + {name} {version}") for name, version in coming.items()]
    return [row for _, row in sorted(rows, key=lambda row: row[0])]
