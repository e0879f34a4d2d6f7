"""The move that runs calls: approval first, then a durable start, and only then the tool."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import replace

from thinkact.core import events as ev
from thinkact.core.moves import abandon, repeated
from thinkact.core.pauses import Pending
from thinkact.core.state import Job
from thinkact.core.wording import say
from thinkact.engine import tracing
from thinkact.engine.attempt import Attempt, runs_on_caller
from thinkact.engine.run import Run

logger = logging.getLogger("thinkact")


async def perform(run: Run, jobs: list[Job]) -> None:
    if await _pause_for_approvals(run):
        return
    lane = [job for job in jobs if runs_on_caller(run, run.catalog.tools[job.call.name])]
    await _start(run, [job for job in jobs if job not in lane[1:]])
    if len(jobs) == 1:
        await _finish(run, jobs[0])
    else:
        await _finish_together(run, jobs, lane)


async def _pause_for_approvals(run: Run) -> bool:
    """Looks at all the reply's calls, so that those held behind another can be decided too."""
    state, paused = run.state, False
    for job in list(state.jobs.values()):
        tool = run.catalog.tools.get(job.call.name)
        passed = job.result or job.pending or job.approved or job.attempts
        if passed or tool is None or tool.approval is False or job.call.id in run.screened:
            continue
        needed: object = tool.approval
        if callable(tool.approval):
            try:
                context = run.context_for(job)
                call = replace(job.call, arguments=tool._canonical(job.call.arguments, context))
                needed = await run.host.call(tool.approval, call, context)
            except Exception:
                logger.exception("The approval rule of %r failed, so the call waits", tool.name)
        if needed:
            question = say(state.turn.language, "approve", name=tool.name)
            run.log.record(ev.Paused(Pending("approval", question, job.call), thread_id=state.id))
            paused = True
        else:
            run.screened.add(job.call.id)
    return paused


async def _start(run: Run, jobs: list[Job]) -> None:
    for job in jobs:
        traits = run.catalog.traits[job.call.name]
        if not (traits.resumable and job.attempts):
            repeats = job.repeats or repeated(run.state, job, traits)
            run.log.record(ev.CallStarted(job.call, repeats, thread_id=run.state.id))
    try:
        await run.log.commit()  # write before acting
    except asyncio.CancelledError:  # for once it is known that these were not entered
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
    with tracing.tool_span(run, job.call) as span:
        event = await Attempt(run, job).make()
        if span and isinstance(event, ev.CallFinished):
            tracing.note_result(span, event)
    if event:
        run.log.record(event)
    else:
        run.parked.add(job.call.id)


async def _finish_together(run: Run, jobs: list[Job], lane: list[Job]) -> None:
    """`lane` holds the calls that take turns on the caller's thread."""
    log = run.log
    tasks: dict[Job, asyncio.Task[None]] = {}

    async def work(job: Job) -> None:
        if job in lane[1:]:
            await tasks[lane[lane.index(job) - 1]]
            if not await _start_in_turn(run, job):
                return
        await _finish(run, job)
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
    """The calls before this one may have used up the time, or made it a doubtful repeat."""
    if run.spent == "seconds":
        run.log.record(abandon(run.state, job))
        return False
    if not job.approved and repeated(run.state, job, run.catalog.traits[job.call.name]):
        return False  # the next move sees to it
    await _start(run, [job])
    return True
