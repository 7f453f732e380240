"""Looks up lines in the tables beside this file, which are sorted and have one line of heading.

They are searched, not parsed: an install asks about a few dozen of their thousands of lines.
"""

import bisect
import functools
from collections.abc import Iterator
from pathlib import Path


@functools.cache
def text_of(table: str) -> str:
    return Path(__file__).with_name(table).read_text()


def lines_starting(prefix: str, table: str) -> Iterator[str]:
    text = text_of(table)

    def head_of_line_at(position: int) -> str:
        start = text.rfind("\n", 0, position) + 1
        return text[start : start + len(prefix)]

    after_heading = text.index("\n") + 1
    start = bisect.bisect_left(range(len(text)), prefix, after_heading, key=head_of_line_at)
    while text.startswith(prefix, start):
        end = text.index("\n", start)
        yield text[start:end]
        start = end + 1


def lines_with(words: str, table: str) -> Iterator[str]:
    text = text_of(table)
    end = text.index("\n")
    while (found := text.find(words, end)) >= 0:
        start, end = text.rfind("\n", 0, found) + 1, text.index("\n", found)
        yield text[start:end]
