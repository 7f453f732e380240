"""Prints raw facts about the interpreter that runs it, as JSON.

Its source is handed to any Python from 3.7 on, so it uses the standard library alone.
"""

from __future__ import annotations

import json
import os
import re
import site
import sys
import sysconfig


def read(path: str, size: int = -1) -> bytes:
    try:
        with open(path, "rb") as stream:
            return stream.read(size)
    except OSError:
        return b""


def glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    except (ValueError, OSError):
        return ""


def musl(loader: str) -> str:
    import subprocess

    try:
        banner = subprocess.run([loader], capture_output=True, check=False).stderr
    except OSError:
        return ""
    found = re.search(rb"Version (\d+\.\d+)", banner)
    return found.group(1).decode() if found else ""


def glibcxx(libc_folder: str) -> str:
    """The newest GLIBCXX symbol version in the libstdc++ that would be loaded, or nothing."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    folders += [libc_folder, re.sub(r"/(lib[^/]*(/[^/]+)?)$", r"/usr/\1", libc_folder)]
    for folder in filter(None, folders):
        patches = re.findall(rb"GLIBCXX_3\.4\.(\d+)", read(folder + "/libstdc++.so.6"))
        if patches:
            return f"3.4.{max(map(int, patches))}"
    return ""


def own_binary() -> str:
    """The running program. sys.executable may be a shell wrapper; /proc/self/exe never is."""
    try:
        # Asked by this very name, or qemu would answer with its own path.
        return os.readlink("/proc/self/exe")
    except OSError:
        return os.path.realpath(sys.executable)


def facts() -> dict[str, object]:
    from importlib.util import MAGIC_NUMBER

    binary = own_binary()
    mapped = re.search(
        rb"(/.*/(libc\.so\.6|libc-2[.\d]+so|ld-musl-\S+))$", read("/proc/self/maps"), re.MULTILINE
    )
    libc_path = os.fsdecode(mapped.group(1)) if mapped else ""
    os_release = read("/etc/os-release") or read("/usr/lib/os-release")
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return {
        "platform": sys.platform,
        "python": list(sys.version_info[:3]),
        "implementation": sys.implementation.name,
        "soabi": sysconfig.get_config_var("SOABI") or "",
        "cache_tag": sys.implementation.cache_tag,
        "magic": MAGIC_NUMBER.hex(),
        "executable": sys.executable,
        "binary": binary,
        "elf_header": read(binary, 64).hex(),
        "uname": os.uname().machine,
        "kernel": os.uname().release,
        "page_size": os.sysconf("SC_PAGE_SIZE"),
        "cpuinfo": read("/proc/cpuinfo", 8192).decode(errors="replace"),
        "model": read("/proc/device-tree/model").decode(errors="replace"),
        "nvidia": any(map(os.path.exists, ["/proc/driver/nvidia", "/etc/nv_tegra_release"])),
        "os_release": os_release.decode(errors="replace"),
        "libc_path": libc_path,
        "glibc": glibc(),
        "musl": musl(libc_path) if "ld-musl" in libc_path else "",
        "glibcxx": glibcxx(os.path.dirname(libc_path)),
        "is_venv": sys.prefix != sys.base_prefix or hasattr(sys, "real_prefix"),
        "paths": sysconfig.get_paths(),
        "prefix_paths": sysconfig.get_paths(vars=dict.fromkeys(["base", "platbase"], "/")),
        "user_paths": sysconfig.get_paths("posix_user") if site.ENABLE_USER_SITE else {},
        "site": user_site + site.getsitepackages(),
    }


if __name__ == "__main__":
    sys.stdout.write(json.dumps(facts()) + "\n")
