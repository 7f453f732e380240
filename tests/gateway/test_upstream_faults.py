"""Behind pip and uv, a fault upstream costs what it would cost an install, and no more."""

import random
import sys

import pytest
from support import attempt, downloads, installed, run
from werkzeug import Response

pytestmark = pytest.mark.usefixtures("indexes")


@pytest.fixture(params=[["pip"], ["uv", "pip"]], ids=["pip", "uv"])
def install(request, site):
    def call(*arguments, **variables):
        return attempt(
            "wheelhook", *request.param, "install", "--target", site, *arguments, **variables
        )

    return call


@pytest.fixture(params=["gone", "malformed"])
def broken_newest(request, pypi):
    pypi.wheel("app", requires=["lib<2"])
    pypi.wheel("lib", "1.0")
    if request.param == "malformed":
        pypi.wheel("lib", "2.0", files={"../escape.py": ""})
    else:
        pypi.wheel("lib", "2.0")
        pypi.intercept = lambda asked: Response(status=404) if "lib-2.0" in asked.path else None


@pytest.mark.matrix(step=7)
@pytest.mark.usefixtures("broken_newest")
def test_a_broken_newest_wheel_spares_those_who_want_an_older_one(install, site):
    assert install("app").returncode == 0
    assert installed(site) == {"app": "1.0 pypi", "lib": "1.0 pypi"}


@pytest.mark.matrix(step=7)
@pytest.mark.usefixtures("broken_newest")
def test_a_broken_newest_wheel_is_not_quietly_passed_over(install, site):
    done = install("lib")
    assert done.returncode != 0
    assert "wheelhook: lib-2.0-py3-none-any.whl is" in done.stderr
    assert installed(site) == {}


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("asked", ["lib", "app"], ids=["the newest", "an older one"])
def test_a_rebuild_behind_a_cached_page_is_recovered(install, pypi, site, asked):
    def cacheable(request):
        response = pypi.usual_response(request)
        response.headers["Cache-Control"] = "max-age=600"
        return response

    pypi.intercept = cacheable
    pypi.wheel("app", requires=["lib<2"])
    for version in "1.0", "2.0":
        pypi.wheel("lib", version)
    run("wheelhook", "explain", "lib")
    version = "2.0" if asked == "lib" else "1.0"
    pypi.wheel("lib", version, marker="rebuilt")
    assert install(asked).returncode == 0
    assert installed(site)["lib"] == f"{version} rebuilt"


def test_a_wheel_larger_than_the_cache_is_served_from_one_download(install, pypi, site, cli):
    pypi.wheel("big", files={"big/data": random.Random(1).randbytes(2_000_000)})
    assert install("big", WHEELHOOK_CACHE_LIMIT="1MB").returncode == 0
    assert installed(site) == {"big": "1.0 pypi"}
    assert len(downloads(pypi)) == 1
    assert cli("cache", "info", "--json").json["size"] < 1_000_000


def test_one_upstream_error_does_not_last_for_a_whole_run(pypi):
    pypi.wheel("lib")
    failures = [Response(status=403)]
    pypi.intercept = lambda request: failures.pop() if failures else None
    script = """
import os, requests
for _ in range(2):
    print(requests.get(os.environ["PIP_INDEX_URL"] + "/lib/").status_code)
"""
    assert run("wheelhook", "run", "--", sys.executable, "-c", script).split() == ["502", "200"]
