"""What the user asked of a package, as its REQUESTED file keeps it."""

from __future__ import annotations

import contextlib
import json
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from wheelhook.model.names import normalise
from wheelhook.model.requirements import ANY_VERSION, Requirement, parse_specifier

# The file may hold a comment. Any other installer empties it, and so leaves no stale record.
_MARK = "# wheelhook "


class Requested(NamedTuple):
    """The extras and bounds that a package was named with. `extras` is None if unknown."""

    extras: frozenset[str] | None = None
    specifier: SpecifierSet = ANY_VERSION

    @classmethod
    def parse(cls, text: str) -> Requested:
        """From a REQUESTED file. One that can't be read says no more than an empty one."""
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            if text.startswith(_MARK) and (data := json.loads(text[len(_MARK) :]))["format"] == 1:
                extras = data["extras"]
                known = None if extras is None else frozenset(map(normalise, extras))
                return cls(known, parse_specifier(str(data["specifier"])))
        return cls()

    def to_text(self) -> str:
        if self == Requested():
            return ""
        extras = None if self.extras is None else sorted(self.extras)
        data = {"format": 1, "extras": extras, "specifier": str(self.specifier)}
        return f"{_MARK}{json.dumps(data)}\n"

    def on(self, name: str) -> Requirement:
        return Requirement(name, self.specifier, self.extras or frozenset())
