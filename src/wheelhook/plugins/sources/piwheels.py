"""piwheels, through its JSON documents."""

from __future__ import annotations

import functools
from typing import Any

from wheelhook.plugins.sources.simple import file_address, json_object
from wheelhook.toolkit import (
    PIWHEELS,
    Device,
    DistFile,
    LazyFiles,
    Page,
    Release,
    Role,
    Settings,
    Source,
    Web,
    hookimpl,
    is_piwheels,
    is_project_name,
    is_pypi,
    is_sha256,
    normalise,
    parse_time,
    parse_version,
    project_and_version,
    typed,
)

NAME = "piwheels"


class Piwheels(Source):
    name = NAME
    role = Role.SUPPLEMENT
    outage_hint = "Try again later, or pass `no_piwheels` to choose from the main index alone."

    def __init__(self, root: str, device: Device, web: Web) -> None:
        self._root, self._web, self.identity = root, web, root
        self.on_demand = not device.is_32_bit_arm  # it has only pure wheels for the others
        # A 32-bit board gets most of its compiled wheels here, and what they need from the system.
        self.optional = self.on_demand and is_piwheels(root)

    def releases(self, project: str) -> list[Release] | None:
        return self._releases(project, impatient=self.optional)

    def releases_patiently(self, project: str) -> list[Release] | None:
        return self._releases(project, impatient=False)

    def _releases(self, project: str, *, impatient: bool) -> list[Release] | None:
        def read(url: str) -> Any:
            parse = functools.partial(digest, project=project, root=self._root)
            return self._web.read(url, parse, accept="application/json", impatient=impatient)

        # The document is a folder's index, so the slash saves a redirect. A mirror may keep it as a
        # plain file.
        document = read(f"{self._root}/project/{project}/json/")
        if document is None and not is_piwheels(self._root):
            document = read(f"{self._root}/project/{project}/json")
        return None if document is None else releases(document)

    def links_page(self, project: str) -> str:
        # Not as an index: uv takes a name from the first index that has it, which would hide PyPI.
        return f"{self._root}/simple/{project}/"


def digest(page: Page, project: str, root: str) -> dict[str, Any]:
    """A document in the form that is cached, every type checked."""
    listed = typed(json_object(page.body), "releases", dict)
    if listed is None:
        raise ValueError("it has no releases")
    found = []
    for text, release in listed.items():
        if version := parse_version(text):  # a version from before PEP 440 spoils only itself
            files = typed(release, "files", dict, {})
            rows = [
                _row(filename, file, f"{root}/simple/{project}/{filename}")
                for filename, file in files.items()
                if project_and_version(filename) == (project, version)
            ]
            yanked, released = (
                typed(release, "yanked", (bool, int), False),
                typed(release, "released", str),
            )
            found.append([text, rows, yanked, released, typed(release, "skip_reason", str, "")])
    return {"base": page.url, "releases": found}


def _row(filename: str, file: Any, default_url: str) -> list[Any]:
    sha256 = typed(file, "filehash", str, "").lower()
    if not is_sha256(sha256):
        raise ValueError(f"the hash of {filename} is not a SHA-256")
    apt, needs = (
        [name for name in typed(file, key, list, []) if isinstance(name, str)]
        for key in ("apt_dependencies", "pip_dependencies")
    )
    return [
        filename,
        typed(file, "file_url", str) or default_url,
        sha256,
        typed(file, "filesize", int),
        typed(file, "requires_python", str),
        typed(file, "builder_abi", str),
        apt,
        [normalise(name) for name in needs if is_project_name(name)],
    ]


def releases(document: dict[str, Any]) -> list[Release]:
    found = []
    for text, rows, yanked, released, skip_reason in document["releases"]:
        version, time = parse_version(text), parse_time(released)
        assert version
        files = LazyFiles(functools.partial(_file, document["base"], time), rows)
        found.append(Release(version, files, bool(yanked), "", time, skip_reason, unbuilt=not rows))
    return found


def _file(base: str, released: Any, row: list[Any]) -> DistFile:
    filename, link, sha256, size, requires_python, builder_abi, apt, needs = row
    return DistFile(
        filename,
        file_address(base, link, NAME),
        sha256,
        size,
        requires_python,
        released,
        has_metadata=True,  # its documents don't say, and an instance without any soon shows it
        builder_abi=builder_abi,
        apt=tuple(apt),
        likely_needs=tuple(needs),
        source=NAME,
        role=Role.SUPPLEMENT,
    )


@hookimpl
def wheelhook_sources(settings: Settings, device: Device, web: Web) -> list[Source]:
    homes = dict(settings.package_index).values()
    is_named = any(map(is_piwheels, [*settings.extra_index_url, *homes]))
    is_default = device.is_arm and is_pypi(settings.index_url)
    as_index = (is_named or is_default) and not settings.no_index
    as_links = any(map(is_piwheels, settings.find_links))
    if settings.no_piwheels or not (settings.piwheels_url or as_index or as_links):
        return []
    return [Piwheels(settings.piwheels_url or PIWHEELS, device, web)]
