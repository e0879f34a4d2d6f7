"""The one decision, from the state alone. With no I/O here, resuming is no special case."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Protocol, get_args

from thinkact.core import events as ev
from thinkact.core.defaults import pinned, with_defaults
from thinkact.core.events import Pending
from thinkact.core.messages import Call, Json, Limits, Reason
from thinkact.core.protocol import ASK_USER, WITHDRAW
from thinkact.core.state import MAX_CRASHES, Doubt, Effect, Job, State
from thinkact.core.wording import clip, say

MAX_UNREADABLE = 3
NUDGE_AT_REPEAT = 2
STOP_AT_REPEAT = 4
MAX_TRANSFERS = 4
"""Hand-offs between agents in one turn."""


@dataclass(slots=True)
class Ask:
    """Ask the model for a reply. The `last` one, at a limit, may call no tool."""

    last: bool


@dataclass(slots=True)
class Screen:
    """Show these calls to their approval rules and the toolsets, and decide again."""

    jobs: list[Job]


@dataclass(slots=True)
class Perform:
    """Run these calls together."""

    jobs: list[Job]


@dataclass(slots=True)
class Record:
    """Add these events, which follow from the state alone."""

    events: list[ev.StoredEvent]


Move = Ask | Screen | Perform | Record | None


@dataclass(frozen=True, slots=True)
class Blocked:
    """A toolset will not let a call run. The model is told `why`."""

    why: str


Screened = Mapping[str, bool | str | Blocked]


def next_move(
    state: State,
    limits: Limits,
    tools: Tools,
    spent: Reason | None = None,
    parked: Container[str] = (),
    screened: Screened | None = None,
    *,
    screens_all: bool = False,
    agent: str = "",
) -> Move:
    """What to do next, or `None` when the turn is over or can only wait.

    Args:
        spent: A budget that ran out beyond this state's view: the clock, or a parent's tokens.
        parked: Ids of calls whose sub-agent has gone as far as it can.
        screened: What approval rules and toolsets have said, by the call's id.
        screens_all: Whether a toolset wants to see every call before it runs.
        agent: Whose tools these are, where the conversation has been handed off.
    """
    turn = state.turn
    if jobs := [job for job in state.jobs.values() if job.result is None and job.agent == agent]:
        if events := [e for job in jobs if (e := _settle(state, job, tools, spent))]:
            return Record(events)
        # All the reply's calls at once, so that those held behind another can be decided too.
        if approvals := _approvals(state, jobs, tools, screened or {}, screens_all):
            return approvals
        for reply in dict.fromkeys(job.late for job in jobs):
            wave = _first_wave([job for job in jobs if job.late == reply], tools)
            ready = [job for job in wave if not (job.pending or job.call.id in parked)]
            if calls := [job for job in ready if tools[job.call.name].moves_to is None]:
                return Perform(calls)
            if ready:  # a hand-off goes last, once the calls beside it have run
                return Record(_transfer(state, ready[0], tools[ready[0].call.name]))
    if agent != state.active:
        return None
    if state.step:  # its calls wait, and only news is a reason to go on without them
        goes_on = state is state.top and state.has_news
        return Record([ev.Deferred(thread_id=state.id)]) if goes_on else None
    if turn.end or (state.human and not state.moved):
        return None
    if ending := _ending(state):
        return Record([ending])
    if turn.limit:
        return Ask(last=True)
    if reason := spent or _limit_reached(state, limits):
        return Record([ev.LimitReached(reason, thread_id=state.id)])
    if turn.repeats == NUDGE_AT_REPEAT and isinstance(state.last, ev.CallFinished):
        return Record([ev.Noted(say(turn.language, "nudge"), thread_id=state.id)])
    return Ask(last=False)


def answered(
    state: State, text: str, *, fallback: bool = False, refused: bool = False
) -> ev.Answered:
    interim = state.human or bool(state.jobs)
    return ev.Answered(
        text, fallback or refused, refused=refused, interim=interim, thread_id=state.id
    )


def gave_up(state: State) -> ev.Answered:
    """The end of a turn that reached a limit, and has no answer from the model."""
    language = state.turn.language
    words = say(language, "fallback", limit=say(language, state.turn.limit or "steps"))
    # Or the user would take it that nothing was done, and ask again. No call is named, as a
    # server shows the answer to those from whom it hides the calls.
    effects = state.turn.effects.values()
    words += "".join(say(language, f"desk.{each}") for each in get_args(Effect) if each in effects)
    return answered(state, words, fallback=True)


def _ending(state: State) -> ev.Answered | None:
    """The end of a turn in which the model is to say no more."""
    if refusal := state.top.turn.refusal:
        return answered(state, refusal, refused=True)
    if state.human:
        return answered(state, say(state.turn.language, "turns.person_wanted"), fallback=True)
    return gave_up(state) if state.turn.limit == "cost" else None


def used_up(state: State, limits: Limits) -> Reason | None:
    """Whether a turn has spent its money or its tokens, which its sub-agents' replies count in."""
    usage = state.turn.usage
    if limits.cost is not None and (usage.cost or 0) >= Decimal(str(limits.cost)):
        return "cost"
    out = limits.tokens is not None and usage.input_tokens + usage.output_tokens >= limits.tokens
    return "tokens" if out else None


