"""Overrides and exclusions mean what they do in uv, and last with what they made."""

import random
import sys
import tomllib
from pathlib import Path

import pytest
from support import PI5, attempt, installed, run, write

from wheelhook import NoFitError, Requirements, Session, read_plan
from wheelhook.testing import build_wheel

FLAGS = "--override", "arrays>=2", "--exclude", "lite"
OVERRULED = {"wake": "1.0 pypi", "arrays": "2.0 pypi"}
PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["wake"]\n[tool.uv]\n'
UVS = 'package = false\noverride-dependencies = ["arrays>=2"]\nexclude-dependencies = ["lite"]\n'
COPYING_BACKEND = """
import shutil

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy("mine-1.0-py3-none-any.whl", wheel_directory)
    return "mine-1.0-py3-none-any.whl"
"""


@pytest.fixture(autouse=True)
def wake(pypi):
    pypi.wheel("wake", requires=["lite", "arrays<2"], scripts=["wake"])
    pypi.wheel("lite"), pypi.wheel("arrays", "1.0"), pypi.wheel("arrays", "2.0")


@pytest.fixture
def here(python):
    return "--python", python


def locked(path="pylock.toml"):
    packages = tomllib.loads(Path(path).read_text())["packages"]
    return {one["name"]: one["version"] for one in packages}


@pytest.mark.parametrize("seed", range(25))
def test_the_result_is_that_of_uv(seed):
    chance, names = random.Random(seed), ["a", "b", "c", "d"]

    def line(name, *more):
        bounds = chance.choice(["", "<2", ">=2", "==1", "[x]", "[x]<3"])
        marker = chance.choice(["", "", "; os_name == 'nt'", "; os_name == 'posix'", *more])
        return name + bounds + marker

    for place, name in enumerate(names):
        under_extra = "; extra == 'x'", "; os_name == 'nt' and extra == 'x'"
        requires = [line(other, *under_extra) for other in names[place + 1 :]]
        for version in "123":
            build_wheel(name, version, requires=requires, headers=["Provides-Extra: x"]).save("w")
    write("asked.txt", f"a[x]\n{line(chance.choice(names[1:]))}")
    write("over.txt", "\n".join(map(line, chance.choices(names[1:], k=3))))
    write("less.txt", "\n".join(map(line, chance.sample(names[1:], chance.randrange(2)))))
    files = "--overrides", "over.txt", "--excludes", "less.txt"
    theirs = attempt(
        *("uv", "pip", "compile", "asked.txt", "--no-index", "-f", "w", *files),
        *("--no-header", "--no-annotate", "--python", sys.executable),
    )
    settings = {"overrides": "over.txt", "excludes": "less.txt", "find_links": "w"}
    with Session(target="site", no_index=True, **settings) as session:
        if theirs.returncode:
            assert "No solution" in theirs.stderr
            with pytest.raises(NoFitError):
                session.resolve(Requirements(files=["asked.txt"]))
        else:
            ours = session.resolve(Requirements(files=["asked.txt"])).packages
            assert [f"{one.name}=={one.version}" for one in ours] == theirs.stdout.split()


@pytest.mark.parametrize("way", ["flags", "files", "variables", "toml", "project"])
def test_however_they_were_given_a_venv_keeps_them(cli, pypi, here, monkeypatch, way):
    write("over.txt", "arrays>=2"), write("less.txt", "lite>9 ; os_name == 'nt'")
    words = {"flags": FLAGS, "files": ("--overrides", "over.txt", "--excludes", "less.txt")}
    with monkeypatch.context() as patch:
        if way == "variables":
            patch.setenv("UV_OVERRIDE", "over.txt"), patch.setenv("UV_EXCLUDE", "less.txt")
        write("wheelhook.toml", 'override = ["arrays>=2"]\nexclude = ["lite"]' * (way == "toml"))
        write("app/pyproject.toml", PROJECT + UVS)
        wanted = ["-r", "app/pyproject.toml"] if way == "project" else ["wake"]
        cli("install", *wanted, *words.get(way, ()), *here)
    write("wheelhook.toml", "")
    assert installed("venv") == OVERRULED
    cli("check", *here)
    assert "arrays>=2" in cli("why", "arrays", *here).out

    pypi.wheel("wake", "2.0", requires=["lite", "arrays<2"]), pypi.wheel("arrays", "3.0")
    said = cli("upgrade", "--refresh", *here).err
    assert "--override :none: and --exclude :none:" in " ".join(said.split())
    assert installed("venv") == {"wake": "2.0 pypi", "arrays": "3.0 pypi"}
    cli("rollback", *here)
    cli("check", *here)
    assert installed("venv") == OVERRULED


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        ("upgrade --override :none:", {"arrays": "1.0 pypi"}),
        ("install wake --exclude :none:", {"lite": "1.0 pypi"}),
        ("install lite", {"lite": "1.0 pypi"}),
        ("install arrays==1.0", {"arrays": "1.0 pypi"}),
        ("install other --override arrays==1.0", {"arrays": "1.0 pypi", "other": "1.0 pypi"}),
        ("install --reinstall wake", {}),
    ],
)
def test_a_venvs_are_dropped_or_moved_for_good(cli, pypi, here, command, changes):
    pypi.wheel("other")
    cli("install", "wake", *FLAGS, *here)
    for words in command.split(), ["check"], ["upgrade"]:
        cli(*words, *here)
        assert installed("venv") == OVERRULED | changes


