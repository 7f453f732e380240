"""Goes back to an older version when the log shows that a system library is too old."""

import re

from wheelhook.plugins.debian.libraries import comes_later
from wheelhook.plugins.remedies.missing_files import missing_in
from wheelhook.toolkit import Build, BuildFailure, NoFitError, Remedy, hookimpl

_NAME = r"(?P<name>[\w.+-]{1,80})"
_WANTED = r">=? ?(?P<wanted>[\d.]{1,20})"
_FOUND = r"(?P<found>\d[\w.]{0,20})"
_COMPLAINTS = (
    # pkg-config, then pkgconf.
    rf"Requested '{_NAME} {_WANTED}' but version of .{{1,80}} is {_FOUND}",
    rf"Package '{_NAME}' has version '{_FOUND}', required version is '{_WANTED}'",
    # Meson.
    rf"Invalid version(?: of dependency)?, need '{_NAME}' \['{_WANTED}'.{{0,40}}found '{_FOUND}'",
    rf"Dependency {_NAME}.{{0,40}} found: NO\.? [Ff]ound '?{_FOUND}'? but need: '{_WANTED}'",
    # CMake.
    rf'Could NOT find {_NAME}: Found unsuitable version "{_FOUND}", but required is at least '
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


@hookimpl
def wheelhook_remedy(build: Build, failure: BuildFailure) -> list[Remedy]:
    system = build.device.os or build.device.name
    for missing in missing_in(failure.cause):
        if comes_later(missing.name, build.device):
            return [Remedy.older_version(f"needs {missing.name}, which {system} doesn't have yet")]
        # Cures come first, so no package has this header, though the library's others are there.
        folder, is_nested, _ = missing.name.partition("/")
        is_a_librarys = is_nested and folder not in _SYSTEM_HEADERS
        if is_a_librarys and build.root and build.root.has(f"/usr/include/{folder}"):
            return [Remedy.older_version(f"needs {missing.name}, which {system}'s library lacks")]

    wanted = re.search(_WANTS_ONE_VERSION, failure.cause)
    if wanted and _has(build, wanted[1]) and not _has(build, f"{wanted[1]} >= {wanted[2]}"):
        return [Remedy.older_version(f"needs {wanted[1]} {wanted[2]}, and {system}'s is older")]

    text, cause = " ".join(failure.excerpt.split()), failure.cause
    for pattern in _COMPLAINTS:
        found = re.search(pattern, text)
        if not found or found["name"].lower() in _NOT_LIBRARIES:
            continue
        name, versions = found["name"], found.groupdict()
        if name in cause or cause.startswith("CMake Error") or re.search(_GAVE_UP, cause):
            need = f"{name} {versions['wanted']}" if versions.get("wanted") else f"a newer {name}"
            has = versions.get("found") or "an older one"
            return [Remedy.older_version(f"needs {need}, and {system} has {has}")]
    return []


def _has(build: Build, library: str) -> bool:
    """Whether pkg-config finds a library, such as "zlib" or "zlib >= 1.3"."""
    import subprocess

    command = ["pkg-config", "--exists", library]
    try:
        if build.root:
            build.root.run(command)
        else:
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    except (NoFitError, OSError, subprocess.CalledProcessError):
        return False
    return True
