"""`wheelhook list`, `why` and `show`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from wheelhook.cli import options

if TYPE_CHECKING:
    from wheelhook.model.reports import Details, Installed


@click.command("list")
@click.option("--tree", is_flag=True, help="Show each package under those that need it.")
@click.option("--freeze", is_flag=True, help="Show them as a requirements file.")
@click.option("-o", "--outdated", is_flag=True, help="Only those with a newer version that fits.")
@options.place
@options.settings_of("list")
def list_(tree: bool, freeze: bool, outdated: bool, **given: Any) -> None:
    """Show the installed packages. It downloads no wheel.

    \b
    Examples:
      wheelhook list --outdated
      wheelhook list --freeze > requirements.txt
    """
    if tree and freeze:
        raise click.UsageError("--tree and --freeze are two forms. Choose one.")
    with options.session(given) as (session, output):
        packages = session.list(outdated=outdated)
        if freeze:
            lines = list(map(_frozen, packages))
        else:
            lines = list(_tree(packages) if tree else _table(packages))
            lines = lines or ["Everything is up to date" if outdated else "Nothing is installed"]
        data = {"format": 1, "packages": [package.to_json() for package in packages]}
        output.result(data, lines, always=True)


@click.command()
@click.argument("name")
@options.place
@options.settings_of("why")
def why(name: str, **given: Any) -> None:
    """Show who asked for an installed package, and what needs it.

    \b
    Example:
      wheelhook why markupsafe
    """
    with options.session(given) as (session, output):
        answer = session.why(name)
        package = answer.package
        lines = [f"{package.name} {package.version}  {_remarks(package)}".rstrip()]
        lines += [f"  {' needs '.join(chain)}" for chain in answer.chains]
        lines += [f"  It was added because {reason}" for reason in answer.reasons]
        if not (answer.chains or package.requested or package.inherited):
            lines.append("  Nothing needs it. `wheelhook uninstall --unneeded` removes it.")
        output.result(answer.to_json(), lines, always=True)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("-f", "--files", is_flag=True, help="List its files too.")
@options.place
@options.settings_of("show")
def show(names: Sequence[str], files: bool, **given: Any) -> None:
    """Show installed packages in full, as pip does.

    \b
    Example:
      wheelhook show gpiozero
    """
    with options.session(given) as (session, output):
        shown = list(map(session.show, names))
        lines = [line for details in shown for line in ("---", *_fields(details, files))]
        data = {"format": 1, "packages": [details.to_json() for details in shown]}
        output.result(data, lines[1:], always=True, verbatim=True)


def _fields(details: Details, with_files: bool) -> Iterator[str]:
    package = details.package
    fields = {
        "Name": package.name,
        "Version": package.version,
        "Summary": details.summary,
        "Home-page": details.home_page,
        "License": details.license,
        "Location": details.location,
        "Requires": ", ".join(package.requires),
        "Required-by": ", ".join(package.required_by),
    }
    ours = {
        "Installed-from": package.url or details.wheel,
        "System-packages": ", ".join(details.apt),
        "Commands": ", ".join(details.commands),
    }
    fields |= {name: value for name, value in ours.items() if value}
    yield from (f"{name}: {value}".rstrip() for name, value in fields.items())
    if with_files:
        yield "Files:"
        yield from (f"  {path}" for path in details.files)


def _remarks(package: Installed) -> str:
    remarks = []
    if package.latest:
        remarks.append(f"-> {package.latest}{' (needs a build)' if package.needs_build else ''}")
    if package.latest_source:
        remarks.append(f"{package.latest_source} needs a build")
    if package.inherited:
        remarks.append("inherited from the system")
    if package.requested:
        is_plain = package.asked in (None, package.name)
        remarks.append("requested" if is_plain else f"requested as {package.asked}")
    if package.url:
        remarks.append(f"from {package.url}")
    return ", ".join(remarks)


def _table(packages: Sequence[Installed]) -> Iterator[str]:
    names = max((len(package.name) for package in packages), default=0)
    versions = max((len(str(package.version)) for package in packages), default=0)
    for package in packages:
        row = f"{package.name:{names}}  {package.version!s:{versions}}  {_remarks(package)}"
        yield row.rstrip()


def _frozen(package: Installed) -> str:
    if package.editable:
        return f"-e {package.url}"
    source = f" @ {package.url}" if package.url else f"=={package.version}"
    line = package.name + source
    # The system's own versions may be on no index.
    return f"# {line} is inherited from the system" if package.inherited else line


def _tree(packages: Sequence[Installed]) -> Iterator[str]:
    """The tree's lines, requested packages first. Each is expanded once, which ends any cycle."""
    by_name = {package.name: package for package in packages}
    shown: set[str] = set()
    tops = sorted(packages, key=lambda package: (not package.requested, bool(package.required_by)))
    for top in tops:
        if top.name in shown and not top.requested:
            continue
        waiting = [(top, 0)]
        while waiting:
            package, depth = waiting.pop()
            needs = [by_name[name] for name in package.requires if name in by_name]
            remarks = "(as above)" if needs and package.name in shown else _remarks(package)
            yield f"{'  ' * depth}{package.name} {package.version}  {remarks}".rstrip()
            if package.name not in shown:
                waiting += [(need, depth + 1) for need in reversed(needs)]
            shown.add(package.name)
