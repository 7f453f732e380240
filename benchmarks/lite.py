"""Walks through the README on emulated boards that are like a new Raspberry Pi OS Lite card.

Each has an ordinary user, a sudo that asks for a password, the real apt and no package lists. The
user types at a terminal, and the figures are how long each line takes, how long it is silent, and
how often it asks for a yes.
Then the user logs in again, with no network, and starts the applications.
It needs root, mmdebstrap and Linux 6.7. Arguments choose among the boards.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import pexpect
from rig import DOWNLOADS, exit_status, verdict

from wheelhook import Session
from wheelhook.model.device import Device
from wheelhook.plugins.debian.architectures import architecture_of
from wheelhook.plugins.debian.emulation import PROC_FILES, Hardware, binfmt_rule
from wheelhook.toolkit import Settings

PROJECT = Path(__file__).parent.parent
CACHE = DOWNLOADS / "lite"
# For each board: its CPU, and an application to install after the README's.
BOARDS = {"pi2:bookworm": ("cortex-a7", "esptool"), "pi4:trixie-64": ("cortex-a72", "octoprint")}
# For each application: what starts it, and what it shows once it runs.
STARTS = {
    "glances": ("glances --disable-plugin ip,network", r"TASKS"),  # qemu lacks their ioctl
    "esptool": ("esptool version", r"esptool v\d"),
    "octoprint": ("octoprint serve", r"Listening on http"),
}
# Lite also has lgpio and rpi-lgpio, which Debian lacks.
PACKAGES = (
    "sudo,passwd,ca-certificates,build-essential,pkg-config,python3-venv,"
    "python3-gpiozero,python3-libgpiod,python3-spidev,python3-smbus2"
)
CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"
PASSWORD = "raspberry"
LONGEST_SILENCE = 10
USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x20000
BOOT = f"""
mount --bind "$1" "$1"; mount --rbind /dev "$1/dev"; mount -t proc proc "$1/proc"
mount --bind "$1{PROC_FILES}/cpuinfo" "$1/proc/cpuinfo"
if grep -q trixie "$1/etc/os-release"; then mount -t tmpfs -o size=256m tmpfs "$1/tmp"; fi
hostname raspberrypi
chroot "$1" runuser --pty --login pi
"""


class Typed(NamedTuple):
    seconds: float
    #: The longest, in seconds, and the last words before it.
    silence: float
    before: str
    questions: int


def run(*command: object, **options: object) -> None:
    subprocess.run(list(map(str, command)), check=True, **options)


def enter_namespace() -> None:
    """Go on with every user's id, which sudo needs, and with a table of emulators of our own."""
    pid, (reader, writer) = os.getpid(), os.pipe()
    if not os.fork():  # only a process outside may map more than one id
        os.close(writer)
        os.read(reader, 1)
        for name in "uid_map", "gid_map":
            Path(f"/proc/{pid}/{name}").write_text("0 0 65536")
        os._exit(0)
    failed = ctypes.CDLL(None).unshare(USER_AND_MOUNT_NAMESPACES)
    os.close(writer)
    if os.wait()[1] or failed:
        raise SystemExit("This machine allows no user namespace.")
    run("mount", "--make-rprivate", "/")
    run("mount", "-t", "binfmt_misc", "none", "/proc/sys/fs/binfmt_misc")


def emulate(device: Device) -> None:
    """Have qemu run the device's programs."""
    if not (CACHE / "qemu").exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            run("apt-get", "-oAPT::Sandbox::User=root", "download", "qemu-user-static", cwd=folder)
            run("dpkg-deb", "-x", *Path(folder).glob("*.deb"), f"{folder}/qemu")
            Path(folder, "qemu").rename(CACHE / "qemu")
    architecture = architecture_of(device)
    rule = binfmt_rule(architecture, f"{CACHE}/qemu/usr/bin/qemu-{architecture.qemu}-static")
    # C lets sudo become root, and P keeps the name that tells bash that it is a login shell.
    Path("/proc/sys/fs/binfmt_misc/register").write_text(f"{rule}CP")


def image_of(device: Device, cpu: str) -> Path:
    """Debian with Lite's packages, made once."""
    architecture = architecture_of(device).name
    image = CACHE / f"{device.os}-{architecture}"
    if not image.exists():
        part = image.with_suffix(".part")
        shutil.rmtree(part, ignore_errors=True)
        options = ["--mode=root", "--variant=apt", "--skip=check/qemu,chroot/mount/sys"]
        options += [f"--architectures={architecture}", f"--include={PACKAGES}"]
        options += [
            '--customize-hook=chroot "$1" useradd -m -s /bin/bash -G sudo pi',
            f'--customize-hook=echo pi:{PASSWORD} | chroot "$1" chpasswd',
        ]
        inside = ["unshare", "--pid", "--kill-child", "--mount-proc", "env", f"QEMU_CPU={cpu}"]
        run(*inside, "mmdebstrap", *options, device.os, part)
        part.rename(image)
    return image


