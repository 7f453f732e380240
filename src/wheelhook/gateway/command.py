"""What a pip, uv or other command means: its interpreter, indexes, project and files."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from wheelhook.formats import pip_config, uv_config
from wheelhook.formats.project_table import ProjectTable
from wheelhook.formats.requirements_file import parse_requirement
from wheelhook.formats.setting_values import is_on
from wheelhook.formats.uv_workspace import (
    Source,
    UvTable,
    pyprojects_from,
    sources_in,
    workspace_root,
)
from wheelhook.gateway.arguments import CommandLine, Word
from wheelhook.gateway.uv_settings import UvSettings, as_trusted_hosts
from wheelhook.model.errors import InputError
from wheelhook.model.names import normalise, project_in
from wheelhook.model.requirements import Requirements
from wheelhook.model.settings import DECLARATIONS, Choice, flag_of, other_flags_of
from wheelhook.model.urls import file_url, split_login
from wheelhook.store.text import parse_toml, read_text, table

# With any of these, uv resolves more, or other, than [project] lists.
_KEYS_THAT_CHANGE_DEPENDENCIES = {"workspace", "override-dependencies", "constraint-dependencies"}


class UvProject:
    """Finds a project's files as uv does. It caches nothing, since the command may create them."""

    def __init__(self, line: CommandLine, working_folder: Path) -> None:
        self._line, self._working_folder = line, working_folder
        self.folder = uv_config.project_folder(working_folder, line.value("--project"))

    def pyprojects(self) -> list[Path]:
        """Each pyproject.toml in or above the project's folder, nearest first."""
        return pyprojects_from(self.folder)

    def index_sources(self) -> list[Source]:
        """The sources, in all of its workspace, that name an index."""
        tables = map(UvTable.of_project, uv_config.workspace_of(self.folder))
        return [source for uv in tables for source in sources_in(uv) if "index" in source.written]

    def read(self) -> dict[str, Any]:
        """The contents of the nearest pyproject.toml, or nothing."""
        paths = self.pyprojects()
        return _read(paths[0]) if paths else {}

    def requirements(self) -> list[str]:
        """Its dependencies, with those of every extra and group, then the positional words."""
        project = ProjectTable(self.read())
        return [*project.requirements(project.extras, project.groups), *self._line.values("")]

    def direct_sources(self) -> list[str]:
        """The paths, URLs and repositories that it depends on, as requirements."""
        data, needed = self.read(), self.requirements()
        lines = [line for line in needed if "://" in line]
        names = set(map(project_in, needed))
        for name, given in table(data, "tool", "uv", "sources").items():
            for source in given if isinstance(given, list) else [given]:
                if normalise(name) in names and isinstance(source, dict):
                    lines += _as_requirement(name, source, self.pyprojects()[0].parent)
        return lines

    def script(self) -> Path | None:
        """The script with inline metadata that the command works on, in place of a project."""
        flagged = self._line.value("--script")
        first_word = next((word for word in self._line.tail[:2] if word != "--"), "")
        path = self._working_folder / (flagged or first_word)
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as stream:
            if flagged or b"# /// script" in stream.read(2**16):
                return path.parent.resolve() / path.name
        return None

    def workspace_root(self) -> Path:
        """The folder that has the project's uv.lock and .venv."""
        nearest = self.pyprojects() or [self.folder.resolve() / "pyproject.toml"]
        return (workspace_root(self.folder) or nearest[0]).parent

    def lock_file(self) -> Path:
        """Where uv's lock is, or will appear."""
        script = self.script()
        return Path(f"{script}.lock") if script else self.workspace_root() / "uv.lock"


def _as_requirement(name: str, source: dict[str, Any], folder: Path) -> list[str]:
    """An entry of [tool.uv.sources], unless it names an index or the project's own workspace."""
    url = source.get("url")
    if "path" in source:
        url = file_url(folder / str(source["path"]))
    elif "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        url = f"git+{str(source['git']).removeprefix('git+')}{f'@{revision}' if revision else ''}"
    fragment = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    marker = f" ; {source['marker']}" if "marker" in source else ""
    return [f"{name} @ {url}{fragment}{marker}"] if url else []


