"""One tool step: record that calls start, run them, and record how each ends."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
import json
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any, cast

from thinkact.core import events as ev
from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import OutcomeUnknown, Refuse, ThinkactError, ToolError
from thinkact.core.events import Pending
from thinkact.core.files import File
from thinkact.core.messages import Call, Json, Outcome
from thinkact.core.moves import Blocked, approval, as_approved, first_try, is_stopped
from thinkact.core.observation import (
    MAX_CHARACTERS,
    Observation,
    Unfinished,
    observe,
    read_out,
    size_of,
)
from thinkact.core.secrets import hide_known, hide_secrets
from thinkact.core.state import Job, with_files
from thinkact.core.wording import say
from thinkact.engine import tracing
from thinkact.engine.attachments import shortened, with_text
from thinkact.engine.guards import Stage, checks_of, guarded, guarded_result, refused_result
from thinkact.engine.inbox import take_news
from thinkact.engine.log import log_failure
from thinkact.engine.run import NestingTool, Notes, Parked, Run
from thinkact.engine.twins import hold_up, twin_of
from thinkact.tools.context import REWRITTEN, ApprovalNeeded, Context
from thinkact.tools.tool import Tool

logger = logging.getLogger("thinkact")

_UNREAD: Context[Any] = Context(None, notes=Notes())
"""Stands in for the context of a call in which nothing can read one."""


async def perform(run: Run, jobs: list[Job]) -> None:
    """Run calls that are free to run together, and record how each ends."""
    if run.parent or len(run.state.jobs) > 1:
        for job in jobs:
            if twin := twin_of(run, job):
                await hold_up(run, job, twin)
                return  # the next move decides afresh
    tools = run.catalog.tools
    lane = [j for j in jobs if runs_on_caller(run, tools[j.call.name])] if len(jobs) > 1 else []
    try:
        await _start(run, [job for job in jobs if job not in lane[1:]] if lane else jobs)
        run.performing = True
        if len(jobs) == 1:
            await _finish(run, jobs[0])
        else:
            await _finish_together(run, jobs, lane)
    finally:
        run.performing = False
        for job in jobs:
            _note_end(run, job)


def _note_end(run: Run, job: Job) -> None:
    if ended := run.running.pop(job.call.id, None):
        ended.set()


async def screen(run: Run, jobs: list[Job]) -> None:
    """Show the calls to the toolsets and their approval rules. If one fails, its call waits."""
    for job in jobs:
        try:
            run.screened[job.call.id] = await _verdict(run, job)
        except Exception as error:
            what = f"The approval rule of {job.call.name!r}, or a hook, failed, so the call waits"
            log_failure(logging.ERROR, what, error)
            run.screened[job.call.id] = True
            _note_doubt(run, job)


def skip_screening(run: Run) -> None:
    """Pass the new calls that no toolset and no rule has to see, which saves them a move."""
    for toolset in run.having("before_call"):
        if toolset.screens(run.log.thread):
            return
    for job in run.state.jobs.values():
        tool = run.catalog.tools.get(job.call.name)
        if tool and not (job.late or callable(tool.approval)):
            run.screened[job.call.id] = tool.approval


async def _verdict(run: Run, job: Job) -> bool | str | Blocked:
    tool, context = run.catalog.tools[job.call.name], run.context(job)
    try:
        said = [
            await each.before_call(job.call, tool, context)
            for each in run.having("before_call")
            if each.screens(run.log.thread)
        ]
    except ToolError as error:
        return Blocked(hide_secrets(str(error)))
    if any(said):
        _note_doubt(run, job)
    need: object = tool.approval
    if callable(need):
        call = replace(job.call, arguments=tool.converted(job.call.arguments, context))
        need = await run.log.caller.consult(need, call, context)
    return " ".join(each for each in (need, *said) if each and isinstance(each, str)) or bool(need)


def _note_doubt(run: Run, job: Job) -> None:
    if run.log.thread.untrusted:
        run.suspect.add(job.call.id)


async def _start(run: Run, jobs: list[Job]) -> None:
    """Record that calls are about to run, and wait until that is durable."""
    for job in jobs:
        tool = run.catalog.tools[job.call.name]
        if not (job.child and job.attempts):
            call, repeats = as_approved(job, tool), first_try(run.state, job, tool)
            # A sub-agent acts only through the calls inside it.
            harmless = tool.read_only or tool.resumable
            run.log.record(
                ev.CallStarted(call, repeats, read_only=harmless, thread_id=run.state.id)
            )
            if not harmless and (run.parent or len(run.state.jobs) > 1):
                run.running[call.id] = asyncio.Event()
    try:
        await run.log.commit()  # write before acting
    except asyncio.CancelledError:  # their tools were not entered, so their outcome is known
        fresh = [job for job in jobs if job.attempts == 1 and not job.child]
        skipped = say(run.state.turn.language, "skipped")
        if not run.log.failure:
            run.log.record(
                *(
                    ev.CallFinished(j.call, skipped, "skipped", thread_id=run.state.id)
                    for j in fresh
                )
            )
        raise


async def _finish(run: Run, job: Job) -> None:
    """Make one attempt at a call, and record how it ended."""
    decisions = len(run.state.decided)
    with tracing.tool_span(run, job.call) as span:
        event = await Attempt(run, job).make()
        if span and isinstance(event, ev.CallFinished):
            tracing.note_result(span, event)
    if event:
        run.log.record(run.expiring(event) if isinstance(event, ev.Paused) else event)
    elif decisions == len(run.state.decided):  # a new decision may let it go on
        run.parked.add(job.call.id)


async def _finish_together(run: Run, jobs: list[Job], lane: list[Job]) -> None:
    """Run calls at once, except those in `lane`, which take turns on the caller's thread."""
    log = run.log
    tasks: dict[Job, asyncio.Task[None]] = {}

    async def work(job: Job) -> None:
        if job in lane[1:]:
            await tasks[lane[lane.index(job) - 1]]
            if not await _start_in_turn(run, job):
                return
        try:
            await _finish(run, job)
        finally:
            _note_end(run, job)
        await log.save()

    log.withheld.update(job.call.id for job in jobs)
    for job in jobs:
        tasks[job] = asyncio.create_task(work(job))
    try:
        # A failure waits for the others, as to cut them short would leave their outcomes unknown.
        for job, task in tasks.items():
            await asyncio.wait([task])
            await log.commit()
            log.withheld.discard(job.call.id)
            if job.result:
                await log.emit(job.result)
    except asyncio.CancelledError:
        for task in tasks.values():
            task.cancel()
        raise
    finally:
        outcomes = await asyncio.gather(*tasks.values(), return_exceptions=True)
    for outcome in outcomes:
        if outcome is not None:
            raise outcome


