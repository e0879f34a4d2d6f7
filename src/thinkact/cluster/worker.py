"""The worker: a process that runs whatever turns Temporal hands it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from thinkact import (
    Agent,
    Overloaded,
    Pending,
    Runner,
    StaleThread,
    StorageError,
    ThinkactError,
    Thread,
    ThreadBusy,
    ThreadInfo,
)
from thinkact.cluster.client import Courier, TemporalExecutor
from thinkact.cluster.connection import check_settings, connect, explaining_failure, queue_of
from thinkact.cluster.workflow import (
    AGAIN,
    CARRY_ON,
    EXPIRE,
    GIVE_UP,
    REMIND,
    AlarmWorkflow,
    ThreadWorkflow,
)
from thinkact.core.errors import ClaimLost, Stopping, Unreachable
from thinkact.core.events import StaffReplied
from thinkact.engine.callers import DepsFor
from thinkact.engine.log import log_failure
from thinkact.runs.channels import Notify
from thinkact.runs.notices import Link
from thinkact.runs.runner import BUSY_SECONDS
from thinkact.runs.submission import Executor, Submission, approvals
from thinkact.runs.tenants import Tenants

TICK_SECONDS = 0.25
MAX_DELAY_SECONDS = 300
RECHECK_SECONDS = 2.0

T = TypeVar("T")

logger = logging.getLogger("thinkact")


async def work(
    agent: Agent[Any],
    address: str,
    *,
    deps: DepsFor | None = None,
    approve: Callable[[Pending], bool] | None = None,
    max_runs: int = 100,
    stop_seconds: float = 20.0,
    notify: Notify = None,
    link: Link = None,
) -> None:
    """Run the turns that are submitted to this agent, until this task is cancelled.

    The cancel stops runs between steps, for other workers to carry on. A second one stops at once.

    Args:
        address: Temporal's, as HOST:PORT.
        deps: From a thread's user to the run's `deps`. It may be sync or async.
        approve: Says which calls to approve without asking anyone, as for a `Runner`.
        max_runs: How many runs may be under way here at once.
        stop_seconds: How long a stop waits for tools that are running.
        notify: Where notices go, as for a `Runner`.
        link: The page's address, or a function from a thread's id to a notice's link.
    """
    runner = WorkersRunner(
        Tenants(agent),
        deps=deps,
        approve=approve,
        max_runs=max_runs,
        stop_seconds=stop_seconds,
        notify=notify,
        link=link,
    )
    runner.local.reply_seconds = stop_seconds / 2  # so that a reply's tools have the other half
    check_settings(agent, address)
    executor = runner.submit_through(address)
    await agent.threads.alist(limit=0)  # a wrong journal fails now, and not with each run
    temporal, activities = await connect(address), _Activities(runner, executor)
    with explaining_failure(address):
        request = DescribeNamespaceRequest(namespace=temporal.namespace)
        await temporal.workflow_service.describe_namespace(request)
    # A task that goes to a stalled or swamped worker is stuck until it times out. So a worker
    # asks for as few tasks at a time as it can, and others soon get the workflows it had cached.
    worker = Worker(
        temporal,
        task_queue=queue_of(agent),
        workflows=[ThreadWorkflow, AlarmWorkflow],
        activities=[activities.carry_on, activities.give_up, activities.remind, activities.expire],
        max_concurrent_activities=max_runs,
        max_concurrent_workflow_tasks=8,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        max_heartbeat_throttle_interval=timedelta(seconds=2),
    )
    runner.open()
    running = asyncio.create_task(worker.run())
    try:
        with explaining_failure(address):
            await asyncio.shield(running)
    except asyncio.CancelledError:
        stopping = [asyncio.create_task(each) for each in (runner.stop(), worker.shutdown())]
        try:
            await asyncio.shield(running)
            await asyncio.wait(stopping)
        except asyncio.CancelledError:
            runner.local.abort()
            await asyncio.wait([running], timeout=2)
        finally:
            for task in stopping:
                task.cancel()
        raise
    except ThinkactError:
        await runner.stop()
        raise


class WorkersRunner(Runner[Any]):
    """Runs what Temporal hands it. What it starts itself, such as a reminder, goes there first."""

    def submit_through(self, address: str) -> TemporalExecutor:
        self._executor = executor = TemporalExecutor(
            self.tenants, address, self.deps, self.notifier
        )
        self.alarm = partial(executor.set_alarm, REMIND)
        return executor

    def _deliveries(self, executor: Executor) -> list[Coroutine[Any, Any, None]]:
        return super()._deliveries(Courier(executor, self.agent))


class ThreadNotFound(ThinkactError):
    pass


class _Activities:
    """What a worker does for the workflows."""

    def __init__(self, runner: Runner[Any], executor: TemporalExecutor) -> None:
        self._runner = runner
        self._executor = executor
        self._agent = runner.agent
        self._local = runner.local

    @activity.defn(name=CARRY_ON)
    async def carry_on(self, thread_id: str, length: int) -> str:
        """Run a thread, and return its status or `AGAIN`.

        `length` is how many events the thread had when it was asked to run.
        """
        return await _supervised(thread_id, self._carry_on(thread_id, length))

    @activity.defn(name=GIVE_UP)
    async def give_up(self, thread_id: str, error: str) -> str:
        """Tell the thread's readers that no worker will carry it on."""
        return await _supervised(thread_id, self._give_up(thread_id, error))

    @activity.defn(name=REMIND)
    async def remind(self, page: str) -> float | None:
        """Post a user's reminders that are due, and return the seconds until the next."""
        from thinkact.toolsets.reminders.ringing import Ringer  # it needs an extra

        return await _until_done(Ringer(self._runner).ring(page))

    @activity.defn(name=EXPIRE)
    async def expire(self, thread_id: str) -> float | None:
        """Deny a thread's calls that have expired, and return the seconds until the next does."""
        return await _until_done(self._expire(thread_id))

    async def _expire(self, thread_id: str) -> float | None:
        info = await self._agent.threads.ainfo(thread_id)
        if not (info and (times := _expiries(info))):
            return None
        if (seconds := min(times) - self._agent.settings.clock()) > 0:
            return seconds
        # Taking in any request denies them, and so does an empty one.
        if not info.under_way and (thread := await self._agent.threads.store.aopen(thread_id)):
            with suppress(ThreadBusy):
                await self._executor.start(Submission(thread_id, info.user), len(thread.log))
        return RECHECK_SECONDS

    async def _carry_on(self, thread_id: str, length: int) -> str:
        deadline, lost_claim = time.monotonic() + BUSY_SECONDS, False
        while not self._local.stopping and time.monotonic() < deadline:
            thread = await self._agent.threads.store.aopen(thread_id)
            if thread is None and length:
                raise ThreadNotFound("It is not in this worker's journal. Give it the clients'.")
            if thread is None:  # its client died before writing
                return "idle"
            if thread.failure and len(thread.log) > length:
                return thread.status  # it was cancelled, or failed, since it was asked to run
            if thread.status == "refused":
                return thread.status  # what a guard refused starts nothing, and resumes nothing
            if lost_claim and thread.status != "unfinished":
                return thread.status  # a cancel leaves no mark on a thread that looked at rest
            try:
                if any(isinstance(e, StaffReplied) for e in thread.log[length - 1 : length]):
                    async with self._runner.notifier.watching(thread_id, length - 1):
                        pass  # a client wrote this reply, before any run could watch for it
                return await self._run(thread)
            except (ThreadBusy, StaleThread, Stopping, Overloaded, Unreachable) as error:
                if isinstance(error, ClaimLost):  # the run may have outlasted the deadline
                    deadline, lost_claim = time.monotonic() + BUSY_SECONDS, True
            await asyncio.sleep(2 * TICK_SECONDS)
        return AGAIN

    async def _run(self, thread: Thread) -> str:
        """Run a copy of the thread, which the engine refuses if a cancel has come since."""
        live = self._local.carry_on(thread)
        await live.over()
        error, info = live.error, await self._agent.threads.ainfo(thread.id)
        # A recorded failure is final, since the model has had its retries. Others go to Temporal.
        recorded = info and info.stopped and isinstance(error, ThinkactError)
        if error and (isinstance(error, ThreadBusy | StaleThread | StorageError) or not recorded):
            raise error
        if info is None:
            return "idle"
        # A stop may also come between a pause and the approval that `approve` would have given.
        if self._local.stopping and (
            info.under_way or approvals(info.pending, self._local.approve)
        ):
            return AGAIN
        if _expiries(info):
            await self._executor.set_alarm(EXPIRE, thread.id)
        return info.status

    async def _give_up(self, thread_id: str, error: str) -> str:
        threads = self._agent.threads
        if error == "cancelled":
            await threads.acancel(thread_id)
            return "done"
        deadline = time.monotonic() + BUSY_SECONDS
        while time.monotonic() < deadline:
            message = f"The workers gave up on this run ({error}). Their logs have the details."
            try:
                await threads.afail(thread_id, error, message)
                break
            except ThreadBusy:
                await asyncio.sleep(2 * TICK_SECONDS)
        return "done"


