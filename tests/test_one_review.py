"""install, check, lock and the gateway say the same of one set of packages."""

import random

import pytest
from support import MANY_V7, PI4, elf, write

from wheelhook import Environment

OPENED = {"zbar": "libzbar0", "portaudio": "libportaudio2"}
LISTED = ["libtiff6", "libopenjp2-7", "i2c-tools"]
BY_RECIPE = "gir1.2-gtk-3.0"
DEBIAN = [*OPENED.values(), *LISTED, BY_RECIPE, "libopenblas0"]


def stock_at_random(piwheels, chance):
    """Five projects, which need Debian's packages in every way there is. Returns their recipes."""
    names, recipes = list("abcde"), {}
    for place, name in enumerate(names):
        requires = [other for other in names[place + 1 :] if chance.random() < 0.4]
        apt = chance.sample(LISTED, chance.randrange(3))
        tag, files = "py3-none-any", {}
        if (way := chance.random()) < 0.3:
            tag, files = MANY_V7, {f"{name}/_native.abi3.so": elf("uses-openblas")}
        elif way < 0.7:
            library = chance.choice(list(OPENED))
            files = {
                f"{name}/load.py": f"import ctypes.util\nctypes.util.find_library({library!r})"
            }
        if chance.random() < 0.2:
            recipes[name] = {"run-packages": [BY_RECIPE]}
        piwheels.wheel(name, tag=tag, requires=requires, apt=apt, files=files)
    return recipes


def apt_install(packages):
    stanza = "Package: {}\nStatus: install ok installed\nArchitecture: armhf\n"
    write("image/var/lib/dpkg/status", "\n".join(map(stanza.format, packages)))
    if "libopenblas0" in packages:
        write("image/usr/lib/arm-linux-gnueabihf/libopenblas.so.0", elf("openblas"))


def lacking(findings):
    assert all(finding.fix.startswith("sudo apt install ") for finding in findings)
    return {package for finding in findings for package in finding.fix.split()[3:]}


@pytest.mark.parametrize("seed", range(25))
def test_check_after_install_reports_exactly_what_install_said_was_lacking(
    make_session, piwheels, tmp_path, seed
):
    chance = random.Random(seed)
    recipes = stock_at_random(piwheels, chance)
    present = chance.sample(DEBIAN, chance.randrange(4))
    apt_install(present)
    environment = Environment.in_image(tmp_path / "image", "/opt/app", "3.11")
    session = make_session(environment=environment, recipe=recipes)
    asked = chance.sample("abcde", 3)
    if chance.random() < 0.5:  # another installer was here first, and left no receipts
        session.install(asked[0])
        for receipt in environment.purelib.glob("*/wheelhook.json"):
            record = receipt.with_name("RECORD")
            lines = record.read_text().splitlines(keepends=True)
            record.write_text("".join(line for line in lines if "wheelhook.json" not in line))
            receipt.unlink()

    said = set(session.install(asked).apt)
    assert lacking(session.check()) == said
    assert set(session.install(asked).apt) == said
    assert said.isdisjoint(present)
    apt_install([*present, *said])
    assert session.check() == ()


def test_every_verb_names_a_library_that_is_opened_by_name(make_session, pypi, tmp_path):
    source = "import ctypes.util\nctypes.util.find_library('portaudio')"
    pypi.wheel("sound", files={"sound/load.py": source})
    session = make_session(environment=Environment.in_image(tmp_path / "image", "/opt/app", "3.11"))
    mirror = make_session(PI4).mirror()
    answers = [
        session.install("sound").apt,
        tuple(lacking(session.check())),
        make_session(PI4).lock("sound").plans[0].apt,
        make_session(PI4).bundle("sound", "bundle", bytecode=False).plans[0].apt,
        mirror.review(mirror.listing("sound")[0].accepted).apt,
    ]
    assert answers == [("libportaudio2",)] * 5


def test_check_of_a_folder_for_another_device_only_notes_what_it_needs(make_session, piwheels):
    piwheels.wheel("lib", apt=["libtiff6"])
    make_session(PI4).install("lib")
    events = []
    assert make_session(PI4, on_event=events.append).check() == ()
    assert "lib needs libtiff6 on the device" in [event.message for event in events]
