"""Every command, with every kind of input, under every part of the policy.

Each part forbids lib 2.0 in its own way, and each kind of input leads to lib 2.0 by its own road.
"""

import contextlib
import io
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest
from command_line import run_command
from ssh_boards import SSHD, Boards
from support import MANY_64, PI5, attempt, command_names, installed, make_venv, site_of, write

from wheelhook import Requirements, Session, WheelhookError
from wheelhook.testing import build_sdist, build_wheel

# The inputs are a wheel, a dependency, a replacement, an sdist, a build's tool, a path, a URL, a
# folder, a lock and a bundle. `download` and `plan` are the library's, and `uv-sync` is a project.
#
# A cell has a letter for each part: required hashes, a pinned hash, a constraint, a date and a
# required plugin. "." is kept out, "w" comes in with a warning, and "i" comes in, for a reason that
# policy.md gives. "-" is an input that the command refuses, and "/" one that it has no place for.
TABLE = """
command    wheel dep   repl  sdist tool  path  url   dir   lock  bundle
install    ..... ..... ..... ..... w.i.. ...i. ...i. ...i. i.... i..w.
sync       ..... -     -     ..... w.i.. ...i. ...i. ...i. i.... i..w.
tool       ..... ..... ..... ..... w.i.. ...i. ...i. ...i. /     /
upgrade    ..... ..... ..... ..... w.i.. ...i. ...i. ...i. /     /
check      ...i. ...i. ...i. ..... w.i.. ...i. ...i. ...i. i..i. i..i.
rollback   ...i. ...i. ...i. ...i. /     ...i. ...i. ...i. i..i. i..i.
lock       i.... i.... i.... i.... w.i.. i..i. i..i. i..i. i.... i..w.
bundle     ..... ..... ..... ..... w.i.. ...i. ...i. ...i. i.... i..w.
deploy     ..... ..... ..... ..... w.i.. ...i. ...i. ...i. /     /
download   ..... ..... ..... ..... w.i.. ...i. ...i. ...i. i.... i..w.
plan       i.... i.... i.... i.... w.i.. i..i. i..i. ...i. i.... i..i.
pip        ..... ..... -     ..... w.i.. ...i. ...i. ...i. i..w. i..i.
uv         ..... ..... -     ..... w.i.. ...i. ...i. ...i. i..w. i..i.
uv-sync    ..... ..... -     ..... ..... ...i. ...i. ...i. /     /
run        ..... ..... -     ..... ..i.. ...i. ...i. ...i. ...w. ...i.
serve      ..... ..... -     ..... w.i.. /     /     /     /     /
"""
ROWS = {row.split()[0]: row.split()[1:] for row in TABLE.strip().splitlines()}
KINDS = ROWS.pop("command")
TAKE_NO_FILE = "cache device disable enable explain list plugins show uninstall why"
OTHER_HASH = f"--hash=sha256:{'0' * 64}"


class Part(NamedTuple):
    """One part of the policy. A refusal or a warning must have one of the `words`."""

    words: str
    variables: dict
    constraint: str = ""


PARTS = [
    Part("hash", {"WHEELHOOK_REQUIRE_HASHES": "1"}),
    Part("hash", {}, f"lib==2.0 {OTHER_HASH}"),
    Part("constrain|lib ?<2", {}, "lib<2"),
    Part("newer|uploaded", {"WHEELHOOK_EXCLUDE_NEWER": "2025-01-01"}),
    Part("plugin", {"WHEELHOOK_REQUIRE_PLUGIN": "allow-list"}),
]


class Input(NamedTuple):
    """A file of requirements or a lock, and the pins of all that it needs but lib."""

    file: str
    pins: str = ""


def wheelhook(*arguments):
    """The exit status of a command in this process, and what it said."""
    with contextlib.redirect_stderr(io.StringIO()) as said:
        return run_command(*arguments), said.getvalue()


def prepare(*arguments):
    status, said = wheelhook(*arguments)
    assert status == 0, said


def elsewhere(*command):
    done = attempt("wheelhook", *command)
    return done.returncode, done.stdout + done.stderr


def library(call):
    events = []
    try:
        call(Session(target="out", on_event=events.append))
    except WheelhookError as error:
        return 1, str(error)
    return 0, "\n".join(f"{event.kind}: {event.message}" for event in events)


