"""An edit to an installed file stays in its environment, and outlives its package."""

import pytest
from support import attempt, site_of, write

EDIT = "LED = 27\n"
VERBS = {
    "mend": ["check", "--fix"],
    "reinstall": ["install", "lib==1.0", "--reinstall", "lib"],
    "upgrade": ["upgrade", "lib>1"],
    "sync": ["sync", "pins.txt"],
    "uninstall": ["uninstall", "lib"],
}


@pytest.fixture(autouse=True)
def releases(pypi):
    for version in "1.0", "2.0":
        pypi.wheel("lib", version, files={"lib/pins.py": f"LED = 17  # {version}\n"})
    write("pins.txt", "lib==2.0")


def kept(site):
    saved = site / ".wheelhook-saved"
    return {str(path.relative_to(saved)): path.read_text() for path in saved.rglob("*.py")}


def test_an_edit_changes_no_other_environment(cli, tmp_path):
    for name in "bench", "live":
        cli("install", "lib", "--target", name)
    with open("bench/lib/pins.py", "r+") as in_place:
        in_place.write(EDIT)
    cli("check", "--target", "live")


@pytest.mark.parametrize("verb", VERBS)
def test_an_edit_is_kept_when_its_file_goes(cli, site, verb):
    cli("install", "lib==1.0", "--target", site)
    write(site / "lib/pins.py", EDIT)
    said = cli(*VERBS[verb], "--target", site).err
    assert f"lib/pins.py are kept in {site}/.wheelhook-saved/1" in said
    assert kept(site) == {"1/lib/pins.py": EDIT}
    cli("check", "--target", site)


def test_a_later_edit_does_not_replace_the_first_and_neither_can_be_imported(cli, python):
    cli("install", "lib", "--python", python)
    for text, verb in (EDIT, "mend"), ("LED = 4\n", "uninstall"):
        write(site_of(python) / "lib/pins.py", text)
        cli(*VERBS[verb], "--python", python)
    assert kept(site_of(python)) == {"1/lib/pins.py": EDIT, "2/lib/pins.py": "LED = 4\n"}
    assert attempt(python, "-c", "import lib").returncode


def test_an_edit_is_kept_though_the_record_is_lost(cli, site):
    cli("install", "lib", "--target", site)
    write(site / "lib/pins.py", EDIT)
    (site / "lib-2.0.dist-info/RECORD").unlink()
    cli("check", "--fix", "--target", site)
    assert kept(site) == {"1/lib/pins.py": EDIT}


@pytest.mark.parametrize("verb", VERBS)
def test_nothing_is_kept_of_a_package_that_nobody_edited(cli, site, verb):
    cli("install", "lib==1.0", "--target", site)
    assert "kept" not in cli(*VERBS[verb], "--target", site).err
    assert not kept(site)
