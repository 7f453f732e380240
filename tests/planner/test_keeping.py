import pytest
from support import PI4, V6, ZERO, elf, installed, make_venv, run, site_of

from wheelhook import NoFitError
from wheelhook.testing import build_wheel

MODULE = "fast/_native.abi3.so"


@pytest.fixture
def fast(piwheels):
    piwheels.wheel("fast", "1.0", V6, files={MODULE: elf("v6")})
    piwheels.wheel("fast", "2.0", V6, files={MODULE: elf("v7-neon")})


@pytest.mark.usefixtures("fast")
def test_a_folder_filled_for_another_board_is_inspected_again(make_session, pypi, site):
    pypi.wheel("app", requires=["fast"])
    make_session(PI4).install("app")
    plan = make_session(ZERO).install("app")
    assert installed(site) == {"app": "1.0 pypi", "fast": "1.0 piwheels"}
    assert "the installed fast 2.0 does not fit" in plan.warnings[0].message
    assert plan.packages[0].required_by == ("app",)


def test_a_folder_filled_for_a_newer_python_is_judged_again(make_session, pypi, site):
    pypi.wheel("pure", "1.0")
    pypi.wheel("pure", "2.0", requires_python=">=3.11")
    make_session(PI4).install("pure")
    make_session("pi4:bullseye-32").install("pure")
    assert installed(site) == {"pure": "1.0 pypi"}


def test_a_locked_file_that_is_installed_is_still_inspected(make_session, piwheels):
    piwheels.wheel("fast", "2.0", V6, files={MODULE: elf("v7-neon")})
    make_session(PI4).lock("fast", "hashed.txt")
    make_session(PI4).sync("hashed.txt")
    with pytest.raises(NoFitError, match="ARMv7 code"):
        make_session(ZERO).sync("hashed.txt")


@pytest.mark.usefixtures("fast")
def test_the_users_own_wheel_is_not_replaced_by_its_namesake(make_session, site):
    own = build_wheel("fast", "9.0", V6, files={MODULE: elf("v7-neon")}).save("wheels")
    make_session(PI4).install(str(own))
    for asked in "fast", str(own):
        with pytest.raises(NoFitError, match="ARMv7 code"):
            make_session(ZERO).install(asked)
    assert installed(site) == {"fast": "9.0"}


def test_a_satisfied_install_asks_no_index_and_inspects_nothing_again(make_session, pypi, piwheels):
    pypi.wheel("ours")
    pypi.wheel("theirs")
    python = make_venv("venv")
    run("pip", "--python", python, "install", "-i", pypi.simple, "theirs")
    make_session(None, python=python).install(["ours", "theirs"])
    pypi.requests.clear()
    piwheels.requests.clear()
    events = []
    plan = make_session(None, python=python, on_event=events.append).install(["ours", "theirs"])
    assert plan.unchanged.keys() == installed(site_of(python)).keys() == {"ours", "theirs"}
    assert pypi.requests == piwheels.requests == []
    assert "inspect" not in [event.phase for event in events]


@pytest.mark.usefixtures("fast")
def test_the_planners_loop_is_bounded(make_session, set_limit):
    set_limit("PLANNER_ROUNDS", 1)
    with pytest.raises(NoFitError, match="limit of 1 attempts"):
        make_session(ZERO).install("fast")
