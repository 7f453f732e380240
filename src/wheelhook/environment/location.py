"""Finds the interpreter and the environment that the user means."""

import contextlib
import functools
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelhook.devices.image import device_in_image, is_raspberry_pi_os
from wheelhook.devices.probe import Interpreter, probe
from wheelhook.devices.venv import make_venv, read_configuration
from wheelhook.environment.venvs import (
    add_pip,
    bundled_pip,
    is_broken,
    make_bootable,
    moved_from,
    open_to_the_system,
    sees_the_system,
    stranded_in,
    successor_python,
    system_python,
    venv_in_image,
)
from wheelhook.model.device import Device
from wheelhook.model.environment import SCHEMES, Environment
from wheelhook.model.errors import InputError, InstallError, NoEnvironmentError
from wheelhook.model.events import Reporter
from wheelhook.model.imports import SearchPath
from wheelhook.model.pythons import has_python, on_python, requested_version
from wheelhook.model.settings import Settings
from wheelhook.model.verdict import Verdict
from wheelhook.store.disk import Records, folder_lock, hand_over, other_owner

StrPath = str | os.PathLike[str]


class Location:
    """Where a session installs: `environment`, else the `target` folder, else a Python's own.

    `command` is that Python. If it is misnamed, the error comes only when it is needed. Where none
    is named, it is that of the `active` venv, or else of ./.venv. A `python` that is a version,
    such as "3.11", need not be on this machine until a venv is made.
    """

    def __init__(
        self,
        python: StrPath | None,
        target: StrPath | None,
        environment: Environment | None,
        settings: Settings,
        probes: Records,
        active: str | None,
    ) -> None:
        self._active = active
        self.python, self.target, self.given = python, target, environment
        self._settings, self._probes = settings, probes
        #: The version that `python` names, if it is no path.
        self.wanted = None if settings.image else requested_version(python)
        #: The device that a mounted image is for, if the environment is in one.
        self.image: Device | None = None
        if settings.image and not environment:
            self._enter_image(settings.image)
        #: The venv that this session has made, whose settings are still ours to choose.
        self._new_venv: Path | None = None
        #: Whether `user`, `prefix` or `root` moves it from the Python's own folders.
        self._is_moved = bool(settings.user or settings.prefix or settings.root)

    def _enter_image(self, root: Path) -> None:
        if self.target is not None:
            raise InputError("`image` and `target` name two places. Drop one.")
        self.image = device_in_image(root)
        named = None if self.python is None else os.fspath(self.python)
        self.given = venv_in_image(root, named, self.image)

    def finish(self, environment: Environment, *, needs_system: bool = False) -> None:
        """Complete an environment that has been installed into.

        If a module `needs_system` packages, a venv that is new is made to see them.
        """
        is_new = self._is_new(environment)
        if self.image:
            make_bootable(environment, self.image)
        if is_new and needs_system:
            open_to_the_system(environment.data)
            self._forget_python()

    def _is_new(self, environment: Environment) -> bool:
        if self.image:
            return not read_configuration(environment.data)
        return self._new_venv == environment.data

    def search_path(self, environment: Environment) -> SearchPath:
        """Where the environment's Python will look for modules."""
        venv, advice = environment.data, ""
        python = environment.interpreter if venv != environment.purelib else None
        if python and os.path.dirname(os.path.realpath(python)) != "/usr/bin":
            advice = (
                "use the system's Python, in a venv made with "
                "`/usr/bin/python3 -m venv --system-site-packages`"
            )
        elif read_configuration(venv) and not (sees_the_system(venv) or self._is_new(environment)):
            advice = (
                f"set include-system-site-packages = true in {venv}/pyvenv.cfg, "
                "as --system-site-packages would have"
            )
        folders = [environment.purelib, *environment.inherited]
        return SearchPath(list(map(str, folders)), advice, is_known=venv != environment.purelib)

    @functools.cached_property
    def broken_venv(self) -> Path | None:
        """The venv that is meant, if its Python is gone or doesn't know that it is in one."""
        if self.given or self.target is not None or self._is_moved or self._settings.system:
            return None
        if self.wanted:
            return None
        named = Path(self.python or self._active or ".venv").absolute()
        venv = named.parent.parent if named.parent.name == "bin" and not named.is_dir() else named
        return venv if is_broken(venv) else None

    def _forget_python(self) -> None:
        """Look for the interpreter afresh, now that a venv has been made or mended."""
        for name in "broken_venv", "command", "interpreter":
            vars(self).pop(name, None)

    @functools.cached_property
    def command(self) -> Path | None:
        if self.given:
            return self.given.interpreter
        if self.wanted:
            return self._wanted_command(self.wanted)
        if self.broken_venv:
            return successor_python(self.broken_venv) or system_python()
        is_for_user = self._settings.user and not os.environ.get("VIRTUAL_ENV")
        if (self._settings.system or is_for_user) and not self.python:
            return system_python()
        found = find_python(self.python, self._active)
        # These say that no venv is wanted, so as under pip it is the Python on PATH.
        wants_none = self._is_moved or (self._settings.break_system_packages and not self.target)
        if not found and wants_none:
            return system_python()
        return found

    def _wanted_command(self, wanted: Version) -> Path | None:
        """The Python of that version in the venv at hand, or else on PATH."""
        settings = self._settings
        wants_no_venv = self._is_moved or settings.system or settings.break_system_packages
        commands: list[StrPath | None] = [
            None if wants_no_venv else find_python(None, self._active),
            shutil.which(f"python{wanted.major}.{wanted.minor}"),
        ]
        found = self._first_with(wanted, commands)
        return found.command if found else None

    def _first_with(
        self, wanted: Version, commands: Iterable[StrPath | None]
    ) -> Interpreter | None:
        for command in filter(None, commands):
            with contextlib.suppress(InputError):  # a version manager's shim may lead nowhere
                python = probe(Path(command).absolute(), self._probes)
                if has_python(python.device, wanted) and not python.device.abi.endswith("t"):
                    return python
        return None

    def with_wanted_python(self, device: Device) -> Device:
        return self.placed(on_python(device, self.wanted)) if self.wanted else device

    @functools.cached_property
    def interpreter(self) -> Interpreter:
        """The environment's Python, else the one running us."""
        return probe(self.command or Path(sys.executable), self._probes)

    def placed(self, device: Device) -> Device:
        """The device, with this machine's root and page size if this machine is that device."""
        with contextlib.suppress(InputError):
            if device.root is None and self.target is None and self.command:
                here = self.interpreter.device
                if here.runs_wheels_of(device):
                    return replace(device, root=here.root, page_size=here.page_size)
        return device

    def environment(self, device: Device) -> Environment:
        """The environment to use for the device."""
        if self.given:
            return self.given
        if self.target is not None:
            return self._folder(self.target, device)
        if self._is_moved:
            return self._moved(device)
        if self.broken_venv:
            raise InputError(
                f"the venv {self.broken_venv} has no working Python, "
                "as after an upgrade of the OS. Run `Session.fix()`."
            )
        if self.command is None and self.wanted:
            raise NoEnvironmentError(
                f"no environment with Python {self.wanted} was found. "
                "Use `Session.make_venv()` to make ./.venv with one, or pass `target`."
            )
        if self.command is None:
            raise NoEnvironmentError(
                "no environment was found. Use `Session.make_venv()` to make ./.venv, "
                "activate a venv, or pass `python` or `target`."
            )
        if not self._runs(device):
            raise InstallError(
                f"the device {device} doesn't match {self.command}, "
                f"which is {self.interpreter.device}.\n"
                "Use `target` to unpack for another machine, "
                "or drop `device` and `python_version`."
            )
        return self.interpreter.environment

    def environment_at_hand(self, device: Device) -> Environment | None:
        """The environment to read. None if none is named, and the venv here isn't the device's."""
        is_a_path = self.python and not self.wanted
        is_named = is_a_path or self._is_placed
        if self.broken_venv and self._runs(device):
            return self.as_if_mended(device)
        if is_named or (self.command and self._runs(device)):
            return self.environment(device)
        return None

    def all_at_hand(self) -> list[Environment]:
        """Every environment that the user could mean, whatever the device."""
        if self.given:
            return [self.given]
        found = [] if self.target is None else [Environment.in_folder(self.target)]
        with contextlib.suppress(InputError):
            if self.command:
                found.append(self.interpreter.environment)
            if self._is_moved:
                found.append(self._moved(self.interpreter.device))
        return found

    def as_if_mended(self, device: Device) -> Environment:
        """The environment to use. A broken venv is described as it will be once repaired."""
        if not self.broken_venv:
            return self.environment(device)
        here = self.interpreter
        environment = Environment.in_image("/", str(self.broken_venv), here.device.python_minor)
        inherited = tuple(map(Path, here.site)) if sees_the_system(self.broken_venv) else ()
        return replace(environment, root=None, inherited=inherited, interpreter=here.command)

    def mend_venv(self, environment: Environment) -> None:
        """Make a venv afresh around its packages, if it has lost its Python or was moved."""
        if self.given or not (
            self.broken_venv or stranded_in(environment) or moved_from(environment)
        ):
            return
        venv = environment.data
        python = successor_python(venv) or self.interpreter.command
        make_venv(venv, python, with_system=sees_the_system(venv))
        self._forget_python()

    def make_venv(
        self,
        folder: Path | None,
        find_device: Callable[[], Device],
        reporter: Reporter,
        objection_to: Callable[[Path], str | None],
        provide: Callable[[Device, Version, Path | None], Path],
        *,
        with_pip: bool,
        version: Version | None = None,
    ) -> Path | None:
        """Make a venv the environment. With no `folder`, only if there is no other.

        It gets pip, unless there is an `objection_to` that wheel. Its Python is of this `version`,
        unless `python` says otherwise. If that is not the system's, `provide` gives it, and is told
        of any that the machine has.
        """
        if version and not (self.python or self.given or self.target is not None):
            self.wanted = version
        version = self.wanted or version
        venv = (folder or self._missing_venv() or Path(".venv")).absolute()

        def announce_wait() -> None:
            reporter.step(f"Waiting for another wheelhook in {venv.parent}", is_slow=True)

        # Nothing is looked at before our turn, since another command may be half way through it.
        with folder_lock(str(venv.parent), on_wait=announce_wait):
            if folder is None and (folder := self._missing_venv()):
                self.python = self._active = None
            self._forget_python()
            device = find_device()
            if folder is None:
                with contextlib.suppress(NoEnvironmentError):
                    self.environment(device)
                    if (
                        self._is_placed
                        or not self.wanted
                        or self.command == find_python(None, self._active)
                    ):
                        return None
                if self.wanted and (venv / "pyvenv.cfg").exists():
                    self._use_instead(venv, self.wanted)
                    return None
            elif self.given or self.target is not None:
                raise InputError(f"a venv at {folder} and another place are both named. Drop one.")
            elif folder.exists() and any(
                not path.name.startswith(".wheelhook-") for path in folder.iterdir()
            ):
                raise InputError(f"{folder} is not empty. Name a new folder for the venv.")

            if venv.is_symlink() and not venv.exists():
                raise InputError(
                    f"{venv} is a link to {venv.readlink()}, which isn't there. "
                    "Mount or make that, or remove the link."
                )
            named = self.command if self.python and not self.wanted else None
            python = probe(named or system_python() or Path(sys.executable), self._probes)
            version = None if named else version
            here = on_python(python.device, version) if version else python.device
            device = on_python(device, version) if version else device
            if self._settings.device and not here.runs_wheels_of(device):
                raise InputError(
                    f"a venv here would be for {here}, not {device}. For another machine, "
                    "use `Session.deploy()`, or `Session.install()` with `target`."
                )
            if version and not has_python(python.device, version):
                command = provide(python.device, version, self._on_this_machine(version))
                python = probe(command, self._probes)
            pip = bundled_pip(python) if with_pip else None
            objection = objection_to(pip) if pip else None

            reporter.step("Making a venv")
            owner = other_owner(venv)
            # A Pi's camera and GPIO libraries come with its OS.
            with_system = here.is_raspberry_pi or is_raspberry_pi_os(Path("/"))
            with _undone_on_failure(venv):
                make_venv(venv, python.command, with_system=with_system)
                if pip and not objection:
                    add_pip(probe(venv / "bin/python", self._probes), pip)
            self._new_venv, self.python = venv, venv if folder or self.wanted else None
            self.wanted = None
            self._forget_python()
            if owner:
                hand_over(venv.resolve(), owner)
        if objection:
            reporter.tell(Verdict.note("venv", f"the venv has no pip, since {objection}"))
        elif with_pip and not pip:
            cause = f"the venv has no pip, since {python.command} comes with none"
            reporter.warn("venv", f'{cause}. `Session.install("pip")` adds it')
        return venv

    def _use_instead(self, venv: Path, wanted: Version) -> None:
        """Take ./.venv, though another venv is active, if it has the wanted Python."""
        if not self._first_with(wanted, [venv / "bin/python"]):
            raise InputError(
                f"{venv} is there already, and its Python is not {wanted}. Remove it, or name a "
                f'new folder: `python="venv{wanted}"` `python_version="{wanted}"`'
            )
        self.python, self.wanted = venv, None
        self._forget_python()

    def _on_this_machine(self, wanted: Version) -> Path | None:
        from wheelhook.devices.remote_script import python_commands

        found = self._first_with(wanted, python_commands(f"{wanted.major}.{wanted.minor}"))
        return found.command if found else None

    @property
    def _is_placed(self) -> bool:
        """Whether something other than `python` says where packages go."""
        return bool(self.given or self.target is not None or self._is_moved)

    def _missing_venv(self) -> Path | None:
        """The new or empty folder that `python` names, as itself or by its bin/python."""
        if self.python is None or self.wanted or self._is_placed:
            return None
        text = os.path.expanduser(self.python)
        venv = Path(re.sub(r"/bin/python[\d.]*$", "", text) or "/")
        is_a_command = os.sep not in text and "py" in text and shutil.which(text)
        if is_a_command or re.fullmatch(r"(python|pypy)?[\d.]*t?", venv.name):
            return None
        return venv if not venv.exists() or (venv.is_dir() and not any(venv.iterdir())) else None

    def writable_environment(
        self, device: Device, *, break_system_packages: bool, may_be_broken: bool = False
    ) -> Environment:
        """The environment to change. The OS's own is refused, unless the user insists."""
        if may_be_broken and self.broken_venv:
            return self.as_if_mended(device)
        environment = self.environment(device)
        settings = self._settings
        if self.given or self.target is not None or settings.prefix or settings.root:
            return environment
        if settings.require_virtualenv and not self.interpreter.is_venv:
            raise InputError(f"{self.command} is in no venv, and one is required. Activate one.")
        if not (break_system_packages or settings.break_system_packages):
            _refuse_if_managed(self.interpreter)
        return environment

    def _moved(self, device: Device) -> Environment:
        """The folders for `user`, `prefix` and `root`. The last two inherit nothing."""
        settings = self._settings
        if settings.user and settings.prefix:
            raise InputError("`user` and `prefix` name two places. Drop one.")
        if settings.prefix and not self._runs(device):
            environment = replace(
                Environment.in_image("/", str(settings.prefix), device.python_minor),
                shebang="/usr/bin/env python3",
                root=None,
            )
        elif not self._runs(device):
            raise InputError(
                f"`user` and `root` follow this machine's Python, which is not {device}. "
                "Use `target` or `prefix`."
            )
        else:
            environment = self.interpreter.environment_at(self._scheme())
        if root := settings.root:
            folders = {name: root / getattr(environment, name).relative_to("/") for name in SCHEMES}
            environment = replace(environment, **folders)
        return replace(environment, inherited=()) if settings.prefix or root else environment

    def _scheme(self) -> Mapping[str, str]:
        interpreter, prefix = self.interpreter, self._settings.prefix
        if prefix:
            return {name: f"{prefix}/{path}" for name, path in interpreter.prefix_paths.items()}
        if self._settings.user and not interpreter.user_paths:
            raise InputError(
                f"{interpreter.command} doesn't read the user's own packages. "
                "Drop `user`, or leave the venv."
            )
        return interpreter.user_paths if self._settings.user else interpreter.paths

    def _folder(self, target: StrPath, device: Device) -> Environment:
        if os.path.exists(target) and not os.path.isdir(target):
            raise InputError(f"the `target` {target} is a file. Name a folder.")
        if not self._runs(device):
            return Environment.in_folder(target)
        # Scripts must not name the venv that pipx or uv made for wheelhook itself.
        shebang = self.interpreter.executable if self.command else "/usr/bin/env python3"
        return Environment.in_folder(target, shebang, self.interpreter.command)

    def _runs(self, device: Device) -> bool:
        try:
            return self.interpreter.device.runs_wheels_of(device)
        except InputError:
            if self.python and not self.wanted:
                raise
            return False


