"""Runs a command in a root, in namespaces of its own. It needs no privilege.

It is a separate process, as one with threads can't enter a user namespace. $PLAN is JSON:

- root: the folder to enter, which becomes read-only; or null, only to try the namespaces.
- mounts: for each, a path on this machine, its name inside, and whether it is writable.
- proc_files: a folder in the root, whose files /proc shows too, or in place of its own.
- network: whether to keep this machine's network.
- binfmt: a rule for the namespace's own table, or null.
- is_32_bit: whether uname should name a 32-bit machine.
- command, cwd, variables: what to run.

The command sees no other process and no other file. A failure to enter exits with 125.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import resource
import signal
import sys
from typing import Any, NoReturn

FAILED = 125
# User, mount, PID, IPC and host name.
NAMESPACES = 0x10000000 | 0x20000 | 0x20000000 | 0x8000000 | 0x4000000
NETWORK_NAMESPACE = 0x40000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 1, 2, 4, 8, 32
MS_BIND, MS_REC, MS_PRIVATE, MNT_DETACH = 4096, 16384, 1 << 18, 2
PR_SET_PDEATHSIG, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS, PER_LINUX32 = 1, 24, 38, 8
DEVICES = ("null", "zero", "full", "random", "urandom")
# Later processes find themselves only as /proc/self.
LINKED_PROCESSES = 2000
HOST_NAME = "raspberrypi"

libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: str | int | None) -> None:
    converted = [
        os.fsencode(value) if isinstance(value, str) else ctypes.c_ulong(value or 0)
        for value in arguments
    ]
    if getattr(libc, function)(*converted) < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


def write(path: str, text: str) -> None:
    with open(path, "w") as stream:
        stream.write(text)


def unshare(keeps_network: bool) -> None:
    user, group = os.getuid(), os.getgid()
    call("unshare", NAMESPACES if keeps_network else NAMESPACES | NETWORK_NAMESPACE)
    write("/proc/self/setgroups", "deny")
    write("/proc/self/uid_map", f"0 {user} 1")
    write("/proc/self/gid_map", f"0 {group} 1")
    call("mount", None, "/", None, MS_REC | MS_PRIVATE, None)


def mount_new(kind: str, folder: str, flags: int = 0) -> None:
    os.makedirs(folder, exist_ok=True)
    call("mount", kind, folder, kind, MS_NOSUID | flags, None)


def bind(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        write(target, "")
    call("mount", source, target, None, MS_BIND, None)


def make_read_only(folder: str) -> None:
    # A namespace may not drop the restrictions that it inherited.
    inherited = os.statvfs(folder).f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC)
    call("mount", None, folder, None, MS_REMOUNT | MS_BIND | MS_RDONLY | inherited, None)


def register(rule: str, table: str) -> None:
    mount_new("binfmt_misc", table)
    write(f"{table}/register", rule)


def mount_proc(root: str, additions: str) -> None:
    """Mount /proc as links to the kernel's files and to ours, since the kernel's takes no more."""
    with contextlib.suppress(PermissionError):  # a container that masks parts of its own refuses it
        mount_new("proc", f"{root}/.proc", MS_RDONLY | MS_NODEV | MS_NOEXEC)
    mount_new("tmpfs", f"{root}/proc")
    # Newer qemus make up a /proc/cpuinfo of their own, unless it leads to another name in /proc.
    ours = f"/proc{additions}"
    bind(root + additions, root + ours)
    make_read_only(root + ours)
    names = [*os.listdir(f"{root}/.proc"), *map(str, range(1, LINKED_PROCESSES))]
    folders = dict.fromkeys(names, "/.proc")
    folders |= dict.fromkeys(os.listdir(root + ours), ours)
    for name, folder in folders.items():
        os.symlink(f"{folder}/{name}", f"{root}/proc/{name}")
    make_read_only(f"{root}/proc")


def mount_all(
    root: str, proc_files: str, mounts: list[tuple[str, str, bool]], rule: str | None
) -> None:
    bind(root, root)
    mount_new("tmpfs", f"{root}/tmp")
    mount_new("tmpfs", f"{root}/dev/shm")
    for name in DEVICES:
        bind(f"/dev/{name}", f"{root}/dev/{name}")
    for name, target in ("fd", ""), ("stdin", "0"), ("stdout", "1"), ("stderr", "2"):
        with contextlib.suppress(FileExistsError):
            os.symlink(f"/proc/self/fd/{target}", f"{root}/dev/{name}")
    mount_proc(root, proc_files)
    for path, name, is_writable in mounts:
        bind(path, root + name)
        if not is_writable:
            make_read_only(root + name)
    if rule:
        register(rule, f"{root}/.binfmt")


def enter(root: str) -> None:
    """Make the folder the root. Unlike chroot, this leaves no way back to the machine's files."""
    make_read_only(root)
    os.chdir(root)
    call("pivot_root", ".", ".")
    call("umount2", ".", MNT_DETACH)
    os.chdir("/")


def execute(plan: dict[str, Any]) -> NoReturn:
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for capability in range(64):
        with contextlib.suppress(OSError):  # past the last that this kernel knows
            call("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.setsid()
    os.chdir(plan["cwd"])
    os.execvpe(plan["command"][0], plan["command"], plan["variables"])


def fork_and_wait() -> None:
    """Return in a child that dies with us. The parent exits as a shell would report the child."""
    if child := os.fork():
        while (ended := os.wait())[0] != child:
            pass  # an orphan
        status = os.waitstatus_to_exitcode(ended[1])
        os._exit(status if status >= 0 else 128 - status)
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def main(plan: dict[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if plan["is_32_bit"]:
        call("personality", PER_LINUX32)
    unshare(plan["network"])
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if plan["root"] is None:
        if plan["binfmt"]:
            register(plan["binfmt"], "/dev")  # any folder will do, as nobody sees this mount
        return
    call("sethostname", HOST_NAME, len(HOST_NAME))
    fork_and_wait()
    mount_all(plan["root"], plan["proc_files"], plan["mounts"], plan["binfmt"])
    enter(plan["root"])
    # As a namespace's first process, qemu would hang where its program should die of a signal.
    fork_and_wait()
    execute(plan)


if __name__ == "__main__":
    try:
        main(json.loads(os.environ["PLAN"]))
    except OSError as error:
        sys.stderr.write(f"can't enter the root: {error}\n")
        sys.stderr.flush()
        os._exit(FAILED)
