"""What a package imports and doesn't declare is added, or else named."""

import sys
from pathlib import Path

import pytest
from support import PI4, PI5, attempt, make_venv, run, site_of, write

from wheelhook import Environment, ModuleProvider, NoFitError, Recipe, Requirements, hookimpl

NEEDS_SOUND = {"lib/__init__.py": "import sound"}


class Answers:
    name = "answers"

    @hookimpl
    def wheelhook_module(self, name):
        return {
            "sound": ModuleProvider(requirement="sound-lts<2"),
            "lens": ModuleProvider(debian_package="python3-lens"),
            "pins": ModuleProvider(requirement="pins", debian_package="python3-pins"),
            "acme.motors": ModuleProvider(requirement="acme-motors"),
        }.get(name)

    @hookimpl
    def wheelhook_library(self, name):
        return "gir1.2-panel-1" if name == "Panel-1.0.typelib" else None

    @hookimpl
    def wheelhook_recipe(self, name, device):
        return Recipe(requirements=["pins>=1"]) if (name, device.board) == ("hat", "pi5") else None


@pytest.fixture
def session(make_session, pypi):
    pypi.wheel("sound-lts", "1.0", files={"sound.py": ""})
    pypi.wheel("sound-lts", "2.0")
    pypi.wheel("pins")
    return lambda *device, **options: make_session(*device, plugins=[Answers()], **options)


def said(result):
    return "\n".join(warning.message for warning in result.warnings)


def names(plan):
    return [package.name for package in plan.packages]


def test_a_known_provider_is_added_with_its_reason_and_stays_needed(session, pypi):
    pypi.wheel("lib", files=NEEDS_SOUND)
    plan = session().install("lib")
    assert "sound-lts<2 was added, because lib imports sound, in lib/__init__.py" in said(plan)
    assert (str(plan.packages[1].version), plan.packages[1].required_by) == ("1.0", ("lib",))
    answer = session().why("sound-lts")
    assert answer.chains == (("lib", "sound-lts<2"),)
    assert answer.reasons == ("lib imports sound, in lib/__init__.py",)
    assert session().check() == ()
    assert not session().upgrade().packages
    assert not session().uninstall([], unneeded=True).removed
    assert session().uninstall("lib", unneeded=True).removed.keys() == {"lib", "sound-lts"}


def test_no_name_is_guessed_and_an_unknown_import_is_named_every_time(session, pypi):
    pypi.wheel("lib", files={"lib/__init__.py": "from . import io", "lib/io.py": "import stray"})
    pypi.wheel("stray")
    with pytest.raises(
        NoFitError, match=r"lib: imports stray, in lib/io\.py, and nothing provides"
    ):
        session().install("lib")
    for _ in range(2):
        assert "imports stray" in said(session(allow_broken=True).install("lib"))
    assert not any("stray" in request.path for request in pypi.requests)
    assert [(finding.package, finding.rule) for finding in session().check()] == [("lib", "import")]
    session().install("stray")
    assert session().check() == ()


@pytest.mark.parametrize("how", ["no-deps", "setting", "hashes", "sync"])
def test_nothing_is_added_to_a_list_that_is_meant_to_be_complete(session, pypi, how):
    wheel = pypi.wheel("lib", files=NEEDS_SOUND)
    hashed = Requirements(files=[write("hashed.txt", f"lib==1.0 --hash=sha256:{wheel.sha256}")])
    plan = {
        "no-deps": lambda: session().install("lib", no_deps=True),
        "setting": lambda: session(no_undeclared_deps=True).install("lib"),
        "hashes": lambda: session(allow_broken=True).install(hashed),
        "sync": lambda: session(allow_broken=True).sync(write("pinned.txt", "lib==1.0")),
    }[how]()
    assert names(plan) == ["lib"]
    assert "Add 'sound-lts<2'" in said(plan)


def test_what_is_added_is_held_to_the_policy(session, pypi):
    pypi.wheel("lib", files=NEEDS_SOUND)
    with pytest.raises(NoFitError, match=r"(?s)sound-lts<2 was added.*no_undeclared_deps"):
        session(constraint=[write("limits.txt", "sound-lts>=2")]).install("lib")


def test_check_fixes_it_for_a_package_that_was_there_before(session, pypi, site):
    pypi.wheel("lib", files=NEEDS_SOUND)
    session(no_undeclared_deps=True).install("lib")
    assert [finding.fix.split(" --")[0] for finding in session().check()] == [
        "wheelhook install 'sound-lts<2'"
    ]
    assert session().fix().remaining == ()
    assert not session().uninstall([], unneeded=True).removed


def test_an_upgrade_keeps_a_module_that_another_package_counts_on(session, pypi):
    pypi.wheel("lib", files=NEEDS_SOUND)
    session().install(["lib", "sound-lts==1.0"])
    session().upgrade("sound-lts")
    assert session().check() == ()


