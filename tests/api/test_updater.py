"""examples/updater.py, run against wheelhook's wheel as an integrator would install it."""

import ast
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, attempt, installed, make_venv, packages_in, run, site_of

import wheelhook

UPDATER = ROOT / "examples/updater.py"


@pytest.fixture(scope="module")
def updater(tmp_path_factory):
    """The command. Its venv has the wheel, and borrows the dependencies from this one."""
    folder = tmp_path_factory.mktemp("updater")
    python = make_venv(folder / "venv")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT)
    wheelhook.Session(python=python, read_config=False, no_cache=True, no_index=True).install(
        str(*folder.glob("*.whl")), no_deps=True
    )
    (site_of(python) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import wheelhook; print(wheelhook.__file__)").startswith(str(folder))
    return [python, UPDATER]


@pytest.fixture
def venv(cli, pypi, python):
    pypi.wheel("app", scripts=["app"])
    cli("install", "app", "--python", python)
    return python.parent.parent


def test_it_uses_only_the_public_api():
    nodes = list(ast.walk(ast.parse(UPDATER.read_text())))
    (ours,) = [node for node in nodes if "wheelhook" in str(getattr(node, "module", ""))]
    assert ours.module == "wheelhook" and {name.name for name in ours.names} < {*wheelhook.__all__}
    private = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr[0] == "_"
    }
    assert private == {"_shown"}


def test_a_saved_plan_is_applied_later_with_progress(updater, venv, pypi):
    pypi.wheel("app", "2.0", scripts=["app"], requires=["lib"])
    pypi.sdist("lib")
    planned = run(*updater, "plan", venv, "plan.json", "app>=2").splitlines()
    assert {"app: download 100%", "lib: build", "would install lib 1.0"} <= set(planned)
    assert installed(venv) == {"app": "1.0 pypi"}
    pypi.wheel("app", "3.0")
    applied = run(*updater, "apply", venv, "plan.json", venv / "bin/app").splitlines()
    assert {"app: compile 100%", "lib: install 100%", "app 2.0", "updated"} <= set(applied)
    assert installed(venv) == {"app": "2.0 pypi", "lib": "1.0 built"}


def test_a_failed_health_check_is_rolled_back(updater, venv, pypi):
    pypi.wheel("app", "2.0", scripts=["app"], files={"app/__init__.py": "def main():\n    1 / 0"})
    before = packages_in(venv)
    run(*updater, "plan", venv, "plan.json", "app>=2")
    done = attempt(*updater, "apply", venv, "plan.json", venv / "bin/app")
    assert done.returncode == 10 and "ZeroDivisionError" in done.stderr
    assert packages_in(venv) == before


def test_it_is_cancelled_during_a_build(updater, venv, pypi, tmp_path):
    noting = f"open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
    pypi.sdist("app", "2.0", before=f"import os, time; {noting}; time.sleep(1000)")
    before = packages_in(venv)
    command = [*updater, "plan", venv, "plan.json", "app>=2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if line.startswith("app: build ") and Path("pid").exists():
                process.terminate()
                break
        assert process.stdout.read().endswith("cancelled; nothing has changed\n")
    assert process.returncode == 130 and packages_in(venv) == before
    assert not Path("/proc", Path("pid").read_text()).exists() and not Path("plan.json").exists()


def test_it_reports_what_is_in_the_way_from_fields(updater, venv, pypi):
    pypi.wheel("app", "2.0", requires=["lib"])
    pypi.wheel("lib", requires_python="<3")
    done = attempt(*updater, "plan", venv, "plan.json", "app>=2")
    assert done.returncode == 1
    assert "blocked by lib, for app" in done.stdout
    assert "lib 1.0 fails the rule requires-python" in done.stdout
