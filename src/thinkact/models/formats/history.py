"""Any list of messages as turns that a strict provider accepts.

The sides alternate and the user speaks last, nothing is empty, no call id repeats, and each
call is answered exactly once, straight away.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from thinkact.core.messages import Call, Image, Message, Raw
from thinkact.models.codec import dump

EMPTY = "(empty)"
CONTINUE = "Continue."
NO_RESULT = "No result was recorded for this call."


@dataclass(slots=True)
class AssistantTurn:
    text: str
    calls: dict[str, Call]
    """By the id that is sent."""
    raw: Raw | None


@dataclass(slots=True)
class UserTurn:
    results: dict[str, Message] = field(default_factory=dict)
    text: str = ""
    images: tuple[Image, ...] = ()


class Turns:
    """Can be fed again with what follows, if that starts with an assistant's message."""

    def __init__(self, valid_id: re.Pattern[str], *, calls_as_text: bool) -> None:
        self._valid_id = valid_id
        self._calls_as_text = calls_as_text
        self._ids: set[str] = set()

    def feed(self, messages: Sequence[Message]) -> Iterator[AssistantTurn | UserTurn]:
        calls: dict[str, Call] = {}
        for by_assistant, group in groupby(messages, lambda m: m.role == "assistant"):
            if by_assistant:
                turn = self._assistant(list(group))
                calls = turn.calls
                yield turn
            else:
                yield self._user(list(group), calls)
        if not messages or messages[-1].role == "assistant":
            yield self._user([] if calls else [Message("user", CONTINUE)], calls)

    def _assistant(self, messages: list[Message]) -> AssistantTurn:
        texts = [message.content for message in messages]
        calls = [call for message in messages for call in message.calls]
        raw = messages[-1].raw
        if self._calls_as_text and calls:
            texts += [f"[Called {c.name} with {dump(c.arguments).decode()}]" for c in calls]
            calls, raw = [], None
        text = _join(texts) or ("" if calls else EMPTY)
        return AssistantTurn(text, {self._id(call): call for call in calls}, raw)

    def _user(self, messages: list[Message], calls: dict[str, Call]) -> UserTurn:
        unanswered: dict[str, list[str]] = {}
        for sent_id, call in calls.items():
            unanswered.setdefault(call.id, []).append(sent_id)
        answers, texts, images = {}, [], list[Image]()
        for message in messages:
            if message.call and (ids := unanswered.get(message.call.id)):
                answers[ids.pop(0)] = message
                continue
            label = ""
            if message.role == "tool":
                label = f"[Result of {message.call.name if message.call else 'a call'}]\n"
            texts.append(label + message.content)
            images += message.images
        results = {i: answers.get(i) or Message("tool", NO_RESULT, failed=True) for i in calls}
        return UserTurn(results, _join(texts) or ("" if results or images else EMPTY), (*images,))

    def _id(self, call: Call) -> str:
        chosen = call.wire_id or ""
        if chosen in self._ids or not self._valid_id.fullmatch(chosen):
            chosen = "call_" + re.sub(r"[^A-Za-z0-9_-]", "_", call.id)[:24]
        while chosen in self._ids:
            chosen = f"{chosen[:29]}_{len(self._ids)}{chosen[29:]}"
        self._ids.add(chosen)
        return chosen


def result_text(result: Message) -> str:
    return result.content if result.content and not result.content.isspace() else EMPTY


def _join(texts: list[str]) -> str:
    return "\n\n".join(text for text in texts if text and not text.isspace())
