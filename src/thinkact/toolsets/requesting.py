"""The HTTP requests of `Web`, `Search` and `OpenAPI`. Each is sent once, on a new connection."""

from __future__ import annotations

import asyncio
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from aiohttp.abc import AbstractCookieJar
from yarl import URL

from thinkact.core.decoding import decode
from thinkact.core.errors import UsageError
from thinkact.core.wording import clip
from thinkact.models.endpoint import find_proxy
from thinkact.models.tls import tls_context
from thinkact.toolsets.support import fits_a_header

MAX_REDIRECTS = 10
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True, slots=True, repr=False)
class HttpReply:
    url: URL
    status: int
    headers: Mapping[str, str]
    media_type: str
    """Empty if the server named none."""
    charset: str | None
    name: str
    """Its name as a file, from the server or else from the URL. It may be empty."""
    body: bytes
    whole: bool
    """Whether the body was within the limit. If not, `body` is its start."""

    @property
    def location(self) -> str | None:
        """Where it redirects to, if it does."""
        return self.headers.get("Location") if self.status in _REDIRECTS else None

    @property
    def text(self) -> str:
        return decode(self.body).text


class NoReply(Exception):
    """The request failed. `sent` says whether the server may have received it."""

    def __init__(self, reason: str, sent: bool) -> None:
        super().__init__(reason)
        self.sent = sent


async def send(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: Any = None,
    *,
    max_bytes: int,
    timeout: float,
    cookies: AbstractCookieJar | None = None,
    open_socket: Callable[[Any], socket.socket] | None = None,
) -> HttpReply:
    """Send one request and follow no redirect. `max_bytes` counts decompressed bytes.

    The environment's proxy is used, unless `open_socket` is there to check each address.
    """
    connected = False

    async def note_connection(*_: object) -> None:
        nonlocal connected
        connected = True

    # aiohttp would send a PUT or a DELETE again after a lost connection, unless the error is ours.
    async def once(
        request: aiohttp.ClientRequest, proceed: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        try:
            return await proceed(request)
        except aiohttp.ClientError as error:
            raise NoReply(_reason(error), connected) from None

    trace = aiohttp.TraceConfig()
    trace.on_connection_create_end.append(note_connection)
    proxy = None if open_socket else find_proxy(urlsplit(str(url)))
    try:
        async with (
            asyncio.timeout(timeout),
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(socket_factory=open_socket, ssl=tls_context()),
                cookie_jar=cookies,
                headers={"User-Agent": "Mozilla/5.0 (compatible; thinkact)"},
                middlewares=[once],
                trace_configs=[trace],
                timeout=aiohttp.ClientTimeout(),
                max_field_size=65536,  # a content security policy is often over the default
            ) as session,
            session.request(
                method, url, headers=headers, data=body, proxy=proxy, allow_redirects=False
            ) as response,
        ):
            return await _read(response, max_bytes)
    except TimeoutError:
        raise NoReply(f"it took more than {timeout:g} seconds", connected) from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise NoReply(_reason(error), connected) from None


async def send_to_service(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: Any = None,
    *,
    max_bytes: int,
    timeout: float,
) -> HttpReply:
    """As `send`, for a request with credentials. It follows redirects within its own origin.

    For a method other than GET or HEAD it follows only those that ask for the same request again.
    """
    for _ in range(MAX_REDIRECTS + 1):
        reply = await send(method, url, headers, body, max_bytes=max_bytes, timeout=timeout)
        if reply.location is None or not (method in ("GET", "HEAD") or reply.status in (307, 308)):
            break
        try:
            moved = url.join(URL(reply.location))
        except ValueError:
            break
        if not same_origin(moved, url) or moved.user or moved.password:
            break
        url = moved
    return reply


def same_origin(first: URL, second: URL) -> bool:
    return (first.scheme, first.host, first.port) == (second.scheme, second.host, second.port)


def checked_url(what: str, given: object) -> URL:
    """An address that the user has given for a service."""
    try:
        url = URL(str(given).strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError(f"{what} must be a whole address, such as https://api.example.com/v1.")
    if url.user or url.password:
        raise UsageError(f"{what} must not hold a password. Send that in `headers`.")
    return url.with_fragment(None)


def checked_headers(given: Mapping[str, str] | None) -> dict[str, str]:
    """The user's headers, with their names in lower case."""
    for name, value in (given or {}).items():
        if not (HEADER_NAME.fullmatch(str(name)) and fits_a_header(value)):
            raise UsageError(f"The header {name!r} must be one line of ASCII text.")
    return {name.lower(): value for name, value in (given or {}).items()}


async def _read(response: aiohttp.ClientResponse, limit: int) -> HttpReply:
    body = bytearray()
    while len(body) <= limit and (chunk := await response.content.read(1 << 16)):
        body += chunk
    name = response.content_disposition.filename if response.content_disposition else None
    return HttpReply(
        response.url,
        response.status,
        response.headers,
        response.content_type if "Content-Type" in response.headers else "",
        response.charset,
        clip(re.split(r"[/\\]", name or response.url.name)[-1], 200),
        bytes(body),
        len(body) <= limit,
    )


def _reason(error: Exception) -> str:
    """The error's words, without the URL that some of them quote: its query may hold a key."""
    words = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return words or type(error).__name__
