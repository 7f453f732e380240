"""Simple API indexes: the main one, the extra ones and any plugin's."""

from collections.abc import Iterator

from wheelhook.plugins.sources import simple
from wheelhook.toolkit import (
    Release,
    Role,
    Settings,
    Source,
    Web,
    hookimpl,
    index_name,
    is_piwheels,
    split_login,
)


class SimpleIndex(Source):
    """A Simple API index, whose files have `name` as their source.

    `login` is a user and a password, or a token. See `Web.log_in`.
    """

    def __init__(
        self,
        url: str,
        web: Web,
        *,
        name: str,
        role: Role = Role.EXCLUSIVE,
        login: tuple[str, str] | str | None = None,
    ) -> None:
        url, login_in_url = split_login(url)
        if login := login or login_in_url:
            web.log_in(url, login)
        self._url, self._web = url.rstrip("/"), web
        self.name, self.role, self.identity = name, role, self._url

    def releases(self, project: str) -> list[Release] | None:
        page = self._web.read(
            f"{self._url}/{project}/",
            lambda page: simple.digest_page(page, project),
            accept=simple.ACCEPT,
        )
        return None if page is None else simple.releases(page, project, self.name, self.role)


class _ProjectIndex(SimpleIndex):
    """The sole source of one project, and of no other."""

    def __init__(self, url: str, web: Web, project: str) -> None:
        super().__init__(url, web, name=index_name(url))
        self._project, self.identity = project, f"{url} {project}"

    def releases(self, project: str) -> list[Release] | None:
        if project != self._project:
            return None
        return super().releases(project) or []


@hookimpl
def wheelhook_sources(settings: Settings, web: Web) -> Iterator[Source]:
    def index(url: str, role: Role) -> SimpleIndex:
        return SimpleIndex(url, web, name=index_name(url), role=role)

    if settings.no_index:
        return
    for project, url in settings.package_index:
        if not is_piwheels(url, settings.piwheels_url):
            yield _ProjectIndex(url, web, project)
    for url in settings.extra_index_url:
        if url != settings.index_url and not is_piwheels(url, settings.piwheels_url):
            yield index(url, Role.EXCLUSIVE)
    yield index(settings.index_url, Role.MAIN)
    for url in settings.folder_index:
        yield index(url, Role.SUPPLEMENT)