def _expiries(info: ThreadInfo) -> list[float]:
    """When a thread's approvals expire. A cancelled thread is not woken for that."""
    return [] if info.cancelled else [p.expires for p in info.pending if p.expires is not None]


async def _supervised(thread_id: str, work: Coroutine[Any, Any, str]) -> str:
    task = await _under_heartbeats(work)
    if task.cancelled():
        return AGAIN
    if (error := task.exception()) is None:
        return task.result()
    log_failure(logging.WARNING, f"Could not run thread {thread_id!r}", error)
    raise _for_temporal(error, final=not isinstance(error, StorageError))


async def _until_done(work: Coroutine[Any, Any, float | None]) -> float | None:
    """An alarm's work, which Temporal tries again for as long as it fails."""
    try:
        return (await _under_heartbeats(work)).result()
    except Exception as error:
        log_failure(logging.WARNING, "Could not act on a timer", error)
        raise _for_temporal(error, final=False) from None


async def _under_heartbeats(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Do the work, and give its task once that is done."""
    task = asyncio.create_task(work)
    while True:
        # Temporal cancels an activity whose heartbeats are late or cannot be delivered. That is
        # no reason to interrupt a tool: the journal's claim says who may run the thread.
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task], timeout=TICK_SECONDS)
        if task.done():
            return task
        activity.heartbeat()


def _for_temporal(error: BaseException, *, final: bool) -> ApplicationError:
    """Temporal sees no more of a failure than its type."""
    return ApplicationError(
        "The worker's log has the details.",
        type=type(error).__name__,
        non_retryable=final,
        next_retry_delay=timedelta(seconds=min(2 ** activity.info().attempt, MAX_DELAY_SECONDS)),
        category=ApplicationErrorCategory.BENIGN,  # or Temporal logs it a second time
    )