@pytest.mark.parametrize("output", ["pylock.toml", "locked.txt"])
def test_a_lock_gets_it_unless_it_was_up_to_date_without(session, make_session, pypi, output):
    pypi.wheel("lib", files={"lib/__init__.py": "import lens, sound"})
    make_session().lock("lib", output)
    again = session().lock("lib", output)
    assert not again.changed
    assert "sound-lts<2" in said(again) and "python3-lens" in said(again)

    session().lock("lib", output, upgrade=["lib"])
    text = Path(output).read_text()
    assert "sound-lts" in text and "python3-lens" in text
    assert not session().lock("lib", output).changed
    assert names(session().sync(output)) == ["lib", "sound-lts"]


def test_apt_provides_what_only_it_has_and_what_may_not_be_added(session, pypi):
    source = "import gi, lens, pins\ngi.require_version('Panel', '1.0')"
    pypi.wheel("lib", files={"lib/__init__.py": source, "gi.py": ""})
    assert session().resolve("lib").apt == ("gir1.2-panel-1", "python3-lens")
    assert "python3-pins" in session().resolve("lib", no_deps=True).apt


def test_what_an_absent_dependency_may_bring_is_not_put_to_apt(session, pypi):
    pypi.wheel("lib", requires=["optics"], files={"lib/__init__.py": "import lens, optics, stray"})
    plan = session().install("lib", no_deps=True)
    assert plan.apt == ()
    (warning,) = plan.warnings
    assert "imports lens" in warning.message and "python3-lens" in warning.message


def test_the_owner_of_a_closed_venv_is_told_and_apts_own_module_is_enough(session, pypi, tmp_path):
    pypi.wheel("lib", files={"lib/__init__.py": "import lens"})
    closed = Environment.in_image(tmp_path / "image", "/venv", "3.11")
    write(closed.data / "pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false")
    with pytest.raises(NoFitError, match="include-system-site-packages = true"):
        session(environment=closed).install("lib")
    session(environment=closed, allow_broken=True).install("lib")
    assert {finding.rule for finding in session(environment=closed).check()} == {"import", "apt"}

    system = write(tmp_path / "dist-packages/lens.cpython-311-arm-linux-gnueabihf.so", "").parent
    folder = Environment.in_folder("other")
    seeing = Environment(**{**vars(folder), "inherited": (system,)})
    plan = session(environment=seeing).install("lib")
    assert (plan.apt, plan.warnings) == ((), ())


@pytest.mark.parametrize(("module", "sees"), [("lens", "true"), ("os", "false")])
def test_a_new_venv_sees_the_system_if_it_has_to(session, pypi, module, sees):
    pypi.wheel("lib", files={"lib/__init__.py": f"import {module}"})
    here = session(None, python=None, allow_broken=True)
    venv = here.make_venv()
    here.install("lib")
    assert f"include-system-site-packages = {sees}" in (venv / "pyvenv.cfg").read_text()
    assert run(venv / "bin/python", "-c", "import sys; print(sys.prefix)").strip() == str(venv)


def test_a_part_of_a_namespace_package_is_told_from_the_rest(session, pypi):
    pypi.wheel("acme-wheels", files={"acme/wheels/__init__.py": ""})
    pypi.wheel("acme-motors", files={"acme/motors/__init__.py": "from acme import wheels"})
    source = "from acme import motors\nimport acme.wheels"
    pypi.wheel("lib", requires=["acme-wheels"], files={"lib/__init__.py": source})
    assert names(session().install("lib")) == ["acme-motors", "acme-wheels", "lib"]
    assert session().check() == ()


def test_a_plugin_is_given_no_application_and_an_unloaded_one_is_left_alone(session, pypi):
    pypi.wheel("lens-filter", files={"lens_filter/__init__.py": "import lens"})
    plan = session().resolve("lens-filter")
    assert (plan.apt, plan.warnings) == ((), ())

    points = {"lib-1.0.dist-info/entry_points.txt": "[tester11]\nlib = lib.plugin\n"}
    pypi.wheel("lib", files={**points, "lib/plugin.py": "import tester, stray"})
    pypi.wheel("tester")
    assert said(session().resolve("lib")) == ""
    assert "imports stray" in said(session().resolve(["lib", "tester"]))


def test_a_second_module_may_need_an_extra(session, pypi):
    files = {"libd/__init__.py": "import lens, sound"}
    pypi.wheel("lib", requires=["lens; extra == 'd'"], files=files)
    plan = session().resolve("lib")
    assert (names(plan), plan.apt) == (["lib"], ())


def test_a_folder_that_a_path_file_adds_provides_its_modules(session, pypi, tmp_path):
    write(tmp_path / "code/mine.py", "")
    pypi.wheel("linked", files={"linked.pth": f"{tmp_path}/code\nsdk\n", "sdk/inner.py": ""})
    pypi.wheel("lib", requires=["linked"], files={"lib/__init__.py": "import inner, mine"})
    assert said(session().install("lib")) == ""
    assert session().check() == ()


