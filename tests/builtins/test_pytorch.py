"""A board with no NVIDIA GPU gets torch for its CPU, or a stop, and never CUDA."""

import json
import shlex
import shutil
import sys
import tomllib
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support import MANY_64, PI4, PI5, V7, attempt, downloads, installed, named_device, run, write
from werkzeug import Response

from wheelhook import NoFitError, Requirements
from wheelhook.testing import build_wheel

PC = "x86_64:bookworm"
TAGS = MANY_64, "cp311-cp311-manylinux_2_17_x86_64"
CPU = {"torch": "2.12.0+cpu", "jinja2": "3.1"}
CUDA = {"torch": "2.12.0", "jinja2": "3.1", "nvidia-cublas": "1.0"}


@pytest.fixture(autouse=True)
def cpu(make_index, pypi, monkeypatch):
    """PyTorch's index, beside a PyPI whose builds are for CUDA from torch 2.11 on."""
    index = make_index("cpu")
    for tag in TAGS:
        pypi.wheel("torch", "2.10.0", tag, requires=["jinja2"])
        pypi.wheel("torchvision", "0.25.0", tag, requires=["torch==2.10.0"])
        pypi.wheel("torchaudio", "2.10.0", tag, requires=["torch==2.10.0"])
        for version in "2.11.0", "2.12.0":
            pypi.wheel("torch", version, tag, requires=["jinja2", "nvidia-cublas"])
            index.wheel("torch", f"{version}+cpu", tag, requires=["jinja2"])
        pypi.wheel("torchvision", "0.27.0", tag, requires=["torch>=2.11"])
        index.wheel("torchvision", "0.27.0+cpu", tag, requires=["torch>=2.11"])
        pypi.wheel("torchaudio", "2.11.0", tag)
    pypi.wheel("nvidia-cublas"), pypi.wheel("jinja2", "3.1"), index.wheel("jinja2", "3.0")
    pypi.wheel("yolo", requires=["torch>=2", "torchvision"])
    monkeypatch.setenv("WHEELHOOK_TORCH_URL", index.simple)
    monkeypatch.setenv("WHEELHOOK_RETRIES", "0")
    return index


@pytest.fixture
def down(cpu):
    cpu.intercept = lambda request: Response(status=503)


@pytest.fixture
def chosen(make_session, cpu):
    def resolve(wanted, device=PI5, **settings):
        settings = {"torch_url": cpu.simple, "retries": 0} | settings
        plan = make_session(device, **settings).resolve(wanted)
        return {package.name: str(package.version) for package in plan.packages}

    return resolve


def test_a_pi_gets_pytorchs_own_packages_from_its_index_and_nothing_else(chosen, cpu, pypi):
    assert chosen("yolo") == CPU | {"yolo": "1.0", "torchvision": "0.27.0+cpu"}
    assert all("torch" in request.path for request in cpu.requests)
    assert not any("nvidia" in request.path for request in pypi.requests)


def test_pypi_supplies_an_older_version_that_the_index_lacks_but_no_newer_one(chosen, pypi):
    pypi.wheel("torch", "2.13.0", MANY_64, requires=["nvidia-cublas"])
    assert chosen("torch") == CPU
    assert chosen("torch<2.11")["torch"] == "2.10.0"


@pytest.mark.parametrize(
    ("wanted", "device", "facts", "settings", "expected"),
    [
        ("torch", PC, {}, {}, CUDA),
        ("torch", PC, {}, {"torch_backend": "cpu"}, CPU),
        ("torch==2.12.0+cpu", PC, {}, {}, CPU),
        ("torch", PI5, {"kernel": "5.15.148-tegra"}, {}, CUDA),
        ("torch", PI5, {"nvidia_gpu": True}, {}, CUDA),
        ("torch", PI5, {}, {"torch_backend": "pypi"}, CUDA),
        ("torch", PI5, {}, {"disable_plugin": "pytorch"}, CUDA),
        ("torch nvidia-cublas", PI5, {}, {}, CUDA),
        ("torch==2.12.0", PI5, {}, {}, CPU),
    ],
)
def test_who_gets_which_build(chosen, wanted, device, facts, settings, expected):
    assert chosen(wanted.split(), replace(named_device(device), **facts), **settings) == expected


