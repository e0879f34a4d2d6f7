"""Writing a thread: a claim on it, and events that are saved before anyone hears of them."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar, cast

from thinkact.core import codec
from thinkact.core.bill import Bill, Paying, with_waste
from thinkact.core.concurrency import PerProcess
from thinkact.core.errors import StaleThread, StorageError, ThinkactError, ThreadBusy
from thinkact.core.events import (
    CallFinished,
    CallStarted,
    Event,
    Incoming,
    Replied,
    Sent,
    StoredEvent,
)
from thinkact.core.journal import Head, Journal, lost
from thinkact.core.messages import new_id
from thinkact.core.secrets import hide_secrets
from thinkact.core.thread import Thread, check_name, load_thread, read_record, state_of
from thinkact.engine.callers import RunCaller
from thinkact.engine.shared_writes import SharedWrite, SharedWrites
from thinkact.journal.files import Contents, StoredFiles, encode
from thinkact.journal.snapshots import Snapshots, is_due, keep_copies_whole

Listener = Callable[[Event], Any]

logger = logging.getLogger("thinkact")


T = TypeVar("T")

CLAIM_SECONDS = 8.0
RENEW_SECONDS = 2.0
WORKERS = 8
_AT_WORK = ((), "unfinished", None, True, False)
_STEPS = frozenset([Replied, CallStarted, CallFinished])
"""The events that leave a thread that is at work as it is, as far as its head shows."""


def log_failure(level: int, what: str, error: BaseException) -> None:
    """Log an error from the user's own code, with its traceback as text so as to hide keys."""
    if logger.isEnabledFor(level):
        logger.log(level, "%s\n%s", what, hide_secrets("".join(traceback.format_exception(error))))


