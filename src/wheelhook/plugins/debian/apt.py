"""Runs this machine's apt on another release's archives: Debian's, the user's and an image's."""

from __future__ import annotations

import base64
import binascii
import functools
import hashlib
import io
import itertools
import os
import platform
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelhook.devices.image import inside
from wheelhook.devices.machine import Command, execute, why_not_linux
from wheelhook.model.errors import InputError, SourceError
from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.model.urls import host_of, is_web, split_login
from wheelhook.store.disk import replace_file
from wheelhook.store.text import read_text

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


_BEGIN, _END = (f"-----{word} PGP PUBLIC KEY BLOCK-----" for word in ("BEGIN", "END"))
# How a public key's packet starts: https://www.rfc-editor.org/rfc/rfc9580#section-4.2
_KEY_STARTS = (b"\x98", b"\x99", b"\x9a", b"\xc6")
_LINE = re.compile(r"\s*deb\s+(?:\[([^]]*)\]\s*)?(\S+)\s+(\S+)(.*)")
_WEB_ADDRESS = re.compile(r"https?://[^\s/\[\]]+(/\S*)?", re.IGNORECASE)
_DEBIAN_OR_RASPBIAN = re.compile(
    r"[^/]*//([\w.-]+\.)?(debian\.org|raspbian\.org|raspbian\.raspberrypi\.(com|org))(/.*)?"
)


class AptSource(NamedTuple):
    """One suite of one archive. `keys` may sign it; with none, Debian's may.

    `name` and `next_step` are for its errors.
    """

    url: str
    suite: str
    components: tuple[str, ...]
    keys: bytes = b""
    name: str = ""
    next_step: str = ""


class _Entry(NamedTuple):
    """An entry of an image's lists, as it is written."""

    url: str
    suite: str
    components: tuple[str, ...]
    signed_by: str
    #: Whether it has `trusted=yes`, with which apt needs no signature.
    is_trusted: bool


def added_sources(release: str, settings: Settings, reporter: Reporter) -> list[AptSource]:
    """The user's archives, then the image's."""
    sources = []
    for name, archive in settings.apt_archive.items():
        table = f"[apt-archive.{name}]"
        keys = _keys_in(archive.keyring)
        if not keys:
            raise InputError(
                f"the keyring of {table}, {archive.keyring}, can't be read or has no public key. "
                "Give the archive's .gpg or .asc file, such as `gpg --export` writes."
            )
        suite, next_step = archive.suite or release, f"Check the network, and correct {table}."
        sources.append(AptSource(archive.url, suite, archive.components, keys, table, next_step))
    if settings.image and not settings.no_image_archives:
        sources += _sources_of_image(settings.image, reporter)
    return _merged(sources)


def _merged(sources: Iterable[AptSource]) -> list[AptSource]:
    """Each suite once, with its first keys and all its components. apt refuses two sets of keys."""
    found: dict[tuple[str, str], AptSource] = {}
    for source in sources:
        first = found.setdefault((source.url, source.suite), source)
        components = tuple(dict.fromkeys(first.components + source.components))
        found[source.url, source.suite] = first._replace(components=components)
    return list(found.values())


def cache_name(release: str, architecture: str, added: Sequence[AptSource]) -> str:
    """The cache folder's name for a release with these archives. It holds no local path."""
    if not added:
        return f"{release}-{architecture}"
    facts = [(source.url, source.suite, source.components, source.keys) for source in added]
    return f"{release}-{architecture}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}"


def _inline_keys(keys: bytes) -> str:
    """Keys as the value of a Signed-By field. A path there could have no space in it."""
    return "\n ".join(["", _BEGIN, ".", *base64.encodebytes(keys).decode().split(), _END])


def _keys_in(path: Path) -> bytes:
    """The keys of a binary or armoured keyring, or nothing."""
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError:
        return b""
    return data if data.startswith(_KEY_STARTS) else _unarmoured(data.decode(errors="replace"))


