import collections
import functools
import gc
import json
import logging
import os
import sys
from typing import NamedTuple

import pytest
from command_line import run_command
from hypothesis import settings
from support import BIN, make_venv

from wheelhook import Settings
from wheelhook.api import bundle

pytest_plugins = ["wheelhook.testing"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=120
)
settings.load_profile("seeded")
logging.getLogger("werkzeug").setLevel(logging.ERROR)
#: As it was before any test cleaned it, for the few steps that need the real package index.
OUTSIDE = dict(os.environ)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a slow matrix, leave every nth case to the quick run, and mark the rest."""
    places = collections.Counter()
    for item in items:
        if matrix := item.get_closest_marker("matrix"):
            # Each test starts at another case, so that it isn't always pip's that is taken.
            if (places[item.function] + len(item.originalname)) % matrix.kwargs["step"]:
                item.add_marker("rest")
            places[item.function] += 1


def pytest_collection_finish():
    # The collector would walk all the tests and their modules again and again.
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def one_zipapp():
    """Each test has a cache of its own, where each would spend seconds on packing wheelhook."""
    made, make = {}, bundle.zipapp

    def remembered(store, pythons):
        pythons = list(pythons)
        key = frozenset(python.cache_tag for python in pythons)
        return made.get(key) or made.setdefault(key, make(store, pythons))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "zipapp", remembered)
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees this machine's configuration, proxies or venv."""
    for name in list(os.environ):
        if (
            name.upper().startswith(("PIP_", "UV_", "WHEELHOOK_", "XDG_", "VIRTUAL_ENV"))
            or "PROXY" in name.upper()
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "etc"))
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    # The same for a Session that reads no variables.
    unfetching = functools.partial(Settings, python_downloads="never")
    monkeypatch.setattr("wheelhook.formats.settings.Settings", unfetching)
    monkeypatch.setenv("WHEELHOOK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("wheelhook.store.client.back_off", lambda attempt: 0)
    monkeypatch.setattr("wheelhook.store.pages.back_off", lambda attempt: 0)
    monkeypatch.setattr("wheelhook.store.download.back_off", lambda attempt: 0)
    # Otherwise a Session that names no environment would use the venv that runs the tests.
    monkeypatch.setattr("sys.prefix", sys.base_prefix)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def outside():
    return OUTSIDE


@pytest.fixture
def indexes(pypi, piwheels, monkeypatch):
    """Points every wheelhook command, in this process or another, at the two loopback indexes."""
    monkeypatch.setenv("WHEELHOOK_INDEX_URL", pypi.simple)
    monkeypatch.setenv("WHEELHOOK_PIWHEELS_URL", piwheels.url)


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(indexes, capsys):
    """Runs a command in this process, and checks its exit status."""

    def call(*arguments, status=0):
        actual = run_command(*arguments)
        outcome = Outcome(*capsys.readouterr())
        assert actual == status, outcome.out + outcome.err
        return outcome

    return call


@pytest.fixture
def site(tmp_path):
    """Where `make_session` installs."""
    return tmp_path / "site"


@pytest.fixture
def python(tmp_path):
    """The interpreter of a new, empty venv."""
    return make_venv(tmp_path / "venv")


@pytest.fixture
def old_pip():
    """The folder that holds pip 23.0, as bookworm ships."""
    return OUTSIDE.get("OLD_PIP") or pytest.skip("`nox -s tests` provides pip 23.0")


@pytest.fixture
def set_limit(monkeypatch):
    """Lowers one of the limits on untrusted input, so that a small test can reach it."""
    return lambda name, value: monkeypatch.setattr(f"wheelhook.model.limits.{name}", value)
