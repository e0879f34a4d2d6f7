"""HTTP connections on one event loop. Imported on first use, because aiohttp is slow to load.

It uses aiohttp's connector, writer and parser, and no `ClientSession`. A session builds each
request afresh, for cookies and redirects that a model never needs, at a fifth of a step's cost.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from yarl import URL

from thinkact.models.endpoint import Endpoint
from thinkact.models.faults import Fault
from thinkact.models.recording import record
from thinkact.models.tls import tls_context

_CONNECT_SECONDS = 30
_TRAILER_SECONDS = 3
_DRAIN_SECONDS = 0.2
_KEEP_ALIVE_GRACE = 5
"""A server that sends only keep-alives times out after this many times the timeout."""


class _Connector(aiohttp.TCPConnector):
    """Remembers its connections, to tell a reused one and to close them all at once."""

    def __init__(self) -> None:
        super().__init__(limit=0, resolver=aiohttp.ThreadedResolver())
        self.served: WeakSet[Any] = WeakSet()

    def transports(self) -> list[asyncio.Transport]:
        return [each.transport for each in self.served if each.is_connected()]

    def close_now(self) -> None:
        """Close without waiting, for callers that cannot await: finalizers and other threads."""
        with ExitStack() as stack, suppress(RuntimeError):  # The loop may be closed already.
            stack.push(self)  # Leaving a connector's `with` closes it at once.
            for transport in self.transports():
                transport.abort()  # TLS would wait for the server's goodbye.


class _Route(NamedTuple):
    """All of a request that is the same each time."""

    request: aiohttp.ClientRequest
    first_line: str
    timeout: aiohttp.ClientTimeout


class Pool:
    """One event loop's connections. They are closed when the loop ends."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.closed = False
        self._loop = loop
        self._connector = _Connector()
        self._routes: dict[object, _Route] = {}
        self._open: set[Response] = set()
        self._closer = self._close_with_loop()
        _run_now(anext(self._closer))

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """Close the pool when this generator is closed.

        A loop has no hook for its end, but `asyncio.run` does close its async generators.
        """
        try:
            yield
        finally:
            self.closed = True
            for response in list(self._open):
                response.close()
            self._connector.close_now()

    def close(self) -> None:
        """End every connection. Any thread may call it."""
        self.closed = True
        if self._loop.is_running() and not _is_current(self._loop):
            with suppress(RuntimeError):  # The loop has just ended, and closed us as it did.
                self._loop.call_soon_threadsafe(self.close)
        else:
            with suppress(RuntimeError):  # It is closing already, and a finalizer has cut in.
                _run_now(self._closer.aclose())

    def descriptors(self) -> list[int]:
        sockets = [each.get_extra_info("socket") for each in self._connector.transports()]
        return [socket.fileno() for socket in sockets if socket and socket.fileno() >= 0]

    async def send(
        self, endpoint: Endpoint, headers: dict[str, str], body: Sequence[bytes], timeout: float
    ) -> Response:
        """POST the body's blocks, or GET if there are none."""
        key = endpoint.url, bool(body), timeout, *headers.items()
        if (route := self._routes.get(key)) is None:
            route = self._routes[key] = self._route(endpoint, headers, bool(body), timeout)
        while not self.closed:
            reused = False
            try:
                connection = await self._connector.connect(route.request, [], route.timeout)
                if not (reused := connection.protocol in self._connector.served):
                    self._connector.served.add(connection.protocol)
                response = Response(connection, timeout, self._open)
                await response.start(route, body)
                response.copy = record(endpoint.address, body, response.status)
                return response
            except (RuntimeError, asyncio.CancelledError):
                # Closing the pool also cancels a look-up of the host.
                task = asyncio.current_task()
                if not self.closed or (task and task.cancelling()):
                    raise
            except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
                # Servers drop idle connections unannounced: llama.cpp does after every stream.
                if not (reused and isinstance(error, aiohttp.ClientConnectionError)):
                    raise _no_reply(endpoint, error) from None
        raise Fault("the connection was closed", retry=True)

    def _route(
        self, endpoint: Endpoint, headers: dict[str, str], posts: bool, timeout: float
    ) -> _Route:
        secure = endpoint.url.startswith("https") or (endpoint.proxy or "").startswith("https")
        try:
            request = aiohttp.ClientRequest(
                "POST" if posts else "GET",
                URL(endpoint.url),
                headers={**headers, **endpoint.headers},
                loop=self._loop,
                proxy=URL(endpoint.proxy) if endpoint.proxy else None,
                ssl=tls_context() if secure else True,
            )
        except ValueError as error:
            raise Fault(f"the address or the proxy is not a valid URL: {error}") from None
        # A proxy that does not tunnel is given the whole URL.
        target = request.url if request.proxy and not request.is_ssl() else request.url.raw_path_qs
        to_connect = aiohttp.ClientTimeout(connect=timeout, sock_connect=_CONNECT_SECONDS)
        return _Route(request, f"{request.method} {target} HTTP/1.1", to_connect)


