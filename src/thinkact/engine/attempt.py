"""One attempt at one call: through the interceptors, into the tool, and back as an event."""

from __future__ import annotations

import asyncio
import copy
import inspect
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

from thinkact.core import events as ev
from thinkact.core.errors import OutcomeUnknown, ThinkactError, ToolError
from thinkact.core.messages import Call, Json
from thinkact.core.pauses import Pending
from thinkact.core.state import Job
from thinkact.core.wording import say
from thinkact.engine.catalog import Parked, RunTool
from thinkact.engine.host import in_new_thread
from thinkact.engine.run import Run
from thinkact.tools.context import ApprovalNeeded
from thinkact.tools.observation import Observation, observe
from thinkact.tools.tool import Tool

logger = logging.getLogger("thinkact")


class _HandOver(BaseException):
    """The call has reached a tool that the agent's caller runs."""


class _RunFailed(BaseException):
    """Carries a sub-agent's failure past the interceptors: it is the whole run's."""


def runs_on_caller(run: Run, tool: Tool) -> bool:
    return run.host.blocking and bool(tool.function) and not (tool._is_async or tool.timeout)


class Attempt:
    def __init__(self, run: Run, job: Job) -> None:
        self._run = run
        self._job = job
        self._tool = run.catalog.tools[job.call.name]
        self._context = run.context_for(job)
        self._language = run.state.turn.language
        self._entered = self._returned = False
        self._doubt: OutcomeUnknown | None = None

    async def make(self) -> ev.CallFinished | ev.Paused | None:
        """`None` means that a thread inside the call is waiting."""
        run, call, started = self._run, self._job.call, time.monotonic()
        outcome: ev.Outcome = "ok"
        try:
            if run.setup.interceptors and self._tool._intercepted:
                value = await self._intercept(
                    0, replace(call, arguments=copy.deepcopy(call.arguments))
                )
            else:
                value = await self._invoke(call)
            seen = observe(value)
        except Parked:
            return None
        except _RunFailed as failure:
            raise failure.args[0] from failure.args[0].__cause__
        except _HandOver as handed:
            question = say(self._language, "external", name=call.name)
            return ev.Paused(Pending("external", question, handed.args[0]), thread_id=run.state.id)
        except ApprovalNeeded as needed:
            if not self._entered:
                question = str(needed) or say(self._language, "approve", name=call.name)
                return ev.Paused(Pending("approval", question, call), thread_id=run.state.id)
            logger.error("require_approval belongs in an interceptor, before proceed")
            outcome, seen = "unknown", Observation(self._unsure("Approval was asked for too late."))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            outcome, text = self._explain(error)
            seen = Observation(text)
        if self._doubt:  # whatever an interceptor made of it
            outcome = "unknown"
        seconds = round(time.monotonic() - started, 3)
        return ev.CallFinished(
            call, seen.text, outcome, seen.images, seconds, seen.structured, thread_id=run.state.id
        )

    def _unsure(self, cause: str) -> str:
        return say(self._language, "unknown", cause=cause)

    def _explain(self, error: BaseException) -> tuple[ev.Outcome, str]:
        if isinstance(error, OutcomeUnknown):
            return "unknown", self._unsure(str(error))
        logger.debug("Tool %r failed", self._tool.name, exc_info=error)
        problem = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
        text = observe(say(self._language, "error", problem=problem.removesuffix(": "))).text
        if self._returned and not self._tool.idempotent:  # it acted, and its result was then lost
            return "unknown", self._unsure(text + "\n")
        return "error", text

    async def _intercept(self, index: int, call: Call) -> Any:
        interceptors = self._run.setup.interceptors
        if index == len(interceptors):
            return await self._invoke(call)

        async def proceed(changed: Call = call, /) -> Any:
            if changed.name != call.name:
                raise TypeError("an interceptor may change a call's arguments, but not its name")
            return await self._intercept(index + 1, replace(call, arguments=changed.arguments))

        return await interceptors[index](call, self._context, proceed)

    async def _invoke(self, call: Call) -> Any:
        tool = self._tool
        if self._doubt and not tool.idempotent:
            raise self._doubt  # an interceptor that retries must not repeat it either
        arguments = tool._bind(call.arguments, self._context)
        if isinstance(tool, RunTool):
            try:
                return await tool.enter(self._run, self._job, arguments)
            except ThinkactError as error:
                raise _RunFailed(error) from error
        if tool.function is None:
            raise _HandOver(call)
        self._entered, self._doubt = True, None
        try:
            value = await self._within_time(tool.function, arguments)
        except OutcomeUnknown as doubt:
            self._doubt = doubt
            raise
        except asyncio.CancelledError:  # perhaps by an interceptor's own timeout
            self._doubt = OutcomeUnknown(say(self._language, "interrupted"))
            raise
        self._returned = True
        return value

    async def _within_time(self, function: Callable[..., Any], arguments: Json) -> Any:
        run, seconds = self._run, self._tool.timeout
        if runs_on_caller(run, self._tool):
            return await _settled(await run.host.on_caller(lambda: _whole(function(**arguments))))
        if run.deadline is not None:
            left = max(run.deadline - asyncio.get_running_loop().time(), 0)
            seconds = min(seconds or left, left)
        try:
            async with asyncio.timeout(seconds) as timer:
                if self._tool._is_async:
                    return await _settled(_whole(await function(**arguments)))
                return await _settled(await in_new_thread(lambda: _whole(function(**arguments))))
        except TimeoutError:
            if not timer.expired():
                raise
            cause = say(self._language, "timed_out", seconds=round(seconds or 0, 2))
            raise OutcomeUnknown(cause) from None


def _whole(value: Any) -> Any:
    """A generator or a cursor does its work as it is read, so read it where it was made."""
    return list(value) if type(value) is not str and isinstance(value, Iterator) else value


async def _settled(value: Any) -> Any:
    if type(value) is str:
        return value
    if isinstance(value, AsyncIterator):
        return [item async for item in value]
    return await value if inspect.isawaitable(value) else value
