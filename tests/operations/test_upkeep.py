"""`list`, `why`, `upgrade` and `uninstall --unneeded`."""

import pytest
from support import MANY_64, PI4, V7, downloads, installed, make_venv, run, site_of, snapshot, write

from wheelhook import InputError, NoFitError
from wheelhook.testing import build_wheel

FAST = {"requires": ["base", "loop; extra == 'fast'"], "headers": ["Provides-Extra: fast"]}


def versions(folder):
    return {name: found.split()[0] for name, found in installed(folder).items()}


@pytest.fixture
def release(pypi):
    """Publishes a version of `server`, which needs `base`, and `loop` with its extra."""

    def publish(version):
        pypi.wheel("server", version, **FAST)
        for name in "base", "loop", "numeric":
            pypi.wheel(name, version)

    publish("1.0")
    return publish


@pytest.mark.usefixtures("release")
def test_a_list_in_each_form(cli, site):
    cli("install", "server[fast]", "numeric<2", "--target", site)
    assert cli("list", "--target", site).out.splitlines() == [
        "base     1.0",
        "loop     1.0",
        "numeric  1.0  requested as numeric<2",
        "server   1.0  requested as server[fast]",
    ]
    assert cli("list", "--tree", "--target", site).out.splitlines()[1:] == [
        "server 1.0  requested as server[fast]",
        "  base 1.0",
        "  loop 1.0",
    ]
    frozen = write("frozen.txt", cli("list", "--freeze", "--target", site).out)
    cli("sync", frozen, "--target", "copy")
    assert installed("copy") == installed(site)
    listed = cli("list", "--json", "--target", site).json["packages"]
    assert [one["name"] for one in listed if one["requested"]] == ["numeric", "server"]


def test_a_tree_ends_at_a_cycle(cli, pypi, site):
    pypi.wheel("hen", requires=["egg"])
    pypi.wheel("egg", requires=["hen"])
    cli("install", "hen", "--target", site)
    assert cli("list", "--tree", "--target", site).out.endswith("    hen 1.0  (as above)\n")
    assert cli("why", "egg", "--target", site).out == "egg 1.0\n  hen needs egg\n"


@pytest.mark.usefixtures("release")
def test_why_gives_the_chain_or_a_near_name(cli, pypi, site):
    pypi.wheel("app", requires=["server[fast]>=1"])
    cli("install", "app", "--target", site)
    assert "app needs server[fast]>=1 needs loop" in cli("why", "LOOP", "--target", site).out
    assert "server" in cli("why", "servr", "--target", site, status=2).err


def test_outdated_means_newer_and_fitting_and_downloads_nothing(make_session, pypi):
    names = ["fits", "misfits", "source", "both", "early", "yanked"]
    for name in names:
        pypi.wheel(name)
    make_session().install(names)
    pypi.wheel("fits", "2.0", V7)
    pypi.wheel("fits", "3.0", MANY_64)
    pypi.wheel("misfits", "2.0", MANY_64)
    pypi.sdist("source", "2.0")
    pypi.wheel("both", "2.0")
    pypi.sdist("both", "3.0")
    pypi.wheel("early", "2.0rc1")
    pypi.wheel("yanked", "2.0")
    pypi.release("yanked", "2.0", yanked=True)
    pypi.requests.clear()
    found = {
        one.name: (str(one.latest), one.needs_build, str(one.latest_source))
        for one in make_session(refresh=True).list(outdated=True)
    }
    assert found == {
        "both": ("2.0", False, "3.0"),
        "fits": ("2.0", False, "None"),
        "source": ("2.0", True, "None"),
    }
    assert downloads(pypi) == []


def test_inherited_packages_are_marked_and_left_alone(cli):
    python = make_venv("venv", "--system-site-packages")
    listed = cli("list", "--json", "--python", python).json["packages"]
    assert listed
    assert all(one["inherited"] and not one["requested"] for one in listed)
    assert "inherited" in cli("list", "--python", python).out
    assert "Nothing to" in cli("upgrade", "--python", python).out
    assert "Nothing to" in cli("uninstall", "--unneeded", "--python", python).out


