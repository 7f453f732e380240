"""Builds that fail, and what is tried then."""

import random
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from packaging.version import Version
from support import installed, named_device, system_of, write

from wheelhook import BuildFailure, Device, DistFile, Recipe, Remedy, Settings, hookimpl
from wheelhook.planning.building.failures import what_matters
from wheelhook.planning.builds import _newest
from wheelhook.plugins.debian.emulation import Hardware
from wheelhook.plugins.remedies import MissingFiles, OlderTools, OldLibrary, missing_in
from wheelhook.testing import build_wheel

TOO_OLD = "raise SystemExit(\"Requested 'sensor >= 2.0' but version of sensor is 1.4\")"


@pytest.fixture
def source(pypi, tmp_path):
    """Adds a dated sdist, whose every attempt at a build leaves a line in `attempts`."""

    def add(name, version, day, before="pass", **options):
        count = f"open({str(tmp_path / 'attempts')!r}, 'a').write('{version}\\n')"
        pypi.sdist(name, version, before=f"{count}; {before}", **options)
        pypi.release(name, version, released=f"{day} 00:00:00")

    return add


@pytest.fixture
def attempts(tmp_path):
    return lambda: (tmp_path / "attempts").read_text().split()


@pytest.fixture
def tool(pypi):
    for version, day in [
        ("0.9.0", "2019-01-01"),
        ("0.9.5", "2021-06-01"),
        ("2.0", "2022-01-01"),
        ("3.0", "2028-01-01"),
    ]:
        pypi.wheel("tool", version, files={"tool/version.py": f"VERSION = {version!r}"})
        pypi.release("tool", version, released=f"{day} 00:00:00")


def needs(version):
    check = f"from tool.version import VERSION; assert VERSION == {version!r}, 'tool ' + VERSION"
    return {"before": check, "build_requires": ["tool"]}


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize(("version", "tries"), [("2.0", 2), ("0.9.5", 3), ("0.9.0", 4)])
def test_older_tools_are_tried_from_the_newest_down(cli, source, tool, attempts, version, tries):
    source("aged", "1.0", "2020-01-01", **needs(version))
    done = cli("install", "aged", "--build", "aged", "--target", "site", "--json")
    assert f"aged 1.0 was built with older build tools (tool {version})" in done.err
    assert done.json["packages"][0]["built"]["tools"] == {"tool": version}
    assert len(attempts()) == tries


def test_what_worked_is_remembered_when_the_wheel_is_gone(cli, source, tool, attempts):
    source("aged", "1.0", "2020-01-01", **needs("0.9.5"))
    cli("install", "aged", "--build", "aged", "--dry-run")
    for archive in list(Path("cache").rglob("archive")):
        shutil.rmtree(archive.parent)
    before = len(attempts())
    cli("install", "aged", "--build", "aged", "--dry-run")
    assert len(attempts()) == before + 1


def test_a_lock_heals_where_it_is_synced(cli, source, tool, site):
    source("aged", "1.0", "2020-01-01", **needs("2.0"))
    cli("lock", "aged", "--build", "aged")
    cli("sync", "--target", site, "--cache-dir", "empty")
    assert installed(site) == {"aged": "1.0 built"}


def test_when_no_tools_help_the_first_failure_is_shown(cli, source, tool):
    source("aged", "1.0", "2020-01-01", **needs("7"))
    said = cli("install", "aged", "--build", "aged", "--dry-run", status=1).err
    assert "  | AssertionError: tool 3.0" in said
    assert "With older build tools (tool 0.9.0), it failed too: AssertionError: tool 0.9.0" in said
    assert "Traceback" not in said and "build-essential" not in said


@pytest.mark.parametrize("way", ["flag", "uv's flag", "pip", "uv", "uv.toml", "recipe"])
def test_a_build_constraint_is_followed(cli, source, tool, attempts, monkeypatch, way):
    source("fussy", "1.0", "2029-01-01", **needs("2.0"))
    write("limits.txt", "\ufeffTool<3\r\n")
    flags = {"flag": ["--build-constraint", "limits.txt"], "uv's flag": ["-b", "limits.txt"]}
    if way in ("pip", "uv"):
        monkeypatch.setenv(f"{way.upper()}_BUILD_CONSTRAINT", "limits.txt")
    elif way == "uv.toml":
        write("pyproject.toml", '[tool.uv]\nbuild-constraint-dependencies = ["tool<3"]')
    elif way == "recipe":
        write("wheelhook.toml", '[recipe.fussy]\nbuild-constraints = ["tool<3"]')
    cli("install", "fussy", "--build", "fussy", "--dry-run", *flags.get(way, []))
    assert attempts() == ["1.0"]


