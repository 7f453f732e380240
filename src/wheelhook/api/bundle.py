"""`bundle`: a folder that installs with no index: wheels, bytecode, locks and a static index."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelhook.api.inputs import Asked
from wheelhook.api.install import copy_wheel, require_space_for
from wheelhook.api.lock import overruled_in, plan_each
from wheelhook.api.pythons import with_own_pythons
from wheelhook.api.zipapp import zipapp
from wheelhook.devices.probe import cache_tag_of
from wheelhook.devices.standalone import StandalonePythons
from wheelhook.formats.bundle import MARK, ZIPAPP, install_command
from wheelhook.formats.index_page import static_index
from wheelhook.formats.inputs import LOCK_NAME
from wheelhook.formats.lock_text import EarlierLock, merge_plans, pylock_text, requirements_text
from wheelhook.formats.pylock import Lock
from wheelhook.model.containers import grouped_by
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.plan import Package, Plan, apt_needs
from wheelhook.model.pythons import StandalonePython
from wheelhook.model.releases import DistFile
from wheelhook.model.reports import LockResult
from wheelhook.model.urls import file_url, split_login
from wheelhook.model.verdict import Verdict
from wheelhook.model.wheel import Shipped
from wheelhook.planning.bytecode import BytecodeSupply
from wheelhook.planning.draft import Outcome
from wheelhook.planning.operation import Operation
from wheelhook.store.disk import flush_file_system, replace_file, replacing
from wheelhook.store.download import digest_of
from wheelhook.store.shipping import pack
from wheelhook.store.threads import map_in_threads, usable_cores
from wheelhook.store.wheels import StoredWheel

_OLDEST_PYTHON = Version("3.11")


def bundle(
    operation: Operation,
    asked: Asked,
    devices: Sequence[Device],
    earlier: EarlierLock,
    *,
    bytecode: bool,
) -> LockResult:
    """Write a bundle into a new folder, or bring an earlier one up to date."""
    folder = Path(os.path.abspath(earlier.path.parent))
    archives = _fetch_pythons(operation, asked.pythons)
    with contextlib.ExitStack() as held:
        # By Python. They start on each wheel while others are still being fetched or built.
        supplies = {
            tag: held.enter_context(
                BytecodeSupply(operation.for_device(device), None, rehash=True, is_portable=True)
            )
            for tag, (device, *_) in grouped_by(cache_tag_of, devices if bytecode else ()).items()
        }

        def compile_early(device: Device, wheel: StoredWheel) -> None:
            supplies[cache_tag_of(device)].start(wheel)

        outcomes = plan_each(
            operation,
            asked,
            devices,
            earlier,
            # A bundle hands files over, so unlike a lock it can be held to require-hashes.
            may_add_hashes=not operation.settings.require_hashes,
            is_for_a_bundle=True,
            on_accepted=compile_early if supplies else None,
        )
        wheels = _by_filename(wheel for outcome in outcomes for wheel in outcome.wheels.values())
        require_space_for(wheels.values(), folder)
        replace_file(folder / MARK, b"format = 1\n")
        files = {filename: _copied(wheel, folder) for filename, wheel in wheels.items()}
        shipped = _write_bytecode(operation, supplies, outcomes, wheels, earlier)
        for name, archive in archives.items():
            _copy_python(archive, folder / name)
        # wheelhook itself runs on a board's own Python, whichever one the application gets.
        own = grouped_by(
            cache_tag_of, with_own_pythons(devices, asked.made_with) if bytecode else ()
        )
        for_zipapp = [
            supplies.get(tag) or BytecodeSupply(operation.for_device(device), None)
            for tag, (device, *_) in own.items()
        ]
        _write_zipapp(operation, for_zipapp, folder / ZIPAPP)
    flush_file_system(str(folder))

    plans = [_moved(outcome, files) for outcome in outcomes]
    entries, devices = merge_plans(plans, operation.reporter), [plan.device for plan in plans]
    apt = apt_needs(package for plan in plans for package in plan.packages)
    made_with = {**asked.made_with, "application": _application(asked, outcomes)}
    made_with |= overruled_in(operation, plans)
    texts = {
        **static_index(files.values()),
        "apt.txt": "".join(f"{name}\n" for name in apt),
        "requirements.txt": requirements_text(
            entries, devices, ["--find-links ."], (), operation.system_of, operation.overrides
        ),
        LOCK_NAME: pylock_text(entries, devices, folder, made_with, shipped, asked.pythons),
    }
    for name, text in texts.items():
        replace_file(folder / name, text.encode())
    advice = f"To install this bundle, run this in its folder:\n{install_command(folder, '.')}\n"
    replace_file(folder / "README.txt", advice.encode())
    if earlier.pylock:
        in_use = {*files, *texts, *archives, *(archive.path for archive in shipped)}
        _remove_unused(earlier.pylock, folder, in_use)
    changed = earlier.differs_from(texts[LOCK_NAME])
    return LockResult(folder / LOCK_NAME, tuple(plans), changed, operation.reporter.warnings)


def _fetch_pythons(operation: Operation, builds: Iterable[StandalonePython]) -> dict[str, str]:
    """Each verified archive in the cache, by its place in the bundle."""
    pythons = StandalonePythons(operation.settings, operation.store, operation.reporter)
    return {build.place_in_bundle: pythons.archive(build) for build in builds}


def _copy_python(archive: str, path: Path) -> None:
    if not (path.is_file() and filecmp.cmp(archive, path, shallow=False)):
        with open(archive, "rb") as old, replacing(path) as new:
            shutil.copyfileobj(old, new)


def _application(asked: Asked, outcomes: Sequence[Outcome]) -> Sequence[str]:
    """The first package that was named. The order of a file's lines says nothing of the kind."""
    if asked.lock and not asked.project:
        return asked.lock.made_with.get("application", ())
    packages = [package for outcome in outcomes for package in outcome.plan.packages]
    for line in [asked.project.requirement] if asked.project else asked.inputs.requirements[:1]:
        url = split_login((line.url or "").partition("#")[0])[0]
        for package in packages if not line.origin else ():
            is_at_url = package.direct_url and package.file.url in (url, url.rpartition("@")[0])
            if package.name == line.name or (is_at_url and not line.name):
                return [package.name]
    return ()


