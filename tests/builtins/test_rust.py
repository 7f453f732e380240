import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import BIN, PI4, PI5, named_device, run, system_of, write

from wheelhook.plugins.rust import wheelhook_remedy, wheelhook_toolchain
from wheelhook.toolkit import NoFitError, Recipe, Settings


class RecordingRoot:
    """A root that runs nothing, and notes what cargo is given."""

    triplet, native_triplet = "aarch64-linux-gnu", "x86_64-linux-gnu"
    later_release = ""

    def __init__(self):
        self.packages, self.tools = [], []
        self.install, self.install_tools = self.packages.extend, self.tools.extend

    def write(self, path, text, *, executable=False):
        pass

    def cache(self, name):
        return Path(name).absolute()

    def run(self, arguments, *, variables, writable, network):
        self.arguments, self.variables, self.network = arguments, variables, network
        self.configuration = Path(arguments[arguments.index("--config") + 1])
        self.options = tomllib.loads(self.configuration.read_text())


@pytest.fixture
def build(tmp_path, monkeypatch):
    for name in "CARGO", "CARGO_HOME", "CARGO_BUILD_JOBS", "CARGO_HTTP_CAINFO", "RUSTC_WRAPPER":
        monkeypatch.delenv(name, raising=False)
    write("project/src/rust/Cargo.toml", "")
    (tmp_path / "work").mkdir()
    return SimpleNamespace(
        project=tmp_path / "project",
        work=tmp_path / "work",
        device=named_device(PI5),
        requirements=["setuptools", "setuptools_rust>=1"],
        root=None,
        recipe=Recipe(),
        jobs=lambda bytes_each: 2 * 2**30 // bytes_each,
    )


def equip(build, **settings):
    return wheelhook_toolchain(build, system_of(build.device), Settings(Path("cache"), **settings))


def test_a_project_with_another_backend_or_no_manifest_is_left_alone(build):
    build.requirements = ["setuptools"]
    assert equip(build) is None
    build.requirements = ["maturin"]
    (build.project / "src").rename(build.project / "examples")
    assert equip(build) is None


def test_a_board_without_cargo_is_given_its_packages(build, monkeypatch):
    monkeypatch.setenv("PATH", str(BIN))
    assert equip(build).build_packages == ("cargo-web", "rustc-web")
    monkeypatch.setenv("PATH", str(write("own/cargo", "").absolute().parent))
    Path("own/cargo").chmod(0o755)
    assert equip(build).build_packages == ()


def test_jobs_fit_the_memory_unless_the_user_says(build, monkeypatch):
    assert equip(build).variables["CARGO_BUILD_JOBS"] == "2"
    monkeypatch.setenv("CARGO_BUILD_JOBS", "7")
    assert equip(build).variables["CARGO_BUILD_JOBS"] == "7"


def test_a_local_build_hides_its_folder_and_keeps_the_users_wrapper(build, monkeypatch):
    monkeypatch.setenv("RUSTC_WRAPPER", "echo")
    said = run(equip(build).variables["RUSTC_WRAPPER"], "rustc", "lib.rs")
    assert said.startswith(f"rustc lib.rs --remap-path-prefix={build.project}=/build")


@pytest.mark.parametrize(
    ("pyproject", "folders"),
    [
        ("", ["one", "two"]),
        ("tool.maturin = 1", ["one", "two"]),
        ('tool.maturin.manifest-path = "src/rust/Cargo.toml"', ["src/rust"]),
        ('[[tool.setuptools-rust.ext-modules]]\npath = "two/Cargo.toml"', ["two"]),
    ],
)
def test_crates_are_fetched_for_the_named_manifests_or_else_the_topmost(build, pyproject, folders):
    write("project/pyproject.toml", pyproject)
    for folder in "one", "two", "tests":
        write(f"project/{folder}/Cargo.toml", "")
    build.root = RecordingRoot()
    equip(build)
    manifests = [argument for argument in build.root.arguments if argument.endswith("Cargo.toml")]
    assert manifests == [f"{build.project}/{folder}/Cargo.toml" for folder in folders]


def test_a_root_gets_a_native_compiler_and_the_devices_library(build):
    build.root = root = RecordingRoot()
    variables = equip(build, offline=True).variables
    assert (root.tools, root.packages) == (["cargo-web", "rustc-web"], ["libstd-rust-web-dev"])
    assert variables["CARGO_BUILD_TARGET"] == "aarch64-unknown-linux-gnu"
    assert "--offline" in root.arguments and not root.network


def test_only_the_fetch_sees_the_users_registries_and_tokens(build):
    write("home/ca.pem", "certificates")
    write(
        "home/.cargo/config.toml",
        'build.rustc-wrapper = "sccache"\nhttp.cainfo = "ca.pem"\n'
        'source."a.b".registry = "sparse+https://mirror.example/"',
    )
    write("home/.cargo/credentials.toml", 'registries.own.token = "secret"')
    build.root = root = RecordingRoot()
    equip(build)
    assert root.options.keys() == {"http", "source", "registries"}
    assert root.options["source"] == {"a.b": {"registry": "sparse+https://mirror.example/"}}
    assert root.options["registries"] == {"own": {"token": "secret"}}
    assert Path(root.variables["CARGO_HTTP_CAINFO"]).read_text() == "certificates"
    assert not root.configuration.exists()


@pytest.mark.parametrize("text", ["[source", 'http.cainfo = "missing.pem"'])
def test_a_broken_configuration_of_cargo_is_named(build, text):
    write("home/.cargo/config.toml", text)
    build.root = RecordingRoot()
    with pytest.raises(NoFitError, match=r"(config\.toml|missing\.pem) can't be read"):
        equip(build)


@pytest.mark.parametrize(
    ("log", "advice"),
    [
        ("error: can't find Rust compiler", "sudo apt install cargo-web rustc-web"),
        ("lock file version 4 requires `-Znext-lockfile-bump`", "needs a newer Rust"),
        ("feature `edition2024` is required", "needs a newer Rust"),
        ("attempting to make an HTTP request, but --offline was specified", "without `offline`"),
    ],
)
def test_failures_that_are_rusts_own_get_advice(build, log, advice):
    build.device = named_device(PI4)
    settings = Settings(Path("cache"), offline=True)
    (remedy,) = wheelhook_remedy(build, SimpleNamespace(log=log), system_of(build.device), settings)
    assert advice in remedy.message


def test_a_root_tries_the_latest_releases_rust_once_and_then_says_so(build):
    build.device, build.root = named_device(PI4), RecordingRoot()
    build.root.later_release = "trixie"
    failure = SimpleNamespace(log="  tiny@1.0.0 requires rustc 1.999")
    arguments = build, failure, system_of(build.device), Settings(Path("cache"))
    (cure,) = wheelhook_remedy(*arguments)
    build.recipe = cure.recipe
    (advice,) = wheelhook_remedy(*arguments)
    assert not advice.recipe and "a newer Rust than Debian trixie has" in advice.message


def test_maturin_may_download_no_rust_offline(build):
    assert "MATURIN_NO_INSTALL_RUST" not in equip(build).variables
    assert equip(build, offline=True).variables["MATURIN_NO_INSTALL_RUST"] == "1"


def test_a_recipe_that_names_cargo_gets_rust_whatever_the_backend(build):
    build.root = root = RecordingRoot()
    build.requirements = ("setuptools",)
    assert equip(build) is None
    build.recipe = Recipe(build_packages=("cargo",))
    equip(build)
    assert root.tools == ["cargo-web", "rustc-web"]
