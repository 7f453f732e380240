"""A policy's rejections, which say nothing about the hardware."""

from dataclasses import replace

import pytest
from support import MANY_64, installed, write

from wheelhook import Cause, NoFitError, Verdict, hookimpl
from wheelhook.testing import build_sdist, build_wheel

FORBIDDEN = Verdict.reject("ours", "it is not on our list", cause=Cause.FORBIDDEN)


class Listed:
    def __init__(self, forbids=lambda file: True):
        self.forbids = forbids

    @hookimpl
    def wheelhook_judge(self, file):
        return FORBIDDEN if self.forbids(file) else None


class Inspected:
    @hookimpl
    def wheelhook_inspect(self):
        return FORBIDDEN


def refusal(session, asked):
    with pytest.raises(NoFitError) as caught:
        session.install(asked)
    said = str(caught.value)
    assert "it is not on our list" in said
    assert "fit" not in said
    assert "armv7l," not in said
    return said


@pytest.mark.parametrize("plugin", [Listed(), Inspected()])
def test_a_forbidden_project_is_not_blamed_on_the_device(make_session, pypi, plugin):
    pypi.wheel("lib")
    pypi.wheel("lib", tag=MANY_64)
    said = refusal(make_session(plugins=[plugin]), "lib")
    assert said.startswith("every usable file of lib is forbidden by policy")


def test_forbidden_source_is_not_offered_for_building(make_session, pypi):
    pypi.sdist("lib")
    assert "--build" not in refusal(make_session(plugins=[Listed()]), "lib")


def test_a_forbidden_wheel_that_leaves_only_source_is_named_as_the_cause(make_session, pypi):
    pypi.wheel("lib")
    pypi.sdist("lib")
    said = refusal(make_session(plugins=[Listed(lambda file: file.is_wheel)]), "lib")
    assert said.startswith("1 package has no wheel that policy allows")


@pytest.mark.parametrize("plugin", [Listed(), Inspected()])
def test_a_named_file_and_an_earlier_plan_are_forbidden_in_the_same_words(
    make_session, pypi, plugin
):
    wheel = pypi.wheel("lib")
    for asked in str(write(wheel.filename, wheel.data).absolute()), make_session().resolve("lib"):
        said = refusal(make_session(plugins=[plugin]), asked)
        assert said.startswith(f"{wheel.filename} is forbidden by policy")


def test_an_allow_list_can_tell_our_own_wheel_from_a_strangers(make_session, pypi, site):
    home = pypi.url.partition("://")[2]
    plugins = [Listed(lambda file: not (file.is_built or file.source == home))]
    pypi.sdist("lib")
    for _ in "built", "from the cache":
        make_session(None, plugins=plugins, build=["lib"]).install("lib", reinstall=["lib"])
        assert installed(site) == {"lib": "1.0 built"}

    session = make_session(None, plugins=plugins)
    for stranger in build_sdist("other", "1.0"), build_wheel("other", "1.0"):
        assert refusal(session, str(write(stranger.filename, stranger.data).absolute()))
    pypi.wheel("other")
    plan = session.resolve("other")
    (package,) = plan.packages
    claim = replace(package, file=replace(package.file, source="a source build"))
    assert refusal(session, replace(plan, packages=[claim]))
