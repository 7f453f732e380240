"""A module may be there, and lack a name that is taken from it."""

from types import SimpleNamespace

import pytest
from support import PI4, PI5

from wheelhook import NoFitError, Session
from wheelhook.planning.imports.reading import main_modules

TAKES = {"app/__init__.py": "from web.urls import quote"}
FOR_ONE_NAME = """
def __getattr__(name):
    import warnings
    if name == "__version__":
        return "2"
    raise AttributeError(f"{__name__} has no {name}")
"""


def web(pypi, version, urls, package="import os", **more):
    pypi.wheel("web", version, files={"web/__init__.py": package, "web/urls.py": urls, **more})


def versions(plan):
    return {package.name: str(package.version) for package in plan.packages}


@pytest.mark.parametrize(
    "urls",
    ["def quote_plus(): ...", "register('web.quote')", FOR_ONE_NAME, "log = getLogger(__name__)"],
)
def test_a_dependency_goes_back_to_its_last_version_with_the_name(make_session, pypi, urls):
    pypi.wheel("app", files=TAKES, requires=["web"])
    for version in "1.0", "1.1.0", "1.1.1":
        web(pypi, version, "def quote(): ...")
    web(pypi, "1.2", "def __getattr__(name): return find(name)")
    web(pypi, "2.0", urls)
    plan = make_session().install("app")
    assert versions(plan) == {"app": "1.0", "web": "1.1.1"}
    said = "web<=1.1.1 was added, because app imports web.urls.quote, in app/__init__.py"
    assert any(said in warning.message for warning in plan.warnings)
    assert make_session().check() == ()
    assert not make_session().upgrade().packages


def test_an_installed_dependency_goes_forward_for_a_new_name(make_session, pypi):
    pypi.wheel("app", files=TAKES, requires=["web"])
    pypi.wheel("other", requires=["web"])
    web(pypi, "1.0", "import os")
    make_session().install("other")
    web(pypi, "2.0", "quote = str")
    assert versions(make_session().install("app")) == {"app": "1.0", "web": "2.0"}


def test_each_installed_version_of_a_dependency_is_read_for_itself(make_session, pypi, tmp_path):
    pypi.wheel("app", files=TAKES, requires=["web"])
    web(pypi, "1.0", "quote = str")
    web(pypi, "2.0", "import os")
    for version in "1.0", "2.0":
        session = make_session(target=tmp_path / version)
        session.install(f"web=={version}")
        session.install("app")
        assert str(session.show("web").package.version) == "1.0"


def test_a_module_that_is_gone_counts_as_a_name(make_session, pypi):
    pypi.wheel("app", files={"app/__init__.py": "import web.contrib.fixers"}, requires=["web"])
    web(pypi, "1.0", "", **{"web/contrib/fixers.py": ""})
    web(pypi, "2.0", "")
    assert versions(make_session().install("app"))["web"] == "1.0"


@pytest.mark.parametrize(
    ("urls", "package"),
    [
        ("from ._urls import *", ""),
        ("def __getattr__(name):\n    return find(name)", ""),
        ("globals().update(table)", ""),
        ("export_all(__name__)", ""),
        ("sys.modules[key] = Lazy()", ""),
        ("import os", "from . import urls\nurls.quote = str"),
    ],
)
def test_a_module_that_may_make_the_name_raises_no_alarm(make_session, pypi, urls, package):
    pypi.wheel("app", files=TAKES, requires=["web"])
    web(pypi, "1.0", "quote = str")
    web(pypi, "2.0", urls, package)
    plan = make_session().install("app")
    assert (versions(plan)["web"], plan.warnings) == ("2.0", ())


def test_a_fallback_that_is_there_is_enough(make_session, pypi):
    source = "try:\n    from web.urls import quote\nexcept ImportError:\n    from web.urls import q"
    pypi.wheel("app", files={"app/__init__.py": source}, requires=["web"])
    web(pypi, "1.0", "quote = str")
    web(pypi, "2.0", "q = str")
    assert versions(make_session().install("app"))["web"] == "2.0"


def test_a_name_that_no_version_has_is_a_stop(make_session, pypi):
    pypi.wheel("app", files=TAKES, requires=["web"])
    web(pypi, "2.0", "import os")
    with pytest.raises(NoFitError, match=r"web\.urls\.quote, .* which web 2\.0 lacks\. Ask for"):
        make_session().install("app")
    make_session(allow_broken=True).install("app")
    assert [finding.rule for finding in make_session().check()] == ["import"]


@pytest.mark.parametrize(
    ("source", "fails"),
    [
        ("import collections\nclass A(dict, collections.Mapping): ...", True),
        ("from collections import OrderedDict, Mapping", True),
        ("import asyncio\nclass A:\n    @asyncio.coroutine\n    def f(self): ...", True),
        ("import collections.abc as collections\nclass A(collections.Mapping): ...", False),
        ("collections.Mapping = abc.Mapping\nfrom collections import Mapping", False),
        ("import collections\nclass A(collections.abc.Mapping, collections.UserDict): ...", False),
        (
            "try:\n    from collections import Mapping\n"
            "except ImportError:\n    from collections.abc import Mapping",
            False,
        ),
        ("import sys\nif sys.version_info < (3,):\n    from collections import Mapping", False),
    ],
)
def test_a_name_that_python_has_dropped_is_a_stop(make_session, pypi, tmp_path, source, fails):
    pypi.wheel("app", files={"app/__init__.py": source})
    session = make_session(PI5, target=tmp_path / "libs")
    if fails:
        with pytest.raises(NoFitError, match=r"which Python 3\.1\d dropped\. Use an older Python"):
            session.install("app")
    else:
        assert not session.install("app").warnings


def test_a_python_that_still_has_the_name_is_content(make_session, pypi, tmp_path):
    pypi.wheel("app", files={"app/__init__.py": "from ssl import wrap_socket"})
    assert not make_session(PI4, target=tmp_path / "old").install("app").warnings
    with pytest.raises(NoFitError, match=r'python="3\.11"'):
        make_session("pi5:trixie-64", target=tmp_path / "new").install("app")


@pytest.mark.parametrize(
    ("members", "main"),
    [
        (["tb_device_mqtt.py", "tb_http.py", "utils.py"], ["tb_device_mqtt"]),
        (["tb_device.py", "tb_http.py"], []),
        (["flaskext/uploads.py"], ["flaskext.uploads"]),
    ],
)
def test_a_main_module_is_found_without_the_projects_name(members, main):
    wheel = SimpleNamespace(members=members, file=SimpleNamespace(name="tb-mqtt-client"))
    assert main_modules(wheel, Session(PI5, read_config=False).device) == main
