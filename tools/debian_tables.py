"""Rewrites the tables in plugins/debian, from Debian's indexes for ARM.

libraries.txt says which package holds which library. projects-RELEASE.txt ties a project's name
to its Debian package, through the .dist-info and .egg-info folders that packages install.
modules.txt and typelibs.txt say which package holds which Python module and GObject typelib, and
programs.txt which holds a program that Python code may run. runs.txt has the packages of programs
that a project's package depends on or recommends, plugins.txt the plugins that a library is useless
without, and functions.txt what the libraries that ctypes may open export. That one needs dpkg-deb.

Name the tables to rewrite only those: debian_tables.py modules.txt typelibs.txt
"""

import collections
import functools
import gzip
import io
import itertools
import lzma
import re
import subprocess
import sys
import tarfile
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelhook.devices.elf import exported_names
from wheelhook.plugins.debian.tables import digest

RELEASES = ("bullseye", "bookworm", "trixie")
MIRROR = "http://deb.debian.org/debian"
FOLDER = Path(__file__).parent.parent / "src/wheelhook/plugins/debian"
CREDIT = "Data: the Debian project."
LIBRARY = re.compile(
    r"(?:usr/)?lib/(?:arm-linux-gnueabihf/)?(?:(?:blas|lapack|atlas)/)?"
    r"(lib[^/\s]+\.so\.\d+(?:\.\d+)?)"
)
INFO_FOLDER = re.compile(
    r"usr/lib/python3/dist-packages/([\w.]+?)(?:-(\d[^-/]*)(?:-py[^/]*)?)?\.(?:dist|egg)-info"
)
# Nothing in Debian needs these, but wheels for a Pi do.
BOARD_LIBRARIES = re.compile(
    r"lib(gpiod|i2c|camera|lgpio|pigpio|mraa|cblas|f77blas|atlas|rtlsdr|openblas)"
)
POPULAR = 8
BUILD_TOOLS = {"swig", "pkg-config", "pkgconf", "gfortran"}
# Not those that any system with a Python has.
LIBRARY_PACKAGE = re.compile(r"zlib|lib(?!c6|gcc|stdc\+\+|python|atomic)")
MODULE = re.compile(
    r"usr/lib/python3/dist-packages/((?!__)[A-Za-z_]\w*(?:/(?!_)[A-Za-z]\w*)??)"
    r"(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.so)"
)
TYPELIB = re.compile(r"usr/lib/(?:[\w-]+-linux-\w+/)?girepository-1\.0/([^/\s]+\.typelib)")
# Any project might call a file of its own by these names, so they are evidence of nothing.
GENERIC = re.compile(
    r"acceptance|api|apps?|base|benchmarks?|bin|build|caching|cli|client|common|community|conf"
    r"|config|conftest|constants|contrib|core|data|debian|demos?|docs?|examples?|helpers?"
    r"|integration|libs?|main|models?|plugins?|python|queries|resources|samples?|sandbox|scripts?"
    r"|server|settings|setup|src|templates|tools?|utils?|version|tests?(_\w+)?|testing|\w+_tests?"
)
PROGRAM = re.compile(r"usr/bin/([a-z][a-z0-9_+-]+)")
# The sections of the encoders, players and converters, which PyPI's projects wrap.
MEDIA_SECTIONS = {"sound", "video", "graphics", "text", "electronics", "hamradio"}
MOST_PROGRAMS = 40
# Debian has packages depend on these for a corner of their work.
FALLBACKS = {"lsb-release", "pigz", "pkexec", "sudo", "xdg-utils"}
# Projects open these with ctypes, though Debian packages none of those projects.
BOUND_LIBRARIES = re.compile(
    r"lib(rtlsdr|hackrf|airspy|gpiod|i2c|portaudio|hidapi|espeak|zbar|dmtx|sndfile|ftdi|nfc|opus"
    r"|turbojpeg|modbus|fluidsynth|bluetooth|samplerate|usb-1)"
)
MOST_FUNCTIONS = 600

Stanza = dict[str, str]


def fetch(path: str) -> bytes:
    with urllib.request.urlopen(f"{MIRROR}/{path}", timeout=120) as response:
        return bytes(response.read())


