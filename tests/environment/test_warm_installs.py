"""An install from the cache gives what the first one gave."""

import shutil

import pytest
from support import snapshot

from wheelhook import NoFitError, Verdict, hookimpl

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
