"""Locks and projects of uv's and Poetry's, made on a PC."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from support import DATA, PI5, V6, ZERO, attempt, installed, named_device, run, write

from wheelhook import InputError, Requirements
from wheelhook.formats.inputs import read_inputs
from wheelhook.formats.pylock import entries_for

PC = "cp311-cp311-manylinux_2_17_x86_64"
PROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.11"
dependencies = ["app"]
"""


def read(path, **asked):
    return read_inputs(Requirements(files=[path], **asked), (), lambda url: "")


def pins(path, device=ZERO, **asked):
    entries = entries_for(read(path, **asked)[1], named_device(device))
    return {entry.requirement.name for entry in entries}


def as_older_poetry(folder):
    """The sample as Poetry 1 wrote it, with no groups and no markers on its packages."""
    shutil.copytree(DATA / "peers/poetry", folder)
    lock = Path(folder, "poetry.lock")
    return write(lock, re.sub(r"(?m)^(groups|markers) = .*\n", "", lock.read_text()))


@pytest.mark.parametrize("tool", ["uv", "poetry", "poetry alone", "poetry 1"])
def test_a_real_lock_gives_what_the_device_extras_and_groups_need(tool):
    path = DATA / ("peers/uv/uv.lock" if tool == "uv" else "peers/poetry/poetry.lock")
    if tool == "poetry alone":
        path = shutil.copy(path, ".")
    if tool == "poetry 1":
        path = as_older_poetry("old")
    plain = {"colorzero", "gpiozero", "setuptools", "spidev", "urllib3", "pysocks"}
    assert pins(path) == plain
    assert pins(path, extras=["Serial"]) == pins(path, extras=[":all:"]) == {*plain, "pyserial"}
    assert pins(path, groups=["dev"]) == {*plain, "iniconfig"}
    with pytest.raises(InputError, match="has no group docs"):
        pins(path, groups=["docs"])


@pytest.mark.parametrize("name", ["uv/uv.lock", "poetry/poetry.lock"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_from_windows_reads_the_same(name, encoding):
    text = (DATA / "peers" / name).read_text().replace("\n", "\r\n")
    assert pins(write(Path(name).name.upper(), text.encode(encoding))) == pins(
        DATA / "peers" / name
    )


@pytest.mark.parametrize("name", ["uv/uv.lock", "poetry/poetry.lock"])
def test_a_lock_that_was_cut_short_is_refused(name):
    text = (DATA / "peers" / name).read_text()
    with pytest.raises(InputError, match="not a valid lock"):
        pins(write(Path(name).name, text[: text.rindex("[[package]]")]))


def test_a_poetry_lock_that_is_out_of_date_is_refused():
    shutil.copytree(DATA / "peers/poetry", "mine")
    project = Path("mine/pyproject.toml")
    write(project, project.read_text().replace('"^2.0"', '"^9.0"'))
    with pytest.raises(InputError, match="out of date"):
        pins("mine/poetry.lock")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"^1.2"', "lib<2.0,>=1.2"),
        ('"1.2.3"', "lib==1.2.3"),
        ('"^1.4 || ^3"', "lib!=2.*,<4,>=1.4"),
        ('{ version = "~1.2", extras = ["x"] }', "lib[x]<1.3,>=1.2"),
        ('[{ version = "1", python = "<3.10" }, { version = "2", python = ">=3.10" }]', "lib==2"),
        ('{ git = "https://git.example/lib", tag = "v1" }', "lib @ git+https://git.example/lib@v1"),
    ],
)
def test_poetrys_dependencies_mean_what_they_do_there(written, meant):
    text = f'[tool.poetry.dependencies]\npython = "^3.9"\nlib = {written}'
    inputs, _ = read(write("pyproject.toml", text))
    wanted = [str(one) for one in inputs.requirements if one.applies(named_device(ZERO))]
    # Some releases of poetry-core write `<4` as `<4.dev0`, which means the same.
    assert [one.replace(".dev0", "") for one in wanted] == [meant]


def test_a_poetry_project_has_extras_and_groups():
    inputs, _ = read(DATA / "peers/poetry/pyproject.toml", extras=["serial"], groups=["dev"])
    assert {"gpiozero", "pyserial", "iniconfig"} <= {one.name for one in inputs.requirements}
    assert "pyserial" not in str(read(DATA / "peers/poetry/pyproject.toml")[0].requirements)


