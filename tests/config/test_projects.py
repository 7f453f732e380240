"""A project's settings go with the project, wherever the command is run and however it is named."""

import os
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support import BIN, PI4, PI5, attempt, installed, run, write

from wheelhook import InputError, Requirements, Session

PROJECT = '[project]\nname = "{}"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {}\n'
PINNED = '[tool.uv.sources]\nlib = { index = "own" }\n'
GROUP = "[dependency-groups]\na-b = []"
WORKSPACE = '[tool.uv.workspace]\nmembers = ["app"]\n'


@pytest.fixture
def private(make_index, pypi, monkeypatch):
    """An index with lib 1.0, of which the main index has a newer namesake."""
    monkeypatch.setenv("PIP_INDEX_URL", pypi.simple)
    monkeypatch.setenv("WHEELHOOK_NO_PIWHEELS", "1")
    pypi.wheel("lib", "9.0")
    index = make_index("private")
    index.wheel("lib", "1.0")
    return index


def project(folder, more="", needs=("lib",)):
    name = Path(folder).name or "root"
    write(f"{folder}/pyproject.toml", PROJECT.format(name, list(needs)) + more)


def index_table(index, more="explicit = true", name="own"):
    return f'[[tool.uv.index]]\nname = "{name}"\nurl = "{index.simple}"\n{more}\n'


def chosen(*files, device=PI4, settings=None, **asked):
    """The version of each package that an install would take."""
    session = Session(device, target="site", **(settings or {}))
    plan = session.resolve(Requirements(files=files, **asked))
    return {package.name: str(package.version) for package in plan.packages}


@pytest.mark.parametrize("kind", ["", "default = true", f"explicit = true\n{PINNED}"])
def test_a_project_in_another_folder_keeps_its_index(private, kind):
    project("app", index_table(private, kind) + '[dependency-groups]\ndev = ["lib"]')
    assert chosen("app/pyproject.toml") == {"lib": "1.0"}
    assert chosen(groups=["app/pyproject.toml:dev"]) == {"lib": "1.0"}


def test_a_flag_beats_a_projects_main_index(private, pypi):
    project("app", index_table(private, "default = true"))
    assert chosen("app/pyproject.toml", settings={"index_url": pypi.simple}) == {"lib": "9.0"}


def test_a_source_holds_though_a_uv_toml_hides_the_projects_settings(private):
    project(".", index_table(private) + PINNED)
    write("uv.toml", "")
    assert chosen(packages=["lib"]) == {"lib": "1.0"}
    assert chosen("pyproject.toml", settings={"isolated": True}) == {"lib": "1.0"}


@pytest.mark.parametrize("variable", ["UV_PROJECT", "UV_WORKING_DIR"])
def test_uvs_variables_name_the_project(private, monkeypatch, variable):
    project("app", index_table(private) + PINNED)
    monkeypatch.setenv(variable, "app")
    assert chosen(packages=["lib"]) == {"lib": "1.0"}


def test_a_member_has_its_roots_sources_and_constraints(private, monkeypatch):
    private.wheel("lib", "2.0")
    limits = '[tool.uv]\nconstraint-dependencies = ["lib<2"]\n'
    project(".", limits + WORKSPACE + index_table(private) + PINNED, needs=())
    project("app", "[tool.uv]\npackage = false")
    monkeypatch.chdir("app")
    assert chosen("pyproject.toml") == chosen(packages=["lib"]) == {"lib": "1.0"}


def test_a_source_holds_on_the_devices_of_its_marker(private):
    source = (
        "[tool.uv.sources]\nlib = [{index = 'own', marker = 'platform_machine == \"aarch64\"'}]"
    )
    project("app", index_table(private) + source)
    assert chosen("app/pyproject.toml", device=PI5) == {"lib": "1.0"}
    assert chosen("app/pyproject.toml", device=PI4) == {"lib": "9.0"}
    with pytest.raises(InputError, match="source of lib holds on only some"):
        Session([PI4, PI5]).lock(Requirements(files=["app/pyproject.toml"]))
    refused = attempt(BIN / "wheelhook", "uv", "lock", "--project", "app")
    assert "[tool.uv.sources] gives lib an index only for some" in " ".join(refused.stderr.split())


