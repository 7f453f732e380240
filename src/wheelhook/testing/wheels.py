"""Builds small, valid wheels and sdists in memory."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import tarfile
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelhook.model.names import normalise

_MODULE = """\
VERSION = {version!r}
MARKER = {marker!r}


def main():
    print({name!r}, VERSION)
"""
_COPYING_BACKEND = """\
import glob, shutil

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    {before}
    (wheel,) = glob.glob("*.whl")
    shutil.copy(wheel, wheel_directory)
    return wheel
"""


@dataclass(frozen=True)
class Built:
    """A file's name and bytes. `metadata` is a wheel's METADATA."""

    filename: str
    data: bytes
    metadata: bytes = b""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def save(self, folder: str | os.PathLike[str]) -> Path:
        path = Path(folder, self.filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.data)
        return path


def build_wheel(
    name: str,
    version: str = "1.0",
    tag: str = "py3-none-any",
    *,
    requires: Iterable[str] = (),
    requires_python: str | None = None,
    headers: Iterable[str] = (),
    scripts: Iterable[str] = (),
    files: Mapping[str, bytes | str] | None = None,
    marker: str = "",
) -> Built:
    """A wheel of one package, whose `VERSION` and `MARKER` tell which wheel was installed.

    `headers` are more METADATA lines. Each of `scripts` runs its `main`. `files` adds or replaces
    members.
    """
    package = normalise(name).replace("-", "_")
    info = f"{package}-{version}.dist-info"
    lines = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}", *headers]
    if requires_python:
        lines.append(f"Requires-Python: {requires_python}")
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    is_purelib = "true" if tag.endswith("-any") else "false"
    members: dict[str, bytes | str] = {
        f"{package}/__init__.py": _MODULE.format(name=name, version=version, marker=marker),
        f"{info}/METADATA": "\n".join(lines) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {is_purelib}\nTag: {tag}\n",
    }
    if entry_points := "".join(f"{script} = {package}:main\n" for script in scripts):
        members[f"{info}/entry_points.txt"] = f"[console_scripts]\n{entry_points}"
    members.update(files or {})
    encoded = {path: _as_bytes(content) for path, content in members.items()}
    record = "".join(_record_row(path, data) for path, data in encoded.items())
    encoded.setdefault(f"{info}/RECORD", f"{record}{info}/RECORD,,\n".encode())
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in encoded.items():
            archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
    return Built(f"{package}-{version}-{tag}.whl", buffer.getvalue(), encoded[f"{info}/METADATA"])


def _as_bytes(content: bytes | str) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _record_row(path: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f'"{path}",sha256={digest},{len(data)}\n'


def build_sdist(
    name: str,
    version: str = "1.0",
    *,
    requires: Iterable[str] = (),
    build_requires: Iterable[str] = (),
    before: str = "pass",
) -> Built:
    """An sdist that builds, with no compiler, a wheel marked "built".

    `before` is a line of Python that the build runs first.
    """
    wheel = build_wheel(name, version, requires=requires, marker="built")
    top = wheel.filename.removesuffix("-py3-none-any.whl")
    system = (
        f"requires = {list(build_requires)!r}\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    )
    members = {
        "PKG-INFO": wheel.metadata,
        "pyproject.toml": f"[build-system]\n{system}".encode(),
        "backend.py": _COPYING_BACKEND.format(before=before).encode(),
        wheel.filename: wheel.data,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, data in members.items():
            member = tarfile.TarInfo(f"{top}/{path}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return Built(f"{top}.tar.gz", buffer.getvalue())
