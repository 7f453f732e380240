"""An install from the cache gives what the first one gave."""

import shutil
from pathlib import Path

import pytest
from support import installed, make_venv, snapshot

from wheelhook import Device, NoFitError, Session, Verdict, hookimpl
from wheelhook.testing import build_wheel

NAMES = [f"lib{number}" for number in range(12)]


@pytest.fixture
def cold(make_session, pypi, site):
    """What a cold install gives. It leaves the cache warm and no site."""
    for name in NAMES:
        files = {f"space/{name}/é\u00a0x.py": "", f"{name}-1.0.data/data/share/{name}": name}
        pypi.wheel(name, files=files | {"space/shared.txt": name}, scripts=[f"run-{name}"])
    make_session().install(NAMES)
    files = snapshot(site)
    shutil.rmtree(site)
    return files


@pytest.mark.parametrize(("link_mode", "links"), [("clone", 1), ("hardlink", 2)])
def test_the_same_files_come_from_the_cache(cold, make_session, site, link_mode, links):
    make_session(link_mode=link_mode).install(NAMES)
    assert snapshot(site) == cold
    assert (site / "share/lib3").stat().st_nlink == links


@pytest.mark.usefixtures("cold")
def test_a_plan_that_is_refused_leaves_no_files_and_keeps_no_dry_run_waiting(make_session, site):
    seen = []

    class Refuser:
        @hookimpl
        def wheelhook_planned(self):
            seen.append(len(make_session().resolve("lib0").packages))
            return [Verdict.reject("policy", "not today")]

    site.mkdir()
    with pytest.raises(NoFitError, match="not today"):
        make_session(plugins=[Refuser()]).install(NAMES)
    assert seen == [1]
    assert not list(site.iterdir())


def test_on_a_board_the_first_install_takes_its_files_out_of_the_cache(pypi, indexes, monkeypatch):
    monkeypatch.setattr(Device, "is_arm", True)
    pypi.wheel("lib")
    trees = []
    for name in "first", "second", "third":
        Session(python=make_venv(name), no_piwheels=True).install("lib")
        files = [path for path in Path(name).rglob("lib/*/*/lib/**/*") if path.is_file()]
        assert [path.stat().st_nlink for path in files] == [1, 1]  # its source and its bytecode
        trees.append(len(list(Path("cache").glob("*/files/*/tree"))))
    assert trees == [0, 1, 1]
    assert sum(request.path.endswith(".whl") for request in pypi.requests) == 1


@pytest.mark.parametrize(("mode", "links"), [(0o644, 2), (0o666, 1)])
def test_a_local_wheel_is_linked_only_if_nobody_else_can_change_it(make_session, site, mode, links):
    path = build_wheel("lib", marker="first").save("wheels")
    path.chmod(mode)
    make_session(find_links="wheels").install("lib")
    assert path.stat().st_nlink == links
    path.write_bytes(build_wheel("lib", marker="second").data)
    make_session(find_links="wheels").install("lib", reinstall="lib")
    assert installed(site) == {"lib": "1.0 second"}


def test_check_reads_a_package_again_once_a_file_has_changed(make_session, pypi, site):
    pypi.wheel("lib", files={"lib/__init__.py": "import os"})
    make_session().install("lib")
    assert make_session().check() == ()
    (site / "lib/__init__.py").write_text("import absent")
    assert {finding.rule for finding in make_session().check()} == {"record", "import"}
    (site / "lib/__init__.py").write_text("import os")
    assert make_session().check() == ()