def make_input(kind, pypi, monkeypatch):
    monkeypatch.setenv("WHEELHOOK_BUILD", "lib,app")
    lib = pypi.sdist("lib", "2.0") if kind == "sdist" else pypi.wheel("lib", "2.0")
    pypi.release("lib", "2.0", released="2025-06-01 00:00:00")
    url, line, app = f"{pypi.simple.rstrip('/')}/lib/{lib.filename}", "lib==2.0", None
    if kind == "dep":
        line, app = "app==2.0", pypi.wheel("app", "2.0", requires=["lib>=2"])
    elif kind == "repl":
        line, app = "app==2.0", pypi.wheel("app", "2.0", requires=["old"])
        monkeypatch.setenv("WHEELHOOK_REPLACE", "old=lib")
    elif kind == "tool":
        here = os.getcwd()
        use = f"import lib, os; os.path.isdir({here!r}) and open({f'{here}/ran'!r}, 'w')"
        line, app = "app==2.0", pypi.sdist("app", "2.0", build_requires=["lib"], before=use)
    elif kind == "path":
        line = f"lib @ {lib.save('wheels').absolute().as_uri()}"
    elif kind == "url":
        line = f"lib @ {url}"
    elif kind == "dir":
        with tarfile.open(fileobj=io.BytesIO(build_sdist("lib", "2.0").data)) as archive:
            archive.extractall("code", filter="data")
        line = f"lib @ {Path('code/lib-2.0').absolute().as_uri()}"
    elif kind == "lock":
        wheel = f'url="{url}", upload-time=2025-06-01T00:00:00Z, hashes.sha256="{lib.sha256}"'
        head = 'lock-version="1.0"\ncreated-by="test"\n[[packages]]\nname="lib"\nversion="2.0"\n'
        return Input(write("pylock.toml", f"{head}wheels=[{{{wheel}}}]\n"))
    elif kind == "bundle":
        prepare("bundle", "lib", "-o", "shipped", "--no-compile")
        return Input("shipped")
    pins = f"app==2.0 --hash=sha256:{app.sha256}" if app else ""
    return Input(write("requirements.txt", line), pins)


def for_installer(given):
    return "shipped/requirements.txt" if given.file == "shipped" else given.file


# Each route sets the scene with no policy, and returns the step that runs under one.


def by_install(given, pypi):
    return lambda: wheelhook("install", "-r", given.file, "--target", "out")


def by_tool(given, pypi):
    """Install the input beside a tool that is pinned and old enough."""
    runner = pypi.wheel("runner", scripts=["runner"])
    line, venv = Path(given.file).read_text(), Path("home/.local/share/wheelhook/tools/runner")
    shutil.rmtree(venv, ignore_errors=True)

    def install():
        limits = write("runner.txt", pin(runner, "runner") if is_hashing() else "")
        done = wheelhook("tool", "install", "runner==1.0", "--with", line, "-c", limits)
        if venv.exists():
            shutil.copytree(site_of(venv / "bin/python"), "out")
        return done

    return install


def is_hashing():
    limits = os.getenv("WHEELHOOK_CONSTRAINT")
    return "WHEELHOOK_REQUIRE_HASHES" in os.environ or (
        limits and "--hash" in Path(limits).read_text()
    )


def by_sync(given, pypi):
    return lambda: wheelhook("sync", given.file, "--target", "out")


def by_upgrade(given, pypi):
    """Upgrade version 1.0 of what the input names."""
    line, name = Path(given.file).read_text(), "app" if given.pins else "lib"
    build_wheel(name, "1.0").save("older")
    prepare("install", name, "--no-index", "--find-links", "older", "--target", "out")
    asked = [line] if " @ " in line else [name, "--change-source", name]
    return lambda: wheelhook("upgrade", *asked, "--target", "out")


def by_check(given, pypi):
    prepare("install", "-r", given.file, "--target", "out")
    forget_builds()
    for module in Path("out").glob("*/__init__.py"):
        module.unlink()
    return lambda: wheelhook("check", "--fix", "--target", "out")


def by_rollback(given, pypi):
    python = make_venv("out")
    prepare("install", "-r", given.file, "--python", python, "--no-compile")
    prepare("uninstall", "lib", "--python", python)
    assert "lib" not in installed(site_of(python))
    return lambda: wheelhook("rollback", "--python", python)


def by_lock(given, pypi):
    return lambda: wheelhook("lock", "-r", given.file, "-o", "out/pylock.toml")


def by_bundle(given, pypi):
    return lambda: wheelhook("bundle", "-r", given.file, "-o", "out", "--no-compile")