def test_one_that_a_project_gave_goes_with_its_line(cli, here):
    for settings, expected in (UVS, {"arrays": "2.0"}), ("", {"arrays": "1.0", "lite": "1.0"}):
        write("app/pyproject.toml", PROJECT + settings)
        cli("lock", "-r", "app/pyproject.toml")
        assert locked() == {"wake": "1.0", **expected}
        cli("install", "-r", "app/pyproject.toml", *here)
        assert installed("venv") == {name: f"{one} pypi" for name, one in locked().items()}


def test_a_folders_constraints_and_overrides_last_too(cli, pypi, here):
    pypi.wheel("arrays", "3.0")
    build_wheel("mine", requires=["wake"]).save("app")
    write("app/backend.py", COPYING_BACKEND)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write("app/pyproject.toml", f'{system}{PROJECT}{UVS}constraint-dependencies = ["arrays<3"]')
    for words in ("install", "./app"), ("upgrade",), ("check",):
        cli(*words, *here)
        assert installed("venv") == OVERRULED | {"mine": "1.0"}


@pytest.mark.parametrize("output", ["pylock.toml", "requirements.txt"])
def test_a_lock_keeps_them_and_hands_them_to_a_venv(cli, here, output):
    cli("lock", "wake", *FLAGS, "-o", output)
    cli("lock", "wake", "-o", output, "--check")
    for verb in ("sync", output), ("install", "-r", output), ("check",), ("upgrade",):
        cli(*verb, *here)
        assert installed("venv") == OVERRULED
    cli("lock", "wake", "-o", output, "--override", ":none:", "--exclude", ":none:")
    cli("sync", output, *here)
    cli("check", *here)
    assert installed("venv") == {"wake": "1.0 pypi", "arrays": "1.0 pypi", "lite": "1.0 pypi"}


def test_a_pinned_file_that_is_locked_in_place_loses_the_overridden_pin(cli, here):
    write("requirements.txt", "# mine\nwake==1.0\narrays==1.0\nlite==1.0\n")
    cli("lock", "-r", "requirements.txt", "-o", "requirements.txt", *FLAGS)
    assert "# mine" in Path("requirements.txt").read_text()
    cli("sync", "requirements.txt", *here)
    assert installed("venv") == OVERRULED


def test_a_lock_that_an_override_contradicts_is_not_installed(cli, here):
    cli("lock", "wake")
    cli("sync", "pylock.toml", "--override", "arrays>=2", *here, status=1)
    assert installed("venv") == {}


@pytest.mark.rest
def test_a_tool_from_a_bundle_has_them(cli):
    cli("bundle", "wake", *FLAGS)
    cli("tool", "install", "./bundle")
    cli("tool", "check", "wake")
    assert cli("tool", "upgrade", "wake", "--json").json["tools"][0]["packages"] == []


def test_a_saved_plan_has_them(cli, python, here):
    write("plan.json", cli("install", "wake", *FLAGS, *here, "--dry-run", "--json").out)
    with Session(python=python) as session:
        session.install(read_plan("plan.json"))
        assert session.check() == ()
    assert installed("venv") == OVERRULED


def test_uvs_lock_has_them(cli, pypi, here):
    write("app/pyproject.toml", PROJECT + UVS)
    run("wheelhook", "uv", "lock", "--project", "app")
    cli("lock", "./app", "--device", PI5)
    assert locked() == {"wake": "1.0", "arrays": "2.0"}
    Path("app/pyproject.toml").unlink()
    cli("sync", "app/uv.lock", *here)
    cli("check", *here)


def test_an_import_does_not_bring_an_excluded_package_back(cli, pypi, here):
    pypi.wheel("setuptools", "70", files={"pkg_resources/__init__.py": ""})
    pypi.wheel("old", files={"old/__init__.py": "import pkg_resources"})
    said = cli("install", "old", "--exclude", "setuptools", *here).err
    assert "You excluded setuptools" in " ".join(said.split())
    assert [one["name"] for one in cli("list", "--json", *here).json["packages"]] == ["old"]
    cli("check", *here)


def test_a_builds_requirements_are_not_overruled(cli, pypi, here):
    pypi.sdist("source", build_requires=["lite"], before="import lite")
    cli("install", "source", "--build", "source", *FLAGS, *here)
    assert list(installed("venv")) == ["source"]


def test_behind_uv_they_raise_no_alarm(indexes, pypi, python):
    files = {"voice/__init__.py": "import pkg_resources"}
    pypi.wheel("voice", requires=["wake", "setuptools"], files=files)
    write("over.txt", "arrays>=2"), write("less.txt", "lite\nsetuptools")
    flags = "--overrides", "over.txt", "--excludes", "less.txt", "--python", python
    run("wheelhook", "uv", "pip", "install", "voice", "arrays==1.0", *flags)
    assert [path.name for path in Path("venv").rglob("arrays-*")] == ["arrays-2.0.dist-info"]


def test_explain_follows_them(cli):
    chosen = cli("explain", "arrays==1.0", "--override", "arrays==2.0", "--json").json["chosen"]
    assert chosen["version"] == "2.0"
    assert "left out" in cli("explain", "lite", *FLAGS, status=2).err


@pytest.mark.parametrize(
    ("flag", "value", "said"),
    [
        ("--override", "arrays=2", "like 'pillow==10.4.0'"),
        ("--override", "over.txt", "--overrides"),
        ("--exclude", "lite==1", "no version"),
        ("--overrides", "over.txt", "over.txt:1: this needs a name"),
        ("--overrides", "index.txt", "index.txt:1: an option has no effect"),
        ("--excludes", "missing.txt", "missing.txt"),
    ],
)
def test_a_bad_one_is_explained(cli, here, flag, value, said):
    write("over.txt", "./somewhere"), write("index.txt", "--no-index\narrays")
    assert said in " ".join(cli("install", "wake", flag, value, *here, status=2).err.split())
