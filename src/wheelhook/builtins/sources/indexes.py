"""The main index and the extra ones."""

from collections.abc import Iterator

from wheelhook.builtins.sources import simple
from wheelhook.toolkit import (
    Release,
    Role,
    Settings,
    Source,
    Web,
    hookimpl,
    index_name,
    is_piwheels,
)


class Index(Source):
    """A Simple API index. With `only`, it is the sole source of that project, and of no other."""

    def __init__(self, url: str, role: Role, web: Web, only: str | None = None) -> None:
        self.name, self.role, self.identity = index_name(url), role, f"{url} {only}"
        self._url, self._web, self._only = url, web, only

    def releases(self, project: str) -> list[Release] | None:
        if self._only not in (None, project):
            return None
        page = self._web.read(
            f"{self._url}/{project}/",
            lambda page: simple.digest_page(page, project),
            accept=simple.ACCEPT,
        )
        if page is None:
            return [] if self._only else None
        return simple.releases(page, project, self.name, self.role)


@hookimpl
def wheelhook_sources(settings: Settings, web: Web) -> Iterator[Source]:
    if settings.no_index:
        return
    for project, url in settings.package_index:
        if not is_piwheels(url, settings.piwheels_url):
            yield Index(url, Role.EXCLUSIVE, web, only=project)
    for url in settings.extra_index_url:
        if url != settings.index_url and not is_piwheels(url, settings.piwheels_url):
            yield Index(url, Role.EXCLUSIVE, web)
    yield Index(settings.index_url, Role.MAIN, web)
    for url in settings.folder_index:
        yield Index(url, Role.SUPPLEMENT, web)