def test_uvs_forks_conflicts_and_members_are_followed(pypi):
    for version in "1.0", "2.0":
        pypi.wheel("lib", version)
        pypi.wheel("gpu", version)
    write("member/pyproject.toml", PROJECT.replace('"mine"', '"member"').replace('"app"', '"lib"'))
    more = """
[project.optional-dependencies]
old = ["gpu==1.0"]
new = ["gpu==2.0"]
[tool.uv]
conflicts = [[{ extra = "old" }, { extra = "new" }]]
workspace = { members = ["member"] }
sources = { member = { workspace = true } }
"""
    forked = ["member", "lib<2; platform_machine=='armv6l'", "lib>=2; platform_machine!='armv6l'"]
    write("pyproject.toml", PROJECT.replace('["app"]', str(forked)) + more)
    run("uv", "lock", "--default-index", pypi.simple)

    def versions(device, *extras):
        entries = entries_for(read("uv.lock", extras=extras)[1], named_device(device))
        assert entries[-1].requirement.url == Path("member").absolute().as_uri()
        return [str(entry.requirement) for entry in entries[:-1]]

    assert versions(ZERO, "new") == ["gpu==2.0", "lib==1.0"]
    assert versions(PI5, "old") == ["gpu==1.0", "lib==2.0"]
    with pytest.raises(InputError, match="new and old conflict"):
        versions(ZERO, "old", "new")


@pytest.fixture(params=["uv.lock", "pylock.toml", "poetry.lock"])
def pc_lock(request, pypi, piwheels):
    """A lock with only a PC's wheel of `fast`. Since then, newer versions have come out."""
    files = {"app": [pypi.wheel("app", requires=["fast"])]}
    files["fast"] = [pypi.wheel("fast", tag=PC), pypi.sdist("fast")]
    write("pyproject.toml", PROJECT)
    run("uv", "lock", "--default-index", pypi.simple)
    run("uv", "export", "--frozen", "-o", "pylock.toml")
    text = ""
    for name, own in files.items():
        listed = ", ".join(
            f'{{file = "{one.filename}", hash = "sha256:{one.sha256}"}}' for one in own
        )
        text += f'[[package]]\nname = "{name}"\nversion = "1.0"\n'
        text += f'groups = ["main"]\nfiles = [{listed}]\n'
    write("poetry.lock", f'{text}[metadata]\nlock-version = "2.1"\npython-versions = "^3.11"\n')
    pypi.wheel("app", "2.0")
    piwheels.wheel("app")
    for version in "1.0", "2.0":
        piwheels.wheel("fast", version, V6)
    return request.param


def test_install_adds_no_hash_and_gives_the_command_that_does(cli, pc_lock, site):
    said = cli("sync", pc_lock, "--device", ZERO, "--target", site, status=1).err
    assert installed(site) == {}
    _, *command = shlex.split(re.findall(r"(?m)^  (wheelhook lock .*)", said)[0])
    assert "added the hash of fast-1.0-cp311-cp311-linux_armv6l.whl" in cli(*command).err
    output = command[command.index("-o") + 1]
    cli("sync", output, "--device", ZERO, "--target", site)
    assert installed(site) == {"app": "1.0 pypi", "fast": "1.0 piwheels"}
    fast = tomllib.loads(Path(output).read_text())["packages"][1]
    assert (len(fast["wheels"]), "sdist" in fast) == (2, True)
    cli(*command, "--check")


def test_a_lock_installs_as_it_is_where_it_was_made(cli, pc_lock, site):
    cli("install", "-r", pc_lock, "--device", "x86_64:bookworm", "--target", site)
    assert installed(site) == {"app": "1.0 pypi", "fast": "1.0 pypi"}


def test_a_bundle_takes_piwheels_wheel_or_else_a_build(cli, pc_lock, site):
    devices = ["--device", ZERO, "--device", "pi5:alpine3.23-64"]
    assert "--build fast" in cli("bundle", "-r", pc_lock, *devices, "-o", "b", status=1).err
    cli("bundle", "-r", pc_lock, *devices, "-o", "b", "--build", ":all:")
    for device, marker in zip(devices[1::2], ["piwheels", "built"], strict=True):
        cli("sync", "b", "--device", device, "--target", site)
        assert installed(site) == {"app": "1.0 pypi", "fast": f"1.0 {marker}"}