def write_card(image: Path, card: Path, device: Device, variables: dict[str, str]) -> None:
    """Copy the image, tell it which board it is in, and give the user the project's folder."""
    run("cp", "-a", image, card)
    variables = {**variables, "WHEELHOOK_NO_PIWHEELS": "1", "LANG": "C.UTF-8"}
    for name in "PIP_CERT", "REQUESTS_CA_BUNDLE":  # this machine's may be a proxy's
        variables[name] = f"/{CERTIFICATES}"
    exports = "".join(f"export {name}={value}\n" for name, value in variables.items())
    files = {
        **Hardware(device, Settings(Path())).files(),
        f"/{CERTIFICATES}": Path("/", CERTIFICATES).read_bytes(),
        "/etc/hosts": Path("/etc/hosts").read_bytes() + b"\n127.0.1.1 raspberrypi\n",
        "/etc/resolv.conf": Path("/etc/resolv.conf").read_bytes(),
        # qemu hides a process's terminal, by which sudo would remember a password.
        "/etc/sudoers.d/qemu": b"Defaults timestamp_type=global\n",
        "/etc/rpi-issue": b"Raspberry Pi reference\n",
        "/etc/profile.d/board.sh": exports.encode(),
    }
    for name, data in files.items():
        path = Path(f"{card}{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    copy = card / "home/pi/wheelhook"
    copy.mkdir()
    tracked = subprocess.check_output(["git", "ls-files"], cwd=PROJECT, text=True).splitlines()
    run("cp", "--parents", *tracked, copy, cwd=PROJECT)
    run("chown", "-R", "--reference", copy.parent, copy)


@contextlib.contextmanager
def log_in(card: Path, qemu: dict[str, str], log: IO[str], *apart: str) -> Iterator[pexpect.spawn]:
    """The user's terminal. Whatever still runs at the end is stopped, as by a power cut."""
    boot = ["--mount", "--uts", "--pid", "--kill-child", *apart, "sh", "-ec", BOOT, "sh", str(card)]
    variables = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "TERM": "xterm", **qemu}
    terminal = pexpect.spawn("unshare", boot, env=variables, encoding="latin-1", timeout=600)
    terminal.logfile_read = log
    try:
        terminal.expect_exact("$ ")
        type_line(terminal, 'test "$WHEELHOOK_NO_PIWHEELS"')
        yield terminal
    finally:
        terminal.kill(signal.SIGKILL)
        terminal.expect(pexpect.EOF)


def type_line(terminal: pexpect.spawn, line: str, goal: str = r"status=0\.") -> Typed:
    """Type a line, and wait until the terminal shows the goal."""
    terminal.sendline(f'{line}; echo "status=$?."')
    start = heard = time.monotonic()
    silence, said = (0.0, ""), ""
    while not re.search(goal, said):
        if re.search(r"status=\d+\.", said):
            raise SystemExit(f"`{line}` failed:\n{said[-4000:]}")
        more = terminal.read_nonblocking(4096)
        silence, heard = max(silence, (time.monotonic() - heard, said[-70:])), time.monotonic()
        said += more
        if said.endswith("password for pi: "):
            terminal.sendline(PASSWORD)
        elif said.endswith("[Y/n]: "):
            terminal.sendline("y")
    return Typed(heard - start, *silence, said.count("[Y/n]") + said.count("[y/N]"))


def built_on(card: Path) -> list[str]:
    """The tools' packages that were compiled there: PyPI has no wheel with such a tag."""
    wheels = card.glob("home/pi/.local/share/wheelhook/tools/*/lib/*/*/*.dist-info/WHEEL")
    return sorted(path.parent.stem for path in wheels if "-linux_" in path.read_text())


def walk(name: str) -> None:
    cpu, application = BOARDS[name]
    with Session(name, read_config=False) as session:
        device = session.device
    emulate(device)
    image = image_of(device, cpu)
    qemu = {"QEMU_CPU": cpu, "QEMU_UNAME": Hardware(device, Settings(Path())).kernel_release}
    readme = re.search(r"(?ms)^```sh\n(.*?)^```", (PROJECT / "README.md").read_text())[1]
    lines = [*readme.splitlines(), f"wheelhook tool install {application}"]
    with (
        tempfile.TemporaryDirectory(dir=CACHE) as folder,
        open(f"{image}.log", "w", encoding="latin-1") as log,
    ):
        card = Path(folder, "card")
        write_card(image, card, device, qemu)
        print(f"{device}, with a transcript in {log.name}", flush=True)
        with log_in(card, qemu, log) as terminal:
            type_line(terminal, "cd wheelhook && ! command -v git pip pipx wheelhook")
            for line in lines:
                typed = type_line(terminal, line)
                outcome = verdict(typed.silence <= LONGEST_SILENCE)
                print(f"{typed.seconds:5.0f} s  {line}")
                print(f"{'':9}silent for {typed.silence:.1f} s ({outcome}) after {typed.before!r}")
                print(f"{'':9}questions: {typed.questions} ({verdict(typed.questions <= 1)})")
                print(f"{'':9}built: {', '.join(built_on(card)) or 'nothing yet'}", flush=True)
        if not built_on(card):
            raise SystemExit("Nothing was compiled. Choose an application that needs it.")
        for tool in re.findall(r"tool install (\w+)", "\n".join(lines)):
            with log_in(card, qemu, log, "--net") as terminal:
                typed = type_line(terminal, *STARTS[tool])
            print(f"{typed.seconds:5.0f} s  {STARTS[tool][0]}", flush=True)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BOARDS):
        raise SystemExit(f"There is no board {min(unknown)}. Choose from: {', '.join(BOARDS)}")
    if os.geteuid() or not shutil.which("mmdebstrap"):
        raise SystemExit("Run this as root, after: apt install mmdebstrap")
    CACHE.mkdir(parents=True, exist_ok=True)
    enter_namespace()
    for name in names or BOARDS:
        walk(name)


if __name__ == "__main__":
    main(sys.argv[1:])
    sys.exit(exit_status())
