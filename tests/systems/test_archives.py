"""The archives that a root's packages come from."""

import platform
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from support import PI4, named_device, write

from wheelhook import InputError, NoFitError, SourceError
from wheelhook.devices.machine import ThisMachine
from wheelhook.formats.settings import configured_choices, merge, own_choice
from wheelhook.model.events import Reporter
from wheelhook.plugins.debian.apt import added_sources, why_no_apt
from wheelhook.plugins.debian.archive import RootFileSystem
from wheelhook.plugins.debian.roots import DebianRoot
from wheelhook.store.cache import Store

EXPIRED = "Valid-Until: Sun, 02 Jan 2022 00:00:00 UTC\n"


def settings_with(**given):
    own = [own_choice(key, value, "the test") for key, value in given.items()]
    return merge([*configured_choices(None), *own])


def root_with(**given):
    settings = settings_with(**given)
    return DebianRoot(named_device(PI4), Store(settings.cache_dir), settings, Reporter())


def served(*packages, **given):
    """Which archive each package of a root comes from."""
    shutil.rmtree("root", ignore_errors=True)
    root = root_with(**given)
    root.files = RootFileSystem("root")
    root.install(packages)
    return {path.stem: path.read_text() for path in Path("root/usr/include").iterdir()}


def add(url, keyring, more=""):
    write("wheelhook.toml", f'[apt-archive.mine]\nurl = "{url}"\nkeyring = "{keyring}"\n{more}')


@pytest.fixture
def pi(archives):
    """The address of an archive whose package needs one of Debian's."""
    archives.publish("debian", ["libc"])
    return archives.publish("pi", ["camera libc"])


@pytest.fixture
def on_system(monkeypatch):
    def pretend(name, like=""):
        release = {"ID": name, "ID_LIKE": like}
        monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)

    return pretend


@pytest.mark.parametrize("keyring", ["pi.gpg", "my keys/pi.asc"])
def test_an_added_archive_serves_packages_and_files_beside_debian(pi, keys, keyring):
    keys.save("pi", keyring)
    add(pi, keyring)
    assert served("camera", cache_dir="my cache") == {"camera": "pi", "libc": "debian"}
    assert served("camera", cache_dir="my cache", offline=True)["camera"] == "pi"
    contents = root_with().contents
    assert contents.package_with([r"include/camera\.h"]) == "camera"
    assert contents.package_with([r"include/libc\.h"]) == "libc"


def test_a_flat_archive_serves_packages(pi, archives, keys):
    url = archives.publish("flat", ["tool"], suite="./")
    add(url, keys.save("flat", "flat.gpg"), 'suite = "./"')
    assert served("tool") == {"tool": "flat"}


def test_sets_of_archives_are_not_mixed_up(pi, archives, keys):
    other = archives.publish("other", ["camera"])
    fingerprints = set()
    for name, url in ("pi", pi), ("other", other):
        add(url, keys.save(name, "key.gpg"))
        assert served("camera")["camera"] == name
        assert root_with().contents.package_with([r"include/camera\.h"])
        fingerprints.add(root_with().fingerprint)
    add(other, keys.save("other", "elsewhere/key.asc"))
    assert root_with(cache_dir="elsewhere").fingerprint in fingerprints

    Path("wheelhook.toml").unlink()
    assert len({*fingerprints, root_with().fingerprint}) == 3
    assert not root_with().contents.package_with([r"include/camera\.h"])
    with pytest.raises(NoFitError, match=r"add an \[apt-archive.NAME\]"):
        served("camera")


@pytest.mark.parametrize("signer", ["stranger", "debian"])
def test_an_archive_that_its_own_keyring_has_not_signed_is_refused(pi, archives, keys, signer):
    add(archives.publish("pi", ["camera"], key=signer), keys.save("pi", "pi.gpg"))
    with pytest.raises(SourceError, match=r"(?s)on \[apt-archive.mine\].*No key in its keyring"):
        served("camera")
    assert not root_with().contents.package_with([r"include/camera\.h"])


def test_a_changed_keyring_is_not_spared_by_the_cache(pi, keys):
    add(pi, keys.save("pi", "pi.gpg"))
    served("camera")
    keys.save("stranger", "pi.gpg")
    with pytest.raises(SourceError, match="No key in its keyring"):
        served("camera")


def test_an_added_key_cannot_sign_for_debian(pi, archives, keys, on_system):
    on_system("ubuntu", "debian")
    archives.publish("debian", ["libc"], key="pi")
    add(pi, keys.save("pi", "pi.gpg"))
    with pytest.raises(SourceError, match=r"(?s)on Debian bookworm.*too old.*sudo dpkg -i"):
        served("libc")


