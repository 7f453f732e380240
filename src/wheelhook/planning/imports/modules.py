"""Tells which modules a wheel provides, and which a device's Python will have."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from wheelhook.model.wheel import Wheel

# From each release's "What's New": https://docs.python.org/3/whatsnew/
# The private names are from its `sys.stdlib_module_names`.
_ADDED = {
    9: "graphlib zoneinfo",
    11: "tomllib _tokenize _typing",
    12: "_pydatetime _pylong _sha2",
    13: """
        _colorize _interpchannels _interpqueues _interpreters _opcode_metadata _pyrepl _suggestions
        _sysconfig
    """,
    14: "annotationlib compression _ast_unparse _hmac _py_warnings _remote_debugging _types _zstd",
    15: "profiling",
}
_REMOVED = {
    8: "macpath",
    9: "_dummy_thread dummy_threading",
    10: "formatter parser symbol",
    11: "binhex",
    12: "asynchat asyncore distutils imp smtpd _bootsubprocess _sha256 _sha512",
    13: """
        aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap nis nntplib ossaudiodev pipes
        sndhdr spwd sunau telnetlib uu xdrlib _crypt
    """,
    14: "_compression",
    15: "sre_compile sre_constants sre_parse",
}
_OTHER_SYSTEMS = "_overlapped _scproxy _winapi _wmi msilib msvcrt nt winreg winsound"
#: The parts that distributions often put in packages of their own.
SPLIT_OFF = frozenset({"distutils", "ensurepip", "idlelib", "lib2to3", "tkinter", "turtle"})


@functools.cache
def standard_library(minor: int) -> frozenset[str]:
    """The top-level modules of Python 3.`minor`."""
    names = {*sys.stdlib_module_names, "__main__", "test"} - set(_OTHER_SYSTEMS.split())
    for since, added in _ADDED.items():
        names = names.union(added.split()) if minor >= since else names.difference(added.split())
    for since, gone in _REMOVED.items():
        names = names.union(gone.split()) if minor < since else names.difference(gone.split())
    return frozenset(names)


_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:[^\W\d]\w*/)*[^\W\d]\w*)\.(?:py|pyc|(?:[\w-]+\.)?so)"
)
_PATH_FILE_BYTES = 2**20
#: How much of a module is read.
SOURCE_BYTES = 4 * 2**20


class Provided(NamedTuple):
    """A wheel's outermost modules, and the folders outside it that it adds to `sys.path`.

    A namespace package is shared, so it is the modules inside one that are outermost.
    """

    modules: list[str]
    folders: list[str]


def modules_in(members: Iterable[str]) -> dict[str, str]:
    """Each module's file, by its dotted name. Source wins over a compiled file."""
    modules: dict[str, str] = {}
    for found in filter(None, map(_MODULE.fullmatch, members)):
        name = found[1].replace("/", ".").removesuffix(".__init__")
        if name not in modules or found[0].endswith(".py"):
            modules[name] = found[0]
    return modules


def source_in(wheel: Wheel, member: str) -> bytes:
    """A member's Python code. It is empty for any other kind of file."""
    return wheel.head(member, SOURCE_BYTES) if member.endswith(".py") else b""


def prefixes(name: str) -> list[str]:
    """The modules that importing `name` goes through, itself last."""
    parts = name.split(".")
    return [".".join(parts[: length + 1]) for length in range(len(parts))]


def outermost(modules: dict[str, str]) -> list[str]:
    return [name for name in modules if modules.keys().isdisjoint(prefixes(name)[:-1])]


def provided_by(wheel: Wheel) -> Provided:
    return Provided(*wheel.remember("provides-1", lambda: _provided_by(wheel)))