class Log:
    """Where a run and its sub-agents record events. Those recorded together are saved together."""

    def __init__(
        self,
        thread: Thread,
        caller: RunCaller,
        store: ThreadStore,
        claim: Claim | None = None,
        saved: int = 0,
    ) -> None:
        self.thread = thread
        self.store = store
        self.clock: Callable[[], float] = time.time
        self.journalled = claim is not None
        self.letters: set[str | None] = set()
        """The ids of the messages that this run has seen in the thread's inbox."""
        self.first_letters: list[Incoming] = []
        """What the inbox held when the thread was claimed."""
        self._state = state_of(thread)
        self.has_listeners = caller.streaming
        """Whether anyone receives events. If not, deltas are never made."""
        self.withheld: set[str] = set()
        """Ids of calls whose finish is saved at once, but emitted in the order of the calls."""
        self.failure: ThinkactError | None = None
        self.unanswered: dict[Exception, tuple[str, Sent | None]] = {}
        """For an error from the model: the thread whose request it was, and what was sent."""
        self.bills: list[tuple[str, Bill]] = []
        """The requests that no event has accounted for yet, each with the thread that made it."""
        self.caller = caller
        self._claim = claim
        self._saved = saved
        self._saving: tuple[JournalOperation[None], int] | None = None
        self._announced = len(self._state.events)
        self._announcing = asyncio.Lock()
        self._announcers: set[asyncio.Task[None]] = set()
        self._listeners: dict[str, Sequence[Listener]] = {}

    @property
    def saved(self) -> int:
        """How many events are durable."""
        return self._saved

    @property
    def may_linger(self) -> bool:
        """Whether telling of an event can take any time, as it waits for the user's code."""
        return bool(self._listeners) or self.caller.streaming

    def listen(self, thread_id: str, listeners: Sequence[Listener]) -> None:
        """Add listeners for the events of that thread and of its sub-agents."""
        above = [known for outer, group in self._listeners.items() for known in group
                 if thread_id.startswith(outer)]  # fmt: skip
        if new := [listener for listener in listeners if listener not in above]:
            self._listeners = {**self._listeners, thread_id: new}
            self.has_listeners = True

    def record(self, *events: StoredEvent) -> None:
        if self.failure:
            raise self.failure
        for event in events:
            if self.clock is not time.time:
                event = replace(event, time=round(self.clock(), 3))
            if self.bills and isinstance(event, Paying):
                event = with_waste(event, self._take_bills(event.thread_id))
            self._state.append(event)

    def _take_bills(self, thread_id: str) -> list[Bill]:
        """Those of a thread and of its sub-agents, which have stopped if it records anything."""
        taken = [bill for asker, bill in self.bills if asker.startswith(thread_id)]
        self.bills = [each for each in self.bills if each[1] not in taken]
        return taken

    async def commit(self) -> None:
        """Save all that was recorded, and then tell the listeners."""
        if self.failure or self._saved < len(self._state.events):
            await self.save()
        if not self.has_listeners:
            self._announced = self._saved
            return
        async with self._announcing:
            while self._announced < self._saved:
                event = self._state.events[self._announced]
                self._announced += 1
                await self.caller.saved(self.thread, self._announced - 1)
                if not (isinstance(event, CallFinished) and event.call.id in self.withheld):
                    await self.emit(event)

    def announce_soon(self) -> None:
        """Tell the listeners what has been saved, without waiting for a reader who may be busy."""
        task = asyncio.create_task(self.commit())
        self._announcers.add(task)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        task.add_done_callback(self._announcers.discard)

    async def save(self, then: Callable[[], None] | None = None) -> None:
        """Return once all that was recorded is durable. Calls that wait together share a write.

        If this begins a write, `then` runs after it, in the same trip to the journal's thread.
        """
        wanted = len(self._state.events)
        if self._claim is None:
            self._saved = wanted
            return
        while self._saved < wanted and not self.failure:
            if self._saving is None:
                writing = self._claim.append(self.thread, self._saved, then)
                self._saving = (writing, len(self._state.events))
            writing, end = saving = self._saving
            try:
                await writing.result()
            except Exception as error:
                self._fail(error)
            else:
                if self._saving is saving:
                    self._saved, self._saving = end, None
        if self.failure:
            raise self.failure

    def _fail(self, error: Exception) -> None:
        if isinstance(error, ThinkactError):
            self.failure = error
        else:
            self.failure = StorageError(f"The journal failed: {type(error).__name__}: {error}")
            self.failure.__cause__ = error

    def forget_unsaved_starts(self) -> None:
        """After a failed write, drop the starts of calls, which then never ran.

        A result that could not be saved is kept, as it did happen.
        """
        events = self._state.events
        for index in range(self._saved, len(events)):
            if isinstance(events[index], CallStarted):
                self._state.rewind(index)
                return

    async def emit(self, event: Event) -> None:
        for thread_id, listeners in self._listeners.items():
            if event.thread_id.startswith(thread_id):
                for listener in listeners:
                    try:
                        await self.caller.call(listener, event)
                    except Exception as error:
                        what = f"A listener failed on a {event.type!r} event"
                        log_failure(logging.ERROR, what, error)
        if self.caller.streaming:
            await self.caller.deliver(event)


# A journal as runs use it: off the event loop, and under claims that renew themselves.


def head_of(thread: Thread) -> Head:
    """What the journal keeps beside a thread's records, for listing it."""
    state = state_of(thread)
    summary = {
        "title": state.title,
        "pending": thread.pending,
        "agent": thread.agent,
        "forked_from": state.forked_from,
        "under_way": state.under_way,
        "stopped": thread.failure is not None,
        "cancelled": state.cancelled,
        "human": state.human,
        "unanswered": state.human and (not state.turn.end or state.turn.end.interim),
    }
    return Head(thread.id, thread.user, thread.status, time.time(), codec.dumps(summary))