def test_a_source_holds_with_its_extra(private):
    source = "[tool.uv.sources]\nlib = {index = 'own', extra = 'pi'}"
    project(
        "app", '[project.optional-dependencies]\npi = ["lib"]\n' + index_table(private) + source
    )
    assert chosen("app/pyproject.toml") == {"lib": "9.0"}
    assert chosen("app/pyproject.toml", extras=["pi"]) == {"lib": "1.0"}


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (
            '[[tool.uv.index]]\nurl = "."\nexplicit = true\ndefault = true\n' + GROUP,
            "explicit-default",
        ),
        (PINNED, "the index own, which the project doesn't define"),
        ('[dependency-groups]\na_b = []\n"a.b" = []', r"a_b and a\.b name the same group"),
    ],
)
def test_what_is_not_followed_is_named(private, more, said):
    project("app", more)
    with pytest.raises(InputError, match=said):
        chosen("app/pyproject.toml", groups=["a-b"])


def test_a_folders_dependency_is_not_swapped_for_a_namesake(private):
    project("app", '[tool.uv.sources]\nlib = { path = "../lib" }')
    with pytest.raises(InputError, match="the source of lib"):
        chosen(packages=["./app"])
    project("app", index_table(private) + PINNED)
    mirror = Session(PI4).mirror(Requirements(packages=["./app"]))
    assert mirror.index_of("lib", None) == private.simple


def test_older_dev_dependencies_join_the_group(private, pypi):
    pypi.wheel("other")
    project(".", '[dependency-groups]\ndev = ["lib"]\n[tool.uv]\ndev-dependencies = ["other"]')
    assert chosen(groups=["dev"]) == {"lib": "9.0", "other": "1.0"}


def test_an_index_may_have_its_own_date(private):
    date = '[tool.uv]\nexclude-newer = "1999-01-01"\n'
    project("app", date + index_table(private, "exclude-newer = false"))
    assert chosen("app/pyproject.toml") == {"lib": "1.0"}


def test_pips_date_is_the_start_of_its_day(monkeypatch):
    monkeypatch.setenv("PIP_UPLOADED_PRIOR_TO", "2025-06-01")
    limit = Session().settings.exclude_newer
    assert 0 < (datetime(2025, 6, 1).astimezone(UTC) - limit).total_seconds() < 1


def test_a_script_has_its_own_settings(private):
    block = f'dependencies = ["lib"]\n{index_table(private)}{PINNED}'.splitlines()
    comments = "".join(f"# {line}\n" for line in block)
    write("blink.py", f'# /// script\n{comments}# ///\nHELP = """\n# /// script\n"""\n')
    assert chosen("blink.py") == {"lib": "1.0"}


@pytest.mark.parametrize(
    ("priority", "with_pypi", "has_other"),
    [("primary", False, False), ("primary", True, True), ("supplemental", False, True)],
)
def test_poetry_asks_pypi_unless_a_source_is_primary(private, pypi, priority, with_pypi, has_other):
    pypi.wheel("other")
    source = '[[tool.poetry.source]]\nname = "{}"\npriority = "{}"\n'
    text = '[tool.poetry.dependencies]\nlib = "<9"\n' + source.format("own", priority)
    text += f'url = "{private.simple}"\n' + source.format("PyPI", "supplemental") * with_pypi
    write("pyproject.toml", text)
    assert chosen("pyproject.toml") == {"lib": "1.0"}
    mirror = Session(PI4).mirror(Requirements(files=["pyproject.toml"]))
    assert mirror.index_of("other", None) == (pypi if has_other else private).simple


