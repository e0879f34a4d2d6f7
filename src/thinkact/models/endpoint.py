"""Where requests go and what goes with them: the URL, the key and the proxy."""

from __future__ import annotations

import io
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from thinkact.core.decoding import decode
from thinkact.core.errors import AuthenticationError, UsageError
from thinkact.core.secrets import GivenSecrets, secrets_in, secrets_in_file
from thinkact.models.providers import Api, Provider

PATHS: dict[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/messages",
    "ollama": "/api/chat",
}


@dataclass(frozen=True, slots=True)
class Endpoint:
    api: Api
    key_variable: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    proxy: str | None = field(repr=False)
    secrets: GivenSecrets = field(repr=False)

    @property
    def address(self) -> str:
        """The URL without its query, which may hold a key."""
        return self.url.partition("?")[0]

    def beside(self, path: str, *, at_root: bool = False) -> str:
        """The URL of another path of the API, or of the server, with this one's query."""
        address, mark, query = self.url.partition("?")
        base = address.removesuffix(PATHS[self.api])
        return (base.removesuffix("/v1") if at_root else base) + path + mark + query


def find_endpoint(
    provider: Provider,
    base_url: str | None,
    api_key: str | None,
    api: Api | None,
    headers: Mapping[str, str],
) -> Endpoint:
    """Combine `connect`'s options with the provider's defaults and the environment."""
    variable, key = provider.key_variable, (api_key or "").strip()
    if api_key is None:
        variable, key = find_key([variable, *provider.regions])
    if provider.url_variable and not (base_url := base_url or os.getenv(provider.url_variable)):
        raise UsageError(
            f"Set {provider.url_variable} in the environment, or give base_url (--base-url), as "
            f"in {provider.base_url}."
        )
    url = _parse(base_url or provider.regions.get(variable, provider.base_url))
    path = url.path.rstrip("/")
    if provider.url_variable and path in ("", "/openai"):
        path = urlsplit(provider.base_url).path
    path = path or ("/v1" if provider.base_url.endswith("/v1") else "")
    for pasted, ending in PATHS.items():
        if path.endswith(ending):
            path, api = path.removesuffix(ending), api or pasted
    api = api or provider.api
    if api == "ollama":
        path = path.removesuffix("/v1")
    loopback = _is_loopback(url.hostname or "")
    if provider.hosted and not (key or loopback or (base_url and headers)):
        raise AuthenticationError(
            f"No API key. Set {' or '.join([variable, *provider.regions])} in the environment or "
            "in a .env file in the current folder. In Python, connect also takes api_key=."
        )
    sent = {"content-type": "application/json", "user-agent": "thinkact"}
    if key:
        sent["authorization"] = f"Bearer {key}"
        if provider.key_header:
            sent[provider.key_header] = key
    sent.update((name.lower(), value) for name, value in headers.items())
    for name, value in sent.items():
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            what = f"The API key ({variable})" if name == "authorization" else f"Header {name!r}"
            raise UsageError(f"{what} must be one line of ASCII text. Check how it was pasted.")
    full = url._replace(path=path + PATHS[api], fragment="").geturl()
    proxy = find_proxy(url)
    secrets = GivenSecrets(secrets_in([*sent.items(), ("url", full), ("proxy", proxy)]))
    return Endpoint(api, variable, full, sent, proxy, secrets)


def find_key(variables: list[str]) -> tuple[str, str]:
    """The first variable that is set, and its value. The environment comes before `.env`."""
    for read in (lambda: os.environ, read_dotenv):
        values = read()
        for variable in variables:
            if key := (values.get(variable) or "").strip():
                return variable, key
    return variables[0], ""


def read_dotenv(folder: str | os.PathLike[str] = ".") -> Mapping[str, str | None]:
    """The values in a folder's `.env` file. Its secrets become known to `hide_secrets`."""
    from thinkact.storage.sqlite import is_live  # a key that is given needs no sqlite3

    path = Path(folder, ".env")
    try:
        data = b"" if is_live(path) else path.read_bytes()
    except OSError:  # Absent, or a virtual environment of that name.
        return {}
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(decode(data).text, newline=None))
    secrets_in_file(os.path.abspath(path), values.items())
    return values


def _parse(base_url: str) -> SplitResult:
    try:
        url = urlsplit(base_url.strip())
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            "This model needs a base_url (--base-url) that starts with http:// or https://, "
            "such as http://localhost:8000/v1."
        )
    if "@" in url.netloc:
        raise UsageError("base_url must not hold a password. Pass api_key= or headers= instead.")
    return url


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def find_proxy(url: SplitResult) -> str | None:
    """The proxy that the environment sets for this URL. Loopback never has one."""
    if _is_loopback(url.hostname or ""):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc):
        return None
    scheme = proxy.rpartition("://")[0].lower()
    if scheme not in ("", "http", "https"):
        raise UsageError(
            f"A {scheme} proxy cannot be used. Set {url.scheme.upper()}_PROXY to an http:// "
            f"proxy, or add {url.hostname} to NO_PROXY."
        )
    return proxy if scheme else f"http://{proxy}"
