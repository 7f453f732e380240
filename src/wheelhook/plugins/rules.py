"""The rules of selection. Each class is a plugin, and none does any I/O."""

import functools
import re
import shlex

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelhook.toolkit import (
    SYSTEMS,
    Cause,
    Device,
    DistFile,
    Release,
    Request,
    Role,
    Settings,
    Verdict,
    hookimpl,
    is_local,
    repaired_specifiers,
)


class Platform:
    """Rejects wheels for another CPU, libc or operating system."""

    @hookimpl
    def wheelhook_judge(self, file: DistFile, device: Device) -> Verdict | None:
        if not file.is_wheel or not device.platforms.keys().isdisjoint(file.platforms):
            return None
        return Verdict.reject(
            "platform", f"built for {file.platforms[-1]}", cause=Cause.OTHER_PLATFORM
        )


class PythonTag:
    """Rejects wheels for another Python."""

    @hookimpl
    def wheelhook_judge(self, file: DistFile, device: Device) -> Verdict | None:
        if not file.is_wheel or not device.python_tags.keys().isdisjoint(file.python_tags):
            return None
        message = f"built for {'-'.join(file.python_tags[0])}, not Python {device.python_minor}"
        return Verdict.reject("python-tag", message, cause=Cause.OTHER_ABI)


class RequiresPython:
    """Rejects files whose Requires-Python leaves out the device's Python."""

    @hookimpl
    def wheelhook_judge(self, file: DistFile, device: Device) -> Verdict | None:
        written = file.requires_python
        if not written:
            return None
        specifier = _if_valid(written) or _if_valid(repaired_specifiers(written))
        if specifier is None:
            return Verdict.warn(
                "requires-python", f"its Requires-Python, {written!r}, can't be read"
            )
        if not _allows(specifier, device.python):
            message = f"needs Python {written}"
            return Verdict.reject(
                "requires-python", message, every_build=True, cause=Cause.PYTHON_VERSION
            )
        if _if_valid(written) is None:
            message = f"its Requires-Python, {written!r}, is malformed, and was read as {specifier}"
            return Verdict.warn("requires-python", message)
        return None


@functools.lru_cache(maxsize=512)
def _if_valid(text: str) -> str | None:
    """The text, if it is a valid specifier."""
    try:
        for clause in SpecifierSet(text):
            clause.contains("0")  # only this reads its numbers
    except ValueError:
        return None
    return text


@functools.lru_cache(maxsize=512)
def _allows(specifier: str, python: Version) -> bool:
    return SpecifierSet(specifier).contains(python, prereleases=True)


class Yanked:
    """Rejects what its author withdrew, unless the user pinned it."""

    @hookimpl
    def wheelhook_judge_request(
        self, file: DistFile, release: Release, request: Request
    ) -> Verdict | None:
        if not (file.yanked or release.yanked):
            return None
        message = f'yanked: "{release.yank_reason}"' if release.yank_reason else "yanked"
        if request.pinned:
            return Verdict.warn("yanked", message)
        hint = f"To take it although it is yanked, pin it yourself: {file.name}=={file.version}"
        return Verdict.reject("yanked", message, hint=hint, every_build=release.yanked)


class Prerelease:
    """Holds pre-releases back, unless they are asked for or nothing else fits."""

    @hookimpl
    def wheelhook_judge_request(
        self, release: Release, request: Request, settings: Settings
    ) -> Verdict | None:
        if not release.version.is_prerelease or settings.pre or request.specifier.prereleases:
            return None
        return Verdict.last_resort(
            "prerelease", "a pre-release, taken only when no final release fits"
        )


class SkipReason:
    """Passes on why piwheels doesn't build a release.

    That says nothing against the main index's wheels.
    """

    @hookimpl
    def wheelhook_judge_release(self, release: Release) -> Verdict | None:
        if not release.skip_reason:
            return None
        return Verdict.note("skip-reason", f'piwheels skips it: "{release.skip_reason}"')

    @hookimpl
    def wheelhook_judge(self, file: DistFile, release: Release) -> Verdict | None:
        reason = release.skip_reason.strip().lower()
        if file.source != "piwheels" or reason in ("", "binary only"):
            return None
        if reason == "deleted":
            message = "deleted from PyPI, though piwheels still lists it"
            return Verdict.reject("skip-reason", message, every_build=True)
        message = f'piwheels has since stopped building it: "{release.skip_reason}"'
        return Verdict.warn("skip-reason", message)


class NotBuilt:
    """Explains a release for which piwheels has neither files nor a reason."""

    @hookimpl
    def wheelhook_judge_release(self, release: Release) -> Verdict | None:
        if not release.unbuilt or release.skip_reason:
            return None
        return Verdict.note("not-built", "piwheels' build failed or is pending")


_BUILDERS = {system.builder_abi: system for system in SYSTEMS.values()}


