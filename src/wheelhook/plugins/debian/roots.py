"""The device's own Debian release, assembled in a folder, as a Machine and as a build's Root."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import shutil
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wheelhook.devices.elf import read_binary
from wheelhook.devices.machine import BUILD_FOLDER, BuildRoot, Command, Machine, Output, execute
from wheelhook.devices.probe import Interpreter, local_python
from wheelhook.devices.standalone import StandalonePythons
from wheelhook.devices.venv import write_venv
from wheelhook.model.build import COMPILERS
from wheelhook.model.device import Device
from wheelhook.model.environment import Environment
from wheelhook.model.errors import NoFitError
from wheelhook.model.events import Reporter
from wheelhook.model.pythons import StandalonePython
from wheelhook.model.settings import Settings
from wheelhook.plugins.debian.apt import added_sources, cache_name
from wheelhook.plugins.debian.architectures import (
    AMD64,
    ARM64,
    ARMHF,
    architecture_of,
    kernels_architecture,
)
from wheelhook.plugins.debian.archive import (
    Archive,
    Contents,
    RootFileSystem,
    debians_python,
    package_in,
)
from wheelhook.plugins.debian.emulation import (
    DEVICE_TREE,
    PROC_FILES,
    Hardware,
    Method,
    OpenWatch,
    binfmt_rule,
    enter_command,
    find_emulation,
)
from wheelhook.plugins.debian.tables import RELEASES
from wheelhook.store.cache import Store
from wheelhook.store.disk import link_or_copy, make_once
from wheelhook.store.threads import affordable_workers

_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def network_files(settings: Settings) -> dict[str, str]:
    """This machine's files for looking up names and trusting servers, by their paths in a root."""
    import ssl

    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    bundle = settings.cert or ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH
    files = {path: path for path in ("/etc/resolv.conf", "/etc/hosts")}
    files[_BUNDLE] = os.path.abspath(bundle)
    return {inside: path for inside, path in files.items() if os.path.isfile(path)}


def network_variables(settings: Settings) -> dict[str, str]:
    """The variables that name the proxy and the CA bundle."""
    variables = {
        name: value for name, value in os.environ.items() if name.lower() in _PROXY_VARIABLES
    }
    if settings.proxy:
        names = "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"
        variables |= dict.fromkeys(names, settings.proxy)
    return variables | dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE)


_STANDALONE = "/opt/python"
_BASE = ("python3", "libstdc++6", "libc-bin", "dash")
# Its qemu can emulate a Pi 5's pages, which trixie's can't.
_QEMU_RELEASE = "bookworm"
# qemu's default has pointer authentication, which it is very slow to emulate.
_FAST_CPUS = {ARM64: "cortex-a72", ARMHF: "cortex-a15"}
_CROSS_LIBC = re.compile(r"(libc6|libc6-dev|linux-libc-dev)-\w+-cross")
_COMPILER_BYTES = 64 * 2**20


