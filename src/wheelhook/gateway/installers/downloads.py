"""Works out which files an installer has downloaded, from what it asked the gateway for."""

from __future__ import annotations

from wheelhook.model.explanation import JudgedFile


class Downloads:
    """One device's files, by project. An installer also reads metadata that it then discards."""

    def __init__(self) -> None:
        self._whole: dict[str, JudgedFile] = {}
        self._read: dict[str, dict[str, JudgedFile]] = {}
        self._had_a_copy: set[str] = set()

    def add(self, listed: JudgedFile, *, whole: bool, had_a_copy: bool) -> None:
        name = listed.file.name
        if whole:
            self._whole[name] = listed
        else:
            self._read.setdefault(name, {})[listed.file.filename] = listed
        if had_a_copy:
            self._had_a_copy.add(name)

    def files(self) -> list[JudgedFile]:
        read = {name: list(files.values()) for name, files in self._read.items()}
        # uv installs a wheel from its own cache without asking. If it read about several versions
        # of that project, there is no telling which.
        cached = {
            name: files[0]
            for name, files in read.items()
            if name in self._had_a_copy and len(files) == 1
        }
        if self._whole:
            return list((cached | self._whole).values())
        # An installer that only locks downloads no whole file.
        fresh = {name: files[-1] for name, files in read.items() if name not in self._had_a_copy}
        return list((cached | fresh).values())
