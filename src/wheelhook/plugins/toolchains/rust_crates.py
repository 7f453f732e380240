"""Fetches a Rust project's crates before its build, which has no network."""

import json
import os
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wheelhook.toolkit import NoFitError, Root, Settings

# All that is taken from the user's configuration of cargo: how to reach a registry.
_TABLES = ("source", "registries", "registry", "http")
_FOLDERS = ("directory", "local-registry")
_VARIABLES = ("CARGO_HTTP_", "CARGO_REGISTRIES_", "CARGO_NET_RETRY")
# cargo prints the configuration that makes a build use the copies.
_VENDOR = 'output=$1; shift; exec cargo vendor --respect-source-config "$@" >"$output"'


def users_cargo_home() -> Path:
    return Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo").absolute()


def vendor(manifests: Sequence[Path], home: Path, root: Root, settings: Settings) -> dict[str, str]:
    """Copy the manifests' crates into `home`. Returns the variables that make cargo use them.

    cargo checks each crate against Cargo.lock. It runs outside the project, and so doesn't read the
    project's .cargo/config.toml, which could name programs for it to run.
    """
    home.mkdir()
    downloads, configuration = root.cache("crates"), home / "user.toml"
    variables = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
    variables["CARGO_HOME"] = str(downloads)
    variables["RUSTC_BOOTSTRAP"] = "1"  # the standard library's manifests use unstable features
    # Without a Cargo.lock, take versions that this compiler can build.
    variables["CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS"] = "fallback"

    options = _users_options()
    if bundle := variables.get("CARGO_HTTP_CAINFO") or options.get(("http", "cainfo")):
        if not os.path.isfile(bundle):
            raise NoFitError(f"cargo's CA bundle {bundle} can't be read. Correct its http.cainfo.")
        variables["CARGO_HTTP_CAINFO"] = shutil.copy(bundle, f"{home}/certificates.pem")
    folders = [Path(value) for key, value in options.items() if key[-1] in _FOLDERS]
    lines = [f"{'.'.join(map(_toml, key))} = {_toml(value)}\n" for key, value in options.items()]
    configuration.write_text("".join(lines), encoding="utf-8")

    arguments = ["--config", str(configuration), "--manifest-path", str(manifests[0])]
    for manifest in manifests[1:]:
        arguments += ["--sync", str(manifest)]
    if settings.offline:
        arguments.append("--offline")
    root.run(
        ["sh", "-c", _VENDOR, "sh", f"{home}/config.toml", *arguments, f"{home}/crates"],
        variables=variables,
        writable=[downloads, *filter(Path.is_dir, folders)],
        network=not settings.offline,
    )
    configuration.unlink()  # it may hold a token
    return {"CARGO_HOME": str(home), "CARGO_NET_OFFLINE": "true"}


def _users_options() -> dict[tuple[str, ...], Any]:
    """The user's options for reaching registries, by their dotted keys, with absolute paths."""
    home, options = users_cargo_home(), {}
    for name in "config.toml", "config", "credentials.toml":
        try:
            document = tomllib.loads((home / name).read_text(encoding="utf-8"))
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            raise NoFitError(f"{home / name} can't be read: {error}. Correct it.") from None
        for key, value in _flattened(document):
            if key[-1] in (*_FOLDERS, "cainfo"):
                value = os.path.abspath(home.parent / str(value))
            if key[0] in _TABLES:
                options[key] = value
    return options


def _flattened(table: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from (((name, *key), inner) for key, inner in _flattened(value))
        else:
            yield (name,), value


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
