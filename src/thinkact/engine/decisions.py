"""Decisions that wait beside their thread, because only its run may write to it.

Whoever sent one has been told that it stands. So it beats a withdrawal or an expiry that comes
before the thread has taken it in.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from thinkact.core import codec
from thinkact.core import events as ev
from thinkact.core.journal import Journal
from thinkact.core.messages import Json
from thinkact.journal.entries import Entries

if TYPE_CHECKING:
    from thinkact.engine.run import Run


class HeldDecisions:
    """At most one for each pending. An event's `thread_id` is that of the top-level thread."""

    def __init__(self, journal: Journal) -> None:
        self.entries = Entries(journal, "held")

    def get(self, pending_id: str) -> ev.Decided | None:
        entry = self.entries.get(pending_id)
        return decision_in(entry.data) if entry else None

    def add(self, event: ev.Decided, agent: str | None, user: str | None) -> ev.Decided:
        """Hold a decision unless one is held already, and give the one that stands."""
        record = codec.to_record(event, event.thread_id)
        mine = {"agent": agent, "thread": event.thread_id, "event": record}
        standing = self.entries.update(event.pending_id, lambda data: data or mine, user=user)
        return event if standing is mine or standing is None else decision_in(standing)


def decision_in(data: Json) -> ev.Decided:
    event = codec.from_record(data["event"], data["thread"])
    assert isinstance(event, ev.Decided)
    return event


async def held_for(run: Run, pending_id: str) -> ev.Decided | None:
    if not run.log.journalled:
        return None
    store = run.log.store
    return await store.call(partial(HeldDecisions(store.journal).get, pending_id))


async def deny_unless_held(run: Run, denial: ev.Decided) -> ev.Decided | None:
    """Record a withdrawal or an expiry. If another decision is held, give that one instead.

    The denial is itself held until it is saved, so that no other is acknowledged meanwhile.
    """
    log, thread = run.log, run.log.thread
    if not log.journalled:
        log.record(denial)
        return None
    held, mine = HeldDecisions(log.store.journal), replace(denial, thread_id=thread.id)
    standing = await log.store.call(partial(held.add, mine, thread.agent, thread.user))
    if denial.pending_id not in run.state.decided:  # as it is, if one came in while we waited
        if standing is not mine and not standing.expired:
            return replace(standing, thread_id=denial.thread_id)
        log.record(denial)
    await log.save()
    await log.store.call(partial(held.entries.remove, denial.pending_id))
    return None
