"""Which login goes with which request, and which certificates and cached pages are good."""

import base64
import ssl
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import demand_login, installed, run, snapshot, write
from werkzeug import Request, Response

from wheelhook import SimpleIndex, hookimpl


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def logged_in(url, login):
    return url.replace("//", f"//{login}@")


@pytest.fixture
def teams(make_index):
    """One host, with an index at /TEAM/simple for each team. Its files are at /TEAM/files."""
    host = make_index("teams")
    host.wheel("red")
    host.wheel("blue")

    def respond(request):
        _, team, _, rest = request.path.split("/", 3)
        if request.headers.get("Authorization") != basic(f"{team}:pw"):
            return Response(status=401)
        if not rest.startswith(f"{team}/"):
            return Response(status=404)
        response = host.usual_response(Request.from_values(f"/simple/{rest}"))
        if rest.endswith("/"):
            response.data = response.data.replace(b"/simple/", f"/{team}/files/".encode())
        return response

    host.intercept = respond
    return host


def test_two_indexes_of_a_host_keep_their_own_logins(make_session, teams, site):
    urls = [logged_in(f"{teams.url}/{team}/simple", f"{team}:pw") for team in ("red", "blue")]
    make_session(extra_index_url=urls).install(["red", "blue"])
    assert installed(site) == {"red": "1.0 teams", "blue": "1.0 teams"}


def test_a_plugins_indexes_of_one_host_keep_their_own_logins(make_session, teams, site):
    class Plugin:
        @hookimpl
        def wheelhook_sources(self, web):
            return [
                SimpleIndex(f"{teams.url}/{team}/simple", web, name=team, login=(team, "pw"))
                for team in ("red", "blue")
            ]

    make_session(plugins=[Plugin()]).install(["red", "blue"])
    assert installed(site) == {"red": "1.0 teams", "blue": "1.0 teams"}


def test_the_keyring_is_asked_for_each_index_of_a_host(make_session, teams, site, monkeypatch):
    script = '#!/bin/sh\ncase "$2" in */"$3"/simple/) echo pw;; *) exit 1;; esac\n'
    write("bin/keyring", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=":")
    urls = [logged_in(f"{teams.url}/{team}/simple", team) for team in ("red", "blue")]
    make_session(extra_index_url=urls, keyring_provider="subprocess").install(["red", "blue"])
    assert installed(site) == {"red": "1.0 teams", "blue": "1.0 teams"}


@pytest.mark.parametrize(("user", "sent"), [("me", "me:pw"), ("a-token", "a-token:")])
def test_netrc_completes_only_the_user_that_it_names(make_session, pypi, user, sent):
    pypi.wheel("lib")
    demand_login(pypi, basic(sent))
    write("home/.netrc", "machine 127.0.0.1 login me password pw").chmod(0o600)
    assert make_session(index_url=logged_in(pypi.simple, user)).explain("lib").chosen


@pytest.mark.parametrize("place", ["redirect", "link"])
def test_a_login_from_the_index_is_used_and_never_kept(cli, pypi, make_index, place):
    store = make_index("store")
    store.add(pypi.wheel("lib"))
    demand_login(store, basic("me:hush-hush"))
    address = logged_in(store.url, "me:hush-hush")

    def point_at_the_store(request):
        if place == "redirect" and ".whl" in request.path:
            return Response(status=302, headers={"Location": address + request.path})
        page = pypi.usual_response(request)
        page.headers["Cache-Control"] = "max-age=600"
        if place == "link" and request.path.endswith("/"):
            page.data = page.data.replace(pypi.url.encode(), address.encode())
        return page

    pypi.intercept = point_at_the_store
    cli("explain", "lib")
    said = cli("install", "lib", "--target", "site", "-v", "--json")
    said += cli("lock", "lib", "-o", "pylock.toml", "-v")
    assert installed("site") == {"lib": "1.0 pypi"}
    assert "hush-hush" not in repr(said) + repr(snapshot("."))
    assert not any(request.authorization for request in pypi.requests)


@pytest.mark.parametrize(("age", "requests"), [("600", 2), ("10", 1), ("soon", 1)])
def test_a_pages_age_counts_against_its_lifetime(make_session, pypi, age, requests):
    pypi.wheel("lib")

    def from_a_shared_cache(request):
        response = pypi.usual_response(request)
        response.headers.update({"Cache-Control": "max-age=600", "Age": age})
        return response

    pypi.intercept = from_a_shared_cache
    make_session().explain("lib")
    make_session().explain("lib")
    assert [request.path for request in pypi.requests].count("/simple/lib/") == requests


@pytest.mark.parametrize("named_by", ["cert", "the system"])
def test_an_authority_needs_no_key_usage(make_session, make_index, monkeypatch, named_by):
    write("empty.cnf", "[req]\ndistinguished_name = name\n[name]\n")
    new = "openssl req -config empty.cnf -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    authority = "-subj /CN=ca -addext basicConstraints=critical,CA:TRUE -keyout ca.key -out ca.pem"
    server = "-subj /CN=index -addext subjectAltName=IP:127.0.0.1 -keyout own.key -out own.pem"
    run(*new.split(), *authority.split())
    run(*new.split(), *server.split(), "-CA", "ca.pem", "-CAkey", "ca.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("own.pem", "own.key")
    index = make_index("company", ssl_context=context)
    index.wheel("lib")
    # urllib3 is strict from this version on.
    as_3_13 = SimpleNamespace(**vars(sys) | {"version_info": (3, 13, 0)})
    monkeypatch.setattr("urllib3.util.ssl_.sys", as_3_13)
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    if named_by == "the system":
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    settings = {"cert": "ca.pem"} if named_by == "cert" else {}
    assert make_session(index_url=index.simple, **settings).explain("lib").chosen
