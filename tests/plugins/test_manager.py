import pytest
from packaging.version import Version
from support import ZERO, attempt, downloads, installed, write

from wheelhook import (
    DistFile,
    NoFitError,
    PluginError,
    Release,
    Session,
    Source,
    Verdict,
    VerificationError,
    hookimpl,
)
from wheelhook.devices.boards import named_device
from wheelhook.plugins.manager import Plugins
from wheelhook.testing import build_wheel


def plugin(**hooks):
    members = {
        f"wheelhook_{name}": staticmethod(hookimpl(function)) for name, function in hooks.items()
    }
    return type("Plugin", (), {"name": "mine", **members})()


def install_as_entry_point(source):
    write("extra/my_plugin.py", source)
    write("extra/my_plugin-1.2.dist-info/METADATA", "Name: my-plugin\nVersion: 1.2\n")
    write("extra/my_plugin-1.2.dist-info/entry_points.txt", "[wheelhook]\nmine = my_plugin\n")


class Broken(Source):
    def releases(self, project):
        raise KeyError(project)


@pytest.mark.parametrize(
    ("hooks", "said"),
    [
        ({"judge": lambda file: 1 / 0}, "failed in wheelhook_judge: ZeroDivisionError"),
        ({"judge": lambda file: "no"}, "str where a Verdict belongs"),
        ({"judge": lambda flie: None}, "can't be loaded.*flie"),
        ({"juge": lambda file: None}, "can't be loaded.*wheelhook_juge"),
        ({"fetch": lambda: (1 / 0 for _ in "x")}, "failed in wheelhook_fetch"),
        ({"sources": lambda: [Broken()]}, "failed in its source.*KeyError"),
    ],
)
def test_a_faulty_plugin_stops_the_install_and_is_named(make_session, pypi, site, hooks, said):
    pypi.wheel("lib")
    with pytest.raises(PluginError, match=f"plugin mine .*{said}") as caught:
        make_session(plugins=[plugin(**hooks)]).install("lib")
    assert "--disable-plugin mine" in str(caught.value) and not site.exists()
    assert make_session(plugins=[plugin(**hooks)], disable_plugin=["mine"]).install("lib").packages


def test_an_entry_point_is_listed_with_its_origin(indexes):
    install_as_entry_point(
        "from wheelhook import hookimpl\n@hookimpl\ndef wheelhook_rank(file): pass"
    )
    rows = [
        line.split()
        for line in attempt("wheelhook", "plugins", PYTHONPATH="extra").stdout.splitlines()
    ]
    assert ["mine", "my-plugin", "1.2", "wheelhook_rank"] in rows
    assert ["yanked", "built", "in", "wheelhook_judge_request"] in rows


def test_one_that_cannot_be_imported_stops_the_command_until_disabled(indexes):
    install_as_entry_point("import absent_module")
    failed = attempt("wheelhook", "plugins", PYTHONPATH="extra")
    assert (
        failed.returncode == 2
        and "mine (my-plugin 1.2)" in failed.stderr
        and "Traceback" not in failed.stderr
    )
    write("wheelhook.toml", 'disable-plugin = ["mine"]')
    assert "(disabled)" in attempt("wheelhook", "plugins", PYTHONPATH="extra").stdout


def test_a_rank_can_outrank_the_built_in_order(make_session, pypi, piwheels, site):
    pypi.wheel("lib")
    piwheels.wheel("lib")
    make_session(plugins=[plugin(rank=lambda file: (250, file.source == "piwheels"))]).install(
        "lib"
    )
    assert installed(site) == {"lib": "1.0 piwheels"}


def test_a_release_can_be_rejected_by_a_plugins_own_settings(make_session, pypi, site):
    def judge_release(release, settings):
        return (
            Verdict.reject("ban", "banned")
            if str(release.version) in settings.plugin["mine"]["banned"]
            else None
        )

    pypi.wheel("lib", "1.0")
    pypi.wheel("lib", "2.0")
    write("wheelhook.toml", '[plugin.mine]\nbanned = ["2.0"]')
    make_session(plugins=[plugin(judge_release=judge_release)], read_config=True).install("lib")
    assert installed(site) == {"lib": "1.0 pypi"}


def test_a_veto_writes_nothing_and_a_commit_is_announced(make_session, pypi, site):
    pypi.wheel("lib")
    heard = []
    listener = plugin(installed=lambda environment: heard.append(installed(environment.purelib)))
    with pytest.raises(NoFitError, match="freeze: not today"):
        make_session(
            plugins=[listener, plugin(planned=lambda: [Verdict.reject("freeze", "not today")])]
        ).install("lib")
    make_session(plugins=[listener]).install("lib")
    assert heard == [{"lib": "1.0 pypi"}]


