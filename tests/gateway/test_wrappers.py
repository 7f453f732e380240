import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import MANY_64, attempt, elf, installed, make_venv, run, write
from werkzeug import Response

from wheelhook.gateway.arguments import CommandLine
from wheelhook.testing import build_wheel

pytestmark = pytest.mark.usefixtures("indexes")
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {}\n'
GATEWAY = re.compile(r"wheelhook-\w+/")
NATIVE = f"py3-none-linux_{os.uname().machine}"
FOREIGN_CODE = {"lib/_native.abi3.so": elf("v6")}


@pytest.fixture(params=["pip", "pip 23.0", "uv"])
def install(request, python, monkeypatch):
    """`wheelhook HOST install` into the `python` venv."""
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parent.parent))
    if request.param == "pip 23.0":
        launcher = (
            f"#!{python}\nimport sys; sys.path.append({request.getfixturevalue('old_pip')!r})\n"
        )
        write(
            "venv/bin/pip", launcher + "from pip._internal.cli.main import main; sys.exit(main())"
        ).chmod(0o755)
        monkeypatch.setenv("PATH", str(python.parent), prepend=":")
    installer = {"pip": ["pip", "--python", python], "pip 23.0": ["pip"], "uv": ["uv", "pip"]}[
        request.param
    ]
    return lambda *arguments, **variables: attempt(
        "wheelhook", *installer, "install", *arguments, **variables
    )


@pytest.mark.matrix(step=7)
def test_the_installer_takes_our_choice_and_the_notes_follow(install, pypi, piwheels, python):
    pypi.sdist("lib", "2.0")
    piwheels.wheel("lib", apt=["libnot-here1"], requires=["dep"])
    pypi.wheel("dep")
    piwheels.wheel("dep")
    pypi.wheel("dep", "2.0rc1")
    pypi.wheel("dep", "3.0")
    pypi.release("dep", "3.0", yanked=True)
    done = install("lib")
    assert (
        run(python, "-c", "import lib, dep; print(lib.MARKER, dep.MARKER, dep.VERSION)")
        == "piwheels pypi 1.0\n"
    )
    assert (
        "lib 1.0 was chosen, not 2.0" in done.stderr
        and "sudo apt install libnot-here1" in done.stderr
    )


@pytest.mark.matrix(step=7)
def test_no_index_goes_round_the_gateway_and_each_still_serves(install, make_index, pypi, piwheels):
    flagged, filed, configured = (make_index(name) for name in ("flagged", "filed", "configured"))
    for index in flagged, filed, configured:
        index.wheel(index.name)
        index.sdist(index.name, "2.0", before="raise SystemExit('bypassed')")
    pypi.wheel("lib")
    piwheels.wheel("lib", "2.0")
    piwheels.release("lib", "2.0", skip_reason="deleted")
    build_wheel("linked", marker="folder").save("my reqs/wheels")
    build_wheel("linked", "2.0", NATIVE, files=FOREIGN_CODE).save("my reqs/wheels")
    write(
        "my reqs/inner.txt",
        f"--extra-index-url {filed.simple}\n-f wheels\nfiled\nlinked\n".encode("utf-16"),
    )
    write("my reqs/plain.txt", "configured")
    write("my reqs/all.txt", f"-i {piwheels.simple}\n-r inner.txt\n-r plain.txt\nlib\nflagged\n")
    write("pip.conf", f"[global]\nextra-index-url = {piwheels.simple} {configured.simple}\n")
    write("uv.toml", f'[[index]]\nurl = "{configured.simple}"\n')
    done = install(
        "-r",
        "my reqs/all.txt",
        f"--extra-index-url={flagged.simple}",
        PIP_CONFIG_FILE="pip.conf",
        UV_INDEX=piwheels.simple,
    )
    expected = {name: f"1.0 {name}" for name in ("flagged", "filed", "configured")}
    assert installed("venv") == expected | {"lib": "1.0 pypi", "linked": "1.0 folder"}, done.stderr


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("how", ["variable", "configuration"])
def test_a_proxy_carries_our_requests_but_not_the_installers(install, make_index, pypi, how):
    proxy = make_index("proxy")
    proxy.wheel("lib")
    write("pip.conf", f"[global]\nproxy = {proxy.url}\n")
    done = install(
        "lib",
        **({"HTTP_PROXY": proxy.url} if how == "variable" else {"PIP_CONFIG_FILE": "pip.conf"}),
    )
    assert installed("venv") == {"lib": "1.0 proxy"}, done.stderr
    assert not any(GATEWAY.search(request.path) for request in proxy.requests)


