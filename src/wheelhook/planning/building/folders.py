"""A project's own folder: which files are its source, whether they changed, and a copy of them."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from wheelhook.formats.bundle import is_bundle

_PRIVATE = (".env", ".netrc", ".pypirc")
_BUILD_FILES = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|MANIFEST\.in|Cargo\.toml|CMakeLists\.txt|meson\.build"
    r"|hatch(_build\.py|\.toml)|(pdm_)?build\.(py|rs)|Makefile"
)
_OUTSIDE = re.compile(
    r"""(?<![\w.])\.\.[/"'\n]|\bpardir\b|\.parent\.parent|\.parents\[|search_parent"""
)
# As in [tool.uv.sources]. Such a dependency is built by itself.
_PATH_DEPENDENCY = re.compile(r"\{[^{}]*\bpath\s*=[^{}]*\}")
_VERSION_FROM_GIT = re.compile(r"(?i)scm|vcs|versioneer|dunamai|dynamic.versioning|git(?!hub|lab)")
# A larger file is known by its size and time, and is linked instead of copied where it can be.
_LARGE_BYTES = 2**20


def source_files(folder: str, cache: str) -> Iterator[str]:
    """The relative paths of a project's files, links and folders, each folder before its contents.

    Left out are .git, venvs, bundles, caches, earlier builds and the usual credentials.
    """
    top, cache = os.path.realpath(folder), os.path.realpath(cache)

    def is_source(parent: str, name: str) -> bool:
        path = f"{parent}/{name}"
        if name in (*_PRIVATE, ".git", "__pycache__") or path == cache:
            return False
        if not os.path.isdir(path):
            return os.path.islink(path) or (os.path.isfile(path) and os.access(path, os.R_OK))
        is_made = any(os.path.exists(f"{path}/{sign}") for sign in ("pyvenv.cfg", "CACHEDIR.TAG"))
        is_built = name == "build" and glob.glob("bdist.*", root_dir=path)
        return not (is_made or is_built or is_bundle(path))

    for parent, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if is_source(parent, name))
        for name in [*folders, *sorted(name for name in files if is_source(parent, name))]:
            yield os.path.relpath(f"{parent}/{name}", top)


def fingerprint(folder: str, cache: str) -> str:
    """A hash of all that a build of the folder reads. Empty if it may read files outside."""
    top, digest, is_from_git = Path(os.path.realpath(folder)), hashlib.sha256(), False
    digest.update(os.fsencode(top))
    for name in source_files(folder, cache):
        path, content = top / name, b""
        if re.fullmatch(r"pylock\.([^./]+\.)?toml", name):
            continue
        status = path.lstat()
        if path.is_symlink():
            if path.exists() and not Path(os.path.realpath(path)).is_relative_to(top):
                return ""
            content = os.fsencode(path.readlink())
        elif path.is_file() and status.st_size > _LARGE_BYTES:
            content = f"{status.st_size} {status.st_mtime_ns}".encode()
        elif path.is_file():
            content = path.read_bytes()
        if _BUILD_FILES.fullmatch(name):
            text = content.decode(errors="replace")
            if _OUTSIDE.search(_PATH_DEPENDENCY.sub("", text) if name[:2] == "py" else text):
                return ""
            is_from_git |= bool(_VERSION_FROM_GIT.search(text))
        digest.update(os.fsencode(f"\0{name}\0{status.st_mode}\0{len(content)}\0") + content)
    if is_from_git and shutil.which("git"):  # a commit or a tag may change its version or its files
        for words in ["describe", "--tags", "--always", "--long"], ["ls-files"]:
            digest.update(subprocess.run(["git", *words], cwd=top, capture_output=True).stdout)
    return digest.hexdigest()


def copy_folder(folder: str, copy: str, cache: str, *, may_link: bool) -> str:
    """Copy a project's source under `copy`, and return its place there.

    Backends ask git what belongs in a wheel, so its repository goes along. Only a build that could
    reach the user's files anyway `may_link` to them, or see a repository above the project.
    """

    def duplicate(source: str | Path, target: str | Path) -> None:
        if may_link and not os.path.islink(source) and os.path.getsize(source) > _LARGE_BYTES:
            try:
                return os.link(source, target)
            except OSError:
                pass
        shutil.copy2(source, target, follow_symlinks=False)
        return None

    top = Path(os.path.realpath(folder))
    candidates = [top, *top.parents] if may_link else [top]
    root = next((each for each in candidates if os.path.exists(each / ".git")), top)
    base = Path(copy, root.name)  # a backend may take a name from the folder's
    place = base / top.relative_to(root)
    names = list(source_files(folder, cache))
    place.mkdir(parents=True)
    for name in names:
        if (top / name).is_dir() and not (top / name).is_symlink():
            (place / name).mkdir()
        else:
            duplicate(top / name, place / name)
    for above in top.relative_to(root).parents:
        if (root / above / ".gitignore").is_file():
            shutil.copy(root / above / ".gitignore", base / above)
    _copy_repository(root / ".git", base / ".git", may_link=may_link)
    return str(place)


def _copy_repository(git: Path, copy: Path, *, may_link: bool) -> None:
    if git.is_file():  # a work tree or a submodule, which says where its repository is
        place = git.read_text(errors="replace").removeprefix("gitdir:").strip()
        copy.write_text(f"gitdir: {git.parent / place}\n")
    elif git.is_dir():
        linked = {"objects", "lfs", "modules"} if may_link else set()
        # Its configuration may hold a login.
        left_out = shutil.ignore_patterns("config", "*.ipc", *linked)
        shutil.copytree(git, copy, symlinks=True, ignore=left_out)
        for name in linked.intersection(os.listdir(git)):
            (copy / name).symlink_to(git / name)
