"""Toolchains that every build gets: the C compilers, and a limit on how many run at once."""

import os
import re
import shlex

from wheelhook.toolkit import COMPILERS, Build, BuildFailure, Recipe, Remedy, Root, hookimpl

_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_DRIVERS = {"gcc": ("gcc", "cc"), "g++": ("g++", "c++"), "gfortran": ("gfortran",), "cpp": ("cpp",)}
_TOOLS_OF_BACKENDS = {
    r"meson": (COMPILERS, "ninja-build", "patchelf"),
    r"scikit.build|cmake": (COMPILERS, "cmake", "ninja-build"),
    r"cython|mypy|cffi|pybind11|nanobind|pythran": (COMPILERS,),
}

# Debian's start-up objects and static libraries are ARMv7. A shared library needs no more of them
# than this, and takes libgcc's routines from the board's own libgcc_s.
_ARMV6_START = """
#define OWN __attribute__((visibility("hidden"), weak))
extern int __cxa_atexit(void (*)(void *), void *, void *);
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
extern void __cxa_finalize(void *);
OWN void *__dso_handle = &__dso_handle;
OWN int atexit(void (*function)(void)) {
    return __cxa_atexit((void (*)(void *))function, 0, __dso_handle);
}
OWN int pthread_atfork(void (*before)(void), void (*parent)(void), void (*child)(void)) {
    return __register_atfork(before, parent, child, __dso_handle);
}
__attribute__((destructor)) static void finalize(void) { __cxa_finalize(__dso_handle); }
"""
_START = "/build/work/armv6-start.o"
_ARMV6_FLAGS = "-marm -march=armv6kz+fp -mtune=arm1176jzf-s -mfpu=vfp"
_ARMV6_OPTIONS = f"""set -- "$@" {_ARMV6_FLAGS}
case " $* " in *" -shared "*)
    set -- "$@" -nostartfiles -shared-libgcc -Wl,{_START}
esac
"""
# "native" means the board's CPU. As GCC would, this opens /proc/cpuinfo, by which the root knows
# that the wheel is for this board alone.
_DRIVER = """#!/bin/sh
case "$*" in *=native*)
    for word; do
        shift
        case $word in
            -march=native | -mcpu=native) true </proc/cpuinfo; set -- "$@" {cpu} ;;
            -mtune=native) true </proc/cpuinfo; set -- "$@" {tune} ;;
            *) set -- "$@" "$word"
        esac
    done
esac
{options}exec {compiler} "$@"
"""


class Gcc:
    """Gives a build the C compilers: in a root, cross compilers under the usual names."""

    # Other toolchains link with these compilers.
    @hookimpl(tryfirst=True)
    def wheelhook_toolchain(self, build: Build) -> Recipe | None:
        root = build.root
        if root is None:
            # Debugging information would name this build's own folder. A root always has the same.
            remap = shlex.quote(f"-ffile-prefix-map={build.work.parent}=/build")
            return Recipe(variables={"CPPFLAGS": f"{os.getenv('CPPFLAGS', '')} {remap}".strip()})

        packages = _tools_of_backends(build)
        if build.is_compiled or packages or build.recipe.build_packages:
            packages |= {COMPILERS, "make"}
            root.install(["python3-dev", "libc6-dev", "pkg-config"])
            drivers = ["gcc", "g++", *{"gfortran"}.intersection(build.recipe.build_packages)]
            suffix = "" if root.triplet == root.native_triplet else f"-{root.triplet}"
            root.install_tools([driver + suffix.replace("_", "-") for driver in drivers])
            _link_compilers(build, root)
        if (build.project / ".git").is_dir():
            packages.add("git")  # its version may come from its tags
        return Recipe(build_packages=tuple(packages))


def _tools_of_backends(build: Build) -> set[str]:
    """The packages that its backends would look for, and fetch or fail without."""
    text = " ".join(build.requirements).lower()
    setup = build.project / "setup.py"
    if setup.is_file() and re.search(rb"""\[\s*["']cmake["'],""", setup.read_bytes()):
        text += " cmake"  # it runs that without requiring it
    found = [tools for pattern, tools in _TOOLS_OF_BACKENDS.items() if re.search(pattern, text)]
    return set().union(*found)


def _link_compilers(build: Build, root: Root) -> None:
    """Give the cross compilers the usual names, such as cc, so that any build uses them."""
    triplet = root.triplet
    for tool in _BINUTILS:
        root.link(f"/usr/local/bin/{tool}", f"/usr/bin/{triplet}-{tool}")
    is_armv6 = build.device.machine == "armv6l"
    cpu = f"-mcpu={root.cpu}" if root.cpu else ""
    tune = cpu.replace("-mcpu", "-mtune").partition("+")[0]  # this takes no extensions
    options = _ARMV6_OPTIONS if is_armv6 else ""
    for driver, names in _DRIVERS.items():
        compiler = f"/usr/bin/{triplet}-{driver}"
        script = _DRIVER.format(compiler=compiler, cpu=cpu, tune=tune, options=options)
        for name in (*names, f"{triplet}-{driver}") if root.has(compiler) else ():
            root.write(f"/usr/local/bin/{name}", script, executable=True)
    if is_armv6:
        root.write("/usr/local/lib/armv6-start.c", _ARMV6_START)
        root.run(["cc", "-O2", "-fPIC", "-c", "/usr/local/lib/armv6-start.c", "-o", _START])


_COMPILER_BYTES = 512 * 2**20
_JOB_VARIABLES = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_CONCURRENCY", "MAX_JOBS", "NPY_NUM_BUILD_JOBS")
# ninja reads no variable, but Meson runs the program that NINJA names. A later -j wins.
_NINJA = '#!/bin/sh\nexec ninja -j "$MAX_JOBS" "$@"\n'
OUT_OF_MEMORY = (
    r"Killed signal terminated|killed by signal 9|signal: 9, SIGKILL|virtual memory exhausted"
    r"|out of memory allocating|Cannot allocate memory|^MemoryError"
)


class Jobs:
    """Fits the number of compilers that run at once to the machine's free memory."""

    @hookimpl
    def wheelhook_toolchain(self, build: Build) -> Recipe:
        ninja = build.work / "ninja"
        ninja.write_text(_NINJA)
        ninja.chmod(0o755)
        variables = (
            {"NINJA": str(ninja)} if build.root else {"NINJA": os.getenv("NINJA", str(ninja))}
        )
        jobs = str(build.jobs(_COMPILER_BYTES))
        return Recipe(
            variables=variables | {name: os.getenv(name, jobs) for name in _JOB_VARIABLES}
        )

    @hookimpl
    def wheelhook_remedy(self, build: Build, failure: BuildFailure) -> list[Remedy]:
        if not re.search(OUT_OF_MEMORY, failure.excerpt, re.MULTILINE):
            return []
        names = (*_JOB_VARIABLES, "CARGO_BUILD_JOBS")
        if any(build.recipe.variables.get(name, "1") != "1" for name in names):
            one_job = Recipe(variables=dict.fromkeys(names, "1"))
            return [Remedy.cure("one job at a time, since memory ran out", one_job)]
        return [Remedy.advice("Memory ran out. Add swap, or build it on a PC with `device`.")]
