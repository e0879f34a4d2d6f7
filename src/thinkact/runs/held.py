"""Decisions and messages that wait in the journal, because their thread is being run.

Only a thread's run may write to it. So each is kept in an entry beside the thread, and removed once
the thread has taken it in. Every open runner tries to deliver them, so the right one does.
"""

from __future__ import annotations

import asyncio
import json
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from thinkact.core import events as ev
from thinkact.core.errors import Overloaded, ThreadBusy, UsageError
from thinkact.core.events import Approve, Decision
from thinkact.core.thread import already_decided, decided, is_same
from thinkact.engine.admission import Guarded
from thinkact.engine.agent import Agent
from thinkact.engine.decisions import HeldDecisions, decision_in
from thinkact.engine.guards import GuardedDeny
from thinkact.engine.inbox import Inboxes
from thinkact.journal.entries import JournalEntry
from thinkact.runs.background import failure_logged
from thinkact.runs.submission import Executor, Submission

IDLE_SECONDS = 1.0
RETRY_SECONDS = 0.25

_UNDELIVERED = "Could not deliver a decision or a message that is held"

logger = logging.getLogger("thinkact")


class Held:
    """Keeps such decisions, and delivers them and the inboxes' messages."""

    def __init__(self, agent: Agent[Any]) -> None:
        self.delivering = False
        self._agent = agent
        self._store = agent.threads.store
        self._held = HeldDecisions(self._store.journal)
        self._decisions = self._held.entries
        self._inboxes = Inboxes(self._store.journal)

    async def events(self) -> list[ev.Decided]:
        """The decisions that have been taken, and are not in their threads yet."""
        return [decision_in(entry.data) for entry in await self._store.call(self._decisions.list)]

    async def messages(self, thread_id: str, user: str | None) -> list[ev.Incoming]:
        """The messages in a thread's inbox, of which the thread may have some already."""
        return await self._store.call(lambda: self._inboxes.read(thread_id, user))

    async def check(self, asked: Submission) -> None:
        """Refuse a decision that differs from one that is held."""
        for pending_id, decision in asked.decisions.items():
            if standing := await self._store.call(partial(self._held.get, pending_id)):
                _check_same(standing, decided(pending_id, decision, asked.thread_id))

    async def keep(self, asked: Submission) -> bool:
        """Hold a submission's decisions. Returns whether its thread is there to take them."""
        thread = await self._store.aopen(asked.thread_id, asked.decisions)
        if not (thread and thread.user == asked.user):
            return False
        new = [pair for pair in asked.decisions.items() if thread.check_decision(*pair)]
        # A trial on this copy, which is saved nowhere, refuses whatever the real thread would.
        trial = self._agent.replace(journal=None, listeners=())
        await trial.aaccept(thread=thread, decisions=asked.decisions)
        for pair in new:
            mine = decided(*pair, thread.id)
            add = partial(self._held.add, mine, self._agent.name, asked.user)
            _check_same(await self._store.call(add), mine)
        # Another process may have had its own decision taken in, and let go, since we read.
        if new and (now := await self._store.aopen(thread.id, asked.decisions)):
            try:
                for pair in new:
                    now.check_decision(*pair)
            except UsageError:
                await self.drop(asked)
                raise
        return True

    async def drop(self, asked: Submission) -> None:
        """Let go of a submission's decisions. A courier removes any that this cannot."""
        for pending_id in asked.decisions:
            with suppress(ThreadBusy):
                await self._store.call(partial(self._decisions.remove, pending_id))

    async def deliver_all(self, executor: Executor) -> None:
        """Go on handing what is held to its threads, each as soon as it is free."""
        while True:
            pause = IDLE_SECONDS
            with failure_logged(_UNDELIVERED):
                work = [(self._deliver, e) for e in await self._store.call(self._decisions.list)]
                work += [(self._wake, e) for e in await self._store.call(self._inboxes.all)]
                for deliver, entry in work:
                    with failure_logged(_UNDELIVERED):
                        try:
                            if entry.data["agent"] in (None, self._agent.name):
                                await deliver(entry, executor)
                        except (ThreadBusy, Overloaded):
                            pause = RETRY_SECONDS
            await asyncio.sleep(pause)

    async def _deliver(self, entry: JournalEntry, executor: Executor) -> None:
        event = decision_in(entry.data)
        thread = await self._store.aopen(event.thread_id, [entry.key])
        decision = _decision_of(event)
        try:
            if thread and thread.check_decision(entry.key, decision):
                asked = Submission(thread.id, entry.user, None, {entry.key: decision})
                await executor.start(asked, len(thread.log))
        except UsageError as error:  # another decision came first, or the call waits no more
            logger.warning("A decision on thread %r came too late: %s", event.thread_id, error)
        await self._store.call(lambda: self._decisions.remove(entry.key))

    async def _wake(self, entry: JournalEntry, executor: Executor) -> None:
        """Start a run for messages that the last one ended without."""
        ids = {letter["id"] for letter in entry.data["letters"]}
        thread = await self._store.aopen(entry.key, ids)
        if thread and thread.user == entry.user and not all(map(thread.has, ids)):
            await executor.start(Submission(thread.id, thread.user), len(thread.log))
        else:
            await self._store.call(lambda: self._inboxes.clear(entry.key, ids))


def _check_same(standing: ev.Decided, event: ev.Decided) -> None:
    if not is_same(standing, event):
        raise already_decided(standing)


def _decision_of(event: ev.Decided) -> Decision:
    if event.verdict == "approve":
        return Approve(event.arguments, event.by)
    if event.verdict == "deny":
        return GuardedDeny(event.text, event.by, note=event.note, withdrawn=event.withdrawn)
    value = json.loads(event.text) if event.structured else event.text
    return Guarded([value, *event.images] if event.images else value)
