"""`wheelhook plugins`."""

from typing import Any

import click

from wheelhook.cli import options


@click.command()
@options.settings_of("plugins")
def plugins(**given: Any) -> None:
    """List the plugins, each with its origin and hooks.

    \b
    Example:
      wheelhook plugins --disable-plugin prerelease
    """
    with options.session(given) as (session, output):
        session.recover()
        found = session.plugins()
        name_width = max(len(plugin.name) for plugin in found)
        origin_width = max(len(plugin.origin) for plugin in found)
        lines = []
        for plugin in found:
            hooks = ", ".join(plugin.hooks) if plugin.enabled else "(disabled)"
            lines.append(f"{plugin.name:{name_width}}  {plugin.origin:{origin_width}}  {hooks}")
        data = {"format": 1, "plugins": [plugin.to_json() for plugin in found]}
        output.result(data, lines, always=True)
