import errno
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    BIN,
    MANY_64,
    MANY_V7,
    PI4,
    PI5,
    attempt,
    installed,
    make_venv,
    run,
    site_of,
    snapshot,
    write,
)

from wheelhook import InstallError, VerificationError
from wheelhook.testing import build_wheel

SPREAD = {
    "RPi.Tool-1.0.data/scripts/legacy": "#!python -u\nprint('legacy')\n",
    "RPi.Tool-1.0.data/data/share/tool.txt": "data",
    "RPi.Tool-1.0.data/headers/tool.h": "header",
    "rpi_tool/a,b.txt": "comma",
    "rpi_tool/template.py": "{% not python %}",
}


def pip(python, *arguments):
    return run(BIN / "pip", "--python", python, *arguments)


def files_in(folder):
    return {path for path, (_, content) in snapshot(folder).items() if content is not False}


@pytest.mark.parametrize("folder", ["venv", "a venv with spaces"])
@pytest.mark.rest
def test_every_part_of_a_wheel_lands_and_pip_can_remove_it_all(make_session, pypi, folder):
    python = make_venv(folder)
    before = files_in(folder)
    pypi.wheel("RPi.Tool", scripts=["tool"], files=SPREAD, requires=["dep"])
    pypi.wheel("dep")
    make_session(None, python=python, history_limit=0).install("rpi-tool")
    top, site = python.parent.parent, site_of(python)
    assert list(site.glob("rpi_tool/__pycache__/__init__.*.pyc"))
    assert (run(top / "bin/tool"), run(top / "bin/legacy")) == ("RPi.Tool 1.0\n", "legacy\n")
    assert (top / "share/tool.txt").exists() and list(
        top.glob("include/site/python3.*/rpi-tool/tool.h")
    )
    assert [path.parent.name for path in site.glob("*/REQUESTED")] == ["rpi_tool-1.0.dist-info"]
    assert (site / "dep-1.0.dist-info/INSTALLER").read_text() == "wheelhook\n"
    assert "No broken" in pip(python, "check") and "RPi.Tool==1.0" in pip(python, "freeze")
    pip(python, "uninstall", "-y", "rpi.tool", "dep")
    assert files_in(folder) == before


def test_a_data_file_that_lands_in_site_packages_is_recorded_there(make_session, pypi, python):
    before, site = files_in("venv"), site_of(python)
    within = site.relative_to(python.parent.parent)
    pypi.wheel("lib", files={f"lib-1.0.data/data/{within}/lib.pth": "# hook"})
    session = make_session(None, python=python, history_limit=0)
    session.install("lib")
    assert "\nlib.pth,sha256=" in "\n" + (site / "lib-1.0.dist-info/RECORD").read_text()
    assert (site / "lib.pth").read_text() == "# hook"
    session.uninstall("lib")
    assert files_in("venv") == before


def test_what_pip_installed_is_removed_without_a_trace(cli, python):
    before = snapshot("venv")
    pip(
        python,
        "install",
        "--no-index",
        build_wheel("lib", scripts=["tool"], files={"lib/sub/x.py": ""}).save("."),
    )
    run(python, "-O", "-c", "import lib")
    assert "absent is not installed" in cli("uninstall", "LIB", "absent", "--python", python).err
    shutil.rmtree("venv/.wheelhook-history")
    assert snapshot("venv") == before


def test_an_upgrade_leaves_nothing_of_the_old_version(make_session, pypi, site):
    pypi.wheel(
        "lib",
        "1.0",
        scripts=["old"],
        files={"lib/gone/x.py": "", "lib/turns": "file", "lib/was/x": ""},
    )
    make_session().install("lib")
    pypi.wheel("lib", "2.0", files={"lib/turns/x": "", "lib/was": "file"})
    make_session().install("lib", upgrade=True)
    make_session(target="fresh").install("lib")
    assert files_in(site) == files_in("fresh") and not (site / "lib/gone").exists()


def test_another_devices_folder_gets_no_bytecode_and_a_portable_shebang(make_session, pypi, site):
    pypi.wheel("lib", scripts=["tool"])
    make_session("pi-zero:bullseye").install("lib")
    assert (site / "bin/tool").read_text().startswith("#!/usr/bin/env python3\n") and not list(
        site.rglob("*.pyc")
    )


