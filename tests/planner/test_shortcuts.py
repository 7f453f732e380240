"""What saves the resolver time must change none of its answers."""

import random
import threading

import pytest
from support import MANY_64, PI4, PI5, V6, V7, ZERO, downloads, elf, installed
from werkzeug import Response

from wheelhook import NoFitError, VerificationError, hookimpl

DEVICES = [ZERO, "pi2:bookworm", PI4, PI5, "pi4:trixie-64"]
TAGS = ["py3-none-any", "py3-none-any", "py3-none-any", V6, V7, MANY_64]
CLAUSES = ["", "", "<3", ">=2", "!=3.0", "[x]", "; platform_machine == 'aarch64'"]


def stock_at_random(index, chance):
    names = list("abcde")
    for place, name in enumerate(names):
        index.wheel(name, "1.0", headers=["Provides-Extra: x"])
        for version in "2.0", "3.0":
            for tag in sorted(set(chance.sample(TAGS, 2))):
                later = [one for one in names[place + 1 :] if chance.random() < 0.5]
                requires = [one + chance.choice(CLAUSES) for one in later]
                requires += ["e<3; extra == 'x'"] * (name != "e")
                index.wheel(name, version, tag, requires=requires, headers=["Provides-Extra: x"])


@pytest.mark.parametrize("seed", range(12))
def test_a_lock_for_many_devices_gives_each_what_it_would_get_alone(make_session, pypi, seed):
    stock_at_random(pypi, random.Random(seed))
    options = {"no_piwheels": True, "max_fallback": "any"}
    together = make_session(DEVICES, **options).lock(["a[x]", "b"]).plans
    assert sorted(plan.device.name for plan in together) == sorted(DEVICES)
    for plan in together:
        alone = make_session(plan.device, **options).resolve(["a[x]", "b"])
        assert plan.packages == alone.packages
        assert {"a", "b"} <= {package.name for package in plan.packages}
        for package in plan.packages:
            assert set(package.file.platforms) <= plan.device.platforms.keys()


def test_devices_that_share_their_listings_still_get_their_own_versions(make_session, pypi):
    pypi.wheel("app", requires=["fast", "wide; platform_machine == 'aarch64'"])
    pypi.wheel("wide")
    for version, tag in ("1.0", V6), ("1.1", V7), ("1.2", MANY_64):
        pypi.wheel("fast", version, tag)
    plans = make_session([ZERO, PI4, PI5], no_piwheels=True).lock("app").plans
    chosen = {
        plan.device.name: [f"{package.name} {package.version}" for package in plan.packages]
        for plan in plans
    }
    assert chosen == {
        ZERO: ["app 1.0", "fast 1.0"],
        PI4: ["app 1.0", "fast 1.1"],
        PI5: ["app 1.0", "fast 1.2", "wide 1.0"],
    }


def test_a_lock_for_many_devices_reads_each_page_once(make_session, pypi):
    pypi.wheel("lib")
    make_session(DEVICES, no_piwheels=True, refresh=True).lock("lib")
    assert [request.path for request in pypi.requests].count("/simple/lib/") == 1


@pytest.fixture
def sdk(pypi):
    """Each version needs its own core, and only the oldest three take an old web client."""
    pypi.wheel("web", "1.0")
    pypi.wheel("web", "2.0")
    for minor in range(30):
        pypi.wheel("sdk", f"1.{minor}", requires=[f"core>=1.{minor},<1.{minor // 10 + 1}0"])
        pypi.wheel("core", f"1.{minor}", requires=["web>=2" if minor > 2 else "web"])


@pytest.mark.usefixtures("sdk")
def test_a_long_walk_back_ends_at_the_newest_that_works_and_fetches_no_other(
    make_session, pypi, site
):
    make_session().install(["sdk", "web<2"])
    assert installed(site) == {"core": "1.2 pypi", "web": "1.0 pypi", "sdk": "1.2 pypi"}
    assert len(downloads(pypi)) == 3


@pytest.mark.usefixtures("sdk")
def test_a_long_walk_that_fails_still_names_the_conflict(make_session):
    with pytest.raises(NoFitError, match=r"(?s)you require web<2.*require web>=2"):
        make_session().resolve(["sdk>1.2", "web<2"])


def test_a_wheel_is_inspected_while_the_resolver_still_waits(make_session, piwheels, site):
    piwheels.wheel("quick")
    piwheels.wheel("slow")
    inspected, waits = threading.Event(), []

    def on_event(event):
        if (event.package, event.phase) == ("quick", "inspect"):
            inspected.set()

    def hold_back(request):
        if "slow" in request.path:
            waits.append(inspected.wait(20))
        # With no separate metadata, a small wheel is downloaded for the resolver.
        return Response(status=404) if request.path.endswith(".metadata") else None

    piwheels.intercept = hold_back
    make_session(on_event=on_event).install(["quick", "slow"])
    assert waits and all(waits)


def test_a_wrong_guess_that_is_refused_spoils_nothing(make_session, piwheels, site):
    piwheels.wheel("lib", "1.0")
    piwheels.wheel("lib", "2.0")
    piwheels.wheel("app", requires=["lib<2"])
    guessed = threading.Event()

    class Refuser:
        @hookimpl
        def wheelhook_inspect(self, wheel):
            if wheel.file.version.major == 2:
                guessed.set()
                raise VerificationError("it is refused")

    def hold_back(request):
        if "/app" in request.path:
            guessed.wait(20)
        return Response(status=404) if request.path.endswith(".metadata") else None

    piwheels.intercept = hold_back
    make_session(plugins=[Refuser()]).install(["app==1.0", "lib"])
    assert guessed.is_set()
    assert installed(site) == {"app": "1.0 piwheels", "lib": "1.0 piwheels"}


@pytest.mark.parametrize("setting", ["offline", "refresh"])
def test_a_dry_run_inspects_many_wheels_alike_whether_or_not_they_are_cached(
    make_session, piwheels, setting
):
    tag, module = "cp37-abi3-linux_armv6l", "lib/_native.abi3.so"
    piwheels.wheel("lib", "2.0", tag, files={module: elf("v7-neon")})
    piwheels.wheel(
        "lib", "1.0", tag, files={module: elf("v6"), "lib/__init__.py": "import tkinter"}
    )
    others = [f"other{number}" for number in range(20)]
    for name in others:
        piwheels.wheel(name)
    for options in {}, {setting: True}:
        plan = make_session(ZERO, **options).resolve(["lib", *others])
        assert {one.name: str(one.version) for one in plan.packages} == dict.fromkeys(
            ["lib", *others], "1.0"
        )
        assert "ARMv7 code" in plan.warnings[0].message
        assert "python3-tk" in plan.apt
