"""Remedies: each reads a failed build's log for one kind of fault, and proposes its cure."""

import contextlib
import itertools
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from packaging.version import Version

from wheelhook.plugins.toolchains import OUT_OF_MEMORY
from wheelhook.toolkit import (
    COMMAND_FAILED,
    SYSTEMS,
    Build,
    BuildFailure,
    NoFitError,
    Recipe,
    Remedy,
    System,
    hookimpl,
    is_debian_package,
    python_release_date,
)

# Each takes a pass over the system's list of files.
_MOST_LOOKUPS = 6
# Later places include those of Debian's alternatives, such as openblas-pthread/ or bison.yacc.
_HEADER = (
    "include/(?:TRIPLET/)?{}",
    "include/TRIPLET/openblas-pthread/{}",
    "include/[^/ ]+/{}",
    "lib/TRIPLET/[^ ]*include/{}",
)
_LINKED = (r"lib/(?:TRIPLET/)?(?:[^/ ]+/)?lib{}\.so",)
_LOADED = ("lib/(?:TRIPLET/)?(?:[^/ ]+/)?{}",)
_PKG_CONFIG = (
    r"(?:lib/TRIPLET|lib|share)/pkgconfig/(?i:(?:lib)?{})\.pc",
    r"lib/TRIPLET/[^/ ]+-pthread/pkgconfig/(?i:{})\.pc",
)
_PROGRAM = ("s?bin/{}", r"bin/{}-\d[\d.]*", r"bin/bison\.{}")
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
    (rf"(?:make(?:\[\d+\])?|\(child\)): {_NAME}: (?:Cannot exec: )?No such file", _PROGRAM),
    (r"could not find (git) for clone", _PROGRAM),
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
_TOOLS = ("Python.h", "pkg-config")

_IN_THE_CODE = r"^\S+:\d+:\d+: (?!ERROR)|multiple definition of|undefined reference to"
_SPEAKS_OF_A_LACK = (
    r"(?i)not (be )?found|(n't|not|unable to|failed to) (find|locate)|missing|\brequire[ds]\b"
    r"|\binstall\b|pkg-?config"
)
_NO_NETWORK = (
    r"(?i)(could not|couldn't|unable to) resolve host|failure in name resolution"
    r"|Name or service not known|Network is unreachable|Failed to clone repository"
    r"|Each download failed|is the internet available|No matching distribution found"
)
_NO_DOWNLOADER = (
    r"could not find git for clone|Git program not found, cannot download"
    r"|\b(curl|wget): (command )?(not found|No such file)|No such file or directory: '(curl|wget)'"
)


def _evidence(failure: BuildFailure) -> str:
    """The part of the log that tells what ended the build. The rest may be about optional parts."""
    cause = failure.cause
    ending = cause + failure.excerpt.partition(cause)[2]
    if re.search(_IN_THE_CODE, cause):
        return cause
    if any(missing_in(ending)):
        return ending
    if re.search(_SPEAKS_OF_A_LACK, ending):  # and has said earlier of what
        # CMake's remarks are about what it can do without, unless the project then insists.
        log = re.sub(
            rf"-- Could NOT find {_NAME}",
            lambda remark: remark[0] if remark[1].lower() in ending.lower() else "",
            failure.log,
        )
        return f"{log}\n{ending}"
    return failure.excerpt if re.search(rf"{COMMAND_FAILED}|(?i:failed)", cause) else ending


def _wants_network(build: Build, failure: BuildFailure) -> bool:
    pattern = f"{_NO_NETWORK}|{_NO_DOWNLOADER}" if build.root else _NO_NETWORK
    return bool(re.search(pattern, _evidence(failure)))


class Missing(NamedTuple):
    """A file that a build lacked, as one of `System.tool_packages` or as `paths` to look up.

    `guess` is Debian's usual name for a package with those paths, for when no list has them.
    """

    name: str
    paths: tuple[str, ...] = ()
    tool: str = ""
    guess: str = ""


