"""Where a run's events go, and where the user's own code runs."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from thinkact.core.events import Event


@dataclass(slots=True)
class Errand:
    """A function to be run on another thread, with the context variables of this one."""

    function: Callable[[], Any]
    future: Future[Any] = field(default_factory=Future)
    context: contextvars.Context = field(default_factory=contextvars.copy_context)

    def run(self) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            self.future.set_result(self.context.run(self.function))
        except KeyboardInterrupt:
            raise
        except (StopIteration, SystemExit) as error:  # neither can pass through a task
            self.future.set_exception(RuntimeError(f"it raised {error!r}"))
        except BaseException as error:
            self.future.set_exception(error)


async def in_new_thread(function: Callable[[], Any]) -> Any:
    """On a daemon thread, so that a call which is abandoned does not hold up the exit."""
    errand = Errand(function)

    def work() -> None:
        try:
            errand.run()
        except KeyboardInterrupt as interrupt:
            errand.future.set_exception(interrupt)

    threading.Thread(target=work, name="thinkact-tool", daemon=True).start()
    return await asyncio.wrap_future(errand.future)


class Host:
    """The host of `arun`. The other three ways to run override parts of it."""

    streaming = False
    blocking = False
    """Whether the caller's thread stands by to run sync code."""

    async def deliver(self, event: Event) -> None:
        """Hand an event to a stream's reader. For a stored one, wait until it has been read."""

    async def on_caller(self, function: Callable[[], Any]) -> Any:
        return function()

    async def call(self, callback: Callable[..., Any], *arguments: Any) -> Any:
        """Run one of the user's callbacks, sync or async."""
        if self.blocking and not inspect.iscoroutinefunction(callback):
            value = await self.on_caller(lambda: callback(*arguments))
        else:
            value = callback(*arguments)
        return await value if inspect.isawaitable(value) else value
