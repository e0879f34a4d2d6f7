"""Where a run meets long-term memory: recall as a turn starts, and keep what happened."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from thinkact.core.events import Noted, StoredEvent, UserMessage
from thinkact.core.language import Language, language_of
from thinkact.core.messages import Message
from thinkact.engine.history import Compact, Window
from thinkact.tools.context import Context

if TYPE_CHECKING:
    from thinkact.engine.run import Run

logger = logging.getLogger("thinkact")


class LongTermMemory(Protocol):
    async def _recall(
        self, task: str, context: Context[Any], language: Language, shown: Sequence[Message]
    ) -> str:
        """`shown` is what the model will see anyway, and so need not be recalled."""

    async def _keep(self, context: Context[Any], events: Sequence[tuple[int, StoredEvent]]) -> None:
        """Takes events with their positions, some of which it has been given before."""


async def recall(run: Run, task: str) -> list[Noted]:
    """An event, not a part of the system prompt, so that the cached prefix holds."""
    memory = run.setup.memory
    text = memory and await memory._recall(task, run.context, language_of(task), _shown(run))
    return [Noted(text, "memory", thread_id=run.state.id)] if text else []


def _shown(run: Run) -> Sequence[Message]:
    state, history = run.state, run.setup.history
    messages: Sequence[Message] = state.messages[
        state.compacted.messages if state.compacted else 0 :
    ]
    if isinstance(history, Window):
        messages = history(messages)
    elif not isinstance(history, Compact):  # a user's own function may show anything
        return ()
    if getattr(run.setup.protocol.current, "places_memory", False):
        return [message for message in messages if message.kind != "memory"]
    return messages


async def keep(run: Run) -> None:
    """Offers the turn before this one too, in case a crash or a cancel left it unkept."""
    if run.setup.memory is None:
        return
    events, recent, messages = run.log.thread._events, [], 0
    for position in reversed(range(len(events))):
        event = events[position]
        if event.thread_id == run.state.id:
            recent.append((position, event))
            messages += isinstance(event, UserMessage) and not event.answers
            if messages == 2:
                break
    try:
        await run.setup.memory._keep(run.context, recent[::-1])
    except Exception as error:  # the thread has it all, and the next run tries again
        logger.warning("This turn could not be added to the memory: %s", error)