def _write_zipapp(operation: Operation, supplies: Iterable[BytecodeSupply], path: Path) -> None:
    """Write wheelhook itself, with bytecode for those devices whose Python is at hand."""
    pythons = [supply.python for supply in supplies if supply.python]
    data = zipapp(
        operation.store, [python for python in pythons if python.device.python >= _OLDEST_PYTHON]
    )
    if not (path.is_file() and path.read_bytes() == data):
        replace_file(path, data)
        path.chmod(path.stat().st_mode | 0o111)


def lock_of_bundle(folder: Path) -> Path:
    """Where a bundle's lock is, or will be. Refuses a folder that holds something else."""
    is_ours = not folder.exists() or (folder / MARK).exists()
    if not is_ours and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not a bundle. Name a new or empty folder.")
    return folder / LOCK_NAME


def _by_filename(wheels: Iterable[StoredWheel]) -> dict[str, StoredWheel]:
    found: dict[str, StoredWheel] = {}
    for wheel in wheels:
        first = found.setdefault(wheel.file.filename, wheel)
        if first.file.sha256 != wheel.file.sha256 and not _have_the_same_code(first, wheel):
            raise InputError(
                f"the devices need two different files called {wheel.file.filename}. "
                "Bundle them apart."
            )
    return found


def _have_the_same_code(first: StoredWheel, second: StoredWheel) -> bool:
    """Whether two wheels differ only in their records, as two builds of a pure project do."""

    def code(wheel: StoredWheel) -> set[tuple[str, str]]:
        return {
            (path, digest)
            for path, digest, _, _ in wheel.unpacked().rows
            if ".dist-info/" not in path
        }

    return first.metadata == second.metadata and code(first) == code(second)


