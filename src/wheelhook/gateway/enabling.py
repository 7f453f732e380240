"""Points pip's and uv's configuration at a running gateway, and puts it back."""

from __future__ import annotations

import configparser
import contextlib
import functools
import io
import itertools
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tomli_w

from wheelhook.formats import pip_config, uv_config
from wheelhook.formats.config_files import Saved, read_saved, saved_path, shared_folders
from wheelhook.gateway.app import JSON
from wheelhook.gateway.offers import key_of_url
from wheelhook.gateway.redirect import INSTALLER_TIMEOUT_SECONDS, empty_index
from wheelhook.model import limits
from wheelhook.model.errors import InputError
from wheelhook.model.settings import Choice, Settings
from wheelhook.model.urls import host_of, is_piwheels, is_pypi, split_login
from wheelhook.store.client import Client
from wheelhook.store.disk import replace_file, replacing
from wheelhook.store.text import decode, parse_toml, table

_BANNER = "# Written by `wheelhook enable`. `wheelhook disable` restores the file as it was.\n"


class EditedFile(NamedTuple):
    """A file that `enable` or `disable` touched, and what became of it."""

    path: Path
    outcome: str


def _pip_text(before: str, where: str, index: str, *, for_install: bool) -> str:
    """The text of a pip.conf, changed to ask `index` alone.

    Only `for_install` does it go under [install], where it would beat a later `pip config set`.
    """
    sections = pip_config.parse_sections(before, where)
    for options in sections.values():
        for key in "index-url", "extra-index-url", "no-index":
            options.pop(key, None)
    # The extra index too, or the one in /etc/pip.conf would go round the gateway.
    indexes = {"index-url": index, "extra-index-url": empty_index(index)}
    general = sections.setdefault("global", {})
    general.update(indexes, timeout=str(INSTALLER_TIMEOUT_SECONDS))
    if index.startswith("http://") and not host_of(index).startswith(("127.0.0.1", "localhost")):
        general["trusted-host"] = f"{general.get('trusted-host', '')} {host_of(index)}".strip()
    if for_install:
        sections.setdefault("install", {}).update(indexes)
    parser = configparser.RawConfigParser()
    parser.read_dict(sections)
    text = io.StringIO()
    parser.write(text)
    return text.getvalue()


def _uv_text(before: str, where: str, index: str) -> str:
    """The text of a uv.toml, with `index` as the main index of `uv pip`.

    Outside [pip], a uv.lock would record the server's address. As an extra index, it would go
    before the user's `-i`.
    """
    settings = parse_toml(before, where)
    settings["pip"] = {**table(settings, "pip"), "index-url": index}
    return tomli_w.dumps(settings)


def indexes_before_ours() -> list[Choice]:
    """The indexes in uv's configuration that it will still ask before the server."""
    choices = (choice for file in uv_config.files() for choice in uv_config.file_choices(file))
    return [choice for choice in choices if choice.key == "extra_index_url"]


def require_own_indexes_served(index: str, venv: Path | None, settings: Settings) -> None:
    """Raise if the server would take the place of a private index that it doesn't ask.

    A public namesake could then be installed. The whole system's main index counts as a mirror.
    """
    replaced = list(pip_config.choices(venv))
    for file in uv_config.files():
        replaced += (choice for choice in uv_config.file_choices(file) if choice.key == "index_url")
    skipped = ("/etc/", *shared_folders())
    private = {}
    for choice in replaced:
        is_main = choice.key == "index_url" and not choice.origin.startswith(skipped)
        if (is_main or choice.key == "extra_index_url") and not choice.origin.startswith("$"):
            url = split_login(str(choice.value))[0].rstrip("/")
            if not (is_pypi(url) or is_piwheels(url, settings.piwheels_url)):
                private[url] = choice.origin
    served = _indexes_behind(index, settings) if private else []
    for url, where in private.items():
        if key_of_url(url) not in served:
            raise InputError(
                f"{where} names the index {url}, which the server doesn't ask, so you could get a "
                "stranger's package of the same name. Nothing was changed.\n"
                f"Start the server with --extra-index-url {shlex.quote(url)}, or remove that line."
            )


def _indexes_behind(index: str, settings: Settings) -> list[str]:
    """The keys of the indexes that a server asks."""
    with (
        contextlib.closing(Client(settings)) as client,
        client.get(index, {"Accept": JSON}) as page,
    ):
        body = client.body(page, limits.DOCUMENT_BYTES)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return list(json.loads(body)["meta"]["_indexes"])
    return []


def _files(venv: Path | None) -> tuple[Path, Path]:
    """pip's file and uv's."""
    if venv is None:
        return pip_config.user_file(), uv_config.user_file()
    # uv has no configuration in a venv; it reads the folder that holds it.
    return venv / "pip.conf", venv.parent / "uv.toml"


def enable(index: str, venv: Path | None) -> list[EditedFile]:
    """Point pip and uv at `index`, in the venv's configuration or else the user's.

    Enabling again keeps the first originals. Nothing is written unless both files can be read.
    """
    planned = []
    own, general = pip_config.effective(venv), pip_config.effective(venv, "global")
    for_install = any(own.get(key) != general.get(key) for key in ("index-url", "extra-index-url"))
    rewriters: list[Callable[[str, str, str], str]] = [
        functools.partial(_pip_text, for_install=for_install),
        _uv_text,
    ]
    for path, rewrite in zip(_files(venv), rewriters, strict=True):
        present = path.read_bytes() if path.exists() else b""
        saved = read_saved(path) or Saved(path.exists(), present, present)
        before = decode(saved.original, str(path)) or _inherited(path)
        text = _BANNER + rewrite(before, str(path), index)
        planned.append((path, saved, text.encode()))
    changes = []
    for path, saved, data in planned:
        changes += _keep_edits(path, saved)
        mode = _mode_of(path) & (0o700 if split_login(index)[1] else 0o777)
        _write(saved_path(path), saved._replace(written=data).to_bytes(), mode)
        _write(path, data, mode)
        changes.append(EditedFile(path, "enabled"))
    return changes


def _mode_of(path: Path) -> int:
    return path.stat().st_mode & 0o777 if path.exists() else 0o644


def _write(path: Path, data: bytes, mode: int) -> None:
    """Write a file that may hold a password, and so never has another `mode`."""
    with replacing(path) as stream:
        os.fchmod(stream.fileno(), mode)
        stream.write(data)


def _inherited(path: Path) -> str:
    """The text that a new file starts from: a uv.toml hides the [tool.uv] beside it."""
    project = path.with_name("pyproject.toml")
    if path.name == "uv.toml" and project.is_file():
        return tomli_w.dumps(uv_config.portable_settings(project))
    return ""


def _keep_edits(path: Path, saved: Saved) -> list[EditedFile]:
    """Copy the file to a new name if the user has edited it since `enable`."""
    if not path.exists() or path.read_bytes() in (saved.written, saved.original):
        return []
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (path.with_name(f"{path.name}.edited{ending}") for ending in endings)
    kept = next(name for name in names if not os.path.lexists(name))
    _write(kept, path.read_bytes(), _mode_of(path))
    return [EditedFile(kept, "holds your edits since")]


def disable(venv: Path | None) -> list[EditedFile]:
    """Restore the files that `enable` changed."""
    changes = []
    for path in _files(venv):
        saved = read_saved(path)
        if saved is None:
            continue
        changes += _keep_edits(path, saved)
        if saved.existed:
            replace_file(path, saved.original)
        else:
            path.unlink(missing_ok=True)
        saved_path(path).unlink()
        changes.append(EditedFile(path, "restored" if saved.existed else "removed"))
    return changes
