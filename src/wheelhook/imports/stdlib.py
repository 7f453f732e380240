"""The standard library of each Python on Linux, from that of the one that runs us."""

import functools
import sys

# From each release's "What's New": https://docs.python.org/3/whatsnew/
_ADDED = {
    9: "graphlib zoneinfo",
    11: "tomllib",
    14: "annotationlib compression",
    15: "profiling",
}
_REMOVED = {
    8: "macpath",
    9: "_dummy_thread dummy_threading",
    10: "formatter parser symbol",
    11: "binhex",
    12: "asynchat asyncore distutils imp smtpd",
    13: """
        aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap nis nntplib ossaudiodev pipes
        sndhdr spwd sunau telnetlib uu xdrlib
    """,
    15: "sre_compile sre_constants sre_parse",
}
_OTHER_SYSTEMS = "_overlapped _scproxy _winapi _wmi msilib msvcrt nt winreg winsound"
#: The parts that distributions often put in packages of their own.
SPLIT_OFF = frozenset({"distutils", "ensurepip", "idlelib", "lib2to3", "tkinter", "turtle"})


@functools.cache
def standard_library(minor: int) -> frozenset[str]:
    """The top-level modules of Python 3.`minor`."""
    names = {*sys.stdlib_module_names, "__main__", "test"} - set(_OTHER_SYSTEMS.split())
    for since, added in _ADDED.items():
        names = names.union(added.split()) if minor >= since else names.difference(added.split())
    for since, gone in _REMOVED.items():
        names = names.union(gone.split()) if minor < since else names.difference(gone.split())
    return frozenset(names)
