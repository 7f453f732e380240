"""What pip or uv is told about logins, the network, hashes and pre-releases holds behind it."""

import ssl
import sys
from pathlib import Path

import pytest
import trustme
from support import attempt, installed, run, snapshot, write
from werkzeug import Response

from wheelhook.testing import build_wheel

pytestmark = pytest.mark.usefixtures("indexes")
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
INSTALLERS = {
    "wheelhook": ["install"],
    "pip": ["pip", "install"],
    "uv": ["uv", "pip", "install", "--python", sys.executable],
}


def install(installer, *arguments, works=True, **variables):
    done = attempt("wheelhook", *INSTALLERS[installer], "--target", "site", *arguments, **variables)
    assert (done.returncode == 0) == works, done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def private(make_index, pypi):
    pypi.wheel("lib", "9.0")
    index = make_index("private")
    index.wheel("lib")
    return index


def test_uvs_stored_login_is_sent_to_an_index_that_hides_from_strangers(private, pypi):
    def hide(request):
        is_known = request.authorization and request.authorization.password == "hush-hush"
        return None if is_known else Response(status=404)

    private.intercept = hide
    run("uv", "auth", "login", private.simple, "--username", "me", "--password", "hush-hush")
    said = install("uv", "lib", "--index", private.simple, WHEELHOOK_VERBOSE=1)
    assert installed("site") == {"lib": "1.0 private"}
    assert "hush-hush" not in said + repr(snapshot("cache"))
    assert not any(request.authorization for request in pypi.requests)


@pytest.mark.parametrize(("exempt", "source"), [([], "proxy"), (["127.0.0.0/8"], "private")])
def test_uvs_proxy_is_used_but_for_its_exceptions(private, make_index, exempt, source):
    proxy = make_index("proxy")
    proxy.wheel("lib")
    write("uv.toml", f'http-proxy = "{proxy.url}"\nno-proxy = {exempt}')
    install("uv", "lib", "--index", private.simple)
    assert installed("site") == {"lib": f"1.0 {source}"}


@pytest.fixture
def secure(make_index):
    def start(verify_mode=ssl.CERT_NONE):
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.configure_trust(context)
        context.verify_mode = verify_mode
        authority.issue_cert("board").private_key_and_cert_chain_pem.write_to_path("client.pem")
        index = make_index("secure", ssl_context=context)
        index.wheel("lib")
        return index

    return start


@pytest.mark.parametrize(
    ("host", "works"), [("https://127.0.0.1", True), ("*", True), ("http://127.0.0.1", False)]
)
def test_uvs_insecure_hosts_hold(secure, host, works):
    write("uv.toml", f'allow-insecure-host = ["{host}"]')
    said = install("uv", "lib", "--index", secure().simple, works=works)
    assert ("can't be verified" in said) != works


def test_uvs_client_certificate_is_shown(secure):
    index = secure(ssl.CERT_REQUIRED)
    variables = {"UV_INSECURE_HOST": "127.0.0.1", "SSL_CLIENT_CERT": "client.pem"}
    install("uv", "lib", "--index", index.simple, **variables)
    assert installed("site") == {"lib": "1.0 secure"}


def test_uv_takes_an_index_by_its_name(private):
    write("uv.toml", f'[[index]]\nname = "ours"\nurl = "{private.simple}"\nexplicit = true')
    install("uv", "lib", "--index", "ours")
    assert installed("site") == {"lib": "1.0 private"}


@pytest.mark.parametrize(
    "words", [["lock", "--index"], ["lock", "--default-index"], ["add", "lib", "--index"]]
)
def test_a_lock_names_the_index_that_was_given_by_name(private, words):
    index = f'[[tool.uv.index]]\nname = "ours"\nurl = "{private.simple}"\nexplicit = true'
    write("pyproject.toml", f'{PROJECT}dependencies = ["lib"]\n{index}')
    run("wheelhook", "uv", *words, "ours", UV_PYTHON=sys.executable)
    lock = Path("uv.lock").read_text()
    assert f'version = "1.0"\nsource = {{ registry = "{private.simple}" }}' in lock
    assert "wheelhook-" not in lock + Path("pyproject.toml").read_text()


@pytest.mark.parametrize("folder", [".", "app"])
def test_the_project_root_is_the_folder_that_uv_works_in(folder):
    name = build_wheel("lib").save(f"{folder}/wheels").name
    write(f"{folder}/r.txt", f"lib @ file://${{PROJECT_ROOT}}/wheels/{name}")
    install("uv", "-r", "r.txt", "--directory", folder)
    assert list(installed(f"{folder}/site")) == ["lib"]