def test_source_that_is_not_the_locked_one_is_not_built(cli, pc_lock, pypi):
    pypi.sdist("fast", before="raise SystemExit('altered')")
    bundle = ["bundle", "-r", pc_lock, "--device", "pi5:alpine3.23-64", "--build", "fast", "-ob"]
    assert "altered\n" not in cli(*bundle, status=4).err


def test_a_private_project_never_gains_a_public_namesakes_wheel(cli, make_index, piwheels):
    private = make_index("private")
    private.wheel("app", tag=PC)
    piwheels.wheel("app", tag=V6)
    write("mine/pyproject.toml", PROJECT)
    run("uv", "lock", "--project", "mine", "--default-index", private.simple)
    cli("lock", "-r", "mine/uv.lock", "--device", ZERO, status=1)
    assert piwheels.requests == []


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("flag", ["--locked", "--frozen", ""])
def test_uv_sync_takes_piwheels_wheel_or_says_why_not(indexes, pypi, piwheels, flag):
    pypi.sdist("app")
    write("pyproject.toml", PROJECT)
    run("uv", "lock", "--default-index", pypi.simple)
    piwheels.wheel("app")
    done = attempt("wheelhook", "uv", "sync", *flag.split())
    assert installed(".venv") == {"app": "1.0 built" if flag else "1.0 piwheels"}, done.stderr
    assert ("piwheels has one" if flag else "uv.lock gains app-1.0") in done.stderr
    run("uv", "lock", "--locked", "--default-index", pypi.simple)


def test_an_extra_that_a_group_turns_on_settles_a_conflict(pypi):
    pypi.wheel("core", "1.0"), pypi.wheel("core", "2.0"), pypi.wheel("app", requires=["core"])
    more = """
optional-dependencies = { cpu = ["core==1.0"], gpu = ["core==2.0"] }
[dependency-groups]
pi = ["mine[cpu]"]
[tool.uv]
conflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]
"""
    write("pyproject.toml", PROJECT + more)
    run("uv", "lock", "--default-index", pypi.simple)
    entries = entries_for(read("uv.lock", groups=["pi"])[1], named_device(PI5))
    assert [str(entry.requirement) for entry in entries] == ["app==1.0", "core==1.0"]
    with pytest.raises(InputError, match="conflict"):
        pins("uv.lock", groups=["pi"], extras=["gpu"])


def test_the_dates_in_uvs_lock_are_held_to_the_policy(cli, pypi):
    pypi.wheel("app")
    write("pyproject.toml", PROJECT)
    run("uv", "lock", "--default-index", pypi.simple)
    undated = re.sub(r', upload-time = "[^"]*"', "", Path("uv.lock").read_text())
    write(
        "uv.lock", undated.replace(', hash = "', ', upload-time = "2025-06-01T12:00:00Z", hash = "')
    )
    command = ["install", "-r", "uv.lock", "--target", "out", "--exclude-newer"]
    cli(*command, "2025-01-01", status=1)
    assert "warning" not in cli(*command, "2026-01-01").err


def test_a_lock_with_no_packages_key_empties_nothing(cli, pypi):
    pypi.wheel("app")
    cli("install", "app", "--target", "out")
    write("pylock.toml", 'lock-version = "1.0"\ncreated-by = "uv"\n')
    assert "packages" in cli("sync", "pylock.toml", "--target", "out", status=2).err
    assert installed("out").keys() == {"app"}


def test_a_group_may_name_its_lock_as_it_may_in_pip(cli, pypi):
    text = 'lock-version = "1.0"\ncreated-by = "test"\n'
    text += 'dependency-groups = ["dev"]\ndefault-groups = ["usual"]\n'
    for name in "dev", "usual":
        wheel = pypi.wheel(name)
        path = wheel.save("wheels")
        text += f"""[[packages]]\nname = "{name}"\nmarker = "'{name}' in dependency_groups"\n"""
        text += (
            f'version = "1.0"\nwheels = [{{ path = "{path}", hashes.sha256 = "{wheel.sha256}" }}]\n'
        )
    write("pylock.toml", text)
    run("pip", "install", "--no-index", "--group", "pylock.toml:dev", "--target", "by-pip")
    cli("install", "--group", "pylock.toml:dev", "--target", "out")
    assert installed("out") == installed("by-pip") == {"dev": "1.0 pypi"}