def _check_current(thread: Thread, last: int, record: str) -> None:
    """Refuse a copy of a thread that lacks the journal's last record. Ahead is fine."""
    pair = [read_record(record, thread.id, last), *thread.log[last : last + 1]]
    # Pictures are left out, as a record only names them.
    stored, *own = [
        codec.dumps({"images": 0} | codec.to_portable(e, thread.id) | {"images": 0}) for e in pair
    ]
    if own != [stored]:
        raise StaleThread(
            f"Thread {thread.id!r} has moved on since this copy was made. Pass its name, "
            f"thread={thread.id!r}, to carry on from the latest; or pass a fork of the copy."
        )


async def outwait_if_cancelled(task: asyncio.Task[Any] | None) -> bool:
    """Wait for a task that is being cancelled, and return whether it was.

    A stream left with `break` takes a few turns of the event loop to stop its run.
    """
    if task is None or task.get_loop() is not asyncio.get_running_loop():
        return False
    for _ in range(3):
        await asyncio.sleep(0)
    if not task.cancelling():
        return False
    await asyncio.wait([task], timeout=CLAIM_SECONDS)
    return True


class _Local:
    """What a forked child must not share with its parent: threads, and the claims they renew."""

    def __init__(self) -> None:
        self.workers = ThreadPoolExecutor(WORKERS, "thinkact-journal")
        self.claims: dict[str, Claim] = {}
        self.renewer: threading.Thread | None = None
        self.shared: SharedWrites | None = None
        self.lock = threading.Lock()


