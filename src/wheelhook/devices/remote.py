"""A board at the other end of ssh: asks what it is, sends it a bundle, and runs wheelhook there."""

from __future__ import annotations

import contextlib
import errno
import json
import re
import shlex
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.devices import remote_script
from wheelhook.devices.ssh import Connection
from wheelhook.model import limits
from wheelhook.model.errors import InstallError
from wheelhook.model.pythons import is_within, requested_version
from wheelhook.model.text import in_bytes

# The remote shell sees only this. All else comes on stdin, so no name is ever read as a command.
_START = "import sys; source = sys.stdin.buffer; exec(source.read(int(source.readline())))"
START_COMMAND = f"python3 -I -c {shlex.quote(_START)}"
_NEW = -1
# Naming a piece that the board has costs about as much as sending this many bytes.
_SMALLEST_PIECE = 16


class _Transfer(NamedTuple):
    """How the board makes a file: of `parts` of its own file `base`, and of new ones.

    A part is its start in `base` or _NEW, its start in the file, and its length.
    """

    name: str
    base: str
    parts: list[tuple[int, int, int]]


class Exit(NamedTuple):
    """How wheelhook ended on the board: its status, its JSON if any, and its last words."""

    status: int
    data: dict[str, Any]
    error: str


class Remote:
    """The PC's end of remote_script.py.

    `tell` is given each line of progress. `ask_password` is called when the board's sudo needs one.
    """

    def __init__(
        self,
        connection: Connection,
        tell: Callable[[str], object],
        ask_password: Callable[[], str | None],
    ) -> None:
        self._connection, self._tell, self._ask_password = connection, tell, ask_password
        self.host, self._error = connection.host, list[str]()
        source = Path(remote_script.__file__).read_bytes()
        self.sent_bytes = 0
        self._write(b"%d\n%s" % (len(source), source))

    def facts(self) -> Mapping[str, Any]:
        """What the probe says of the board's python3."""
        script = Path(__file__).with_name("probe_script.py").read_text()
        return dict(self._call("probe", script=script))

    def tools_python(self, application: str) -> Version | None:
        """The version of the Python that the application has there, if it is installed."""
        return requested_version(self._call("tools_python", name=application))

    def python_within(self, wanted: Version) -> Version | None:
        """The exact version of the board's Python that would be taken for the wanted one."""
        found = self._call("pythons", minor=f"{wanted.major}.{wanted.minor}")
        versions = filter(None, map(requested_version, found))
        return next((version for version in versions if is_within(version, wanted)), None)

    def open(self, application: str) -> dict[str, str]:
        """Take the application's folder on the board. Returns the hashes of the files in it."""
        return dict(self._call("open", name=application))

    def send(self, folder: Path, wanted: Mapping[str, str], present: Mapping[str, str]) -> None:
        """Make the board's folder equal to ours. Both are given as hashes, by file name."""
        due = [name for name in wanted if present.get(name) != wanted[name]]
        obsolete = [name for name in present if name not in wanted]
        earlier = {_without_version(name): name for name in obsolete}
        bases = {
            name: name if name in present else earlier.get(_without_version(name)) for name in due
        }
        known = list(filter(None, bases.values()))
        theirs = dict(zip(known, self._call("pieces", names=known), strict=True))
        transfers = [
            _transfer(folder, name, base or "", theirs.get(base or "", ()))
            for name, base in bases.items()
        ]
        size = sum(length for transfer in transfers for _, _, length in transfer.parts)
        if size > (free := self._call("free_bytes")):
            raise self._full(f"the bundle needs {in_bytes(size)}, and {in_bytes(free)} is free")

        self._request("receive", files=len(transfers), obsolete=obsolete)
        for name, base, parts in transfers:
            header = {"name": name, "base": base, "parts": [part[::2] for part in parts]}
            self._frame(json.dumps(header).encode())
            # A whole archive is compressed already, but its headers alone are not.
            is_packed = not base and name.endswith((".whl", ".zip", ".pyz", ".gz"))
            with open(folder / name, "rb") as stream:
                for _, start, length in (part for part in parts if part[0] == _NEW):
                    for block in remote_script.blocks(stream, start, length):
                        self._frame(block, level=0 if is_packed else 6)
        self._answer()

    def run(self, program: str, arguments: Sequence[str], *, names_the_bundle: bool) -> Exit:
        """Run the wheelhook in the board's folder. Its arguments may end with that folder."""
        self._error.clear()
        answer = self._call(
            "run", program=program, arguments=arguments, names_the_bundle=names_the_bundle
        )
        data = {}
        with contextlib.suppress(ValueError):  # it was killed, or never started
            # A sitecustomize may print before it.
            data = json.loads(answer["output"][answer["output"].index('{\n  "format"') :])
        return Exit(answer["status"], data, "\n".join(self._error))

    def _call(self, method: str, **arguments: object) -> Any:
        self._request(method, **arguments)
        return self._answer()

    def _request(self, method: str, **arguments: object) -> None:
        self._frame(json.dumps({"do": method, **arguments}).encode())

    def _frame(self, data: bytes, level: int = 6) -> None:
        packed = zlib.compress(data, level)
        self._write(len(packed).to_bytes(4) + packed)

    def _write(self, data: bytes) -> None:
        try:
            with self._connection.in_use():
                self._connection.input.write(data)
                self._connection.input.flush()
        except OSError:
            self._answer()  # the board may have said why it stopped
            raise self._connection.failure() from None
        self.sent_bytes += len(data)

    def _answer(self) -> Any:
        """The result of the request that is under way."""
        while True:
            message = self._message()
            if "result" in message:
                return message["result"]
            if "line" in message:
                self._pass_on(message["line"])
            elif "wants_password" in message:
                password = self._connection.take_password() or self._ask_password()
                if password is None:
                    raise InstallError(
                        f"sudo on {self.host} needs a password to install system packages, and "
                        "there is nobody to ask. Run this on a terminal."
                    )
                self._frame(password.encode())
            elif message["errno"] in (errno.ENOSPC, errno.EDQUOT):
                raise self._full("the bundle could not be written")
            else:
                raise InstallError(
                    f"{self.host} could not take the bundle: {message['failure']}. "
                    "Nothing has changed. Check that its card and that folder can be written to."
                )

    def _message(self) -> dict[str, Any]:
        while True:
            with self._connection.in_use():
                line = self._connection.output.readline(limits.DOCUMENT_BYTES)
            if not line.endswith(b"\n"):
                raise self._connection.failure()
            if line.startswith(mark := remote_script.MARK.encode()):
                self._connection.has_answered.set()
                return dict(json.loads(line.removeprefix(mark)))

    def _pass_on(self, line: str) -> None:
        # A failure is shown once, at the end.
        if self._error or line.startswith(("error: ", "Traceback ")):
            self._error.append(line)
        else:
            self._tell(line)

    def _full(self, cause: str) -> InstallError:
        return InstallError(
            f"the card of {self.host} is full: {cause}. Nothing has changed. "
            "Free some space there, and run this again."
        )


def _without_version(name: str) -> str:
    """What the names of a project's wheels, or of their bytecode, have in common."""
    return re.sub(r"-[^/]*$", "", name)


def _transfer(folder: Path, name: str, base: str, theirs: Iterable[Sequence[Any]]) -> _Transfer:
    """The way to make a file with the least to send, given the pieces of the board's `base`."""
    if not base:
        return _Transfer(name, base, [(_NEW, 0, (folder / name).stat().st_size)])
    starts = {digest: start for digest, start, _ in theirs}
    at = {start: digest for digest, start, _ in theirs}
    parts: list[tuple[int, int, int]] = []
    for digest, start, length in remote_script.pieces(folder / name):
        source = starts.get(digest, _NEW) if length >= _SMALLEST_PIECE else _NEW
        if parts:  # a piece that follows on from the last makes it longer
            last_source, last_start, last_length = parts[-1]
            is_next_in_base = last_source != _NEW and at.get(last_source + last_length) == digest
            if is_next_in_base or source == last_source == _NEW:
                parts[-1] = last_source, last_start, last_length + length
                continue
        parts.append((source, start, length))
    return _Transfer(name, base, parts)
