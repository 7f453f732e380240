"""Finds the top-level statements of a module that may import something.

Parsing whole modules would take longer than the rest of an install, so a regular expression steps
over the other statements, and only these are parsed.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Container

from wheelhook.model.syntax import parse_source

_STARTS = rb"import |from |if\b|try:|gi\.require_version"
# Strings and comments are consumed whole, so that an example in a docstring isn't taken for code.
_WITHIN_LINES = (
    rb"""[^"'#\n]++|#[^\n]*+"""
    rb'''|"""(?:[^\\"]++|\\.|"(?!""))*+"""|"(?!"")(?:[^\\"\n]++|\\.)*+"'''
    rb"""|'''(?:[^\\']++|\\.|'(?!''))*+'''|'(?!'')(?:[^\\'\n]++|\\.)*+'"""
)
_OTHER_CODE = re.compile(rb"(?:%s|\n(?!%s))*+" % (_WITHIN_LINES, _STARTS), re.DOTALL)
_STATEMENT = re.compile(
    rb"\n(?:%s|\n(?=[\s#)\]}]|(?:else|elif|except|finally)\b))*+" % _WITHIN_LINES, re.DOTALL
)
_START = re.compile(rb"\n(?:%s)" % _STARTS)
_LONGEST_START = 20
# Nearly half of all imports are one of these, and can be judged without being parsed.
_OF_ONE_MODULE = re.compile(rb"\n(?:from (\w+)[\w.]* import |import (\w+)[\w. ]*\s*\Z)")
_FOR_TYPING = re.compile(rb"\nif (?:\w+\.)?TYPE_CHECKING:")


def importing_statements(source: bytes, known: Container[str] = ()) -> list[ast.stmt]:
    """The statements, in order. There are none in a module that this Python can't parse.

    Those that only import a `known` module, or that are only for type checkers, may be left out.
    """
    excerpts = [text for text in _excerpts(source) if not _is_settled(text, known)]
    tree = parse_source(b"".join(excerpts)) or parse_source(source)
    return tree.body if tree else []


def _is_settled(statement: bytes, known: Container[str]) -> bool:
    if plain := _OF_ONE_MODULE.match(statement):
        return (plain[1] or plain[2]).decode() in known and b";" not in statement
    return bool(_FOR_TYPING.match(statement)) and b"\nel" not in statement


def _excerpts(source: bytes) -> list[bytes]:
    source = b"\n" + source.removeprefix(b"\xef\xbb\xbf")
    last_word = max(source.rfind(b"import"), source.rfind(b"require_version"))
    starts = [found.start() for found in _START.finditer(source, 0, last_word + _LONGEST_START)]
    excerpts, position = [], 0
    while starts and position <= starts[-1]:
        skipped = _OTHER_CODE.match(source, position, starts[-1] + _LONGEST_START)
        statement = skipped and _STATEMENT.match(source, skipped.end())
        if not statement:
            break
        if b"import" in statement[0] or b"require_version" in statement[0]:
            excerpts.append(statement[0])
        position = statement.end()
    return excerpts
