"""Following a thread until it comes to rest, wherever it runs.

A run in this process keeps a short ring of recent events, and each reader only a place in it. So a
reader never slows the run and costs no memory; one who falls off the ring reads the log. Deltas
that are ready together reach a reader as one.
"""

from __future__ import annotations

import asyncio
import io
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Protocol, cast

from thinkact.core import events as ev
from thinkact.core.bill import Paying, paid_for
from thinkact.core.errors import StaleThread, Stopping, ThreadBusy
from thinkact.core.events import Pending
from thinkact.core.messages import Usage
from thinkact.core.protocol import Channel
from thinkact.core.state import Status
from thinkact.engine.threads import ThreadInfo, Threads
from thinkact.runs.submission import Submission

RING = 256

Placed = tuple[int, ev.Event]
"""An event and its position in the log. A delta has that of the next stored event."""


class Live:
    """The recent events of a run in this process, for any number of readers."""

    def __init__(self, position: int) -> None:
        self.position = position
        self.ended = False
        self.error: Exception | None = None
        self._first = position
        self._ring: deque[Placed] = deque(maxlen=RING)
        self._count = 0
        self._drafts: dict[str, list[tuple[Channel, io.StringIO]]] = {}
        """The reply so far of each thread whose model is writing."""
        self._changed = asyncio.Event()
        self._waking: asyncio.TimerHandle | None = None

    def publish(self, event: ev.Event, gather: float = 0) -> None:
        """Add an event. Unless it begins a text, it may wait `gather` seconds for more."""
        begins = False
        self._ring.append((self.position, event))
        self._count += 1
        if isinstance(event, ev.Delta):
            draft = self._drafts.setdefault(event.thread_id, [])
            if begins := not draft or draft[-1][0] != event.channel:
                draft.append((event.channel, io.StringIO()))
            draft[-1][1].write(event.text)
        elif not isinstance(event, ev.Output):
            self._drafts.pop(event.thread_id, None)
            self.position += not isinstance(event, ev.Retrying)
        # Readers are also woken by the count, so that none falls off the ring while it waits.
        if begins or not gather or self._count % (RING // 4) == 0:
            self._wake()
        elif self._waking is None:
            self._waking = asyncio.get_running_loop().call_later(gather, self._wake)

    def _wake(self) -> None:
        if self._waking:
            self._waking.cancel()
            self._waking = None
        self._changed.set()
        self._changed.clear()

    def end(self) -> None:
        self.ended = True
        self._wake()

    async def over(self) -> None:
        while not self.ended:
            await self._changed.wait()

    async def follow(
        self, position: int, read: Callable[[int], Awaitable[Sequence[ev.StoredEvent]]]
    ) -> AsyncGenerator[Placed, None]:
        """Everything from `position` until the run ends. `read` gives the log from a position."""
        place = 0 if position >= self._first else -1
        drafting: set[str] = set()
        while place < self._count or not self.ended:
            if place == self._count:
                await self._changed.wait()
                continue
            if place >= self._count - len(self._ring):
                batch = _joined(self._ring[at] for at in range(place - self._count, 0))
                place = self._count
            else:
                place, end, drafts = self._count, self.position, self._replies_so_far()
                missed = (await read(position))[: end - position] if position < end else ()
                batch = [
                    *((position, ev.Retrying("the reader fell behind", own)) for own in drafting),
                    *enumerate(missed, position),
                    *((end, delta) for delta in drafts),
                ]
            for at, event in batch:
                if at < position:
                    continue
                if isinstance(event, ev.Delta):
                    drafting.add(event.thread_id)
                elif not isinstance(event, ev.Output):
                    drafting.discard(event.thread_id)
                    position = at + (not isinstance(event, ev.Retrying))
                yield at, event

    def _replies_so_far(self) -> list[ev.Delta]:
        return [
            ev.Delta(channel, text.getvalue(), thread_id)
            for thread_id, draft in self._drafts.items()
            for channel, text in draft
        ]


def _joined(events: Iterable[Placed]) -> list[Placed]:
    """The events, with each run of one text's deltas as a single delta."""
    joined: list[Placed] = []
    last: ev.Event | None = None
    for at, event in events:
        if (
            isinstance(event, ev.Delta)
            and isinstance(last, ev.Delta)
            and (event.channel, event.thread_id) == (last.channel, last.thread_id)
        ):
            event = ev.Delta(last.channel, last.text + event.text, last.thread_id)
            joined.pop()
        joined.append((at, last := event))
    return joined


POLL_SECONDS = 0.1
"""Between looks at the journal, for a run in another process. It grows while nothing happens."""
LONGEST_POLL_SECONDS = 1.0


@dataclass(slots=True)
class Ending:
    """How a thread stood when its reader stopped."""

    status: Status = "unfinished"
    answer: str = ""
    pending: list[Pending] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    failure: ev.Failed | None = None
    error: Exception | None = None
    """What ended the following early: a stop, or a failure that the journal could not record."""


class Runs(Protocol):
    """What a reader asks of the runner."""

    @property
    def stopping(self) -> bool: ...
    def live(self, thread_id: str) -> Live | None: ...
    async def holds(self, thread_id: str, user: str | None, *, decisions: bool) -> bool: ...


class Following:
    """A thread's events from `position` on, and then its `outcome`.

    With a submission, it ends at the answer to that, whatever turns have come since.
    """

    def __init__(
        self,
        threads: Threads,
        runner: Runs,
        thread_id: str,
        user: str | None,
        position: int,
        asked: Submission | None = None,
        live: Live | None = None,
    ) -> None:
        self.thread_id = thread_id
        self.position = position
        self.outcome = Ending()
        self._threads = threads
        self._runner = runner
        self._asked = asked
        self._begun = asked is not None and asked.carries_on
        self._limited = False
        self._failure: ev.Failed | None = None
        self._user = user
        self._live = live or runner.live(thread_id)

    async def events(self) -> AsyncGenerator[Placed, None]:
        async with aclosing(self._until_at_rest()) as placed:
            async for at, event in placed:
                yield at, event
                if self._ends_with(event):
                    return

    def _ends_with(self, event: ev.Event) -> bool:
        """Note what an event adds to the outcome, and say whether it is the submission's answer."""
        outcome, own = self.outcome, self._asked is not None and self._asked.wrote(event)
        self._begun |= own
        if self._begun and isinstance(event, ev.StoredEvent):
            failed = isinstance(event, ev.Failed) and event.error != "cancelled"
            self._failure = cast(ev.Failed, event) if failed else None
        if own and isinstance(event, ev.Refused):
            outcome.status, outcome.answer = "refused", event.answer
            return True
        if self._begun and isinstance(event, Paying):
            outcome.usage += paid_for(event)
        if self._begun and event.thread_id == self.thread_id:
            self._limited |= isinstance(event, ev.LimitReached)
            if isinstance(event, ev.Answered):
                outcome.answer = event.answer
                if not event.interim:
                    ended: Status = "limit" if self._limited else "answered"
                    outcome.status = "refused" if event.refused else ended
                    return True
        return False

    async def _until_at_rest(self) -> AsyncGenerator[Placed, None]:
        read, live = self._read, self._live
        pause, quiet = POLL_SECONDS, 0
        while True:
            if live:
                async with aclosing(live.follow(self.position, read)) as placed:
                    async for at, event in placed:
                        self.position = at + isinstance(event, ev.StoredEvent)
                        yield at, event
            # In this order: a decision is let go only once it has changed the status, and all
            # the events that led to the status are then in the log.
            held = await self._is_held()
            info = await self._info()
            for event in await read(self.position):
                self.position, pause, quiet = self.position + 1, POLL_SECONDS, 0
                yield self.position - 1, event
            error = live.error if live else None
            if info and (live := self._runner.live(self.thread_id)):
                continue
            if info is None or not (held or info.under_way):
                await self._conclude(info.status if info else "cancelled")
                self.outcome.pending = info.pending if info else []
                return
            if error and not isinstance(error, ThreadBusy | StaleThread):
                self.outcome.error = error
                return
            if self._runner.stopping:
                message = "The server has stopped. The run is saved, and will be carried on."
                self.outcome.error = Stopping(message)
                return
            # No run can take a damaged thread, so waiting for one would never end. Loading it
            # raises. That is done ever more rarely: at the 4th look with no news, the 8th, ...
            if (quiet := quiet + 1) >= 4 and quiet.bit_count() == 1:
                await self._threads.store.aopen(self.thread_id)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL_SECONDS)

    async def _is_held(self) -> bool:
        """Whether something that this reader may be waiting for has yet to reach the thread."""
        decides = self._asked is None or self._asked.only_decides
        if self._begun and not decides:
            return False
        return await self._runner.holds(self.thread_id, self._user, decisions=decides)

    async def _info(self) -> ThreadInfo | None:
        """The thread's listing, unless it was deleted and another user's has taken its id."""
        info = await self._threads.ainfo(self.thread_id)
        return info if info and info.user == self._user else None

    async def _read(self, start: int) -> list[ev.StoredEvent]:
        events = await self._threads.aevents(self.thread_id, start)
        return events if events and await self._info() else []

    async def _conclude(self, status: Status) -> None:
        self.outcome.status = status
        if status == "waiting":  # which hides that the reply to this submission failed
            self.outcome.failure = self._failure
        if status not in ("answered", "limit", "failed", "refused"):
            return
        for event in reversed(await self._read(self.position - 1) or await self._read(0)):
            if isinstance(event, ev.Failed) and status == "failed":
                self.outcome.failure = event
                return
            if isinstance(event, ev.StaffReplied):
                self.outcome.answer = event.text
                return
            if isinstance(event, ev.Answered | ev.Refused) and event.thread_id == self.thread_id:
                self.outcome.answer = event.answer
                return