def test_what_a_plugin_fetches_is_still_hashed(make_session, pypi, site):
    wheel = build_wheel("lib", marker="vault")

    class Vault(Source):
        def releases(self, project):
            return [Release(Version("1.0"), [DistFile(wheel.filename, "vault:lib", wheel.sha256)])]

    with pytest.raises(VerificationError):
        make_session(plugins=[plugin(sources=lambda: [Vault()], fetch=lambda: [b"other"])]).install(
            "lib"
        )
    make_session(
        plugins=[plugin(sources=lambda: [Vault()], fetch=lambda offset: [wheel.data[offset:]])]
    ).install("lib")
    assert (installed(site), downloads(pypi)) == ({"lib": "1.0 vault"}, [])


def test_a_plugin_names_a_device():
    from dataclasses import replace

    board = replace(named_device(ZERO), name="kiosk")
    assert Session("kiosk", plugins=[plugin(devices=lambda: [board])]).device == board


class Ranker:
    @hookimpl(specname="wheelhook_rank", trylast=True)
    def a(self):
        return 900, 4

    @hookimpl(specname="wheelhook_rank", trylast=True)
    def b(self, file):
        return 900, 5

    @hookimpl(specname="wheelhook_rank", tryfirst=True)
    def c(self, settings, file):
        return 900, settings

    @hookimpl(specname="wheelhook_rank")
    def d(self, device, unused=None):
        return 900, device

    @hookimpl
    def wheelhook_rank(self, file):
        return 900, file


def test_guarding_keeps_a_plugins_order_and_arguments():
    hook = Plugins([Ranker], disabled=["ranking"], discover=False).hook
    ranks = hook.wheelhook_rank(settings=1, file=2, device=3)
    assert [score for _, score in ranks] == [1, 2, 3, 4, 5]


def test_a_wrapper_sees_the_results_and_is_blamed_for_its_faults():
    class Wrapping:
        @hookimpl(wrapper=True)
        def wheelhook_rank(self, file):
            ranks = yield
            return [*ranks, (1, 1 // file)]

    hook = Plugins([Wrapping], disabled=["ranking"], discover=False).hook
    assert hook.wheelhook_rank(file=1, device=None, settings=None) == [(1, 1)]
    with pytest.raises(PluginError, match="Wrapping failed in wheelhook_rank: ZeroDivisionError"):
        hook.wheelhook_rank(file=0, device=None, settings=None)


def test_a_plugin_given_twice_is_registered_once():
    mine = plugin(rank=lambda: (1, 1))
    described = Plugins([mine, mine], discover=False).describe()
    assert [one.name for one in described if one.origin != "built in"] == ["mine"]


def test_a_disabled_judge_leaves_the_shortcut_on_and_judges_once_enabled(make_session, pypi):
    pypi.wheel("lib")
    judge = plugin(judge=lambda: Verdict.reject("ban", "banned"))
    events = []
    session = make_session(plugins=[judge], disable_plugin=["mine"], on_event=events.append)
    session.install("lib")
    session.install("lib")
    assert [event.message for event in events].count("Resolving") == 1
    make_session().install("lib")
    with pytest.raises(NoFitError, match="banned"):
        make_session(plugins=[judge]).install("lib")


def test_the_shortcut_validates_a_plugin_and_imports_no_built_in_one(indexes, pypi, site):
    pypi.wheel("lib")
    source = "from wheelhook import hookimpl\n@hookimpl\ndef wheelhook_rank({}): pass"
    install_as_entry_point(source.format("file"))
    command = ["wheelhook", "install", "lib", "--target", site]
    first, second = (
        attempt(*command, PYTHONPATH="extra", PYTHONVERBOSE=1).stderr for _ in range(2)
    )
    assert "wheelhook.builtins" in first
    assert "my_plugin" in second and "wheelhook.builtins" not in second
    install_as_entry_point(source.format("misspelt"))
    assert attempt(*command, PYTHONPATH="extra").returncode == 2


def test_a_test_can_build_without_a_root(make_session, pypi, site, tmp_path):
    pypi.sdist("lib")
    seen = []
    mine = plugin(toolchain=lambda build: seen.append((build.root, build.device.board)))
    make_session(plugins=[mine], build=["lib"], build_here=True).install("lib")
    assert installed(site) == {"lib": "1.0 built"} and seen == [(None, "pi4")]
    assert sum(path.lstat().st_size for path in tmp_path.rglob("*")) < 2**20
