"""The commands that show how wheelhook chooses and what it keeps: `explain`, `plugins`, `cache`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options
from wheelhook.model.errors import FOR_ANOTHER_DEVICE
from wheelhook.model.explanation import grouped
from wheelhook.model.plan import total_size
from wheelhook.model.text import counted, in_bytes

if TYPE_CHECKING:
    from wheelhook.api.session import Session
    from wheelhook.model.explanation import Explanation, JudgedRelease
    from wheelhook.model.verdict import Verdict

_MOST_GROUPS = 12
_MOST_UNGROUPED = 3


@click.command()
@click.argument("requirement", metavar="REQ")
@click.option("--all", "show_all", is_flag=True, help="Show every version; with -v, every file.")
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
        lines = _newer_versions(explanation)
        if show_all:
            lines = _every_version(explanation, every_file=session.settings.verbose)
        output.result(explanation.to_json(), [*lines, *_choice(explanation, session)], always=True)
        if not explanation.chosen:
            output.tell("error", explanation.failure)
        return 0 if explanation.chosen else 1


def _every_version(explanation: Explanation, *, every_file: bool) -> Iterator[str]:
    """Oldest first, so that the newest and the choice are what stays on the screen."""
    oldest_first = reversed(explanation.releases)
    for fits, run in itertools.groupby(oldest_first, key=lambda judged: bool(judged.accepted)):
        releases = list(run)
        if fits or every_file or len(releases) <= _MOST_UNGROUPED:
            for judged in releases:
                yield from _files_of(judged, explanation, every_file=every_file)
        else:
            first, last = releases[0].release.version, releases[-1].release.version
            yield f"{first} to {last}: none of these {len(releases)} versions fits"
            yield from grouped(releases[::-1], _MOST_GROUPS)
    yield ""


def _files_of(
    judged: JudgedRelease, explanation: Explanation, *, every_file: bool
) -> Iterator[str]:
    yield f"{judged.release.version}{_verdicts_text(judged.notes)}"
    foreign = [file for file in judged.files if file.causes & FOR_ANOTHER_DEVICE]
    foreign = [] if every_file or len(foreign) <= _MOST_UNGROUPED else foreign
    for file in (file for file in judged.files if file not in foreign):
        state = "rejected" if file.rejected else "fits"
        if explanation.chosen and file.file == explanation.chosen.file:
            state = "chosen"
        own = [verdict for verdict in file.rejected or file.warnings if verdict not in judged.notes]
        yield f"  {state:8} {file.file.filename} ({file.file.source}){_verdicts_text(own)}"
    if foreign:
        yield f"  rejected {len(foreign)} wheels for other platforms or Pythons"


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
    yield f"{explanation.name} has {count} (--all shows more):"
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
            lines.append(f"Freed {in_bytes(info.freed)}")
        usage = f"{in_bytes(info.size)} of {in_bytes(info.limit)}"
        lines.append(f"{info.path}: {counted(info.wheels, 'wheel')}, {usage}")
        lines += [f"  Build root {name}: {in_bytes(size)}" for name, size in info.roots.items()]
        output.result(info.to_json(), lines, always=action == "info")
