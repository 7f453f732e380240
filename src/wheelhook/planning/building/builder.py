"""Chooses the machine that builds some source code, and keeps the wheels in the cache.

A build's requirements are installed by the planner, which drives these steps.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from wheelhook.devices.machine import BUILD_FOLDER, Machine, ThisMachine
from wheelhook.model.errors import InputError, NoFitError, VerificationError
from wheelhook.model.plan import BUILD_RECORD
from wheelhook.model.recipe import Recipe, combined
from wheelhook.model.releases import DistFile
from wheelhook.model.urls import file_url
from wheelhook.model.verdict import Verdict
from wheelhook.planning.building.attempt import Attempt, Place
from wheelhook.planning.building.failures import (
    BuildLog,
    Healing,
    TooNewError,
    build_parts,
    log_path,
)
from wheelhook.planning.building.folders import copy_folder
from wheelhook.planning.building.sources import (
    SourceCode,
    survey,
    survey_folder,
)
from wheelhook.planning.operation import Operation
from wheelhook.store.archive import dist_info_of, open_zip, read_member, refusing
from wheelhook.store.extract import extract
from wheelhook.store.fetcher import Fetcher
from wheelhook.store.filesets import amend_record
from wheelhook.version import __version__

_SOURCE = "a source build"


class Builder:
    """Builds one piece of source code: here if that suits the device, or else in a root.

    With no root to be had it builds here, and only a pure wheel will do. With `only_here` it
    builds for this machine, whatever the device. A confined operation builds in a root or not at
    all.
    """

    def __init__(
        self, operation: Operation, fetcher: Fetcher, source: SourceCode, *, only_here: bool = False
    ) -> None:
        self._operation, self._fetcher, self.source = operation, fetcher, source
        self._sdist = source.archive if source.is_listed else None
        device, archive = operation.device, source.archive
        if archive:
            found = survey(archive, fetcher)
        else:
            project = os.path.join(source.folder, source.subdirectory)
            found = survey_folder(project, str(operation.store.root))
        if self._sdist:
            self.survey = found._replace(name=self._sdist.name, version=str(self._sdist.version))
        else:
            self.survey = found._replace(name=source.names[0] or found.name)
        self._recipe = self._project_recipe()

        self._here = ThisMachine(operation.python, operation.store)
        #: Whether the device needs another machine's compilers.
        self.is_cross = not self._here.builds_for(device)
        needs_root = (self.is_cross and not only_here) or operation.is_confined
        if operation.is_confined and (obstacle := operation.system.why_no_root()):
            raise NoFitError(f"a server builds only in a root, but {obstacle}.")
        if needs_root and operation.settings.no_build_isolation:
            raise InputError(
                f"`no_build_isolation` builds with this machine's packages, not for {device.name}. "
                "Drop it, or run the command on the device."
            )
        self._must_be_pure = needs_root and bool(operation.system.why_no_root())
        self._is_in_root = needs_root and not self._must_be_pure
        key = functools.partial(
            cache_key,
            operation,
            source,
            self.survey.name,
            self._recipe,
            self._machine(),
            must_be_pure=self._must_be_pure,
        )
        #: The key for this board, and the one for all whose builds would start out the same.
        self._key, self._shared_key = key(), key(for_any_board=True)

    def _project_recipe(self) -> Recipe:
        """The project's recipe, under the user's config settings. A repeated key gives a list."""
        operation, name = self._operation, self.survey.name
        given: dict[str, list[str]] = {}
        for project, key, value in operation.settings.config_settings:
            if project in ("", name, *self.source.names):
                given.setdefault(key, []).append(value)
        config = {key: values if values[1:] else values[0] for key, values in given.items()}
        known = operation.recipe(name, self.survey.parsed_version) if name else Recipe()
        return combined([Recipe(config_settings=config), known])

    def _machine(self) -> Machine:
        operation = self._operation
        if not self._is_in_root:
            return self._here
        return operation.system.root(operation.store, operation.reporter)

    # The cache

    def built_before(self) -> DistFile | None:
        """The wheel of an earlier build from the same inputs, or its TooNewError again."""
        operation, known = self._operation, self._cached("built")
        if not operation.settings.refresh and (failure := self._cached(self._too_new_key)):
            raise TooNewError(*failure)
        if not known or not self._fetcher.holds(known["sha256"]):
            return None
        if self.source.fingerprint and operation.settings.refresh:
            return None
        limit = operation.settings.exclude_newer
        if limit and known["tools_from"] > limit.timestamp():
            return None
        self._report_remedies([message for message, _ in known["remedies"]])
        path = f"{operation.store.entry(known['sha256'])}/archive"
        return self._wheel(known["filename"], path, known["sha256"], known["apt"])

    @property
    def _too_new_key(self) -> str:
        """The key of a TooNewError, which holds only until the machine's libraries change."""
        machine = self._machine()
        return f"too new {machine.software or machine.fingerprint}"

    def _cached(self, what: str) -> Any:
        aliases = self._operation.store.aliases
        found = (aliases.get(f"{what} {key}") for key in (self._key, self._shared_key) if key)
        return next(filter(None, found), None)

    def _cache(self, what: str, value: Any, *, is_shared: bool) -> None:
        for key in {self._key, self._shared_key if is_shared else ""} - {""}:
            self._operation.store.aliases.put(f"{what} {key}", value)

    # Building

    def by_plugin(self) -> DistFile | None:
        """The wheel from a plugin's own builder, if one takes the job."""
        operation = self._operation
        has_plugin = operation.plugins.implementing("wheelhook_build")
        if not (self._sdist and has_plugin) or operation.is_confined:  # it may run anywhere
            return None
        with operation.store.scratch() as scratch:
            output = Path(scratch, "out")
            output.mkdir()
            path = operation.hook.wheelhook_build(
                sdist=self._sdist,
                project=Path(self._unpack(scratch)),
                output=output,
                recipe=self._recipe,
                device=operation.device,
                settings=operation.settings,
            )
            if not path:
                return None
            facts = self._record(by="a plugin")
            return self._store_wheel(
                with_build_record(os.fspath(path), scratch, facts, None, scratch)
            )

    @contextlib.contextmanager
    def running(self, cures: Sequence[Any]) -> Iterator[Healing]:
        """Announce the build and show its progress.

        Yields the remedies that worked last time, or else `cures`.
        """
        operation, label = self._operation, self.source.label
        reporter, device = operation.reporter, operation.device
        if self.is_cross and not self._is_in_root and self.source.identity:
            reporter.warn(
                "unconfined",
                f"{label} is built for {device.name} on this machine, and not in a root, "
                "so its code runs with your files and your network",
            )
        target = f" for {device.name}" if self._is_in_root else ""
        reporter.step(
            f"Building {label}{target}", is_slow=True, package=self.survey.name, phase="build"
        )
        self.log = BuildLog(log_path(operation.store.logs, label, device.name))
        earlier = None if operation.settings.refresh else self._cached("built")
        try:
            with self.log.shown(label, self.survey.name, reporter):
                yield Healing(label, str(self.log.path), earlier["remedies"] if earlier else cures)
        except TooNewError as error:
            self._cache(self._too_new_key, [str(error), error.need], is_shared=True)
            raise

    @contextlib.contextmanager
    def attempt(self, healing: Healing) -> Iterator[Attempt]:
        """Unpack the source afresh, so that an earlier attempt leaves no mark on the wheel."""
        operation, recipe = self._operation, healing.applied_to(self._recipe)
        with operation.store.scratch() as scratch:
            folder = f"{os.path.realpath(scratch)}/build"
            os.mkdir(folder)
            project = self._unpack(folder)
            place = Place(self._machine(), folder, project, self.log, self._must_be_pure)
            yield Attempt(operation, self.source, self.survey, recipe, place)

    def require_root_if_compiled(self) -> None:
        """After a failure: raise if compiling was ruled out, since no remedy can cure that."""
        if self._must_be_pure and self.survey.has_compiled_code:
            raise self._no_root_error()

    def finish(self, attempt: Attempt, path: str, healing: Healing) -> DistFile:
        """Move a new wheel into the cache, with a record of how it was made."""
        operation, root = self._operation, attempt.root
        attempt.report(f"Built {self.source.label}; its log is {self.log.path}")
        if self._must_be_pure and not path.endswith("-any.whl"):
            raise self._no_root_error()
        times = [tool.file.upload_time for tool in attempt.tools.values()]
        tools_from = max((time.timestamp() for time in times if time), default=0)
        if not (root or self.source.identity):
            return self._store_wheel(path, tools_from=tools_from)
        messages = [remedy.message for remedy in healing.remedies]
        self._report_remedies(messages)
        tools = {name: str(tool.version) for name, tool in sorted(attempt.tools.items())}
        facts = self._record(by="this machine", tools=tools, remedies=messages)
        if root:
            facts["by"] = root.description
            facts["packages"] = list(attempt.recipe.build_packages)
        # A build on a 64-bit kernel may have named that, and not the machine that it is for.
        machine = operation.device.machine if root or not self.is_cross else None
        with operation.store.scratch() as folder:
            path = with_build_record(path, folder, facts, machine, str(attempt.work.parent))
            return self._store_wheel(
                path,
                apt=root.linked_packages(path) if root else (),
                remedies=healing.to_json(),
                tools_from=tools_from,
                is_shared=root is not None and not root.depends_on_board(),
            )

    def _report_remedies(self, messages: list[str]) -> None:
        if messages:
            said = f"{self.source.label} was built with {'; '.join(messages)}"
            self._operation.reporter.tell(Verdict.note("remedy", said))

    def _no_root_error(self) -> NoFitError:
        device, obstacle = self._operation.device, self._operation.system.why_no_root()
        return NoFitError(
            f"{self.source.label} has to be compiled for {device}, but {obstacle}.\n"
            "Or run the command on the device, or make a bundle there and share it."
        )

    def _unpack(self, scratch: str) -> str:
        """Put the source where it can be built, let plugins change it, and return its folder."""
        operation, source, folder = self._operation, self.source, f"{scratch}/source"
        # An editable project has to be built where it is, and a user's files are never changed.
        may_change = not source.editable and operation.plugins.implementing(
            "wheelhook_prepare_source"
        )
        top = source.folder
        if source.archive:
            os.mkdir(folder)
            top = extract(self._fetcher.archive(source.archive), source.archive.filename, folder)
        elif self._is_in_root or may_change or source.fingerprint:
            # In a copy, no bundle is taken for a package, and no earlier build's files come back.
            may_link = not (self._is_in_root or may_change)
            top = copy_folder(source.folder, folder, str(operation.store.root), may_link=may_link)
        project = os.path.join(top, source.subdirectory)
        if may_change:
            operation.hook.wheelhook_prepare_source(
                project=Path(project),
                name=self.survey.name,
                version=self.survey.parsed_version,
                device=operation.device,
                settings=operation.settings,
            )
        if not any(os.path.isfile(f"{project}/{name}") for name in ("pyproject.toml", "setup.py")):
            raise InputError(
                f"{source.label} has neither pyproject.toml nor setup.py. Name a Python project."
            )
        return project

    def _store_wheel(
        self,
        path: str,
        apt: tuple[str, ...] = (),
        remedies: Sequence[Any] = (),
        tools_from: float = 0,
        is_shared: bool = False,
    ) -> DistFile:
        """Copy a new wheel into the cache. `tools_from` is the time of its newest build tool."""
        source, sdist = self.source, self._sdist
        try:
            wheel = self._wheel(os.path.basename(path), path, None, apt)
        except ValueError as error:
            message = f"building {source.label} failed: {error}. Tell its authors."
            raise NoFitError(message) from None
        wheel = self._fetcher.with_hash(wheel)
        wheel = replace(wheel, url=file_url(self._fetcher.archive(wheel)))
        self._operation.store.built.add(str(wheel.sha256))
        built = (wheel.name, wheel.version) if wheel.is_wheel else None
        if sdist and built != (sdist.name, sdist.version):
            raise VerificationError(
                f"{sdist.filename} built {wheel.filename}, another release. Pin another version."
            )
        known: dict[str, Any] = {"filename": wheel.filename, "sha256": wheel.sha256, "apt": apt}
        known |= {"remedies": remedies, "tools_from": tools_from}
        self._cache("built", known, is_shared=is_shared)
        return wheel

    def _wheel(
        self, filename: str, path: str, sha256: str | None, apt: tuple[str, ...]
    ) -> DistFile:
        url, is_built = file_url(path), self.source.is_listed
        return DistFile(filename, url, sha256, apt=apt, source=_SOURCE, _is_built=is_built)

    def _record(self, **how: Any) -> dict[str, Any]:
        """What the wheel's build record says. It has no variable's value, which may be a secret."""
        archive, variables = self.source.archive, sorted(self._recipe.variables)
        if archive:
            source = {"filename": archive.filename, "sha256": archive.sha256}
        else:
            source = {"commit": self.source.identity}
        return {"wheelhook": __version__, "source": source, "variables": variables, **how}


