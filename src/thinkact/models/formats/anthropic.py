"""Anthropic Messages."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from thinkact.core.messages import Call, Image, Json, Usage
from thinkact.core.model import Request, ToolSpec, WireCall
from thinkact.models.codec import load
from thinkact.models.faults import Fault
from thinkact.models.formats.reader import WireReader, tokens
from thinkact.models.formats.request import (
    CONTINUE,
    NO_SWITCH,
    AssistantTurn,
    Format,
    UserTurn,
    fill_layout,
    result_text,
    wire_name,
    without_lone_text,
)

VERSION = "2026-10-21"
SAMPLING_VERSION = "2023-06-01"
"""The newer version refuses temperature, top_p and top_k."""
MAX_TOKENS = 32_000

_CACHE = {"type": "ephemeral"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MAX_PAUSES = 20
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 10_000}
"""Tokens to think with, for a model that takes no effort. The first is the least allowed."""
_HIGH_BUDGET = 16_000


class AnthropicReader(WireReader):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._open: dict[int, tuple[Json, dict[str, list[str]]]] = {}
        self._blocks: list[Json] = []
        self._figures: Json = {}
        self._usage: Usage | None = None
        self._pauses = 0

    def _event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._delta(event["index"], event["delta"])
        elif kind == "content_block_start":
            self._start(event["index"], event["content_block"])
        elif kind == "message_start":
            self._message(event["message"], event["message"].get("usage"))
        elif kind == "message_delta":
            self._message(event["delta"], event.get("usage"))
        elif kind == "message_stop":
            self.whole = self.ended = True
        elif kind == "message":
            self._message(event, event.get("usage"))
            self.whole = self.ended = True

    def _message(self, message: Json, usage: Json | None) -> None:
        for index, block in enumerate(message.get("content") or ()):
            self._start(index, block)
        self._reason = message.get("stop_reason") or self._reason
        if explanation := (message.get("stop_details") or {}).get("explanation"):
            self._refusal += [explanation] if self._reason == "refusal" else []
        self._figures |= {key: value for key, value in (usage or {}).items() if value is not None}
        if tokens(usage, "output_tokens"):
            self._covered = self._characters

    def _start(self, index: int, block: Json) -> None:
        self._open[index] = (block, {})
        self._delta(index, {key: block.get(key) for key in ("text", "thinking")})

    def _delta(self, index: int, delta: Json) -> None:
        fragments = self._open.setdefault(index, ({"type": "text"}, {}))[1]
        for key in ("text", "thinking", "partial_json", "signature"):
            if fragment := delta.get(key):
                fragments.setdefault(key, []).append(fragment)
                if key == "text":
                    self._add_text(fragment)
                elif key == "thinking":
                    self._add_reasoning(fragment)
                else:
                    self._counted(fragment)
                return

    def _close_blocks(self) -> None:
        for _, (block, fragments) in sorted(self._open.items()):
            block |= {key: "".join(parts) for key, parts in fragments.items()}
            if block.get("type") != "tool_use" and "partial_json" in block:
                block["input"] = load(block.pop("partial_json"))
            if block.get("type") != "text" or block.get("text", "").strip():
                self._blocks.append(block)
        if figures := self._figures:
            cached = tokens(figures, "cache_read_input_tokens")
            stored = tokens(figures, "cache_creation_input_tokens")
            read = tokens(figures, "input_tokens") + cached + stored
            usage = Usage(
                read, tokens(figures, "output_tokens"), cached, cache_written_tokens=stored
            )
            self._usage = self._usage + usage if self._usage else usage
        self._open, self._figures = {}, {}

    def _pause(self) -> bool:
        self._close_blocks()
        if self._reason != "pause_turn" or any(b.get("type") == "tool_use" for b in self._blocks):
            return False
        self._reason, self._pauses = "", self._pauses + 1
        if self._pauses > _MAX_PAUSES:
            raise Fault(f"the server paused one reply more than {_MAX_PAUSES} times")
        self.paused = {"role": "assistant", "content": self._blocks}
        return True

    def _result(self) -> tuple[list[WireCall], Usage | None, Any]:
        calls, layout = [], list[Json]()
        for block in self._blocks:
            if block.get("type") == "tool_use":
                arguments = block.pop("partial_json", None) or block.get("input")
                calls.append(self._call(block.get("name"), arguments, block.get("id")))
                extra = {k: v for k, v in block.items() if k not in ("type", "id", "name", "input")}
                layout.append({"block": extra, "call": calls[-1].id})
            elif block.get("type") == "text":
                layout.append({"block": {}, "text": block["text"]})
            elif block.get("type") != "thinking" or block.get("signature") or not self._cut():
                layout.append({"block": block})
        needed = any("call" not in slot and "text" not in slot for slot in layout)
        return calls, self._usage, without_lone_text(layout) if needed else None

    def _cut(self) -> bool:
        """Whether the reply stopped early. Its unsigned thinking would be refused if sent back."""
        return self._reason not in ("end_turn", "tool_use")


class Anthropic(Format):
    api = "anthropic"
    reader_type = AnthropicReader
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")
    no_calls = {"type": "none"}  # noqa: RUF012
    calls_need_tools = True

    def _defaults(self, max_tokens: int | None) -> Json:
        return {"max_tokens": max_tokens or MAX_TOKENS, "cache_control": _CACHE}

    def headers(self) -> dict[str, str]:
        samples = any(
            self._fields.get(key) is not None for key in ("temperature", "top_p", "top_k")
        )
        headers = {"anthropic-version": SAMPLING_VERSION if samples else VERSION}
        if "drop stale thinking" in self.settings:
            headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
        return headers

    def _remedy(self, request: Request, fault: Fault) -> str | None:
        if "bound to a different conversation" in fault.message:
            return "drop stale thinking"
        if self._refuses_switch(fault):
            asked = (self._fields.get("thinking") or {}).get("type")
            fits = (self._fields["max_tokens"] or 0) > _BUDGETS["minimal"]
            if asked == "adaptive" and fits and "thinking budget" not in self.settings:
                return "thinking budget"
            # Some models turn thinking off with this word, and their error says so.
            offered = asked == "disabled" and "between_tools" in fault.message
            if offered and "between tools" not in self.settings:
                return "between tools"
        return super()._remedy(request, fault)

    def _adapted(self, fields: Json) -> Json:
        if "between tools" in self.settings and NO_SWITCH not in self.settings:
            fields["thinking"] = {"type": "between_tools"}
        if "thinking budget" in self.settings and NO_SWITCH not in self.settings:
            effort = (fields.get("output_config") or {}).get("effort", "medium")
            budget = min(_BUDGETS.get(effort, _HIGH_BUDGET), fields["max_tokens"] // 2)
            fields |= self.without_switch
            budget = max(budget, _BUDGETS["minimal"])
            fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if "drop stale thinking" in self.settings:
            binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            fields["thinking"] = {**(fields.get("thinking") or {}), "type": "adaptive", **binding}
        return fields

    def _tool(self, tool: ToolSpec) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def _system(self, system: str) -> tuple[Json, list[Json]]:
        # A mark of its own lets other threads share the tools and the system prompt.
        cache = self._fields["cache_control"]
        mark = {"cache_control": cache} if cache else {}
        return {"system": [{"type": "text", "text": system, **mark}]}, []

    def _opening(self) -> list[Json]:
        return self._user(UserTurn(text=CONTINUE))

    def _user(self, turn: UserTurn) -> list[Json]:
        blocks: list[Json] = []
        for call_id, result in turn.results.items():
            text = result_text(result)
            content = _blocks(text, result.images) if result.images else text
            failed = {"is_error": True} if result.failed else {}
            blocks.append(
                {"type": "tool_result", "tool_use_id": call_id, "content": content, **failed}
            )
        return [{"role": "user", "content": blocks + _blocks(turn.text, turn.images)}]

    def _assistant(self, turn: AssistantTurn, raw: Any) -> list[Json]:
        blocks = fill_layout(raw or [], turn, _text_block, _call_block)
        return [{"role": "assistant", "content": [block for block in blocks if block]}]


def _text_block(kept: Json, text: str) -> Json:
    return {"type": "text", "text": text, **kept}


def _call_block(kept: Json, call_id: str, call: Call) -> Json:
    named = {"type": "tool_use", "id": call_id, "name": wire_name(call.name)}
    return {**named, "input": call.arguments, **kept}


def _blocks(text: str, images: Sequence[Image]) -> list[Json]:
    return [*([_text_block({}, text)] if text else []), *map(_image_block, images)]


def _image_block(image: Image) -> Json:
    if not image.url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    header, _, data = image.url.removeprefix("data:").partition(",")
    media_type = header.partition(";")[0].lower().replace("/jpg", "/jpeg")
    if media_type not in _IMAGE_TYPES or not header.endswith(";base64"):
        # An error would come back with every later request of the thread.
        return _text_block({}, f"[An image of type {media_type}, which cannot be shown here.]")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
