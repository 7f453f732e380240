"""Which projects a server can have only with its owner's login, and so must keep private."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import unquote

from wheelhook.model import limits
from wheelhook.model.errors import NoFitError, WheelhookError
from wheelhook.model.releases import DistFile, Role
from wheelhook.model.urls import index_above, is_local, is_piwheels, is_pypi, is_web, origin
from wheelhook.planning.finder import Finder
from wheelhook.planning.operation import Operation
from wheelhook.store.client import Client


def needs_login(operation: Operation, files: Iterable[DistFile]) -> bool:
    """Whether any of the files may have been listed, or be fetched, only with a login.

    Where a login is sent, the source is asked again without one. So no cache has a say.
    """
    client, by_place = operation.client, collections.defaultdict(list)
    for file in files:
        if not (is_local(file.url) or is_piwheels(file.url) or is_pypi(file.index)):
            index = file.index or index_above(file.url, file.name) or ""
            by_place[index, origin(file.url)].append(file)
    # Such a plugin has logins that we can't see.
    may_be_plugins = "wheelhook_fetch" in operation.plugins.others_hooks
    for (index, _), own in by_place.items():
        has_login = any(map(client.has_login, filter(is_web, [index, own[0].url])))
        if "?" in index or "${" in index:  # the address itself is the login
            return True
        if (has_login or may_be_plugins) and not _is_open_to_all(operation, index, own):
            return True
    return False


def _is_open_to_all(operation: Operation, index: str, files: Sequence[DistFile]) -> bool:
    stranger = Client(replace(operation.settings, retries=0), anonymous=True)
    page = f"{index}/{files[0].name}/" if files[0].role is not Role.ADDITIVE else index
    with contextlib.closing(stranger), contextlib.suppress(WheelhookError):
        with stranger.get(page, {}) as response:
            text = unquote(stranger.body(response, limits.DOCUMENT_BYTES).decode("latin-1"))
        with stranger.get(files[0].url, {}) as response:
            is_file = response.ok and "html" not in response.headers.get("Content-Type", "")
        return is_file and all(file.filename in text for file in files)
    return False


def refuse_private_tools(operation: Operation, project: str, tools: Iterable[str]) -> None:
    """Raise if a public project's build would be given a private one.

    The build could copy that into its wheel or its log, which anyone may fetch.
    """
    finder = Finder(operation)

    def is_private(name: str) -> bool:
        listing = finder.project(name, complete=True, lenient=True)
        files = (file for version in listing.versions for file in listing.release(version).files)
        return needs_login(operation, files)

    if any(map(is_private, tools)) and not is_private(project):
        raise NoFitError(
            f"{project} is public, and its build needs a private package. "
            "If you trust it, build it on the server with `Session.bundle()`."
        )
