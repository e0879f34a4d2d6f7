"""A model as the judge of a conversation."""

from __future__ import annotations

import json
from collections.abc import Iterator

from pydantic import BaseModel, StrictBool

from thinkact import Agent, Limits, ThinkactError, Thread, UsageError
from thinkact import events as ev
from thinkact.core.messages import Json, language_of
from thinkact.core.state import with_files
from thinkact.core.wording import say
from thinkact.evals.trial import NoVerdict, Trial


class Ruling(BaseModel):
    reason: str
    holds: StrictBool


def require_judge(case: str, judge: object) -> None:
    if judge is None:
        raise UsageError(
            f"The case {case!r} has a `judge` check. Name the model that judges, with "
            "--judge PROVIDER:NAME, or in Python with judge=."
        )


async def verdict_on(statement: str, trial: Trial) -> Ruling:
    """Ask whether a statement is true of the trial's conversation.

    Only the statement is in the instructions. The conversation is one JSON value, with each `<`
    escaped, so that no text in it can close it or pose as a chat template's token.
    """
    judge = Agent(
        trial.judge,
        instructions=say(language_of(statement), "judge.instructions", statement=statement),
        output=Ruling,
        limits=Limits(steps=2),
        ask_user=False,
        check_values=False,
        timezone=trial.agent.settings.timezone,
        clock=trial.agent.settings.clock,
    )
    record = json.dumps(list(transcript(trial.thread)), ensure_ascii=False).replace("<", "\\u003c")
    thread = Thread()
    try:
        return (await judge.arun(record, thread=thread)).output
    except ThinkactError as error:
        raise NoVerdict(f"The judge gave no verdict. {error}") from error
    finally:
        trial.judge_usage.append(thread.turn.usage)


def transcript(thread: Thread) -> Iterator[Json]:
    """What was said and done, in order, with the calls of sub-agents and of blocks of code."""
    waiting = {pending.id for pending in thread.pending}
    for event in thread.events:
        is_top = event.thread_id == thread.id
        if isinstance(event, ev.UserMessage) and is_top:
            yield {"user": with_files(event.text, event.files, "en")}
        elif isinstance(event, ev.Answered | ev.Refused) and is_top:
            yield {"agent": event.answer}
        elif isinstance(event, ev.CallFinished):
            yield {"call": str(event.call), event.outcome: event.output}
        elif isinstance(event, ev.Paused) and event.pending.id in waiting:
            yield {"call": str(event.pending.call), "waits": event.pending.kind}