def test_a_guess_never_overrules_the_users_build_constraint(cli, source, tool, attempts):
    source("aged", "1.0", "2020-01-01", **needs("2.0"))
    write("limits.txt", "tool>=3")
    said = cli("install", "aged", "--build", "aged", "--dry-run", "-b", "limits.txt", status=1).err
    assert "AssertionError: tool 3.0" in said and attempts() == ["1.0"]


def test_a_library_that_is_too_old_gives_the_newest_version_that_builds(
    cli, source, attempts, site
):
    for minor in range(1, 9):
        for patch in range(3):
            source("probe", f"1.{minor}.{patch}", "2025-01-01", TOO_OLD if minor > 5 else "pass")
    said = cli("install", "probe", "--build", "probe", "--target", site).err
    assert installed(site) == {"probe": "1.5.2 built"}
    assert "probe 1.5.2 was chosen, not 1.8.2: its build needs sensor 2.0" in said
    tried = attempts()
    assert len(tried) <= 7
    cli("install", "probe", "--build", "probe", "--dry-run")
    assert attempts() == tried


def test_an_older_version_starts_with_the_cures_of_the_newer(cli, source, attempts):
    refused = "import os, sys; 'fcommon' in os.getenv('CPPFLAGS') or "
    refused += "sys.exit('a.o: multiple definition of x')"
    source("probe", "1.0", "2025-01-01", refused)
    source("probe", "1.1", "2025-01-01", f"{refused}; {TOO_OLD}")
    cli("install", "probe", "--build", "probe", "--dry-run")
    assert attempts() == ["1.1", "1.1", "1.0"]


@pytest.mark.parametrize(("code", "version"), [(b"oddlib_later\0", "1.0"), (b"", "1.1")])
def test_a_mere_warning_of_a_call_that_the_library_lacks_counts_if_the_wheel_makes_it(
    cli, source, site, tmp_path, monkeypatch, code, version
):
    write("include/oddlib.h", "int oddlib_open(void);\n")
    monkeypatch.setenv("CPATH", str(Path("include").absolute()))
    wheel = build_wheel("probe", "1.1", files={"probe/a.so": code}, marker="built").save(tmp_path)
    warn = "print('a.c:1:9: warning: implicit declaration of function `oddlib_later`')"
    source("probe", "1.0", "2025-01-01")
    source("probe", "1.1", "2025-01-01", f"{warn}; import shutil; shutil.copy({str(wheel)!r}, '.')")
    cli("install", "probe", "--build", "probe", "--target", site)
    assert installed(site) == {"probe": f"{version} built"}


def test_going_back_stays_within_the_requirement(cli, source, attempts):
    source("probe", "1.0", "2025-01-01")
    source("probe", "1.1", "2025-01-01", TOO_OLD)
    source("probe", "1.2", "2025-01-01", TOO_OLD)
    said = cli("install", "probe>1.0", "--build", "probe", "--dry-run", status=1).err
    assert "No older version that fits 'probe>1.0'" in said and "1.0" not in attempts()


def test_a_stale_version_that_builds_is_offered_as_a_pin(cli, source, site):
    source("probe", "1.0", "2019-01-01")
    source("probe", "5.0", "2025-01-01", TOO_OLD)
    said = cli("install", "probe", "--build", "probe", "--target", site, status=1).err
    assert "6 years older" in said and "probe==1.0" in said.partition("all the same:")[2]
    assert not installed(site)


@pytest.mark.parametrize(
    "fault",
    [
        "raise SystemExit('a fault of its own')",
        "print(\"Requested 'extra >= 2' but version of extra is 1\", flush=True); 1 / 0",
    ],
)
def test_no_other_failure_moves_the_version(cli, source, attempts, fault):
    source("probe", "1.0", "2025-01-01")
    source("probe", "1.1", "2025-01-01", fault)
    cli("install", "probe", "--build", "probe", "--dry-run", status=1)
    assert attempts() == ["1.1"]


