"""The example with a private index and an allow-list, installed as a company would."""

import shutil
from pathlib import Path

import pytest
from support import ROOT, attempt, demand_login, install_plugin, installed, snapshot, write

TOKEN = "t0k3n-of-ours"
INSTALLERS = [["install"], ["pip", "install"], ["uv", "pip", "install"]]


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    with pytest.MonkeyPatch.context() as patch:
        install_plugin(ROOT / "examples/company-index", patch, folder)
    return folder


@pytest.fixture
def private(indexes, make_index, pypi, plugin, python, monkeypatch):
    """The company's index, whose `app` needs a public `lib` and has a namesake on PyPI."""
    index = make_index("private")
    demand_login(index, f"Bearer {TOKEN}")
    index.wheel("app", requires=["lib"])
    pypi.wheel("app", "9.0")
    pypi.wheel("lib")
    pypi.wheel("stranger")
    configure(index, "lib")
    monkeypatch.setenv("PYTHONPATH", str(plugin))
    monkeypatch.setenv("COMPANY_INDEX_TOKEN", TOKEN)
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    monkeypatch.setenv("PIP_PYTHON", str(python))
    yield index
    assert TOKEN not in repr(snapshot("."))
    assert not any(request.authorization for request in pypi.requests)


def configure(index, *allowed):
    table = f'[plugin.company-index]\nurl = "{index.simple}"\nallow = {list(allowed)}'
    write("wheelhook.toml", f'require-plugin = ["company-index"]\n{table}')


def wheelhook(*arguments, status=0, **variables):
    done = attempt("wheelhook", *arguments, WHEELHOOK_VERBOSE=1, **variables)
    said = done.stdout + done.stderr
    assert done.returncode == status and TOKEN not in said, said
    return said


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("installer", INSTALLERS, ids=" ".join)
def test_it_holds_for_every_installer(private, installer):
    assert "allow-list" in wheelhook(*installer, "stranger", status=1)
    wheelhook(*installer, "app")
    assert installed("venv") == {"app": "1.0 private", "lib": "1.0 pypi"}


def test_an_upgrade_stops_short_of_a_version_that_needs_a_stranger(private):
    wheelhook("install", "app")
    private.wheel("app", "2.0", requires=["lib"])
    private.wheel("app", "3.0", requires=["stranger"])
    wheelhook("upgrade")
    assert installed("venv") == {"app": "2.0 private", "lib": "1.0 pypi"}


@pytest.mark.rest
def test_a_sync_logs_in_and_holds_an_older_lock_to_todays_list(private):
    wheelhook("lock", "app", "-o", "pylock.toml")
    configure(private)
    assert "allow-list" in wheelhook("sync", "pylock.toml", status=1)
    configure(private, "lib")
    shutil.rmtree("cache")
    assert "HTTP 401" in wheelhook("sync", "pylock.toml", status=3, COMPANY_INDEX_TOKEN="")
    assert installed("venv") == {}
    wheelhook("sync", "pylock.toml")
    assert installed("venv") == {"app": "1.0 private", "lib": "1.0 pypi"}


@pytest.mark.rest
def test_a_lock_of_uvs_can_be_synced(private):
    write("pyproject.toml", '[project]\nname = "mine"\nversion = "1"\ndependencies = ["app"]')
    wheelhook("uv", "lock")
    wheelhook("sync", "uv.lock")
    assert installed("venv") == {"app": "1.0 private", "lib": "1.0 pypi"}


def test_our_own_source_is_built_and_kept_and_a_strangers_never_runs(private, pypi):
    private.sdist("driver")
    pypi.sdist("other", before=f"open({str(Path('ran').absolute())!r}, 'w')")
    wheelhook("install", "driver", "--build", "driver")
    wheelhook("install", "driver", "--offline")
    assert "allow-list" in wheelhook("install", "other", "--build", "other", status=1)
    assert installed("venv") == {"driver": "1.0 built"} and not Path("ran").exists()


def test_nothing_installs_when_it_is_required_and_absent(private, pypi):
    wheelhook("install", "lib")
    pypi.wheel("lib", "2.0")
    wheelhook("lock", "lib", "-o", "pylock.toml")
    commands = [[*installer, "app"] for installer in INSTALLERS]
    for command in *commands, ["upgrade"], ["sync", "pylock.toml"]:
        assert "company-index is required" in wheelhook(*command, status=2, PYTHONPATH="")
    assert installed("venv") == {"lib": "1.0 pypi"}


def test_another_index_of_the_same_host_is_not_trusted(private):
    wheel = private.wheel("stranger")
    private.archive(wheel)
    url = f"{private.url}/archive/stranger/{wheel.filename}"
    assert "allow-list" in wheelhook("install", f"stranger @ {url}", status=1)