def _limit_reached(state: State, limits: Limits) -> Reason | None:
    turn, spent = state.turn, used_up(state, limits)
    if spent == "cost":  # before the others, which leave the model one more reply
        return spent
    if turn.unreadable >= MAX_UNREADABLE:
        return "unreadable"
    if turn.repeats >= STOP_AT_REPEAT:
        return "repeats"
    if limits.steps is not None and turn.steps >= limits.steps:
        return "steps"
    return spent


def _first_wave(jobs: list[Job], tools: Tools) -> list[Job]:
    """The calls that may run together: those before the first exclusive one, or that one alone."""
    for index, job in enumerate(jobs):
        if job.call.name in tools and tools[job.call.name].exclusive:
            return jobs[: index or 1]
    return jobs


def _approvals(
    state: State, jobs: list[Job], tools: Tools, screened: Screened, screens_all: bool
) -> Screen | Record | None:
    """The pauses for the calls that need approval, once every rule has been asked."""
    fresh = [job for job in jobs if not (job.pending or job.approved or job.attempts)]
    unscreened = (job for job in fresh if job.call.id not in screened)
    if unasked := [j for j in unscreened if screens_all or callable(tools[j.call.name].approval)]:
        return Screen(unasked)
    language, events = state.turn.language, list[ev.StoredEvent]()
    for job in fresh:
        need = screened.get(job.call.id, tools[job.call.name].approval)
        if isinstance(need, Blocked):
            events.append(_skipped(state, job, need.why))
            continue
        reasons = [need] if need and isinstance(need, str) else []
        # It may be the waiting call in other words, or a part of it that no rule would stop.
        for twin in _still_waiting(state, job, tools)[-1:]:
            reasons.append(say(language, "turns.beside_waiting", earlier=clip(str(twin), 300)))
        if doubt := _ask_about_doubts(state, job, tools, reasons):
            events.append(doubt)
        elif need or reasons:
            question = " ".join([*reasons, say(language, "approve", name=job.call.name)])
            events.append(approval(state, job, tools, question))
    return Record(events) if events else None


def _still_waiting(state: State, job: Job, tools: Tools) -> list[Call]:
    """The calls of the same tool that the model has gone on without, and that may yet act."""
    if len(state.jobs) == 1 and state is state.top:  # the usual case: it is the only call
        return []
    late = [other for other in state.top.jobs.values() if other.late and other is not job]
    if not late or job.late or tools[job.call.name].read_only:
        return []
    inner = [inside for other in late if other.child for _, inside in other.child.open_jobs()]
    if job in inner:
        return []
    return [
        other.call
        for other in (*late, *inner)
        if other.call.name == job.call.name and not (other.verdict or other.child)
    ]


def _skipped(state: State, job: Job, why: str) -> ev.CallFinished:
    return ev.CallFinished(job.call, why, "skipped", thread_id=state.id)


