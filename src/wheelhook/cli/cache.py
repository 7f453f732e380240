"""`wheelhook cache`."""

from typing import Any

import click

from wheelhook.cli import options
from wheelhook.model.text import counted, in_megabytes


@click.command()
@click.argument("action", type=click.Choice(["info", "prune", "clean"]))
@options.settings_of("cache")
def cache(action: str, **given: Any) -> None:
    """Show the cache, prune it to its limit (least recently used first), or empty it.

    Installed packages are never affected.

    \b
    Examples:
      wheelhook cache info
      wheelhook cache prune --cache-limit 300MB
    """
    with options.session(given) as (session, output):
        session.recover()
        lines = []
        if action == "info":
            info = session.cache_info()
        else:
            info = session.prune_cache(0 if action == "clean" else None)
            lines.append(f"Freed {in_megabytes(info.freed)}")
        usage = f"{in_megabytes(info.size)} of {in_megabytes(info.limit)}"
        lines.append(f"{info.path}: {counted(info.wheels, 'wheel')}, {usage}")
        lines += [f"  Debian {name}: {in_megabytes(size)}" for name, size in info.roots.items()]
        output.result(info.to_json(), lines, always=action == "info")
