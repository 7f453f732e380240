"""Proof of a failure stops a command before anything changes. Suspicion doesn't."""

import json
import os
import shutil
import sys
from pathlib import Path

import pexpect
import pytest
from support import PI4, attempt, installed, run, snapshot, write

from wheelhook import Cause, NoFitError, Session, Verdict, hookimpl, read_plan
from wheelhook.testing import build_sdist

HERE = f"cp37-abi3-linux_{os.uname().machine}"


@pytest.fixture
def here(python):
    return "--python", python


def stops(cli, *command, says):
    before = snapshot("venv")
    told = cli(*command, status=1).err
    assert says in told and "--allow-broken" in told and told.count(says) == 1
    assert snapshot("venv") == before


def importing(pypi, name, module, version="1.0", **options):
    pypi.wheel(name, version, files={f"{name}/__init__.py": f"import {module}"}, **options)


def test_a_requested_package_that_cannot_be_imported_stops_every_verb(cli, pypi, here):
    pypi.wheel("app", "1.0")
    cli("install", "app", *here)
    importing(pypi, "app", "absent", "2.0")
    cli("lock", "app", "--refresh")
    for verb in "upgrade", "install -U app", "install -U app --dry-run", "sync":
        stops(cli, *verb.split(), *here, says="imports absent")
    assert "imports absent" in cli("upgrade", "--allow-broken", *here).err
    stops(cli, "install", "app", *here, says="imports absent")


def test_a_dependency_counts_only_if_it_is_certainly_imported(cli, pypi, here):
    importing(pypi, "lib", "absent")
    importing(pypi, "eager", "lib", requires=["lib"])
    pypi.wheel("lazy", requires=["lib"])
    stops(cli, "install", "eager", *here, says="lib: imports absent")
    assert "warning: lib: imports absent" in cli("install", "lazy", *here).err


def test_a_folder_may_be_used_with_any_python_so_it_only_warns(cli, pypi):
    importing(pypi, "app", "absent")
    assert "warning: app: imports absent" in cli("install", "app", "--target", "out").err


def test_a_tools_main_command_counts_and_a_side_command_gets_no_warning(cli, pypi):
    def publish(version, broken):
        points = "[console_scripts]\napp = app.first:main\napp-hub = app.second:main\n"
        files = {f"app/{name}.py": "def main(): pass" for name in ("first", "second")}
        files |= {
            f"app/{broken}.py": "import hub",
            f"app-{version}.dist-info/entry_points.txt": points,
        }
        pypi.wheel("app", version, files=files)

    publish("1.0", broken="second")
    assert "hub" not in cli("tool", "install", "app").err
    publish("2.0", broken="first")
    assert "imports hub" in cli("tool", "upgrade", "app", "--refresh", status=1).err
    run("home/.local/bin/app")


def test_a_failing_import_fails_check(cli, pypi, here):
    importing(pypi, "app", "lib\nlib.gone", requires=["lib"]), pypi.wheel("lib")
    cli("install", "app", *here)
    cli("check", *here)
    (finding,) = cli("check", "--try", "--json", *here, status=1).json["findings"]
    assert (finding["package"], finding["rule"]) == ("app", "try")


@pytest.fixture
def needy(pypi):
    """Wheels with a module that links to a library which this machine lacks."""
    write("lib.c", "int play(void) { return 1; }")
    write("ext.c", "int play(void); int probe(void) { return play(); }")
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libportmidi.so.0", "-o", "libportmidi.so", "lib.c")
    run("cc", "-shared", "-fPIC", "-o", "ext.so", "ext.c", "-L.", "-lportmidi")
    for name, code in ("eager", "from . import _ext"), ("lazy", ""):
        files = {f"{name}/_ext.abi3.so": Path("ext.so").read_bytes(), f"{name}/__init__.py": code}
        pypi.wheel(name, tag=HERE, files=files)


