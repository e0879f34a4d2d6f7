"""Taking a request in: its message and its decisions are checked, and recorded as events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from thinkact.core import events as ev
from thinkact.core.clock import check_zone
from thinkact.core.defaults import without_defaults
from thinkact.core.errors import Refuse, ToolError, UsageError
from thinkact.core.events import Decision, Deny, Provide
from thinkact.core.files import File
from thinkact.core.journal import busy
from thinkact.core.messages import Image, language_of
from thinkact.core.moves import abandon
from thinkact.core.observation import MAX_CHARACTERS, observe
from thinkact.core.past import at_hand
from thinkact.core.state import Job, State, Turn
from thinkact.core.thread import Thread, already_decided, decided
from thinkact.engine.attachments import MAX_FILES, picture_of, shortened, told_apart, with_text
from thinkact.engine.decisions import deny_unless_held, held_for
from thinkact.engine.guards import checks_of, guarded, guarded_denial, guarded_file, is_unguarded
from thinkact.engine.inbox import as_answer, unread
from thinkact.engine.loop import before_turn
from thinkact.engine.run import Run, Settings
from thinkact.extensions.strangers import mark_imported


@dataclass(frozen=True, slots=True)
class Post:
    """A part of a message that says that it is not from the thread's user."""

    kind: Literal["timer", "staff_reply", "hand_back"]
    by: str | None = None


class Guarded(Provide):
    """A provided value that the guards have had already."""


Content = str | Sequence[str | Image | File | ev.Noted | Post]
"""A `Noted` in it is for the model alone, and is dropped unless the message starts a turn."""


class RunRequest(NamedTuple):
    """The arguments of `run`."""

    message: Content | None = None
    thread: str | Thread | None = None
    decisions: Mapping[str, Decision] | None = None
    user: str | None = None
    deps: Any = None
    request_id: str | None = None
    timezone: str | None = None


async def admit(run: Run, request: RunRequest, *, queued: bool = False) -> Turn:
    """Record a request, and give its turn: another than the latest, if it was seen or refused.

    Args:
        queued: Whether another run will carry it out, which has to find it in the thread.
    """
    state, thread, unattended = run.state, run.log.thread, run.first.role == "unattended"
    if thread.has(request.request_id) and thread.agent not in (None, run.first.name):
        raise UsageError(
            f"The agent {thread.agent!r} has a request with that id already. "
            "Agents that share a journal need different ids."
        )
    if (turn := thread.turn_of(request.request_id)) is not state.turn:
        return turn
    if state.messages and not (state.agent or state.past):  # never run, so perhaps imported
        run.log.record(*await mark_imported(thread, run.log.saved, run.first.tools.all))
    refusal = await _record(run, request)
    carries_on = request.message is None and not request.decisions
    if carries_on and state.refusal and state.status == "refused":
        return state.refusal
    if carries_on and thread.failure and (queued or unattended):
        run.log.record(ev.Resumed(thread_id=state.id))
    # Whoever decides a call, or sends nothing, has not chosen to give the turn more tools.
    if (unattended or isinstance(state.last, ev.Decided)) and state.agent:
        run.allowed = None if state.agent.tools is None else frozenset(state.agent.tools)
    return refusal or state.turn


async def _record(run: Run, request: RunRequest) -> Turn | None:
    """Turn a request into events, and give the turn of a message that a guard refused.

    If any part of the request is wrong, none is recorded.
    """
    state, thread, decisions = run.state, run.log.thread, request.decisions or {}
    is_new = request.message is not None and not thread.has(request.request_id)
    continues = state.jobs or (run.first.role == "unattended" and not state.turn.end)
    if continues and (state.pending or not is_new or state.has_deferred):
        _check_agent(run.first, state, decisions)
    verdicts = await checked(run, decisions)
    event = await incoming(run, request) if is_new else None
    letters = await unread(run, run.log.first_letters)
    if not (event or letters or state.messages or state.refusal):
        raise UsageError(f"Thread {state.id!r} has nothing to carry on from. Give it a message.")
    # A client's turn is queued with no claim on it, and must be joined as a running one is.
    joins = bool(letters) or (run.first.role == "client" and bool(state.messages))
    is_timer = isinstance(event, ev.UserMessage) and event.kind == "timer"
    if is_timer and (letters or state.human or (state.messages and state.under_way)):
        raise busy(state.id)
    await _expire(run, {each.pending_id for each in verdicts if each.verdict == "approve"})
    for letter in letters:
        await _place(run, letter, decisions, steers=bool(state.messages) and state.under_way)
    if event and not thread.has(event.request_id):
        parts = () if isinstance(request.message, str) else request.message or ()
        notes = [part.text for part in parts if isinstance(part, ev.Noted)]
        await _place(run, event, decisions, notes, steers=joins and state.under_way)
    run.log.record(*(verdict for verdict in verdicts if verdict.pending_id not in state.decided))
    if isinstance(event, ev.Refused):
        return Turn(end=ev.Answered(event.answer, True, refused=True, thread_id=state.id))
    return None