def test_a_folder_reused_for_another_device_is_refilled(make_session, pypi, site):
    pypi.wheel("lib", tag=MANY_V7, marker="32")
    pypi.wheel("lib", tag=MANY_64, marker="64")
    make_session(PI4).install("lib")
    make_session(PI5).install("lib")
    assert installed(site) == {"lib": "1.0 64"}


def test_the_environment_is_the_active_venv_then_dot_venv_and_never_ours(
    cli, pypi, python, monkeypatch
):
    pypi.wheel("lib")
    assert "--venv" in cli("install", "lib", status=2).err
    make_venv(".venv")
    cli("install", "lib")
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    cli("install", "lib", "--no-compile")
    assert installed(".venv") == installed("venv") == {"lib": "1.0 pypi"}
    assert not list(site_of(python).rglob("*.pyc"))


def test_a_venv_that_the_device_does_not_match_is_refused(cli, python):
    assert (
        "--target"
        in cli("install", "lib", "--python", python, "--device", "pi-zero:buster", status=5).err
    )


def test_an_externally_managed_python_is_refused_unless_told(cli, pypi, tmp_path):
    """A real interpreter, given a home of its own so that its marker can be written."""
    stdlib = os.path.dirname(os.__file__)
    home = tmp_path / "system" / os.path.relpath(stdlib, sys.base_prefix)
    home.mkdir(parents=True)
    for name in set(os.listdir(stdlib)) - {"site-packages", "EXTERNALLY-MANAGED"}:
        (home / name).symlink_to(f"{stdlib}/{name}")
    write(home / "EXTERNALLY-MANAGED", "[externally-managed]")
    binary = os.path.realpath(sys.executable)
    python = write("system/bin/python3", open(binary, "rb").read()).absolute()  # noqa: SIM115
    python.chmod(0o755)
    if attempt(python, "-c", "import sys; print(sys.prefix)").stdout.strip() != str(
        tmp_path / "system"
    ):
        pytest.skip("this interpreter can't be moved")
    pypi.wheel("lib")
    assert "externally managed" in cli("install", "lib", "--python", python, status=5).err
    cli("install", "lib", "--python", python, "--break-system-packages")
    assert run(python, "-c", "import lib; print(lib.MARKER)") == "pypi\n"


def test_system_packages_satisfy_requirements_and_are_never_removed(make_session, pypi):
    python = make_venv("venv", "--system-site-packages")
    shared = run(python, "-c", "import site; print(site.getusersitepackages())").strip()
    write(f"{shared}/camera-1.0.egg-info/PKG-INFO", "Name: camera\nVersion: 1.0\n")
    write(f"{shared}/camera-1.0.egg-info/requires.txt", "dep\n\n[gui]\nabsent\n")
    pypi.wheel("camera", "2.0")
    pypi.wheel("dep")
    session, before = make_session(None, python=python), snapshot(shared)
    assert [package.name for package in session.install("camera").packages] == ["dep"]
    assert "belongs to the system" in session.uninstall("camera").warnings[0].message
    assert session.install("camera>=2").removed == {} and snapshot(shared) == before


def test_removal_spares_whatever_is_not_the_packages_own(make_session, pypi, python, tmp_path):
    pypi.wheel("one", files={"shared/__init__.py": ""})
    pypi.wheel("two", files={"shared/__init__.py": ""})
    session, site = make_session(None, python=python), site_of(python)
    session.install(["one", "two"])
    outside = write(tmp_path / "outside/precious", "")
    (site / "door").symlink_to(outside.parent)
    claimed = [
        outside,
        "../../../../outside/precious",
        "door/precious",
        "two/__init__.py",
        "two",
        "../../../pyvenv.cfg",
        "../../../bin/python",
    ]
    with (site / "one-1.0.dist-info/RECORD").open("a") as record:
        record.writelines(f"{path},,\n" for path in claimed)
    assert "outside the environment" in session.uninstall("one").warnings[0].message
    assert outside.exists() and session.check() == ()
    assert run(python, "-c", "import two, shared, sys; print(sys.prefix)").strip().endswith("venv")


@pytest.mark.parametrize(
    "batches", [[["one", "two"]], [["one"], ["two"]]], ids=["together", "in turn"]
)
def test_two_wheels_with_different_bytes_at_one_path_are_both_named(make_session, pypi, batches):
    for name in "one", "two":
        pypi.wheel(name, files={"common.txt": name, "same.py": ""})
    plans = [make_session().install(batch) for batch in batches]
    assert [warning.message for warning in plans[-1].warnings] == [
        "one and two write different bytes to common.txt; two wins"
    ]


