"""`Session.cancel`, and an exception in `on_event`."""

import contextlib
import fcntl
import itertools
import os
import random
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from support import installed, packages_in, site_of
from werkzeug import Response

from wheelhook import CancelledError, hookimpl

OLD = {"app": "1.0 pypi", "lib0": "1.0 pypi"}
NEW = {"app": "2.0 pypi", "slow": "1.0 built", **{f"lib{n}": "2.0 pypi" for n in range(4)}}
FOR_EVER = "import subprocess; subprocess.run(['sleep', '1000'])"


@pytest.fixture
def venv_session(make_session, python):
    return lambda **options: make_session(None, python=python, target=None, **options)


@pytest.fixture
def left_behind(tmp_path):
    """Gives the threads and processes that have started since the test did, and are still there."""
    before = set(threading.enumerate())

    def look():
        new = [thread.name for thread in set(threading.enumerate()) - before]
        found = [name for name in new if "process_request" not in name]
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                # Builds work in the cache, and all else is this process's own child.
                if (process / "cwd").readlink().is_relative_to(tmp_path / "cache"):
                    found.append((process / "cmdline").read_text())
        for children in Path("/proc/self/task").glob("*/children"):
            with contextlib.suppress(OSError):
                found += children.read_text().split()
        return [name for name in found if "(attempt)" not in name]  # a connection, on its way

    return look


@pytest.mark.rest
def test_a_cancelled_upgrade_leaves_the_old_or_the_new_and_nothing_running(
    venv_session, pypi, python, left_behind, tmp_path
):
    modules = {f"m{n}.py": "def f(x):\n    return x\n" * 300 for n in range(30)}
    libraries = [f"lib{n}" for n in range(4)]
    for name in libraries:
        pypi.wheel(name, "2.0", files={f"{name}/{path}": text for path, text in modules.items()})
    pypi.wheel("lib0")
    pypi.wheel("app", requires=["lib0==1.0"])
    pypi.wheel("app", "2.0", requires=["slow", *(f"{name}==2.0" for name in libraries)])
    pypi.sdist("slow")
    venv = python.parent.parent
    venv_session().install("app==1.0")
    old = packages_in(venv)

    def upgrade(moment, delay):
        """Cancel from another thread, a little after an event. Gives how many there were."""
        events = itertools.count()
        timer = threading.Timer(delay, lambda: session.cancel())

        def on_event(event):
            if event.phase and next(events) == moment:
                timer.start()

        cache = tmp_path / "cache" / f"{moment}-{delay}"
        with venv_session(build=["slow"], on_event=on_event, cache_dir=cache) as session:
            try:
                session.install("app==2.0")
            finally:
                if timer.ident:
                    timer.join()
        return next(events)

    total = upgrade(None, 0)
    venv_session().rollback()
    chance, outcomes = random.Random(25), set()
    for moment in [0, *chance.sample(range(1, total - 1), 14), total - 1]:
        try:
            upgrade(moment, chance.choice([0, 0.002, 0.02]) if moment < total - 1 else 0.5)
        except CancelledError:
            assert left_behind() == []
            outcomes.add("old")
        else:
            assert installed(venv) == NEW and venv_session().check() == ()
            venv_session().rollback()
            outcomes.add("new")
        assert packages_in(venv) == old and installed(venv) == OLD
    assert outcomes == {"old", "new"}


def cancelled_while(session, is_waiting, requirement="lib"):
    """Cancel once the install waits for something that would outlast the test's time limit."""

    def cancel():
        while not is_waiting():
            time.sleep(0.01)
        time.sleep(0.1)
        session.cancel()

    thread = threading.Thread(target=cancel, daemon=True)
    thread.start()
    with pytest.raises(CancelledError):
        session.install(requirement)
    thread.join()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("stall", ["page", "headers", "body", "retry"])
