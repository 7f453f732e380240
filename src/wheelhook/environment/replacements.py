"""Replacements: one project that takes the place of another, as rpi-lgpio does for RPi.GPIO."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from wheelhook.environment.installed import Distribution


class Replacements(NamedTuple):
    """The pairs of a project and its replacement that the plugins know, and that the user set."""

    from_plugins: Mapping[str, str]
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
        pairs = {
            old: new
            for old, new in self.from_plugins.items()
            if new in coming
            or (new in installed and not (old in installed and installed[old].origin))
        }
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
