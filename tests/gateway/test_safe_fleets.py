"""`serve` and `enable` hand out no stranger's package, no stale one and nobody's login."""

import contextlib
import itertools
import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from support import PI4, ZERO, attempt, demand_login, installed, run, write

from wheelhook import Session
from wheelhook.testing import build_wheel

pytestmark = pytest.mark.usefixtures("indexes")
JSON = {"Accept": "application/vnd.pypi.simple.v1+json"}
INSTALLERS = pytest.mark.parametrize("installer", ["pip", "uv"])


@contextlib.contextmanager
def serving(*options):
    """The server's address, and its secret."""
    command = ["wheelhook", "serve", "--port", "0", "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines = itertools.takewhile(lambda line: line != "}\n", server.stdout)
            printed = json.loads("".join(lines) + "}")
            yield printed["url"], printed["secret"]
        finally:
            server.terminate()


@pytest.fixture
def private(make_index, pypi):
    """An index that has secret 1.0. A stranger has published a secret 9.0."""
    index = make_index("private")
    index.wheel("secret")
    pypi.wheel("secret", "9.0")
    pypi.wheel("lib")
    return index


@pytest.fixture
def plain(python, monkeypatch):
    """Installs with pip or uv alone, as they are configured for the `python` venv."""
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    monkeypatch.delenv("PIP_CONFIG_FILE")
    programs = {"pip": ["pip", "--python", python, "--no-input"], "uv": ["uv", "pip"]}
    return lambda installer, *words: attempt(*programs[installer], "install", *words)


@pytest.mark.parametrize("login", ["in the address", "netrc"])
def test_what_needs_a_login_needs_the_secret_even_from_the_cache(private, login):
    demand_login(private, "Basic bWU6cHc=")
    address = private.simple
    if login == "netrc":  # which is sent to the public index on that host too
        write("home/.netrc", "machine 127.0.0.1 login me password pw\n")
    else:
        address = address.replace("//", "//me:pw@")
    with serving("--extra-index-url", address) as (url, secret):
        page = requests.get(f"{url}/simple/secret/", headers=JSON, auth=("wheelhook", secret))
        file = urljoin(page.url, page.json()["files"][0]["url"])
        assert "private" in requests.get(file, auth=("wheelhook", secret)).headers["Cache-Control"]
        for place in page.url, file, f"{file}.metadata", f"{url}/{PI4}/simple/secret/":
            assert requests.get(place).status_code == 401
            assert requests.get(place, auth=("wheelhook", "wrong")).status_code == 401
        assert requests.get(f"{url}/simple/lib/").ok
    with serving("--extra-index-url", address, "--offline") as (url, same_secret):
        assert requests.get(f"{url}/simple/secret/").status_code == 401
        assert requests.get(f"{url}/simple/secret/", auth=("wheelhook", secret)).ok
    assert same_secret == secret


@pytest.mark.matrix(step=2)
@INSTALLERS
def test_enable_gives_a_board_the_secret_and_no_other_user(cli, private, plain, installer):
    demand_login(private, "Basic bWU6cHc=")
    with serving("--extra-index-url", private.simple.replace("//", "//me:pw@")) as (url, secret):
        cli("enable", url)
        assert plain(installer, "secret").returncode and installed("venv") == {}
        assert secret not in cli("enable", url, "--secret", secret).out
        plain(installer, "secret", "lib")
    assert installed("venv") == {"secret": "1.0 private", "lib": "1.0 pypi"}
    files = [
        path for path in Path().rglob("*") if "pip.conf" in path.name or "uv.toml" in path.name
    ]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


@pytest.mark.matrix(step=2)
@INSTALLERS
def test_an_enabled_server_does_not_outbid_a_named_index(cli, private, piwheels, plain, installer):
    write("etc/pip/pip.conf", f"[global]\nextra-index-url = {piwheels.simple}\n")
    with serving() as (url, _):
        cli("enable", url)
        plain(installer, "-i", private.simple, "secret")
    assert installed("venv") == {"secret": "1.0 private"}