def test_a_stalled_server_is_not_waited_for(make_session, pypi, site, left_behind, stall):
    pypi.wheel("lib")
    is_stalled, is_over = threading.Event(), threading.Event()

    def body():
        yield b"PK"
        is_stalled.set()
        is_over.wait()

    def intercept(request):
        if stall != "page" and not request.path.endswith(".whl"):
            return None
        if stall == "body":
            return Response(body())
        is_stalled.set()
        if stall != "retry":
            is_over.wait()
        return Response(status=503, headers={"Retry-After": "60"})

    pypi.intercept = intercept
    try:
        cancelled_while(make_session(timeout=1000), is_stalled.is_set)
        assert left_behind() == [] and installed(site) == {}
    finally:
        is_over.set()


@pytest.mark.timeout(60)
def test_a_connection_that_is_never_made_is_not_waited_for(make_session):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/simple"
        kept = []
        session = make_session(index_url=url, no_piwheels=True, timeout=1000)
        cancelled_while(session, lambda: kept.append(mute.accept()[0]) or True)
        kept[0].close()


@pytest.mark.timeout(60)
def test_builds_end_with_all_their_processes(venv_session, pypi, left_behind):
    for name in "one", "two":
        pypi.sdist(name, before=FOR_EVER)
    session = venv_session(build=[":all:"])
    cancelled_while(session, lambda: "sleep\x001000\x00" in left_behind(), ["one", "two"])
    assert left_behind() == []


@pytest.mark.timeout(60)
def test_another_installer_is_not_waited_for(venv_session, python):
    events = []
    folder = os.open(site_of(python), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # as a wheelhook of any release takes its turn
        session = venv_session(on_event=events.append)
        cancelled_while(session, lambda: "wait" in [event.phase for event in events])
    finally:
        os.close(folder)


def test_a_signal_handler_may_cancel_and_the_session_stays_cancelled(make_session, pypi, site):
    pypi.wheel("lib")

    def on_event(event):
        if event.phase == "install":
            signal.raise_signal(signal.SIGUSR1)

    session = make_session(on_event=on_event)
    before = signal.signal(signal.SIGUSR1, lambda *_: session.cancel())
    try:
        for _ in range(2):
            with pytest.raises(CancelledError) as caught:
                session.install("lib")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (caught.value.kind, installed(site)) == ("cancelled", {})
    assert make_session().install("lib").packages


class WrapsEveryFetch:
    @hookimpl(wrapper=True)
    def wheelhook_fetch(self):
        return (yield)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("kind", [KeyError, OSError, SystemExit])
@pytest.mark.parametrize("moment", ["GET", "download", "build", "install"])
def test_the_callers_own_exception_comes_back_as_it_is(
    venv_session, pypi, python, left_behind, moment, kind
):
    pypi.wheel("lib")
    if moment == "build":
        pypi.sdist("lib", "2.0", before=FOR_EVER)
    errors = [mine := kind("mine")]

    def on_event(event):
        is_due = event.phase == moment and (event.seconds or event.done)
        if errors and (is_due or event.message.startswith(f"{moment} ")):
            raise errors.pop()

    session = venv_session(on_event=on_event, build=["lib"], plugins=[WrapsEveryFetch()])
    with pytest.raises(kind) as caught:
        session.install("lib")
    assert caught.value is mine
    assert left_behind() == [] and installed(python.parent.parent) == {}
    assert session.install("lib==1.0").packages


def test_events_say_which_package_is_how_far_in_which_phase(venv_session, pypi):
    wheel = pypi.wheel("app", requires=["lib"], files={"app/more.py": ""})
    pypi.sdist("lib")
    events = []
    venv_session(on_event=events.append, build=["lib"], try_imports=True).install("app")
    last = {(event.package, event.phase): (event.done, event.total) for event in events}
    phases = [phase for package, phase in last if package == "app"]
    assert phases == ["resolve", "download", "inspect", "try", "compile", "install", "done"]
    assert last["app", "download"] == (len(wheel.data), len(wheel.data))
    assert last["app", "compile"] == (2, 2) and ("lib", "build") in last
    done, total = last["app", "install"]
    assert done == total > 2