@pytest.mark.parametrize("how", ["flag", "variable", "file", "run"])
def test_no_build_gets_round_uvs_build_hashes(pypi, how):
    pypi.wheel("packer")
    mark = f"open({str(Path('built').absolute())!r}, 'w')"
    pypi.sdist("lib", before=mark, build_requires=["packer"])
    write("pyproject.toml", f'{PROJECT}dependencies = ["lib"]')
    write("uv.toml", "require-build-hashes = true" if how == "file" else "")
    words = [*INSTALLERS["uv"], "--target", "site", "lib"]
    if how == "flag":
        words.append("--require-build-hashes")
    elif how == "run":
        words = ["uv", "run", "--python", sys.executable, "--require-build-hashes", "python", "-V"]
    variables = {"UV_REQUIRE_BUILD_HASHES": 1} if how == "variable" else {}
    done = attempt("wheelhook", *words, WHEELHOOK_BUILD="lib", **variables)
    assert done.returncode and "packer" in done.stderr and not Path("built").exists()


@pytest.mark.parametrize("installer", ["wheelhook", "pip"])
@pytest.mark.parametrize("how", ["flag", "file"])
def test_hashes_may_be_optional_and_those_given_still_hold(pypi, installer, how):
    pinned = pypi.wheel("lib")
    pypi.wheel("other")
    flags, line = (["--no-require-hashes"], "") if how == "flag" else ([], "--no-require-hashes")
    write("r.txt", f"{line}\nlib==1.0 --hash=sha256:{'0' * 64}\nother")
    assert pinned.sha256 in install(installer, "-r", "r.txt", *flags, works=False)
    write("r.txt", f"{line}\nlib==1.0 --hash=sha256:{pinned.sha256}\nother")
    install(installer, "-r", "r.txt", *flags)
    assert installed("site") == {"lib": "1.0 pypi", "other": "1.0 pypi"}


@pytest.mark.parametrize("installer", INSTALLERS)
def test_hashes_that_wheelhook_requires_cannot_be_waived(pypi, installer):
    pypi.wheel("lib")
    write("r.txt", "lib")
    flags = "-r", "r.txt", "--no-require-hashes"
    assert "hash" in install(installer, *flags, works=False, WHEELHOOK_REQUIRE_HASHES=1)


def test_uvs_flag_waives_the_hashes_that_its_file_requires(pypi):
    pypi.wheel("lib")
    write("r.txt", "lib")
    write("uv.toml", "[pip]\nrequire-hashes = true")
    install("uv", "-r", "r.txt", "--no-require-hashes")
    assert installed("site") == {"lib": "1.0 pypi"}


@pytest.mark.parametrize(
    ("installer", "flags", "variables"),
    [
        ("uv", ["--prerelease=allow"], {}),
        ("uv", [], {"UV_PRERELEASE": "allow"}),
        ("pip", ["--all-releases=:all:"], {}),
        ("pip", ["--all-releases=lib"], {}),
    ],
)
def test_the_installer_may_allow_prereleases(pypi, installer, flags, variables):
    pypi.wheel("lib")
    pypi.wheel("lib", "2.0rc1")
    install(installer, "lib", *flags, **variables)
    assert installed("site") == {"lib": "2.0rc1 pypi"}


def test_uv_run_locks_with_prereleases_if_told_to(pypi):
    pypi.wheel("lib")
    pypi.wheel("lib", "2.0rc1")
    write("pyproject.toml", f'{PROJECT}dependencies = ["lib"]')
    run("wheelhook", "uv", "run", "--python", sys.executable, "--pre", "python", "-V")
    assert installed(".venv") == {"lib": "2.0rc1 pypi"}


def test_pip_takes_a_locks_extras(pypi):
    wheel = pypi.wheel("lib")
    url = f"{pypi.simple}/lib/{wheel.filename}"
    write(
        "pylock.toml",
        'lock-version = "1.0"\ncreated-by = "test"\nextras = ["gpio"]\n[[packages]]\n'
        'name = "lib"\nversion = "1.0"\nmarker = "\'gpio\' in extras"\n'
        f'wheels = [{{ url = "{url}", hashes = {{ sha256 = "{wheel.sha256}" }} }}]',
    )
    install("pip", "-r", "pylock.toml[gpio]")
    assert installed("site") == {"lib": "1.0 pypi"}
