"""Ten times the usual packages, releases and files, and memory with a huge wheel.

Name the parts to run only those: flat, deep, releases, files, huge.
"""

import base64
import functools
import hashlib
import random
import resource
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import tomli_w
from rig import (
    BIN,
    ROUNDS,
    Run,
    clean_variables,
    distant_index,
    exit_status,
    fresh_venv,
    measure,
    median,
    verdict,
)

from wheelhook.testing import Built, Index, build_wheel

CAP_BYTES = 150 * 10**6
PACKAGES = 50, 500
#: Ten times the packages may cost this many times the CPU.
MOST_GROWTH = 12

#: By project, what it requires.
Graph = dict[str, list[str]]


def flat(count: int) -> Graph:
    """The application requires every library."""
    names = [f"lib{number}" for number in range(1, count)]
    return {"app": names} | {name: [] for name in names}


def deep(count: int) -> Graph:
    """Each library requires the next, and all require the last."""
    names = ["app", *(f"lib{number}" for number in range(1, count))]
    return {
        name: [
            f"{needed}>=0.9" for needed in sorted({*names[place : place + 1], names[-1]} - {name})
        ]
        for place, name in enumerate(names, 1)
    }


def write_poetry_project(graph: Graph, index: Index, home: Path) -> None:
    """A project that requires app, and the lock that Poetry 1 would write for it."""
    packages = []
    for name, requires in graph.items():
        wheel = index.wheel(name, "0.9", requires=requires)
        packages.append({
            "name": name,
            "version": "0.9",
            "files": [{"file": wheel.filename, "hash": f"sha256:{wheel.sha256}"}],
            "dependencies": {line.partition(">")[0]: "*" for line in requires},
        })  # fmt: skip
    lock = {"package": packages, "metadata": {"lock-version": "2.0", "python-versions": "*"}}
    (home / "poetry.lock").write_text(tomli_w.dumps(lock))
    project = {"name": "own", "version": "1", "dependencies": ["app"]}
    (home / "pyproject.toml").write_text(tomli_w.dumps({"project": project}))


def every_verb(graph: Graph) -> Iterator[tuple[str, Run]]:
    """Take one environment through each verb whose work grows with its packages."""
    with tempfile.TemporaryDirectory() as folder, distant_index(latency=0) as index:
        home = Path(folder)

        def publish(version: str) -> None:
            for name, requires in graph.items():
                index.wheel(name, version, requires=requires)

        def run(*arguments: str) -> Run:
            variables = {
                "VIRTUAL_ENV": str(home / "venv"),
                "WHEELHOOK_NO_INDEX": "1",
                "WHEELHOOK_PIWHEELS_URL": index.url,
            }
            return measure([BIN / "wheelhook", *arguments], clean_variables(home) | variables)

        publish("1.0")
        fresh_venv(home / "venv")
        yield "install, cold", run("install", "app")
        fresh_venv(home / "venv")
        yield "install, warm", run("install", "app")
        yield "install, no-op", run("install", "app")
        yield "lock", run("lock", "app")
        yield "bundle", run("bundle", "app", "--output", "bundle")
        yield "check", run("check")
        yield "check --try", run("check", "--try")
        yield "list", run("list")
        yield "list --outdated", run("list", "--outdated")
        yield "show", run("show", "app")
        yield "why", run("why", list(graph)[-1])
        yield "explain", run("explain", "app")
        write_poetry_project(graph, index, home)
        yield "poetry.lock", run("sync", "--dry-run", "--refresh", "poetry.lock")
        (home / "pyproject.toml").unlink()
        publish("2.0")
        yield "upgrade", run("upgrade", "--refresh")
        yield "rollback", run("rollback")
        yield "uninstall", run("uninstall", "--unneeded", "app")
        yield "sync", run("sync", "pylock.toml")


def packages(shape: Callable[[int], Graph]) -> None:
    """One run of each, since CPU time varies little."""
    few, many = (dict(every_verb(shape(count))) for count in PACKAGES)
    print(f"{shape.__name__} graph, from {PACKAGES[0]:,} to {PACKAGES[1]:,} packages:")
    for verb, small in few.items():
        large = many[verb]
        growth = large.cpu_seconds / small.cpu_seconds
        is_met = growth <= MOST_GROWTH and large.megabytes * 1e6 <= CAP_BYTES
        print(
            f"  {verb:16}{small.cpu_seconds:5.2f} to {large.cpu_seconds:5.2f} s of CPU, "
            f"x{growth:<5.1f}{small.megabytes:4.0f} to {large.megabytes:3.0f} MB: {verdict(is_met)}"
        )


def many_releases(index: Index, factor: int) -> None:
    for number in range(300 * factor):
        index.wheel("app", f"1.{number}")


def many_files(index: Index, factor: int) -> None:
    index.wheel(
        "app", files={f"app/p{n // 20}/m{n}.py": f"X = {n}\n" * 20 for n in range(3000 * factor)}
    )


def huge_wheel(folder: Path) -> Built:
    """A valid wheel with 500 MB that won't compress."""
    small = build_wheel("app")
    path = small.save(folder)
    with zipfile.ZipFile(path) as original:
        members = {name: original.read(name) for name in original.namelist()}
    chance = random.Random(0)
    hasher = hashlib.sha256()
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("app/weights.bin", "w") as member:
            for _ in range(500):
                chunk = chance.randbytes(10**6)
                member.write(chunk)
                hasher.update(chunk)
        digest = base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("=")
        row = f"app/weights.bin,sha256={digest},{500 * 10**6}\n"
        members["app-1.0.dist-info/RECORD"] += row.encode()
        for name, data in members.items():
            archive.writestr(name, data)
    return Built(small.filename, path.read_bytes(), small.metadata)


def install(index: Index, home: Path, before_exec: Callable[[], None] | None = None) -> Run:
    shutil.rmtree(home / "cache", ignore_errors=True)
    options = [
        "--python",
        fresh_venv(home / "venv"),
        "--no-index",
        "--piwheels-url",
        index.url,
        "--cache-dir",
        "cache",
    ]
    return measure(
        [BIN / "wheelhook", "install", *options, "app"], clean_variables(home), before_exec
    )


def one_package(stock: Callable[[Index, int], None]) -> None:
    seconds = []
    for factor in 1, 10:
        with tempfile.TemporaryDirectory() as folder, distant_index(latency=0) as index:
            stock(index, factor)
            runs = [install(index, Path(folder)) for _ in range(min(ROUNDS, 3))]
            seconds.append(median(runs).cpu_seconds)
    ratio = seconds[1] / seconds[0]
    print(
        f"{stock.__name__}: {seconds[0]:.2f} to {seconds[1]:.2f} s of CPU, x{ratio:.1f}: "
        f"{verdict(ratio <= 12)}"
    )


def huge() -> None:
    with tempfile.TemporaryDirectory() as folder, distant_index(latency=0) as index:
        index.add(huge_wheel(Path(folder)))
        run = install(
            index,
            Path(folder),
            lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
        )
    print(
        f"500 MB under a 150 MB data limit: {run.seconds:.1f} s, "
        f"peak {run.megabytes:.0f} MB: {verdict(run.megabytes < 150)}"
    )


PARTS = {
    "flat": functools.partial(packages, flat),
    "deep": functools.partial(packages, deep),
    "releases": functools.partial(one_package, many_releases),
    "files": functools.partial(one_package, many_files),
    "huge": huge,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
    sys.exit(exit_status())
