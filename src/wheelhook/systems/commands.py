"""Runs a command, passes its output on as it comes, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from wheelhook.disk.cancelling import on_cancel, raise_if_cancelled
from wheelhook.model.errors import InstallError

#: Where a root shows a command's `build_folder`.
BUILD_FOLDER = "/build"
_POLL_SECONDS = 0.1
_PIPE_BYTES = 2**20


class Output(Protocol):
    """Takes what a command prints, as it arrives."""

    def write(self, data: bytes, /) -> object: ...


class Command(NamedTuple):
    """A command line, and what it needs. A root shows it only the paths that it lists."""

    arguments: Sequence[str]
    cwd: str
    variables: Mapping[str, str]
    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    seconds: float | None = None
    #: Whether it keeps this machine's network in a root.
    network: bool = False
    #: A writable folder that a root also shows as BUILD_FOLDER. The arguments, `cwd` and variables
    #: then use that name, so that every build sees the same paths.
    build_folder: str = ""


def script_command(name: str) -> list[str]:
    """The arguments that run one of this package's scripts, with nothing else imported."""
    return [sys.executable, "-I", "-S", "-c", Path(__file__).with_name(name).read_text()]


def execute(command: Command, output: Output, *, is_32_bit: bool = False) -> int:
    """Run a command with only its own variables, and return its status as a shell would.

    However this ends, the command's descendants have ended first. With `is_32_bit`, their uname
    names a 32-bit machine.
    """
    raise_if_cancelled()
    plan = {
        "parent": os.getpid(),
        "is_32_bit": is_32_bit,
        "command": list(command.arguments),
        "cwd": command.cwd,
        "variables": dict(command.variables),
    }
    # In a session of its own it misses the terminal's Ctrl-C, which would look like a failure.
    with subprocess.Popen(
        script_command("supervise_script.py"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as supervisor:
        assert supervisor.stdin
        try:
            with on_cancel(supervisor.terminate):
                with contextlib.suppress(BrokenPipeError), supervisor.stdin:
                    supervisor.stdin.write(json.dumps(plan, default=os.fspath).encode())
                _relay(supervisor, output, command)
        finally:
            supervisor.terminate()
            supervisor.wait()
    if supervisor.returncode < 0:
        raise InstallError(
            f"another program stopped {command.arguments[0]}, with signal "
            f"{-supervisor.returncode}. Check that there is enough memory, and try again."
        )
    return supervisor.returncode


def _relay(supervisor: subprocess.Popen[bytes], output: Output, command: Command) -> None:
    """Pass the output on until the supervisor ends, even if something else holds the pipe."""
    assert supervisor.stdout
    deadline = time.monotonic() + (command.seconds or math.inf)
    pipe = select.poll()
    pipe.register(supervisor.stdout, select.POLLIN)
    while time.monotonic() < deadline:
        has_ended = supervisor.poll() is not None  # asked first, so that its last words are read
        if pipe.poll(_POLL_SECONDS * 1000):
            if data := os.read(supervisor.stdout.fileno(), _PIPE_BYTES):
                output.write(data)
            else:
                supervisor.wait()  # it keeps the pipe open as long as it lives
                return
        if has_ended:
            return
    raise subprocess.TimeoutExpired(command.arguments, command.seconds or 0)
