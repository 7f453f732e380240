"""The line of progress on a terminal."""

import threading
from types import SimpleNamespace

from wheelhook import Event
from wheelhook.cli.output import Progress


def test_builds_and_apt_do_not_take_turns_on_the_line(monkeypatch, capsys):
    monkeypatch.setattr("wheelhook.cli.output._width", lambda: 80)
    monkeypatch.setattr("wheelhook.cli.output._QUIET_SECONDS", 600)
    monkeypatch.setattr("wheelhook.cli.output.time", SimpleNamespace(monotonic=lambda: 5.0))
    progress = Progress(threading.RLock())
    for package in "cffi", "pyyaml", "cffi", "", "cffi", "":
        progress.show(Event("step", package or "apt", package=package, seconds=1))
    progress.end()
    assert capsys.readouterr().err.replace("\x1b[K", "").split() == ["cffi", "cffi", "apt", "apt"]
