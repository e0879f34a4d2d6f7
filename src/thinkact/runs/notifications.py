"""Sending notices, so that none is lost in a crash and none holds up a run.

Before a run, its thread gets a watch in the journal: how far the log has been read, and which
notices are still owed to which channels. A watch holds positions and no text, so any runner can
make the notices from the thread, and those of a deleted thread are gone with it.
"""

from __future__ import annotations

import asyncio
import copy
import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from thinkact.core import events as ev
from thinkact.core.errors import ClaimLost, ThreadBusy, Unreachable, UsageError
from thinkact.core.events import Pending
from thinkact.core.messages import Json, new_id
from thinkact.core.past import at_hand
from thinkact.engine.log import log_failure
from thinkact.journal.entries import Entries, JournalEntry
from thinkact.runs.background import failure_logged, logged
from thinkact.runs.channels import Channel, Notify, channels_for
from thinkact.runs.live import Following, Placed
from thinkact.runs.notices import Link, Notice, link_to, notices_in
from thinkact.runs.submission import approvals
from thinkact.runs.tenants import Tenants

POLL_SECONDS = 0.5
POLL_SHARE = 0.1
"""The most of its time that a process spends looking at watches."""
UNSEEN_SECONDS = 2.0
"""How long a reader has to see a run's end. One in another process looks once a second."""
START_SECONDS = 300.0
"""How long a watch waits for a run that may have died before it wrote anything."""
LEASE_SECONDS = 6.0
"""How long other runners leave a notice to the one that is sending it, which renews this."""
SEND_SECONDS = 60.0
FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 900.0
MAX_TRIES = 105
"""About a day's worth."""
MAX_SENDING = 8
"""For each channel, so that one that hangs delays no other."""

_NEWS = ev.Paused | ev.Transferred | ev.Answered | ev.StaffReplied | ev.Failed
_NOT_UPDATED = "Could not update a thread's notices, which will be tried again"

logger = logging.getLogger("thinkact")


