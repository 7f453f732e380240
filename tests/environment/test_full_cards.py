"""A card that is too small, or full."""

import random

import pytest
from support import attempt

FREE = "df -k --output=avail card | tail -1"
HERE = "--target card/libs --cache-dir card/cache"


@pytest.fixture
def on_card(indexes, pypi, tmp_path):
    """Runs a shell script in which `card` holds 12 MB, and returns the words that it prints."""
    (tmp_path / "card").mkdir()
    mount = "mount -t tmpfs -o size=12m none card"
    if attempt("unshare", "-rm", "sh", "-c", mount).returncode:
        pytest.skip("this machine allows no private mounts")
    for name in "abcd":
        pypi.wheel(name, files={f"{name}/data": random.Random(name).randbytes(2_000_000)})
    pypi.wheel("swelling", files={"swelling/data": bytes(7_000_000)})
    return lambda script: attempt("unshare", "-rm", "sh", "-c", f"{mount}; {script}").stdout.split()


@pytest.mark.parametrize(("names", "fetched"), [("a b c d", 0), ("swelling", 1)])
def test_a_refused_install_leaves_the_card_as_free_as_it_was(on_card, pypi, names, fetched):
    before, status, after = on_card(f"{FREE}; wheelhook install -q {names} {HERE}; echo $?; {FREE}")
    assert status == "5"
    assert int(before) - int(after) < 100
    assert sum(request.path.endswith(".whl") for request in pypi.requests) == fetched


def test_a_bundle_that_cannot_fit_is_not_begun(on_card):
    script = "head -c 6M /dev/zero >card/x; wheelhook bundle -q a b c d -o card/b; echo $?; ls card"
    assert on_card(script) == ["5", "x"]


def test_a_refusal_keeps_what_the_cache_had_before(on_card):
    script = f"""
        wheelhook install -q a {HERE}; wheelhook install -q swelling {HERE}; echo $?
        wheelhook install -q a --reinstall a --offline {HERE}; echo $?"""
    assert on_card(script) == ["5", "0"]


@pytest.mark.parametrize("place", ["--target card/libs", "--python card/venv/bin/python"])
def test_uninstall_frees_a_full_card_and_spares_an_edit(on_card, place):
    script = f"""
        python -m venv --without-pip card/venv; wheelhook install -q a b {place}
        echo edited > $(find card -path '*/a/__init__.py'); cat /dev/zero > card/filler
        wheelhook uninstall -q a {place} --cache-dir card/cache; echo $?; {FREE}
        cat $(find card -path '*/a/*' -type f); wheelhook check -q {place}; echo $?"""
    status, free, *rest = on_card(script)
    assert (status, rest) == ("0", ["edited", "0"])
    assert int(free) > 1900
