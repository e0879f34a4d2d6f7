"""Server-sent events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from thinkact.serve.http.bodies import encode

_FIRST = asyncio.FIRST_COMPLETED

PING_SECONDS = 15.0
"""Proxies drop a connection that is silent for long, as it is during a slow tool."""


def frame(data: Any, position: int | None = None) -> bytes:
    label = b"" if position is None else b"id: %d\n" % position
    return b"%sdata: %s\n\n" % (label, encode(data))


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(
        self, frames: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(frames, headers={"X-Accel-Buffering": "no", **(headers or {})})
        self._frames = frames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writing = asyncio.Lock()

        async def write(body: bytes, more: bool = True) -> None:
            async with writing:
                await send({"type": "http.response.body", "body": body, "more_body": more})

        async def stream() -> None:
            async with aclosing(self._frames) as frames:
                async for body in frames:
                    await write(body)

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        streaming = asyncio.create_task(stream())
        tasks = (streaming, asyncio.create_task(self.listen_for_disconnect(receive)))
        try:
            while not (await asyncio.wait(tasks, timeout=PING_SECONDS, return_when=_FIRST))[0]:
                await write(b": ping\n\n")
            if streaming.done():
                streaming.result()
                await write(b"", more=False)
        finally:
            for task in tasks:
                task.cancel()
