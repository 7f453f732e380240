"""The one table of settings.

To add a setting, add a field to `Settings`. Its flag, its WHEELHOOK_ variable, its key in
wheelhook.toml, its keyword of `Session` and its names in pip and uv all follow from that.
"""

from collections.abc import Mapping, Set
from dataclasses import MISSING, dataclass, field, fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelhook.model.containers import frozen, settle
from wheelhook.model.device import Device
from wheelhook.model.facts import Board, OsRelease
from wheelhook.model.recipe_tables import ModuleTable, RecipeTable
from wheelhook.model.urls import PYPI, Login

#: In `override` or `exclude`, it drops those that a venv or a lock has kept.
NONE = ":none:"
#: uv's, and "pypi" for whatever the usual sources have.
TORCH_BACKENDS = r"auto|pypi|cpu|xpu|cu\d+|rocm[\d.]+"


class Choice(NamedTuple):
    """One value for one setting, as written, and where. Relative paths start at `base`."""

    key: str
    value: Any
    origin: str
    base: Path | None = None
    #: Whether it comes from pip's or uv's configuration.
    is_borrowed: bool = False
    #: A PEP 508 marker, if it holds only on some devices.
    marker: str = ""


class AptArchive(NamedTuple):
    """An apt archive, with the keyring that signs it. With no `suite`, the device's is meant."""

    url: str
    keyring: Path
    suite: str
    components: tuple[str, ...]


class Declaration(NamedTuple):
    """All there is to say about one setting, but for its name and its default."""

    #: What a value looks like. The function `as_KIND` in formats/setting_values.py reads one.
    kind: str
    #: The commands that have a flag for it. Files and variables reach every command.
    commands: frozenset[str] = frozenset()
    #: For --help.
    help: str = ""
    metavar: str = ""
    #: Its flag, if that is not its name, and its one-letter flag.
    flag: str = ""
    short: str = ""
    #: Its names in pip's configuration, which are pip's flags too.
    pip: tuple[str, ...] = ()
    #: Its keys in uv's configuration, and uv's variables for it, the strongest last.
    uv: tuple[str, ...] = ()
    #: The other flags that pip or uv has for it.
    aliases: tuple[str, ...] = ()
    #: Whether a requirements file may set it, under pip's names.
    in_requirements: bool = False
    #: Whether it is taken from the command line of `wheelhook pip` and `wheelhook uv`.
    from_wrapped: bool = False
    #: Whether only pip's or uv's configuration can set it.
    is_borrowed: bool = False
    #: Whether its value may hold a password, and so is never printed.
    is_secret: bool = False
    #: These two follow from the default: a tuple collects values, and a table is written [NAME.X].
    is_list: bool = False
    is_table: bool = False


def setting(default: Any, kind: str, commands: Set[str] = frozenset(), **details: Any) -> Any:
    """A field of `Settings`. The arguments are those of `Declaration`."""
    is_table = isinstance(default, dict)
    declaration = Declaration(
        kind, frozenset(commands), is_list=default == (), is_table=is_table, **details
    )
    metadata = {"declaration": declaration}
    if is_table:
        return field(default_factory=dict, repr=False, metadata=metadata)
    return field(default=default, repr=not declaration.is_secret, metadata=metadata)


# The commands, by what they do. `tool check` and `tool rollback` count as `check` and `rollback`.
_INSTALL = {"install", "sync", "upgrade", "check", "tool install", "tool upgrade"}
_PLAN = _INSTALL | {"lock", "bundle", "deploy"}
_BUILD = _PLAN | {"run"}
_ASK_INDEXES = _BUILD | {"explain", "list", "serve"}
_USE_AN_ENVIRONMENT = {
    *("install", "sync", "upgrade", "check", "uninstall", "rollback"),
    *("list", "show", "why"),
}
_CHANGE_ANY_PYTHON = {"install", "sync", "upgrade", "check", "uninstall"}
_HAVE_A_DEVICE = _ASK_INDEXES | _USE_AN_ENVIRONMENT | {"device"}
_ALL = _HAVE_A_DEVICE | {"cache", "disable", "enable", "plugins", "tool list", "tool uninstall"}


