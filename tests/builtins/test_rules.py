import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from support import DATA, MANY_64, MANY_V7, PI4, PI5, V6, V7, ZERO, downloads, known_devices

from wheelhook import InputError, judge_document
from wheelhook.planning.finder import matching


@pytest.fixture
def explain(cli, piwheels):
    piwheels.documents = {
        path.stem: path.read_bytes() for path in (DATA / "piwheels").glob("*.json")
    }
    return lambda requirement, device, status=0: (
        cli("explain", requirement, "--device", device, "--json", status=status).json
    )


@pytest.mark.parametrize(("device", "platform"), [(ZERO, "armv6l"), (PI4, "armv7l")])
def test_pyverbs_gets_the_boards_own_file_and_its_libraries(explain, device, platform):
    chosen = explain("pyverbs", device)["chosen"]
    assert chosen["filename"] == f"pyverbs-59.0-cp311-cp311-linux_{platform}.whl"
    assert chosen["apt"] == ["libibverbs1", "librdmacm1"]


@pytest.mark.parametrize(
    ("device", "rule"),
    [("pi-zero:bullseye", "requires-python"), ("pi4:trixie-32", "python-tag"), (PI5, "platform")],
)
def test_pyverbs_fits_no_other_system_and_says_why(explain, device, rule):
    report = explain("pyverbs", device, status=1)
    assert report["chosen"] is None
    assert all(
        rule in [verdict["rule"] for verdict in file["rejected"]]
        for file in report["releases"][0]["files"]
    )


def test_a_pre_release_is_the_last_resort_and_warns(explain):
    report = explain("pyverbs<59", ZERO)
    assert report["chosen"]["version"] == "56.1rc0"
    assert [warning["rule"] for warning in report["warnings"]] == ["prerelease", "held-back"]


def test_cutlass_fails_with_both_reasons_unless_pinned(explain):
    assert explain("nvidia-cutlass-dsl", ZERO, status=1)["failure"].splitlines()[:3] == [
        "no wheel of nvidia-cutlass-dsl fits pi-zero:bookworm (armv6l, CPython 3.11, glibc 2.36)",
        '  4.4.2 and 17 older   piwheels skips it: "binary only"',
        "  0.0.0a0              yanked",
    ]
    assert explain("nvidia-cutlass-dsl==0.0.0a0", ZERO)["warnings"][0]["rule"] == "yanked"


def test_a_pure_wheel_from_an_old_builder_fits_every_device():
    document = (DATA / "piwheels/spark-tensorflow-distributor.json").read_bytes()
    assert {str(judge_document(document, device).chosen.version) for device in known_devices()} == {
        "1.0.0"
    }


def test_native_beats_pure_then_the_main_index_then_tag_order(make_session, pypi, piwheels):
    files = [
        pypi.wheel("lib", tag=MANY_V7),
        piwheels.wheel("lib", tag=V7),
        piwheels.wheel("lib", tag=V6),
        pypi.wheel("lib"),
        piwheels.wheel("lib"),
    ]
    pypi.wheel("lib", tag=MANY_64)
    (release,) = make_session().explain("lib").releases
    assert [judged.file.sha256 for judged in release.accepted] == [file.sha256 for file in files]
    assert downloads(pypi) + downloads(piwheels) == []


@pytest.mark.parametrize(
    ("reason", "chosen", "warns"),
    [("binary only", "2.0", False), ("too big", "2.0", True), ("deleted", "1.0", False)],
)
def test_a_skip_reason_decides_about_piwheels_own_files(
    make_session, piwheels, reason, chosen, warns
):
    piwheels.wheel("lib", "1.0")
    piwheels.wheel("lib", "2.0")
    piwheels.release("lib", "2.0", skip_reason=reason)
    explanation = make_session().explain("lib")
    assert (
        str(explanation.chosen.version),
        "skip-reason" in [w.rule for w in explanation.warnings],
    ) == (chosen, warns)


def test_a_yank_in_either_source_holds_in_both(make_session, pypi, piwheels):
    for version in "1.0", "2.0", "3.0":
        pypi.wheel("lib", version)
        piwheels.wheel("lib", version, V7)
    pypi.release("lib", "3.0", yanked=True)
    piwheels.release("lib", "2.0", yanked=True)
    assert str(make_session().explain("lib").chosen.version) == "1.0"


