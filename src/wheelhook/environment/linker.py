"""Links cached files from a second process, while the first is still checking the plan.

Linking is about a tenth of a warm install. A thread can't do it meanwhile, because it would wait
for the interpreter after every link. The transaction still decides what is staged: it takes only
the links that it would have made itself, so a linker that fails changes no result.
"""

import contextlib
import marshal
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from wheelhook.environment.changes import Changes, with_parents
from wheelhook.environment.journal import LINKS, clear_links
from wheelhook.environment.placement import NewFile

# The most that Linux gives an ordinary user. With less, `add` would wait for the linker.
_PIPE_BYTES = 2**20
# Later versions look for repeated objects, which takes longer than writing them.
_PLAIN_MARSHAL = 2


class Linker:
    """Fills a hidden folder in `site` with the files that a change will probably stage.

    It is not the workspace, since other runs, even dry ones, wait for as long as that exists.
    """

    def __init__(self, site: str) -> None:
        self._site, self._folder = site, f"{site}/{LINKS}"
        self._files: dict[str, NewFile] = {}
        self._folders: set[str] = set()
        self._process: Popen[bytes] | None = None
        self.has_begun = False

    def add(self, files: Mapping[str, NewFile]) -> None:
        """Have these files linked, but for those that can't be, or whose paths are taken."""
        new = {
            path: file for path, file in files.items() if file.may_link and path not in self._files
        }
        folders = with_parents({path.rpartition("/")[0] for path in new}) - self._folders
        self._files.update(new)
        self._folders.update(folders)
        job = sorted(folders), [file.content for file in new.values()], list(new)
        with contextlib.suppress(OSError):  # `move_to` finds that links are missing
            if not self.has_begun:
                self._begin()
            if self._process and self._process.stdin:
                marshal.dump(job, self._process.stdin, _PLAIN_MARSHAL)
                self._process.stdin.flush()

    def _begin(self) -> None:
        self.has_begun = True
        os.mkdir(self._folder)
        script = Path(__file__).with_name("link_script.py").read_text()
        encoding = f"-Xutf8={sys.flags.utf8_mode}"  # of file names, which must be ours
        command = [sys.executable, "-I", "-S", encoding, "-c", script]
        self._process = Popen(
            command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, cwd=self._folder, pipesize=_PIPE_BYTES
        )

    def move_to(self, staging: str, changes: Changes) -> set[str]:
        """Give the empty folder `staging` what the changes want of ours, and return those paths."""
        if not self._process or self._process.communicate()[0] != b"%d" % len(self._files):
            self.close()
            return set()
        unwanted = {path for path, file in self._files.items() if changes.files.get(path) != file}
        for path in unwanted:
            os.unlink(f"{self._folder}/{path}")
        for path in sorted(self._folders.difference(changes.folders), reverse=True):
            os.rmdir(f"{self._folder}/{path}")
        os.rename(self._folder, staging)
        return (self._files.keys() - unwanted) | self._folders.intersection(changes.folders)

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(BrokenPipeError), self._process:
                self._process.kill()
        if self.has_begun:
            clear_links(self._site)
