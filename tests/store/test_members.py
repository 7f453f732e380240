"""A wheel's members arrive whole, or the wheel is refused."""

import random
from dataclasses import replace

import pytest
from support import ZERO

from wheelhook import VerificationError
from wheelhook.testing import Built, build_wheel

MEMBER = "lib/large.so"
DATA = random.Random(1).randbytes(2**15).hex().encode() * 3


def test_a_large_member_is_installed_byte_for_byte(make_session, pypi, site):
    pypi.wheel("lib", files={MEMBER: DATA})
    make_session().install("lib")
    assert (site / MEMBER).read_bytes() == DATA


@pytest.mark.parametrize("part", ["name", "data", "checksum", "size"])
def test_a_damaged_large_member_is_refused(make_session, pypi, site, part):
    built = build_wheel("lib", files={MEMBER: DATA})
    data = bytearray(built.data)
    local, central = data.index(MEMBER.encode()), data.rindex(MEMBER.encode())
    # In the zip directory, the checksum and the size are 30 and 22 bytes before the name.
    places = {"name": local, "data": local + 5000, "checksum": central - 30, "size": central - 20}
    data[places[part]] ^= 1
    pypi.add(Built(built.filename, bytes(data)))
    with pytest.raises(VerificationError, match="is refused"):
        make_session().install("lib")
    assert not site.exists()


def test_a_member_in_a_form_that_python_cannot_read_is_refused(make_session, pypi, site):
    built = build_wheel("lib", files={MEMBER: DATA})
    data = bytearray(built.data)
    # In the zip directory, the flags are 38 bytes before the name. This one means patched data.
    data[data.rindex(MEMBER.encode()) - 38] |= 0x20
    pypi.add(Built(built.filename, bytes(data)))
    with pytest.raises(VerificationError, match="is refused"):
        make_session().install("lib")
    assert not site.exists()


def test_a_dry_run_refuses_a_damaged_module(make_session, piwheels):
    built = build_wheel("bad", files={"bad/__init__.py": "import os"})
    start = built.data.index(b"bad/__init__.py") + len("bad/__init__.py")
    damaged = built.data[:start] + bytes(4) + built.data[start + 4 :]
    piwheels.add(replace(built, data=damaged))
    with pytest.raises(VerificationError, match=r"bad-1\.0-py3-none-any\.whl is refused"):
        make_session(ZERO).resolve("bad")
