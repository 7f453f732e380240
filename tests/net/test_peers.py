"""Whatever pip and uv check or can log in to, so can we."""

import base64
import hashlib
import json
import ssl

import pytest
import trustme
from support import PI4, V7, attempt, downloads, installed, write
from werkzeug import Response

from wheelhook import NoFitError, SourceError, VerificationError


def serve_page(index, name, body, content_type="text/html"):
    page = Response(body, content_type=content_type)
    index.intercept = lambda request: page if request.path == f"/simple/{name}/" else None


@pytest.mark.parametrize("algorithm", ["sha512", "sha384", "md5"])
@pytest.mark.parametrize("form", ["html", "json"])
def test_whichever_hash_is_listed_is_checked(make_session, pypi, site, algorithm, form):
    wheel = pypi.wheel("lib")

    def list_hash_of(data):
        digest = hashlib.new(algorithm, data).hexdigest()
        file = {"filename": wheel.filename, "url": wheel.filename, "hashes": {algorithm: digest}}
        link = f'<a href="{wheel.filename}#{algorithm}={digest}">lib</a>'
        serve_page(pypi, "lib", link if form == "html" else json.dumps({"files": [file]}))

    list_hash_of(wheel.data)
    make_session().resolve("lib")
    list_hash_of(b"other")
    with pytest.raises(VerificationError, match=f"expected {algorithm}:"):
        make_session().install("lib")
    assert installed(site) == {}


def test_a_file_with_only_a_sha512_is_fetched_once(make_session, pypi):
    wheel = pypi.wheel("lib")
    digest = hashlib.sha512(wheel.data).hexdigest()
    serve_page(pypi, "lib", f'<a href="{wheel.filename}#sha512={digest}">lib</a>')
    make_session().resolve("lib")
    pypi.requests.clear()
    make_session().resolve("lib")
    assert downloads(pypi) == []


def test_the_systems_certificate_store_is_trusted(make_session, make_index, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    index = make_index("secure", ssl_context=context)
    index.wheel("lib")
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE":
        monkeypatch.delenv(name, raising=False)
    write("store/ca.pem", authority.cert_pem.bytes())
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "store"))
    with pytest.raises(SourceError, match="can't be verified"):
        make_session(index_url=index.simple).resolve("lib")
    assert attempt("openssl", "rehash", "store").returncode == 0
    assert make_session(index_url=index.simple).resolve("lib").packages


@pytest.fixture
def private(make_index):
    index = make_index("private")
    index.wheel("secret")
    expected = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    index.intercept = lambda request: (
        None if request.headers.get("Authorization") == expected else Response(status=401)
    )
    return index


@pytest.mark.parametrize("user", ["me@", ""])
def test_the_keyring_is_asked_only_when_that_is_set(
    cli, private, site, monkeypatch, tmp_path, user
):
    login = json.dumps({"username": "me", "password": "p@ss"})
    script = f"""#!/bin/sh
case "$*" in
    "get {private.simple}/ me") echo 'p@ss';;
    "--mode=creds --output=json get {private.simple}/") echo '{login}';;
    *) exit 1
esac
"""
    write("tools/keyring", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "tools"), prepend=":")
    install = [
        "install",
        "secret",
        "--target",
        site,
        "-i",
        private.simple.replace("//", f"//{user}"),
    ]
    assert "HTTP 401" in cli(*install, status=3).err
    assert "p@ss" not in str(cli(*install, "--keyring-provider", "subprocess", "-v"))
    assert installed(site) == {"secret": "1.0 private"}


@pytest.mark.parametrize("how", ["flag", "variable", "file"])
def test_uvs_named_indexes_have_their_logins(cli, private, site, monkeypatch, how):
    monkeypatch.setenv("UV_INDEX_MY_CORP_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_CORP_PASSWORD", "p@ss")
    if how == "variable":
        monkeypatch.setenv("UV_INDEX", f"my-corp={private.simple}")
    if how == "file":
        write("uv.toml", f'[[index]]\nname = "my-corp"\nurl = "{private.simple}"')
    flags = ["--index", f"my-corp={private.simple}"] if how == "flag" else []
    cli("install", "secret", "--target", site, *flags)
    assert installed(site) == {"secret": "1.0 private"}


def test_an_index_may_be_let_to_answer_403_for_not_there(cli, make_index, pypi):
    bucket = make_index("bucket")
    bucket.intercept = lambda request: Response(status=403)
    pypi.wheel("lib")
    install = ["install", "lib", "--dry-run", "--extra-index-url", bucket.simple]
    advice = cli(*install, status=3).err.rpartition(" pass ")[2].strip(".\n").split()
    cli(*install, *advice)
    write("uv.toml", f'[[index]]\nurl = "{bucket.simple}"\nignore-error-codes = [403]')
    cli(*install)


@pytest.mark.parametrize(
    "page",
    [
        '{"files": [], "project-status": {"status": "quarantined", "reason": "stealing"}}',
        '<meta name="pypi:project-status" content="quarantined">'
        '<meta name="pypi:project-status-reason" content="stealing">',
    ],
)
def test_a_quarantined_project_is_named_and_not_taken_from_piwheels(
    make_session, pypi, piwheels, page
):
    piwheels.wheel("lib")
    serve_page(pypi, "lib", page)
    with pytest.raises(NoFitError, match=r"has quarantined lib.*: stealing"):
        make_session().resolve("lib")


@pytest.mark.parametrize("is_configured", [True, False])
def test_a_locked_file_is_followed_into_the_archive(
    cli, piwheels, site, monkeypatch, is_configured
):
    wheel = piwheels.wheel("fast", tag=V7)
    cli("lock", "fast", "--device", PI4)
    piwheels.archive(wheel)
    if not is_configured:
        monkeypatch.delenv("WHEELHOOK_PIWHEELS_URL")
    cli("sync", "--device", PI4, "--target", site, "--no-cache")
    assert installed(site) == {"fast": "1.0 piwheels"}
    piwheels.wheel("fast", tag=V7, marker="rebuilt")
    told = cli("sync", "--device", PI4, "-t", "b", "--no-cache", status=4).err
    assert "was rebuilt upstream" in told and "--upgrade-package fast" in told


def test_a_deleted_file_is_not_called_rebuilt_for_its_namesake_on_piwheels(cli, pypi, piwheels):
    pypi.wheel("lib")
    cli("lock", "lib", "--device", PI4)
    piwheels.wheel("lib")
    pypi.intercept = lambda request: Response(status=404)
    assert "is gone" in cli("sync", "--device", PI4, "-t", "b", "--no-cache", status=3).err


@pytest.mark.parametrize("status", ["archived", "deprecated", "active"])
def test_a_projects_status_is_noted_whoever_has_the_wheel(cli, pypi, piwheels, site, status):
    piwheels.wheel("lib", tag=V7)
    marker = {"status": status, "reason": "use\n\x1b[2Jnewlib"}
    files = [{"filename": "lib-1.0.tar.gz", "url": "lib-1.0.tar.gz"}]
    serve_page(pypi, "lib", json.dumps({"files": files, "project-status": marker}))
    told = cli("install", "lib", "--device", PI4, "--target", site).err
    assert installed(site) == {"lib": "1.0 piwheels"}
    assert (f"marks lib as {status}" in told) == ("newlib" in told) == (status != "active")
    assert "\x1b" not in told
