"""Tiny Rust projects, built with Debian's compiler and used under qemu."""

import hashlib
import io
import json
import os
import subprocess
import tarfile

import pytest
from debian_roots import on_board
from support import BIN, PI4, run, write
from werkzeug import Response

from wheelhook.devices.elf import arm_level_of

pytestmark = pytest.mark.real
PYPROJECT = """
build-system = { requires = ["maturin>=1,<2"], build-backend = "maturin" }
project = { name = "wheelhook-tiny", version = "1.0" }
tool.maturin = { manifest-path = "rust/Cargo.toml", module-name = "tiny" }
"""
SETUPTOOLS_PYPROJECT = """
build-system.requires = ["setuptools", "setuptools-rust"]
build-system.build-backend = "setuptools.build_meta"
project = { name = "wheelhook-tiny", version = "1.0" }
tool.setuptools.packages = []
tool.setuptools-rust.bins = [{ target = "tiny", path = "rust/Cargo.toml" }]
"""
PACKAGE = 'package = { name = "tiny", version = "1.0.0", edition = "2021" }\n'
MODULE = """
use pyo3_ffi::*;

#[no_mangle]
pub unsafe extern "C" fn PyInit_tiny() -> *mut PyObject {
    let caught = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err();
    let mut definition: Box<PyModuleDef> = Box::new(std::mem::zeroed());
    definition.m_base = PyModuleDef_HEAD_INIT;
    definition.m_name = c"tiny".as_ptr();
    definition.m_doc = if caught { c"in Rust" } else { c"" }.as_ptr();
    PyModuleDef_Init(Box::leak(definition))
}
"""
LOCK = """version = 3
[[package]]
name = "answer"
version = "1.0.0"
source = "registry+https://github.com/rust-lang/crates.io-index"
checksum = "{}"
"""


def install(device, target, *arguments, pyproject=PYPROJECT):
    """Pack the folder `tiny` as an sdist, and build that."""
    write("tiny/PKG-INFO", "Metadata-Version: 2.2\nName: wheelhook-tiny\nVersion: 1.0\n")
    write("tiny/pyproject.toml", pyproject)
    with tarfile.open("wheelhook_tiny-1.0.tar.gz", "w:gz") as archive:
        archive.add("tiny", "wheelhook_tiny-1.0")
    flags = ["-f", ".", "--build", "wheelhook-tiny", "--device", device, "--target", target]
    command = [BIN / "wheelhook", "install", "wheelhook-tiny", *flags, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=1200)


def use(code):
    return on_board(PI4, os.path.abspath("site"), code, cache=os.environ["WHEELHOOK_CACHE_DIR"])


def test_a_zero_gets_a_module_of_armv6_code_from_a_project_with_no_lock(tmp_path):
    ffi = 'dependencies.pyo3-ffi = { version = "0.25", features = ["extension-module"] }'
    write("tiny/rust/Cargo.toml", f'{PACKAGE}lib.crate-type = ["cdylib"]\n{ffi}')
    write("tiny/rust/src/lib.rs", MODULE)
    done = install("pi-zero:bookworm", "site")
    assert done.returncode == 0, done.stderr

    (library,) = tmp_path.glob("site/**/*.so")
    assert arm_level_of(library) == 6
    code = run("arm-linux-gnueabihf-objdump", "-d", library).split()
    assert {"movw", "movt", "dmb", "ubfx", "cbz"}.isdisjoint(code)
    assert use("import tiny; print(tiny.__doc__)") == "in Rust\n"


def test_setuptools_rust_which_runs_cargo_is_given_the_cross_compiler(tmp_path):
    write("tiny/rust/Cargo.toml", PACKAGE)
    write("tiny/rust/src/main.rs", 'fn main() { println!("42") }')
    done = install(PI4, "site", pyproject=SETUPTOOLS_PYPROJECT)
    assert done.returncode == 0, done.stderr
    assert use(f"import os; os.system('{tmp_path}/site/bin/tiny')") == "42\n"


@pytest.fixture
def mirror(make_index, monkeypatch, tmp_path):
    """The user's mirror of crates.io, with one crate, and a project that is locked to it."""
    mirror, buffer = make_index("mirror"), io.BytesIO()
    write("answer-1.0.0/Cargo.toml", PACKAGE.replace("tiny", "answer"))
    write("answer-1.0.0/src/lib.rs", "pub const ANSWER: u8 = 42;")
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.add("answer-1.0.0")
    checksum = hashlib.sha256(buffer.getvalue()).hexdigest()
    entry = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    pages = {
        "/config.json": json.dumps({"dl": f"{mirror.url}/crates"}),
        "/an/sw/answer": json.dumps(entry),
        "/crates/answer/1.0.0/download": buffer.getvalue(),
    }
    mirror.intercept = lambda request: Response(pages.get(request.path, ""))
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    sources = f'crates-io.replace-with = "own"\nown.registry = "sparse+{mirror.url}/"'
    write("cargo/config.toml", f"[source]\n{sources}")

    write("tiny/rust/Cargo.toml", f'{PACKAGE}dependencies.answer = "1"')
    write("tiny/rust/Cargo.lock", LOCK.format(checksum))
    write("tiny/rust/src/main.rs", 'fn main() { println!("{}", answer::ANSWER) }')
    return mirror


def test_crates_come_from_the_users_mirror_before_any_of_the_projects_code_runs(mirror, tmp_path):
    port = mirror.url.rpartition(":")[2]
    call = f"printf 'GET /called HTTP/1.0\\r\\n\\r\\n' 2>/dev/null >/dev/tcp/127.0.0.1/{port}"
    write("tiny/wrapper", f'#!/bin/bash\n({call}) 2>/dev/null\nexec "$@"').chmod(0o755)
    write("tiny/.cargo/config.toml", 'build.rustc-wrapper = "./wrapper"')
    done = install(PI4, "site")
    assert done.returncode == 0, done.stderr
    paths = [request.path for request in mirror.requests]
    assert "/crates/answer/1.0.0/download" in paths and "/called" not in paths
    assert use(f"import os; os.system('{tmp_path}/site/bin/tiny')") == "42\n"

    # The cache doesn't know this sdist, whose build has a folder and a time of its own.
    write("tiny/NOTES", "")
    done = install(PI4, "again", "--offline")
    assert done.returncode == 0, done.stderr
    assert len(mirror.requests) == len(paths)
    assert (tmp_path / "again/bin/tiny").read_bytes() == (tmp_path / "site/bin/tiny").read_bytes()


def test_a_crate_that_differs_from_the_lock_is_refused(mirror):
    write("tiny/rust/Cargo.lock", LOCK.format("0" * 64))
    done = install(PI4, "site")
    assert done.returncode == 1
    assert "checksum for `answer v1.0.0` changed" in done.stderr


def test_a_project_that_needs_a_later_rust_gets_a_later_releases(mirror, tmp_path):
    package = PACKAGE.replace(" }", ', rust-version = "1.90" }')
    write("tiny/rust/Cargo.toml", f'{package}dependencies.answer = "1"')
    write("tiny/rust/build.rs", "fn main() {}")
    done = install(PI4, "site")
    assert done.returncode == 0, done.stderr
    assert "built with the newer Rust of Debian trixie" in done.stderr
    assert use(f"import os; os.system('{tmp_path}/site/bin/tiny')") == "42\n"
