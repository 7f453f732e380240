"""Stops an upgrade at each file-system step.

`nox -s crashes` sets ALL_CRASHES, and tries every one.
"""

import errno
import os
import random
import resource
import shutil
import signal
import sys
import threading

import pytest
from support import WORKSPACE, make_venv, packages_in, snapshot

from wheelhook import InstallError, Session, SourceError
from wheelhook.environment import journal
from wheelhook.testing import build_wheel

CREATING = {"open", "os.mkdir", "os.link"}
STEPS = {*CREATING, "os.rename", "os.rmdir", "os.remove", "os.chmod", "os.utime", "os.truncate"}
FINISHED, FAILED, CRASHED = 0, 10, 11
SAMPLE = 12
INSISTENT = [signal.SIGINT, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM]


def kill(event, first):
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt(event, first):
    if first:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def hang_up(event, first):
    """As when ssh drops: the signal goes to the process, and by default it kills."""
    if first:
        os.kill(os.getpid(), signal.SIGHUP)


def insist(event, first):
    """Another signal at every step from here on, the undoing's too."""
    os.kill(os.getpid(), signal.SIGINT if first else random.choice(INSISTENT))


def no_space(event, first):
    """The disk stays full, so later files can't be made either."""
    if first or event in CREATING:
        raise OSError(errno.ENOSPC, "No space left on device")


