"""All that each release stored still opens. The archives in releases/ are never made again.

Each holds what that commit's own wheelhook wrote in MADE_IN, from the wheels in `wheels`:

board.json               device pi-zero:bookworm --json
pylock.toml, bundle      `lock` and `bundle` of app[x]==1.0, for a Zero and a Pi 5
hashed.txt               the same lock as requirements, for a Zero
plan.json                install app[x]==1.0 --dry-run --json, which b603e57 can replay
site                     install app[x]==1.0 ./own-1.0-py3-none-any.whl
interrupted              the same, then killed while it swapped in app 2.0
image (from 901914f)     a venv with a history: app[x]==1.0, then app[x]<3,>1
home/.config             enable --user, over a pip.conf of the user's own
home/.local (b603e57)    tool install --with more: app==1.0, then app<3,>1; less pip and `activate`
"""

import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from support import PI5, WORKSPACE, ZERO, installed, make_venv, named_device, run, snapshot, write

from wheelhook import Environment, read_plan
from wheelhook.testing import build_wheel

RELEASES = ["8157c2a", "901914f", "b603e57"]
MADE_IN = "/tmp/pi"
LOCKED = {"app": "1.0", "fast": "1.0 zero", "more": "1.0"}
OFFLINE = ["--no-index", "-f", "wheels"]


@pytest.fixture(autouse=True, params=RELEASES)
def release(request):
    with tarfile.open(Path(__file__).parent / f"releases/{request.param}.tar.gz") as archive:
        archive.extraction_filter = lambda member, folder: member  # a venv has absolute links
        archive.extractall()


def made_by(*releases):
    return pytest.mark.parametrize("release", releases, indirect=True)


def test_a_device_file_describes_the_same_board():
    saved, named = named_device("board.json"), named_device(ZERO)
    assert (saved.machine, saved.arm_level, saved.os) == ("armv6l", 6, "bookworm")
    assert (saved.python, saved.platforms) == (named.python, named.platforms)


@pytest.mark.parametrize("lock", ["pylock.toml", "hashed.txt", "bundle", "bundle/requirements.txt"])
def test_a_lock_or_a_bundle_installs_what_it_pinned(cli, lock):
    if "bundle" in lock:
        shutil.rmtree("wheels")
    cli("sync", lock, "--device", ZERO, "--target", "new", "--no-index")
    assert installed("new") == LOCKED


@pytest.mark.parametrize("lock", ["pylock.toml", "bundle"])
def test_its_other_device_gets_a_wheel_of_its_own(cli, lock):
    cli("sync", lock, "--device", PI5, "--target", "new", "--no-index")
    assert installed("new") == LOCKED | {"fast": "1.0 five"}


def test_a_lock_keeps_its_pins_when_it_is_written_again(cli):
    cli("lock", "app[x]", *OFFLINE, "--device", ZERO, "--device", PI5)
    cli("sync", "--device", ZERO, "--target", "new", "--no-index")
    assert installed("new") == LOCKED


def test_a_bundle_is_known_as_one_and_can_be_written_again(cli):
    cli("bundle", "app==2.0", *OFFLINE, "--device", ZERO, "-o", "bundle")
    assert [path.name for path in Path("bundle").glob("app-*")] == ["app-2.0-py3-none-any.whl"]


def test_an_environment_is_listed_checked_mended_upgraded_and_emptied(cli):
    here = ["--target", "site", "--device", ZERO]
    listed = cli("list", "--json", *here).json["packages"]
    assert [one["name"] for one in listed] == ["app", "fast", "more", "own"]
    assert [one["name"] for one in listed if one["requested"]] == ["app", "own"]
    cli("check", *here)
    Path("site/fast/__init__.py").unlink()
    cli("check", *here, status=1)
    cli("check", "--fix", *here, *OFFLINE)
    cli("install", "app[x]==2.0", *here, *OFFLINE)
    assert installed("site") == LOCKED | {"app": "2.0", "own": "1.0"}
    cli("uninstall", "app", "fast", "more", "own", *here)
    assert [path for path in Path("site").rglob("*") if path.is_file()] == []


def test_an_interrupted_change_is_undone(cli):
    assert Path("interrupted", WORKSPACE, "journal").exists()
    assert "has been undone" in cli("check", "--target", "interrupted", "--device", ZERO).err
    assert snapshot("interrupted") == snapshot("site")


def test_what_enable_changed_is_restored(cli, monkeypatch):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    cli("disable", "--user")
    left = {path.name: path.read_text() for path in Path("home/.config").glob("*/*")}
    assert left == {"pip.conf": "# mine\n[global]\ntimeout = 9\n"}


@made_by("901914f", "b603e57")
def test_a_history_is_rolled_back_with_its_requests(make_session):
    session = make_session(ZERO, environment=Environment.in_image("image", "/venv", "3.11"))
    assert len(session.history()) == 2
    assert session.why("app").package.asked == "app[x]<3,>1"
    session.rollback()
    assert installed("image") == LOCKED
    assert session.why("app").package.asked == "app[x]==1.0"
    session.rollback()
    assert session.list() == session.history() == ()


@made_by("b603e57")
def test_a_saved_plan_is_carried_out(make_session, tmp_path):
    write("plan.json", Path("plan.json").read_text().replace(MADE_IN, str(tmp_path)))
    make_session(ZERO, target="new").install(read_plan("plan.json"))
    assert installed("new") == LOCKED


@made_by("b603e57")
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="its venv is for Python 3.11")
def test_a_tool_is_listed_upgraded_rolled_back_and_removed(cli, tmp_path):
    venv = tmp_path / "home/.local/share/wheelhook/tools/app"
    command = tmp_path / "home/.local/bin/app"
    # It has moved to another folder, and to the Python that runs the tests.
    command.unlink()
    command.symlink_to(venv / "bin/app")
    for link in venv.glob("bin/python*"):
        link.unlink()
    make_venv(venv)

    def listed():
        (tool,) = cli("tool", "list", "--json").json["tools"]
        return tool["version"], tool["commands"]

    assert listed() == ("2.0", ["app"])
    for version in "2.5", "3.0":
        build_wheel("app", version, scripts=["app"]).save("wheels")
    cli("tool", "upgrade", "app", *OFFLINE)
    assert run(command) == "app 2.5\n" and "more" in installed(venv / "lib")
    for version in "2.0", "1.0":
        cli("tool", "rollback", "app")
        assert listed() == (version, ["app"])
    cli("tool", "uninstall", "app")
    assert not venv.exists() and not command.is_symlink()


def test_a_lock_is_not_stale_because_of_its_layout(cli):
    command = ["lock", "app[x]", *OFFLINE, "--device", ZERO, "--device", PI5]
    before = Path("pylock.toml").read_bytes()
    cli(*command, "--check")
    assert Path("pylock.toml").read_bytes() == before
    assert cli(*command, "--json").json["changed"] is False
