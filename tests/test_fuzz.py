"""Mutates sound input for every parser that we wrote. Only our own errors may come out.

`nox -s fuzz` sets FUZZ_SECONDS; otherwise each parser gets a quick, fixed sample.
"""

import contextlib
import io
import itertools
import json
import random
import shutil
import time
import zipfile
from pathlib import Path

import click
import pytest
from command_line import parse
from packaging.specifiers import SpecifierSet
from support import DATA, PI4, V7, elf, named_device, write

from wheelhook import (
    Environment,
    Metadata,
    Page,
    Requirements,
    Session,
    Source,
    WheelhookError,
    judge_document,
)
from wheelhook.api.goals import entries_for
from wheelhook.devices.boards import parse_device
from wheelhook.devices.image import device_in_image
from wheelhook.environment.journal import read_journal, settle
from wheelhook.formats.inputs import read_inputs
from wheelhook.formats.settings import configured_choices, merge
from wheelhook.gateway.app import negotiate
from wheelhook.gateway.arguments import CommandLine
from wheelhook.model.requirements import RequestedFile, requirements_of
from wheelhook.model.wheel import Shipped
from wheelhook.plugins.sources import simple
from wheelhook.store import shipping
from wheelhook.store.archive import examine, open_zip, refusing
from wheelhook.store.filesets import FileSet, hash_of_file
from wheelhook.store.text import decode
from wheelhook.testing import build_wheel
from wheelhook.toolkit import read_binary

DEVICE, HASH = named_device(PI4), "ab" * 32
PIECES = [
    *(bytes([byte]) for byte in b"\0\n\r\t \\\"'[]{}()<>=;,:#@/.-$%&*!\xff\x1b"),
    *b"null true -1 1e999 [] {} ${X} --hash -r ../ :// file: git+".split(),
    *b"\\ud800 \xef\xbb\xbf \xc2\xb2 extra and or ~= ===".split(),
    b"9" * 5000,
    b"(" * 2000,
]


def mutated(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        start = chance.randrange(len(data) + 1)
        end, other = start + chance.choice([0, 1, 1, 3, 12]), chance.randrange(len(data) + 1)
        same_length = chance.randbytes(len(data[start:end]))
        data[start:end] = chance.choice(
            [chance.choice(PIECES), b"", same_length, data[other : other + chance.randrange(40)]]
        )
    return bytes(data)


def user_file(name, **asked):
    def read(data):
        Path(name).write_bytes(data)
        inputs, lock = read_inputs(Requirements(files=[name], **asked), (), lambda url: "")
        merge(inputs.choices)
        return (
            entries_for(lock, DEVICE)
            if lock
            else [requirement.applies(DEVICE) for requirement in inputs.requirements]
        )

    return read


def install_arguments(data):
    with contextlib.suppress(click.ClickException, click.exceptions.Exit):
        words = data.decode(errors="replace").replace("\0", "").split(" ")
        return parse("install", *words)


def configuration(name):
    def read(data):
        Path(name).write_bytes(data)
        return merge(configured_choices(None))

    return read


def simple_page(data):
    try:
        digested = simple.digest_page(Page("https://index.example/simple/lib/", "", data), "lib")
    except (ValueError, RecursionError):  # `Pages` words these
        return None
    releases = simple.releases(json.loads(json.dumps(digested)), "lib", Source())
    return [list(release.files) for release in releases]


def wheel(data):
    with refusing("lib.whl"), open_zip(io.BytesIO(data)) as archive:
        return examine(archive)


def stored(built):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(built.data)) as source, zipfile.ZipFile(buffer, "w") as copy:
        for name in source.namelist():
            copy.writestr(zipfile.ZipInfo(name), source.read(name))
    return buffer.getvalue()


