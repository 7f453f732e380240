"""Reads the fields of an index's documents without trusting their types."""

import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urljoin, urlsplit

from wheelhook.toolkit import SourceError, is_local, is_web, split_login


def json_object(body: bytes) -> dict[str, Any]:
    try:
        data = json.loads(body)
    except ValueError:
        what = "a web page, not JSON" if body.lstrip()[:1] == b"<" else "malformed JSON"
        raise ValueError(f"it is {what}") from None
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def typed(data: Any, key: str, kind: type, default: Any = None) -> Any:
    """The value at `key`, or `default` if absent or null. Raises ValueError for another type."""
    if not isinstance(data, dict):
        raise ValueError(f"it has a {type(data).__name__} where an object belongs")
    value = data.get(key)
    if value is None:
        return default
    if not isinstance(value, kind):
        raise ValueError(f"its {key} is a {type(value).__name__}")
    return value


def moment(text: str | None) -> datetime | None:
    try:
        parsed = datetime.fromisoformat(text or "")
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def cacheable(link: str) -> str:
    return split_login(link)[0]


def file_address(page: str, link: str, source: str) -> str:
    """Where `link` points. A remote page may only point at the web."""
    try:
        # urljoin drops line breaks only from a link that has the page's scheme.
        url = urlsplit(urljoin(page, link)).geturl()
    except ValueError:
        url = ""
    if not (is_web(url) or (is_local(url) and is_local(page))):
        raise SourceError(
            f"{source} lists a file at {link}, where an index may not point. Tell whoever runs it."
        )
    return url
