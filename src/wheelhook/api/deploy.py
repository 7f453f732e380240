"""`deploy`: bundles an application for each kind of board, and has each board install it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.api.inputs import Asked
from wheelhook.devices.probe import device_from_facts
from wheelhook.devices.remote import START_COMMAND, Exit, Remote
from wheelhook.devices.remote_script import file_digest
from wheelhook.devices.ssh import Connection, check_host
from wheelhook.formats.bundle import MARK, ZIPAPP, application_of
from wheelhook.formats.inputs import LOCK_NAME, stated_name
from wheelhook.formats.pylock import parse_lock
from wheelhook.model import errors
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError, InstallError, WheelhookError
from wheelhook.model.events import Event
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.pythons import has_python
from wheelhook.model.reports import Deployment
from wheelhook.model.text import printable
from wheelhook.planning.operation import Operation
from wheelhook.store.disk import disk_errors, replace_file
from wheelhook.store.text import read_text
from wheelhook.store.threads import Once, map_in_threads

#: Takes a device, a folder, the Python that is wanted, and the board's own of that version.
WriteBundle = Callable[[Device, Path, Version | None, Version | None], object]
_BOARDS_AT_ONCE = 32
_ERRORS = {error.kind: error for error in WheelhookError.__subclasses__()}


class Orders(NamedTuple):
    """How each board is to install the application. These are arguments of `Session.deploy`."""

    service: bool | str
    health: str | None
    force: bool
    apt: bool | Callable[[str, Sequence[str]], bool]
    ask_password: Callable[[str], str | None] | None


class _Bundle(NamedTuple):
    folder: Path
    application: str
    #: By file name.
    hashes: Mapping[str, str]


class Deployer:
    """Works on all its hosts at once. One that fails doesn't stop the others."""

    def __init__(
        self, operation: Operation, hosts: Sequence[str], orders: Orders, scratch: Path
    ) -> None:
        for host in hosts:
            check_host(host)
        self._operation, self._hosts, self._orders = operation, list(dict.fromkeys(hosts)), orders
        self._scratch, self._reporter = scratch, operation.reporter
        # One build has all the cores, and one question the terminal.
        self._building, self._asking = threading.Lock(), threading.Lock()

    def deploy(
        self, asked: Asked, python: Version | None, write_bundle: WriteBundle
    ) -> tuple[Deployment, ...]:
        """Install what `write_bundle` puts into a folder for a device, on that version of Python.

        With no version, a board that has the application keeps it on the Python that it has.
        """
        bundles: Once[str, _Bundle] = Once()

        def install(remote: Remote, device: Device) -> Exit:
            wanted = python or self._earlier_python(remote, asked, device)
            is_another = wanted and not has_python(device, wanted)
            present = remote.python_within(wanted) if wanted and is_another else None

            def write(folder: Path) -> None:
                write_bundle(device, folder, wanted, present)

            # Boards of one kind seldom have the very same kernel.
            kind = json.dumps([{**device.to_json(), "kernel": ""}, str(wanted), str(present)])
            bundle = bundles.get(kind, lambda: self._bundle(asked, device, write))
            return self._install(remote, bundle)

        return self._on_each_host(install)

    def roll_back(self, name: str) -> tuple[Deployment, ...]:
        def roll_back(remote: Remote, device: Device) -> Exit:
            if ZIPAPP not in remote.open(name):
                raise InputError(f"{name} was never deployed to {remote.host}. Check its name.")
            return remote.run(ZIPAPP, ["tool", "rollback", "--json", name], names_the_bundle=False)

        return self._on_each_host(roll_back)

    def _on_each_host(self, act: Callable[[Remote, Device], Exit]) -> tuple[Deployment, ...]:
        def outcome(host: str) -> Deployment:
            ended, remote = Deployment(host), None
            try:
                with disk_errors(), self._connected(host) as remote:
                    device = self._device_of(remote)
                    ended = replace(ended, device=device)
                    answer = act(remote, device)
                if answer.status or not answer.data:
                    raise _error_of(host, answer)
                ended = replace(ended, result=answer.data)
            except WheelhookError as error:
                ended = replace(ended, error=error)
            return replace(ended, sent_bytes=remote.sent_bytes if remote else 0)

        return tuple(map_in_threads(outcome, self._hosts, _BOARDS_AT_ONCE))

    @contextlib.contextmanager
    def _connected(self, host: str) -> Iterator[Remote]:
        def ask_password() -> str | None:
            with self._asking:
                return self._orders.ask_password(host) if self._orders.ask_password else None

        self._reporter.step(f"Connecting to {host}", is_slow=True)
        tell, folder = functools.partial(self._tell, host), tempfile.mkdtemp(dir=self._scratch)
        may_ask = not self._operation.settings.no_input
        connection = Connection(host, START_COMMAND, Path(folder), tell, may_ask=may_ask)
        with contextlib.closing(connection):
            yield Remote(connection, tell, ask_password)

    def _tell(self, host: str, line: str) -> None:
        """Pass on a line that wheelhook has printed on a board."""
        label, _, rest = line.partition(": ")
        if label == "warning":
            self._reporter.emit(Event("warning", printable(f"{host}: {rest}")))
        elif label == "note":
            self._reporter.emit(Event("note", printable(f"{host}: {rest}")))
        elif line.strip():
            self._reporter.step(f"{host}: {line}", is_slow=True)

    def _device_of(self, remote: Remote) -> Device:
        """What the board is, under a name that all boards of its kind have."""
        facts = remote.facts()
        device = device_from_facts(facts)
        catalogue = self._operation.plugins.catalogue(self._operation.settings)
        board = catalogue.board_of_model(facts["model"]) if facts["model"] else ""
        width = {"aarch64": "-64", "armv7l": "-32"}.get(device.machine, "")
        name = f"{board}:{device.os}{width}" if board else f"{device.machine}:{device.os}"
        if device.python.release < (3, 11):
            raise InputError(
                f"{remote.host} has Python {device.python}, and wheelhook needs 3.11 or later. "
                "Upgrade its OS, or make a bundle and install that with pip."
            )
        return replace(device, name=name, board=board, root=None)

    def _install(self, remote: Remote, bundle: _Bundle) -> Exit:
        present = remote.open(bundle.application)
        self._reporter.step(f"Sending {bundle.application} to {remote.host}", is_slow=True)
        remote.send(bundle.folder, bundle.hashes, present)

        def install(*more: str) -> Exit:
            arguments = ["tool", "install", "--json", *self._flags(), *more]
            return remote.run(ZIPAPP, arguments, names_the_bundle=True)

        self._reporter.step(f"Installing on {remote.host}")
        apt = self._orders.apt
        if apt is True:
            return install("--apt")
        answer = install()
        if apt and (missing := answer.data.get("error", answer.data).get("apt")):
            with self._asking:
                is_agreed = apt(remote.host, missing)
            if is_agreed:
                return install("--apt")
        return answer

    def _flags(self) -> Iterator[str]:
        orders = self._orders
        if orders.service:
            yield "--service" if orders.service is True else f"--service-command={orders.service}"
        if orders.health:
            yield f"--health={orders.health}"
        if orders.force:
            yield "--force"
        if self._operation.settings.allow_broken:
            yield "--allow-broken"

    def _pins(self, asked: Asked, device: Device) -> Path:
        """Where the lock of the last bundle for this kind of board is kept."""
        named = [line.name or line.url for line in asked.inputs.requirements[:1]]
        key = repr([named, asked.lock and os.path.abspath(asked.lock.path), device.name])
        return Path(self._operation.store.deployed, hashlib.sha256(key.encode()).hexdigest())

    def _earlier_python(self, remote: Remote, asked: Asked, device: Device) -> Version | None:
        """The application's Python on this board, or else in its last bundle for such a board."""
        pins = self._pins(asked, device)
        earlier = parse_lock(read_text(pins), pins) if pins.exists() else None
        lines = [asked.project.requirement] if asked.project else asked.inputs.requirements[:1]
        names = [line.name or stated_name(line.url or "") for line in lines]
        for lock in filter(None, [asked.lock, earlier]):
            names += lock.made_with.get("application", ())
        name = next(filter(is_project_name, names), None)
        if version := remote.tools_python(normalise(name)) if name else None:
            minor = Version(f"{version.major}.{version.minor}")
            return None if has_python(device, minor) else minor
        return earlier.python if earlier else None

    def _bundle(self, asked: Asked, device: Device, write: Callable[[Path], object]) -> _Bundle:
        """A new bundle, with the versions that this kind of board was given last time."""
        pins = self._pins(asked, device)
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        (folder / MARK).touch()
        with self._building:
            self._reporter.step(f"Bundling for {device}", is_slow=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.copy(pins, folder / LOCK_NAME)
            write(folder)
            replace_file(pins, (folder / LOCK_NAME).read_bytes())
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        hashes = {str(path.relative_to(folder)): file_digest(path) for path in files}
        try:
            return _Bundle(folder, application_of(folder), hashes)
        except InputError:
            raise InputError(
                "none of these packages is plainly the application. Name it, or its folder, first."
            ) from None


def _error_of(host: str, answer: Exit) -> WheelhookError:
    """The board's own error, or else what it said as it died."""
    described: dict[str, Any] = answer.data.get("error", {})
    if kind := _ERRORS.get(described.get("kind", "")):
        error = kind(f"on {host}, {described['message']}")
        if isinstance(error, errors.NoFitError):
            error.apt = tuple(described["apt"])
        return error
    if answer.error.startswith("error: "):
        return InstallError(f"on {host}, {answer.error.removeprefix('error: ')}")
    return InstallError(
        f"wheelhook stopped on {host} with status {answer.status}, perhaps for lack of memory or "
        f"space. Run the same command again to finish.\n{answer.error}".strip()
    )
