"""The one loop. Starting, resuming after a pause and recovering from a crash all come here."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace

from thinkact.core.events import Answered, Decided, Delta, Noted, Paused, UserMessage
from thinkact.core.messages import language_of
from thinkact.core.moves import Ask, Move, Perform, Record, Screen, next_move
from thinkact.engine import tracing
from thinkact.engine.decisions import deny_unless_held
from thinkact.engine.inbox import clear_read, commit_and_take_news
from thinkact.engine.log import log_failure
from thinkact.engine.model_step import ask
from thinkact.engine.prompt import Prompt
from thinkact.engine.run import Run
from thinkact.engine.tool_step import perform, screen, skip_screening


async def drive(run: Run) -> None:
    """Make moves until the turn ends or can only wait."""
    log, state = run.log, run.state
    await log.commit()  # the user's message is safe before anything can fail
    log.caller.admitted(log.thread)
    with tracing.agent_span(run):
        prompt, chosen_for, agents = None, None, set()
        while True:
            for agent in _agents_due(run):
                if chosen_for != (agent, state.has_deferred):  # other tools apply now
                    run.become(agent)
                    await run.choose_tools()
                    prompt, chosen_for = None, (agent, state.has_deferred)
                    agents.add(agent)
                if move := _next(run):
                    break
            else:
                break
            if isinstance(move, Ask):
                prompt = prompt or Prompt(run)
                await log.commit()
                await ask(run, prompt, move.last)
                skip_screening(run)
            else:
                await _make(run, move)
        await log.commit()
        await clear_read(run)
        for agent in (*(agents - {state.active}), state.active):
            run.become(agent)
            await after_turn(run)


def _agents_due(run: Run) -> Iterable[str]:
    """Who may have a move: any agent with an open call, then the one with the conversation."""
    state = run.state
    if not state.active:
        return ("",)
    open_jobs = (job for job in state.jobs.values() if not (job.result or job.pending))
    earlier = (job.agent for job in open_jobs if job.call.id not in run.parked)
    return dict.fromkeys([*earlier, state.active])


async def finish_calls(run: Run) -> None:
    """Make moves until the open calls have finished or can only wait, and never ask the model."""
    while run.state.jobs and (move := _next(run)):
        await _make(run, move)
    if not run.state.jobs:
        await run.log.commit()  # a result is safe before the code that uses it goes on


def _next(run: Run) -> Move:
    return next_move(
        run.state,
        run.settings.limits,
        run.catalog.tools,
        run.spent,
        run.parked,
        run.screened,
        screens_all=bool(run.state.jobs and run.having("before_call")),
        agent=run.agent,
    )


async def _make(run: Run, move: Move) -> None:
    match move:
        case Record(events) if withdrawals := [e for e in events if isinstance(e, Decided)]:
            # The next move gives the other events again.
            if standing := await deny_unless_held(run, withdrawals[0]):
                run.log.record(standing)
                run.parked.clear()
        case Record(events):
            if isinstance(end := events[0], Answered) and run.parent is None:
                await run.log.commit()
                await run.log.emit(Delta("answer", end.answer, end.thread_id))
            run.log.record(*(run.expiring(e) if isinstance(e, Paused) else e for e in events))
        case Screen(jobs):
            await screen(run, jobs)
        case Perform(jobs):
            await perform(run, jobs)  # commits the reply together with its calls' starts
            if run.log.journalled:
                await commit_and_take_news(run)


async def before_turn(run: Run, message: UserMessage, given: Iterable[str] = ()) -> list[Noted]:
    """The notes that go before a new turn's message: those given, and the toolsets'.

    They are events, and not part of the system prompt, so that the cached prefix holds.
    """
    said: list[str | Noted | None] = [*given]
    if toolsets := run.settings.tools.having("before_turn"):
        context = run.context(
            task=message.text,
            attached=message.files,
            language=language_of(message.text),
            timezone=message.timezone or run.timezone,
        )
        said += [await toolset.before_turn(context) for toolset in toolsets]
    notes = (n if isinstance(n, Noted) else Noted(n, thread_id="") for n in said if n)
    distinct = {(n.text, n.kind): replace(n, thread_id=run.state.id) for n in notes}
    # A turn takes its memory from the note just before it.
    return sorted(distinct.values(), key=lambda note: note.kind == "memory")


async def after_turn(run: Run) -> None:
    for toolset in run.settings.tools.having("after_turn"):
        try:
            await toolset.after_turn(run.context())
        except Exception as error:
            log_failure(logging.WARNING, f"{type(toolset).__name__}.after_turn failed", error)