def by_deploy(given, pypi):
    """Deploy the input beside an application that is pinned and old enough."""
    if not os.path.exists(SSHD):
        pytest.skip("needs Debian's openssh-server")
    runner = pypi.wheel("runner", scripts=["runner"])
    for folder in "ssh", "cache/v1/deployed":
        shutil.rmtree(folder, ignore_errors=True)
    boards = Boards(Path("ssh").absolute())
    home = boards.add("garden")

    def deploy():
        limits = write("runner.txt", pin(runner, "runner") if is_hashing() else "")
        with boards.serving(), pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(boards.bin), prepend=":")
            done = wheelhook("deploy", "runner==1.0", "-r", given.file, "-c", limits, "--to=garden")
        for site in home.glob(".local/share/wheelhook/tools/runner/lib/*/site-packages"):
            shutil.copytree(site, "out")
        return done

    return deploy


def by_download(given, pypi):
    asked = Requirements(files=[given.file])
    return lambda: library(lambda session: session.download(asked, "out"))


def by_plan(given, pypi):
    plan = Session(target="out").resolve(Requirements(files=[given.file]))
    forget_builds()
    return lambda: library(lambda session: session.install(plan))


def by_pip(given, pypi):
    return lambda: elsewhere("pip", "install", "-r", for_installer(given), "--target", "out")


def by_uv(given, pypi):
    return lambda: elsewhere("uv", "pip", "install", "-r", for_installer(given), "--target", "out")


def by_uv_sync(given, pypi):
    line = Path(given.file).read_text()
    write("out/pyproject.toml", f'[project]\nname="x"\nversion="1"\ndependencies=["{line}"]\n')
    return lambda: elsewhere("uv", "sync", "--project", "out")


def by_run(given, pypi):
    script = f"uv pip install -r {for_installer(given)} --target out"
    return lambda: elsewhere("run", "--", "sh", "-c", script)


