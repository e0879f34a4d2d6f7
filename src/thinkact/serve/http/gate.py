"""Checks a request's address, site and key, and finds out who sent it."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import Request

from thinkact import Pending, ThinkactError, ThreadInfo, UsageError
from thinkact.engine.callers import call_hook
from thinkact.serve.errors import Refusal
from thinkact.serve.http import peers

Authenticate = Callable[[Request], str | Awaitable[str | None] | None]
MayInspect = Callable[[str], bool | Awaitable[bool]]
MayDecide = Callable[[str | None, ThreadInfo, Pending], bool | Awaitable[bool]]


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    return None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower().rstrip(".") == "localhost"


def _endpoint_of(pair: tuple[str, int | None] | None) -> peers.Endpoint | None:
    address, port = (_address(pair[0]), pair[1]) if pair else (None, None)
    return (address, port) if address and port else None


def _host_of(authority: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{authority}").hostname or ""
    return ""


def _origin_of(url: str) -> str:
    return "/".join(url.lower().split("/")[:3])


def _forbidden(message: str) -> Refusal:
    return Refusal(403, "forbidden", message)


def _listed(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


class Gate:
    """The checks of one app.

    Args:
        starts_programs: Whether the agent runs commands or MCP servers, which a model steers.
    """

    def __init__(
        self,
        api_key: str | None,
        authenticate: Authenticate | None,
        hosts: Iterable[str],
        origins: Iterable[str],
        starts_programs: bool,
    ) -> None:
        self.key = (api_key or os.environ.get("THINKACT_API_KEY", "")).strip()
        self.keyed = bool(self.key)
        self._authenticate = authenticate
        self._hosts = {_host_of(host.rpartition("://")[2]) for host in _listed(hosts)}
        self.origins = {_origin_of(origin) for origin in _listed(origins)}
        self.locked = bool(self.key or authenticate)
        self._checks_peers = not self.locked and peers.can_tell()
        self._holders = peers.SocketHolders() if self._checks_peers and starts_programs else None
        self._listening: set[peers.Endpoint] = set()
        if not all("://" in origin for origin in self.origins):
            raise UsageError('Each allowed origin is one site, such as "https://app.example.com".')

    def check_address(self, request: Request) -> None:
        """Refuse other machines if the server has no key or users, and unknown `Host` names."""
        peer = request.client.host if request.client else ""
        if not self.locked and _address(peer) and not is_loopback(peer):
            raise _forbidden(
                "This server answers only its own machine. To open it, set THINKACT_API_KEY."
            )
        # With a key any name will do: a page that rebinds its name to this address has no key.
        if self.key and not self._hosts:
            return
        host = _host_of(request.headers.get("host", ""))
        own = (request.scope.get("server") or ("",))[0]
        named = host in self._hosts or "*" in self._hosts
        if not (named or host == own or is_loopback(host) or (self.locked and _address(host))):
            raise _forbidden(
                f"This server does not go by the name {host!r:.80}. "
                "Add that to allowed_hosts (--allow-host)."
            )

    def check_site(self, request: Request) -> None:
        """Refuse a browser's request from another site. Other clients name no site, and pass."""
        headers = request.headers
        site = headers.get("sec-fetch-site")
        origin = _origin_of(headers.get("origin") or headers.get("referer") or "")
        if self._has_key(request):  # no other site has it, and desktop apps call as one
            return
        if site == "same-origin" or ("origin" in headers and origin in self.origins):
            return
        foreign = origin and origin.partition("://")[2] != headers.get("host", "").lower()
        if foreign or site not in (None, "none"):
            raise _forbidden(
                "Requests from another site are refused. "
                "To allow one, add it to allowed_origins (--allow-origin)."
            )

    async def _check_peer(self, request: Request) -> None:
        """Refuse the local programs that could not open the journal themselves."""
        if not (server := _endpoint_of(request.scope.get("server"))):
            return  # a Unix socket, which has a file's permissions
        # The header replaces the connection's address, so it could name someone else's.
        client = None if "x-forwarded-for" in request.headers else _endpoint_of(request.client)
        found = peers.socket_at(client, server) if client else None
        if found and found.listens:
            found = None
        if server not in self._listening:
            if not (found or peers.listens_at(server)):
                return
            self._listening.add(server)
        if not (client and found and found.account in (0, os.geteuid())):
            raise Refusal(
                403,
                "key_needed",
                "With no key, this server answers only the account that runs it, and no proxy. "
                "To open it, set THINKACT_API_KEY.",
            )
        if self._holders and not (
            await asyncio.to_thread(self._holders.is_outside, found.inode)
            and peers.socket_at(client, server) == found
        ):
            raise Refusal(
                403,
                "key_needed",
                "This may come from one of the agent's own commands, which must not use its "
                "server. If it does not, set THINKACT_API_KEY and send that.",
            )

    def _has_key(self, request: Request) -> bool:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(key.strip().encode("latin-1"), self.key.encode())
        return self.keyed and right and scheme.lower() == "bearer"

    async def user_of(self, request: Request) -> str | None:
        """Check the key, and return the signed-in user, or `None` without `authenticate`."""
        if self._checks_peers:
            await self._check_peer(request)
        if self.keyed and not self._has_key(request):
            message = "The key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise Refusal(401, "unauthorized", message)
        if not self._authenticate:
            return None
        try:
            user = await call_hook(self._authenticate, request)
        except ThinkactError as error:  # its text would otherwise go to the caller
            raise RuntimeError("`authenticate` failed") from error
        if user is None or user is False or user == "":
            raise Refusal(401, "signed_out", "You are not signed in.")
        # `True`, or an object's default text, would put everyone in one account or none.
        if isinstance(user, bool) or not isinstance(user, str | int):
            raise TypeError(f"`authenticate` must return a user's id, not a {type(user).__name__}")
        return str(user)


def check_not_a_link(request: Request) -> None:
    """Refuse a GET that came from a link or a redirect, which browsers follow unasked."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        followed = headers.get("sec-fetch-dest", "empty") != "empty"
    else:  # browsers leave those headers out over plain HTTP, except on loopback
        followed = "Gecko" in headers.get("user-agent", "") and not (
            "origin" in headers or headers.get("authorization", "").lower().startswith("bearer ")
        )
    if followed or request.method == "HEAD":
        raise _forbidden(
            "A link cannot start a run. Use the web page, fetch, EventSource, or a client "
            "such as curl."
        )