def static_dependencies(folder: Path, extras: frozenset[str] = frozenset()) -> list[str] | None:
    """A project's dependencies, or None unless its pyproject.toml states them all."""
    try:
        data = _read(folder / "pyproject.toml")
    except InputError:
        return None
    project, uv = ProjectTable(data), table(data, "tool", "uv")
    if (
        not (project.is_static and project.has_static_extras)
        or uv.keys() & _KEYS_THAT_CHANGE_DEPENDENCIES
    ):
        return None
    if any("index" not in source for source in table(uv, "sources").values()):
        return None
    return project.requirements(sorted(extras))


def _read(pyproject: Path) -> dict[str, Any]:
    return parse_toml(read_text(pyproject), str(pyproject))


# The options that change no choice of version, or that we follow.
_PLAIN_OPTIONS = """
    break-system-packages cache-dir cert compile compile-bytecode constraint
    disable-pip-version-check extra-index-url find-links index-url link-mode no-cache no-cache-dir
    no-compile no-index no-input no-warn-script-location progress-bar python quiet require-hashes
    requirement retries root-user-action target timeout trusted-host upgrade verbose
"""
EDIT_A_PROJECT = ("add", "remove", "version")
_PROJECT_COMMANDS = ("lock", "sync", "run", "export", "tree", "audit", "check", *EDIT_A_PROJECT)
_NEED_AN_INDEX = {
    "pip": {("install",), ("download",), ("wheel",), ("lock",), ("list",), ("index", "versions")},
    "uv": {
        *((name,) for name in (*_PROJECT_COMMANDS, "build", "venv")),
        *(("pip", name) for name in ("install", "sync", "compile", "list", "tree")),
        *(("tool", name) for name in ("install", "run", "upgrade")),
    },
}
_CONSTRAINT_FLAGS = ("--constraint", "--build-constraint", "--overrides", "--with-requirements")
_TAKE_REQUIREMENTS = ("install", "download", "wheel", "lock", "add")
_FETCH_NO_FILES = ("audit", "compile", "export", "list", "lock", "tree", "versions")
# A plain shebang, or the sh trampoline that installers write for a long or spaced path.
_PYTHON_SHEBANG = re.compile(
    rb"#!(/\S*/python[\d.]*)\s|#!/bin/sh\n'''exec' [\"']?(/[^\"'\n]*python[\d.]*)"
)


