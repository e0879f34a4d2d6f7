"""OpenAI Chat Completions, as the compatible servers speak it: the request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinkact.core.messages import Image, Json
from thinkact.core.model import Request, ToolSpec
from thinkact.models.codec import dump
from thinkact.models.faults import Fault
from thinkact.models.formats.chat_reader import ChatReader
from thinkact.models.formats.format import Format
from thinkact.models.formats.history import AssistantTurn, UserTurn, result_text
from thinkact.models.formats.portable import wire_name


class Chat(Format):
    api = "chat"
    reader_type = ChatReader

    def _defaults(self, max_tokens: int | None) -> Json:
        return {
            "stream_options": {"include_usage": True},
            self.provider.max_tokens_field: max_tokens,
        }

    def _remedy(self, request: Request, fault: Fault) -> str | None:
        if fault.status in (400, 422) and "stream_options" in fault.message:
            return "no usage"
        return super()._remedy(request, fault)

    def _adapted(self, fields: Json) -> Json:
        if "no usage" in self.settings or not fields["stream"]:
            fields["stream_options"] = None
        return fields

    def _tool(self, tool: ToolSpec) -> Json:
        described = {"name": tool.name, "description": tool.description}
        return {"type": "function", "function": {**described, "parameters": tool.parameters}}

    def _system(self, system: str) -> tuple[Json, list[Json]]:
        return {}, [{"role": "system", "content": system}]

    def _user(self, turn: UserTurn) -> list[Json]:
        messages: list[Json] = []
        parts: list[Json] = []
        for call_id, result in turn.results.items():
            messages.append(
                {"role": "tool", "tool_call_id": call_id, "content": result_text(result)}
            )
            if result.images:  # A tool message takes only text.
                parts += _parts(f"Images from tool call {call_id}:", result.images)
        if parts or turn.images:
            messages.append({"role": "user", "content": parts + _parts(turn.text, turn.images)})
        elif turn.text:
            messages.append({"role": "user", "content": turn.text})
        return messages

    def _assistant(self, turn: AssistantTurn, raw: Any) -> list[Json]:
        raw = raw or {}
        message: Json = {"role": "assistant", "content": turn.text}
        if thinking := raw.get("thinking"):
            thought = {"type": "thinking", "thinking": _parts(thinking, ())}
            message["content"] = [thought, *_parts(turn.text, ())]
        if turn.calls:
            # By position among those with its id, as one reply may use an id twice.
            extras: list[Json] = [*raw.get("calls", ())]
            calls = message["tool_calls"] = []
            for call_id, call in turn.calls.items():
                own = next((extra for extra in extras if extra["id"] == call.wire_id), {})
                if own:
                    extras.remove(own)
                arguments = dump(call.arguments).decode()
                function = {"name": wire_name(call.name), "arguments": arguments}
                calls.append({**own, "id": call_id, "type": "function", "function": function})
            for name, value in self.provider.call_fields.items():
                calls[0].setdefault(name, value)
            message |= self.provider.assistant_fields
        return [message | raw.get("message", {})]


def _parts(text: str, images: Sequence[Image]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
