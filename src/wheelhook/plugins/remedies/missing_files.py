"""Reads a failed build's log for the files that it lacked, and finds their Debian packages."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelhook.plugins.debian.libraries import comes_later
from wheelhook.toolkit import (
    COMPILERS,
    Build,
    BuildFailure,
    NoFitError,
    Recipe,
    Remedy,
    hookimpl,
    is_debian_package,
)

# Each takes a pass over Debian's list of files.
_MOST_LOOKUPS = 6
_HEADER = ("include/(?:TRIPLET/)?{}", "include/[^/ ]+/{}", "lib/TRIPLET/[^ ]*include/{}")
_LINKED = (r"lib/(?:TRIPLET/)?(?:[^/ ]+/)?lib{}\.so",)
_LOADED = ("lib/(?:TRIPLET/)?(?:[^/ ]+/)?{}",)
_PKG_CONFIG = (r"(?:lib/TRIPLET|lib|share)/pkgconfig/(?i:(?:lib)?{})\.pc",)
_PROGRAM = ("s?bin/{}",)
# Bounded, and begun only where a word begins, so that reading a log takes linear time.
_NAME = r"([\w.+-]{1,80})"
_WORD = rf"(?<![\w.+-]){_NAME}"
# How compilers, linkers, shells and build systems say it, and where such a file would be.
_COMPLAINTS = [
    (r"fatal error: ([\w./+-]{1,200}): No such file", _HEADER),
    (rf"cannot find -l{_NAME}", _LINKED),
    (rf"{_WORD}: cannot open shared object file", _LOADED),
    (rf"Package '?{_NAME}'?(?:, required by \S{{1,80}}| was)? not found", _PKG_CONFIG),
    (rf"No package '{_NAME}' found", _PKG_CONFIG),
    (rf"Dependency \"?'?{_NAME}'?\"? (?:not found|is required)", _PKG_CONFIG),
    (rf"Could NOT find {_NAME}", (*_PKG_CONFIG, r"lib/TRIPLET/lib(?i:{})\.so")),
    (rf"library '{_NAME}' not found", _LINKED),
    (r"(?:header|Header) '([\w./+-]{1,200})' not (?:found|usable)", _HEADER),
    (rf"[Cc]ommand '{_NAME}' failed: No such file", _PROGRAM),
    (
        rf"(?:No such file or directory:|[Pp]rogram|unable to execute) '{_NAME}'(?! found: YES)",
        _PROGRAM,
    ),
    (rf"{_WORD}(?:: command|:| executable) not found", _PROGRAM),
    # A setup.py's own words.
    (rf"could not be found for {_NAME}", (*_LINKED, *_PKG_CONFIG)),
    (rf"\blib{_NAME} (?:development|dev|headers)\b", (*_LINKED, *_PKG_CONFIG)),
    (r"(?<![\w/+-])([\w/+-]{1,200}\.h)'?\"? (?:was |is )?(?:not found|missing)", _HEADER),
]
_NO_COMPILER = r"(?:^|-)(?:gcc|g\+\+|cc|c\+\+)$|^make$"
_SAYS_NO_COMPILER = (
    r"Unknown compiler|(No CMAKE_C(XX)?_COMPILER|CMAKE_C(XX)?_COMPILER not set)"
    r"|no acceptable C compiler|install gcc|linker `cc` not found"
)
_KNOWN = {"Python.h": "python3-dev", "pkg-config": "pkg-config"}


class Missing(NamedTuple):
    """A file that a build lacked, with its `package` if that is known, or `paths` to look up.

    `guess` is Debian's usual name for a package with those paths, for when no list has them.
    """

    name: str
    paths: tuple[str, ...] = ()
    package: str = ""
    guess: str = ""


@hookimpl
def wheelhook_remedy(build: Build, failure: BuildFailure) -> list[Remedy]:
    certain = next(missing_in(failure.excerpt), None)
    if certain and comes_later(certain.name, build.device):
        return []
    for missing in itertools.islice(missing_in(failure.log), _MOST_LOOKUPS):
        if package := _package_of(missing, build):
            recipe = Recipe(build_packages=(package,))
            return [Remedy.cure(f"the package {package}, for {missing.name}", recipe)]
    if not certain:
        return []
    if build.root:
        step = "No package of Debian's has it. If you know one, add it to a [recipe.NAME]."
    elif certain.package:
        step = f"Pass --apt, or run: sudo apt install {certain.package}"
    else:
        step = f"Pass --apt to have its package found, or look with: apt-file search {certain.name}"
    return [Remedy.advice(f"The build lacks {certain.name}. {step}")]


def _package_of(missing: Missing, build: Build) -> str | None:
    """The package that would bring what is missing, if the build can have it."""
    if build.root is None:
        return build.package_with(missing.paths) if missing.paths else None
    package = missing.package or build.package_with(missing.paths) or missing.guess
    if package and package not in build.recipe.build_packages:
        with contextlib.suppress(NoFitError):  # it is another release's, or clashes
            if not missing.package:
                build.root.install([package])
            return package
    return None


def missing_in(log: str) -> Iterator[Missing]:
    """What the log complains of, the last complaint first: earlier ones may have been optional."""
    if re.search(_SAYS_NO_COMPILER, log):
        yield Missing("a compiler", package=COMPILERS)
    found = [
        (match.start(), match[1], places)
        for pattern, places in _COMPLAINTS
        for match in re.finditer(pattern, log)
    ]
    last_first = [(name, places) for _, name, places in sorted(found, reverse=True)]
    for name, places in dict.fromkeys(last_first):
        if package := COMPILERS if re.search(_NO_COMPILER, name) else _KNOWN.get(name):
            yield Missing(name, package=package)
            continue
        paths = tuple(place.replace("{}", re.escape(name)) for place in places)
        guess = f"lib{name.lower().removeprefix('lib')}-dev" if _PKG_CONFIG[0] in places else ""
        yield Missing(name, paths, guess=guess if is_debian_package(guess) else "")