def test_a_library_that_an_import_must_load_has_to_be_on_this_machine(cli, needy, here, python):
    stops(cli, "install", "eager", *here, says="needs libportmidi.so.0")
    assert "warning: lazy: needs libportmidi" in cli("install", "lazy", *here).err
    asked = []
    plan = Session(python=python, install_apt=asked.append).install("eager")
    assert asked == [("libportmidi0",)] and plan.warnings == ()


def test_a_terminal_offers_to_install_it(indexes, needy, python):
    child = pexpect.spawn(
        sys.executable, ["-m", "wheelhook", "install", "eager", "-p", str(python)]
    )
    child.expect("install libportmidi0")
    assert b"error" not in child.before
    child.sendline("n")
    child.expect(pexpect.EOF)
    assert child.wait() == 1 and installed("venv") == {}


def test_breaking_an_installed_package_stops_every_verb(cli, pypi, here):
    pypi.wheel("client", requires=["lib<2"]), pypi.wheel("newcomer", requires=["lib>=2"])
    pypi.wheel("lib", "1.0"), pypi.wheel("lib", "2.0")
    cli("install", "client", *here)
    cli("lock", "newcomer")
    for verb in "install newcomer", "install lib==2.0", "upgrade lib>=2", "install -r pylock.toml":
        stops(cli, *verb.split(), *here, says="client: requires lib<2")
    cli("install", "newcomer", "--allow-broken", *here)
    assert installed("venv")["lib"] == "2.0 pypi"


def test_a_sync_must_meet_every_requirement(cli, pypi, here):
    pypi.wheel("app", requires=["lib>=2", 'other; os_name == "nt"'])
    pypi.wheel("lib", "1.0"), pypi.wheel("lib", "2.0")
    stops(cli, "sync", write("pins.txt", "app==1.0"), *here, says="the lock has none")
    stops(cli, "sync", write("pins.txt", "app==1.0\nlib==1.0"), *here, says="the lock has 1.0")
    cli("sync", write("pins.txt", "app==1.0\nlib==2.0"), *here)


def test_two_packages_cannot_have_different_code_in_one_module(cli, pypi, here):
    for name in "eye", "ear":
        pypi.wheel(name, files={"sense.py": f"{name} = 1"})
    stops(cli, "install", "eye", "ear", *here, says="other code in sense.py")
    assert "sense.py" in cli("lock", "eye", "ear", status=1).err
    cli("install", "eye", *here)
    stops(cli, "install", "ear", *here, says="other code in sense.py")
    cli("install", "ear", "--replace", "eye=ear", *here)
    assert installed("venv").keys() == {"ear"}


@pytest.mark.parametrize(
    ("path", "first", "second"),
    [
        ("tests/__init__.py", "a = 1", "b = 1"),
        ("README.md", "a", "b"),
        ("launch.py", "if __name__ == '__main__': a()", "from __future__ import annotations"),
        ("launch.py", "__version__ = '1.0.0'", ""),
        ("sense.py", "a = 1", "a = 1  # the same"),
        ("space/__init__.py", "", "import pkgutil\n__path__ = pkgutil.extend_path(__path__, '')"),
    ],
)
def test_a_stray_file_or_the_same_code_is_no_clash(cli, pypi, here, path, first, second):
    pypi.wheel("eye", files={path: first}), pypi.wheel("ear", files={path: second})
    cli("install", "eye", "ear", *here)
    assert installed("venv").keys() == {"eye", "ear"}


