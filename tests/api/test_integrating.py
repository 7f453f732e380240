"""What a program on the library meets first."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PI4, ROOT, V7, elf, installed, make_venv, run, site_of, write

import wheelhook
from wheelhook import (
    CancelledError,
    InputError,
    NoFitError,
    Session,
    VerificationError,
    judge_document,
)
from wheelhook.model.settings import DECLARATIONS, flag_of


def chosen_from(piwheels, name, requirement=None):
    return judge_document(piwheels.document(name), PI4, requirement).chosen


def test_the_chosen_file_is_installed_though_an_index_has_a_newer(
    make_session, pypi, piwheels, site
):
    piwheels.wheel("lib", "1.0", V7, requires=["dep"])
    pypi.wheel("lib", "1.0"), pypi.wheel("lib", "2.0"), pypi.wheel("dep"), pypi.wheel("other")
    session = make_session()
    session.install([chosen_from(piwheels, "lib"), "other"])
    assert installed(site) == {"lib": "1.0 piwheels", "dep": "1.0 pypi", "other": "1.0 pypi"}
    assert not session.install(chosen_from(piwheels, "lib")).packages


def test_the_chosen_file_replaces_another_of_its_version(make_session, pypi, piwheels, site):
    pypi.wheel("lib", "1.0")
    make_session(no_piwheels=True).install("lib")
    piwheels.wheel("lib", "1.0", V7)
    make_session().install(chosen_from(piwheels, "lib"))
    assert installed(site) == {"lib": "1.0 piwheels"}


def test_what_explain_chose_keeps_its_extras_and_bounds(make_session, pypi, site):
    more = {"requires": ['dep; extra == "more"'], "headers": ["Provides-Extra: more"]}
    pypi.wheel("lib", "1.0", **more), pypi.wheel("lib", "2.0", **more), pypi.wheel("dep")
    session = make_session()
    session.install(session.explain("lib[more]<2").chosen)
    assert installed(site) == {"lib": "1.0 pypi", "dep": "1.0 pypi"}
    assert session.show("lib").package.asked == "lib[more]<2"


def test_a_chosen_file_is_verified_and_nothing_takes_its_place(make_session, piwheels, site):
    piwheels.wheel("lib", "1.0", V7)
    piwheels.wheel("lib", "2.0", V7, files={"lib/_speedups.so": elf("x86_64")})
    with pytest.raises(NoFitError, match=r"lib-2.0.* does not fit"):
        make_session().install(chosen_from(piwheels, "lib"))
    piwheels.serve_instead(piwheels.wheel("lib", "3.0", V7), b"other bytes")
    with pytest.raises(VerificationError):
        make_session().install(chosen_from(piwheels, "lib"))
    assert installed(site) == {}


def test_a_chosen_file_can_be_downloaded(make_session, piwheels):
    built = piwheels.wheel("lib", "1.0", V7)
    (path,) = make_session().download(chosen_from(piwheels, "lib"), "wheels")
    assert path.read_bytes() == built.data


def test_installing_no_choice_is_a_clear_error(make_session, piwheels):
    piwheels.release("lib", "1.0", skip_reason="binary only")
    with pytest.raises(InputError, match="nothing was chosen"):
        make_session().install(chosen_from(piwheels, "lib"))


def test_a_cancel_ends_one_call_and_one_between_calls_ends_none(make_session, pypi, site):
    pypi.wheel("lib")
    cancels = [True]
    session = make_session(on_event=lambda event: cancels and cancels.pop() and session.cancel())
    with pytest.raises(CancelledError):
        session.install("lib")
    assert installed(site) == {}
    session.cancel()
    session.install("lib")
    assert installed(site) == {"lib": "1.0 pypi"}


def test_events_count_the_packages_and_say_when_each_is_done(make_session, pypi, site):
    pypi.wheel("app", requires=["lib"]), pypi.wheel("lib")
    seen = []

    def record(event):
        if event.phase in ("plan", "done"):
            seen.append((event.phase, event.package, event.total, len(installed(site))))

    session = make_session(on_event=record)
    session.install("app")
    assert seen == [("plan", "", 2, 0), ("done", "app", None, 2), ("done", "lib", None, 2)]
    seen.clear()
    session.uninstall("app")
    assert seen == [("plan", "", 1, 2), ("done", "app", None, 1)]


@pytest.mark.parametrize(
    ("asked", "kind"),
    [
        (["typo"], "no-such-project"),
        (["lib>5"], "no-such-version"),
        (["lib<2", "app"], "conflict"),
        (["source"], "needs-build"),
        (["withdrawn"], "rejected"),
    ],
)
def test_a_blocker_says_why_it_is_in_the_way(make_session, pypi, asked, kind):
    pypi.wheel("lib", "1.0"), pypi.wheel("lib", "2.0"), pypi.wheel("app", requires=["lib>=2"])
    pypi.sdist("source"), pypi.wheel("withdrawn"), pypi.release("withdrawn", "1.0", yanked=True)
    with pytest.raises(NoFitError) as raised:
        make_session().install(asked)
    assert [blocker.kind for blocker in raised.value.blockers] == [kind]
    assert " --" not in str(raised.value)


def messages_of_errors(source):
    for node in ast.walk(ast.parse(source)):
        name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if name.endswith("Error") or name.startswith("Verdict."):
            parts = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
            yield from (part for part in parts if isinstance(part, str))


def test_no_error_of_the_library_names_a_flag_or_a_command():
    flags = [flag_of(name) for name, declared in DECLARATIONS.items() if declared.commands]
    flags += ["--apt", "--python", "--target", "--reinstall", "--venv", "--fix", "--dry-run"]
    ours = re.compile(rf"({'|'.join(flags)})(?![\w-])|`wheelhook \w")
    messages = [
        (path.name, message)
        for path in (ROOT / "src/wheelhook").rglob("*.py")
        if not {"cli", "gateway"} & set(path.parts)
        for message in messages_of_errors(path.read_text())
    ]
    assert len(messages) > 300
    assert [found for found in messages if ours.search(found[1])] == []


def with_wheelhook(python):
    """Let a venv's Python import wheelhook and its dependencies, without installing them."""
    folders = [Path(wheelhook.__file__).parent.parent, Path(pytest.__file__).parent.parent]
    write(site_of(python) / "wheelhook.pth", "".join(f"{folder}\n" for folder in folders))
    return python


