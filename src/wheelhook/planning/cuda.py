"""Keeps PyPI's CUDA build of torch, with its gigabytes of libraries, off a device with no GPU.

The plugin `pytorch` lists the builds for the CPU. This is for when it can't, or shouldn't.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from wheelhook.environment.installed import Distribution
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile, Role
from wheelhook.model.requirements import Requirement, readable_requirements
from wheelhook.model.settings import TORCH_BACKENDS
from wheelhook.model.urls import is_pypi
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.goal import Goal, preferences_of
from wheelhook.planning.operation import Operation

#: Each version of these works with certain versions of torch alone.
COMPANIONS = ("torchvision", "torchaudio")
FAMILY = ("torch", *COMPANIONS)
# nvidia-ml-py, which only asks whether there is a GPU, is not among them.
_CUDA_LIBRARY = re.compile(r"nvidia-(cu|nccl|nv)|cuda-(toolkit|bindings)")


def cuda_among(lines: Iterable[Requirement]) -> list[str]:
    return sorted({line.name for line in lines if _CUDA_LIBRARY.match(line.name)})


def with_implied_backend(
    operation: Operation, goal: Goal, installed: Mapping[str, Distribution]
) -> Operation:
    """The operation, with the build of torch that is named, locked or installed already."""
    settings, device = operation.settings, operation.device
    if settings.torch_backend != "auto" or not (settings.torch_url or is_pypi(settings.index_url)):
        return operation
    own = [*goal.requirements, *operation.policy.constraints]
    lines = [line for line in own if line.name == "torch" and line.applies(device)]
    pinned, present = preferences_of(lines).get("torch"), installed.get("torch")
    if pinned and (pinned.version.local or operation.policy.hashes("torch") or pinned.hashes):
        backend = pinned.version.local or "pypi"
    elif cuda_among(line for line in goal.requirements if line.applies(device)):
        backend = "pypi"
    elif locked := goal.preferred.get("torch"):
        backend = locked.version.local or "pypi"
    elif present and not settings.may_change_source("torch"):
        has_cuda = cuda_among(readable_requirements(present.metadata, device))
        backend = present.version.local or ("pypi" if has_cuda else "auto")
    else:
        return operation
    if not re.fullmatch(TORCH_BACKENDS, backend):
        return operation
    return replace(operation, settings=replace(settings, torch_backend=backend))


def is_unwanted(listed: JudgedFile, artifacts: Artifacts) -> bool:
    """Whether it is a build for CUDA from the main index, where one for the CPU is wanted.

    A companion's metadata doesn't say, but only such builds have ever left torch out of it.
    """
    file, settings = listed.file, artifacts.operation.settings
    if not (file.name in FAMILY and file.is_wheel and file.role is Role.MAIN):
        return False
    device = artifacts.finder.device
    wants_cpu = settings.torch_backend_on(device) == "cpu" and not device.is_32_bit_arm
    if not wants_cpu or "pytorch" in settings.disable_plugin or _has_named_builds(artifacts):
        return False
    if file.name == "torch":
        return bool(cuda_among(declared(listed, artifacts)))
    return file.is_native and not needs_of_torch(listed, artifacts)


def _has_named_builds(artifacts: Artifacts) -> bool:
    """Whether the main index has versions such as 2.11.0+cu130, so that the user chose a build."""
    torch = artifacts.finder.project("torch")
    files = (
        file for version in torch.versions if version.local for file in torch.files_of(version)
    )
    return any(file.role is Role.MAIN for file in files)


def declared(listed: JudgedFile, artifacts: Artifacts) -> list[Requirement]:
    return readable_requirements(artifacts.metadata(listed), artifacts.finder.device)


def needs_of_torch(listed: JudgedFile, artifacts: Artifacts) -> list[Requirement]:
    return [line for line in declared(listed, artifacts) if line.name == "torch"]


def is_chosen_already(file: DistFile, goal: Goal) -> bool:
    """Whether a lock or the user has named this very file."""
    return file.name in goal.files or bool(goal.lock and (goal.lock.files or {}).get(file.name))
