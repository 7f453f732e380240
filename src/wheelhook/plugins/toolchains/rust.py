"""Equips a build of a maturin or setuptools-rust project: in a root, with a cross compiler."""

import os
import re
import shlex
import shutil
import tomllib
from pathlib import Path

from wheelhook.plugins.toolchains import rust_armv6
from wheelhook.plugins.toolchains.rust_crates import users_cargo_home, vendor
from wheelhook.toolkit import Build, BuildFailure, Recipe, Remedy, Root, Settings, hookimpl

_BACKENDS = re.compile(r"maturin|setuptools.rust|puccinialin", re.IGNORECASE)
_NOT_BUILT = re.compile(r"tests?|docs?|examples?|benches|fuzz|target|vendor|\..*")
_COMPILER_BYTES = 2**30
# These have a newer compiler than their `rustc`, for the sake of their web browsers.
_RELEASES_WITH_RUSTC_WEB = ("bullseye", "bookworm", "trixie")
_TARGETS = {
    "aarch64-linux-gnu": "aarch64-unknown-linux-gnu",
    "arm-linux-gnueabihf": "armv7-unknown-linux-gnueabihf",
    "x86_64-linux-gnu": "x86_64-unknown-linux-gnu",
}
# Build scripts and macros run on this machine. The `as` and `ld` that come first are the device's.
_NATIVE_COMPILER = '#!/bin/sh\nPATH=/usr/bin exec gcc "$@"\n'
# The first object gives a library its ABI. For ARMv6 no start-up object comes before rustc's own
# symbols.o, which in older versions states none.
_LINKER = '#!/bin/sh\nexec cc -x c /dev/null -x none "$@"\n'
# When they cross-compile, maturin and PyO3 won't ask the device's Python about itself.
_PYTHON = """\
implementation=CPython
version={version}
shared=true
lib_name=python{version}
pointer_width={bits}
"""
_TOO_OLD = (
    r"requires rustc \d|lock file version `?\d+`? (?:requires|was found)"
    r"|feature `edition\d+` is required|this version of Cargo is older than"
)
_NO_RUST = r"can't find Rust compiler|Cargo, the Rust package manager, is not installed"


@hookimpl
def wheelhook_toolchain(build: Build, settings: Settings) -> Recipe | None:
    manifests = _manifests(build)
    if not manifests:
        return None
    jobs = os.environ.get("CARGO_BUILD_JOBS") or str(build.jobs(_COMPILER_BYTES))
    variables = {"CARGO_BUILD_JOBS": jobs}
    if build.root is None:
        variables["RUSTC_WRAPPER"] = _write_wrapper(build)
        if settings.offline:
            variables["CARGO_NET_OFFLINE"] = "true"
        has_rust = shutil.which(os.environ.get("CARGO", "cargo"))
        return Recipe(variables=variables, build_packages=() if has_rust else _packages(build))

    variables |= _add_compiler(build, build.root)
    if build.device.machine == "armv6l":
        rust_armv6.add_standard_library(build, build.root, variables, settings)
    else:
        build.root.install([f"libstd-rust{_suffix(build)}-dev"])
    variables |= vendor(manifests, build.work / "cargo", build.root, settings)
    return Recipe(variables=variables)


@hookimpl
def wheelhook_remedy(build: Build, failure: BuildFailure, settings: Settings) -> list[Remedy]:
    apt = f"sudo apt install {' '.join(_packages(build))}"
    if re.search(_NO_RUST, failure.log) and not build.root:
        return [Remedy.advice(f"It is written in Rust. Pass --apt, or run: {apt}")]
    if re.search(_TOO_OLD, failure.log):
        if build.root:
            advice = (
                f"It needs a newer Rust than Debian {build.device.os} has. Pin an older version, "
                "or build it on the device with the Rust from https://rustup.rs."
            )
        else:
            advice = (
                f"It needs a newer Rust. Debian's newest comes with `{apt}`, "
                "and the latest from https://rustup.rs. Or pin an older version."
            )
        return [Remedy.advice(advice)]
    if settings.offline and re.search(r"--offline was specified|offline mode", failure.log):
        return [Remedy.advice("Its crates are not all in the cache. Run once without --offline.")]
    return []


def _manifests(build: Build) -> list[Path]:
    """The Cargo.toml files that the backend will build: those that it is told, or the topmost."""
    if not any(map(_BACKENDS.match, build.requirements)):
        return []
    if named := [path for path in _named_manifests(build.project) if path.is_file()]:
        return named
    folders = [build.project]
    while folders:
        if found := [path / "Cargo.toml" for path in folders if (path / "Cargo.toml").is_file()]:
            return found
        folders = [
            path
            for folder in folders
            for path in sorted(folder.iterdir())
            if path.is_dir() and not path.is_symlink() and not _NOT_BUILT.fullmatch(path.name)
        ]
    return []


def _named_manifests(project: Path) -> list[Path]:
    try:
        tools = tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8"))["tool"]
        names = [tools.get("maturin", {}).get("manifest-path")]
        for kind in "ext-modules", "bins":
            tables = tools.get("setuptools-rust", {}).get(kind, [])
            names += [table.get("path", "Cargo.toml") for table in tables]
        return [project / name for name in dict.fromkeys(names) if name]
    except (OSError, ValueError, LookupError, AttributeError, TypeError):
        return []  # if anything is wrong, the backend will say so


def _suffix(build: Build) -> str:
    return "-web" if build.device.os in _RELEASES_WITH_RUSTC_WEB else ""


def _packages(build: Build) -> tuple[str, ...]:
    return f"cargo{_suffix(build)}", f"rustc{_suffix(build)}"


def _add_compiler(build: Build, root: Root) -> dict[str, str]:
    """Install this machine's Rust, and return the variables that aim it at the device."""
    target = rust_armv6.TARGET if build.device.machine == "armv6l" else _TARGETS[root.triplet]
    root.install_tools(_packages(build))
    root.write("/usr/local/bin/native-cc", _NATIVE_COMPILER, executable=True)
    root.write("/usr/local/bin/rust-linker", _LINKER, executable=True)
    bits = 32 if build.device.is_32_bit_arm else 64
    root.write("/etc/pyo3.txt", _PYTHON.format(version=build.device.python_minor, bits=bits))
    return {
        "CARGO_BUILD_TARGET": target,
        _linker_variable(_TARGETS[root.native_triplet]): "native-cc",
        _linker_variable(target): "rust-linker",
        "HOST_CC": "native-cc",
        "TARGET_CC": "cc",
        "TARGET_CXX": "c++",
        "PKG_CONFIG_ALLOW_CROSS": "1",
        "PYO3_CONFIG_FILE": "/etc/pyo3.txt",
    }


def _linker_variable(target: str) -> str:
    return f"CARGO_TARGET_{target.upper().replace('-', '_')}_LINKER"


def _write_wrapper(build: Build) -> str:
    """Write a wrapper of rustc that keeps this build's folders out of the code, and name it.

    RUSTFLAGS would replace the flags in the project's own configuration.
    """
    folders = {build.project: "/build", users_cargo_home(): "/cargo"}
    flags = [f"--remap-path-prefix={folder}={name}" for folder, name in folders.items()]
    users_own = shlex.quote(os.environ["RUSTC_WRAPPER"]) if os.environ.get("RUSTC_WRAPPER") else ""
    wrapper = build.work / "rustc-wrapper"
    wrapper.write_text(f'#!/bin/sh\nexec {users_own} "$@" {shlex.join(flags)}\n')
    wrapper.chmod(0o755)
    return str(wrapper)
