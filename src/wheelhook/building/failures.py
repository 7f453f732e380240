"""Reads a failed build's log for the files that it lacked."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelhook.model.names import is_debian_package

#: The C and C++ compilers and Python's headers, by the name that they have on a board.
COMPILERS = "build-essential"

_HEADER = ("include/(?:TRIPLET/)?{}", "include/[^/ ]+/{}", "lib/TRIPLET/[^ ]*include/{}")
_LINKED = (r"lib/(?:TRIPLET/)?(?:[^/ ]+/)?lib{}\.so",)
_LOADED = ("lib/(?:TRIPLET/)?(?:[^/ ]+/)?{}",)
_PKG_CONFIG = (r"(?:lib/TRIPLET|lib|share)/pkgconfig/(?i:(?:lib)?{})\.pc",)
_PROGRAM = ("s?bin/{}",)
_NAME = r"([\w.+-]+)"
# How compilers, linkers, shells and build systems say it, and where such a file would be.
_COMPLAINTS = [
    (r"fatal error: ([\w./+-]+): No such file", _HEADER),
    (rf"cannot find -l{_NAME}", _LINKED),
    (rf"{_NAME}: cannot open shared object file", _LOADED),
    (rf"Package '?{_NAME}'?(?:, required by \S+| was)? not found", _PKG_CONFIG),
    (rf"No package '{_NAME}' found", _PKG_CONFIG),
    (rf"Dependency \"?'?{_NAME}'?\"? (?:not found|is required)", _PKG_CONFIG),
    (rf"Could NOT find {_NAME}", (*_PKG_CONFIG, r"lib/TRIPLET/lib(?i:{})\.so")),
    (rf"library '{_NAME}' not found", _LINKED),
    (r"(?:header|Header) '([\w./+-]+)' not (?:found|usable)", _HEADER),
    (rf"[Cc]ommand '{_NAME}' failed: No such file", _PROGRAM),
    (
        rf"(?:No such file or directory:|[Pp]rogram|unable to execute) '{_NAME}'(?! found: YES)",
        _PROGRAM,
    ),
    (rf"{_NAME}(?:: command|:| executable) not found", _PROGRAM),
    # A setup.py's own words.
    (rf"could not be found for {_NAME}", (*_LINKED, *_PKG_CONFIG)),
    (rf"\blib{_NAME} (?:development|dev|headers)\b", (*_LINKED, *_PKG_CONFIG)),
    (r"\b([\w/+-]+\.h)'?\"? (?:was |is )?(?:not found|missing)", _HEADER),
]
_NO_COMPILER = re.compile(r"(?:^|-)(?:gcc|g\+\+|cc|c\+\+)$|^(?:Python\.h|make|pkg-config)$")
_SAYS_NO_COMPILER = re.compile(
    r"Unknown compiler|CMAKE_C(XX)?_COMPILER|no acceptable C compiler|install gcc"
)


class Missing(NamedTuple):
    """A file that a build lacked, with its `package` if that is known, or `paths` to look up.

    `guess` is Debian's usual name for a package with those paths, for when no list has them.
    """

    name: str
    paths: tuple[str, ...] = ()
    package: str = ""
    guess: str = ""


def missing_in(log: str) -> Iterator[Missing]:
    """What the log complains of, the last complaint first: earlier ones may have been optional."""
    if _SAYS_NO_COMPILER.search(log):
        yield Missing("a compiler", package=COMPILERS)
    found = [
        (match.start(), match[1], places)
        for pattern, places in _COMPLAINTS
        for match in re.finditer(pattern, log)
    ]
    last_first = [(name, places) for _, name, places in sorted(found, reverse=True)]
    for name, places in dict.fromkeys(last_first):
        if _NO_COMPILER.search(name):
            yield Missing(name, package=COMPILERS)
            continue
        paths = tuple(place.replace("{}", re.escape(name)) for place in places)
        guess = f"lib{name.lower().removeprefix('lib')}-dev" if _PKG_CONFIG[0] in places else ""
        yield Missing(name, paths, guess=guess if is_debian_package(guess) else "")
