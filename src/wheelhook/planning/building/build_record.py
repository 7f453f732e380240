"""Writes into a built wheel how it was made, and packs it the same way every time."""

from __future__ import annotations

import json
import os
import re
import shutil
import zipfile
from collections.abc import Mapping
from typing import Any

from wheelhook.devices.machine import BUILD_FOLDER
from wheelhook.model.plan import BUILD_RECORD
from wheelhook.store.archive import dist_info_of, open_zip, read_member, refusing
from wheelhook.store.filesets import amend_record


def with_build_record(
    path: str, folder: str, facts: Mapping[str, Any], machine: str | None, built_in: str
) -> str:
    """Copy a wheel into `folder` with its build record, and return the new path.

    A `machine` replaces the one in a `linux_` tag, which names the kernel that the build saw.
    `built_in` is the build's own folder, which no other build shares.
    """

    def retagged(text: str) -> str:
        return re.sub(r"-linux_\w+", f"-linux_{machine}", text) if machine else text

    filename = os.path.basename(path)
    target = f"{folder}/{retagged(filename)}"
    with (
        refusing(filename),
        open_zip(path) as old,
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        info = dist_info_of(old)
        written = {
            f"{info}/WHEEL": retagged(read_member(old, f"{info}/WHEEL")).encode(),
            f"{info}/{BUILD_RECORD}": json.dumps({"format": 1, **facts}, indent=2).encode(),
        }
        for name in old.namelist():
            if name.startswith(f"{info}/sboms/") and not name.endswith("/"):
                written[name] = old.read(name).replace(os.fsencode(built_in), BUILD_FOLDER.encode())
        record = amend_record(read_member(old, f"{info}/RECORD"), written)
        written[f"{info}/RECORD"] = b"".join(sorted(record.splitlines(keepends=True)))
        for member in sorted(old.infolist(), key=lambda member: member.filename):
            if member.filename not in written and not member.is_dir():
                with old.open(member) as source, new.open(_plain(member), "w") as out:
                    shutil.copyfileobj(source, out)
        for name, data in sorted(written.items()):
            new.writestr(_plain(zipfile.ZipInfo(name)), data)
    return target


def _plain(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """A member with no trace of the clock or the umask."""
    plain = zipfile.ZipInfo(member.filename)
    plain.file_size, plain.compress_type = member.file_size, zipfile.ZIP_DEFLATED
    plain.external_attr = (0o100755 if member.external_attr >> 16 & 0o111 else 0o100644) << 16
    return plain
