"""Picks what is kept of a thread's events, and tells the user's own words from the rest."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from thinkact.core import events as ev
from thinkact.core.messages import Call
from thinkact.core.past import at_hand
from thinkact.core.protocol import ASK_USER, RUN_PYTHON
from thinkact.core.sources import OWN_WORDS
from thinkact.core.thread import Thread, state_of
from thinkact.core.wording import clip
from thinkact.memory.store import Entry, make_id, storable

MESSAGE_CHARACTERS = 20_000
_VALUE_CHARACTERS = 100
_SUMMARY_CHARACTERS = 300
_NOT_KEPT = {"remember", "recall", "forget", "read_result", ASK_USER}
_LAYOUT = re.compile(r'[{}"]|\\[nrt]')


@dataclass(slots=True)
class RememberedTurn:
    id: str
    entries: list[Entry] = field(default_factory=list)
    forgets: bool = False
    """Whether it is not to be kept: it was refused, or it names something to `forget`."""

    @property
    def asked(self) -> str:
        """All that the user said in it."""
        return "\n".join(entry.content for entry in self.entries if entry.role == "user")


def last_turns(thread: Thread, thread_id: str, n: int) -> list[RememberedTurn]:
    """The last `n` turns of the thread, or of a sub-agent in it."""
    events, start = thread.log, 0
    for index in reversed(range(len(events))):
        if (
            events[index].thread_id == thread_id
            and _starts_turn(events[index])
            and not (n := n - 1)
        ):
            start = index
            break
    past = state_of(thread).past
    marked = bool(past and past.untrusted and not past.folded)  # by events that were not read
    marked = marked or (thread.untrusted and any(map(_is_marked, at_hand(events, start))))
    return _turns_in(events[start:], thread_id, marked=marked, inner=thread_id != thread.id)


def tool_texts(thread: Thread) -> Iterator[str]:
    """What the model has read in this thread that came from tools, files, timers and staff."""
    for event in thread.events:
        match event:
            case (
                ev.Noted(kind="memory", text=text)
                | ev.CallFinished(call=Call(name="recall"), output=text)
            ):
                yield from (line.partition(" → ")[2] for line in text.splitlines())
            case ev.CallFinished(call=call) if call.name not in ("remember", "forget", ASK_USER):
                yield event.output
            case ev.UserMessage(kind="timer") | ev.StaffReplied():
                yield event.text
        if isinstance(event, ev.UserMessage | ev.CallFinished):
            yield from (file.text or "" for file in event.files)


def _starts_turn(event: ev.StoredEvent) -> bool:
    return isinstance(event, ev.UserMessage) and not (event.answers or event.steers)


def _is_marked(event: ev.StoredEvent) -> bool:
    return isinstance(event, ev.CallFinished | ev.Noted) and event.untrusted


def _is_worked_out(event: ev.CallFinished) -> bool:
    return OWN_WORDS in (event.notes or {})


def _turns_in(
    events: Sequence[ev.StoredEvent], thread_id: str, *, marked: bool, inner: bool
) -> list[RememberedTurn]:
    turns: list[RememberedTurn] = []
    questions = set()
    # What a provider has refused would be refused again wherever it was recalled.
    refused = [e for e in events if isinstance(e, ev.Withheld) and e.part == "text"]
    refused_calls = {call_id for event in refused for call_id in event.calls}
    nesting = {event.thread_id.rpartition("/")[2] for event in events}  # the calls of sub-agents

    def keep(
        time: float, role: str, content: str, tool: str | None = None, result: str | None = None
    ) -> None:
        content = storable(clip(content.strip(), MESSAGE_CHARACTERS))
        # The id ignores the thread and position: a fork repeats events, and thread ids get reused.
        entry_id = make_id(time, role, content, result)
        if content:
            fields = entry_id, time, role, content, tool, result, thread_id, turns[-1].id
            turns[-1].entries.append(Entry(*fields, untrusted=marked and role != "user"))

    for event in events:
        marked = marked or _is_marked(event)
        if event.thread_id != thread_id:
            continue  # A sub-agent's work is summed up by the call that started it.
        if isinstance(event, ev.UserMessage) and _starts_turn(event):
            turns.append(RememberedTurn(make_id(event.time, event.text)))
        if not turns:
            continue
        match event:
            case ev.Withheld(part="text", task=True) | ev.Answered(refused=True):
                turns[-1].forgets = True
            case ev.UserMessage(answers=asked) | ev.Decided(pending_id=asked) if (
                asked in refused_calls
            ):
                pass
            case ev.CallFinished(call=call) if call.id in refused_calls:
                pass
            case ev.UserMessage(kind="user"):  # a sub-agent's task is another model's words
                keep(event.time, "task" if inner and not event.answers else "user", event.text)
            case ev.StaffReplied():
                keep(event.time, "staff", event.text)
            case ev.Paused(pending=pending) if pending.kind == "question":
                questions.add(pending.id)
                if pending.call.id in refused_calls:
                    refused_calls.add(pending.id)
                keep(event.time, "assistant", pending.question)
            case ev.Decided(verdict="provide") if event.pending_id in questions:
                keep(event.time, "user", event.text)
            case ev.Answered(fallback=False):
                keep(event.time, "assistant", event.answer)
            case ev.Replied(calls=calls) if any(call.name == "forget" for call in calls):
                turns[-1].forgets = True
            case ev.CallFinished(call=call) if call.name not in _NOT_KEPT:
                outcome = "" if event.outcome == "ok" else f"({event.outcome}) "
                result = outcome + result_summary(event.output)
                keep(event.time, "tool", call_summary(call), storable(call.name), result)
                if call.id in nesting or call.name == RUN_PYTHON or _is_worked_out(event):
                    # A model chose this result, so it must vouch for no value when it is recalled.
                    turns[-1].entries[-1] = replace(turns[-1].entries[-1], role="assistant")
    return turns


def call_summary(call: Call) -> str:
    arguments = ", ".join(
        f"{name}={clip(json.dumps(value, ensure_ascii=False, default=str), _VALUE_CHARACTERS)}"
        for name, value in call.arguments.items()
    )
    return f"{call.name}({clip(arguments, _SUMMARY_CHARACTERS)})"


def result_summary(output: str) -> str:
    """The start of the result, on one line, and without JSON's punctuation."""
    text = output.lstrip()[: 10 * _SUMMARY_CHARACTERS]
    if text.startswith(("{", "[")):
        text = _LAYOUT.sub(lambda mark: " " if len(mark[0]) > 1 else "", text)
    return storable(clip(" ".join(text.split()), _SUMMARY_CHARACTERS))
