"""Runs a command, and ends all of its descendants when it ends, or wheelhook does, or on a signal.

It is a separate process, so that it outlives a wheelhook that is killed. Its input is JSON:

- parent: wheelhook's process id.
- is_32_bit: whether uname should name a 32-bit machine.
- command, cwd, variables: what to run.

It exits as a shell would report the command, or dies of the signal that stopped it.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
from typing import Any, NoReturn

NOT_STARTED = 127
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PER_LINUX32 = 1, 36, 8
AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def try_to_call(function: str, *arguments: int) -> None:
    # A Python may lack ctypes, and an emulator may refuse. The process group is still ended.
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        getattr(ctypes.CDLL(None), function)(*map(ctypes.c_ulong, arguments))


def execute(plan: dict[str, Any]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        try_to_call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if plan["is_32_bit"]:
            try_to_call("personality", PER_LINUX32)
        for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.chdir(plan["cwd"])
        os.execvpe(plan["command"][0], plan["command"], plan["variables"])
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"can't run {plan['command'][0]}: {error}\n"))
    os._exit(NOT_STARTED)


def wait_for(command: int) -> int:
    """The command's status, or minus the signal that came first."""
    while (number := signal.sigwait(AWAITED)) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status
    return -number


def kill_children() -> list[int]:
    killed = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            parent = stat.read().rpartition(b")")[2].split()[1:2]
            if parent == [b"%d" % os.getpid()]:
                os.kill(int(name), signal.SIGKILL)
                killed.append(int(name))
    return killed


def end_descendants(command: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(command, signal.SIGKILL)
    # The others become our children as their parents die, one generation after another.
    with contextlib.suppress(OSError):
        os.waitpid(-1, os.WNOHANG)  # it raises if there are none, as is usual
        while killed := kill_children():
            for child in killed:
                os.waitpid(child, 0)


def main(plan: dict[str, Any]) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    for number in AWAITED:
        signal.signal(number, signal.SIG_DFL)
    try_to_call("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try_to_call("prctl", PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    if os.getppid() != plan["parent"]:  # it has died already
        os._exit(NOT_STARTED)
    command = os.fork() or execute(plan)
    status = wait_for(command)
    end_descendants(command)
    if status < 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.raise_signal(-status)
    os._exit(status)


if __name__ == "__main__":
    main(json.load(sys.stdin))
