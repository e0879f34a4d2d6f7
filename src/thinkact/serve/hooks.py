"""The application's own functions, and how they are called."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request

from thinkact.agent.threads import ThreadInfo
from thinkact.core.pauses import Pending

Authenticate = Callable[[Request], str | Awaitable[str | None] | None]
MayDecide = Callable[[str | None, ThreadInfo, Pending], bool | Awaitable[bool]]
DepsFor = Callable[[str | None], Any]


async def call_hook(hook: Callable[..., Any], *arguments: Any) -> Any:
    """A sync one may well query a database, so it runs off the event loop."""
    if inspect.iscoroutinefunction(hook):
        return await hook(*arguments)
    value = await asyncio.to_thread(hook, *arguments)
    return await value if inspect.iscoroutine(value) else value
