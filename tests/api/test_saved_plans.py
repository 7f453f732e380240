"""Plans that are saved, approved, and applied later."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import DATA, PI4, V7, ZERO, installed, snapshot, write

from wheelhook import (
    InputError,
    InstallError,
    NoFitError,
    Remedy,
    VerificationError,
    hookimpl,
    read_plan,
)
from wheelhook.testing import build_sdist, build_wheel

SAMPLE = DATA / "plan-1"


def saved(plan):
    return read_plan(write("plan.json", json.dumps(plan.to_json())))


def test_a_saved_plan_installs_just_what_installing_at_once_would(
    cli, make_session, pypi, piwheels, site
):
    pypi.wheel("app", requires=["lib"], requires_python=">=3.8")
    pypi.sdist("lib")
    piwheels.wheel("lib", tag=V7, apt=["libgomp1"])
    named = build_wheel("named", "1.0")
    asked = ["app<3", write(named.filename, named.data).absolute(), "--device", PI4, "--no-compile"]
    write("plan.json", cli("install", *asked, "--target", site, "--dry-run", "--json").out)
    assert not site.exists()
    cli("install", *asked, "--target", "at-once")

    pypi.wheel("app", "2.0")
    done = make_session(cache_dir="other").install(read_plan("plan.json"), bytecode=False)
    assert snapshot(site) == snapshot("at-once")
    assert done.to_json() == json.loads(Path("plan.json").read_text())


def test_an_upgrade_and_a_changed_request_can_be_saved(make_session, pypi, site):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    session = make_session()
    session.install("app<3")
    pypi.wheel("app", "2.0", requires=["lib"])
    pypi.wheel("app", "3.0")
    plan = session.upgrade(dry_run=True)
    assert saved(plan) == plan
    session.install(saved(plan))
    session.install(saved(session.install("lib<2", dry_run=True)))
    assert installed(site) == {"app": "2.0 pypi", "lib": "1.0 pypi"}
    assert [package.asked for package in session.list()] == ["app<3", "lib<2"]
    session.install(saved(session.uninstall(["app"], dry_run=True)))
    assert installed(site) == {"lib": "1.0 pypi"}


@pytest.mark.parametrize("cache", ["cache", "another"])
def test_an_sdist_in_a_plan_is_built_where_need_be(make_session, pypi, site, cache):
    pypi.sdist("lib")
    plan = saved(make_session(None, build=["lib"]).install("lib", dry_run=True))
    make_session(None, cache_dir=cache).install(plan)
    assert installed(site) == {"lib": "1.0 built"}


def test_a_planned_build_that_fails_tries_no_other_version(make_session, pypi, tmp_path):
    class TooNew:
        @hookimpl
        def wheelhook_remedy(self):
            return [Remedy.older_version("needs a newer library")]

    pypi.sdist("lib", "1.0", before=f"open({str(tmp_path / 'ran')!r}, 'w')")
    pypi.sdist("lib", "1.1", before=f"open({str(tmp_path / 'library')!r})")
    library = write("library", "")
    plan = saved(make_session(None, build=["lib"]).resolve("lib"))
    library.unlink()
    with pytest.raises(NoFitError, match="needs a newer library"):
        make_session(None, cache_dir="another", build=["lib"], plugins=[TooNew()]).install(plan)
    assert not Path("ran").exists()


def test_a_wheel_that_was_built_from_a_path_must_be_in_the_cache(make_session, site):
    source = build_sdist("own", "1.0")
    plan = saved(make_session(None).resolve(str(write(source.filename, source.data).absolute())))
    with pytest.raises(InstallError, match="not in this cache"):
        make_session(None, cache_dir="another").install(plan)
    make_session(None).install(plan)
    assert installed(site) == {"own": "1.0 built"}


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_stale_plan_and_another_devices_are_refused(make_session, pypi, site, dry_run):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    session = make_session()
    session.install("lib")
    plan = saved(session.resolve("app"))
    with pytest.raises(InputError, match="the plan is for"):
        make_session(ZERO).install(plan, dry_run=dry_run)
    session.uninstall(["lib"])
    with pytest.raises(InstallError, match="no longer installed"):
        session.install(plan, dry_run=dry_run)
    assert installed(site) == {}


def test_other_bytes_than_were_approved_are_refused(make_session, pypi, site):
    pypi.wheel("lib")
    plan = saved(make_session().resolve("lib"))
    pypi.wheel("lib", marker="rebuilt")
    with pytest.raises(VerificationError):
        make_session(cache_dir="another").install(plan)
    assert installed(site) == {}


def test_a_saved_plan_holds_no_password(make_session, pypi):
    def with_login(url):
        return url.replace("://", "://me:secret@")

    pypi.wheel("lib")
    named = pypi.wheel("named")
    session = make_session(index_url=with_login(pypi.simple))
    plan = session.resolve(["lib", with_login(f"{pypi.simple}/named/{named.filename}")])
    # A plugin's source may list a file with its login.
    lib, other = plan.packages
    lib = replace(lib, file=replace(lib.file, url=with_login(lib.file.url)))
    assert "secret" not in json.dumps(replace(plan, packages=[lib, other]).to_json())


def test_a_plan_as_format_1_wrote_it(make_session, site):
    """The sample is never regenerated: every later release must read it."""
    shutil.copytree(SAMPLE, "sample")
    text = (
        Path("sample/plan.json").read_text().replace("/srv/wheels", str(Path("sample").absolute()))
    )
    session = make_session(ZERO)
    session.install(read_plan(write("plan.json", text)))
    assert installed(site) == {"app": "1.0", "lib": "1.0"}
    assert [package.asked for package in session.list() if package.requested] == ["app<2"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format": 1', '"format": 2', "newer wheelhook"),
        ('"replay": {\n    "format": 1', '"replay": {"format": 2', "newer wheelhook"),
        ('"replay"', '"other"', "not a saved plan"),
        ('"packages": [', '"packages": ', r"plan.json:\d+: not JSON"),
        ('"name": "app"', '"name": "harmless"', "is not harmless 1.0"),
        ('"version": "1.0"', '"version": "0.9"', "is not app 0.9"),
        ('"app-1.0-py3', '"app-2.0-py3', "not the files that were planned"),
        ('"sha256"', '"md5"', '"sha256" is missing'),
        ('"url": "file://', '"url": "file://[', "damaged plan"),
        ('"replay"', '"packages": [], "replay"', '"packages" is there twice'),
        ('"removed": []', '"removed": ["lib"]', "can't hold"),
        ('"armv6l"', '"armhf"', '"device"'),
    ],
)
def test_a_file_that_is_not_a_sound_plan_is_refused(old, new, complaint):
    text = (SAMPLE / "plan.json").read_text().replace(old, new, 1)
    with pytest.raises(InputError, match=complaint):
        read_plan(write("plan.json", text))


def test_no_value_of_the_wrong_kind_gives_a_traceback():
    data = json.loads((SAMPLE / "plan.json").read_text())

    def places(parent):
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from places(parent[key])

    refused = 0
    for parent, key in list(places(data)):
        for wrong in None, 7, "?", [[]], {"": {}}, parent[key]:
            parent[key] = wrong
            try:
                read_plan(write("plan.json", json.dumps(data)))
            except InputError:
                refused += 1
    assert refused > 300
