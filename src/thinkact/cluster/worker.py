"""The worker: a process that runs whatever turns Temporal hands it."""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from thinkact.agent.agent import Agent
from thinkact.agent.hooks import DepsFor
from thinkact.cluster.activities import Activities
from thinkact.cluster.connection import check, connect, explained, queue_of
from thinkact.cluster.workflow import ThreadWorkflow
from thinkact.core.errors import UsageError


async def work(
    agent: Agent[Any],
    address: str,
    *,
    deps: DepsFor | None = None,
    max_runs: int = 100,
    stop_seconds: float = 20.0,
) -> None:
    """Run the turns that are submitted to this agent, until this task is cancelled.

    The cancel stops runs between steps, for other workers to carry on. A second one stops at once.

    Args:
        address: Temporal's, as HOST:PORT.
        deps: From a thread's user to the run's `deps`. It may be sync or async.
        max_runs: How many runs may be under way here at once.
        stop_seconds: How long a stop waits for tools that are running.
    """
    check(agent, address)
    if not (deps is None or callable(deps)):
        raise UsageError(f"`deps` takes a function of the user, not a {type(deps).__name__}.")
    if max_runs < 1 or stop_seconds < 0:
        raise UsageError("`max_runs` must be above 0, and `stop_seconds` 0 or more.")
    await agent.threads.alist(limit=0)  # a wrong journal fails now, and not with each run
    temporal, activities = await connect(address), Activities(agent, deps)
    with explained(address):
        request = DescribeNamespaceRequest(namespace=temporal.namespace)
        await temporal.workflow_service.describe_namespace(request)
    # What Temporal hands to a worker that is stalled or swamped waits for a timeout. So a worker
    # asks for as few tasks at a time as it can, and others soon get the workflows it had cached.
    worker = Worker(
        temporal,
        task_queue=queue_of(agent),
        workflows=[ThreadWorkflow],
        activities=[activities.carry_on, activities.give_up],
        max_concurrent_activities=max_runs,
        max_concurrent_workflow_tasks=8,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        max_heartbeat_throttle_interval=timedelta(seconds=2),
    )
    running = asyncio.create_task(worker.run())
    try:
        with explained(address):
            await asyncio.shield(running)
    except asyncio.CancelledError:
        activities.stop_within(stop_seconds)
        stopping = asyncio.create_task(worker.shutdown())
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            activities.stop_within(0)
            await asyncio.wait([running], timeout=2)
        finally:
            stopping.cancel()
        raise
