"""Holds the plugin reference to the code: its examples, its drawing and its lists of fields."""

import inspect
import json
import os
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
from support import (
    EARLIER_MANUAL,
    MANY_64,
    MUSL_V7,
    ROOT,
    demand_login,
    downloads,
    installed,
    linking_libfoo,
    run,
    site_of,
    write,
)

import wheelhook
from wheelhook import NoFitError, hookspecs, testing, toolkit
from wheelhook.testing import build_wheel

REFERENCE = ROOT / "plugin_docs/reference"
HOOKS_PAGE = (REFERENCE / "hooks.md").read_text()
HOOKS = [name.removeprefix("wheelhook_") for name in vars(hookspecs) if "wheelhook_" in name]
EARLIER_HOOKS = [path.stem for path in EARLIER_MANUAL.glob("hooks/*.py")]
#: Each hook of the drawing, with its star and what it does behind pip and uv.
DRAWING = re.findall(r"(?m)^.{12}(\w+) (\*?).* (yes|afterwards|no)$", HOOKS_PAGE)
BUILDING = {"build": ["sensor"], "build_here": True}


def section(page, heading):
    found = re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", page)
    assert found, f"there is no section on {heading}"
    return found[1]


def example(hook):
    """The code in a hook's section, whose heading has to be the hook's true signature."""
    name = f"wheelhook_{hook}"
    arguments = ", ".join(inspect.signature(getattr(hookspecs, name)).parameters)
    (code,) = re.findall(r"(?s)```python\n(.*?)```", section(HOOKS_PAGE, f"`{name}({arguments})`"))
    return code


def earlier_example(hook):
    return (EARLIER_MANUAL / f"hooks/{hook}.py").read_text()


@pytest.fixture(params=[example, earlier_example])
def with_example(request, make_session):
    """Makes a session with the example of the hook that the test is named after."""
    hook = re.fullmatch(r"test_the_(\w+?)_example_\w+", request.node.originalname)[1]
    if request.param is earlier_example and hook not in EARLIER_HOOKS:
        pytest.skip("the hook is newer than that manual")
    plugin = ModuleType("example")
    exec(f"from wheelhook import *\n{request.param(hook)}", vars(plugin))
    return lambda *device, **options: make_session(*device, plugins=[plugin], **options)


def test_every_hook_has_a_tested_example():
    tested = re.findall(r"test_the_(\w+?)_example_", " ".join(globals()))
    assert set(tested) == {*HOOKS, *EARLIER_HOOKS}


def test_the_devices_example_names_a_board(with_example, pypi, site):
    pypi.wheel("sensor", tag=MANY_64)
    with_example("rock").install("sensor")
    assert installed(site) == {"sensor": "1.0 pypi"}


def test_the_system_example_names_a_librarys_package(with_example, pypi):
    pypi.wheel("sensor", tag=MUSL_V7, files={"sensor/_native.abi3.so": linking_libfoo()})
    assert with_example("pi4:alpine3.22-32").install("sensor").apt == ("so:libfoo.so.1",)


def test_the_sources_example_logs_in(with_example, make_index, site):
    private = make_index("private")
    private.wheel("sensor")
    demand_login(private, "Bearer abc")
    with_example(plugin={"company": {"url": private.simple, "token": "abc"}}).install("sensor")
    assert installed(site) == {"sensor": "1.0 private"}


def test_the_stand_ins_example_meets_a_dependency(with_example, pypi, site):
    pypi.wheel("app", requires=["pillow"])
    pypi.wheel("pillow")
    pypi.wheel("pillow-simd")
    with_example().install(["app", "pillow-simd"])
    assert set(installed(site)) == {"app", "pillow_simd"}


def test_the_judge_release_example_holds_a_series(with_example, pypi, site):
    pypi.wheel("sensor", "1.0")
    pypi.wheel("sensor", "2.0")
    with_example().install("sensor")
    assert installed(site) == {"sensor": "1.0 pypi"}


def test_the_judge_example_refuses_a_file(with_example, pypi, piwheels, site):
    pypi.wheel("sensor", "1.0")
    piwheels.wheel("sensor", "1.1")
    with_example().install("sensor")
    assert installed(site) == {"sensor": "1.0 pypi"}


