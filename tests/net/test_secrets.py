"""A secret in an address is sent to its host, and is never shown or stored."""

import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from support import installed, run, write
from werkzeug import Response

from wheelhook.testing import build_sdist

TOKEN = "k9Zq4Xw7Lm2Rv8Tb5Nc1"
WHEEL = "lib-1.0-py3-none-any.whl"


def leaks(*outcomes):
    """Whatever was printed, and every file under the current folder, that has the token."""
    texts = {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    texts |= {outcome.out + outcome.err: "".join(outcome).encode() for outcome in outcomes}
    return [name for name, text in texts.items() if TOKEN.encode() in text + name.encode()]


@pytest.fixture
def private(make_index, monkeypatch):
    """An index that wants the token as a password, in the path or in the query."""
    index = make_index("private")
    index.wheel("lib")
    monkeypatch.setenv("DEPLOY", TOKEN)

    def guard(request):
        password = request.authorization and request.authorization.password
        if TOKEN not in (password, request.path.split("/")[1], request.args.get("token")):
            return Response(status=401)
        request.path = request.path.removeprefix(f"/{TOKEN}")
        return None

    index.intercept = guard
    return index


FORMS = {
    "login": "--extra-index-url http://me:${DEPLOY}@HOST/simple\nlib",
    "path": "--extra-index-url http://HOST/${DEPLOY}/simple\nlib",
    "page": "--find-links http://HOST/${DEPLOY}/simple/lib/\nlib",
    "file": "lib @ http://HOST/${DEPLOY}/simple/lib/lib-${VERSION}-py3-none-any.whl",
    "query": f"lib @ http://HOST/simple/lib/{WHEEL}?token=${{DEPLOY}}",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_variable_is_stored_by_its_name_and_works_later(cli, private, monkeypatch, form):
    monkeypatch.setenv("VERSION", "1.0")
    asked = "-r", "r.txt"
    write("r.txt", FORMS[form].replace("HOST", private.url.removeprefix("http://")))
    outcomes = [
        cli("install", *asked, "--target", "site", "--json", "-v"),
        cli("lock", *asked, "-v"),
        cli("lock", *asked, "-o", "locked.txt"),
        cli("bundle", *asked, "-o", "bundle", "--no-compile"),
    ]
    for lock in "locked.txt", "pylock.toml":
        outcomes.append(cli("sync", lock, "--target", f"to-{lock}", "--cache-dir", f"for-{lock}"))
        assert installed(f"to-{lock}") == {"lib": "1.0 private"}
    private.wheel("lib", "2.0")
    outcomes.append(cli("upgrade", "--target", "site", "-v"))
    assert installed("site") == {"lib": "1.0 private" if " @ " in FORMS[form] else "2.0 private"}
    assert not leaks(*outcomes)


def test_a_remote_requirements_file_keeps_its_token_and_its_logins_out_of_the_cache(cli, private):
    text = FORMS["login"].replace("HOST", private.url[7:]).replace("${DEPLOY}", TOKEN)
    guard = private.intercept
    private.intercept = lambda request: (
        guard(request)
        or (
            Response(text if "r.txt" in request.path else "lib<9")
            if ".txt" in request.path
            else None
        )
    )
    asked = "-r", f"{private.url}/r.txt?token={TOKEN}", "-c", f"{private.url}/c.txt?token={TOKEN}"
    outcomes = cli("install", *asked, "--target", "site", "-v", "--json"), cli("lock", *asked)
    assert not leaks(*outcomes)


def test_a_token_in_the_address_of_a_page_of_links_is_sent_but_not_stored(cli, pypi, private):
    pypi.wheel("lib")
    page = Response(f'<a href="{pypi.simple}/lib/{WHEEL}">lib</a>')
    private.intercept = lambda request: page if request.args.get("token") == TOKEN else None
    asked = "lib", "--no-index", "--find-links", f"{private.url}/links?token={TOKEN}", "-v"
    outcomes = [cli("lock", *asked, "-o", name) for name in ("pylock.toml", "locked.txt")]
    assert not leaks(cli("install", *asked, "--target", "site", "--json"), *outcomes)


def test_a_token_typed_into_a_query_becomes_a_variable(cli, private, monkeypatch):
    line = f"lib @ {private.simple}/lib/{WHEEL}?token={TOKEN}"
    outcomes = [cli("install", line, "--target", "site", "--json", "-v"), cli("lock", line)]
    again = "sync", "pylock.toml", "--target", "again", "--cache-dir", "empty"
    said = cli(*again, status=2).err
    monkeypatch.setenv(said.partition("variable ")[2].partition(",")[0], TOKEN)
    assert not leaks(cli(*again), *outcomes)


def test_signed_links_are_listed_again_instead_of_stored(cli, pypi):
    built = pypi.wheel("lib")
    link = f'<a href="{WHEEL}?token={TOKEN}#sha256={built.sha256}">lib</a>'

    def sign(request):
        if request.path.endswith("/"):
            return Response(link, headers={"Cache-Control": "max-age=600"})
        return None if request.args.get("token") == TOKEN else Response(status=403)

    pypi.intercept = sign
    outcomes = [cli("explain", "lib"), cli("lock", "lib", "-v")]
    outcomes.append(cli("sync", "pylock.toml", "--target", "site", "--cache-dir", "empty"))
    assert installed("site") == {"lib": "1.0 pypi"}
    assert not leaks(*outcomes)


@pytest.mark.parametrize("status", [302, 403, 503])
def test_an_error_shows_no_secret_that_a_server_repeats(cli, private, status):
    def answer(request):
        if "moved" in request.path:
            return Response(status=status, headers={"Location": request.url})
        return Response(status=302, headers={"Location": f"/moved/{TOKEN}/?from={TOKEN}"})

    private.intercept = answer
    write("r.txt", f"--extra-index-url {private.url}/${{DEPLOY}}/simple\nlib")
    assert not leaks(cli("install", "-r", "r.txt", "--target", "site", "-v", status=3))


def test_a_new_value_of_a_variable_is_not_answered_from_the_cache(cli, pypi, monkeypatch):
    links = {name: pypi.wheel("lib", name).filename for name in ("1.0", "2.0")}

    def channel(request):
        link = links.get(request.path.split("/")[1])
        page = f'<a href="/simple/lib/{link}">lib</a>'
        return link and Response(page, headers={"Cache-Control": "max-age=600"})

    pypi.intercept = channel
    write("r.txt", f"--index-url {pypi.url}/${{CHANNEL}}/simple\nlib")
    for version in links:
        monkeypatch.setenv("CHANNEL", version)
        cli("install", "-r", "r.txt", "--target", version)
        assert installed(version) == {"lib": f"{version} pypi"}


def test_one_indexs_variable_is_not_written_into_anothers_links(cli, pypi, make_index, monkeypatch):
    other = make_index("other")
    other.wheel("app", requires=["lib"])
    lib = pypi.wheel("lib")
    monkeypatch.setenv("FOLDER", "simple")
    cli("lock", "app", "--extra-index-url", f"{other.url}/${{FOLDER}}")
    assert f"{pypi.simple}/lib/{lib.filename}" in Path("pylock.toml").read_text()


@pytest.mark.parametrize("route", ["link", "split link", "redirect", "metadata"])
def test_only_the_user_can_name_a_variable(cli, pypi, monkeypatch, route):
    monkeypatch.setenv("DEPLOY", TOKEN)
    pypi.wheel("lib")
    url = f"{pypi.simple}/lib/{WHEEL}?x=${{DEPLOY}}"
    pypi.wheel("app", requires=[f"lib @ {url}" if route == "metadata" else "lib"])
    listed = url.replace("$", "$\n") if route == "split link" else url

    def answer(request):
        if route == "redirect" and request.path.endswith(WHEEL) and not request.args:
            return Response(status=302, headers={"Location": url})
        if "link" in route and request.path == "/simple/lib/":
            return Response(json.dumps({"files": [{"filename": WHEEL, "url": listed}]}))
        return None

    pypi.intercept = answer
    cli("lock", f"app @ {pypi.simple}/app/app-1.0-py3-none-any.whl")
    cli("sync", "pylock.toml", "--target", "site", "--cache-dir", "empty")
    assert {request.args.get("x") for request in pypi.requests} == {None, "${DEPLOY}"}


def test_a_build_gets_the_compilers_variables_but_no_credentials(
    cli, pypi, private, monkeypatch, tmp_path
):
    dump = f"import json, os; json.dump(dict(os.environ), open({str(tmp_path / 'seen')!r}, 'w'))"
    pypi.sdist("gpio", before=dump)
    for name in "UV_INDEX_WORK_PASSWORD", "POETRY_HTTP_BASIC_WORK_USERNAME", "GITHUB_TOKEN":
        monkeypatch.setenv(name, TOKEN)
    monkeypatch.setenv("PIP_INDEX_URL", pypi.simple.replace("//", f"//me:{TOKEN}@"))
    monkeypatch.setenv("CFLAGS", "-O1")
    write("r.txt", f"gpio\nlib @ {private.url}/${{DEPLOY}}/simple/lib/{WHEEL}")
    assert not leaks(cli("install", "-r", "r.txt", "--build", "gpio", "--target", "site"))
    seen = json.loads(Path("seen").read_text())
    assert (seen["CFLAGS"], seen["PIP_INDEX_URL"]) == ("-O1", pypi.simple)


def test_git_is_given_the_secret_and_its_checkout_does_not_keep_it(cli, private, tmp_path):
    copy = f"import shutil; shutil.copytree('.git', {str(tmp_path / 'seen')!r}, dirs_exist_ok=True)"
    with tarfile.open(fileobj=io.BytesIO(build_sdist("gpio", before=copy).data)) as archive:
        archive.extractall()
    git = ["git", "-C", "gpio-1.0", "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for step in ["init"], ["add", "."], ["commit", "-m", "first"], ["update-server-info"]:
        run(*git, *step)

    def serve(request):
        path = request.path.replace(f"/{TOKEN}/repo", "gpio-1.0/.git")
        is_there = path.startswith("gpio") and os.path.isfile(path)
        return Response(Path(path).read_bytes()) if is_there else Response(status=404)

    private.intercept = serve
    write("r.txt", f"gpio @ git+{private.url}/${{DEPLOY}}/repo")
    write("wrong.txt", f"gpio @ git+{private.url}/${{DEPLOY}}/missing")
    done = cli("install", "-r", "r.txt", "--target", "site", "--json")
    assert installed("site") == {"gpio": "1.0 built"}
    assert not leaks(done, cli("install", "-r", "wrong.txt", "--target", "other", status=3))
