"""`serve` with slow upstreams, broken logs and small limits."""

import contextlib
import os
import random
import re
import resource
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from support import PI4

from wheelhook.store import cache as tally

pytestmark = pytest.mark.usefixtures("indexes")
JSON = {"Accept": "application/vnd.pypi.simple.v1+json"}


@contextlib.contextmanager
def serving(**options):
    command = ["wheelhook", "serve", "--port", "0"]
    options = {"stderr": subprocess.DEVNULL, **options}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0], process
        finally:
            process.terminate()
        assert process.wait(60) == 0


def address_of(server, name):
    page = requests.get(f"{server}/simple/{name}/", headers=JSON, timeout=120)
    return urljoin(page.url, page.json()["files"][0]["url"])


def fetch(server, name):
    return requests.get(address_of(server, name), timeout=120).content


def test_clients_that_wait_for_upstream_hold_nobody_else_up(pypi):
    cached, slow = pypi.wheel("cached"), pypi.wheel("slow")
    asked, may_answer = threading.Event(), threading.Event()

    def stall(request):
        asked.set()
        may_answer.wait()

    with serving() as (server, _), ThreadPoolExecutor(40) as pool:
        address = address_of(server, "cached")
        pypi.intercept = stall
        waiting = [pool.submit(fetch, server, "slow") for _ in range(40)]
        try:
            asked.wait()
            for _ in range(40):
                assert requests.get(f"{server}/health", timeout=60).ok
            assert requests.get(address, timeout=60).content == cached.data
        finally:
            may_answer.set()
        assert {one.result() for one in waiting} == {slow.data}


@pytest.mark.parametrize("log", ["closed", "full disk", "no reader", "full pipe"])
def test_a_broken_log_fails_no_request(pypi, log):
    wheel = pypi.wheel("lib")
    with open("/dev/full", "w") as full:
        options = {
            "closed": {"preexec_fn": lambda: os.close(2)},
            "full disk": {"stderr": full},
        }.get(log, {"stderr": subprocess.PIPE})
        with serving(**options) as (server, process):
            if log == "no reader":
                process.stderr.close()
            for _ in range(8):
                assert requests.get(f"{server}/{'x' * 30_000}", timeout=60).status_code == 404
            assert fetch(server, "lib") == wheel.data


def test_the_cache_keeps_to_its_limit_while_a_request_is_open(pypi, monkeypatch):
    monkeypatch.setenv("WHEELHOOK_CACHE_LIMIT", "1MB")
    names = [f"lib{number}" for number in range(24)]
    wheels = [
        pypi.wheel(name, files={"data": random.Random(name).randbytes(200_000)}) for name in names
    ]
    may_answer = threading.Event()
    pypi.intercept = lambda request: may_answer.wait() and None if "slow" in request.path else None
    with serving() as (server, _), ThreadPoolExecutor(3) as pool:
        pool.submit(requests.get, f"{server}/simple/slow/", timeout=300)
        try:
            assert list(pool.map(lambda name: fetch(server, name), names)) == [
                one.data for one in wheels
            ]
            assert sum(path.stat().st_size for path in Path("cache").rglob("archive")) < 1_000_000
        finally:
            may_answer.set()


def test_a_new_file_does_not_have_the_whole_cache_counted_again(make_session, pypi, monkeypatch):
    counts = []
    monkeypatch.setattr(tally, "entries_in", lambda folder: counts.append(folder) or [])
    mirror = make_session(PI4).mirror()
    for number in range(5):
        pypi.wheel(f"lib{number}")
        assert mirror.listing(f"lib{number}")
    assert len(counts) == 1


def test_more_clients_than_file_descriptors_wait_their_turn(pypi):
    wheel = pypi.wheel("lib")

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    with serving(preexec_fn=limit) as (server, process):
        port = int(server.rpartition(":")[2])
        with contextlib.ExitStack() as stack:
            first = stack.enter_context(requests.Session())
            first.get(f"{server}/health")
            for _ in range(100):
                stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(100):
                assert first.get(f"{server}/simple/lib/").ok
            assert len(os.listdir(f"/proc/{process.pid}/fd")) < 64
        assert fetch(server, "lib") == wheel.data
