import base64
import random
import ssl
import time
import warnings
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trustme
from support import PI4, downloads, installed, write
from urllib3.exceptions import InsecureRequestWarning
from werkzeug import Response

from wheelhook import SourceError, VerificationError
from wheelhook.plugins.sources import simple
from wheelhook.store.client import describe_certificate, retry_after

BULK = {"lib/data": random.Random(0).randbytes(300_000)}


def cut_off(index, after, times=99):
    """Each download breaks off after so many bytes; then it fails outright."""
    left = [times]

    def intercept(request):
        if not request.path.endswith(".whl"):
            return None
        left[0] -= 1
        whole = index.usual_response(request)
        sent = b"".join(whole.response)[:after] if left[0] >= 0 else b""
        return Response(iter([sent]), whole.status, whole.headers)

    index.intercept = intercept


def ranges(index):
    return [
        request.headers.get("Range") for request in index.requests if request.path.endswith(".whl")
    ]


def test_a_cut_download_resumes_for_as_long_as_it_gains(make_session, pypi, site):
    pypi.wheel("lib", files=BULK)
    cut_off(pypi, 50_000)
    make_session().install("lib")
    assert ranges(pypi)[:3] == [None, "bytes=50000-", "bytes=100000-"]
    assert installed(site) == {"lib": "1.0 pypi"}


@pytest.mark.parametrize("damaged", [False, True])
def test_the_next_run_resumes_too(make_session, pypi, site, tmp_path, damaged):
    pypi.wheel("lib", files=BULK)
    cut_off(pypi, 50_000, times=1)
    with pytest.raises(SourceError, match="cut short at 50,000 of"):
        make_session().install("lib")
    if damaged:
        next(tmp_path.glob("cache/*/files/*/partial")).write_bytes(bytes(50_000))
    pypi.intercept, pypi.requests = lambda request: None, []
    make_session().install("lib")
    assert ranges(pypi) == (["bytes=50000-", None] if damaged else ["bytes=50000-"])


def test_a_stall_is_given_up_on(make_session, pypi):
    def trickle():
        for _ in range(40):
            yield b"x"
            time.sleep(0.05)

    pypi.intercept = lambda request: Response(trickle())
    with pytest.raises(SourceError, match="stalled"):
        make_session(timeout=0.2, retries=0).resolve("lib")


def test_retry_after_is_honoured_up_to_a_limit(make_session, pypi, monkeypatch):
    pypi.wheel("lib")
    pauses, busy = [], [Response(status=429, headers={"Retry-After": "7"})]
    monkeypatch.setattr("wheelhook.store.client.sleep", pauses.append)
    pypi.intercept = lambda request: busy.pop() if busy else None
    assert make_session().explain("lib").chosen and pauses == [7]
    busy.append(Response(status=503, headers={"Retry-After": "3600"}))
    with pytest.raises(SourceError, match="asks to wait 3600 s"):
        make_session().explain("lib")
    assert retry_after("Thu, 01 Jan 2099 00:00:00 GMT") > 3600


def test_a_flipped_byte_exits_4_with_both_hashes_and_changes_nothing(cli, pypi, site):
    import hashlib

    wheel = pypi.wheel("lib")
    flipped = wheel.data[:99] + bytes([wheel.data[99] ^ 1]) + wheel.data[100:]
    pypi.serve_instead(wheel, flipped)
    pypi.wheel("good")
    outcome = cli("install", "good", "lib", "--target", site, "--json", status=4)
    assert (
        wheel.sha256 in outcome.err
        and hashlib.sha256(flipped).hexdigest() in outcome.err
        and "altered" in outcome.err
    )
    assert outcome.json["error"]["kind"] == "verification" and not site.exists()


def test_a_short_body_that_says_so_itself_is_a_failed_verification(make_session, pypi):
    wheel = pypi.wheel("lib")
    pypi.serve_instead(wheel, wheel.data[:100])
    with pytest.raises(VerificationError, match="100 bytes"):
        make_session().install("lib")


def demand_login(index, then=lambda request: None):
    expected = "Basic " + base64.b64encode(b"me:p@ss/word").decode()
    index.intercept = lambda request: (
        then(request) if request.headers.get("Authorization") == expected else Response(status=401)
    )


def test_credentials_go_to_their_host_alone_and_are_stored_nowhere(cli, make_index, pypi, tmp_path):
    private = make_index("private")
    pypi.add(private.wheel("lib"))
    demand_login(
        private,
        lambda request: (
            Response(status=302, headers={"Location": pypi.url + request.path})
            if ".whl" in request.path
            else None
        ),
    )
    url = private.simple.replace("//", "//me:p%40ss%2Fword@")
    for output in "pylock.toml", "locked.txt":
        outcome = cli(
            "lock", "lib", "--extra-index-url", url, "--device", PI4, "-o", output, "-v", "--json"
        )
        assert "word" not in outcome.out + outcome.err
    assert downloads(pypi) and not any(
        "Authorization" in request.headers for request in pypi.requests
    )
    assert not [
        path
        for path in tmp_path.rglob("*")
        if path.is_file() and b"word" in path.read_bytes().replace(b"keyword", b"")
    ]