_BUILD_HOOKS = (
    "wheelhook_build",
    "wheelhook_prepare_source",
    "wheelhook_toolchain",
    "wheelhook_remedy",
)
# The user's variables that compilers and build systems read.
_READ_BY_BUILDS = r"CC|CXX|FC|\w*FLAGS|PKG_CONFIG\w*|CMAKE_(ARGS|PREFIX_PATH)|CPATH|LIBRARY_PATH"
_SET_VERSIONS = r"SETUPTOOLS_SCM_\w+|\w+_(BUILD_SCM_VERSION|VERSIONING_BYPASS)"


def cache_key(
    operation: Operation,
    source: SourceCode,
    name: str,
    recipe: Recipe,
    machine: Machine,
    *,
    must_be_pure: bool,
    for_any_board: bool = False,
) -> str:
    """The key of a project's build on a machine, or "" if a change would go unnoticed.

    The key `for_any_board` leaves out the page size too, since a root builds with the same pages
    for all. Each board's rules still judge the wheel.
    """
    if not (source.identity or source.fingerprint):
        return ""
    device = operation.device
    if for_any_board:
        # Another plugin is given the device, and may do anything with it.
        if not (machine.software and operation.plugins.are_built_in(_BUILD_HOOKS)):
            return ""
        system: list[Any] = [machine.software, device.is_raspberry_pi, device.kernel]
    elif not isinstance(machine, ThisMachine):
        system = [device.os, device.machine, device.board, machine.fingerprint]
    else:
        here = machine.device
        # A project's own switches are usually named after it, as in PYYAML_FORCE_CYTHON.
        prefix = name.upper().replace("-", "_") or "_"
        names = re.compile(rf"{_READ_BY_BUILDS}|{re.escape(prefix)}_\w+|{_SET_VERSIONS}")
        system = [
            f"{here.machine} {here.arm_level} {here.abi} {here.libc} {here.libc_version}",
            must_be_pure,
            {key: value for key, value in os.environ.items() if names.fullmatch(key)},
            operation.settings.no_build_isolation and str(operation.python),
        ]
    parts = [
        source.identity or source.fingerprint,
        source.subdirectory,
        system,
        build_parts(recipe),
        sorted(map(str, operation.policy.build_constraints)),
        operation.plugins.fingerprint(_BUILD_HOOKS, operation.settings),
        repr(device) if operation.plugins.implementing("wheelhook_build") else "",
    ]
    return json.dumps(parts, sort_keys=True)


