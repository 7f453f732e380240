"""Every setting, after all the places that can name one have been merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.model.containers import frozen, settle
from wheelhook.model.recipe import Recipe
from wheelhook.model.urls import PYPI, Login


class Choice(NamedTuple):
    """One value for one setting, as written, and where. Relative paths start at `base`."""

    key: str
    value: Any
    origin: str
    base: Path | None = None
    #: It was said to pip or uv.
    is_borrowed: bool = False


class AptArchive(NamedTuple):
    """An apt archive, with the keyring that signs it. With no `suite`, the device's is meant."""

    url: str
    keyring: Path
    suite: str
    components: tuple[str, ...]


@dataclass(frozen=True)
class Settings:
    """Read-only. URLs here hold no credentials."""

    cache_dir: Path
    device: tuple[str, ...] = ()
    python_version: Version | None = None
    index_url: str = PYPI
    extra_index_url: tuple[str, ...] = ()
    folder_index: tuple[str, ...] = ()
    package_index: tuple[tuple[str, str], ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    piwheels_url: str | None = None
    no_piwheels: bool = False
    pre: bool = False
    exclude_newer: datetime | None = None
    build: tuple[str, ...] = ()
    constraint: tuple[str, ...] = ()
    require_hashes: bool = False
    no_cache: bool = False
    cache_limit: int = 2 * 10**9
    link_mode: str = "hardlink"
    offline: bool = False
    refresh: bool = False
    cert: Path | None = None
    client_cert: Path | None = None
    proxy: str | None = field(default=None, repr=False)
    trusted_host: tuple[str, ...] = ()
    timeout: float = 15
    retries: int = 3
    disable_plugin: tuple[str, ...] = ()
    plugin: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    json: bool = False
    quiet: bool = False
    verbose: bool = False
    #: How much older a version of an earlier series may be, if only a wheel is missing.
    max_fallback: timedelta | None = timedelta(days=365)
    #: Pairs of a project and its replacement.
    replace: tuple[tuple[str, str], ...] = ()
    recipe: Mapping[str, Recipe] = field(default_factory=dict, repr=False)
    debian_mirror: str | None = None
    no_build_isolation: bool = False
    try_imports: bool = False
    #: Projects, or ":all:", as in pip.
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()
    #: For build backends: the project or URL that each is for, or "" for all, a key and a value.
    config_settings: tuple[tuple[str, str, str], ...] = ()
    upgrade_strategy: str = "only-if-needed"
    user: bool = False
    system: bool = False
    prefix: Path | None = None
    root: Path | None = None
    break_system_packages: bool = False
    require_virtualenv: bool = False
    no_input: bool = False
    isolated: bool = False
    keyring_provider: str = "disabled"
    #: Pairs of an index's host and a status by which it means "not there".
    ignore_error_codes: tuple[tuple[str, int], ...] = ()
    #: The bytes that a venv may keep for rolling back.
    history_limit: int = 500 * 10**6
    #: Where a device's whole file system is mounted.
    image: Path | None = None
    #: Whether Debian's Python may be downloaded, to compile another device's bytecode.
    fetch_python: bool = False
    _logins: Mapping[str, Login] = field(default_factory=dict, repr=False)
    #: The plugins without which no file may enter.
    require_plugin: tuple[str, ...] = ()
    #: Pairs of a project and its own date in place of `exclude_newer`, or None for no limit.
    exclude_newer_package: tuple[tuple[str, datetime | None], ...] = ()
    #: Whether to add nothing for the needs that a package's metadata doesn't declare.
    no_undeclared_deps: bool = False
    #: Files of constraints on build requirements, and such constraints from uv's own settings.
    build_constraint: tuple[str, ...] = ()
    build_constraint_dependencies: tuple[str, ...] = ()
    #: The apt archives that a root has beside Debian's, by name.
    apt_archive: Mapping[str, AptArchive] = field(default_factory=dict)
    #: Whether a root does without the archives that the image lists.
    no_image_archives: bool = False
    #: Whether packages' own `tests` folders get bytecode too, as they do from pip.
    compile_tests: bool = False

    def __post_init__(self) -> None:
        settle(self, plugin=frozen(self.plugin), recipe=frozen(self.recipe))
        settle(self, _logins=frozen(self._logins), apt_archive=frozen(self.apt_archive))

    def may_build(self, project: str) -> bool:
        """Naming the project in `build` beats `only_binary`, which may be a machine's default."""
        is_barred = _covers(self.only_binary, self.no_binary, project)
        return project in self.build or (":all:" in self.build and not is_barred)

    def wants_source(self, project: str) -> bool:
        return _covers(self.no_binary, self.only_binary, project)


def _covers(own: tuple[str, ...], opposite: tuple[str, ...], project: str) -> bool:
    return project in own or (":all:" in own and project not in opposite)
