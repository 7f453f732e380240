"""Every task of the project. `nox` alone runs lint, types and tests; `nox -l` lists the rest."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_venv = "yes"
PROJECT = nox.project.load_toml("pyproject.toml")
ROOT = Path(__file__).parent
LOWEST_PINS = [line.replace(">=", "==") for line in PROJECT["project"]["dependencies"]]
# Where pipx and uv keep their tools, under a temporary folder.
TOOL_HOMES = {
    "PIPX_HOME": "pipx",
    "PIPX_BIN_DIR": "bin",
    "UV_TOOL_DIR": "uv",
    "UV_TOOL_BIN_DIR": "bin",
}


def prepare(session: nox.Session, *groups: str) -> None:
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, *groups))
    # Where PYTHONDONTWRITEBYTECODE is set, each command that a test runs would compile it anew.
    session.run("python", "-m", "compileall", "-q", "src")


def prepare_tests(session: nox.Session) -> None:
    prepare(session, "test")
    session.install("--upgrade", "pip", "uv")
    old_pip = session.cache_dir / "pip-23.0"
    if not old_pip.exists():
        session.install("--target", str(old_pip), "pip==23.0.1")
    session.env["OLD_PIP"] = str(old_pip.absolute())


def build_all(session: nox.Session) -> Path:
    """Build the sdist, the wheel and the zipapp. Returns the wheel's path."""
    shutil.rmtree("dist", ignore_errors=True)
    session.run("python", "-m", "build", silent=True)
    (wheel,) = Path("dist").absolute().glob("*.whl")
    session.run("python", "tools/build_zipapp.py", "dist/wheelhook.pyz")
    return wheel


@nox.session
def tests(session: nox.Session) -> None:
    """The test suite. Arguments go to pytest."""
    prepare_tests(session)
    session.run("pytest", "-q", "-n", "auto", *session.posargs)


@nox.session
def rest(session: nox.Session) -> None:
    """The slow tests and matrix cases that `tests` leaves out, to stay quick."""
    prepare_tests(session)
    session.run("pytest", "-q", "-n", "auto", "-m", "rest", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, and the direction of imports."""
    prepare(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache", silent=True)


@nox.session
def types(session: nox.Session) -> None:
    """mypy --strict on the source."""
    prepare(session, "types")
    session.run("mypy", "--strict", "src")


@nox.session
def docs(session: nox.Session) -> None:
    """The manual, into site/."""
    session.install(*nox.project.dependency_groups(PROJECT, "docs"))
    session.run("mkdocs", "build", "--strict")


@nox.session
def build(session: nox.Session) -> None:
    """The sdist, the wheel and wheelhook.pyz, into dist/."""
    prepare(session)
    build_all(session)


@nox.session
def arm(session: nox.Session) -> None:
    """Tests on an armhf Python.

    Needs Debian's qemu-user, gcc-arm-linux-gnueabihf and libc6-dev-armhf-cross.
    """
    prepare(session, "test")
    build_all(session)
    session.run("pytest", "-q", "-m", "arm", "tests/arm", *session.posargs)


@nox.session
def real(session: nox.Session) -> None:
    """Tests with real packages from PyPI. Needs Debian 12, and the packages in .ci/run."""
    prepare(session, "test")
    session.install("ansible-core")
    session.run("pytest", "-q", "-m", "real", "tests/real", *session.posargs)


@nox.session
def lowest(session: nox.Session) -> None:
    """The test suite, with the lowest version of each dependency that we declare."""
    session.install(*LOWEST_PINS)
    prepare_tests(session)
    session.run("pytest", "-q", "-n", "auto", "-m", "not arm and not real", *session.posargs)


def install_flask(session: nox.Session, python: str, wheelhook: list[str]) -> None:
    """Check that the command `wheelhook` can install a working flask into a new venv."""
    session.run(python, "-m", "venv", "--clear", "--without-pip", "venv", external=True)
    arguments = ["install", "-q", "--no-piwheels", "--python", "venv", "flask"]
    session.run(*wheelhook, *arguments, external=True)
    session.run("venv/bin/flask", "--version", external=True, silent=True)


@nox.session
def distribution(session: nox.Session) -> None:
    """Each way of getting wheelhook runs a real install. Arguments are more interpreters to try."""
    prepare(session)
    session.install("pipx", "uv")
    wheel = str(build_all(session))
    sources = [str(ROOT), f"git+{ROOT.as_uri()}", wheel]
    for python in [os.path.realpath(sys.executable), *session.posargs]:
        pipx = ["pipx", "install", "--python", python]
        uv = ["uv", "tool", "install", "--python", python]
        ways = [[*tool, source] for tool in (pipx, uv) for source in sources]
        ways.append([*uv, "-c", "lowest.txt", wheel])
        with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
            Path("lowest.txt").write_text("\n".join(LOWEST_PINS))
            variables = {name: f"{folder}/{path}" for name, path in TOOL_HOMES.items()}
            for way in ways:
                session.run(*way, env=variables, silent=True)
                install_flask(session, python, [f"{folder}/bin/wheelhook"])
                for path in TOOL_HOMES.values():
                    shutil.rmtree(path, ignore_errors=True)
            install_flask(session, python, [python, "-S", str(ROOT / "dist/wheelhook.pyz")])


@nox.session
def crashes(session: nox.Session) -> None:
    """Stops an upgrade at every file-system step, in every way."""
    prepare(session, "test")
    session.run(
        "pytest",
        "-q",
        "-rP",
        "-m",
        "",
        "-n",
        "auto",
        "tests/environment/test_crashes.py",
        env={"ALL_CRASHES": "1"},
    )


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzzes our parsers: `nox -s fuzz -- SECONDS SEED`."""
    prepare(session, "test")
    given = dict(zip(["FUZZ_SECONDS", "FUZZ_SEED"], session.posargs, strict=False))
    session.run(
        "pytest",
        "-q",
        "-s",
        "--timeout=0",
        "tests/test_fuzz.py",
        env={"FUZZ_SECONDS": "600", **given},
    )


@nox.session
def peers(session: nox.Session) -> None:
    """Reports the settings of the newest pip and uv that data/peers.toml doesn't sort yet."""
    session.install("--upgrade", "-e", ".", "pip", "uv")
    session.run("python", "tools/peer_settings.py")


@nox.session
def lite(session: nox.Session) -> None:
    """The quick start, timed on emulated boards like a new Lite card. Needs root and mmdebstrap."""
    session.install("-e", ".[testing]", "pexpect")
    session.run("python", "benchmarks/lite.py", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Benchmarks: `nox -s bench -- NAME`, for a script in benchmarks/."""
    session.install("--upgrade", "pip", "uv", ".[testing]")
    session.install("--force-reinstall", "--no-deps", ".")
    script, *arguments = session.posargs or ["installs"]
    session.run("python", f"benchmarks/{script}.py", *arguments)
