"""Builds for another device that need no root, or can't have one. tests/real has those that do."""

import io
import shutil
import tarfile

import pytest
from support import BIN, PI4, PI5, V7, ZERO, attempt, elf, installed

from wheelhook import NoFitError, hookimpl
from wheelhook.testing import Built, build_sdist, build_wheel


def sdist_with(name, files, **options):
    """A test sdist with more files, all empty."""
    plain, buffer = build_sdist(name, **options), io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(plain.data)) as old,
        tarfile.open(fileobj=buffer, mode="w:gz") as new,
    ):
        for member in old:
            new.addfile(member, old.extractfile(member))
        for file in files:
            new.addfile(tarfile.TarInfo(f"{name}-1.0/{file}"))
    return Built(plain.filename, buffer.getvalue())


@pytest.fixture
def without_apt(indexes):
    """Runs wheelhook as on a machine that has no apt."""
    return lambda *arguments: attempt(BIN / "wheelhook", *arguments, PATH=BIN)


def test_a_pure_project_still_builds(without_apt, pypi, site):
    pypi.sdist("lib")
    done = without_apt("install", "lib", "--build", "lib", "--device", ZERO, "--target", site)
    assert done.returncode == 0, done.stderr
    assert installed(site) == {"lib": "1.0 built"}


def test_a_compiled_project_is_told_what_the_machine_lacks(without_apt, pypi):
    pypi.add(sdist_with("gpio", ["gpio.c"], before="raise SystemExit('no compiler')"))
    done = without_apt("install", "gpio", "--build", "gpio", "--device", ZERO, "--dry-run")
    assert done.returncode == 1
    assert "this machine lacks apt-get" in done.stderr


def test_a_python_that_debian_lacks_is_named_as_the_obstacle(cli, pypi):
    pypi.add(sdist_with("gpio", ["gpio.c"], before="raise SystemExit('no compiler')"))
    device = ["--device", PI4, "--python-version", "3.12"]
    said = cli("install", "gpio", "--build", "gpio", *device, "--dry-run", status=1).err
    assert "Debian bookworm has CPython 3.11" in said


def test_two_devices_share_a_pure_build_in_a_bundle(without_apt, pypi, tmp_path):
    pypi.sdist("lib")
    done = without_apt("bundle", "lib", "--build", "lib", "--device", ZERO, "--device", PI5, "-ob")
    assert done.returncode == 0, done.stderr
    assert [path.name for path in tmp_path.glob("b/*.whl")] == ["lib-1.0-py3-none-any.whl"]


def test_no_build_isolation_is_for_this_machine_alone(cli, pypi):
    pypi.sdist("lib")
    arguments = ["lib", "--build", "lib", "--no-build-isolation", "--device", PI4, "--dry-run"]
    assert "run the command on the device" in cli("install", *arguments, status=2).err


class Farm:
    """A plugin that builds elsewhere, and gives a wheel with the named code."""

    def __init__(self, code):
        self.code, self.projects = code, []

    @hookimpl
    def wheelhook_build(self, sdist, project, output):
        self.projects.append((project / "PKG-INFO").exists())
        files = {"gpio/_native.abi3.so": elf(self.code)}
        return build_wheel(sdist.name, tag=V7, files=files, marker="farm").save(output)


def test_a_plugin_may_build_and_its_wheel_is_kept(make_session, pypi, site):
    pypi.sdist("gpio")
    farm = Farm("v7-neon")
    for _ in range(2):
        shutil.rmtree(site, ignore_errors=True)
        make_session(plugins=[farm], build=["gpio"]).install("gpio")
    assert installed(site) == {"gpio": "1.0 farm"}
    assert farm.projects == [True]


def test_a_plugins_wheel_is_verified_like_any_other(make_session, pypi):
    pypi.sdist("gpio")
    with pytest.raises(NoFitError, match="was built, but does not fit"):
        make_session(plugins=[Farm("x86_64")], build=["gpio"]).resolve("gpio")
