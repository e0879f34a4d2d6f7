"""Reads JSON requests, and writes JSON replies, errors and server-sent events."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from thinkact import UsageError
from thinkact.core.messages import Json
from thinkact.serve.errors import Refusal, refusal_for

Form = TypeVar("Form", bound=BaseModel)

# These are escaped, since some clients split lines wherever Unicode does.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")

PING_SECONDS = 15.0
"""How often a stream sends a comment, so that proxies keep it open during a slow tool."""
MAX_UNSENT = 2**16
"""Bytes that a stream makes ahead of a slow client."""


def encode(value: Any) -> bytes:
    try:
        data = to_json(value, inf_nan_mode="strings")  # no browser would parse a bare NaN
    except ValueError:  # a lone surrogate, for which UTF-8 has no form, or very deep nesting
        return json.dumps(json.loads(json.dumps(value), parse_constant=str)).encode()
    for character in () if data.isascii() else _LINE_BREAKS:
        data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data


class Reply(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode(content)


def error_json(error: Refusal) -> Json:
    """An error in the shape that OpenAI's clients read."""
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return {"message": str(error), "type": kind, "code": error.code, **error.details}


async def error_reply(request: Request, error: Exception) -> Reply:
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path!r:.80}. See openapi.json."
        headers = error.headers
        error = Refusal(error.status_code, "no_route", message)
    refusal = refusal_for(error)
    if refusal.status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    elif refusal.status in (429, 503):
        headers = {"Retry-After": "1"}
    return Reply({"error": error_json(refusal)}, refusal.status, headers)


async def read_body(request: Request, form: type[Form]) -> Form:
    body = (await request.body()).removeprefix(b"\xef\xbb\xbf")
    try:
        return form.model_validate_json(body.strip() or b"{}")
    except ValidationError as error:
        if request.headers.get("content-type", "").startswith("multipart/"):
            problem = "Send JSON, not a form. A file goes in the JSON as base64: see openapi.json."
            raise UsageError(problem) from None
        raise invalid_request(error, "body") from None


def read_query(request: Request, form: type[Form]) -> Form:
    try:
        return form.model_validate({k: v for k, v in request.query_params.items() if v})
    except ValidationError as error:
        raise invalid_request(error, "query") from None


def invalid_request(error: ValidationError, where: str) -> UsageError:
    """An error that names the first few things wrong with a request."""
    problems = [
        f"{'.'.join(map(str, problem['loc'])):.80}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()[:3]
    ]
    return UsageError(f"The request's {where} is wrong. {'; '.join(problems)}.")


def frame(data: Any, position: int | None = None) -> bytes:
    """One server-sent event, with `position` as its id."""
    label = b"" if position is None else b"id: %d\n" % position
    return b"%sdata: %s\n\n" % (label, encode(data))


class EventStream(StreamingResponse):
    """A stream of server-sent events that sends pings, and stops when the client leaves."""

    media_type = "text/event-stream"

    def __init__(
        self, frames: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(frames, headers={"X-Accel-Buffering": "no", **(headers or {})})
        self._frames = frames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """One task collects frames and this one writes, so frames made together share a write."""
        unsent, ready, taken = bytearray(), asyncio.Event(), asyncio.Event()
        timer: asyncio.TimerHandle

        async def collect() -> None:
            async with aclosing(self._frames) as frames:
                async for body in frames:
                    unsent.extend(body)
                    ready.set()
                    if len(unsent) > MAX_UNSENT:
                        taken.clear()
                        await taken.wait()

        def ping() -> None:
            nonlocal timer
            if not unsent:
                unsent.extend(b": ping\n\n")
                ready.set()
            timer = loop.call_later(PING_SECONDS, ping)

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        loop, more = asyncio.get_running_loop(), True
        timer = loop.call_later(PING_SECONDS, ping)
        collecting = loop.create_task(collect())
        leaving = loop.create_task(self.listen_for_disconnect(receive))
        for task in (collecting, leaving):
            task.add_done_callback(lambda _: ready.set())
        try:
            while more and await ready.wait() and not leaving.done():
                ready.clear()
                if not (more := not collecting.done()):
                    collecting.result()
                body = bytes(unsent)
                unsent.clear()
                taken.set()
                await send({"type": "http.response.body", "body": body, "more_body": more})
        finally:
            timer.cancel()
            collecting.cancel()
            leaving.cancel()