def by_serve(given, pypi):
    def serve_one_client():
        command = ["wheelhook", "serve", "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as server:
            if not (address := re.search(r"http://\S+", server.stdout.readline())):
                return server.wait(), server.stderr.read()
            options = ["--no-cache", "--target", "out", "-i", address[0]]
            attempt("uv", "pip", "install", "-r", given.file, *options)
            server.terminate()
            if installed("out").get("app", "").endswith("built"):
                write("ran", "")  # a server builds in a root, where the tool can leave no mark
            return 0, server.stderr.read()

    return serve_one_client


def forget_builds():
    """So that a build's tools are needed again. Other cached files stay, to tempt the command."""
    if os.path.exists("ran"):
        os.remove("ran")
        for cache in "cache", "home/.cache":
            shutil.rmtree(cache, ignore_errors=True)


def has_arrived():
    lock = Path("out/pylock.toml")
    return bool(
        os.path.exists("ran")
        or installed("out").get("lib", "").startswith("2.0")
        or list(Path("out").glob("lib-2.0*.whl"))
        or (lock.exists() and 'name = "lib"' in lock.read_text())
    )


def outcome(command, given, pypi, part):
    """The table's letter for what a command does under one part of the policy, or under none."""
    forget_builds()
    shutil.rmtree("out", ignore_errors=True)
    step = globals()[f"by_{command.replace('-', '_')}"](given, pypi)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in part.variables.items():
            patch.setenv(name, value)
        lines = [given.pins if part.words == "hash" else "", part.constraint]
        if any(lines):
            patch.setenv("WHEELHOOK_CONSTRAINT", str(write("limits.txt", "\n".join(lines))))
        status, said = step()
    if has_arrived():
        assert status == 0, said
        return "w" if re.search(f"warning: .*({part.words})", said) else "i"
    assert status == 0 or re.search(part.words, said), said
    return "."


# A server builds in a root, which the quick tests do without.
IN_A_ROOT = dict.fromkeys([("serve", "sdist"), ("serve", "tool")], pytest.mark.rest)
CELLS = [
    pytest.param(
        command, kind, cell, id=f"{command}-{kind}", marks=IN_A_ROOT.get((command, kind), ())
    )
    for command, row in ROWS.items()
    for kind, cell in zip(KINDS, row, strict=True)
    if cell != "/"
]


@pytest.mark.matrix(step=19)
@pytest.mark.usefixtures("indexes")
@pytest.mark.parametrize(("command", "kind", "expected"), CELLS)
def test_the_policy_holds(command, kind, expected, pypi, monkeypatch):
    monkeypatch.setenv("WHEELHOOK_NO_PIWHEELS", "1")
    given = make_input(kind, pypi, monkeypatch)
    is_taken = outcome(command, given, pypi, Part("", {})) != "."
    assert is_taken == (expected != "-")
    if is_taken:
        assert "".join(outcome(command, given, pypi, part) for part in PARTS) == expected


def test_every_command_has_a_row_or_takes_no_file():
    assert set(command_names()) - set(TAKE_NO_FILE.split()) <= ROWS.keys()


def pin(built, name="lib", version="1.0"):
    return f"{name}=={version} --hash=sha256:{built.sha256}\n"


@pytest.mark.usefixtures("indexes")
def test_what_came_in_under_a_hash_may_be_mended_and_rolled_back_to(pypi, python, monkeypatch):
    monkeypatch.setenv("WHEELHOOK_REQUIRE_HASHES", "1")
    for version in "1.0", "2.0":
        pins = write("pins.txt", pin(pypi.wheel("lib", version), version=version))
        prepare("install", "-r", pins, "--python", python)
    (site_of(python) / "lib/__init__.py").unlink()
    prepare("check", "--fix", "--python", python)
    assert installed(site_of(python)) == {"lib": "2.0 pypi"}
    prepare("rollback", "--python", python)
    assert installed(site_of(python)) == {"lib": "1.0 pypi"}


def test_a_plan_that_was_resolved_under_hashes_installs_under_them(make_session, pypi, site):
    session = make_session(require_hashes=True)
    pins = write("pins.txt", pin(pypi.wheel("lib")))
    session.install(session.resolve(Requirements(files=[pins])))
    assert installed(site) == {"lib": "1.0 pypi"}


def test_a_pinned_build_tool_is_used_and_not_named(cli, pypi):
    tool = pypi.wheel("tool", "1.0")
    pypi.wheel("tool", "2.0")
    check = "import tool; assert tool.VERSION == '1.0'"
    source = pypi.sdist("lib", build_requires=["tool"], before=check)
    write("pins.txt", pin(source) + pin(tool, "tool"))
    said = cli("install", "-r", "pins.txt", "--build", "lib", "--target", "out").err
    assert "warning" not in said


def test_lock_refuses_other_bytes_in_place_of_a_pinned_file(cli, pypi):
    write("pins.txt", pin(pypi.wheel("lib")))
    pypi.wheel("lib", files={"lib/added.py": ""})
    assert "is not the file that" in cli("lock", "-r", "pins.txt", status=4).err
    assert not os.path.exists("pylock.toml")


def test_lock_adds_a_native_wheel_beside_a_pin_that_another_index_had(cli, pypi):
    pypi.wheel("lib", tag=MANY_64)
    pypi.sdist("lib")
    write("pins.txt", f"lib==1.0 {OTHER_HASH}")
    assert "added the hash" in cli("lock", "-r", "pins.txt", "--device", PI5).err


@pytest.mark.parametrize(
    ("settings", "version"),
    [
        ('exclude-newer = "2025-01-01"', "1.0"),
        ('[pip]\nexclude-newer = "2025-01-01T00:00:00Z"', "1.0"),
        ('exclude-newer = "2025-01-01"\nexclude-newer-package = { Lib = false }', "2.0"),
        ('exclude-newer-package = { lib = "2025-01-01" }', "1.0"),
        ('exclude-newer = "1 week 12 hours"', "2.0"),
        ('exclude-newer = "PT24H"', "2.0"),
        ("exclude-newer = false", "2.0"),
    ],
)
def test_uvs_dates_are_followed(cli, pypi, settings, version):
    for listed, released in ("1.0", "2024-01-01"), ("2.0", "2025-06-01"):
        pypi.wheel("lib", listed)
        pypi.release("lib", listed, released=f"{released} 00:00:00")
    write("uv.toml", settings)
    cli("install", "lib", "--target", "out")
    assert installed("out") == {"lib": f"{version} pypi"}


def test_a_table_for_an_absent_plugin_is_named_and_a_disabled_plugin_is_missed(cli, pypi):
    pypi.wheel("lib")
    write("wheelhook.toml", 'require-plugin = ["yanked"]\n[plugin.blocklist]\nlib = ["1.0"]\n')
    assert "[plugin.blocklist] is set" in cli("install", "lib", "--target", "out", status=2).err
    cli("install", "lib", "--target", "out", "--disable-plugin", "blocklist")
    said = cli("install", "lib", "--target", "out", "--disable-plugin", "yanked", status=2).err
    assert "yanked is required, but it is disabled" in said
