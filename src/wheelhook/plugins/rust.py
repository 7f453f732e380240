"""The Rust toolchain, for maturin and setuptools-rust projects: its compiler and its crates."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wheelhook.toolkit import (
    Build,
    BuildFailure,
    NoFitError,
    Recipe,
    Remedy,
    Root,
    Settings,
    System,
    hookimpl,
)

_BACKENDS = re.compile(r"maturin|setuptools.rust|puccinialin|cargo$|rustc$", re.IGNORECASE)
_NOT_BUILT = re.compile(r"tests?|docs?|examples?|benches|fuzz|target|vendor|\..*")
_COMPILER_BYTES = 2**30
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
    r"|feature `edition\d+` is required|this version of Cargo is older than|error\[E0658\]"
)
# The remedy for that sets this variable, and a later release's Rust is then unpacked in _LATER.
_RELEASE_VARIABLE = "WHEELHOOK_RUST_RELEASE"
_LATER = "/opt/rust"
# It starts through its own loader, since the root's C library is too old for it.
_LAUNCHER = """#!/bin/sh
libraries={folder}/usr/lib/{triplet}
exec $libraries/ld-linux*.so.? --library-path $libraries {folder}/usr/bin/{program} "$@"
"""
_NO_RUST = r"can't find Rust compiler|Cargo, the Rust package manager, is not installed"


@hookimpl
def wheelhook_toolchain(build: Build, system: System, settings: Settings) -> Recipe | None:
    manifests = _manifests(build)
    if not manifests:
        return None
    jobs = os.environ.get("CARGO_BUILD_JOBS") or str(build.jobs(_COMPILER_BYTES))
    variables = {"CARGO_BUILD_JOBS": jobs}
    if build.root is None:
        variables["RUSTC_WRAPPER"] = _write_wrapper(build)
        if settings.offline:
            # Without cargo, maturin would download a Rust of its own.
            variables |= {"CARGO_NET_OFFLINE": "true", "MATURIN_NO_INSTALL_RUST": "1"}
        has_rust = shutil.which(os.environ.get("CARGO", "cargo"))
        packages = () if has_rust else tuple(system.tool_packages("cargo"))
        return Recipe(variables=variables, build_packages=packages)

    is_armv6 = build.device.machine == "armv6l"
    tools = [*system.tool_packages("cargo"), *(["rust-web-src"] if is_armv6 else [])]
    library = () if is_armv6 else system.tool_packages("rust-std")
    folder = _LATER if build.root.later_release and _has_later_rust(build) else ""
    if folder:
        variables |= _install_later_rust(build.root, tools, library)
    else:
        build.root.install_tools(tools)
        build.root.install(library)
    variables |= _cross_compiler_variables(build, build.root)
    if is_armv6:
        _add_armv6_standard_library(build, build.root, folder, variables, settings)
    variables |= vendor(manifests, build.work / "cargo", build.root, settings)
    return Recipe(variables=variables)


@hookimpl
def wheelhook_remedy(
    build: Build, failure: BuildFailure, system: System, settings: Settings
) -> list[Remedy]:
    packages = system.tool_packages("cargo")
    command = system.install_command(packages) if packages else ""
    if re.search(_NO_RUST, failure.log) and not build.root:
        step = f"Pass `install_apt`, or run: {command}" if command else "See https://rustup.rs."
        return [Remedy.advice(f"It is written in Rust. {step}")]
    if re.search(_TOO_OLD, failure.log):
        later = build.root.later_release if build.root else ""
        if later and not _has_later_rust(build):
            recipe = Recipe(variables={_RELEASE_VARIABLE: later})
            return [Remedy.cure(f"the newer Rust of {system.name} {later}", recipe)]
        if build.root:
            advice = (
                f"It needs a newer Rust than {system.name} {later or build.device.os} has. "
                "Pin an older version, or build it on the device with the Rust "
                "from https://rustup.rs."
            )
        elif command:
            advice = (
                f"It needs a newer Rust. {system.name}'s newest comes with `{command}`, "
                "and the latest from https://rustup.rs. Or pin an older version."
            )
        else:
            advice = "It needs a newer Rust, from https://rustup.rs. Or pin an older version."
        return [Remedy.advice(advice)]
    if settings.offline and re.search(r"--offline was specified|offline mode", failure.log):
        return [Remedy.advice("Its crates are not all in the cache. Run once without `offline`.")]
    return []


def _has_later_rust(build: Build) -> bool:
    return _RELEASE_VARIABLE in build.recipe.variables


def _install_later_rust(root: Root, tools: Sequence[str], library: Sequence[str]) -> dict[str, str]:
    """Add a later release's Rust. What it compiles is linked with the root's own libraries."""
    root.install_tools(["gcc", "libc6-dev"])  # for build scripts and macros
    root.install_later(_LATER, tools, library)
    for name, program in ("cargo", "cargo"), ("rustc", f"rustc --sysroot {_LATER}/usr"):
        script = _LAUNCHER.format(folder=_LATER, triplet=root.native_triplet, program=program)
        root.write(f"/usr/local/bin/{name}", script, executable=True)
    return {"CARGO": "/usr/local/bin/cargo"}  # it would take the loader for itself


def _manifests(build: Build) -> list[Path]:
    """The Cargo.toml files that the backend will build: those that it is told, or the topmost."""
    if not any(map(_BACKENDS.match, [*build.requirements, *build.recipe.build_packages])):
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


def _cross_compiler_variables(build: Build, root: Root) -> dict[str, str]:
    """Aim this machine's Rust at the device, and return the variables that do so."""
    target = _ARMV6_TARGET if build.device.machine == "armv6l" else _TARGETS[root.triplet]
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
        # jemalloc would assume pages of 4 KiB, and works with any up to the size that it is told.
        "JEMALLOC_SYS_WITH_LG_PAGE": "16" if build.device.machine == "aarch64" else "12",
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


