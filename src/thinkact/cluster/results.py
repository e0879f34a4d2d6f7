"""What a run on a worker came to, read from its thread."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Literal

from thinkact.agent.agent import Agent
from thinkact.core import errors
from thinkact.core.errors import ThinkactError
from thinkact.core.events import Failed
from thinkact.core.result import Result
from thinkact.core.thread import Thread
from thinkact.engine.host import Host
from thinkact.tools.context import Context


async def result_of(agent: Agent[Any], thread: Thread) -> Result[Any]:
    turn, read_output = thread._state.turn, agent._setup.read_output
    if thread.status == "waiting":
        return Result("waiting", None, "", thread.pending, thread, turn.steps, turn.usage)
    if turn.end is None:
        error = _error_of(thread)
        error.thread = thread
        raise error
    answer, output = turn.end.answer, tuple[Any, ...]()
    if not turn.end.fallback:
        context = Context(None, thread.user, thread.id)
        with suppress(ValueError):
            output = (await Host().call(read_output, answer, context) if read_output else answer,)
    status: Literal["limit", "answered"] = "limit" if turn.limit else "answered"
    return Result(status, turn.limit, answer, [], thread, turn.steps, turn.usage, output)


def _error_of(thread: Thread) -> ThinkactError:
    last = thread._state.last
    if not isinstance(last, Failed):
        return ThinkactError(
            f"Thread {thread.id!r} is unfinished, and no worker has it. Check that the workers "
            "use this journal, then submit it with no message."
        )
    if thread.status == "cancelled":
        return ThinkactError(f"Thread {thread.id!r} was cancelled. Submit it to carry it on.")
    kind = getattr(errors, last.error, None)
    known = isinstance(kind, type) and issubclass(kind, ThinkactError)
    return kind(last.message) if kind and known else ThinkactError(last.message)
