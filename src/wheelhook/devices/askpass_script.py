"""Asks ssh's question on the terminal, one board at a time, and lets wheelhook know the answer.

The arguments are a FIFO, which gets the question and the answer as JSON, and the question.
"""

import contextlib
import fcntl
import getpass
import json
import os
import sys


def main(fifo: str, question: str) -> None:
    with open("/dev/tty", "r+b", buffering=0) as terminal:
        fcntl.flock(terminal, fcntl.LOCK_EX)
        terminal.write(b"\r\x1b[K")
        if os.environ.get("SSH_ASKPASS_PROMPT") == "none":  # such as "touch your security key"
            terminal.write(os.fsencode(f"{question}\n"))
            return
        if "yes/no" in question or "'yes', 'no'" in question:
            terminal.write(os.fsencode(question))
            answer = os.fsdecode(terminal.readline()).strip()
        else:
            answer = getpass.getpass(question)
    record = json.dumps([question, answer]) + "\n"
    os.write(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), record.encode())
    sys.stdout.write(f"{answer}\n")


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt, EOFError):
        main(*sys.argv[1:])
        sys.exit()
    sys.exit(1)
