"""A server builds real projects in Debian roots, for plain pip on an emulated board."""

import re
import subprocess
import tempfile

import pytest
import requests
from support import PI5, named_device

from wheelhook import Settings
from wheelhook.devices.machine import Command
from wheelhook.model.events import Reporter
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store
from wheelhook.testing import build_sdist

pytestmark = pytest.mark.real


@pytest.fixture
def server(tmp_path):
    (tmp_path / "links").mkdir()
    command = ["wheelhook", "serve", "--port", "0", "--build", ":all:", "-f", "links"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
        finally:
            process.terminate()
        assert process.wait(30) == 0


def test_plain_pip_on_a_pi_5_gets_lgpio(server, tmp_path_factory):
    cache = tmp_path_factory.getbasetemp() / "cache"
    store = Store(cache)
    script = f"""set -e
        python3 -m pip install --target site -i {server}/{PI5}/simple/ lgpio
        PYTHONPATH=site python3 -c 'import lgpio, _lgpio; print(_lgpio.__file__)'
    """
    with store.scratch() as folder, tempfile.TemporaryFile() as output:
        board = DebianRoot(named_device(PI5), store, Settings(cache), Reporter())
        board.start(f"{folder}/root", ["python3-pip"])
        command = Command(["sh", "-c", script], "/tmp", {"no_proxy": "127.0.0.1"}, network=True)
        status = board.run(command, output)
        output.seek(0)
        said = output.read().decode()
    assert status == 0, said
    assert "Successfully installed lgpio-0.2." in said and "aarch64-linux-gnu.so" in said
    assert "Retrying" not in said


def test_a_build_for_the_servers_own_device_sees_none_of_its_files(server, tmp_path):
    look = f"import os; os.sys.exit('it sees: %s' % os.path.exists({str(tmp_path / 'links')!r}))"
    sdist = build_sdist("wheelhook-test-look", before=look)
    (tmp_path / "links" / sdist.filename).write_bytes(sdist.data)
    assert "it sees: False" in requests.get(f"{server}/simple/wheelhook-test-look/").text
