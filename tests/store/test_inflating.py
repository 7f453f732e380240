import io
import random
import zipfile

import pytest

from wheelhook import VerificationError
from wheelhook.store import inflating
from wheelhook.testing import Built, build_wheel

MEMBER = "lib/large.so"
DATA = random.Random(1).randbytes(2**15).hex().encode() * 3


@pytest.fixture(params=["libdeflate", "zlib"])
def inflater(request, monkeypatch):
    if request.param == "zlib":
        monkeypatch.setattr(inflating, "_libdeflate", lambda: None)
    elif not inflating._libdeflate():
        pytest.skip("libdeflate is not installed")
    return request.param


def wheel():
    return build_wheel("lib", files={MEMBER: DATA})


def test_a_large_member_is_installed_byte_for_byte(inflater, make_session, pypi, site):
    built = pypi.add(wheel())
    make_session().install("lib")
    assert (site / MEMBER).read_bytes() == DATA
    with zipfile.ZipFile(io.BytesIO(built.data)) as archive:
        is_whole = isinstance(inflating.open_whole(archive, MEMBER), io.BytesIO)
    assert is_whole == (inflater == "libdeflate")


@pytest.mark.usefixtures("inflater")
@pytest.mark.parametrize("part", ["name", "data", "checksum", "size"])
def test_a_damaged_large_member_is_refused(make_session, pypi, site, part):
    built = wheel()
    data = bytearray(built.data)
    local, central = data.index(MEMBER.encode()), data.rindex(MEMBER.encode())
    # In the zip directory, the checksum and the size are 30 and 22 bytes before the name.
    places = {"name": local, "data": local + 5000, "checksum": central - 30, "size": central - 20}
    data[places[part]] ^= 1
    pypi.add(Built(built.filename, bytes(data)))
    with pytest.raises(VerificationError, match="is refused"):
        make_session().install("lib")
    assert not site.exists()


@pytest.mark.usefixtures("inflater")
def test_a_large_member_still_passes_through_zipfiles_own_checks():
    with zipfile.ZipFile(io.BytesIO(wheel().data)) as archive:
        archive.getinfo(MEMBER).flag_bits |= 0x20
        with pytest.raises(NotImplementedError, match="patched data"):
            inflating.open_whole(archive, MEMBER)
