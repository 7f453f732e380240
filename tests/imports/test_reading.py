"""Which imports are certain."""

import ast
import random
import sysconfig
from pathlib import Path

import pytest
from support import PI4

from wheelhook.planning.imports.scanner import importing_statements

TRY = "try:\n    {}\nexcept {}:\n    {}\n"
CASES = {
    "plain": ("import a.b, os\nfrom b import c as d", "a b"),
    "through its own modules": ("from .inner import x", "deep"),
    "a module that nothing imports": ("import os", ""),
    "lazy": ("def f():\n    import a\nclass C:\n    def g(self):\n        import b", ""),
    "in a docstring": ('"""\nimport a\n"""\nx = "\'\'\'"  # """\nimport b', "b"),
    "optional": (TRY.format("import a", "ImportError", "a = None"), ""),
    "optional, through its own modules": (
        TRY.format("from . import inner", "Exception", "pass"),
        "",
    ),
    "suppressed": ("with suppress(ImportError):\n    import a", ""),
    "a fallback that is there": (TRY.format("import a", "ImportError", "import json"), ""),
    "a fallback that is missing too": (TRY.format("import a", "ImportError", "import b"), "a"),
    "only a better message": (TRY.format("import a", "ImportError", "raise SystemExit('a')"), "a"),
    "another error is caught": (TRY.format("import a", "KeyError", "pass"), "a"),
    "for typing": ("if t.TYPE_CHECKING:\n    import a\nelse:\n    import b", "b"),
    "as a script": ("if __name__ == '__main__':\n    import a", ""),
    "by platform": (
        "if sys.platform.startswith('win'):\n    import a\nelif os.name == 'posix':\n    import b",
        "b",
    ),
    "by a name from platform": (
        "from platform import system as s\nif s() == 'Darwin':\n    import os\nelse:\n    import b",
        "b",
    ),
    "by a name from sys": (
        "from sys import version_info\nif version_info.major == 3:\n    import a",
        "a",
    ),
    "by machine": ("if platform.machine() in ('armv7l', 'armv6l'):\n    import a", "a"),
    "by version": (
        "if sys.version_info >= (3, 12):\n    import a\nif sys.version_info[:2] < (3, 12):\n"
        "    import b",
        "b",
    ),
    "by something unknown": ("if os.environ.get('A'):\n    import a", ""),
    "unknown, but decided anyway": ("if x or not sys.platform == 'darwin':\n    import a", "a"),
    "either way": ("if x:\n    import a\nelse:\n    import b", "a"),
    "of the device's Python": ("import audioop, tomllib, annotationlib", "annotationlib"),
    "vendored": ("sys.path.insert(0, here)\nimport inner", ""),
    "made at run time": ("sys.modules['a'] = fake\nimport a, b", "b"),
    "saved on Windows": ("\ufeffimport a\r\nif x:\r\n    import b\r\n\r\nimport c\r\n", "a c"),
    "no Python at all": ("import a\nimport (", ""),
}


def missing(plan):
    return " ".join(sorted(warning.message.split()[2].rstrip(",") for warning in plan.warnings))


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_an_import_counts_only_if_it_is_certain(make_session, pypi, source, expected):
    pypi.wheel("lib", files={"lib/__init__.py": source, "lib/inner.py": "import deep"})
    assert (
        missing(make_session(PI4, allow_broken=True, disable_plugin=["debian"]).resolve("lib"))
        == expected
    )


def test_commands_and_other_top_level_modules_count_but_tests_and_backends_do_not(
    make_session, pypi
):
    points = "[console_scripts]\nrun = lib.cli:main\nserve = lib.web:main [web]\n"
    points += "[lib_backends]\nfast = lib.fast\n"
    files = {
        "lib-1.0.dist-info/entry_points.txt": points,
        "lib/cli.py": "import for_command",
        "lib/web.py": "import for_extra",
        "lib/fast.py": "import for_backend",
        "acme/_private/__init__.py": "import for_private",
        "second.py": "import for_second",
        "tests/__init__.py": "import for_tests",
    }
    pypi.wheel("lib", files=files)
    assert missing(make_session(PI4).resolve("lib")) == "for_command for_second"


def test_the_quick_reading_finds_what_a_whole_parse_does():
    def importing(body):
        kinds = ast.Import, ast.ImportFrom, ast.If, ast.Try
        texts = [ast.unparse(statement) for statement in body if isinstance(statement, kinds)]
        return [text for text in texts if "import " in text and "TYPE_CHECKING" not in text]

    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    for path in random.Random(0).sample(library, 40):
        source = path.read_bytes()
        assert importing(importing_statements(source)) == importing(ast.parse(source).body), path


def test_a_wheel_that_nests_its_choices_without_end_is_read_at_once(make_session, pypi):
    choice = "if x:\n    from . import m{0}\nelse:\n    from . import m{0}, other\n"
    files = {f"lib/m{number}.py": choice.format(number + 1) for number in range(60)}
    files |= {"lib/m60.py": "import a", "lib/__init__.py": "from . import m0"}
    pypi.wheel("lib", files=files)
    assert missing(make_session(PI4, allow_broken=True).resolve("lib")) == "a"
    pypi.wheel("deep", files={"deep/__init__.py": "if x: import a\n" + "elif x: import a\n" * 900})
    assert make_session(PI4).resolve("deep").warnings == ()


def test_a_private_twin_of_the_main_package_is_not_taken_for_it(make_session, pypi):
    files = {"acme/lib/__init__.py": "import a", "acme/_lib/__init__.py": "import b"}
    pypi.wheel("acme-lib", files=files)
    assert missing(make_session(PI4, allow_broken=True).resolve("acme-lib")) == "a"


@pytest.mark.parametrize(("compiled", "expected"), [("core", "a"), ("other", "a cython")])
def test_cython_is_not_needed_by_a_module_that_it_compiled(make_session, pypi, compiled, expected):
    files = {
        "lib/__init__.py": "from . import core",
        "lib/core.py": "import a, cython\nfrom cython.cimports import libc",
        f"lib/{compiled}.abi3.so": "",
    }
    pypi.wheel("lib", files=files)
    assert missing(make_session(PI4, allow_broken=True).resolve("lib")) == expected
