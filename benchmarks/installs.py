"""Times wheelhook, pip and uv in turn on the same work.

Arguments pick rows by a word in their name. A run of them all redraws the manual's chart.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from chart import bar_chart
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
    stock,
    verdict,
)

from wheelhook.testing import Index

# A Pi's usual load: web, hardware, numerics.
TYPICAL = """
    aiohttp cryptography fastapi flask gpiozero numpy paho-mqtt pillow pydantic pyserial pyyaml
    requests rich sqlalchemy uvicorn
"""
PACKAGES = TYPICAL.split()
CHART = Path(__file__).parent.parent / "plugin_docs/installs.svg"
TOOLS = ("wheelhook", "pip", "uv")


class Work(NamedTuple):
    """One row of the benchmark. `targets` is the most our time may be, as a share of a peer's."""

    name: str
    is_cold: bool
    flags: dict[str, list[str]]
    targets: dict[str, float]
    variables: Mapping[str, str] = {}


COMPILED = {"uv": ["--compile-bytecode"]}
DRY = {tool: ["--dry-run"] for tool in TOOLS}
WORK = [
    Work("cold, bytecode", True, COMPILED, {"uv": 0.8, "pip": 1 / 3}),
    # uv and pip compile packages' own tests, which we leave out unless we are asked.
    Work("cold, tests too", True, COMPILED, {"uv": 1}, {"WHEELHOOK_COMPILE_TESTS": "1"}),
    Work("warm, bytecode", False, COMPILED, {"uv": 1 / 4, "pip": 1 / 10}),
    Work(
        "warm, no bytecode",
        False,
        {"wheelhook": ["--no-compile"], "pip": ["--no-compile"]},
        {"pip": 1 / 4},
    ),
    Work("cold resolve", True, DRY, {"uv": 1.5, "pip": 1 / 4}),
]


def command(tool: str, index: Index, home: Path) -> list[object]:
    """The tool's install command, without the packages."""
    python = home / "venv/bin/python"
    cache = ["--cache-dir", home / f"cache-{tool}"]
    if tool == "wheelhook":
        sources = ["--no-index", "--piwheels-url", index.url]
        return [BIN / tool, "install", "--python", python, *sources, *cache]
    if tool == "uv":
        return [BIN / tool, "pip", "install", "--python", python, "-i", index.simple, *cache]
    # pip runs inside the venv, as `--python` would have it do, so that the process that we
    # measure is the one that does the work.
    pip = next(BIN.parent.glob("lib/*/site-packages/pip/__pip-runner__.py"))
    return [python, pip, "install", "-i", index.simple, "--trusted-host", "127.0.0.1", *cache]


def run_once(work: Work, tool: str, index: Index, home: Path) -> Run:
    python = fresh_venv(home / "venv")
    if work.is_cold:
        shutil.rmtree(home / f"cache-{tool}", ignore_errors=True)
    run = measure(
        [*command(tool, index, home), *work.flags.get(tool, []), *PACKAGES],
        {**clean_variables(home), **work.variables},
    )
    if work.flags is not DRY:
        measure([python, "-B", "-c", "import numpy, flask, PIL.Image"], clean_variables(home))
    return run


def report(name: str, runs: dict[str, Run], targets: dict[str, float]) -> None:
    times = [f"{tool} {run.seconds:.3f} s ({run.megabytes:.0f} MB)" for tool, run in runs.items()]
    print(f"{name}: {', '.join(times)}")
    for peer, share in targets.items():
        ratio = runs["wheelhook"].seconds / runs[peer].seconds
        print(
            f"    {ratio:.3f} of {peer}; target {share:.3f}: {verdict(ratio <= share)}", flush=True
        )


def start_up(index: Index, home: Path) -> None:
    variables, python = clean_variables(home), fresh_venv(home / "venv")
    install = [*command("wheelhook", index, home), *PACKAGES]
    measure(install, variables)
    pairs: dict[str, tuple[list[object], str, list[object], float]] = {
        "already installed": (install, "pip --version", [BIN / "pip", "--version"], 1),
        "--help": ([BIN / "wheelhook", "--help"], "python -c pass", [python, "-c", "pass"], 5),
    }
    for name, (ours, peer, theirs, share) in pairs.items():
        rounds = [(measure(ours, variables), measure(theirs, variables)) for _ in range(ROUNDS * 4)]
        report(
            name,
            {"wheelhook": median([a for a, _ in rounds]), peer: median([b for _, b in rounds])},
            {peer: share},
        )


def compare(work: Work, index: Index, home: Path) -> dict[str, float]:
    runs: dict[str, list[Run]] = {tool: [] for tool in ("wheelhook", *work.targets)}
    if not work.is_cold:
        for tool in runs:
            run_once(work, tool, index, home)
    for _ in range(ROUNDS):
        for tool in runs:
            runs[tool].append(run_once(work, tool, index, home))
    medians = {tool: median(runs[tool]) for tool in runs}
    report(work.name, medians, work.targets)
    return {tool: run.seconds for tool, run in medians.items()}


def main() -> None:
    words = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, distant_index() as index:
        home = Path(folder)
        wheels = stock(index, "typical", *PACKAGES)
        print(f"{len(wheels)} wheels; medians of {ROUNDS}; peak memory of the main process")
        chosen = [work for work in WORK if not words or any(word in work.name for word in words)]
        times = {work.name: compare(work, index, home) for work in chosen}
        if not words:
            titles = {
                "cold, bytecode": f"Installing {len(wheels)} packages for the first time",
                "warm, bytecode": "Installing them again, in a new venv",
            }
            CHART.write_text(bar_chart({titles[name]: times[name] for name in titles}))
        if not words or "start" in words:
            start_up(index, home)


if __name__ == "__main__":
    main()
    sys.exit(exit_status())
