"""The cause of a rejection decides whether a file stays in a uv.lock, for other machines."""

import re
from pathlib import Path

import pytest
from support import MANY_64, V7, run, write

PROJECT = (
    '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["lib"]'
)
PLUGIN = """
from wheelhook import Cause, Verdict, hookimpl

@hookimpl
def wheelhook_judge(file):
    if {condition}:
        return Verdict.reject("ours", "not this one", cause=Cause.{cause})
"""


def locked_when_rejecting(condition, cause):
    """The wheels in uv.lock, under a plugin that rejects the files that meet a condition."""
    write("extra/mine.py", PLUGIN.format(condition=condition, cause=cause))
    write("extra/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write("extra/mine-1.dist-info/entry_points.txt", "[wheelhook]\nmine = mine\n")
    write("pyproject.toml", PROJECT)
    run("wheelhook", "uv", "lock", PYTHONPATH=Path("extra").absolute())
    return set(re.findall(r"lib-[^/]+\.whl", Path("uv.lock").read_text()))


@pytest.mark.parametrize(("cause", "is_kept"), [("OTHER_PLATFORM", True), ("UNFIT", False)])
def test_any_rule_can_say_that_a_file_is_only_for_other_devices(indexes, pypi, cause, is_kept):
    plain, rejected = pypi.wheel("lib"), pypi.wheel("lib", tag="py311-none-any")
    locked = locked_when_rejecting("'py311' in file.filename", cause)
    assert plain.filename in locked and (rejected.filename in locked) == is_kept


def test_a_universal_lock_is_not_shown_a_forbidden_file(indexes, pypi):
    kept = {pypi.wheel("lib").filename, pypi.wheel("lib", tag=MANY_64).filename}
    pypi.wheel("lib", tag=V7)
    pypi.wheel("lib", tag="cp311-cp311-win_amd64")
    assert locked_when_rejecting(f"file.filename not in {kept}", "FORBIDDEN") == kept