class ThreadStore:
    """An agent's journal, with the threads that call it and renew its claims.

    Args:
        in_memory: Whether the journal's methods return at once, and so need no worker thread.
        user_configured: Whether the user gave this journal. If not, it keeps named threads only.
    """

    def __init__(self, journal: Journal, *, in_memory: bool, user_configured: bool) -> None:
        self.journal = journal
        self.in_memory = in_memory
        self.user_configured = user_configured
        self.snapshots = Snapshots(journal)
        self._local = PerProcess(_Local)

    def writing(
        self, thread: Thread, token: str, start: int, head: Head | None
    ) -> Callable[[], None]:
        """The work that saves a thread's events from `start` on, as they are now."""
        events, contents = state_of(thread).events[start:], Contents()
        if self.user_configured:
            records, contents = encode(events, thread.id)
        else:  # nobody else reads that journal, so it holds the events themselves
            records = cast("list[str]", events)

        def write() -> None:
            if contents:
                StoredFiles(self.journal, thread.user).keep(thread.id, contents)
            self.journal.append(thread.id, token, start, records, head)

        return write

    def events_in(
        self, head: Head, records: Sequence[str], start: int = 0
    ) -> Iterator[StoredEvent]:
        """The events in a thread's records from `start` on. This may read the journal."""
        return StoredFiles(self.journal, head.user).decode(records, head.id, start)

    def load(self, thread_id: str) -> Thread | None:
        """The whole of a thread."""
        stored = self.journal.read(thread_id)
        return stored and load_thread(thread_id, stored[0].user, self.events_in(*stored))

    def open(self, thread_id: str, about: Iterable[str | None] = ()) -> Thread | None:
        """A thread whose old part, if it is long, is read only when someone asks for it.

        Args:
            about: Ids of requests and pauses. Whatever the thread has of them will be at hand.
        """
        if not (self.user_configured and (thread := self.snapshots.open(thread_id))):
            return self.load(thread_id)
        state_of(thread).load_for(about)
        return thread

    async def aopen(self, thread_id: str, about: Iterable[str | None] = ()) -> Thread | None:
        check_name(thread_id, "thread's name")
        return await self.call(lambda: self.open(thread_id, about))

    def close(self) -> None:
        keep_copies_whole(journal=self.journal)
        self.journal.close()

    def compare(self, thread: Thread) -> tuple[Head | None, int]:
        """A thread's head, and how many of this copy's events the journal has.

        Raises `StaleThread` if the copy is behind the journal or apart from it.
        """
        start = max(len(thread.log) - 1, 0)
        head, records = self.journal.read(thread.id, start) or (None, [])
        if not records:  # the copy is ahead, and all that it has may have to be written
            if past := state_of(thread).past:
                past.load()
            start = 0
            if head:
                head, records = self.journal.read(thread.id) or (None, [])
        if records and head and head.user == thread.user:
            _check_current(thread, start + len(records) - 1, records[-1])
        return head, start + len(records)

    def snapshotting(self, thread: Thread, token: str) -> Callable[[], None] | None:
        """The work that saves a snapshot of a saved thread, if one is due. It never fails."""
        state, length = state_of(thread), len(thread.log)
        if not (self.user_configured and is_due(state)):
            return None
        state.snapshotted = state.summarised

        def holds_claim() -> bool:
            return not self.journal.renew({thread.id: token}, CLAIM_SECONDS)

        def save() -> None:
            try:
                self.snapshots.save(state, length, holds_claim)
            except Exception as error:
                log_failure(logging.WARNING, f"Could not snapshot thread {thread.id!r}", error)

        return save

    def submit(self, work: Callable[[], T]) -> Future[T]:
        with suppress(RuntimeError):  # the interpreter is exiting, and starts no more threads
            return self._local.get().workers.submit(work)
        future: Future[T] = Future()
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        return future

    async def call(self, work: Callable[[], T]) -> T:
        return work() if self.in_memory else await asyncio.wrap_future(self.submit(work))

    def shared_writes(self) -> SharedWrites | None:
        """Where a run's write can share a commit, if there are other runs and the journal can."""
        local = self._local.get()
        if len(local.claims) < 2 or not hasattr(self.journal, "together"):
            return None
        local.shared = local.shared or SharedWrites(self.journal.together, self.submit)
        return local.shared

    def hold(self, claim: Claim) -> None:
        local = self._local.get()
        with local.lock:
            local.claims[claim.thread_id] = claim
            if not (local.renewer and local.renewer.is_alive()):
                # A thread of its own, since a tool may block the event loop for any time.
                local.renewer = threading.Thread(
                    target=self._keep_renewing, name="thinkact-claims", daemon=True
                )
                local.renewer.start()

    def drop(self, claim: Claim) -> None:
        local = self._local.get()
        with local.lock:
            if local.claims.get(claim.thread_id) is claim:
                del local.claims[claim.thread_id]

    def holder(self, thread_id: str) -> Claim | None:
        return self._local.get().claims.get(thread_id)

    def _keep_renewing(self) -> None:
        local = self._local.get()
        while True:
            time.sleep(RENEW_SECONDS)
            with local.lock:
                claims = dict(local.claims)
                if not claims:
                    local.renewer = None
                    return
            tokens = {thread_id: claim.token for thread_id, claim in claims.items()}
            try:
                for thread_id in self.journal.renew(tokens, CLAIM_SECONDS):
                    claims[thread_id].lose()
            except Exception as error:  # the next append finds out for certain
                logger.info("Could not renew claims: %s", error)


