"""Locks an environment, and recovers from a change that was interrupted there."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from wheelhook.disk.durable import disk_errors
from wheelhook.disk.locks import folder_lock
from wheelhook.disk.ownership import hand_over, let_all_read, other_owner
from wheelhook.disk.signals import uninterrupted
from wheelhook.environment.journal import WORKSPACE, clear_links
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InstallError
from wheelhook.model.events import Reporter


def workspace_of(environment: Environment) -> str:
    """The folder where a change to the environment is staged."""
    return f"{os.path.realpath(environment.purelib)}/{WORKSPACE}"


@contextlib.contextmanager
def locked(environment: Environment, reporter: Reporter) -> Iterator[None]:
    """Hold the environment's lock, having first recovered from any interrupted change.

    Locking makes the site folder. If the block fails, folders made only for that are removed.
    What root has made in another user's environment ends up as that user's.
    """
    if environment.root:
        from wheelhook.environment.images import require_inside

        require_inside(environment, environment.root)
    owner = other_owner(environment.data)
    site, workspace = os.path.realpath(environment.purelib), workspace_of(environment)
    made = [path for path in (Path(site), *Path(site).parents) if not os.path.exists(path)]

    def announce_wait() -> None:
        message = f"Waiting for another wheelhook to finish with {site}"
        reporter.step(message, is_slow=True, phase="wait")

    with folder_lock(site, on_wait=announce_wait):
        try:
            clear_links(site)  # of a run that was killed as it planned
            if os.path.isdir(workspace):
                from wheelhook.environment.recovery import recover

                with uninterrupted():
                    outcome = recover(workspace)
                reporter.warn(
                    "recovery", f"an interrupted change to {site} was found and has been {outcome}"
                )
            for path in made if environment.root else ():
                let_all_read(path)
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                for path in made:
                    os.rmdir(path)
            raise
        finally:
            # Any other environment may be a whole home folder, so only its new part is touched.
            venv = [environment.data] if (environment.data / "pyvenv.cfg").exists() else []
            for top in *made[-1:], *venv:
                if owner and top.exists():
                    hand_over(top.resolve(), owner)


def recover_if_interrupted(environment: Environment, reporter: Reporter) -> None:
    """For commands that don't change the environment themselves."""
    if os.path.isdir(workspace_of(environment)):
        try:
            with disk_errors(), locked(environment, reporter):
                pass  # taking the lock recovers
        except InstallError as error:
            reporter.warn("recovery", f"an interrupted change can't be undone: {error}")
