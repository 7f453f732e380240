"""A venv, a tool, a lock and a bundle remember what they were asked for, and from where."""

import json
import random
import shutil
import tomllib
from pathlib import Path

import pytest
from support import MANY_64, PI5, ZERO, installed, run, write

from wheelhook.testing import build_wheel


@pytest.fixture
def private(make_index, pypi):
    """An index with secret 1.0, whose name a stranger has on the main index."""
    index = make_index("private")
    index.wheel("secret", "1.0", scripts=["secret"])
    pypi.wheel("secret", "9.0", scripts=["secret"]), pypi.wheel("helper", "9.0")
    return index


@pytest.fixture
def here(python):
    return "--python", python


def locked(path="pylock.toml"):
    return {
        one["name"]: one["version"] for one in tomllib.loads(Path(path).read_text())["packages"]
    }


@pytest.mark.parametrize("flag", ["--extra-index-url", "--index-url"])
@pytest.mark.parametrize(
    "verb", ["upgrade", "upgrade secret", "install -U secret", "install --reinstall secret"]
)
def test_a_later_verb_uses_the_private_index_for_a_package_and_its_new_dependency(
    cli, private, here, flag, verb
):
    cli("install", "secret", flag, private.simple, *here)
    private.wheel("secret", "2.0", requires=["helper"]), private.wheel("helper", "1.0")
    assert "are looked up there" in cli(*verb.split(), "--refresh", *here).err
    assert installed("venv") == {"secret": "2.0 private", "helper": "1.0 private"}


def test_listing_and_mending_keep_to_it_too(cli, private, here):
    cli("install", "secret", "--extra-index-url", private.simple, *here)
    assert cli("list", "--outdated", "--json", *here).json["packages"] == []
    next(Path("venv").rglob("secret/__init__.py")).unlink()
    cli("cache", "clean")
    cli("check", "--fix", *here)
    assert installed("venv") == {"secret": "1.0 private"}


def test_a_package_that_was_mended_from_the_cache_still_has_its_source(cli, private, here):
    cli("install", "secret", "--extra-index-url", private.simple, *here)
    next(Path("venv").rglob("secret/__init__.py")).unlink()
    cli("check", "--fix", *here)
    cli("upgrade", *here)
    assert installed("venv") == {"secret": "1.0 private"}


def test_a_tool_keeps_it(cli, private):
    cli("tool", "install", "secret", "--extra-index-url", private.simple)
    private.wheel("secret", "2.0", scripts=["secret"])
    cli("tool", "upgrade", "--all", "--refresh")
    assert run("home/.local/bin/secret") == "secret 2.0\n"


def test_a_public_package_does_not_move_to_a_remembered_index(cli, private, pypi, here):
    pypi.wheel("lib", "1.0"), private.wheel("lib", "5.0")
    cli("install", "lib", *here)
    cli("install", "secret", "--extra-index-url", private.simple, *here)
    cli("upgrade", *here)
    assert installed("venv")["lib"] == "1.0 pypi"


def test_the_user_can_change_it(cli, private, here):
    cli("install", "secret", "--extra-index-url", private.simple, *here)
    assert "--change-source secret" in cli("install", "secret>=9", *here, status=1).err
    cli("upgrade", "--change-source", "secret", *here)
    assert installed("venv") == {"secret": "9.0 pypi"}


def test_a_package_from_a_folder_stays_with_it_and_a_missing_folder_is_an_error(cli, pypi, here):
    build_wheel("secret", "1.0", marker="folder").save("wheels")
    cli("install", "secret", "-f", "wheels", *here)
    pypi.wheel("secret", "9.0"), pypi.wheel("other")
    build_wheel("secret", "2.0", marker="folder").save("wheels")
    cli("upgrade", "--refresh", *here)
    assert installed("venv") == {"secret": "2.0 folder"}
    shutil.rmtree("wheels")
    assert "--change-source secret" in cli("upgrade", *here, status=3).err
    assert "does not exist" in cli("install", "other", "-f", "wheels", *here, status=3).err
    cli("install", "other", *here)


def test_a_package_from_a_path_is_never_replaced_by_an_indexs(cli, pypi, here):
    pypi.wheel("mine", "2.0"), pypi.wheel("app", requires=["mine>=2"])
    cli("install", build_wheel("mine", marker="own").save("wheels"), *here)
    cli("install", "-U", "mine", *here)
    assert "--change-source mine" in cli("install", "app", *here, status=1).err
    assert installed("venv") == {"mine": "1.0 own"}
    cli("install", "app", "--change-source", "mine", *here)
    assert installed("venv")["mine"] == "2.0 pypi"


def test_an_earlier_releases_receipt_has_only_the_host_so_it_must_be_named(cli, private, here):
    cli("install", "secret", "--extra-index-url", private.simple, *here)
    (receipt,) = Path("venv").rglob("wheelhook.json")
    facts = json.loads(receipt.read_text())
    write(receipt, json.dumps({key: facts[key] for key in facts.keys() - {"index", "role"}}))
    assert "not among the sources now" in cli("upgrade", *here, status=2).err
    cli("upgrade", "--extra-index-url", private.simple, *here)
    assert installed("venv") == {"secret": "1.0 private"}


@pytest.mark.parametrize("verb", ["lock -o pylock.toml", "lock -o pins.txt", "bundle -o bundle"])
def test_a_lock_keeps_its_sources_and_hands_them_on(cli, private, here, verb):
    output = verb.split()[-1]
    cli(*verb.split(), "secret", "--extra-index-url", private.simple)
    private.wheel("secret", "2.0")
    cli(*verb.split(), "secret", "-U", "--refresh")
    cli("sync", output, *here)
    assert installed("venv") == {"secret": "2.0 private"}
    private.wheel("secret", "3.0")
    cli("upgrade", "--refresh", *here)
    assert installed("venv") == {"secret": "3.0 private"}


