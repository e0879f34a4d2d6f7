"""Runs the app under uvicorn, or the agent over stdio, until the process is told to stop."""

from __future__ import annotations

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from thinkact import ThinkactError, UsageError
from thinkact.runs.runner import Runner
from thinkact.serve.access import Caller, Rules, Viewer
from thinkact.serve.conversations import Conversations

BACKLOG = 4096
MAX_HEAD = 2**16
"""Bytes of a request that may come in without completing its address and headers."""
MAX_FILES = 65536
OBJECTS_BETWEEN_COLLECTIONS = 100_000

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def listen(host: str, port: int) -> socket.socket:
    _allow_many_connections()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except socket.gaierror:
        raise UsageError(f"{host!r} is not an address. Give one such as 127.0.0.1.") from None
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise ThinkactError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another with --host or --port."
        ) from None
    # Asyncio does not set this for a socket made so, and each reply would then wait 40 ms.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def _allow_many_connections() -> None:
    """Raise the limit on open files. It is usually 1,024 or less, and a run holds two sockets."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = MAX_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_FILES)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


class _BoundedHttp(HttpToolsProtocol):
    """Uvicorn's faster parser, which by itself would keep endless headers in memory."""

    _unparsed = 0

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"A request's headers may have {MAX_HEAD:,} bytes.")

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)


class Server(uvicorn.Server):
    """Uvicorn, changed to stop the runs first.

    Uvicorn waits for open streams before it tells the app to stop, and streams wait for their runs.
    """

    def __init__(self, app: ASGIApp, runner: Runner[Any], on_stop: Callable[[], None]) -> None:
        # No access log, since `GET /chat` has the user's words in its URL.
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            http=_BoundedHttp,
            ws="none",
            backlog=BACKLOG,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)
        self.interrupted = False
        self._runner = runner
        self._on_stop = on_stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # By default the collector keeps scanning the modules and every open stream's objects,
        # which takes a tenth of a busy server's time.
        gc.freeze()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        await super().startup(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.interrupted = sig == signal.SIGINT
        self.force_exit = self.should_exit and self.interrupted
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        stopping = asyncio.create_task(self._runner.stop())
        while not (stopping.done() or self.force_exit):
            await asyncio.wait([stopping], timeout=0.1)
        await super().shutdown(sockets)


async def serve_stdio(runner: Runner[Any]) -> None:
    from thinkact.serve.adapters.mcp import Mcp

    loop = asyncio.get_running_loop()
    signalled: asyncio.Future[int] = loop.create_future()

    def on_signal(number: int, _: object) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(signalled.set_result, number)

    for number in _STOP_SIGNALS:
        signal.signal(number, on_signal)
    runner.open()
    conversations = Conversations(runner)
    console = Caller(conversations, Viewer(Rules(conversations.agent), None, inspects=True))
    serving = asyncio.create_task(Mcp(console.agent_name).over_stdio(console))
    either: list[asyncio.Future[Any]] = [serving, signalled]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    await runner.stop()
    if not serving.done():  # a thread is blocked on stdin, and an ordinary exit would wait for it
        await conversations.agent.aclose()
        signal.raise_signal(signalled.result())
    serving.result()
