"""The linker's process. It makes folders and hard links, and at the end says how many links.

It runs alone, under `python -I -S`, in the folder to fill. Any error ends it with no answer.
"""

import marshal
import os
import sys

made = 0
while sys.stdin.buffer.peek():  # type: ignore[union-attr]
    folders, sources, targets = marshal.load(sys.stdin.buffer)
    for folder in folders:
        os.mkdir(folder)
    for source, target in zip(sources, targets, strict=True):
        os.link(source, target, follow_symlinks=False)
        made += 1
os.write(1, b"%d" % made)
os._exit(0)
