import json
import socket

import pytest
import requests
from support import MANY_64, PI4, PI5, V7, installed, write
from werkzeug import Response

from wheelhook import NoFitError, SourceError
from wheelhook.plugins.sources.simple import file_address
from wheelhook.testing import build_wheel


def answer(index, body, content_type="text/html", status=200):
    index.intercept = lambda request: (
        None if ".whl" in request.path else Response(body, status, content_type=content_type)
    )


def test_a_private_name_is_never_asked_of_a_public_index(
    make_session, make_index, pypi, piwheels, site
):
    private = make_index("private")
    private.wheel("secret", "1.0")
    pypi.wheel("secret", "9.0")
    make_session(extra_index_url=[private.simple]).install("secret")
    assert installed(site) == {"secret": "1.0 private"}
    assert pypi.requests == piwheels.requests == []


def test_a_64_bit_device_asks_piwheels_only_for_what_the_main_index_lacks(
    make_session, pypi, piwheels, site
):
    pypi.wheel("native", tag=MANY_64)
    pypi.wheel("old", "1.0")
    pypi.sdist("old", "2.0")
    piwheels.wheel("old", "2.0")
    make_session(PI5).install(["native", "old"])
    assert installed(site) == {"native": "1.0 pypi", "old": "2.0 piwheels"}
    assert not any("native" in request.path for request in piwheels.requests)


def test_html_pages_give_yanks_pythons_and_relative_links(make_session, pypi):
    wheels = [pypi.wheel("lib", version) for version in ("1.0", "2.0", "3.0")]
    extras = ["", ' data-requires-python="&gt;=4"', ' data-yanked="broken"']
    links = "".join(
        f'<A HREF="../lib/{w.filename}#sha256={w.sha256.upper()}"{extra}>x</A>'
        for w, extra in zip(wheels, extras, strict=True)
    )
    answer(pypi, links)
    explanation = make_session().explain("lib")
    assert (explanation.chosen.file.url, explanation.chosen.file.sha256) == (
        f"{pypi.simple}/lib/{wheels[0].filename}",
        wheels[0].sha256,
    )
    assert explanation.releases[0].files[0].rejected[0].message == 'yanked: "broken"'


def test_an_older_piwheels_document_lacks_fields_and_has_legacy_versions(
    make_session, piwheels, site
):
    wheel = piwheels.wheel("lib")
    files = {wheel.filename: {"filehash": wheel.sha256, "filesize": len(wheel.data)}}
    piwheels.documents["lib"] = json.dumps(
        {"releases": {"2004d": {}, "1.0": {"files": files}}}
    ).encode()
    make_session().install("lib")
    assert installed(site) == {"lib": "1.0 piwheels"}


def test_find_links_adds_files_and_their_own_requires_python_counts(make_session, pypi, site):
    pypi.wheel("lib", "1.0")
    build_wheel("lib", "2.0", marker="folder").save("links")
    build_wheel("lib", "3.0", requires_python=">=4").save("links")
    plan = make_session(find_links=["links"]).install("lib")
    assert installed(site) == {"lib": "2.0 folder"}
    assert [warning.rule for warning in plan.warnings] == ["held-back"]


def test_find_links_may_be_a_page(make_session, piwheels, site):
    piwheels.wheel("lib")
    make_session(no_index=True, piwheels_url=None, find_links=[f"{piwheels.simple}/lib/"]).install(
        "lib"
    )
    assert installed(site) == {"lib": "1.0 piwheels"}


@pytest.mark.parametrize("which", ["pypi", "piwheels"])
@pytest.mark.parametrize(
    ("body", "content_type", "status"),
    [
        ('<html><a href="/login">Sign in</a> to use lib</html>', "text/html", 200),
        ('<meta http-equiv="refresh" content="0; url=/login">', "text/html", 200),
        ('{"files": [', "application/json", 200),
        ('{"files": 3, "releases": []}', "application/json", 200),
        ("oops", "text/plain", 500),
        ("who?", "text/plain", 403),
    ],
)
def test_a_broken_answer_names_the_index_and_is_never_not_found(
    make_session, request, which, body, content_type, status
):
    index = request.getfixturevalue(which)
    answer(index, body, content_type, status)
    with pytest.raises(SourceError, match=index.url.removeprefix("http://")):
        make_session().resolve("lib")


def test_an_empty_page_is_an_answer(make_session, pypi):
    answer(pypi, "<title>Links for lib</title><h1>Links for lib</h1>")
    with pytest.raises(NoFitError, match="lists no files"):
        make_session().resolve("lib")


def test_a_remote_index_cannot_point_at_a_local_file(make_session, pypi, tmp_path):
    answer(pypi, f'<a href="{build_wheel("lib").save(tmp_path).as_uri()}">lib</a>')
    with pytest.raises(SourceError, match="may not point"):
        make_session().resolve("lib")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_link_with_a_malformed_host_is_refused(make_session, pypi, scheme):
    answer(pypi, f'<a href="{scheme}://[bad/lib-1.0-py3-none-any.whl">lib</a>')
    with pytest.raises(SourceError, match="may not point"):
        make_session().resolve("lib")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_line_break_in_a_link_is_dropped_as_a_browser_would(scheme):
    address = file_address("https://index.test/simple/", f"{scheme}://files.test/a\r\nb.whl", "x")
    assert address == f"{scheme}://files.test/ab.whl"