def test_a_hash_from_standard_input_picks_its_twin(install, pypi, piwheels):
    pypi.wheel("lib")
    done = install(
        "--require-hashes",
        "-r",
        "-",
        stdin=f"lib==1.0 --hash=sha256:{piwheels.wheel('lib').sha256}",
    )
    assert installed("venv") == {"lib": "1.0 piwheels"}, done.stderr


@pytest.mark.matrix(step=7)
def test_an_older_wheel_is_inspected_when_the_installer_asks_for_it(install, pypi):
    pypi.wheel("app", requires=["lib<3"])
    pypi.wheel("lib", "3.0")
    pypi.wheel("lib", "1.0")
    pypi.wheel("lib", "2.0", NATIVE, files=FOREIGN_CODE)
    done = install("app")
    assert installed("venv") == {"app": "1.0 pypi", "lib": "1.0 pypi"}, done.stderr


@pytest.mark.matrix(step=7)
def test_a_failure_is_explained_under_the_installers_own(install, pypi, piwheels):
    pypi.wheel("app", requires=["lib"])
    pypi.sdist("lib")
    piwheels.release("lib", "1.0", skip_reason="too slow")
    done = install("app")
    assert done.returncode == 1 and re.search(
        r'(?s)required by app 1.0.*"too slow".*WHEELHOOK_BUILD=lib wheelhook', done.stderr
    )
    install("app", WHEELHOOK_BUILD="lib")
    assert installed("venv") == {"app": "1.0 pypi", "lib": "1.0 built"}


@pytest.mark.matrix(step=7)
def test_an_upstream_failure_is_named(install, pypi):
    pypi.intercept = lambda request: Response(status=403)
    done = install("lib")
    assert (
        done.returncode and f"{pypi.url.removeprefix('http://')} answered HTTP 403" in done.stderr
    )


@pytest.mark.rest
def test_upload_times_are_supplied_for_piwheels(piwheels, site):
    piwheels.wheel("lib")
    piwheels.wheel("lib", "2.0")
    piwheels.release("lib", "2.0", released="2025-06-01 00:00:00")
    run("wheelhook", "pip", "install", "--uploaded-prior-to", "2025-01-01", "--target", site, "lib")
    run(
        "wheelhook",
        "uv",
        "pip",
        "install",
        "--exclude-newer",
        "2025-01-01",
        "--target",
        "other",
        "lib",
    )
    assert installed(site) == installed("other") == {"lib": "1.0 piwheels"}


def test_run_serves_a_script_and_passes_on_its_status(piwheels, site):
    piwheels.wheel("lib")
    script = f"pip install -q --target {site} lib && uv pip install -q --target other lib && exit 7"
    assert attempt("wheelhook", "run", "--", "sh", "-c", script).returncode == 7
    assert installed(site) == installed("other") == {"lib": "1.0 piwheels"}


def test_signals_reach_the_program():
    program = (
        "import signal, sys; signal.signal(15, lambda *_: sys.exit(42)); "
        "print(flush=True); signal.pause()"
    )
    with subprocess.Popen(
        ["wheelhook", "run", "--", sys.executable, "-c", program], stdout=subprocess.PIPE
    ) as wrapper:
        wrapper.stdout.readline()
        wrapper.send_signal(signal.SIGTERM)
        assert wrapper.wait(30) == 42


def test_commands_that_need_no_index_run_as_they_are():
    assert run("wheelhook", "pip", "--version") == run("pip", "--version")
    assert "can't run absent-program" in attempt("wheelhook", "run", "absent-program").stderr


@pytest.fixture
def stocked(pypi, piwheels):
    pypi.wheel("lib", requires=["built", 'winlib>=2; os_name == "nt"'], scripts=["lib-tool"])
    pypi.sdist("built")
    pypi.sdist("built", "2.0")
    pypi.wheel("built", tag="py3-none-win_amd64")
    piwheels.wheel("built")
    pypi.wheel("winlib", "1.0")
    pypi.wheel("winlib", "2.0", "py3-none-win_amd64")


EXPECTED = {"lib": "1.0 pypi", "built": "1.0 piwheels"}


