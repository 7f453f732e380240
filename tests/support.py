"""Names and small helpers that many tests share."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

from werkzeug import Response

from wheelhook import Session

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests/data"
EARLIER_MANUAL = DATA / "manual-b603e57"
BIN = Path(sys.executable).parent
#: The folder in which an environment keeps a change that is under way.
WORKSPACE = ".wheelhook-transaction"
ZERO, PI4, PI5 = "pi-zero:bookworm", "pi4:bookworm-32", "pi5:bookworm-64"
V6, V7 = "cp311-cp311-linux_armv6l", "cp311-cp311-linux_armv7l"
MANY_V7, MANY_64 = "cp311-cp311-manylinux_2_17_armv7l", "cp311-cp311-manylinux_2_17_aarch64"
MUSL_V7 = "cp312-cp312-musllinux_1_2_armv7l"


def installed(folder):
    """Each test package under `folder`, as "version marker"."""
    found = {}
    for path in sorted(Path(folder).rglob("__init__.py")):
        if facts := re.match(r"VERSION = '(.*)'\nMARKER = '(.*)'", path.read_text()):
            found[path.parent.name] = " ".join(facts.groups()).strip()
    return found


def snapshot(folder):
    """Every path under `folder`, with its mode and its bytes."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in Path(folder).rglob("*")
    }


def packages_in(venv):
    """A venv's `snapshot`, less its history."""
    return {path: one for path, one in snapshot(venv).items() if ".wheelhook-history" not in path}


def elf(name):
    return (DATA / "elf" / f"{name}.so").read_bytes()


def linking_libfoo():
    """A 32-bit ARM library that needs libfoo.so.1, and no particular C library."""
    return elf("uses-rare").replace(b"librare.so.7", b"libfoo.so.1\0")


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def attempt(*command, stdin="", **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return subprocess.run(
        list(map(str, command)),
        env=environment,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )


def run(*command, **options):
    """Its output. It must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make_venv(folder, *options):
    run(sys.executable, "-m", "venv", "--without-pip", *options, folder)
    return Path(folder, "bin/python").absolute()


def install_plugin(project, monkeypatch, folder="plugins"):
    """Build and install a plugin where the commands that a test runs will find it."""
    options = "--no-build-isolation", "--no-index", "--no-deps"
    run(BIN / "pip", "install", "-q", *options, "--target", folder, project)
    monkeypatch.setenv("PYTHONPATH", str(Path(folder).absolute()))


def site_of(python):
    return next(python.parent.parent.glob("lib/*/site-packages"))


def downloads(index):
    return [
        request.path.rpartition("/")[2]
        for request in index.requests
        if request.path.endswith(".whl")
    ]


def demand_login(index, header):
    """Have an index refuse every request that lacks this Authorization header."""

    def refuse(request):
        return None if request.headers.get("Authorization") == header else Response(status=401)

    index.intercept = refuse


def named_device(name):
    return Session(name, read_config=False).device


def system_of(device):
    return Session(device, read_config=False).system()


def known_devices():
    return Session(ZERO, read_config=False).known_devices()


@functools.cache
def command_names():
    """The commands that `wheelhook --help` lists."""
    listing = run(sys.executable, "-m", "wheelhook", "--help").partition("Commands:")[2]
    names = re.findall(r"(?m)^  (\w+)  ", listing)
    assert "install" in names
    return names
