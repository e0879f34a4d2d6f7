"""What a new conversation takes over from the one that its imported history came from.

A client that trims or edits its history still sends answers that may repeat a stranger's text, and
still expects the agent that it was handed to. Its messages say neither.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thinkact import Agent, ThinkactError, Thread
from thinkact.core import events as ev
from thinkact.core.thread import load_thread, with_doubts_of
from thinkact.core.wording import say
from thinkact.runs.tenants import agents_within
from thinkact.serve.access.shown import Conversation


@dataclass(frozen=True, slots=True)
class HistorySource:
    """The conversation that a history most likely came from."""

    conversation: Conversation
    ends: Sequence[int] = ()
    """For each of the user's messages in the history, the position of her next one there.

    It stops short where the conversation has no next one.
    """
    went_on: bool = False
    """Whether the user has said more there than the history has."""
    gave_all: bool = False
    """Whether every answer in the history is one that it gave."""


async def inheriting(
    agent: Agent[Any], imported: Thread, source: HistorySource | None, original: Thread | None
) -> Thread:
    """The imported thread, with the hand-off, stranger's mark and unknown outcomes it is due.

    Args:
        original: The source's thread.
    """
    events = (
        _handed_off(imported, source.ends, original) if source and original else imported.events
    )
    # An answer that we cannot trace may come from any conversation, so the worst is assumed.
    untraced = any(isinstance(e, ev.Replied) for e in events) and not (source and source.gave_all)
    if (original and original.untrusted) or (untraced and await _reads_strangers(agent)):
        words = say(imported.turn.language, "imported.may_quote")
        # Near the start, so that every later branch has it too.
        start = next((at for at, e in enumerate(events) if not isinstance(e, ev.Noted)), 0)
        events.insert(start, ev.Noted(words, untrusted=True, thread_id=imported.id))
    if len(events) != len(imported.events):
        imported = load_thread(imported.id, imported.user, events)
    return with_doubts_of(original, imported) if original else imported


def _handed_off(imported: Thread, ends: Sequence[int], original: Thread) -> list[ev.StoredEvent]:
    """The imported events, with each of the original's hand-offs in the turn that made it."""
    moves = [
        (at, event.to)
        for at, event in enumerate(original.events)
        if isinstance(event, ev.Transferred) and event.thread_id == original.id
    ]
    events, active, turn_ends = list[ev.StoredEvent](), "", iter(ends)
    for event in imported.events:
        events.append(event)
        if isinstance(event, ev.UserMessage):
            end = next(turn_ends, math.inf)
            if (due := next((to for at, to in reversed(moves) if at < end), "")) != active:
                events.append(ev.Transferred(to=(active := due), thread_id=imported.id))
    return events


async def _reads_strangers(agent: Agent[Any]) -> bool:
    try:
        tools = [tool for each in agents_within(agent) for tool in await each.settings.tools.all()]
    except ThinkactError:  # a toolset is out of reach, so we cannot tell
        return True
    return any(tool.untrusted for tool in tools)