@pytest.mark.parametrize("text", [None, "", "<html>Not found</html>"])
def test_a_keyring_with_no_key_is_named(text):
    add("http://127.0.0.1/pi", "pi.gpg")
    if text is not None:
        write("pi.gpg", text)
    with pytest.raises(InputError, match=r"pi\.gpg, can't be read or has no public key"):
        root_with()


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"keyring": None}, "needs a url and a keyring"),
        ({"keyring": "https://a.example/key"}, "must be a file"),
        ({"url": "deb http://a.example bookworm"}, "must start with https://"),
        ({"url": "http://me:secret@a.example"}, "auth.conf"),
        ({"key": "a.gpg"}, "but not key"),
        ({"suite": "bookworm main"}, "is one word"),
        ({"components": "main"}, "must be a list"),
        ({"components": ["main\nTrusted: yes"]}, "is one word"),
        ({"suite": "./", "components": ["main"]}, "absent if suite ends in /"),
    ],
)
def test_a_wrong_setting_is_explained(written, said):
    with pytest.raises(InputError, match=said) as caught:
        settings_with(apt_archive={"a": {"url": "http://a.example", "keyring": "k", **written}})
    assert "[apt-archive.a]" in str(caught.value)
    assert "secret" not in str(caught.value)


STANZA = "Types: deb-src deb\nURIs: URL/\n# a comment\nSuites: bookworm\nComponents: main\n"


@pytest.mark.parametrize(
    ("path", "text", "keyring"),
    [
        ("sources.list", "deb URL/ bookworm main # ours", "etc/apt/trusted.gpg"),
        ("sources.list.d/a.list", "deb URL bookworm main", "etc/apt/trusted.gpg.d/pi.asc"),
        ("sources.list.d/a.list", "deb [ arch=armhf signed-by=/link ] URL bookworm main", "key"),
        ("sources.list.d/a.sources", f"{STANZA}Signed-By: /link", "key"),
        ("sources.list.d/a.sources", f"{STANZA}signed-by:\nKEY", "unused"),
    ],
)
def test_an_image_brings_its_archives(pi, keys, path, text, keyring):
    keys.save("pi", f"image/{keyring}")
    keys.save("stranger", "image/etc/apt/trusted.gpg.d/another.gpg")
    Path("image/link").symlink_to("/key")
    key = textwrap.indent(keys.save("pi", "pi.asc").read_text().replace("\n\n", "\n.\n"), " ")
    write(f"image/etc/apt/{path}", text.replace("URL", pi).replace("KEY", key))
    assert served("camera", image="image") == {"camera": "pi", "libc": "debian"}


def test_what_an_image_lists_but_a_root_must_not_use_is_left_out(keys):
    keys.save("pi", "image/etc/apt/trusted.gpg")
    lines = """
    deb http://raspbian.raspberrypi.com/raspbian/ bookworm main
    deb http://mirror.example/raspbian/ bookworm main contrib non-free rpi
    deb http://deb.debian.org/debian-security bookworm-security main
    deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://a.example bookworm main
    deb http://pi.example/debian/ bookworm main
    deb http://pi.example/debian bookworm untested
    #deb http://commented.example bookworm main
    deb-src http://source.example bookworm main
    deb [signed-by=/lost.gpg] http://me:secret@keyless.example bookworm main
    deb file:/srv/local ./
    deb [trusted=yes] http://unsigned.example bookworm main
    """
    write("image/etc/apt/sources.list", lines)
    write("image/etc/apt/sources.list.d/a.list.save", "deb http://saved.example bookworm main")
    write("image/etc/apt/sources.list.d/a.sources", f"{STANZA}Enabled: no")
    reporter = Reporter()
    (source,) = added_sources("bookworm", settings_with(image="image"), reporter)
    assert source[:3] == ("http://pi.example/debian", "bookworm", ("main", "untested"))
    keyless, local, unsigned = (warning.message for warning in reporter.warnings)
    assert unsigned.startswith("http://unsigned.example") and "is left out" in unsigned
    assert keyless.startswith("http://keyless.example, in the image's /etc/apt/sources.list")
    assert "not on the web" in local


def test_an_images_dead_archive_can_be_done_without(pi, archives, keys):
    keys.save("pi", "image/etc/apt/trusted.gpg")
    write("image/etc/apt/sources.list", f"deb {archives.url}/debian-gone bookworm main")
    with pytest.raises(SourceError, match=r"(?s)on the image's /etc/apt/.*no-image-archives"):
        served("libc", image="image")
    assert served("libc", image="image", no_image_archives=True) == {"libc": "debian"}


