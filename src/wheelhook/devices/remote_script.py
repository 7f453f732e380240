"""The board's end of a deployment: it receives a bundle, and starts the wheelhook in it.

Its source is sent to any Python from 3.7 on, so it uses the standard library alone. A request is a
frame of JSON on stdin: a length, and that many bytes for zlib. An answer is a line of JSON on
stdout, after MARK, since a login script may print there too.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

MARK = "wheelhook-board: "
BLOCK_BYTES = 2**20
# sudo runs this for a password. It has the stdin and the stderr of the wheelhook that we started.
ASKPASS = f"#!/bin/sh\necho '{MARK}' >&2\nexec head -n 1\n"


def blocks(stream: IO[bytes], start: int, length: int) -> Iterator[bytes]:
    stream.seek(start)
    for done in range(0, length, BLOCK_BYTES):
        yield stream.read(min(BLOCK_BYTES, length - done))


def digest(stream: IO[bytes], start: int, length: int) -> str:
    hashed = hashlib.sha256()
    for block in blocks(stream, start, length):
        hashed.update(block)
    return hashed.hexdigest()


def file_digest(path: Path) -> str:
    with open(path, "rb") as stream:
        return digest(stream, 0, path.stat().st_size)


def pieces(path: Path) -> list[tuple[str, int, int]]:
    """A file in pieces that a rebuild may leave as they are: each one's hash, start and length.

    In a zip, a member's data is apart from its header, which has the time of the build.
    """
    size = path.stat().st_size
    cuts = {0, size}
    with open(path, "rb") as stream:
        with contextlib.suppress(zipfile.BadZipFile, struct.error, OSError, ValueError):
            for member in zipfile.ZipFile(stream).infolist():
                stream.seek(member.header_offset + 26)  # the lengths of its name and its extras
                start = member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
                cuts |= {start, start + member.compress_size}
        starts = sorted(cut for cut in cuts if cut <= size)
        spans = [(start, starts[index + 1] - start) for index, start in enumerate(starts[:-1])]
        return [(digest(stream, *span), *span) for span in spans]


def data_folder() -> str:
    data = os.environ.get("XDG_DATA_HOME", "")
    return data if os.path.isabs(data) else os.path.expanduser("~/.local/share")


def python_commands(minor: str) -> list[str]:
    """What may be a Python of that version: on PATH, or else ours, uv's or pyenv's."""
    data = glob.escape(data_folder())
    pyenv = glob.escape(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    folders = [glob.escape(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    folders += [
        f"{data}/wheelhook/pythons/cpython-{minor}.*/python/bin",
        f"{data}/uv/python/cpython-{minor}.*/bin",
        f"{pyenv}/versions/{minor}.*/bin",
    ]
    return [path for each in folders for path in sorted(glob.glob(f"{each}/python{minor}"))[::-1]]


def version_of(python: str) -> str | None:
    """The version of a CPython that works, and is not free-threaded."""
    code = "import sys; print(*sys.version_info[:3], sys.implementation.name + sys.abiflags)"
    with contextlib.suppress(OSError):
        done = subprocess.run([python, "-Ic", code], stdin=subprocess.DEVNULL, capture_output=True)
        words = done.stdout.decode(errors="replace").split()[-4:]
        if words[3:] in (["cpython"], ["cpythonm"]):
            return ".".join(words[:3])
    return None


def read_frame() -> bytes:
    head = sys.stdin.buffer.read(4)
    data = sys.stdin.buffer.read(int.from_bytes(head, "big"))
    try:
        return zlib.decompress(data)
    except zlib.error:
        raise EOFError from None


def send(**message: object) -> None:
    """Tell the PC, if it is still there. An install goes on without it."""
    with contextlib.suppress(OSError), open(1, "w", closefd=False) as stream:
        stream.write(f"\n{MARK}{json.dumps(message)}\n")


class Board:
    """A method for each request. `open` comes before those that use the application's folder."""

    def probe(self, script: str) -> Any:
        names: dict[str, Any] = {"__name__": "probe"}
        exec(script, names)
        return names["facts"]()

    def tools_python(self, name: str) -> str | None:
        return version_of(f"{data_folder()}/wheelhook/tools/{name}/bin/python")

    def pythons(self, minor: str) -> list[str]:
        return list(filter(None, map(version_of, python_commands(minor))))

    def open(self, name: str) -> dict[str, str]:
        """Wait for any other deployment of the application. Returns its bundle's hashes."""
        self.folder = Path(data_folder(), "wheelhook/deployed", name)
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            send(line=f"note: waiting for an earlier deployment of {name} to finish")
            fcntl.flock(lock, fcntl.LOCK_EX)
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        return {str(path.relative_to(self.folder)): file_digest(path) for path in files}

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def pieces(self, names: list[str]) -> list[list[tuple[str, int, int]]]:
        return [pieces(self.folder / name) for name in names]

    def receive(self, files: int, obsolete: list[str]) -> None:
        for _ in range(files):
            self._write(**json.loads(read_frame()))
        for name in obsolete:
            with contextlib.suppress(OSError):  # its folder may still be in use
                (self.folder / name).unlink()
                (self.folder / name).parent.rmdir()

    def _write(self, name: str, base: str, parts: list[tuple[int, int]]) -> None:
        """Make a file of parts: a start in `base` and a length, or -1 for frames that follow."""
        draft = self.folder / ".draft"
        try:
            with open(draft, "wb") as new, open(self.folder / (base or draft), "rb") as old:
                for start, length in parts:
                    if start >= 0:
                        new.writelines(blocks(old, start, length))
                    else:
                        new.writelines(read_frame() for _ in range(0, length, BLOCK_BYTES))
        except BaseException:
            draft.unlink()
            raise
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        draft.replace(self.folder / name)

    def run(self, program: str, arguments: list[str], names_the_bundle: bool) -> dict[str, Any]:
        """Run the bundle's wheelhook to its end, whatever becomes of the connection."""
        command = [sys.executable, str(self.folder / program), *arguments]
        if names_the_bundle:
            command.append(str(self.folder))
        askpass = self.folder / ".askpass"
        askpass.write_text(ASKPASS)
        askpass.chmod(0o700)
        # A login would put the tools' commands on PATH, but ssh starts none for a command.
        commands = os.environ.get("XDG_BIN_HOME") or os.path.expanduser("~/.local/bin")
        path = os.pathsep.join([commands, *os.get_exec_path()])
        variables = {**os.environ, "PATH": path, "SUDO_ASKPASS": str(askpass)}
        with tempfile.TemporaryFile(dir=self.folder) as output:
            process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            self._relay(process)
            output.seek(0)
            return {"status": process.wait(), "output": output.read().decode(errors="replace")}

    def _relay(self, process: subprocess.Popen[bytes]) -> None:
        """Pass on what it says, and fetch the password that sudo asks for."""
        assert process.stdin and process.stderr
        for data in process.stderr:
            line = data.decode(errors="replace").rstrip("\n")
            if line != MARK:
                send(line=line)
                continue
            send(wants_password=True)
            try:
                process.stdin.write(read_frame() + b"\n")
                process.stdin.flush()
            except (EOFError, OSError, ValueError):
                process.stdin.close()


def main() -> None:
    board = Board()
    try:
        while True:
            request = json.loads(read_frame())
            send(result=getattr(board, request.pop("do"))(**request))
    except EOFError:
        pass
    except OSError as error:
        send(errno=error.errno, failure=str(error))


if __name__ == "__main__":
    main()
