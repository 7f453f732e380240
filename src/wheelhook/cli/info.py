"""The commands that show how wheelhook chooses and what it keeps: `explain`, `plugins`, `cache`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options
from wheelhook.model.explanation import grouped
from wheelhook.model.plan import total_size
from wheelhook.model.text import counted, in_bytes, in_megabytes

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.model.explanation import Explanation
    from wheelhook.model.verdict import Verdict

_MOST_GROUPS = 12


@click.command()
@click.argument("requirement", metavar="REQ")
@click.option("--all", "show_all", is_flag=True, help="Show every file of every release.")
@options.python
@options.settings_of("explain")
def explain(requirement: str, show_all: bool, **given: Any) -> int:
    """Show what an install would take and bring along, and why nothing newer. Downloads no wheel.

    \b
    Examples:
      wheelhook explain numpy --device pi-zero:bookworm
      wheelhook explain 'cryptography<42' --all
    """
    with options.session(given) as (session, output):
        explanation = session.explain(requirement)
        lines = _every_file(explanation) if show_all else _newer_versions(explanation)
        output.result(explanation.to_json(), [*lines, *_choice(explanation, session)], always=True)
        if not explanation.chosen:
            output.tell("error", explanation.failure)
        return 0 if explanation.chosen else 1


def _every_file(explanation: Explanation) -> Iterator[str]:
    """Oldest first, so that the newest and the choice are what stays on the screen."""
    chosen = explanation.chosen
    for judged in reversed(explanation.releases):
        yield f"{judged.release.version}{_verdicts_text(judged.notes)}"
        for file in judged.files:
            state = "rejected" if file.rejected else "fits"
            if chosen and file.file == chosen.file:
                state = "chosen"
            verdicts = file.rejected or file.warnings
            own = [verdict for verdict in verdicts if verdict not in judged.notes]
            yield f"  {state:8} {file.file.filename} ({file.file.source}){_verdicts_text(own)}"
    yield ""


def _verdicts_text(verdicts: Iterable[Verdict]) -> str:
    return "".join(f"  [{verdict.rule}] {verdict.message}" for verdict in verdicts)


def _newer_versions(explanation: Explanation) -> Iterator[str]:
    """The versions that were passed over, grouped by reason."""
    chosen = explanation.chosen
    newer = list(explanation.releases)
    if chosen:
        newer = [judged for judged in newer if judged.release.version > chosen.version]
    if not newer:
        return
    count = counted(len(newer), "newer version" if chosen else "version")
    yield f"{explanation.name} has {count} (--all shows every file):"
    yield from grouped(newer, _MOST_GROUPS)


def _choice(explanation: Explanation, session: Session) -> Iterator[str]:
    chosen = explanation.chosen
    if not chosen:
        return
    yield f"{explanation.device} gets {chosen.file.filename} from {chosen.file.source}"
    if explanation.provisional:
        yield "  That is provisional: an install takes it only if inspecting the wheel clears it."
    if chosen.apt:
        yield f"  It needs: {session.system().install_command(chosen.apt)}"
    if others := explanation.dependencies:
        yield f"It brings {counted(len(others), 'package')}:"
        labels = [f"{package.name} {package.version}" for package in others]
        for label, package in zip(labels, others, strict=True):
            facts = [package.file.source, *([in_bytes(package.size)] if package.size else [])]
            facts += [] if package.file.is_wheel else ["source code"]
            parents = ", ".join(package.required_by)
            yield f"  {label:{max(map(len, labels))}}  {', '.join(facts)}; for {parents}"
    if size := total_size([chosen, *others]):
        is_known = all(package.size for package in [chosen, *others])
        yield f"Size: {'' if is_known else 'at least '}{in_bytes(size)} as downloads"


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
        lines += [f"  Build root {name}: {in_megabytes(size)}" for name, size in info.roots.items()]
        output.result(info.to_json(), lines, always=action == "info")
