"""`--python 3.X`, with a real Python on a mirror on loopback."""

import hashlib
import io
import json
import os
import runpy
import shutil
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from packaging.version import Version
from standalone_pythons import pack, publish
from support import PI4, PI5, ZERO, installed, make_venv, named_device, run, snapshot, write

from wheelhook import Session
from wheelhook.cli import switching
from wheelhook.devices import standalone
from wheelhook.devices.standalone import can_get_python
from wheelhook.model.pythons import requested_version
from wheelhook.testing import build_wheel

OWN = f"{sys.version_info.major}.{sys.version_info.minor}"
PYENV = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
TOOL = Path("home/.local/share/wheelhook/tools/app")
PYTHONS = Path("home/.local/share/wheelhook/pythons")
SAY_VERSION = "import sys\ndef main():\n    print('%d.%d' % sys.version_info[:2])\n"


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    others = [path for path in PYENV.glob("3.1?.*") if not path.name.startswith(f"{OWN}.")]
    others = [path for path in others if not path.name.startswith("3.13.")]  # trixie's own
    if not others:
        pytest.skip("needs another Python from pyenv")
    return max(others), pack(max(others), tmp_path_factory.mktemp("python") / "python.tar.gz")


@pytest.fixture
def other(packed, httpserver, monkeypatch):
    """A Python that this machine lacks, and that the mirror has."""
    prefix, archive = packed
    minor = prefix.name.rpartition(".")[0]
    folders = [each for each in os.get_exec_path() if not Path(each, f"python{minor}").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.delenv("PYENV_ROOT", raising=False)
    monkeypatch.setenv("WHEELHOOK_FETCH_PYTHON", "0")
    publish(httpserver, archive, prefix.name, os.uname().machine, monkeypatch)
    return SimpleNamespace(minor=minor, prefix=prefix, archive=archive, log=httpserver.log)


def app(version="1.0", **options):
    members = {"app/__init__.py": SAY_VERSION}
    return build_wheel("app", version, scripts=["app"], files=members, **options).save("dist")


def version_in(venv):
    return run(f"{venv}/bin/python", "-c", SAY_VERSION + "main()").strip()


def started(home="home"):
    return run(Path(home, ".local/bin/app").absolute()).strip()


@pytest.mark.parametrize(
    ("typed", "version"),
    [("3.11", "3.11"), ("3.11.9", "3.11.9"), ("python3.11", "3.11"), ("cpython@3.12", "3.12")],
)
def test_a_version_is_told_from_a_path(typed, version):
    assert requested_version(typed) == Version(version)
    assert not any(map(requested_version, ["python3", "./3.11", "/bin/python3.11", "3.13t", None]))
    Path(typed).mkdir()
    assert requested_version(typed) is None


@pytest.mark.parametrize(
    ("device", "minor", "expected"),
    [
        (PI5, "3.11", True),
        (PI4, "3.12", True),
        (PI4, "3.8", False),
        (ZERO, "3.12", False),
        (PI5, "3.7", False),
        (PI5, "3.99", False),
    ],
)
def test_which_devices_can_get_which_python(device, minor, expected):
    assert can_get_python(named_device(device), minor) is expected


def test_with_a_target_it_only_chooses_the_version(cli, pypi):
    for tag in "cp311", "cp313":
        pypi.wheel("lib", tag=f"{tag}-{tag}-manylinux_2_17_aarch64")
    said = cli("install", "lib", "-t", "site", "--device=pi5:trixie-64", "-p", "3.11", "--json")
    assert "cp311" in said.json["packages"][0]["filename"]


def test_a_venv_that_is_only_on_path_is_not_installed_into(cli, pypi, monkeypatch):
    pypi.wheel("lib")
    monkeypatch.setenv("PATH", str(make_venv(Path("stranger").absolute()).parent), prepend=":")
    cli("install", "lib", "--venv", "--python", OWN)
    assert "lib" in installed(".venv") and not installed("stranger")


def test_a_venv_gets_a_python_that_outlasts_the_cache(cli, pypi, other):
    pypi.wheel("lib")
    assert "--venv" in cli("install", "lib", "--python", other.minor, status=2).err
    assert other.minor in cli("install", "lib", "--python", other.minor, "--dry-run").out
    assert not other.log
    cli("install", "lib", "--venv", "--python", other.minor)
    shutil.rmtree("cache")
    assert version_in(".venv") == other.minor and installed(".venv")["lib"] == "1.0 pypi"
    code = "import sys, sysconfig; print(sys.base_prefix, sysconfig.get_config_var('CC'))"
    prefix, compiler = run(".venv/bin/python", "-c", code).split()[:2]
    assert Path(prefix).is_relative_to(PYTHONS.absolute()) and compiler == "cc"
    assert "Nothing to change" in cli("install", "lib", "--python", f"python{other.minor}").out
    cli("tool", "install", app(), "--python", other.prefix.name, "--offline")
    assert started() == other.minor and len(other.log) == 1


@pytest.mark.parametrize("place", [".pyenv/versions/{}", ".local/share/uv/python/cpython-{}-linux"])
def test_a_python_on_the_machine_is_used_and_a_venv_with_another_is_left(cli, pypi, other, place):
    pypi.wheel("lib")
    folder = Path("home", place.format(other.prefix.name))
    folder.parent.mkdir(parents=True)
    folder.symlink_to(other.prefix)
    make_venv(Path(".venv"))
    said = cli("install", "lib", "--venv", "--python", other.minor, status=2).err
    cli("install", "lib", "--venv", *said.rpartition("new folder: ")[2].split())
    assert version_in(f"venv{other.minor}") == other.minor
    assert version_in(".venv") == OWN and not other.log


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [("UV_PYTHON_DOWNLOADS", "never", "forbids"), ("UV_OFFLINE", "1", "--offline")],
)
def test_nothing_is_downloaded_if_that_is_forbidden(
    cli, other, monkeypatch, variable, value, words
):
    monkeypatch.setenv(variable, value)
    status = 1 if variable == "UV_PYTHON_DOWNLOADS" else 3
    assert words in cli("tool", "install", app(), "-p", other.minor, status=status).err
    assert not (other.log or TOOL.exists())


