"""A plugin's own index, and where its login may go."""

import base64

import pytest
from support import demand_login, installed, snapshot
from werkzeug import Response

from wheelhook import InputError, Role, SimpleIndex, SourceError, hookimpl

SECRET = "s3cr3t-w0rd"
ENCODED = base64.b64encode(f"ci:{SECRET}".encode()).decode()


class Plugin:
    def __init__(self, url, **options):
        self.url, self.options = url, options

    @hookimpl
    def wheelhook_sources(self, web):
        return [SimpleIndex(self.url, web, name="company", **self.options)]


@pytest.fixture
def private(make_index):
    return make_index("private")


@pytest.mark.parametrize(
    ("user_in_url", "login", "header"),
    [
        ("", ("ci", SECRET), f"Basic {ENCODED}"),
        (f"ci:{SECRET}@", None, f"Basic {ENCODED}"),
        ("", f"{SECRET}\n", f"Bearer {SECRET}"),
    ],
)
def test_a_login_serves_a_lock_and_its_sync_and_is_kept_nowhere(
    make_session, pypi, private, site, tmp_path, user_in_url, login, header
):
    demand_login(private, header)
    private.wheel("app", requires=["lib"])
    pypi.wheel("app", "9.0")
    pypi.wheel("lib")
    plugin = Plugin(f"{private.simple}/".replace("//", f"//{user_in_url}"), login=login)
    events = []
    options = {"plugins": [plugin], "on_event": events.append}
    make_session(**options).lock("app", "pylock.toml")
    plan = make_session(cache_dir=tmp_path / "cold", **options).sync("pylock.toml")
    assert installed(site) == {"app": "1.0 private", "lib": "1.0 pypi"}
    kept = repr([events, plan, snapshot(tmp_path)])
    assert SECRET not in kept and ENCODED not in kept
    assert not any(request.authorization or "app" in request.path for request in pypi.requests)


def test_a_token_does_not_follow_a_redirect_to_another_host(make_session, pypi, private, site):
    pypi.add(private.wheel("app"))

    def redirect(request):
        if request.path.endswith(".whl"):
            return Response(status=302, headers={"Location": pypi.url + request.path})
        return None

    private.intercept = redirect
    plugin = Plugin(private.simple, login=SECRET)
    make_session(plugins=[plugin], keyring_provider="subprocess").install("app")
    assert installed(site) == {"app": "1.0 private"}
    assert [request.authorization for request in pypi.requests] == [None]


def test_a_refused_login_never_leaves_the_name_to_pypi(make_session, pypi, private):
    demand_login(private, "Bearer another")
    with pytest.raises(SourceError, match="HTTP 401") as caught:
        make_session(plugins=[Plugin(private.simple, login=SECRET)]).install("app")
    assert SECRET not in str(caught.value) and pypi.requests == []


@pytest.mark.parametrize("login", [f"{SECRET}\nmore", f"{SECRET}€", (SECRET,), (SECRET, None)])
def test_a_login_that_cannot_be_sent_is_not_repeated(make_session, private, login):
    with pytest.raises(InputError, match="the login for") as caught:
        make_session(plugins=[Plugin(private.simple, login=login)]).install("app")
    assert SECRET not in str(caught.value)


def test_an_index_may_only_add_files(make_session, pypi, private, site):
    private.wheel("app")
    pypi.wheel("app", "2.0")
    make_session(plugins=[Plugin(private.simple, role=Role.ADDITIVE)]).install("app")
    assert installed(site) == {"app": "2.0 pypi"}