@pytest.mark.parametrize("option", ["index-url", "extra-index-url"])
@pytest.mark.usefixtures("plain")
def test_enable_replaces_a_private_index_only_with_a_server_that_asks_it(cli, private, option):
    own = f"[global]\n{option} = {private.simple}\n"
    with serving() as (without, _), serving("--extra-index-url", private.simple) as (url, _):
        write("venv/pip.conf", own)
        assert f"--extra-index-url {private.url}" in cli("enable", without, status=2).err
        assert Path("venv/pip.conf").read_text() == own
        cli("enable", url)


@pytest.mark.parametrize("path", ["", "/simple/"])
def test_enable_points_at_this_machines_index_not_the_servers(cli, pypi, plain, path):
    pypi.wheel("lib", tag=f"py3-none-linux_{os.uname().machine}")
    with serving("--device", ZERO) as (url, _):
        cli("enable", url + path)
        plain("uv", "lib")
    assert installed("venv") == {"lib": "1.0 pypi"}


def test_a_board_with_another_python_gets_that_pythons_wheels(cli, pypi, plain):
    wheel = pypi.wheel("lib", tag="cp313-cp313-linux_armv6l")
    write("board.json", json.dumps(Session(ZERO, python_version="3.13").device.to_json()))
    with serving() as (url, _):
        assert f"{url}/{ZERO}@3.13/simple/" in cli("enable", url, "--device", "board.json").out
        assert wheel.filename in requests.get(f"{url}/{ZERO}@3.13/simple/lib/").text


def test_each_disable_keeps_its_own_copy_of_the_edits(cli, python):
    for edit in "; first", "; second":
        cli("enable", "--python", python)
        write("venv/pip.conf", edit)
        cli("disable", "--python", python)
    kept = sorted(Path("venv").glob("pip.conf.edited*"))
    assert [path.read_text() for path in kept] == ["; first", "; second"]


@pytest.mark.matrix(step=2)
@INSTALLERS
def test_a_board_gets_a_stale_version_only_by_pinning_it(pypi, plain, installer):
    for name in "pins", "sound":
        pypi.wheel(name, "0.1")
        pypi.release(name, "0.1", released="2020-01-01 00:00:00")
    pypi.sdist("pins", "2.0")
    pypi.wheel("sound", "2.0")
    with serving() as (url, _):
        assert plain(installer, "-i", f"{url}/simple/", "pins").returncode
        assert "a newer pins needs a build of pins" in requests.get(f"{url}/simple/pins/").text
        plain(installer, "-i", f"{url}/simple/", "pins==0.1", "sound<2")
    assert installed("venv") == {"pins": "0.1 pypi", "sound": "0.1 pypi"}


@pytest.mark.matrix(step=3)
@pytest.mark.parametrize("pip", ["pip", "python -m pip", "uv pip", "python -m uv pip"])
def test_run_does_not_outbid_the_index_that_a_script_names(private, piwheels, site, pip):
    write("uv.toml", f'[[index]]\nurl = "{piwheels.simple}"\n')
    script = f"{pip} install --target {site} -i {private.simple} secret"
    run("wheelhook", "run", "--", "sh", "-c", script)
    assert installed(site) == {"secret": "1.0 private"}


@pytest.mark.matrix(step=3)
@pytest.mark.parametrize(
    "script",
    [
        "pip install --target ../site --extra-index-url $0 secret",
        "PIP_INDEX_URL=$0 pip install --target ../site secret",
        "UV_DEFAULT_INDEX=$0 uv pip install --target ../site secret",
        'echo "-i $0" > r.txt; uv pip install --target ../site -r r.txt secret',
        """echo "index-url = '$0'" > uv.toml; uv pip install --target ../site secret""",
    ],
)
def test_run_follows_a_scripts_index_however_it_is_named(private, site, script):
    run("wheelhook", "run", "--", "sh", "-c", f"mkdir sub; cd sub; {script}", private.simple)
    assert installed(site) == {"secret": "1.0 private"}


def test_the_settings_of_run_hold_in_whichever_folder_the_script_goes_to(site):
    build_wheel("lib", marker="folder").save("my wheels #1")
    script = f"cd /; uv pip install --target {site} lib"
    done = attempt("wheelhook", "run", "-f", "my wheels #1", "--", "sh", "-c", script)
    assert installed(site) == {"lib": "1.0 folder"} and "warning" not in done.stderr