@pytest.mark.parametrize(("build", "requires"), [("cpu", []), ("cu130", ["nvidia-cublas"])])
def test_one_of_pytorchs_indexes_may_be_the_main_one(chosen, make_index, build, requires):
    main = make_index("main")
    main.wheel("torch", f"2.12.0+{build}", MANY_64, requires=requires)
    main.wheel("torchaudio", "2.11.0", MANY_64), main.wheel("nvidia-cublas")
    versions = chosen(["torch", "torchaudio"], index_url=main.simple, torch_url=None)
    assert (versions["torch"], versions["torchaudio"]) == (f"2.12.0+{build}", "2.11.0")


def test_a_saved_device_keeps_its_gpu(chosen):
    write("orin.json", json.dumps(replace(named_device(PI5), nvidia_gpu=True).to_json()))
    assert chosen("torch", "orin.json") == CUDA


def test_a_32_bit_board_and_a_private_torch_never_ask_that_index(chosen, cpu, piwheels, make_index):
    piwheels.wheel("torch", "1.13.0", V7)
    assert chosen("torch", PI4) == {"torch": "1.13.0"}
    private = make_index("private")
    private.wheel("torch", "2.0", MANY_64, requires=["nvidia-cublas"])
    assert chosen("torch", extra_index_url=private.simple)["torch"] == "2.0"
    assert not cpu.requests


def test_another_backends_index_is_beside_the_cpus_and_an_upgrade_keeps_to_it(cli, pypi):
    def publish(version):
        wheel = build_wheel("torch", version, MANY_64)
        folder = Path("whl", version.partition("+")[2], "torch")
        wheel.save(folder)
        links = (f'<a href="{path.name}">{path.name}</a>' for path in folder.glob("*.whl"))
        write(folder / "index.html", "".join(links))

    publish("2.11.0+cu130"), publish("2.12.0+cpu")
    place = "--device", PI5, "--target", "site", "--torch-url", "whl/cpu"
    cli("install", "torch", "--torch-backend", "cu130", *place)
    publish("2.12.0+cu130")
    cli("upgrade", *place)
    assert installed("site") == {"torch": "2.12.0+cu130"}


def test_a_later_install_does_not_take_that_index_for_a_private_one(cli):
    place = "--device", PI5, "--target", "site"
    cli("install", "torch==2.11.0", *place)
    cli("upgrade", "torch", "jinja2", *place)
    assert installed("site") == {"torch": "2.12.0+cpu cpu", "jinja2": "3.1 pypi"}


def test_a_date_limit_goes_by_pypis_dates(chosen, cpu, pypi):
    def undated(request):
        response = cpu.usual_response(request)
        if "json" in response.content_type:
            page = json.loads(response.data)
            response.data = json.dumps(page).replace('"upload-time"', '"unknown"')
        return response

    cpu.intercept = undated
    assert chosen("torch", exclude_newer=datetime.now(UTC).isoformat()) == CPU


@pytest.mark.parametrize("output", ["pylock.toml", "requirements.txt"])
@pytest.mark.parametrize(
    ("backend", "torch"), [("auto", "2.12.0+cpu cpu"), ("pypi", "2.12.0 pypi")]
)
def test_a_locks_torch_stays_as_it_is(cli, output, backend, torch):
    cli("lock", "torch", "--device", PI5, "-o", output, "--torch-backend", backend)
    cli("lock", "torch", "-o", output, "--check")
    cli("sync", output, "--device", PI5, "--target", "site")
    assert installed("site")["torch"] == torch


def test_one_lock_has_each_devices_build(cli):
    cli("lock", "torch", "--device", PI5, "--device", PC)
    packages = tomllib.loads(Path("pylock.toml").read_text())["packages"]
    assert {one["version"]: one["marker"] for one in packages if one["name"] == "torch"} == {
        "2.12.0": 'platform_machine == "x86_64"',
        "2.12.0+cpu": 'platform_machine == "aarch64"',
    }


@pytest.mark.usefixtures("down")
@pytest.mark.parametrize(
    "wanted", ["yolo", "torch==2.10.0 torchaudio", "torch==2.12.0 torchvision"]
)
def test_without_that_index_the_printed_command_takes_versions_that_match(cli, pypi, wanted):
    place = "--device", PI5, "--target", "site"
    error = cli("install", *wanted.split(), *place, "--json", status=1).json["error"]
    assert "The last version without it is 2.10.0" in error["message"]
    assert not downloads(pypi)
    cli(*shlex.split(error["ways_out"][0]["command"])[1:])
    cli("install", "torchvision", "torchaudio", *place)
    assert {name: said for name, said in installed("site").items() if "torch" in name} == {
        "torch": "2.10.0 pypi",
        "torchvision": "0.25.0 pypi",
        "torchaudio": "2.10.0 pypi",
    }
    assert not any("nvidia" in request.path for request in pypi.requests)


