"""The hooks and their contracts.

A plugin implements any of them with `@hookimpl`, and may leave out arguments that it
doesn't need. Hooks run on several threads at once, and must not print.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

from wheelhook.model.web import Page as Page
from wheelhook.model.web import Web as Web

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from pathlib import Path

    from packaging.version import Version

    from wheelhook.devices.system import System
    from wheelhook.model.build import Build, BuildFailure, Remedy
    from wheelhook.model.device import Device
    from wheelhook.model.environment import Environment
    from wheelhook.model.facts import Board, OsRelease
    from wheelhook.model.plan import Plan
    from wheelhook.model.recipe import ModuleProvider, Recipe
    from wheelhook.model.releases import DistFile, Release, Source
    from wheelhook.model.requirements import Request
    from wheelhook.model.settings import Settings
    from wheelhook.model.verdict import Verdict
    from wheelhook.model.wheel import Wheel

hookspec = pluggy.HookspecMarker("wheelhook")
hookimpl = pluggy.HookimplMarker("wheelhook")


@hookspec
def wheelhook_sources(settings: Settings, device: Device, web: Web) -> Iterable[Source] | None:
    """Return the places to look for packages. It may be called many times.

    Each `Source` declares its role and what its failure means. Do no I/O here:
    an install that has nothing to do never asks a source anything.
    """


@hookspec
def wheelhook_judge_release(
    release: Release, name: str, device: Device, settings: Settings
) -> Verdict | None:
    """Judge a version, with every source's facts merged, whether or not it has files.

    A note explains it. A rejection or a warning goes for each of its files.
    """


@hookspec
def wheelhook_judge(
    file: DistFile, release: Release, device: Device, settings: Settings
) -> Verdict | None:
    """Judge a file from its listing: reject it, warn, or suspect it until inspection clears it.

    The answer is reused, so it may depend on the arguments alone.
    """


@hookspec
def wheelhook_judge_request(
    file: DistFile, release: Release, request: Request, device: Device, settings: Settings
) -> Verdict | None:
    """Judge a file against what is being asked for: pins, pre-releases, hashes.

    The gateway sees no requirement but the user's hashes. It passes `pinned=True`,
    and leaves last resorts to pip or uv.
    """


@hookspec
def wheelhook_rank(file: DistFile, device: Device, settings: Settings) -> tuple[int, int] | None:
    """Return `(priority, score)` to order the accepted files of one version. Higher wins.

    Scores are compared from the highest priority down, and None scores 0. The built-in
    priorities are 400 wheel before sdist, 300 native before pure, 200 source,
    100 tag order and 50 build tag.
    """


@hookspec(firstresult=True)
def wheelhook_fetch(file: DistFile, offset: int, settings: Settings) -> Iterable[bytes] | None:
    """Return the file's bytes from `offset` on, in chunks, or None to leave it to others.

    For schemes and mirrors of your own. The core hashes whatever comes back.
    """


@hookspec
def wheelhook_inspect(
    wheel: Wheel, device: Device, system: System, settings: Settings
) -> Verdict | None:
    """Judge a wheel from its contents, after its hash is verified. Never run its code.

    After a rejection the resolver goes on to the next file or version.
    `Verdict.clear(rule, …)` lifts that rule's suspicion, and `Verdict.constrain` limits
    the versions of another project.
    """


@hookspec
def wheelhook_apt(
    wheels: Sequence[Wheel], beside: Sequence[Wheel], device: Device, system: System
) -> Mapping[str, Iterable[str]] | None:
    """Return the system packages that each of `wheels` needs, by project.

    `beside` are installed already.
    """


@hookspec(firstresult=True)
def wheelhook_library(name: str, device: Device) -> str | None:
    """Return the system package of a library: "zbar", "libzbar.so.0" or "Gtk-3.0.typelib".

    If no plugin answers, the device's `System` is asked.
    """


@hookspec(firstresult=True)
def wheelhook_module(name: str, device: Device, settings: Settings) -> ModuleProvider | None:
    """Return what provides a module that a package imports, and that the device will lack.

    `name` is a top-level module, or one inside a namespace package, such as "google.protobuf".
    Answer only from evidence: a name that is guessed may be anyone's on PyPI.
    """


@hookspec
def wheelhook_planned(
    plan: Plan, wheels: Sequence[Wheel], beside: Sequence[Wheel], system: System, settings: Settings
) -> Iterable[Verdict] | None:
    """See the whole plan before anything is written. Return warnings, or a rejection to veto it."""


@hookspec
def wheelhook_installed(plan: Plan, environment: Environment, settings: Settings) -> None:
    """Act on a plan that has been committed. A failure here doesn't undo it."""


@hookspec
def wheelhook_devices(settings: Settings) -> Iterable[Board | OsRelease | Device] | None:
    """Return boards and OS releases, which pair up as BOARD:OS, or whole devices with a name."""


@hookspec(firstresult=True)
def wheelhook_system(device: Device, settings: Settings) -> System | None:
    """Return the device's `System`, if it runs an OS that you know. Do no slow work here."""


@hookspec
def wheelhook_recipe(
    name: str, version: Version, device: Device, settings: Settings
) -> Recipe | None:
    """Return what a project needs to be built or run on the device. All answers are combined."""


@hookspec
def wheelhook_stand_ins(
    device: Device, settings: Settings
) -> Mapping[str, str | Sequence[str]] | None:
    """Return, by project, another that takes its place whenever it is installed or asked for.

    A list names fuller builds of the same project, least first, which share its version numbers.
    """


@hookspec(firstresult=True)
def wheelhook_build(
    sdist: DistFile, project: Path, output: Path, recipe: Recipe, device: Device, settings: Settings
) -> Path | None:
    """Build a wheel for the device into `output`, and return its path; None leaves it to others.

    `project` is the verified sdist, unpacked. The wheel is then verified like any other.
    """


@hookspec
def wheelhook_prepare_source(
    project: Path, name: str, version: Version, device: Device, settings: Settings
) -> None:
    """Change a project's unpacked source before it is built.

    It is always a copy, so an editable project is never passed. `name` is "" and `version` is 0
    where a folder or a repository doesn't state them plainly.
    """


@hookspec
def wheelhook_toolchain(build: Build, system: System, settings: Settings) -> Recipe | None:
    """Return the variables and packages that a build needs. It is asked before each attempt.

    In a root, the C compilers are in place already. The project's own recipes win over the answer.
    """


@hookspec
def wheelhook_remedy(
    build: Build, failure: BuildFailure, system: System, settings: Settings
) -> Iterable[Remedy] | None:
    """Return what might cure a failed attempt.

    The first cure that is new is tried. Failing that, an older version is, and then each guess.
    """