@contextlib.contextmanager
def _undone_on_failure(venv: Path) -> Iterator[None]:
    """Remove half a venv, which the next command would take for a whole one."""
    was_empty = not any(venv.glob("*"))
    try:
        yield
    except BaseException:
        if was_empty:
            shutil.rmtree(venv, ignore_errors=True)
        raise


def find_python(named: StrPath | None, active: str | None) -> Path | None:
    """The named interpreter or venv, else the active venv's, else ./.venv's.

    Links are kept, since they are what makes it a venv.
    """
    if named is None:
        python = Path(active or ".venv", "bin/python").absolute()
        if active and not os.path.exists(python):
            raise InputError(
                f"VIRTUAL_ENV is {active}, which has no working Python. Deactivate or recreate it."
            )
        return python if os.path.exists(python) else None
    text = os.path.expanduser(named)
    if os.path.isdir(text):
        text = os.path.join(text, "bin/python")
    elif os.sep not in text and not os.path.exists(text):
        text = shutil.which(text) or shutil.which(f"python{text}") or text
    if not os.path.exists(text):
        raise InputError(f"there is no Python at {text}. Give `python` an interpreter or a venv.")
    return Path(os.path.abspath(text))


def _refuse_if_managed(interpreter: Interpreter) -> None:
    marker = f"{interpreter.paths['stdlib']}/EXTERNALLY-MANAGED"
    if not interpreter.is_venv and os.path.exists(marker):
        raise InstallError(
            f"{interpreter.command} is externally managed: its packages belong to the OS.\n"
            "Make a venv that still sees them: python3 -m venv --system-site-packages .venv\n"
            "Or pass `break_system_packages`, at the risk of breaking the OS's own tools."
        )
