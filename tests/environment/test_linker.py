"""A second process links a large warm install's files early, and changes no result."""

import os
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import snapshot

from wheelhook import Verdict, VerificationError, hookimpl
from wheelhook.environment.changes import with_parents
from wheelhook.environment.journal import LINKS
from wheelhook.environment.linker import Linker
from wheelhook.environment.placement import NewFile
from wheelhook.model.errors import VetoError

NAMES = [f"lib{number}" for number in range(12)]


@pytest.fixture
def expected(make_session, pypi, site, monkeypatch):
    """What a cold install gives, which has no linker. It leaves the cache warm and no site."""
    monkeypatch.setattr("wheelhook.planner.pipeline.usable_cores", lambda: 2)
    for name in NAMES:
        files = {f"space/{name}/é\u00a0x.py": "", f"{name}-1.0.data/data/share/{name}": name}
        pypi.wheel(name, files=files | {"space/shared.txt": name}, scripts=[f"run-{name}"])
    make_session().install(NAMES)
    cold = snapshot(site)
    shutil.rmtree(site)
    return cold


def test_the_files_are_linked_elsewhere_and_are_the_same(expected, make_session, site, monkeypatch):
    linked_here, link = [], os.link

    def logged_link(source, target, **options):
        linked_here.append(os.path.basename(target))
        link(source, target, **options)

    monkeypatch.setattr(os, "link", logged_link)
    make_session().install(NAMES)
    assert snapshot(site) == expected
    assert set(linked_here) <= {"shared.txt"}  # if the linker was given the loser's
    assert (site / "share/lib3").stat().st_nlink == 2


@pytest.mark.parametrize("python", ["/bin/true", "/bin/false", "/no/such/python"])
def test_a_linker_that_does_nothing_changes_no_result(
    expected, make_session, site, monkeypatch, python
):
    monkeypatch.setattr(
        "wheelhook.environment.linker.sys",
        SimpleNamespace(executable=python, flags=SimpleNamespace(utf8_mode=0)),
    )
    make_session().install(NAMES)
    assert snapshot(site) == expected


@pytest.mark.usefixtures("expected")
def test_a_plan_that_is_refused_leaves_no_links_and_keeps_no_dry_run_waiting(make_session, site):
    seen = []

    class Refuser:
        @hookimpl
        def wheelhook_planned(self):
            dry_run = make_session().resolve("lib0")
            seen.append(((site / LINKS).is_dir(), len(dry_run.packages)))
            return [Verdict.reject("policy", "not today")]

    site.mkdir()
    with pytest.raises(VetoError):
        make_session(plugins=[Refuser()]).install(NAMES)
    assert seen == [(True, 1)]
    assert not list(site.iterdir())


def test_what_a_killed_linker_left_is_never_installed(expected, make_session, site):
    (site / LINKS / "lib0").mkdir(parents=True)
    (site / LINKS / "lib0/stale.py").touch()
    make_session().install(NAMES)
    assert snapshot(site) == expected


def test_no_wheel_may_write_to_the_linkers_folder(make_session, pypi):
    pypi.wheel("lib", files={f"{LINKS}/x": ""})
    with pytest.raises(VerificationError, match="the environment's own"):
        make_session().install("lib")


@pytest.mark.parametrize("seed", range(12))
def test_only_what_the_final_plan_wants_is_handed_over(tmp_path, seed):
    chance = random.Random(seed)

    def some_files(owner):
        source = tmp_path / owner
        source.write_text(owner)
        folders = ("/".join(chance.choices("ab", k=chance.randint(1, 3))) for _ in range(6))
        file = NewFile(owner, str(source), "", 1, may_link=True)
        return {f"{folder}/{chance.choice('xy')}": file for folder in folders}

    dropped, kept, late = map(some_files, ["dropped", "kept", "late"])
    linker, staging = Linker(str(tmp_path)), tmp_path / "new"
    linker.add(dropped)
    linker.add(kept)
    files = kept | late
    folders = with_parents(map(os.path.dirname, files))
    staging.mkdir()
    ready = linker.move_to(str(staging), SimpleNamespace(files=files, folders=sorted(folders)))
    linker.close()
    assert ready == {str(path.relative_to(staging)) for path in staging.rglob("*")}
    assert ready - folders == kept.keys() - dropped.keys() - late.keys()
    assert all(Path(staging, path).read_text() == "kept" for path in ready - folders)
    assert not (tmp_path / LINKS).exists()
