"""The one decision, from the state alone. With no I/O here, resuming is no special case."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from thinkact.core import events as ev
from thinkact.core.limits import Limits, Reason
from thinkact.core.messages import Json
from thinkact.core.pauses import Pending
from thinkact.core.protocol import ASK_USER
from thinkact.core.state import Job, State
from thinkact.core.wording import say

MAX_UNREADABLE = 3
NUDGE_AT_REPEAT = 2
STOP_AT_REPEAT = 4


@dataclass(frozen=True, slots=True)
class Traits:
    """What the decision needs to know about a tool."""

    same: Callable[[Json, Json], bool]
    """Whether two sets of arguments come to the same call."""
    idempotent: bool = False
    exclusive: bool = False
    external: bool = False
    resumable: bool = False
    """It records its own progress, so entering it again repeats nothing."""


@dataclass(slots=True)
class Ask:
    last: bool


@dataclass(slots=True)
class Perform:
    jobs: list[Job]


@dataclass(slots=True)
class Record:
    events: list[ev.StoredEvent]


Move = Ask | Perform | Record | None


def next_move(
    state: State,
    limits: Limits,
    tools: Mapping[str, Traits],
    spent: Reason | None = None,
    parked: Container[str] = (),
) -> Move:
    """What to do next, or `None` when the turn is over or can only wait.

    Args:
        spent: A budget that ran out beyond this state's view: the clock, or a parent's tokens.
        parked: Ids of calls whose sub-agent has gone as far as it can.
    """
    turn = state.turn
    if turn.end:
        return None
    if state.jobs:
        jobs = [job for job in state.jobs.values() if job.result is None]
        if events := [e for job in jobs if (e := _settle(state, job, tools, spent))]:
            return Record(events)
        ready = [job for job in _unblocked(jobs, tools) if job.call.id not in parked]
        return Perform(ready) if ready else None
    if turn.limit:
        return Ask(last=True)
    if reason := spent or _limit_reached(state, limits):
        return Record([ev.LimitReached(reason, thread_id=state.id)])
    if turn.repeats == NUDGE_AT_REPEAT and isinstance(state.last, ev.CallFinished):
        return Record([ev.Noted(say(turn.language, "nudge"), thread_id=state.id)])
    return Ask(last=False)


def out_of_tokens(state: State, limits: Limits) -> bool:
    usage = state.turn.usage
    return limits.tokens is not None and usage.input_tokens + usage.output_tokens >= limits.tokens


def _limit_reached(state: State, limits: Limits) -> Reason | None:
    turn = state.turn
    if turn.unreadable >= MAX_UNREADABLE:
        return "unreadable"
    if turn.repeats >= STOP_AT_REPEAT:
        return "repeats"
    if limits.steps is not None and turn.steps >= limits.steps:
        return "steps"
    return "tokens" if out_of_tokens(state, limits) else None


def _unblocked(jobs: list[Job], tools: Mapping[str, Traits]) -> list[Job]:
    """The calls before the first exclusive one, or that one alone; less those that wait."""
    wave = jobs
    for index, job in enumerate(jobs):
        if job.call.name in tools and tools[job.call.name].exclusive:
            wave = jobs[: index or 1]
            break
    return [job for job in wave if job.pending is None]


def _settle(
    state: State, job: Job, tools: Mapping[str, Traits], spent: Reason | None
) -> ev.StoredEvent | None:
    """The event for a call that must not run as it stands."""
    call, language = job.call, state.turn.language
    if job.pending:
        return None
    if job.verdict:
        return _carry_out(state, job, job.verdict)
    if call.name == ASK_USER:
        question = Pending("question", str(call.arguments.get("question", "")), call)
        return ev.Paused(question, thread_id=state.id)
    traits = tools.get(call.name)
    if job.attempts:
        if traits and (traits.idempotent or traits.resumable or traits.external):
            return None
        return abandon(state, job)
    if traits is None:
        problem = say(language, "error", problem=say(language, "tool_gone", name=call.name))
        return ev.CallFinished(call, problem, "error", thread_id=state.id)
    if spent == "seconds":
        return abandon(state, job)
    if repeated(state, job, traits) and not (job.approved or traits.idempotent or traits.external):
        asking = say(language, "approve_repeat", name=call.name)
        return ev.Paused(Pending("approval", asking, call, repeat=True), thread_id=state.id)
    return None


def _carry_out(state: State, job: Job, verdict: ev.Decided) -> ev.CallFinished:
    call, language = job.call, state.turn.language
    if verdict.verdict == "provide":
        return ev.CallFinished(
            call, verdict.text, "ok", verdict.images, 0, verdict.structured, thread_id=state.id
        )
    if job.attempts:
        return abandon(state, job)
    text = say(language, "declined" if call.name == ASK_USER else "denied")
    reason = say(language, "reason", reason=verdict.text) if verdict.text else ""
    return ev.CallFinished(call, text + reason, "denied", thread_id=state.id)


def abandon(state: State, job: Job) -> ev.CallFinished:
    """Close a call without running it, saying truly whether it may have acted."""
    language = state.turn.language
    if job.attempts:
        text = say(language, "unknown", cause=say(language, "interrupted"))
        text += account_of(job.child) if job.child else ""
        return ev.CallFinished(job.call, text, "unknown", thread_id=state.id)
    if job.verdict:
        return _carry_out(state, job, job.verdict)
    return ev.CallFinished(job.call, say(language, "skipped"), "skipped", thread_id=state.id)


def account_of(inner: State) -> str:
    """What the calls inside an unfinished call came to, so that none is made twice unawares."""
    done = [(m.call, m.content) for m in inner.messages if m.call and m.kind == "said"]
    for job in inner.jobs.values():
        done.append((job.call, (job.result or abandon(inner, job)).output))
    lines = [f"\n- {_cut(str(call))} -> {_cut(output)}" for call, output in done]
    return "\n" + say(inner.turn.language, "account") + "".join(lines) if lines else ""


def _cut(text: str) -> str:
    return text if len(text) <= 300 else text[:300] + "…"


def repeated(state: State, job: Job, traits: Traits) -> str | None:
    """The id of an earlier call, with an unknown outcome, that this one would do again."""
    for earlier, forms in state.unsure.items():
        for form in forms:
            if form.name == job.call.name and traits.same(form.arguments, job.call.arguments):
                return earlier
    return None
