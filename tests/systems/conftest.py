"""Signed apt archives on loopback."""

import functools
import gzip
import hashlib
import http.server
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from support import write


class Keys:
    """Signing keys, each made when it is first named."""

    def __init__(self, home):
        self._home, self._made = home, set()

    def _gpg(self, *arguments, data=None):
        command = ["gpg", "--homedir", self._home, "--batch", "--passphrase=", *arguments]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    def _key(self, name):
        if name not in self._made:
            self._gpg("--quick-generate-key", name, "ed25519", "sign", "never")
            self._made.add(name)
        return f"={name}"

    def save(self, name, path):
        """Write a keyring, which is armoured if its name says so."""
        options = ["--armor"] if Path(path).suffix == ".asc" else []
        write(path, "").write_bytes(self._gpg(*options, "--export", self._key(name)))
        return Path(path).absolute()

    def sign(self, name, text):
        return self._gpg("--local-user", self._key(name), "--clearsign", data=text.encode())


@pytest.fixture(scope="session")
def keys():
    if not all(map(shutil.which, ["gpg", "apt-get", "dpkg-deb"])):
        pytest.skip("needs gpg, apt and dpkg")
    with tempfile.TemporaryDirectory() as home:  # a short path, for the agent's socket
        yield Keys(home)
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)


class Archives:
    """A web server for archives of armhf packages."""

    def __init__(self, folder, url, keys):
        self._folder, self.url, self._keys = folder, url, keys

    def publish(self, name, packages, *, key=None, suite="bookworm", fields=""):
        """Serve packages, given as NAME or "NAME DEPENDENCY", and return the archive's address.

        Each has a header, NAME.h, that holds the archive's name. "NAME !OTHER" is a conflict.
        """
        top, stanzas, contents = self._folder / name, [], ""
        for package, _, depends in (text.partition(" ") for text in packages):
            relation = f"Conflicts: {depends[1:]}" if "!" in depends else f"Depends: {depends}"
            control = f"Package: {package}\nVersion: 1\nArchitecture: armhf\n{relation}\n"
            control += "Maintainer: nobody\nDescription: a header\n"
            write(top / package / "DEBIAN/control", control)
            write(top / package / f"usr/include/{package}.h", name)
            subprocess.run(["dpkg-deb", "-b", package], cwd=top, check=True, capture_output=True)
            deb = (top / f"{package}.deb").read_bytes()
            stanzas.append(
                f"{control}Filename: {package}.deb\nSize: {len(deb)}\n"
                f"SHA256: {hashlib.sha256(deb).hexdigest()}\n"
            )
            contents += f"usr/include/{package}.h libdevel/{package}\n"
        is_flat = suite.endswith("/")
        folder = top if is_flat else top / "dists" / suite
        indexes = {
            "Packages" if is_flat else "main/binary-armhf/Packages": "\n".join(stanzas).encode(),
            "main/Contents-armhf": contents.encode(),
        }
        release = f"Date: Sat, 01 Jan 2022 00:00:00 UTC\n{fields}Architectures: armhf\nSHA256:\n"
        for path, plain in indexes.items():
            for file, data in (path, plain), (f"{path}.gz", gzip.compress(plain)):
                write(folder / file, "").write_bytes(data)
                release += f" {hashlib.sha256(data).hexdigest()} {len(data)} {file}\n"
        (folder / "InRelease").write_bytes(self._keys.sign(key or name, release))
        return f"{self.url}/{name}"


@pytest.fixture
def archives(keys, tmp_path, monkeypatch):
    """Debian's addresses and keyrings lead here too: to the archives "debian" and "old"."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        keyring = str(keys.save("debian", "debian.gpg"))
        for name, value in {
            "plugins.debian.apt._default_mirror": lambda: f"{url}/debian",
            "plugins.debian.apt._inherited_options": list,
            "plugins.debian.apt._OLD_RELEASES": f"{url}/old",
            "plugins.debian.apt._REMOVED_KEYS": str(keys.save("old", "removed.gpg")),
            "plugins.debian.apt.KEYRING": keyring,
        }.items():
            monkeypatch.setattr(f"wheelhook.{name}", value)
        yield Archives(tmp_path / "www", url, keys)
        server.shutdown()
