"""A system plugin: tells wheelhook about Alpine Linux and its package manager, apk."""

import re
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from wheelhook import Console, Device, InstallError, System, hookimpl

TOOLS = {
    "cc": ["build-base"],
    "Python.h": ["python3-dev"],
    "pkg-config": ["pkgconf"],
    "cargo": ["cargo"],
}


@hookimpl
def wheelhook_system(device: Device) -> System | None:
    return Alpine(device) if device.family == "alpine" else None


class Alpine(System):
    name, manager = "Alpine", "apk"

    def library_package(self, name: str) -> str | None:
        # apk finds a library's package by itself, so this needs no table.
        return f"so:{name}" if ".so." in name else None

    def tool_packages(self, tool: str) -> Sequence[str]:
        return TOOLS.get(tool, [])

    def missing(self, packages: Collection[str]) -> Sequence[str]:
        return sorted(set(packages) - self._installed())

    def install_command(self, packages: Sequence[str]) -> str:
        return f"apk add {' '.join(packages)}"

    def install(self, packages: Sequence[str], console: Console) -> None:
        command = self.install_command(packages)
        console.note(f"running {command}")
        done = subprocess.run(["apk", "add", *packages], capture_output=True, text=True)
        if done.returncode:
            raise InstallError(f"apk failed: {done.stderr.strip()}\nAs root, run: {command}")

    def _installed(self) -> set[str]:
        """The names of the installed packages (P:), and of all that they provide (p:)."""
        database = Path(f"{self.device.root}/lib/apk/db/installed")
        if self.device.root is None or not database.exists():
            return set()
        lines = re.findall(r"(?m)^[Pp]:(.*)", database.read_text(errors="replace"))
        return {word.partition("=")[0] for line in lines for word in line.split()}
