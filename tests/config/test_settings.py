import pytest
from support import PI4, installed, write

from wheelhook import InputError, Session


@pytest.fixture
def pip_conf(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return lambda text: write("pip.conf", text)


def test_each_place_beats_the_one_before(pip_conf, monkeypatch):
    steps = [
        lambda url: pip_conf(f"[global]\nindex-url = {url}"),
        lambda url: pip_conf(
            f"[install]\nindex_url = {url}\n[global]\nindex-url = https://no.example"
        ),
        lambda url: write("uv.toml", f'[[index]]\nurl = "{url}"\ndefault = true'),
        lambda url: monkeypatch.setenv("PIP_INDEX_URL", url),
        lambda url: monkeypatch.setenv("UV_DEFAULT_INDEX", url),
        lambda url: write("home/.config/wheelhook/wheelhook.toml", f'index-url = "{url}"'),
        lambda url: write("pyproject.toml", f'[tool.wheelhook]\nindex-url = "{url}"'),
        lambda url: write("wheelhook.toml", f'\ufeffindex_url = "{url}"\r\n'),
        lambda url: monkeypatch.setenv("WHEELHOOK_INDEX_URL", url),
    ]
    for number, step in enumerate(steps):
        step(f"https://{number}.example/simple")
        assert Session().settings.index_url == f"https://{number}.example/simple"
    assert Session(index_url="https://flag.example").settings.index_url == "https://flag.example"


def test_pips_variable_replaces_its_configured_list(pip_conf, monkeypatch):
    pip_conf("[global]\nextra-index-url =\n  https://a.example\n  https://b.example\ntimeout = 7\n")
    assert Session().settings.extra_index_url == ("https://a.example", "https://b.example")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://c.example")
    assert (Session().settings.extra_index_url, Session().settings.timeout) == (
        ("https://c.example",),
        7,
    )


def test_verbose_shows_origins_but_no_password(cli, pip_conf, pypi):
    pypi.wheel("lib")
    url = pypi.simple.replace("//", "//me:hunter2@")
    pip_conf(f"[global]\ntimeout = 9\nextra-index-url = {url}\n")
    said = cli("explain", "lib", "-v").err
    assert "timeout = 9 (from" in said and "pip.conf:2" in said and "$WHEELHOOK_INDEX_URL" in said
    assert "hunter2" not in said + repr(Session().settings)


def test_piwheels_as_the_index_url_leaves_the_main_index_in_place(cli, pypi, piwheels, site):
    pypi.wheel("lib", "2.0")
    piwheels.wheel("lib", "1.0")
    cli(
        "install",
        "-r",
        write("r.txt", f"-i {piwheels.simple}\nlib"),
        "--target",
        site,
        "--device",
        PI4,
    )
    assert installed(site) == {"lib": "2.0 pypi"}


def test_a_folder_index_in_pips_configuration_hides_nothing(cli, pip_conf, pypi, site, tmp_path):
    old = pypi.wheel("lib", "1.0").save("house/lib")
    write("house/lib/index.html", f'<a href="{old.name}">x</a>')
    pypi.wheel("lib", "2.0")
    pip_conf(f"[global]\nextra-index-url = {(tmp_path / 'house').as_uri()}")
    releases = cli("explain", "lib", "--json").json["releases"]
    assert [len(release["files"]) for release in releases] == [1, 2]


def test_uvs_explicit_index_serves_only_its_package(cli, make_index, pypi, site):
    private = make_index("private")
    for index in private, pypi:
        index.wheel("pinned")
        index.wheel("free")
    config = (
        f'[tool.uv.sources]\npinned = {{index = "p"}}\n[[tool.uv.index]]\nname = "p"\n'
        f'url = "{private.simple}"\nexplicit = true'
    )
    write("pyproject.toml", f'[project]\nname = "app"\ndependencies = ["pinned", "free"]\n{config}')
    cli("install", "-r", "pyproject.toml", "--target", site)
    assert installed(site) == {"free": "1.0 pypi", "pinned": "1.0 private"}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("ofline = true", "Did you mean offline"),
        ('pre = "maybe"', "true or false"),
        ("python-version = 3.10", 'like "3.11"'),
        ('exclude-newer = "01/02/2024"', "like 2025-01-31"),
        ('index-url = "pypi.org/simple"', "https://"),
    ],
)
def test_a_bad_setting_is_located(line, said):
    write("wheelhook.toml", f"# mine\n{line}")
    with pytest.raises(InputError, match=rf"wheelhook\.toml:2: .*{said}"):
        Session()