def test_no_login_is_remembered(cli, private, here):
    address = private.simple.replace("//", "//me:s3cret@")
    cli("install", "secret", "--extra-index-url", address, *here)
    cli("lock", "secret", "--extra-index-url", address)
    for path in Path("pylock.toml"), *Path("venv").rglob("wheelhook.json"):
        assert private.simple in path.read_text() and "s3cret" not in path.read_text()


@pytest.mark.parametrize("verb", ["lock -o pylock.toml", "lock -o pins.txt", "bundle -o bundle"])
def test_a_lock_keeps_its_devices_until_others_are_named(cli, pypi, verb):
    pypi.wheel("lib", tag=MANY_64), pypi.wheel("lib")

    def devices(*flags):
        plans = cli(*verb.split(), "lib", "-U", "--json", *flags).json["plans"]
        return [plan["device"]["name"] for plan in plans]

    assert devices("--device", PI5, "--device", ZERO) == devices() == [ZERO, PI5]
    assert devices("--device", ZERO) == devices() == [ZERO]


def test_a_lock_keeps_its_extras_groups_and_constraints_until_others_are_named(cli, pypi):
    pypi.wheel("lib", "1.0"), pypi.wheel("lib", "2.0"), pypi.wheel("gui"), pypi.wheel("tester")
    write(
        "pyproject.toml",
        '[project]\nname = "app"\nversion = "1"\ndependencies = ["lib"]\n'
        'optional-dependencies.gui = ["gui"]\n[dependency-groups]\ndev = ["tester"]\n',
    )
    again = "lock", "-r", "pyproject.toml", "-U"
    cli(*again, "--extra", "gui", "--group", "dev", "-c", write("limits.txt", "lib<2"))
    cli(*again)
    assert locked() == {"lib": "1.0", "gui": "1.0", "tester": "1.0"}
    cli(*again, "--extra", ":none:", "-c", write("limits.txt", ""))
    assert locked() == {"lib": "2.0"}


@pytest.mark.parametrize("verb", ["", "tool"])
def test_constraints_hold_for_upgrades_and_for_dependencies_that_come_later(cli, pypi, here, verb):
    place = () if verb else here
    pypi.wheel("app", requires=["lib"], scripts=["app"])
    for name in "lib", "later":
        pypi.wheel(name, "1.0"), pypi.wheel(name, "2.0")
    cli(*verb.split(), "install", "app", "-c", write("limits.txt", "lib<2\nlater<2"), *place)
    pypi.wheel("app", "2.0", requires=["lib", "later"], scripts=["app"])
    cli(*verb.split(), "upgrade", "--refresh", *(place or ["--all"]))
    found = installed("home/.local/share" if verb else "venv")
    assert [found[name] for name in ("app", "lib", "later")] == ["2.0 pypi", "1.0 pypi", "1.0 pypi"]


def test_naming_a_version_lifts_a_kept_constraint(cli, pypi, here):
    pypi.wheel("app", requires=["lib"]), pypi.wheel("lib", "1.0"), pypi.wheel("lib", "2.0")
    cli("install", "app", "-c", write("limits.txt", "lib<2"), *here)
    cli("install", "lib>=2", *here)
    cli("upgrade", *here)
    assert installed("venv")["lib"] == "2.0 pypi"


def test_what_pip_took_from_elsewhere_is_not_replaced_by_a_namesake(cli, private, python, here):
    run("pip", "--python", python, "install", "-q", "-i", private.simple, "secret")
    assert "which no source lists" in cli("upgrade", *here, status=1).err
    private.wheel("secret", "2.0")
    cli("upgrade", "--extra-index-url", private.simple, *here)
    assert installed("venv") == {"secret": "2.0 private"}


@pytest.mark.parametrize(("folder", "status"), [("wheels", 0), ("../usb/wheels", 3), ("/usb", 3)])
def test_only_a_projects_own_folder_of_wheels_may_be_absent(cli, pypi, here, folder, status):
    pypi.wheel("lib")
    listing = write("app/requirements.txt", f"--find-links={folder}\nlib")
    assert Path(folder).name in cli("install", "-r", listing, *here, status=status).err


@pytest.mark.parametrize("verb", ["lock -o pylock.toml", "lock -o pins.txt", "bundle -o bundle"])
def test_a_lock_keeps_a_package_with_its_folder(cli, pypi, here, verb):
    build_wheel("secret", "1.0", marker="folder").save("wheels")
    cli(*verb.split(), "secret", "-f", "wheels")
    pypi.wheel("secret", "9.0")
    cli(*verb.split(), "secret", "-U", "--refresh")
    cli("sync", verb.split()[-1], *here)
    assert installed("venv") == {"secret": "1.0 folder"}


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_verbs_changes_a_packages_source(cli, make_index, pypi, here, seed):
    chance, private, names = random.Random(seed), make_index("private"), ["one", "two", "three"]
    for name in names:
        private.wheel(name, "1.0"), pypi.wheel(name, "99.0")
    cli("install", *names, "--extra-index-url", private.simple, *here)
    verbs = ["upgrade", "upgrade {}", "install -U {}", "install --reinstall {}", "check --fix"]
    for step in range(2, 8):
        name = chance.choice(names)
        private.wheel(name, f"{step}.0", requires=chance.sample(names, 1))
        cli(*chance.choice(verbs).format(name).split(), "--refresh", *here)
        assert {found.split()[1] for found in installed("venv").values()} == {"private"}
