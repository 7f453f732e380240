"""Takes URLs apart: credentials, origins, local paths and whose index one is."""

import os
import re
from urllib.parse import quote, unquote, urlsplit

PYPI = "https://pypi.org/simple"
PIWHEELS = "https://www.piwheels.org"

Login = tuple[str, str]

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
USERINFO = re.compile(r"://(?!git@)[^/\s]*@")
#: A parameter that is named like a credential, and its value, unless that is a variable.
QUERY_TOKEN = re.compile(
    r"([?&](?ai:[\w-]{0,40}(?:token|secret|password|signature|credential|(?:api|access)[_-]?key)"
    r"|(?:aws)?accesskeyid|key|sig|auth|authorization|jwt|pass|passwd|pwd)=)"
    r"""(?!\$\{[A-Z0-9_]+\})([^&#\s'"]+)"""
)


def without_variables(text: str) -> str:
    """Someone else's text, in which no address can name one of the user's variables."""
    return re.sub(r"\$[\t\r\n]*\{(?=[A-Z0-9_\t\r\n]+\})", "$%7B", text)  # URLs lose line breaks


def split_login(url: str) -> tuple[str, Login | None]:
    """The URL without its credentials, and those."""
    if "@" not in url:
        return url, None
    parts = urlsplit(url)
    userinfo, at, host = parts.netloc.rpartition("@")
    if not at:
        return url, None
    user, _, password = userinfo.partition(":")
    return parts._replace(netloc=host).geturl(), (unquote(user), unquote(password))


def origin(url: str) -> str:
    """Scheme, host and port: the only place that a URL's credentials may go."""
    parts = urlsplit(url)
    default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower().removesuffix(default_port)}"


def host_of(url: str) -> str:
    return origin(url).partition("://")[2]


def is_web(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def is_local(url: str) -> bool:
    return url[:5].lower() == "file:"


def file_url(path: str | os.PathLike[str]) -> str:
    return "file://" + quote(os.fsencode(os.path.abspath(path)))


def local_path(url: str) -> str:
    return unquote(urlsplit(url).path, errors="surrogateescape")


def last_segment(url: str) -> str:
    return unquote(url.partition("#")[0].partition("?")[0].rpartition("/")[2])


def index_above(url: str, project: str) -> str | None:
    """The index that has a file, if it keeps files under their project's page, as many do."""
    root, is_under_page, _ = url.partition(f"/simple/{project}/")
    return f"{root}/simple" if is_under_page else None


def is_pypi(url: str) -> bool:
    return host_of(url) in ("pypi.org", "pypi.python.org")


def is_piwheels(url: str, root: str | None = None) -> bool:
    """Whether the address is under piwheels.org, or under another instance at `root`."""
    if f".{urlsplit(url).hostname}".endswith(".piwheels.org"):
        return True
    return bool(root) and f"{url}/".startswith(f"{root}/")


def index_name(url: str) -> str:
    """What to call the index or folder at this address, in messages and locks."""
    if is_local(url):
        return local_path(url)
    return "PyPI" if is_pypi(url) else host_of(url)


def with_login(url: str, user: str, password: str) -> str:
    """The URL with these credentials, unless it has its own."""
    if "@" in url or not (user or password):
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
