"""What a package needs after its first import: plugins, programs, functions and page sizes."""

import io
import struct
from dataclasses import replace

import pytest
from support import MANY_64, MANY_V7, PI4, PI5, elf, named_device, write

from wheelhook import NoFitError
from wheelhook.devices.elf import exported_names, read_binary

MODULE = {"lib/_native.abi3.so": elf("v6")}
RUNS = "import subprocess\nsubprocess.run([{!r}])"


def linking(soname):
    """A 32-bit ARM file that needs a library whose name has at most 12 letters."""
    return elf("uses-rare").replace(b"librare.so.7", soname.encode().ljust(12, b"\0"))


def with_sections(machine, **sections):
    """A 64-bit ELF file in which each named section starts a page of its own."""
    kinds = {"dynamic": 6}
    sections = {
        "names": b"".join(f".{name}\0".encode() for name in ["names", *sections])
    } | sections
    link = list(sections).index("dynstr") if "dynstr" in sections else 0
    table, body, name_at = b"", b"", 0
    for name, data in sections.items():
        fields = name_at, kinds.get(name, 1), 4096 + len(body), len(data), link, 0
        table += struct.pack("<II16xQQII16x", *fields)
        body, name_at = body + data.ljust(4096, b"\0"), name_at + len(name) + 2
    header = struct.pack("<6s12xH12xQQ8xH2xHH", b"\x7fELF\2\1", machine, 0, 64, 0, len(sections), 0)
    return (header + table).ljust(4096, b"\0") + body


@pytest.mark.parametrize(
    ("member", "is_needed"),
    [
        ("lib/Qt/plugins/platforms/libqxcb.so", True),
        ("lib/lib-helper", True),
        ("lib/Qt/plugins/sqldrivers/libqsqlpsql.so", False),
    ],
)
def test_a_main_parts_library_is_named_and_an_optional_ones_mentioned(
    make_session, pypi, member, is_needed
):
    pypi.wheel("lib", tag=MANY_V7, files={**MODULE, member: linking("libpq.so.5")})
    plan = make_session(PI4).install("lib")
    note = "lib: only optional parts, as in libqsqlpsql, use libpq5"
    assert plan.apt == (("libpq5",) if is_needed else ())
    assert [each.message for each in plan.warnings] == ([] if is_needed else [note])
    assert "optional" not in [finding.rule for finding in make_session(PI4).check()]


@pytest.mark.parametrize(("member", "apt"), [("lib/helper", ("libpq5",)), ("lib/tests/helper", ())])
def test_a_pure_wheel_may_have_a_helper_program(make_session, pypi, member, apt):
    pypi.wheel("lib", files={member: linking("libpq.so.5")})
    assert make_session(PI4).resolve("lib").apt == apt


def test_of_what_a_bundled_library_opens_only_sound_is_needed(make_session, pypi):
    sdl = with_sections(
        183,
        dynamic=struct.pack("<QQ", 14, 1),
        dynstr=b"\0libSDL2.so\0dlopen\0",
        rodata=b"libX11.so.6\0libasound.so.2\0",
    )
    pypi.wheel("game", tag="py3-none-manylinux_2_17_aarch64", files={"game/libSDL2.so": sdl})
    plan = make_session("pi4:bookworm-64").resolve("game")
    assert plan.apt == ("libasound2",)
    assert [each.message for each in plan.warnings] == [
        "game: only optional parts, as in libSDL2, use libx11-6"
    ]


@pytest.mark.parametrize(
    ("name", "files", "apt"),
    [
        ("pydub", {"a.py": RUNS.format("ffmpeg")}, ("ffmpeg",)),
        ("pydub", {"a.py": RUNS.format("ls")}, ()),
        ("pytesseract", {"a.py": RUNS.format("tesseract")}, ("tesseract-ocr",)),
        ("pytesseract", {"a.py": RUNS.format("tesseract"), "a/tesseract": elf("v6")}, ()),
        ("speech", {"a.py": RUNS.format("flac"), "a/flac-linux-x86_64": elf("x86_64")}, ("flac",)),
        ("speech", {"a.py": RUNS.format("flac")}, ()),
        ("pyperclip", {"a.py": RUNS.format("xclip")}, ()),
        (
            "tune",
            {"a.py": "import ctypes\nctypes.CDLL('libvlc.so.5')"},
            ("libvlc5", "vlc-plugin-base"),
        ),
    ],
)
def test_a_program_or_plugin_is_named_only_on_evidence(make_session, pypi, name, files, apt):
    pypi.wheel(name, files=files)
    assert make_session(PI4).resolve(name).apt == apt


def test_a_program_that_debian_only_recommends_is_mentioned(make_session, pypi):
    pypi.wheel("yt-dlp", files={"a.py": RUNS.format("ffmpeg")})
    plan = make_session(PI4).resolve("yt-dlp")
    assert plan.apt == ()
    assert "only optional parts run the programs of ffmpeg" in plan.warnings[0].message


BINDING = """
import ctypes
try:
    import rtlsdrlib
except ImportError:
    pass
lib = ctypes.CDLL("librtlsdr.so.0")
lib.rtlsdr_open.restype = lib.rtlsdr_close.restype = None
"""
NEWER = "f = lib.rtlsdr_set_dithering"


