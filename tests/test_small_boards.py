"""Few threads, little memory, no home, a full TMPDIR and odd input."""

import os
import resource
import subprocess
import threading
from pathlib import Path

import pytest
from support import BIN, attempt, installed, write

import wheelhook
from wheelhook import InstallError, hookimpl
from wheelhook.testing import build_wheel


def limited(*arguments, limit, size):
    return subprocess.run(
        ["wheelhook", *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(limit, (size, size)),
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("allowed", [0, 1, 3])
def test_an_install_makes_do_with_the_threads_that_start(cli, pypi, site, monkeypatch, allowed):
    names = [f"lib{number}" for number in range(6)]
    pypi.wheel("app", requires=names)
    for name in names:
        pypi.wheel(name)
    start, left = threading.Thread.start, iter(range(allowed))

    def start_or_fail(thread):
        is_ours = thread._target.__module__.startswith("wheelhook.")
        if is_ours and next(left, None) is None:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_fail)
    cli("install", "app", "--target", site)
    assert len(installed(site)) == len(list(site.rglob("*.pyc"))) == 7


def test_no_plugin_is_blamed_when_memory_runs_out(make_session, pypi):
    class Unlucky:
        @hookimpl
        def wheelhook_inspect(self):
            raise MemoryError

    pypi.wheel("lib")
    with pytest.raises(InstallError, match=r"^memory ran out"):
        make_session(plugins=[Unlucky()]).install("lib")


@pytest.mark.parametrize(
    "line",
    ["a:\n", "Requires-Dist: a\n", " \n", "Requires-Dist: a" + ">1," * 20_000 + ">1\n"],
    ids=["fields", "requirements", "folded", "long"],
)
def test_a_vast_metadata_is_refused_within_300_megabytes(indexes, pypi, site, line):
    pypi.wheel("lib", headers=[line * (15_000_000 // len(line))])
    done = limited("install", "lib", "--target", site, limit=resource.RLIMIT_DATA, size=300 * 10**6)
    assert done.returncode == 4
    assert "than the limit" in done.stderr


def test_a_vast_description_is_no_obstacle(indexes, pypi, site):
    pypi.wheel("lib", headers=["", "word\n" * 3_000_000])
    done = limited("install", "lib", "--target", site, limit=resource.RLIMIT_DATA, size=300 * 10**6)
    assert done.returncode == 0, done.stderr


def test_a_user_with_no_home_gets_no_folder_named_tilde(cli, pypi, site, monkeypatch):
    def unknown(uid):
        raise KeyError(uid)

    pypi.wheel("lib")
    monkeypatch.delenv("HOME")
    monkeypatch.delenv("WHEELHOOK_CACHE_DIR")
    monkeypatch.setattr("pwd.getpwuid", unknown)
    cli("install", "lib", "--target", site)
    assert "no home folder" in cli("install", "lib", "--cache-dir", "~/cache", status=2).err
    assert "no home folder" in cli("enable", "--user", status=2).err
    assert os.listdir() == ["site"]
    assert not os.path.exists("/nonexistent")


def test_a_deep_failure_is_told_briefly(cli):
    for number in range(60):
        build_wheel(f"lib{number}", requires=[f"lib{number + 1}"]).save("links")
    said = cli("install", "lib0", "--no-index", "-f", "links", "--dry-run", status=1).err
    assert "a chain of 54 more" in said
    assert len(said) < 600


@pytest.mark.parametrize(
    "comment",
    ["# video encoding: h264", "# encoding: h264", "# coding: hex", "# its encoding: utf-16"],
)
def test_a_comment_about_another_encoding_is_only_a_comment(cli, pypi, site, comment):
    pypi.wheel("lib")
    cli("install", "-r", write("r.txt", f"{comment}\nlib\n"), "--target", site)
    assert installed(site) == {"lib": "1.0 pypi"}


@pytest.fixture
def with_small_tmp(indexes, pypi, python, tmp_path):
    """Runs wheelhook with a TMPDIR that has so many bytes free, on a disk of its own."""
    pypi.wheel("lib", files={"data": os.urandom(100_000)})
    Path("small").mkdir()
    if attempt("unshare", "-rm", "mount", "-t", "tmpfs", "none", "small").returncode:
        pytest.skip("it takes a user namespace to make a small disk")

    def call(command, free):
        fill = f"mount -t tmpfs -o size=16k none small && head -c {16384 - free} /dev/zero >small/x"
        shell = ["unshare", "-rm", "sh", "-c", f"{fill} && exec wheelhook {command}"]
        return attempt(*shell, TMPDIR=tmp_path / "small", VIRTUAL_ENV=python.parent.parent)

    return call


@pytest.mark.parametrize("command", ["install lib --no-cache", "uv pip install -r a.txt -r b.txt"])
def test_a_temporary_folder_that_fills_up_is_named(with_small_tmp, pypi, tmp_path, command):
    for name in "a.txt", "b.txt":  # the wrapper copies a file that names an index
        write(name, f"--index-url {pypi.simple}\nlib\n")
    done = with_small_tmp(command, free=4096)
    assert done.returncode == 5, done.stderr
    assert f"temporary folder, {tmp_path / 'small'}, or set TMPDIR" in done.stderr
    assert "cache clean" not in done.stderr
    assert installed("venv") == {}


@pytest.mark.parametrize("command", ["install lib --no-cache", "uv pip install lib"])
def test_a_temporary_folder_that_is_full_already_is_passed_over(with_small_tmp, command):
    done = with_small_tmp(command, free=0)
    assert done.returncode == 0, done.stderr
    assert installed("venv") == {"lib": "1.0 pypi"}


@pytest.mark.matrix(step=7)
@pytest.mark.parametrize("command", ["install", "pip --python venv install", "uv pip install"])
@pytest.mark.parametrize("var_tmp_too", [False, True])
def test_a_tmp_in_memory_gets_no_large_file(indexes, pypi, python, tmp_path, command, var_tmp_too):
    pypi.wheel("lib", files={"data": os.urandom(500_000)})
    steps = ["mkdir -p small home", "mount -t tmpfs -o size=64k none small"]
    for needed in tmp_path, BIN.parent, Path(wheelhook.__file__).parent:
        if needed.is_relative_to("/tmp"):
            kept = "small" / needed.relative_to("/tmp")
            steps += [f"mkdir -p {kept}", f"mount --bind {needed} {kept}"]
    steps += ["mount --rbind small /tmp", "cd $PWD", '[ "$(stat -fc %T /var/tmp)" != tmpfs ]']
    if var_tmp_too:
        steps += ["mount --bind /var/tmp home", "mount -t tmpfs -o size=64k none /var/tmp"]
    script = f"{' && '.join(steps)} || exit 77; exec wheelhook {command} lib --no-cache-dir"
    done = attempt(
        "unshare", "-rm", "sh", "-c", script, TMPDIR="/tmp", VIRTUAL_ENV=tmp_path / "venv"
    )
    if done.returncode == 77 or done.stderr.startswith("unshare:"):
        pytest.skip("it takes a user namespace, and a /var/tmp on a disk")
    assert done.returncode == 0, done.stderr
    assert installed("venv") == {"lib": "1.0 pypi"}
