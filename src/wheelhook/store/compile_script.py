"""Compiles the files that it is sent, a batch per line, and reports what it wrote.

Its source is handed to the target's Python, 3.7 or later, so it uses the standard library alone.
"""

from __future__ import annotations

import binascii
import gc
import hashlib
import json
import marshal
import os
import struct
import sys
from importlib.util import MAGIC_NUMBER, source_hash

CHECKED_HASH = 0b11


def compile_file(tree: str, output: str, path: str, mtime: int) -> list[object] | None:
    """Write one source's bytecode, and return its file set row. None if it doesn't compile.

    Beside its source, bytecode is checked by that file's time. Anywhere else it is checked by hash.
    """
    with open(f"{tree}/{path}", "rb") as stream:
        source = stream.read()
    try:
        code = compile(source, path.partition("/")[2], "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # as in pip: a template, or code for another Python
    if output == tree:
        header = struct.pack("<III", 0, mtime, len(source))  # PEP 552: flags, time, size
    else:
        header = struct.pack("<I", CHECKED_HASH) + source_hash(source)
    data = MAGIC_NUMBER + header + marshal.dumps(code)
    folder, _, name = path.rpartition("/")
    cached = f"{folder}/__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc"
    if not os.path.isdir(f"{output}/{folder}/__pycache__"):
        os.makedirs(f"{output}/{folder}/__pycache__", exist_ok=True)
    draft = f"{output}/{cached}.{os.getpid()}"
    with open(draft, "wb") as out:
        out.write(data)
        mode = os.fstat(out.fileno()).st_mode
    os.utime(draft, (mtime, mtime))
    os.replace(draft, f"{output}/{cached}")
    digest = binascii.b2a_base64(hashlib.sha256(data).digest()).decode().rstrip("=\n")
    return [cached, digest.replace("+", "-").replace("/", "_"), len(data), mode]


if __name__ == "__main__":
    gc.disable()
    for line in sys.stdin:
        tree, output, mtime, paths = json.loads(line)
        rows = [compile_file(tree, output, path, mtime) for path in paths]
        sys.stdout.write(json.dumps([row for row in rows if row]) + "\n")
        sys.stdout.flush()
