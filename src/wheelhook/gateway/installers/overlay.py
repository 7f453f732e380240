"""Runs uv in an overlay of its project, so that the user's own uv.lock never names the gateway.

uv takes a lock as up to date only if it names the indexes in use, and has no option for another
lock's path. So it is run in a folder of links to the project, where only the lock and the files
that uv edits are copies.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from wheelhook.gateway.installers.addresses import read_exactly, write_exactly
from wheelhook.gateway.installers.arguments import Word
from wheelhook.gateway.installers.command import WrappedCommand
from wheelhook.store.disk import folder_lock, temporary_folder
from wheelhook.store.threads import uninterrupted

Translation = Callable[[str], str]


class Overlay:
    """The machine's folders again, under `top`, so that a path such as ../library still holds.

    The folders on the way to each of `places` are real, and all else in them is a link.
    """

    def __init__(self, command: WrappedCommand, top: Path, places: Iterable[Path]) -> None:
        self._command, self._top = command, top
        folders = {folder for place in places for folder in (place, *place.parents)}
        for folder in sorted(folders):
            self.of(folder).mkdir()
            with contextlib.suppress(PermissionError):  # it may be passed through, but not listed
                for path in set(folder.iterdir()) - folders:
                    self.of(path).symlink_to(path)

    def of(self, path: Path) -> Path:
        """Where an absolute path lies in the overlay."""
        return self._top.joinpath(*path.parts[1:])

    @contextlib.contextmanager
    def editing(self, path: Path, to_copy: Translation, to_file: Translation) -> Iterator[None]:
        """Put a copy in place of a file, which need not exist. If it is changed, so is the file."""
        copy = self.of(path)
        copy.unlink(missing_ok=True)
        original = read_exactly(path) if path.is_file() else None
        if original is not None:
            copy.write_bytes(to_copy(original).encode(errors="surrogateescape"))
        try:
            yield
        finally:
            if copy.is_file():
                edited = to_file(read_exactly(copy)).replace(str(self._top), "")
                if edited != original:
                    with uninterrupted():
                        write_exactly(path, edited)

    def variables(self, outside: Mapping[str, str]) -> dict[str, str]:
        """The environment for uv, with the venv and the caches kept out of the overlay."""
        root = self._command.project.workspace_root()
        venv = root / (outside.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        own = {"UV_PROJECT_ENVIRONMENT": str(venv), "PWD": str(self.of(Path.cwd()))}
        for name in "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR":
            if outside.get(name):
                own[name] = str(self._command.folder / outside[name])
        for name in "UV_PROJECT", "UV_WORKING_DIR":
            if os.path.isabs(outside.get(name, "")):
                own[name] = str(self.of(Path(outside[name]).resolve()))
        return {**outside, **own}

    def moved(self, word: Word) -> Word:
        """The word, with its path leading into the overlay, or out of it, as it must."""
        command = self._command
        given = command.folder / word.value
        match word.flag:
            case "--cache-dir":
                path = given
            case "--directory":
                path = self.of(command.folder.resolve())
            case "--project":
                path = self.of(command.project.folder.resolve())
            case "--script":
                path = self.of(given.parent.resolve() / given.name)
            case _:
                return word
        return word.with_value(str(path))


@contextlib.contextmanager
def overlay_of(
    command: WrappedCommand, to_local: Translation, to_real: Translation
) -> Iterator[Overlay]:
    """An overlay of the command's project.

    Its lock has been through `to_local`, and what uv changes there comes back through `to_real`.
    """
    project = command.project
    lock, script = project.lock_file(), project.script()
    places = [Path.cwd(), command.folder.resolve(), project.folder.resolve(), lock.parent]
    with contextlib.ExitStack() as stack:
        # uv's own lock goes by the project's path, which differs in every overlay.
        stack.enter_context(folder_lock(str(lock.parent)))
        top = stack.enter_context(temporary_folder()).resolve() / "overlay"
        overlay = Overlay(command, top, filter(Path.is_dir, places))
        stack.enter_context(overlay.editing(lock, to_local, to_real))
        for path in [script] if script else project.pyprojects()[:1]:
            stack.enter_context(overlay.editing(path, str, to_real))
        yield overlay
