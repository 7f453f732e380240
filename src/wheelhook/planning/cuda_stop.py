"""Stops a plan that has PyPI's CUDA build of torch, and names the last versions without CUDA."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from packaging.version import Version

from wheelhook.model.errors import Blocker, NoFitError, WayOut
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import Role
from wheelhook.model.requirements import Request, readable_requirements
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.cuda import (
    COMPANIONS,
    FAMILY,
    cuda_among,
    declared,
    is_chosen_already,
    is_unwanted,
    needs_of_torch,
)
from wheelhook.planning.goal import Goal
from wheelhook.planning.resolver.resolver import Resolution


def stop_for_cuda(resolution: Resolution, goal: Goal, artifacts: Artifacts) -> None:
    """Raise if a build for CUDA was chosen, and name the last versions without it."""
    torch = resolution.chosen.get("torch")
    for name in FAMILY:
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
    if libraries := cuda_among(declared(listed, artifacts)):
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
        ways.append(WayOut("Or try again later, or name a copy of that index with `torch_url`."))
    elif "PyTorch" in finder.source_names:
        lines.append(f"  PyTorch's index has no build of it for {finder.device.machine}")
    elif not finder.settings.no_index:
        ways.append(
            WayOut('To take it from PyTorch\'s index for CPUs, pass `torch_backend="cpu"`.')
        )
    ways.append(WayOut('If the device does have an NVIDIA GPU, pass `torch_backend="pypi"`.'))
    blocker = Blocker(file.name, file.version, parents, "needs-gpu")
    return NoFitError("\n".join(lines), blockers=[blocker], ways_out=ways)


def _without_cuda(torch: Version | None, artifacts: Artifacts) -> dict[str, Version]:
    """The newest torch without CUDA, unless one is given, and the companions that go with it.

    They are named even where nothing requires them yet: an override of torch would let any in.
    """

    def newest(name: str, beside: Version | None = None) -> Version | None:
        for listed in artifacts.finder.choices(Request(name)):
            if not is_unwanted(listed, artifacts) and (
                not beside or all(line.allows(beside) for line in needs_of_torch(listed, artifacts))
            ):
                return listed.file.version
        return None

    if torch and torch.local:  # the main index has no companion for it
        return {}
    if not (torch := torch or newest("torch")):
        return {}
    found = {"torch": torch, **{name: newest(name, torch) for name in COMPANIONS}}
    return {name: version for name, version in found.items() if version}


def _objections(
    versions: Mapping[str, Version], resolution: Resolution, artifacts: Artifacts
) -> Iterator[str]:
    """A line for each package or constraint that rules those versions out."""
    for name in sorted(resolution.chosen.keys() & FAMILY) if versions else ():
        if name not in versions:
            yield f"  no {name} goes with torch {versions['torch']}"
        elif verdict := artifacts.operation.policy.objection(name, versions[name]):
            yield f"  {name} can't be {versions[name]}: {verdict.message}"
    for owner in sorted(resolution.metadata.keys() - set(FAMILY)):
        for extra in "", *sorted(resolution.extras.get(owner, ())):
            metadata, device = resolution.metadata[owner], artifacts.finder.device
            for line in readable_requirements(metadata, device, extra):
                if line.name in versions and not line.allows(versions[line.name]):
                    yield f"  {resolution.chosen[owner]} requires {line}"