def test_the_search_finds_the_first_that_passes_in_few_tries():
    chance = random.Random(23)
    for _ in range(300):
        numbers = {(chance.randrange(30), chance.randrange(5)) for _ in range(chance.randrange(60))}
        names = [f"a-1.{minor}.{patch}.tar.gz" for minor, patch in sorted(numbers, reverse=True)]
        files = [DistFile(name, name) for name in names]
        passing, tried = files[chance.randint(0, len(files)) :], set()

        def passes(file, passing=passing, tried=tried):
            tried.add(file)
            return file in passing

        assert _newest(files, passes) == next(iter(passing), None)
        assert len(tried) <= 14


class Fake:
    root, project = None, Path("project")

    def __init__(self, device):
        self.device: Device = named_device(device)

    def package_with(self, patterns):
        return "any-dev"


def proposed(plugin, log, device="pi4:bookworm-64", year=2025):
    tools = dict.fromkeys(["setuptools", "cython", "numpy", "cmake"], Version("90"))
    dates = {Version("80"): datetime(2020, 1, 1, tzinfo=UTC)}
    released = datetime(year, 1, 1, tzinfo=UTC)
    failure = BuildFailure(log, *what_matters(log), released, tools, lambda name: dates)
    system = {} if isinstance(plugin, OlderTools) else {"system": system_of(device)}
    return list(plugin.wheelhook_remedy(Fake(device), failure, **system))


def raised(error, file="<string>"):
    """A traceback, which like every build's passes through setuptools."""
    frames = ["/venv/site-packages/setuptools/build_meta.py", file]
    lines = [f'  File "{frame}", line 1, in run\n    step()' for frame in frames]
    return "\n".join(["Traceback (most recent call last):", *lines, error])


OPTIONAL = "Package sndfile was not found in the pkg-config search path.\n"
PASSED_ON = "error: Command '['gcc', '-I/site-packages/numpy']' returned non-zero exit status 1."
PROBE = "probe.c:1:1: fatal error: extra.h: No such file or directory\nbuilding 'a' extension\n"


@pytest.mark.parametrize(
    "ending",
    [
        raised("KeyError: '__version__'"),
        raised("AttributeError: module 'configparser' has no attribute 'SafeConfigParser'"),
        raised(
            "FileNotFoundError: [Errno 2] No such file: 'a/b'", "/site-packages/setuptools/a.py"
        ),
        f"a.c:3:1: error: unknown type name 'odd'\n{PASSED_ON}",
        f"{PROBE}a.c:3:1: error: unknown type name 'odd'\n{PASSED_ON}",
        r"""b"make: Entering\ntar: a: Cannot change ownership to uid 1000\nmake: *** Error 2\n\"""",
        "-- Could NOT find Doxygen\nCMake Error at CMakeLists.txt:3 (message):\n  Only for x86",
    ],
)
def test_no_remedy_is_proposed_for_a_failure_that_none_fits(ending):
    for plugin in MissingFiles(), OldLibrary(), OlderTools():
        assert not proposed(plugin, OPTIONAL + ending)


@pytest.mark.parametrize(
    "log",
    [
        raised("AttributeError: 'build_ext' object has no attribute 'cython_sources'"),
        raised("ImportError: cannot import name 'Feature' from 'setuptools'"),
        raised("ModuleNotFoundError: No module named 'pkg_resources'"),
        raised("ValueError: odd", "/venv/site-packages/setuptools/dist.py"),
        "error in aged setup command: use_2to3 is invalid.",
        "aged/a.pyx:3:9: Cannot assign type 'int (*)() except? -1'\n" + raised("CompileError: a"),
        f"a.c:3:1: error: 'PyArray_Descr' has no member named 'elsize'\n{PASSED_ON}",
    ],
)
def test_older_tools_are_proposed_for_an_error_of_the_tools(log):
    assert [remedy.is_guess for remedy in proposed(OlderTools(), OPTIONAL + log)] == [True]


def test_of_what_cmake_did_not_find_only_what_the_project_insists_on_is_added():
    remarks = "-- Could NOT find ALSA (missing: A)\n-- Could NOT find Doxygen (missing: B)\n"
    log = f"{remarks}CMake Error at CMakeLists.txt:3 (message):\n  alsa is required"
    (remedy,) = proposed(MissingFiles(), log)
    assert remedy.message.endswith("for ALSA")


