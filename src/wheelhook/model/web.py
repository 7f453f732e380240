"""What a source is given to read an index with."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol


class Page(NamedTuple):
    """A server's answer. `url` is where redirects ended."""

    url: str
    content_type: str
    body: bytes


class Web(Protocol):
    """wheelhook's HTTP session, with its retries, credentials, proxies, limits and cache."""

    def read(
        self,
        url: str,
        parse: Callable[[Page], Any],
        *,
        accept: str = "*/*",
        impatient: bool = False,
    ) -> Any:
        """What `parse` makes of the page, or None after a 404.

        The result is cached, by the URL and the parser, so it must suit JSON.
        A ValueError from `parse` becomes a `SourceError` that names the host. An `impatient`
        caller gives a host that is not known to work one short try.
        """

    def log_in(self, url: str, login: tuple[str, str] | str) -> None:
        """Set the login of the index at a URL. It goes to no other scheme, host or port.

        Where one host has several logins, a request gets the one whose URL has the longest path in
        common with its own. A user and a password are sent as Basic, and a string as a Bearer
        token. It is kept only in memory, in place of any earlier login for that URL.
        """

    def warn(self, rule: str, message: str) -> None:
        """Tell the user something about a source."""