def test_a_recipe_adds_requirements_by_board(session, pypi):
    pypi.wheel("hat")
    assert names(session(PI4).resolve("hat")) == ["hat"]
    plan = session(PI5).resolve("hat")
    assert names(plan) == ["hat", "pins"]
    assert "pins>=1 was added, because hat needs more on this board" in said(plan)


@pytest.mark.parametrize(
    ("device", "source", "expected"),
    [
        (PI4, "", ["lib", "wires"]),
        (PI5, "import wires", ["lib", "wires"]),
        ("armv7l:bookworm", "", ["lib"]),
        ("pi4:trixie-32", "", ["lib"]),
    ],
    ids=["a Pi", "piwheels is asked on demand", "another board", "another Python"],
)
def test_a_pi_gets_the_requirements_of_piwheels_twin(
    session, pypi, piwheels, device, source, expected
):
    pypi.wheel("wires")
    pypi.wheel("lib", files={"lib/__init__.py": source})
    piwheels.wheel("lib", requires=["wires"])
    assert names(session(device).resolve("lib")) == expected


@pytest.mark.usefixtures("indexes")
@pytest.mark.parametrize("installer", [["pip"], ["uv", "pip"]], ids=["pip", "uv"])
@pytest.mark.rest
def test_behind_an_installer_it_is_named_unless_the_venv_has_it(pypi, installer):
    pypi.wheel("lib", files={"lib/__init__.py": "import present, stray"})
    python = make_venv("venv")
    write(site_of(python) / "present.py", "")
    where = ["--python", python]
    words = [*where, "install"] if installer == ["pip"] else ["install", *where]
    done = attempt("wheelhook", *installer, *words, "lib")
    assert done.returncode == 1
    assert "imports stray" in done.stderr and "imports present" not in done.stderr


def test_a_part_that_debian_packages_apart_is_named_with_or_without_the_rest(session, pypi):
    pypi.wheel("lib", files={"lib/__init__.py": "import PyQt5.QtCore, PyQt5.QtSvg"})
    assert session(PI5).resolve("lib").apt == ("python3-pyqt5", "python3-pyqt5.qtsvg")
    system = write("dist-packages/PyQt5/__init__.py", "").absolute().parent.parent
    seeing = Environment(**{**vars(Environment.in_folder("other")), "inherited": (system,)})
    assert session(PI5, environment=seeing).resolve("lib").apt == ("python3-pyqt5.qtsvg",)
    write(system / "PyQt5/QtSvg.abi3.so", "")
    assert session(PI5, environment=seeing).resolve("lib").apt == ()


@pytest.mark.parametrize(("device", "is_missing"), [("pi5:trixie-64", False), (PI5, True)])
def test_a_private_module_is_in_the_pythons_that_have_it(session, pypi, device, is_missing):
    pypi.wheel("lib", files={"lib/__init__.py": "import _pyrepl.console"})
    assert (
        "imports _pyrepl" in said(session(device, allow_broken=True).resolve("lib"))
    ) == is_missing


COMMANDS = {
    "directly": ("def main():\n    import lens\n", True),
    "through calls": (
        "import sys\ndef main():\n    sys.exit(go(1))\ndef go(n):\n    import lens\n",
        True,
    ),
    "from another module": ("from .gui import main\n", True),
    "by a module's name": ("def main():\n    from app import gui\n    return gui.main()\n", True),
    "with a handler that fails": (
        "def main():\n  try:\n    import lens\n  except Exception:\n    return -1\n",
        True,
    ),
    "with a fallback": (
        "def main():\n  try:\n    import lens\n  except ImportError:\n    pass\n",
        False,
    ),
    "under an option": (
        "def main():\n    if gui():\n        go()\ndef go():\n    import lens\n",
        False,
    ),
    "never called": ("def main():\n    main()\ndef go():\n    import lens\n", False),
    "with no known cure": ("def main():\n    import absent\n", False),
}


@pytest.mark.parametrize(("code", "is_named"), COMMANDS.values(), ids=COMMANDS)
def test_what_a_command_imports_in_its_functions(session, pypi, code, is_named):
    files = {"app/__init__.py": code, "app/gui.py": "def main():\n    import lens\n"}
    pypi.wheel("app", scripts=["app"], files=files)
    plan = session().resolve("app")
    assert (plan.apt, bool(said(plan))) == (("python3-lens",) * is_named, is_named)


def test_a_backport_does_not_hide_the_standard_library_in_a_folder(make_session, pypi, site):
    pypi.wheel("enum", "1.0")  # whose one module has that name
    pypi.wheel("app", requires=["enum"])
    make_session().install("app")
    run(sys.executable, "-c", "import json, app", PYTHONPATH=site)
    assert make_session().check() == () and not make_session().install("app").packages


def test_the_first_stop_also_names_the_builds_that_a_recipe_brings(make_session, pypi):
    pypi.wheel("hat", requires=["bus"])
    pypi.sdist("bus")
    pypi.sdist("pins")
    with pytest.raises(NoFitError) as stop:
        make_session(PI5, plugins=[Answers()]).resolve("hat")
    assert sorted(stop.value.builds) == ["bus", "pins"]
