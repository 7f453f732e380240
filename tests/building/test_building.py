import io
import json
import os
import tarfile

import pytest
from support import ZERO, installed, run, site_of, write

from wheelhook import hookimpl
from wheelhook.testing import Built, build_sdist, build_wheel


def project(folder, **options):
    """An unpacked sdist whose editable wheel points back at it."""
    with tarfile.open(fileobj=io.BytesIO(build_sdist("local", **options).data)) as archive:
        for member in archive:
            write(f"{folder}/{member.name.partition('/')[2]}", archive.extractfile(member).read())
    return folder


def test_an_sdist_is_built_only_when_asked_with_requirements_from_us_and_only_once(
    cli, pypi, piwheels, site, tmp_path
):
    count = f"import helper; open({str(tmp_path / 'builds')!r}, 'a').write(helper.MARKER)"
    pypi.sdist("gpio", build_requires=["helper"], requires=["dep"], before=count)
    piwheels.wheel("helper")
    pypi.wheel("dep")
    assert "--build gpio" in cli("install", "gpio", "--target", site, status=1).err
    for target in site, "again":
        cli("install", "gpio", "--build", "GPIO", "--target", target)
        assert installed(target) == {"dep": "1.0 pypi", "gpio": "1.0 built"}
    assert (tmp_path / "builds").read_text() == "piwheels"


def test_a_failed_build_shows_the_end_of_its_log(cli, pypi):
    pypi.sdist(
        "gpio",
        before=(
            "print('early\\n' * 99, flush=True); raise SystemExit('gpio.h: No such file\\x1b[2J')"
        ),
    )
    said = cli("install", "gpio", "--build", "gpio", "--dry-run", status=1).err
    assert "gpio.h: No such file" in said and said.count("early") < 30 and "\x1b" not in said


def test_nothing_unverified_is_built(cli, pypi, tmp_path):
    sdist = pypi.sdist("gpio", before=f"open({str(tmp_path / 'ran')!r}, 'w')")
    pypi.serve_instead(sdist, sdist.data + b"\0")
    cli("install", "gpio", "--build", "gpio", "--dry-run", status=4)
    assert not (tmp_path / "ran").exists()


def test_a_built_wheel_says_how_it_was_made_without_its_variables_values(cli, pypi, site):
    sdist = pypi.sdist("gpio")
    write("wheelhook.toml", '[recipe.gpio]\nvariables = { TOKEN = "secret" }')
    answer = cli("install", "gpio", "--build", "gpio", "--target", site, "--json").json
    text = (site / "gpio-1.0.dist-info/wheelhook-build.json").read_text()
    record = json.loads(text)
    assert answer["packages"][0]["built"] == record
    assert record["source"] == {"filename": sdist.filename, "sha256": sdist.sha256}
    assert (record["format"], record["variables"]) == (1, ["TOKEN"])
    assert "secret" not in text
    cli("check", "--target", site)


def test_another_recipe_means_another_build(cli, pypi, tmp_path):
    count = f"import os; open({str(tmp_path / 'builds')!r}, 'a').write(os.environ['WITH'])"
    pypi.sdist("gpio", before=count)
    for value in "aab":
        write("wheelhook.toml", f'[recipe.gpio]\nvariables = {{ WITH = "{value}" }}')
        cli("install", "gpio", "--build", "gpio", "--dry-run")
    assert (tmp_path / "builds").read_text() == "ab"


def test_a_build_requirement_with_no_wheel_is_built_too(cli, pypi, site):
    pypi.sdist("gpio", build_requires=["helper"], before="import helper")
    pypi.sdist("helper")
    cli("install", "gpio", "--build", "gpio", "--target", site)
    assert installed(site) == {"gpio": "1.0 built"}


def test_a_build_that_needs_itself_stops(cli, pypi):
    pypi.sdist("egg", build_requires=["hen"])
    pypi.sdist("hen", build_requires=["egg"])
    assert "needs itself" in cli("install", "egg", "--build", "egg", "--dry-run", status=1).err


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core builds one at a time")
def test_independent_builds_run_side_by_side(cli, pypi, site, tmp_path):
    os.mkfifo(meeting := str(tmp_path / "meeting"))
    pypi.sdist("left", before=f"import signal; signal.alarm(60); open({meeting!r}, 'w')")
    pypi.sdist("right", before=f"import signal; signal.alarm(60); open({meeting!r})")
    cli("install", "left", "right", "--build", ":all:", "--target", site)
    assert installed(site) == {"left": "1.0 built", "right": "1.0 built"}


