"""Collects the links of an HTML page."""

from html.parser import HTMLParser
from urllib.parse import urljoin

from wheelhook.plugins.sources.fields import cacheable
from wheelhook.toolkit import Page, is_web

_TEXT_SAMPLE = 2000


class LinkPage(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.base = url
        #: The <meta> tags of the Simple API, without their "pypi:".
        self.meta: dict[str, str] = {}
        self.anchors: list[dict[str, str | None]] = []
        self.text = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        name = attributes.get("name") or ""
        is_refresh = (attributes.get("http-equiv") or "").lower() == "refresh"
        if tag == "a":
            self.anchors.append(attributes)
        elif tag == "base" and is_web(base := urljoin(self.base, attributes.get("href"))):
            self.base = cacheable(base)
        elif tag == "meta" and name.startswith("pypi:"):
            self.meta[name.removeprefix("pypi:")] = attributes.get("content") or ""
        elif tag in ("form", "script") or (tag == "meta" and is_refresh):
            self.handle_data(f" <{tag}> ")  # a portal may show no words at all

    def handle_data(self, data: str) -> None:
        if len(self.text) < _TEXT_SAMPLE:
            self.text += data


def read_page(page: Page) -> LinkPage:
    parsed = LinkPage(page.url)
    try:
        parsed.feed(page.body.decode(errors="replace"))
        parsed.close()
    except AssertionError as error:  # html.parser's way of refusing a bad declaration
        raise ValueError("it is malformed HTML") from error
    return parsed
