"""An older wheel may stand in for source code, within a limit."""

import os
import pty
import shlex
import subprocess
from datetime import date, timedelta

import pytest
from support import MANY_64, PI4, PI5, V7, downloads, installed, write

from wheelhook import InputError, NoFitError, Recipe, hookimpl
from wheelhook.testing import build_wheel


def wheel(index, name, version, day, tag="py3-none-any", **contents):
    index.wheel(name, version, tag, **contents)
    index.release(name, version, released=f"{day} 00:00:00")


def source(index, name, version, day="2025-06-01", **contents):
    index.sdist(name, version, **contents)
    index.release(name, version, released=f"{day} 00:00:00")


@pytest.fixture
def pins(pypi):
    wheel(pypi, "pins", "0.0.0.2", "2020-11-13")
    source(pypi, "pins", "0.2.2", "2024-03-29")


@pytest.fixture
def display(pypi):
    wheel(pypi, "display", "1.0", "2020-03-01")
    wheel(pypi, "display", "2.6", "2025-09-01", requires=["bus"])
    source(pypi, "bus", "3.8")


def stop(session, *requirements, **options):
    with pytest.raises(NoFitError) as failure:
        session.resolve(requirements, **options)
    return failure.value


@pytest.mark.parametrize(
    ("older", "day", "newer", "is_stale"),
    [
        ("0.0.0.2", "2020-01-01", "0.2.2", True),
        ("0.1.9", "2020-01-01", "0.2", True),
        ("0.2", "2020-01-01", "2.0", True),
        ("1.9", "2024-05-31", "2.0", True),
        ("1.9", "2024-06-01", "2.0", False),
        ("1.2", "2015-01-01", "1.3", False),
        ("0.2.0", "2015-01-01", "0.2.9", False),
        ("0.0.1", "2015-01-01", "0.0.2", True),
        ("0.0.1", "2015-01-01", "0.1", True),
        ("0.1", "2015-01-01", "1", True),
        ("0.0.1", "2015-01-01", "0.0.1.9.9", False),
        ("3", "2015-01-01", "3.0.0.1", False),
    ],
)
def test_stale_means_a_year_older_and_an_earlier_series(
    make_session, pypi, older, day, newer, is_stale
):
    wheel(pypi, "lib", older, day)
    source(pypi, "lib", newer, "2025-06-01")
    if is_stale:
        assert stop(make_session(), "lib").builds == ("lib",)
    else:
        plan = make_session().resolve("lib")
        assert str(plan.packages[0].version) == older
        assert f"not {newer}" in plan.warnings[0].message


@pytest.mark.parametrize(
    ("days", "words"), [(20, "20 days"), (400, "13 months"), (1200, "3 years")]
)
def test_ages_are_put_in_round_words(make_session, pypi, days, words):
    wheel(pypi, "lib", "1.0", date(2025, 6, 1) - timedelta(days))
    source(pypi, "lib", "2.0", "2025-06-01")
    assert f"{words} older" in str(stop(make_session(max_fallback="7 days"), "lib"))


@pytest.mark.usefixtures("pins")
@pytest.mark.parametrize("step", ["install", "lock", "bundle"])
def test_a_placeholder_is_not_taken_by_any_command(cli, step):
    place = ["--target", "site"] if step == "install" else ["-o", "pylock.toml"]
    said = cli(step, "pins", *place, status=1).err
    assert "pins 0.2.2   the newest wheel, 0.0.0.2, is 3 years older" in said
    assert f"  wheelhook {step} --build pins pins {' '.join(place)}\n" in said


@pytest.mark.usefixtures("pins")
@pytest.mark.parametrize(
    ("asked", "settings"),
    [
        ("pins==0.0.0.2", {}),
        ("pins<0.1", {}),
        ("pins", {"max_fallback": "any"}),
        ("pins", {"max_fallback": "4 years"}),
    ],
)
def test_an_old_version_can_still_be_had(make_session, asked, settings):
    assert str(make_session(**settings).resolve(asked).packages[0].version) == "0.0.0.2"