@pytest.mark.parametrize(
    ("command", "output", "later"),
    [
        ("pip lock lib", "pylock.toml", "pip install --target site -r pylock.toml"),
        (
            "uv pip compile r.in -o pylock.toml",
            "pylock.toml",
            "uv pip install --target site -r pylock.toml",
        ),
        (
            "uv pip compile r.in --format pylock.toml",
            None,
            "uv pip install --target site -r pylock.toml",
        ),
    ],
)
@pytest.mark.rest
def test_what_an_installer_locks_works_without_us(stocked, site, command, output, later):
    write("r.in", "lib")
    printed = run("wheelhook", *command.split())
    assert not GATEWAY.search(
        (Path(output) if output else write("pylock.toml", printed)).read_text()
    )
    run(*later.split())
    assert installed(site) == EXPECTED


@pytest.mark.rest
def test_reports_and_compiled_requirements_name_the_real_places(stocked, pypi, piwheels):
    report = json.loads(
        run("wheelhook", "pip", "install", "-q", "--dry-run", "--report", "-", "lib")
    )
    assert [item["download_info"]["url"].partition("/simple")[0] for item in report["install"]] == [
        pypi.url,
        piwheels.url,
    ]
    write("r.in", f"--extra-index-url {piwheels.simple}\nlib")
    run("wheelhook", "uv", "pip", "compile", "r.in", "--emit-index-url", "-o", "out.txt")
    text = Path("out.txt").read_text()
    assert (
        f"--index-url {pypi.simple}" in text and "via -r r.in" in text and not GATEWAY.search(text)
    )


@pytest.mark.rest
def test_a_uv_project_keeps_real_urls_other_platforms_and_its_pins(stocked, pypi):
    write(
        "pyproject.toml",
        PROJECT.format([]) + f'[[tool.uv.index]]\nurl = "{pypi.simple}"\ndefault = true\n',
    )
    run("wheelhook", "uv", "add", "lib")
    lock = Path("uv.lock").read_text()
    assert installed(".venv") == EXPECTED and not GATEWAY.search(
        lock + Path("pyproject.toml").read_text()
    )
    assert all(
        name in lock
        for name in ("built-1.0.tar.gz", "built-1.0-py3-none-win_amd64.whl", "winlib-2.0")
    )
    pypi.wheel("lib", "2.0")
    run("wheelhook", "uv", "sync", "--locked", "--reinstall", "--no-cache")
    run("wheelhook", "uv", "lock")
    assert run("wheelhook", "uv", "run", "cat", "uv.lock") == Path("uv.lock").read_text() == lock
    run("uv", "sync", "--locked", "--no-cache", UV_PROJECT_ENVIRONMENT="plain")
    assert installed("plain") == EXPECTED and not list(Path().glob(".uv.lock*"))


def test_a_pinned_index_is_behind_the_gateway_too(make_index, pypi):
    private = make_index("private")
    private.wheel("secret")
    private.sdist("secret", "2.0")
    pypi.wheel("secret", "9.0")
    pypi.wheel("lib")
    config = (
        f'[tool.uv.sources]\nsecret = {{index = "p"}}\n[[tool.uv.index]]\nname = "p"\n'
        f'url = "{private.simple}"\nexplicit = true\n'
    )
    write("pyproject.toml", PROJECT.format(["secret", "lib"]) + config)
    run("wheelhook", "uv", "sync")
    run("wheelhook", "uv", "lock", "--locked")
    assert installed(".venv") == {"lib": "1.0 pypi", "secret": "1.0 private"}
    run("uv", "lock", "--locked", UV_DEFAULT_INDEX=pypi.simple)


def test_uv_add_still_saves_the_index_that_it_is_given(make_index):
    private = make_index("private")
    private.wheel("secret")
    write("pyproject.toml", PROJECT.format([]))
    run("wheelhook", "uv", "add", "secret", "--index", private.simple)
    assert (
        private.simple in Path("pyproject.toml").read_text()
        and f'registry = "{private.simple}"' in Path("uv.lock").read_text()
    )
    assert installed(".venv") == {"secret": "1.0 private"}


def test_a_tools_receipt_names_the_real_index(stocked, pypi):
    run("wheelhook", "uv", "tool", "install", "lib")
    receipt = next(Path("home").rglob("uv-receipt.toml")).read_text()
    assert pypi.simple in receipt and not GATEWAY.search(receipt)
    assert run("home/.local/bin/lib-tool") == "lib 1.0\n"