class Release:
    """One release's indexes."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.packages = self._stanzas("binary-armhf/Packages.xz")
        self.sources = self._stanzas("source/Sources.xz")
        self.providers = {
            virtual: name
            for name, stanza in sorted(self.packages.items(), reverse=True)
            for (virtual, *_) in relations(stanza.get("Provides", ""))
        }

    def _stanzas(self, path: str) -> dict[str, Stanza]:
        text = lzma.decompress(fetch(f"dists/{self.name}/main/{path}")).decode()
        stanzas = (
            dict(re.findall(r"^([\w-]+): (.*)", one, re.MULTILINE)) for one in text.split("\n\n")
        )
        return {stanza["Package"]: stanza for stanza in stanzas if stanza}

    @functools.cached_property
    def contents(self) -> list[tuple[str, list[str]]]:
        """The paths under lib/, usr/lib/ and usr/bin/, each with its packages."""
        return [*self._contents("armhf"), *self._contents("all")]

    @functools.cached_property
    def contents_64(self) -> list[tuple[str, list[str]]]:
        return list(self._contents("arm64"))

    def _contents(self, architecture: str) -> Iterator[tuple[str, list[str]]]:
        data = gzip.decompress(fetch(f"dists/{self.name}/main/Contents-{architecture}.gz"))
        text = data.decode(errors="replace")
        for path, owners in re.findall(r"(?m)^((?:lib|usr/lib|usr/bin)/.*?)\s+(\S+)$", text):
            yield path, [owner.rpartition("/")[2] for owner in owners.split(",")]

    @functools.cached_property
    def any_owner(self) -> dict[str, str]:
        """A package for every library that the release has, in any folder and for either width."""
        found: dict[str, str] = {}
        paths = self.contents + self.contents_64
        for path, packages in sorted(paths, key=lambda entry: entry[0].count("/")):
            if ".so." in path:
                found.setdefault(path.rpartition("/")[2], min(packages, key=len))
        return found

    @functools.cached_property
    def packages_64(self) -> dict[str, Stanza]:
        return self._stanzas("binary-arm64/Packages.xz")

    def owners(self, pattern: re.Pattern[str]) -> dict[str, set[str]]:
        """By the name that `pattern` finds in a path, the packages that have it in either width."""
        owners = collections.defaultdict(set)
        known = self.packages.keys() | self.packages_64.keys()
        for path, packages in self.contents + self.contents_64:
            if found := pattern.fullmatch(path):
                owners[found[1]].update(known.intersection(packages))
        return owners

    @functools.cached_property
    def library_owners(self) -> dict[str, set[str]]:
        owners = collections.defaultdict(set)
        for path, packages in self.contents:
            if found := LIBRARY.fullmatch(path):
                owners[found[1]].update(packages)
        # Three packages offer it as an alternative; this one picks among them.
        owners["libopenblas.so.0"] = {"libopenblas0"}
        return owners

    def real(self, alternatives: list[str]) -> str | None:
        """The package that apt would take for a relation."""
        real = [name for name in alternatives if name in self.packages]
        real += [self.providers[name] for name in alternatives if name in self.providers]
        return next(iter(real), None)

    def depends(self, package: str, field: str = "Depends") -> list[str]:
        listed = relations(self.packages[package].get(field, ""))
        return [name for name in map(self.real, listed) if name]


def relations(field: str) -> Iterator[list[str]]:
    """The alternatives of each relation, but for those that only tests and manuals need."""
    for relation in field.split(","):
        if relation.strip() and not re.search(r"<[^>]*!no(check|doc)", relation):
            yield [re.match(r"\s*([\w.+-]+)", one)[1] for one in relation.split("|")]


def libraries(release: Release) -> dict[str, str]:
    """The package of each library that a Python package, or many others, depend on."""
    weight: collections.Counter[str] = collections.Counter()
    for package, stanza in release.packages.items():
        for name in itertools.chain(*relations(stanza.get("Depends", ""))):
            weight[name] += POPULAR if package.startswith("python3-") else 1
    best = {
        soname: max(sorted(names), key=weight.__getitem__)
        for soname, names in release.library_owners.items()
    }
    return {
        soname: name
        for soname, name in best.items()
        if (weight[name] >= POPULAR or BOARD_LIBRARIES.match(soname))
        and soname.rpartition(".")[0] not in best
        and not name.endswith("-dev")
    }


def new_siblings(release: Release, earlier: Release, listed: dict[str, str]) -> dict[str, str]:
    """The libraries that a listed one's source has gained. A build that needs one is too new."""

    def source_of(package: str) -> str:
        return release.packages.get(package, {}).get("Source", package).split()[0]

    sources = set(map(source_of, listed.values()))
    stems = {soname.partition(".so")[0] for soname in earlier.any_owner}
    has_pc_file = {
        Path(path).stem.removeprefix("lib") for path, _ in release.contents if path.endswith(".pc")
    }
    return {
        soname: min(packages)
        for soname, packages in release.library_owners.items()
        if (stem := soname.partition(".so")[0]) not in stems
        and stem.removeprefix("lib") in has_pc_file
        and soname.rpartition(".")[0] not in release.library_owners
        and source_of(min(packages)) in sources
        and soname not in listed
    }