def test_a_python_with_the_wrong_hash_is_not_unpacked(cli, other):
    listing = json.loads(Path("pythons.json").read_text())
    write("pythons.json", json.dumps({"x": {**listing.popitem()[1], "sha256": "0" * 64}}))
    assert "hash" in cli("tool", "install", app(), "-p", other.minor, status=4).err
    assert not (TOOL.exists() or list(PYTHONS.glob("*/*")))
    write("pythons.json", "[1]")
    assert "uv's format" in cli("tool", "install", app(), "-p", other.minor, status=2).err


@pytest.mark.parametrize("member", ["../outside", "python/README"])
def test_an_archive_that_escapes_or_has_no_python_is_refused(cli, httpserver, monkeypatch, member):
    with tarfile.open("bad.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo(member), io.BytesIO())
    publish(httpserver, "bad.tar.gz", "3.77.0", os.uname().machine, monkeypatch)
    cli("tool", "install", app(), "-p", "3.77", status=4)
    assert not [path for path in PYTHONS.rglob("*") if path.is_file()]


def test_there_is_none_for_armv6(cli):
    said = cli("bundle", app(), "--device", ZERO, "--python", "3.12", status=1).err
    assert "no standalone Python for ARMv6" in said and not Path("bundle").exists()


def test_a_32_bit_board_gets_its_hash_from_the_release(cli, httpserver, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", httpserver.url_for("/"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "automatic")
    (build,) = standalone._published(named_device(PI4), Version("3.12"))
    release, name = unquote(build.url).split("/")[-2:]
    assert name.endswith("-armv7-unknown-linux-gnueabihf-install_only_stripped.tar.gz")
    sums = f"{'0' * 64}  another.tar.gz\n{hashlib.sha256(b'python').hexdigest()}  {name}\n"
    httpserver.expect_request(f"/{release}/SHA256SUMS").respond_with_data(sums)
    httpserver.expect_request(f"/{release}/{name}").respond_with_data(b"python")
    cli("bundle", app(), "--device", PI4, "--python", "3.12", "--no-compile")
    assert [path.read_bytes() for path in Path("bundle/python").iterdir()] == [b"python"]


def test_pbs_installers_hash_holds_against_a_mirror(cli, httpserver, monkeypatch):
    monkeypatch.setenv("WHEELHOOK_PYTHON_INSTALL_MIRROR", httpserver.url_for("/"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "automatic")
    (build,) = standalone._published(named_device(PI5), Version("3.12"))
    path = "/" + "/".join(unquote(build.url).split("/")[-2:])
    httpserver.expect_request(path).respond_with_data(b"not Python")
    assert build.sha256 in cli("bundle", app(), "--device", PI5, "-p", "3.12", status=4).err


@pytest.mark.rest
def test_a_bundle_carries_its_python_and_keeps_it(cli, other, monkeypatch):
    cli("bundle", app(), "--python", other.minor)
    shutil.rmtree("cache")
    cli("bundle", app("1.1"))
    (carried,) = tomllib.loads(Path("bundle/pylock.toml").read_text())["tool"]["wheelhook"][
        "pythons"
    ]
    assert carried["sha256"] == hashlib.sha256(other.archive.read_bytes()).hexdigest()
    assert len(other.log) == 1
    assert any(
        OWN.replace(".", "") in name for name in zipfile.ZipFile("bundle/wheelhook.pyz").namelist()
    )

    shutil.rmtree("cache")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    assert other.minor in cli("sync", "bundle", "--venv", "--dry-run").out
    run(sys.executable, "bundle/wheelhook.pyz", "tool", "install", "./bundle", "--offline")
    cli("sync", "bundle", "--venv")
    cli("sync", "bundle", "--venv", "--python", "elsewhere")
    assert started() == version_in(".venv") == version_in("elsewhere") == other.minor

    cli("bundle", app("1.1"), "--python", OWN)
    assert not Path("bundle/python").exists()
    cli("tool", "install", "./bundle")
    assert started() == OWN


def test_a_bundle_takes_a_newer_build_only_when_it_is_upgraded(cli, httpserver, monkeypatch):
    def carried(*options):
        cli("bundle", app(), "--no-compile", *options)
        return [path.read_text() for path in Path("bundle/python").iterdir()]

    publish(httpserver, write("old", "old"), "3.12.1", "aarch64", monkeypatch)
    assert carried("--device", PI5, "--python", "3.12") == ["old"]
    publish(httpserver, write("new", "new"), "3.12.10", "aarch64", monkeypatch)
    assert carried() == carried("--device", PI5) == ["old"]
    assert carried("-U") == ["new"]


def test_a_build_is_told_of_the_pythons_new_place_and_the_usual_compilers():
    made = {"LDSHARED": "clang -shared -L/install/lib", "prefix": "/install", "A": "/installed"}
    path = write("top/lib/python3.11/_sysconfigdata__linux.py", f"build_time_vars = {made}")
    standalone._relocate(Path("top"))
    assert runpy.run_path(str(path))["build_time_vars"] == {
        "LDSHARED": f"cc -shared -L{sys.base_prefix}/lib",
        "prefix": sys.base_prefix,
        "A": "/installed",
    }


def test_a_bundles_altered_python_is_refused(cli, other):
    cli("bundle", app(), "--python", other.minor, "--no-compile")
    shutil.rmtree("cache")
    next(Path("bundle/python").iterdir()).write_bytes(b"altered")
    assert "hash" in cli("tool", "install", "./bundle", status=4).err


@pytest.mark.rest
def test_a_tool_moves_with_its_plugins_and_versions_and_can_go_back(cli, pypi, other):
    for name in "plugin", "lib":
        pypi.wheel(name, "1.0")
    pypi.wheel(
        "app", scripts=["app"], requires=["lib", "gone"], files={"app/__init__.py": SAY_VERSION}
    )
    cli("tool", "install", "app", "--with", "plugin", "--exclude", "gone")
    pypi.wheel("lib", "2.0")
    cli("tool", "install", "app", "--python", other.minor, "--refresh")
    assert started() == other.minor
    listed = {each.name: str(each.version) for each in Session(python=TOOL).list()}
    assert listed.items() >= {"plugin": "1.0", "lib": "1.0"}.items()
    assert "Nothing to change" in cli("tool", "install", "app", "--python", other.minor).out
    cli("tool", "check", "app")
    assert "+ app 1.0" in cli("tool", "rollback", "app").out
    assert started() == OWN and not list(TOOL.glob(".wheelhook-former*"))


@pytest.mark.rest
def test_a_move_that_fails_leaves_the_tool_as_it_was(cli, pypi, other):
    cli("tool", "install", app())
    before = snapshot(TOOL)
    cli("tool", "install", app(), "--python", other.minor, "--with", "absent", status=1)
    assert snapshot(TOOL) == before
    said = cli("tool", "install", app(), "-p", other.minor, "--health", "false", status=1).err
    assert "The earlier version is back" in said
    assert snapshot(TOOL) == before and started() == OWN


@pytest.mark.parametrize("step", ["partly", "wholly"])
def test_the_next_command_undoes_a_move_that_was_killed(cli, step):
    cli("tool", "install", app())
    before, aside = snapshot(TOOL), TOOL / f".wheelhook-former-{step}"
    moved = list(TOOL.iterdir()) if step == "wholly" else [TOOL / "pyvenv.cfg", TOOL / "bin"]
    aside.mkdir()
    for path in moved:
        path.rename(aside / path.name)
    if step == "wholly":
        write(TOOL / "lib/half", "")
    cli("tool", "check", "app")
    assert snapshot(TOOL) == before and started() == OWN and not switching.former(TOOL)


@pytest.mark.rest
def test_a_board_is_sent_its_python_once_and_keeps_it(cli, other, boards):
    home = boards.add("garden", before="unset PYENV_ROOT")
    cli("deploy", app(), "--to", "garden")
    assert started(home) == OWN
    boards.traffic("garden")
    cli("deploy", app(), "--to", "garden", "--python", other.minor)
    assert started(home) == other.minor
    assert boards.traffic("garden")[1] > other.archive.stat().st_size

    shutil.rmtree("cache")  # as on another PC
    cli("deploy", app("1.1"), "--to", "garden")
    assert started(home) == other.minor and boards.traffic("garden")[1] < 100_000
    assert len(other.log) == 1
    for expected in other.minor, OWN:
        assert "went back to app 1.0" in cli("deploy", "app", "--to=garden", "--rollback").out
        assert started(home) == expected
    assert "such as 3.11" in cli("deploy", app(), "--to=garden", "-p", "/bin/py", status=2).err


def test_a_python_for_bytecode_is_fetched_unasked_and_a_failure_is_a_note(
    cli, pypi, other, httpserver, monkeypatch
):
    monkeypatch.delenv("WHEELHOOK_FETCH_PYTHON")
    monkeypatch.setenv("WHEELHOOK_DEBIAN_MIRROR", httpserver.url_for("/debian"))
    pypi.wheel("lib")
    board = ["--device", PI5, "--python-version", other.minor]
    with monkeypatch.context() as patch:
        patch.setenv("UV_PYTHON_INSTALL_MIRROR", pypi.url)
        assert "note: no Python" in cli("install", "lib", "-t", "bare", *board).err
    cli("install", "lib", "-t", "site", *board)
    assert not list(Path("bare").rglob("*.pyc"))
    assert list(Path("site").rglob(f"*-{other.minor.replace('.', '')}.pyc"))


@pytest.mark.rest
@pytest.mark.parametrize("command", [["tool", "install"], ["install", "--venv"]], ids=" ".join)
def test_the_python_that_a_stop_names_works(cli, pypi, other, command):
    tag = "cp" + other.minor.replace(".", "")
    pypi.wheel("lib", tag=f"{tag}-{tag}-manylinux_2_17_{os.uname().machine}")
    said = cli(*command, app(requires=["lib"]), status=1).err
    advice = next(line for line in said.splitlines() if line.startswith("  wheelhook "))
    cli(*advice.split()[1:])
    assert version_in(TOOL if "tool" in command else f"venv{other.minor}") == other.minor
