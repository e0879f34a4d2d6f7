"""Downloading one page, within the address rule and a size."""

from __future__ import annotations

import socket
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from thinkact.core.errors import ToolError
from thinkact.toolsets.web.addresses import AddressRule

MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; thinkact)",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5",
}


@dataclass(frozen=True, slots=True)
class Page:
    url: str
    media_type: str
    charset: str | None
    body: bytes


async def fetch(address: str, rule: AddressRule, max_bytes: int) -> Page:
    cookies = aiohttp.CookieJar()  # some sites set one and redirect to themselves
    url = URL()
    try:
        for _ in range(MAX_REDIRECTS + 1):
            url = url.join(URL(address))
            if url.scheme not in ("http", "https") or not url.host:
                raise ValueError
            page = await _get(url, rule, cookies, max_bytes)
            if isinstance(page, Page):
                return page
            address = page
    except (aiohttp.ClientError, OSError) as error:
        raise ToolError(f"The page could not be fetched: {error}") from None
    except ValueError:
        raise ToolError(f"{address[:200]} is not a valid http or https address.") from None
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")


async def _get(url: URL, rule: AddressRule, cookies: aiohttp.CookieJar, limit: int) -> Page | str:
    """The page, or where it has moved to."""
    refused, permitted = [], []

    # Asked just before each connection, so no later answer from DNS can change the address.
    def open_socket(info: Any) -> socket.socket:
        family, kind, protocol, _, (address, port, *_) = info
        if not rule.permits(url.host or "", address, port):
            refused.append(address)
            raise PermissionError
        permitted.append(address)
        return socket.socket(family, kind, protocol)

    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(socket_factory=open_socket),
                cookie_jar=cookies,
                headers=_HEADERS,
                timeout=aiohttp.ClientTimeout(),
                max_field_size=65536,  # a content security policy is often over the default
            ) as session,
            session.get(url, allow_redirects=False) as response,
        ):
            if response.status in _REDIRECTS and "Location" in response.headers:
                return response.headers["Location"]
            if response.status >= 400:
                raise ToolError(f"The site answered HTTP {response.status} {response.reason}.")
            body = await _read(response, limit)
            media_type = response.content_type if "Content-Type" in response.headers else ""
            return Page(str(url), media_type, response.charset, body)
    except aiohttp.ClientConnectorError:
        if refused and not permitted:
            raise ToolError(
                f"{url.host} is a private or local address, which the user has not allowed."
            ) from None
        raise


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """The size is counted after decompression, which aiohttp does a bounded piece at a time."""
    body = bytearray()
    async for chunk in response.content.iter_chunked(1 << 16):
        body += chunk
        if len(body) > limit:
            raise ToolError(f"The page is larger than the limit of {limit:,} bytes.")
    return bytes(body)
