"""The `Runner` on Temporal, which hands each turn to a worker."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any

import temporalio.client
from temporalio.service import RPCError, RPCStatusCode

from thinkact import Agent, Runner, StaleThread, Thread, ThreadBusy, UsageError
from thinkact.cluster.connection import (
    CALL_SECONDS,
    check_settings,
    connect,
    explaining_failure,
    queue_of,
)
from thinkact.cluster.workflow import HEARTBEAT_SECONDS, AlarmWorkflow, ThreadWorkflow
from thinkact.core.concurrency import PerProcess
from thinkact.core.errors import Stopping, Unreachable
from thinkact.core.journal import busy
from thinkact.core.messages import new_id
from thinkact.core.thread import Output
from thinkact.engine.callers import DepsFor, call_hook
from thinkact.runs.channels import Notify
from thinkact.runs.notices import Link
from thinkact.runs.notifications import Notifier
from thinkact.runs.submission import Executor, Submission
from thinkact.runs.tenants import Tenants

LETTER_SECONDS = 0.2
"""Between looks at the inbox of a thread whose result is awaited."""


class Client(Runner[Output]):
    """A `Runner` that hands turns to the workers of an agent with this one's name and journal.

    It calls no model and runs no tool. It connects on first use, and needs no closing.

    Args:
        address: Temporal's, as HOST:PORT.
        deps: For the guards and hooks that see a message as it is taken in, and for showing a past
            prompt. The workers have their own.
        notify: As for a `Runner`, and the same as the workers have. Theirs alone is enough.
    """

    def __init__(
        self,
        agent: Agent[Output] | Tenants,
        address: str,
        *,
        deps: DepsFor | None = None,
        notify: Notify = None,
        link: Link = None,
    ) -> None:
        super().__init__(agent, deps=deps, notify=notify, link=link)
        check_settings(self.agent, address)
        self._executor = self._temporal = TemporalExecutor(
            self.tenants, address, deps, self.notifier
        )

    def _open_on_use(self) -> None:
        """Unless it has notices to send, there is nothing to do that the workers do not."""
        if self.notifier.channels:
            self.open()

    def _deliveries(self, executor: Executor) -> list[Coroutine[Any, Any, None]]:
        return super()._deliveries(Courier(executor, self.agent))

    def _toolsets_work(self) -> list[Coroutine[Any, Any, None]]:
        return []

    async def _at_rest(self, thread: Thread) -> Thread:
        """The thread, once no workflow has work to do in it and no message waits for one."""
        waited = None
        while True:
            # In this order, as a message leaves the inbox only once the thread has it.
            letters = await self.held.messages(thread.id, thread.user)
            thread = await self.aread(thread)
            if not all(thread.has(letter.request_id) for letter in letters):
                waited = None
                await asyncio.sleep(LETTER_SECONDS)
                continue
            if not thread.under_way and (waited is not None or thread.turn.end):
                break
            # A new message may start another workflow between the end of one and our reading.
            before, waited = waited, await self._temporal.wait_for_workflow(thread.id)
            if waited == before:
                break
        await self.notifier.saw(thread.id, len(thread.log))
        return thread


class Courier:
    """Starts what is held only once its thread is at rest, so as not to flood its workflow."""

    stopping = False

    def __init__(self, executor: Executor, agent: Agent[Any]) -> None:
        self._executor = executor
        self._threads = agent.threads
        self.open, self.stop = executor.open, executor.stop

    async def start(self, asked: Submission, position: int) -> object:
        if (info := await self._threads.ainfo(asked.thread_id)) and info.under_way:
            raise busy(asked.thread_id)
        return await self._executor.start(asked, position)


class TemporalExecutor:
    """Writes each submission to the journal, and tells the thread's workflow to run it."""

    def __init__(
        self, tenants: Tenants, address: str, deps: DepsFor | None, notifier: Notifier
    ) -> None:
        self.stopping = False
        self._deps = deps
        self._notifier = notifier
        self._tenants = tenants
        self._agent = tenants.agent.in_role("client")
        self._threads = tenants.agent.threads
        self._address = address
        self._connections: PerProcess[list[temporalio.client.Client]] = PerProcess(list)

    def open(self) -> None:
        """There is no work to do in the background."""

    async def stop(self) -> None:
        self.stopping = True

    async def start(self, asked: Submission, position: int) -> None:
        """Record a submission between two signals, so that it is run even if we die in between."""
        if self.stopping:
            raise Stopping
        if asked.instructions:  # tools that a client merely offers are left out
            raise UsageError(
                "This server's runs happen on workers, which use only the agent's own settings. "
                "Send no context, and require no call: set those on the agent."
            )
        thread_id, ticket = asked.thread_id, new_id()
        await self._signal(thread_id, ThreadWorkflow.expect, ticket)
        try:
            async with self._notifier.watching(thread_id, position):
                thread = await self._accept(asked)
        except (UsageError, ThreadBusy, StaleThread):
            with suppress(Unreachable):
                await self._signal(thread_id, ThreadWorkflow.written, ticket, None)
            raise
        # A repeat of an earlier turn's request must not restart a later turn that was cancelled.
        earlier = thread.turn_of(asked.request_id) is not thread.turn
        try:
            length = 0 if earlier else len(thread.log)
            await self._signal(thread_id, ThreadWorkflow.written, ticket, length)
        except Unreachable:
            if thread.status in ("failed", "cancelled"):  # the workflow carries on any other
                raise

    async def _accept(self, asked: Submission) -> Thread:
        agent = self._agent
        if asked.user is None and await self._has_no_memory(asked.thread_id):
            agent = self._tenants.marking.in_role("client")
        deps = await call_hook(self._deps, asked.user) if self._deps else None
        imported = await asked.import_history(self._threads)
        try:
            return await agent.aaccept(
                asked.message,
                thread=asked.thread_id,
                decisions=asked.decisions,
                user=asked.user,
                deps=deps,
                request_id=asked.request_id,
                timezone=asked.timezone,
            )
        except ThreadBusy:
            # A repeat is accepted, so that a worker looks at the thread: its holder may have died.
            about = [asked.request_id, *asked.decisions]
            held = await self._threads.store.aopen(asked.thread_id, about)
            repeats = held and (held.under_way if asked.carries_on else asked.is_in(held.log))
            if not (held and repeats and held.user == asked.user):
                raise
            return held
        except UsageError:
            if imported:  # or it would look as if it were running
                await asked.drop_history(self._threads)
            raise

    async def _has_no_memory(self, thread_id: str) -> bool:
        """For a thread with no user. A worker, which posts timers, learns it from the thread."""
        if not self._tenants.anonymous_memory:
            return True
        thread = await self._threads.store.aopen(thread_id)
        return bool(thread and self._tenants.is_anonymous(thread))

    async def _connection(self) -> temporalio.client.Client:
        if not (made := self._connections.get()):
            made.append(await connect(self._address))
        return made[0]

    def _workflow_id(self, thread_id: str) -> str:
        return f"{queue_of(self._agent)}:{thread_id}"

    async def _signal(self, thread_id: str, signal: Callable[..., None], *values: Any) -> None:
        workflow_id = self._workflow_id(thread_id)
        await self._start(ThreadWorkflow.run, [thread_id, None], workflow_id, signal, values)

    async def set_alarm(self, activity: str, key: str) -> None:
        """Have the activity run now, and again whenever it says."""
        workflow_id = f"{activity}:{self._workflow_id(key)}"
        await self._start(AlarmWorkflow.run, [activity, key], workflow_id, AlarmWorkflow.look, ())

    async def _start(
        self,
        workflow: Any,
        arguments: list[Any],
        workflow_id: str,
        signal: Callable[..., None],
        values: tuple[Any, ...],
    ) -> None:
        """Signal a workflow, and start it first if it is not running."""
        temporal = await self._connection()
        with explaining_failure(self._address):
            await temporal.start_workflow(
                workflow,
                args=arguments,
                id=workflow_id,
                task_queue=queue_of(self._agent),
                task_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
                start_signal=signal.__name__,
                start_signal_args=values,
                rpc_timeout=timedelta(seconds=CALL_SECONDS),
            )

    async def wait_for_workflow(self, thread_id: str) -> str:
        """Wait for the thread's latest workflow to end. Gives its run's id, or "" for none."""
        handle = (await self._connection()).get_workflow_handle(self._workflow_id(thread_id))
        with explaining_failure(self._address):
            try:
                run_id = (await handle.describe()).run_id
                with suppress(temporalio.client.WorkflowFailureError):  # the journal says why
                    await handle.result()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                return ""
        return run_id
