"""Fits the number of compilers that run at once to the machine's free memory."""

import os
import re

from wheelhook.toolkit import Build, BuildFailure, Recipe, Remedy, hookimpl

_COMPILER_BYTES = 512 * 2**20
_VARIABLES = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_CONCURRENCY", "MAX_JOBS", "NPY_NUM_BUILD_JOBS")
# ninja reads no variable, but Meson runs the program that NINJA names. A later -j wins.
_NINJA = '#!/bin/sh\nexec ninja -j "$MAX_JOBS" "$@"\n'
OUT_OF_MEMORY = (
    r"Killed signal terminated|killed by signal 9|signal: 9, SIGKILL|virtual memory exhausted"
    r"|out of memory allocating|Cannot allocate memory|^MemoryError"
)


@hookimpl
def wheelhook_toolchain(build: Build) -> Recipe:
    ninja = build.work / "ninja"
    ninja.write_text(_NINJA)
    ninja.chmod(0o755)
    variables = {"NINJA": str(ninja)} if build.root else {"NINJA": os.getenv("NINJA", str(ninja))}
    jobs = str(build.jobs(_COMPILER_BYTES))
    return Recipe(variables=variables | {name: os.getenv(name, jobs) for name in _VARIABLES})


@hookimpl
def wheelhook_remedy(build: Build, failure: BuildFailure) -> list[Remedy]:
    if not re.search(OUT_OF_MEMORY, failure.excerpt, re.MULTILINE):
        return []
    names = (*_VARIABLES, "CARGO_BUILD_JOBS")
    if any(build.recipe.variables.get(name, "1") != "1" for name in names):
        one_job = Recipe(variables=dict.fromkeys(names, "1"))
        return [Remedy.cure("one job at a time, since memory ran out", one_job)]
    return [Remedy.advice("Memory ran out. Add swap, or build it on a PC with --device.")]