class Notifier:
    """Keeps a watch on each thread that runs, and sends what happens in it to the channels.

    A watch has these fields:
        read: How many events have been looked through.
        seen: How many a reader has had.
        runs: How many runs have asked for the watch, and were not turned away.
        latest: The last run that asked for it.
        open: For each run that has not ended, until when it is waited for.
        owed: For each notice's place, when it was found, and for each channel that has tried it
            the number of tries and the time of the next, or `None` once that channel is done.
    """

    def __init__(
        self,
        tenants: Tenants,
        notify: Notify,
        link: Link,
        approve: Callable[[Pending], bool] | None,
    ) -> None:
        is_url = isinstance(link, str) and link.startswith(("http://", "https://"))
        if not (link is None or is_url or callable(link)):
            raise UsageError(
                '`link` is the page\'s address, as in "https://desk.example.com", '
                "or a function of a thread's id."
            )
        self.channels = channels_for(notify)
        self._tenants = tenants
        self._agent = agent = tenants.agent
        self._link = link
        self._approve = approve
        self._store = agent.threads.store
        self._watches = Entries(self._store.journal, "watch")
        self._ended: dict[str, set[str]] = {}
        """By thread, this process's runs that a watch still has as open."""
        self._sending: set[tuple[str, Channel]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._nudge: Callable[[], None] = lambda: None

    @asynccontextmanager
    async def watching(self, thread_id: str, position: int) -> AsyncIterator[None]:
        """Have what is written inside the block sent, even if this process dies there."""
        if not self.channels:
            yield
            return
        run = new_id()

        def begin(old: Json | None) -> Json:
            watch = old or {"read": position, "seen": 0, "runs": 0, "open": {}, "owed": {}}
            opened = watch["open"] | {run: time.time() + START_SECONDS}
            asked = {"agent": self._agent.name, "runs": watch["runs"] + 1, "latest": run}
            return watch | asked | {"open": opened}

        def withdraw(watch: Json) -> bool:
            if watch["open"].pop(run, None):  # or this is a later watch, which never had the run
                watch["runs"] -= 1
            return not watch["runs"]

        await self._store.call(lambda: self._watches.update(thread_id, begin))
        turned_away = False
        try:
            yield
        except ThreadBusy as error:
            turned_away = not isinstance(error, ClaimLost)
            raise
        finally:
            if turned_away:  # whoever has the thread may want no notices
                self._spawn(self._change(thread_id, withdraw))
            else:
                self._ended.setdefault(thread_id, set()).add(run)
                self._nudge()

    def saw(self, thread_id: str, length: int) -> asyncio.Task[None]:
        """Note that a reader has had that many of a thread's events."""

        def mark(watch: Json) -> None:
            watch["seen"] = max(watch["seen"], length)

        async def note() -> None:
            entry = await self._store.call(lambda: self._watches.get(thread_id))
            if entry and entry.data["seen"] < length:
                await self._change(thread_id, mark)

        return self._spawn(note())

    async def run(self) -> None:
        """Go on finding notices and sending them."""
        nudged = asyncio.Event()
        self._nudge = nudged.set
        while True:
            began = time.monotonic()
            nudged.clear()
            await self._look_at_all()
            await asyncio.sleep((time.monotonic() - began) / POLL_SHARE)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await nudged.wait()

    async def stop(self, seconds: float) -> None:
        """Send what is due, for up to that long. The rest is left to the next runner."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    if self.channels:
                        await self._look_at_all(last_chance=self._store.in_memory)
                    if not self._tasks:
                        break
                    await asyncio.wait(self._tasks)
        for task in self._tasks:
            task.cancel()

    async def _look_at_all(self, *, last_chance: bool = False) -> None:
        ended, self._ended = self._ended, {}
        entries: list[JournalEntry] = []
        with failure_logged("Could not look for notices to send"):
            entries = await self._store.call(self._watches.list)
        for entry in entries:
            if entry.data["agent"] == self._agent.name:
                with failure_logged(_NOT_UPDATED):
                    await self._look(entry, ended.get(entry.key, set()), last_chance)

    async def _look(self, entry: JournalEntry, ended: set[str], last_chance: bool) -> None:
        """Bring a watch up to date with its thread, and start to send what is due."""
        threads, thread_id, before, now = self._agent.threads, entry.key, entry.data, time.time()
        # The status first: if it is at rest, all the events that led there are then in the log.
        info = await threads.ainfo(thread_id)
        events = await threads.aevents(thread_id, before["read"])
        by_rule = approvals(info.pending, self._approve) if info and not info.stopped else {}
        # That says nothing of a run that was open then, even if its runner has closed it since.
        is_open = any(run not in ended and until > now for run, until in before["open"].items())
        at_rest = not (is_open or (info and (info.under_way or by_rule)))
        notices: dict[str, Notice] = {}
        if reads := any(isinstance(e, _NEWS) for e in events) or self._is_any_due(before, now):
            thread = await threads.store.aopen(thread_id)
            oldest = min([before["read"], *map(_position, before["owed"])])
            if thread and oldest < len(thread.log) - len(at_hand(thread.log)):
                await thread.aload()
            if thread:
                notices = notices_in(thread, anonymous=self._tenants.is_anonymous(thread))
            by_rule = approvals(thread.pending, self._approve) if thread else {}

        def update(watch: Json) -> bool:
            read = before["read"] + len(events)
            for place, notice in notices.items():
                is_news = not (notice.pending and notice.pending.id in by_rule)
                if is_news and watch["read"] <= _position(place) < read:
                    watch["owed"][place] = {"found": now, "tries": {}}
            for place, owed in list(watch["owed"].items()):
                if reads and place in before["owed"] and place not in notices:
                    del watch["owed"][place]
                elif place in notices and _position(place) < watch["seen"]:
                    spared = (c.name for c in self.channels if c.only_if_unseen(notices[place]))
                    owed["tries"] = dict.fromkeys(spared) | owed["tries"]
            self._drop_sent(watch)
            watch["read"] = max(watch["read"], read) if reads else watch["read"]
            watch["open"] = {r: t for r, t in watch["open"].items() if r not in ended and t > now}
            return at_rest and watch.get("latest") == before.get("latest") and not watch["owed"]

        watch: Json | None = copy.deepcopy(before)
        assert watch
        if update(watch) or watch != before:
            watch = await self._change(thread_id, update)
        for place, owed in watch["owed"].items() if watch else ():
            for channel in self.channels if place in notices else ():
                waits = channel.only_if_unseen(notices[place]) and not last_chance
                ripe = not waits or owed["found"] + UNSEEN_SECONDS <= now
                if ripe and _is_due(owed, channel, now):
                    self._start_sending(place, notices[place], channel)

    def _is_any_due(self, watch: Json, now: float) -> bool:
        owed = watch["owed"].values()
        return any(_is_due(each, channel, now) for each in owed for channel in self.channels)

    def _drop_sent(self, watch: Json) -> None:
        for place, owed in list(watch["owed"].items()):
            if all(_is_done(owed, channel) for channel in self.channels):
                del watch["owed"][place]

    def _start_sending(self, place: str, notice: Notice, channel: Channel) -> None:
        """A channel gets one thread's notices one at a time, the oldest that is due first."""
        key, busy = (notice.thread_id, channel), Counter(each for _, each in self._sending)
        if key not in self._sending and busy[channel] < MAX_SENDING:
            self._sending.add(key)
            task = self._spawn(self._send(place, notice, channel))
            task.add_done_callback(lambda _: self._sending.remove(key))
            task.add_done_callback(lambda _: self._nudge())

    async def _send(self, place: str, notice: Notice, channel: Channel) -> None:
        """Take the notice from the other runners, send it, and record how that went."""
        tries = 0

        def take(watch: Json) -> None:
            nonlocal tries
            owed = watch["owed"].get(place)
            if owed and _is_due(owed, channel, time.time()):
                tries = owed["tries"].get(channel.name, [0])[0] + 1
                put_off(LEASE_SECONDS, watch)

        def put_off(seconds: float | None, watch: Json) -> None:
            owed = watch["owed"].get(place)
            if owed and not _is_done(owed, channel):  # as it is, if another took it over
                then = None if seconds is None else [tries, time.time() + seconds]
                owed["tries"][channel.name] = then
                self._drop_sent(watch)

        await self._change(notice.thread_id, take)
        if not tries:
            return
        sending = asyncio.create_task(self._try(notice, channel))
        try:
            while not (await asyncio.wait([sending], timeout=LEASE_SECONDS / 3))[0]:
                await self._change(notice.thread_id, partial(put_off, LEASE_SECONDS))
        finally:
            sending.cancel()
        pause = None
        if not sending.result() and tries < MAX_TRIES:
            pause = min(FIRST_RETRY_SECONDS * 2 ** (tries - 1), LONGEST_RETRY_SECONDS)
        elif not sending.result():
            logger.error("Gave up sending notice %s to %s.", notice.id, channel.name)
        await self._change(notice.thread_id, partial(put_off, pause))

    async def _try(self, notice: Notice, channel: Channel) -> bool:
        problem = f"Could not send notice {notice.id} to {channel.name}"
        try:
            async with asyncio.timeout(SEND_SECONDS):
                link = link_to(self._link, notice.thread_id, notice.user)
                await channel.send(replace(notice, link=link))
        except Unreachable as error:
            logger.warning("%s: %s.", problem, error)
        except Exception as error:
            log_failure(logging.WARNING, problem, error)
        else:
            return True
        return False

    async def _change(self, thread_id: str, edit: Callable[[Json], bool | None]) -> Json | None:
        """Edit a thread's watch in place, if it has one. An edit that returns true removes it."""

        def change(watch: Json | None) -> Json | None:
            return None if watch is None or edit(watch) else watch

        return await self._store.call(lambda: self._watches.update(thread_id, change))

    def _spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        task = asyncio.create_task(logged(work, _NOT_UPDATED))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # if it was cancelled before it began
        return task


class Watched(Following):
    """A reader that tells the notifier what it has had, which then needs no notice."""

    def __init__(self, notifier: Notifier, *place: Any) -> None:
        super().__init__(*place)
        self._notifier = notifier

    async def events(self) -> AsyncGenerator[Placed, None]:
        async with aclosing(super().events()) as placed:
            async for at, event in placed:
                if isinstance(event, _NEWS):
                    self._notifier.saw(self.thread_id, at + 1)
                yield at, event
        await asyncio.wait([self._notifier.saw(self.thread_id, self.position)], timeout=0.1)


def _position(place: str) -> int:
    return int(place.split()[0])


def _is_done(owed: Json, channel: Channel) -> bool:
    return owed["tries"].get(channel.name, ()) is None


def _is_due(owed: Json, channel: Channel, now: float) -> bool:
    tried = owed["tries"].get(channel.name, [0, 0])
    return tried is not None and tried[1] <= now