def _transfer(state: State, job: Job, tool: Traits) -> list[ev.StoredEvent]:
    """A hand-off and its call's result. They are saved together, so it happens exactly once."""
    owner, language, human = state.owner, state.turn.language, tool.moves_to == ""
    if owner.turn.transfers >= MAX_TRANSFERS and not human:
        return [_skipped(state, job, say(language, "turns.too_many_transfers"))]
    to, reason = tool.moves_to or owner.active, str(job.call.arguments.get("reason", ""))
    words = say(language, "turns.transferred_to_person" if human else "turns.transferred", name=to)
    return [
        ev.Transferred(to=to, human=human, reason=reason, thread_id=owner.id),
        ev.CallFinished(job.call, words, thread_id=state.id),
    ]


def _withdraw(state: State, job: Job) -> ev.Decided | ev.CallFinished:
    """The denial of the call that the model takes back, and on the next move its own result."""
    language = state.turn.language
    for owner, other in state.top.open_jobs():
        if other.call.id == job.call.arguments.get("id"):
            if other.pending:
                by = state.top.user
                return ev.Decided(other.pending.id, "deny", by, withdrawn=True, thread_id=owner.id)
            if other.verdict and other.verdict.withdrawn:
                words = say(language, "turns.withdrawn")
                return ev.CallFinished(job.call, words, thread_id=state.id)
    return _skipped(state, job, say(language, "turns.nothing_to_withdraw"))


def _overtaken(state: State, job: Job) -> str | None:
    """Why a call that has not started, and that nobody approved, is no longer to run."""
    if job.attempts or job.approved:
        return None
    if state.top.turn.refusal:
        return "skipped"
    if state.owner.steered:
        return "turns.steered"
    return "turns.moved_already" if state.owner.moved and not job.late else None


def is_stopped(state: State, job: Job, tools: Tools, spent: Reason | None) -> bool:
    """Whether something has happened that keeps a call from starting, since it was free to."""
    if _settle(state, job, tools, spent):
        return True
    return not (job.approved or job.attempts) and bool(doubts_about(state, job, tools))


def _settle(state: State, job: Job, tools: Tools, spent: Reason | None) -> ev.StoredEvent | None:
    """The pause or the result for a call that must not run as it stands, whatever any rule says."""
    call, language = job.call, state.turn.language
    if job.pending:
        return None
    if job.verdict:
        untrusted = call.name in tools and tools[call.name].untrusted
        return replace(
            _carry_out(state, job, job.verdict),
            untrusted=untrusted and job.verdict.verdict == "provide",
        )
    if why := _overtaken(state, job):
        return _skipped(state, job, say(language, why))
    if call.name == WITHDRAW:
        return _withdraw(state, job)
    if call.name == ASK_USER:
        question = Pending("question", str(call.arguments.get("question", "")), call)
        return ev.Paused(question, thread_id=state.id)
    tool = tools.get(call.name)
    if job.attempts:
        return None if tool and _may_go_on(job, tool) else abandon(state, job)
    if tool is None:
        problem = say(language, "error", problem=say(language, "tool_gone", name=call.name))
        return ev.CallFinished(call, problem, "error", thread_id=state.id)
    if spent == "seconds":
        return abandon(state, job)
    if state.top.turn.given_up and was_given_up(state, job, tool):
        problem = say(language, "error", problem=say(language, "given_up", times=MAX_CRASHES))
        return ev.CallFinished(call, problem, "error", thread_id=state.id)
    if job.approved:
        return _ask_again(state, job, tools)
    for twin in _still_waiting(state, job, tools):
        if _equal(twin, call, tool):
            return _skipped(state, job, say(language, "turns.already_waits"))
    return None


