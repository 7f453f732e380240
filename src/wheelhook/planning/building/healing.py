"""Decides what a build tries after each failure, and words the error when nothing is left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wheelhook.model.build import BuildFailure, Remedy
from wheelhook.model.recipe import Recipe, combined
from wheelhook.planning.building.backend import BuildFailedError
from wheelhook.planning.building.cache_key import build_parts

_MOST_CURES = 8
_MOST_GUESSES = 3


class TooNewError(BuildFailedError):
    """A version needs something newer than the system has. `need` says what."""

    def __init__(self, message: str, need: str) -> None:
        super().__init__(message)
        self.need = need


class Healing:
    """The remedies of one build: every cure so far, and at most one guess."""

    def __init__(self, label: str, log: str, remembered: Sequence[Any] = ()) -> None:
        self._label, self._log = label, log
        self._cures = [Remedy.cure(message, Recipe(**parts)) for message, parts in remembered]
        self._guess: Remedy | None = None
        self._guesses: list[Remedy] = []
        #: The last failure that no guess had a part in, and what the guesses then led to.
        self._excerpt = ""
        self._in_vain: list[str] = []
        self._advice: dict[str, None] = {}

    @property
    def remedies(self) -> list[Remedy]:
        return [*self._cures, self._guess] if self._guess else self._cures

    @property
    def is_guessing(self) -> bool:
        return self._guess is not None

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The user's and the plugins' own recipe, which wins, with the remedies."""
        return combined([recipe, *(remedy.recipe for remedy in self.remedies if remedy.recipe)])

    def to_json(self) -> list[Any]:
        return [
            [remedy.message, build_parts(remedy.recipe)]
            for remedy in self.remedies
            if remedy.recipe
        ]

    def next_after(
        self, failure: BuildFailure, proposed: Sequence[Remedy], missing_apt: Sequence[str] = ()
    ) -> Remedy:
        """Take up the best of the proposed remedies, or raise BuildFailedError."""
        if self._guess:
            self._in_vain.append(f"With {self._guess.message}, it failed too: {failure.cause}")
        else:
            self._excerpt, self._advice = failure.excerpt, {}
            self._guesses = [remedy for remedy in proposed if remedy.is_guess][:_MOST_GUESSES]
        for remedy in proposed:
            if not (remedy.recipe or remedy.is_older_version):
                self._advice[remedy.message] = None

        for remedy in proposed:
            is_new_cure = remedy.recipe and not remedy.is_guess and remedy not in self._cures
            if is_new_cure and len(self._cures) < _MOST_CURES:
                self._cures.append(remedy)
                if self._guess:
                    self._in_vain.pop()  # the guess goes on, with this cure
                return remedy
        for remedy in proposed:
            if remedy.is_older_version:
                raise TooNewError(self._message(f"It {remedy.message}."), remedy.message)
        if not self._guesses:
            raise BuildFailedError(self._message(), apt=missing_apt)
        self._guess = self._guesses.pop(0)
        return self._guess

    def _message(self, *causes: str) -> str:
        lines = [f"building {self._label} failed:"]
        lines += [f"  | {line}" for line in self._excerpt.splitlines()]
        lines += causes
        if self._cures:
            lines.append(f"It was given {'; '.join(cure.message for cure in self._cures)}.")
        lines += [*self._in_vain, f"The whole log is {self._log}"]
        lines += self._advice or [
            "If it needs a Debian package, a variable or older tools, "
            "give it a [recipe.NAME] in wheelhook.toml."
        ]
        return "\n".join(lines)
