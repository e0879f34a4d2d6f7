"""OpenAI Responses, without server-side state."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from thinkact.core.messages import Call, Image, Json, Usage
from thinkact.core.model import ToolSpec, WireCall
from thinkact.models.codec import dump
from thinkact.models.faults import classify
from thinkact.models.formats.reader import WireReader, tokens
from thinkact.models.formats.request import (
    AssistantTurn,
    Format,
    UserTurn,
    fill_layout,
    result_text,
    wire_name,
    without_lone_text,
)

_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class ResponsesReader(WireReader):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # By output index, as ids may change from event to event.
        self._items: dict[int, Json] = {}
        self._finished: set[int] = set()
        self._arguments: dict[int, list[str]] = {}
        self._latest = -1
        self._spoke = self._thought = False
        self._usage: Json | None = None

    def _event(self, event: Json) -> None:
        kind = event.get("type") or ""
        if kind == "response.output_text.delta":
            if event["delta"]:
                self._spoke = True
                self._add_text(event["delta"])
        elif kind in _THINKING:
            self._thought = True
            self._add_reasoning(event["delta"])
        elif kind == "response.function_call_arguments.delta":
            index = event.get("output_index", self._latest)
            self._arguments.setdefault(index, []).append(self._counted(event["delta"]))
        elif kind == "response.output_item.added":
            self._latest = event.get("output_index", len(self._items))
            self._items[self._latest] = event["item"]
        elif kind == "response.output_item.done":
            index = event.get("output_index")
            index = self._place(event["item"]) if index is None else index
            self._items[index] = event["item"]
            self._finished.add(index)
        elif kind in _ENDS:
            self._end(event["response"], kind.removeprefix("response."))
        elif "output" in event:
            self._end(event, "")

    def _place(self, item: Json) -> int:
        """The index of an item from a server that gives none, such as llama.cpp."""
        for index, known in self._items.items():
            same = all(known.get(key) == item.get(key) for key in ("type", "call_id"))
            if same and index not in self._finished:
                return index
        return len(self._items)

    def _end(self, response: Json, status: str) -> None:
        status = status if status in ("failed", "incomplete") else response.get("status", "")
        self._usage, self._covered = response.get("usage"), self._characters
        if response.get("error") or status in ("failed", "cancelled"):
            raise classify(self._provider, response.get("error") or f"the response {status}")
        output = response.get("output") or []
        if len(output) > len(self._finished):
            self._items = {
                index: self._items[index] if index in self._finished else item
                for index, item in enumerate(output)
            }
        if status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self._reason = reason if reason == "content_filter" else "length"
        spent = self._max_tokens and tokens(self._usage, "output_tokens") >= self._max_tokens
        if spent and not self._provider.hosted:  # llama.cpp calls a cut reply "completed".
            self._reason = "length"
        self.whole = self.ended = True
        for _, item in sorted(self._items.items()):
            parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
            self._refusal += [part["refusal"] for part in parts if part.get("refusal")]
            if item.get("type") == "reasoning" and not self._thought:
                self._add_reasoning(_text(parts))
            elif item.get("type") == "message" and not self._spoke and _text(parts):
                self._add_text(_text(parts))

    def _result(self) -> tuple[list[WireCall], Usage | None, Any]:
        calls, layout = [], list[Json]()
        for index, item in sorted(self._items.items()):
            if item.get("type") == "function_call":
                arguments = item.get("arguments") or "".join(self._arguments.get(index, ()))
                call = self._call(item.get("name"), arguments, item.get("call_id"))
                calls.append(call)
                block = _without(item, "type", "name", "arguments", "call_id", "status")
                layout.append({"block": block, "call": call.id})
            elif item.get("type") == "message":
                block = _without(item, "type", "role", "content", "status")
                layout.append({"block": block, "text": _text(item.get("content") or ())})
            elif item.get("type") != "reasoning":
                layout.append({"block": item})
            elif item.get("encrypted_content") or item.get("content"):
                # With "store" off, the server knows reasoning only by the content sent back.
                layout.append({"block": _without(item)})
        if all("call" in slot or "text" in slot for slot in layout):
            for slot in layout:  # An id serves only to tie an item to the reasoning before it.
                slot["block"].pop("id", None)
        usage = None
        if figures := self._usage:
            usage = Usage(
                tokens(figures, "input_tokens"),
                tokens(figures, "output_tokens"),
                tokens(figures, "input_tokens_details", "cached_tokens"),
                cache_written_tokens=tokens(figures, "input_tokens_details", "cache_write_tokens"),
            )
        needed = any(slot["block"] for slot in layout)
        return calls, usage, without_lone_text(layout) if needed else None


class Responses(Format):
    api = "responses"
    reader_type = ResponsesReader
    messages_field = "input"
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def _defaults(self, max_tokens: int | None) -> Json:
        return {"store": False, "max_output_tokens": max_tokens}

    def _tool(self, tool: ToolSpec) -> Json:
        described = {"type": "function", "name": tool.name, "description": tool.description}
        return {**described, "parameters": tool.parameters, "strict": False}

    def _system(self, system: str) -> tuple[Json, list[Json]]:
        # Not `instructions`, which some models place after the input, where it is never cached.
        return {}, [{"role": "developer", "content": system}]

    def _user(self, turn: UserTurn) -> list[Json]:
        items: list[Json] = [
            {
                "type": "function_call_output",
                "call_id": call_id,
                "output": _content(result_text(result), result.images),
            }
            for call_id, result in turn.results.items()
        ]
        if turn.text or turn.images:
            items.append({"role": "user", "content": _content(turn.text, turn.images)})
        return items

    def _assistant(self, turn: AssistantTurn, raw: Any) -> list[Json]:
        layout = raw or []
        items = fill_layout(layout, turn, _message_item, _call_item)
        followed = False
        for index in reversed(range(len(layout))):
            item = items[index]
            if item is None or item["type"] != "reasoning":
                followed = item is not None
            elif not followed:  # Reasoning is refused without the item that it led to.
                items[index] = None
        return [item for item in items if item]


def _message_item(kept: Json, text: str) -> Json:
    if "id" not in kept:
        return {"type": "message", "role": "assistant", **kept, "content": text}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "role": "assistant",
        "status": "completed",
        **kept,
        "content": content,
    }


def _call_item(kept: Json, call_id: str, call: Call) -> Json:
    named = {"type": "function_call", "call_id": call_id, "name": wire_name(call.name)}
    return {**kept, **named, "arguments": dump(call.arguments).decode()}


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    if not images:
        return text
    parts: list[Json] = [{"type": "input_text", "text": text}] if text else []
    return parts + [{"type": "input_image", "image_url": i.url, "detail": "auto"} for i in images]


def _text(parts: Sequence[Json]) -> str:
    return "".join(part.get("text") or "" for part in parts)


def _without(item: Json, *keys: str) -> Json:
    return {key: value for key, value in item.items() if key not in keys and value is not None}
