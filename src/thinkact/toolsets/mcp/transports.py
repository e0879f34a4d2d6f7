"""The SDK's two transports, made to report how a server failed."""

from __future__ import annotations

import asyncio
import os
import shutil
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from thinkact.core.errors import UsageError
from thinkact.toolsets.mcp.target import Target
from thinkact.toolsets.sandbox.base import supervised

_KEPT = 20_000  # bytes of stderr
_LARGEST_EVENT = 64 << 20  # bytes; the SDK's 1 MB is less than a screenshot


class Stderr:
    """Keeps the end of what a server writes there, away from the terminal."""

    def __init__(self) -> None:
        self._tail = b""
        self._reader: threading.Thread | None = None

    def pipe(self) -> int:
        reading, writing = os.pipe()
        self._reader = threading.Thread(target=self._drain, args=[reading], daemon=True)
        self._reader.start()
        return writing

    def _drain(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as file:
            while chunk := file.read(_KEPT):
                self._tail = (self._tail + chunk)[-_KEPT:]

    def text(self) -> str:
        """For a server that has been stopped."""
        if self._reader:
            self._reader.join(1)
        text = self._tail.decode(errors="replace")
        return "".join(c for c in text if c.isprintable() or c in "\n\t").strip()


@asynccontextmanager
async def over_stdio(
    target: Target, stderr: Stderr, on_exit: Callable[[], None]
) -> AsyncIterator[Any]:
    line = [_find_program(target), *target.args]
    # The SDK stops a server that it closes. The supervisor does so even if we are killed.
    command, *args = supervised(line) if sys.platform == "linux" else line
    server = StdioServerParameters(command=command, args=args, env=dict(target.env), cwd=target.cwd)
    inlet, outlet = anyio.create_memory_object_stream[Any]()

    async def relay(messages: Any) -> None:
        with inlet, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await inlet.send(message)
        on_exit()

    with inlet, outlet, open(stderr.pipe(), "w") as errors:  # noqa: ASYNC230 (a pipe)
        async with stdio_client(server, errors) as (read, write):
            relaying = asyncio.create_task(relay(read))
            try:
                yield outlet, write
            finally:
                relaying.cancel()


def _find_program(target: Target) -> str:
    command = os.path.expanduser(target.command or "")
    if not target.cwd.is_dir():
        raise UsageError("its `cwd` is not a folder.")
    if os.path.dirname(command):
        command = str(target.cwd / command)
    # A server installed beside thinkact is found even if its environment is not activated.
    folders = [target.env.get("PATH", os.environ.get("PATH", "")), os.path.dirname(sys.executable)]
    if found := shutil.which(command, path=os.pathsep.join(filter(None, folders))):
        return os.path.abspath(found)
    if " " in (target.command or ""):
        raise UsageError("its `command` is not a program. Put the arguments in `args`.")
    raise UsageError(f"the program {command} was not found. Install it, or give its full path.")


class HttpStatus(httpx2.RequestError):
    """The SDK would drop the status, which tells whether a call may have run."""

    def __init__(self, status: int, request: httpx2.Request) -> None:
        advice = " Check the key in `headers`." if status in (401, 403) else ""
        super().__init__(f"it answered with HTTP {status}.{advice}", request=request)
        self.status = status
        self.session_lost = status in (400, 404) and "mcp-session-id" in request.headers


async def _check_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        fault = HttpStatus(response.status_code, response.request)
        if fault.session_lost or fault.status in (401, 403, 429) or fault.status >= 500:
            raise fault


@asynccontextmanager
async def over_http(target: Target, timeout: float) -> AsyncIterator[Any]:
    assert target.url
    async with (
        httpx2.AsyncClient(
            headers={name: value.strip() for name, value in target.headers.items()},
            timeout=httpx2.Timeout(timeout, read=None),
            event_hooks={"response": [_check_status]},
            # A proxy in the environment cannot reach this machine.
            trust_env=target.name not in ("localhost", "127.0.0.1", "::1"),
        ) as http,
        streamable_http_client(
            target.url,
            http_client=http,
            max_sse_event_size=_LARGEST_EVENT,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
