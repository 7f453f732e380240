import dataclasses
import inspect
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import pytest
from support import DATA, MANY_64, PI5, V6, ZERO, installed, run

import wheelhook
from wheelhook import (
    InputError,
    InstallError,
    Verdict,
    hookimpl,
    hookspecs,
    judge_document,
    testing,
    toolkit,
)
from wheelhook.cli.main import wheelhook as command_group

SURFACE = Path(__file__).with_name("surface.txt")


def test_each_step_works_alone_and_prints_nothing(make_session, pypi, site, capfd):
    wheel = pypi.wheel("lib")
    events = []
    session = make_session(on_event=events.append)
    plan = session.resolve("lib")
    assert not site.exists()
    assert [path.read_bytes() for path in session.download(plan, "wheels")] == [wheel.data]
    session.prune_cache(0)
    assert session.install(plan).packages == plan.packages and installed(site) == {
        "lib": "1.0 pypi"
    }
    assert ("download", len(wheel.data), len(wheel.data)) in [
        (e.kind, e.done, e.total) for e in events
    ]
    assert tuple(capfd.readouterr()) == ("", "")
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.packages = ()


def test_a_plan_that_no_longer_holds_is_refused(make_session, pypi):
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    session = make_session()
    session.install("lib")
    plan = session.resolve("app")
    with pytest.raises(InputError, match="the plan is for"):
        make_session(PI5).install(plan)
    session.uninstall("lib")
    with pytest.raises(InstallError, match="no longer installed"):
        session.install(plan)


def test_sessions_in_threads_do_not_meet(make_session, pypi):
    class NoTwos:
        @hookimpl
        def wheelhook_judge(self, file):
            return Verdict.reject("twos", "no") if file.version.major == 2 else None

    for version in "1.0", "2.0":
        pypi.wheel("lib", version, V6, marker="zero")
        pypi.wheel("lib", version, MANY_64, marker="five")
    sessions = [
        make_session(ZERO, target=f"t{n}", plugins=[NoTwos()])
        if n % 2
        else make_session(PI5, target=f"t{n}")
        for n in range(6)
    ]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda session: session.install("lib"), sessions))
    assert [installed(f"t{n}")["lib"] for n in range(6)] == ["2.0 five", "1.0 zero"] * 3


def test_the_rules_alone_touch_no_file_or_socket():
    script = f"""
import sys, wheelhook
document = open({str(DATA / "piwheels/pyverbs.json")!r}).read()
wheelhook.judge_document(document, "pi5:trixie-64")  # imports are files too
watched = ("open", "os.", "socket", "subprocess")
sys.addaudithook(lambda event, _: print(event) if event.startswith(watched) else None)
print(wheelhook.judge_document(document, "pi-zero:bookworm").chosen.version)
"""
    assert run(sys.executable, "-c", script) == "59.0\n"
    with pytest.raises(InputError):
        judge_document("[]", ZERO)


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        one.replace(annotation=one.empty, default=one.empty if one.default is one.empty else ...)
        for one in signature.parameters.values()
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty)).replace(
        "Ellipsis", "…"
    )


def python_surface():
    for module in wheelhook, toolkit, testing:
        for name in module.__all__:
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            if module is toolkit and name in wheelhook.__all__:
                assert value is getattr(wheelhook, name)
                yield label
                continue
            yield label + (parameters(value) if inspect.isfunction(value) else "")
            if dataclasses.is_dataclass(value):
                yield from (
                    f"{label}.{field.name} #{n}"
                    for n, field in enumerate(dataclasses.fields(value))
                    if field.name[0] != "_"
                )
            if inspect.isclass(value) and issubclass(value, wheelhook.WheelhookError):
                yield f"{label} {value.kind} {value.exit_status}"
            for member, item in vars(value).items() if inspect.isclass(value) else ():
                is_constructor = member == "__init__" and name in (
                    "Session",
                    "Index",
                    "SimpleIndex",
                )
                if (member[0] != "_" or is_constructor) and member not in getattr(
                    value, "__dataclass_fields__", ()
                ):
                    yield f"{label}.{member}" + (
                        parameters(getattr(value, member))
                        if inspect.isroutine(item) and callable(getattr(value, member))
                        else ""
                    )
    yield from (
        f"hook {name}{parameters(hook)}"
        for name, hook in vars(hookspecs).items()
        if name.startswith("wheelhook_")
    )


