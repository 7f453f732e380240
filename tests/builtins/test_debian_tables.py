"""The tables of Debian's packages are searched by bisection, which needs them sorted."""

import random
from pathlib import Path

import pytest

from wheelhook.plugins.debian import tables

TABLES = sorted(path.name for path in Path(tables.__file__).parent.glob("*.txt"))


@pytest.mark.parametrize("table", TABLES)
def test_a_search_finds_what_reading_every_line_finds(table):
    lines = tables.text_of(table).splitlines()[1:]
    assert lines == sorted(lines)
    chosen = [lines[0], lines[-1], *random.Random(1).choices(lines, k=20)]
    names = [line.split()[0] for line in chosen]
    prefixes = ["!", "#", "~", *(f"{name} " for name in names), *(name[:5] for name in names)]
    for prefix in [*prefixes, *(f"{name}x " for name in names)]:
        expected = [line for line in lines if line.startswith(prefix)]
        assert list(tables.lines_starting(prefix, table)) == expected


def test_a_search_for_text_gives_each_line_once_and_never_the_heading():
    lines = tables.text_of("libraries.txt").splitlines()[1:]
    for text in " libssl3", "lib1305", "soname", lines[-1][-9:]:
        expected = [line for line in lines if text in line]
        assert list(tables.lines_with(text, "libraries.txt")) == expected
