import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import DATA, MANY_64, PI5, V6, ZERO, installed, run

import wheelhook
from wheelhook import (
    InputError,
    InstallError,
    Verdict,
    hookimpl,
    judge_document,
    testing,
    toolkit,
)


def test_each_step_works_alone_and_prints_nothing(make_session, pypi, site, capfd):
    wheel = pypi.wheel("lib")
    events = []
    session = make_session(on_event=events.append)
    plan = session.resolve("lib")
    assert not site.exists()
    assert [path.read_bytes() for path in session.download(plan, "wheels")] == [wheel.data]
    session.prune_cache(0)
    assert session.install(plan).packages == plan.packages and installed(site) == {
        "lib": "1.0 pypi"
    }
    assert ("download", len(wheel.data), len(wheel.data)) in [
        (e.kind, e.done, e.total) for e in events
    ]
    assert tuple(capfd.readouterr()) == ("", "")
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.packages = ()


def test_a_plan_that_no_longer_holds_is_refused(make_session, pypi):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    session = make_session()
    session.install("lib")
    plan = session.resolve("app")
    with pytest.raises(InputError, match="the plan is for"):
        make_session(PI5).install(plan)
    session.uninstall("lib")
    with pytest.raises(InstallError, match="no longer installed"):
        session.install(plan)


def test_sessions_in_threads_do_not_meet(make_session, pypi):
    class NoTwos:
        @hookimpl
        def wheelhook_judge(self, file):
            return Verdict.reject("twos", "no") if file.version.major == 2 else None

    for version in "1.0", "2.0":
        pypi.wheel("lib", version, V6, marker="zero")
        pypi.wheel("lib", version, MANY_64, marker="five")
    sessions = [
        make_session(ZERO, target=f"t{n}", plugins=[NoTwos()])
        if n % 2
        else make_session(PI5, target=f"t{n}")
        for n in range(6)
    ]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda session: session.install("lib"), sessions))
    assert [installed(f"t{n}")["lib"] for n in range(6)] == ["2.0 five", "1.0 zero"] * 3


def test_the_rules_alone_touch_no_file_or_socket():
    script = f"""
import sys, wheelhook
document = open({str(DATA / "piwheels/pyverbs.json")!r}).read()
wheelhook.judge_document(document, "pi5:trixie-64")  # imports are files too
watched = ("open", "os.", "socket", "subprocess")
def watch(event, details):
    is_our_own_table = event == "open" and str(details[0]).startswith(wheelhook.__path__[0])
    if event.startswith(watched) and not is_our_own_table:
        print(event)
sys.addaudithook(watch)
print(wheelhook.judge_document(document, "pi-zero:bookworm").chosen.version)
"""
    assert run(sys.executable, "-c", script) == "59.0\n"
    with pytest.raises(InputError):
        judge_document("[]", ZERO)


def test_every_public_name_can_be_imported_and_has_types():
    for module in wheelhook, toolkit, testing:
        assert [name for name in module.__all__ if not hasattr(module, name)] == []
    for name in set(toolkit.__all__) & set(wheelhook.__all__):
        assert getattr(toolkit, name) is getattr(wheelhook, name)
    assert Path(wheelhook.__file__).with_name("py.typed").exists()
