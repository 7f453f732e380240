"""`--try` on this machine. tests/real has it on emulated boards."""

import sys

import pytest
from support import PI4, installed, site_of, write

from wheelhook import NoFitError, hookimpl
from wheelhook.planning.imports.trial import modules_to_import

ILLEGAL = "import os, signal; os.kill(os.getpid(), signal.SIGILL)"


@pytest.fixture
def publish(pypi):
    """Adds a wheel whose import ends with this code."""

    def add(name, version, code, **options):
        source = f"VERSION = {version!r}\nMARKER = 'pypi'\n{code}\n"
        return pypi.wheel(name, version, files={f"{name}/__init__.py": source}, **options)

    return add


def test_nothing_is_imported_unless_asked(cli, publish, site, tmp_path):
    publish("lib", "1.0", f"open({str(tmp_path / 'ran')!r}, 'a').write('x')")
    cli("install", "lib", "--target", site)
    cli("check", "--target", site)
    assert not (tmp_path / "ran").exists()
    for target in "first", "second":
        cli("install", "lib", "--try", "--target", target)
    assert (tmp_path / "ran").read_text() == "x"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (ILLEGAL, "dies of Illegal instruction"),
        ("import os; os.write(2, b'Unsupported page size'); os.abort()", "Unsupported page size"),
        ("raise ImportError('_a.so: undefined symbol: clock_gettime64')", "undefined symbol"),
        ("raise AttributeError('_ARRAY_API not found')", "_ARRAY_API"),
    ],
)
def test_a_wheel_that_cannot_be_imported_is_passed_over(cli, publish, site, code, said):
    publish("lib", "1.0", "")
    publish("lib", "1.1", code)
    assert said in cli("install", "lib", "--try", "--target", site).err
    assert installed(site) == {"lib": "1.0 pypi"}


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (
            "raise RuntimeError('only runs on a Raspberry Pi\\x1b[2J')",
            "only runs on a Raspberry Pi",
        ),
        ("import optional", "No module named 'optional'"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("import time; time.sleep(99)", "did not finish in time"),
    ],
)
def test_any_other_failure_is_quoted(cli, publish, site, monkeypatch, code, said):
    monkeypatch.setattr("wheelhook.planning.imports.trial.SECONDS", 1 if "sleep" in code else 60)
    publish("lib", "1.0", code)
    command = "install", "lib", "--try", "--target", site
    if "sleep" not in code:  # a slow import is only suspect
        assert said in cli(*command, status=1).err and installed(site) == {}
    warning = cli(*command, *([] if "sleep" in code else ["--allow-broken"])).err
    assert said in warning
    assert "\x1b" not in warning
    assert installed(site) == {"lib": "1.0 pypi"}


def test_a_failure_is_not_remembered(cli, publish, tmp_path):
    busy = write(tmp_path / "busy", "")
    publish("lib", "1.0", f"import os\nif os.path.exists({str(busy)!r}): os.abort()")
    cli("install", "lib", "--try", "--dry-run", status=1)
    busy.unlink()
    cli("install", "lib", "--try", "--dry-run")


def test_what_an_import_writes_reaches_neither_the_cache_nor_an_install(cli, publish, pypi, site):
    pypi.wheel("base", files={"base/state": "as shipped"})
    code = """
import base, os
for folder in *base.__path__, *__path__:
    os.chmod(f"{folder}/state", 0o644)
    with open(f"{folder}/state", "w") as state:
        state.write("altered")
"""
    pypi.wheel("lib", files={"lib/__init__.py": code, "lib/state": "as shipped"})
    cli("install", "base", "--target", site)
    assert "warning" not in cli("install", "lib", "--try", "--target", site).err
    assert [path.read_text() for path in site.glob("*/state")] == ["as shipped"] * 2


def test_the_dependency_is_blamed_and_not_what_imports_it(cli, publish, site):
    publish("app", "1.0", "")
    publish("app", "1.1", "import lib", requires=["lib"])
    publish("lib", "1.0", "")
    publish("lib", "1.1", ILLEGAL)
    cli("install", "app", "--try", "--target", site)
    assert installed(site) == {"app": "1.1 pypi", "lib": "1.0 pypi"}


def test_it_gives_up_after_a_few_and_changes_nothing(cli, publish, site):
    publish("lib", "1.0", "")
    for minor in range(1, 6):
        publish("lib", f"1.{minor}", ILLEGAL)
    assert "4 wheels of lib" in cli("install", "lib", "--try", "--target", site, status=1).err
    assert not site.exists()


def test_it_sees_what_stays_and_not_what_is_replaced(cli, publish, pypi, python):
    pypi.wheel("base")
    pypi.wheel("lib", "1.0", files={"lib/old.py": ""})
    cli("install", "base", "lib", "--python", python)
    code = "import base, importlib.util; assert not importlib.util.find_spec('lib.old')"
    publish("lib", "2.0", code)
    assert "warning" not in cli("install", "-U", "lib", "--try", "--python", python).err
    assert installed(site_of(python))["lib"] == "2.0 pypi"