def test_a_newer_builder_makes_the_choice_provisional(make_session, piwheels):
    piwheels.wheel("lib", tag="cp37-abi3-linux_armv7l", builder="cp313")
    assert make_session().explain("lib").provisional
    assert not make_session("pi4:trixie-32").explain("lib").provisional


def test_exclude_newer_includes_the_named_day(make_session, piwheels):
    for version, released in ("1.0", "2025-01-01 23:00:00"), ("2.0", "2025-01-02 00:00:01"):
        piwheels.wheel("lib", version)
        piwheels.release("lib", version, released=released)
    assert str(make_session(exclude_newer="2025-01-01").explain("lib").chosen.version) == "1.0"


def test_an_unreadable_requires_python_only_warns(make_session, pypi):
    pypi.wheel("lib", requires_python="three or so")
    assert [warning.rule for warning in make_session().resolve("lib").warnings] == [
        "requires-python"
    ]


versions = st.from_regex(r"([01]!)?[0-3](\.[0-2]){0,3}(rc[01])?(\.post1)?(\.dev0)?", fullmatch=True)
TAGS = ["py3-none-any", V6, V7, MANY_V7, MANY_64, "cp39-cp39-linux_armv7l"]
releases = st.dictionaries(
    versions.map(lambda text: str(Version(text))),
    st.tuples(
        st.booleans(),
        st.sampled_from(["", "binary only", "deleted", "x"]),
        st.sets(st.sampled_from(TAGS)),
        st.sampled_from([None, ">=3.9", ">=3.12"]),
    ),
    max_size=5,
).filter(lambda listed: len(set(map(Version, listed))) == len(listed))


def document(listed):
    def files(version, tags, python):
        return {
            f"lib-{version}-{tag}.whl": {
                "filehash": "a" * 64,
                "requires_python": python,
                "builder_abi": "cp311",
            }
            for tag in sorted(tags)
        }

    return {
        "package": "lib",
        "releases": {
            v: {"yanked": yanked, "skip_reason": skip, "files": files(v, *rest)}
            for v, (yanked, skip, *rest) in listed.items()
        },
    }


@given(releases)
@pytest.mark.rest
def test_the_zero_gets_the_newest_release_that_it_can_run(listed):
    fitting = [
        Version(version)
        for version, (yanked, skip, tags, python) in listed.items()
        if not yanked and skip != "deleted" and python != ">=3.12" and tags & {"py3-none-any", V6}
    ]
    expected = max(
        [version for version in fitting if not version.is_prerelease] or fitting, default=None
    )
    chosen = judge_document(document(listed), ZERO).chosen
    assert (chosen and chosen.version) == expected
    assert not chosen or chosen.file.platforms[0] in ("any", "linux_armv6l")


@given(releases)
@pytest.mark.rest
def test_a_documents_order_means_nothing(listed):
    assert judge_document(document(listed), PI4) == judge_document(
        document(dict(reversed(listed.items()))), PI4
    )


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(
    st.sampled_from(
        [
            "released",
            "yanked",
            "skip_reason",
            "files",
            "filesize",
            "builder_abi",
            "requires_python",
            "apt_dependencies",
            "pip_dependencies",
        ]
    ),
    junk,
)
def test_any_value_in_any_field_is_read_or_refused_clearly(key, value):
    data = json.loads((DATA / "piwheels/pyverbs.json").read_text())
    release = data["releases"]["56.0rc5"]
    (release if key in release else next(iter(release["files"].values())))[key] = value
    try:
        assert str(judge_document(data, ZERO).chosen.version) == "59.0"
    except InputError as error:
        assert "not a piwheels document" in str(error)


@given(
    st.lists(versions | versions.map(lambda text: text + "+x"), max_size=12),
    st.lists(st.tuples(st.sampled_from(["<", "<=", "==", "!=", ">", ">="]), versions), max_size=3),
)
def test_bisecting_finds_what_filtering_finds(texts, clauses):
    listed = sorted(set(map(Version, texts)), reverse=True)
    specifier = SpecifierSet(",".join(map("".join, clauses)))
    assert list(matching(listed, specifier)) == [
        one for one in listed if specifier.contains(one, prereleases=True)
    ]