def no_bytes(event, first):
    """Files can be opened, but the kernel refuses each write."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def in_child(action, step, fault):
    """The child's exit status, and how many steps it began."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with open(reader, "rb") as pipe:
            count = len(pipe.read())
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), count
    seen, status = [0], CRASHED

    def on_event(event, arguments):
        if event in STEPS and (
            event != "open"
            or (arguments[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(arguments[0], int))
        ):
            if event == "os.mkdir" and os.path.isdir(arguments[0]) and arguments[2] == -1:
                return
            os.write(writer, b".")
            seen[0] += 1
            if seen[0] > step:
                fault(event, seen[0] == step + 1)

    try:
        random.seed(step)
        for number in signal.SIGHUP, *INSISTENT:
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(on_event)
        action()
        status = FINISHED
    except (InstallError, SourceError, KeyboardInterrupt):
        status = FAILED
    finally:
        os._exit(status)


class Upgrade:
    """Three packages change, one arrives and one goes. A file and a folder swap kinds."""

    def __init__(self, link_mode, is_cold):
        self.link_mode, self.is_cold = link_mode, is_cold
        for version, shape in ("1.0", {"a/x": "", "a/y/z": ""}), ("2.0", {"a/x/z": "", "a/y": ""}):
            build_wheel("a", version, scripts=["tool"], files=shape).save("links")
            build_wheel(
                "b",
                version,
                files={"space/b.py": version, f"b-{version}.data/data/share/b": version},
            ).save("links")
            build_wheel(
                "c", version, files={"space/c.py": version, f"c/v{version}/deep/m.py": ""}
            ).save("links")
        build_wheel("going").save("links")
        build_wheel("coming").save("links")
        with open("new.txt", "w") as pins:
            pins.write("a==2.0\nb==2.0\nc==2.0\ncoming==1.0\n")
        self.session().install(["a==1.0", "b==1.0", "c==1.0", "going"], bytecode=False)
        shutil.copytree("site", "before")
        self.old = snapshot("site")
        self.run()
        self.new = snapshot("site")

    def session(self, **options):
        sources = {
            "no_index": True,
            "find_links": ["links"],
            "cache_dir": "cache",
            "link_mode": self.link_mode,
        }
        return Session("pi4:bookworm-32", target="site", read_config=False, **sources, **options)

    def run(self):
        self.session().sync("new.txt", bytecode=False)

    def reset(self):
        shutil.rmtree("site")
        if self.is_cold:
            shutil.rmtree("cache")
        shutil.copytree("before", "site")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("fault", [kill, interrupt, hang_up, insist, no_space, no_bytes])
@pytest.mark.matrix(step=11)
@pytest.mark.parametrize(
    ("link_mode", "is_cold"),
    [("hardlink", False), ("copy", False), ("hardlink", True)],
)
def test_an_upgrade_stopped_at_any_step_leaves_the_old_or_the_new(
    fault, link_mode, is_cold, outside
):
    upgrade = Upgrade(link_mode, is_cold)
    chance = random.Random(f"{fault.__name__} {link_mode} {is_cold}")
    upgrade.reset()
    _, total = in_child(upgrade.run, sys.maxsize, fault)
    if outside.get("ALL_CRASHES"):
        steps = range(total)
    else:
        steps = [0, *chance.sample(range(total), SAMPLE), total - 1]
    endings = set()
    for step in steps:
        upgrade.reset()
        status, _ = in_child(upgrade.run, step, fault)
        assert status in (FINISHED, FAILED) or status < 0, f"a traceback at step {step}"
        was_left = os.path.exists(f"site/{WORKSPACE}")
        if fault is not kill:  # it has rolled back by itself, though clearing up may be left
            assert not os.path.exists(f"site/{WORKSPACE}/journal")
        if was_left and fault is kill:  # and the recovery is killed too
            in_child(upgrade.session().check, chance.randrange(40), kill)
            was_left = os.path.exists(f"site/{WORKSPACE}")
        events = []
        assert upgrade.session(on_event=events.append).check() == ()
        after = snapshot("site")
        assert after in (upgrade.old, upgrade.new), f"step {step}"
        assert after == upgrade.new or status != FINISHED
        assert any("interrupted" in event.message for event in events) == was_left
        endings.add(after == upgrade.new)
        upgrade.run()
        assert snapshot("site") == upgrade.new, f"the cache was left unsound at step {step}"
    assert endings == {False, True}
    cache = "cold" if is_cold else "warm"
    print(f"{fault.__name__}, {link_mode}, {cache} cache: {len(steps)} of {total} steps")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("fault", [kill, interrupt, hang_up, insist, no_space, no_bytes])
@pytest.mark.matrix(step=11)
@pytest.mark.parametrize("verb", ["sync", "rollback"])
def test_a_venv_and_its_history_agree_wherever_a_change_or_a_rollback_stops(fault, verb, outside):
    Upgrade("hardlink", False)
    python = make_venv("venv")

    def session():
        sources = {"no_index": True, "find_links": ["links"], "cache_dir": "cache"}
        return Session(python=python, read_config=False, **sources)

    def sync():
        session().sync("new.txt", bytecode=False)

    def rollback():
        session().rollback()

    def reset():
        shutil.rmtree("venv")
        shutil.copytree("start", "venv", symlinks=True)

    empty = packages_in("venv")
    session().install(["a==1.0", "b==1.0", "c==1.0", "going"], bytecode=False)
    old = packages_in("venv")
    sync()
    new = packages_in("venv")
    if verb == "sync":
        rollback()
    shutil.copytree("venv", "start", symlinks=True)
    action = sync if verb == "sync" else rollback
    _, total = in_child(action, sys.maxsize, fault)
    sample = [0, *random.Random(fault.__name__).sample(range(total), SAMPLE // 2), total - 1]
    steps = range(total) if outside.get("ALL_CRASHES") else sample
    endings = set()
    for step in steps:
        reset()
        status, _ = in_child(action, step, fault)
        assert status in (FINISHED, FAILED) or status < 0, f"a traceback at step {step}"
        assert session().check() == ()
        after = packages_in("venv")
        assert after in (old, new), f"step {step}"
        endings.add(after == new)
        earlier = [old, empty] if after == new else [empty]
        # A disk that filled after the swap costs the history, but never leaves a gap in it.
        if fault is no_space and verb == "sync" and after == new and not session().history():
            continue
        for state in earlier:
            rollback()
            assert packages_in("venv") == state, f"step {step}"
    assert endings == {False, True}
    print(f"{fault.__name__}, {verb} in a venv: {len(steps)} of {total} steps")


def test_each_phase_is_on_the_disk_before_the_next_begins(monkeypatch):
    upgrade = Upgrade("hardlink", False)
    log = []
    rename = os.rename

    def logged_rename(source, destination):
        if "/old/" in destination:
            log.append("out")
        elif "/new/" in source:
            log.append("in")
        else:
            log.append(os.path.basename(destination))
        rename(source, destination)

    upgrade.reset()
    monkeypatch.setattr(os, "rename", logged_rename)
    monkeypatch.setattr(journal, "flush_file_system", lambda folder: log.append("sync"))
    monkeypatch.setattr(journal, "flush", lambda paths: log.append("sync"))
    upgrade.run()
    phases = [step for place, step in enumerate(log) if log[place - 1 : place] != [step]]
    assert phases == ["sync", "journal", "sync", "out", "sync", "in", "sync", "done", "sync"]
