"""What a plan weighs, and answering without downloading its largest wheels."""

import random
import tomllib
import zipfile
from io import BytesIO
from pathlib import Path

import pytest
from support import MANY_64, PI5, installed
from werkzeug import Response

from wheelhook import read_plan

BOARD = "--device", PI5
WEIGHTS = random.Random(0).randbytes(2_000_000)


@pytest.fixture
def large(pypi, set_limit):
    """A wheel that is over the limit. The index sends ranges of it, and counts the bytes."""
    set_limit("INSPECTED_BYTES", 1_000_000)
    pypi.wheel("app", requires=["large"], files={"app/__init__.py": "import large_core"})
    pypi.wheel("lib")
    members = {"large_core/__init__.py": "", "large_core/weights.bin": WEIGHTS}
    built = pypi.wheel("large", tag=MANY_64, requires=["lib"], files=members)
    pypi.sent = 0

    def answer(request):
        if request.path.endswith(built.filename):
            response = Response(built.data).make_conditional(request, True, len(built.data))
            pypi.sent += response.content_length
            return response
        return None

    pypi.intercept = answer
    return built


def test_a_dry_run_leaves_a_large_wheel_on_its_server_and_says_so(cli, pypi, large):
    said = cli("install", "app", "--dry-run", "--json", "-t", "site", *BOARD)
    assert pypi.sent < 500_000
    assert [warning["rule"] for warning in said.json["warnings"]] == ["not-inspected"]
    assert "large 1.0: its 2.0 MB were not downloaded or inspected" in said.err
    _, planned, _ = said.json["packages"]
    unpacked = sum(member.file_size for member in zipfile.ZipFile(BytesIO(large.data)).infolist())
    assert (planned["size"], planned["installed_size"]) == (len(large.data), unpacked)
    assert said.json["size"] == sum(package["size"] for package in said.json["packages"])
    Path("plan.json").write_text(said.out)
    assert read_plan("plan.json").size == said.json["size"]

    done = cli("install", "app", "-t", "site", *BOARD)
    assert "Size: 2.0 MB as downloads, 2.0 MB installed" in done.out and "inspected" not in done.err
    assert Path("site/large_core/weights.bin").read_bytes() == WEIGHTS


def test_a_lock_takes_the_indexs_hash_and_the_install_verifies_it(cli, pypi, large):
    assert "2.0 MB as downloads" in cli("lock", "app", *BOARD).out
    assert pypi.sent < 500_000
    _, locked, _ = tomllib.loads(Path("pylock.toml").read_text())["packages"]
    assert locked["wheels"][0]["hashes"] == {"sha256": large.sha256}
    pypi.intercept = lambda request: None
    pypi.serve_instead(large, large.data.replace(WEIGHTS[:64], bytes(64)))
    cli("sync", "-t", "site", *BOARD, status=4)
    assert not installed("site")


def test_a_bundle_has_the_whole_wheel(cli, large):
    assert "inspected" not in cli("bundle", "app", "--no-compile", *BOARD).err
    assert Path("bundle", large.filename).read_bytes() == large.data


def test_it_is_downloaded_if_the_server_sends_no_ranges(cli, pypi, large):
    pypi.intercept = lambda request: request.path.endswith(large.filename) and Response(large.data)
    said = cli("install", "app", "--dry-run", "-t", "site", *BOARD)
    assert "+ large 1.0" in said.out and "inspected" not in said.err


def test_explain_shows_the_dependencies_and_their_size(cli, pypi, large):
    said = cli("explain", "app", *BOARD).out
    assert "2.0 MB; for app" in said and "for large" in said and "Size: 2.0 MB" in said
    listed = cli("explain", "app", "--json", *BOARD).json["dependencies"]
    assert [package["name"] for package in listed] == ["large", "lib"] and pypi.sent < 500_000
