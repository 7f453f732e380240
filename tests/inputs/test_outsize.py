"""Input of a size that nobody writes is refused or read, under a cap on memory and time."""

import contextlib
import socket
import threading
import time

import pytest
from support import attempt, write
from werkzeug import Response

from wheelhook import SourceError
from wheelhook.testing import build_wheel

SPACES = " " * 300_000
PROJECT = "[project]\nname = 'app'\ndependencies = "
FILES = {
    "spaces": ("r.txt", f"lib{SPACES}>=1"),
    "copies": ("r.txt", "lib\n" * 100_000),
    "fewer copies": ("r.txt", "lib\n" * 5_000),
    "variables": ("r.txt", "lib @ ./" + "${HOME}" * 25_000),
    "project's spaces": ("a/pyproject.toml", f"{PROJECT}['lib{SPACES}>=1']"),
    "project's copies": ("a/pyproject.toml", f"{PROJECT}{['lib'] * 100_000}"),
    "Poetry's spaces": ("a/pyproject.toml", f"[tool.poetry.dependencies]\nlib = '>1{SPACES}x'"),
    "script's spaces": ("a.py", f"# /// script\n# dependencies = ['lib{SPACES}>1']\n# ///"),
    "dotted key": ("pylock.toml", "a." * 30_000 + "a = 1"),
    "dotted table": ("uv.lock", "[" + '"a".' * 30_000 + "a]"),
    "dotted setting": ("wheelhook.toml", "a." * 30_000 + "a = 1"),
}
ENTRY_POINTS = "app-1.0.dist-info/entry_points.txt"
WHEELS = {
    "spaces": {"requires": [f"lib{SPACES}>=1"]},
    "bounds": {"requires": [f"lib>=0.{number}" for number in range(30_000)]},
    "spaced script": {"files": {ENTRY_POINTS: f"[console_scripts]\na{SPACES}b"}},
    "many scripts": {"files": {ENTRY_POINTS: "[console_scripts]\n" + "ab\n" * 300_000}},
}


def refusal(*arguments):
    """The error of an install that has 20 s of processor time and 1 GB."""
    capped = "sh", "-c", 'ulimit -t 20; ulimit -d 1000000; exec "$@"', "sh"
    done = attempt(*capped, "wheelhook", "install", "--target", "site", *arguments)
    assert done.returncode in (1, 2, 3, 4) and len(done.stderr) < 2000, done.stderr[-2000:]
    return done.stderr


@pytest.mark.matrix(step=3)
@pytest.mark.parametrize("case", FILES)
def test_an_outsize_file_is_refused_by_its_limit(indexes, case):
    assert "limit of" in refusal("-r", write(*FILES[case]))


@pytest.mark.matrix(step=3)
@pytest.mark.parametrize("case", WHEELS)
def test_a_wheel_with_outsize_metadata_is_refused(indexes, case):
    wheel = build_wheel("app", **WHEELS[case])
    said = refusal(write(wheel.filename, wheel.data))
    assert "limit of" in said or "can't be read" in said


@pytest.mark.matrix(step=3)
@pytest.mark.parametrize("piece", ["<a ", '<a b="', "<!--", "</"])
def test_a_page_of_unclosed_tags_is_a_broken_answer(indexes, pypi, piece):
    pypi.intercept = lambda request: Response(piece * 100_000)
    assert "broken answer" in refusal("lib")


def test_a_requirement_that_a_wheel_only_repeats_is_read_once(make_session, pypi):
    pypi.wheel("lib")
    pypi.wheel("app", requires=["lib"] * 40_000)
    assert len(make_session().resolve("app").packages) == 2


@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200 OK\r\nServer: ",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/1.1 302 Found\r\nLocation: /\r\nContent-Length: 9000\r\n\r\n",
    ],
    ids=["header", "chunk's size", "redirect's body"],
)
def test_an_answer_that_comes_a_byte_at_a_time_is_given_up_on(make_session, start):
    dropped = threading.Event()

    def drip(listener):
        with contextlib.suppress(OSError), listener, listener.accept()[0] as client:
            client.sendall(start)
            for _ in range(600):
                client.send(b"0")
                time.sleep(0.05)
            return
        dropped.set()

    listener = socket.create_server(("127.0.0.1", 0))
    index = f"http://127.0.0.1:{listener.getsockname()[1]}/simple"
    threading.Thread(target=drip, args=[listener], daemon=True).start()
    with pytest.raises(SourceError):
        make_session(index_url=index, timeout=0.3, retries=0).resolve("lib")
    assert dropped.wait(10)


def test_a_redirect_is_followed_without_reading_its_endless_body(make_session, pypi):
    pypi.wheel("lib")
    endless = iter(lambda: bytes(2**16), None)
    moved = Response(endless, status=302, headers={"Location": "/simple/lib/"})
    pypi.intercept = lambda request: moved if request.path == "/old/lib/" else None
    assert make_session(index_url=f"{pypi.url}/old").resolve("lib").packages
