"""Runs apt on this machine. It removes nothing, and says what it will do before sudo asks."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from wheelhook.model.errors import InstallError
from wheelhook.model.events import Event
from wheelhook.model.text import as_clock, counted, one_line, printable
from wheelhook.store.disk import temporary_folder
from wheelhook.toolkit import Console

# Nobody could answer a question, and what apt says is read in English. --quiet would add to the
# configured level, and at level 2 apt lists no packages.
_APT_GET = ("env", "LC_ALL=C", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-oquiet=1")
_INSTALL = (
    "install",
    "--yes",
    "--no-remove",
    "--no-upgrade",
    "--no-install-recommends",
    "-oAPT::Cmd::Pattern-Only=true",  # or else an unknown name is taken as a regular expression
    "-oDpkg::Options::=--force-confold",
    "-oDpkg::Use-Pty=false",
)
_UNKNOWN = re.compile(r"Unable to locate package|has no installation candidate")
_OLD_LISTS = re.compile(rf"{_UNKNOWN.pattern}|Failed to fetch|unmet dependencies")
_LOCKED = re.compile(r"Could not get lock(?:.* held by (process .*))?")
_LOCK_MINUTES = 30
_ONE_AT_A_TIME = threading.Lock()


def install_packages(packages: Sequence[str], console: Console) -> None:
    with _ONE_AT_A_TIME:
        _Installation(packages, console).run()


class _Result(NamedTuple):
    """The exit status of apt-get, and all that it printed."""

    status: int
    text: str

    @property
    def suggests_old_lists(self) -> bool:
        return bool(self.status and _OLD_LISTS.search(self.text))

    @property
    def errors(self) -> str:
        lines = self.text.strip().splitlines()
        errors = [line for line in lines if re.match(r"E: |dpkg: |.* Depends: ", line)]
        return "".join(f"  {line.strip()}\n" for line in (errors or lines)[-6:])

    def packages(self, outcome: str) -> list[str]:
        """The packages that would be "installed", "upgraded" or "REMOVED"."""
        heading = rf"The following (?:NEW )?packages will be {outcome}:\n"
        return "".join(re.findall(rf"{heading}((?: .*\n)+)", self.text)).split()

    def summary(self) -> str:
        names = [*self.packages("installed"), *self.packages("upgraded")]
        download = re.search(r"Need to get ([\d.,]+ \w+)", self.text)
        space = re.search(r"After this operation, (.*) of additional disk", self.text)
        return (
            f"apt will install {counted(len(names), 'package')} "
            f"({download[1] if download else '0 B'} to download, "
            f"{space[1] if space else '0 B'} more on disk): {' '.join(names)}"
        )


class _Installation:
    """Installs some Debian packages, with sudo unless we are root."""

    def __init__(self, packages: Sequence[str], console: Console) -> None:
        self._packages, self._console = packages, console
        self._sudo = ["sudo", "--non-interactive"] if os.geteuid() else []
        self._by_hand = f"{'sudo ' if self._sudo else ''}apt install {' '.join(packages)}"
        self._start, self._ticks = time.monotonic(), itertools.count(1)
        self._has_updated, self._update_errors = False, ""

    def run(self) -> None:
        for program in "apt-get", *self._sudo[:1]:
            if not shutil.which(program):
                raise InstallError(
                    f"`install_apt` needs {program}, which is not here. "
                    f"Install these yourself: {' '.join(self._packages)}"
                )
        preview = self._preview()
        needs_new_lists = preview.suggests_old_lists
        if needs_new_lists:
            preview = self._preview_with_new_lists()
        if preview.packages("REMOVED") or _UNKNOWN.search(preview.text):
            raise self._failure(preview)
        if preview.status:  # perhaps only because another apt is halfway through its work
            self._console.note(f"apt will install {' '.join(self._packages)}")
        elif preview.packages("installed"):
            self._console.note(preview.summary())
        else:
            return  # another build has just had them installed

        if needs_new_lists and not self._has_updated:
            self._update()
        answer = self._install()
        if answer.suggests_old_lists and not self._has_updated:
            self._update()
            answer = self._install()
        if answer.status:
            raise self._failure(answer)

    def _preview(self, *settings: str) -> _Result:
        """What an install would do. It needs neither root nor a lock."""
        command = [*_APT_GET, *settings, *_INSTALL, "--print-uris", *self._packages]
        return self._run("Asking apt", command)

    def _preview_with_new_lists(self) -> _Result:
        """Preview with fresh lists. If sudo would ask for a password, they are a private copy."""
        if not (self._can_ask_for_password() and self._needs_password()):
            self._update()
            return self._preview()
        with temporary_folder() as folder:
            os.mkdir(f"{folder}/partial")
            own = [f"-oDir::State::Lists={folder}", f"-oDir::Cache::pkgcache={folder}/cache.bin"]
            own.append("-oDir::Cache::srcpkgcache=")  # or else apt tries to write the system's
            update = self._run("Fetching apt's lists", [*_APT_GET, *own, "update"])
            self._keep_errors_of(update)
            return self._preview(*own)

    def _update(self) -> None:
        self._keep_errors_of(self._as_root("Updating apt's lists", "update"))
        self._has_updated = True

    def _keep_errors_of(self, update: _Result) -> None:
        """An archive that fails matters only if the packages can't be had without it."""
        errors = re.findall(r"(?m)^(?:E: |W: Failed).*\n", update.text)
        self._update_errors = "".join(f"  {line}" for line in errors[:3])

    def _install(self) -> _Result:
        return self._as_root("Installing with apt", *_INSTALL, *self._packages)

    def _as_root(self, doing: str, *arguments: str) -> _Result:
        """Run apt-get once it can have its locks. Its own option waits for only one of three."""
        self._authorise()
        deadline = time.monotonic() + _LOCK_MINUTES * 60
        for attempt in itertools.count():
            answer = self._run(doing, [*self._sudo, *_APT_GET, *arguments])
            locked = _LOCKED.search(answer.text)
            if not (answer.status and locked):
                break
            holder = locked[1] or "another program"
            if time.monotonic() > deadline:
                raise InstallError(
                    f"{holder} has been using apt for {_LOCK_MINUTES} minutes. "
                    "Run this again when it has finished."
                )
            if not attempt:
                self._console.note(f"waiting for {holder}, which is using apt")
            time.sleep(1)
            self._tick("Waiting for apt")
        return answer

    def _can_ask_for_password(self) -> bool:
        return (self._console.may_ask and "SUDO_ASKPASS" in os.environ) or self._has_a_terminal()

    def _has_a_terminal(self) -> bool:
        try:
            with open("/dev/tty", "rb"):  # where sudo asks, whatever is redirected
                return self._console.may_ask
        except OSError:
            return False

    def _needs_password(self) -> bool:
        return bool(self._sudo and self._run("Asking sudo", [*self._sudo, "true"]).status)

    def _authorise(self) -> None:
        """Have sudo ask for its password, with nothing drawn over the question."""
        if not self._needs_password():
            return
        if not self._can_ask_for_password():
            reason = "there is no terminal" if self._console.may_ask else "`no_input` is set"
            raise InstallError(
                f"sudo needs a password to run apt, and {reason}. "
                f"Run this first:\n  sudo apt update && {self._by_hand}"
            )
        command = ["sudo", "--validate", *([] if self._has_a_terminal() else ["--askpass"])]
        with self._console.paused():
            status = subprocess.run(command, stdout=sys.stderr).returncode
        if status:
            raise InstallError(f"sudo refused. Have an administrator run:\n  {self._by_hand}")

    def _run(self, doing: str, command: list[str]) -> _Result:
        """Run a command, and show its last line as progress.

        It writes to a file and is never killed, so that dpkg can finish even if we are stopped.
        """
        with tempfile.TemporaryFile() as log:

            def printed() -> str:
                size = os.fstat(log.fileno()).st_size
                return os.pread(log.fileno(), size, 0).decode(errors="replace")

            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            while process.returncode is None:
                try:
                    process.wait(1)
                except subprocess.TimeoutExpired:
                    self._tick(doing, *printed().strip().splitlines()[-1:])
            answer = _Result(process.returncode, printed())
        self._console.show_event(Event("detail", printable(f"{' '.join(command)}\n{answer.text}")))
        return answer

    def _tick(self, doing: str, line: str = "") -> None:
        message = one_line(f"{doing} ({as_clock(time.monotonic() - self._start)}) {line}")
        self._console.show_event(Event("step", message, seconds=next(self._ticks)))

    def _failure(self, answer: _Result) -> InstallError:
        wanted = " ".join(self._packages)
        if removed := " ".join(answer.packages("REMOVED")):
            return InstallError(
                f"apt would remove {removed} to install {wanted}, so nothing was installed. "
                f"Run this again without `install_apt`, or if you can do without {removed}, run:\n"
                f"  {self._by_hand}"
            )
        return InstallError(
            f"apt could not install {wanted}:\n{self._update_errors}{answer.errors}"
            "Mend that and run this again, or drop `install_apt` to go on without apt."
        )
