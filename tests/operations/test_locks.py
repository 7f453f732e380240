import functools
import shlex
import shutil
import sys
import threading
import tomllib
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from packaging.markers import Marker
from packaging.pylock import Pylock
from support import (
    MANY_64,
    MANY_V7,
    PI4,
    PI5,
    V6,
    V7,
    ZERO,
    attempt,
    installed,
    named_device,
    run,
    snapshot,
    write,
)

from wheelhook.testing import build_wheel

FORMATS = ["pylock.toml", "locked.txt"]
HOSTS = {
    "pip": ["pip", "install", "--no-compile"],
    "uv": ["uv", "pip", "install", "--python", sys.executable],
}
BOTH = {"app": "1.0 pypi", "built": "1.0 piwheels"}


@pytest.fixture
def stocked(pypi, piwheels):
    """`app` has a twin on piwheels, and `built` has a wheel only there."""
    pypi.wheel("app", requires=["built"])
    piwheels.wheel("app", requires=["built"])
    pypi.sdist("built")
    piwheels.wheel("built", apt=["libnot-here1"])


def entries(path="pylock.toml"):
    return Pylock.from_dict(tomllib.loads(Path(path).read_text())).packages


def pinned(name, *wheels):
    return f"{name}==1.0 " + " ".join(f"--hash=sha256:{wheel.sha256}" for wheel in wheels) + "\n"


@pytest.mark.parametrize("twin", ["pypi", "piwheels"])
def test_a_pin_chooses_among_twins(cli, pypi, piwheels, site, twin):
    twins = {"pypi": pypi.wheel("lib"), "piwheels": piwheels.wheel("lib")}
    cli("install", "lib", "--device", PI4, "--target", site)
    cli(
        "install",
        "-r",
        write("r.txt", pinned("lib", twins[twin])),
        "--device",
        PI4,
        "--target",
        site,
    )
    assert installed(site) == {"lib": f"1.0 {twin}"}


def test_a_sha512_pin_chooses_and_is_enforced_without_the_hash_rule(cli, pypi, piwheels, site):
    import hashlib

    pypi.wheel("lib")
    write(
        "r.txt", f"lib==1.0 --hash=sha512:{hashlib.sha512(piwheels.wheel('lib').data).hexdigest()}"
    )
    cli("install", "-r", "r.txt", "--device", PI4, "--target", site)
    assert installed(site) == {"lib": "1.0 piwheels"}
    write("r.txt", f"lib==1.0 --hash=sha256:{'0' * 64}")
    assert (
        "0" * 64
        in cli(
            "install", "-r", "r.txt", "--target", "other", "--disable-plugin", "hash", status=4
        ).err
    )


def test_with_any_hash_everything_needs_a_pin_and_a_hash(cli, pypi, site):
    app, lib = pypi.wheel("app", requires=["lib"]), pypi.wheel("lib")
    for text, said in [
        (pinned("app", app), "lib (a dependency) is not pinned"),
        (pinned("app", app) + "lib==1.0", "(r.txt:2) has no hash"),
        (pinned("app", app) + f"lib>=1 --hash=sha256:{lib.sha256}", "(r.txt:2) is not pinned"),
        (pinned("app", app) + pinned("app", lib), "different hashes"),
    ]:
        assert said in cli("install", "-r", write("r.txt", text), "--target", site, status=2).err
    assert (
        "has no hash"
        in cli("install", "lib==1.0", "--require-hashes", "--target", site, status=2).err
    )
    assert not site.exists()


def test_the_suggested_command_adds_piwheels_hash_and_keeps_the_rest(cli, pypi, piwheels, site):
    on_pc = pypi.wheel("lib", tag=MANY_64)
    piwheels.wheel("lib", tag=V7)
    piwheels.wheel("lib", "2.0", V7)
    text = (
        f"# mine\nlib==1.0 \\\n    --hash=sha256:{on_pc.sha256}\n    # via app\n"
        f"win==1 ; os_name == 'nt' --hash=sha256:{'a' * 64}\n"
    )
    install = ["install", "-r", write("r.txt", text), "--device", PI4, "--target", site]
    cli(*shlex.split(cli(*install, status=1).err.rpartition("with: wheelhook ")[2].splitlines()[0]))
    cli(*install)
    assert installed(site) == {"lib": "1.0 piwheels"}
    assert set(text.replace(" \\", "").splitlines()) < set(
        Path("r.txt").read_text().replace(" \\", "").splitlines()
    )


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("output", FORMATS)
def test_pip_and_uv_install_from_our_lock(cli, stocked, site, host, output):
    cli("lock", "app", "--device", "this-machine", "--device", ZERO, "-o", output)
    run(*HOSTS[host], "--target", site, "-r", output)
    assert installed(site) == BOTH