def library_lines(releases: list[Release]) -> Iterator[str]:
    columns = list(map(libraries, releases))
    for column, (earlier, release) in zip(columns[1:], itertools.pairwise(releases), strict=True):
        column |= new_siblings(release, earlier, column)
    yield f"# soname, then its package in {', '.join(RELEASES)} (- none, = as before). {CREDIT}"
    for soname in sorted(set().union(*columns)):
        # A wheel is rejected for a "-", so that must mean absent, and not merely little used.
        names = [
            column.get(soname) or release.any_owner.get(soname, "-")
            for column, release in zip(columns, releases, strict=True)
        ]
        yield row(soname, names)


def row(key: str, names: list[str]) -> str:
    repeats = [
        "=" if name == before and name != "-" else name
        for before, name in itertools.pairwise(names)
    ]
    return " ".join([key, names[0], *repeats])


def modules(release: Release) -> dict[str, str]:
    """The package of each top-level module, and of each module in a namespace package."""
    owners = release.owners(MODULE)
    libraries = {package for package in release.packages_64 if package.startswith("python3-")}
    with_modules = set().union(*owners.values()) & release.packages.keys()
    imported = {name for package in with_modules for name in release.depends(package)}
    if release.name != "bullseye":
        # Installing it removes Raspberry Pi OS's python3-rpi-lgpio.
        libraries.discard("python3-rpi.gpio")
    found = {}
    for path, packages in owners.items():
        module = path.replace("/", ".")
        parent, _, child = module.partition(".")
        if GENERIC.fullmatch(parent.lower()) or child in ("test", "tests"):
            continue
        # A namespace has no __init__.py, or one that another package brings.
        if child and packages & owners.get(parent, set()) - {usual_package(module)}:
            continue
        candidates = {name for name in packages & libraries if not name.endswith("-dbg")}
        # An application counts only for its own name, and if other Python code builds on it.
        if package := home(module, candidates or packages & imported & {module.lower()}):
            found[module] = package
    return found


def home(module: str, packages: set[str]) -> str | None:
    """The only package that has a module, or else the one that is named after it."""
    if len(packages) == 1:
        return min(packages)
    return usual_package(module) if usual_package(module) in packages else None


def usual_package(module: str) -> str:
    return "python3-" + module.lower().replace("_", "-")


def typelibs(release: Release) -> dict[str, str]:
    return {
        typelib: min(sorted(packages), key=lambda name: (not name.startswith("gir1.2-"), len(name)))
        for typelib, packages in release.owners(TYPELIB).items()
        if packages
    }


@functools.cache
def programs(release: Release) -> dict[str, str]:
    """The package of each program that a Python package relies on, or many do for their media."""
    weight: collections.Counter[str] = collections.Counter()
    for package in release.packages:
        for name in release.depends(package) + release.depends(package, "Recommends"):
            if package.startswith("python3-"):
                weight[name] += POPULAR
            elif release.packages[name].get("Section") in MEDIA_SECTIONS:
                weight[name] += 3
            elif release.packages[name].get("Section") == "utils":
                weight[name] += 1
    in_python = set().union(*release.owners(MODULE).values())
    owners = release.owners(PROGRAM)
    sizes = collections.Counter(itertools.chain(*owners.values()))
    wanted = {
        name
        for name, stanza in release.packages.items()
        if weight[name] >= POPULAR
        and sizes[name] <= MOST_PROGRAMS
        and stanza.get("Priority") in ("optional", "extra")  # every system has the others
        and stanza.get("Section") not in ("python", "devel", "libdevel", "interpreters")
        and name not in in_python
    }
    return {
        program: max(sorted(packages & wanted), key=weight.__getitem__)
        for program, packages in owners.items()
        if packages & wanted
    }