async def _place(
    run: Run,
    event: ev.Incoming,
    decisions: Mapping[str, Decision],
    notes: Sequence[str] = (),
    *,
    steers: bool,
) -> None:
    """Record a message as the answer to a question, as part of the turn, or as a new turn."""
    state, log = run.state, run.log
    if not isinstance(event, ev.UserMessage):
        log.record(event)
    elif answer := as_answer(state, event, decisions):
        log.record(answer)
    elif steers or state.step_waits:
        log.record(replace(event, steers=True))
    else:
        noted = [] if state.human else await before_turn(run, event, notes)
        closed = [abandon(state, job) for job in state.step if not job.result]
        log.record(*closed, *noted, replace(event, agent=run.first.record_for(state)))


async def _expire(run: Run, approved: set[str]) -> None:
    """Deny the calls that nobody has approved in time. One with a held decision waits for it."""
    for owner, job in list(run.state.open_jobs()):
        pending = job.pending
        if pending and pending.id not in approved and pending.has_expired(run.first.clock()):
            end = ev.Decided(pending.id, "deny", withdrawn=True, expired=True, thread_id=owner.id)
            await deny_unless_held(run, end)


async def incoming(run: Run, request: RunRequest) -> ev.Incoming:
    """A request's message as an event: with its files read, and as the input guards have it."""
    message, thread_id, request_id = request.message, run.state.id, request.request_id
    parts = message if isinstance(message, list | tuple) else [message]
    if not all(isinstance(part, str | Image | File | ev.Noted | Post) for part in parts):
        raise UsageError(
            "A message is a string, or a list of strings, Images and Files. "
            "For a history in OpenAI's form, pass thread=Thread.from_messages(history)."
        )
    check_zone(request.timezone)
    text = "\n".join(part for part in parts if isinstance(part, str))
    images = tuple(part for part in parts if isinstance(part, Image))
    files = [part for part in parts if isinstance(part, File)]
    post = next((part for part in parts if isinstance(part, Post)), None)
    if not (text.strip() or images or files or (post and post.kind == "hand_back")):
        raise UsageError("The message is empty. To carry a thread on, pass no message.")
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"A message may have {MAX_CHARACTERS:,} characters, not {len(text):,}.")
    if len(files) > MAX_FILES:
        raise UsageError(f"A message may have {MAX_FILES} files, not {len(files)}.")
    if post and post.kind != "timer":
        return _from_staff(run.state, post, text, request_id)
    files = told_apart(files)
    images += tuple(picture_of(file) for file in files if file.is_picture)
    files = [await with_text(file) for file in files]
    if not post and (checks := checks_of(run, "input")):
        language = language_of(text)
        try:
            text = text and await guarded(run, checks, text, language)
            files = [await guarded_file(run, checks, file, language) for file in files]
        except Refuse as refusal:
            return ev.Refused(str(refusal), request_id, thread_id=thread_id)
    return ev.UserMessage(
        text,
        images,
        request_id,
        files=tuple(map(shortened, files)),
        kind="timer" if post else "user",
        timezone=request.timezone or "",
        thread_id=thread_id,
        time=round(run.first.clock(), 3),
    )


def _from_staff(state: State, post: Post, text: str, request_id: str | None) -> ev.Incoming:
    if not state.human:
        raise UsageError(f"Thread {state.id!r} is not with a person: its agent has it.")
    if post.kind == "staff_reply":
        return ev.StaffReplied(text, post.by, request_id, thread_id=state.id)
    return ev.Transferred(
        to=state.active, reason=text, by=post.by, request_id=request_id, thread_id=state.id
    )