@pytest.mark.parametrize("words", ["run app/main.py", "run --project app app/main.py"])
def test_uv_runs_another_projects_file_with_that_projects_index(private, words):
    project("app", index_table(private) + PINNED)
    write("app/main.py", "import lib; print(lib.MARKER)")
    assert run(BIN / "wheelhook", "uv", *words.split()).strip() == "private"
    lock = Path("app/uv.lock").read_text()
    assert f'registry = "{private.simple}"' in lock
    assert "wheelhook-" not in lock


@pytest.mark.matrix(step=3)
@pytest.mark.parametrize("more", ["", "default = true", f"explicit = true\n{PINNED}"])
@pytest.mark.parametrize("way", ["UV_PROJECT", "UV_WORKING_DIR", "--directory", "script", "file"])
def test_behind_uv_a_project_keeps_its_index_however_it_is_named(private, monkeypatch, more, way):
    project("app", index_table(private, more))
    program = "import lib; print(lib.MARKER)"
    words = ["run", "python", "-c", program]
    if way == "script":
        block = f'dependencies = ["lib"]\n{index_table(private, more)}'.splitlines()
        comments = "".join(f"# {line}\n" for line in block)
        words = ["run", write("blink.py", f"# /// script\n{comments}# ///\n{program}")]
    elif way == "file":
        # From another folder, `uv pip` takes only the indexes that the project's sources name.
        words = ["pip", "install", "-r", "app/pyproject.toml", "--target"]
        run(BIN / "uv", *words, "by-uv", UV_DEFAULT_INDEX=os.environ["PIP_INDEX_URL"])
        run(BIN / "wheelhook", "uv", *words, "by-us")
        assert installed("by-us") == installed("by-uv") != {}
        return
    elif way == "--directory":
        words[:0] = [way, "app"]
    else:
        monkeypatch.setenv(way, "app")
    assert run(BIN / "wheelhook", "uv", *words).strip() == "private"
    assert all("wheelhook-" not in lock.read_text() for lock in Path().glob("app/uv.lock"))


@pytest.mark.parametrize("seed", range(8))
def test_a_generated_project_gets_what_uv_gives_it(private, pypi, make_index, monkeypatch, seed):
    dice, names = random.Random(seed), ["aa", "bb", "cc"]
    indexes = {"one": private, "two": make_index("second")}
    for name in names:
        pypi.wheel(name, "9.0"), pypi.wheel(name, "0.5")
        for index in indexes.values():
            index.wheel(name, "1.0"), index.wheel(name, "2.0")
    monkeypatch.delenv("PIP_INDEX_URL")
    write("home/.config/uv/uv.toml", f'[[index]]\nurl = "{pypi.simple}"\ndefault = true')
    sources = "[tool.uv.sources]\n"
    for name in dice.sample(names, 2):
        marker = dice.choice(
            ["", ", marker = 'os_name == \"posix\"'", ", marker = 'os_name == \"nt\"'"]
        )
        source = f"{{ index = '{dice.choice(list(indexes))}'{marker} }}"
        sources += f"{name} = {dice.choice([source, f'[{source}]'])}\n"
    settings = f'[tool.uv]\nconstraint-dependencies = ["{dice.choice(names)}<2"]\n'
    kinds = dice.sample(["", "explicit = true", "explicit = true", "default = true"], 2)
    for (name, index), kind in zip(indexes.items(), kinds, strict=True):
        settings += index_table(index, kind, name)
    if dice.random() < 0.5:
        project("work/app", settings + sources, names)
    else:
        in_root, in_member = dice.sample([sources, "[tool.uv]\npackage = false\n"], 2)
        project("work", settings + WORKSPACE + in_root * (in_root == sources), ())
        project("work/app", in_member, names)

    venv = os.path.abspath("by-uv")
    run(BIN / "uv", "sync", "--project", "work/app", UV_PROJECT_ENVIRONMENT=venv)
    Session(target="by-us").install(Requirements(files=["work/app/pyproject.toml"]))
    assert installed("by-us") == installed("by-uv") != {}