class MissingFiles:
    """Finds the system packages of the files that a build lacked, unless it would download them."""

    @hookimpl
    def wheelhook_remedy(self, build: Build, failure: BuildFailure, system: System) -> list[Remedy]:
        if _wants_network(build, failure):
            advice = (
                "The build wants the network, which it can't have in a root. "
                "Run the command on the device, or make a bundle there and share it."
                if build.root
                else "The build wants the network, and couldn't reach it. Check the connection."
            )
            return [Remedy.advice(advice)]
        lacking = list(itertools.islice(missing_in(_evidence(failure)), _MOST_LOOKUPS))
        certain = next((each for each in missing_in(failure.excerpt) if each in lacking), None)
        if certain and system.gets_library_later(certain.name):
            return []
        for missing in lacking:
            if package := _package_of(missing, build, system):
                recipe = Recipe(build_packages=(package,))
                return [Remedy.cure(f"the package {package}, for {missing.name}", recipe)]
        if not certain:
            return []
        if build.root:
            step = (
                f"No package of {system.name}'s has it. If you know one, add it to a [recipe.NAME]."
            )
        elif packages := system.tool_packages(certain.tool):
            step = f"Pass `install_apt`, or run: {system.install_command(packages)}"
        elif search := system.search_command(certain.name):
            step = f"Pass `install_apt` to have its package found, or look with: {search}"
        else:
            step = "Install the system package that has it."
        return [Remedy.advice(f"The build lacks {certain.name}. {step}")]


def _package_of(missing: Missing, build: Build, system: System) -> str | None:
    """The package that would bring what is missing, if the build can have it."""
    if build.root is None:
        return build.package_with(missing.paths) if missing.paths else None
    known = next(iter(system.tool_packages(missing.tool)), None)
    package = known or build.package_with(missing.paths) or missing.guess
    if package and package not in build.recipe.build_packages:
        with contextlib.suppress(NoFitError):  # it is another release's, or clashes
            if not known:
                build.root.install([package])
            return package
    return None


def missing_in(log: str) -> Iterator[Missing]:
    """What the log complains of, the last complaint first: earlier ones may have been optional."""
    if re.search(_SAYS_NO_COMPILER, log):
        yield Missing("a compiler", tool="cc")
    found = [
        (match.start(), match[1], places)
        for pattern, places in _COMPLAINTS
        for match in re.finditer(pattern, log)
    ]
    last_first = [(name, places) for _, name, places in sorted(found, reverse=True)]
    for name, places in dict.fromkeys(last_first):
        if name in _TOOLS or re.search(_NO_COMPILER, name):
            yield Missing(name, tool=name if name in _TOOLS else "cc")
            continue
        paths = tuple(place.replace("{}", re.escape(name)) for place in places)
        guess = f"lib{name.lower().removeprefix('lib')}-dev" if _PKG_CONFIG[0] in places else ""
        yield Missing(name, paths, guess=guess if is_debian_package(guess) else "")


_LIBRARY = r"(?P<name>[\w.+-]{1,80})"
_WANTED = r">=? ?(?P<wanted>[\d.]{1,20})"
_FOUND = r"(?P<found>\d[\w.]{0,20})"
_TOO_OLD = (
    # pkg-config, then pkgconf.
    rf"Requested '{_LIBRARY} {_WANTED}' but version of .{{1,80}} is {_FOUND}",
    rf"Package '{_LIBRARY}' has version '{_FOUND}', required version is '{_WANTED}'",
    # Meson.
    rf"Invalid version(?: of dependency)?, need '{_LIBRARY}' \['{_WANTED}'"
    rf".{{0,40}}found '{_FOUND}'",
    rf"Dependency {_LIBRARY}.{{0,40}} found: NO\.? [Ff]ound '?{_FOUND}'? but need: '{_WANTED}'",
    # CMake.
    rf'Could NOT find {_LIBRARY}: Found unsuitable version "{_FOUND}", but required is at least '
    r'"(?P<wanted>[\d.]{1,20})"',
    # A header's or a setup.py's own words.
    r"\b(?P<name>lib[\w.+-]{1,80}) (?:version )?(?:(?P<found>\d[\w.]{0,20}) )?is too old",
    r"#error .{0,40}?\b(?P<name>[A-Za-z][\w+-]{1,80}) (?:version |>= ?)?(?P<wanted>\d[\d.]{1,20})"
    r'(?: or (?:newer|later|higher|greater))?"? (?:is )?(?:required|needed)',
)
# This may as well mean that the library is too new.
_WANTS_ONE_VERSION = r"#error .{0,80}?\b(lib[\w+-]{1,80}) version \(?v?(\d+\.\d+)"
# The last words of a build that stopped for a library, and not for something after it.
_GAVE_UP = r"pkg-?config|Configuring incomplete|CMake configuration failed|command .{0,200} failed"
_SYSTEM_HEADERS = ("", ".", "..", "arpa", "asm", "bits", "linux", "net", "netinet", "sys")
_NOT_LIBRARIES = ("python", "python3", "gcc", "cython", "numpy")