@pytest.fixture
def outage(cli, monkeypatch):
    """piwheels.org is named, but HTTPS goes to a loopback proxy that refuses.

    Nothing leaves this machine.
    """
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("WHEELHOOK_PIWHEELS_URL", "https://www.piwheels.org")
        yield lambda *arguments, device=PI5, status=0: cli(
            "install", *arguments, "--device", device, "--target", "site", status=status
        )


def test_an_outage_stops_a_board_that_depends_on_piwheels(outage, pypi):
    pypi.wheel("app")
    assert "--no-piwheels" in outage("app", device=PI4, status=3).err
    outage("app", "--no-piwheels", device=PI4)


def test_an_outage_stops_a_64_bit_board_only_where_piwheels_may_know_what_is_missing(outage, pypi):
    pypi.wheel("app"), pypi.wheel("lib", files={"lib/__init__.py": "import pin_driver"})
    assert outage("app").err == ""
    assert "--no-piwheels" in outage("lib", status=3).err


def test_an_outage_never_holds_a_version_back_silently(outage, pypi, site):
    pypi.wheel("lib", "1.0")
    pypi.sdist("lib", "2.0")
    assert "--no-piwheels" in outage("lib", status=3).err
    assert "not 2.0" in outage("lib", "--no-piwheels").err
    assert installed(site) == {"lib": "1.0 pypi"}


def test_an_outage_does_not_stop_a_build_that_is_allowed(outage, pypi, site):
    pypi.sdist("lib", "2.0")
    outage("lib", "--build", "lib", "--python-version", "3.12")
    assert installed(site) == {"lib": "2.0 built"}


@pytest.fixture
def troubled(cli, piwheels, monkeypatch):
    """The loopback piwheels is treated as the public one, which an install can do without."""
    monkeypatch.setattr("wheelhook.plugins.sources.piwheels.is_piwheels", piwheels.url.__eq__)

    def install(*arguments, trouble, times, device=PI5, status=0):
        left = iter(range(times))
        piwheels.intercept = lambda request: None if next(left, None) is None else trouble()
        return cli("install", *arguments, "--device", device, "--target", "site", status=status)

    return install


def busy():
    return Response(status=503)


def test_a_busy_piwheels_does_not_end_an_install_that_can_do_without(
    troubled, pypi, piwheels, site
):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    troubled("app", trouble=busy, times=99)
    assert installed(site).keys() == {"app", "lib"} and not piwheels.requests


@pytest.mark.parametrize("device", [PI4, PI5])
@pytest.mark.parametrize("flags", [[], ["--build", "lib"]])
def test_piwheels_gets_every_retry_where_it_has_the_only_wheel(
    troubled, pypi, piwheels, site, device, flags
):
    pypi.sdist("lib")
    piwheels.wheel("lib")
    troubled("lib", "--retries", 5, *flags, trouble=busy, times=5 + (device == PI5), device=device)
    assert installed(site) == {"lib": "1.0 piwheels"}


def test_piwheels_gets_no_more_retries_than_were_asked_for(troubled, pypi, piwheels):
    pypi.sdist("lib")
    told = troubled("lib", "--retries", 2, trouble=busy, times=99, status=3).err
    assert "503" in told and len(piwheels.requests) == 1 + 3


def test_piwheels_gets_the_whole_timeout_where_it_matters(troubled, piwheels, site, monkeypatch):
    piwheels.wheel("lib")
    send, waits = requests.Session.get, []

    def slow_line(session, url, *, timeout, **options):
        if url.startswith(f"{piwheels.url}/project"):
            waits.append(timeout[1])
            if timeout[1] < 50:
                raise requests.Timeout
        return send(session, url, timeout=timeout, **options)

    monkeypatch.setattr(requests.Session, "get", slow_line)
    troubled("lib", "--timeout", 60, trouble=busy, times=0)
    assert installed(site) == {"lib": "1.0 piwheels"} and waits == [24, 60]


def test_only_valid_debian_names_reach_the_apt_line(cli, piwheels):
    piwheels.wheel("lib", tag=V7, apt=["libok1", "libx; reboot", "--purge", "libc6-", "$(id)"])
    assert cli("install", "lib", "--device", PI4, "--target", "site").out.endswith(
        "  sudo apt install libok1\n"
    )


def test_wheel_paths_and_urls_record_where_they_came_from(make_session, pypi, site, tmp_path):
    remote = pypi.wheel(
        "remote", requires=['extra-dep; extra == "x"'], headers=["Provides-Extra: x"]
    )
    pypi.wheel("extra-dep")
    local, url = build_wheel("local").save("my wheels"), f"{pypi.simple}/remote/{remote.filename}"
    asked = [str(local), f"remote[x] @ {url.replace('//', '//me:hunter2@')}#sha256={remote.sha256}"]
    make_session().install(asked)
    records = [
        json.loads((site / f"{name}-1.0.dist-info/direct_url.json").read_text())
        for name in ("local", "remote")
    ]
    assert [record["url"] for record in records] == [(tmp_path / local).as_uri(), url]
    assert "extra_dep" in installed(site)
    assert make_session().install(asked).packages == ()


def test_a_named_wheel_for_another_machine_is_refused(cli):
    wheel = build_wheel("lib", tag=MANY_64).save(".")
    assert (
        "built for manylinux_2_17_aarch64"
        in cli("install", wheel, "--device", PI4, "--dry-run", status=1).err
    )
    assert (
        "not a wheel's file name"
        in cli("install", write("lib (1).whl", b""), "--dry-run", status=2).err
    )
