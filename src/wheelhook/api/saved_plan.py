"""Reads the plan that `Plan.to_json` or `--json` wrote.

Which files go in, and which packages go, is read only from the keys that a person reads.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from types import NoneType
from typing import Any
from urllib.parse import urlsplit

from packaging.version import Version

from wheelhook.devices.boards import device_from_json
from wheelhook.environment.location import StrPath
from wheelhook.model.errors import InputError
from wheelhook.model.plan import REPLAY_FORMAT, Package, Plan
from wheelhook.model.releases import DistFile, Role
from wheelhook.model.verdict import Effect, Verdict
from wheelhook.store.text import read_text, table

_NEXT_STEP = "Save it again, as with: wheelhook install --dry-run --json NAME > plan.json"


def read_plan(path: StrPath) -> Plan:
    """A saved plan, for `Session.install`. Raises InputError if the file is not a sound one."""
    text = read_text(Path(path))
    try:
        data = json.loads(text, object_pairs_hook=_each_once)
        _check_format(data, path)
        return _plan(data)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON. {_NEXT_STEP}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is a damaged plan: {error}. {_NEXT_STEP}") from None


def _check_format(data: Any, path: StrPath) -> None:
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
    listed, facts = _list(data, "packages", dict), _list(replay, "packages", dict)
    by_filename = _each_once([(_get(own, "filename", str), own) for own in facts])
    filenames = [_get(entry, "filename", str) for entry in listed]
    if sorted(filenames) != sorted(by_filename):
        raise ValueError('"packages" are not the files that were planned')
    packages = [_package(entry, by_filename[entry["filename"]]) for entry in listed]
    unchanged = _versions(data, "unchanged")
    _each_once([*unchanged.items(), *((package.name, package) for package in packages)])
    notes = _list(replay, "notes", int)
    warnings = [
        Verdict(
            _get(entry, "rule", str),
            _get(entry, "message", str),
            Effect.NOTE if place in notes else Effect.WARN,
        )
        for place, entry in enumerate(_list(data, "warnings", dict))
    ]
    return Plan(
        device,
        tuple(packages),
        unchanged,
        _versions(data, "removed"),
        _list(data, "apt", str),
        tuple(warnings),
        _requests=_texts(replay, "requests"),
    )


def _package(entry: dict[str, Any], facts: dict[str, Any]) -> Package:
    uploaded = _get(facts, "upload_time", str, NoneType)
    file = DistFile(
        entry["filename"],
        _get(entry, "url", str),
        _get(entry, "sha256", str),
        source=_get(entry, "source", str),
        size=_get(facts, "size", int, NoneType),
        requires_python=_get(facts, "requires_python", str, NoneType),
        upload_time=datetime.fromisoformat(uploaded) if uploaded else None,
        yanked=_get(facts, "yanked", bool),
        has_metadata=_get(facts, "has_metadata", bool),
        builder_abi=_get(facts, "builder_abi", str, NoneType),
        apt=_list(facts, "apt", str),
        likely_needs=_list(facts, "likely_needs", str),
        role=Role(_get(facts, "role", str)),
        other_hash=_get(facts, "other_hash", str),
    )
    name, version = _get(entry, "name", str), Version(_get(entry, "version", str))
    if (name, version) != (file.name, file.version):
        raise ValueError(f"{file.filename} is not {name} {version}")
    urlsplit(file.url)  # raises if it is malformed
    return Package(
        file,
        apt=_list(entry, "apt", str),
        required_by=_list(entry, "required_by", str),
        built=_get(entry, "built", dict, NoneType),
        requested=_get(facts, "requested", bool),
        direct_url=_get(facts, "direct_url", dict, NoneType),
        replaces=_list(facts, "replaces", str),
        _request=_get(facts, "request", str),
        _added=_texts(facts, "added"),
        _is_pinned=_get(facts, "pinned", bool),
    )


def _versions(data: dict[str, Any], key: str) -> dict[str, Version]:
    entries = _list(data, key, dict)
    return _each_once(
        [(_get(entry, "name", str), Version(_get(entry, "version", str))) for entry in entries]
    )


def _each_once(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """With two of a name, a person might approve the first, and the second be used."""
    found = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f'"{name}" is there twice')
        found[name] = value
    return found


def _get(parent: dict[str, Any], key: str, *kinds: type) -> Any:
    """The value at `key`. A null may be left out."""
    if parent.get(key) is None and NoneType not in kinds:
        raise ValueError(f'"{key}" is missing')
    return _checked(parent.get(key), key, *kinds)


def _list(parent: dict[str, Any], key: str, kind: type) -> tuple[Any, ...]:
    return tuple(_checked(item, key, kind) for item in _get(parent, key, list))


def _texts(parent: dict[str, Any], key: str) -> dict[str, str]:
    return {name: _checked(text, key, str) for name, text in _get(parent, key, dict).items()}


def _checked(value: Any, key: str, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f'"{key}" can\'t hold {json.dumps(value)[:60]}')
    return value
