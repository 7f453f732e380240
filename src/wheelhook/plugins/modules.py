"""What provides the modules that Python has dropped, and Raspberry Pi's own, with evidence."""

from wheelhook.toolkit import SYSTEMS, Device, ModuleProvider, hookimpl

# By the first Python that lacks it, each module's successor.
_DROPPED = {
    (3, 0): {
        # No Python has these. setuptools 82.0.0 is the first without pkg_resources:
        # https://pypi.org/project/setuptools/82.0.0/#files
        "pkg_resources": "setuptools<82",
        "setuptools": "setuptools",
    },
    (3, 12): {
        # https://docs.python.org/3/whatsnew/3.12.html
        "distutils": "setuptools",
        # https://github.com/encukou/zombie-imp
        "imp": "zombie-imp",
        # https://github.com/youknowone/python-deadlib (the last requires the other two)
        "asyncore": "standard-asyncore",
        "asynchat": "standard-asynchat",
        "smtpd": "standard-smtpd",
    },
    (3, 13): {
        # https://docs.python.org/3/library/cgi.html and cgitb.html
        "cgi": "legacy-cgi",
        "cgitb": "legacy-cgi",
        # The rest are named in https://docs.python.org/3/whatsnew/3.13.html
        "aifc": "standard-aifc",
        "audioop": "audioop-lts",
        "chunk": "standard-chunk",
        "imghdr": "standard-imghdr",
        "mailcap": "standard-mailcap",
        "nntplib": "standard-nntplib",
        "pipes": "standard-pipes",
        "sndhdr": "standard-sndhdr",
        "sunau": "standard-sunau",
        "telnetlib": "standard-telnetlib",
        "uu": "standard-uu",
        "xdrlib": "standard-xdrlib",
    },
}
# Raspberry Pi OS's packages. Its own archive has those that Debian lacks.
_PI_PACKAGES = {
    # https://github.com/raspberrypi/picamera2, and its issue 277. It tries kms before pykms.
    "picamera2": "python3-picamera2",
    "libcamera": "python3-libcamera",
    "kms": "python3-kms++",
    "pykms": "python3-kms++",
    # https://archive.raspberrypi.org/debian/pool/main/r/rtimulib/
    "RTIMU": "python3-rtimulib",
    # https://packages.debian.org/trixie/python3-libgpiod, python3-spidev and python3-smbus
    "gpiod": "python3-libgpiod",
    "spidev": "python3-spidev",
    "smbus": "python3-smbus",
}
# The images have these, and python3-rpi.gpio would remove the second:
# https://github.com/RPi-Distro/pi-gen/blob/master/stage2/01-sys-tweaks/00-packages
_PI_PACKAGES_SINCE_BOOKWORM = {"lgpio": "python3-lgpio", "RPi": "python3-rpi-lgpio"}


@hookimpl
def wheelhook_module(name: str, device: Device) -> ModuleProvider | None:
    for first_without, successors in _DROPPED.items():
        if name in successors and device.python.release >= first_without:
            return ModuleProvider(requirement=successors[name])
    if not device.board:
        return None
    name = "RPi" if name == "RPi.GPIO" else name
    requirement, package = project_with_wheel(name, device), _pi_package(name, device)
    if not (requirement or package):
        return None
    return ModuleProvider(requirement=requirement, debian_package=package)


def project_with_wheel(module: str, device: Device) -> str:
    """The project of a Pi's module, if PyPI has its wheel for the device. No build is forced."""
    if module == "smbus2":  # https://pypi.org/project/smbus2/
        return module
    if device.machine != "aarch64" or device.libc_version < SYSTEMS["bookworm"].glibc:
        return ""
    projects = {"gpiod": "gpiod"}  # https://pypi.org/project/gpiod/#files
    if device.python.release < (3, 13):
        # https://pypi.org/project/lgpio/#files, and https://pypi.org/project/rpi-lgpio/, which
        # requires it. Unlike RPi.GPIO, that drives every Pi.
        projects |= {"lgpio": "lgpio", "RPi": "rpi-lgpio"}
    elif device.python_minor == "3.13":
        projects["lgpio"] = "adafruit-lgpio"  # as https://pypi.org/project/Adafruit-Blinka/9.2.0/
    return projects.get(module, "")


def _pi_package(name: str, device: Device) -> str:
    """A module's package, if the device runs Raspberry Pi OS and its Python can use that."""
    release = SYSTEMS.get(device.os)
    if not release or device.python.release[:2] != release.python.release[:2]:
        return ""
    if release.glibc >= SYSTEMS["bookworm"].glibc and name in _PI_PACKAGES_SINCE_BOOKWORM:
        return _PI_PACKAGES_SINCE_BOOKWORM[name]
    return _PI_PACKAGES.get(name, "") if release.glibc >= SYSTEMS["bullseye"].glibc else ""
