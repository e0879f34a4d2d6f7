"""Runs as tasks in this process: starting them, finding orphans, and stopping between steps."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from thinkact.core import events as ev
from thinkact.core.errors import Overloaded, Stopping, ThinkactError, ThreadBusy
from thinkact.core.events import Pending
from thinkact.core.journal import busy
from thinkact.core.messages import new_id
from thinkact.core.thread import Thread, state_of
from thinkact.engine.admission import RunRequest
from thinkact.engine.agent import Agent
from thinkact.engine.callers import DepsFor, RunCaller, call_hook
from thinkact.engine.execution import execute
from thinkact.engine.log import log_failure
from thinkact.engine.threads import ThreadInfo, info_of
from thinkact.runs.background import failure_logged
from thinkact.runs.live import Live
from thinkact.runs.notifications import Notifier
from thinkact.runs.submission import Submission, approvals
from thinkact.runs.tenants import Tenants
from thinkact.tools.context import Context

SWEEP_SECONDS = 3.0
SWEEP_SHARE = 0.05
"""The most of its time that a process spends listing threads, however many wait."""
SETTLE_SECONDS = 2.0
"""A thread saved more lately than this may be a fork or an import that is about to be used."""
GRACE_SECONDS = 2.0
BURST = 16
"""After this many deltas, readers get a turn even if the model never pauses."""
GATHER_SECONDS_PER_RUN = 0.001
LONGEST_GATHER_SECONDS = 0.5
CALM_RUNS = 16
"""With more runs than this, events are gathered, so that a busy process writes larger pieces."""

_BETWEEN_STEPS = ev.UserMessage | ev.Decided | ev.Deferred | ev.CallFinished | ev.Unreadable

logger = logging.getLogger("thinkact")


class _Task(RunCaller):
    """One thread's run. It publishes the run's events, in the log's order, for readers."""

    streaming = joins_deltas = True
    task: asyncio.Task[None]

    def __init__(self, executor: LocalExecutor, position: int) -> None:
        self.live = Live(position)
        self.accepted = self.decided_meanwhile = False
        self.settled = asyncio.Event()
        """Set once the submission is accepted or refused."""
        self._executor = executor
        self._thread: Thread | None = None
        self._saved = position
        self._deltas = 0

    @property
    def acting(self) -> bool:
        return bool(self._thread and self._thread.running_calls)

    def admitted(self, thread: Thread) -> None:
        self._thread, self.accepted = thread, True
        self.settled.set()

    async def saved(self, thread: Thread, position: int) -> None:
        event, self._saved = state_of(thread).events[position], position + 1
        self.admitted(thread)
        # The answer waits for the end, so that whoever reads it finds the thread free.
        if not (isinstance(event, ev.Answered) and event.thread_id == thread.id):
            self._publish_saved()
        if self._executor.stopping and isinstance(event, _BETWEEN_STEPS) and not self.acting:
            self.task.cancel()
            await asyncio.sleep(GRACE_SECONDS)  # the cancel lands here, before a call can start

    async def deliver(self, event: ev.Event) -> None:
        if isinstance(event, ev.Delta | ev.Retrying | ev.Output):
            self.live.publish(event, self._executor.gather_seconds)
            self._deltas += 1
            if self._deltas % BURST == 0:
                await asyncio.sleep(0)

    def _publish_saved(self) -> None:
        if self._thread:
            for event in state_of(self._thread).events[self.live.position : self._saved]:
                self.live.publish(event, self._executor.gather_seconds)

    def end(self) -> None:
        self._publish_saved()
        self.live.end()
        self.settled.set()


