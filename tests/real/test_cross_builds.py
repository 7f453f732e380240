"""Real projects, built in Debian roots by an unprivileged user, and used under qemu."""

import contextlib
import json
import os
import pwd
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

import pytest
from debian_roots import on_board
from support import PI4, PI5, ROOT, ZERO, run, write

from wheelhook.devices.elf import arm_level_of
from wheelhook.testing import build_sdist

pytestmark = pytest.mark.real
USE = """
import netifaces, spidev
assert spidev.SpiDev().fileno() == -1
print(netifaces.interfaces(), spidev.__file__.partition("-311-")[2])
"""


class User:
    """Runs wheelhook with no privilege: as nobody, if the tests run as root.

    Nobody may be able to read this Python or this checkout, so Debian's Python runs copies.
    """

    def __init__(self, home):
        self.home, self._identity = home, {}
        left_out = shutil.ignore_patterns("*.pth", "uv", "pip", "hypothesis", "mypy*", "ruff")
        shutil.copytree(sysconfig.get_path("purelib"), home / "code", ignore=left_out)
        shutil.copytree(ROOT / "src/wheelhook", home / "code/wheelhook", dirs_exist_ok=True)
        home.chmod(0o755)
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def start(self, *arguments, **variables):
        own = {"HOME": str(self.home), "PYTHONPATH": "code", "WHEELHOOK_CACHE_DIR": "cache"}
        return subprocess.Popen(
            ["/usr/bin/python3", "-m", "wheelhook", *map(str, arguments), "--json"],
            env={**os.environ, **own, **variables},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **self._identity,
        )

    def run(self, *arguments, status=0, **variables):
        process = self.start(*arguments, **variables)
        out, err = process.communicate()
        assert process.returncode == status, out + err
        return json.loads(out)

    def build(self, device, target, *arguments, **options):
        flags = ["--device", device, "--target", target, "--build", ":all:"]
        return self.run("install", *flags, *arguments, **options)

    def use(self, device, target, code, apt=()):
        return on_board(device, self.home / target, code, apt, cache=self.home / "boards")


@pytest.fixture(scope="module")
def user():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        yield User(Path(folder))


