"""What a command sees in a Debian root."""

import fcntl
import inspect
import io
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import PI4, PI5, ZERO, named_device, write

from wheelhook import Settings
from wheelhook.devices import probe_script
from wheelhook.devices.machine import Command
from wheelhook.devices.probe import device_from_facts
from wheelhook.model.events import Reporter
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store

pytestmark = pytest.mark.real


@pytest.fixture
def start(tmp_path, tmp_path_factory):
    """Starts a device's root in the test's folder."""
    cache = tmp_path_factory.getbasetemp() / "cache"

    def start(device=PI4, as_the_board=False, **settings):
        settings = replace(Settings(cache), **settings)
        root = DebianRoot(
            named_device(device), Store(cache), settings, Reporter(), as_the_board=as_the_board
        )
        root.start(f"{tmp_path}/root")
        return root

    return start


def said(root, code, *arguments, cwd="/", variables=None, **options):
    output = io.BytesIO()
    command = Command(["python3", "-c", code, *arguments], cwd, variables or {}, **options)
    status = root.run(command, output)
    assert status == 0, output.getvalue().decode()
    return output.getvalue().decode().strip()


def test_a_build_folder_has_a_fixed_name_and_keeps_what_is_read_only(start, tmp_path):
    venv = write(tmp_path / "venv/file", "").parent
    code = f"""
import os, sys
print(os.getcwd(), *sys.argv[1:], os.environ["FLAGS"])
print(*[os.access(f"{{top}}/{{name}}", os.W_OK)
    for top in ("/build", "{tmp_path.parent}" + "/" + "{tmp_path.name}")
    for name in (".", "venv", "root/usr")])
open("/build/made", "w").close()
"""
    options = {"build_folder": str(tmp_path), "readable": [str(venv)], "cwd": str(venv)}
    variables = {"FLAGS": f"-I{tmp_path}/a:{tmp_path}"}
    lines = said(start(), code, f"{tmp_path}/b", f"{tmp_path}2", variables=variables, **options)
    assert lines.splitlines() == [
        f"/build/venv /build/b {tmp_path}2 -I/build/a:/build",
        "True False False True False False",
    ]
    assert (tmp_path / "made").exists()


def test_tmp_is_new_for_each_command_and_on_the_caches_disk(start, tmp_path):
    code = 'import os; open("/tmp/made", "x"); print(os.stat("/tmp").st_dev)'
    root = start()
    assert said(root, code) == said(root, code) == str(tmp_path.stat().st_dev)


def test_only_a_command_that_asks_has_the_network(start, pypi, tmp_path, monkeypatch):
    root = start(cert=write(tmp_path / "ca.pem", "ours"))
    monkeypatch.setenv("no_proxy", "localhost")
    port = pypi.simple.split(":")[2].partition("/")[0]
    code = f"""
import os, socket
print(socket.socket().connect_ex(("127.0.0.1", {port})) == 0, os.environ.get("no_proxy"))
if "SSL_CERT_FILE" in os.environ:
    print(socket.gethostbyname("localhost"), open(os.environ["SSL_CERT_FILE"]).read())
"""
    assert said(root, code, network=True) == "True localhost\n127.0.0.1 ours"
    assert said(root, code) == "False None"


def test_an_interrupt_ends_every_process_in_a_root(start, tmp_path):
    def interrupt(data):
        raise KeyboardInterrupt

    # The lock lasts as long as any process that has inherited it.
    code = """
import fcntl, os, time
fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
if not os.fork():
    os.setsid()
    print("ready", flush=True)
time.sleep(1000)
"""
    folder = write(tmp_path / "work/lock", "").parent
    command = Command(["python3", "-c", code], str(folder), {}, writable=[str(folder)])
    with pytest.raises(KeyboardInterrupt):
        start().run(command, SimpleNamespace(write=interrupt))
    with open(folder / "lock") as lock:
        assert fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB) is None


@pytest.mark.parametrize("as_the_board", [False, True])
@pytest.mark.parametrize(
    ("device", "machine", "model"),
    [(ZERO, "armv6l", "Zero W"), (PI4, "armv7l", "4 Model B"), (PI5, "aarch64", "5 Model B")],
)
def test_a_root_says_which_board_it_is(start, device, machine, model, as_the_board):
    code = """
import os
assert "+rpt-rpi-" in os.uname().release
assert os.path.exists(f"/proc/{os.getpid()}/stat") and os.path.exists("/proc/meminfo")
print(os.uname().machine)
print(open("/proc/device-tree/model").read())
print(open("/sys/firmware/devicetree/base/model").read())
print(open("/proc/cpuinfo").read().rpartition(": ")[2])
"""
    said_machine, *models = said(start(device, as_the_board), code).splitlines()
    assert said_machine == machine
    assert [text.partition(" Rev")[0] for text in models] == [f"Raspberry Pi {model}"] * 3


def test_the_probe_sees_the_python_and_not_its_emulator(start):
    facts = json.loads(said(start(), inspect.getsource(probe_script)))
    assert device_from_facts(facts).machine == "armv7l"