class LocalExecutor:
    """Runs each submission as a task, and carries on the threads that no process holds."""

    def __init__(
        self,
        tenants: Tenants,
        deps: DepsFor | None,
        approve: Callable[[Pending], bool] | None,
        max_runs: int,
        stop_seconds: float,
        notifier: Notifier,
    ) -> None:
        self.stopping = False
        self.approve = approve
        self.leaves_alone: Callable[[Thread], object] = lambda _: False
        """Whether an unfinished thread is some other program's to carry on."""
        self.reply_seconds = min(GRACE_SECONDS, stop_seconds)
        """How long a stop waits for a model's reply."""
        self._tenants = tenants
        self._agent = tenants.agent
        self._deps = deps
        self._max_runs = max_runs
        self._stop_seconds = stop_seconds
        self._notifier = notifier
        self._runs: dict[str, _Task] = {}
        self._sweeper: asyncio.Task[None] | None = None

    @property
    def gather_seconds(self) -> float:
        """How long an event may wait for more, before its readers are woken."""
        if len(self._runs) <= CALM_RUNS:
            return 0
        return min(len(self._runs) * GATHER_SECONDS_PER_RUN, LONGEST_GATHER_SECONDS)

    def live(self, thread_id: str) -> Live | None:
        run = self._runs.get(thread_id)
        return run.live if run else None

    async def start(self, asked: Submission, position: int) -> Live:
        while earlier := self._runs.get(asked.thread_id):
            if not earlier.accepted:
                await earlier.settled.wait()
                continue
            if not asked.only_decides:
                raise busy(asked.thread_id)
            agent = await self._tenants.agent_for(asked.user)
            await agent.aaccept(thread=asked.thread_id, decisions=asked.decisions, user=asked.user)
            if not earlier.task.done():
                earlier.decided_meanwhile = True
                return earlier.live
            await earlier.live.over()
        run = self._launch(asked, asked.thread_id, position)
        await run.settled.wait()
        if not run.accepted:
            raise run.live.error or Stopping()
        return run.live

    def carry_on(self, thread: Thread) -> Live:
        """Run a copy of a thread. The engine refuses it if the thread has moved on since."""
        if thread.id in self._runs:
            raise busy(thread.id)
        return self._launch(Submission(thread.id, thread.user), thread, len(thread.log)).live

    def _launch(self, asked: Submission, thread: str | Thread, position: int) -> _Task:
        if self.stopping:
            raise Stopping
        if len(self._runs) >= self._max_runs:
            raise Overloaded(self._max_runs, "runs")
        run = self._runs[asked.thread_id] = _Task(self, position)

        def finish(_: object) -> None:  # also for a task that is cancelled before it starts
            del self._runs[asked.thread_id]
            run.end()

        run.task = asyncio.create_task(self._carry_out(run, asked, thread))
        run.task.add_done_callback(finish)
        return run

    async def _carry_out(self, run: _Task, asked: Submission, thread: str | Thread) -> None:
        threads, imported = self._agent.threads, False
        try:
            imported = await asked.import_history(threads)
            if isinstance(thread, Thread):
                agent = await self._tenants.agent_of(thread)
            else:
                agent = _with_clients_parts(await self._tenants.agent_for(asked.user), asked)
            async with self._notifier.watching(asked.thread_id, run.live.position):
                await self._run_to_rest(run, agent.unattended(), asked, thread)
        except Exception as error:
            run.live.error = error
            if not isinstance(error, ThinkactError):
                log_failure(logging.ERROR, f"Could not run thread {asked.thread_id!r}", error)
            elif run.accepted and not isinstance(error, ThreadBusy):
                logger.warning("Thread %r failed: %s", asked.thread_id, error)
            if imported and not (run.accepted or isinstance(error, ThreadBusy)):
                await asked.drop_history(threads)  # or it would be carried on

    async def _run_to_rest(
        self, run: _Task, agent: Agent[Any], asked: Submission, thread: str | Thread
    ) -> None:
        while True:
            waiting = await self._run(run, agent, asked, thread)
            decisions = approvals(waiting, self.approve)
            # A decision that came as the run ended is in the journal, with no run to act on it.
            late, run.decided_meanwhile = run.decided_meanwhile and waiting, False
            if not (decisions or late):
                return
            asked = replace(asked, message=None, decisions=decisions, request_id=new_id())
            thread = asked.thread_id

    async def _run(
        self, run: _Task, agent: Agent[Any], asked: Submission, thread: str | Thread
    ) -> list[Pending]:
        """Run the thread once, and return what it then waits for."""
        deps = await call_hook(self._deps, asked.user) if self._deps else None
        request = RunRequest(
            asked.message,
            thread,
            asked.decisions,
            asked.user,
            deps,
            asked.request_id,
            asked.timezone,
        )
        result = await execute(agent.settings, agent.threads.store, request, run)
        run.admitted(result.thread)  # a repeat of an earlier turn's request records nothing
        return result.pending

    def open(self) -> None:
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = asyncio.create_task(self._sweep(), context=contextvars.Context())

    async def _sweep(self) -> None:
        """Carry on this agent's threads that a dead or stopped process left with work to do."""
        while True:
            began, infos = time.monotonic(), []
            with failure_logged("Could not look for unfinished threads"):
                infos = await self._agent.threads.store.call(self._open_elsewhere)
            pause = max(SWEEP_SECONDS, min((time.monotonic() - began) / SWEEP_SHARE, 60))
            for info in (info for info in reversed(infos) if self._has_work(info)):
                fresh = abs(time.time() - info.updated) < SETTLE_SECONDS
                if not fresh and self._agent.owns(info) and self._has_room(info.id):
                    with failure_logged(f"Could not carry on thread {info.id!r}"):
                        await self._adopt(info.id)
            await asyncio.sleep(pause)

    def _open_elsewhere(self) -> list[ThreadInfo]:
        """The threads that wait or are unfinished, less those that run here. This blocks."""
        journal = self._agent.threads.store.journal
        heads = [*journal.heads(status="waiting"), *journal.heads(status="unfinished")]
        return [info_of(head) for head in heads if head.id not in self._runs]

    def _has_work(self, info: ThreadInfo) -> bool:
        return info.under_way or self._can_decide(info.pending, info.stopped, info.cancelled)

    def _can_decide(self, waiting: list[Pending], stopped: object, cancelled: bool) -> bool:
        """Whether a call has expired, or the rule approves one that a stop kept it from."""
        now = self._agent.settings.clock()
        expired = not cancelled and any(pending.has_expired(now) for pending in waiting)
        return expired or (not stopped and bool(approvals(waiting, self.approve)))

    def _has_room(self, thread_id: str) -> bool:
        return thread_id not in self._runs and len(self._runs) < self._max_runs

    async def _adopt(self, thread_id: str) -> None:
        thread = await self._agent.threads.store.aopen(thread_id)
        if not (thread and self._agent.owns(thread)):
            return
        cancelled = state_of(thread).cancelled
        due = thread.under_way or self._can_decide(thread.pending, thread.failure, cancelled)
        if due and self._has_room(thread_id) and not self.leaves_alone(thread):
            self.carry_on(thread)

    async def stop(self) -> None:
        """Stop each run between steps. A slow reply is dropped, and a slow tool is waited for."""
        self.stopping = True
        if self._sweeper:
            self._sweeper.cancel()
        await self._wait(self.reply_seconds)
        for run in self._runs.values():
            if not run.acting:
                run.task.cancel()
        await self._wait(self._stop_seconds - self.reply_seconds)
        self.abort()
        await self._wait(GRACE_SECONDS)

    def abort(self) -> None:
        """Stop every run now, whatever it is doing."""
        self.stopping = True
        for run in self._runs.values():
            run.task.cancel()

    async def _wait(self, seconds: float) -> None:
        if self._runs:
            await asyncio.wait([run.task for run in self._runs.values()], timeout=seconds)


def _with_clients_parts(agent: Agent[Any], asked: Submission) -> Agent[Any]:
    """The agent, with the client's tools and instructions beside its own."""
    if not (asked.tools or asked.instructions):
        return agent

    async def instructions(context: Context[Any]) -> str:
        own = agent.instructions(context) if callable(agent.instructions) else agent.instructions
        text = await own if inspect.isawaitable(own) else own
        return f"{text}\n\n{asked.instructions}".strip()

    return agent.replace(tools=[*agent.tools, *asked.tools], instructions=instructions)
