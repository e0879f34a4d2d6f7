"""The checks on a caller's decisions, and on what could get round one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from thinkact import AlreadyDecided, Approve, Deny, Pending, Provide, Thread, ThreadInfo, UsageError
from thinkact.core import events as ev
from thinkact.core.events import Decision
from thinkact.core.past import at_hand
from thinkact.serve.access.filtering import EventFilter, Viewer
from thinkact.serve.access.shown import decision_json
from thinkact.serve.conversations import Conversations, Location, Log
from thinkact.serve.errors import Refusal

_EXPIRED = "Nobody approved this call in time, so it will not run."


async def check_fork(viewer: Viewer, thread: Thread, fork: Thread) -> None:
    """Refuse a fork that leaves out a request for approval, which the agent would make anew."""
    if not viewer.rules.has_deciders:
        return
    kept = {event.pending.call.id for event in fork.events if isinstance(event, ev.Paused)}
    for event in thread.events:
        dropped = event.pending if isinstance(event, ev.Paused) else None
        if dropped and dropped.call.id not in kept and await viewer.rules.needs_decider(dropped):
            problem = "A fork from that step would repeat a later request for approval."
            raise Refusal(403, "fork_forbidden", problem)


async def check_copies(
    conversations: Conversations, thread: Thread, decisions: Mapping[str, Decision]
) -> None:
    """Refuse to approve a call whose copy, in a fork or in its original, has been approved."""
    calls = {p.call.id for p in thread.pending if isinstance(decisions.get(p.id), Approve)}
    others = await conversations.threads.alist(user=thread.user) if calls else []
    if not any(info.forked_from for info in others):
        return
    for info in (info for info in others if info.id != thread.id):
        copies = {p.id for p in await conversations.pauses_of(info) if p.call.id in calls}
        events = await conversations.threads.aevents(info.id) if copies else []
        if any(_approves(event, copies) for event in events):
            problem = "This call has been approved in a copy of this conversation. Deny it here."
            raise Refusal(409, "copy_approved", problem)


def _approves(event: ev.StoredEvent, pending_ids: set[str]) -> bool:
    if not isinstance(event, ev.Decided):
        return False
    return event.verdict == "approve" and event.pending_id in pending_ids


def check_question(thread: Thread, meant: Sequence[str], request_id: str) -> None:
    """Refuse a message that would answer another question than the one its sender meant."""
    first = [pending.id for pending in thread.pending if pending.kind == "question"][:1]
    sent = (event.request_id for event in at_hand(thread.log) if isinstance(event, ev.UserMessage))
    if first != list(meant) and request_id not in sent:
        problem = "The conversation has moved on since you last saw it. Nothing was sent."
        raise Refusal(409, "stale_question", problem)


async def check_decisions(
    viewer: Viewer, info: ThreadInfo, thread: Thread, decisions: Mapping[str, Decision]
) -> dict[str, Decision]:
    """Check that the caller may make these decisions, and record on each who made it."""
    asked = {e.pending.id: e.pending for e in at_hand(thread.log) if isinstance(e, ev.Paused)}
    signed: dict[str, Decision] = {}
    for pending_id, decision in decisions.items():
        if (pending := asked.get(pending_id)) is None:
            waiting = ", ".join(item.id for item in thread.pending) or "nothing"
            problem = f"Nothing with the id {pending_id!r:.60} waits in this conversation."
            raise Refusal(400, "not_waiting", f"{problem} Pending: {waiting}.")
        signed[pending_id] = await _check_decision(viewer, info, thread, pending, decision)
        if pending not in thread.pending and not _was_decided(thread, pending_id):
            raise Refusal(400, "not_waiting", "This call no longer waits.")
        thread.check_decision(pending_id, signed[pending_id])
    return signed


def _was_decided(thread: Thread, pending_id: str) -> bool:
    return any(
        (isinstance(event, ev.Decided) and event.pending_id == pending_id)
        or (isinstance(event, ev.UserMessage) and event.answers == pending_id)
        for event in at_hand(thread.log)
    )


async def _check_decision(
    viewer: Viewer, info: ThreadInfo, thread: Thread, pending: Pending, decision: Decision
) -> Decision:
    """Check one decision, and return it with `by` set to the caller."""
    rules, user = viewer.rules, viewer.user
    if not await rules.may_decide(user, info, pending):
        if not rules.serves(info):
            problem = f"This call is another agent's ({info.agent}), so it is decided there."
            raise Refusal(403, "forbidden", problem)
        if isinstance(decision, Deny) and user == info.user and rules.signed_in:
            return Deny(by=user, withdrawn=True)  # her reason could pass for the tool's result
        if pending.kind == "question":
            raise Refusal(404, "not_found", "This question was not put to you.")
        raise Refusal(403, "forbidden", "You may not decide on this call.")
    if isinstance(decision, Approve) != (pending.kind == "approval") and type(decision) is not Deny:
        fitting = "approve" if pending.kind == "approval" else "provide"
        problem = f'This pending is of kind "{pending.kind}": the verdict is "{fitting}" or "deny".'
        raise Refusal(400, "bad_request", problem)
    if isinstance(decision, Provide):
        value = decision.value
        if pending.kind == "question" and (value is None or not str(value).strip()):
            raise Refusal(400, "blank", "The answer is empty.")
        return decision
    if isinstance(decision, Approve) and decision.arguments is not None:
        if not isinstance(decision.arguments, dict):
            raise Refusal(400, "bad_arguments", "The edited arguments must be an object.")
        if not await rules.may_edit(user, info, thread, pending, decision.arguments):
            problem = "You may not approve this call with those arguments. It still waits."
            raise Refusal(403, "edit_forbidden", problem)
    return replace(decision, by=user if rules.signed_in else decision.by or user or "api")


async def explain(error: UsageError, location: Location, viewer: Viewer, log: Log) -> Exception:
    """Reword the engine's objection to a decision, so that this caller may read it."""
    if isinstance(error, AlreadyDecided) and location.info:
        event_filter = EventFilter(viewer, location.info, location.name)
        await event_filter.recall(at_hand(log))
        standing = event_filter.decided(error.standing)
        if standing.expired:
            return Refusal(409, "expired", _EXPIRED)
        done = {"approve": "approved", "deny": "denied", "provide": "answered"}[standing.verdict]
        by = f" by {standing.by}" if standing.by else ""
        edit = "" if standing.arguments is None else f", with {standing.arguments!r:.300}"
        problem = f"This has been {done} already{by}{edit}. That decision stands."
        return Refusal(
            409, "already_decided", problem, standing=decision_json(standing, location.user)
        )
    if str(error).startswith("The edited arguments"):  # this quotes only the caller's input
        return Refusal(400, "bad_arguments", str(error))
    if "has expired, and can no longer" in str(error):
        return Refusal(409, "expired", _EXPIRED)
    return error
