"""A company's own index, and a list of the public projects that may be used beside it.

The index's token is in COMPANY_INDEX_TOKEN. Build requirements have to be allowed too.

require-plugin = ["company-index"]

[plugin.company-index]
url = "https://packages.example.com/simple"
allow = ["requests", "setuptools"]
"""

import os
from urllib.parse import unquote

from wheelhook import Cause, DistFile, InputError, Settings, SimpleIndex, Verdict, Web, hookimpl
from wheelhook.toolkit import normalise

NAME = "company-index"


def _index_url(settings: Settings) -> str:
    url = settings.plugin.get(NAME, {}).get("url")
    if not url:
        raise InputError(f"[plugin.{NAME}] has no url. Add the index's address.")
    return str(url)


def _is_ours(file: DistFile, index: str) -> bool:
    """Whether the file is from our index. Its host may have others, such as a mirror of PyPI."""
    # Another tool's lock has a file's address, but not our name for its source.
    is_under_index = file.url.startswith(f"{index.rstrip('/')}/")
    return file.source == NAME or (is_under_index and ".." not in unquote(file.url))


@hookimpl
def wheelhook_sources(settings: Settings, web: Web) -> list[SimpleIndex]:
    """The index is exclusive: a name that it has never comes from PyPI."""
    token = os.environ.get("COMPANY_INDEX_TOKEN")
    return [SimpleIndex(_index_url(settings), web, name=NAME, login=token)]


@hookimpl
def wheelhook_judge(file: DistFile, settings: Settings) -> Verdict | None:
    """A built wheel passes, because its sdist has been judged here already."""
    allowed = map(normalise, settings.plugin.get(NAME, {}).get("allow", []))
    if _is_ours(file, _index_url(settings)) or file.is_built or file.name in allowed:
        return None
    return Verdict.reject(
        NAME,
        "not on the company's allow-list",
        hint=f"Once {file.name} is approved, add it to `allow` in [plugin.{NAME}].",
        cause=Cause.FORBIDDEN,
    )
