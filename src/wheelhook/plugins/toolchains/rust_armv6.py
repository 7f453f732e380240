"""Builds Rust's standard library for ARMv6, since Debian's is ARMv7 code."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from wheelhook.plugins.toolchains.rust_crates import vendor
from wheelhook.toolkit import Build, Root, Settings

TARGET = "arm-unknown-linux-gnueabihf"
_SOURCE = "/usr/lib/rustlib/src/rust"
# As Rust's own build sets them. The bitcode is for projects that optimise at link time.
_VARIABLES = {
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


def add_standard_library(
    build: Build, root: Root, variables: Mapping[str, str], settings: Settings
) -> None:
    """Give the root's compiler the library, which is built once for each compiler."""
    root.run(["sh", "-c", "rustc -vV >rustc-version"])
    compiler = hashlib.sha256((build.work / "rustc-version").read_bytes()).hexdigest()
    cache = root.cache("rust-armv6")
    folder = cache / f"{build.device.os}-{compiler[:16]}"
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            build.report("Building Rust's standard library for ARMv6, once")
            _keep(_compile(build, root, variables, settings), folder)
    root.link(f"/usr/lib/rustlib/{TARGET}/lib", str(folder))


def _compile(build: Build, root: Root, variables: Mapping[str, str], settings: Settings) -> Path:
    """Build the library, and return the folder that holds it."""
    root.install_tools(["rust-web-src"])
    root.run(["cp", "-rL", f"{_SOURCE}/library", "library"])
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
        variables={**variables, **crates, **_VARIABLES},
    )
    return library / f"target/{TARGET}/release/deps"


def _keep(built: Path, folder: Path) -> None:
    """Copy the library into the cache, whole or not at all."""
    draft = folder.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    for path in [*built.glob("*.rlib"), *built.glob("*.rmeta")]:
        with open(shutil.copy(path, draft), "rb") as copy:
            os.fsync(copy.fileno())
    draft.rename(folder)