@pytest.mark.parametrize(
    "command",
    [
        "pip lock -r r.in -o pylock.toml",
        "uv pip compile r.in -o pylock.toml",
        "uv pip compile r.in --generate-hashes --universal -o locked.txt",
    ],
)
def test_we_install_from_theirs(cli, pypi, site, command):
    pypi.wheel("app", requires=["lib", 'win; os_name == "nt"'])
    pypi.wheel("lib")
    pypi.wheel("win")
    write("r.in", "app")
    run(*command.split(), "-i", pypi.simple)
    pypi.wheel("lib", "2.0")
    cli("sync", command.split()[-1], "--target", site)
    cli("install", "-r", command.split()[-1], "--target", "other")
    assert installed(site) == installed("other") == {"app": "1.0 pypi", "lib": "1.0 pypi"}


def test_markers_appear_only_where_versions_differ(cli, pypi, piwheels):
    pypi.wheel("app", requires=["fast"])
    pypi.wheel("fast", "2.0", MANY_64)
    piwheels.wheel("fast", "1.0", V6, apt=["libgomp1"])
    assert cli("lock", "app", "--device", ZERO, "--device", PI5).err.count("warning") == 0
    assert [(p.name, str(p.version), str(p.marker)) for p in entries()] == [
        ("app", "1.0", "None"),
        ("fast", "1.0", 'platform_machine == "armv6l"'),
        ("fast", "2.0", 'platform_machine == "aarch64"'),
    ]
    assert cli("sync", "--device", "pi1:bookworm", "--target", "zero", "--json").json["apt"] == [
        "libgomp1"
    ]
    assert (
        "was made for"
        in cli("sync", "--device", "pi5:trixie-64", "--target", "stranger", status=1).err
    )


def test_a_32_bit_pi_4s_marker_holds_on_its_64_bit_kernel(cli, pypi, piwheels):
    piwheels.wheel("fast", "1.0", V6)
    pypi.wheel("fast", "2.0", MANY_V7)
    cli("lock", "fast", "--device", ZERO, "--device", PI4)
    as_pip_sees_it = {**named_device(PI4).markers, "platform_machine": "aarch64"}
    assert [Marker(str(entry.marker)).evaluate(as_pip_sees_it) for entry in entries()] == [
        False,
        True,
    ]


def test_sync_tells_apart_the_devices_that_markers_cannot(cli, pypi):
    pypi.wheel("fast", "2.0", MANY_64)
    pypi.wheel("fast", "1.0", MANY_V7)
    assert (
        "pip and uv need a lock for each"
        in cli("lock", "fast", "--device", PI4, "--device", PI5).err
    )
    for device, version in (PI4, "1.0"), (PI5, "2.0"):
        cli("sync", "--device", device, "--target", version)
        assert installed(version) == {"fast": f"{version} pypi"}


@pytest.mark.parametrize("output", FORMATS)
def test_pins_stay_until_upgraded_and_check_sees_staleness(cli, pypi, output):
    pypi.wheel("one")
    pypi.wheel("two")
    lock = ["lock", "one", "two", "-o", output]
    cli(*lock, "--check", status=1)
    cli(*lock, "--device", ZERO, "--device", PI5)
    first = Path(output).read_text()
    pypi.wheel("one", "2.0")
    pypi.wheel("two", "2.0")
    pypi.wheel("three")
    lock += ["--device", PI5, "--device", ZERO]
    cli(*lock)
    cli(*lock, "--check")
    cli(*lock, "three", "--check", status=1)
    assert Path(output).read_text() == first
    for flags, versions in (["-P", "one"], ["2.0", "1.0"]), (["-U"], ["2.0", "2.0"]):
        assert [
            package["version"]
            for package in cli(*lock, *flags, "--json").json["plans"][0]["packages"]
        ] == versions


