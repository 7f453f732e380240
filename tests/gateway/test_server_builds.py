"""`serve --build`. A plugin stands this machine in for a root; tests/real has the true one."""

import contextlib
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from support import PI4, PI5, attempt, demand_login, write

from wheelhook import Session
from wheelhook.devices.machine import ThisMachine
from wheelhook.gateway import app, build_queue, server
from wheelhook.gateway.server import Server, fleet_gateway, listen
from wheelhook.toolkit import System, hookimpl

pytestmark = pytest.mark.usefixtures("indexes")
JSON = {"Accept": "application/vnd.pypi.simple.v1+json"}
BROWSER = {"User-Agent": "Mozilla/5.0"}
SECRET = ("board", "s3cret")
WHEEL, SDIST = "lib-1.0-py3-none-any.whl", "lib-1.0.tar.gz"


class Roots:
    def __init__(self, obstacle=None):
        self.obstacle = obstacle

    @hookimpl
    def wheelhook_system(self, device):
        system = System(device)
        system.why_no_root = lambda: self.obstacle
        system.root = lambda store, reporter: ThisMachine(Path(sys.executable), store)
        return system


@contextlib.contextmanager
def serving(*plugins, device=PI5, build=":all:", **settings):
    """The address of the device's index."""
    builds = build_queue.BuildQueue(print)
    with (
        Session(plugins=plugins or [Roots()], build=build, **settings) as session,
        listen("127.0.0.1", 0) as listener,
        Server(lambda: fleet_gateway(session, print, SECRET[1], builds), listener),
        contextlib.closing(builds),
    ):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{device}/simple"


def counted(then="pass"):
    """A build's first line, which `runs` counts."""
    return f"open({os.path.abspath('runs')!r}, 'a').write('.'); {then}"


def held():
    """One that also waits for the file `go`."""
    is_free = f"lambda: os.path.exists({os.path.abspath('go')!r})"
    return counted(f"import os, time; [time.sleep(0.02) for _ in iter({is_free}, True)]")


def runs():
    return len(Path("runs").read_text()) if Path("runs").exists() else 0


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def files(index, name="lib", **options):
    page = requests.get(f"{index}/{name}/", headers=JSON, timeout=60, **options)
    return {file["filename"]: urljoin(page.url, file["url"]) for file in page.json()["files"]}


def install(installer, index, *words):
    command = ["pip"] if installer == "pip" else ["uv", "pip", "--no-cache"]
    python = [] if installer == "pip" else ["--python", sys.executable]
    return attempt(*command, "install", *python, "--target", "out", "-i", index, *words)


def test_many_boards_share_one_build_and_hold_nobody_up(pypi):
    pypi.sdist("lib", before=held())
    other = pypi.wheel("other")
    with serving() as index, ThreadPoolExecutor(12) as pool:
        names = [index, index.replace(PI5, f"{PI5}@3.11")] * 6
        waiting = [pool.submit(files, name) for name in names]
        until(runs)
        assert requests.get(files(index, "other")[other.filename]).content == other.data
        assert "is being built" in requests.get(f"{index}/lib/", headers=BROWSER).text
        assert not any(one.done() for one in waiting)
        write("go", "")
        assert {name for one in waiting for name in one.result()} == {WHEEL}
        assert requests.get(files(index)[WHEEL]).ok
    assert runs() == 1


@pytest.mark.rest
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_plain_installer_waits_longer_than_its_timeout(pypi, monkeypatch, installer):
    monkeypatch.setattr(app, "HEARTBEAT_SECONDS", 0.1)
    for name in "PIP_TIMEOUT", "UV_HTTP_TIMEOUT":
        monkeypatch.setenv(name, "2")
    for name in "PIP_RETRIES", "UV_HTTP_RETRIES":
        monkeypatch.setenv(name, "0")
    pypi.sdist("lib", before="import time; time.sleep(4)")
    with serving() as index:
        done = install(installer, index, "--only-binary", ":all:", "lib")
    assert done.returncode == 0, done.stderr
    assert "built" in Path("out/lib/__init__.py").read_text()


def test_earlier_builds_are_listed_only_where_building_is_allowed(pypi):
    pypi.sdist("lib", before=counted())
    pypi.wheel("lib", "2.0")
    Session(PI5, target="site", plugins=[Roots()], build="lib").resolve(["lib==1.0"])
    with serving() as index:
        assert requests.get(files(index)[WHEEL]).ok
    for build in (), "other":
        with serving(build=build) as index:
            assert list(files(index)) == ["lib-2.0-py3-none-any.whl"]
    assert runs() == 1


def test_a_wheel_that_was_pruned_is_built_again(pypi, monkeypatch):
    monkeypatch.setattr(server, "_FLEET_RULES", server._FLEET_RULES._replace(seconds=0))
    pypi.sdist("lib", before=counted())
    with serving() as index:
        assert list(files(index)) == [WHEEL]
        shutil.rmtree("cache/v1/files")
        assert requests.get(files(index)[WHEEL]).ok
    assert runs() == 2


def test_nothing_is_built_for_a_browser_or_beside_a_wheel(pypi):
    pypi.sdist("lib", before=counted())
    pypi.sdist("both", before=counted())
    wheel = pypi.wheel("both")
    with serving() as index:
        assert "being built" not in requests.get(f"{index}/lib/", headers=BROWSER).text
        assert list(files(index, "both")) == [wheel.filename]
    assert runs() == 0