def run_lines(releases: list[Release]) -> Iterator[str]:
    """A lone recommendation for media is needed, as pydub's ffmpeg is. A desktop never is."""
    yield f"# project, the packages of programs that it needs, and may use (- none). {CREDIT}"
    rows = {}
    for release in releases:
        with_programs = set(programs(release).values())
        for project, (package, _) in projects(release).items():
            needed, optional = release.depends(package), release.depends(package, "Recommends")
            sections = {name: release.packages[name]["Section"] for name in needed + optional}
            if len(optional) == 1 and sections[optional[0]] in MEDIA_SECTIONS:
                needed, optional = needed + optional, []
            optional += [name for name in needed if sections[name] == "x11" or name in FALLBACKS]
            needed = [name for name in needed if name not in optional]
            rows[project] = [sorted(with_programs.intersection(one)) for one in (needed, optional)]
    for project, cells in sorted(rows.items()):
        if any(cells):
            yield " ".join([project, *(",".join(cell) or "-" for cell in cells)])


def plugins(release: Release) -> dict[str, str]:
    """By a library's package, that of its basic plugins: libvlc5 plays nothing by itself."""
    libraries = set().union(*release.library_owners.values())
    return {
        library: package
        for package in release.packages
        if (found := re.fullmatch(r"(.+)-plugins?-base", package))
        for library in libraries
        if re.fullmatch(rf"lib{re.escape(found[1])}-?\d+(t64)?", library)
    }


def functions(release: Release, sonames: set[str]) -> dict[str, str]:
    """The digests of what each library exports. Not every package has a symbols file to say."""

    def read(soname: str) -> str:
        stanza = release.packages_64.get(release.any_owner.get(soname, ""))
        if not stanza:
            return "-"
        command = ["dpkg-deb", "--fsys-tarfile", "/dev/stdin"]
        deb = fetch(stanza["Filename"])
        data = subprocess.run(command, input=deb, capture_output=True, check=True).stdout
        names: set[str] = set()
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for member in archive:
                if Path(member.name).name == soname and "/" not in member.linkname:
                    names |= exported_names(archive.extractfile(member))
        digests = sorted({digest(name) for name in names if not name.startswith("_")})
        return "".join(digests) if 0 < len(digests) <= MOST_FUNCTIONS else "-"

    with ThreadPoolExecutor(8) as pool:
        return dict(zip(sonames, pool.map(read, sonames), strict=True))


def function_lines(releases: list[Release]) -> Iterator[str]:
    yield (
        f"# soname, then the digests of its functions in {', '.join(RELEASES)} "
        f"(- unknown, = as before). {CREDIT}"
    )
    sonames = set()
    for release in releases:
        pure = [
            name
            for name, stanza in release.packages.items()
            if name.startswith("python3-") and stanza["Architecture"] == "all"
        ]
        opened = {name for package in pure for name in release.depends(package)}
        sonames |= {
            soname
            for soname, package in libraries(release).items()
            if (package in opened and LIBRARY_PACKAGE.match(package))
            or BOUND_LIBRARIES.match(soname)
        }
    columns = [functions(release, sonames) for release in releases]
    for soname in sorted(sonames):
        if set(cells := [column[soname] for column in columns]) != {"-"}:
            yield row(soname, cells)


def owner_lines(
    kind: str, find: Callable[[Release], dict[str, str]], releases: list[Release]
) -> Iterator[str]:
    yield (
        f"# {kind}, then its package in {', '.join(RELEASES)} "
        f"(- none, = as before, * python3-NAME, :64 not in armhf). {CREDIT}"
    )
    columns = list(map(find, releases))
    for key in sorted(set().union(*columns)):
        names = []
        for column, release in zip(columns, releases, strict=True):
            package = column.get(key, "-")
            width = "" if package in release.packages or package == "-" else ":64"
            names.append(("*" if package == usual_package(key) else package) + width)
        yield row(key, names)


