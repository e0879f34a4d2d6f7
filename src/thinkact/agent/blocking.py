"""`run` and `stream`: the run is on a background event loop, and the caller runs its errands."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import os
import queue
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from thinkact.agent.streaming import Start
from thinkact.core.errands import Errand
from thinkact.core.events import Delta, Event
from thinkact.engine.host import Host

EXIT_SECONDS = 5.0


class _Background(threading.Thread):
    """An event loop that lasts until the process ends, so that connections are reused."""

    def __init__(self) -> None:
        super().__init__(name="thinkact", daemon=True)
        self.loop = asyncio.new_event_loop()
        self._pid = os.getpid()
        self.start()
        atexit.register(self._stop_at_exit)

    def run(self) -> None:
        while True:
            # A task that raises one of these also keeps it, for its own caller to get.
            with suppress(KeyboardInterrupt, SystemExit):
                self.loop.run_forever()
                break
        tasks = asyncio.all_tasks(self.loop)
        for task in tasks:
            task.cancel()
        if tasks:
            self.loop.run_until_complete(asyncio.wait(tasks))
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()

    def _stop_at_exit(self) -> None:
        if self._pid == os.getpid():
            for caller in list(_callers):
                caller.closed = True
            self.loop.call_soon_threadsafe(self.loop.stop)
            self.join(EXIT_SECONDS)


_backgrounds: dict[threading.Thread | None, _Background] = {}
_callers: set[_Caller] = set()
_lock = threading.Lock()


def _background() -> _Background:
    """An async tool that calls `run` blocks its own loop, so it is given another."""
    current = threading.current_thread()
    key = current if isinstance(current, _Background) else None
    with _lock:
        if key not in _backgrounds or not _backgrounds[key].is_alive():  # as after a fork
            _backgrounds[key] = _Background()
        return _backgrounds[key]


class _Caller(Host):
    blocking = True

    def __init__(self, streaming: bool) -> None:
        self.streaming = streaming
        self.closed = False
        self.inbox: queue.SimpleQueue[Event | Errand | None] = queue.SimpleQueue()

    async def deliver(self, event: Event) -> None:
        if not self.closed:
            self.inbox.put(event)
            if not isinstance(event, Delta):
                await self.on_caller(lambda: None)

    async def on_caller(self, function: Callable[[], Any]) -> Any:
        if self.closed:
            raise asyncio.CancelledError
        errand = Errand(function)
        self.inbox.put(errand)
        return await asyncio.wrap_future(errand.future)

    def next(self) -> Event | Errand | None:
        while True:
            with suppress(queue.Empty):  # on Windows a wait with no end would ignore Ctrl-C
                return self.inbox.get(timeout=0.25)


def stream_blocking(start: Start, *, streaming: bool = True) -> Generator[Event, None, Any]:
    background, caller = _background(), _Caller(streaming)
    tasks: list[asyncio.Task[Any]] = []
    ended = threading.Event()

    def end(task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # no warning, if the caller has left
        _callers.discard(caller)
        ended.set()
        caller.inbox.put(None)

    def begin() -> None:
        tasks.append(background.loop.create_task(start(caller)))
        tasks[0].add_done_callback(end)

    def cancel() -> None:
        caller.closed = True
        for task in tasks:
            task.cancel()

    _callers.add(caller)
    try:
        background.loop.call_soon_threadsafe(begin, context=contextvars.copy_context())
        while (item := caller.next()) is not None:
            if isinstance(item, Errand):
                item.run()
            else:
                yield item
        return tasks[0].result()
    finally:
        if not ended.is_set() and not caller.closed:
            background.loop.call_soon_threadsafe(cancel)
            if threading.current_thread() is not background:  # the collector runs anywhere
                ended.wait(EXIT_SECONDS * 3)


def run_blocking(start: Start) -> Any:
    try:
        next(stream_blocking(start, streaming=False))
    except StopIteration as stop:
        return stop.value
