"""Every verb sees the same requirements between installed packages, extras included."""

import shutil

import pytest
from support import installed, write

from wheelhook import NoFitError

MORE = ["Provides-Extra: more"]


@pytest.fixture
def session(make_session, pypi):
    pypi.wheel("app", "1.0", requires=['lib<2; extra == "more"'], headers=MORE)
    pypi.wheel("top", requires=["app[more]"])
    pypi.wheel("lib", "1.0"), pypi.wheel("lib", "2.0")
    return make_session(refresh=True)


@pytest.mark.parametrize("asked", ["app[more]", "top"])
def test_an_upgrade_spares_an_extra_that_is_in_use(session, site, asked):
    session.install(asked)
    plan = session.upgrade("lib")
    assert installed(site)["lib"] == "1.0 pypi"
    assert "lib 1.0 was chosen, not 2.0: app 1.0 requires lib<2" in str(plan.warnings)


def test_an_extra_that_nobody_asked_for_holds_nothing_back(session, site):
    session.install(["app", "lib==1.0"])
    session.upgrade("lib")
    assert installed(site)["lib"] == "2.0 pypi"
    assert session.check() == ()


@pytest.mark.parametrize("asked", ["app[more]", "top"])
def test_every_verb_knows_what_an_extra_requires(session, site, asked):
    session.install(asked)
    assert session.why("lib").package.required_by == ("app",)
    assert session.uninstall([], unneeded=True).removed == {}
    with pytest.raises(NoFitError, match="app: requires lib<2"):
        session.resolve("lib==2.0")
    assert "app still requires lib<2" in str(session.uninstall("lib").warnings)
    assert [(found.package, found.rule) for found in session.check()] == [("app", "requirement")]
    assert session.fix().remaining == ()
    assert installed(site)["lib"] == "1.0 pypi"


@pytest.mark.parametrize("asked", ["app[more]", "top"])
def test_a_new_version_brings_what_its_extra_in_use_requires(session, pypi, site, asked):
    session.install(asked)
    pypi.wheel("app", "2.0", requires=['new; extra == "more"'], headers=MORE)
    pypi.wheel("new")
    session.install("app", upgrade=True)
    assert (installed(site)["app"], installed(site)["new"]) == ("2.0 pypi", "1.0 pypi")


def test_an_extra_that_can_no_longer_be_had_is_named(session, pypi):
    session.install("app[more]")
    pypi.wheel("app", "2.0", requires=['gone; extra == "more"'], headers=MORE)
    assert "app[more] is in use" in str(session.resolve("app==2.0").warnings)


def test_a_changed_recipe_applies_to_what_is_installed(cli, pypi, site):
    pypi.wheel("lib"), pypi.wheel("bus")
    command = "install", "lib", "--device", "pi4:bookworm-32", "--target", site, "--json"
    cli(*command), cli(*command)
    write("wheelhook.toml", '[recipe.lib]\nrequirements = ["bus"]\nrun-packages = ["i2c-tools"]')
    assert cli(*command).json["apt"] == ["i2c-tools"]
    assert installed(site).keys() == {"lib", "bus"}
    assert cli(*command).json["apt"] == ["i2c-tools"]
    shutil.rmtree(site / "bus-1.0.dist-info"), shutil.rmtree(site / "bus")
    assert "bus" in cli("check", *command[2:], status=1).json["findings"][0]["fix"]


def test_a_cycle_that_only_an_abandoned_version_required_is_left_out(make_session, pypi, site):
    pypi.wheel("app", "2.0", requires=["hen"]), pypi.wheel("app", "1.0")
    pypi.wheel("hen", requires=["egg"]), pypi.wheel("egg", requires=["hen"])
    pypi.wheel("top", requires=["zed"]), pypi.wheel("zed", requires=["app<2"])
    make_session().install(["app", "top"])
    assert installed(site).keys() == {"app", "top", "zed"}
