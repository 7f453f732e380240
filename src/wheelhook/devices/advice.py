"""What this machine lacks for fetching Debian's packages, and how its own system provides it."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from typing import NamedTuple

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_TOOLS = ("apt-get", "apt-config", "dpkg-deb", "tar")
_CONTAINER = "Run wheelhook in a Debian container or virtual machine"


class Advice(NamedTuple):
    """How to get apt with Debian's keyring, a newer keyring, and a registered qemu."""

    apt: str
    newer_keyring: str
    qemu: str


# Fedora's and Arch's names are those that mkosi installs for the same purpose:
# https://github.com/systemd/mkosi/tree/main/mkosi/resources/mkosi-tools
_BY_FAMILY = {
    "debian": Advice(
        "Run: sudo apt install debian-archive-keyring",
        # An Ubuntu release keeps the keyring that it came out with.
        "Download the .deb from https://packages.debian.org/stable/debian-archive-keyring, "
        "and run: sudo dpkg -i debian-archive-keyring_*.deb",
        "Run: sudo apt install qemu-user-static binfmt-support",
    ),
    "fedora": Advice(
        "Run: sudo dnf install apt dpkg debian-keyring tar",
        "Run wheelhook in a Debian container, or try: sudo dnf upgrade debian-keyring",
        "Run: sudo dnf install qemu-user-static",
    ),
    "arch": Advice(
        "Run: sudo pacman -S apt dpkg debian-archive-keyring",
        "Run: sudo pacman -Syu debian-archive-keyring",
        "Run: sudo pacman -S qemu-user-static qemu-user-static-binfmt",
    ),
}
_ELSEWHERE = Advice(_CONTAINER, _CONTAINER, "Install a static qemu, and register it with binfmt")


def advice() -> Advice:
    """The advice that holds on this machine."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return _ELSEWHERE
    names = [release["ID"], *release.get("ID_LIKE", "").split()]
    if "rhel" in names:  # it is like Fedora, but needs another repository for these
        return _ELSEWHERE
    if "ubuntu" in names:
        names.append("debian")
    return next((_BY_FAMILY[name] for name in names if name in _BY_FAMILY), _ELSEWHERE)


def why_not_linux() -> str | None:
    if sys.platform == "linux":
        return None
    return f"this machine doesn't run Linux. {_CONTAINER}"


def why_no_apt() -> str | None:
    """Why this machine can't fetch Debian's packages, with the cure, if it can't."""
    if obstacle := why_not_linux():
        return obstacle
    missing = [name for name in _TOOLS if not shutil.which(name)]
    if missing:
        is_debian = advice() is _BY_FAMILY["debian"]  # where apt can't be installed without apt
        cure = "Add /usr/bin to PATH" if is_debian else advice().apt
        return f"this machine lacks {' and '.join(missing)}. {cure}"
    if not os.path.exists(KEYRING):
        return f"this machine lacks Debian's keyring, {KEYRING}. {advice().apt}"
    return None