def project_lines(release: Release) -> Iterator[str]:
    yield f"# project, package, version, build packages, run packages (- none). {CREDIT}"
    has_library = set().union(*release.library_owners.values())
    for project, (package, version) in sorted(projects(release).items()):
        parts = [package, *siblings(release, package)]
        compiled = [part for part in parts if release.packages[part]["Architecture"] != "all"]
        needed = {name for part in compiled or [package] for name in release.depends(part)}
        linked = {name for name in needed & has_library if LIBRARY_PACKAGE.match(name)}
        # Only a pure package's libraries are opened by name. A compiled one's show in its headers.
        build, run = (build_packages(release, package, linked), []) if compiled else ([], linked)
        # No header shows a GObject typelib, whatever the package.
        run = {*run, *(name for name in needed if name.startswith("gir1.2-"))}
        yield " ".join(
            [project, package, version, *(",".join(sorted(one)) or "-" for one in (build, run))]
        )


def source_of(release: Release, package: str) -> str:
    return release.packages[package].get("Source", package).split()[0]


def siblings(release: Release, package: str) -> list[str]:
    """The other Python packages that its project was split into, such as python3-cffi-backend."""
    parts = [name for name in release.depends(package) if name.startswith("python3-")]
    return [name for name in parts if source_of(release, name) == source_of(release, package)]


def projects(release: Release) -> dict[str, tuple[str, str]]:
    """Each project's package and version."""
    found: dict[str, tuple[str, str]] = {}
    for path, packages in release.contents:
        if not (folder := INFO_FOLDER.match(path)):
            continue
        for package in packages:
            if package in release.packages and not package.endswith("-dbg"):
                project = canonicalize_name(folder[1])
                entry = package, upstream_version(folder[2], release.packages[package]["Version"])
                found[project] = min(entry, found.get(project, entry), key=lambda one: len(one[0]))
    return found


def upstream_version(in_folder: str | None, of_package: str) -> str:
    for text in in_folder, re.sub(r"^\d+:|[-+~].*", "", of_package):
        try:
            return str(Version(text or ""))
        except InvalidVersion:
            continue
    return "-"


def build_packages(release: Release, package: str, linked: set[str]) -> set[str]:
    """The source's tools, and the -dev packages of the libraries that this package links.

    A source's whole list is too generous: it builds other packages, and their tests and manuals.
    """
    source = release.sources.get(source_of(release, package), {})
    fields = ",".join(source.get(field, "") for field in ("Build-Depends", "Build-Depends-Arch"))
    listed = set(filter(None, map(release.real, relations(fields))))

    def leads_to_linked(name: str, depth: int) -> bool:
        depends = release.depends(name)
        if not linked.isdisjoint(depends):
            return True
        # A package such as libjpeg-dev only names others, and libglib2.0-dev has been split.
        is_dummy = all("-dev" in one for one in depends)
        parts = [
            one
            for one in depends
            if "-dev" in one and (is_dummy or source_of(release, one) == source_of(release, name))
        ]
        return depth > 0 and any(leads_to_linked(one, depth - 1) for one in parts)

    headers = {name for name in listed if name.endswith("-dev") and "python" not in name}
    return {name for name in headers if leads_to_linked(name, depth=2)} | (listed & BUILD_TOOLS)


def main() -> None:
    releases = list(map(Release, RELEASES))
    tables = {f"projects-{release.name}.txt": project_lines(release) for release in releases}
    tables["libraries.txt"] = library_lines(releases)
    tables["modules.txt"] = owner_lines("module", modules, releases)
    tables["typelibs.txt"] = owner_lines("typelib", typelibs, releases)
    tables["programs.txt"] = owner_lines("program", programs, releases)
    tables["plugins.txt"] = owner_lines("library package", plugins, releases)
    tables["runs.txt"] = run_lines(releases)
    tables["functions.txt"] = function_lines(releases)
    for filename in sys.argv[1:] or tables:
        (FOLDER / filename).write_text("".join(f"{line}\n" for line in tables[filename]))


if __name__ == "__main__":
    main()