class WrappedCommand:
    """A command to run behind the gateway, split into its `program` and its `arguments`.

    `line` is those arguments parsed. It is empty unless the program `is_installer`: pip or uv.
    """

    def __init__(self, words: Sequence[str]) -> None:
        name, self.program = os.path.basename(words[0]), [words[0]]
        if name.startswith("python") and list(words[1:3]) in (["-m", "pip"], ["-m", "uv"]):
            name, self.program = words[2], list(words[:3])
        elif re.fullmatch(r"pip[\d.]*", name):
            name = "pip"
        self.arguments = list(words[len(self.program) :])
        if words[0] == "pip" and not shutil.which("pip") and shutil.which("python3"):
            self.program = ["python3", "-m", "pip"]
        self.is_installer = name in _NEED_AN_INDEX
        self.is_uv = name == "uv"
        self.line = CommandLine(name, self.arguments if self.is_installer else [])
        #: The first and the last word of the subcommand, as "pip" and "sync" in `uv pip sync`.
        self.group = "".join(self.line.command[:1])
        self.verb = "".join(self.line.command[-1:])
        #: Whether it is one of the uv commands that work on a project and its uv.lock.
        self.is_project_command = self.is_uv and self.group in _PROJECT_COMMANDS
        named = self.line.value("--directory")
        self.folder = uv_config.working_folder(named) if self.is_uv else Path.cwd()
        self.project = UvProject(self.line, self.folder)
        if home := self._home_of_file_to_run():
            # Said aloud, so that the steps before the run work on the same project.
            self.line.words.append(Word("--project", home, ("--project", home)))
            self.project = UvProject(self.line, self.folder)

    def _home_of_file_to_run(self) -> str | None:
        """The folder of the file in `uv run app/main.py`, where uv looks for the project."""
        line = self.line
        is_told = line.has("--project", "--no-project") or os.environ.get("UV_PROJECT")
        if line.command != ("run",) or is_told or self.project.script():
            return None
        path = self.folder / next((word for word in line.tail[:2] if word != "--"), "")
        is_python = path.suffix.lower() in (".py", ".pyw") and os.path.isfile(path)
        return str(path.parent) if is_python and path.parent != self.folder else None

    @property
    def needs_gateway(self) -> bool:
        line = self.line
        if not self.is_installer:
            return True
        return line.command in _NEED_AN_INDEX[line.installer] and not line.has("--help")

    @property
    def is_frozen(self) -> bool:
        """Whether uv is told to leave the lock alone."""
        return is_on(os.getenv("UV_FROZEN", "")) or self.line.has("--frozen", "--no-project")

    @property
    def may_change_lock(self) -> bool:
        is_locked = is_on(os.getenv("UV_LOCKED", "")) or self.line.has("--locked")
        return not (self.is_frozen or is_locked or self.line.has("--dry-run", "--check"))

    @property
    def takes_built_wheels(self) -> bool:
        """Whether it can be given our builds. A command that writes a lock must name the sdist."""
        is_install = (
            not self.is_installer
            or self.verb in ("install", "wheel")
            or self.group == "tool"
            or self.line.command == ("pip", "sync")
        )
        if self.uv_settings.requires_build_hashes:  # only uv can hold a build to them
            return False
        return is_install and not self.line.has(
            "--no-build-isolation", "--no-binary", "--config-settings", "--report", "--dry-run"
        )

    @property
    def fetches_files(self) -> bool:
        """Whether it may install or download. The other commands only read, or write a lock."""
        if self.verb == "venv":
            return self.line.has("--seed")
        return self.verb not in _FETCH_NO_FILES

    @property
    def can_require_hashes(self) -> bool:
        """Whether it takes --require-hashes."""
        is_pip_like = not self.is_uv or self.group == "pip"
        return is_pip_like and self.verb in ("install", "sync", "download", "wheel")

    @property
    def installs_to_known_place(self) -> bool:
        """Whether it installs into its `target`, or else into the environment of its `python`."""
        is_install = self.can_require_hashes and self.verb in ("install", "sync")
        elsewhere = "--dry-run", "--prefix", "--root", "--system", "--user"
        return is_install and not self.line.has(*elsewhere)

    @property
    def is_plain_install(self) -> bool:
        """Whether it is a `pip install` or `uv pip install` that chooses versions as we would."""
        if self.line.command not in (("install",), ("pip", "install")):
            return False
        if self.is_uv and (
            self.uv_settings.may_prefer_old_versions
            or any(choice.key == "constraint_dependencies" for choice in self._uv_configuration())
        ):
            return False
        flags = {word.flag.removeprefix("--") for word in self.line.words}
        return flags <= {"", "command", *_PLAIN_OPTIONS.split()}

    @property
    def prints_addresses(self) -> bool:
        """Whether its standard output may hold the gateway's addresses."""
        is_export = self.line.command in (("pip", "compile"), ("export",))
        return is_export or "-" in self.line.values("--output", "--report")

    def python(self) -> str | None:
        """The interpreter that it will install into."""
        if self.is_installer:
            variable = "UV_PYTHON" if self.is_uv else "PIP_PYTHON"
            named = self.line.value("--python") or os.environ.get(variable)
            if named and (os.path.exists(named) or shutil.which(named)):
                return named
        found = None
        if self.is_uv:
            found = _venv_python(self.project.folder)
        elif len(self.program) > 1:  # python -m pip
            return shutil.which(self.program[0])
        elif self.is_installer:
            found = _python_of_script(self.program[0])
        return found or shutil.which("python") or shutil.which("python3")

    def target(self) -> Path | None:
        """The folder that it will install into, if it is told one."""
        named = self.line.value("--target")
        return self.folder / named if named else None

    def settings(self) -> dict[str, Any]:
        """Its flags, and the configuration that only it reads, as wheelhook's settings."""
        found = _flags_as_settings(self.line, self.uv_settings)
        if self.uv_settings.allows_prereleases or ":all:" in self.line.values("--all-releases"):
            found["pre"] = True
        if not self.fetches_files:
            found["require_hashes"] = "false"
        if self.line.has("--exclude-newer", "--uploaded-prior-to"):
            found["exclude_newer"] = "false"  # the flag beats any setting, and pip or uv applies it
        if self.is_uv and self.verb != "list":  # whose --exclude takes a name
            for key in "overrides", "excludes":
                found[key] = list(map(self.located, self.line.values(f"--{key}", f"--{key[:-1]}")))
        for key, value in self._own_configuration():
            if key == "index_url":
                found[key] = found[key] or value
            elif key in ("extra_index_url", "find_links"):
                found[key] += tuple(value.split() if isinstance(value, str) else value)
        found = {key: value for key, value in found.items() if value}
        return found | {"uv_choices": self._uv_choices()} if self.is_uv else found

    def _uv_choices(self) -> list[Choice]:
        """What this uv command's own files and project say. It applies their constraints itself."""
        choices = [*self._uv_configuration(), *self.uv_settings.network_choices()]
        return [choice for choice in choices if choice.key != "constraint_dependencies"]

    def _uv_configuration(self) -> Iterable[Choice]:
        projects = [] if self.group == "tool" else uv_config.workspace_of(self.project.folder)
        return uv_config.choices(self.uv_files(), projects)

    def _own_configuration(self) -> Iterator[tuple[str, Any]]:
        """pip's configuration, where that differs from what `pip install` would read here."""
        if self.is_installer and not self.is_uv:
            usual = pip_config.effective(None)
            for key, (value, origin) in pip_config.effective(None, self.group).items():
                if (value, origin) != usual.get(key):
                    yield key.replace("-", "_"), value

    @functools.cached_property
    def uv_settings(self) -> UvSettings:
        """What only uv is told. It is empty for any other program."""
        if not self.is_uv:
            return UvSettings(CommandLine("uv", []), [], {}, [])
        return UvSettings(self.line, self.uv_files(), os.environ, self.program)

    def uv_files(self) -> list[Path]:
        """The configuration files that this uv command would read, weakest first."""
        if named := self.line.value("--config-file"):
            return [self.folder / named]
        if self.line.has("--no-config"):
            return []
        return uv_config.files(self.project.folder, local=self.group != "tool")

    def is_file(self, word: Word) -> bool:
        """Whether a word names a file of requirements or constraints."""
        if word.flag:
            return word.flag in ("--requirement", *_CONSTRAINT_FLAGS)
        return self.line.command in (("pip", "compile"), ("pip", "sync"))

    def is_file_we_cannot_read(self, word: Word) -> bool:
        """Whether it names such a file in a format that is left to the installer."""
        name = _file_and_extras(word)[0].lower()
        return self.is_file(word) and name.endswith((".toml", ".py", ".cfg"))

    def located(self, value: str) -> str:
        """A path or URL from the command line, as seen from our own folder."""
        return value if "://" in value or self.folder == Path.cwd() else str(self.folder / value)

    def requirements(self) -> Requirements:
        """The requirements on its command line that we can read. The installer judges the rest."""
        packages: list[str] = []
        files: list[str] = []
        constraints: list[str] = []
        for word in self.line.words:
            if self.is_file_we_cannot_read(word):
                continue
            if word.flag in _CONSTRAINT_FLAGS:
                constraints.append(self.located(word.value))
            elif self.is_file(word):
                files.append(self.located(word.value))
            elif word.flag in ("", "--editable") and self.verb in _TAKE_REQUIREMENTS:
                packages += self._readable(word.value, is_folder=bool(word.flag))
        return Requirements(packages=packages, files=files, constraints=constraints)

    def _readable(self, text: str, *, is_folder: bool = False) -> list[str]:
        """A requirement as seen from our own folder, or nothing if only the installer knows it."""
        is_path = is_folder or text.startswith(".") or text.endswith((".whl", ".tar.gz", ".zip"))
        if (is_path or "/" in text) and not re.search("://|@", text):
            text = os.path.join(self.folder, os.path.expanduser(text))
        with contextlib.suppress(InputError):
            parse_requirement(text, "")
            return [text]
        return []

    def other_inputs(self) -> Iterator[Requirements]:
        """What it installs besides its `requirements`, in which there may be paths and URLs."""
        line, project = self.line, self.project
        texts = line.values("--with", "--from")
        if line.command == ("tool", "run") and not line.has("--from"):
            texts += line.tail[:1]
        if self.is_project_command and not (project.script() or line.has("--no-project")):
            texts += project.direct_sources() if self.verb != "remove" else []
        packages = [known for text in texts for known in self._readable(text)]
        for folder in line.values("--with-editable"):
            packages += self._readable(folder, is_folder=True)
        if packages:
            yield Requirements(packages=packages)
        if not self.is_project_command and line.has("--group"):
            yield Requirements(groups=line.values("--group"))
        extras = line.values("--extra") or ([":all:"] if line.has("--all-extras") else [])
        for file, own in map(_file_and_extras, filter(self.is_file_we_cannot_read, line.words)):
            yield Requirements(files=[self.located(file)], extras=own or extras)
        files = []
        if self.is_project_command and project.script():
            files.append(str(project.script()))
        elif self.is_project_command and self.is_frozen and not line.has("--no-project"):
            files += self.locks_to_install()
        for file in files:
            yield Requirements(files=[self.located(file)], extras=extras)

    def locks_to_install(self) -> list[str]:
        """The locks whose files it will fetch by their own addresses, or find in its cache."""
        if not self.fetches_files:
            return []
        words = filter(self.is_file, self.line.words)
        named = [self.located(_file_and_extras(word)[0]) for word in words]
        locks = [path for path in named if re.fullmatch(r"pylock.*\.toml", os.path.basename(path))]
        if self.is_project_command and not self.line.has("--upgrade", "--upgrade-package"):
            locks.append(str(self.project.lock_file()))
        return list(filter(os.path.isfile, locks))

    def lock_files(self) -> list[Path]:
        """The project's uv.lock, if the command may have to do with it."""
        if self.is_installer and not self.is_project_command:
            return []
        return [self.project.lock_file()]

    def output_files(self) -> list[Path]:
        """The files in which it may have written the gateway's addresses, once it has ended."""
        named = self.line.values("--output", "--report")
        if not named and not self.is_uv and self.verb == "lock":
            named = ["pylock.toml"]
        files = [self.folder / name for name in named if name != "-"]
        if not self.is_installer:
            files += [*self.project.pyprojects()[:1], *self.folder.glob("pylock*.toml")]
        if self.line.command in (("tool", "install"), ("tool", "upgrade")):
            tools = self._tools_folder
            files += [*tools.glob("*/uv-receipt.toml"), *tools.glob("*/uv.lock")]
        return [*files, *self.lock_files()]

    @functools.cached_property
    def _tools_folder(self) -> Path:
        ask = [*self.program, "tool", "dir", "--color=never"]
        return Path(subprocess.run(ask, capture_output=True, text=True).stdout.strip())

    def main_indexes_of_tools(self) -> set[str]:
        """The main indexes that uv has recorded for the tools that it is to upgrade."""
        names, found = set(map(project_in, self.line.values(""))), set()
        for receipt in self._tools_folder.glob("*/uv-receipt.toml"):
            if not names or receipt.parent.name in names:
                options = table(_read(receipt), "tool", "options")
                defaults = [
                    entry["url"] for entry in options.get("index", []) if entry.get("default")
                ]
                found.update([*defaults, options.get("index-url")][:1])
        return {split_login(str(url))[0].rstrip("/") for url in found if url}


