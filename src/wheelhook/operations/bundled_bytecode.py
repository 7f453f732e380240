"""The bytecode that a bundle carries, so that a board need not compile."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wheelhook.environment.bytecode import BytecodeSupply
from wheelhook.inputs.pylock import Lock
from wheelhook.model.bytecode import Shipped
from wheelhook.model.grouping import grouped_by
from wheelhook.model.verdict import Verdict
from wheelhook.operation import Operation
from wheelhook.planner.outcome import Outcome
from wheelhook.store.download import digest_of
from wheelhook.store.shipping import pack
from wheelhook.store.wheels import StoredWheel
from wheelhook.systems.pythons import cache_tag_of


def write_bytecode(
    operation: Operation,
    outcomes: Sequence[Outcome],
    wheels: Mapping[str, StoredWheel],
    folder: Path,
    earlier: Lock | None,
) -> list[Shipped]:
    """Write a zip of bytecode for each wheel and each Python. `wheels` are by file name."""
    # Compiling twice may give other bytes, which every board would then be sent again.
    kept = {(archive.wheel, archive.tag): archive for archive in _still_sound(earlier, wheels)}
    by_tag = grouped_by(lambda outcome: cache_tag_of(outcome.plan.device), outcomes)
    shipped = []
    for tag, alike in by_tag.items():
        names = {wheel.file.filename for outcome in alike for wheel in outcome.wheels.values()}
        shipped += [kept[name, tag] for name in names if (name, tag) in kept]
        if due := {name: wheels[name] for name in names if (name, tag) not in kept}:
            shipped += _compiled(operation.for_device(alike[0].plan.device), due, folder)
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
    operation: Operation, wheels: Mapping[str, StoredWheel], folder: Path
) -> list[Shipped]:
    supply = BytecodeSupply(operation, None, rehash=True, is_portable=True)
    if not (python := supply.python):
        message = (
            f"boards with Python {operation.device.python_minor} will compile their own bytecode, "
            "as there is none here. Put one on PATH, or pass --fetch-python for Debian's"
        )
        operation.reporter.tell(Verdict.note("bytecode", message))
        return []
    try:
        for wheel in wheels.values():
            wheel.unpacked(rehash=True)
            supply.start(wheel)
        compiled = supply.finish(wheels)
    finally:
        supply.cancel()
    shipped = []
    for name, bytecode in compiled.items():
        path = folder / "bytecode" / f"{name.removesuffix('.whl')}.{python.cache_tag}.zip"
        sha256 = pack(wheels[name], bytecode, path)
        shipped.append(Shipped(name, str(path), sha256, python.cache_tag, python.magic))
    return shipped
