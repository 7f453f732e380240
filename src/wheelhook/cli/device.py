"""`wheelhook device`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options

if TYPE_CHECKING:
    from wheelhook.model.device import Device


@click.command()
@click.argument("name", required=False)
@click.option("--list", "list_all", is_flag=True, help="Show every device that has a name.")
@options.python
@options.settings_of("device")
def device(name: str | None, list_all: bool, **given: Any) -> None:
    """Show a device: this machine, with how each fact was found, or NAME.

    \b
    Examples:
      wheelhook device --json > board.json     # on the board; then pass --device board.json
      wheelhook device pi4:bookworm-32
    """
    with options.session({**given, "device": name or given["device"]}) as (session, output):
        session.recover()
        if list_all:
            devices = session.known_devices()
            data: dict[str, Any] = {"format": 1, "devices": [known.to_json() for known in devices]}
            aliases = session.board_aliases()
            others = [f"{alias} is another name for {board}" for alias, board in aliases.items()]
            output.result(data | {"aliases": aliases}, [*map(str, devices), *others], always=True)
        else:
            found = session.device
            data = {**found.to_json(), "evidence": dict(found.evidence)}
            output.result(data, _lines(found), always=True)


def _lines(device: Device) -> list[str]:
    """The device's name, then each fact with how it was found."""
    facts = {
        "machine": device.machine if device.hard_float else f"{device.machine}, soft-float",
        "arm_level": f"ARMv{device.arm_level}" if device.arm_level else None,
        "python": f"{device.implementation} {device.python}",
        "libc": f"{device.libc} {device.libc_version}",
        "glibcxx": device.glibcxx,
        "os": device.os,
        "page_size": f"{device.page_size // 1024} KiB",
    }
    lines = [device.name]
    for key, value in facts.items():
        if value or key in device.evidence:
            label = {"arm_level": "cpu", "page_size": "pages"}.get(key, key)
            shown = str(value or "none")
            origin = f"from {device.evidence[key]}" if key in device.evidence else ""
            lines.append(f"  {label:8} {shown:16} {origin}".rstrip())
    return lines
