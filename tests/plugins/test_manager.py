import pytest
from packaging.version import Version
from support import V6, ZERO, attempt, downloads, installed, named_device, write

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
    assert '`disable_plugin="mine"`' in str(caught.value) and not site.exists()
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


def test_a_plugins_hooks_keep_their_order_and_get_their_arguments(make_session, pypi):
    calls = []

    class Ranker:
        @hookimpl(specname="wheelhook_rank", trylast=True)
        def a(self):
            calls.append("fourth")

        @hookimpl(specname="wheelhook_rank", trylast=True)
        def b(self, file):
            calls.append(file.version)

        @hookimpl(specname="wheelhook_rank", tryfirst=True)
        def c(self, settings, file):
            calls.append(settings.index_url)

        @hookimpl(specname="wheelhook_rank")
        def d(self, device, unused=None):
            calls.append(device.name)

        @hookimpl
        def wheelhook_rank(self, file):
            calls.append(file.name)

    pypi.wheel("lib")
    pypi.wheel("lib", tag=V6)
    make_session(ZERO, plugins=[Ranker]).explain("lib")
    assert calls[:5] == [pypi.simple, "lib", ZERO, "fourth", Version("1.0")]


def test_a_wrapper_sees_the_results_and_is_blamed_for_its_faults(make_session, pypi, piwheels):
    class Wrapping:
        def __init__(self, divisor):
            self.divisor = divisor

        @hookimpl(wrapper=True)
        def wheelhook_rank(self, file):
            ranks = yield
            seen.extend(ranks)
            return [*ranks, (900, (file.source == "piwheels") // self.divisor)]

    seen = []
    pypi.wheel("lib")
    piwheels.wheel("lib")
    plan = make_session(plugins=[Wrapping(1), plugin(rank=lambda: (7, 7))]).resolve("lib")
    assert plan.packages[0].file.source == "piwheels" and (7, 7) in seen
    with pytest.raises(PluginError, match="Wrapping failed in wheelhook_rank: ZeroDivisionError"):
        make_session(plugins=[Wrapping(0)]).resolve("lib")


def test_a_plugin_given_twice_is_registered_once(make_session):
    mine = plugin(rank=lambda: (1, 1))
    described = make_session(plugins=[mine, mine]).plugins()
    assert [one.name for one in described if one.origin != "built in"] == ["mine"]


def test_a_judge_that_was_disabled_judges_what_is_installed_once_enabled(make_session, pypi):
    pypi.wheel("lib")
    judge = plugin(judge=lambda: Verdict.reject("ban", "banned"))
    session = make_session(plugins=[judge], disable_plugin=["mine"])
    session.install("lib")
    assert session.install("lib").unchanged.keys() == {"lib"}
    make_session().install("lib")
    with pytest.raises(NoFitError, match="banned"):
        make_session(plugins=[judge]).install("lib")


def test_a_faulty_plugin_stops_even_an_install_with_nothing_to_do(indexes, pypi, site):
    pypi.wheel("lib")
    source = "from wheelhook import hookimpl\n@hookimpl\ndef wheelhook_rank({}): pass"
    install_as_entry_point(source.format("file"))
    command = ["wheelhook", "install", "lib", "--target", site]
    assert [attempt(*command, PYTHONPATH="extra").returncode for _ in range(2)] == [0, 0]
    install_as_entry_point(source.format("misspelt"))
    failed = attempt(*command, PYTHONPATH="extra")
    assert failed.returncode == 2 and "misspelt" in failed.stderr


def test_a_test_can_build_without_a_root(make_session, pypi, site, tmp_path):
    pypi.sdist("lib")
    seen = []
    mine = plugin(toolchain=lambda build: seen.append((build.root, build.device.board)))
    make_session(plugins=[mine], build=["lib"], build_here=True).install("lib")
    assert installed(site) == {"lib": "1.0 built"} and seen == [(None, "pi4")]
    assert sum(path.lstat().st_size for path in tmp_path.rglob("*")) < 2**20
