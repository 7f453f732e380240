"""A fleet installing at once from one `serve`, and what the wrapper adds to pip.

The argument `overhead` leaves the fleet out.
"""

import collections
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from installs import PACKAGES
from rig import (
    BIN,
    ROUNDS,
    clean_variables,
    distant_index,
    exit_status,
    fresh_venv,
    measure,
    median,
    peak_megabytes,
    stock,
    verdict,
)

from wheelhook.testing import Index

CLIENTS = 50
ASKED = ["flask", "requests", "pydantic"]


def start_client(number: int, url: str, home: Path) -> subprocess.Popen[bytes]:
    """Even numbers are pip, and odd ones uv."""
    if number % 2:
        host = [BIN / "uv", "pip", "install", "--python", BIN / "python"]
    else:
        host = [BIN / "pip", "install", "--no-compile"]
    options = ["-q", "--no-cache-dir", "-i", url, "--target", home / f"pi{number}"]
    return subprocess.Popen(
        [*host, *options, *ASKED], env=clean_variables(home), stderr=subprocess.DEVNULL
    )


def fleet(index: Index, home: Path) -> None:
    variables = clean_variables(home)
    serve = [BIN / "wheelhook", "serve", "--port", "0", "--no-index", "--piwheels-url", index.url]
    with subprocess.Popen(
        serve, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            url = re.findall(r"http\S+", server.stdout.readline())[0]
            start = time.perf_counter()
            clients = [start_client(number, url, home) for number in range(CLIENTS)]
            failed = sum(
                client.wait() != 0 or not (home / f"pi{n}/flask").is_dir()
                for n, client in enumerate(clients)
            )
            seconds, peak = time.perf_counter() - start, peak_megabytes(server.pid)
        finally:
            server.terminate()
    fetches = collections.Counter(
        request.path for request in index.requests if request.path.endswith(".whl")
    )
    most = max(fetches.values())
    is_met = not failed and most == 1 and peak < 150
    print(
        f"{CLIENTS} clients, half pip and half uv, in {seconds:.0f} s: {failed} failed; "
        f"{len(fetches)} files, each fetched at most {most} time; "
        f"server peak {peak:.0f} MB: {verdict(is_met)}"
    )


def overhead(index: Index, home: Path, asked: list[str], *, is_cold: bool = False) -> None:
    variables = clean_variables(home) | {
        "WHEELHOOK_NO_INDEX": "1",
        "WHEELHOOK_PIWHEELS_URL": index.url,
    }
    install = ["--python", home / "venv/bin/python", "install", "--no-compile", *asked]
    commands = (
        [BIN / "pip", *install, "-i", index.simple, "--trusted-host", "127.0.0.1"],
        [BIN / "wheelhook", "pip", *install],
    )
    runs = [[], []]
    for _ in range(ROUNDS + 1):
        for timings, command in zip(runs, commands, strict=True):
            fresh_venv(home / "venv")
            if is_cold:
                shutil.rmtree(home / ".cache", ignore_errors=True)
            timings.append(measure(command, variables))
    # The first round warms the caches.
    plain, wrapped = (median(timings[1:]).seconds for timings in runs)
    more = wrapped / plain - 1
    most = -0.3 if is_cold else 0.15
    outcome = verdict(more <= most if asked is PACKAGES else wrapped - plain <= 0.4)
    times = f"{plain:.2f} s, {wrapped:.2f} s wrapped, {more:.0%} more"
    print(f"{'cold' if is_cold else 'warm'} pip install of {len(asked)}: {times}: {outcome}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, distant_index() as index:
        stock(index, "typical", *PACKAGES)
        if "overhead" not in sys.argv:
            fleet(index, Path(folder))
        for asked in ["pyserial"], ASKED, PACKAGES:
            overhead(index, Path(folder), asked)
        overhead(index, Path(folder), PACKAGES, is_cold=True)


if __name__ == "__main__":
    main()
    sys.exit(exit_status())
