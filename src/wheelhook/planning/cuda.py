"""Keeps PyPI's CUDA build of torch, with its gigabytes of libraries, off a device with no GPU.

The plugin `pytorch` lists the builds for the CPU. This is for when it can't, or shouldn't.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.errors import Blocker, NoFitError, WayOut
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile, Role
from wheelhook.model.requirements import Request, Requirement, readable_requirements
from wheelhook.model.settings import TORCH_BACKENDS
from wheelhook.model.urls import is_pypi
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.goal import Goal, preferences_of
from wheelhook.planning.operation import Operation

if TYPE_CHECKING:
    from wheelhook.planning.resolver.resolver import Resolution

#: Each version of these works with certain versions of torch alone.
_COMPANIONS = ("torchvision", "torchaudio")
_FAMILY = ("torch", *_COMPANIONS)
# nvidia-ml-py, which only asks whether there is a GPU, is not among them.
_CUDA_LIBRARY = re.compile(r"nvidia-(cu|nccl|nv)|cuda-(toolkit|bindings)")


def _cuda_among(lines: Iterable[Requirement]) -> list[str]:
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
    elif _cuda_among(line for line in goal.requirements if line.applies(device)):
        backend = "pypi"
    elif locked := goal.preferred.get("torch"):
        backend = locked.version.local or "pypi"
    elif present and not settings.may_change_source("torch"):
        has_cuda = _cuda_among(readable_requirements(present.metadata, device))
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
    if not (file.name in _FAMILY and file.is_wheel and file.role is Role.MAIN):
        return False
    device = artifacts.finder.device
    wants_cpu = settings.torch_backend_on(device) == "cpu" and not device.is_32_bit_arm
    if not wants_cpu or "pytorch" in settings.disable_plugin or _has_named_builds(artifacts):
        return False
    if file.name == "torch":
        return bool(_cuda_among(_declared(listed, artifacts)))
    return file.is_native and not _needs_of_torch(listed, artifacts)


def _has_named_builds(artifacts: Artifacts) -> bool:
    """Whether the main index has versions such as 2.11.0+cu130, so that the user chose a build."""
    torch = artifacts.finder.project("torch")
    files = (
        file for version in torch.versions if version.local for file in torch.files_of(version)
    )
    return any(file.role is Role.MAIN for file in files)


def _declared(listed: JudgedFile, artifacts: Artifacts) -> list[Requirement]:
    return readable_requirements(artifacts.metadata(listed), artifacts.finder.device)


def _needs_of_torch(listed: JudgedFile, artifacts: Artifacts) -> list[Requirement]:
    return [line for line in _declared(listed, artifacts) if line.name == "torch"]


def is_chosen_already(file: DistFile, goal: Goal) -> bool:
    """Whether a lock or the user has named this very file."""
    return file.name in goal.files or bool(goal.lock and (goal.lock.files or {}).get(file.name))


def stop_for_cuda(resolution: Resolution, goal: Goal, artifacts: Artifacts) -> None:
    """Raise if a build for CUDA was chosen, and name the last versions without it."""
    torch = resolution.chosen.get("torch")
    for name in _FAMILY:
        chosen = resolution.chosen.get(name)
        if not (chosen and chosen.listed) or is_chosen_already(chosen.listed.file, goal):
            continue
        is_of_another_build = (
            name != "torch"
            and bool(torch and torch.version.local == "cpu")
            and chosen.listed.file.role is Role.MAIN
            and bool(artifacts.finder.project(name).preferred_outage)
        )
        if is_of_another_build or is_unwanted(chosen.listed, artifacts):
            raise _error(chosen.listed, resolution, artifacts)


def _error(listed: JudgedFile, resolution: Resolution, artifacts: Artifacts) -> NoFitError:
    file, finder = listed.file, artifacts.finder
    torch = resolution.chosen.get("torch")
    versions = _without_cuda(torch.version if torch and file.name != "torch" else None, artifacts)
    headline = f"{file.source}'s {file.name} {file.version} is for CUDA, which needs an NVIDIA GPU"
    if file.name in versions:
        headline += f". The last version without it is {versions[file.name]}"
    lines = [headline]
    if libraries := _cuda_among(_declared(listed, artifacts)):
        lines.append(f"  it would bring {', '.join(libraries)}")
    if parents := resolution.required_by[file.name]:
        lines.append(f"  it is required by {', '.join(parents)}")

    ways = []
    objections = list(_objections(versions, resolution, artifacts))
    lines += objections
    if file.name in versions and not objections:
        pins = tuple(("override", f"{name}=={version}") for name, version in versions.items())
        ways.append(WayOut("To take the last version without CUDA", pins))
    if outage := finder.project(file.name).preferred_outage:
        lines.append(f"  PyTorch's index, which has builds for the CPU, failed: {outage}")
        ways.append(WayOut("Or try again later, or name a copy of that index with `torch_url`"))
    elif "PyTorch" in finder.source_names:
        lines.append(f"  PyTorch's index has no build of it for {finder.device.machine}")
    elif not finder.settings.no_index:
        ways.append(WayOut('To take it from PyTorch\'s index for CPUs, pass `torch_backend="cpu"`'))
    ways.append(WayOut('If the device does have an NVIDIA GPU, pass `torch_backend="pypi"`'))
    blocker = Blocker(file.name, file.version, parents, "needs-gpu")
    return NoFitError("\n".join(lines), blockers=[blocker], ways_out=ways)


def _without_cuda(torch: Version | None, artifacts: Artifacts) -> dict[str, Version]:
    """The newest torch without CUDA, unless one is given, and the companions that go with it.

    They are named even where nothing requires them yet: an override of torch would let any in.
    """

    def newest(name: str, beside: Version | None = None) -> Version | None:
        for listed in artifacts.finder.choices(Request(name)):
            if not is_unwanted(listed, artifacts) and (
                not beside
                or all(line.allows(beside) for line in _needs_of_torch(listed, artifacts))
            ):
                return listed.file.version
        return None

    if torch and torch.local:  # the main index has no companion for it
        return {}
    if not (torch := torch or newest("torch")):
        return {}
    found = {"torch": torch, **{name: newest(name, torch) for name in _COMPANIONS}}
    return {name: version for name, version in found.items() if version}


def _objections(
    versions: Mapping[str, Version], resolution: Resolution, artifacts: Artifacts
) -> Iterator[str]:
    """A line for each package or constraint that rules those versions out."""
    for name in sorted(resolution.chosen.keys() & _FAMILY) if versions else ():
        if name not in versions:
            yield f"  no {name} goes with torch {versions['torch']}"
        elif verdict := artifacts.operation.policy.objection(name, versions[name]):
            yield f"  {name} can't be {versions[name]}: {verdict.message}"
    for owner in sorted(resolution.metadata.keys() - set(_FAMILY)):
        for extra in "", *sorted(resolution.extras.get(owner, ())):
            metadata, device = resolution.metadata[owner], artifacts.finder.device
            for line in readable_requirements(metadata, device, extra):
                if line.name in versions and not line.allows(versions[line.name]):
                    yield f"  {resolution.chosen[owner]} requires {line}"
