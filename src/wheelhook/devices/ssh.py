"""One connection through the system's ssh, with plain errors, and its password kept for sudo."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from wheelhook.devices.machine import script_command
from wheelhook.model.errors import InputError, UnreachableError, WheelhookError
from wheelhook.store.threads import on_cancel, start_thread

# Nobody is left waiting for a board that has lost its power. Settings that suit a shell are undone.
_OPTIONS = ("-T", "-oServerAliveInterval=15", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
_NO_SUCH_COMMAND = 127
_PATIENT_SECONDS = 2
# What ssh says, and the next step.
_ADVICE = {
    "Could not resolve": "Check the name. A Pi is found by its host name and .local, or its IP.",
    "Permission denied": "Check the user's name, or give it your key: ssh-copy-id {host}",
    "Host key verification": "Log in once, to see what is wrong with its key: ssh {host}",
    "Connection refused": "Turn on SSH there, in raspi-config or in Raspberry Pi Imager.",
    "": "Check that it is on, and that this works: ssh {host}",
}


def check_host(host: str) -> None:
    """Refuse what ssh, or a ProxyCommand's shell, would take for more than a name."""
    if not re.fullmatch(r"(?!-)[\w@.:%/\[\]+-]+", host):
        raise InputError(f"{host!r} is no host. Write it as for ssh, such as pi@garden.local.")
    if not shutil.which("ssh"):
        raise InputError("this machine has no ssh. Install OpenSSH's client: openssh-client.")


class Connection:
    """A `command` that runs on a host. `tell` is given what ssh says while a login is held up."""

    def __init__(
        self, host: str, command: str, folder: Path, tell: Callable[[str], object], *, may_ask: bool
    ) -> None:
        self.host, self._tell, self._said = host, tell, list[str]()
        #: The caller sets it at the command's first answer.
        self.has_answered = threading.Event()
        self._answers: int | None = None
        options = _OPTIONS if may_ask else (*_OPTIONS, "-oBatchMode=yes")
        self._process = subprocess.Popen(
            ["ssh", *options, "--", host, command],
            env={**os.environ, **(self._asking_in(folder) if may_ask else {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert self._process.stdin and self._process.stdout
        self.input, self.output = self._process.stdin, self._process.stdout
        self._listener = start_thread(self._listen)

    def _asking_in(self, folder: Path) -> dict[str, str]:
        """The variables that have ssh ask through our script, so that sudo need not ask again."""
        if "SSH_ASKPASS_REQUIRE" in os.environ or not os.isatty(0):
            return {}
        program, fifo = folder / "askpass", str(folder / "answers")
        command = script_command(Path(__file__).with_name("askpass_script.py"))
        program.write_text(f'#!/bin/sh\nexec {shlex.join([*command, fifo])} "$1"\n')
        program.chmod(0o700)
        if not os.access(program, os.X_OK):  # the disk is mounted noexec
            return {}
        os.mkfifo(fifo, 0o600)  # unlike a file, it puts nothing on the disk
        self._answers = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        return {"SSH_ASKPASS": str(program), "SSH_ASKPASS_REQUIRE": "force"}

    def take_password(self) -> str | None:
        """The password that was typed for this host, once. Never a key's, or a jump host's."""
        try:
            lines = os.read(self._answers or -1, 2**16).splitlines()
        except OSError:
            return None
        question, answer = json.loads(lines[-1])
        listing = subprocess.run(["ssh", "-G", "--", self.host], capture_output=True, text=True)
        settings = dict(line.partition(" ")[::2] for line in listing.stdout.splitlines())
        account = f"{settings.get('user')}@{settings.get('hostkeyalias', settings.get('hostname'))}"
        is_its_own = question.strip() in (f"{account}'s password:", f"({account}) Password:")
        return str(answer) if is_its_own else None

    def _listen(self) -> None:
        for data in self._process.stderr or ():
            if line := data.decode(errors="replace").strip():
                self._said.append(line)
                # It may be a link to visit, or a key to touch.
                if not self.has_answered.wait(_PATIENT_SECONDS):
                    self._tell(line)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """A block that reads or writes, and that cancelling ends."""
        with on_cancel(self._process.terminate):
            yield

    def failure(self) -> WheelhookError:
        """Why the connection has ended."""
        was_up = self.has_answered.is_set()
        self.close()
        said = self._said[-1].removeprefix("ssh: ") if self._said else "it gave no reason"
        if was_up:
            return UnreachableError(
                f"the connection to {self.host} was lost ({said}). It has the old version or the "
                "new. Run the same command again to finish."
            )
        if self._process.returncode == _NO_SUCH_COMMAND:
            return InputError(f"{self.host} has no python3. Install that with its package manager.")
        advice = next(advice for words, advice in _ADVICE.items() if words in said)
        return UnreachableError(
            f"can't log in to {self.host}: {said}\n{advice.format(host=shlex.quote(self.host))}"
        )

    def close(self) -> None:
        self.has_answered.set()
        with contextlib.suppress(OSError):
            self.input.close()
        try:
            self._process.wait(_PATIENT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.terminate()
            self._process.wait()
        if self._listener:
            self._listener.join(_PATIENT_SECONDS)  # a ControlMaster may keep stderr open
        self.output.close()
        if self._answers is not None:
            os.close(self._answers)
            self._answers = None
