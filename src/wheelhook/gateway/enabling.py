"""Points pip's and uv's configuration at a running gateway, and puts it back."""

from __future__ import annotations

import configparser
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tomli_w

from wheelhook.formats import pip_config, uv_config
from wheelhook.formats.config_files import Saved, read_saved, saved_path
from wheelhook.gateway.redirect import INSTALLER_TIMEOUT_SECONDS
from wheelhook.model.urls import host_of
from wheelhook.store.disk import replace_file
from wheelhook.store.text import decode, parse_toml, table

_BANNER = "# Written by `wheelhook enable`. `wheelhook disable` restores the file as it was.\n"


class EditedFile(NamedTuple):
    """A file that `enable` or `disable` touched, and what became of it."""

    path: Path
    outcome: str


def _pip_text(before: str, where: str, index: str) -> str:
    """The text of a pip.conf, changed to ask `index` alone."""
    sections = pip_config.parse_sections(before, where)
    for options in sections.values():
        for key in "index-url", "extra-index-url", "no-index":
            options.pop(key, None)
    # The extra index too, or the one in /etc/pip.conf would go round the gateway.
    indexes = {"index-url": index, "extra-index-url": index}
    general = sections.setdefault("global", {})
    general.update(indexes, timeout=str(INSTALLER_TIMEOUT_SECONDS))
    if index.startswith("http://") and not host_of(index).startswith(("127.0.0.1", "localhost")):
        general["trusted-host"] = f"{general.get('trusted-host', '')} {host_of(index)}".strip()
    sections.setdefault("install", {}).update(indexes)
    parser = configparser.RawConfigParser()
    parser.read_dict(sections)
    text = io.StringIO()
    parser.write(text)
    return text.getvalue()


def _uv_text(before: str, where: str, index: str) -> str:
    """The text of a uv.toml, changed to ask `index` first.

    It goes under [pip] if that is enough: anywhere else, a uv.lock records the server's address.
    """
    settings = parse_toml(before, where)
    settings["pip"] = {**table(settings, "pip"), "index-url": index, "extra-index-url": [index]}
    if uv_has_own_indexes():
        settings["index"] = [{"url": index}, *settings.get("index", [])]
    return tomli_w.dumps(settings)


def uv_has_own_indexes() -> bool:
    """Whether uv has an [[index]] that goes before anything under [pip].

    Only another [[index]] can go before that one.
    """
    for file in uv_config.files():
        _, settings = uv_config.read_settings(file)
        for index in settings.get("index", []):
            if not (index.get("default") or index.get("explicit")):
                return True
    return False


def _files(venv: Path | None) -> dict[Path, Callable[[str, str, str], str]]:
    """pip's file and uv's, each with the function that rewrites it."""
    if venv is None:
        return {pip_config.user_file(): _pip_text, uv_config.user_file(): _uv_text}
    # uv has no configuration in a venv; it reads the folder that holds it.
    return {venv / "pip.conf": _pip_text, venv.parent / "uv.toml": _uv_text}


def enable(index: str, venv: Path | None) -> list[EditedFile]:
    """Point pip and uv at `index`, in the venv's configuration or else the user's.

    Enabling again keeps the first originals. Nothing is written unless both files can be read.
    """
    planned = []
    for path, rewrite in _files(venv).items():
        present = path.read_bytes() if path.exists() else b""
        saved = read_saved(path) or Saved(path.exists(), present, present)
        before = decode(saved.original, str(path)) or _inherited(path)
        text = _BANNER + rewrite(before, str(path), index)
        planned.append((path, saved, text.encode()))
    for path, saved, data in planned:
        _keep_edits(path, saved)
        _write_beside(path, saved_path(path), saved._replace(written=data).to_bytes())
        replace_file(path, data)
    return [EditedFile(path, "enabled") for path, _, _ in planned]


def _write_beside(path: Path, copy: Path, data: bytes) -> None:
    """Write `copy` with the mode of `path`, since it may hold a password."""
    if path.exists():
        copy.touch(path.stat().st_mode & 0o777)
    replace_file(copy, data)


def _inherited(path: Path) -> str:
    """The text that a new file starts from: a uv.toml hides the [tool.uv] beside it."""
    project = path.with_name("pyproject.toml")
    if path.name == "uv.toml" and project.is_file():
        return tomli_w.dumps(uv_config.portable_settings(project))
    return ""


def _keep_edits(path: Path, saved: Saved) -> Path | None:
    """Copy the file aside if the user has edited it since `enable`. Returns the copy's path."""
    if not path.exists() or path.read_bytes() in (saved.written, saved.original):
        return None
    kept = path.with_name(f"{path.name}.edited")
    _write_beside(path, kept, path.read_bytes())
    return kept


def disable(venv: Path | None) -> list[EditedFile]:
    """Restore the files that `enable` changed."""
    changes = []
    for path in _files(venv):
        saved = read_saved(path)
        if saved is None:
            continue
        if kept := _keep_edits(path, saved):
            changes.append(EditedFile(kept, "holds your edits since"))
        if saved.existed:
            replace_file(path, saved.original)
        else:
            path.unlink(missing_ok=True)
        saved_path(path).unlink()
        changes.append(EditedFile(path, "restored" if saved.existed else "removed"))
    return changes
