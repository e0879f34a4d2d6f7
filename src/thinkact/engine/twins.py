"""Keeps agents that work at the same time from making one call twice.

Neither sees the other's calls, so two sub-agents that are told of one order could both pay it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from thinkact.core import events as ev
from thinkact.core.state import Job
from thinkact.core.wording import say
from thinkact.engine.run import Run


async def hold_up(run: Run, job: Job, twin: ev.CallStarted) -> None:
    """Wait for the equal call if it is running, and else skip this one and tell the model why."""
    if ended := run.running.get(twin.call.id):
        with suppress(TimeoutError):
            async with asyncio.timeout_at(run.deadline):
                await ended.wait()
    else:
        run.log.record(ev.CallFinished(job.call, _words(run), "skipped", thread_id=run.state.id))


def twin_of(run: Run, job: Job) -> ev.CallStarted | None:
    """The start of an equal call by an agent beside this one, which is running or has succeeded.

    There is none for a call that someone approved, or that the model repeats after being told.
    """
    tool = run.catalog.tools[job.call.name]
    if tool.read_only or tool.resumable or tool.contained or job.approved or job.attempts:
        return None
    if not (beside := _calls_beside(run, job)):
        return None
    twin, ends = None, dict[str, str]()
    for event in _latest_step(run, job):
        if isinstance(event, ev.Paused):
            ends.setdefault(event.pending.call.id, "paused")
        elif isinstance(event, ev.CallStarted | ev.CallFinished) and event.call.name == tool.name:
            if not tool.same(event.call.arguments, job.call.arguments):
                continue
            if isinstance(event, ev.CallFinished):
                if event.output == _words(run) and event.thread_id.startswith(run.state.owner.id):
                    return None
                ends[event.call.id] = event.outcome
            elif not beside.isdisjoint([event.call.id, *event.thread_id.split("/")]):
                acts = not event.read_only and ends.get(event.call.id, "ok") == "ok"
                twin = twin or (event if acts else None)
    return twin


def _calls_beside(run: Run, job: Job) -> set[str]:
    """The ids of the calls that were asked for together with this one, or with one around it.

    In its own reply only sub-agents count: a model that writes a call twice means it twice.
    """
    beside = {
        key for key, other in run.state.jobs.items() if other.child and other.late == job.late
    }
    while above := run.parent:
        own = above.state.jobs[run.state.id.rpartition("/")[2]]
        jobs = above.state.jobs.items()
        beside |= {key for key, other in jobs if other is not own and other.late == own.late}
        run = above
    return beside


def _latest_step(run: Run, job: Job) -> Iterator[ev.StoredEvent]:
    """The events since the top agent's reply that led to this call, the latest first."""
    inner = run.state.id.removeprefix(run.state.top.id).split("/")[1:]
    first = inner[0] if inner else job.call.id
    for event in reversed(run.state.top.events):
        if isinstance(event, ev.Replied) and any(call.id == first for call in event.calls):
            return
        yield event


def _words(run: Run) -> str:
    return say(run.state.turn.language, "desk.made_beside")
