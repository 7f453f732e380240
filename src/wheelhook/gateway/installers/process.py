"""Runs the real program, passing on its terminal, signals and exit status."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from wheelhook.model.errors import InputError

_FORWARDED = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def run_program(
    command: Sequence[str],
    variables: Mapping[str, str],
    on_output: Callable[[bytes], object] | None,
    cwd: Path | None = None,
) -> int:
    """Run the command, and return its exit status as a shell would report it.

    With `on_output`, its stdout goes there when it has ended.
    """
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal sends the keyboard's signals to the child too.
        elif number not in _FROM_KEYBOARD or not _is_in_foreground():
            child.send_signal(number)

    # Before it starts, so that no signal can end us and leave it running.
    heeded = [number for number in _FORWARDED if signal.getsignal(number) is not signal.SIG_IGN]
    with contextlib.ExitStack() as stack:
        for number in heeded:
            stack.callback(signal.signal, number, signal.signal(number, forward))
        stdout = subprocess.PIPE if on_output else None
        try:
            child = subprocess.Popen(
                command, env=variables, cwd=cwd, stdout=stdout, close_fds=False
            )
        except OSError as error:
            raise InputError(
                f"can't run {command[0]}: {error.strerror}. Install it, or put it on PATH."
            ) from None
        for waiting in early:
            child.send_signal(waiting)
        output, _ = child.communicate()
    if on_output:
        on_output(output)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _is_in_foreground() -> bool:
    for descriptor in 0, 1, 2:
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