def test_an_upgrade_keeps_extras_and_bounds_until_a_package_is_named(cli, release, site):
    cli("install", "server[fast]", "numeric<2", "--target", site)
    release("2.0")
    before = snapshot(site)
    assert len(cli("upgrade", "--dry-run", "--json", "--target", site).json["packages"]) == 3
    assert snapshot(site) == before
    assert "numeric<2" in cli("upgrade", "--target", site).err
    assert versions(site) == {"base": "2.0", "loop": "2.0", "numeric": "1.0", "server": "2.0"}
    assert "Nothing to remove" in cli("uninstall", "--unneeded", "--target", site).out
    release("3.0")
    cli("upgrade", "numeric", "server", "--target", site)
    assert versions(site) == {"base": "2.0", "loop": "2.0", "numeric": "3.0", "server": "3.0"}
    assert "as server[fast]" in cli("why", "server", "--target", site).out


def test_a_request_for_what_is_there_already_is_recorded(cli, release, site):
    cli("install", "server", "--target", site)
    cli("install", "base<2", "--target", site)
    cli("check", "--target", site)
    release("2.0")
    cli("upgrade", "--target", site)
    cli("uninstall", "--unneeded", "server", "--target", site)
    assert versions(site) == {"base": "1.0"}


def test_a_bound_holds_against_another_packages_upgrade(cli, pypi, release, site):
    cli("install", "server", "base<2", "--target", site)
    pypi.wheel("base", "2.0")
    pypi.wheel("server", "2.0", requires=["base>=2"])
    cli("upgrade", "server", "--target", site)
    assert versions(site) == {"base": "1.0", "server": "1.0"}
    cli("install", "server", "-U", "-P", "base", "--target", site)
    assert versions(site) == {"base": "2.0", "server": "2.0"}


def test_a_dependency_that_is_upgraded_by_name_stays_a_dependency(cli, release, site):
    cli("install", "server", "--target", site)
    release("2.0")
    cli("upgrade", "base", "--target", site)
    assert versions(site) == {"base": "2.0", "server": "1.0"}
    cli("uninstall", "--unneeded", "server", "--target", site)
    assert versions(site) == {}


def test_without_a_record_whatever_an_extra_names_is_kept(cli, pypi, release, python):
    run("pip", "--python", python, "install", "-i", pypi.simple, "server[fast]", "numeric")
    (site_of(python) / "numeric-1.0.dist-info/REQUESTED").unlink()
    planned = cli("uninstall", "--unneeded", "--dry-run", "--json", "--python", python).json
    assert [one["name"] for one in planned["removed"]] == ["numeric"]
    release("2.0")
    cli("upgrade", "--python", python)
    assert versions("venv") == dict.fromkeys(["base", "loop", "numeric", "server"], "2.0")
    cli("uninstall", "--unneeded", "--python", python)
    assert sorted(versions("venv")) == ["base", "loop", "server"]


def test_ones_own_code_is_not_replaced_by_a_namesake(make_session, pypi, site):
    make_session().install(str(build_wheel("mine", marker="own").save(".")))
    pypi.wheel("mine", "2.0")
    assert make_session().upgrade().packages == make_session().list(outdated=True) == ()
    with pytest.raises(InputError, match="Install that again"):
        make_session().upgrade("mine")
    assert installed(site) == {"mine": "1.0 own"}


def test_an_upgrade_that_cannot_be_had_changes_nothing(make_session, release, site):
    make_session(PI4).install("server")
    before = snapshot(site)
    with pytest.raises(NoFitError):
        make_session(PI4).upgrade("server>=2")
    with pytest.raises(InputError, match="not installed"):
        make_session(PI4).upgrade("numeric")
    assert snapshot(site) == before