@pytest.mark.usefixtures("pins")
def test_what_is_installed_or_locked_never_stops(make_session, site):
    lenient, usual = make_session(max_fallback="any"), make_session()
    lenient.install("pins")
    lenient.lock("pins")
    assert not usual.lock("pins").changed
    assert usual.sync("pylock.toml").packages == ()
    assert "not 0.2.2" in usual.install("pins", upgrade=True).warnings[0].message
    assert installed(site) == {"pins": "0.0.0.2 pypi"}


def test_unknown_dates_and_source_that_pip_would_not_take_never_stop(make_session, pypi):
    build_wheel("undated", "0.1").save("wheels")
    source(pypi, "undated", "5.0")
    wheel(pypi, "withdrawn", "1.0", "2015-01-01")
    source(pypi, "withdrawn", "2.0")
    pypi.release("withdrawn", "2.0", yanked=True)
    wheel(pypi, "binary", "1.0", "2015-01-01")
    wheel(pypi, "binary", "2.0", "2025-01-01", MANY_64)
    plan = make_session(find_links=["wheels"]).resolve(["undated", "withdrawn", "binary"])
    assert [str(package.version) for package in plan.packages] == ["1.0", "0.1", "1.0"]


@pytest.mark.usefixtures("display")
def test_a_stale_release_is_not_taken_to_avoid_a_dependency(make_session):
    failure = stop(make_session(), "display")
    assert "bus 3.8   required by display 2.6" in str(failure)
    assert str(make_session().resolve("display<2").packages[0].version) == "1.0"


class TestWithinASeries:
    @pytest.fixture(autouse=True)
    def app(self, pypi):
        wheel(pypi, "app", "2.1", "2021-07-01")
        wheel(pypi, "app", "2.7", "2025-09-01", requires=["bus"])
        source(pypi, "bus", "0.4")

    def test_a_named_package_does_not_go_far_back_for_a_dependency(self, make_session, site):
        assert stop(make_session(), "app").builds == ("bus",)
        make_session(build=["bus"], build_here=True).install("app")
        assert installed(site) == {"app": "2.7 pypi", "bus": "0.4 built"}

    def test_it_may_go_back_a_little(self, make_session, pypi):
        wheel(pypi, "app", "2.6", "2025-01-01")
        assert str(make_session().resolve("app").packages[0].version) == "2.6"

    @pytest.mark.parametrize("asked", [["suite"], ["app<2.7"], ["app", "legacy"]], ids=str)
    def test_a_dependency_or_a_bound_may_go_far_back(self, make_session, pypi, asked):
        pypi.wheel("suite", requires=["app"])
        pypi.wheel("legacy", requires=["app<2.5"])
        assert str(make_session().resolve(asked).packages[0].version) == "2.1"

    def test_what_is_installed_or_locked_stays(self, make_session, site):
        lenient, usual = make_session(max_fallback="any"), make_session()
        lenient.install("app")
        lenient.lock("app")
        assert not usual.lock("app").changed
        usual.install("app", upgrade=True)
        assert installed(site) == {"app": "2.1 pypi"}

    @pytest.mark.parametrize("installer", [["pip"], ["uv", "pip"]], ids=" ".join)
    @pytest.mark.rest
    def test_pip_and_uv_agree(self, pypi, indexes, site, installer):
        pypi.wheel("suite", requires=["app"])
        command = ["wheelhook", *installer, "install", "--target", site]
        stopped = subprocess.run([*command, "app"], capture_output=True, text=True)
        assert stopped.returncode
        assert "WHEELHOOK_BUILD=bus" in stopped.stderr
        subprocess.run([*command, "suite"], check=True)
        assert installed(site)["app"] == "2.1 pypi"