@pytest.mark.rest
def test_a_pinned_older_version_is_built_for_the_next_run(pypi):
    pypi.sdist("lib")
    pypi.wheel("lib", "2.0")
    with serving() as index:
        assert "the server is building lib 1.0" in install("pip", index, "lib==1.0").stderr
        until(lambda: WHEEL in files(index))
        assert install("pip", index, "lib==1.0").returncode == 0


def test_a_failure_is_remembered_and_its_log_is_shown_as_text_without_secrets(pypi, monkeypatch):
    write("wheelhook.toml", '[recipe.lib]\nvariables = { LICENCE = "hunter2hunter2" }\n')
    said = "'first <a href=x.whl>', os.environ['LICENCE'], 'http://me:pw@host/', '\\nmore' * 20"
    pypi.sdist("lib", before=counted(f"import os; print({said}); os.sys.exit('no luck')"))
    with serving() as index:
        refusal = requests.get(files(index)[SDIST])
        assert refusal.status_code == 410 and "could not build lib 1.0" in refusal.reason
        page = requests.get(f"{index}/lib/").text
        assert "first &lt;a href=x.whl&gt; **** http://****@host/" in page and "no luck" in page
        assert "hunter2" not in page + refusal.text
        assert runs() == 1
        later = time.monotonic() + build_queue.RETRY_SECONDS
        with monkeypatch.context() as patch:
            patch.setattr(build_queue, "time", Clock(later))
            files(index)
        assert runs() == 2


class Clock:
    def __init__(self, now):
        self.monotonic, self.time = lambda: now, time.time


@pytest.mark.rest
@pytest.mark.parametrize("options", [[], ["--only-binary", ":all:"], ["--prefer-binary"]])
def test_a_failed_build_does_not_leave_pip_with_a_stale_wheel(pypi, options):
    pypi.wheel("lib", "0.1")
    pypi.release("lib", "0.1", released="2019-01-01 00:00:00")
    pypi.sdist("lib", before="raise SystemExit('no luck')")
    with serving() as index:
        done = install("pip", index, *options, "lib")
    assert done.returncode and not Path("out/lib").exists()
    assert ("yanked" if ":all:" in options else "could not build lib 1.0") in done.stderr


@pytest.mark.parametrize("device", [PI4, "this-machine"])
def test_with_no_root_nothing_is_run(pypi, device):
    class Builder:
        @hookimpl
        def wheelhook_build(self):
            write("runs", ".")

    pypi.sdist("lib", before=counted())
    with serving(Roots("there is no qemu"), Builder(), device=device) as index:
        assert "only in a root, but there is no qemu" in requests.get(files(index)[SDIST]).reason
    assert runs() == 0


def test_a_build_is_given_nothing_by_its_address(pypi):
    tool = pypi.sdist("tool", before=counted())
    Path(tool.filename).write_bytes(tool.data)
    pypi.sdist("lib", build_requires=[f"tool @ {Path(tool.filename).absolute().as_uri()}"])
    with serving() as index:
        assert "tool is required by its address" in requests.get(files(index)[SDIST]).reason
    assert runs() == 0


def test_what_is_built_from_private_source_needs_the_secret(pypi, make_index):
    private = make_index("private")
    private.sdist("lib", before=counted(), build_requires=["tool"])
    private.wheel("tool")
    pypi.sdist("nosy", before=counted(), build_requires=["tool"])
    demand_login(private, "Basic bWU6cHc=")
    for earlier_runs in 0, 1:
        with serving(extra_index_url=private.simple.replace("//", "//me:pw@")) as index:
            assert requests.get(f"{index}/lib/").status_code == 401 and runs() == earlier_runs
            wheel = files(index, auth=SECRET)[WHEEL]
            assert requests.get(wheel, auth=SECRET).ok
            for address in f"{index}/lib/", wheel, f"{wheel}.metadata":
                assert requests.get(address).status_code == 401
            assert "needs a private package" in requests.get(f"{index}/nosy/").text
    assert runs() == 1


def test_the_queue_and_those_who_wait_are_bounded(pypi, monkeypatch):
    monkeypatch.setattr(build_queue, "MOST_PENDING", 1)
    monkeypatch.setattr(server, "_SHARE_THAT_MAY_WAIT", 0)
    pypi.sdist("lib", before=held())
    pypi.sdist("other", before=counted())
    with serving() as index:
        assert "is building lib 1.0" in requests.get(files(index)[SDIST]).reason
        assert "too many builds" in requests.get(files(index, "other")["other-1.0.tar.gz"]).reason
        until(runs)
    assert runs() == 1


def test_a_build_that_hangs_is_stopped_and_old_failures_are_forgotten(pypi, monkeypatch):
    monkeypatch.setattr(build_queue, "MOST_BUILD_SECONDS", 1)
    monkeypatch.setattr(build_queue, "MOST_FAILURES", 1)
    pypi.sdist("lib", before=held())
    pypi.sdist("other", before="raise SystemExit('no luck')")
    with serving() as index:
        assert "it was stopped" in requests.get(f"{index}/lib/").text
        assert "Building other 1.0" in requests.get(f"{index}/other/").text
        assert "failed" not in requests.get(f"{index}/lib/", headers=BROWSER).text


def test_with_no_binary_the_board_gets_the_source(pypi):
    sdist = pypi.sdist("lib", before=counted())
    with serving(no_binary="lib") as index:
        assert requests.get(files(index)[SDIST]).content == sdist.data
    assert runs() == 0