class OldLibrary:
    """Goes back to an older version when the log shows that a library is too old."""

    @hookimpl
    def wheelhook_remedy(self, build: Build, failure: BuildFailure, system: System) -> list[Remedy]:
        release = build.device.os or build.device.name
        for missing in missing_in(failure.cause):
            if system.gets_library_later(missing.name):
                need = f"needs {missing.name}, which {release} doesn't have yet"
                return [Remedy.older_version(need)]
            # Cures are tried first, so no package has this header. The library's others exist.
            folder, is_nested, _ = missing.name.partition("/")
            is_a_librarys = is_nested and folder not in _SYSTEM_HEADERS
            if is_a_librarys and build.root and build.root.has(f"/usr/include/{folder}"):
                need = f"needs {missing.name}, which {release}'s library lacks"
                return [Remedy.older_version(need)]

        if function := _function_not_in_library(build, failure):
            need = f"needs {function}(), which {release}'s library lacks"
            system_python = SYSTEMS.get(build.device.os, build.device).python
            if failure.released and failure.released < python_release_date(system_python):
                # The source is older than the library, which must have dropped the function.
                return [Remedy.advice(f"It {need}. Use a newer version of it, or an older OS.")]
            return [Remedy.older_version(need)]

        wanted = re.search(_WANTS_ONE_VERSION, failure.cause)
        if (
            wanted
            and _has_library(build, wanted[1])
            and not _has_library(build, f"{wanted[1]} >= {wanted[2]}")
        ):
            return [
                Remedy.older_version(f"needs {wanted[1]} {wanted[2]}, and {release}'s is older")
            ]

        text, cause = " ".join(failure.excerpt.split()), failure.cause
        for pattern in _TOO_OLD:
            found = re.search(pattern, text)
            if not found or found["name"].lower() in _NOT_LIBRARIES:
                continue
            name, versions = found["name"], found.groupdict()
            if name in cause or cause.startswith("CMake Error") or re.search(_GAVE_UP, cause):
                need = (
                    f"{name} {versions['wanted']}" if versions.get("wanted") else f"a newer {name}"
                )
                has = versions.get("found") or "an older one"
                return [Remedy.older_version(f"needs {need}, and {release} has {has}")]
        return []


def _has_library(build: Build, library: str) -> bool:
    """Whether pkg-config finds a library, such as "zlib" or "zlib >= 1.3"."""
    return _succeeds(build, ["pkg-config", "--exists", library])


