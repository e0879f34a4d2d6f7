"""The `Runner`, of which the server, the worker and the command are clients."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import time
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, Generic, Self, cast

from thinkact.core import events as ev
from thinkact.core.errors import Overloaded, Stopping, ThinkactError, ThreadBusy, UsageError
from thinkact.core.events import Decision, Pending
from thinkact.core.messages import new_id
from thinkact.core.thread import Output, Result, Thread, scoped_id
from thinkact.engine.admission import Content, Post, RunRequest, guarded_decisions
from thinkact.engine.agent import Agent
from thinkact.engine.callers import DepsFor, call_hook, run_blocking
from thinkact.engine.execution import check_user, leave_message, resolve_thread
from thinkact.engine.guards import is_unguarded
from thinkact.engine.log import CLAIM_SECONDS
from thinkact.engine.run import bystander
from thinkact.engine.threads import ThreadInfo
from thinkact.runs.background import logged
from thinkact.runs.channels import Notify
from thinkact.runs.foreground import stream_turn
from thinkact.runs.held import Held
from thinkact.runs.live import Following, Live, Placed
from thinkact.runs.local import LocalExecutor
from thinkact.runs.notices import Link
from thinkact.runs.notifications import Notifier, Watched
from thinkact.runs.submission import Executor, Submission
from thinkact.runs.tenants import Tenants, agents_within

MAX_RUNS = 1024
STOP_SECONDS = 20.0
CANCEL_SECONDS = 5.0
TIDY_SECONDS = 3.0
"""How long a stop waits for background work to end, and then for notices to go out."""
BUSY_SECONDS = CLAIM_SECONDS + 2
"""How long a claim is waited out. That of a dead process ends within this time."""

_FAILED = "A runner's background work has failed"

Events = Sequence[ev.StoredEvent]


class Runner(Generic[Output]):
    """Runs an agent's turns as tasks, which go on when whoever submitted them has left.

    While it is open it also carries on the agent's threads that a dead process left unfinished.

    Args:
        deps: From a thread's user to the run's `deps`. It may be sync or async.
        approve: Says which calls to approve without asking anyone. It is never asked about one
            that may repeat a call with an unknown outcome, or that a stranger's text may have
            chosen.
        max_runs: How many runs may be under way at once. One more raises `Overloaded`.
        stop_seconds: How long a stop waits for tools that are running.
        notify: Where notices go: functions of a `Notice`, Apprise URLs of shared channels, and
            mappings from users to their own URLs.
        link: The page's address, or a function from a thread's id to a notice's link.
    """

    def __init__(
        self,
        agent: Agent[Output] | Tenants,
        *,
        deps: DepsFor | None = None,
        approve: Callable[[Pending], bool] | None = None,
        max_runs: int = MAX_RUNS,
        stop_seconds: float = STOP_SECONDS,
        notify: Notify = None,
        link: Link = None,
    ) -> None:
        if not isinstance(agent, Agent | Tenants):
            raise UsageError(f"The first argument is an Agent, not {agent!r:.60}.")
        for name, function in {"deps": deps, "approve": approve}.items():
            if not (function is None or callable(function)):
                raise UsageError(f"`{name}` takes a function, not a {type(function).__name__}.")
        if max_runs < 1 or stop_seconds < 0:
            raise UsageError("`max_runs` must be above 0, and `stop_seconds` 0 or more.")
        self.tenants = agent if isinstance(agent, Tenants) else Tenants(agent, workspaces=False)
        self.agent: Agent[Output] = self.tenants.agent
        self.deps = deps
        self.notifier = Notifier(self.tenants, notify, link, approve)
        self.local = LocalExecutor(
            self.tenants, deps, approve, max_runs, stop_seconds, self.notifier
        )
        self.held = Held(self.agent)
        self.alarm: Callable[[str], Awaitable[None]] | None = None
        """On a worker, hands a page of reminders to Temporal's timers."""
        self._background: list[asyncio.Task[None]] = []
        self._executor: Executor = self.local
        self._threads = self.agent.threads

    async def asubmit(
        self,
        message: Content | None = None,
        *,
        thread: str | Thread | None = None,
        decisions: Mapping[str, Decision] | None = None,
        user: str | None = None,
        request_id: str | None = None,
        timezone: str | None = None,
    ) -> Thread:
        """Takes what `Agent.run` takes, and returns the thread once the request is durable.

        A message for a thread that is running steers it: the model reads it before its next step.
        """
        named = resolve_thread(RunRequest(message, thread, decisions, user, None, request_id))
        self._open_on_use()

        async def prepare() -> tuple[Submission, Events]:
            store, about = self._threads.store, [request_id, *(decisions or ())]
            stored = await store.aopen(named.id, about)
            if user and named is not thread and not (stored and stored.user == user):
                stored = await store.aopen(scoped_id(user, named.id), about) or stored
            known = stored or named
            check_user(known, user if known.user or known.log else None)
            if stored and named is thread:  # refuses a copy that has fallen behind
                with suppress(ThreadBusy):
                    await self._threads.aadd(named)
            asked = Submission(
                known.id,
                known.user or user,
                message,
                decisions or {},
                request_id or new_id(),
                timezone=timezone,
            )
            if asked.is_timer and stored and not stored.has(request_id):
                _check_free(stored)
            return replace(asked, history=named if named.log else None), known.log

        return await self.aread((await self.send(prepare, joins=True)).thread_id)

    def submit(
        self,
        message: Content | None = None,
        *,
        thread: str | Thread | None = None,
        decisions: Mapping[str, Decision] | None = None,
        user: str | None = None,
        request_id: str | None = None,
        timezone: str | None = None,
    ) -> Thread:
        """`asubmit`, for sync code."""
        named: Any = {"thread": thread, "decisions": decisions, "request_id": request_id}
        named |= {"user": user, "timezone": timezone}
        return cast(Thread, run_blocking(lambda _: self.asubmit(message, **named)))

    async def apost(
        self, text: str, *, thread: str, user: str | None = None, request_id: str | None = None
    ) -> Thread:
        """Start a turn with a timer's message, which is not taken for the user's words.

        It answers no question and steers no run. A thread that is running, or that a person has,
        raises `ThreadBusy`.
        """
        return await self.asubmit(
            [text, Post("timer")], thread=thread, user=user, request_id=request_id
        )

    async def areply(
        self,
        thread: str | Thread,
        text: str,
        *,
        by: str | None = None,
        request_id: str | None = None,
    ) -> Thread:
        """Write to the user of a conversation that has been handed to a person."""
        name = thread.id if isinstance(thread, Thread) else thread
        return await self.asubmit(
            [text, Post("staff_reply", by)], thread=name, request_id=request_id
        )

    async def ahand_back(
        self,
        thread: str | Thread,
        note: str = "",
        *,
        by: str | None = None,
        request_id: str | None = None,
    ) -> Thread:
        """Give such a conversation back to its agent, which reads the `note`."""
        name = thread.id if isinstance(thread, Thread) else thread
        return await self.asubmit([note, Post("hand_back", by)], thread=name, request_id=request_id)

    async def afollow(self, thread: str | Thread, start: int = 0) -> AsyncGenerator[Placed, None]:
        """A thread's events from position `start` on, each with its position, until it is at rest.

        An event that is only streamed has the position of the next stored one.
        """
        self._open_on_use()
        async with aclosing(self._follow(await self.aread(thread), start)) as events:
            async for placed in events:
                yield placed

    async def _follow(self, found: Thread, start: int) -> AsyncGenerator[Placed, None]:
        following = self.watch(found.id, found.user, max(start, 0))
        async with aclosing(following.events()) as events:
            async for placed in events:
                yield placed
        if following.outcome.error:
            raise following.outcome.error

    async def aresult(
        self, thread: str | Thread, *, timeout: float | None = None
    ) -> Result[Output]:
        """Wait until the thread is answered or has to wait. A failed run's error is raised.

        After `timeout` seconds it raises `TimeoutError`, and the run goes on.
        """
        async with asyncio.timeout(timeout):
            found = await self._at_rest(await self.aread(thread))
        return await self.agent.aresult(found)

    def result(self, thread: str | Thread, *, timeout: float | None = None) -> Result[Output]:
        """`aresult`, for sync code."""
        return cast("Result[Output]", run_blocking(lambda _: self.aresult(thread, timeout=timeout)))

    async def acancel(self, thread: str | Thread) -> bool:
        """Stop a run, wherever it is, or one that has not begun. Returns whether there was one."""
        thread_id = thread.id if isinstance(thread, Thread) else thread
        live = self.live(thread_id)
        cancelled = await self._threads.acancel(thread_id)
        if live is None:
            return cancelled
        with suppress(TimeoutError):  # so that the next request finds the thread free
            await asyncio.wait_for(live.over(), CANCEL_SECONDS)
        return cancelled or isinstance(live.error, ThreadBusy)

    def open(self) -> None:
        """Start to carry on unfinished threads, deliver what is held, and do toolsets' work."""
        if self.stopping:
            return
        self._executor.open()
        if all(task.done() for task in self._background):
            self.held.delivering = True
            self._background = [
                asyncio.create_task(logged(work, _FAILED), context=contextvars.Context())
                for work in (*self._deliveries(self._executor), *self._toolsets_work())
            ]

    def _deliveries(self, executor: Executor) -> list[Coroutine[Any, Any, None]]:
        sending = [self.notifier.run()] if self.notifier.channels else []
        return [self.held.deliver_all(executor), *sending]

    def _toolsets_work(self) -> list[Coroutine[Any, Any, None]]:
        agents = agents_within(self.agent)
        toolsets = {
            id(t): t for each in agents for t in each.settings.tools.having("while_running")
        }
        return [toolset.while_running(self) for toolset in toolsets.values()]

    async def stop(self) -> None:
        """Take no more requests, and leave each run between steps, ready to be carried on."""
        for task in self._background:
            task.cancel()
        for executor in dict.fromkeys([self.local, self._executor]):  # a worker has both
            await executor.stop()
        loop = asyncio.get_running_loop()
        if ending := [task for task in self._background if task.get_loop() is loop]:
            await asyncio.wait(ending, timeout=TIDY_SECONDS)
        await self.notifier.stop(TIDY_SECONDS)

    def close(self) -> None:
        """`stop`, for sync code."""
        run_blocking(lambda _: self.stop())

    async def __aenter__(self) -> Self:
        self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    # What follows is for the server and the command.

    @property
    def stopping(self) -> bool:
        return self._executor.stopping

    def live(self, thread_id: str) -> Live | None:
        """The thread's run, if it is in this process."""
        return self.local.live(thread_id)

    def is_running(self, info: ThreadInfo) -> bool:
        """Whether a thread has work to do, and so is running somewhere or will be in seconds."""
        return info.under_way or self.live(info.id) is not None

    def watch(
        self,
        thread_id: str,
        user: str | None,
        position: int,
        submission: Submission | None = None,
        live: Live | None = None,
    ) -> Following:
        place = (self._threads, self, thread_id, user, position, submission, live)
        if self._executor is self.local and not self.notifier.channels:
            return Following(*place)
        return Watched(self.notifier, *place)  # workers may send notices though we do not

    async def holds(self, thread_id: str, user: str | None, *, decisions: bool) -> bool:
        """Whether a message, or one of the `decisions`, has yet to reach the thread."""
        if decisions and any(event.thread_id == thread_id for event in await self.held.events()):
            return True
        return bool(await self.held.messages(thread_id, user))

    async def send(
        self, prepare: Callable[[], Awaitable[tuple[Submission, Events]]], *, joins: bool = False
    ) -> Following:
        """Return once a submission is durable. A repeat of one that is under way joins it.

        Args:
            prepare: Gives the submission and its thread's events. It is called before each try,
                as the thread may have moved on, or another user may have taken its id.
            joins: Whether asking a running thread to carry on joins it too, and is no error.
        """
        deadline = time.monotonic() + BUSY_SECONDS
        for tries in itertools.count():
            asked, events = await prepare()
            asked = await self._guarded(asked)
            position, live = asked.start_in(events), None
            try:
                live = await self._start(asked, events, position)
                break
            except (ThreadBusy, Overloaded, UsageError) as error:
                info = await self._threads.ainfo(asked.thread_id)
                running = info is not None and self.is_running(info)
                if info and info.user != asked.user:
                    retry = tries < 3
                elif await self._repeats(asked, error, running, joins):
                    break
                elif running and isinstance(error, ThreadBusy) and asked.may_steer:
                    await self._steer(asked)
                    break
                else:  # held for a moment after its last event, or by a process that has died
                    retry = isinstance(error, ThreadBusy) and not running
                if not retry or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(min(0.05 * 2**tries, 0.5))
        return self.watch(asked.thread_id, asked.user, position, asked, live)

    async def _deps_for(self, user: str | None) -> Any:
        return await call_hook(self.deps, user) if self.deps else None

    async def _guarded(self, asked: Submission) -> Submission:
        """The submission with its values and reasons guarded, as the journal may hold them."""
        provides = any(map(is_unguarded, asked.decisions.values()))
        store = self._threads.store
        if not (provides and (thread := await store.aopen(asked.thread_id, asked.decisions))):
            return asked
        run = bystander(self.agent.settings, store, thread, await self._deps_for(asked.user))
        return replace(asked, decisions=await guarded_decisions(run, asked.decisions))

    async def _steer(self, asked: Submission) -> None:
        """Leave a message for the run that has its thread."""
        thread, deps = await self.aread(asked.thread_id), await self._deps_for(asked.user)
        request = RunRequest(
            asked.message, None, None, asked.user, deps, asked.request_id, asked.timezone
        )
        await leave_message(self.agent.settings, self._threads.store, thread, request)
        with suppress(ThreadBusy, Overloaded, Stopping):  # in case that run has just ended
            await self._executor.start(Submission(thread.id, thread.user), len(thread.log))

    async def _start(self, asked: Submission, events: Events, position: int) -> Live | None:
        # To the engine a repeated decision means "carry on", which a later turn must not hear.
        answers = (event for event in events[position:] if isinstance(event, ev.Answered))
        ended = any(event.thread_id == asked.thread_id for event in answers)
        if asked.message is None and ended and asked.is_in(events):
            return None
        # A request that arrives again must not overrule a cancel that came after it.
        last = events[-1] if events else None
        if isinstance(last, ev.Failed) and last.error == "cancelled" and asked.is_in(events):
            return None
        await self.held.check(asked)
        may_hold = asked.only_decides and self.held.delivering
        # Holding a decision first gives processes that decide at once one place in which to meet.
        shared = not (self._threads.store.in_memory or asked.tools or asked.instructions)
        held = may_hold and shared and await self.held.keep(asked)
        try:
            live = await self._executor.start(asked, len(events))
        except ThreadBusy:
            if not (held or (may_hold and await self.held.keep(asked))):
                raise
            return None
        except ThinkactError:
            if held:
                await self.held.drop(asked)
            raise
        if held:
            await self.held.drop(asked)
        return live if isinstance(live, Live) else None

    async def _repeats(
        self, asked: Submission, error: Exception, running: bool, joins: bool
    ) -> bool:
        """Whether a submission that was turned away is one that the thread has already."""
        if isinstance(error, UsageError) or not (running or isinstance(error, ThreadBusy)):
            return False
        if asked.carries_on:
            return joins and running
        about = [asked.request_id, *asked.decisions]
        thread = await self._threads.store.aopen(asked.thread_id, about)
        return thread is not None and thread.user == asked.user and asked.is_in(thread.log)

    def stream(
        self,
        request: RunRequest,
        *,
        spent: float = 0,
        on_busy: Callable[[], None] | None = None,
    ) -> Generator[ev.Event, None, None]:
        """Run a turn in the foreground, as `Agent.stream` does, with this runner's approvals.

        Args:
            spent: Seconds of the turn's time limit that have been used.
            on_busy: If given, another process's claim is waited out, and this is called first.
        """
        if deps := self.deps:
            request = request._replace(deps=run_blocking(lambda _: call_hook(deps, request.user)))
        yield from stream_turn(
            self.agent, request, self.local.approve, spent, on_busy, BUSY_SECONDS
        )

    def _open_on_use(self) -> None:
        self.open()

    async def _at_rest(self, thread: Thread) -> Thread:
        """The thread, once no run has work to do in it."""
        self._open_on_use()
        async for _ in self._follow(thread, len(thread.log)):
            pass
        return await self.aread(thread)

    async def aread(self, thread: str | Thread) -> Thread:
        """The thread as the journal has it now."""
        thread_id = thread.id if isinstance(thread, Thread) else thread
        if (found := await self._threads.store.aopen(thread_id)) is None:
            raise UsageError(f"There is no thread {thread_id!r}. Submit a message to it first.")
        return found


def _check_free(thread: Thread) -> None:
    """A timer's message must not cut a turn short, nor come while the model is silent."""
    if thread.human or thread.under_way:
        why = "is with a person" if thread.human else "is running"
        raise ThreadBusy(f"Thread {thread.id!r} {why}. Post the message when its agent is free.")
