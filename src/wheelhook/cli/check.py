"""`wheelhook check`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options
from wheelhook.cli.apt import session_with_apt

if TYPE_CHECKING:
    from wheelhook.cli.output import Output
    from wheelhook.model.reports import Finding, Repair


@click.command()
@click.option("--fix", is_flag=True, help="Carry out the fixes.")
@options.dry_run
@options.apt
@options.place
@options.settings_of("check")
def check(fix: bool, dry_run: bool, apt: bool, **given: Any) -> int:
    """Diagnose an environment, whoever installed it, and with --fix mend it.

    Finds missing libraries, code for the wrong CPU or glibc, unmet requirements, files that a power
    cut emptied or that differ from RECORD, and packages that an upgrade of the OS has stranded.

    \b
    Examples:
      wheelhook check
      wheelhook check --fix --apt
      wheelhook check --target libs --device pi-zero:bookworm
    """
    with session_with_apt(given, wanted=apt and fix and not dry_run) as (session, output):
        if fix:
            repair = session.fix(dry_run=dry_run)
            if repair.found:
                return _show_repair(output, repair, dry_run=dry_run)
            findings, data = repair.found, repair.to_json()
        else:
            findings = session.check()
            listed = [finding.to_json() for finding in findings]
            data = {"format": 1, "device": session.device.to_json(), "findings": listed}
        lines = _lines(findings) or [f"No problems found for {session.device}"]
        output.result(data, lines, always=bool(findings))
        return int(bool(findings))


def _lines(findings: Sequence[Finding]) -> list[str]:
    return [f"{found.package}: {found.message}\n  fix: {found.fix}" for found in findings]


def _show_repair(output: Output, repair: Repair, *, dry_run: bool) -> int:
    mended = [finding for finding in repair.found if finding not in repair.remaining]
    lines = [f"Mended {finding.package}: {finding.message}" for finding in mended]
    if repair.plan.packages:
        lines += output.plan_lines(repair.plan, dry_run=dry_run)
    lines += _lines(repair.remaining)
    output.result(repair.to_json(), lines, always=bool(repair.remaining))
    if dry_run or not repair.remaining:
        output.apt(repair.plan.apt)
    return int(bool(repair.remaining))