def packed_bytecode():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = f"wheelhook bytecode, format 1, of sha256:{HASH}".encode()
        member = zipfile.ZipInfo("purelib/__pycache__/lib.cpython-311.pyc")
        archive.writestr(member, bytes.fromhex("a70d0d0a03") + bytes(20), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def bytecode(data):
    sources = FileSet("", 0, [("purelib/lib.py", "", 0, 0)], {})
    with refusing("lib.zip"), open_zip(io.BytesIO(data)) as archive:
        return list(shipping.members(archive, SHIPPED, HASH, sources))


def in_history(name):
    def roll_back(data):
        if not Path("image").exists():
            shutil.copytree(DATA / "history-1", "image")
        Path("image/venv/.wheelhook-history/2", name).write_bytes(data)
        environment = Environment.in_image("image", "/venv", "3.11")
        return Session(DEVICE, environment=environment).rollback(dry_run=True).to_json()

    return roll_back


def journal_notes(data):
    for name, content in ("notes.json", data), ("done", b""):
        write(f"venv/lib/python3.11/site-packages/workspace/{name}", content)
    return settle("venv/lib/python3.11/site-packages/workspace")


def in_image(data):
    if not Path("image").exists():
        write("image/usr/bin/python3.11", elf("v6"))
        Path("image/usr/bin/python3").symlink_to("python3.11")
    for path in "etc/os-release", "var/lib/dpkg/status":
        write(f"image/{path}", data)
    for name in "libc.so.6", "libstdc++.so.6":
        write(f"image/usr/lib/{name}", elf("v6")[:64] + data)
    return str(device_in_image(Path("image")))


def raising_value_error(parse):
    def read(data):
        with contextlib.suppress(ValueError):
            return parse(data)

    return read


WHEEL = build_wheel(
    "lib",
    scripts=["tool"],
    requires=['a[x]>=1; python_version < "4" and extra == "b"', "c @ https://c.example/c.whl"],
)
FILE = f"lib-1.0-{V7}.whl"
SHIPPED = Shipped(FILE, "bytecode/lib.zip", HASH, "cpython-311", "a70d0d0a")
HISTORY = DATA / "history-1/venv/.wheelhook-history/2"
KEPT = {
    path: hash_of_file(f"{HISTORY}/old/{number}")
    for number, path in enumerate(read_journal(str(HISTORY), "done").take_out)
}
TARGETS = {
    "requirements": (
        user_file("r.txt"),
        f'-i https://u:p@a.example/s\n-f links\nlib[x]>=1,<2 ; os_name == "posix" \\\n'
        f' --hash=sha256:{HASH} # c\n./{FILE}[x] ; python_version ~= "3.1"\n'
        f"x @ git+https://a.example/r@v1#egg=x\n",
    ),
    "pyproject": (
        user_file("project.toml", extras=[":all:"], groups=["dev"]),
        '[project]\nname="a"\ndependencies=["b>1"]\n[project.optional-dependencies]\n'
        'x=["a[y]; os_name==\'a\'"]\ny=["c"]\n'
        '[dependency-groups]\ndev=[{include-group="t"}]\nt=["d"]\n',
    ),
    "pylock": (
        user_file("pylock.toml"),
        f'lock-version="1.0"\ncreated-by="x"\nenvironments=["os_name==\'posix\'"]\n[[packages]]\n'
        f'name="lib"\nversion="1.0"\nmarker="\'a\' not in extras"\nindex="https://a.example"\n'
        f'wheels=[{{url="https://a.example/{FILE}",size=1,hashes={{sha256="{HASH}"}}}}]\n'
        'tool.wheelhook={devices={a="b"},apt={a=["b"]},bytecode=[{format=1,wheel="b",tag="c",'
        f'path="bytecode/b.zip",sha256="{HASH}",magic="a70d0d0a"}}]}}\n[tool.wheelhook]\nformat=1\ndevices=[]\n',
    ),
    "uv.lock": (
        user_file("uv.lock", extras=["serial"], groups=["dev"]),
        (DATA / "peers/uv/uv.lock").read_bytes(),
    ),
    "poetry.lock": (
        user_file("poetry.lock", extras=["serial"], groups=["dev"]),
        (DATA / "peers/poetry/poetry.lock").read_bytes(),
    ),
    "poetry project": (
        user_file("project.toml", extras=["serial"], groups=["dev"]),
        (DATA / "peers/poetry/pyproject.toml").read_bytes(),
    ),
    "install arguments": (
        install_arguments,
        "-Ur a --no-cache-dir --index=n=b -IC c=d --reinstall",
    ),
    "wheelhook.toml": (
        configuration("wheelhook.toml"),
        'index-url="https://u:p@a.example:1/s"\nfind-links=["~/a"]\n'
        'exclude-newer="2025-01-01T00:00Z"\n'
        'cache-limit="1GB"\ntimeout=3\npython-version="3.9"\n[plugin.a]\nb=1\n',
    ),
    "uv.toml": (
        configuration("uv.toml"),
        'find-links=["a"]\n[[index]]\nname="a"\nurl="https://a.example"\n[pip]\n'
        'index-url="https://b.example"\n[sources]\nb={index="a"}\n',
    ),
    "pip.conf": (
        configuration("pip.conf"),
        "[global]\nextra-index-url=\n  https://a.example\n  file:///a\ntimeout=3\n"
        "[install]\npre=yes\nconstraint=c.txt\n",
    ),
    "device": (
        lambda data: dict(parse_device(decode(data, "x"), "x").platforms),
        json.dumps(DEVICE.to_json()),
    ),
    "piwheels": (
        lambda data: judge_document(data, DEVICE, "pyverbs", exclude_newer="2025-05-01").to_json(),
        (DATA / "piwheels/pyverbs.json").read_bytes(),
    ),
    "simple html": (
        simple_page,
        f'<!DOCTYPE html><base href="/a/"><a href="{FILE}#sha256={HASH}" '
        'data-size="1" data-yanked data-upload-time="2024-01-01" '
        'data-requires-python="&gt;3">x</a>',
    ),
    "simple json": (
        simple_page,
        json.dumps(
            {
                "meta": {"api-version": "1.1"},
                "files": [
                    {
                        "filename": FILE,
                        "url": "//u@b/" + FILE,
                        "hashes": {"sha256": HASH},
                        "size": 1,
                        "yanked": "x",
                        "upload-time": "2024-01-01T00:00:00Z",
                    }
                ],
            }
        ),
    ),
    "wheel": (wheel, stored(WHEEL)),
    "bytecode": (bytecode, packed_bytecode()),
    "request": (
        lambda data: str(RequestedFile.parse(data.decode(errors="replace")).on("lib")),
        RequestedFile(frozenset("x"), SpecifierSet("<2,>1")).to_text(),
    ),
    "history summary": (in_history("change.json"), (HISTORY / "change.json").read_bytes()),
    "history journal": (in_history("done"), (HISTORY / "done").read_bytes()),
    "history hashes": (in_history("hashes.json"), json.dumps({"format": 1, "hashes": KEPT})),
    "journal notes": (journal_notes, (HISTORY / "notes.json").read_bytes()),
    "image": (
        in_image,
        'ID=debian\nVERSION_CODENAME="bookworm"\n\nPackage: python3.11\nVersion: 3.11.2-6\n\n'
        "release version 2.36. GLIBCXX_3.4.30",
    ),
    "metadata": (
        raising_value_error(
            lambda data: requirements_of(Metadata.parse(data.decode(errors="replace")), DEVICE, "b")
        ),
        WHEEL.metadata,
    ),
    "elf": (
        raising_value_error(lambda data: read_binary(io.BytesIO(data), "_native")),
        elf("new-glibc"),
    ),
    "host arguments": (
        lambda data: CommandLine("uv", data.decode(errors="replace").split(" ")),
        "-q pip install -Ur a --index=b -ic -- d",
    ),
    "accept": (lambda data: negotiate(data.decode("latin-1")), simple.ACCEPT),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_no_mutation_gives_a_traceback(name, outside, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    parse, seed = TARGETS[name]
    seed = seed.encode() if isinstance(seed, str) else seed
    assert parse(seed), "the seed itself must be sound"
    seconds = float(outside.get("FUZZ_SECONDS", 0)) / len(TARGETS)
    chance, deadline = (
        random.Random(name + outside.get("FUZZ_SEED", "")),
        time.monotonic() + seconds,
    )
    for tried in itertools.count(1):
        data = mutated(chance, seed)
        try:
            parse(data)
        except WheelhookError:
            pass
        except Exception as error:
            error.add_note(f"input: {data[:3000]!r}")
            raise
        if tried >= 200 and time.monotonic() >= deadline:
            break
    print(f"{name}: {tried} inputs")