def _no_reply(endpoint: Endpoint, error: Exception) -> Fault:
    route = " through the proxy" if endpoint.proxy else ""
    reason = f"no reply from {endpoint.address}{route}: {str(error) or 'timed out connecting'}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason += " (Add its authority to the system's store or SSL_CERT_FILE.)"
    return Fault(reason, retry=not isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL))


class Response:
    """One exchange on a connection. One timer watches for a stall, however many blocks arrive."""

    status: int
    headers: Mapping[str, str]

    def __init__(self, connection: Connection, timeout: float, all_open: set[Response]) -> None:
        assert connection.protocol is not None
        self.copy: bytearray | None = None
        self._connection = connection
        self._protocol = connection.protocol
        self._body: aiohttp.StreamReader | None = None
        self._timeout = timeout
        self._waiting_since: float | None = monotonic()
        self._idle = 0.0
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(timeout, self._watch)
        self._all_open = all_open
        all_open.add(self)

    async def start(self, route: _Route, body: Sequence[bytes]) -> None:
        """Send the request, and wait for the reply's status and headers."""
        try:
            self._protocol.set_response_params(read_until_eof=True)
            writer, headers = StreamWriter(self._protocol, self._loop), route.request.headers.copy()
            if body:
                headers["Content-Length"] = str(sum(map(len, body)))
            await writer.write_headers(route.first_line, headers)
            for block in body:  # With no wait for the socket, so that an early refusal is read.
                await writer.write(block, drain=False)
            writer.set_eof()
            self.status = 100
            while self.status < 200 and self.status != 101:  # Interim replies come first.
                head, content = await self._protocol.read()
                self.status, self.headers = head.code, head.headers
            self._body, self._waiting_since = content, None
        except BaseException:
            self.close()
            raise

    async def read(self, progressed: bool = True) -> bytes:
        """The next block, or b"" at the end.

        `progressed` says that the block before held more than a keep-alive.
        """
        if progressed:
            self._idle = 0.0
        elif self._idle > self._timeout * _KEEP_ALIVE_GRACE:
            raise Fault(f"timed out: only keep-alives for {self._idle:.3g} s", retry=True)
        assert self._body is not None
        since = self._waiting_since = monotonic()
        try:
            block = await self._body.readany()
            if self.copy is not None:
                self.copy += block
            return block
        # aiohttp raises RuntimeError if the connection ended while nobody was waiting on it.
        except (aiohttp.ClientError, HttpProcessingError, OSError, RuntimeError):
            raise Fault("the connection broke before the reply ended", retry=True) from None
        finally:
            self._waiting_since = None
            self._idle += monotonic() - since

    async def read_some(self, limit: int) -> bytes:
        """Read until the body ends, breaks off or reaches about `limit` bytes."""
        body = bytearray()
        with suppress(Fault):
            while len(body) < limit and (block := await self.read(progressed=False)):
                body += block
        return bytes(body)

    def expect_end(self) -> None:
        """Shorten the timeout: the reply is whole, and only a trailer is still to come."""
        if self._timeout > _TRAILER_SECONDS:
            self._timeout = _TRAILER_SECONDS
            self._timer.cancel()
            self._watch()

    @property
    def _is_read(self) -> bool:
        return self._body is not None and self._body.is_eof()

    async def drain(self) -> None:
        """Wait briefly for the body's end, without which the connection cannot be reused."""
        if not self._is_read:
            with suppress(Fault, TimeoutError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    while await self.read():
                        pass

    def close(self) -> None:
        """Free the connection. If the body is unfinished it is dropped, which stops the model."""
        self._all_open.discard(self)
        self._timer.cancel()
        if self._loop.is_closed():
            return
        if self._is_read:
            self._connection.release()
            return
        if self._body is not None:  # Wakes whoever is reading it.
            self._body.set_exception(aiohttp.ClientConnectionError())
        if transport := self._connection.transport:
            transport.abort()  # `close` would first send the rest of the request.
        self._connection.close()

    def _watch(self) -> None:
        """Fail the read if the server has been silent too long; else check again later."""
        # Time that our own consumer takes between blocks is not the server's silence.
        waited = 0.0 if self._waiting_since is None else monotonic() - self._waiting_since
        if waited < self._timeout:
            self._timer = self._loop.call_later(self._timeout - waited, self._watch)
        elif self._body is None:
            silence = Fault(f"timed out: no reply in {self._timeout:g} s", retry=True)
            self._protocol.set_exception(silence)
        else:
            stall = Fault(f"timed out: the reply stalled for {self._timeout:g} s", retry=True)
            self._body.set_exception(stall)


def _is_current(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


def _run_now(awaitable: Awaitable[None]) -> None:
    """Run, with no event loop, an awaitable that never suspends."""
    with suppress(StopIteration):
        next(awaitable.__await__())