_UNKNOWN_FUNCTION = (
    r"(?:implicit declaration of function|undefined reference to) \W(\w{1,200})"
    r"|error: \W(\w{1,200})\W was not declared in this scope"
)
# What a library's functions start with, as in heif_init, PQconnectdb and lgGpioRead.
_PREFIX = r"[A-Za-z][A-Za-z0-9]+_|[A-Z]{2,}(?=[a-z])|[a-z]{2,}(?=[A-Z])"
# Succeeds if a library's headers have functions with the prefix $2, and are named for it as $3,
# but no header has the function $1, and the project in $4 doesn't define it.
_LIBRARY_LACKS = r"""
IFS=: folders=/usr/include:/usr/local/include${CPATH:+:$CPATH}
find $folders -ipath "*/include/*$3*.h" ! -path '*/linux/*' ! -path '*/include/python3*' \
    -exec grep -lE "\b$2\w+ *\(" {} + 2>/dev/null | grep -q . &&
    ! grep -rqsE --include='*.c' --include='*.cc' --include='*.cpp' \
        "^([A-Za-z].*[ *])?$1 *\([^;]*$" "$4" &&
    ! grep -rqswF "$1" $folders
"""


def _function_not_in_library(build: Build, failure: BuildFailure) -> str | None:
    """A function that the failed code calls, and that the system's version of its library lacks."""
    errors = failure.cause + failure.log.partition(failure.cause)[2]
    names = dict.fromkeys(map("".join, re.findall(_UNKNOWN_FUNCTION, errors)))
    prefixes = {name: found[0] for name in names if (found := re.match(_PREFIX, name))}
    for name, prefix in itertools.islice(prefixes.items(), _MOST_LOOKUPS):
        arguments = [name, prefix, prefix.rstrip("_"), str(build.project)]
        if _succeeds(build, ["sh", "-c", _LIBRARY_LACKS, "sh", *arguments]):
            return name
    return None


def _succeeds(build: Build, command: Sequence[str]) -> bool:
    """Run a command where the build ran."""
    try:
        if build.root:
            build.root.run(command)
        else:
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    except (NoFitError, OSError, subprocess.CalledProcessError):
        return False
    return True


# What a newer compiler or CMake refuses, and the variable that makes it do as it used to.
_OLD_BEHAVIOURS = [
    # https://gcc.gnu.org/gcc-10/porting_to.html
    (r"multiple definition of", "CPPFLAGS", "-fcommon"),
    # https://gcc.gnu.org/gcc-14/porting_to.html
    (
        r"\[-W(implicit-int|implicit-function-declaration|int-conversion"
        r"|incompatible-pointer-types|return-mismatch)\]",
        "CPPFLAGS",
        "-fpermissive",
    ),
    # https://cmake.org/cmake/help/latest/variable/CMAKE_POLICY_VERSION_MINIMUM.html
    (r"Compatibility with CMake < 3\.5 has been removed", "CMAKE_POLICY_VERSION_MINIMUM", "3.5"),
]
# A call that Python or a library lacks would compile that way too, and then fail to import.
_DROPPED_BY_PYTHON = r"implicit declaration of function .(_?Py)"
# Earlier versions fail as they start on a newer Python, and their metadata doesn't say so:
# https://setuptools.pypa.io/en/latest/history.html#v66-1-0
_OLDEST = {"setuptools": Version("44.1.1"), "wheel": Version("0.37.1")}
_OLDEST_SINCE_PYTHON_3_12 = _OLDEST | {"setuptools": Version("66.1")}
# Earlier versions of setuptools ask for wheel, whose newest versions no longer serve them.
_SETUPTOOLS_WITHOUT_WHEEL = Version("70.1")

# The errors of build tools that don't name the tool.
_FROM_TOOLS = (
    r"^\S+\.(pyx|pxd|pxi):\d+:\d+: |\b(pkg_resources|distutils|skbuild)\b"
    r"|^error in .{1,80} setup command|^error: (invalid command|Multiple top-level|option -)"
    r"|^(Attribute|Type)Error: '?(\w{0,40}([Bb]uild|[Dd]ist|Compiler|Extension)|install|egg_info)"
)
_FROM_NUMPY = r"PyArray|PyDataType|\bNPY_"
# Their names are in every error of a project that uses them.
_BUILD_SYSTEMS = ("cmake", "meson", "ninja")