def test_a_root_that_was_killed_half_made_is_made_again(user):
    process = user.start("install", "spidev", "--build", "spidev", "--device", PI4, "--dry-run")
    while not any(user.home.glob("cache/v1/roots/*/drafts/*/usr")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert user.build(PI4, "killed", "spidev")["packages"][0]["built"]


@pytest.mark.parametrize(
    ("device", "triplet"), [(PI4, "arm-linux-gnueabihf"), (PI5, "aarch64-linux-gnu")]
)
def test_two_projects_build_and_run(user, device, triplet):
    user.build(device, triplet, "spidev", "netifaces")
    assert user.use(device, triplet, USE) == f"['lo'] {triplet}.so\n"


def test_a_root_builds_the_same_bytes_again(user):
    hashes = set()
    for target in "once", "twice":
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(user.home / "cache/v1/aliases")  # which wheel came from which source
        hashes.add(user.build(PI5, target, "spidev")["packages"][0]["sha256"])
    libraries = [next((user.home / name).glob("*.so")) for name in ("once", "twice")]
    assert len(hashes) == 1 and libraries[0].read_bytes() == libraries[1].read_bytes()


def test_a_zero_gets_armv6_code(user):
    user.build(ZERO, "zero", "spidev", "cffi")
    libraries = list((user.home / "zero").rglob("*.so"))
    assert [arm_level_of(path) for path in libraries] == [6, 6]
    for path in libraries:
        code = run("arm-linux-gnueabihf-objdump", "-d", path).split()
        assert {"movw", "movt", "dmb", "ubfx", "cbz"}.isdisjoint(code)
    use = "import cffi, spidev; print(cffi.FFI().callback('int(int)', lambda n: n + 1)(2))"
    assert user.use(PI4, "zero", use, ["libffi8"]) == "3\n"


def test_a_backend_reaches_no_server_no_home_and_no_variable(user, pypi):
    secret = write(user.home / ".netrc", "machine example.invalid password secret")
    port = int(pypi.url.rpartition(":")[2])
    look = (
        "import os, platform, socket; raise SystemExit(str(["
        f"platform.machine(), socket.socket().connect_ex(('127.0.0.1', {port})) == 0, "
        f"os.path.exists({str(secret)!r}), 'MY_COLOUR' in os.environ]))"
    )
    pypi.add(build_sdist("nosy", before=look))
    options = {"MY_COLOUR": "red", "status": 1}
    confined = user.build(PI5, "nosy", "nosy", "-i", pypi.simple, **options)
    assert "['aarch64', False, False, False]" in confined["error"]["message"]
    local = user.run(
        "install", "nosy", "--build", "nosy", "--dry-run", "-i", pypi.simple, **options
    )
    assert "True, True, True]" in local["error"]["message"]


def test_a_project_that_no_table_knows_finds_its_packages(user):
    off = ["--disable-plugin", "debian", "--disable-plugin", "recipes"]
    apt = user.build(PI5, "audio", "pyaudio", *off)["apt"]
    assert apt == ["libportaudio2"]
    use = "import pyaudio; print(pyaudio.get_portaudio_version() > 0)"
    assert user.use(PI5, "audio", use, apt) == "True\n"


def test_a_compiled_project_of_ones_own_is_built_for_the_device(user):
    source = """#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "own", "in C"};
PyMODINIT_FUNC PyInit_own(void) { return PyModule_Create(&module); }
"""
    write(user.home / "own/own.c", source)
    setup = "from setuptools import *; setup(name='own', ext_modules=[Extension('own', ['own.c'])])"
    write(user.home / "own/setup.py", setup)
    (user.home / "own").chmod(0o777)
    user.run("install", "./own", "--device", PI4, "--target", "own-site")
    assert user.use(PI4, "own-site", "import own; print(own.__doc__)") == "in C\n"


def test_a_root_has_what_debians_alternatives_would_link(user):
    build = """project('sums', 'c')
foreach name, word : {'automake': '--version', 'yacc': '--version', 'which': 'sh', 'awk': 'BEGIN{}'}
  run_command(find_program(name), word, check: true)
endforeach
py = import('python').find_installation(pure: false)
py.extension_module('sums', 'sums.c', dependencies: dependency('openblas'), install: true)
"""
    source = """#include <Python.h>
#include <cblas.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "sums"};
PyMODINIT_FUNC PyInit_sums(void) {
    double terms[] = {1, 2};
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "total", cblas_dasum(2, terms, 1));
    return made;
}
"""
    project = """project = { name = "sums", version = "1" }
build-system = { requires = ["meson-python"], build-backend = "mesonpy" }
"""
    for name, text in {"meson.build": build, "sums.c": source, "pyproject.toml": project}.items():
        write(user.home / "sums" / name, text)
    (user.home / "sums").chmod(0o777)
    apt = user.run("install", "./sums", "--device", PI5, "--target", "sums-site")["apt"]
    assert user.use(PI5, "sums-site", "import sums; print(sums.total)", apt) == "3\n"


def test_boards_share_a_build_unless_it_asks_for_their_cpu(user, pypi):
    unpack = (
        "import subprocess, tarfile; member = tarfile.TarInfo('theirs'); member.uid = 1000; "
        "archive = tarfile.open('a.tar', 'w'); archive.addfile(member); archive.close(); "
        "subprocess.run(['tar', 'xf', 'a.tar'], check=True)"
    )
    macros = "import os; assert os.system('cc -march=native -mtune=native -dM -E - </dev/null') < 1"
    pypi.add(build_sdist("plain", before=unpack))
    pypi.add(build_sdist("tuned", before=macros))
    write(user.home / "wheelhook.toml", '[recipe.tuned]\nbuild-packages = ["make"]')
    for board in "pi5", "pi4":
        user.build(f"{board}:bookworm-64", f"for-{board}", "plain", "tuned", "-i", pypi.simple)
    logs = user.home / "cache/v1/logs"
    assert [log.name for log in logs.glob("plain-*")] == ["plain-1.0-pi5-bookworm-64.log"]
    assert "__ARM_FEATURE_ATOMICS" in (logs / "tuned-1.0-pi5-bookworm-64.log").read_text()
    on_pi4 = (logs / "tuned-1.0-pi4-bookworm-64.log").read_text()
    assert "__ARM_FEATURE_CRC32" in on_pi4 and "__ARM_FEATURE_ATOMICS" not in on_pi4


def test_a_lock_has_the_source_and_a_bundle_the_wheel(user):
    asked = ["spidev", "--build", "spidev", "--device", PI4]
    user.run("lock", *asked)
    assert "[packages.sdist]" in (user.home / "pylock.toml").read_text()
    assert user.run("sync", "--device", PI4, "--target", "locked")["packages"][0]["built"]
    user.run("bundle", *asked, "-o", "bundle")
    user.run("sync", "bundle", "--device", PI4, "--target", "bundled", "--no-cache")
    assert user.use(PI4, "bundled", "import spidev; print(spidev.SpiDev().mode)") == "0\n"


def test_a_root_serves_offline_and_goes_with_the_cache(user):
    user.build(PI4, "online", "spidev")
    write(user.home / "wheelhook.toml", '[recipe.spidev]\nvariables = { ANOTHER = "build" }')
    user.build(PI4, "offline", "spidev", "--offline")
    assert "ANOTHER" in next(user.home.glob("offline/*/wheelhook-build.json")).read_text()
    sizes = {root["name"]: root["size"] for root in user.run("cache", "info")["roots"]}
    assert sizes["bookworm-armhf"] > 10**7
    assert user.run("cache", "clean")["roots"] == []
