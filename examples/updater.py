"""An updater for a fleet: plans a change, and applies it once someone has approved it.

python updater.py plan /opt/app plan.json 'app==2.0'
python updater.py apply /opt/app plan.json /opt/app/bin/app --self-test

The words after the plan are the requirements, or the health check. SIGTERM and Ctrl-C cancel it.
"""

import argparse
import json
import signal
import subprocess
import sys
from pathlib import Path

from wheelhook import CancelledError, Event, NoFitError, Session, WheelhookError, read_plan

HEALTH_CHECK_SECONDS = 60
UNHEALTHY = 10


class Screen:
    """Prints a line whenever a package enters a phase, or gets further in it."""

    def __init__(self) -> None:
        self._shown: dict[str, str] = {}

    def show(self, event: Event) -> None:
        if event.kind == "warning":
            print(f"warning: {event.message}", file=sys.stderr)
        if event.phase == "plan":
            print(f"{event.total} to change", flush=True)
        if not event.package:
            return
        state = event.phase
        if event.total:
            state += f" {10 * event.done // event.total * 10}%"
        elif event.seconds:
            state += f" {event.seconds} s"
        if self._shown.get(event.package) != state:
            self._shown[event.package] = state
            print(f"{event.package}: {state}", flush=True)


def plan(session: Session, path: Path, requirements: list[str]) -> int:
    """Fetch, build and check everything, and save what would change."""
    proposal = session.install(requirements, dry_run=True)
    path.write_text(json.dumps(proposal.to_json(), indent=2))
    for package in proposal.packages:
        print(f"would install {package.name} {package.version}")
    return 0


def apply(session: Session, path: Path, health_check: list[str]) -> int:
    """Install exactly what was saved, and undo that if the application is unwell."""
    proposal = read_plan(path)
    if proposal.apt:
        print("first run: sudo apt install", *proposal.apt)
        return 1
    done = session.install(proposal)
    if is_healthy(health_check):
        print("updated")
        return 0
    if done.packages or done.removed:
        session.rollback()
    print("the health check failed, so the update was undone")
    return UNHEALTHY


def is_healthy(command: list[str]) -> bool:
    try:
        return subprocess.run(command, timeout=HEALTH_CHECK_SECONDS).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def report(error: NoFitError) -> None:
    for blocker in error.blockers:
        print(f"blocked by {blocker.name}, for {', '.join(blocker.required_by) or 'you'}")
    for rejection in error.rejections:
        print(f"{rejection.name} {rejection.version} fails the rule {rejection.rule}")
    if error.apt:
        print("a build needs: sudo apt install", *error.apt)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=["plan", "apply"])
    parser.add_argument("venv", type=Path)
    parser.add_argument("plan", type=Path)
    parser.add_argument("words", nargs=argparse.PARSER)
    given = parser.parse_args()
    try:
        with Session(python=given.venv, build=[":all:"], on_event=Screen().show) as session:
            for number in signal.SIGINT, signal.SIGTERM:
                signal.signal(number, lambda *_: session.cancel())
            if given.verb == "plan":
                return plan(session, given.plan, given.words)
            return apply(session, given.plan, given.words)
    except CancelledError as error:
        print("cancelled; nothing has changed")
        return error.exit_status
    except WheelhookError as error:
        print(f"error: {error}", file=sys.stderr)
        if isinstance(error, NoFitError):
            report(error)
        return error.exit_status


if __name__ == "__main__":
    sys.exit(main())
