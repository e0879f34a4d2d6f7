"""The functions that an application gives to a server or a worker."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

DepsFor = Callable[[str | None], Any]
"""From a thread's user to its run's `deps`."""


async def call_hook(hook: Callable[..., Any], *arguments: Any) -> Any:
    """A sync one may well query a database, so it runs off the event loop."""
    if inspect.iscoroutinefunction(hook):
        return await hook(*arguments)
    value = await asyncio.to_thread(hook, *arguments)
    return await value if inspect.iscoroutine(value) else value