def test_a_recent_fallback_may_pin_an_old_dependency(make_session, pypi):
    wheel(pypi, "app", "2.0", "2025-06-01", requires=["bus", "lib"])
    wheel(pypi, "app", "1.9", "2025-05-01", requires=["lib<2"])
    source(pypi, "bus", "1.0")
    wheel(pypi, "lib", "1.0", "2015-01-01")
    wheel(pypi, "lib", "3.0", "2025-01-01")
    assert [str(one.version) for one in make_session().resolve("app").packages] == ["1.9", "1.0"]


@pytest.mark.usefixtures("pins")
def test_a_fallbacks_own_dependency_may_not_be_stale_either(make_session, pypi):
    source(pypi, "app", "2.0")
    wheel(pypi, "app", "1.9", "2025-05-01", requires=["pins"])
    assert stop(make_session(), "app").builds == ("pins",)


def test_every_blocker_is_named_at_once_and_the_command_is_the_last_needed(
    cli, pypi, site, tmp_path
):
    ran = tmp_path / "ran"
    pypi.wheel("app", requires=["alpha", "lib", "lagging"])
    source(pypi, "alpha", "1.0", requires=["beta"], before=f"open({str(ran)!r}, 'w')")
    source(pypi, "beta", "1.0")
    source(pypi, "lib", "1.0", requires=["gamma"])
    pypi.wheel("lib", tag="cp311-cp311-manylinux_2_17_ppc64le", requires=["gamma"])
    source(pypi, "gamma", "1.0")
    wheel(pypi, "lagging", "1.0", "2025-05-01")
    source(pypi, "lagging", "1.1")

    said = cli("install", "app", "--target", "site", status=1).err
    assert said.startswith("error: 4 packages have no wheel")
    assert "beta 1.0    required by alpha 1.0" in said
    assert not ran.exists()
    assert downloads(pypi) in ([], ["app-1.0-py3-none-any.whl"])
    (command,) = [line for line in said.splitlines() if line.startswith("  wheelhook ")]
    cli(*shlex.split(command)[1:])
    built = dict.fromkeys(["alpha", "beta", "gamma", "lib"], "1.0 built")
    assert installed(site) == {"app": "1.0 pypi", "lagging": "1.0 pypi", **built}


def test_a_long_search_ends_by_naming_the_blocker(make_session, pypi, set_limit):
    set_limit("RESOLVER_ROUNDS", 20)
    for minor in range(40):
        pypi.wheel("home", f"1.{minor}", requires=["radio"])
    source(pypi, "radio", "1.0")
    assert stop(make_session(), "home").builds == ("radio",)


def test_a_wrong_estimate_does_not_hide_a_wheel_that_would_do(make_session, pypi):
    source(pypi, "lib", "1.1", requires=["absent"])
    wheel(pypi, "lib", "1.0", "2025-01-01")
    assert str(make_session().resolve("lib").packages[0].version) == "1.0"


@pytest.mark.usefixtures("pins", "indexes")
@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 1)])
def test_a_terminal_is_offered_the_command(answer, status, site):
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    command = ["wheelhook", "install", "pins", "--target", site]
    done = subprocess.run(
        command, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL, timeout=120
    )
    before, asked, _ = os.read(ours, 2**16).partition(b"Go on?")
    assert asked and b"build pins 0.2.2 from source" in before and b"error" not in before
    assert done.returncode == status
    assert installed(site) == ({} if status else {"pins": "0.2.2 built"})


@pytest.mark.usefixtures("pins", "display")
@pytest.mark.parametrize(("name", "blocker"), [("pins", "pins"), ("display", "bus")])
def test_explain_does_not_promise_what_install_would_refuse(make_session, pypi, name, blocker):
    explanation = make_session().explain(name)
    assert explanation.chosen is None
    assert f'`build="{blocker}"`' in explanation.failure
    assert downloads(pypi) == []