# All that is taken from the user's configuration of cargo: how to reach a registry.
_TABLES = ("source", "registries", "registry", "http")
_FOLDERS = ("directory", "local-registry")
_REGISTRY_VARIABLES = ("CARGO_HTTP_", "CARGO_REGISTRIES_", "CARGO_NET_RETRY")
# cargo prints the configuration that makes a build use the copies.
_VENDOR = 'output=$1; shift; exec cargo vendor --respect-source-config "$@" >"$output"'


def users_cargo_home() -> Path:
    return Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo").absolute()


def vendor(manifests: Sequence[Path], home: Path, root: Root, settings: Settings) -> dict[str, str]:
    """Copy the manifests' crates into `home`. Returns the variables that make cargo use them.

    cargo checks each crate against Cargo.lock. It runs outside the project, and so doesn't read the
    project's .cargo/config.toml, which could name programs for it to run.
    """
    home.mkdir()
    downloads, configuration = root.cache("crates"), home / "user.toml"
    variables = {
        name: value for name, value in os.environ.items() if name.startswith(_REGISTRY_VARIABLES)
    }
    variables["CARGO_HOME"] = str(downloads)
    variables["RUSTC_BOOTSTRAP"] = "1"  # the standard library's manifests use unstable features
    # Without a Cargo.lock, take versions that this compiler can build.
    variables["CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS"] = "fallback"

    options = _users_options()
    if bundle := variables.get("CARGO_HTTP_CAINFO") or options.get(("http", "cainfo")):
        if not os.path.isfile(bundle):
            raise NoFitError(f"cargo's CA bundle {bundle} can't be read. Correct its http.cainfo.")
        variables["CARGO_HTTP_CAINFO"] = shutil.copy(bundle, f"{home}/certificates.pem")
    folders = [Path(value) for key, value in options.items() if key[-1] in _FOLDERS]
    lines = [f"{'.'.join(map(_toml, key))} = {_toml(value)}\n" for key, value in options.items()]
    configuration.write_text("".join(lines), encoding="utf-8")

    arguments = ["--config", str(configuration), "--manifest-path", str(manifests[0])]
    for manifest in manifests[1:]:
        arguments += ["--sync", str(manifest)]
    if settings.offline:
        arguments.append("--offline")
    root.run(
        ["sh", "-c", _VENDOR, "sh", f"{home}/config.toml", *arguments, f"{home}/crates"],
        variables=variables,
        writable=[downloads, *filter(Path.is_dir, folders)],
        network=not settings.offline,
    )
    configuration.unlink()  # it may hold a token
    return {"CARGO_HOME": str(home), "CARGO_NET_OFFLINE": "true"}