async def _start_in_turn(run: Run, job: Job) -> bool:
    """Start a call, unless those before it have used up the time or put it in doubt."""
    await take_news(run)
    if is_stopped(run.state, job, run.catalog.tools, run.spent) or twin_of(run, job):
        return False  # the next move sees to it
    await _start(run, [job])
    return True


class _HandOver(BaseException):
    """The call has reached a tool that the agent's caller runs."""


class _RunFailed(BaseException):
    """Carries a sub-agent's failure past the interceptors: it is the whole run's."""


def runs_on_caller(run: Run, tool: Tool) -> bool:
    """Whether a tool runs on the thread that called `run`: a sync one with no timeout."""
    return run.log.caller.blocking and bool(tool.function) and not (tool.is_async or tool.timeout)


class _Outputs:
    """Turns what a call shows, from any thread, into `Output` events ahead of its result."""

    def __init__(self, run: Run, call: Call) -> None:
        self._run = run
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._texts: deque[str] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._open = True

    def show(self, text: str) -> None:
        if self._open and text:
            self._texts.append(str(text))
            self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if self._open and self._texts and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(self._send())

    async def _send(self) -> None:
        while self._texts:
            text = "".join(self._texts.popleft() for _ in range(len(self._texts)))
            await self._run.log.emit(ev.Output(self._call, hide_known(text), self._run.state.id))

    async def flush(self) -> None:
        self._wake()
        self._open = False
        if self._sender:
            await self._sender

    def close(self) -> None:
        self._open = False
        if self._sender:
            self._sender.cancel()