def _provided_by(wheel: Wheel) -> Provided:
    provided = Provided(outermost(modules_in(wheel.members)), [])
    for member in wheel.members:
        if member.endswith(".pth") and member.count("/") in (0, 2):
            for line in _path_lines(wheel.head(member, _PATH_FILE_BYTES)):
                inside = [path.removeprefix(f"{line}/") for path in wheel.members]
                provided.modules.extend(outermost(modules_in(inside)))
                provided.folders.extend([line] if line.startswith("/") else [])
        elif re.fullmatch(r"[^/]*editable[^/]*\.py", member):
            # An editable install's import hook names the modules that it stands for.
            text = wheel.head(member, _PATH_FILE_BYTES).decode(errors="replace")
            provided.modules.extend(re.findall(r"""['"]([\w.]+)['"]""", text))
    if "_distutils_hack" in provided.modules:  # setuptools' import hook
        provided.modules.append("distutils")
    return provided


def _path_lines(text: bytes) -> Iterator[str]:
    for line in text.decode(errors="replace").splitlines():
        if line.strip() and not line.startswith(("#", "import ", "import\t")):
            yield os.path.normpath(line.strip())


class Importable:
    """The modules that a device will have, once a change is made.

    They are those of the `new` wheels, and those in `folders` that no `leaving` package owns.
    The packages that are `staying` are read only if that is not enough.
    """

    def __init__(
        self,
        new: Iterable[Wheel],
        folders: Sequence[str],
        leaving: Iterable[Wheel],
        staying: Callable[[], Iterable[Wheel]],
    ) -> None:
        provided = list(map(provided_by, new))
        self._new = {name for own in provided for name in own.modules}
        self._namespaces = {prefix for name in self._new for prefix in prefixes(name)[:-1]}
        self._given_folders = [*folders, *(folder for own in provided for folder in own.folders)]
        self._leaving = {name for wheel in leaving for name in provided_by(wheel).modules}
        self._staying_wheels = staying
        self._entries = functools.cache(_entries)

    @property
    def loses_a_module(self) -> bool:
        return any(map(self.missing_part, self._leaving))

    def missing_part(self, name: str) -> str | None:
        """The first module on the way to `name` that won't be there, or None if all will."""
        for prefix in prefixes(name):
            if prefix in self._new or self._is_on_disk(prefix, as_namespace=False):
                return None
            if not (prefix in self._namespaces or self._is_on_disk(prefix, as_namespace=True)):
                return None if prefix in self._staying else prefix
        return None

    def is_in_a_folder(self, name: str) -> bool:
        """Whether a module is on the disk, where any package may have put it."""
        return self._is_on_disk(name, as_namespace=True)

    def system_lacks(self, part: str) -> bool:
        """Whether a package is only in the system's folders, and is there without this `part`."""
        top = part.partition(".")[0]
        if top in self._new or part in self._new or not self._folders[1:]:
            return False
        is_own = top in self._entries(self._folders[0])[1]
        is_there = self._is_on_disk(top, as_namespace=False)
        return is_there and not is_own and not self._is_on_disk(part, as_namespace=True)

    def _is_on_disk(self, name: str, *, as_namespace: bool) -> bool:
        *parents, last = name.split(".")
        for place, folder in enumerate(self._folders):
            if place == 0 and name in self._leaving:
                continue
            parent = os.path.join(folder, *parents)
            modules, subfolders = self._entries(parent)
            if last in modules:
                return True
            if last in subfolders:
                return as_namespace or "__init__" in self._entries(f"{parent}/{last}")[0]
        return False

    @functools.cached_property
    def _folders(self) -> list[str]:
        """The given ones, then those that their .pth files add."""
        added = []
        for folder in self._given_folders:
            with contextlib.suppress(OSError):
                for filename in (name for name in os.listdir(folder) if name.endswith(".pth")):
                    with open(f"{folder}/{filename}", "rb") as stream:
                        added += [os.path.join(folder, line) for line in _path_lines(stream.read())]
        return [*self._given_folders, *added]

    @functools.cached_property
    def _staying(self) -> set[str]:
        return {name for wheel in self._staying_wheels() for name in provided_by(wheel).modules}


def _entries(folder: str) -> tuple[set[str], set[str]]:
    """The modules that are files in a folder, and the names that may be folders."""
    try:
        names = os.listdir(folder)
    except OSError:
        names = []
    return {found[1] for found in map(_MODULE.fullmatch, names) if found}, set(names)