def _ask_about_doubts(
    state: State, job: Job, tools: Tools, reasons: Sequence[str] = ()
) -> ev.Paused | None:
    """The pause for a call that may repeat one with an unknown outcome, with any other reasons."""
    call, earlier = job.call, tuple(doubt.call for doubt in doubts_about(state, job, tools))
    if not earlier:
        return None
    wording = "approve_repeat" if _equal(earlier[-1], call, tools[call.name]) else "approve_after"
    question = say(
        state.turn.language, wording, name=call.name, earlier=clip(str(earlier[-1]), 300)
    )
    return approval(state, job, tools, " ".join([*reasons, question]), earlier)


def _ask_again(state: State, job: Job, tools: Tools) -> ev.Paused | None:
    """The pause for an approved call whose approver did not know all that matters now."""
    call, tool, language = job.call, tools[job.call.name], state.turn.language
    seen = job.pause.pending.earlier if job.pause else ()
    if _has_changed(job, tool):
        question = say(language, "approve_changed", name=call.name)
        if ignored := tool.ignored(call.arguments):
            question += say(language, "approve_ignored", names=", ".join(ignored))
        return approval(state, job, tools, question, seen)
    # Another call that was asked for before the interruption is no retry, unless it is equal.
    unseen = (doubt.call for doubt in doubts_about(state, job, tools) if doubt.call not in seen)
    if any(_equal(earlier, call, tool) for earlier in unseen):
        return _ask_about_doubts(state, job, tools)
    return None


def _may_go_on(job: Job, tool: Traits) -> bool:
    """Whether an interrupted call may be entered again."""
    if tool.resumable and job.child:
        return True
    harmless = tool.idempotent or tool.resumable or tool.external
    return harmless and job.crashes < MAX_CRASHES and not _has_changed(job, tool)


def approval(
    state: State, job: Job, tools: Tools, question: str = "", earlier: tuple[Call, ...] = ()
) -> ev.Paused:
    """The pause that asks for a call's approval, and shows it with its defaults filled in."""
    tool, jobs = tools[job.call.name], state.beside(job)
    question = question or say(state.turn.language, "approve", name=job.call.name)
    shown = replace(job.call, arguments=tool.complete(job.call.arguments))
    pending = Pending("approval", question, shown, repeat=bool(earlier), earlier=earlier)
    in_order = job not in _first_wave(jobs, tools)
    return ev.Paused(pending, fingerprint=tool.fingerprint, in_order=in_order, thread_id=state.id)


def _has_changed(job: Job, tool: Traits) -> bool:
    """Whether a deploy has made an approved call other than what its approver saw."""
    if not (job.approved and job.pause) or job.pause.fingerprint in ("", tool.fingerprint):
        return False
    given = job.call.arguments
    return bool(tool.ignored(given) or tool.complete(given) != with_defaults(given, job.shown))


def as_approved(job: Job, tool: Traits) -> Call:
    """The call to run. A default that is made afresh, such as the time, stays as it was shown."""
    if not (job.approved and job.pause and job.pause.fingerprint) or job.attempts:
        return job.call
    given = job.call.arguments
    return replace(job.call, arguments=pinned(given, tool.complete(given), job.shown))


def _carry_out(state: State, job: Job, verdict: ev.Decided) -> ev.CallFinished:
    """The result of a call that was denied, or whose value was provided."""
    call, language = job.call, state.turn.language
    if verdict.verdict == "provide":
        return ev.CallFinished(
            call, verdict.text, "ok", verdict.images, 0, verdict.structured, thread_id=state.id
        )
    if job.attempts:
        return abandon(state, job)
    denied = "denied" if verdict.by in (None, state.top.user) else "denied_by"
    denied = "turns.expired" if verdict.expired else denied
    text = say(language, "declined" if call.name == ASK_USER else denied)
    reason = say(language, "reason", reason=verdict.text) if verdict.text else ""
    return ev.CallFinished(call, text + reason, "denied", thread_id=state.id)


