"""A run's input, and what it means for a thread."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from thinkact import Approve, Deny, Image, Pending, Provide, Tool, UsageError
from thinkact.core.messages import Json
from thinkact.core.pauses import Decision

APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object", "description": "All the arguments, if they change."},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}


class _Form(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow")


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


class Message(_Form):
    id: str
    role: str
    content: str | list[_Text | _Picture] | Json | None = None
    tool_calls: list[Json] | None = None
    tool_call_id: str | None = None
    error: str | None = None

    def parts(self) -> list[str | Image]:
        if isinstance(self.content, list):
            return [p.text if isinstance(p, _Text) else Image(p.url) for p in self.content]
        return [self.content] if isinstance(self.content, str) else []

    def key(self) -> str:
        """The client sends all its messages every time, and each must start one turn at most."""
        return hashlib.sha256(repr((self.id, self.parts())).encode()).hexdigest()[:32]

    def openai_form(self) -> Json:
        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": part.url}}
            for part in self.parts()
        ]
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
    messages: list[Message] = Field([], max_length=10_000)
    tools: list[_Tool] | None = Field(None, max_length=512)
    context: list[_Context] | None = None
    resume: list[_Resume] | None = None

    def said(self) -> list[Message]:
        return [m for m in self.messages if m.role not in ("reasoning", "activity")]

    def offered(self) -> list[Tool]:
        return [Tool(t.name, t.description, t.parameters or {}) for t in self.tools or ()]

    def instructions(self) -> str:
        return "\n".join(f"{item.description}: {item.value}" for item in self.context or ())

    def decisions(self, waiting: Sequence[Pending]) -> dict[str, Decision]:
        """An entry for something that no longer waits was decided elsewhere, and is passed over."""
        results = {m.tool_call_id: m for m in self.messages if m.role == "tool"}
        resumed = {entry.interrupt_id: entry for entry in self.resume or ()}
        decisions: dict[str, Decision] = {}
        for pending in waiting:
            if pending.id in resumed:
                decisions[pending.id] = resumed[pending.id].decision(pending)
            elif pending.kind == "external" and pending.call.id in results:
                decisions[pending.id] = results[pending.call.id].result()
        return decisions