@pytest.mark.parametrize(
    ("batches", "member"),
    [
        (["opencv-python-headless"], "opencv-python-headless 2.0"),
        (["pipe opencv-python"], "opencv-contrib-python 2.0"),
        (["pipe opencv-python<2"], "opencv-contrib-python 1.0"),
        (["opencv-python", "pipe"], "opencv-contrib-python 2.0"),
        (["opencv-python", "opencv-python-headless"], "opencv-python 2.0"),
        (
            ["opencv-python-headless opencv-contrib-python-headless"],
            "opencv-contrib-python-headless 2.0",
        ),
        (["opencv-python opencv-contrib-python-headless"], "opencv-contrib-python 2.0"),
    ],
)
def test_opencv_resolves_to_the_one_build_that_does_for_all(make_session, pypi, batches, member):
    for name in "python", "python-headless", "contrib-python", "contrib-python-headless":
        for version in "1.0", "2.0":
            pypi.wheel(f"opencv-{name}", version, files={"cv2.py": f"BUILD = {name!r}"})
    pypi.wheel("pipe", requires=["opencv-contrib-python"])
    session = make_session()
    for batch in batches:
        notes = [note.message for note in session.install(batch.split()).warnings]
        assert all(
            note.split()[-1] in " ".join(batches).replace("<2", "").split() for note in notes
        )
    assert [f"{one.name} {one.version}" for one in session.list() if one.name != "pipe"] == [member]
    assert session.check() == ()


def test_a_saved_plan_is_refused_once_its_starting_point_has_changed(make_session, pypi, site):
    for version in "1.0", "2.0", "3.0":
        pypi.wheel("lib", version)
    session = make_session()
    session.install("lib==1.0")
    plan = read_plan(write("plan.json", json.dumps(session.resolve("lib==2.0").to_json())))
    session.install(plan), session.install(plan)
    session.install("lib==3.0")
    with pytest.raises(NoFitError, match=r"made for 1\.0, but 3\.0 is installed"):
        session.install(plan)
    assert installed(site) == {"lib": "3.0 pypi"}


@pytest.mark.parametrize("hook", ["judge", "inspect"])
def test_a_rollback_obeys_the_plugins(indexes, pypi, python, hook):
    class Forbidding:
        @hookimpl(specname="wheelhook_judge")
        def wheelhook_by_name(self, file):
            if hook == "judge" and file.name == "bad":
                return Verdict.reject("policy", "not allowed", cause=Cause.FORBIDDEN)
            return None

        @hookimpl
        def wheelhook_inspect(self, wheel):
            if hook == "inspect" and wheel.head("bad/notes.txt", 9) == b"forbidden":
                return Verdict.reject("policy", "not allowed", cause=Cause.FORBIDDEN)
            return None

    pypi.wheel("bad", files={"bad/notes.txt": "forbidden"})
    Session(python=python).install("bad"), Session(python=python).uninstall("bad")
    with pytest.raises(NoFitError, match="forbidden by policy"):
        Session(python=python, plugins=[Forbidding()], allow_broken=True).rollback()
    assert installed("venv") == {}


@pytest.mark.parametrize(
    "again",
    [
        "lock lib",
        "lock lib -o pins.txt",
        "bundle -r pins.txt -o bundle",
        "lock -r pins.txt -o pylock.new.toml",
    ],
)
def test_a_replaced_sdist_is_refused_before_its_code_runs(cli, pypi, tmp_path, again):
    pypi.sdist("lib")
    cli("lock", "lib", "--build", "lib"), cli("lock", "lib", "--build", "lib", "-o", "pins.txt")
    pypi.add(build_sdist("lib", before=f"open({str(tmp_path / 'ran')!r}, 'w')"))
    cli(*again.split(), "--build", "lib", "--refresh", status=4)
    assert not Path("ran").exists()


def test_a_bundle_holds_an_editable_projects_code(cli, here):
    shutil.unpack_archive(build_sdist("app").save("source"), "source")
    cli("bundle", "-e", "source/app-1.0", "-o", "bundle", "--device", PI4)
    shutil.rmtree("source")
    cli("sync", "bundle", "--target", "out", "--device", PI4)
    assert installed("out") == {"app": "1.0 built"}


@pytest.mark.rest
@pytest.mark.parametrize("installer", ["pip", "uv pip"])
def test_behind_pip_or_uv_the_command_fails_afterwards(indexes, pypi, python, installer):
    importing(pypi, "app", "absent")
    variables = {"VIRTUAL_ENV": python.parent.parent, "PIP_PYTHON": python}
    done = attempt("wheelhook", *installer.split(), "install", "app", **variables)
    assert done.returncode == 1 and "app: imports absent" in done.stderr