class DebianRoot(Machine):
    """A throw-away copy of the device's release. The caller has checked `why_no_root`.

    Commands see none of the user's variables, and no network unless they ask. With `as_the_board`,
    qemu emulates the board's own CPU and page size, and not the ones that it is fastest at.
    A `standalone` Python is used in place of the release's own.
    """

    python = "/usr/bin/python3"
    path = "/usr/local/bin:/usr/bin:/usr/sbin"

    def __init__(
        self,
        device: Device,
        store: Store,
        settings: Settings,
        reporter: Reporter,
        *,
        as_the_board: bool = False,
        standalone: StandalonePython | None = None,
    ) -> None:
        architecture, native = architecture_of(device), kernels_architecture()
        assert architecture and native
        self.architecture, self.native = architecture, native
        self._target, self._store, self._settings, self._reporter = (
            device,
            store,
            settings,
            reporter,
        )
        self._emulation = find_emulation(architecture)
        added = added_sources(device.os, settings, reporter)
        self._archive = Archive(
            store.roots, device.os, architecture.name, settings, reporter, added
        )
        self.contents = Contents(store.roots, device.os, architecture, settings, reporter)
        self._packages: set[str] = set()
        self._binfmt: str | None = None
        self._hardware = Hardware(device, settings)
        cpu, kernel = self._hardware.qemu_cpu, self._hardware.kernel_release

        self.device = replace(device, root=None, board="", page_size=4096)
        if device.is_32_bit_arm:  # Debian's Python is ARMv7 code, even where it builds for a Zero
            self.device = replace(self.device, machine="armv7l", arm_level=7)
        self._variables = {"PATH": self.path, "HOME": "/tmp", "LANG": "C.UTF-8"}
        # A command is root there, but has no other user to whom tar could give a file.
        self._variables["TAR_OPTIONS"] = "--no-same-owner"
        if device.is_arm:
            self._variables["QEMU_CPU"] = cpu if as_the_board else _FAST_CPUS[architecture]
            self._variables["QEMU_UNAME"] = kernel
        if as_the_board and device.page_size != 4096:
            self._variables["QEMU_PAGESIZE"] = str(device.page_size)
        self._standalone = standalone
        self.software = f"root {cache_name(device.os, architecture.name, added)} {device.machine}"
        if standalone:
            self.python = f"{_STANDALONE}/bin/python3"
            self.software += f" {standalone.sha256}"
        self.fingerprint = f"{self.software} {device.board} {cpu} {kernel}"
        is_old = device.os in RELEASES[:-1]
        self.gcc_cpu, self.later_release = self._hardware.gcc_cpu, RELEASES[-1] if is_old else ""
        self.caveat = _caveat(device, cpu, self._emulation.method) if device.is_arm else ""

    @functools.cached_property
    def bytecode_python(self) -> Interpreter:
        settings = replace(self._settings, fetch_python=True)
        python = local_python(self._target, self._store.probes)
        if self._standalone and not python:
            pythons = StandalonePythons(settings, self._store, self._reporter)
            python = pythons.for_this_machine(self._target.python_minor)
        python = python or debians_python(self._target, self._store, settings, self._reporter)
        assert python
        return python

    def start(self, folder: str, packages: Collection[str] = ()) -> None:
        self.files = RootFileSystem(folder)
        trees = self.install([*_BASE, *packages])
        if self._standalone:
            self._add_standalone(self._standalone)
        else:
            self._add_bytecode(trees)
        self.files.write("/etc/passwd", "root:x:0:0:root:/tmp:/bin/sh\n")
        self.files.write("/etc/group", "root:x:0:\n")
        self._describe_hardware()
        if self._emulation.method is Method.OWN_TABLE:
            self._binfmt = binfmt_rule(self.architecture, self._emulator())
        elif self._emulation.interpreter:
            self.files.link(self._emulation.interpreter, "/usr/bin/qemu")
            shutil.copy(self._emulator(), f"{folder}/usr/bin/qemu")

    def start_build(self, folder: str, work: Path, run: Callable[[Command], None]) -> BuildRoot:
        self.start(folder, _ESSENTIALS)
        described = self._hardware.files() if self._target.is_arm else ()
        watch = OpenWatch(folder + path for path in described)
        return _BuildRoot(self, f"{self._store.roots}/toolchains", work, run, watch)

    def install(self, packages: Collection[str]) -> list[str]:
        """Add packages of the device's architecture, or raise NoFitError. Returns every tree."""
        trees = self._archive.trees({*self._packages, *packages})
        self._packages.update(packages)
        self.files.add(trees)
        return trees

    def install_tools(self, packages: Collection[str]) -> None:
        """Add packages of this machine's architecture, which run at full speed."""
        archive = self._archive  # else Debian's libraries would replace an added archive's
        if self.native != self.architecture:
            archive = self._archive_of(self._target.os, self.native.name)
        trees = archive.trees(packages)
        # A cross compiler brings an older copy of the C library and the kernel's headers, which
        # would hide the device's own.
        wanted = [tree for tree in trees if not _CROSS_LIBC.fullmatch(package_in(tree))]
        self.files.add(wanted, replace=True)

    def install_later(self, folder: str, tools: Collection[str], packages: Collection[str]) -> None:
        files = RootFileSystem(self.files.folder + folder)
        for architecture, names in (self.native, tools), (self.architecture, packages):
            if names:
                files.add(self._archive_of(self.later_release, architecture.name).trees(names))

    def add_packages(self, packages: Collection[str]) -> bool:
        wanted = set(packages) - self._packages
        try:
            self.install(wanted)
        except NoFitError:  # one may be from Raspberry Pi's own archive
            for package in sorted(wanted):
                with contextlib.suppress(NoFitError):
                    self.install([package])
        if wanted or not self.files.has("/etc/ld.so.cache"):
            # The packages' scripts would write this, and ctypes looks nowhere else.
            self.make_file("/etc/ld.so.cache", ["/sbin/ldconfig", "-X", "-C"])
        return bool(wanted & self._packages)

    def make_file(self, path: str, arguments: Sequence[str]) -> str | None:
        """Have a command write a file of the root, whose name is added to its `arguments`.

        Returns the command's output if it fails.
        """
        with self._store.scratch() as scratch, open(f"{scratch}/log", "w+b") as log:
            folder = os.path.realpath(scratch)  # the root itself is read-only from inside
            if self.run(Command([*arguments, f"{folder}/made"], folder, {}, (), [folder]), log):
                log.seek(0)
                return log.read().decode(errors="replace")
            shutil.move(f"{folder}/made", self.files.clear_path(path))
        return None

    def make_venv(self, folder: str) -> Environment:
        # By hand, since `python3 -m venv` is slow when emulated.
        minor = self.device.python_minor
        venv = replace(Environment.in_image("/", folder, minor), root=None)
        os.makedirs(venv.purelib)
        python = self.python if self._standalone else f"/usr/bin/python{minor}"
        write_venv(Path(folder), python, self.device, with_system=False)
        return venv

    def run(self, command: Command, output: Output) -> int:
        with self._store.scratch() as tmp:  # it is HOME too, and a build may fill it
            return execute(self.entering(command, tmp), output)

    def entering(self, command: Command, tmp: str) -> Command:
        """The command on this machine that runs `command` in the root, with `tmp` as its /tmp."""
        is_native = self._emulation.method is Method.NATIVE
        variables = dict(self._variables)
        if command.network:
            variables |= network_variables(self._settings)
        for name, value in command.variables.items():
            variables[name] = _as_seen_inside(value, command)
        plan = {
            "root": self.files.folder,
            "proc_files": PROC_FILES,
            "network": command.network,
            "binfmt": self._binfmt,
            "is_32_bit": is_native and self.architecture.bits < self.native.bits,
            "command": [_as_seen_inside(argument, command) for argument in command.arguments],
            "cwd": _as_seen_inside(command.cwd, command),
            "variables": variables,
            "mounts": [(os.path.realpath(tmp), "/tmp", True), *self._mounts(command)],
        }
        return enter_command(plan)._replace(seconds=command.seconds)

    def _mounts(self, command: Command) -> list[tuple[str, str, bool]]:
        """What a command is shown: each path here, its name inside, and whether it is writable."""
        writable, readable = list(command.writable), list(command.readable)
        if command.build_folder:
            writable.insert(0, command.build_folder)
            if Path(self.files.folder).is_relative_to(command.build_folder):
                readable.append(self.files.folder)  # its files are the cache's own
        mounts = [
            (path, name, path not in readable)
            for path in [*writable, *readable]
            for name in dict.fromkeys([_as_seen_inside(path, command), path])
        ]
        if command.network:
            mounts += [(path, name, False) for name, path in network_files(self._settings).items()]
        return mounts

    def _archive_of(self, release: str, architecture: str) -> Archive:
        return Archive(self._store.roots, release, architecture, self._settings, self._reporter)

    def _describe_hardware(self) -> None:
        os.mkdir(self.files.folder + PROC_FILES)
        if self._target.is_arm:
            for path, data in self._hardware.files().items():
                Path(self.files.clear_path(path)).write_bytes(data)
        if self.files.has(DEVICE_TREE):
            self.files.link(f"{PROC_FILES}/device-tree", DEVICE_TREE)

    def _add_bytecode(self, trees: list[str]) -> None:
        """Compile the standard library, as its scripts would. Else each start takes seconds."""
        minor = self.device.python_minor
        parts = (f"libpython{minor}-minimal", f"libpython{minor}-stdlib", "python3-distutils")
        library = [tree for tree in trees if package_in(tree) in parts]

        def compile_into(folder: str) -> None:
            RootFileSystem(folder).add(library)
            self._compile(f"{folder}/usr/lib/python{minor}")

        folder = f"{self._archive.folder}/bytecode/{len(library)}-{os.path.basename(library[0])}"
        make_once(folder, compile_into)
        self.files.add([folder])

    def _add_standalone(self, build: StandalonePython) -> None:
        def assemble(folder: str) -> None:
            python = StandalonePythons(self._settings, self._store, self._reporter).unpacked(build)
            top = folder + _STANDALONE
            shutil.copytree(python.parent.parent, top, symlinks=True, copy_function=link_or_copy)
            self._compile(f"{top}/lib/python{self.device.python_minor}")

        folder = f"{self._archive.folder}/bytecode/{build.folder_name}"
        make_once(folder, assemble)
        self.files.add([folder])

    def _compile(self, library: str) -> None:
        command = [str(self.bytecode_python.command), "-I", "-m", "compileall", "-qq"]
        command += [f"-j{affordable_workers(_COMPILER_BYTES)}", library]
        execute(Command(command, "/", os.environ), io.BytesIO())

    def _emulator(self) -> str:
        others = [other.qemu for other in (ARMHF, ARM64, AMD64) if other != self.native]
        programs = [f"./usr/bin/qemu-{name}-static" for name in others]
        archive = self._archive_of(_QEMU_RELEASE, self.native.name)
        (tree,) = archive.trees(["qemu-user-static"], only=programs)
        emulator = Path(f"{tree}/usr/bin/qemu-{self.architecture.qemu}-static")
        if self._target.machine != "armv6l":
            return str(emulator)

        # qemu's uname goes by the CPU, which Debian's code needs to be ARMv7, and has no option.
        def rename_machine(folder: str) -> None:
            os.mkdir(folder)
            copy = Path(shutil.copy(emulator, f"{folder}/qemu"))
            copy.write_bytes(copy.read_bytes().replace(b"armv7l\0", b"armv6l\0"))

        folder = f"{archive.folder}/armv6l/{os.path.basename(tree)}"
        make_once(folder, rename_machine)
        return f"{folder}/qemu"


