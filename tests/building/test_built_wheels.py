"""What goes into a built wheel, and how a build is watched."""

import io
import os
import tarfile
import zipfile

import pytest
from support import BIN, ZERO, attempt, installed, write

from wheelhook import VerificationError, hookimpl
from wheelhook.planning.building.failures import BuildLog
from wheelhook.testing import Built, build_sdist

# Compiles a file by its full path, as Meson does, and packs it with the clock's date.
COMPILING = (
    "import glob, os, shlex, subprocess, zipfile; "
    "open('a.c', 'w').write('const char *here = __FILE__;'); "
    "flags = shlex.split(os.environ['CPPFLAGS']); "
    "subprocess.run(['cc', '-g', '-c', os.path.abspath('a.c'), *flags], check=True); "
    "import base64, hashlib; data = open('a.o', 'rb').read(); "
    "digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('='); "
    "path = glob.glob('*.whl')[0]; old = zipfile.ZipFile(path); "
    "files = {name: old.read(name) for name in set(old.namelist())} | {'lib/a.bin': data}; "
    "files['lib-1.0.dist-info/RECORD'] += f'lib/a.bin,sha256={digest},{len(data)}\\n'.encode(); "
    "bill = os.getcwd().encode(); files['lib-1.0.dist-info/sboms/lib.json'] = bill; "
    "new = zipfile.ZipFile(path, 'w'); [new.writestr(*file) for file in files.items()]; new.close()"
)


def unpacked(sdist):
    """The folder of an sdist's project."""
    with tarfile.open(fileobj=io.BytesIO(sdist.data)) as archive:
        for member in archive:
            write(f"mine/{member.name}", archive.extractfile(member).read())
    return f"mine/{sdist.filename.removesuffix('.tar.gz')}"


def test_two_caches_build_the_same_bytes(cli, pypi, tmp_path):
    pypi.sdist("lib", before=COMPILING)
    wheels = []
    for name, mask in ("first", 0o022), ("a second", 0o077):
        before = os.umask(mask)
        cli(
            "bundle",
            "lib",
            "--build",
            "lib",
            "--no-compile",
            "-o",
            name,
            "--cache-dir",
            f"c {name}",
        )
        os.umask(before)
        wheels += [path.read_bytes() for path in tmp_path.glob(f"{name}/*.whl")]
    assert wheels[0] == wheels[1]
    with zipfile.ZipFile(io.BytesIO(wheels[0])) as wheel:
        assert {member.date_time[0] for member in wheel.infolist()} == {1980}
        assert b"/build/source/lib-1.0/a.c" in wheel.read("lib/a.bin")


class Patcher:
    name = "patcher"

    @hookimpl
    def wheelhook_prepare_source(self, project, name, version, settings):
        (project / "patch").write_text(f"{name} {version} {settings.plugin['patcher']['word']}\n")


def test_a_plugins_settings_and_the_users_flags_are_part_of_the_key(
    make_session, pypi, tmp_path, monkeypatch
):
    log = tmp_path / "builds"
    pypi.sdist("lib", before=f"open({str(log)!r}, 'a').write(open('patch').read())")
    for word, flags in ("a", "-O1"), ("a", "-O1"), ("b", "-O1"), ("b", "-O2"):
        monkeypatch.setenv("CFLAGS", flags)
        options = {"plugins": [Patcher()], "plugin": {"patcher": {"word": word}}}
        make_session(device=None, build=["lib"], **options).resolve("lib")
    assert log.read_text().splitlines() == ["lib 1.0 a", "lib 1.0 b", "lib 1.0 b"]


def test_a_users_own_folder_is_patched_only_as_a_copy(make_session, tmp_path):
    folder = unpacked(build_sdist("lib", before="open('patch')"))
    options = {"plugins": [Patcher()], "plugin": {"patcher": {"word": "a"}}}
    assert make_session(device=None, **options).resolve(f"./{folder}").packages
    assert not os.path.exists(f"{folder}/patch")


