"""Runs this machine's apt on another release's archive, with state folders of our own."""

from __future__ import annotations

import functools
import os
import pwd
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from wheelhook.disk.durable import replace_file
from wheelhook.model.errors import SourceError
from wheelhook.model.settings import Settings
from wheelhook.model.urls import host_of, is_web

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_MAIN_MIRROR = "http://deb.debian.org/debian"
# All that is taken from the machine's own configuration: how to reach a mirror, and its clock.
_INHERITED = re.compile(
    r'(Acquire::(?:https?::\S+|Retries|ForceIPv.|Check-Date|Check-Valid-Until)) "(.+)";',
    re.IGNORECASE,
)
_ERROR_LINES = 6


class AptError(SourceError):
    """apt failed. `output` is the end of its output."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


class Apt:
    """apt for one release and architecture. It changes nothing outside `folder`."""

    def __init__(self, folder: str, release: str, architecture: str, settings: Settings) -> None:
        self.folder, self._settings = folder, settings
        self._release, self._architecture = release, architecture

    @property
    def mirror(self) -> str:
        return self._settings.debian_mirror or _default_mirror()

    def run(self, *arguments: str, options: Sequence[str] = (), cwd: str | None = None) -> str:
        """The output of apt-get. `options` are settings, as KEY=VALUE."""
        if self._settings.offline and "--print-uris" not in arguments:
            raise SourceError(
                f"Debian {self._release}'s packages for {self._architecture} are not all "
                "in the cache, and --offline is set. Run once without it."
            )
        self._configure()
        flags = [f"-o{option}" for option in [*self._network(), *options]]
        variables = {**os.environ, "APT_CONFIG": f"{self.folder}/apt.conf", "LC_ALL": "C"}
        done = subprocess.run(
            ["apt-get", "-qq", *flags, *arguments],
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            lines = (done.stdout + done.stderr).splitlines()[-_ERROR_LINES:]
            output = "\n".join(f"  {line}" for line in lines)
            raise AptError(
                f"apt failed on Debian {self._release} for {self._architecture}, "
                f"at {self.mirror}:\n{output}\n"
                "Check the network, and that debian-archive-keyring is up to date. "
                "The debian-mirror setting names another mirror; "
                "old releases are at http://archive.debian.org/debian.",
                output,
            )
        return done.stdout

    def _configure(self) -> None:
        folder = self.folder
        for part in "lists/partial", "cache/archives/partial", "none":
            os.makedirs(f"{folder}/{part}", exist_ok=True)
        settings = {
            # The machine's own hooks and pins are for its own packages.
            "Dir::Etc::Parts": f"{folder}/none",
            "Dir::Etc::Main": os.devnull,
            "Dir::Etc::Preferences": os.devnull,
            "Dir::Etc::PreferencesParts": f"{folder}/none",
            "Dir::Etc::SourceList": f"{folder}/sources.list",
            "Dir::Etc::SourceParts": f"{folder}/none",
            "Dir::State": folder,
            "Dir::State::Status": f"{folder}/status",
            "Dir::Cache": f"{folder}/cache",
            "Dir::Log": f"{folder}/none",
            "APT::Architecture": self._architecture,
            "APT::Architectures": self._architecture,
            "APT::Install-Recommends": "false",
            "APT::Update::Error-Mode": "any",
            "APT::Sandbox::User": _user(),
            "Acquire::Languages": "none",
            "Debug::NoLocking": "true",  # the caller holds the folder's lock
        }
        texts = {
            "apt.conf": "".join(f'{key} "{value}";\n' for key, value in settings.items()),
            "sources.list": f"deb [signed-by={KEYRING}] {self.mirror} {self._release} main\n",
            "status": "",
        }
        for name, text in texts.items():
            path = Path(folder, name)
            if not path.exists() or path.read_text() != text:  # apt goes by their times
                replace_file(path, text.encode())

    def _network(self) -> list[str]:
        options = ["Acquire::Retries=3", *_inherited_options()]
        if proxy := self._settings.proxy:
            options += [f"Acquire::http::Proxy={proxy}", f"Acquire::https::Proxy={proxy}"]
        if self._settings.cert:
            options.append(f"Acquire::https::CaInfo={self._settings.cert}")
        return options


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "root"


def _output_of(*command: str) -> str:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    ).stdout


@functools.cache
def _inherited_options() -> list[str]:
    dump = _output_of("apt-config", "dump", "Acquire")
    return [f"{key}={value}" for key, value in _INHERITED.findall(dump)]


@functools.cache
def _default_mirror() -> str:
    """The machine's own mirror if that is Debian's, else Debian's main one."""
    listed = _output_of("apt-get", "indextargets", "--format", "$(LABEL)|$(REPO_URI)")
    for label, _, address in (line.partition("|") for line in listed.splitlines()):
        # Snapshots, discs and mirror lists have only the machine's own release.
        if label == "Debian" and is_web(address) and host_of(address) != "snapshot.debian.org":
            return address.rstrip("/")
    return _MAIN_MIRROR
