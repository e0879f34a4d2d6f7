"""A stored thread as a case, in which the recorded results stand in for the agent's tools."""

from __future__ import annotations

import base64
import mimetypes
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from thinkact import Call, Thread, UsageError
from thinkact.core import events as ev
from thinkact.core.clock import local_time
from thinkact.core.messages import Json
from thinkact.core.observation import value_of
from thinkact.core.protocol import ASK_USER
from thinkact.core.thread import load_thread
from thinkact.engine.catalog import BUILT_IN_NAMES
from thinkact.evals.case import FORMAT
from thinkact.evals.checks import calls_in
from thinkact.evals.replaying import calls_by_id, nesting_tools, problem_of

Events = Sequence[ev.StoredEvent]


def scriptable_part(thread: Thread) -> Thread:
    """The thread up to the first thing that a case's user cannot do."""
    events, with_staff = thread.events, False
    questions = _questions(events)
    for at, event in enumerate(events):
        match event:
            case ev.UserMessage():
                ends = with_staff or event.steers or event.kind == "timer"
            case ev.Decided():
                ends = event.pending_id in questions and event.verdict == "deny"
            case _:
                ends = with_staff and isinstance(event, ev.StaffReplied | ev.Transferred)
        if ends:
            return load_thread(thread.id, thread.user, events[:at])
        with_staff |= isinstance(event, ev.Transferred) and event.human
    return thread


def _questions(events: Events) -> set[str]:
    return {e.pending.id for e in events if e.type == "paused" and e.pending.kind == "question"}


def case_from(thread: Thread) -> Json:
    """A line for a file of cases."""
    events = thread.events
    if not (said := list(_said(thread))):
        raise UsageError(f"Thread {thread.id!r} does not begin with a user's message.")
    (time, task), *replies = said
    asked, nesting = _calls_as_approved(events), nesting_tools(events)
    made = [asked[each.call.id] for each in calls_in(thread)]
    calls = [_pattern(c, c.name in nesting) for c in made if c.name not in BUILT_IN_NAMES]
    expect: Json = {"calls": calls} if calls else {}
    if made:
        expect["allowed"] = []  # so that a second payment fails the case
    else:
        expect["no_calls"] = True
    has_ended = thread.status in ("answered", "waiting", "refused", "human")
    expect["status"] = thread.status if has_ended else "answered"
    case = {
        "v": FORMAT,
        "id": thread.id[:100],
        "task": task["text"],
        "attachments": task["attachments"],
        "replies": [reply if reply["attachments"] else reply["text"] for _, reply in replies],
        "user": thread.user,
        "now": local_time(time, thread.timezone).isoformat(timespec="seconds"),
        "timezone": thread.timezone,
        "decisions": _decisions(events),
    }
    kept = {key: value for key, value in case.items() if value or key == "task"}
    return kept | {"results": _results(events, asked, nesting), "expect": expect}


def _calls_as_approved(events: Events) -> dict[str, Call]:
    """Each call as it was written, or as an approver edited it."""
    calls = calls_by_id(events)
    waited = {e.pending.id: e.pending.call.id for e in events if isinstance(e, ev.Paused)}
    for event in events:
        if isinstance(event, ev.Decided) and event.arguments is not None:
            call = calls[waited[event.pending_id]]
            calls[call.id] = replace(call, arguments=event.arguments)
    return calls


def _said(thread: Thread) -> Iterator[tuple[float, Json]]:
    """Each thing that the user said, with its time."""
    questions = _questions(events := thread.events)
    for event in events:
        if isinstance(event, ev.UserMessage) and (event.thread_id == thread.id or event.answers):
            yield event.time, {"text": event.text, "attachments": list(_attachments(event))}
        elif isinstance(event, ev.Decided) and event.pending_id in questions:
            yield event.time, {"text": event.text, "attachments": []}


def _attachments(message: ev.UserMessage) -> Iterator[object]:
    for file in message.files:
        yield {"name": file.name, "base64": base64.b64encode(file.read()).decode()}
    # The pictures among its files come again at the end of its images.
    own = len(message.images) - sum(file.is_picture for file in message.files)
    for number, image in enumerate(message.images[:own], 1):
        kind, is_inline, data = image.url.removeprefix("data:").partition(";base64,")
        name = f"picture-{number}{mimetypes.guess_extension(kind) or ''}"
        yield {"name": name, "base64": data} if is_inline else image.url


def _decisions(events: Events) -> Json:
    waited = {e.pending.id: e.pending.call.name for e in events if isinstance(e, ev.Paused)}
    made: dict[str, list[object]] = {}
    for event in events:
        if isinstance(event, ev.Decided) and (name := waited[event.pending_id]) != ASK_USER:
            value = value_of(event.text, event.structured)
            if event.verdict == "approve":
                value = event.arguments
            is_plain = event.verdict == "approve" and value is None
            decision = "approve" if is_plain else {event.verdict: value}
            made.setdefault(name, []).append(decision)
    return {name: each[0] if len(each) == 1 else each for name, each in made.items()}


def _results(events: Events, asked: dict[str, Call], nesting: set[str]) -> Json:
    """The rows for each tool that ran. Rows with the same `when` are used in their order."""
    started = {e.call.id: e for e in events if isinstance(e, ev.CallStarted)}
    finished = [e for e in events if isinstance(e, ev.CallFinished) and e.call.id in started]
    # A row holds only text, so a lookup that also gives notes, files or pictures runs for real.
    real = {
        e.call.name
        for e in finished
        if started[e.call.id].read_only and (e.notes or e.files or e.images)
    }
    tables: dict[str, list[Json]] = {}
    for event in finished:
        name = event.call.name
        if event.outcome in ("denied", "skipped") or name in {*BUILT_IN_NAMES, *nesting, *real}:
            continue
        row: Json = {"when": _exact_arguments(asked[event.call.id])}
        if event.outcome == "ok":
            row["result"] = value_of(event.output, event.structured)
        else:
            row[event.outcome] = problem_of(event)
        for earlier in tables.setdefault(name, []):
            if earlier["when"].items() <= row["when"].items():  # or it would hide this row
                earlier["times"] = 1
        tables[name].append(row)
    return tables


def _pattern(call: Call, is_sub_agent: bool) -> object:
    arguments = {} if is_sub_agent or call.name == "transfer_to_human" else _exact_arguments(call)
    return {"name": call.name, "arguments": arguments} if arguments else call.name


def _exact_arguments(call: Call) -> Json:
    """The arguments that a model should give the same way again, as matches."""
    exact = {name: value for name, value in call.arguments.items() if not _is_prose(value)}
    return {k: {"equals": v} if isinstance(v, dict) else v for k, v in exact.items()}


def _is_prose(value: Any) -> bool:
    """Whether it is, or holds, more than a few words of English or Chinese."""
    if isinstance(value, dict | list):
        return any(map(_is_prose, value.values() if isinstance(value, dict) else value))
    if not isinstance(value, str):
        return False
    return len(value.split()) > 2 or sum(not c.isascii() for c in value) > 8