def command_surface():
    context = click.Context(command_group)
    flags = {
        name: {
            flag
            for one in command_group.get_command(context, name).params
            if isinstance(one, click.Option)
            for flag in one.opts
        }
        for name in command_group.list_commands(context)
    }
    shared = flags["plugins"]
    yield from (f"shared {flag}" for flag in shared)
    for name, own in flags.items():
        yield f"command {name}" + " (shared)" * (shared <= own)
        yield from (f"command {name} {flag}" for flag in own - shared)


def keys(value, path):
    yield path
    if isinstance(value, dict) and not path.endswith(
        ("evidence", ".device", ".replay", "plans[]", "devices[]")
    ):
        yield from (line for key, inner in value.items() for line in keys(inner, f"{path}.{key}"))
    elif isinstance(value, list):
        yield from (
            line for inner in value if isinstance(inner, dict) for line in keys(inner, f"{path}[]")
        )


def extends(signature, earlier):
    """Whether a signature is an earlier one with optional parameters added at its end."""
    if earlier.endswith(", **settings)"):
        signature, earlier = (one.replace(", **settings)", ")") for one in (signature, earlier))
    start = earlier.removesuffix(")")
    if "(" not in earlier or not signature.startswith(start):
        return False
    added = signature.removeprefix(start).removesuffix(")")
    if not start.endswith("(") and not added.startswith(", "):
        return False
    # A hook's implementation may leave out any argument.
    is_hook = signature.startswith("hook ")
    return is_hook or all(one == "*" or one.endswith("=…") for one in added.strip(", ").split(", "))


@pytest.mark.parametrize(
    ("signature", "is_compatible"),
    [
        ("f(a, b=…)", True),
        ("f(a, *, b=…)", True),
        ("f(a, b)", False),
        ("f(ab)", False),
        ("f()", False),
    ],
)
def test_a_pinned_signature_may_only_gain_optional_parameters(signature, is_compatible):
    assert extends(signature, "f(a)") is is_compatible


def test_the_public_surface_is_as_pinned(cli, pypi, piwheels, outside):
    """A line that goes missing breaks a program. To pin new ones, run with PIN_SURFACE=1."""
    pypi.wheel("app", requires=["lib"])
    pypi.wheel("lib")
    pypi.sdist("app", "2.0")
    piwheels.release("app", "2.0")
    where = ["--target", "site", "--device", ZERO]
    cli("install", "lib", *where)
    outputs = [
        ("install", cli("install", "app", *where, "--json")),
        ("explain", cli("explain", "app", "--json")),
        ("lock", cli("lock", "app", "--json")),
        ("uninstall", cli("uninstall", "lib", *where, "--json")),
        ("check", cli("check", *where, "--json", status=1)),
        ("device", cli("device", "--json")),
        ("plugins", cli("plugins", "--json")),
        ("cache", cli("cache", "info", "--json")),
        ("failure", cli("install", "absent", *where, "--json", status=1)),
        ("enable", cli("enable", "--json")),
    ]
    lines = {
        *python_surface(),
        *command_surface(),
        *(line for name, outcome in outputs for line in keys(outcome.json, f"json {name}")),
    }
    pinned = set(SURFACE.read_text().splitlines()) if SURFACE.exists() else set()
    if outside.get("PIN_SURFACE"):
        SURFACE.write_text("\n".join(sorted(pinned := pinned | lines)) + "\n")
    assert lines <= pinned
    assert [line for line in pinned - lines if not any(extends(now, line) for now in lines)] == []
    assert os.path.exists(Path(wheelhook.__file__).with_name("py.typed"))
