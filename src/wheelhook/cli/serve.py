"""`wheelhook serve`."""

import contextlib
import signal
from typing import Any

import click

from wheelhook.cli import options
from wheelhook.cli.log import LossyLog
from wheelhook.formats.flags import with_flags
from wheelhook.model.text import printable

DEFAULT_PORT = 8314
_STOP = {signal.SIGINT, signal.SIGTERM}


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. There is no login.",
)
@click.option(
    "--port",
    default=DEFAULT_PORT,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="0 takes a free one.",
)
@options.settings_of("serve")
def serve(host: str, port: int, **given: Any) -> None:
    """Serve wheelhook's choices as a package index, with a path per device and one cache.

    \b
    Example:
      wheelhook serve --host 0.0.0.0
      pip install -i http://SERVER:8314/pi-zero:bookworm/simple/ --trusted-host SERVER numpy
    """
    from wheelhook.gateway.server import Server, allow_more_files, fleet_gateway, listen

    with options.session(given) as (session, output):
        session.recover()
        allow_more_files()
        output.share_terminal()

        def log(line: str) -> None:
            if not session.settings.quiet or line.startswith(("error", "warning")):
                click.echo(printable(with_flags(line)), err=True)

        app = fleet_gateway(session, log)
        listener = listen(host, port)
        url_host = f"[{host}]" if ":" in host else host
        root = f"http://{url_host}:{listener.getsockname()[1]}"
        # Before any thread starts, so that only this one receives them.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)
        with contextlib.redirect_stderr(LossyLog()), Server(lambda: app, listener):
            lines = [
                f"Serving {root}/simple/ for {session.device}",
                f"and {root}/DEVICE/simple/ for any named device",
            ]
            with contextlib.suppress(OSError):  # it goes to the same log
                output.result({"format": 1, "url": root}, lines)
            signal.sigwait(_STOP)
            log("Stopped")
