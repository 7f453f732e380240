import pytest
from hypothesis import given
from hypothesis import strategies as st
from pip._internal.network.session import PipSession
from pip._internal.req.constructors import install_req_from_parsed_requirement
from pip._internal.req.req_file import parse_requirements
from support import PI4, installed, write

from wheelhook import InputError, Requirements
from wheelhook.formats.inputs import read_inputs
from wheelhook.formats.requirements_file import Inputs, RequirementsReader
from wheelhook.store.text import decode
from wheelhook.toolkit import normalise

A, B = "sha256:" + "a" * 64, "sha256:" + "b" * 64
SAMPLE = f"""\
# café
Flask[Async] >= 3.0, <4  # web
rpi.gpio==0.7.1 ; platform_machine == "armv6l" \\
    --hash={A} \\
    --hash {B}
    # via app
--prefer-binary
pinned @ https://files.example/pinned-1.0-py3-none-any.whl#sha256={"c" * 64} ; os_name == "posix"
\tspaced (==1.0)
"""


def read(**asked):
    return read_inputs(Requirements(**asked), (), lambda url: pytest.fail(url))[0]


def parsed(text):
    inputs = Inputs()
    RequirementsReader(inputs, lambda url: "").parse(text, "r.txt")
    return inputs


def facts(requirements):
    return [
        (w.name, str(w.specifier), w.extras, str(w.marker), w.url, w.hashes) for w in requirements
    ]


def test_a_file_is_read_as_pip_reads_it():
    write("r.txt", SAMPLE)
    theirs = map(install_req_from_parsed_requirement, parse_requirements("r.txt", PipSession()))
    assert facts(read(files="r.txt").requirements) == [
        (
            normalise(one.name),
            str(one.specifier),
            set(map(normalise, one.extras)),
            str(one.markers),
            one.req.url,
            {f"sha256:{digest}" for digest in one.hash_options.get("sha256", [])},
        )
        for one in theirs
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_each_way_of_saving_gives_the_clean_result(encoding, newline):
    write("r.txt", SAMPLE.replace("\n", newline).encode(encoding))
    assert read(files="r.txt").requirements == parsed(SAMPLE).requirements


def test_big_endian_utf16_is_known_by_its_mark():
    write("r.txt", f"\ufeff{SAMPLE}".encode("utf-16-be"))
    assert read(files="r.txt").requirements == parsed(SAMPLE).requirements


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16-le", 1), ("utf-16-be", 1)])
def test_an_encoding_with_no_mark_is_refused_with_the_cure(encoding, line):
    text = "lib\nother  # caf\xe9\n" if encoding == "cp1252" else "lib\n"
    write("r.txt", text.encode(encoding))
    with pytest.raises(InputError, match=rf"r\.txt:{line}: .*Save the file as UTF-8"):
        read(files="r.txt")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("lib=1.0", "Use =="),
        ("lib 1.0", "put =="),
        ("lib --hash=md5:abc", "sha256:"),
        ("lib==1 --hash=sha256:abc", "64 hex digits"),
        (f"--hash={A}", "belongs to no requirement"),
        ("--only-final :all:", "can't be honoured"),
        ("lib --global-option=a", "can't be honoured"),
        ("--index_url x", "Did you mean --index-url"),
        ("-r", "needs a value"),
        ("-r missing.txt", "can't read"),
        ("-r r.txt", "includes itself"),
        ("lib==${UNSET_VERSION}", "UNSET_VERSION is not set"),
        ("hg+https://example.org/repo", "git is the only"),
        ("-e lib==1", "only a project's folder"),
    ],
)
def test_a_mistake_is_located_and_explained(line, said):
    write("r.txt", f"first\n\n{line}\n")
    with pytest.raises(InputError, match=rf"r\.txt:3: .*{said}"):
        read(files="r.txt")


