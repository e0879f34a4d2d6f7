"""The ways to run: where a run's events go, and where the user's own code runs."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import inspect
import os
import queue
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any

from thinkact.core.concurrency import PerProcess, ThreadJob, in_new_thread
from thinkact.core.errors import UsageError
from thinkact.core.events import Delta, Event
from thinkact.core.thread import Thread

EXIT_SECONDS = 5.0


DepsFor = Callable[[str | None], Any]
"""From a thread's user to its run's `deps`."""


class RunCaller:
    """Whoever started a run. This is `arun`'s, and the other ways to run override parts of it."""

    streaming = False
    joins_deltas = False
    """Whether text that arrives together may go out as one delta."""
    blocking = False
    """Whether the caller's thread stands by to run sync code."""

    def admitted(self, thread: Thread) -> None:
        """Hear that the request has been taken in, and is durable."""

    async def saved(self, thread: Thread, position: int) -> None:
        """Hear of each stored event once it is durable, in the log's order."""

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

    async def consult(self, rule: Callable[..., Any], *arguments: Any) -> Any:
        """Run a guard or a rule. A sync one may call a service, so it stays off the event loop."""
        if self.blocking or inspect.iscoroutinefunction(rule):
            return await self.call(rule, *arguments)
        verdict = await in_new_thread(lambda: rule(*arguments))
        return await verdict if inspect.isawaitable(verdict) else verdict


Start = Callable[[RunCaller], Coroutine[Any, Any, Any]]


class _Feed(RunCaller):
    """The caller of `astream`. The run waits at each stored event until the reader has it."""

    streaming = True

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.filled = asyncio.Event()
        self.drained = asyncio.Event()
        self.closed = False

    async def deliver(self, event: Event) -> None:
        if self.closed:
            return
        self.events.append(event)
        self.filled.set()
        # Deltas run ahead by one reply at most. Nothing is done that the reader has not seen.
        if not isinstance(event, Delta):
            self.drained.clear()
            await self.drained.wait()


async def stream_async(start: Start) -> AsyncGenerator[Event, None]:
    """Run as a task and yield its events. Closing the stream cancels the run."""
    feed = _Feed()
    task = asyncio.create_task(start(feed))
    task.add_done_callback(lambda _: feed.filled.set())
    try:
        while True:
            while feed.events:
                yield feed.events.popleft()
            if task.done():
                task.result()
                return
            feed.filled.clear()
            feed.drained.set()
            await feed.filled.wait()
    finally:
        feed.closed = True
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # the reader has left, and needs no warning about it


class _Background(threading.Thread):
    """An event loop that lasts until the process ends, so that connections are reused."""

    def __init__(self) -> None:
        super().__init__(name="thinkact", daemon=True)
        self.loop = asyncio.new_event_loop()
        self.callers: set[_Caller] = set()
        self.process = os.getpid()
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
        if self.process == os.getpid():
            for background in list(_backgrounds.get().values()):
                for caller in list(background.callers):
                    caller.closed = True
            self.loop.call_soon_threadsafe(self.loop.stop)
            self.join(EXIT_SECONDS)


_backgrounds: PerProcess[dict[threading.Thread | None, _Background]] = PerProcess(dict)
_lock = PerProcess(threading.Lock)


def _background() -> _Background:
    """The loop for a blocking run.

    An async tool that calls `run` blocks its own loop, so it is given another.
    """
    current = threading.current_thread()
    key = current if isinstance(current, _Background) else None
    with _lock.get():
        backgrounds = _backgrounds.get()
        if key not in backgrounds or not backgrounds[key].is_alive():
            backgrounds[key] = _Background()
        return backgrounds[key]


class _Caller(RunCaller):
    """The caller of `run` and `stream`, whose own thread runs sync tools and callbacks."""

    blocking = True

    def __init__(self, streaming: bool) -> None:
        self.streaming = streaming
        self.closed = False
        self.process = os.getpid()
        self.inbox: queue.SimpleQueue[Event | ThreadJob | None] = queue.SimpleQueue()

    async def deliver(self, event: Event) -> None:
        if not self.closed:
            self.inbox.put(event)
            if not isinstance(event, Delta):
                await self.on_caller(lambda: None)

    async def on_caller(self, function: Callable[[], Any]) -> Any:
        if self.closed:
            raise asyncio.CancelledError
        job = ThreadJob(function)
        self.inbox.put(job)
        return await asyncio.wrap_future(job.future)

    def next(self) -> Event | ThreadJob | None:
        while self.process == os.getpid():
            with suppress(queue.Empty):  # on Windows a wait with no end would ignore Ctrl-C
                return self.inbox.get(timeout=0.25)
        raise UsageError("This run began before a fork, and goes on only in the parent process.")


def stream_blocking(start: Start, *, streaming: bool = True) -> Generator[Event, None, Any]:
    """Start a run on the background loop, and serve it from this thread until it ends."""
    background, caller = _background(), _Caller(streaming)
    tasks: list[asyncio.Task[Any]] = []
    ended = threading.Event()

    def end(task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # no warning, if the caller has left
        background.callers.discard(caller)
        ended.set()
        caller.inbox.put(None)

    def begin() -> None:
        tasks.append(background.loop.create_task(start(caller)))
        tasks[0].add_done_callback(end)

    def cancel() -> None:
        caller.closed = True
        for task in tasks:
            task.cancel()

    background.callers.add(caller)
    try:
        background.loop.call_soon_threadsafe(begin, context=contextvars.copy_context())
        while (item := caller.next()) is not None:
            if isinstance(item, ThreadJob):
                item.run()
            else:
                yield item
        return tasks[0].result()
    finally:
        if not ended.is_set() and not caller.closed and caller.process == os.getpid():
            background.loop.call_soon_threadsafe(cancel)
            if (
                threading.current_thread() is not background
            ):  # garbage collection can get here on it
                ended.wait(EXIT_SECONDS * 3)


def run_blocking(start: Start) -> Any:
    try:
        next(stream_blocking(start, streaming=False))
    except StopIteration as stop:
        return stop.value


async def call_hook(hook: Callable[..., Any], *arguments: Any) -> Any:
    """Call an application's function. A sync one may query a database, so it gets a thread."""
    if inspect.iscoroutinefunction(hook):
        return await hook(*arguments)
    value = await asyncio.to_thread(hook, *arguments)
    return await value if inspect.iscoroutine(value) else value
