"""From a thread's events to the entries worth keeping."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from thinkact.core import events as ev
from thinkact.core.messages import Call
from thinkact.core.protocol import ASK_USER
from thinkact.memory.entry import Entry, clip, fact_id, make_id, storable

MESSAGE_CHARACTERS = 20_000
VALUE_CHARACTERS = 100
ACCOUNT_CHARACTERS = 300
_NOT_KEPT = {"remember", "recall", "forget", "read_result", ASK_USER}
_LAYOUT = re.compile(r'[{}"]|\\[nrt]')


@dataclass(slots=True)
class Turn:
    id: str
    entries: list[Entry] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    """The ids of what the model remembered in it."""
    forgets: bool = False
    """A request to forget names its subject, and so may the answer: neither is kept."""


def turns_in(events: Iterable[ev.StoredEvent], thread_id: str) -> list[Turn]:
    turns: list[Turn] = []
    questions = set()

    def keep(
        time: float, role: str, content: str, tool: str | None = None, result: str | None = None
    ) -> None:
        content = storable(clip(content.strip(), MESSAGE_CHARACTERS))
        # Not from the thread's name or the position: a fork repeats events, and a name is reused.
        entry_id = make_id(time, role, content, result)
        if content:
            entry = Entry(entry_id, time, role, content, tool, result, thread_id, turns[-1].id)
            turns[-1].entries.append(entry)

    for event in events:
        if event.thread_id != thread_id:
            continue  # A sub-agent's work is summed up by the call that started it.
        if isinstance(event, ev.UserMessage) and not event.answers:
            turns.append(Turn(make_id(event.time, event.text)))
        if not turns:
            continue
        match event:
            case ev.UserMessage():
                keep(event.time, "user", event.text)
            case ev.Paused(pending=pending) if pending.kind == "question":
                questions.add(pending.id)
                keep(event.time, "assistant", pending.question)
            case ev.Decided(verdict="provide") if event.pending_id in questions:
                keep(event.time, "user", event.text)
            case ev.Answered(fallback=False):
                keep(event.time, "assistant", event.answer)
            case ev.Replied(calls=calls) if any(call.name == "forget" for call in calls):
                turns[-1].forgets = True
            case ev.CallFinished(call=Call(name="remember", arguments={"fact": str(fact)})):
                turns[-1].facts.append(fact_id(fact))
            case ev.CallFinished(call=call) if call.name not in _NOT_KEPT:
                outcome = "" if event.outcome == "ok" else f"({event.outcome}) "
                result = outcome + account(event.output)
                keep(event.time, "tool", describe(call), storable(call.name), result)
    return turns


def describe(call: Call) -> str:
    arguments = ", ".join(
        f"{name}={clip(json.dumps(value, ensure_ascii=False, default=str), VALUE_CHARACTERS)}"
        for name, value in call.arguments.items()
    )
    return f"{call.name}({clip(arguments, ACCOUNT_CHARACTERS)})"


def account(output: str) -> str:
    """The start of the result, on one line, and without JSON's punctuation."""
    text = output.lstrip()[: 10 * ACCOUNT_CHARACTERS]
    if text.startswith(("{", "[")):
        text = _LAYOUT.sub(lambda mark: " " if len(mark[0]) > 1 else "", text)
    return storable(clip(" ".join(text.split()), ACCOUNT_CHARACTERS))
