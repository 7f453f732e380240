"""Boards behind sshd, and a stand-in for systemd."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from ssh_boards import SSHD, Boards
from support import attempt, write


@pytest.fixture
def boards(tmp_path, monkeypatch):
    if not (os.path.exists(SSHD) and shutil.which("ssh")):
        pytest.skip("needs Debian's openssh-server")
    boards = Boards(tmp_path / "ssh")
    monkeypatch.setenv("PATH", str(boards.bin), prepend=":")
    with boards.serving():
        yield boards


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    """The folder of a user's units, for a systemctl that really starts what they say."""
    script = Path(__file__).with_name("systemctl.py").read_text()
    for name in "systemctl", "journalctl", "loginctl":
        write(f"systemd/{name}", f"#!{sys.executable} -IS\n{script}").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "systemd"), prepend=":")
    monkeypatch.setattr("wheelhook.cli.service._is_root", lambda: False)
    monkeypatch.setattr("wheelhook.cli.service.WATCH_SECONDS", (0.4, 0.4))
    monkeypatch.setattr("wheelhook.cli.probation.PATIENT_SECONDS", 0.2)
    yield tmp_path / "home/.config/systemd/user"
    attempt("systemctl", "disable", "--now", "app.service")
