"""Real wheels that install and then fail, and `--try` on emulated boards."""

import json

import pytest
from support import PI4, PI5, ZERO, attempt, run

from wheelhook.testing import build_wheel

pytestmark = pytest.mark.real
PI4_64 = "pi4:bookworm-64"


def plan(device, *arguments):
    return json.loads(
        run("wheelhook", "install", "--dry-run", "--json", "--device", device, *arguments)
    )


@pytest.mark.parametrize(
    ("requirement", "fails", "loads", "said"),
    [
        ("ailia==1.5.0.0", PI5, PI4_64, "kernel8.img"),
        ("vosk==0.3.45", "pi4:trixie-32", PI4, "executable stack"),
    ],
)
def test_headers_refuse_it_only_where_it_fails(requirement, fails, loads, said):
    done = attempt("wheelhook", "install", requirement, "--no-deps", "--dry-run", "--device", fails)
    assert done.returncode == 1
    assert said in done.stderr
    # Without their dependencies, both have imports that are missing.
    warnings = plan(loads, requirement, "--no-deps")["warnings"]
    assert [warning for warning in warnings if warning["rule"] != "import"] == []


@pytest.mark.parametrize(("device", "version"), [(PI4_64, "20.0.0"), (PI5, "21.0.0")])
def test_pyarrow_21_is_only_for_a_pi_5(device, version):
    assert plan(device, "--try", "pyarrow<22")["packages"][0]["version"] == version


def test_the_board_has_a_pi_5s_pages():
    code = "import os; raise RuntimeError(os.sysconf('SC_PAGE_SIZE'))"
    wheel = build_wheel("pages", files={"pages/__init__.py": code}).save(".")
    for device, size in (PI5, 16384), (PI4_64, 4096):
        assert f"RuntimeError: {size}" in str(plan(device, "--try", wheel)["warnings"])


def test_a_zero_is_told_what_emulation_cannot_show():
    assert "only the headers speak" in str(plan(ZERO, "--try", "six")["warnings"])


def test_a_library_that_no_table_names_is_found_by_importing():
    off = [f"--disable-plugin={name}" for name in ("debian", "system-libraries")]
    assert plan(PI4_64, "pyzbar", *off)["apt"] == []
    tried = plan(PI4_64, "pyzbar", "--try", *off)
    assert tried["apt"] == ["libzbar0"]
    assert "fails" not in str(tried["warnings"])
