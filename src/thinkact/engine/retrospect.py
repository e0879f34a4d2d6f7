"""The prompt behind a past step, rebuilt from the log."""

from __future__ import annotations

from typing import Any

from thinkact.core.errors import UsageError
from thinkact.core.events import Replied
from thinkact.core.model import Request
from thinkact.core.thread import Thread
from thinkact.engine.host import Host
from thinkact.engine.log import Log
from thinkact.engine.prompt import Prompt
from thinkact.engine.run import Run, Setup
from thinkact.tools.context import Context


async def prompt_before(setup: Setup, thread: Thread, position: int, deps: Any) -> Request:
    events = thread.events
    if not (0 <= position < len(events) and isinstance(events[position], Replied)):
        raise UsageError(f"The event at position {position} is not one of the model's replies.")
    past, host = Thread(thread.id, user=thread.user), Host()
    for event in events[:position]:
        past._append(event)
    context = Context(deps, thread.user, thread.id)
    top = Run(setup, past._state, Log(past, host, None, 0), host, context)
    run = await top.find(events[position].thread_id)
    if run is None:
        raise UsageError("That reply came from a sub-agent that this agent no longer has.")
    return await Prompt(run).request(run.state.turn.limit is not None, may_compact=False)