def test_a_build_that_no_remedy_fits_is_tried_once(cli, source, tool, attempts):
    source("aged", "1.0", "2020-01-01", "{}['__version__']", build_requires=["tool"])
    said = cli("install", "aged", "--build", "aged", "--dry-run", status=1).err
    assert "KeyError: '__version__'" in said and attempts() == ["1.0"]


def test_the_end_of_a_long_error_finds_its_cure_whatever_else_was_not_found(cli, source, attempts):
    error = f"a.c:4:3: error: initialization of {'x' * 600} [-Wincompatible-pointer-types]"
    fail = f"print({OPTIONAL + error!r}) or sys.exit(1)"
    source(
        "beat", "1.0", "2025-01-01", f"import os, sys; 'fperm' in os.getenv('CPPFLAGS') or {fail}"
    )
    said = cli("install", "beat", "--build", "beat", "--dry-run").err
    assert "built with CPPFLAGS=-fpermissive" in said and len(attempts()) == 2


@pytest.mark.parametrize(
    "ending",
    [
        raised("RuntimeError: a required library is missing"),
        raised("CalledProcessError: Command '['pkg-config']' returned non-zero exit status 1."),
    ],
)
def test_a_build_that_gives_up_for_a_lack_gets_what_it_named_earlier(ending):
    (remedy,) = proposed(MissingFiles(), OPTIONAL + "more\n" * 20 + ending)
    assert remedy.message == "the package any-dev, for sndfile"


@pytest.mark.parametrize(
    "ending",
    [
        raised("urllib.error.URLError: <[Errno -3] Temporary failure in name resolution>"),
        "CMake Error at gitclone.cmake:39 (message):\n  Failed to clone repository: 'a'",
        f"fatal: unable to access 'a': Could not resolve host: a\n{PASSED_ON}",
    ],
)
def test_a_build_that_wants_the_network_says_so_and_gets_nothing(ending):
    (remedy,) = proposed(MissingFiles(), OPTIONAL + ending)
    assert "wants the network" in remedy.message and not remedy.recipe
    assert not proposed(OlderTools(), OPTIONAL + ending)


@pytest.mark.parametrize(
    ("function", "year", "outcome"),
    [
        ("oddlib_later", 2025, "older version"),
        ("oddlib_dropped", 2019, "advice"),
        ("oddlib_open", 2025, "lenient"),  # it only forgot the header
        ("oddlib_own", 2025, "lenient"),
    ],
)
def test_a_call_that_the_library_lacks_is_never_compiled_leniently(
    monkeypatch, function, year, outcome
):
    write("include/oddlib/api.h", "int oddlib_open(void);\n")
    write("project/own.c", "int oddlib_own(void) {\n    return oddlib_later();\n}\n")
    write("project/copy-of-api.h", "int oddlib_later(void);\n")
    monkeypatch.setenv("CPATH", str(Path("include").absolute()))
    log = f"a.c:1:9: error: implicit declaration of function '{function}' "
    log += "[-Wimplicit-function-declaration]"
    (remedy,) = proposed(OldLibrary(), log, year=year) + proposed(OlderTools(), log, year=year)
    other = "lenient" if remedy.recipe else "advice"
    assert ("older version" if remedy.is_older_version else other) == outcome


@pytest.mark.parametrize(
    ("device", "cpu"),
    [
        ("pi5:trixie-64", "cortex-a76+crypto"),
        ("pi4:trixie-64", "cortex-a72"),
        ("pi3:bookworm-32", "cortex-a53"),
        ("pi2:bookworm", "cortex-a7"),
        ("pi-zero:bookworm", ""),
        ("armv7l:bookworm", ""),
    ],
)
def test_native_means_the_boards_cpu_only_where_that_is_known(device, cpu):
    assert Hardware(named_device(device), Settings(Path("cache"))).gcc_cpu == cpu


GIREPOSITORY = "meson.build:31:9: ERROR: Dependency 'girepository-2.0' is required but not found."