def test_netrc_is_used(make_session, pypi):
    pypi.wheel("lib")
    demand_login(pypi)
    with pytest.raises(SourceError, match="Check the credentials"):
        make_session().explain("lib")
    write("home/.netrc", "machine 127.0.0.1 login me password p@ss/word").chmod(0o600)
    assert make_session().explain("lib").chosen


def test_a_proxy_is_used(make_session, make_index, pypi):
    proxy = make_index("proxy")
    proxy.wheel("lib")
    assert make_session(proxy=proxy.url).explain("lib").chosen and pypi.requests == []


@pytest.fixture
def secure(make_index):
    def start(**validity):
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1", **validity).configure_cert(context)
        authority.cert_pem.write_to_path("ca.pem")
        index = make_index("secure", ssl_context=context)
        index.wheel("lib")
        return index

    return start


def test_an_unknown_authority_needs_cert_or_trusted_host(make_session, secure, recwarn):
    index = secure()
    with pytest.raises(SourceError, match="name it with `cert`"):
        make_session(index_url=index.simple).explain("lib")
    assert make_session(index_url=index.simple, cert=Path("ca.pem")).explain("lib").chosen
    assert make_session(index_url=index.simple, trusted_host=["127.0.0.1"]).explain("lib").chosen
    assert not [warning for warning in recwarn if "Insecure" in warning.category.__name__]


def test_trusting_one_host_keeps_the_programs_warnings_about_others(make_session, secure, recwarn):
    index = secure()
    make_session(index_url=index.simple, trusted_host=["127.0.0.1"]).explain("lib")
    other = "Unverified HTTPS request is being made to host 'other.example'."
    warnings.warn(other, InsecureRequestWarning, stacklevel=1)
    assert [str(one.message) for one in recwarn if one.category is InsecureRequestWarning] == [
        other
    ]


def test_a_certificate_from_the_future_points_at_the_clock(make_session, secure):
    index = secure(not_before=datetime(2990, 1, 1), not_after=datetime(2999, 1, 1))
    with pytest.raises(SourceError, match=r"not yet valid.*clock"):
        make_session(index_url=index.simple, cert="ca.pem").explain("lib")
    assert "clock says 1970" in describe_certificate(
        "host", "anything", datetime(1970, 1, 1, tzinfo=UTC)
    )


def cacheable(index, control):
    def intercept(request):
        response = index.usual_response(request)
        if ".whl" not in request.path:
            response.headers["Cache-Control"] = control
            response.add_etag()
            response.make_conditional(request)
        return response

    index.intercept = intercept


def test_a_page_with_no_validators_is_parsed_again_only_if_it_has_changed(
    make_session, pypi, monkeypatch
):
    parsed, digest = [], simple.digest_page
    monkeypatch.setattr(simple, "digest_page", lambda *page: parsed.append(1) or digest(*page))
    pypi.wheel("lib")
    for _ in range(2):
        make_session().explain("lib")
    pypi.wheel("lib", "2.0")
    assert (str(make_session().explain("lib").chosen.version), len(parsed)) == ("2.0", 2)


def test_pages_are_reused_while_fresh_and_revalidated_after(make_session, pypi):
    pypi.wheel("lib")
    cacheable(pypi, "max-age=600")
    make_session().explain("lib")
    make_session().explain("lib")
    assert [request.path for request in pypi.requests].count("/simple/lib/") == 1
    assert (
        make_session(refresh=True).explain("lib").chosen
        and "If-None-Match" in pypi.requests[-1].headers
    )


def test_a_rebuild_behind_a_cached_page_is_picked_up_when_nothing_is_pinned(
    make_session, piwheels, site
):
    piwheels.wheel("lib")
    cacheable(piwheels, "max-age=600")
    make_session().explain("lib")
    piwheels.wheel("lib", marker="rebuilt")
    make_session().install("lib")
    assert installed(site) == {"lib": "1.0 rebuilt"}


def test_offline_works_from_the_cache_and_says_what_it_lacks(make_session, pypi, tmp_path):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    make_session().install("app")
    pypi.requests.clear()
    make_session(offline=True, target="again").install("app")
    with pytest.raises(SourceError, match="`offline`"):
        make_session(offline=True).install("other")
    assert (installed("again").keys(), pypi.requests) == ({"app", "lib"}, [])


def test_a_document_past_the_limit_is_refused_even_when_compressed(make_session, pypi, set_limit):
    import gzip

    set_limit("DOCUMENT_BYTES", 2**20)
    pypi.intercept = lambda request: Response(
        gzip.compress(b" " * 2**22), headers={"Content-Encoding": "gzip"}
    )
    with pytest.raises(SourceError, match="limit of 1 MiB"):
        make_session().explain("lib")
