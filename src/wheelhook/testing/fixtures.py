"""The pytest fixtures."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from pytest_httpserver import HTTPServer

from wheelhook.api.session import Session
from wheelhook.model.device import THIS_MACHINE
from wheelhook.testing.index import Index


class _PromptServer(HTTPServer):
    def thread_target(self) -> None:
        assert self.server
        self.server.serve_forever(poll_interval=0.01)  # stopping waits out one interval


@pytest.fixture
def make_index() -> Iterator[Callable[..., Index]]:
    """Starts an `Index` on a loopback port of its own.

    Call it as `make_index(name, like_piwheels=False, ssl_context=None)`.
    """
    servers = []

    def start(name: str, *, like_piwheels: bool = False, ssl_context: Any = None) -> Index:
        server = _PromptServer("127.0.0.1", ssl_context=ssl_context, threaded=True)
        servers.append(server)
        server.start()
        index = Index(name, server.url_for("").rstrip("/"), like_piwheels=like_piwheels)
        server.expect_request(re.compile("")).respond_with_handler(index.respond)
        return index

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def pypi(make_index: Callable[..., Index]) -> Index:
    """The main index."""
    return make_index("pypi")


@pytest.fixture
def piwheels(make_index: Callable[..., Index]) -> Index:
    """An index shaped like piwheels."""
    return make_index("piwheels", like_piwheels=True)


@pytest.fixture
def make_session(pypi: Index, piwheels: Index, tmp_path: Path) -> Callable[..., Session]:
    """Makes a `Session`, and takes its arguments.

    The default is a 32-bit Pi 4, both indexes, and the target `tmp_path / "site"`.
    With `build_here`, the device keeps only its name and board, and is otherwise this machine,
    so a build needs no Debian root.
    """

    def make(
        device: Any = "pi4:bookworm-32", *, build_here: bool = False, **options: Any
    ) -> Session:
        defaults: dict[str, Any] = {
            "read_config": False,
            "index_url": pypi.simple,
            "piwheels_url": piwheels.url,
            "cache_dir": tmp_path / "cache",
            "python_downloads": "never",
        }
        if "python" not in options and "environment" not in options:
            defaults["target"] = tmp_path / "site"
        options = defaults | options
        if build_here:
            named, here = Session(device, **options).device, Session(THIS_MACHINE, **options).device
            device = replace(here, name=named.name, board=named.board)
        return Session(device, **options)

    return make