class JournalOperation(Generic[T]):
    """Work on a journal. Any number may wait for it, and it goes on if they are cancelled."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.ended: asyncio.Event | None = None
        """`None` if the work was done at once, with no worker thread."""
        self._work = work
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error

    async def result(self) -> T:
        if self.ended:
            await self.ended.wait()
        if self._error:
            raise self._error
        return self._value


class Claim:
    """One run's right to write to a thread. Its operations happen in the order asked for."""

    def __init__(self, store: ThreadStore, thread_id: str) -> None:
        self.thread_id = thread_id
        self.token = new_id()
        self._store = store
        self._timer: asyncio.Timeout | None = None
        self.loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()
        self._latest: Future[Any] | None = None
        self._head: object = None
        self._taken = False
        self.run: Any = None
        """The run that holds it, for a decision that comes in meanwhile."""

    def _start(self, work: Callable[[], T]) -> JournalOperation[T]:
        operation, before = JournalOperation(work), self._latest
        if self._store.in_memory:
            operation.run()
            return operation
        ended = operation.ended = asyncio.Event()

        def in_turn() -> None:
            if before and not before.done():  # its waiter was cancelled
                wait([before])
            operation.run()
            self._on_loop(ended.set)

        self._latest = self._store.submit(in_turn)
        return operation

    def _start_write(
        self, write: Callable[[], None], work: Callable[[bool], None]
    ) -> JournalOperation[None]:
        """Start `work`, which is told whether `write` has been made already, in a shared commit."""
        before = self._latest
        if (before and not before.done()) or not (shared := self._store.shared_writes()):
            return self._start(partial(work, False))
        done = self._latest = Future()
        operation = JournalOperation(lambda: work(was_written))
        ended, was_written = asyncio.Event(), False
        operation.ended = ended

        def finish(written: bool) -> None:
            nonlocal was_written
            was_written = written
            operation.run()
            done.set_result(None)
            self._on_loop(ended.set)

        shared.add(SharedWrite(write, finish))
        return operation

    def _on_loop(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(callback)

    async def take(self, load: Callable[[], T]) -> T:
        """Claim the thread, then call `load`."""
        journal = self._store.journal

        def claim_and_read() -> T:
            journal.claim(self.thread_id, self.token, CLAIM_SECONDS)
            self._taken = True
            self._store.hold(self)
            return load()

        holder = self._store.holder(self.thread_id)  # read first: it may leave while we ask
        try:
            return await self._start(claim_and_read).result()
        except ThreadBusy:
            if not (holder and await outwait_if_cancelled(holder._task)):
                raise
        return await self._start(claim_and_read).result()

    def append(
        self, thread: Thread, start: int, then: Callable[[], None] | None
    ) -> JournalOperation[None]:
        write = self._store.writing(thread, self.token, start, self._new_head(thread, start))

        def work(written: bool) -> None:
            if not written:
                write()
            if then:
                then()

        # Storing a file may wait for another process, which must not happen under the lock.
        if any(getattr(e, "files", 0) or getattr(e, "images", 0) for e in thread.log[start:]):
            return self._start(partial(work, False))
        return self._start_write(write, work)

    def _new_head(self, thread: Thread, start: int) -> Head | None:
        """The thread's head, if the events from `start` on have changed it. Most have not."""
        if self._head == _AT_WORK and _STEPS.issuperset(map(type, state_of(thread).events[start:])):
            return None
        # Whatever the head holds follows from these.
        waiting = tuple(item.id for item in thread.pending)
        state = waiting, thread.status, thread.failure, thread.under_way, thread.human and start + 1
        changed, self._head = state != self._head, state
        return head_of(thread) if changed else None

    async def snapshot(self, thread: Thread) -> None:
        if work := self._store.snapshotting(thread, self.token):
            await self._start(work).result()

    def lose(self) -> None:
        """Stop the run, which can record nothing more. Any thread may call this."""
        self._on_loop(self._stop_run)

    def _stop_run(self) -> None:
        if self._timer and not self._timer.expired():
            self._timer.reschedule(0)

    @asynccontextmanager
    async def until_lost(self) -> AsyncIterator[None]:
        """Cancel the block if the claim is lost, by making its endless timeout due."""
        try:
            async with asyncio.timeout(None) as self._timer:
                yield
        except TimeoutError:
            raise lost(self.thread_id) from None
        finally:
            self._timer = None

    async def release(self) -> None:
        """End the claim. If the journal has just failed, wait no more than a second for it."""
        patience = 1 if self.run and self.run.log.failure else None
        self.run = None

        def write() -> None:
            if self._taken:
                self._store.journal.release(self.thread_id, self.token)

        def let_go(written: bool) -> None:
            try:
                if not written:
                    write()
            except Exception as error:  # it expires by itself
                logger.info("Could not release thread %r: %s", self.thread_id, error)
            finally:
                self._taken = False
                self._store.drop(self)

        if (released := self._start_write(write, let_go)).ended:
            with suppress(TimeoutError):
                await asyncio.wait_for(released.result(), patience)
