"""After a stranger's text, a call that acts waits for approval unless the user chose its aim."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from thinkact.core.messages import Call
from thinkact.core.thread import Thread
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset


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