def test_a_named_device_decides_for_a_cross_install(pypi, site):
    pypi.wheel("lib", "1.0", MANY_64)
    pypi.wheel("lib", "2.0", "cp311-cp311-manylinux_2_39_aarch64")
    cross = [
        "--python-platform",
        "aarch64-manylinux_2_39",
        "--python-version",
        "3.11",
        "--python",
        make_venv("venv"),
    ]
    run(
        "wheelhook",
        "uv",
        "pip",
        "install",
        *cross,
        "--target",
        site,
        "lib",
        WHEELHOOK_DEVICE="pi5:bookworm-64",
    )
    assert installed(site) == {"lib": "1.0 pypi"}


@pytest.mark.parametrize(
    "words", ["-i X", "-iX", "-Ui X", "--index-url=X", "--index X", "--pypi-url X"]
)
def test_every_spelling_of_pips_index_flag_is_seen(words):
    line = CommandLine("pip", ["--log", "install", "install", *words.split(), "lib"])
    assert (line.command, line.value("--index-url"), line.values("")) == (
        ("install",),
        "X",
        ["lib"],
    )


def test_the_flags_of_a_program_that_uv_runs_are_its_own():
    line = CommandLine("uv", ["run", "--with", "lib", "tool", "-i", "input"])
    assert (line.value("--index-url"), line.tail) == (None, ["tool", "-i", "input"])


def installed_by(installer, folder, *arguments, **variables):
    python = make_venv(folder)
    before = ["pip", "--python", python] if installer == "pip" else ["uv", "pip"]
    after = ["--python", python] if installer == "uv" else []
    done = attempt("wheelhook", *before, "install", *after, *arguments, **variables)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.usefixtures("indexes")
def test_uvs_cache_keeps_one_copy_and_the_apt_list_stays_whole(pypi, piwheels):
    piwheels.wheel("lib", apt=["librare1"])
    pypi.wheel("other")
    for number, asked in enumerate([["lib"], ["lib"], ["lib", "other"]]):
        assert "librare1" in installed_by("uv", f"venv{number}", *asked).stderr
    assert len(list(Path("home/.cache/uv").glob("archive-*/*/lib/__init__.py"))) == 1


@pytest.mark.usefixtures("indexes")
@pytest.mark.rest
def test_pip_builds_a_pinned_sdist_once(pypi):
    sdist = pypi.sdist("lib")
    write("pins.txt", f"lib==1.0 --hash=sha256:{sdist.sha256}")
    for folder in "one", "two":
        installed_by("pip", folder, "-r", "pins.txt", WHEELHOOK_BUILD="lib")
    assert len(list(Path("home/.cache/pip").rglob("lib-*.whl"))) == 1


@pytest.mark.usefixtures("indexes")
@pytest.mark.rest
def test_uvs_cache_never_stands_in_for_a_namesake_from_elsewhere(pypi, make_index):
    pypi.wheel("lib")
    (private := make_index("private")).wheel("lib")
    installed_by("uv", "0", "lib")
    installed_by("uv", "1", "-r", write("r.txt", f"-i {private.simple}\nlib"))
    for folder in "2", "3":
        build_wheel("lib", "2.0", marker=folder).save("links")
        installed_by("uv", folder, "lib", "-f", "links")
    found = [installed(str(number))["lib"] for number in range(4)]
    assert found == ["1.0 pypi", "1.0 private", "2.0 2", "2.0 3"]


def test_a_lock_tells_two_indexes_of_one_host_apart(make_index):
    host = make_index("private")
    host.wheel("lib")
    moved = {"/b/simple/lib/": Response(status=302, headers={"Location": "/simple/lib/"})}
    missing = Response(status=404)
    host.intercept = lambda request: missing if "/a/" in request.path else moved.get(request.path)
    indexes = "".join(f'[[tool.uv.index]]\nurl = "{host.url}/{name}/simple"\n' for name in "ab")
    write("pyproject.toml", PROJECT.format(["lib"]) + indexes)
    run("wheelhook", "uv", "lock")
    assert f'registry = "{host.url}/b/simple"' in Path("uv.lock").read_text()


@pytest.mark.parametrize("folder", ["my wheels #1", "it's#1"])
def test_a_copied_requirements_file_keeps_awkward_paths_whole(install, pypi, folder):
    pypi.wheel("lib")
    pypi.wheel("lib", "2.0")
    write(f"{folder}/limits.txt", "lib<2")
    write(f"{folder}/more.txt", "lib")
    write(f"{folder}/all.txt", f"-i {pypi.simple}\n-r more.txt\n-c limits.txt\n")
    done = install("-r", f"{folder}/all.txt", WHEELHOOK_CONSTRAINT=f"{folder}/limits.txt")
    assert installed("venv") == {"lib": "1.0 pypi"}, done.stderr


