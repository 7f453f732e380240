"""Reads which links a package's postinst script would have update-alternatives make.

No script runs in a root, which would otherwise lack libblas.so.3, openblas.pc, awk and automake.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(\w+)=["']?([\w./+-]+)["']?[ \t]*$""")
_COMMAND = re.compile(
    r"update-alternatives\b[^\n;]*?--install\s+(/\S+)\s+\S+\s+(/\S+)\s+(-?\d+)(.*)"
)
_SLAVE = re.compile(r"--slave\s+(/\S+)\s+\S+\s+(/[^\s;]+)")


class Alternative(NamedTuple):
    """A link and its target. Of those for the same link, the highest `priority` wins."""

    link: str
    target: str
    priority: int


def alternatives_in(script: str) -> Iterator[Alternative]:
    """Those that the script spells out, or gives through variables that it sets to plain words."""
    text = string.Template(script).safe_substitute(dict(_ASSIGNMENT.findall(script)))
    text = text.replace("\\\n", " ").replace('"', "")
    for link, target, priority, rest in _COMMAND.findall(text):
        for pair in (link, target), *_SLAVE.findall(rest):
            yield Alternative(pair[0], pair[1], int(priority))