def _users_options() -> dict[tuple[str, ...], Any]:
    """The user's options for reaching registries, by their dotted keys, with absolute paths."""
    home, options = users_cargo_home(), {}
    for name in "config.toml", "config", "credentials.toml":
        try:
            document = tomllib.loads((home / name).read_text(encoding="utf-8"))
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            raise NoFitError(f"{home / name} can't be read: {error}. Correct it.") from None
        for key, value in _flattened(document):
            if key[-1] in (*_FOLDERS, "cainfo"):
                value = os.path.abspath(home.parent / str(value))
            if key[0] in _TABLES:
                options[key] = value
    return options


def _flattened(table: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from (((name, *key), inner) for key, inner in _flattened(value))
        else:
            yield (name,), value


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


_ARMV6_TARGET = "arm-unknown-linux-gnueabihf"
_SOURCE = "/usr/lib/rustlib/src/rust"
# As Rust's own build sets them. The bitcode is for projects that optimise at link time.
_STD_VARIABLES = {
    "RUSTC_BOOTSTRAP": "1",
    "RUSTFLAGS": "-Zforce-unstable-if-unmarked -Cembed-bitcode=yes --cap-lints=allow",
    "__CARGO_DEFAULT_LIB_METADATA": "std",
}
# Before Rust 1.82 the library was part of the compiler's workspace.
_WORKSPACE = """
[workspace]
members = ["std", "sysroot"]
exclude = ["stdarch"]

[patch.crates-io]
rustc-std-workspace-core.path = "rustc-std-workspace-core"
rustc-std-workspace-alloc.path = "rustc-std-workspace-alloc"
rustc-std-workspace-std.path = "rustc-std-workspace-std"
"""


def _add_armv6_standard_library(
    build: Build, root: Root, prefix: str, variables: Mapping[str, str], settings: Settings
) -> None:
    """Give the compiler under `prefix` the library, which is built once for each compiler."""
    root.run(["sh", "-c", "rustc -vV >rustc-version"])
    compiler = hashlib.sha256((build.work / "rustc-version").read_bytes()).hexdigest()
    cache = root.cache("rust-armv6")
    folder = cache / f"{build.device.os}-{compiler[:16]}"
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            build.report("Building Rust's standard library for ARMv6, once")
            _keep_standard_library(
                _compile_standard_library(build, root, prefix, variables, settings), folder
            )
    root.link(f"{prefix}/usr/lib/rustlib/{_ARMV6_TARGET}/lib", str(folder))


def _compile_standard_library(
    build: Build, root: Root, prefix: str, variables: Mapping[str, str], settings: Settings
) -> Path:
    """Build the library, and return the folder that holds it."""
    root.run(["cp", "-rL", f"{prefix}{_SOURCE}/library", "library"])
    library = build.work / "library"
    if not (library / "Cargo.toml").exists():
        root.run(["cp", f"{_SOURCE}/Cargo.lock", "library"])
        (library / "Cargo.toml").write_text(_WORKSPACE)
    # Only the compiler itself has a use for the shared library.
    manifest = library / "std/Cargo.toml"
    manifest.write_text(manifest.read_text().replace('"dylib", ', ""))

    manifest = library / "sysroot/Cargo.toml"
    crates = vendor([manifest], build.work / "library-cargo", root, settings)
    root.run(
        ["cargo", "build", "--release", "--features=backtrace", f"--manifest-path={manifest}"],
        variables={**variables, **crates, **_STD_VARIABLES},
    )
    return library / f"target/{_ARMV6_TARGET}/release/deps"


def _keep_standard_library(built: Path, folder: Path) -> None:
    """Copy the library into the cache, whole or not at all."""
    draft = folder.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    for path in [*built.glob("*.rlib"), *built.glob("*.rmeta")]:
        with open(shutil.copy(path, draft), "rb") as copy:
            os.fsync(copy.fileno())
    draft.rename(folder)
