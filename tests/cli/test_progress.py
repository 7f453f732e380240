"""The line of progress on a terminal."""

import threading

from wheelhook.cli.progress import Progress
from wheelhook.model.events import Event


def test_builds_and_apt_do_not_take_turns_on_the_line(monkeypatch, capsys):
    monkeypatch.setattr("wheelhook.cli.progress._width", lambda: 80)
    monkeypatch.setattr("wheelhook.cli.progress._QUIET_SECONDS", 600)
    progress = Progress(threading.RLock())
    for package in "cffi", "pyyaml", "cffi", "", "cffi", "":
        progress.show(Event("step", package or "apt", package=package, seconds=1))
    progress.end()
    assert capsys.readouterr().err.replace("\x1b[K", "").split() == ["cffi", "cffi", "apt", "apt"]
