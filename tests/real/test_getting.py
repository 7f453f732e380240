"""get-wheelhook.py, run by Debian's Python as the README says."""

import os
import re

import pytest
from support import ROOT, attempt, run

pytestmark = pytest.mark.real
(LINE,) = re.findall(r"(?m)^python3 get-wheelhook.*", (ROOT / "README.md").read_text())


def after_getting_it(command, **variables):
    return attempt(
        "sh", "-c", f'cd "$0" && {LINE} && {command}', ROOT, PATH=os.defpath, **variables
    )


def test_it_becomes_a_command_that_a_failed_upgrade_and_a_namesake_leave_alone(pypi):
    done = after_getting_it("wheelhook tool list")
    assert re.search(r"(?m)^wheelhook \d", done.stdout), done.stderr
    command = "home/.local/bin/wheelhook"
    version = run(command, "--version")
    failed = after_getting_it("true", PIP_INDEX_URL=pypi.simple)
    assert failed.returncode and "run this again" in failed.stderr
    pypi.wheel("wheelhook", "99", scripts=["wheelhook"])
    run(command, "tool", "upgrade", "wheelhook", WHEELHOOK_INDEX_URL=pypi.simple)
    assert run(command, "--version") == version
    assert "No problems" in after_getting_it("wheelhook tool check wheelhook").stdout
