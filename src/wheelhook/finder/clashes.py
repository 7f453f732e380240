"""Finds what inspection asks of other packages, and what a set of them doesn't give."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from wheelhook.model.errors import NoFitError
from wheelhook.model.explanation import JudgedFile
from wheelhook.model.releases import DistFile
from wheelhook.model.requirements import Requirement
from wheelhook.model.verdict import Effect, Verdict, having, refused
from wheelhook.model.wheel import Wheel


class Clash(NamedTuple):
    """A wheel, and the `version` of another project that it can't run beside."""

    file: DistFile
    verdict: Verdict
    constraint: Requirement
    version: Version

    def __str__(self) -> str:
        return (
            f"{self.file.name} {self.file.version} needs {self.constraint}: {self.verdict.message}"
        )

    def error(self) -> NoFitError:
        name = self.constraint.name
        message = (
            f"{self}\nIt can't run beside {name} {self.version}. Ask for '{self.constraint}' too, "
            f"or do without {self.file.name}."
        )
        return refused(message, self.file.name, self.file.version, [self.verdict])


def clashes(judged: JudgedFile, versions: Mapping[str, Version]) -> Iterator[Clash]:
    """The constraints of a verified wheel that these versions break."""
    for verdict in having(judged.verdicts, Effect.CONSTRAIN):
        constraint = Requirement.parse(verdict.constraint)
        version = versions.get(constraint.name)
        if version is not None and not constraint.allows(version):
            yield Clash(judged.file, verdict, constraint, version)


def depends_on_others(judged: JudgedFile) -> bool:
    """Whether the wheel fits only beside certain others."""
    return bool(having(judged.verdicts, Effect.CONSTRAIN, Effect.NEEDS_FILES))


def missing_file(judged: JudgedFile, others: Iterable[Wheel]) -> Verdict | None:
    """A rejection, if the wheel needs a file that none of the others has."""
    if not (needs := having(judged.verdicts, Effect.NEEDS_FILES)):
        return None
    present = {member.rpartition("/")[2] for wheel in others for member in wheel.members}
    for need in needs:
        if not present.issuperset(need.filenames):
            return replace(need, effect=Effect.REJECT)
    return None