@pytest.mark.parametrize("form", ["name", "archive", "folder", "setup.py"])
def test_a_recipe_applies_however_the_project_is_named(cli, pypi, tmp_path, form):
    sdist = pypi.sdist("lib", before="assert config_settings == {'bus': ['i2c', 'spi']}")
    archive = sdist.save(tmp_path)
    folder = unpacked(sdist)
    if form == "setup.py":
        os.remove(f"{folder}/PKG-INFO")
        write(f"{folder}/setup.py", "Extension(name='other')\nsetup(x=f(1),\n name='Lib')")
    write("wheelhook.toml", '[recipe.lib]\nconfig-settings = { bus = ["i2c", "spi"] }')
    named = {"name": "lib", "archive": archive}.get(form, f"./{folder}")
    assert cli("install", named, "--build", "lib", "--dry-run", "--json").json["packages"]


def sdist_with_links(links, before="pass"):
    plain, buffer = build_sdist("lib", before=before), io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(plain.data)) as original,
        tarfile.open(fileobj=buffer, mode="w:gz") as archive,
    ):
        for member in original:
            archive.addfile(member, original.extractfile(member))
        archive.addfile(tarfile.TarInfo("lib-1.0/shared/font.txt"))
        for name, target in links.items():
            member = tarfile.TarInfo(f"lib-1.0/{name}")
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return Built(plain.filename, buffer.getvalue())


def test_links_inside_an_sdist_are_kept(make_session, pypi, site):
    check = "import os; open('src/fonts/font.txt'); assert os.readlink('later') == 'made'"
    pypi.add(sdist_with_links({"src/fonts": "../shared", "later": "made"}, check))
    make_session(None, build=["lib"]).install("lib")
    assert installed(site) == {"lib": "1.0 built"}


@pytest.mark.parametrize(
    "links", [{"a": "/etc"}, {"a": "..", "b": "a/.."}, {"a": "../..", "a/planted": "x"}]
)
def test_a_link_that_leads_out_of_an_sdist_is_refused(make_session, pypi, tmp_path, links):
    pypi.add(sdist_with_links(links))
    with pytest.raises(VerificationError, match="is refused"):
        make_session(None, build=["lib"]).install("lib")
    assert not [folder for folder, _, names in os.walk(tmp_path) if "planted" in names]


def test_an_unconfined_build_for_another_device_is_announced_first(indexes, pypi):
    pypi.sdist("lib")
    arguments = ["install", "lib", "--build", "lib", "--device", ZERO, "--dry-run"]
    said = attempt(BIN / "wheelhook", *arguments, PATH=BIN).stderr
    assert said.index("not in a root") < said.index("Building lib")


def test_a_running_build_reports_its_time_and_its_last_line(make_session, pypi, tmp_path):
    seen, events = tmp_path / "seen", []
    wait = f"[time.sleep(0.05) for _ in iter(lambda: os.path.exists({str(seen)!r}), True)]"
    pypi.sdist("lib", before=f"import os, time; print('cc \\x1b[2Ja.c', flush=True); {wait}")

    def on_event(event):
        if event.message.endswith("a.c"):
            events.append(event)
            seen.touch()

    make_session(device=None, build=["lib"], on_event=on_event).resolve("lib")
    event = events[0]
    assert (event.package, event.phase) == ("lib", "build")
    assert event.message == f"Building lib 1.0 (0:{event.seconds:02}) cc \\x1b[2Ja.c"


def test_a_huge_log_keeps_its_start_and_its_end(tmp_path):
    log = BuildLog(tmp_path / "log")
    with log.step():
        for part in b"start", *[b"x" * 2**20] * 20, b"end":
            log.write(part)
    kept = log.path.read_bytes()
    assert len(kept) < 5 * 2**20 and b"bytes are left out" in kept
    assert kept.startswith(b"start") and kept.endswith(b"end") and log.tail().endswith("end")
