"""Index pages, parsed once and cached by HTTP's rules."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from wheelhook.model import limits
from wheelhook.model.errors import SourceError, UnreachableError
from wheelhook.model.events import Reporter
from wheelhook.model.urls import Login, file_url, index_name, is_local, local_path, split_login
from wheelhook.model.web import Page
from wheelhook.store.client import Client, CutError, back_off
from wheelhook.store.disk import Records
from wheelhook.store.threads import Latch, sleep

_LONGEST_FRESH_SECONDS = 600
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class Pages:
    """The `Web` that sources are handed, for one operation."""

    def __init__(
        self,
        client: Client,
        cache: Records,
        reporter: Reporter,
        went_online: Latch | None = None,
        *,
        refresh: bool = False,
    ) -> None:
        self._client, self._cache, self._reporter = client, cache, reporter
        self._went_online = went_online or Latch()
        self._refresh = refresh or client.settings.refresh

    def log_in(self, url: str, login: Login | str) -> None:
        self._client.log_in(url, login)

    def warn(self, rule: str, message: str) -> None:
        self._reporter.warn(rule, message)

    def read(
        self,
        url: str,
        parse: Callable[[Page], Any],
        *,
        accept: str = "*/*",
        impatient: bool = False,
        is_users: bool = False,
    ) -> Any:
        """As `Web.read`. Only a page that `is_users` own may name variables in its addresses."""
        secrets = self._client.secrets

        def read(page: Page) -> tuple[Any, bool]:
            value = parse(page)
            return (value, False) if is_users else secrets.taken_from(value, url, page.url)

        if is_local(url):
            return _read_local(url, lambda page: read(page)[0])
        url = self._client.learn(url)
        # What is cached is the parser's result, so two readers of one page can't share it.
        # Only a hash of the key is stored.
        key = f"{_describe_parser(parse)} {accept} {secrets.reveal(split_login(url)[0])}"
        cached = self._cache.get(key)
        if cached and (self._is_fresh(cached) or self._client.settings.offline):
            return cached["value"]
        self._went_online.release()
        attempt = 0
        while True:
            try:
                record = self._fetch(url, read, accept, impatient, cached)
            except CutError as error:
                if attempt >= self._client.settings.retries:
                    raise UnreachableError(
                        f"{url} was cut short: {error}. Check the network and try again."
                    ) from None
                sleep(back_off(attempt))
                attempt += 1
            else:
                is_secret = is_users and secrets.are_in(record["value"] or "")
                is_same = cached and record["value"] is cached["value"]
                is_news = not is_same or record["lifetime"] or cached["lifetime"]
                if is_news and not is_secret:
                    self._cache.put(key, record)
                return record["value"]

    def _is_fresh(self, record: Mapping[str, Any]) -> bool:
        age = time.time() - record["time"]  # negative if the clock has been set back
        return not self._refresh and bool(0 <= age < record["lifetime"])

    def _fetch(
        self, url: str, read: Callable[[Page], Any], accept: str, impatient: bool, cached: Any
    ) -> Any:
        headers = {"Accept": accept, **(cached["validators"] if cached else {})}
        if self._refresh:
            headers["Cache-Control"] = "max-age=0"
        with self._client.get(url, headers, impatient=impatient, is_page=True) as response:
            self._reporter.detail(f"GET {url}: {response.status_code}")
            body = self._client.body(response, limits.DOCUMENT_BYTES)
        now = {"time": time.time(), "lifetime": _lifetime(response.headers)}
        if response.status_code == 304 and cached:
            return {**cached, **now}
        if response.status_code == 404:
            return {**now, "validators": {}, "value": None}
        given = response.headers
        validators = {ask: given[name] for name, ask in _VALIDATORS.items() if name in given}
        page = Page(response.url, response.headers.get("Content-Type", ""), body)
        # Many a proxy gives no validators, and parsing costs far more than comparing.
        digest = hashlib.sha256(f"{page.url} {page.content_type}".encode() + body).hexdigest()
        if cached and (cached.get("digest"), cached["validators"]) == (digest, validators):
            return {**cached, **now}
        value, has_tokens = _parsed(url, page, read)
        if has_tokens:  # only this process has them, so the copy is for `offline` alone
            return {**now, "lifetime": 0, "validators": {}, "value": value}
        return {**now, "validators": validators, "digest": digest, "value": value}


def _describe_parser(parse: object) -> str:
    """A name for a callable, the same in every run: its definition and its bound values."""
    if isinstance(parse, functools.partial):
        bound = [*parse.args, *parse.keywords.values()]
        return f"{_describe_parser(parse.func)}{_plain_values(bound)}"
    definition = parse if hasattr(parse, "__qualname__") else type(parse)
    name = f"{getattr(definition, '__module__', '')}.{getattr(definition, '__qualname__', '')}"
    if code := getattr(parse, "__code__", None):
        # Lambdas of one function share their name.
        name += f"{code.co_names}{_plain_values(code.co_consts)}"
    with contextlib.suppress(ValueError):  # a variable that has no value yet
        cells = getattr(parse, "__closure__", None) or ()
        name += str(_plain_values(cell.cell_contents for cell in cells))
    return name


def _plain_values(values: Iterable[object]) -> list[object]:
    return [value for value in values if isinstance(value, str | int | None)]


def _lifetime(headers: Mapping[str, str]) -> int:
    control = headers.get("Cache-Control", "").lower()
    found = re.search(r"\bmax-age=(\d{1,12})", control)
    if not found or "no-cache" in control or "no-store" in control:
        return 0
    # A shared cache on the way says for how long it has had the page.
    age = re.match(r"\s*(\d{1,12})", headers.get("Age", ""))
    left = int(found[1]) - (int(age[1]) if age else 0)
    return max(0, min(left, _LONGEST_FRESH_SECONDS))


def _parsed(url: str, page: Page, parse: Callable[[Page], Any]) -> Any:
    try:
        return parse(page)
    except (ValueError, RecursionError) as error:
        advice = "Check the address."
        if page.body.lstrip()[:1] == b"<" and not is_local(url):
            advice = "A captive portal or a proxy may be answering in its place."
        raise SourceError(
            f"{index_name(url)} gave a broken answer for {url}: {error}. {advice}"
        ) from None


def _read_local(url: str, parse: Callable[[Page], Any]) -> Any:
    path = local_path(url)
    if os.path.isdir(path):
        path = os.path.join(path, "index.html")
    try:
        with open(path, "rb") as stream:
            body = stream.read(limits.DOCUMENT_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise SourceError(f"can't read {path}: {error.strerror}. Check its permissions.") from None
    return _parsed(url, Page(file_url(path), "text/html", body), parse)
