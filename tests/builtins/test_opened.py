import pytest
from support import PI4


@pytest.mark.parametrize(
    ("source", "apt"),
    [
        (
            "from ctypes.util import find_library\ndef load(): return find_library('zbar')",
            "libzbar0",
        ),
        ("import ctypes\nctypes.CDLL('libusb-1.0.so.0')", "libusb-1.0-0"),
        ("import ctypes\nNAME = 'libsodium.so'\nctypes.cdll.LoadLibrary(NAME)", "libsodium23"),
        ("import ctypes\nfor name in ('portaudio', 'x.dll'): _find_library(name)", "libportaudio2"),
        (
            "from ctypes import cdll\npaths = ('a.dylib', 'libespeak-ng.so.1', 'libespeak.so.1')\n"
            "for path in paths:\n    cdll.LoadLibrary(path)\n    break",
            "libespeak-ng1",
        ),
        ("import ctypes\nN = {'Linux': ['libzbar.so.0']}\nctypes.CDLL(N[os][0])", "libzbar0"),
        ("import ctypes\ndef load(name): ctypes.CDLL(name)\nload('libzbar.so.0')", "libzbar0"),
        ("import ctypes\na = b\nb = a\nc = 'zbar'\nctypes.CDLL(a)", None),
        ("import ctypes\nctypes.CDLL(os.environ.get('ZBAR', 'libzbar.so.0'))", "libzbar0"),
        ("import cffi\ncffi.FFI().dlopen('sndfile')", "libsndfile1"),
        ("import ctypes\nctypes.CDLL('libc.so.6'), ctypes.CDLL('libunheard-of.so.1')", None),
        ("import ctypes\nprint('zbar')  # not find_library('zbar')", None),
        ("import ctypes\nprint 'find_library'", None),
    ],
)
def test_a_library_that_is_opened_by_name_joins_the_apt_list(make_session, pypi, source, apt):
    pypi.wheel("binding", files={"binding/load.py": source})
    plan = make_session(PI4).install("binding")
    assert plan.apt == ((apt,) if apt else ())
    assert plan.warnings == ()


@pytest.mark.parametrize("member", ["binding/tests/load.py", "binding/_macos.py"])
def test_tests_and_other_systems_modules_do_not_count(make_session, pypi, member):
    pypi.wheel("binding", files={member: "import ctypes\nctypes.CDLL('libzbar.so.0')"})
    assert make_session(PI4).resolve("binding").apt == ()


def test_debians_own_package_tells_the_rest(make_session, pypi):
    pypi.wheel("python-magic")
    assert make_session(PI4).resolve("python-magic").apt == ("libmagic1",)
    assert make_session("pi4:trixie-64").resolve("python-magic").apt == ("libmagic1t64",)


@pytest.mark.parametrize(
    ("requires", "typelibs"),
    [
        (
            "PyGObject>=1",
            {"gir1.2-glib-2.0", "gir1.2-gstreamer-1.0", "gir1.2-gst-plugins-base-1.0"},
        ),
        ("PyGObject; extra == 'desktop'", set()),
        ("pygobject-stubs", set()),
    ],
)
def test_typelibs_come_with_pygobject_and_what_requires_it(make_session, pypi, requires, typelibs):
    pypi.wheel("pygobject")
    pypi.wheel("pygobject-stubs")
    pypi.wheel("mopidy", requires=[requires])
    assert set(make_session(PI4).resolve("mopidy").apt) == typelibs
