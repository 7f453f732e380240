"""Installs the wheelhook in this folder as a command, with nothing but Python and its venv module.

It goes where `wheelhook tool` keeps every tool. Run it again to upgrade.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

HOME = Path.home()
TOOL = Path(os.getenv("XDG_DATA_HOME") or HOME / ".local/share", "wheelhook/tools/wheelhook")
COMMAND = Path(os.getenv("XDG_BIN_HOME") or HOME / ".local/bin", "wheelhook")
SECONDS_A_DOT = 3


def bundled_pip() -> Path:
    for folder in (
        Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"),
        Path("/usr/share/python-wheels"),
    ):
        for wheel in folder.glob("pip-*.whl"):
            return wheel
    sys.exit("This Python comes with no pip. Run: sudo apt install python3-venv")


def run_with_dots(command: list[str], variables: dict[str, str]) -> int:
    with subprocess.Popen(command, env=variables) as process:
        while True:
            try:
                return process.wait(SECONDS_A_DOT)
            except subprocess.TimeoutExpired:
                print(".", end="", flush=True)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("wheelhook needs Python 3.11 or later, which Raspberry Pi OS has since bookworm.")
    wheel = bundled_pip()
    print("Installing wheelhook, which takes a small Pi a few minutes ", end="", flush=True)
    venv.create(TOOL, symlinks=True)
    with tempfile.TemporaryDirectory(dir=TOOL) as folder:
        # Unpacked, pip keeps its bytecode between its several starts. ensurepip is far slower.
        with zipfile.ZipFile(wheel) as packed:
            packed.extractall(folder)
        pip = [f"{TOOL}/bin/python", "-m", "pip"]
        options = ["--quiet", "--disable-pip-version-check", "--no-user", "--upgrade"]
        source = str(Path(__file__).resolve().parent)
        variables = {**os.environ, "PYTHONPATH": folder, "TMPDIR": folder}
        status = run_with_dots([*pip, "install", *options, source], variables)
    if status:
        sys.exit("\npip failed, as it says above. Check the network, and run this again.")
    COMMAND.parent.mkdir(parents=True, exist_ok=True)
    COMMAND.unlink(missing_ok=True)
    COMMAND.symlink_to(TOOL.absolute() / "bin/wheelhook")
    print(f"\nThe command is {COMMAND}")


if __name__ == "__main__":
    main()