def test_one_run_shows_every_failed_build(cli, pypi):
    for name in "left", "right":
        pypi.sdist(name, before=f"raise SystemExit('{name} is broken')")
    said = cli("install", "left", "right", "--build", ":all:", "--dry-run", status=1).err
    assert "left is broken" in said
    assert "right is broken" in said


def test_without_isolation_a_build_sees_the_environment(cli, pypi, python):
    pypi.wheel("printer")
    pypi.sdist("extension", before="import printer")
    cli("install", "printer", "--python", python)
    install = ["install", "extension", "--build", "extension", "--python", python]
    cli(*install, status=1)
    cli(*install, "--no-build-isolation")
    assert installed(site_of(python))["extension"] == "1.0 built"


@pytest.mark.parametrize("host", [["pip"], ["uv", "pip"]], ids=" ".join)
@pytest.mark.rest
def test_a_host_is_given_the_wheel_that_we_built(indexes, pypi, python, host):
    pypi.sdist("gpio", before="import os; os.environ['FROM_RECIPE']")
    write("wheelhook.toml", '[recipe.gpio]\nvariables = { FROM_RECIPE = "1" }')
    variables = {"PIP_PYTHON": python, "UV_PYTHON": python, "WHEELHOOK_BUILD": "gpio"}
    run("wheelhook", *host, "install", "gpio", **variables)
    assert (site_of(python) / "gpio-1.0.dist-info/wheelhook-build.json").exists()


def test_an_sdist_that_escapes_its_folder_is_refused(cli, pypi):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../out"))
    pypi.add(Built("gpio-1.0.tar.gz", buffer.getvalue()))
    assert "escapes" in cli("install", "gpio", "--build", "gpio", "--dry-run", status=4).err


@pytest.mark.parametrize(("command", "output"), [("lock", "pylock.toml"), ("bundle", "bundle")])
def test_locks_and_bundles_take_built_packages(cli, pypi, site, command, output):
    pypi.sdist("gpio")
    cli(command, "gpio", "--build", "gpio", "-o", output)
    cli("cache", "clean")
    cli("sync", output, "--target", site)
    assert installed(site) == {"gpio": "1.0 built"}


def test_a_pure_local_project_builds_without_the_flag_for_any_device(cli, pypi, site, tmp_path):
    pypi.wheel("dep")
    cli("install", f"./{project('app', requires=['dep'])}", "--target", site, "--device", ZERO)
    assert installed(site) == {"dep": "1.0 pypi", "local": "1.0 built"}
    record = json.loads((site / "local-1.0.dist-info/direct_url.json").read_text())
    assert record == {"url": (tmp_path / "app").as_uri(), "dir_info": {}}


def test_an_editable_project_runs_from_its_folder(cli, python, tmp_path):
    project("app")
    write("app/live.py", "print('live')")
    build_wheel("local", files={"local.pth": str(tmp_path / "app")}).save("app")
    with open("app/backend.py", "a") as backend:
        backend.write("build_editable = build_wheel\n")
    cli("install", "-e", "app", "--python", python)
    assert run(python, "-c", "import live") == "live\n"
    assert (
        '"editable": true' in (site_of(python) / "local-1.0.dist-info/direct_url.json").read_text()
    )


def test_a_git_url_builds_at_its_revision_and_locks_to_the_commit(cli, site, tmp_path):
    git = [
        "git",
        "-C",
        project("repo"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
    ]
    run(*git, "init", "-q")
    run(*git, "add", ".")
    run(*git, "commit", "-qm", "first")
    run(*git, "tag", "v1")
    commit = run(*git, "rev-parse", "HEAD").strip()
    run(*git, "rm", "-q", "backend.py")
    run(*git, "commit", "-qm", "break the build")
    cli("lock", f"git+{(tmp_path / 'repo').as_uri()}@v1")
    cli("cache", "clean")
    cli("sync", "--target", site)
    assert installed(site) == {"local": "1.0 built"}
    assert commit in (site / "local-1.0.dist-info/direct_url.json").read_text()


@pytest.mark.parametrize("cache", ["app/cache", "link/deep/cache"])
def test_a_cache_inside_the_project_is_not_copied_with_it(make_session, site, cache):
    copied = []

    class Patcher:  # it makes the build work on a copy, as a build in a root does
        @hookimpl
        def wheelhook_prepare_source(self, project):
            copied.extend(path.name for path in project.rglob("*") if path.is_file())

    project("app")
    own = sorted(os.listdir("app"))
    os.symlink("app", "link")
    make_session(None, cache_dir=cache, plugins=[Patcher()]).install("./app")
    assert installed(site).keys() == {"local"}
    assert sorted(copied) == own