def test_a_rebuild_is_told_from_tampering_and_never_accepted_silently(
    cli, piwheels, site, monkeypatch
):
    original = piwheels.wheel("lib")
    cli("lock", "lib", "--device", PI4)
    sync = ["sync", "--device", PI4, "--target", site, "--no-cache"]
    piwheels.serve_instead(original, build_wheel("lib", marker="evil").data)
    assert "altered" in cli(*sync, status=4).err
    piwheels.wheel("lib", marker="rebuilt")
    assert "rebuilt upstream" in cli(*sync, status=4).err
    assert "--upgrade-package lib" in cli("lock", "lib", "--device", PI4, status=4).err
    cli("lock", "lib", "--device", PI4, "--upgrade-package", "lib")
    cli(*sync)
    assert installed(site) == {"lib": "1.0 rebuilt"}


def test_sync_asks_no_index_and_removes_extras_but_not_pip(cli, pypi, site):
    for name in "lib", "stray", "pip":
        pypi.wheel(name)
    cli("lock", "lib", "--device", PI4)
    cli("install", "stray", "pip", "--device", PI4, "--target", site)
    pypi.requests.clear()
    cli("sync", "--device", PI4, "--target", site)
    assert (installed(site).keys(), pypi.requests) == ({"lib", "pip"}, [])
    assert "Nothing to change" in cli("sync", "--device", PI4, "--target", site).out


@pytest.mark.parametrize(
    ("name", "text"), [("r.txt", "lib>=1\n"), ("pyproject.toml", "[project]\n")]
)
def test_lock_never_overwrites_what_is_not_a_lock(cli, name, text):
    cli("lock", "lib", "-o", write(name, text), status=2)
    assert Path(name).read_text() == text


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("format = 1\napt", "format = 2\napt", "Upgrade"),
        ('lock-version = "1.0"', 'lock-version = "2.0"', "not supported"),
        ('name = "lib"', "name = 3", "pylock.toml:4"),
    ],
)
def test_a_lock_that_cannot_be_read_says_why(cli, pypi, old, new, said):
    pypi.wheel("lib")
    cli("lock", "lib")
    write("pylock.toml", Path("pylock.toml").read_text().replace(old, new))
    assert said in cli("sync", "--target", "site", status=2).err


@pytest.fixture
def bundle(cli, stocked, pypi, piwheels, tmp_path):
    cli("bundle", "app", "--device", "this-machine", "--device", ZERO, "-o", "made")
    cli("cache", "clean")
    pypi.requests.clear()
    piwheels.requests.clear()
    yield Path(shutil.move("made", tmp_path / "usb stick"))
    assert pypi.requests == piwheels.requests == []


def test_a_moved_bundle_installs_through_sync_and_pip(cli, bundle):
    cli("sync", bundle, "--target", "ours")
    run(*HOSTS["pip"], "--no-index", "-r", bundle / "requirements.txt", "--target", "pips")
    assert installed("ours") == installed("pips") == BOTH
    assert (bundle / "apt.txt").read_text() == "libnot-here1\n"


def test_a_plain_web_server_serves_a_bundle_to_uv(bundle, site):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=bundle)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        done = attempt(
            *HOSTS["uv"],
            "-i",
            f"http://127.0.0.1:{server.server_port}/simple",
            "--target",
            site,
            "app",
        )
        server.shutdown()
    assert installed(site) == BOTH, done.stderr


def test_a_damaged_bundle_is_refused(cli, bundle, site):
    wheel = next(bundle.glob("app-*.whl"))
    wheel.write_bytes(wheel.read_bytes()[:-10])
    assert "cut short" in cli("sync", bundle, "--target", site, status=4).err


def test_bundling_again_replaces_only_its_own_files(cli, pypi):
    pypi.wheel("one")
    pypi.wheel("two")
    cli("bundle", "one", "-o", "bundle")
    write("bundle/notes.txt", "mine")
    cli("bundle", "two", "-o", "bundle")
    cli("bundle", "two", "-o", "fresh")
    write("fresh/notes.txt", "mine")
    assert snapshot("bundle") == snapshot("fresh")
    assert (
        "not a bundle" in cli("bundle", "one", "-o", write("other/file", "").parent, status=2).err
    )


@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_file_does_not_empty_the_environment(cli, pypi, site, name):
    pypi.wheel("lib")
    cli("install", "lib", "--target", site)
    cli("sync", write(name, ""), "--target", site, status=2)
    assert installed(site) == {"lib": "1.0 pypi"}