@pytest.mark.usefixtures("down")
def test_without_it_there_is_no_stop_where_the_requirements_lead_to_an_older_torch(chosen):
    assert chosen(["torch", "torchvision<0.26"])["torch"] == "2.10.0"


@pytest.mark.usefixtures("down")
def test_no_command_is_offered_that_a_package_or_a_constraint_rules_out(chosen, pypi):
    pypi.wheel("modern", requires=["torch>=2.12"])
    write("limits.txt", "torch>2.10")
    for wanted, said in [
        (Requirements(packages=["modern"]), "modern 1.0 requires torch>=2.12"),
        (Requirements(packages=["torch"], constraints=["limits.txt"]), "constrains it"),
    ]:
        with pytest.raises(NoFitError, match=said) as caught:
            chosen(wanted)
        assert not any(way.options for way in caught.value.ways_out)


@pytest.mark.usefixtures("down")
@pytest.mark.parametrize(
    ("board", "last"), [("pi5", "2.10.0"), ("pi4", "2.9.1"), ("arm64", "2.9.1")]
)
def test_the_version_that_is_named_is_one_that_the_cpu_can_run(chosen, make_index, board, last):
    main, tag = make_index("main"), "cp311-cp311-manylinux_2_28_aarch64"
    main.wheel("torch", "2.9.1", tag), main.wheel("torch", "2.10.0", tag)
    main.wheel("torch", "2.11.0", tag, requires=["nvidia-cublas"])
    with pytest.raises(NoFitError, match=f"The last version without it is {last}"):
        chosen("torch", f"{board}:bookworm-64", index_url=main.simple)


def test_pypis_torchvision_is_not_put_beside_the_torch_for_cpus(cli, cpu):
    place = "--device", PI5, "--target", "site"
    cli("install", "torch", *place)
    cpu.intercept = lambda request: Response(status=503)
    assert "torchvision 0.27.0 is for CUDA" in cli("install", "torchvision", *place, status=1).err


@pytest.mark.rest
@pytest.mark.usefixtures("indexes")
@pytest.mark.parametrize("installer", [["pip"], ["uv", "pip"]])
def test_pip_and_uv_get_the_same_answers(cpu, pypi, installer):
    def install(target, *wanted):
        words = *installer, "install", "--target", target, *wanted
        python = ["--python", sys.executable] if "uv" in installer else []
        done = attempt("wheelhook", *words, *python, WHEELHOOK_TORCH_BACKEND="cpu")
        return done, installed(target).get("torch")

    assert install("up", "yolo")[1] == "2.12.0+cpu cpu"
    cpu.intercept = lambda request: Response(status=503)
    shutil.rmtree("cache")
    done, torch = install("down", "yolo")
    assert done.returncode and not torch
    assert "The last version without it is 2.10.0" in " ".join(done.stderr.split())
    assert install("older", "torch", "torchvision<0.26")[1] == "2.10.0 pypi"
    assert not any("nvidia" in request.path for request in pypi.requests)


@pytest.mark.rest
@pytest.mark.usefixtures("indexes")
@pytest.mark.parametrize(("backend", "version"), [("auto", "2.12.0+cpu"), ("pypi", "2.12.0")])
def test_uvs_lock_keeps_its_torch(backend, version):
    project = 'name = "app"\nversion = "1"\nrequires-python = "==3.11.*"\n'
    write("pyproject.toml", f'[project]\n{project}dependencies = ["torch"]\n')
    for named, options in (backend, ()), ("auto", ("--refresh",)):
        run(
            "wheelhook", "uv", "lock", *options, WHEELHOOK_DEVICE=PI5, WHEELHOOK_TORCH_BACKEND=named
        )
        assert f'name = "torch"\nversion = "{version}"' in Path("uv.lock").read_text()


@pytest.mark.usefixtures("down")
def test_a_server_refuses_only_the_builds_for_cuda(make_session, cpu):
    mirror = make_session(PI5, torch_url=cpu.simple, retries=0).mirror()
    newest, _, oldest = (judged.accepted[0] for judged in mirror.listing("torch"))
    with pytest.raises(NoFitError, match="is for CUDA"):
        mirror.fetch(newest)
    assert b"Version: 2.10.0" in mirror.fetch(oldest).metadata
