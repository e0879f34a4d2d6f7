"""Blocking functions, run on other threads and awaited from an event loop."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Errand:
    """A function to be run on another thread, with the context variables of this one."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.future: Future[Any] = Future()
        self._function = function
        self._context = contextvars.copy_context()

    def run(self) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            self.future.set_result(self._context.run(self._function))
        except KeyboardInterrupt:
            raise
        except (StopIteration, SystemExit) as error:  # neither can pass through a task
            self.future.set_exception(RuntimeError(f"it raised {error!r}"))
        except BaseException as error:
            self.future.set_exception(error)


async def in_new_thread(function: Callable[[], T]) -> T:
    """On a daemon thread, so that a call which is abandoned does not hold up the exit."""
    errand = Errand(function)

    def work() -> None:
        try:
            errand.run()
        except KeyboardInterrupt as interrupt:
            errand.future.set_exception(interrupt)

    threading.Thread(target=work, name="thinkact-errand", daemon=True).start()
    return cast("T", await asyncio.wrap_future(errand.future))
