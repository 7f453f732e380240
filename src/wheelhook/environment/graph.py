"""The one graph of what is installed, and why: requirements, extras and replacements."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from wheelhook.environment.installed import Distribution
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.releases import Home
from wheelhook.model.requirements import (
    NO_OVERRIDES,
    Overrides,
    RequestedFile,
    Requirement,
    SameVersions,
    readable_requirements,
    unmet,
    with_replacements,
)
from wheelhook.model.text import did_you_mean


class Replacements(NamedTuple):
    """The pairs of a project and its replacement that the plugins know, and that the user set."""

    from_plugins: Mapping[str, str | Sequence[str]]
    from_user: Sequence[tuple[str, str]]

    def in_force(
        self,
        installed: Mapping[str, Distribution],
        coming: Collection[str] = (),
        direct: Collection[str] = (),
    ) -> dict[str, str]:
        """By project, the one that replaces it among these packages.

        A plugin's pair holds if the replacement is installed or `coming`. The user's always holds,
        and goes on holding for as long as the replacement stays installed. A `direct` project,
        which was named by its path or URL, is never replaced: it takes its replacement's place.
        """
        pairs = self._within_families({*coming, *installed})
        for old, new in self.from_plugins.items():
            is_own_code = old in installed and installed[old].origin
            if isinstance(new, str) and (new in coming or (new in installed and not is_own_code)):
                pairs[old] = new
        for distribution in installed.values():
            if not distribution.inherited:
                pairs.update(dict.fromkeys(distribution.replaces, distribution.name))
        for old, new in reversed(self.from_user):
            pairs.pop(new, None)
            pairs[old] = new
        for old in pairs.keys() & direct:
            new = pairs.pop(old)
            if new not in direct:  # the two have files of the same names
                pairs[new] = old
        return pairs

    def _within_families(self, present: Collection[str]) -> dict[str, str]:
        """Where a project's builds are there or coming, the least one that does for them all."""
        fuller = {old: new for old, new in self.from_plugins.items() if not isinstance(new, str)}
        pairs: dict[str, str] = {}
        for old, options in fuller.items():
            does_for = {name: {name, *fuller.get(name, ())} for name in {*fuller, *options}}
            family = [
                name for name in does_for if name in present and does_for[name] & does_for[old]
            ]
            enough = (
                new for new in (old, *options) if all(new in does_for[name] for name in family)
            )
            if (new := next(enough, old)) != old and (old in present or new in present):
                pairs[old] = SameVersions(new)
        return pairs

    def to_reinstall(
        self, in_force: Mapping[str, str], installed: Mapping[str, Distribution]
    ) -> set[str]:
        """The installed replacements that the old project may have overwritten, or that are new."""
        own = {name: package for name, package in installed.items() if not package.inherited}
        names = set()
        for old, new in in_force.items():
            if new not in own:
                continue
            is_unrecorded = (old, new) in self.from_user and old not in own[new].replaces
            if old in own or is_unrecorded:
                names.add(new)
        return names

    def replaced_by(self, name: str, predecessor: Distribution | None) -> tuple[str, ...]:
        """The projects that the user has said, now or before, that this one replaces."""
        now = [old for old, new in self.from_user if new == name]
        return tuple(sorted({*now, *(predecessor.replaces if predecessor else ())}))


#: The tools that come with a venv, which nothing removes unless they are named.
SEEDS = frozenset({"pip", "setuptools", "wheel"})


