"""Commands on this machine: their output, and the end of their processes."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from wheelhook import InstallError
from wheelhook.devices.machine import Command, ThisMachine
from wheelhook.store.cache import Store
from wheelhook.store.threads import Cancelled, cancellable, map_in_threads

# A child, and an orphan that has left the session and ignores polite signals. Each notes its id.
FAMILY = """
sleep 1000 & echo $! >> pids
(setsid sh -c 'trap "" TERM HUP INT; echo $$ >> pids; echo > ready$0; exec sleep 1000' $$ &)
until [ -s ready$$ ]; do sleep 0.01; done
"""
TWO_BUILDS = f"""
import io, sys
from wheelhook.cli.main import handle_interrupts
from wheelhook.devices.machine import Command, execute
from wheelhook.store.threads import map_in_threads

def build(number):
    execute(Command(["sh", "-c", {FAMILY + "wait"!r}], ".", {{}}), io.BytesIO())
    print("taken for a failure", flush=True)

if sys.argv[1] == "command":
    handle_interrupts()
try:
    map_in_threads(build, [1, 2, 3], 2)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def here(tmp_path):
    return ThisMachine(Path(sys.executable), Store(tmp_path / "cache"))


def shell(script, **options):
    return Command(["sh", "-c", script], str(Path.cwd()), {}, **options)


def test_output_arrives_while_the_command_runs(here):
    output = SimpleNamespace(write=Path("heard").write_bytes)
    command = shell("echo ready >&2; until [ -s heard ]; do sleep 0.01; done; exit 3", seconds=60)
    assert here.run(command, output) == 3
    assert Path("heard").read_text() == "ready\n"


def test_all_of_a_long_output_arrives(here):
    output = io.BytesIO()
    assert here.run(shell("head -c 3000000 /dev/zero"), output) == 0
    assert len(output.getvalue()) == 3000000


def test_a_child_that_keeps_the_pipe_open_is_not_waited_for(here):
    assert here.run(shell("yes & exit 4", seconds=60), io.BytesIO()) == 4


def test_a_command_that_closes_its_output_can_still_time_out(here):
    with pytest.raises(subprocess.TimeoutExpired):
        here.run(shell("exec sleep 1000 >&- 2>&-", seconds=0.2), io.BytesIO())


def noted():
    return Path("pids").read_text().split() if Path("pids").exists() else []


def survivors():
    assert noted()
    return [pid for pid in noted() if os.path.exists(f"/proc/{pid}")]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_nothing_is_left_when_a_command_ends(here):
    assert here.run(shell(FAMILY), io.BytesIO()) == 0
    assert not survivors()


def test_nothing_is_left_when_the_output_cannot_be_written(here):
    with open("/dev/full", "wb", buffering=0) as output, pytest.raises(OSError, match="No space"):
        here.run(shell(f"{FAMILY} echo; wait"), output)
    assert not survivors()


def test_nothing_is_left_after_a_timeout(here, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100 * (len(noted()) == 2))
    monkeypatch.setattr("wheelhook.devices.machine.time", clock)
    with pytest.raises(subprocess.TimeoutExpired):
        here.run(shell(f"{FAMILY} wait", seconds=50), io.BytesIO())
    assert not survivors()


def start_two_builds(caller):
    process = subprocess.Popen(
        [sys.executable, "-c", TWO_BUILDS, caller],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: [signal.signal(number, signal.SIG_DFL) for number in (1, 2)],
    )
    wait_until(lambda: len(noted()) == 4)
    return process


@pytest.mark.parametrize(
    ("caller", "name"),
    [("command", "SIGTERM"), ("command", "SIGHUP"), ("command", "SIGINT"), ("library", "SIGINT")],
)
def test_an_interrupt_ends_the_commands_of_every_thread_before_it_is_raised(caller, name):
    with start_two_builds(caller) as process:
        os.killpg(process.pid, signal.Signals[name])
        assert process.stdout.readline() == "interrupted\n"
        assert not survivors()
        assert process.communicate("")[0] == ""
    assert len(noted()) == 4


def test_nothing_is_left_when_wheelhook_is_killed():
    with start_two_builds("command") as process:
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not survivors())


def test_another_thread_can_cancel_one_piece_of_work(here):
    def build(number):
        return here.run(shell(f"{FAMILY} wait"), io.BytesIO())

    def cancel():
        wait_until(lambda: len(noted()) == 4)
        work.cancel()

    with cancellable() as work:
        threading.Thread(target=cancel).start()
        with pytest.raises(Cancelled):
            map_in_threads(build, [1, 2], 2)
    wait_until(lambda: not survivors())
    assert here.run(shell("exit 5"), io.BytesIO()) == 5


def test_a_command_that_is_stopped_from_outside_has_not_failed(here):
    with pytest.raises(InstallError, match="another program stopped sh, with signal 15"):
        here.run(shell(f"{FAMILY} kill $PPID; wait"), io.BytesIO())
    assert not survivors()


def test_a_crash_and_a_missing_program_are_reported_as_by_a_shell(here):
    output = io.BytesIO()
    assert here.run(shell("kill -ILL $$"), output) == 128 + signal.SIGILL
    assert here.run(Command(["no-such-program"], "/", {}), output) == 127
    assert b"can't run no-such-program" in output.getvalue()


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it expects a PC's names")
@pytest.mark.parametrize(("machine", "seen"), [("armv7l", b"i686\n"), ("aarch64", b"x86_64\n")])
def test_a_32_bit_system_on_a_64_bit_kernel_is_seen_as_32_bit(here, monkeypatch, machine, seen):
    here.device = replace(here.device, machine=machine)
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine="aarch64"))
    output = io.BytesIO()
    here.run(shell("uname -m"), output)
    assert output.getvalue() == seen
