"""What a command in a root needs in order to use this machine's network."""

from __future__ import annotations

import os

from wheelhook.model.settings import Settings

_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def network_files(settings: Settings) -> dict[str, str]:
    """This machine's files for looking up names and trusting servers, by their paths in a root."""
    import ssl

    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    bundle = settings.cert or ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH
    files = {path: path for path in ("/etc/resolv.conf", "/etc/hosts")}
    files[_BUNDLE] = os.path.abspath(bundle)
    return {inside: path for inside, path in files.items() if os.path.isfile(path)}


def network_variables(settings: Settings) -> dict[str, str]:
    """The variables that name the proxy and the CA bundle."""
    variables = {
        name: value for name, value in os.environ.items() if name.lower() in _PROXY_VARIABLES
    }
    if settings.proxy:
        names = "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"
        variables |= dict.fromkeys(names, settings.proxy)
    return variables | dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE)
