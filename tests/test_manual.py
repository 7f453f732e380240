"""Runs the manual's samples and the examples."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from command_line import parse
from support import (
    ROOT,
    V6,
    V7,
    ZERO,
    attempt,
    command_names,
    install_plugin,
    installed,
    make_venv,
    run,
    write,
)

import wheelhook
from wheelhook import Session, testing, toolkit
from wheelhook.model.settings import DECLARATIONS

DOCS = ROOT / "plugin_docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page, *languages):
    return re.findall(rf"(?ms)^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text())


@pytest.mark.parametrize(
    "sample", blocks(DOCS / "reference/api.md", "python"), ids=lambda text: text.split()[3]
)
def test_an_api_sample_runs(sample, indexes, pypi):
    pypi.wheel("flask", "3.0", scripts=["flask"])
    run(sys.executable, write("sample.py", sample))


def test_the_installer_page_goes_from_a_piwheels_document_to_an_install(indexes, pypi, piwheels):
    fitting = piwheels.wheel("spidev", "3.5", V6, requires=["lib"])
    piwheels.wheel("spidev", "3.6", V7)
    pypi.wheel("spidev", "4.0")
    pypi.wheel("lib")
    (sample,) = blocks(DOCS / "installer.md", "python")
    assert fitting.sha256 in run(sys.executable, write("sample.py", sample))
    assert installed("libs") == {"spidev": "3.5 piwheels", "lib": "1.0 pypi"}


def test_every_public_name_is_in_the_manual():
    text = "\n".join(page.read_text() for page in PAGES)
    in_code = " ".join(re.findall(r"(?ms)^```.*?^```|`[^`]+`|^## \w+$", text))
    methods = [name for name in vars(Session) if not name.startswith("_")]
    public = {*wheelhook.__all__, *toolkit.__all__, *testing.__all__, *methods} - {"__version__"}
    assert sorted(public - set(re.findall(r"\w+", in_code))) == []


def test_every_command_in_the_manual_parses():
    text = "\n".join(
        block for page in PAGES for block in blocks(page, "sh", "console", "dockerfile", "ini")
    )
    names = "|".join(command_names())
    lines = re.findall(rf"(?m)(?:^|[ /])wheelhook(?:\.pyz)? ((?:{names})\b[^&\n]*)", text)
    assert len(lines) > 25
    for line in lines:
        assert parse(*shlex.split(line)), line


def test_the_first_page_and_the_readme_begin_alike():
    readme = (ROOT / "README.md").read_text().replace("plugin_docs/", "")
    assert (DOCS / "index.md").read_text().startswith(readme.partition("## Run the tests")[0])


def test_the_references_leave_nothing_out():
    def missing(page, names):
        return [name for name in names if f"`{name}" not in (DOCS / page).read_text()]

    own = [name for name, declared in DECLARATIONS.items() if not declared.is_borrowed]
    assert missing("reference/settings.md", [name.replace("_", "-") for name in own]) == []
    assert missing("reference/commands.md", command_names()) == []
    plugins = Session(ZERO, read_config=False).plugins()
    names = [plugin.name for plugin in plugins if "wheelhook_sources" not in plugin.hooks]
    assert names and missing("reference/hooks.md", missing("selection.md", names)) == []


@pytest.mark.rest
def test_the_tutorials_plugin_changes_the_choice_of_every_installer(indexes, pypi, monkeypatch):
    tutorial = DOCS / "first-plugin.md"
    for block in blocks(tutorial, "python", "toml"):
        write(block.partition("\n")[0].removeprefix("# "), block)
    pypi.wheel("six", "1.16.0")
    pypi.wheel("six", "1.17.0")
    without = ["wheelhook", "install", "six", "--dry-run", "--disable-plugin", "blocklist"]
    assert "six 1.17.0" in run(*without)
    install_plugin("./blocklist", monkeypatch)
    for number, line in enumerate(blocks(tutorial, "sh")[-1].splitlines()):
        python = make_venv(f"venv{number}")
        done = attempt(*shlex.split(line), VIRTUAL_ENV=python.parent.parent, PIP_PYTHON=python)
        assert (
            installed(f"venv{number}") == {"six": "1.16.0 pypi"}
            and "on our blocklist" in done.stderr
        )
    assert number == 2 and "1 passed" in run("pytest", "-q", "blocklist")


@pytest.mark.rest
def test_the_warnings_remedy_example(indexes, pypi, site, monkeypatch):
    compiling = "['cc', '-Wall', '-Werror', '-c', 'a.c', *shlex.split(os.environ['CPPFLAGS'])]"
    pypi.sdist(
        "strict",
        before="import os, shlex, subprocess; open('a.c', 'w').write('void f() { int unused; }'); "
        f"subprocess.run({compiling}, check=True)",
    )
    command = ["wheelhook", "install", "strict", "--build", "strict", "--target", site]
    assert "unused variable" in attempt(*command).stderr
    install_plugin(ROOT / "examples/warnings-remedy", monkeypatch)
    assert "was built with the compiler's warnings turned off" in attempt(*command).stderr
    assert installed(site) == {"strict": "1.0 built"}


@pytest.mark.rest
def test_the_licence_policy_example(indexes, pypi, site, monkeypatch):
    install_plugin(ROOT / "examples/licence-policy", monkeypatch)
    for version, licence in ("1.0", "GPL-3.0-only OR ISC"), ("2.0", "ISC AND SSPL-1.0"):
        pypi.wheel("lib", version, headers=[f"License-Expression: {licence}"])
    assert "add it to `allow`" in attempt("wheelhook", "install", "lib", "--target", site).stderr
    write("wheelhook.toml", '[plugin.licence-policy]\nallow = ["ISC"]')
    run("wheelhook", "install", "lib", "--target", site)
    assert installed(site) == {"lib": "1.0 pypi"}


def test_the_image_installer_example(indexes, piwheels):
    piwheels.wheel("app", scripts=["app"], apt=["libgomp1"])
    assert "sudo apt install libgomp1" in run(
        sys.executable, ROOT / "examples/provision_image.py", "mnt", ZERO, "app"
    )
    assert Path("mnt/opt/app/bin/app").read_text().startswith("#!/opt/app/bin/python\n")
    assert installed("mnt/opt/app/lib/python3.11/site-packages") == {"app": "1.0 piwheels"}
    assert str(Path("mnt/opt/app/bin/python").readlink()) == "/usr/bin/python3"
