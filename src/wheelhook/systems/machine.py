"""A place where the device's code runs. This machine is one, and a Debian root is the other."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Protocol

from wheelhook.devices.probe import Interpreter, probe
from wheelhook.devices.system import missing_packages
from wheelhook.model.device import Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import NoFitError
from wheelhook.store.layout import Store
from wheelhook.systems.advice import why_not_linux
from wheelhook.systems.commands import BUILD_FOLDER, Command, Output, execute

__all__ = ["BUILD_FOLDER", "Command", "Machine", "Output", "ThisMachine"]


class Machine(Protocol):
    """Where builds and imports run. Nothing is set up or downloaded before `start`."""

    #: What a wheel must fit in order to run there.
    device: Device
    #: The command for its Python, and the PATH for its other programs.
    python: str
    path: str
    #: Changes whenever the system does, for keys in the cache.
    fingerprint: str
    #: How it differs from the real device, if the user should know.
    caveat: str = ""

    @property
    def bytecode_python(self) -> Interpreter:
        """A Python that runs here at full speed, and writes the same bytecode as its own."""

    def start(self, folder: str, packages: Collection[str] = ()) -> None:
        """Get ready to run commands. A root is assembled in `folder`, with these packages."""

    def add_packages(self, packages: Collection[str]) -> bool:
        """Add those Debian packages that it lacks, if it can. Returns whether any was added."""

    def make_venv(self, folder: str) -> Environment:
        """Make an empty venv of its Python."""

    def run(self, command: Command, output: Output) -> int:
        """Run a command, and return its exit status. None of its processes is left.

        Raises subprocess.TimeoutExpired, or KeyboardInterrupt if it is interrupted.
        """


class ThisMachine(Machine):
    """The machine that wheelhook runs on. Commands run unconfined, with the user's variables.

    Packages are added only with `install_apt`.
    """

    def __init__(
        self,
        python: Path,
        store: Store,
        install_apt: Callable[[Sequence[str]], object] | None = None,
    ) -> None:
        if obstacle := why_not_linux():
            raise NoFitError(f"nothing can be built or tried here: {obstacle}.")
        self._probes, self._install_apt = store.probes, install_apt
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

    def add_packages(self, packages: Collection[str]) -> bool:
        missing = missing_packages(self.device, packages)
        if not (missing and self._install_apt):
            return False
        self._install_apt(missing)
        return True

    def make_venv(self, folder: str) -> Environment:
        command = [self.python, "-m", "venv", "--without-pip", folder]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise NoFitError(
                f"{self.python} can't make a venv: {done.stdout}{done.stderr}"
                "Run: sudo apt install python3-venv"
            )
        return probe(Path(folder, "bin/python"), self._probes).environment

    def run(self, command: Command, output: Output) -> int:
        inherited = dict(os.environ)
        for name in "PYTHONPATH", "PYTHONHOME":
            inherited.pop(name, None)
        command = command._replace(variables={**inherited, **command.variables})
        # A 32-bit Pi 4 or 5 boots a 64-bit kernel, whose name would mislead a build's scripts.
        is_32_bit = self.device.is_32_bit_arm and os.uname().machine == "aarch64"
        return execute(command, output, is_32_bit=is_32_bit)