def _as_seen_inside(text: str, command: Command) -> str:
    """The text, with the command's build folder under its fixed name."""
    if not command.build_folder:
        return text
    return re.sub(rf"{re.escape(command.build_folder)}(?![\w.-])", BUILD_FOLDER, text)


def _caveat(board: Device, qemu_cpu: str, method: Method | None) -> str:
    if method is Method.NATIVE:
        return "imports ran on this machine's CPU and pages, not the device's"
    if board.arm_level == 6:
        return (
            "imports ran on an emulated ARMv7, since Debian's Python is ARMv7 code; "
            "only the headers speak for this ARMv6 CPU"
        )
    pages = f"{board.page_size // 1024} KiB pages"
    cpu = "ARMv8 that has every extension" if qemu_cpu == "max" else qemu_cpu
    return f"imports ran on an emulated {cpu}, with {pages} and none of the board's hardware"


# What every Debian system has, and no package bothers to depend on.
_ESSENTIALS = (
    "bash",
    "coreutils",
    "debianutils",
    "diffutils",
    "findutils",
    "grep",
    "gzip",
    "mawk",
    "perl-base",
    "sed",
    "tar",
)
_IN_EVERY_SYSTEM = ("libc6", "libgcc-s1", "libgcc1", "libstdc++6", "zlib1g")
# By PyPI's name, the Debian package of a program whose output doesn't depend on where it runs.
_PROGRAMS = {"cmake": "cmake", "ninja": "ninja-build", "patchelf": "patchelf", "swig": "swig"}
_NATIVE = {*_PROGRAMS.values(), "make", "git"}
# A toolchain supplies these as cross compilers. The device's own would conflict with them.
_FROM_TOOLCHAINS = {COMPILERS, "gfortran", "cargo", "rustc"}


