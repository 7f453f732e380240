"""The start of wheelhook.pyz.

It unpacks itself once, with its bytecode: some of its files must have paths, and a zip is slow to
import from.
"""

import os
import sys

BUILD = "@BUILD@"
TAG = sys.implementation.cache_tag


def extract(folder: str) -> None:
    """Write the sources, and this Python's bytecode with their times, which are quick to check."""
    import struct
    import zipfile

    with zipfile.ZipFile(os.path.dirname(__file__)) as archive:
        for name in sorted(archive.namelist(), key=lambda name: name.endswith(".pyc")):
            path = f"{folder}/{name}"
            if name.endswith(f".{TAG}.pyc"):
                module = name.replace("__pycache__/", "").removesuffix(f".{TAG}.pyc")
                source = f"{folder}/{module}.py"
                if os.path.exists(source):
                    data, status = archive.read(name), os.stat(source)
                    header = struct.pack("<III", 0, int(status.st_mtime) % 2**32, status.st_size)
                    write(path, data[:4] + header + data[16:])  # PEP 552
            elif not name.endswith(".pyc"):
                write(path, archive.read(name))


def write(path: str, data: bytes) -> None:
    if not os.path.isdir(os.path.dirname(path)):
        os.makedirs(os.path.dirname(path))
    with open(path, "wb") as stream:
        stream.write(data)


def unpacked() -> str:
    """The folder that holds this archive's files, which the first run fills."""
    cache = os.environ.get("WHEELHOOK_CACHE_DIR") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "wheelhook"
    )
    folder = os.path.abspath(os.path.join(cache, "zipapp", f"{BUILD}-{TAG}"))
    if os.path.isdir(folder):
        return folder
    import atexit
    import shutil
    import tempfile

    try:
        if cache.startswith(("~", "/nonexistent")):
            raise FileNotFoundError
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        draft = tempfile.mkdtemp(dir=os.path.dirname(folder))
    except OSError:  # no home, or a read-only one: unpack for this run alone
        draft = folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, draft, ignore_errors=True)
    try:
        extract(draft)
    except OSError as error:
        sys.stderr.write(
            f"error: wheelhook can't unpack itself in {cache}: {error.strerror}. "
            "If that disk is full, free some space, and run this again.\n"
        )
        sys.exit(5)
    os.sync()  # the folder's name promises whole files, even after a power cut
    try:
        os.rename(draft, folder)
    except OSError:
        return draft  # another run got there first
    return folder


if __name__ == "__main__":
    if sys.version_info < (3, 11):
        sys.exit(
            f"error: wheelhook needs Python 3.11 or later, and this is {sys.version.split()[0]}. "
            "Upgrade the OS, or install a bundle with pip:\n"
            "  pip install --no-index -r BUNDLE/requirements.txt"
        )
    sys.path[0] = unpacked()
    __import__("wheelhook.cli.main", fromlist=["main"]).main()
