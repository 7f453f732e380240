"""Commands on this machine: their output, and the end of their processes."""

import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from wheelhook.store.layout import Store
from wheelhook.systems.machine import Command, ThisMachine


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