def test_the_rank_example_prefers_piwheels(with_example, pypi, piwheels, site):
    pypi.wheel("sensor")
    piwheels.wheel("sensor")
    with_example().install("sensor")
    assert installed(site) == {"sensor": "1.0 piwheels"}


def test_the_judge_request_example_wants_a_pin(with_example, pypi):
    pypi.wheel("sensor", "0.3")
    with pytest.raises(NoFitError, match="has to be pinned"):
        with_example().install("sensor")
    assert with_example().install("sensor==0.3").packages


def test_the_fetch_example_spares_a_download(with_example, pypi, site):
    pypi.wheel("sensor").save("usb-stick")
    with_example().install("sensor")
    assert installed(site) == {"sensor": "1.0 pypi"} and downloads(pypi) == []


def test_the_inspect_example_leads_to_an_older_wheel(with_example, pypi, site):
    pypi.wheel("sensor", "1.0")
    pypi.wheel("sensor", "1.1", files={"sensor.pth": ""})
    with_example().install("sensor")
    assert installed(site) == {"sensor": "1.0 pypi"}


def test_the_recipe_example_adds_needs(with_example, pypi, site):
    pypi.wheel("sensor")
    pypi.wheel("smbus2")
    assert with_example().install("sensor").apt == ("i2c-tools",)
    assert set(installed(site)) == {"sensor", "smbus2"}


def test_the_prepare_source_example_adds_a_file(with_example, pypi, site):
    pypi.sdist("sensor", before="assert 'I2C_BUS' in open('config.h').read()")
    with_example(**BUILDING).install("sensor")
    assert installed(site) == {"sensor": "1.0 built"}


def test_the_build_example_builds_elsewhere(with_example, pypi, site, tmp_path, monkeypatch):
    pypi.sdist("sensor")
    wheel = build_wheel("sensor", marker="farm").save(tmp_path)
    write("bin/build-farm", f'#!/bin/sh\ncp "{wheel}" "$3"').chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    with_example(**BUILDING).install("sensor")
    assert installed(site) == {"sensor": "1.0 farm"}


def test_the_toolchain_example_sets_a_flag(with_example, pypi, site):
    pypi.sdist("sensor", before="import os; assert 'cortex-a72' in os.environ['CFLAGS']")
    with_example(**BUILDING).install("sensor")
    assert installed(site) == {"sensor": "1.0 built"}


def stock_a_build_that_needs_the_remedy(index):
    has_flag = "'-fcommon' in os.environ.get('CFLAGS', '')"
    index.sdist("sensor", before=f"import os; assert {has_flag}, 'multiple definition of x'")


def test_the_remedy_example_cures_a_build(with_example, pypi):
    stock_a_build_that_needs_the_remedy(pypi)
    plan = with_example(**BUILDING).install("sensor")
    assert plan.packages[0].built["remedies"] == ["-fcommon"]


def loading_a_typelib(more=""):
    code = f"import gi\ngi.require_version('Acme', '1.0')\n{more}"
    return {"app/__init__.py": code, "gi/__init__.py": ""}


def test_the_library_example_names_a_package(with_example, pypi):
    pypi.wheel("app", files=loading_a_typelib())
    assert with_example().install("app").apt == ("gir1.2-acme-1.0",)


def test_the_module_example_adds_a_requirement(with_example, pypi, site):
    pypi.wheel("app", files={"app/__init__.py": "import acme_bus"})
    pypi.wheel("acme-bus")
    with_example().install("app")
    assert installed(site) == {"acme_bus": "1.0 pypi"}


def test_the_apt_example_reads_the_metadata(with_example, pypi):
    pypi.wheel("app", headers=["Requires-External: ffmpeg"])
    assert with_example().install("app").apt == ("ffmpeg",)


def test_the_planned_example_vetoes(with_example, piwheels, site):
    piwheels.wheel("app", apt=["libgomp1"])
    with pytest.raises(NoFitError, match="our image lacks libgomp1"):
        with_example().install("app")
    assert installed(site) == {}


def test_the_installed_example_keeps_a_log(with_example, pypi, site):
    pypi.wheel("app")
    with_example().install("app")
    assert (site / "audit.log").read_text() == "app 1.0\n"