def _copied(wheel: StoredWheel, folder: Path) -> DistFile:
    path, python = copy_wheel(wheel, folder), wheel.metadata.get("Requires-Python")
    return replace(wheel.file, url=file_url(path), size=path.stat().st_size, requires_python=python)


def _remove_unused(earlier: Lock, folder: Path, in_use: Collection[str]) -> None:
    """Remove only what the earlier bundle put there."""
    paths = [shipped.path for entry in earlier.entries for shipped in entry.bytecode]
    for path in [*paths, *(python.place_in_bundle for python in earlier.pythons)]:
        if path not in in_use:
            with contextlib.suppress(OSError):
                (folder / path).unlink()
                (folder / path).parent.rmdir()
    for file in (file for entry in earlier.entries for file in entry.files):
        if file.filename not in in_use:
            (folder / file.filename).unlink(missing_ok=True)
        if (page := f"simple/{file.name}/index.html") not in in_use:
            with contextlib.suppress(OSError):
                (folder / page).unlink()
                (folder / page).parent.rmdir()


def _moved(outcome: Outcome, files: dict[str, DistFile]) -> Plan:
    """The plan, with the bundle's own wheels in place of its files. Each keeps its source."""

    def bundled(package: Package) -> Package:
        wheel, listed = files[outcome.wheels[package.name].file.filename], package.file
        file = replace(wheel, source=listed.source, role=listed.role, index=listed.index)
        return Package(file, package.apt, size=file.size, installed_size=package.installed_size)

    return replace(outcome.plan, packages=tuple(map(bundled, outcome.plan.packages)))


def _write_bytecode(
    operation: Operation,
    supplies: Mapping[str, BytecodeSupply],
    outcomes: Sequence[Outcome],
    wheels: Mapping[str, StoredWheel],
    earlier: EarlierLock,
) -> list[Shipped]:
    """Write a zip of bytecode for each wheel and each Python. `wheels` are by file name."""
    # Compiling twice may give other bytes, which every board would then be sent again.
    kept = {(each.wheel, each.tag): each for each in _still_sound(earlier.pylock, wheels)}
    folder, shipped = Path(os.path.abspath(earlier.path.parent)), []
    for tag, supply in supplies.items():
        alike = [outcome for outcome in outcomes if cache_tag_of(outcome.plan.device) == tag]
        names = {wheel.file.filename for outcome in alike for wheel in outcome.wheels.values()}
        shipped += [kept[name, tag] for name in names if (name, tag) in kept]
        if due := {name: wheels[name] for name in names if (name, tag) not in kept}:
            shipped += _compiled(operation.for_device(alike[0].plan.device), supply, due, folder)
    return sorted(shipped)


def _still_sound(earlier: Lock | None, wheels: Mapping[str, StoredWheel]) -> Iterator[Shipped]:
    for entry in earlier.entries if earlier else ():
        hashes = {file.filename: file.sha256 for file in entry.files}
        for archive in entry.bytecode:
            wheel = wheels.get(archive.wheel)
            is_wanted = wheel and wheel.file.sha256 == hashes.get(archive.wheel)
            is_there = is_wanted and os.path.isfile(archive.path)
            if is_there and digest_of(archive.path) == archive.sha256:
                yield archive


def _compiled(
    operation: Operation, supply: BytecodeSupply, wheels: Mapping[str, StoredWheel], folder: Path
) -> list[Shipped]:
    if not (python := supply.python):
        message = (
            f"boards with Python {operation.device.python_minor} will compile their own bytecode, "
            "as there is none here. Put one on PATH"
        )
        if not (operation.settings.may_fetch_python or operation.settings.offline):
            message += ", or pass `fetch_python` to download one"
        operation.reporter.tell(Verdict.note("bytecode", message))
        return []
    compiled = supply.finish(wheels)

    def packed(name: str) -> Shipped:
        path = folder / "bytecode" / f"{name.removesuffix('.whl')}.{python.cache_tag}.zip"
        sha256 = pack(wheels[name], compiled[name], path)
        return Shipped(name, str(path), sha256, python.cache_tag, python.magic)

    return map_in_threads(packed, list(compiled), usable_cores())