def test_a_uv_tools_upgrade_goes_through_the_gateway(pypi, piwheels):
    pypi.wheel("lib", scripts=["lib-tool"])
    run("wheelhook", "uv", "tool", "install", "lib")
    piwheels.wheel("lib", "2.0", scripts=["lib-tool"])
    run("wheelhook", "uv", "tool", "upgrade", "lib")
    assert run("home/.local/bin/lib-tool") == "lib 2.0\n"
    assert not GATEWAY.search(next(Path("home").rglob("uv-receipt.toml")).read_text())


@pytest.mark.matrix(step=2)
@pytest.mark.parametrize("flag", ["--index", "--default-index"])
@pytest.mark.parametrize("upgrader", [["uv"], ["wheelhook", "uv"]], ids=["plain", "wrapped"])
def test_a_uv_tool_is_upgraded_from_the_index_that_it_came_from(make_index, pypi, upgrader, flag):
    private = make_index("private")
    private.wheel("secret", scripts=["secret"])
    pypi.wheel("secret", "9.0", scripts=["secret"])
    run("wheelhook", "uv", "tool", "install", "secret", flag, private.simple)
    private.wheel("secret", "2.0", scripts=["secret"])
    run(*upgrader, "tool", "upgrade", "secret")
    assert run("home/.local/bin/secret") == "secret 2.0\n"


def test_compiled_requirements_name_the_private_index_too(make_index):
    private = make_index("private")
    private.wheel("secret")
    write("r.in", f"--extra-index-url {private.simple}\nsecret")
    text = run("wheelhook", "uv", "pip", "compile", "r.in", "--emit-index-url")
    assert f"\n--extra-index-url {private.simple.rstrip('/')}" in text


def test_a_proven_fault_names_the_variable_that_overrules_it(pypi, python):
    pypi.wheel("app", files={"app/__init__.py": "import no_such_module"})
    install = ["wheelhook", "uv", "pip", "install", "--python", python, "--reinstall", "app"]
    done = attempt(*install)
    assert done.returncode == 1 and "WHEELHOOK_ALLOW_BROKEN=1" in done.stderr
    run(*install, WHEELHOOK_ALLOW_BROKEN="1")


def paths_asked(index, ending):
    return [request.path for request in index.requests if request.path.endswith(ending)]


@pytest.mark.matrix(step=3)
def test_each_page_is_read_once_and_an_installed_package_is_not_fetched(install, pypi):
    pypi.wheel("app", requires=["lib", "kept"]), pypi.wheel("lib"), pypi.wheel("kept", "1.0")
    assert install("kept").returncode == 0
    pypi.wheel("kept", "2.0")
    pypi.requests.clear()
    assert install("app").returncode == 0
    assert installed("venv").keys() == {"app", "lib", "kept"}
    assert len(paths_asked(pypi, "/app/")) == len(paths_asked(pypi, "/lib/")) == 1
    assert not paths_asked(pypi, "kept-2.0-py3-none-any.whl")


@pytest.mark.matrix(step=3)
def test_an_older_version_that_an_installed_package_needs_is_still_listed(install, pypi):
    pypi.wheel("old", "1.0", requires=["lib<2"]), pypi.wheel("lib", "1.0")
    assert install("old").returncode == 0
    pypi.wheel("old", "2.0"), pypi.wheel("lib", "1.9"), pypi.wheel("lib", "2.0")
    pypi.wheel("app", requires=["old", "lib>=1.5"])
    assert install("app").returncode == 0
    assert [installed("venv")[name] for name in ("old", "lib")] == ["1.0 pypi", "1.9 pypi"]


@pytest.mark.parametrize(
    "setting",
    [
        'resolution = "lowest"',
        'constraint-dependencies = ["lib<2"]',
        'override-dependencies = ["lib<2"]',
    ],
)
def test_uv_still_gets_the_older_version_that_its_settings_lead_to(pypi, python, setting):
    pypi.wheel("lib", "1.0"), pypi.wheel("lib", "2.0")
    write("pyproject.toml", f"{PROJECT.format([])}[tool.uv]\n{setting}")
    run("wheelhook", "uv", "pip", "install", "-p", python, "lib>=1")
    assert installed("venv") == {"lib": "1.0 pypi"}
