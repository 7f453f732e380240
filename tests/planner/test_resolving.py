import itertools
import random

import pytest
from packaging.specifiers import SpecifierSet
from support import MANY_64, PI4, ZERO, downloads, installed, write
from werkzeug import Response

from wheelhook import NoFitError, Requirements, VerificationError
from wheelhook.testing import build_wheel


def versions(plan):
    return {package.name: str(package.version) for package in plan.packages}


def failure(session, asked):
    with pytest.raises(NoFitError) as caught:
        session.resolve(asked)
    return str(caught.value)


def test_markers_and_extras_go_by_the_device(make_session, pypi):
    lines = [
        'gpio; platform_machine == "armv6l"',
        'cuda; platform_machine == "x86_64"',
        'cam; extra == "Cam_X"',
        'other; extra == "b"',
        'always; extra == "b" or os_name == "posix"',
    ]
    pypi.wheel("app", requires=lines, headers=["Provides-Extra: cam-x"])
    for name in "gpio", "cam", "always":
        pypi.wheel(name)
    plan = make_session(ZERO).resolve("app[cam.x,nope]")
    assert versions(plan).keys() == {"app", "gpio", "cam", "always"}
    assert [warning.message for warning in plan.warnings] == ["app 1.0 has no extra called nope"]


def test_backtracking_says_what_was_passed_over(make_session, pypi):
    pypi.wheel("app", "1.1", requires=["vision"])
    pypi.wheel("app", "1.0")
    pypi.wheel("vision", tag=MANY_64)
    (note,) = make_session().resolve("app").warnings
    assert (
        note.message == "app 1.0 was chosen, not 1.1: it requires vision, which can't be had here"
    )


def test_constraints_limit_but_do_not_add(make_session, pypi):
    pypi.wheel("lib", "1.0")
    pypi.wheel("lib", "2.0")
    asked = Requirements(packages=["lib"], constraints=[write("c.txt", "lib<2\nabsent==1")])
    assert versions(make_session().resolve(asked)) == {"lib": "1.0"}


def test_what_is_installed_stays_until_it_is_named_for_an_upgrade(make_session, pypi, site):
    pypi.wheel("app", "1.0", requires=["lib"])
    pypi.wheel("lib", "1.0")
    make_session().install("app")
    pypi.wheel("app", "2.0", requires=["lib"])
    pypi.wheel("lib", "2.0")
    pypi.requests.clear()
    assert (make_session().install("app").unchanged.keys(), pypi.requests) == ({"app", "lib"}, [])
    make_session().install("app", upgrade=True)
    assert installed(site) == {"app": "2.0 pypi", "lib": "1.0 pypi"}
    assert make_session().install("app", upgrade=True).packages == ()


def test_an_installed_package_whose_dependency_is_gone_gets_it_back(make_session, pypi, site):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    make_session().install("app", no_deps=True)
    assert versions(make_session().install("app")) == {"lib": "1.0"}


def test_going_without_a_dependency_is_not_advised_if_it_is_imported(make_session, pypi):
    pypi.wheel(
        "speech", requires=["onnx-runtime"], files={"speech/__init__.py": "import onnx_runtime"}
    )
    pypi.wheel("onnx-runtime", "1.0", MANY_64)
    said = failure(make_session(), "speech")
    assert "no wheel of onnx-runtime fits" in said and "exclude" not in said


def test_a_failure_gives_cause_groups_chain_and_only_steps_that_work(make_session, pypi, piwheels):
    pypi.wheel("app", requires=["camera"])
    pypi.wheel("camera", requires=["vision"])
    for version in "3.0", "2.0":
        pypi.wheel("vision", version, MANY_64)
        piwheels.release("vision", version, skip_reason="binary only")
    host = pypi.url.removeprefix("http://")
    assert failure(make_session(), "app").splitlines() == [
        f"no wheel of vision fits {PI4} (armv7l, CPython 3.11, glibc 2.36)",
        '  3.0 and 1 older   piwheels skips it: "binary only"; '
        f"{host} has no wheel for this device",
        "  required by camera 1.0, which is required by app 1.0",
        "To go without vision, which works only if that is never used:",
        '  install with `exclude="vision"`',
        "A 64-bit OS would fit: vision 3.0 has an aarch64 wheel.",
    ]
    pypi.sdist("vision", "1.0")
    on_zero = failure(make_session(ZERO), "app")
    assert '`build="vision"`' in on_zero and "64-bit" not in on_zero