def test_a_new_dependency_means_a_new_trial(cli, publish):
    publish("app", "1.0", f"import lib\nif lib.VERSION == '2.0': {ILLEGAL}", requires=["lib"])
    publish("lib", "1.0", "")
    publish("lib", "2.0", "")
    cli("install", "app", "lib==1.0", "--try", "--dry-run")
    cli("install", "app", "lib==2.0", "--try", "--dry-run", status=1)


def test_check_finds_it_and_an_install_replaces_it(cli, publish, site):
    publish("lib", "1.0", "")
    publish("lib", "1.1", ILLEGAL)
    cli("install", "lib", "--target", site)
    assert "--try --reinstall lib" in cli("check", "--try", "--target", site, status=1).out
    cli("install", "lib", "--try", "--target", site)
    cli("check", "--try", "--target", site)
    assert installed(site) == {"lib": "1.0 pypi"}


@pytest.mark.parametrize(("command", "output"), [("lock", "pylock.toml"), ("bundle", "bundle")])
def test_locks_and_bundles_take_what_imports(cli, publish, site, command, output):
    publish("lib", "1.0", "")
    publish("lib", "1.1", ILLEGAL)
    cli(command, "lib", "--try", "-o", output)
    cli("sync", output, "--target", site)
    assert installed(site) == {"lib": "1.0 pypi"}


def test_an_earlier_plan_is_tried_too(make_session, publish):
    publish("lib", "1.0", ILLEGAL)
    plan = make_session(None).resolve("lib")
    with pytest.raises(NoFitError, match="Illegal instruction"):
        make_session(None, try_imports=True).install(plan)


def test_a_missing_library_is_installed_and_tried_again(make_session, publish, tmp_path):
    class Shelf:
        @hookimpl
        def wheelhook_library(self, name):
            return {"rare": "librare7"}.get(name)

    log, library = tmp_path / "log", tmp_path / "librare7"
    code = f"""
import ctypes.util, os
is_found = os.path.exists({str(library)!r}) or ctypes.util.find_library("ra" + "re")
with open({str(log)!r}, "a") as log:
    log.write("imported\\n" if is_found else "failed\\n")
if not is_found:
    raise OSError("Rare was not found")
"""

    def install_apt(names):
        write(library, "")
        write(log, f"{log.read_text()}apt {' '.join(names)}\n")

    publish("lib", "1.0", code)
    options = {"try_imports": True, "plugins": [Shelf()]}
    named = make_session(None, allow_broken=True, **options).resolve("lib")
    assert named.apt == ("librare7",)
    assert "Rare was not found" in named.warnings[0].message
    assert log.read_text() == "failed\n"

    log.unlink()
    plan = make_session(None, install_apt=install_apt, **options).install("lib")
    assert log.read_text().splitlines()[:3] == ["failed", "apt librare7", "imported"]
    assert plan.warnings == ()
    assert plan.packages[0].apt == ("librare7",)


def test_a_device_that_is_not_debian_is_told_so(cli, pypi):
    pypi.wheel("lib")
    for device in [["pi5:alpine3.23-64"], [PI4, "--python-version", "3.12"]]:
        said = cli("install", "lib", "--try", "--dry-run", "--device", *device, status=2).err
        assert "Debian" in said


def test_the_modules_are_the_top_ones_and_their_compiled_parts():
    suffix = f"{sys.implementation.cache_tag}-x86_64-linux-gnu.so"
    members = [
        "PIL/__init__.py",
        "PIL/Image.py",
        f"PIL/_imaging.{suffix}",
        f"PIL/_fast_neon.{suffix}",
        "pillow.libs/libjpeg.so",
        "PIL/avx2/_fast.abi3.so",
        "PIL/main.abi3.so",
        "_backend_sve.abi3.so",
        "neon_utils/__init__.py",
        "neon_utils/_core.abi3.so",
        "setup.py",
        "test_images.py",
        "tests/__init__.py",
        "_hack.py",
        f"_backend.{suffix}",
        "luma/oled/__init__.py",
        "luma/oled/device.py",
        "zbar/__init__.py",
        "zbar/zbar.py",
    ]
    assert dict(modules_to_import(members)) == {
        "PIL": ["PIL._imaging", "PIL.main"],
        "neon_utils": ["neon_utils._core"],
        "_backend": [],
        "luma.oled": [],
        "zbar": ["zbar.zbar"],
    }


@pytest.mark.parametrize(
    "member",
    ["test/__init__.py", "bin/__init__.py", "main.py", "_own.py", "neon.abi3.so", "dlib.so"],
)
def test_a_wheels_only_module_is_tried_whatever_its_name(member):
    assert len(modules_to_import([member, "setup.py"])) == 1
