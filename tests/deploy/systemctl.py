"""Stands in for systemctl, journalctl and loginctl, where systemd can't run. It has one service."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

STATE = Path(sys.argv[0]).parent
UNIT = Path.home() / ".config/systemd/user/app.service"


def running():
    with contextlib.suppress(OSError):
        pid = int((STATE / "pid").read_text())
        return pid if Path(f"/proc/{pid}/cmdline").read_bytes() else 0
    return 0


def stop():
    if pid := running():
        os.kill(pid, signal.SIGKILL)


def start():
    line = re.search(r"(?m)^ExecStart=(.*)", UNIT.read_text())[1]
    words = [word.replace("%%", "%").replace("$$", "$") for word in re.findall('"(.*?)"', line)]
    words = [word.encode().decode("unicode_escape") for word in words]
    with open(STATE / "log", "w") as log:
        process = subprocess.Popen(words, cwd=Path.home(), stdout=log, stderr=log)
    (STATE / "pid").write_text(str(process.pid))


def main(program, words):
    if program == "journalctl":
        print((STATE / "log").read_text(), end="")
    elif program == "loginctl":
        (STATE / "lingers").touch()
    elif "show" in words:
        print(f"ActiveState={'active' if running() else 'failed'}\nMainPID={running()}")
        print(f"UnitFileState={'enabled' if (STATE / 'enabled').exists() else 'disabled'}")
    elif "enable" in words:
        (STATE / "enabled").touch()
    elif "disable" in words:
        (STATE / "enabled").unlink(missing_ok=True)
        stop()
    elif "restart" in words:
        stop()
        start()


main(Path(sys.argv[0]).name, sys.argv[1:])