class _BuildRoot(BuildRoot):
    """A started DebianRoot. `run` carries out a command as a step of the build."""

    def __init__(
        self,
        machine: DebianRoot,
        caches: str,
        work: Path,
        run: Callable[[Command], None],
        hardware: OpenWatch,
    ) -> None:
        self._hardware = hardware
        self.cpu, self.later_release = machine.gcc_cpu, machine.later_release
        self._machine, self._caches, self._work, self._run = machine, caches, work, run
        self.triplet, self.native_triplet = machine.architecture.triplet, machine.native.triplet
        self.description = f"Debian {machine.device.os} for {machine.architecture.name}"
        self.programs = _PROGRAMS
        self.readable: list[str] = []

    def add(self, packages: Collection[str]) -> None:
        if libraries := set(packages) - _NATIVE - _FROM_TOOLCHAINS:
            self.install(libraries)
        if programs := _NATIVE.intersection(packages):
            self.install_tools(programs)

    def install(self, packages: Collection[str]) -> None:
        self._machine.install(packages)

    def install_tools(self, packages: Collection[str]) -> None:
        self._machine.install_tools(packages)

    def install_later(self, folder: str, tools: Collection[str], packages: Collection[str]) -> None:
        self._machine.install_later(folder, tools, packages)

    def depends_on_board(self) -> bool:
        return self._hardware.may_have_been_opened()

    def has(self, path: str) -> bool:
        return self._machine.files.has(path)

    def write(self, path: str, text: str, *, executable: bool = False) -> None:
        self._machine.files.write(path, text, executable=executable)

    def link(self, path: str, target: str) -> None:
        self._machine.files.link(path, target)

    def cache(self, name: str) -> Path:
        folder = Path(self._caches, name).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        self.readable.append(str(folder))
        return folder

    def run(
        self,
        arguments: Sequence[str],
        *,
        variables: Mapping[str, str] | None = None,
        writable: Sequence[Path] = (),
        network: bool = False,
    ) -> None:
        folders = list(map(str, writable))
        self._run(
            Command(arguments, str(self._work), variables or {}, (), folders, network=network)
        )

    def package_with(self, patterns: Sequence[str]) -> str | None:
        package = self._machine.contents.package_with(patterns)
        return None if not package or self._machine.files.has_package(package) else package

    def linked_packages(self, wheel: str) -> tuple[str, ...]:
        sonames: set[str] = set()
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.namelist():
                if ".so" in member:
                    with contextlib.suppress(ValueError):  # the verifier will say what is wrong
                        binary = read_binary(io.BytesIO(archive.read(member)))
                        sonames.update(binary.needed if binary else ())
        files = self._machine.files
        packages = {files.package_with_library(soname, self.triplet) for soname in sonames}
        return tuple(sorted(name for name in packages if name and name not in _IN_EVERY_SYSTEM))
