"""Gets the Python packages that will really run onto a Raspberry Pi or any ARM board.

`__init__.pyi` lists the public names. Each is imported on first use, so that a command pays only
for what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