class Attempt:
    """One attempt at one call: through the interceptors, into the tool, and back as an event."""

    def __init__(self, run: Run, job: Job) -> None:
        self._run = run
        self._job = job
        self._tool = run.catalog.tools[job.call.name]
        needs_context = self._tool.takes_context or run.settings.interceptors
        # What a call shows as it goes would pass no guard.
        shows = needs_context and run.log.has_listeners and not checks_of(run, "result")
        self._outputs = outputs = _Outputs(run, job.call) if shows else None
        self._untrusted = self._tool.untrusted
        self._context = _UNREAD
        if needs_context:
            more: dict[str, Any] = {"show": outputs.show} if outputs else {}
            if run.settings.guards or run.parent:
                more["guarded"] = self._guarded
            self._context = run.context(job, mark_untrusted=self._mark_untrusted, **more)
        self._language = run.state.turn.language
        self._entered = self._returned = False
        self._doubt: OutcomeUnknown | None = None
        self._refusal: Refuse | None = None
        self._text = ""
        """What the tool returned, if that is text."""

    async def _guarded(self, text: str, stage: Stage) -> str:
        try:
            return await guarded(self._run, checks_of(self._run, stage), text)
        except Refuse as refusal:
            self._refusal = refusal
            raise

    def _mark_untrusted(self) -> None:
        self._untrusted = True

    async def make(self) -> ev.CallFinished | ev.Paused | None:
        """The event that ends the attempt, or `None` if a thread inside the call is waiting."""
        if self._outputs is None:
            return await self._make()
        try:
            event = await self._make()
            await self._outputs.flush()
            return event
        finally:
            self._outputs.close()

    async def _make(self) -> ev.CallFinished | ev.Paused | None:
        run, call, started = self._run, self._job.call, time.monotonic()
        outcome: Outcome = "ok"
        try:
            seen = observe(await self._until_the_deadline(call))
            seen = seen if self._tool.reveals_keys else _without_keys(seen)
        except Parked:
            return None
        except _RunFailed as failure:
            raise failure.args[0] from failure.args[0].__cause__
        except _HandOver as handed:
            question = say(self._language, "external", name=call.name)
            return ev.Paused(Pending("external", question, handed.args[0]), thread_id=run.state.id)
        except ApprovalNeeded as needed:
            if not self._entered:
                return approval(run.state, self._job, run.catalog.tools, str(needed))
            logger.error("require_approval belongs in an interceptor, before proceed")
            outcome, seen = "unknown", Observation(self._unsure("Approval was asked for too late."))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            outcome, text = self._explain(error)
            seen = Observation(text)
        if self._doubt and not self._tool.read_only:  # even if an interceptor hid the error
            outcome = "unknown"
        seconds = round(time.monotonic() - started, 3)
        files = seen.files and tuple([await _as_shown(file) for file in seen.files])
        notes = dict(cast(Notes, self._context.notes).maps[0])
        if notes and run.settings.interceptors and self._text not in seen.text:
            notes[REWRITTEN] = True
        finished = ev.CallFinished(
            call,
            with_files(seen.text, files, self._language) if files else seen.text,
            outcome,
            seen.images,
            seconds,
            seen.structured,
            notes=notes or None,
            files=files,
            # A sub-agent's task, and so its answer, may carry what its parent has read.
            untrusted=self._untrusted or bool(self._job.child and run.state.top.untrusted),
            thread_id=run.state.id,
        )
        if self._refusal:
            return refused_result(run, finished, self._refusal)
        return await guarded_result(run, finished)

    def _unsure(self, cause: str) -> str:
        return say(self._language, "unknown", cause=cause)

    def _explain(self, error: BaseException) -> tuple[Outcome, str]:
        """The outcome of a call that raised, and the words for the model, with keys hidden."""
        tool, problem = self._tool, _describe(error)
        if isinstance(error, OutcomeUnknown) and not tool.read_only:
            return "unknown", self._unsure(problem)
        log_failure(logging.DEBUG, f"Tool {tool.name!r} failed", error)
        text = observe(say(self._language, "error", problem=problem)).text
        lost = self._returned and not tool.idempotent  # it acted, and its result was then lost
        # This try's failure says nothing of the one that was interrupted.
        retried = self._job.attempts > 1 and not (tool.resumable or tool.external)
        if lost or ((self._doubt or retried) and not tool.read_only):
            return "unknown", self._unsure(text + "\n")
        return "error", text

    async def _until_the_deadline(self, call: Call) -> Any:
        """Run the call within the turn's time limit.

        A sub-agent minds the limit itself, and the caller's thread cannot be stopped.
        """
        run, tool = self._run, self._tool
        if run.settings.interceptors and tool.intercepted:
            work = self._intercept(0, replace(call, arguments=copy.deepcopy(call.arguments)))
        else:
            work = self._invoke(call)
        if run.deadline is None or isinstance(tool, NestingTool) or runs_on_caller(run, tool):
            return await work
        return await self._within(run.deadline, work)

    async def _within(self, deadline: float | None, work: Awaitable[Any], cause: str = "") -> Any:
        try:
            async with asyncio.timeout_at(deadline) as timer:
                return await work
        except TimeoutError:
            if not timer.expired():
                raise
            if not self._entered:
                raise ToolError(say(self._language, "skipped")) from None
            raise OutcomeUnknown(cause or say(self._language, "interrupted")) from None

    async def _intercept(self, index: int, call: Call) -> Any:
        interceptors = self._run.settings.interceptors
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
        arguments = tool.bind(call.arguments, self._context)
        if not isinstance(tool, NestingTool):
            if tool.function is None:
                raise _HandOver(call)
            if self._run.spent == "seconds":
                raise ToolError(say(self._language, "skipped"))
        self._entered = True
        try:
            value = await self._enter(arguments)
        except OutcomeUnknown as doubt:
            self._doubt = doubt
            raise
        except asyncio.CancelledError:  # perhaps by an interceptor's own timeout
            self._doubt = OutcomeUnknown(say(self._language, "interrupted"))
            raise
        except (Exception, SystemExit) as error:
            from thinkact.core.failures import may_have_acted  # its patterns are slow to compile

            if not isinstance(tool, NestingTool) and may_have_acted(error):
                self._doubt = OutcomeUnknown(_describe(error) + "\n")
            raise
        self._returned, self._doubt = True, None
        self._text = value if isinstance(value, str) else ""
        return value

    async def _enter(self, arguments: Json) -> Any:
        run, tool = self._run, self._tool
        if isinstance(tool, NestingTool):
            try:
                return await tool.enter(run, self._job, arguments)
            except ThinkactError as error:
                raise _RunFailed(error) from error
        assert tool.function
        function = functools.partial(tool.function, **arguments)
        if runs_on_caller(run, tool):
            value = await run.log.caller.on_caller(lambda: read_out(function()))
            return await self._within(run.deadline, _settled(value))
        if tool.timeout is None:
            return await _off_the_caller(function, tool.is_async)
        deadline = asyncio.get_running_loop().time() + tool.timeout
        cause = say(self._language, "timed_out", seconds=tool.timeout)
        return await self._within(deadline, _off_the_caller(function, tool.is_async), cause)