@pytest.mark.parametrize("device", [PI4, "pi4:trixie-32"])
@pytest.mark.parametrize(
    ("binds", "version"),
    [
        (NEWER, "1.0"),
        (f"try:\n    {NEWER}\nexcept AttributeError:\n    pass", "1.1"),
        (f"def dither():\n    {NEWER}", "1.1"),
        ("f = lib.free", "1.1"),
    ],
)
def test_a_version_that_binds_a_missing_function_is_passed_over(
    make_session, pypi, device, binds, version
):
    pypi.wheel("radio", "1.0", files={"radio/__init__.py": BINDING})
    pypi.wheel("radio", "1.1", files={"radio/__init__.py": BINDING + binds})
    assert str(make_session(device).resolve("radio").packages[0].version) == version


def test_the_extra_that_brings_a_newer_library_is_added(make_session, pypi):
    pypi.wheel("rtlsdrlib", tag=MANY_V7, files={"rtlsdrlib/librtlsdr.so.0": elf("v6")})
    files = {"radio/__init__.py": "from . import api", "radio/api.py": BINDING + NEWER}
    pypi.wheel("radio", requires=["rtlsdrlib; extra == 'lib'"], files=files)
    with pytest.raises(NoFitError, match="rtlsdr_set_dithering"):
        make_session(PI4, no_undeclared_deps=True).resolve("radio")
    plan = make_session(PI4).install("radio")
    assert {package.name for package in plan.packages} == {"radio", "rtlsdrlib"}


@pytest.mark.parametrize(("tag", "exclude"), [(MANY_64, ()), (MANY_V7, ("rtlsdrlib",))])
def test_an_older_version_is_taken_if_the_extra_cannot_be_had(make_session, pypi, tag, exclude):
    pypi.wheel("rtlsdrlib", tag=tag, files={"rtlsdrlib/librtlsdr.so.0": elf("v6")})
    pypi.wheel("radio", "1.0", files={"radio/__init__.py": BINDING})
    files = {"radio/__init__.py": BINDING + NEWER}
    pypi.wheel("radio", "1.1", requires=["rtlsdrlib; extra == 'lib'"], files=files)
    plan = make_session(PI4, exclude=exclude).resolve("radio")
    assert [str(package.version) for package in plan.packages] == ["1.0"]


def test_a_build_is_no_cure_for_a_missing_function(make_session, pypi):
    pypi.wheel("radio", files={"radio/__init__.py": BINDING + NEWER})
    pypi.sdist("radio")
    with pytest.raises(NoFitError, match="rtlsdr_set_dithering") as caught:
        make_session(PI4).resolve("radio")
    assert "build" not in str(caught.value)


def test_the_boards_own_copy_of_a_library_is_believed_before_debians(make_session, pypi, tmp_path):
    library = elf("v6").replace(b"PyInit__native", b"rtlsdr_newer\0\0")
    source = "import ctypes\nlib = ctypes.CDLL('librtlsdr.so.0')\n"
    source += "lib.rtlsdr_open, lib.rtlsdr_close, lib.rtlsdr_newer"
    pypi.wheel("radio", files={"radio/__init__.py": source})
    session = make_session(replace(named_device(PI4), root=str(tmp_path)))
    with pytest.raises(NoFitError, match="rtlsdr_newer"):
        session.resolve("radio")
    write(tmp_path / "usr/local/lib/librtlsdr.so.0", library)
    assert session.resolve("radio").apt == ()


def test_a_side_module_that_binds_a_missing_function_only_gets_a_warning(make_session, pypi):
    pypi.wheel("radio", files={"radio/__init__.py": "", "radio/sdr.py": BINDING + NEWER})
    assert "rtlsdr_set_dithering" in make_session(PI4).resolve("radio").warnings[0].message


def test_a_library_exports_what_it_defines_and_not_what_it_uses():
    for name in "uses-rare", "pages-4k":
        names = exported_names(io.BytesIO(elf(name)))
        assert "PyInit__native" in names
        assert "dot" not in names
    assert exported_names(io.BytesIO(elf("v6")[:70])) == set()


def with_jemalloc(kib, branch, message_at=0):
    """`cmp x0, #page`, a branch, and the `adrp` and `add` that load a message."""
    code = struct.pack("<4I", 0xF140001F | kib // 4 << 10, branch, 0x90000000, 0x91000000)
    message = bytes(message_at) + b"<jemalloc>: Unsupported system page size\n"
    return with_sections(183, text=code, rodata=message)


HIGHER, NOT_HIGHER = 0x54000028, 0x54FFFFE9


@pytest.mark.parametrize(
    ("program", "page"),
    [
        (with_jemalloc(4, HIGHER), 4096),
        (with_jemalloc(4, NOT_HIGHER), 4096),
        (with_jemalloc(16, HIGHER), 16384),
        (with_jemalloc(64, HIGHER), 65536),
        (with_jemalloc(4, HIGHER, message_at=8), 65536),
    ],
    ids=["a jump", "no jump", "16 KiB", "64 KiB", "another comparison"],
)
def test_jemallocs_page_size_is_read_from_its_code(program, page):
    assert read_binary(io.BytesIO(program)).allocator_page == page


def test_a_jemalloc_for_small_pages_is_refused_on_a_pi_5_alone(make_session, pypi):
    files = {"find/find": with_jemalloc(4, HIGHER)}
    pypi.wheel("find", tag="py3-none-manylinux_2_17_aarch64", files=files)
    with pytest.raises(NoFitError, match="jemalloc that was built for pages of 4 KiB") as caught:
        make_session(PI5).resolve("find")
    assert "has wheels" not in str(caught.value)
    assert make_session("pi4:trixie-64").resolve("find").warnings == ()