def _unarmoured(text: str) -> bytes:
    keys = b""
    for block in re.findall(f"{_BEGIN}(.*?){_END}", text, re.DOTALL):
        # Headers have a colon, and the checksum starts with "=".
        lines = re.findall(r"(?m)^[ \t]*([A-Za-z0-9+/]+=*|=+)[ \t\r]*$", block)
        try:
            keys += base64.b64decode("".join(lines))
        except binascii.Error:
            return b""
    return keys


def _sources_of_image(image: Path, reporter: Reporter) -> Iterator[AptSource]:
    for path in ["/etc/apt/sources.list", *_listed(image, "/etc/apt/sources.list.d")]:
        if not (path.endswith((".list", ".sources")) and inside(image, path).is_file()):
            continue
        text = read_text(inside(image, path))
        for entry in _lines(text) if path.endswith(".list") else _stanzas(text):
            if _is_debians_own(entry):
                continue
            name, keys = f"the image's {path}", _keys_of(entry, image)
            if not _WEB_ADDRESS.fullmatch(entry.url):
                reporter.warn("apt", f"an archive in {name} is left out, as it is not on the web")
            elif not keys:
                url = split_login(entry.url)[0]
                reporter.warn("apt", f"{url}, in {name}, is left out: the image has no key for it")
            else:
                next_step = (
                    "Check the network. To do without the image's archives, "
                    "set no-image-archives = true in wheelhook.toml."
                )
                url = entry.url.rstrip("/")
                yield AptSource(url, entry.suite, entry.components, keys, name, next_step)


def _is_debians_own(entry: _Entry) -> bool:
    """Whether it is Debian's, which a root has anyway, or Raspbian's rebuild of that.

    Raspbian's packages have Debian's names and versions, so the two must not be mixed. Its mirrors
    are known by their "rpi" component.
    """
    has_their_key = re.search(r"/(debian|raspbian)-archive-", entry.signed_by)
    is_theirs = _DEBIAN_OR_RASPBIAN.fullmatch(entry.url)
    return bool(has_their_key or is_theirs or "rpi" in entry.components)


def _keys_of(entry: _Entry, image: Path) -> bytes:
    """The keys that the entry names, or else all that the image trusts, unless it needs none."""
    if _BEGIN in entry.signed_by:
        return _unarmoured(entry.signed_by)
    paths = re.findall(r"/[^\s,]+", entry.signed_by)
    if not (paths or entry.is_trusted):
        trusted = ["/etc/apt/trusted.gpg", *_listed(image, "/etc/apt/trusted.gpg.d")]
        paths = [path for path in trusted if path.endswith((".gpg", ".asc"))]
    return b"".join(_keys_in(inside(image, path)) for path in paths)


def _listed(image: Path, folder: str) -> list[str]:
    return sorted(f"{folder}/{path.name}" for path in inside(image, folder).glob("*"))


def _lines(text: str) -> Iterator[_Entry]:
    for line in text.splitlines():
        if found := _LINE.fullmatch(line.partition("#")[0]):
            options, url, suite, components = found.groups("")
            signed_by = re.findall(r"\bsigned-by=(\S+)", options.replace('"', ""))
            is_trusted = "trusted=yes" in options.lower()
            yield _Entry(
                url.strip('"'), suite, tuple(components.split()), ",".join(signed_by), is_trusted
            )


def _stanzas(text: str) -> Iterator[_Entry]:
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        pairs = re.findall(r"(?m)^([\w-]+)[ \t]*:(.*(?:\n[ \t].*)*)", stanza)
        fields = {name.lower(): value.strip() for name, value in pairs}
        types, urls, suites, components = (
            fields.get(name, "").split() for name in ("types", "uris", "suites", "components")
        )
        if "deb" in types and fields.get("enabled", "").lower() not in ("no", "false", "0", "off"):
            signed_by, is_trusted = fields.get("signed-by", ""), fields.get("trusted") == "yes"
            for url, suite in itertools.product(urls, suites):
                yield _Entry(url, suite, tuple(components), signed_by, is_trusted)


