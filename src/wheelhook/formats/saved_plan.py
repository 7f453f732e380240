"""Reads the plan that `Plan.to_json` or `--json` wrote.

Which files go in, and which packages go, is read only from the keys that a person reads.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.version import Version

from wheelhook.devices.boards import device_from_json
from wheelhook.model.errors import InputError
from wheelhook.model.json_fields import required, required_list, required_mapping, typed
from wheelhook.model.plan import REPLAY_FORMAT, Package, Plan
from wheelhook.model.releases import DistFile, Role
from wheelhook.model.verdict import Effect, Verdict
from wheelhook.store.text import read_text, table

_NEXT_STEP = "Plan again with `dry_run`, and save the plan's JSON."


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """A saved plan, for `Session.install`. Raises InputError if the file is not a valid one."""
    text = read_text(Path(path))
    try:
        data = json.loads(text, object_pairs_hook=_each_once)
        _check_format(data, path)
        return _plan(data)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON. {_NEXT_STEP}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is a damaged plan: {error}. {_NEXT_STEP}") from None


def _check_format(data: Any, path: str | os.PathLike[str]) -> None:
    formats = [(table(data).get("format"), 1), (table(data, "replay").get("format"), REPLAY_FORMAT)]
    if any(type(found) is int and found > known for found, known in formats):
        raise InputError(f"{path} was saved by a newer wheelhook. Upgrade this one.")
    if not all(type(found) is int and found > 0 for found, _ in formats):
        raise InputError(f'{path} is not a saved plan, with "format" and "replay". {_NEXT_STEP}')


def _plan(data: dict[str, Any]) -> Plan:
    replay = data["replay"]
    try:
        device = device_from_json(data.get("device"), "")
    except InputError:
        raise ValueError('"device" does not describe a device') from None
    listed, facts = required_list(data, "packages", dict), required_list(replay, "packages", dict)
    by_filename = _each_once([(required(own, "filename", str), own) for own in facts])
    filenames = [required(entry, "filename", str) for entry in listed]
    if sorted(filenames) != sorted(by_filename):
        raise ValueError('"packages" are not the files that were planned')
    packages = [_package(entry, by_filename[entry["filename"]]) for entry in listed]
    unchanged = _versions(data, "unchanged")
    _each_once([*unchanged.items(), *((package.name, package) for package in packages)])
    notes = required_list(replay, "notes", int)
    warnings = [
        Verdict(
            required(entry, "rule", str),
            required(entry, "message", str),
            Effect.NOTE if place in notes else Effect.WARN,
        )
        for place, entry in enumerate(required_list(data, "warnings", dict))
    ]
    return Plan(
        device,
        tuple(packages),
        unchanged,
        _versions(data, "removed"),
        required_list(data, "apt", str),
        tuple(warnings),
        _requests=required_mapping(replay, "requests", str),
    )


def _package(entry: dict[str, Any], facts: dict[str, Any]) -> Package:
    uploaded = typed(facts, "upload_time", str)
    file = DistFile(
        entry["filename"],
        required(entry, "url", str),
        required(entry, "sha256", str),
        source=required(entry, "source", str),
        size=typed(facts, "size", int),
        requires_python=typed(facts, "requires_python", str),
        upload_time=datetime.fromisoformat(uploaded) if uploaded else None,
        yanked=required(facts, "yanked", bool),
        has_metadata=required(facts, "has_metadata", bool),
        builder_abi=typed(facts, "builder_abi", str),
        apt=required_list(facts, "apt", str),
        likely_needs=required_list(facts, "likely_needs", str),
        role=Role(required(facts, "role", str)),
        index=typed(facts, "index", str, ""),
        other_hash=required(facts, "other_hash", str),
    )
    name, version = required(entry, "name", str), Version(required(entry, "version", str))
    if (name, version) != (file.name, file.version):
        raise ValueError(f"{file.filename} is not {name} {version}")
    urlsplit(file.url)  # raises if it is malformed
    return Package(
        file,
        apt=required_list(entry, "apt", str),
        required_by=required_list(entry, "required_by", str),
        built=typed(entry, "built", dict),
        size=typed(entry, "size", int),
        installed_size=typed(entry, "installed_size", int),
        requested=required(facts, "requested", bool),
        direct_url=typed(facts, "direct_url", dict),
        replaces=required_list(facts, "replaces", str),
        _request=required(facts, "request", str),
        _added=required_mapping(facts, "added", str),
        _is_pinned=required(facts, "pinned", bool),
    )


def _versions(data: dict[str, Any], key: str) -> dict[str, Version]:
    entries = required_list(data, key, dict)
    return _each_once(
        [
            (required(entry, "name", str), Version(required(entry, "version", str)))
            for entry in entries
        ]
    )


def _each_once(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """The pairs as a dict. A repeated name is refused: a person may have read only the first."""
    found = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f'"{name}" is there twice')
        found[name] = value
    return found