def test_the_users_keyring_beats_an_images_for_the_same_archive(pi, archives, keys):
    keys.save("stranger", "image/etc/apt/trusted.gpg")
    lines = [f"deb {url} bookworm main" for url in (pi, f"{archives.url}/debian")]
    write("image/etc/apt/sources.list", "\n".join(lines))
    add(pi, keys.save("pi", "pi.gpg"))
    assert served("camera", image="image") == {"camera": "pi", "libc": "debian"}


def test_a_release_that_has_left_the_mirrors_comes_from_the_old_ones(archives):
    archives.publish("debian", ["libc", "zlib"])
    assert served("libc") == {"libc": "debian"}
    shutil.rmtree("www/debian")
    archives.publish("old", ["libc", "zlib", "make"], fields=EXPIRED)
    assert served("zlib") == {"zlib": "old"}
    assert served("make") == {"make": "old"}
    assert served("libc", cache_dir="empty") == {"libc": "old"}
    assert root_with().contents.package_with([r"include/make\.h"]) == "make"


def test_a_mirror_that_was_out_of_order_is_asked_again(archives):
    with pytest.raises(SourceError, match="does not have a Release file"):
        served("libc")
    archives.publish("debian", ["libc"])
    assert served("libc") == {"libc": "debian"}


def test_a_named_mirror_is_the_only_one(archives):
    old = archives.publish("old", ["libc"], fields=EXPIRED)
    with pytest.raises(SourceError, match=f"old releases are at {old}"):
        served("libc", debian_mirror=f"{archives.url}/debian")
    assert served("libc", debian_mirror=old) == {"libc": "old"}


@pytest.mark.parametrize(
    ("flaw", "said"), [({"fields": EXPIRED}, "is expired"), ({"key": "old"}, "No key in")]
)
def test_a_current_mirror_gets_none_of_an_old_releases_leeway(archives, flaw, said):
    archives.publish("debian", ["libc"], **flaw)
    with pytest.raises(SourceError, match=said):
        served("libc")


@pytest.mark.parametrize(
    ("system", "cure"),
    [
        (["fedora"], "sudo dnf install apt"),
        (["manjaro", "arch"], "sudo pacman -S apt"),
        (["rocky", "rhel centos fedora"], "in a Debian container"),
        (["alpine"], "in a Debian container"),
        (["debian"], "Add /usr/bin to PATH"),
    ],
)
def test_a_machine_with_no_apt_is_told_its_own_way_to_get_it(on_system, monkeypatch, system, cure):
    on_system(*system)
    monkeypatch.setenv("PATH", "/nowhere")
    assert cure in why_no_apt()


def test_a_mac_is_told_that_builds_need_linux(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(NoFitError, match=r"doesn't run Linux.*Debian container"):
        ThisMachine(Path(sys.executable), Store(tmp_path))


def test_a_key_that_relies_on_sha1_is_named_as_the_cause(pi, keys, monkeypatch):
    # Only trixie's apt, which verifies with sqv, says this.
    said = f"""W: OpenPGP signature verification failed: {pi} bookworm InRelease: Policy rejected \
non-revocation signature because: SHA1 is not considered secure since 2026-02-01T00:00:00Z
E: The repository '{pi} bookworm InRelease' is not signed."""
    write("bin/apt-get", f"#!/bin/sh\ncat <<END\n{said}\nEND\nexit 100").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=":")
    add(pi, keys.save("pi", "pi.gpg"))
    with pytest.raises(SourceError, match="Its key relies on SHA-1") as caught:
        served("camera")
    assert "Check the network" not in str(caught.value)


def test_the_best_alternative_is_linked_and_none_replaces_a_file_or_leaves_the_root(tmp_path):
    def tree(name, priority, *links):
        write(f"{name}/usr/bin/{name}-1", name)
        slaves = "".join(f" \\\n --slave {link} x /usr/bin/{name}-$v" for link in links)
        command = f"update-alternatives --install /usr/bin/yacc yacc /usr/bin/{name}-$v {priority}"
        return str(write(f"{name}/postinst", f"v=1\n{command}{slaves}\n").parent)

    root = RootFileSystem("root")
    root.write("/usr/bin/cc", "ours")
    root.link("/usr/out", str(write("outside/kept", "").absolute().parent))
    root.add([tree("good", 50, "/usr/bin/cc", "/usr/out/kept", "/bin/y"), tree("poor", 10)])
    assert [Path("root/usr/bin", name).read_text() for name in ("yacc", "y", "cc")] == [
        "good",
        "good",
        "ours",
    ]
    assert not Path("outside/kept").is_symlink()
    root.add([tree("best", 90)])
    assert Path("root/usr/bin/yacc").read_text() == "best"
