"""Another tool's pylock.toml is selected from as PEP 751 says, and ours is valid when written."""

import io
import tarfile
from pathlib import Path

import pytest
from support import PI5, ZERO, installed, write

from wheelhook.testing import Built, build_sdist, build_wheel


def package(name, version="1.0", tag="py3-none-any", keys=""):
    wheel = build_wheel(name, version, tag)
    file = f'path = "{wheel.save("wheels")}", hashes = {{ sha256 = "{wheel.sha256}" }}'
    return (
        f'[[packages]]\nname = "{name}"\nversion = "{version}"\n{keys}\nwheels = [{{ {file} }}]\n'
    )


def lock(*packages, keys=""):
    head = f'lock-version = "1.0"\ncreated-by = "another"\n{keys}\n'
    return write("pylock.toml", head + "".join(packages))


@pytest.mark.parametrize(
    ("device", "flags", "expected"),
    [
        (ZERO, [], {"lib": "1.0", "linter": "1.0"}),
        (PI5, [], {"lib": "2.0", "linter": "1.0"}),
        (PI5, ["--extra", "camera"], {"lib": "2.0", "linter": "1.0", "camera": "1.0"}),
        (PI5, ["--group", "docs"], {"lib": "2.0", "linter": "1.0", "docs": "1.0"}),
    ],
)
def test_markers_extras_and_groups_select_the_packages(cli, site, device, flags, expected):
    lock(
        package("lib", "1.0", keys="marker = \"platform_machine != 'aarch64'\""),
        package("lib", "2.0", keys="marker = \"platform_machine == 'aarch64'\""),
        package("camera", keys="marker = \"'camera' in extras\""),
        package("linter", keys="marker = \"'dev' in dependency_groups\""),
        package("docs", keys="marker = \"'docs' in dependency_groups\""),
        keys='extras = ["camera"]\ndependency-groups = ["docs"]\ndefault-groups = ["dev"]',
    )
    cli("sync", "--device", device, "--target", site, *flags)
    assert installed(site) == expected


@pytest.mark.parametrize(
    ("keys", "versions", "cause"),
    [
        ('requires-python = ">=3.13"', ["1.0"], ">=3.13"),
        ("environments = [\"sys_platform == 'win32'\"]", ["1.0"], "environments"),
        ("", ["1.0", "2.0"], "'lib'"),
    ],
)
def test_a_lock_that_is_not_for_the_device_says_why(cli, site, keys, versions, cause):
    lock(*(package("lib", version) for version in versions), keys=keys)
    said = cli("sync", "--device", ZERO, "--target", site, status=1).err
    assert f"is not for {ZERO}" in said and cause in said and "with this --device" in said


def test_a_lock_with_no_wheel_for_the_device_gets_the_command_that_completes_it(cli, site):
    lock(package("lib", tag="cp311-cp311-manylinux_2_17_x86_64"))
    said = cli("sync", "--device", ZERO, "--target", site, status=1).err
    assert "wheelhook lock -r pylock.toml" in said


def test_a_file_that_no_pylock_can_hold_is_refused_before_it_is_written(cli, pypi):
    packed = io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(build_sdist("old").data)) as source,
        tarfile.open(fileobj=packed, mode="w:bz2") as archive,
    ):
        for member in source:
            archive.addfile(member, source.extractfile(member))
    pypi.add(Built("old-1.0.tar.bz2", packed.getvalue()))
    assert "Lock to a requirements.txt" in cli("lock", "old", "--build", "old", status=2).err
    assert not Path("pylock.toml").exists()
    cli("lock", "old", "--build", "old", "-o", "requirements.txt")
