"""`lock` and `bundle` in a project: its own lock, its own code and its list of devices."""

import json
import zipfile
from pathlib import Path

import pytest
from support import run, write

# It packs every file that it finds, as a careless backend would.
BACKEND = """
import pathlib, tomllib, zipfile

def build_wheel(folder, *ignored, **more):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    name, needs = project["name"], list(project["dependencies"])
    for extra, lines in project.get("optional-dependencies", {}).items():
        needs += [f"{line}; extra == '{extra}'" for line in lines]
    paths = [path for path in pathlib.Path().rglob("*") if path.is_file()]
    paths = [path for path in paths if ".git" not in path.parts]
    files = {f"{name}_data/{path}.txt": path.read_bytes() for path in paths}
    info = f"{name}-1.0.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n" + "".join(
        [f"Requires-Dist: {line}\\n" for line in needs]
        + [f"Provides-Extra: {extra}\\n" for extra in project.get("optional-dependencies", ())]
    )
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path in sorted(files):
            wheel.writestr(zipfile.ZipInfo(path), files[path])
    return f"{name}-1.0-py3-none-any.whl"
"""
BOARDS = "--device", "pi4:bookworm-64", "--device", "pi-zero:bookworm"


def project(*needs, name="app", folder=".", more=""):
    write(f"{folder}/backend.py", BACKEND)
    write(
        f"{folder}/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
        f"[project]\nname = '{name}'\nversion = '1.0'\nrequires-python = '>=3.11'\n"
        f"dependencies = {json.dumps(needs)}\noptional-dependencies.cam = ['camera']\n"
        f"[dependency-groups]\ndev = ['linter']\n{more}",
    )


def bundled(folder="bundle"):
    return sorted(
        path.name.removesuffix("-py3-none-any.whl") for path in Path(folder).glob("*.whl")
    )


@pytest.fixture(autouse=True)
def in_a_project(isolated, pypi, monkeypatch):
    for name in "lib", "linter", "camera", "other":
        pypi.wheel(name)
    project("lib", folder="app")
    monkeypatch.chdir("app")


@pytest.fixture(params=["uv.lock", "uv's pylock.toml", "our pylock.toml", "poetry.lock"])
def locked(request, in_a_project, cli, pypi):
    """The project has a lock with a dev group, and lib has had a release since."""
    if request.param == "our pylock.toml":
        cli("lock", ".", "--group", "dev")
    elif request.param == "poetry.lock":
        packages = [
            f"[[package]]\nname = '{name}'\nversion = '1.0'\ngroups = ['{group}']\nfiles = []\n"
            f"source = {{type = 'legacy', reference = 'own', url = '{pypi.simple}'}}\n"
            for name, group in [("lib", "main"), ("linter", "dev")]
        ]
        write("poetry.lock", "".join(packages) + "[metadata]\npython-versions = '*'\n")
    else:
        run("uv", "lock", "--default-index", pypi.simple)
        if request.param != "uv.lock":
            run("uv", "export", "--frozen", "-o", "pylock.toml")
            Path("uv.lock").unlink()
    pypi.wheel("lib", "2.0")


def test_a_project_is_bundled_with_its_locked_versions_and_no_dev_group(cli, locked, monkeypatch):
    cli("bundle", "--refresh")
    assert bundled() == ["app-1.0", "lib-1.0"]
    monkeypatch.chdir("..")
    cli("bundle", "./app")
    assert bundled() == ["app-1.0", "lib-1.0"]


def test_a_stale_lock_is_refused(cli, locked):
    for needs in ["lib>=2"], ["lib", "other"]:
        project(*needs)
        assert "out of date" in cli("bundle", status=2).err


def test_a_project_that_is_no_package_gives_only_its_dependencies(cli, locked):
    project("lib", more="[tool.uv]\npackage = false\n")
    cli("bundle", "--refresh")
    assert bundled() == ["lib-1.0"]
    project("lib", "other", more="[tool.uv]\npackage = false\n")
    assert "out of date" in cli("bundle", status=2).err


def test_a_dependency_that_was_dropped_is_left_out_or_named(cli, locked):
    project()
    said = cli("bundle").err
    assert bundled() == ["app-1.0"] or "has lib, which app doesn't require" in said


def test_a_member_of_a_workspace_takes_its_share_of_the_roots_lock(cli, pypi):
    project("other", more="[tool.uv.workspace]\nmembers = ['web', 'core']\n")
    project("lib", name="core", folder="core")
    project("core", name="web", folder="web", more="[tool.uv.sources]\ncore.workspace = true\n")
    run("uv", "lock", "--default-index", pypi.simple)
    cli("bundle", "./web", "--extra", "cam")
    assert bundled() == ["camera-1.0", "core-1.0", "lib-1.0", "web-1.0"]


def test_a_lock_made_here_is_renewed_here_and_keeps_its_extras(cli):
    cli("lock", "--extra", "cam")
    project("lib", "other")
    cli("lock")
    cli("bundle")
    assert bundled() == ["app-1.0", "camera-1.0", "lib-1.0", "other-1.0"]
    cli("lock", "-o", "requirements.txt")
    assert "other==1.0" in Path("requirements.txt").read_text()


def test_a_folder_is_built_once_for_all_devices_and_again_only_after_an_edit(cli):
    write("code.py", "one = 1")
    assert cli("lock", *BOARDS).err.count("Building") == 1
    for litter in ".git/HEAD", ".venv/pyvenv.cfg", "__pycache__/code.pyc":
        write(litter, "")
    assert "Building" not in cli("bundle").err + cli("bundle").err
    write("code.py", "two = 2")
    assert cli("bundle").err.count("Building") == 1
    cli("lock", "--check")
    with zipfile.ZipFile("bundle/app-1.0-py3-none-any.whl") as wheel:
        assert wheel.read("app_data/code.py.txt") == b"two = 2"
        assert not [name for name in wheel.namelist() if "bundle" in name or "venv" in name]


def test_a_project_that_reads_outside_its_folder_is_built_every_time(cli):
    write("../shared.py", "")
    Path("shared.py").symlink_to("../shared.py")
    cli("bundle", "-o", "../out")
    write("../shared.py", "new = 1")
    cli("bundle", "-o", "../out")
    with zipfile.ZipFile("../out/app-1.0-py3-none-any.whl") as wheel:
        assert wheel.read("app_data/shared.py.txt") == b"new = 1"


@pytest.mark.parametrize("fleet", [["pi-zero:bookworm"], ["pi-zero:bookworm", "pi5:bookworm-64"]])
def test_a_projects_devices_serve_lock_and_bundle_alone(cli, fleet):
    project("lib", more=f"[tool.wheelhook]\ndevice = {fleet}\n")
    assert [plan["device"]["name"][:3] for plan in cli("lock", "--json").json["plans"]] == [
        name[:3] for name in fleet
    ]
    cli("install", "--venv", "lib")
    assert "lib" in cli("list").out


def test_a_folder_that_is_no_project_is_no_default(cli):
    Path("pyproject.toml").unlink()
    assert "-r requirements.txt" in cli("bundle", status=2).err.replace("--requirement", "-r")
