"""`download`: verified wheels in a folder."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path

from wheelhook.model.plan import Plan
from wheelhook.planning.goal import Goal
from wheelhook.planning.operation import Operation
from wheelhook.planning.planner import plan
from wheelhook.store.disk import require_space
from wheelhook.store.download import digest_of
from wheelhook.store.wheels import StoredWheel


def download(operation: Operation, goal: Goal | Plan, folder: Path) -> tuple[Path, ...]:
    """Copy the wheels of a plan, or all that a goal needs, whatever is installed."""
    if isinstance(goal, Plan):
        operation, goal = operation.for_device(goal.device), replace(goal, unchanged={})
    wheels = plan(operation, goal, installed={}).wheels
    return tuple(copy_wheel(wheel, folder) for wheel in wheels.values())


def copy_wheel(wheel: StoredWheel, folder: Path) -> Path:
    """Put the wheel's file in `folder`, whole or not at all, unless it is there already."""
    path = folder / wheel.file.filename
    if path.exists() and digest_of(str(path)) == wheel.file.sha256:
        return path
    archive, draft = wheel.archive(), folder / f".{path.name}.draft"
    folder.mkdir(parents=True, exist_ok=True)
    require_space(str(folder), os.path.getsize(archive), path.name)
    try:
        shutil.copyfile(archive, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path
