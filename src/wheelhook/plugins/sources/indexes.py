"""Simple API indexes, and the folders and pages of `find_links`, as sources."""

import os
import threading
from collections.abc import Iterator
from typing import Any

from wheelhook.plugins.sources import simple
from wheelhook.toolkit import (
    Release,
    Role,
    Settings,
    Source,
    SourceError,
    Web,
    file_url,
    hookimpl,
    index_name,
    is_local,
    is_piwheels,
    local_path,
    project_and_version,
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
        if "${" not in url.rpartition("@")[0]:  # a variable is no secret, and `web` reads it
            url, login_in_url = split_login(url)
            login = login or login_in_url
        if login:
            web.log_in(url, login)
        self._url, self._web = url.rstrip("/"), web
        self.name, self.role = name, role
        self.address = self.identity = self._url

    def releases(self, project: str) -> list[Release] | None:
        page = self._web.read(
            f"{self._url}/{project}/",
            lambda page: simple.digest_page(page, project),
            accept=simple.ACCEPT,
        )
        return None if page is None else simple.releases(page, project, self)


class _ProjectIndex(SimpleIndex):
    """The sole source of one project, and of no other."""

    def __init__(self, url: str, web: Web, project: str) -> None:
        super().__init__(url, web, name=index_name(url))
        self._project, self.identity = project, f"{url} {project}"

    def releases(self, project: str) -> list[Release] | None:
        if project != self._project:
            return None
        return super().releases(project) or []


class Indexes:
    """The main index, and the extra ones."""

    @hookimpl
    def wheelhook_sources(self, settings: Settings, web: Web) -> Iterator[Source]:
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


class Links(Source):
    """One `find_links` folder or page, read once for all projects."""

    role = Role.ADDITIVE

    def __init__(self, url: str, web: Web) -> None:
        self.name, self.address, self.identity = index_name(url), url, url
        self._url, self._web = url, web
        self._lock = threading.Lock()
        self._listing: dict[str, Any] | None = None

    def releases(self, project: str) -> list[Release] | None:
        with self._lock:
            self._listing = self._listing or self._list()
        return simple.releases(self._listing, project, self) or None

    def _list(self) -> dict[str, Any]:
        path = local_path(self._url) if is_local(self._url) else ""
        if os.path.isdir(path):
            return _listing_of(path, _paths_in(path))
        if project_and_version(os.path.basename(path)) and os.path.isfile(path):
            return _listing_of(path, [path])
        page: dict[str, Any] | None = self._web.read(
            self._url, lambda page: simple.digest_page(page, None), accept="text/html"
        )
        if page is None:
            raise SourceError(
                f"`find_links` {path or self._url} does not exist. Mount it, correct it or drop it."
            )
        return page


def _paths_in(path: str) -> list[str]:
    try:
        return [os.path.join(path, name) for name in sorted(os.listdir(path))]
    except OSError as error:
        raise SourceError(f"can't list {path}: {error.strerror}. Check its permissions.") from None


def _listing_of(base: str, paths: list[str]) -> dict[str, Any]:
    unknown: simple.Row = [None, None, None, False, False]
    rows: list[simple.Row] = [
        [os.path.basename(path), file_url(path), {}, *unknown] for path in paths
    ]
    return {"base": file_url(base), "projects": simple.grouped(rows, None)}


class FindLinks:
    """The folders and pages that `find_links` names."""

    @hookimpl
    def wheelhook_sources(self, settings: Settings, web: Web) -> Iterator[Source]:
        for url in settings.find_links:
            if not is_piwheels(url, settings.piwheels_url):
                yield Links(url, web)
