"""Threads to and from the message lists of OpenAI's Chat Completions."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from thinkact.core import events as ev
from thinkact.core.errors import UsageError
from thinkact.core.messages import Call, Image, Json, Message
from thinkact.core.protocol import ASK_USER
from thinkact.core.state import State
from thinkact.core.wording import say

NO_RESULT = "(no result yet)"


def to_messages(state: State) -> list[Json]:
    """A lone question and its reply show as the plain exchange that they were."""
    results = [
        Message("tool", job.result.output if job.result else NO_RESULT, call=job.asked)
        for job in state.jobs.values()
        if job.result or len(state.jobs) > 1 or job.asked.name != ASK_USER
    ]
    shown: list[Json] = []
    question = None
    for message in (*state.messages, *results, *state.held):
        if message.kind == "system":
            shown.append({"role": "system", "content": message.content})
        elif message.kind != "said":
            continue
        elif [call.name for call in message.calls] == [ASK_USER]:
            question = message.calls[0]
            shown.append({"role": "assistant", "content": question.arguments.get("question", "")})
        elif message.role == "assistant":
            calls = {"tool_calls": list(map(_call_form, message.calls))} if message.calls else {}
            shown.append({"role": "assistant", "content": message.content, **calls})
        elif message.call and message.call != question:
            call_id = _call_id(message.call)
            shown.append({"role": "tool", "tool_call_id": call_id, "content": message.content})
        else:
            shown.append({"role": "user", "content": _content_form(message)})
    return shown


def _call_id(call: Call) -> str:
    return call.wire_id or f"call_{call.id}"


def _call_form(call: Call) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": _call_id(call), "type": "function", "function": function}


def _content_form(message: Message) -> str | list[Json]:
    if not message.images:
        return message.content
    images = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    return [{"type": "text", "text": message.content}, *images]


def to_events(messages: Iterable[Mapping[str, Any]], state: State) -> Iterator[ev.StoredEvent]:
    """Each event must be applied to `state` before the next is taken."""
    for index, message in enumerate(messages):
        try:
            if message["role"] != "tool":
                yield from _close_calls(state)
            yield from _events_of(message, state)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"Message {index} is not in OpenAI's form: {problem}.") from error
    yield from _close_calls(state)


def _close_calls(state: State) -> Iterator[ev.StoredEvent]:
    language = state.turn.language
    for _, job in list(state.open_jobs()):
        text = say(language, "unknown", cause=say(language, "interrupted"))
        yield ev.CallFinished(job.call, text, "unknown", thread_id=state.id)


def _events_of(message: Mapping[str, Any], state: State) -> Iterator[ev.StoredEvent]:
    text, images = _content(message.get("content"))
    match message["role"]:
        case "system" | "developer":
            yield ev.Noted(text, "system", thread_id=state.id)
        case "user":
            yield ev.UserMessage(text, images, thread_id=state.id)
        case "assistant" if message.get("tool_calls"):
            yield ev.Replied(text, tuple(map(_call, message["tool_calls"])), thread_id=state.id)
        case "assistant":
            yield ev.Replied(thread_id=state.id)
            yield ev.Answered(text or message.get("refusal") or "", thread_id=state.id)
        case "tool":
            wire_id = message["tool_call_id"]
            calls = [job.call for _, job in state.open_jobs() if job.call.wire_id == wire_id]
            if not calls:
                raise ValueError(f"no call just before it has the id {wire_id!r}")
            yield ev.CallFinished(calls[0], text, images=images, thread_id=state.id)
        case role:
            raise ValueError(f"its role is {role!r}, not system, user, assistant or tool")


def _content(content: Any) -> tuple[str, tuple[Image, ...]]:
    if content is None or isinstance(content, str):
        return content or "", ()
    texts, images = [], []
    for part in content:
        if part["type"] == "image_url":
            images.append(Image(part["image_url"]["url"]))
        elif part["type"] in ("text", "refusal"):
            texts.append(part[part["type"]])
        else:
            raise ValueError(f"it has a part of type {part['type']!r}, not text or image_url")
    return "\n".join(texts), tuple(images)


def _call(form: Mapping[str, Any]) -> Call:
    written = form["function"].get("arguments") or {}
    try:
        arguments = json.loads(written) if isinstance(written, str) else written
    except ValueError:
        arguments = written  # histories hold models' mistakes too
    if not isinstance(arguments, dict):
        arguments = {"input": arguments}
    return Call(str(form["function"]["name"]), arguments, wire_id=str(form["id"]))