def test_an_error_never_shows_a_variables_value(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    with pytest.raises(InputError) as caught:
        parsed("lib=${TOKEN}")
    assert "hunter2" not in str(caught.value)


def test_includes_are_relative_to_their_file_and_may_be_shared():
    write("a/main.txt", "-rone.txt\n--requirement=one.txt\n-c ..\\limits.txt\n")
    write("a/one.txt", "lib")
    write("limits.txt", "lib<2")
    inputs = read(files="a/main.txt")
    assert (list(map(str, inputs.requirements)), list(map(str, inputs.constraints))) == (
        ["lib", "lib"],
        ["lib<2"],
    )


def test_includes_past_the_limit_are_refused():
    for depth in range(40):
        write(f"{depth}.txt", f"-r {depth + 1}.txt")
    with pytest.raises(InputError, match="limit of 32"):
        read(files="0.txt")


def test_a_file_on_the_web_includes_its_neighbours(cli, pypi, site):
    from werkzeug import Response

    pypi.wheel("lib")
    texts = {"/lists/main.txt": "-r more.txt", "/lists/more.txt": "lib"}
    pypi.intercept = lambda request: (
        Response(texts[request.path]) if request.path in texts else None
    )
    cli("install", "-r", f"{pypi.url}/lists/main.txt", "--target", site, "--device", PI4)
    assert installed(site) == {"lib": "1.0 pypi"}


PROJECT = """
[project]
name = "My.App"
dependencies = ["base"]
[project.optional-dependencies]
Cam = ["camera"]
all = ["my-app[cam] ; os_name == 'posix'", "sound"]
[dependency-groups]
test = ["pytest"]
dev = [{include-group = "test"}, "ruff"]
loop = [{include-group = "loop"}]
"""


def test_a_project_gives_its_dependencies_extras_and_groups():
    write("pyproject.toml", PROJECT)
    requirements = read(files="pyproject.toml", extras=["all"], groups=["dev"]).requirements
    assert {requirement.name: str(requirement.marker) for requirement in requirements} == {
        "base": "None",
        "camera": 'os_name == "posix"',
        "sound": "None",
        "pytest": "None",
        "ruff": "None",
    }


def test_a_group_may_name_a_path_or_the_project_itself(tmp_path):
    write("pyproject.toml", PROJECT + 'Local_Work = ["./vendor/lib", "my-app[cam]"]')
    path, *named = read(groups=["local.work"]).requirements
    assert (path.url, path.origin) == ((tmp_path / "vendor/lib").as_uri(), "pyproject.toml:12")
    assert [requirement.name for requirement in named] == ["base", "camera"]


def test_a_group_is_read_once_however_many_includes_lead_to_it():
    lines = ["[dependency-groups]", 'g60 = ["lib"]']
    for level in range(60):
        include = f'{{include-group = "g{level + 1}"}}'
        lines.append(f"g{level} = [{include}, {include}]")
    write("pyproject.toml", "\n".join(lines))
    assert list(map(str, read(groups=["g0"]).requirements)) == ["lib"]


@pytest.mark.parametrize("value", ['"lib"', "[1]", "[{include-group = 1}]", '[{path = "a"}]'])
def test_a_group_of_the_wrong_type_is_located(value):
    write("pyproject.toml", f"{PROJECT}wrong = {value}")
    with pytest.raises(InputError, match=r"pyproject\.toml:12: wrong must be a list of strings"):
        read(groups=["wrong"])


@pytest.mark.parametrize(
    ("text", "asked", "said"),
    [
        (PROJECT, {"extras": ["can"]}, "Did you mean cam"),
        (PROJECT, {"groups": ["loop"]}, "includes itself"),
        (PROJECT + 'ci = [{include-group = "tests"}]', {"groups": ["ci"]}, "Did you mean test"),
        (PROJECT.replace('"base"', '"base=1"'), {}, "pyproject.toml:4"),
        (PROJECT + "[tool.uv.sources]\nbase = {git = 'x'}", {}, "can't be honoured"),
        ('[project]\ndynamic = ["dependencies"]', {}, "aren't listed"),
        ("[project]\nname = ", {}, "pyproject.toml:2"),
    ],
)
def test_a_project_that_cannot_be_honoured_says_why(text, asked, said):
    write("pyproject.toml", text)
    with pytest.raises(InputError, match=said):
        read(files="pyproject.toml", **asked)


names = st.from_regex(r"[A-Za-z][A-Za-z0-9]{0,5}([._-][a-z0-9]{1,4})?", fullmatch=True).filter(
    lambda n: not n.endswith((".whl", ".zip", ".tgz"))
)
rows = st.tuples(
    names, st.sampled_from(["", "==1.0", ">=2,<3", "~=1.4"]), st.sets(st.sampled_from([A, B]))
)


@given(
    st.lists(rows, max_size=5),
    st.sampled_from([" ", " \\\n  ", "\t", " \\ \n"]),
    st.sampled_from(["", "  # x \\ y"]),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_layout_never_changes_the_meaning(rows, gap, comment, encoding):
    text = "".join(
        gap.join([name + spec, *(f"--hash={pin}" for pin in pins)]) + f"{comment}\r\n"
        for name, spec, pins in rows
    )
    requirements = parsed(decode(text.encode(encoding), "r.txt")).requirements
    assert [(w.name, w.specifier, w.hashes) for w in requirements] == [
        (normalise(name), spec, pins) for name, spec, pins in rows
    ]