def with_build_record(
    path: str, folder: str, facts: Mapping[str, Any], machine: str | None, built_in: str
) -> str:
    """Copy a wheel into `folder` with its build record, and return the new path.

    A `machine` replaces the one in a `linux_` tag, which names the kernel that the build saw.
    `built_in` is the build's own folder, which no other build shares.
    """

    def retagged(text: str) -> str:
        return re.sub(r"-linux_\w+", f"-linux_{machine}", text) if machine else text

    filename = os.path.basename(path)
    target = f"{folder}/{retagged(filename)}"
    with (
        refusing(filename),
        open_zip(path) as old,
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        info = dist_info_of(old)
        written = {
            f"{info}/WHEEL": retagged(read_member(old, f"{info}/WHEEL")).encode(),
            f"{info}/{BUILD_RECORD}": json.dumps({"format": 1, **facts}, indent=2).encode(),
        }
        for name in old.namelist():
            if name.startswith(f"{info}/sboms/") and not name.endswith("/"):
                written[name] = old.read(name).replace(os.fsencode(built_in), BUILD_FOLDER.encode())
        record = amend_record(read_member(old, f"{info}/RECORD"), written)
        written[f"{info}/RECORD"] = b"".join(sorted(record.splitlines(keepends=True)))
        for member in sorted(old.infolist(), key=lambda member: member.filename):
            if member.filename not in written and not member.is_dir():
                with old.open(member) as source, new.open(_reproducible(member), "w") as out:
                    shutil.copyfileobj(source, out)
        for name, data in sorted(written.items()):
            new.writestr(_reproducible(zipfile.ZipInfo(name)), data)
    return target


def _reproducible(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """A member with no trace of the clock or the umask."""
    plain = zipfile.ZipInfo(member.filename)
    plain.file_size, plain.compress_type = member.file_size, zipfile.ZIP_DEFLATED
    plain.external_attr = (0o100755 if member.external_attr >> 16 & 0o111 else 0o100644) << 16
    return plain