@dataclass(frozen=True)
class Settings:
    """Every setting, read-only. URLs here hold no credentials."""

    cache_dir: Path = setting(
        MISSING,
        "path",
        _ASK_INDEXES | {"cache", "uninstall"},
        metavar="DIR",
        help="Where to keep downloads.",
    )

    # The device, and where to install.
    board: Mapping[str, Board] = setting({}, "boards")
    os: Mapping[str, OsRelease] = setting({}, "os_releases")
    device: tuple[str, ...] = setting(
        (),
        "device",
        _HAVE_A_DEVICE - {"deploy"} | {"enable"},
        metavar="NAME|FILE",
        help="Choose for this device, such as pi-zero:bookworm.",
    )
    python_version: Version | None = setting(
        None,
        "python_version",
        _HAVE_A_DEVICE - {"deploy"},
        metavar="X.Y[.Z]",
        help="Override the device's Python.",
    )
    image: Path | None = setting(
        None,
        "path",
        _USE_AN_ENVIRONMENT,
        metavar="ROOTFS",
        help="A mounted image. --python is a venv in it.  [default: /opt/venv]",
    )
    user: bool = setting(
        False,
        "switch",
        _USE_AN_ENVIRONMENT,
        help="Install for this user, as pip does.",
        pip=("user",),
    )
    system: bool = setting(False, "switch", _USE_AN_ENVIRONMENT, help="Use the python3 on PATH.")
    prefix: Path | None = setting(
        None,
        "path",
        _USE_AN_ENVIRONMENT,
        metavar="DIR",
        help="Install under this prefix.",
        pip=("prefix",),
    )
    root: Path | None = setting(
        None,
        "path",
        _USE_AN_ENVIRONMENT,
        metavar="DIR",
        help="Install as if this folder were /.",
        pip=("root",),
    )
    require_virtualenv: bool = setting(
        False,
        "switch",
        _USE_AN_ENVIRONMENT,
        help="Stop unless there is a venv.",
        pip=("require-virtualenv", "require-venv"),
    )
    break_system_packages: bool = setting(
        False,
        "switch",
        _CHANGE_ANY_PYTHON,
        help="Change an externally managed Python.",
        pip=("break-system-packages",),
    )

    # Where files come from.
    index_url: str = setting(
        PYPI,
        "index",
        _ASK_INDEXES,
        short="-i",
        metavar="URL",
        help="The main index, instead of PyPI.",
        pip=("index-url", "pypi-url"),
        uv=("index-url", "UV_INDEX_URL", "UV_DEFAULT_INDEX"),
        aliases=("--default-index",),
        in_requirements=True,
        from_wrapped=True,
    )
    extra_index_url: tuple[str, ...] = setting(
        (),
        "index",
        _ASK_INDEXES,
        metavar="URL",
        help="An index whose names come from it alone.",
        pip=("extra-index-url",),
        uv=("extra-index-url", "UV_EXTRA_INDEX_URL", "UV_INDEX"),
        aliases=("--index",),
        in_requirements=True,
        from_wrapped=True,
    )
    change_source: tuple[str, ...] = setting(
        (),
        "project",
        _PLAN | {"list"},
        metavar="NAME",
        help="Let NAME, or :all:, come from another source than before.",
    )
    #: pip's extra indexes that are folders.
    folder_index: tuple[str, ...] = setting((), "index", is_borrowed=True)
    #: Pairs of a project and the one index that it comes from.
    package_index: tuple[tuple[str, str], ...] = setting((), "project_and_index", is_borrowed=True)
    find_links: tuple[str, ...] = setting(
        (),
        "location",
        _ASK_INDEXES,
        short="-f",
        metavar="DIR|URL",
        help="A folder or page of more files.",
        pip=("find-links",),
        uv=("find-links", "UV_FIND_LINKS"),
        in_requirements=True,
        from_wrapped=True,
    )
    no_index: bool = setting(
        False,
        "switch",
        _ASK_INDEXES,
        help="Use only --find-links, --piwheels-url and --torch-url.",
        pip=("no-index",),
        uv=("no-index",),
        in_requirements=True,
        from_wrapped=True,
    )
    piwheels_url: str | None = setting(
        None, "piwheels", _ASK_INDEXES, metavar="URL", help="The root of a piwheels instance."
    )
    torch_url: str | None = setting(
        None, "index", _ASK_INDEXES, metavar="URL", help="A copy of PyTorch's index for CPUs."
    )
    #: One of `TORCH_BACKENDS`.
    torch_backend: str = setting(
        "auto",
        "torch_backend",
        _ASK_INDEXES,
        metavar="NAME",
        help="The build of torch: cpu, pypi, or one such as cu130.",
        uv=("torch-backend", "UV_TORCH_BACKEND"),
        from_wrapped=True,
    )
    no_piwheels: bool = setting(False, "switch", _ASK_INDEXES, help="Never ask piwheels.")

    # Which versions and files may be chosen.
    pre: bool = setting(
        False,
        "switch",
        _ASK_INDEXES,
        help="Treat pre-releases like any other.",
        pip=("pre",),
        in_requirements=True,
        from_wrapped=True,
    )
    exclude_newer: datetime | None = setting(
        None,
        "moment",
        _ASK_INDEXES,
        metavar="DATE",
        help="Ignore what was uploaded later.",
        pip=("uploaded-prior-to", "exclude-newer"),
        uv=("exclude-newer", "UV_EXCLUDE_NEWER"),
    )
    #: Pairs of a project and its own date in place of `exclude_newer`, or None for no limit.
    exclude_newer_package: tuple[tuple[str, datetime | None], ...] = setting(
        (),
        "project_and_moment",
        _ASK_INDEXES,
        metavar="NAME=DATE",
        help="Another date for NAME, or false for none.",
    )
    #: The same for indexes, by address. A project's own date beats its index's.
    exclude_newer_index: tuple[tuple[str, datetime | None], ...] = setting(
        (), "index_and_moment", is_borrowed=True
    )
    max_fallback: timedelta | None = setting(
        timedelta(days=365),
        "age",
        _ASK_INDEXES,
        metavar="AGE|any",
        help="How much older a wheel may be than source.  [default: 1 year]",
    )
    #: The other commands take -c as one of their inputs.
    constraint: tuple[str, ...] = setting(
        (),
        "constraint",
        {"tool install"},
        short="-c",
        metavar="FILE",
        help="Limit versions.",
        pip=("constraint",),
        uv=("UV_CONSTRAINT",),
        aliases=("--constraints",),
    )
    #: The constraints in uv's own settings, each a requirement and then any hashes.
    constraint_dependencies: tuple[tuple[str, ...], ...] = setting(
        (), "requirement", uv=("constraint-dependencies",), is_borrowed=True
    )
    #: Requirements, or ":none:". Of two for one project and marker, the last holds.
    override: tuple[str, ...] = setting(
        (),
        "override",
        _PLAN | {"explain"},
        metavar="REQ",
        help="Require this, whatever is required of its project.",
    )
    #: Projects, or ":none:".
    exclude: tuple[str, ...] = setting(
        (), "exclusion", _PLAN | {"explain"}, metavar="NAME", help="Leave out this dependency."
    )
    #: Files of those two, and the same from uv's own settings.
    overrides: tuple[str, ...] = setting(
        (),
        "constraint",
        _PLAN | {"explain"},
        metavar="FILE",
        help="A file of such overrides.",
        uv=("UV_OVERRIDE",),
    )
    excludes: tuple[str, ...] = setting(
        (),
        "constraint",
        _PLAN | {"explain"},
        metavar="FILE",
        help="A file of such exclusions.",
        uv=("UV_EXCLUDE",),
    )
    override_dependencies: tuple[tuple[str, ...], ...] = setting(
        (), "requirement", uv=("override-dependencies",), is_borrowed=True
    )
    exclude_dependencies: tuple[str, ...] = setting(
        (), "project", uv=("exclude-dependencies",), is_borrowed=True
    )
    require_hashes: bool = setting(
        False,
        "switch",
        {"install", "sync"},
        help="Insist on a pin and a hash for everything.",
        pip=("require-hashes",),
        uv=("require-hashes", "UV_REQUIRE_HASHES"),
        in_requirements=True,
    )
    no_require_hashes: bool = setting(
        False,
        "switch",
        {"install", "sync"},
        help="Let some requirements go without a hash.",
        pip=("no-require-hashes",),
        in_requirements=True,
        from_wrapped=True,
    )
    upgrade_strategy: str = setting(
        "only-if-needed",
        "upgrade_strategy",
        {"install", "upgrade"},
        metavar="only-if-needed|eager",
        help="Whether dependencies are upgraded too.",
        pip=("upgrade-strategy",),
    )
    #: Pairs of a project and its replacement.
    replace: tuple[tuple[str, str], ...] = setting(
        (), "replacement", _ASK_INDEXES, metavar="OLD=NEW", help="Install NEW in place of OLD."
    )
    no_undeclared_deps: bool = setting(
        False, "switch", _BUILD, help="Add no package for an import that isn't declared."
    )
    allow_broken: bool = setting(
        False,
        "switch",
        _BUILD | {"rollback"},
        help="Go on, though something is certain not to work afterwards.",
    )
    try_imports: bool = setting(
        False,
        "switch",
        _PLAN,
        flag="--try",
        help="Import the packages first. This runs their code.",
    )
    #: Projects, or ":all:", as in pip.
    only_binary: tuple[str, ...] = setting(
        (),
        "projects",
        _ASK_INDEXES,
        metavar="NAME",
        help="Never build NAME, or :all:.",
        pip=("only-binary",),
        in_requirements=True,
    )
    no_binary: tuple[str, ...] = setting(
        (),
        "projects",
        _ASK_INDEXES,
        metavar="NAME",
        help="Take no wheel of NAME, or :all:.",
        pip=("no-binary",),
        in_requirements=True,
        from_wrapped=True,
    )

    # Building.
    build: tuple[str, ...] = setting(
        (), "project", _ASK_INDEXES, metavar="NAME", help="Allow a source build of NAME, or :all:."
    )
    no_build_isolation: bool = setting(
        False, "switch", _BUILD, help="Build with the environment's own packages."
    )
    #: For build backends: the project or URL that each is for, or "" for all, a key and a value.
    config_settings: tuple[tuple[str, str, str], ...] = setting(
        (),
        "config_setting",
        _BUILD,
        metavar="KEY=VALUE",
        help="A setting for build backends.",
        short="-C",
        pip=("config-settings",),
        aliases=("--config-setting",),
        is_secret=True,
    )
    #: Files of constraints on build requirements, and such constraints from uv's own settings.
    build_constraint: tuple[str, ...] = setting(
        (),
        "constraint",
        _BUILD,
        metavar="FILE",
        help="Limit the versions of build tools.",
        pip=("build-constraint",),
        uv=("UV_BUILD_CONSTRAINT",),
        aliases=("--build-constraints", "-b"),
    )
    build_constraint_dependencies: tuple[tuple[str, ...], ...] = setting(
        (), "requirement", uv=("build-constraint-dependencies",), is_borrowed=True
    )
    recipe: Mapping[str, RecipeTable] = setting({}, "recipes")
    module: Mapping[str, ModuleTable] = setting({}, "modules")
    debian_mirror: str | None = setting(
        None,
        "mirror",
        _BUILD | {"serve"},
        metavar="URL",
        help="Where builds for other devices get Debian.",
    )
    #: The archives that builds for other devices have beside Debian's, by name.
    apt_archive: Mapping[str, AptArchive] = setting({}, "apt_archives", is_secret=True)
    #: Whether those builds do without the archives that the image lists.
    no_image_archives: bool = setting(False, "switch")

    # Installing.
    link_mode: str = setting(
        "copy",
        "link_mode",
        _INSTALL,
        metavar="copy|hardlink",
        help="How files come from the cache.  [default: copy]",
    )
    #: Whether a Python is fetched to write another device's bytecode. See `may_fetch_python`.
    fetch_python: bool | None = setting(
        None,
        "switch",
        {"install", "sync", "upgrade", "bundle", "deploy"},
        help="Fetch a Python to write another device's bytecode.",
    )
    python_downloads: str = setting(
        "automatic", "python_downloads", uv=("python-downloads", "UV_PYTHON_DOWNLOADS")
    )
    #: What stands in for the address of python-build-standalone's releases.
    python_install_mirror: str | None = setting(
        None, "location", uv=("python-install-mirror", "UV_PYTHON_INSTALL_MIRROR")
    )
    #: A list of standalone Pythons in uv's format, in place of pbs-installer's.
    python_downloads_json_url: str | None = setting(
        None, "location", uv=("python-downloads-json-url", "UV_PYTHON_DOWNLOADS_JSON_URL")
    )
    #: Whether packages' own `tests` folders get bytecode too, as they do from pip.
    compile_tests: bool = setting(False, "switch")
    #: The bytes that a venv may keep for rolling back.
    history_limit: int = setting(500 * 10**6, "size")

    # The cache and the network.
    no_cache: bool = setting(
        False,
        "switch",
        _ASK_INDEXES,
        help="Keep nothing afterwards.",
        aliases=("--no-cache-dir", "-n"),
    )
    cache_limit: int = setting(
        2 * 10**9, "size", {"cache"}, metavar="SIZE", help="The size to prune to.  [default: 2GB]"
    )
    # `uninstall` may fetch a wheel, to restore a file that the package had overwritten.
    offline: bool = setting(
        False,
        "switch",
        _ASK_INDEXES | {"uninstall"},
        help="Use only the cache.",
        uv=("offline", "UV_OFFLINE"),
        from_wrapped=True,
    )
    refresh: bool = setting(
        False,
        "switch",
        _ASK_INDEXES,
        help="Ask the indexes again, however fresh the cache.",
        from_wrapped=True,
    )
    cert: Path | None = setting(
        None,
        "path",
        _ASK_INDEXES,
        metavar="FILE",
        help="A bundle of certificate authorities.",
        pip=("cert",),
        from_wrapped=True,
    )
    client_cert: Path | None = setting(
        None,
        "path",
        _ASK_INDEXES,
        metavar="FILE",
        help="A client certificate, with its key.",
        pip=("client-cert",),
        from_wrapped=True,
    )
    proxy: str | None = setting(
        None,
        "text",
        _ASK_INDEXES,
        metavar="URL",
        help="Send requests through this proxy.",
        pip=("proxy",),
        from_wrapped=True,
        is_secret=True,
    )
    #: uv's own proxies, and the hosts that it reaches without them. They hold behind uv.
    http_proxy: str | None = setting(None, "text", is_borrowed=True, is_secret=True)
    https_proxy: str | None = setting(None, "text", is_borrowed=True, is_secret=True)
    no_proxy: tuple[str, ...] = setting((), "text", is_borrowed=True)
    #: The uv that is being wrapped, as a shell would run it. It is asked for its stored logins.
    uv_command: str | None = setting(None, "text", is_borrowed=True)
    trusted_host: tuple[str, ...] = setting(
        (),
        "host",
        _ASK_INDEXES,
        metavar="HOST",
        help="Skip this host's certificate check.",
        pip=("trusted-host",),
        aliases=("--allow-insecure-host",),
        in_requirements=True,
        from_wrapped=True,
    )
    timeout: float = setting(
        15,
        "seconds",
        _ASK_INDEXES,
        metavar="SECONDS",
        help="Give up on a silent connection.  [default: 15]",
        pip=("timeout", "default-timeout"),
    )
    retries: int = setting(
        3,
        "count",
        _ASK_INDEXES,
        metavar="N",
        help="Further tries per request.  [default: 3]",
        pip=("retries",),
    )
    keyring_provider: str = setting(
        "disabled",
        "keyring_provider",
        _ASK_INDEXES,
        metavar="subprocess|disabled",
        help="Whether to ask the keyring for logins.",
        pip=("keyring-provider",),
        uv=("keyring-provider", "UV_KEYRING_PROVIDER"),
        from_wrapped=True,
    )
    #: Pairs of an index's host and a status by which it means "not there".
    ignore_error_codes: tuple[tuple[str, int], ...] = setting(
        (),
        "error_code",
        _ASK_INDEXES,
        metavar="HOST=CODE",
        help='A status by which an index means "not there".',
    )
    #: The credentials that were taken out of URLs, by those URLs.
    _logins: Mapping[str, Login] = field(default_factory=dict, repr=False)
    #: The tokens that were taken out of their queries.
    _tokens: Mapping[str, str] = field(default_factory=dict, repr=False)

    # Plugins, and wheelhook itself. A plugin that fails to load stops every command.
    disable_plugin: tuple[str, ...] = setting(
        (), "plugin", _ALL, metavar="NAME", help="Go on without this plugin."
    )
    #: The plugins without which nothing may be installed.
    require_plugin: tuple[str, ...] = setting((), "plugin")
    plugin: Mapping[str, Mapping[str, Any]] = setting({}, "plugin_tables", is_secret=True)
    isolated: bool = setting(
        False,
        "switch",
        _HAVE_A_DEVICE,
        help="Ignore pip's and uv's settings.",
        aliases=("--no-config",),
    )
    #: Settings of pip's and uv's that we don't follow, and that the user says make no difference.
    harmless_setting: tuple[str, ...] = setting((), "text")
    no_input: bool = setting(
        False, "switch", _PLAN, help="Never ask a question.", pip=("no-input",)
    )
    json: bool = setting(
        False, "switch", _ALL - {"run"}, help="Print the result as one JSON object."
    )
    quiet: bool = setting(False, "switch", _ALL, short="-q", help="Print only warnings and errors.")
    verbose: bool = setting(
        False, "switch", _ALL, short="-v", help="Show each setting's origin, and each request."
    )

    def __post_init__(self) -> None:
        tables = [name for name, declared in DECLARATIONS.items() if declared.is_table]
        tables += ["_logins", "_tokens"]
        settle(self, **{name: frozen(getattr(self, name)) for name in tables})

    @property
    def may_fetch_python(self) -> bool:
        """Whether a Python may be fetched only to write bytecode."""
        if self.fetch_python is None:
            return self.python_downloads != "never" and not self.offline
        return self.fetch_python

    def may_change_source(self, project: str) -> bool:
        return project in self.change_source or ":all:" in self.change_source

    def torch_backend_on(self, device: Device) -> str:
        """The build of torch that a device gets. Unless one is named, a GPU decides that on ARM."""
        if self.torch_backend != "auto":
            return self.torch_backend
        return "cpu" if device.is_arm and not device.has_nvidia_gpu else "pypi"

    def may_build(self, project: str) -> bool:
        """Naming the project in `build` beats `only_binary`, which may be a machine's default."""
        is_barred = _covers(self.only_binary, self.no_binary, project)
        return project in self.build or (":all:" in self.build and not is_barred)

    def wants_source(self, project: str) -> bool:
        return _covers(self.no_binary, self.only_binary, project)


def _covers(own: tuple[str, ...], opposite: tuple[str, ...], project: str) -> bool:
    return project in own or (":all:" in own and project not in opposite)


#: Each setting's declaration, by its name.
DECLARATIONS: dict[str, Declaration] = {
    each.name: each.metadata["declaration"] for each in fields(Settings) if each.metadata
}


def flag_of(name: str) -> str:
    """The long flag for a setting."""
    return DECLARATIONS[name].flag or f"--{name.replace('_', '-')}"


def other_flags_of(name: str) -> list[str]:
    """The flags by which pip and uv mean the same, where they differ from ours."""
    declared = DECLARATIONS[name]
    flags = [*(f"--{option}" for option in declared.pip), *declared.aliases]
    return [flag for flag in flags if flag != flag_of(name)]
