"""One table of situations, through every route by which a wheel can be judged."""

import os
from typing import NamedTuple

import pytest
from support import attempt, elf, installed, write

from wheelhook import NoFitError

pytestmark = pytest.mark.usefixtures("indexes", "policy")
NATIVE = f"py3-none-linux_{os.uname().machine}"
JUDGES = ["binary", "requires-python", "policy"]
POLICY = """
from wheelhook import Verdict, hookimpl

@hookimpl
def wheelhook_judge(file):
    if file.build_tag == "1banned":
        return Verdict.reject("policy", "its build is banned")
    if "suspect" in file.build_tag:
        return Verdict.suspect("policy", "its build is suspect")

@hookimpl
def wheelhook_judge_release(release):
    if release.version.local == "recalled":
        return Verdict.reject("policy", "the release was recalled")

@hookimpl
def wheelhook_inspect(wheel):
    if "lib/ok" in wheel.members:
        return Verdict.clear("policy", "it looks fine")
    if "lib/secret" in wheel.members:
        return Verdict.reject("policy", "it holds a secret")
    if "lib/odd" in wheel.members:
        return Verdict.warn("policy", "it holds something odd")

@hookimpl
def wheelhook_planned(wheels):
    if any("lib/veto" in wheel.members for wheel in wheels):
        return Verdict.reject("policy", "the plan is against policy")
"""


class Situation(NamedTuple):
    """The newest wheel of `lib`, and the answer that every route must give."""

    answer: str
    words: str = ""
    version: str = "2.0"
    tag: str = "py3-none-any"
    files: dict | None = None
    requires_python: str | None = None


SITUATIONS = {
    "a sound wheel": Situation("fits"),
    "code for another CPU": Situation(
        "rejected", "is arm code", tag=NATIVE, files={"lib/_native.abi3.so": elf("v6")}
    ),
    "a damaged library": Situation(
        "rejected", "damaged", tag=NATIVE, files={"lib/_native.abi3.so": elf("v6")[:200]}
    ),
    "a newer Python": Situation("rejected", "needs Python >=4", requires_python=">=4"),
    "a rule on the file": Situation("rejected", "is banned", tag="1banned-py3-none-any"),
    "a rule on the release": Situation("rejected", "recalled", version="2.0+recalled"),
    "a rule on the contents": Situation("rejected", "a secret", files={"lib/secret": ""}),
    "a suspicion that stands": Situation("rejected", "is suspect", tag="1suspect-py3-none-any"),
    "a suspicion that is cleared": Situation(
        "fits", tag="1suspect-py3-none-any", files={"lib/ok": ""}
    ),
    "a warning on the contents": Situation("fits", "something odd", files={"lib/odd": ""}),
    "a veto": Situation("vetoed", "against policy", files={"lib/veto": ""}),
}


@pytest.fixture
def policy(tmp_path, monkeypatch):
    """Installs the plugin, for this process and for those that it starts."""
    folder = tmp_path / "plugin"
    write(folder / "one_answer_policy.py", POLICY)
    write(folder / "policy-1.dist-info/METADATA", "Name: policy\nVersion: 1\n")
    write(folder / "policy-1.dist-info/entry_points.txt", "[wheelhook]\npolicy = one_answer_policy")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))


@pytest.fixture(params=SITUATIONS.values(), ids=SITUATIONS)
def situation(request, pypi):
    newest = request.param
    pypi.wheel("lib", "1.0")
    pypi.wheel(
        "lib",
        newest.version,
        newest.tag,
        files=newest.files,
        requires_python=newest.requires_python,
    )
    return newest


def answer_in(folder, situation):
    """What the version that was installed says of the newest wheel."""
    return {f"{situation.version} pypi": "fits", "1.0 pypi": "rejected"}[installed(folder)["lib"]]


def install(make_session, situation, site):
    """The answer of a plain install, and all that it said."""
    try:
        plan = make_session(None).install("lib")
    except NoFitError as error:
        return "vetoed", str(error)
    return answer_in(site, situation), str(plan.warnings)


def test_install(make_session, situation, site):
    answer, said = install(make_session, situation, site)
    assert answer == situation.answer
    assert situation.words in said


def test_install_into_a_folder_that_has_it_already(make_session, situation, site):
    make_session(None, disable_plugin=JUDGES).install("lib")
    assert answer_in(site, situation) == "fits"
    answer, said = install(make_session, situation, site)
    if situation.answer == "rejected":
        assert answer == "rejected"
        assert situation.words in said
    else:  # a veto is of a change, and there is none
        assert answer == "fits"


def test_install_of_an_earlier_plan(make_session, situation, site):
    plan = make_session(None, disable_plugin=JUDGES).resolve("lib")
    if situation.answer == "fits":
        assert situation.words in str(make_session(None).install(plan).warnings)
        assert answer_in(site, situation) == "fits"
    else:
        with pytest.raises(NoFitError, match=situation.words):
            make_session(None).install(plan)
        assert not site.exists()


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("host", [["pip"], ["uv", "pip"]], ids=["pip", "uv"])
def test_behind_a_host(host, situation, site):
    done = attempt("wheelhook", *host, "install", "--target", site, "lib")
    assert (answer_in(site, situation) if done.returncode == 0 else "vetoed") == situation.answer
    assert situation.words in done.stderr


def test_check(make_session, situation):
    make_session(None, disable_plugin=JUDGES).install("lib")
    events = []
    findings = make_session(None, on_event=events.append).check()
    assert bool(findings) == (situation.answer != "fits")
    assert situation.words in str(findings or events)