_MAIN_MIRROR = "http://deb.debian.org/debian"
# Where releases go when the mirrors drop them, and where the keys that signed them go.
_OLD_RELEASES = "http://archive.debian.org/debian"
_REMOVED_KEYS = "/usr/share/keyrings/debian-archive-removed-keys.gpg"
_NO_RELEASE = re.compile(r"(does not have|no longer has) a Release file")
# As gpgv and sqv say it.
_NO_KEY = "NO_PUBKEY|Missing key"
_WEAK_KEY = "SHA-?1 is not considered secure|untrusted digest algorithm: SHA1"
# All that is taken from the machine's own configuration: how to reach a mirror, and its clock.
_INHERITED = re.compile(
    r'(Acquire::(?:https?::\S+|Retries|ForceIPv.|Check-Date|Check-Valid-Until)) "(.+)";',
    re.IGNORECASE,
)
_ERROR_LINES = 6


class AptError(SourceError):
    """apt failed. `output` is the end of its output."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


class Apt:
    """apt for one release and architecture. It changes nothing outside `folder`.

    It reads the `added` archives, and Debian's own if it `has_debian`.
    """

    def __init__(
        self,
        folder: str,
        release: str,
        architecture: str,
        settings: Settings,
        added: Sequence[AptSource] = (),
        *,
        has_debian: bool = True,
    ) -> None:
        self.folder, self._settings = folder, settings
        self._release, self._architecture = release, architecture
        self._added, self._has_debian = added, has_debian
        self._archived_mark = Path(folder, "archived")

    @property
    def mirror(self) -> str:
        if self._settings.debian_mirror:
            return self._settings.debian_mirror
        return _OLD_RELEASES if self._archived_mark.exists() else _default_mirror()

    def update(self, options: Sequence[str] = ()) -> None:
        """Fetch the indexes. A release that has left the mirrors is sought among the old ones."""
        try:
            self.run("update", options=options)
        except AptError as error:
            has_left = (
                _NO_RELEASE.search(error.output) and not self._source_at_fault(error.output).keys
            )
            if not has_left or self._settings.debian_mirror or self.mirror == _OLD_RELEASES:
                raise
            self._archived_mark.touch()
            try:
                self.run("update", options=options)
            except BaseException:
                self._archived_mark.unlink()  # the mirror may only have been out of order
                raise

    def run(self, *arguments: str, options: Sequence[str] = (), cwd: str = "/") -> str:
        """The output of apt-get. `options` are settings, as KEY=VALUE."""
        subject = f"Debian {self._release}'s packages for {self._architecture}"
        if self._settings.offline and "--print-uris" not in arguments:
            raise SourceError(
                f"{subject} are not all in the cache, and `offline` is set. Run once without it."
            )
        if obstacle := why_no_apt():
            raise SourceError(f"{subject} can't be fetched: {obstacle}")
        self._configure()
        flags = [f"-o{option}" for option in [*self._network(), *options]]
        variables = {**os.environ, "APT_CONFIG": f"{self.folder}/apt.conf", "LC_ALL": "C"}
        output = io.BytesIO()
        status = execute(Command(["apt-get", "-qq", *flags, *arguments], cwd, variables), output)
        text = output.getvalue().decode(errors="replace")
        if status:
            raise self._error("\n".join(f"  {line}" for line in text.splitlines()[-_ERROR_LINES:]))
        return text

    def _error(self, output: str) -> AptError:
        source = self._source_at_fault(output)
        url, next_step = split_login(source.url)[0], source.next_step
        lacks_key = re.search(rf"{re.escape(url)} .*({_NO_KEY})", output)
        if source.keys and re.search(_WEAK_KEY, output):
            next_step = (
                "Its key relies on SHA-1, which this machine's apt no longer accepts. Get the "
                "archive's current keyring, and name it in an [apt-archive.NAME] with this url."
            )
        elif lacks_key and source.keys:
            next_step = f"No key in its keyring has signed it. {next_step}"
        elif lacks_key:
            next_step = (
                f"No key in {KEYRING} has signed it. "
                f"That is usually because the keyring is too old. {advice().newer_keyring}"
            )
        place = f"{source.name} for {self._architecture}, at {url}"
        return AptError(f"apt failed on {place}:\n{output}\n{next_step}", output)

    def _source_at_fault(self, output: str) -> AptSource:
        """The archive that apt's first error names most exactly, or else the first one."""
        error = "".join(re.findall(r"E: .*", output)[:1])

        def longest_mention(source: AptSource) -> int:
            url = split_login(source.url)[0]
            mentions = f"{url} {source.suite} ", f"{url}/dists/{source.suite}/", f"{url}/"
            return max(len(text) if text in error else 0 for text in mentions)

        return max(self._sources(), key=longest_mention)

    def _sources(self) -> list[AptSource]:
        if not self._has_debian:
            return list(self._added)
        next_step = (
            "Check the network. The debian-mirror setting names another mirror; "
            f"old releases are at {_OLD_RELEASES}."
        )
        name = f"Debian {self._release}"
        debian = AptSource(self.mirror, self._release, ("main",), b"", name, next_step)
        return _merged([debian, *self._added])

    def _stanza(self, source: AptSource) -> str:
        fields = {
            "Types": "deb",
            "URIs": source.url,
            "Suites": source.suite,
            "Components": " ".join(source.components),
            "Signed-By": _inline_keys(source.keys) if source.keys else KEYRING,
        }
        if source.url.partition(":")[2] == _OLD_RELEASES.partition(":")[2]:
            fields["Check-Valid-Until"] = "no"
            if not source.keys and os.path.exists(_REMOVED_KEYS):
                fields["Signed-By"] += f" {_REMOVED_KEYS}"
        return "".join(f"{name}: {value}\n" for name, value in fields.items() if value)

    def _configure(self) -> None:
        folder = self.folder
        for part in "lists/partial", "cache/archives/partial", "none":
            os.makedirs(f"{folder}/{part}", exist_ok=True)
        settings = {
            # The machine's own hooks and pins are for its own packages.
            "Dir::Etc::Parts": f"{folder}/none",
            "Dir::Etc::Main": os.devnull,
            "Dir::Etc::Preferences": os.devnull,
            "Dir::Etc::PreferencesParts": f"{folder}/none",
            "Dir::Etc::SourceList": f"{folder}/all.sources",
            "Dir::Etc::SourceParts": f"{folder}/none",
            "Dir::State": folder,
            "Dir::State::Status": f"{folder}/status",
            "Dir::Cache": f"{folder}/cache",
            "Dir::Log": f"{folder}/none",
            "APT::Architecture": self._architecture,
            "APT::Architectures": self._architecture,
            "APT::Install-Recommends": "false",
            "APT::Update::Error-Mode": "any",
            "APT::Sandbox::User": _user(),
            "Acquire::Languages": "none",
            "Debug::NoLocking": "true",  # the caller holds the folder's lock
        }
        texts = {
            "apt.conf": "".join(f'{key} "{value}";\n' for key, value in settings.items()),
            "all.sources": "\n".join(map(self._stanza, self._sources())),
            "status": "",
        }
        for name, text in texts.items():
            path = Path(folder, name)
            if not path.exists() or path.read_bytes() != text.encode():  # apt goes by their times
                replace_file(path, text.encode())

    def _network(self) -> list[str]:
        options = ["Acquire::Retries=3", *_inherited_options()]
        if proxy := self._settings.proxy:
            options += [f"Acquire::http::Proxy={proxy}", f"Acquire::https::Proxy={proxy}"]
        if self._settings.cert:
            options.append(f"Acquire::https::CaInfo={self._settings.cert}")
        return options


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "root"


def _output_of(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    ).stdout


@functools.cache
def _inherited_options() -> list[str]:
    dump = _output_of("apt-config", "dump", "Acquire")
    return [f"{key}={value}" for key, value in _INHERITED.findall(dump)]


@functools.cache
def _default_mirror() -> str:
    """The machine's own mirror if that is Debian's, else Debian's main one."""
    listed = _output_of("apt-get", "indextargets", "--format", "$(LABEL)|$(REPO_URI)")
    for label, _, address in (line.partition("|") for line in listed.splitlines()):
        # Snapshots, discs and mirror lists have only the machine's own release.
        if label == "Debian" and is_web(address) and host_of(address) != "snapshot.debian.org":
            return address.rstrip("/")
    return _MAIN_MIRROR
