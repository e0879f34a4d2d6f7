"""Messages for a thread that is running. Only its run may write to it, so they wait beside it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast
from weakref import WeakSet

from thinkact.core import codec
from thinkact.core import events as ev
from thinkact.core.errors import Overloaded
from thinkact.core.files import pack, unpack
from thinkact.core.journal import Journal
from thinkact.core.messages import Json
from thinkact.core.state import State
from thinkact.core.thread import Thread, state_of
from thinkact.journal.entries import Entries, JournalEntry
from thinkact.journal.in_memory import InMemoryJournal

if TYPE_CHECKING:
    from thinkact.engine.run import Run

MAX_UNREAD = 100

_ever_used: WeakSet[Journal] = WeakSet()
"""The in-memory journals that have had a message. An agent's own is not read until then."""


class Inboxes:
    """Each thread's unread messages. One stays until the thread has it, and is known by its id."""

    def __init__(self, journal: Journal) -> None:
        self._entries = Entries(journal, "inbox")

    def put(self, thread: Thread, event: ev.Incoming) -> None:
        letter = {
            "id": event.request_id,
            "event": codec.to_record(event, thread.id),
            "files": pack([event]),
        }

        def add(data: Json | None) -> Json:
            letters = data["letters"] if data else []
            if len(letters) >= MAX_UNREAD:
                raise Overloaded(MAX_UNREAD, "unread messages in one thread")
            new = [] if any(each["id"] == letter["id"] for each in letters) else [letter]
            return {"agent": thread.agent, "letters": letters + new}

        if isinstance(journal := self._entries.journal, InMemoryJournal):
            _ever_used.add(journal)
        self._entries.update(thread.id, add, user=thread.user)

    def is_surely_empty(self, thread_id: str) -> bool:
        return self._entries.surely_lacks(thread_id)

    def read(self, thread_id: str, user: str | None) -> list[ev.Incoming]:
        entry, events = self._entries.get(thread_id), []
        for letter in entry.data["letters"] if entry and entry.user == user else ():
            events.append(cast(ev.Incoming, codec.from_record(letter["event"], thread_id)))
            unpack(letter["files"], events[-1:])
        return events

    def clear(self, thread_id: str, taken: Container[str | None] | None = None) -> None:
        """Remove the messages with those ids, or all."""

        def rest(data: Json | None) -> Json | None:
            if data is None or taken is None:
                return None
            letters = [letter for letter in data["letters"] if letter["id"] not in taken]
            return data | {"letters": letters} if letters else None

        self._entries.update(thread_id, rest)

    def all(self) -> list[JournalEntry]:
        return self._entries.list()


def letters_for(thread: Thread, journal: Journal) -> list[ev.Incoming]:
    """What is in a thread's inbox. This blocks, so that `thread.has` need not."""
    if events := Inboxes(journal).read(thread.id, thread.user):
        state_of(thread).load_for(event.request_id for event in events)
    return events


async def unread(run: Run, events: list[ev.Incoming] | None = None) -> list[ev.Incoming]:
    """The messages that wait for this run's thread, and that it does not have yet.

    `events` is what the inbox holds, if it has just been read.
    """
    log, thread = run.log, run.log.thread
    if not (log.journalled and (log.store.user_configured or log.store.journal in _ever_used)):
        return []
    # It is nearly always empty, and a trip to the journal's thread costs more than the look.
    if events is None and not Inboxes(log.store.journal).is_surely_empty(thread.id):
        events = await log.store.call(lambda: letters_for(thread, log.store.journal))
    if not events:
        return []
    log.letters.update(event.request_id for event in events)
    return [event for event in events if not thread.has(event.request_id)]


async def clear_read(run: Run) -> None:
    """Empty the inbox of what the thread has. Call this once that has been saved."""
    log, thread = run.log, run.log.thread
    if taken := {letter for letter in log.letters if thread.has(letter)}:
        log.letters -= taken
        await log.store.call(lambda: Inboxes(log.store.journal).clear(thread.id, taken))


async def take_news(run: Run, events: list[ev.Incoming] | None = None) -> None:
    """Steer the turn with what has come, unless a guard is ending it: that starts the next."""
    if not run.state.top.turn.refusal:
        steer(run, await unread(run, events))


async def commit_and_take_news(run: Run) -> None:
    """Both in one trip to the journal's thread, unless listeners could take time in between."""
    log, read = run.log, None
    if log.store.in_memory or log.may_linger:
        await log.commit()
        await take_news(run)
        return

    def read_too() -> None:
        nonlocal read
        with suppress(Exception):  # it must not fail the write, and is then tried by itself
            read = letters_for(log.thread, log.store.journal)

    await log.save(read_too)
    await log.commit()
    await take_news(run, read)


def steer(run: Run, events: Sequence[ev.Incoming]) -> None:
    """Record messages in the turn that is under way."""
    for event in events:
        if not run.log.thread.has(event.request_id):  # a sub-agent may have been quicker
            run.log.record(joined := in_turn(run.state.top, event))
            if isinstance(joined, ev.UserMessage) and joined.answers:
                run.parked.clear()  # whoever asked can go on


def in_turn(state: State, event: ev.Incoming) -> ev.Incoming:
    """The message as a part of the turn that is under way."""
    if isinstance(event, ev.UserMessage):
        return as_answer(state, event) or replace(event, steers=True)
    return event


def as_answer(
    state: State, event: ev.Incoming, decided: Container[str] = ()
) -> ev.UserMessage | None:
    """The message as the answer to a question, if one waits and the user writes to the model."""
    if isinstance(event, ev.UserMessage) and event.kind == "user" and not state.human:
        for owner, job in state.open_jobs():
            if job.pending and job.pending.kind == "question" and job.pending.id not in decided:
                return replace(event, answers=job.pending.id, thread_id=owner.id)
    return None
