"""What becomes of each setting of pip's and uv's, as data/peers.toml sorts them."""

import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from wheelhook.formats.setting_values import is_on
from wheelhook.model.errors import InputError
from wheelhook.model.facts import data_file
from wheelhook.model.settings import DECLARATIONS, Choice

HANDLINGS = ("followed", "harmless", "refused")


def key_of(name: str) -> str:
    """The one name of a key, its flag and its variable."""
    bare = name.removeprefix("PIP_").removeprefix("UV_")
    return bare.lower().replace("_", "-").removeprefix("--")


@functools.cache
def _tables() -> dict[str, Any]:
    return data_file("peers.toml")


@functools.cache
def listed(table: str, kind: str) -> frozenset[str]:
    """The names in one list of a table of peers.toml."""
    names = _tables()[table].get(kind, "").split()
    if kind == "followed":
        names += [name for ours in DECLARATIONS.values() for name in getattr(ours, table, ())]
    return frozenset(map(key_of, names))


def handling_of(table: str, name: str) -> str | None:
    """One of `HANDLINGS`, or None for a name that we don't know."""
    return next((kind for kind in HANDLINGS if key_of(name) in listed(table, kind)), None)


class Unfollowed(NamedTuple):
    """A setting that is in force and that we don't follow, with its `table` of peers.toml."""

    table: str
    name: str

    @property
    def tool(self) -> str:
        return self.table.partition("-")[0]

    def is_in(self, kind: str) -> bool:
        return self.name in listed(self.table, kind)


def unfollowed(table: str, name: str, value: Any, origin: str) -> Iterator[Choice]:
    """A choice that records the setting, if the user must hear that we don't follow it."""
    key, handling = key_of(name), handling_of(table, name)
    if handling in ("followed", "harmless"):
        return
    if handling is None and origin.startswith("$"):  # other programs have such variables too
        return
    is_set = is_on(value) and value.strip() != ":none:" if isinstance(value, str) else bool(value)
    is_usual = value in _tables()[table].get("usual", {}).get(key, "").split()
    if handling is None or (is_set and not is_usual):
        yield Choice("unfollowed", Unfollowed(table, key), origin)


def check_unfollowed(
    choices: Iterable[Choice], harmless: Collection[str], *, has_lock: bool, is_behind: bool
) -> None:
    """Raise for a setting that is refused, unless the user has declared it `harmless`.

    `is_behind` says that pip or uv does the installing, and applies its own settings.
    """
    for choice in choices:
        setting = choice.value
        if choice.key != "unfollowed" or setting.name in map(key_of, harmless):
            continue
        if has_lock and setting.is_in("settled-by-a-lock"):
            continue
        if is_behind and not setting.is_in("lost-behind"):
            continue
        verb = "follow" if handling_of(*setting) else "know"
        wrapper = "" if setting.is_in("lost-behind") else f"use `wheelhook {setting.tool}`, "
        raise InputError(
            f"{choice.origin} sets {setting.tool}'s {setting.name}, which wheelhook does not "
            f"{verb}. Remove it, {wrapper}or, if it makes no difference here, "
            f'put harmless-setting = ["{setting.name}"] in wheelhook.toml.'
        )
