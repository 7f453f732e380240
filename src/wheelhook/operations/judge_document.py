"""`judge_document`: applies the rules to one of piwheels' documents, with no I/O."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from wheelhook.builtins.sources import piwheels
from wheelhook.builtins.sources.fields import json_object
from wheelhook.config.options import merge, own_choice
from wheelhook.devices.boards import named_device
from wheelhook.finder.finder import Finder
from wheelhook.hookspecs import Page
from wheelhook.model.device import Device
from wheelhook.model.errors import InputError
from wheelhook.model.events import Reporter
from wheelhook.model.explanation import Explanation
from wheelhook.model.policy import Policy
from wheelhook.model.releases import Release, Role, Source
from wheelhook.model.requirements import Requirement
from wheelhook.model.urls import PIWHEELS
from wheelhook.net.client import Client
from wheelhook.operation import Operation
from wheelhook.operations.explain import explanation
from wheelhook.planner.artifacts import Reach
from wheelhook.plugins.manager import Plugins
from wheelhook.store.layout import Store


class _Document(Source):
    name = piwheels.NAME
    role = Role.SUPPLEMENT

    def __init__(self, releases: list[Release]) -> None:
        self._releases = releases

    def releases(self, project: str) -> list[Release]:
        return self._releases


def judge_document(
    document: Mapping[str, Any] | str | bytes,
    device: Device | str,
    requirement: str | None = None,
    *,
    plugins: Iterable[object] = (),
    **settings: object,
) -> Explanation:
    """Apply the built-in rules, and `plugins`, to one of piwheels' JSON documents.

    No file, variable or network is touched. `requirement` defaults to any version of the
    document's project.
    """
    text = json.dumps(dict(document)) if isinstance(document, Mapping) else document
    body = text.encode(errors="replace") if isinstance(text, str) else text
    try:
        asked = Requirement.parse(requirement or str(json_object(body).get("package") or ""))
        digested = piwheels.digest(Page(f"{PIWHEELS}/", "", body), asked.name, PIWHEELS)
        releases = piwheels.releases(digested)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"that is not a piwheels document, or not a requirement: {error}"
        ) from None

    merged = merge(own_choice(key, value, key) for key, value in settings.items())
    chosen = named_device(device) if isinstance(device, str) else device
    if merged.python_version:
        chosen = chosen.with_python(merged.python_version)
    rules = Plugins(plugins, merged.disable_plugin, discover=False)
    store, python = Store(merged.cache_dir), Path(sys.executable)
    operation = Operation(
        merged, rules, Client(merged), store, Reporter(), chosen, python, lambda device: Policy()
    )
    finder = Finder(operation, [_Document(releases)])
    return explanation(finder, asked._replace(extras=frozenset()), Reach.LISTINGS)
