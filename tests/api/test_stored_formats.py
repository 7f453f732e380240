"""Files as format 1 wrote them. They are never regenerated: every later release must read them."""

import shutil
import zipfile
from pathlib import Path

from support import DATA, ZERO, installed, snapshot

from wheelhook import Environment

STORED = DATA / "format-1"


def test_a_device_file(cli):
    assert cli("device", STORED / "board.json", "--json").json["machine"] == "armv6l"


def test_a_bundle_by_each_of_its_locks(cli):
    for target, lock in ("one", STORED / "bundle"), ("two", STORED / "bundle/requirements.txt"):
        plan = cli("sync", lock, "--device", ZERO, "--target", target, "--no-index", "--json").json
        assert installed(target) == {"app": "1.0", "fast": "1.0"}
        assert plan["apt"] == (["libgomp1"] if target == "one" else [])


def test_an_environment_that_was_interrupted_mid_swap(cli):
    shutil.copytree(STORED / "interrupted", "site")
    assert "has been undone" in cli("check", "--target", "site", "--device", ZERO).err
    before = snapshot("site")
    assert (
        "Nothing to change"
        in cli("sync", STORED / "bundle", "--target", "site", "--device", ZERO).out
    )
    assert snapshot("site") == before


def test_every_verb_on_an_environment_from_the_first_release(cli, pypi):
    shutil.copytree(STORED / "interrupted", "site")
    here = ["--target", "site", "--device", ZERO]
    assert [one["name"] for one in cli("list", "--json", *here).json["packages"]] == ["app", "fast"]
    assert "app needs fast" in cli("why", "fast", *here).out
    assert "Nothing to remove" in cli("uninstall", "--unneeded", *here).out
    pypi.wheel("app", "2.0", requires=["fast"])
    assert "app came from local" in cli("upgrade", *here, status=2).err
    assert "-> 2.0" in cli("list", "--outdated", "--change-source", ":all:", *here).out
    cli("upgrade", "--change-source", ":all:", *here)
    Path("site/fast/__init__.py").write_bytes(b"")
    cli("check", "--fix", "-f", STORED / "bundle", *here)
    assert installed("site") == {"app": "2.0 pypi", "fast": "1.0"}


def test_a_history_and_the_requests_in_it(make_session):
    shutil.copytree(DATA / "history-1", "image")
    session = make_session(ZERO, environment=Environment.in_image("image", "/venv", "3.11"))
    assert session.why("app").package.asked == "app<3,>1"
    session.rollback()
    assert installed("image") == {"app": "1.0 piwheels"}
    assert session.why("app").package.asked == "app==1.0"
    session.rollback()
    assert session.list() == session.history() == ()


def test_a_bundles_bytecode(cli):
    shutil.copytree(DATA / "bytecode-1/bundle", "bundle")
    archive = Path("bundle/bytecode/app-1.0-py3-none-any.cpython-311.zip")
    module = "app/__pycache__/__init__.cpython-311.pyc"
    cli("sync", "bundle", "--device", ZERO, "--target", "site")
    assert (
        Path("site", module).read_bytes() == zipfile.Path(archive, f"purelib/{module}").read_bytes()
    )
    # Compiling gives the same bytes, so only a refusal shows that the archive is what is read.
    archive.write_bytes(b"damaged")
    cli("sync", "bundle", "--device", ZERO, "--target", "other", "--no-cache", status=4)
