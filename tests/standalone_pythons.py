"""Real Pythons in python-build-standalone's layout, for a mirror on loopback."""

import hashlib
import json
import os
import tarfile
from pathlib import Path

RELEASES = "https://github.com/astral-sh/python-build-standalone/releases/download"
_LEFT_OUT = {"__pycache__", "test", "idlelib", "site-packages", "tkinter", "lib2to3", "share"}


def pack(prefix, archive):
    """Write the Python that is installed under `prefix`, without what no test needs."""

    def wanted(member):
        is_left_out = os.path.basename(member.name) in _LEFT_OUT or member.name.endswith(".a")
        return None if is_left_out or member.linkname.startswith("/") else member

    with tarfile.open(archive, "w:gz", compresslevel=1) as packed:
        packed.add(prefix, "python", filter=wanted)
    return archive


def publish(server, archive, version, machine, monkeypatch):
    """Serve an archive from a mirror, and list it as a user of uv would. Returns its path there."""
    name = f"cpython-{version}-{machine}-unknown-linux-gnu-install_only.tar.gz"
    data, path = Path(archive).read_bytes(), f"/20250101/{name}"
    server.expect_request(path).respond_with_data(data)
    listing = Path("pythons.json").absolute()
    entries = json.loads(listing.read_text()) if listing.exists() else {}
    entries[name] = {
        "name": "cpython",
        "arch": {"family": machine, "variant": None},
        "os": "linux",
        "libc": "gnu",
        **dict(zip(("major", "minor", "patch"), map(int, version.split(".")), strict=True)),
        "prerelease": "",
        "url": RELEASES + path,
        "sha256": hashlib.sha256(data).hexdigest(),
        "variant": None,
    }
    listing.write_text(json.dumps(entries))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(listing))
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", server.url_for("/"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "automatic")
    return path
