"""The `/ag-ui` route: reads a run's input, and streams the thread's events as AG-UI's.

The client's `threadId` is the conversation's id.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from starlette.requests import Request
from starlette.responses import Response

from thinkact import Approve, Call, Deny, File, Image, Pending, Provide, Tool, UsageError
from thinkact.core import events as ev
from thinkact.core.concurrency import in_new_thread
from thinkact.core.events import Decision
from thinkact.core.messages import Json
from thinkact.core.protocol import ASK_USER, Channel
from thinkact.serve.access import (
    Conversation,
    Feed,
    Outcome,
    Placed,
    Progress,
    ShownEvent,
    ShownPending,
    caller_of,
    missed_of,
)
from thinkact.serve.access.client_input import client_tool
from thinkact.serve.http.bodies import EventStream, frame, read_body
from thinkact.serve.http.files import FileLinks, uploaded, without_links

APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object", "description": "All the arguments, if they change."},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}

_SAID = "said-"
"""Starts the id of a user's message that another run sent. The rest is that message's key."""

Events = Iterator[Json]


async def run(request: Request) -> Response:
    body, caller = await read_body(request, RunInput), caller_of(request)
    conversation = await caller.open(body.thread_id)
    said = body.said()
    last = said.pop() if said and said[-1].role == "user" else None
    feed = await caller.send(
        conversation,
        last.parts() if last else None,
        body.decisions(conversation.pending),
        key=last.key if last else None,
        tools=await in_new_thread(body.offered) if body.tools else [],
        context=body.instructions(),
        history=[] if conversation.exists else [message.openai_form() for message in said],
        timezone=body.timezone,
    )
    translation = Translation(
        conversation, body.messages, await FileLinks.of(request), steps=caller.inspects
    )
    missed = list(translation.catch_up(await caller.since_last_message(conversation, feed.start)))
    return EventStream(_frames(body, translation, missed, feed))


async def _frames(
    body: RunInput, translation: Translation, missed: list[Json], feed: Feed
) -> AsyncGenerator[bytes, None]:
    yield frame({"type": "RUN_STARTED", "threadId": body.thread_id, "runId": body.run_id})
    for translated in missed:
        yield frame(translated)
    async with aclosing(feed.events()) as events:
        async for position, event in events:
            for translated in translation.translate(position, event):
                yield frame(translated)
    for translated in _ending(translation, body, feed.outcome):
        yield frame(translated)


def _ending(translation: Translation, body: RunInput, outcome: Outcome) -> Events:
    yield from translation.drop_draft()
    if outcome.error:
        yield {"type": "RUN_ERROR", "message": str(outcome.error), "code": outcome.error.code}
        return
    yield from translation.link(outcome.files)
    offered = {tool.name for tool in body.tools or ()}
    interrupts, calls = [], []
    for pending in (pending for pending in outcome.pending if not pending.hidden):
        yield from translation.call(pending.call, pending.id)  # it may not have been shown yet
        if pending.kind == "question":
            yield from translation.say(pending.id, pending.question)
        if pending.kind == "external" and pending.may_decide and pending.call.name in offered:
            calls.append(pending.call.id)
        elif pending.may_decide:  # the client may not go on until it has answered each interrupt
            interrupts.append(_interrupt(pending))
    finished: Json = {"type": "RUN_FINISHED", "threadId": body.thread_id, "runId": body.run_id}
    if interrupts:
        finished["outcome"] = {"type": "interrupt", "interrupts": interrupts}
    elif calls:
        finished["outcome"] = {"type": "success", "pendingToolCallIds": calls}
    elif outcome.status == "cancelled":
        finished["outcome"] = {"type": "cancelled"}
    yield finished | {"result": {"status": outcome.status}}


def _task_of(request_id: str) -> str:
    return hashlib.sha256(request_id.encode()).hexdigest()[:12]


def _interrupt(pending: ShownPending) -> Json:
    interrupt: Json = {"id": pending.id, "message": pending.question, "reason": "input_required"}
    if pending.expires:
        interrupt["expiresAt"] = datetime.fromtimestamp(pending.expires, UTC).isoformat()
    if pending.kind == "question":
        return interrupt | {"responseSchema": {"type": "string"}}
    if pending.kind == "approval":
        if pending.earlier or pending.copied:  # the call alone does not show that
            interrupt["message"] = pending.describe()
        interrupt |= {"reason": "tool_call", "responseSchema": APPROVAL_SCHEMA}
    return interrupt | {"toolCallId": pending.call.id}


class _Form(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", defer_build=True)


class _Source(_Form):
    type: Literal["data", "url"]
    value: str
    mime_type: str = ""


class _Text(_Form):
    type: Literal["text"]
    text: str


class _Picture(_Form):
    type: Literal["image"]
    source: _Source

    @property
    def url(self) -> str:
        source = self.source
        inline = f"data:{source.mime_type};base64," if source.type == "data" else ""
        return inline + source.value


class _Document(_Form):
    type: Literal["document"]
    source: _Source
    metadata: Any = None

    def file(self) -> File:
        if self.source.type == "url" and not self.source.value.startswith("data:"):
            raise UsageError("Send a document itself, as data. This server fetches none by URL.")
        about = self.metadata if isinstance(self.metadata, dict) else {}
        name = str(about.get("filename") or about.get("name") or "")
        return uploaded(name, self.source.value, self.source.mime_type)


class AgUiMessage(_Form):
    id: str
    role: str
    content: str | list[_Text | _Picture | _Document] | Json | None = None
    tool_calls: list[Json] | None = None
    tool_call_id: str | None = None
    error: str | None = None

    def _parts(self) -> list[str | Image | _Document]:
        if not isinstance(self.content, list):
            return [self.content] if isinstance(self.content, str) else []
        return [
            p.text if isinstance(p, _Text) else Image(p.url) if isinstance(p, _Picture) else p
            for p in self.content
        ]

    def parts(self) -> list[str | Image | File]:
        return [part.file() if isinstance(part, _Document) else part for part in self._parts()]

    @cached_property
    def key(self) -> str:
        """An idempotency key for this message, as the client resends all its messages each run."""
        if self.id.startswith(_SAID):
            return self.id.removeprefix(_SAID)
        return hashlib.sha256(repr((self.id, self._parts())).encode()).hexdigest()[:32]

    def openai_form(self) -> Json:
        content: list[Json | File] = []
        for part in self.parts():
            if isinstance(part, str):
                text = without_links(part) if self.role == "assistant" else part
                content.append({"type": "text", "text": text})
            elif isinstance(part, Image):
                content.append({"type": "image_url", "image_url": {"url": part.url}})
            else:
                content.append(part)
        calls = {"tool_calls": self.tool_calls, "tool_call_id": self.tool_call_id}
        return {"role": self.role, "content": content, **calls}

    def result(self) -> Provide:
        parts = [f"Error: {self.error}"] if self.error else self.parts()
        return Provide(parts[0] if len(parts) == 1 else parts)


class _Tool(_Form):
    name: str
    description: str = ""
    parameters: Json | None = None


class _Context(_Form):
    description: str
    value: str


class _Resume(_Form):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None

    def decision(self, pending: Pending) -> Decision:
        if self.status == "cancelled":
            return Deny()
        if pending.kind != "approval":
            return Provide(self.payload)
        given = True if self.payload is None else self.payload
        answer: Json = given if isinstance(given, dict) else {"approved": given}
        if not isinstance(answer.get("approved"), bool):
            raise UsageError('An approval\'s payload is {"approved": true} or {"approved": false}.')
        if answer["approved"]:
            return Approve(answer.get("editedArgs"))
        return Deny(answer.get("reason", ""))


class RunInput(_Form):
    thread_id: str = Field(min_length=1)
    run_id: str
    messages: list[AgUiMessage] = Field([], max_length=10_000)
    tools: list[_Tool] | None = Field(None, max_length=512)
    context: list[_Context] | None = None
    resume: list[_Resume] | None = None
    forwarded_props: Any = None

    @property
    def timezone(self) -> str | None:
        props = self.forwarded_props if isinstance(self.forwarded_props, dict) else {}
        return zone if isinstance(zone := props.get("timezone"), str) else None

    def said(self) -> list[AgUiMessage]:
        return [m for m in self.messages if m.role not in ("reasoning", "activity")]

    def offered(self) -> list[Tool]:
        return [client_tool(t.name, t.description, t.parameters or {}) for t in self.tools or ()]

    def instructions(self) -> str:
        return "\n".join(f"{item.description}: {item.value}" for item in self.context or ())

    def decisions(self, waiting: Sequence[Pending]) -> dict[str, Decision]:
        """The decisions in this input. Those for calls that no longer wait are skipped."""
        results = {m.tool_call_id: m for m in self.messages if m.role == "tool"}
        resumed = {entry.interrupt_id: entry for entry in self.resume or ()}
        decisions: dict[str, Decision] = {}
        for pending in waiting:
            if pending.id in resumed:
                decisions[pending.id] = resumed[pending.id].decision(pending)
            elif pending.kind == "external" and pending.call.id in results:
                decisions[pending.id] = results[pending.call.id].result()
        return decisions


class Translation:
    """Translates a thread's events into AG-UI's.

    It keeps a copy of the client's messages, so as not to send them again, and because wrong text
    can only be taken back by sending all the messages without it.
    """

    def __init__(
        self,
        conversation: Conversation,
        messages: list[AgUiMessage],
        links: FileLinks,
        *,
        steps: bool,
    ) -> None:
        self._links = links
        self._steps = steps
        """Whether the caller sees each reply. If not, a turn's only text is its answer."""
        self._conversation = conversation
        self._messages = {
            m.id: m.model_dump(by_alias=True, exclude_none=True)
            for m in messages
            if m.role != "reasoning"
        }
        self._known = {message.id for message in messages}
        self._calls = {call.get("id") for m in messages for call in m.tool_calls or ()}
        self._results = {message.tool_call_id for message in messages}
        keys = [message.key for message in messages if message.role == "user"]
        self._sent = set(keys)
        # A reply is named by the message that it follows, and by its position or its number, so
        # that a replay, or another run that follows the same turn, gives it the same id.
        self._task = _task_of(keys[-1]) if keys else ""
        self._answers = 0
        self._id = ""
        """The id of the reply under way."""
        self._text: list[str] = []
        self._channel: Channel | None = None
        self._thinking: str | None = None
        self._thought = False

    def catch_up(self, past: Placed) -> Events:
        """Send what the client has missed of these events, and take note of the rest."""
        keeps_history = any(message["role"] == "assistant" for message in self._messages.values())
        missed = dict(missed_of(past, answers=keeps_history))
        for position, event in past:
            if position in missed:
                yield from self.translate(position, event)
            else:
                self._count(event)

    def _count(self, event: ShownEvent) -> None:
        if isinstance(event, ev.UserMessage) and event.kind == "user" and event.request_id:
            self._task, self._answers = _task_of(event.request_id), 0
        elif isinstance(event, ev.Answered) and event.thread_id == self._conversation.id:
            self._answers += 1

    def _next_id(self, position: int) -> str:
        return f"{self._task}-{position}" if self._steps else f"{self._task}-answer{self._answers}"

    def translate(self, position: int, event: ShownEvent) -> Events:
        yield from self._translate(position, event)
        self._count(event)

    def _translate(self, position: int, event: ShownEvent) -> Events:
        if isinstance(event, ev.CallFinished):
            yield from self._result(event)
        if event.thread_id != self._conversation.id:
            return
        if isinstance(event, ev.Delta | ev.Replied | ev.Answered):
            self._id = self._id or self._next_id(position)
        match event:
            case ev.Delta(channel="thought"):
                yield from self._think(event.text)
            case ev.Delta() if self._channel in (None, event.channel):
                self._channel = event.channel  # text that proves to be the answer comes twice
                yield from self._write(event.text)
            case ev.Replied():
                yield from self._replied(event)
            case Progress():
                yield {"type": "STEP_STARTED", "stepName": "working"}
                yield {"type": "STEP_FINISHED", "stepName": "working"}
            case ev.Answered():
                yield from self._settle(event.answer)
            case ev.Retrying() | ev.Unreadable() | ev.Failed():
                yield from self.drop_draft()
            case ev.UserMessage(steers=True):
                self._id = self._id or self._next_id(position)  # an aborted run may have left one
                yield from self.drop_draft()
                yield from self._heard(event)
            case ev.StaffReplied():
                yield from self.say(f"staff-{position}", event.text)
            case ev.Refused(request_id=str(key)) if key in self._sent:
                yield from self.say(f"{_task_of(key)}-refused", event.answer)

    def _heard(self, event: ev.UserMessage) -> Events:
        """Show a message that another run sent, since the answer is to that one too."""
        if event.text and event.request_id not in self._sent:
            message_id = f"{_SAID}{event.request_id}"
            self._messages[message_id] = {"id": message_id, "role": "user", "content": event.text}
            yield {"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "user"}
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": message_id, "delta": event.text}
            yield {"type": "TEXT_MESSAGE_END", "messageId": message_id}

    def link(self, files: list[File]) -> Events:
        for file in files:
            text = self._links.as_markdown(self._conversation, [file])
            yield from self.say(f"{self._task}-{file.digest[:12]}-{file.name}", text)

    def drop_draft(self) -> Events:
        yield from self._settle("")

    def say(self, message_id: str, text: str) -> Events:
        self._id = message_id
        yield from self._settle(text)

    def call(self, call: Call, message_id: str) -> Events:
        if call.id in self._calls or call.name == ASK_USER:
            return
        self._calls.add(call.id)
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        function = {"name": call.name, "arguments": arguments}
        message = self._messages.setdefault(message_id, {"id": message_id, "role": "assistant"})
        message.setdefault("toolCalls", []).append(
            {"id": call.id, "type": "function", "function": function}
        )
        start = {"toolCallName": call.name, "parentMessageId": message_id}
        yield {"type": "TOOL_CALL_START", "toolCallId": call.id, **start}
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": arguments}
        yield {"type": "TOOL_CALL_END", "toolCallId": call.id}

    def _replied(self, event: ev.Replied) -> Events:
        if not self._thought:  # there were no deltas: the run is elsewhere, or long over
            thought = "" if self._channel == "text" else event.thought
            yield from self._think("\n".join(filter(None, (event.reasoning, thought))))
        yield from self._stop_thinking()
        if event.calls:
            message_id = self._id
            yield from self._settle("".join(self._text))
            for call in event.calls:
                yield from self.call(call, message_id)

    def _result(self, event: ev.CallFinished) -> Events:
        call_id = event.call.id
        if call_id in self._calls and call_id not in self._results:
            message_id = f"{call_id}-result"
            content = event.output or event.outcome  # the outcome alone, if the result is hidden
            result = {"role": "tool", "toolCallId": call_id, "content": content}
            self._messages[message_id] = {"id": message_id, **result}
            yield {"type": "TOOL_CALL_RESULT", "messageId": message_id, **result}

    def _think(self, text: str) -> Events:
        message_id = f"{self._id}-thought"
        if not text or self._known & {self._id, message_id}:
            return
        if self._thinking is None:
            self._thinking, self._thought = message_id, True
            yield {"type": "REASONING_START", "messageId": message_id}
            yield {"type": "REASONING_MESSAGE_START", "messageId": message_id, "role": "reasoning"}
        yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": message_id, "delta": text}

    def _stop_thinking(self) -> Events:
        if message_id := self._thinking:
            self._thinking = None
            yield {"type": "REASONING_MESSAGE_END", "messageId": message_id}
            yield {"type": "REASONING_END", "messageId": message_id}

    def _write(self, text: str) -> Events:
        if not text or self._id in self._known:
            return
        yield from self._stop_thinking()
        if not self._text:
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._id, "role": "assistant"}
        self._text.append(text)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._id, "delta": text}

    def _settle(self, final: str) -> Events:
        """End the reply under way, with `final` as its whole text."""
        yield from self._stop_thinking()
        shown = "".join(self._text)
        kept = self._messages.get(self._id, {})
        held = kept.get("content", "") if final or "toolCalls" not in kept else ""
        wrong = not final.startswith(shown) or bool(held and held != final)
        if not wrong:
            yield from self._write(final[len(shown) :])
        if self._text:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._id}
        if final:
            self._messages[self._id] = {"id": self._id, "role": "assistant", "content": final}
        elif held:
            del self._messages[self._id]
            self._known.discard(self._id)
        if wrong:
            yield {"type": "MESSAGES_SNAPSHOT", "messages": list(self._messages.values())}
        self._id, self._text, self._channel, self._thought = "", [], None, False
