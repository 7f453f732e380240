"""A place where the device's code runs, such as this machine, and running a command there."""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from wheelhook.devices.probe import Interpreter, probe
from wheelhook.devices.venv import make_venv
from wheelhook.model.build import Root
from wheelhook.model.device import Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError, NoFitError
from wheelhook.store.cache import Store
from wheelhook.store.secrets import without_credentials
from wheelhook.store.threads import on_cancel, raise_if_cancelled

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


def script_command(script: Path) -> list[str]:
    """The arguments that run one of this package's scripts, with nothing else imported."""
    return [sys.executable, "-I", "-S", "-c", script.read_text()]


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
        script_command(Path(__file__).with_name("supervise_script.py")),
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


def why_not_linux() -> str | None:
    if sys.platform == "linux":
        return None
    return "this machine doesn't run Linux. Run wheelhook in a Debian container or virtual machine"


class BuildRoot(Root, Protocol):
    """The root of one build, with what wheelhook itself needs beyond a toolchain's view of it."""

    #: For the wheel's build record, as in "Debian bookworm for armhf".
    description: str
    #: By their names on PyPI, the packages of the build tools that are better taken from there.
    programs: Mapping[str, str]
    #: The folders from `cache`, which every later command can read.
    readable: list[str]

    def add(self, packages: Collection[str]) -> None:
        """Add a recipe's packages, each of the architecture that serves best."""

    def package_with(self, patterns: Sequence[str]) -> str | None:
        """As `Build.package_with`."""

    def depends_on_board(self) -> bool:
        """Whether the build has asked which board or CPU it runs on."""

    def linked_packages(self, wheel: str) -> tuple[str, ...]:
        """The packages of the libraries that a new wheel links, less those of every system."""


class Machine(Protocol):
    """Where builds and imports run. Nothing is set up or downloaded before `start`."""

    #: What a wheel must fit in order to run there.
    device: Device
    #: The command for its Python, and the PATH for its other programs.
    python: str
    path: str
    #: Changes whenever the system does, for keys in the cache.
    fingerprint: str
    #: The part of that which other boards have too, or "" if it can't be told apart.
    software: str = ""
    #: How it differs from the real device, if the user should know.
    caveat: str = ""

    @property
    def bytecode_python(self) -> Interpreter:
        """A Python that runs here at full speed, and writes the same bytecode as its own."""

    def start(self, folder: str, packages: Collection[str] = ()) -> None:
        """Get ready to run commands. A root is assembled in `folder`, with these packages."""

    def start_build(
        self, folder: str, work: Path, run: Callable[[Command], None]
    ) -> BuildRoot | None:
        """As `start`, for a build whose steps `run` carries out. None unless this is a root."""

    def add_packages(self, packages: Collection[str]) -> bool:
        """Add those system packages that it lacks, if it can. Returns whether any was added."""

    def make_venv(self, folder: str) -> Environment:
        """Make an empty venv of its Python."""

    def run(self, command: Command, output: Output) -> int:
        """Run a command, and return its exit status. None of its processes is left.

        Raises subprocess.TimeoutExpired, or KeyboardInterrupt if it is interrupted.
        """


class ThisMachine(Machine):
    """The machine that wheelhook runs on. Commands run unconfined, with the user's variables.

    A build doesn't get those that hold credentials.
    `install_missing` is its `add_packages`. Without that, it adds none.
    """

    def __init__(
        self,
        python: Path,
        store: Store,
        install_missing: Callable[[Collection[str]], bool] | None = None,
    ) -> None:
        if obstacle := why_not_linux():
            raise NoFitError(f"nothing can be built or tried here: {obstacle}.")
        self._probes, self._install_missing = store.probes, install_missing
        self.interpreter = probe(python, store.probes)
        self.device, self.python = self.interpreter.device, str(python)
        self.path = os.environ.get("PATH", os.defpath)
        libraries = [os.environ.get("LD_LIBRARY_PATH"), os.uname().release]
        with contextlib.suppress(OSError):
            libraries.append(str(os.stat("/etc/ld.so.cache").st_mtime_ns))
        self.fingerprint = f"{self.device!r} {libraries}"

    @property
    def bytecode_python(self) -> Interpreter:
        return self.interpreter

    def builds_for(self, device: Device) -> bool:
        """Whether what this machine compiles will run on the device."""
        return self.device.machine == device.machine and device.runs_wheels_of(self.device)

    def start(self, folder: str, packages: Collection[str] = ()) -> None:
        """It is always ready."""

    def start_build(self, folder: str, work: Path, run: Callable[[Command], None]) -> None:
        """It is no root."""

    def add_packages(self, packages: Collection[str]) -> bool:
        return bool(self._install_missing and self._install_missing(packages))

    def make_venv(self, folder: str) -> Environment:
        make_venv(Path(folder), Path(self.python), with_system=False)
        return probe(Path(folder, "bin/python"), self._probes).environment

    def run(self, command: Command, output: Output) -> int:
        inherited = without_credentials(os.environ) if command.build_folder else dict(os.environ)
        for name in "PYTHONPATH", "PYTHONHOME":
            inherited.pop(name, None)
        command = command._replace(variables={**inherited, **command.variables})
        # A 32-bit Pi 4 or 5 boots a 64-bit kernel, whose name would mislead a build's scripts.
        is_32_bit = self.device.is_32_bit_arm and os.uname().machine == "aarch64"
        return execute(command, output, is_32_bit=is_32_bit)
