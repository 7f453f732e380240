"""Bytecode from Debian's Python for this machine, used by the same release's on a board."""

import os
import shutil
from pathlib import Path

import pytest
from debian_roots import on_board
from support import run

pytestmark = pytest.mark.real
USE = """
import sys
compiled = []
sys.addaudithook(lambda event, details: event == "compile" and compiled.append(details[1]))
import serial
print(serial.VERSION > "3", [path for path in compiled if "/serial/" in str(path)])
"""


def test_a_python_is_fetched_unasked_and_then_serves_from_the_cache(monkeypatch):
    device = "pi5:trixie-64"
    others = [one for one in os.get_exec_path() if not Path(one, "python3.13").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(others))
    with monkeypatch.context() as patch:
        patch.delenv("UV_PYTHON_DOWNLOADS")
        patch.setenv("UV_PYTHON_INSTALL_MIRROR", os.getcwd())  # only Debian's is to be had
        run("wheelhook", "bundle", "six", "--device", device, "-o", "bundle")
    assert [path.name.split(".")[-2] for path in Path("bundle/bytecode").iterdir()] == [
        "cpython-313"
    ]
    run("wheelhook", "install", "pyserial", "--device", device, "--target", "site")
    site, cache = Path("site").absolute(), os.environ["WHEELHOOK_CACHE_DIR"]
    assert on_board(device, site, USE, cache=cache) == "True []\n"
    shutil.rmtree("site/serial/__pycache__")
    assert "serial/__init__.py" in on_board(device, site, USE, cache=cache)
