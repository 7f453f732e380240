"""What a program can learn from an error without reading its message."""

import os
import pickle

import pytest
from packaging.version import Version
from support import MANY_64, PI4, write

from wheelhook import Blocker, Cause, NoFitError, Rejection, Verdict, hookimpl

ONE = Version("1.0")


def failure(session, asked, **options):
    with pytest.raises(NoFitError) as caught:
        session.install(asked, **options)
    return caught.value


def rules(error):
    return [(said.name, str(said.version), said.rule, said.cause) for said in error.rejections]


class Inspector:
    def __init__(self, verdict):
        self.verdict = verdict

    @hookimpl
    def wheelhook_inspect(self, wheel):
        return self.verdict if wheel.file.name == "lib" else None


@pytest.fixture(autouse=True)
def app(pypi):
    pypi.wheel("app", requires=["lib"])


def test_a_missing_project_is_a_blocker(make_session):
    error = failure(make_session(), "app")
    assert (error.blockers, error.rejections) == (
        (Blocker("lib", None, ("app",), "no-such-project"),),
        (),
    )


def test_each_version_has_one_rejection_for_each_rule_and_json_says_the_same(
    make_session, pypi, cli, site
):
    pypi.wheel("lib", "2.0", tag=MANY_64)
    pypi.wheel("lib", "2.0", tag="cp311-cp311-win_amd64")
    pypi.wheel("lib", "1.0", requires_python=">=4")
    error = failure(make_session(), "app")
    assert rules(error) == [
        ("lib", "2.0", "platform", Cause.OTHER_PLATFORM),
        ("lib", "1.0", "requires-python", Cause.PYTHON_VERSION),
    ]
    assert pickle.loads(pickle.dumps(error)).to_json() == error.to_json()
    shown = cli("install", "app", "--device", PI4, "--target", site, "--json", status=1).json
    in_words = {"message": None, "ways_out": None}  # which the command line spells in its own way
    assert shown["error"] | in_words == error.to_json() | in_words
    assert shown["error"]["ways_out"][0]["options"] == [["exclude", "lib"]]
    assert shown["error"]["blockers"] == [
        {"name": "lib", "version": None, "required_by": ["app"], "kind": "rejected"}
    ]
    assert shown["error"]["rejections"][0]["cause"] == "other-platform"


def test_every_package_that_needs_a_build_is_named_beside_the_suggested_command(pypi, cli, site):
    pypi.sdist("lib")
    pypi.sdist("other", "2.0")
    error = cli("install", "app", "other", "--target", site, "--json", status=1).json["error"]
    assert error["builds"] == ["lib", "other"]
    assert error["blockers"] == [
        {"name": "lib", "version": "1.0", "required_by": ["app"], "kind": "needs-build"},
        {"name": "other", "version": "2.0", "required_by": [], "kind": "needs-build"},
    ]
    assert [said["cause"] for said in error["rejections"]] == ["needs-build"] * 2


def test_a_conflict_names_all_who_take_part(make_session, pypi):
    for name, version in ("left", "1.0"), ("right", "2.0"):
        pypi.wheel("lib", version)
        pypi.wheel(name, requires=[f"lib=={version}"])
    error = failure(make_session(), ["left", "right"])
    assert error.blockers == (Blocker("lib", None, ("left", "right"), "conflict"),)


def test_a_veto_has_its_rule_and_its_package(make_session, pypi):
    class Vetoes:
        @hookimpl
        def wheelhook_planned(self):
            own = Verdict("ours", "no", Verdict.reject("", "").effect, project="Lib")
            return [own, Verdict.reject("freeze", "not today", cause=Cause.FORBIDDEN)]

    pypi.wheel("lib")
    error = failure(make_session(plugins=[Vetoes()]), "app")
    assert error.blockers == (Blocker("lib", ONE, ("app",)),)
    assert error.rejections == (
        Rejection("lib", ONE, "ours", Cause.UNFIT, "no"),
        Rejection("", None, "freeze", Cause.FORBIDDEN, "not today"),
    )


def test_a_wheel_that_was_built_in_vain_or_planned_earlier_is_rejected(make_session, pypi):
    pypi.sdist("lib")
    plugins = [Inspector(Verdict.reject("ours", "no"))]
    built = failure(make_session(None, plugins=plugins, build=["lib"]), "app")
    pypi.wheel("lib")
    replayed = failure(make_session(plugins=plugins), make_session().resolve("app"))
    for error in built, replayed:
        assert error.blockers == (Blocker("lib", ONE, ("app",)),)
        assert rules(error) == [("lib", "1.0", "ours", Cause.UNFIT)]


@pytest.mark.parametrize("no_deps", [True, False])
def test_a_clash_has_the_rule_that_found_it(make_session, pypi, no_deps):
    pypi.wheel("lib")
    session = make_session(plugins=[Inspector(Verdict.constrain("abi", "it is old", "app<1"))])
    error = failure(session, ["app", "lib"], no_deps=no_deps)
    assert "lib" in [blocker.name for blocker in error.blockers]
    assert rules(error) == [("lib", "1.0", "abi", Cause.UNFIT)]


def test_failed_builds_name_their_packages_and_the_tool_that_is_missing(make_session, pypi):
    pypi.sdist("lib", before="raise SystemExit(1)")
    pypi.sdist("other", build_requires=["tool"])
    error = failure(make_session(None, build=["lib", "other"]), ["app", "other"])
    assert set(error.blockers) == {
        Blocker("lib", ONE, ("app",), "build-failed"),
        Blocker("other", ONE, (), "build-failed"),
        Blocker("tool", None, ("other",), "no-such-project"),
    }


def test_the_apt_packages_that_a_build_lacks_are_named_before_and_after_it(pypi, cli, site):
    pypi.sdist("lib", before="raise SystemExit(1)")
    write("wheelhook.toml", '[recipe.lib]\nbuild-packages = ["libabsent-dev"]')
    if not os.path.exists("/var/lib/dpkg/status"):
        pytest.skip("only Debian has apt packages to lack")
    for flags in [], ["--build", "lib"]:
        error = cli("install", "lib", *flags, "--target", site, "--json", status=1).json["error"]
        assert "libabsent-dev" in error["apt"]
