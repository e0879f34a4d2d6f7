"""After a stranger's text, a call that acts waits for approval unless the user chose its aim."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from thinkact.core.events import CallFinished, Noted
from thinkact.core.messages import Call
from thinkact.core.protocol import ASK_USER
from thinkact.core.thread import Thread, state_of
from thinkact.core.wording import say
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset

_OWN_TOOLS = (ASK_USER, "read_result", "find_tools")  # which bring in no outside text


@dataclass(frozen=True)  # all are equal, so a sub-agent's calls are checked once
class Strangers(Toolset):
    """Keeps a stranger's text from choosing where a call acts, or what it carries away."""

    inherited = True

    def screens(self, thread: Thread) -> bool:
        return thread.untrusted

    async def before_call(self, call: Call, tool: Tool, context: Context[Any]) -> str | None:
        thread = context.thread
        if not (thread and thread.untrusted) or tool.contained or tool.resumable:
            return None
        # Imported here, so that a thread with no stranger's text pays nothing.
        from thinkact.extensions.destinations import reason_to_wait
        from thinkact.extensions.leaks import refuse_leaks

        if not tool.read_only:
            return await reason_to_wait(call, tool, thread, context)
        if tool.untrusted:
            await refuse_leaks(call, tool, thread, context.language)
        return None

    async def after_turn(self, context: Context[Any]) -> None:
        if context.thread and state_of(context.thread).past:
            from thinkact.core.sources import keep_up

            await keep_up(context.thread)

    async def on_erase(self, user: str) -> None:
        from thinkact.core.sources import forget_sources

        forget_sources(user)


async def mark_imported(
    thread: Thread, saved: int, tools: Callable[[], Awaitable[Sequence[Tool]]]
) -> list[Noted]:
    """Before a thread's first run, tell by the agent's tools who wrote its imported results.

    The first `saved` events cannot change, so this gives a note to record in place of their marks.
    """
    state = state_of(thread)
    results = {
        at: event
        for at, event in enumerate(state.events)
        if isinstance(event, CallFinished) and event.imported
    }
    # Nobody can vouch for a tool that the agent lacks, or for what a sub-agent had read.
    known = {each.name: each for each in await tools() if not each.resumable} if results else {}
    doubted = False
    for at, event in results.items():
        if tool := known.get(event.call.name):
            if at >= saved:
                state.events[at] = replace(event, imported=False, untrusted=tool.untrusted)
                state.untrusted |= tool.untrusted
            doubted |= tool.untrusted
        elif event.call.name not in _OWN_TOOLS:
            doubted = True
    if state.untrusted or not doubted:
        return []
    words = say(state.turn.language, "imported.may_quote")
    return [Noted(words, untrusted=True, thread_id=thread.id)]