def _without_keys(seen: Observation) -> Observation:
    if (text := hide_known(seen.text)) == seen.text:
        return seen
    try:
        structured = seen.structured and json.loads(text) is not None
    except ValueError:  # the key was a number
        structured = False
    return seen._replace(text=text, structured=structured)


async def _as_shown(file: File) -> File:
    file = await with_text(file)
    return shortened(file.with_text(hide_known(file.text)) if file.text else file)


def _describe(error: BaseException) -> str:
    words = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
    return hide_secrets(words.removesuffix(": "))


async def _off_the_caller(function: Callable[[], Any], is_async: bool) -> Any:
    if is_async:
        return await _settled(function())
    return await _settled(await in_new_thread(lambda: read_out(function())))


async def _taking_turns(items: Iterator[Any]) -> AsyncGenerator[Any, None]:
    """Read an iterator on the event loop, and let other tasks and timeouts run as it goes."""
    paused = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - paused > 0.01:
            await asyncio.sleep(0)
            paused = time.monotonic()


async def _settled(value: Any) -> Any:
    """The value, once it has been awaited or, up to the size limit, read."""
    if type(value) is str:
        return value
    if inspect.isawaitable(value):
        value = await value
        value = _taking_turns(value) if isinstance(value, Iterator) else read_out(value)
        if inspect.isawaitable(value):
            return await _settled(value)
    if not isinstance(value, AsyncIterator):
        return value
    items, size = [], 0
    async for item in value:
        items.append(item)
        if (size := size + size_of(item)) > MAX_CHARACTERS:
            if isinstance(value, AsyncGenerator):
                await value.aclose()
            return Unfinished(items)
    return items
