"""`wheelhook rollback`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options
from wheelhook.model.text import in_megabytes

if TYPE_CHECKING:
    from wheelhook.model.reports import Change


@click.command()
@click.option("--list", "list_all", is_flag=True, help="Show the changes, newest first.")
@options.dry_run
@options.place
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
                lines.append(f"{_when(change)}, {in_megabytes(change.size)} kept")
                lines += _rows(change.removed, change.added)
            data = {"format": 1, "changes": [change.to_json() for change in changes]}
            output.result(data, lines or ["There is no change to roll back"], always=True)
        else:
            change = session.rollback(dry_run=dry_run)
            headline = f"{'Would roll' if dry_run else 'Rolled'} back the change of {_when(change)}"
            data = {"format": 1, "change": change.to_json()}
            output.result(data, [headline, *_rows(change.added, change.removed)])


def _when(change: Change) -> str:
    return f"{change.time.astimezone():%Y-%m-%d %H:%M}"


def _rows(going: Mapping[str, object], coming: Mapping[str, object]) -> list[str]:
    rows = [(name, f" - {name} {version}") for name, version in going.items()]
    rows += [(name, f" + {name} {version}") for name, version in coming.items()]
    return [row for _, row in sorted(rows, key=lambda row: row[0])]