def _file_and_extras(word: Word) -> tuple[str, list[str]]:
    """The file that a word names, and the extras after it, as in pip's `pylock.toml[camera]`."""
    found = re.fullmatch(r"(.+\.toml)\[([\w\s,.-]*)\]", word.value)
    return (found[1], found[2].replace(",", " ").split()) if found else (word.value, [])


def _venv_python(start: Path) -> str | None:
    """The Python of the active venv, or else of the nearest .venv."""
    nearby = [folder / ".venv" for folder in (start, *start.parents)]
    for venv in os.environ.get("VIRTUAL_ENV"), *nearby:
        if venv and os.path.exists(f"{venv}/bin/python"):
            return f"{venv}/bin/python"
    return None


def _python_of_script(program: str) -> str | None:
    """The interpreter in the shebang of a program on PATH."""
    if script := shutil.which(program):
        with contextlib.suppress(OSError), open(script, "rb") as stream:
            if shebang := _PYTHON_SHEBANG.match(stream.read(1024)):
                return os.fsdecode(shebang[1] or shebang[2])
    return None


def _flags_as_settings(line: CommandLine, uv: UvSettings) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, declared in DECLARATIONS.items():
        if not declared.from_wrapped:
            continue
        values = line.values(flag_of(name), *other_flags_of(name))
        if declared.kind == "index":
            values = [uv_config.without_name(uv.index_called(value)) for value in values]
        if name == "trusted_host" and line.installer == "uv":
            values = as_trusted_hosts(" ".join(values).split())
        if declared.kind == "switch":
            settings[name] = bool(values)
        elif declared.is_list:
            settings[name] = tuple(filter(None, values))
        else:
            settings[name] = values[-1] if values else None
    if version := re.fullmatch(r"3\.?(\d+(\.\d+)?)", line.value("--python-version") or ""):
        settings["python_version"] = f"3.{version[1]}"
    return settings