@pytest.mark.parametrize(
    "log",
    [
        GIREPOSITORY,
        "Package 'cairo' has version '1.16.0', required version is '>= 1.18'\n"
        "CalledProcessError: Command '['pkg-config', 'x']' returned non-zero exit status 1.",
        "meson.build:9:0: ERROR: Dependency lookup for glib-2.0 with method 'pkgconfig' failed: "
        "Invalid version, need 'glib-2.0' ['>= 2.80'] found '2.74.6'.",
        "CMake Error at FindPackage.cmake:230 (message):\n  Could NOT find Boost: Found unsuitable "
        'version "1.74.0", but required is at\n  least "1.82"',
        'git.h:34:2: error: #error "libgit2 1.9 or later is required"',
    ],
)
def test_build_systems_say_in_many_ways_that_a_library_is_too_old(log):
    assert [remedy.is_older_version for remedy in proposed(OldLibrary(), log)] == [True]


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
@pytest.mark.parametrize(("wanted", "is_too_old"), [("1.9.x", True), ("1.1.x", False)])
def test_a_wish_for_one_version_counts_only_if_the_systems_is_older(
    monkeypatch, wanted, is_too_old
):
    write("libodd.pc", "Name: odd\nDescription: odd\nVersion: 1.5.1\n")
    monkeypatch.setenv("PKG_CONFIG_PATH", ".")
    log = f"types.h:36:2: error: #error You need a compatible libodd version ({wanted})"
    assert bool(proposed(OldLibrary(), log)) == is_too_old


def test_a_library_that_the_release_has_is_only_missing():
    assert not proposed(OldLibrary(), GIREPOSITORY, "pi4:trixie-64")


@pytest.mark.parametrize(("function", "cures"), [("usleep", 1), ("PyEval_CallObject", 0)])
def test_a_new_compiler_is_made_lenient_unless_python_dropped_the_call(function, cures):
    log = f"a.c:1:9: error: implicit declaration of function '{function}' "
    assert len(proposed(OlderTools(), f"{log}[-Wimplicit-function-declaration]")) == cures


def test_the_compilers_error_is_shown_and_not_the_tracebacks_end(cli, pypi):
    noise = "print('a.c:3:1: error: unknown type name' + '\\nmore' * 50, flush=True); 1 / 0"
    pypi.sdist("gpio", before=noise)
    said = cli("install", "gpio", "--build", "gpio", "--dry-run", status=1).err
    assert "  | a.c:3:1: error: unknown type name" in said and "File " not in said


def test_a_missing_header_on_the_board_is_named_with_the_next_step(cli, source, tool, attempts):
    header = "raise SystemExit('a.c:1:1: fatal error: odd.h: No such file or directory')"
    source("gpio", "1.0", "2020-01-01", header, build_requires=["tool"])
    said = cli("install", "gpio", "--build", "gpio", "--dry-run", status=1).err
    assert "The build lacks odd.h. Pass --apt" in said and attempts() == ["1.0"]


def test_a_build_that_runs_out_of_memory_gets_one_job(cli, source, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "4")
    killed = "import os; os.environ['MAX_JOBS'] == '1' or os.kill(os.getpid(), 9)"
    source("big", "1.0", "2025-01-01", killed)
    assert "one job at a time" in cli("install", "big", "--build", "big", "--dry-run").err


def test_cures_add_up_and_then_run_out(make_session, source, attempts):
    class Endless:
        @hookimpl
        def wheelhook_remedy(self, build):
            name = f"TRY_{len(build.recipe.variables)}"
            return Remedy.cure(name, Recipe(variables={name: "1"}))

    source("gpio", "1.0", "2025-01-01", "1 / 0")
    with pytest.raises(Exception, match="It was given TRY_"):
        make_session(device=None, plugins=[Endless()], build=["gpio"]).resolve("gpio")
    assert len(attempts()) == 9


@pytest.mark.parametrize("unit", ["a", "a/", "lib.", "Package ", "fatal error: "])
def test_a_log_that_is_one_long_word_is_read(unit):
    log = unit * (2**18 // len(unit)) + "\nsh: swig: not found"
    assert next(missing_in(log)).name == "swig"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("src/a.c:9:10: fatal error: sys/prctl.h: No such file or directory", "sys/prctl.h"),
        ("/usr/bin/ld: cannot find -lcap: No such file or directory", "cap"),
        ("Package dbus-1 was not found in the pkg-config search path.", "dbus-1"),
        ('meson.build:3: ERROR: Dependency "cairo" not found, tried pkgconfig', "cairo"),
        ("error: command 'swig' failed: No such file or directory", "swig"),
        ("Error: pg_config executable not found.", "pg_config"),
    ],
)
def test_a_log_shows_what_a_build_lacked(line, name):
    log = f"checking for optional.h was not found\n{line}\n"
    assert next(missing_in(log)).name == name