async def guarded_decisions(run: Run, decisions: Mapping[str, Decision]) -> dict[str, Decision]:
    """The decisions, with each provided value and each reason as the guards have it.

    A reason or an answer to a question is input, and any other value is a tool's result.
    """
    passed = dict(decisions)
    if not (run.settings.guards and any(map(is_unguarded, passed.values()))):
        return passed
    run.state.load_for(decisions)
    asked = (e.pending for e in at_hand(run.state.events) if isinstance(e, ev.Paused))
    questions = {pending.id for pending in asked if pending.kind == "question"}
    for pending_id, decision in decisions.items():
        checks = checks_of(run, "input" if pending_id in questions else "result")
        if isinstance(decision, Deny) and is_unguarded(decision):
            passed[pending_id] = await guarded_denial(run, decision)
        elif checks and type(decision) is Provide:
            seen = observe(decision.value)
            try:
                text = await guarded(run, checks, seen.text)
            except Refuse as refusal:
                raise UsageError(str(refusal)) from None
            changed = [text, *seen.images] if seen.images else text
            passed[pending_id] = Guarded(decision.value if text == seen.text else changed)
    return passed


async def admit_meanwhile(run: Run, asker: Settings, decisions: Mapping[str, Decision]) -> bool:
    """Record decisions while the run's tools are at work. Returns whether they still were."""
    _check_agent(asker, run.state, decisions)
    decisions = await guarded_decisions(run, decisions)
    verdicts = await checked(run, decisions)
    if not run.performing:
        return False
    thread = run.log.thread  # asked again, as another decision may have come in during the checks
    run.log.record(
        *(v for v in verdicts if thread.check_decision(v.pending_id, decisions[v.pending_id]))
    )
    run.parked.clear()
    await run.log.save()
    run.log.announce_soon()
    return True


async def checked(run: Run, decisions: Mapping[str, Decision]) -> list[ev.Decided]:
    """The events for those of the decisions that are new."""
    decisions = await guarded_decisions(run, decisions)
    waiting = {job.pending.id: (own, job) for own, job in run.state.open_jobs() if job.pending}
    return [
        await _checked(run, *waiting[pending_id], decision)
        for pending_id, decision in decisions.items()
        if run.log.thread.check_decision(pending_id, decision)
    ]


async def _checked(run: Run, owner: State, job: Job, decision: Decision) -> ev.Decided:
    """The event for a decision, if it fits what the call waits for."""
    pending = job.pending
    assert pending
    event = decided(pending.id, decision, owner.id)
    if event.verdict != "deny" and (event.verdict == "approve") != (pending.kind == "approval"):
        fitting = "Approve" if pending.kind == "approval" else "Provide"
        raise UsageError(f"{pending.id!r} is of kind {pending.kind!r}: use {fitting} or Deny.")
    if (held := await held_for(run, pending.id)) and held.verdict != event.verdict:
        raise already_decided(held)
    if event.verdict == "approve" and not held and pending.has_expired(run.first.clock()):
        raise UsageError(f"{pending.id!r} has expired, and can no longer be approved.")
    if event.arguments is not None:
        edit = without_defaults(event.arguments, pending.call.arguments, job.call.arguments)
        try:
            inner = await run.find(owner.id, job.agent)
            if inner and (tool := inner.catalog.tools.get(pending.call.name)):
                tool.bind(edit, inner.context())
        except (ToolError, ValueError, TypeError) as error:
            raise UsageError(
                f"The edited arguments for {pending.call.name} are wrong: {error}. "
                "Give all the arguments, not only those that change. The call still waits."
            ) from error
    return event


def _check_agent(settings: Settings, state: State, decisions: Mapping[str, Decision]) -> None:
    """Refuse to let one agent run or decide the calls of another."""
    record = state.agent
    if record is None or settings.owns(record):
        return
    if record.name != settings.name:
        raise UsageError(
            f"Thread {state.id!r} is in mid-turn with the agent {record.name!r}, and this is "
            f"{settings.name!r}. Use that agent or, if it was renamed, "
            f"agent.replace(name={record.name!r})."
        )
    if settings.role == "unattended" or not all(isinstance(d, Deny) for d in decisions.values()):
        raise UsageError(
            f"Thread {state.id!r} is in mid-turn with an agent that has none of this one's "
            "tools. Use that agent or, if its tools were renamed, deny the calls that wait."
        )