RECORDING = """
@hookimpl(wrapper=True, specname="wheelhook_{hook}")
def wheelhook_record_{hook}():
    with open({log!r}, "a") as log:
        log.write(f"{hook} {{os.path.exists({app!r})}}\\n")
    return (yield)
"""


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("installer", ["", "pip", "uv pip"])
def test_the_hooks_are_called_as_drawn(indexes, make_session, pypi, python, tmp_path, installer):
    places = {"log": str(tmp_path / "log"), "app": str(site_of(python) / "app")}
    remedy = re.search(r"(?s)@hookimpl\ndef wheelhook_remedy.*?(?=```)", HOOKS_PAGE)[0]
    recorders = "".join(RECORDING.format(hook=hook, **places) for hook in HOOKS)
    write("extra/spy.py", f"import os\nfrom wheelhook import *\n{remedy}{recorders}")
    write("extra/spy-1.dist-info/METADATA", "Name: spy\nVersion: 1\n")
    write("extra/spy-1.dist-info/entry_points.txt", "[wheelhook]\nspy = spy\n")
    write("here.json", json.dumps(make_session(None).device.to_json()))
    stock_a_build_that_needs_the_remedy(pypi)
    for tag in "py3-none-any", f"py3{sys.version_info.minor}-none-any":
        pypi.wheel("app", tag=tag, requires=["sensor"], files=loading_a_typelib("import absent"))
    run(
        *f"wheelhook {installer} install app".split(),
        PYTHONPATH=tmp_path / "extra",
        VIRTUAL_ENV=python.parent.parent,
        PIP_PYTHON=python,
        WHEELHOOK_BUILD="sensor",
        WHEELHOOK_DEVICE="here.json",
        WHEELHOOK_ALLOW_BROKEN="1",
    )

    first_calls = {}
    for hook, is_installed in map(str.split, Path("log").read_text().splitlines()):
        first_calls.setdefault(hook, "afterwards" if is_installed == "True" else "yes")
    if installer:
        assert first_calls == {hook: behind for hook, _, behind in DRAWING if behind != "no"}
    else:
        assert list(first_calls) == [hook for hook, _, _ in DRAWING]
        assert sorted(first_calls) == sorted(HOOKS)


def public_members(kind):
    members = {*vars(kind), *inspect.get_annotations(kind)}
    if kind is testing.Index:
        members |= set(vars(kind("", "")))
    return {name for name in members if name[0] != "_"} - {"to_json"}


def undocumented(names, text):
    return sorted(name for name in names if not re.search(rf"`{name}\b", text))


def test_every_field_that_a_hook_sees_is_documented():
    names = {*toolkit.__all__, "Environment", "Metadata", "Package", "SimpleIndex"}
    kinds = [getattr(toolkit, name, None) or getattr(wheelhook, name) for name in names]
    page = (REFERENCE / "types.md").read_text()
    elsewhere = {
        "Settings": (REFERENCE / "settings.md").read_text().replace("-", "_"),
        "Plan": (REFERENCE / "api.md").read_text().replace("`plan.", "`").replace("`Plan.", "`"),
    }
    # An Effect is named after the method that makes it, and LazyFiles is a plain sequence.
    missing = {
        kind.__name__: undocumented(
            public_members(kind), section(page, kind.__name__) + elsewhere.get(kind.__name__, "")
        )
        for kind in filter(inspect.isclass, kinds)
        if kind not in (toolkit.Effect, toolkit.LazyFiles) and not issubclass(kind, Exception)
    }
    assert {name: fields for name, fields in missing.items() if fields} == {}
    assert undocumented(set(toolkit.__all__) - set(wheelhook.__all__), HOOKS_PAGE) == []


def test_every_fixture_is_documented(make_index, make_session):
    page = (REFERENCE / "testing.md").read_text()
    assert undocumented(testing.__all__, page) == []
    for kind in testing.Index, testing.Built:
        assert undocumented(public_members(kind), section(page, kind.__name__)) == []
    functions = {"make_index": make_index, "make_session": make_session}
    functions |= {"build_wheel": build_wheel, "build_sdist": testing.build_sdist}
    for name, function in functions.items():
        shown = re.search(rf"`{name}\((.*?)\)`", page)[1]
        assert re.findall(r"(?:^|, )\**(\w+)", shown) == [*inspect.signature(function).parameters]
