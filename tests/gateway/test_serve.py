import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from support import BIN, PI4, PI5, V6, V7, ZERO, downloads, elf, run, snapshot, write
from werkzeug import Response

from wheelhook.gateway.server import Server, listen

JSON = {"Accept": "application/vnd.pypi.simple.v1+json"}


@pytest.fixture
def server(indexes):
    """Its address. At the end it must stop cleanly, having logged no traceback."""
    with (
        open("log", "w") as log,
        subprocess.Popen(
            ["wheelhook", "serve", "--port", "0"], stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert "Traceback" not in Path("log").read_text()


def files(server, device, name="lib"):
    page = requests.get(f"{server}/{device}/simple/{name}/", headers=JSON)
    return [{**file, "url": urljoin(page.url, file["url"])} for file in page.json()["files"]]


def test_each_device_gets_its_accepted_files_best_first_with_what_piwheels_lacks(
    server, pypi, piwheels
):
    v6, v7, pure = piwheels.wheel("lib", tag=V6), piwheels.wheel("lib", tag=V7), pypi.wheel("lib")
    pypi.sdist("lib")
    piwheels.wheel("lib", "2.0", V6, files={"lib/_native.abi3.so": elf("v7-neon")})
    piwheels.wheel("lib", "3.0", V7)
    piwheels.release("lib", "3.0", yanked=True)
    assert [file["filename"] for file in files(server, PI5)] == [pure.filename]
    newest, _, *rest = files(server, PI4)
    assert newest["yanked"] and [file["filename"] for file in rest] == [
        v7.filename,
        v6.filename,
        pure.filename,
    ]
    assert (rest[0]["size"], rest[0]["upload-time"]) == (len(v7.data), "2024-01-01T00:00:00Z")
    assert (
        requests.get(rest[0]["url"]).content,
        requests.get(rest[0]["url"] + ".metadata").content,
    ) == (
        v7.data,
        v7.metadata,
    )
    assert [file["filename"] for file in files(server, ZERO)] == [v6.filename, pure.filename]
    assert f"GET /{PI4}/simple/lib/ 200" in Path("log").read_text()


def test_a_failure_is_served_and_logged_with_flags(request, monkeypatch):
    monkeypatch.setenv("WHEELHOOK_OFFLINE", "1")
    page = requests.get(f"{request.getfixturevalue('server')}/simple/lib/")
    assert page.status_code == 502 and "--offline is set" in page.text
    assert "--offline is set" in Path("log").read_text()


def test_routes_and_negotiation(server, pypi):
    wheel = pypi.wheel("My.Lib")
    statuses = {
        "health": 200,
        "simple": 200,
        "simple/My.Lib": 200,
        "simple/absent/": 404,
        "pi9:nope/simple/my-lib/": 404,
        "log/simple/my-lib/": 404,
    }
    assert {path: requests.get(f"{server}/{path}").status_code for path in statuses} == statuses
    assert (
        requests.get(f"{server}/simple/my-lib/", headers={"Accept": "image/png"}).status_code == 406
    )
    assert (
        f'#sha256={wheel.sha256}"'
        in requests.get(f"{server}/simple/my-lib/", headers={"Accept": "text/html"}).text
    )


def test_only_listed_files_are_served_and_only_verified(server, pypi):
    old, _ = pypi.wheel("lib"), pypi.wheel("lib", "2.0")
    sdist = pypi.sdist("lib")
    assert requests.get(f"{server}/files/lib/{sdist.sha256}/{sdist.filename}").status_code == 404
    pypi.serve_instead(old, b"PK altered")
    for suffix in "", ".metadata":
        answer = requests.get(files(server, PI4)[1]["url"] + suffix)
        assert answer.status_code == 502 and old.sha256 in answer.text and "PK" not in answer.text


def test_a_failing_piwheels_is_a_502_but_only_a_warning_for_64_bits(server, pypi, piwheels):
    pypi.wheel("lib")
    piwheels.intercept = lambda request: Response(status=403)
    answer = requests.get(f"{server}/{PI4}/simple/lib/")
    assert answer.status_code == 502 and "HTTP 403" in answer.text
    assert len(files(server, PI5)) == 1 and "going on without piwheels" in Path("log").read_text()


def test_a_browser_sees_each_verdict_as_text(server, piwheels):
    rejected = piwheels.wheel("lib", tag=V7)
    piwheels.release("lib", "2.0", skip_reason="<script>alert(1)</script>")
    page = requests.get(
        f"{server}/{ZERO}/simple/lib/", headers={"Accept": "text/html,application/xhtml+xml"}
    ).text
    assert (
        rejected.filename in page and "built for linux_armv7l" in page and "&lt;script&gt;" in page
    )
    assert "<script" not in page and "<a " not in page


def test_many_clients_cause_one_download(server, piwheels):
    wheel = piwheels.wheel("lib")
    with ThreadPoolExecutor(12) as pool:
        bodies = set(
            pool.map(
                lambda device: requests.get(files(server, device)[0]["url"]).content,
                [ZERO, PI4] * 6,
            )
        )
    assert (bodies, downloads(piwheels)) == ({wheel.data}, [wheel.filename])


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("scope", [[], ["--user"]], ids=["venv", "user"])
@pytest.mark.parametrize("installer", ["pip", "pip 23.0", "uv"])
def test_enable_points_plain_installers_at_the_server(
    cli, server, request, pypi, piwheels, python, monkeypatch, installer, scope
):
    pypi.wheel("lib")
    piwheels.wheel("lib", "2.0")
    piwheels.release("lib", "2.0", skip_reason="deleted")
    write("etc/pip/pip.conf", f"[global]\nextra-index-url = {piwheels.simple}\n")
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    cli("enable", server, *scope)
    monkeypatch.delenv("PIP_CONFIG_FILE")
    if installer == "pip 23.0":
        run(python, "-m", "pip", "install", "lib", PYTHONPATH=request.getfixturevalue("old_pip"))
    else:
        run(
            *([BIN / "pip", "--python", python] if installer == "pip" else ["uv", "pip"]),
            "install",
            "lib",
        )
    assert run(python, "-c", "import lib; print(lib.MARKER)") == "pypi\n"


def test_disable_restores_byte_for_byte_and_keeps_later_edits(cli, python):
    write("venv/pip.conf", "\ufeff; mine\r\n[global]\r\nTimeout=3\r\n").chmod(0o600)
    before = snapshot("venv")
    cli("enable", "--python", python)
    cli("enable", "http://fleet.example:8314", "--device", ZERO, "--python", python)
    assert f"http://fleet.example:8314/{ZERO}/simple/" in Path("uv.toml").read_text()
    cli("disable", "--python", python)
    assert snapshot("venv") == before and not list(Path().glob("*uv.toml*"))
    cli("enable", "--python", python)
    write("venv/pip.conf", "edited")
    assert "pip.conf.edited" in cli("disable", "--python", python).out
    assert Path("venv/pip.conf.edited").read_text() == "edited"


@pytest.mark.parametrize("internals", ["present", "gone"])
def test_a_server_stops_with_or_without_waitresss_internals(monkeypatch, internals):
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with Server(lambda: Response("up"), listener):
            assert requests.get(url, timeout=30).text == "up"
            if internals == "gone":
                monkeypatch.delattr("waitress.trigger._triggerbase.pull_trigger")
        with pytest.raises(requests.ConnectionError):
            requests.get(url, timeout=30)


def test_a_busy_port_is_a_clear_error(cli, server):
    assert "can't listen" in cli("serve", "--port", server.rpartition(":")[2], status=2).err


def test_an_enabled_configuration_is_not_wheelhooks_own_upstream(
    cli, make_index, pypi, monkeypatch
):
    private, server = make_index("private"), make_index("server")
    private.wheel("secret")
    write("home/.config/pip/pip.conf", f"[global]\nextra-index-url = {private.simple}\n")
    cli("enable", server.url, "--user")
    monkeypatch.setattr(
        "wheelhook.formats.pip_config._files", lambda venv: [Path("home/.config/pip/pip.conf")]
    )
    assert cli("explain", "secret", "--json").json["chosen"] and server.requests == []