class PackageGraph:
    """An environment's packages on a device, with the requirements between them.

    `packages` are by name, and `own` names those that are not the system's.
    """

    def __init__(
        self,
        packages: Mapping[str, Distribution],
        device: Device,
        replacements: Replacements,
        overrides: Overrides = NO_OVERRIDES,
    ) -> None:
        self.packages, self._device, self.overrides = packages, device, overrides
        self.versions = {name: package.version for name, package in packages.items()}
        self.own = dict.fromkeys(
            sorted(name for name in packages if not packages[name].inherited)
        ).keys()
        self.replacements = replacements
        self._declared = functools.cache(self._read_requirements)

    def require_installed(self, name: str) -> None:
        if name not in self.packages:
            hint = did_you_mean(name, list(self.packages)) or " `Session.list()` shows what is."
            raise InputError(f"{name} is not installed.{hint}")

    @property
    def homes(self) -> dict[str, Home | None]:
        return {name: self.packages[name].home for name in self.own}

    @functools.cached_property
    def requested(self) -> set[str]:
        """The packages that the user asked for."""
        return {name for name in self.own if self.packages[name].is_requested}

    def as_requested(self, name: str) -> Requirement:
        """The requirement that a package was installed by.

        Where its installer kept no record, the extras are those whose requirements are all met.
        """
        package = self.packages[name]
        request = package.request or RequestedFile()
        requirement = request.on(name)
        if not requirement.allows(package.version):
            requirement = Requirement(name, extras=requirement.extras)
        if request.extras is None and name in self.requested:
            met = frozenset(extra for extra in package.extras if self._is_met(name, extra))
            requirement = requirement._replace(extras=met)
        return requirement

    def _is_met(self, name: str, extra: str) -> bool:
        requirements = self._declared(name, extra)
        is_plain = all(requirement.name != name for requirement in requirements)
        return bool(requirements) and is_plain and not unmet(requirements, self.versions)

    # Edges

    @functools.cached_property
    def _in_force(self) -> dict[str, str]:
        return self.replacements.in_force(self.packages)

    def _read_requirements(self, name: str, extra: str) -> list[Requirement]:
        metadata = self.packages[name].metadata
        declared = readable_requirements(metadata, self._device, extra, self.overrides)
        return with_replacements(declared, self._in_force, of=name)

    def _walk(
        self,
        names: Iterable[str],
        extras_of: Callable[[str], Iterable[str]] | None = None,
        without: Collection[str] = (),
    ) -> dict[str, set[str]]:
        """The packages that these lead to, each with its extras that are required on the way."""
        extras_of = extras_of or (lambda name: self.as_requested(name).extras)
        reached: dict[str, set[str]] = {}
        waiting = [(name, extra) for name in names for extra in ("", *extras_of(name))]
        while waiting:
            name, extra = waiting.pop()
            if name not in self.packages or name in without or extra in reached.get(name, ()):
                continue
            reached.setdefault(name, set()).add(extra)
            for requirement in self._declared(name, extra):
                waiting += [(requirement.name, its) for its in ("", *requirement.extras)]
        return {name: extras - {""} for name, extras in reached.items()}

    @functools.cached_property
    def extras(self) -> dict[str, set[str]]:
        """By package, its extras that the user or another package has asked for."""
        return self._walk(self.packages)

    def requirements(self, name: str) -> list[Requirement]:
        """All that a package requires, under the extras that are in use."""
        extras = ["", *sorted(self.extras[name])]
        declared = [line for extra in extras for line in self._declared(name, extra)]
        return [requirement for requirement in declared if requirement.name != name]

    @functools.cached_property
    def requires(self) -> dict[str, dict[str, Requirement]]:
        """By package, the installed ones that it requires, each with its first requirement."""
        return {
            name: {
                requirement.name: requirement
                for requirement in reversed(self.requirements(name))
                if requirement.name in self.packages
            }
            for name in self.packages
        }

    @functools.cached_property
    def required_by(self) -> dict[str, list[str]]:
        parents: dict[str, list[str]] = {name: [] for name in self.packages}
        for parent in sorted(self.requires):
            for name in self.requires[parent]:
                parents[name].append(parent)
        return parents

    # Questions

    def broken_by(
        self, added: Mapping[str, Version], removed: Collection[str]
    ) -> Iterator[tuple[Distribution, Requirement]]:
        """The packages that a change would leave with an unmet requirement, each with that."""
        changed = {*added, *removed} & self.packages.keys()
        if not changed:
            return
        staying = {name: package for name, package in self.packages.items() if name not in changed}
        versions = {name: package.version for name, package in staying.items()} | dict(added)
        in_force = self.replacements.in_force(staying, changed)
        for name, package in staying.items():
            requirements = with_replacements(self.requirements(name), in_force, of=name)
            for requirement in unmet(requirements, versions):
                if requirement.name in changed:
                    yield package, requirement

    def extras_that_stay(self, name: str, going: Collection[str]) -> set[str]:
        """A package's extras that the user asked for, or a package that isn't `going` requires."""
        extras = set(self.as_requested(name).extras)
        for parent in self.required_by[name]:
            if parent not in going:
                lines = [line for line in self.requirements(parent) if line.name == name]
                extras.update(*(line.extras for line in lines))
        return extras

    def roots(self) -> list[str]:
        """The packages that would not come back as dependencies of the requested ones."""
        needed = self._walk(self.requested)
        return [name for name in self.own if name in self.requested or name not in needed]

    def unneeded(self, going: Collection[str] = ()) -> list[str]:
        """The packages that nothing requested depends on, once those that are `going` have gone."""

        def possible_extras(name: str) -> Iterable[str]:
            # A package is removed only on proof, so with no record every extra counts.
            recorded = (self.packages[name].request or RequestedFile()).extras
            if name not in self.requested:
                return ()
            return self.packages[name].extras if recorded is None else recorded

        roots = [name for name in self.own if name in self.requested or name in SEEDS]
        needed = self._walk(roots, possible_extras, without=going)
        return [name for name in self.own if name not in needed and name not in going]