class OlderTools:
    """Cures builds that today's tools break, with older tools or with their old behaviour."""

    @hookimpl
    def wheelhook_remedy(self, build: Build, failure: BuildFailure) -> Iterator[Remedy]:
        said = failure.excerpt if failure.cause.startswith("CMake Error") else failure.cause
        for pattern, name, value in _OLD_BEHAVIOURS:
            if re.search(pattern, said) and not (
                re.search(_DROPPED_BY_PYTHON, failure.log)
                or _function_not_in_library(build, failure)
            ):
                message = f"{name}={value}, as older tools had it"
                yield Remedy.cure(message, Recipe(variables={name: value}))
        has_other_cause = (
            any(missing_in(failure.cause))
            or re.search(OUT_OF_MEMORY, failure.excerpt)
            or _wants_network(build, failure)
        )
        if failure.released and _comes_from_tools(failure) and not has_other_cause:
            yield from _tools_from_its_release(build, failure, failure.released)


def _comes_from_tools(failure: BuildFailure) -> bool:
    """Whether the line that ended the build names a build requirement, or was raised in one."""
    cause = failure.cause
    if re.search(rf"{COMMAND_FAILED}|\[Errno \d", cause):
        return False
    patterns = [_FROM_TOOLS, *([_FROM_NUMPY] if "numpy" in failure.tools else [])]
    patterns += [
        rf"(?i:\b{name.replace('-', '[-_.]')}\b)"
        for name in failure.tools
        if name not in _BUILD_SYSTEMS
    ]
    if re.search("|".join(patterns), cause):
        return True
    # The lines just above an exception are its traceback, which ends where it was raised.
    above = failure.log.rpartition(f"\n{cause}")[0].splitlines()
    traceback = itertools.takewhile(lambda line: line.startswith(" "), reversed(above))
    frame = next((line for line in traceback if line.startswith('  File "')), "")
    return "/site-packages/" in frame and "/pyproject_hooks/" not in frame


def _tools_from_its_release(
    build: Build, failure: BuildFailure, released: datetime
) -> Iterator[Remedy]:
    """Three sets of tools, each older than the last.

    First come the newest from when both the source and this Python were out, then the last fixes of
    the series that was current at the source's release, and then the very versions of that day.
    """
    choices: list[dict[str, Version]] = [{}, {}, {}]
    for name, installed in failure.tools.items():
        for choice, version in zip(
            choices, _versions(name, build, failure, released), strict=False
        ):
            if version < installed:
                choice[name] = version
    for number, choice in enumerate(choices):
        if choice.get("setuptools", _SETUPTOOLS_WITHOUT_WHEEL) < _SETUPTOOLS_WITHOUT_WHEEL:
            for version in _versions("wheel", build, failure, released)[number:][:1]:
                choice["wheel"] = version
    for tools in dict.fromkeys(tuple(sorted(choice.items())) for choice in choices if choice):
        named = ", ".join(f"{name} {version}" for name, version in tools)
        recipe = Recipe(build_constraints=tuple(f"{name}<={version}" for name, version in tools))
        yield Remedy.guess(f"older build tools ({named})", recipe)


def _versions(name: str, build: Build, failure: BuildFailure, released: datetime) -> list[Version]:
    """A tool's version in each of the three sets, or nothing if its index gives no dates."""
    minor = build.device.python.minor
    oldest = (_OLDEST_SINCE_PYTHON_3_12 if minor >= 12 else _OLDEST).get(name, Version("0.dev0"))
    dates = {version: date for version, date in failure.dates_of(name).items() if version >= oldest}
    if not dates:
        return []
    python_released = python_release_date(build.device.python)
    then = _newest_on(released, dates)
    last_fix = max(version for version in dates if _series(version) == _series(then))
    return [_newest_on(max(released, python_released), dates), last_fix, then]


def _newest_on(day: datetime, dates: Mapping[Version, datetime]) -> Version:
    """The newest version on that day, or else the oldest that can be used at all."""
    return max((version for version, date in dates.items() if date <= day), default=min(dates))


def _series(version: Version) -> tuple[int, ...]:
    return (version.major,) if version.major else (0, version.minor)