def test_a_wheel_cannot_replace_the_venvs_interpreter(make_session, pypi, python):
    pypi.wheel("lib", scripts=["python"])
    with pytest.raises(VerificationError, match="environment's own"):
        make_session(None, python=python).install("lib")


def test_nothing_is_written_through_a_link_that_leaves_the_environment(
    make_session, pypi, site, tmp_path
):
    pypi.wheel("lib")
    site.mkdir()
    (tmp_path / "source").mkdir()
    (site / "lib").symlink_to(tmp_path / "source")
    with pytest.raises(InstallError, match="in the way"):
        make_session().install("lib")
    assert os.listdir("source") == []


def test_free_space_is_checked_first(make_session, pypi, site, monkeypatch):
    pypi.wheel("lib")
    make_session(target="warm").install("lib")
    monkeypatch.setattr(
        os, "statvfs", lambda folder: os.statvfs_result((4096, 4096, 99, 1, 1, 0, 0, 0, 0, 255))
    )
    with pytest.raises(InstallError, match="not enough free space"):
        make_session().install("lib")
    assert not site.exists()


def test_processes_on_one_environment_and_cache_take_turns(indexes, make_session, pypi, python):
    names = [f"app{number}" for number in range(4)]
    pypi.wheel("common", files={f"common/m{number}.py": "" for number in range(50)})
    for name in names:
        pypi.wheel(name, requires=["common"])
    with ThreadPoolExecutor(4) as pool:
        outputs = list(
            pool.map(lambda name: run("wheelhook", "install", name, "--python", python), names)
        )
    assert sum("+ common" in output for output in outputs) == 1
    assert (
        installed("venv").keys() == {*names, "common"}
        and make_session(None, python=python).check() == ()
    )


def test_check_finds_each_fault_and_its_fixes_work(cli, pypi, python):
    import shlex

    pypi.wheel("app", requires=["lib>=1"], files={"app/data": "x", "app/more": "y"})
    pypi.wheel("lib")
    pip(python, "install", "--no-deps", "-i", pypi.simple, "app")
    write(site_of(python) / "app/data", "edited")
    (site_of(python) / "app/more").unlink()
    findings = cli("check", "--python", python, "--json", status=1).json["findings"]
    assert [finding["message"] for finding in findings] == [
        "requires lib>=1, but it is not installed",
        "differs from RECORD: app/data",
        "missing: app/more",
    ]
    for finding in findings:
        cli(*shlex.split(finding["fix"])[1:])
    assert "No problems" in cli("check", "--python", python).out


def test_a_cached_file_that_is_replaced_as_it_is_linked_is_copied(
    make_session, pypi, site, monkeypatch
):
    def lose_the_race(*arguments, **options):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory")

    pypi.wheel("lib")
    monkeypatch.setattr("os.link", lose_the_race)
    make_session().install("lib")
    assert installed(site) == {"lib": "1.0 pypi"}


@pytest.fixture
def many_files(pypi, monkeypatch):
    """Four packages that share their folders, and are staged by as many threads."""
    monkeypatch.setattr("wheelhook.environment.installation.usable_cores", lambda: 4)
    files = {name: {f"space/{n % 40}/{name}{n}.txt": name for n in range(400)} for name in "abcd"}
    for name in files:
        pypi.wheel(name, files=files[name])
    return files


def test_packages_that_are_staged_side_by_side_all_arrive(make_session, many_files, site):
    make_session().install(list(many_files))
    for name, files in many_files.items():
        assert {(site / path).read_text() for path in files} == {name}


@pytest.mark.parametrize("failing", ["/a0.txt", "/d399.txt"])
def test_a_failure_in_any_staging_thread_changes_nothing(
    make_session, many_files, pypi, site, monkeypatch, failing
):
    pypi.wheel("small")
    make_session(link_mode="hardlink").install("small")
    before, link = snapshot(site), os.link

    def faulty_link(source, *arguments, **options):
        if source.endswith(failing):
            raise OSError(errno.EIO, "Input/output error")
        link(source, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(InstallError, match="as it was"):
        patch.setattr(os, "link", faulty_link)
        make_session(link_mode="hardlink").install(list(many_files))
    assert snapshot(site) == before
    make_session(link_mode="hardlink").install(list(many_files))
    assert len(list(site.glob("space/*/*.txt"))) == 1600