def abandon(state: State, job: Job) -> ev.CallFinished:
    """Close a call without running it, saying truly whether it may have acted."""
    language = state.turn.language
    if job.attempts:
        given_up = job.crashes >= MAX_CRASHES
        cause = say(language, "given_up" if given_up else "interrupted", times=MAX_CRASHES)
        if job.read_only and not job.child:
            text = say(language, "error", problem=cause)
            return ev.CallFinished(job.call, text, "error", thread_id=state.id)
        text = say(language, "unknown", cause=cause)
        text += account_of(job.child) if job.child else ""
        return ev.CallFinished(job.call, text, "unknown", thread_id=state.id)
    if job.verdict:
        return _carry_out(state, job, job.verdict)
    return _skipped(state, job, say(language, "skipped"))


def account_of(inner: State) -> str:
    """A list of the calls made inside an unfinished call, so that the model repeats none."""
    done = [(m.call, m.content) for m in inner.messages if m.call and m.kind == "said"]
    for job in inner.jobs.values():
        done.append((job.call, (job.result or abandon(inner, job)).output))
    lines = [f"\n- {clip(str(call), 300)} -> {clip(output, 300)}" for call, output in done]
    return "\n" + say(inner.turn.language, "account") + "".join(lines) if lines else ""


# Finds the earlier calls that a new call could repeat.


class Traits(Protocol):
    """What the rules need to know about a tool."""

    name: str
    read_only: bool
    idempotent: bool
    exclusive: bool
    independent: bool
    untrusted: bool
    moves_to: str | None

    @property
    def approval(self) -> object: ...

    @property
    def external(self) -> bool: ...
    @property
    def resumable(self) -> bool: ...
    @property
    def fingerprint(self) -> str: ...
    def same(self, first: Json, second: Json) -> bool: ...
    def complete(self, arguments: Json) -> Json: ...
    def ignored(self, arguments: Json) -> list[str]: ...


Tools = Mapping[str, Traits]


def first_try(state: State, job: Job, tool: Traits) -> str | None:
    """The id of an equal call that failed or has an unknown outcome, whose key this one shares."""
    if job.attempts:
        return job.repeats
    if tool.read_only:
        return None
    tries = {other.repeats: other.call for other in state.jobs.values() if other.repeats}
    tries |= state.retriable.get(tool.name, {})
    return next((first for first, call in tries.items() if _equal(call, job.call, tool)), None)


def doubts_about(state: State, job: Job, tools: Tools) -> list[Doubt]:
    """The calls with an unknown outcome that make this one wait for approval."""
    tool = tools[job.call.name]
    if not state.doubts or tool.read_only or tool.external or tool.moves_to is not None:
        return []
    doubts = state.doubts.values()
    keyed = (state.doubts.get(first) for first in state.retriable.get(tool.name, ()))
    if tool.idempotent and any(doubt and _equal(doubt.call, job.call, tool) for doubt in keyed):
        return []  # it has that call's key, so it cannot act a second time
    return [doubt for doubt in doubts if _could_repeat(doubt, state, job.call, tools)]


def _could_repeat(doubt: Doubt, state: State, call: Call, tools: Tools) -> bool:
    tool = tools[call.name]
    if doubt.call.name != call.name:
        equal = call.arguments in (doubt.asked.arguments, doubt.call.arguments)
        return (equal or not doubt.settled) and _may_be_renamed(doubt, state, call.name, tools)
    if any(_equal(form, call, tool) for form in (doubt.asked, doubt.call, *doubt.denied)):
        return True
    return not (doubt.settled or tool.independent)


def _may_be_renamed(doubt: Doubt, state: State, name: str, tools: Tools) -> bool:
    """Whether the doubtful call's tool has gone, and the one with this name is new since."""
    then, now = ((agent and agent.tools) or () for agent in (doubt.agent, state.top.agent))
    if state.path + name in then:
        return False
    if doubt.path == state.path:
        return doubt.call.name not in tools
    old = doubt.path + doubt.call.name
    return old in then and old not in now


def _equal(earlier: Call, call: Call, tool: Traits) -> bool:
    return earlier.name == call.name and tool.same(earlier.arguments, call.arguments)


def was_given_up(state: State, job: Job, tool: Traits) -> bool:
    """Whether an equal call has been given up in this turn, as it kept killing the process."""
    return any(_equal(call, job.call, tool) for call in state.top.turn.given_up)