class BuilderOs:
    """Judges a native piwheels wheel by the OS that built it: its tag says nothing of glibc."""

    @hookimpl
    def wheelhook_judge(self, file: DistFile, device: Device) -> Verdict | None:
        if not file.is_native or (file.builder_abi is None and file.source != "piwheels"):
            return None
        if device.libc != "glibc":
            message = f"piwheels builds for glibc, and the device has {device.libc}"
            return Verdict.reject("builder-os", message)
        builder = _BUILDERS.get(file.builder_abi or "")
        if builder is None:
            message = "built on an OS that wheelhook doesn't know, so its glibc may be too new"
            return Verdict.suspect("builder-os", message)
        if builder.glibc > device.libc_version:
            message = (
                f"built on {builder.name} with glibc {builder.glibc}, "
                f"and the device has {device.libc_version}"
            )
            return Verdict.suspect("builder-os", message)
        return None


class Hashes:
    """Lets the user's hashes choose among files.

    Checking the bytes is the core's job, not this rule's.
    """

    @hookimpl
    def wheelhook_judge_request(
        self, file: DistFile, request: Request, device: Device
    ) -> Verdict | None:
        if not request.hashes or file.sha256 is None or f"sha256:{file.sha256}" in request.hashes:
            return None
        if not all(pin.startswith("sha256:") for pin in request.hashes):
            return None  # only the bytes can tell
        return Verdict.reject(
            "hash",
            f"the file from {file.source} matches no pinned hash",
            hint=_how_to_pin(file, request, device),
        )


def _how_to_pin(file: DistFile, request: Request, device: Device) -> str:
    for_device = "" if device.root else f' `device="{shlex.quote(device.name)}"`'
    pins = shlex.quote(request.origin.rpartition(":")[0] or "requirements.txt")
    output = "pylock.toml" if pins.rstrip("'").lower().endswith(".lock") else pins
    return (
        f"{file.filename} from {file.source} fits, "
        "but its hash isn't pinned (it is another build, or was rebuilt):\n"
        f"  sha256:{file.sha256}\n"
        "If you trust it, add it with: "
        f'wheelhook lock `files="{pins}"` `output="{output}"`{for_device}'
    )


class TooNew:
    """Rejects files that were uploaded after `exclude_newer`."""

    @hookimpl
    def wheelhook_judge(
        self, file: DistFile, release: Release, settings: Settings
    ) -> Verdict | None:
        limit = settings.exclude_newer
        if settings.exclude_newer_index:
            limit = dict(settings.exclude_newer_index).get(file.index.rstrip("/"), limit)
        if settings.exclude_newer_package:
            limit = dict(settings.exclude_newer_package).get(file.name, limit)
        if limit is None:
            return None
        uploaded = file.upload_time or release.released
        if uploaded is None:
            # A folder of wheels has no dates, and is the user's own choice.
            if file.role is Role.ADDITIVE or is_local(file.url):
                return None
            return Verdict.reject(
                "too-new", f"{file.source} gives no upload time for `exclude_newer`"
            )
        if uploaded <= limit:
            return None
        message = f"newer than `exclude_newer` {limit:%Y-%m-%d}"
        return Verdict.reject("too-new", message, every_build=True)


class SourceOnly:
    """Keeps source builds, which can take hours on a Pi, for when the user asks."""

    @hookimpl
    def wheelhook_judge(self, file: DistFile, settings: Settings) -> Verdict | None:
        if file.is_wheel and settings.wants_source(file.name):
            hint = f"Or drop `no_binary` for {file.name}."
            return Verdict.reject("source-only", "a wheel, and `no_binary` is set", hint=hint)
        if file.is_wheel or settings.may_build(file.name):
            return None
        hint = (
            f"To build {file.name} {file.version} from source, which may take long, "
            f'run with `build="{file.name}"`.'
        )
        message = "source code, which is built only under `build`"
        return Verdict.reject("source-only", message, hint=hint, cause=Cause.NEEDS_BUILD)


_BY_ROLE = dict.fromkeys(Role, 1) | {Role.ADDITIVE: 2, Role.SUPPLEMENT: 0}


class Ranking:
    """Orders the accepted files of one version."""

    @hookimpl(specname="wheelhook_rank")
    def wheelhook_rank_wheels_first(self, file: DistFile) -> tuple[int, int]:
        return 400, file.is_wheel

    @hookimpl(specname="wheelhook_rank")
    def wheelhook_rank_native_first(self, file: DistFile) -> tuple[int, int]:
        return 300, file.is_native

    @hookimpl(specname="wheelhook_rank")
    def wheelhook_rank_by_source(self, file: DistFile) -> tuple[int, int]:
        """Prefer the project's own wheel: it is the one tested, and the one in a PC's lock."""
        return 200, _BY_ROLE[file.role]

    @hookimpl(specname="wheelhook_rank")
    def wheelhook_rank_by_tags(self, file: DistFile, device: Device) -> tuple[int, int]:
        platforms, pythons = device.platforms, device.python_tags
        platform = min(
            (platforms[tag] for tag in file.platforms if tag in platforms), default=len(platforms)
        )
        python = min(
            (pythons[tag] for tag in file.python_tags if tag in pythons), default=len(pythons)
        )
        is_fallback = "linux_armv6l" in file.platforms and device.machine != "armv6l"
        return 100, -(is_fallback * 10**6 + python * 1000 + platform)

    @hookimpl(specname="wheelhook_rank")
    def wheelhook_rank_by_build_tag(self, file: DistFile) -> tuple[int, int]:
        number = re.match(r"\d{1,18}", file.build_tag)
        return 50, int(number[0]) + 1 if number else 0
