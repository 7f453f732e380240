"""Makes outside text safe to show: no control characters, no credentials."""

import re

from wheelhook.model.urls import QUERY_TOKEN, USERINFO

# C0 and C1 controls but newline, then the marks that reorder or split a line, then lone surrogates.
_CONTROLS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_LONGEST_LINE = 1500


def printable(text: str) -> str:
    """`text` with its line breaks, but nothing that a terminal obeys and no URL's secret."""
    if "@" in text:
        text = USERINFO.sub("://****@", text)
    if "?" in text:
        text = QUERY_TOKEN.sub(r"\1****", text)
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_CONTROLS, lambda found: repr(found[0])[1:-1], text)


def shortened(text: str) -> str:
    """`text` with the middle cut from any line that is too long to read. Its end has the advice."""
    return "\n".join(
        f"{line[:300]} [...] {line[-300:]}" if len(line) > _LONGEST_LINE else line
        for line in text.split("\n")
    )


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def in_bytes(size: int) -> str:
    """A size in kB, MB or GB, whichever suits it."""
    if size < 10**6:
        return f"{max(size / 1e3, bool(size)):.0f} kB"
    return f"{size / 1e6:.1f} MB" if size < 10**9 else f"{size / 1e9:,.1f} GB"


def as_clock(seconds: float) -> str:
    return f"{seconds // 60:.0f}:{int(seconds % 60):02}"


def did_you_mean(word: str, known: list[str]) -> str:
    """A sentence to append to an error, or nothing if no word is close."""
    import difflib

    close = difflib.get_close_matches(word, known, n=1)
    return f" Did you mean {close[0]}?" if close else ""
