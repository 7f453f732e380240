"""What the manual promises to a plugin's author."""

import copy
import json
import pickle

import pytest
from packaging.version import Version
from support import downloads, installed

from wheelhook import (
    Cause,
    Device,
    DistFile,
    NoFitError,
    PluginError,
    Release,
    Source,
    Verdict,
    hookimpl,
)
from wheelhook.testing import build_wheel


def test_a_plugin_that_reads_the_same_page_does_not_poison_the_index(make_session, pypi, site):
    class Counting(Source):
        def releases(self, project):
            sizes.append(
                self.web.read(
                    f"{pypi.simple}/{project}/", lambda page: len(page.body), accept=accept
                )
            )

    class Plugin:
        @hookimpl
        def wheelhook_sources(self, web):
            source = Counting()
            source.web = web
            return source

    def cacheable(request):
        response = pypi.usual_response(request)
        response.headers["Cache-Control"] = "max-age=600"
        return response

    sizes = []
    pypi.intercept = cacheable
    pypi.wheel("lib")
    make_session(cache_dir="other").resolve("lib")
    accept = pypi.requests[0].headers["Accept"]  # so that the plugin asks just as the index does
    make_session(plugins=[Plugin()]).resolve("lib")
    pypi.requests.clear()
    make_session(plugins=[Plugin()]).install("lib")
    assert installed(site) == {"lib": "1.0 pypi"}
    assert sizes[0] == sizes[1] > 0
    assert pypi.requests == []


def test_the_planned_hook_sees_what_was_held_back(make_session, pypi):
    class Plugin:
        @hookimpl
        def wheelhook_planned(self, plan):
            seen.extend(warning.rule for warning in plan.warnings)

    seen = []
    pypi.wheel("lib", "1.0")
    pypi.sdist("lib", "1.1")
    make_session(plugins=[Plugin()]).resolve("lib")
    assert seen == ["held-back"]


def test_a_fetch_plugin_leaves_other_files_their_metadata(make_session, pypi):
    class Plugin:
        @hookimpl
        def wheelhook_fetch(self, file):
            if file.name == "mine":
                fetched.append(file.filename)
                return mine.data
            return None

    fetched = []
    mine = pypi.wheel("mine")
    pypi.wheel("lib", "2.0", requires=["absent"])
    older = pypi.wheel("lib", "1.0")
    make_session(plugins=[Plugin()]).resolve(["lib", "mine"])
    assert downloads(pypi) == [older.filename]
    assert fetched == [mine.filename]
    assert not any("mine-1.0" in request.path for request in pypi.requests)


def test_a_device_may_be_written_with_strings(make_session, pypi):
    class Plugin:
        @hookimpl
        def wheelhook_devices(self):
            return Device("rock", "aarch64", "3.11.2", "glibc", "2.36", "8", "3.4.30")

    pypi.wheel("lib", tag="cp311-cp311-manylinux_2_28_aarch64")
    plan = make_session("rock", plugins=[Plugin()]).resolve("lib")
    assert (plan.device.python, plan.device.arm_level) == (Version("3.11.2"), 8)


@pytest.mark.parametrize("python", ["three", 3.1, None])
def test_a_device_that_cannot_be_read_names_its_plugin(make_session, python):
    class Boards:
        @hookimpl
        def wheelhook_devices(self):
            return Device("rock", "aarch64", python, "glibc", "2.36")

    with pytest.raises(PluginError, match=r"the plugin Boards failed.*python must be a version"):
        make_session("rock", plugins=[Boards()]).resolve("lib")


def test_frozen_values_hold_nothing_mutable_and_still_serialise(make_session):
    session = make_session(disable_plugin=["mine"], plugin={"mine": {"allow": ["a"]}})
    plan = session.resolve(str(build_wheel("lib").save("wheels")))
    record, own = plan.packages[0].direct_url, session.settings.plugin["mine"]
    device = plan.device
    for mapping in (
        plan.unchanged,
        plan.removed,
        record["archive_info"],
        own,
        device.markers,
        device.platforms,
    ):
        with pytest.raises(TypeError):
            mapping["key"] = "value"
    with pytest.raises(TypeError):
        own["allow"].append("b")
    assert Release(Version("1"), [DistFile("a-1.tar.gz", "", apt=["x"])]).files[0].apt == ("x",)
    assert json.loads(json.dumps(own)) == own == {"allow": ["a"]}
    assert pickle.loads(pickle.dumps(plan)) == copy.deepcopy(plan) == plan


def test_any_rule_can_say_that_a_build_is_the_cure(make_session, pypi):
    class Plugin:
        @hookimpl
        def wheelhook_judge(self):
            return Verdict.reject("ask-first", "ask before building", cause=Cause.NEEDS_BUILD)

    pypi.sdist("lib")
    with pytest.raises(NoFitError) as failure:
        make_session(plugins=[Plugin()], disable_plugin=["source-only"]).resolve("lib")
    assert failure.value.builds == ("lib",)


def test_any_source_can_name_its_page_in_a_hashed_lock(make_session, make_index, tmp_path):
    class Store(Source):
        name = "store"

        def releases(self, project):
            url = f"{store.simple}/lib/{wheel.filename}"
            return [Release(Version("1.0"), [DistFile(wheel.filename, url, wheel.sha256)])]

        def links_page(self, project):
            return f"{store.url}/links/{project}"

    class Plugin:
        @hookimpl
        def wheelhook_sources(self):
            return Store()

    store = make_index("store")
    wheel = store.wheel("lib")
    make_session(plugins=[Plugin()]).lock("lib", "hashed.txt")
    assert f"--find-links {store.url}/links/lib\n" in (tmp_path / "hashed.txt").read_text()