def test_a_conflict_names_both_sides(make_session, pypi):
    pypi.wheel("app", requires=["lib<2"])
    pypi.wheel("lib", "1.0")
    pypi.wheel("lib", "2.0")
    said = failure(make_session(), ["app", "lib>=2"])
    assert "you require lib>=2" in said and "app 1.0 requires lib<2" in said


def test_an_unknown_version_lists_the_known_ones(make_session, pypi):
    pypi.wheel("lib", "1.0")
    pypi.wheel("lib", "1.1")
    assert ": 1.1, 1.0" in failure(make_session(), "lib==5")


def test_only_the_users_pin_takes_a_yanked_version(make_session, pypi):
    pypi.wheel("app", requires=["lib==1.0"])
    pypi.wheel("lib")
    pypi.release("lib", "1.0", yanked=True)
    assert "pin it yourself: lib==1.0" in failure(make_session(), "app")
    assert versions(make_session().resolve(["app", "lib==1.0"])) == {"app": "1.0", "lib": "1.0"}


def test_a_wheel_with_an_unreadable_requirement_is_passed_over(make_session, pypi):
    pypi.wheel("lib", "2.0", requires=["old (>=1.0'junk)"])
    pypi.wheel("lib", "1.0")
    assert versions(make_session().resolve("lib")) == {"lib": "1.0"}


def test_metadata_comes_by_pep_658_or_range_without_the_download(make_session, pypi, piwheels):
    bulk = {"big/data": random.Random(0).randbytes(900_000)}
    pypi.wheel("big", "3.0", requires=["absent"], files=bulk)
    piwheels.wheel("big", "2.0", requires=["absent"], files=bulk)
    pypi.wheel("big", "1.0")
    assert versions(make_session(no_cache=True).resolve("big")) == {"big": "1.0"}
    assert downloads(piwheels) == []
    piwheels.serves_metadata = False
    pypi.requests.clear()
    assert versions(make_session().resolve("big")) == {"big": "1.0"}
    assert downloads(pypi) == ["big-1.0-py3-none-any.whl"]
    assert {"Range" in r.headers for r in piwheels.requests if r.path.endswith(".whl")} == {True}


def test_the_verified_wheel_overrules_what_the_index_said_of_it(make_session, pypi):
    pypi.wheel("app", requires=["real"])
    pypi.wheel("real")
    pypi.wheel("planted")
    lie = build_wheel("app", requires=["planted"]).metadata
    pypi.intercept = lambda request: (
        Response(lie) if request.path.endswith("app-1.0-py3-none-any.whl.metadata") else None
    )
    assert versions(make_session().resolve("app")).keys() == {"app", "real"}


def test_a_package_from_an_index_cannot_require_a_local_path(make_session, pypi, tmp_path):
    pypi.wheel("app", requires=[f"lib @ {build_wheel('lib').save(tmp_path).as_uri()}"])
    with pytest.raises(VerificationError, match="only you may name"):
        make_session().resolve("app")


def test_a_search_past_the_limit_is_refused(make_session, pypi, set_limit):
    set_limit("RESOLVER_ROUNDS", 5)
    for number in range(10):
        pypi.wheel("app", f"1.{number}", requires=["absent"])
    assert "pin on app" in failure(make_session(), "app")


@pytest.mark.parametrize("seed", range(25))
def test_it_finds_a_solution_exactly_when_brute_force_does(make_session, seed):
    chance, names, numbers = random.Random(seed), "abcd", "123"
    needs = {
        (name, number): {
            other: chance.choice(["<", "<=", "==", ">="]) + chance.choice(numbers)
            for other in names[place + 1 :]
            if chance.random() < 0.6
        }
        for place, name in enumerate(names)
        for number in numbers
    }
    for (name, number), wanted in needs.items():
        build_wheel(name, number, requires=map("".join, wanted.items())).save("links")
    roots = {"a": "", "d": chance.choice(["<2", ">2", "==2"])}

    def works(chosen):
        demands = [roots, *(needs[pair] for pair in chosen.items())]
        return all(
            name in chosen and chosen[name] in SpecifierSet(spec)
            for one in demands
            for name, spec in one.items()
        )

    options = (
        {n: v for n, v in zip(names, picks, strict=True) if v}
        for picks in itertools.product(["", *numbers], repeat=4)
    )
    session = make_session(no_index=True, no_piwheels=True, find_links=["links"])
    if any(map(works, options)):
        assert works(versions(session.resolve(map("".join, roots.items()))))
    else:
        assert failure(session, list(map("".join, roots.items())))
