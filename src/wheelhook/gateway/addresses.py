"""Swaps the gateway's addresses for real ones in what an installer writes, and back for uv.lock."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

from wheelhook.gateway.offers import key_of_url
from wheelhook.gateway.private_index import PrivateIndex
from wheelhook.model.releases import DistFile
from wheelhook.store.disk import replace_file

_ANY_GATEWAY = re.compile(r"http://127\.0\.0\.1:\d+/wheelhook-[0-9a-f]+/")
_BLOCKS = re.compile(r"(?m)^(?=\[\[packages?\]\])")
_NAME = re.compile(r'(?m)^name = "([^"]+)"')
_LOCKED_FILE = re.compile(
    r'\{ url = "(https?://[^"]+/([^"/]+))"(?:, hash = "sha256:([0-9a-f]{64})")?'
)
_PINNED_INDEX = re.compile(r'(\{ name = "([^"]+)"[^\n{}]*?, index = ")([^"]+)"')
_REGISTRY = re.compile(r'registry = "(https?://[^"]+)"')
_OWN_REGISTRY = re.compile(rf"(?m)^source = \{{ {_REGISTRY.pattern}")
# A forked dependency repeats its registry inside other packages' tables.
_FORK_START = r'\{ name = "([^"]+)", version = "[^"]+", source = \{ registry = "'


class Addresses:
    """Translates between the addresses under the gateway's `root` and the real ones.

    `renamed` maps each copy of a requirements file to its original.
    """

    def __init__(self, root: str, gateway: PrivateIndex, renamed: Mapping[str, str]) -> None:
        self._root, self._gateway, self._renamed = root, gateway, renamed
        self._index = f"{root}/simple"
        self._file = re.compile(rf"{re.escape(root)}/files/([\w.-]+)/([0-9a-f]{{64}})/([\w.%+!-]+)")
        self._fork = re.compile(f"({_FORK_START}){re.escape(self._index)}")
        # What `to_gateway` replaced, so that the very same text comes back.
        self._locked_urls: dict[str, str] = {}
        self._locked_indexes: dict[str, str] = {}

    def to_real(self, text: str) -> str:
        """The text with real addresses and paths in place of ours."""
        # An earlier run's gateway may have left its addresses too.
        text = _ANY_GATEWAY.sub(f"{self._root}/", text)
        for copy, original in self._renamed.items():
            relative_or_absolute = rf"(\.\./)*{re.escape(copy.lstrip('/'))}|{re.escape(copy)}"
            text = re.sub(relative_or_absolute, original.replace("\\", r"\\"), text)
        return "".join(map(self._real_block, _BLOCKS.split(self._with_extra_indexes(text))))

    def _with_extra_indexes(self, text: str) -> str:
        """Name them beside the gateway in a tool's receipt, and in compiled requirements.

        With the main index alone, a later upgrade or install would take a public namesake.
        """
        entry, line = f'{{ url = "{self._index}"', f"--index-url {self._index}\n"
        if entry not in text and line not in text:
            return text
        extras = self._gateway.listings().mirror.extra_indexes
        entries = "".join(f"{{ url = {json.dumps(url)} }}, " for url in extras)
        lines = "".join(f"--extra-index-url {shlex.quote(url)}\n" for url in extras)
        return text.replace(entry, entries + entry).replace(line, line + lines)

    def _real_block(self, block: str) -> str:
        """The same for one package's table, or for text that has no such tables."""
        files: list[DistFile] = []

        def real_file(found: re.Match[str]) -> str:
            if found[0] in self._locked_urls:
                return self._locked_urls[found[0]]
            file = self._gateway.find(found[1], found[2], unquote(found[3]))
            if file is None:
                return found[0]
            files.append(file)
            return file.url

        block = self._file.sub(real_file, block)
        first_file = files[0] if files else None

        def real_pin(found: re.Match[str]) -> str:
            start, name, index = found.groups()
            if index == self._index:
                index = self._real_index(name, first_file)
            return f'{start}{index}"'

        block = _PINNED_INDEX.sub(real_pin, block)
        block = self._fork.sub(lambda found: found[1] + self._real_index(found[2], None), block)
        name = _NAME.search(block) if block.startswith("[[package") else None
        index = self._real_index(name[1], first_file) if name else self._real_index("", None)
        return block.replace(self._index, index)

    def _real_index(self, name: str, file: DistFile | None) -> str:
        return self._locked_indexes.get(name) or self._gateway.index_of(name, file)

    def to_gateway(self, lock: str, *, pins: bool) -> str:
        """A uv.lock as it would be had this gateway made it, so that uv finds it up to date.

        With `pins`, each requirement that is pinned to an index names the gateway too.
        """
        if _ANY_GATEWAY.search(lock):
            lock = self.to_real(lock)
        if pins:
            lock = _PINNED_INDEX.sub(lambda found: f'{found[1]}{self._index}"', lock)
        return "".join(map(self._gateway_block, _BLOCKS.split(lock)))

    def _gateway_block(self, block: str) -> str:
        name = _NAME.search(block)
        registry = _OWN_REGISTRY.search(block)
        if name and registry:
            self._locked_indexes[name[1]] = registry[1]
            for real, filename, sha256 in _LOCKED_FILE.findall(block):
                local = f"{self._root}/files/{name[1]}/{sha256 or key_of_url(real)}/{filename}"
                self._locked_urls[local] = real
                block = block.replace(f'"{real}"', f'"{local}"')
        return _REGISTRY.sub(f'registry = "{self._index}"', block)

    def rewrite_files(self, paths: Iterable[Path]) -> None:
        """Apply `to_real` to those of the files that exist."""
        for path in filter(Path.is_file, paths):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                text = read_exactly(path)
                real = self.to_real(text)
                if real != text:
                    write_exactly(path, real)


def read_exactly(path: Path) -> str:
    """A file's text, in a form from which `write_exactly` gets the very same bytes."""
    return path.read_bytes().decode(errors="surrogateescape")


def write_exactly(path: Path, text: str) -> None:
    replace_file(path, text.encode(errors="surrogateescape"))
