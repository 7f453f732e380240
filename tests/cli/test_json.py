"""--json has the keys that reference/json.md promises. It may have more."""

import itertools
import json
import subprocess
from pathlib import Path

from support import PI4, write

PLAN = "format device packages unchanged removed apt warnings replay"
LOCK = "format path changed plans warnings"
PACKAGE = "name version filename url sha256 source apt required_by built"
LISTED = "name version requested asked inherited requires required_by url editable"
SHOWN = f"{LISTED} summary home_page license location wheel apt commands files"
DEVICE = """
    format name machine arm_level hard_float python implementation abi libc libc_version glibcxx os
    kernel board page_size
"""

# In the order in which they run: a command, and the keys of each object in its result.
# "packages.0" is the first item of the list under "packages", and "" is the result itself.
RESULTS = [
    ("install app==1.0", {"": PLAN, "packages.0": PACKAGE, "device": DEVICE}),
    ("install app==1.0", {"unchanged.0": "name version"}),
    ("list", {"": "format packages", "packages.0": LISTED}),
    ("list --outdated", {"packages.0": f"{LISTED} latest needs_build latest_source"}),
    ("show app", {"": "format packages", "packages.0": SHOWN}),
    ("why lib", {"": f"format {LISTED} chains reasons"}),
    ("upgrade app", {"": PLAN, "warnings.0": "rule message"}),
    ("rollback --list", {"": "format changes", "changes.0": "time size added removed"}),
    ("rollback", {"": "format change", "change": "time size added removed"}),
    ("uninstall lib", {"": PLAN, "removed.0": "name version"}),
    ("check", {"": "format device findings", "findings.0": "package rule message fix"}),
    ("check --fix", {"": f"{PLAN} findings found", "found.0": "package rule message fix"}),
    ("lock app", {"": LOCK, "plans.0": PLAN}),
    ("bundle app -o bundle --no-compile", {"": LOCK, "plans.0": PLAN}),
    ("sync", {"": PLAN}),
    (
        "explain app",
        {
            "": "format name device chosen provisional failure warnings releases",
            "chosen": PACKAGE,
            "releases.0": "version notes files",
            "releases.0.files.0": "filename source rejected warnings",
        },
    ),
    ("device", {"": f"{DEVICE} evidence"}),
    ("device --list", {"": "format devices", "devices.0": DEVICE}),
    ("plugins", {"": "format plugins", "plugins.0": "name origin hooks enabled"}),
    ("cache info", {"": "format path wheels size limit freed roots"}),
    ("enable", {"": "format files", "files.0": "path outcome"}),
    ("disable", {"": "format files", "files.0": "path outcome"}),
    ("tool install app==1.0", {"": f"{PLAN} tool commands"}),
    ("tool list", {"": "format tools", "tools.0": "name version commands venv"}),
    ("tool upgrade app", {"": "format tools", "tools.0": f"{PLAN} tool"}),
    ("tool uninstall app", {"": "format removed"}),
    ("install app=1", {"": "format error", "error": "kind message"}),
    (
        "install source-only",
        {
            "error": "kind message blockers rejections builds apt",
            "error.blockers.0": "name version required_by",
            "error.rejections.0": "name version rule cause message",
        },
    ),
]
STATUS = {"check": 1, "install app=1": 2, "install source-only": 1}


def part_of(result, path):
    for step in filter(None, path.split(".")):
        result = result[int(step) if step.isdigit() else step]
    return result


def test_each_command_prints_the_documented_keys(cli, pypi, python, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    for version in "1.0", "2.0":
        pypi.wheel("app", version, requires=["lib"], scripts=["app"])
    pypi.sdist("app", "2.1")
    pypi.wheel("lib")
    pypi.sdist("source-only")
    for command, objects in RESULTS:
        result = cli(*command.split(), "--json", status=STATUS.get(command, 0)).json
        assert result["format"] == 1
        for path, keys in objects.items():
            assert set(keys.split()) - part_of(result, path).keys() == set(), (command, path)

    serve = ["wheelhook", "serve", "--port", "0", "--json"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = "".join(itertools.takewhile(lambda line: line != "}\n", server.stdout)) + "}"
        finally:
            server.terminate()
    assert json.loads(printed).keys() >= {"format", "url"}


def test_a_message_names_flags_in_text_and_in_json_alike(cli, pypi, monkeypatch):
    write(
        "plugins/advice.py",
        "from wheelhook import Verdict, hookimpl\n"
        "@hookimpl\n"
        "def wheelhook_judge(file):\n"
        "    return Verdict.warn('advice', 'try `no_piwheels` or `Session.fix()`')\n",
    )
    write("plugins/advice-1.0.dist-info/METADATA", "Name: advice\nVersion: 1.0\n")
    write("plugins/advice-1.0.dist-info/entry_points.txt", "[wheelhook]\nadvice = advice")
    monkeypatch.syspath_prepend(Path("plugins").absolute())
    pypi.wheel("lib")
    for command in "install lib --dry-run", "explain lib --all":
        for form in [], ["--json"]:
            said = "".join(cli(*command.split(), *form, "--device", PI4))
            assert "try --no-piwheels or `wheelhook check --fix`" in said
            assert "no_piwheels" not in said


def test_a_packages_own_text_is_shown_as_it_is(cli, pypi, site):
    pypi.wheel("lib", headers=["Summary: A faster `json`"])
    cli("install", "lib", "--target", site)
    for form in [], ["--json"]:
        assert "A faster `json`" in cli("show", "lib", "--target", site, *form).out
