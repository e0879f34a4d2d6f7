"""Finds the thread behind each conversation name that a user chooses.

Nothing here checks who is asking, so routes reach it only through `access.Caller`.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from thinkact import Pending, Runner, StorageError, Thread, ThreadBusy, ThreadInfo, UsageError
from thinkact.core import events as ev
from thinkact.core.messages import new_id
from thinkact.core.thread import check_name, load_thread, scoped_id, with_doubts_of
from thinkact.journal.entries import PREFIX
from thinkact.serve.errors import bad_request, not_found
from thinkact.serve.tickets import Tickets

MAX_ID = 200
MAX_CACHED = 10_000
LOCK_SECONDS = 30.0
"""How long a lock lasts if its holder dies."""

Log = Sequence[ev.StoredEvent]

_SCOPED = re.compile("[0-9a-f]{24}:")


@dataclass(frozen=True, slots=True)
class Location:
    """Where a conversation is in the journal, or will be."""

    name: str
    thread_id: str
    user: str | None
    info: ThreadInfo | None = None
    """`None` if the thread does not exist yet."""


def name_of(thread_id: str, user: str | None) -> str:
    """The conversation's name as its user knows it: the thread's id, less the user's prefix."""
    return thread_id.removeprefix(scoped_id(user, ""))


class Conversations:
    def __init__(self, runner: Runner[Any]) -> None:
        self.runner = runner
        self.agent = runner.agent
        self.threads = runner.agent.threads
        self.tickets = Tickets(self.threads.store.journal)
        self._waits: dict[str, tuple[float, list[ev.Paused | ev.Transferred]]] = {}

    async def locate(
        self, user: str | None, name: str | None, key: str | None = None, *, any_owner: bool = False
    ) -> Location:
        """Find the user's conversation of that name, or choose the thread id for a new one.

        With no name, one is made from `key`, or at random. The name is also the thread's id, unless
        another user has that id: then it gets this user's prefix. With `any_owner`, a thread of
        that id is found whoever owns it.
        """
        if not (name or key):
            name = os.urandom(12).hex()
            return Location(name, name, user)
        name = (
            name or hashlib.sha256(f"request {key}".encode(errors="surrogatepass")).hexdigest()[:24]
        )
        if len(name) > MAX_ID:
            raise bad_request(f"A conversationId may have {MAX_ID} characters, not {len(name)}.")
        try:
            check_name(name, "conversationId")
        except UsageError as error:
            raise bad_request(str(error)) from None
        return await self.threads.store.call(partial(self._locate, user, name, any_owner))

    def _locate(self, user: str | None, name: str, any_owner: bool) -> Location:
        scoped = scoped_id(user, name)
        if (info := self.threads.info(scoped)) and info.user == user:
            return Location(name, scoped, user, info)
        if (info := self.threads.info(name)) and (any_owner or info.user == user):
            return Location(name, name, info.user, info)
        # A name that looks scoped would take the place of some other user's conversation.
        return Location(name, scoped if info or _SCOPED.match(name) else name, user)

    async def read(self, location: Location, about: Sequence[str] | None = None) -> Thread:
        """The whole thread or, given the ids of a request and its decisions, what those need."""
        if about is None:
            thread = await self.threads.aget(location.thread_id)
        else:
            thread = await self.threads.store.aopen(location.thread_id, about)
        if thread is None or thread.user != location.user:
            raise not_found(location.name)
        return thread

    @asynccontextmanager
    async def locked(self, user: str | None, name: str) -> AsyncIterator[None]:
        """Hold a lock that all servers on the journal share. It does not stop the thread's runs."""
        journal, token = self.threads.store.journal, new_id()
        lock = f"{PREFIX}lock {scoped_id(user, name)}"
        while True:
            with suppress(ThreadBusy):
                await asyncio.to_thread(journal.claim, lock, token, LOCK_SECONDS)
                break
            await asyncio.sleep(0.05)
        try:
            yield
        finally:
            with suppress(StorageError):  # it expires, and the block's work is saved
                await asyncio.to_thread(journal.release, lock, token)

    async def unread(self, location: Location) -> list[ev.Incoming]:
        """The messages in its inbox. Read these before the thread, which may take them in."""
        return await self.runner.held.messages(location.thread_id, location.user)

    async def pauses_of(self, info: ThreadInfo) -> list[Pending]:
        """The approvals and external calls that have waited in a thread."""
        asked = (e.pending for e in await self._waits_of(info) if isinstance(e, ev.Paused))
        return [pending for pending in asked if pending.kind != "question"]

    async def handoff_of(self, info: ThreadInfo) -> ev.Transferred | None:
        """The hand-off by which a person has the thread now, if one does."""
        return last_handoff(await self._waits_of(info)) if info.human else None

    async def _waits_of(self, info: ThreadInfo) -> list[ev.Paused | ev.Transferred]:
        """These are cached until the thread changes, as each listing asks about every thread."""
        updated, waits = self._waits.pop(info.id, (None, []))
        if updated != info.updated:
            log = await self.threads.aevents(info.id)
            waits = [event for event in log if isinstance(event, ev.Paused | ev.Transferred)]
        self._waits[info.id] = info.updated, waits
        if len(self._waits) > MAX_CACHED:
            del self._waits[next(iter(self._waits))]
        return waits


def branch_of(thread: Thread, position: int | None, fork_id: str) -> Thread:
    """A fork from just before the message at `position`, less the notes that were made for it."""
    kept = thread.events[:position]
    while kept and isinstance(last := kept[-1], ev.Noted) and last.kind != "system":
        kept.pop()
    fork = load_thread(thread.id, thread.user, kept).fork(id=fork_id, stopped=True)
    return with_doubts_of(thread, fork)


def last_handoff(log: Log) -> ev.Transferred | None:
    """The latest hand-off to a person."""
    return next((e for e in reversed(log) if isinstance(e, ev.Transferred) and e.human), None)
