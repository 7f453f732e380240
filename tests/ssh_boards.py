"""Boards behind a real sshd on loopback: homes on this machine, or emulated Debian systems."""

import contextlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

SSHD = "/usr/sbin/sshd"
# Carries ssh's traffic, counts what is sent, and cuts it off after as many bytes as a file says.
RELAY = """
import os, pathlib, socket, sys, threading
port, folder = int(sys.argv[1]), pathlib.Path(sys.argv[2])
left = int((folder / "cut").read_text()) if (folder / "cut").exists() else float("inf")
(folder / "relay.pid").write_text(str(os.getpid()))
board = socket.create_connection(("127.0.0.1", port))
board.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def back():
    while data := board.recv(65536):
        sys.stdout.buffer.write(data), sys.stdout.flush()
    os._exit(0)
threading.Thread(target=back, daemon=True).start()
with open(folder / "sent", "a", buffering=1) as log:
    log.write("connected\\n")
    while left > 0 and (data := os.read(0, min(65536, left))):
        left -= len(data)
        log.write(f"{len(data)}\\n"), board.sendall(data)
os._exit(0)
"""
ENTER = """
import json, os, sys
arguments, variables = json.loads(open(sys.argv[1]).read())
plan = json.loads(variables["PLAN"]) | {"command": ["sh", "-c", os.environ["SSH_ORIGINAL_COMMAND"]]}
os.execve(arguments[0], arguments, variables | {"PLAN": json.dumps(plan)})
"""


class Boards:
    """With `bin` first on PATH, `ssh NAME` reaches each board that has been added."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        for key in "host_key", "key", "other_key":
            subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", folder / key], check=True)
        self._write(
            "sshd_config",
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host_key\nPidFile none\n"
            f"StrictModes no\nAuthorizedKeysFile {folder}/key.pub\nPermitRootLogin yes\n"
            f'AcceptEnv BOARD\nForceCommand exec sh "{folder}/$BOARD/login"\n',
        )
        known = (folder / "host_key.pub").read_text()
        self._write("known_hosts", f"[127.0.0.1]:{self.port} {known}")
        self._write("relay.py", RELAY)
        self._write("enter.py", ENTER)
        self._write("ssh_config", "")
        # ssh finds its configuration by the account's home folder, whatever HOME says.
        self._write(
            "bin/ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n'
        )
        (self.bin / "ssh").chmod(0o755)

    def _write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    @contextlib.contextmanager
    def serving(self, *prefix):
        if not os.geteuid():
            Path("/run/sshd").mkdir(exist_ok=True)
        with subprocess.Popen([*prefix, SSHD, "-Df", self.folder / "sshd_config"]) as server:
            try:
                while server.poll() is None:
                    with socket.socket() as probe:
                        if not probe.connect_ex(("127.0.0.1", self.port)):
                            break
                    time.sleep(0.02)
                yield self
            finally:
                server.terminate()

    def add(self, name, *, settings="", before="", prefix="", home="home"):
        """A board that is this machine, with an empty home. Returns that folder.

        `settings` are ssh's. A login runs the shell code `before`, and its command after `prefix`.
        """
        home = self.folder / name / home
        python = self.folder / name / "bin/python3"
        python.parent.mkdir(parents=True)
        python.symlink_to(os.path.realpath(sys.executable))
        home.mkdir()
        variables = f"HOME={shlex.quote(str(home))} PATH={python.parent}:/usr/bin:/bin"
        command = f'exec {prefix} sh -c "$SSH_ORIGINAL_COMMAND"'
        self._add(name, f"export {variables}; cd\n{before}\n{command}\n", settings)
        return home

    def add_emulated(self, name, root, command):
        """A board that is a started `DebianRoot`, entered as for `command`. Returns its home."""
        home = self.folder / name / "home"
        home.mkdir(parents=True)
        entering = root.entering(command, str(home))
        self._write(f"{name}/plan", json.dumps([entering.arguments, entering.variables]))
        enter = [sys.executable, "-IS", f"{self.folder}/enter.py", f"{self.folder}/{name}/plan"]
        self._add(name, f"exec {shlex.join(enter)}\n", "")
        return home

    def _add(self, name, login, settings):
        self._write(f"{name}/login", login)
        relay = f"{sys.executable} -IS {self.folder}/relay.py {self.port} {self.folder}/{name}"
        key = "" if "IdentityFile" in settings else f"IdentityFile {self.folder}/key\n"
        with open(self.folder / "ssh_config", "a") as configuration:
            configuration.write(
                f"Host {name}\n{settings}\n{key}HostName 127.0.0.1\nPort {self.port}\n"
                f"IdentitiesOnly yes\nUserKnownHostsFile {self.folder}/known_hosts\n"
                f"SetEnv BOARD={name}\nProxyCommand {relay}\n"
            )

    def traffic(self, name):
        """The connections to a board and the bytes sent to it, since this was last asked."""
        log = self.folder / name / "sent"
        lines = log.read_text().split()
        log.unlink()
        return lines.count("connected"), sum(int(line) for line in lines if line.isdecimal())

    def cut_after(self, name, size):
        (self.folder / name / "cut").write_text(str(size))

    def mend(self, name):
        (self.folder / name / "cut").unlink()