def test_explain_fits_one_screen_unless_asked_for_all(cli, pypi):
    pypi.wheel("lib", "1.0", V7)
    for minor in range(1, 60):
        pypi.wheel("lib", f"1.{minor}", MANY_64)
    short = cli("explain", "lib", "--device", PI4).out.splitlines()
    assert len(short) == 4
    assert "1.59 and 58 older" in short[1]
    assert "gets lib-1.0-" in short[2]
    assert cli("explain", "lib", "--device", PI4, "--all", "-v").out.count("rejected") == 59
    assert len(cli("explain", "lib", "--device", PI4, "--json").json["releases"]) == 60


@pytest.mark.parametrize(("asked", "is_offered"), [("netifaces", True), ("netifaces>=9", False)])
def test_debians_package_is_offered_where_it_would_do(make_session, pypi, asked, is_offered):
    source(pypi, "netifaces", "9.0")
    assert (
        "sudo apt install python3-netifaces" in str(stop(make_session(PI5), asked))
    ) is is_offered


class TestBuildPackages:
    @pytest.fixture(autouse=True)
    def recipe(self, pypi, tmp_path, monkeypatch):
        pypi.sdist("gpio", before="import os; assert os.environ['FLAVOUR'] == 'static'")
        write(
            "wheelhook.toml",
            '[recipe.GPIO]\nbuild-packages = ["libnot-here-dev", "dpkg"]\n'
            'run-packages = ["libnot-here1"]\nvariables = { FLAVOUR = "static" }\n',
        )
        preview = "*--print-uris*) printf 'The following NEW packages will be installed:\\n x\\n';;"
        script = f'case "$*" in {preview} *) echo "$@" >> {tmp_path}/apt.log;; esac'
        write("bin/apt-get", f"#!/bin/sh\n{script}\n").chmod(0o755)
        write("bin/sudo", '#!/bin/sh\nshift; exec "$@"\n').chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    def test_the_command_has_apt_install_them_before_the_build(self, cli, tmp_path):
        said = cli("install", "gpio", "--target", "site", status=1).err
        assert "  wheelhook install --apt --build gpio gpio --target site\n" in said
        assert "after apt has installed libnot-here-dev:" in said
        subprocess.run(
            shlex.split("wheelhook install --apt --build gpio gpio --target site"), check=True
        )
        calls = (tmp_path / "apt.log").read_text().splitlines()
        assert [call.split()[-1] for call in calls] == ["libnot-here-dev", "libnot-here1"]

    def test_without_apt_they_are_named_and_the_build_goes_on(self, cli, tmp_path):
        said = cli("install", "gpio", "--build", "gpio", "--target", "site").err
        assert said.index("sudo apt install libnot-here-dev") < said.index("Built gpio")
        assert not (tmp_path / "apt.log").exists()


def test_a_plugins_recipe_adds_to_the_users(make_session, pypi):
    class Plugin:
        @hookimpl
        def wheelhook_recipe(self, name):
            return Recipe(run_packages=[f"lib{name}1"])

    pypi.wheel("radio")
    session = make_session(plugins=[Plugin()], recipe={"radio": {"run-packages": ["rtl-sdr"]}})
    assert session.resolve("radio").apt == ("libradio1", "rtl-sdr")


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": {"a": {"build-packages": "swig"}}},
        {"recipe": {"a": {"build-packages": ["swig; reboot"]}}},
        {"recipe": {"a": {"packages": ["swig"]}}},
        {"recipe": {"a": {"variables": {"PYPI": 1}}}},
        {"recipe": {"a": {"variables": ["PYPI"]}}},
        {"recipe": ["a"]},
        {"max_fallback": "soon"},
        {"replace": ["a"]},
        {"replace": ["a=A"]},
    ],
)
def test_a_bad_setting_is_refused(make_session, settings):
    with pytest.raises(InputError, match=next(iter(settings)).replace("_", "-")):
        make_session(**settings)