def test_a_session_uses_the_venv_that_it_runs_in_unless_another_is_active(indexes, pypi):
    pypi.wheel("lib"), pypi.wheel("other")
    python, active = with_wheelhook(make_venv("own")), make_venv("active").parent.parent
    make_venv(".venv")
    program = "import sys, wheelhook; wheelhook.Session().install(sys.argv[1])"
    run(python, "-c", program, "lib")
    run(python, "-c", program, "other", VIRTUAL_ENV=active)
    assert [list(installed(venv)) for venv in ("own", "active", ".venv")] == [
        ["lib"],
        ["other"],
        [],
    ]


def test_the_command_line_never_installs_beside_itself_unasked(indexes, pypi):
    pypi.wheel("lib")
    python = with_wheelhook(make_venv("own"))
    done = subprocess.run([python, "-m", "wheelhook", "install", "lib"], capture_output=True)
    assert (done.returncode, installed("own")) == (2, {})


def test_system_packages_come_once_between_the_plan_and_the_commit(indexes, piwheels, python):
    piwheels.wheel("lib", apt=["libnever9"])
    steps = []

    def install_apt(packages):
        steps.append((list(packages), installed("venv")))

    def record(event):
        if event.kind == "step" and event.phase == "resolve":
            steps.append("resolve")

    session = Session(python=python, install_apt=install_apt, on_event=record)
    session.install("lib", dry_run=True)
    assert steps == ["resolve"]
    session.install("lib")
    assert steps == ["resolve", "resolve", (["libnever9"], {})]
    assert installed("venv") == {"lib": "1.0 piwheels"}


def test_piped_requirements_survive_apt(indexes, pypi, python):
    pypi.wheel("lib")
    run(sys.executable, "-m", "wheelhook", "install", "-r", "-", "--apt", "-p", python, stdin="lib")
    assert installed("venv") == {"lib": "1.0 pypi"}
