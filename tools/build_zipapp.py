"""Packs the installed wheelhook into one file that any Linux Python 3.11+ runs.

Usage: build_zipapp.py OUTPUT
"""

import shutil
import sys
import tempfile

from wheelhook import Requirements, Session

#: It gets bytecode for the Pythons of these.
DEVICES = ("pi-zero:bookworm", "pi-zero:trixie")


def main(output: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        nothing = Requirements(files=["/dev/null"])
        Session(DEVICES, fetch_python=True).bundle(nothing, folder)
        shutil.copy(f"{folder}/wheelhook.pyz", output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main(*sys.argv[1:])
