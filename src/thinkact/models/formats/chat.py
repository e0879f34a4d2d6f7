"""OpenAI Chat Completions, as the compatible servers speak it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from thinkact.core.messages import Image, Json, Usage
from thinkact.core.model import Request, ToolSpec, WireCall
from thinkact.models.codec import dump, load
from thinkact.models.faults import Fault, classify
from thinkact.models.formats.reader import WireReader, tokens
from thinkact.models.formats.request import AssistantTurn, Format, UserTurn, result_text, wire_name

# Fields of a reply that are sent back with it, and those of them that are shown as reasoning.
_GOES_BACK = re.compile("reasoning|thinking|thought|signature|encrypted|extra_content")
_READABLE = ("reasoning_content", "reasoning", "reasoning_text")
_DETAIL_TEXT = ("text", "summary", "thinking")
_MAX_NESTING = 100
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")


class _Arguments:
    """A call's arguments as they arrive. Most servers send what is new, and some all so far."""

    def __init__(self) -> None:
        self._fragments: list[str] = []
        self._repeated: list[int] = []
        """The lengths of earlier fragments, while each is the start of the next."""

    def __bool__(self) -> bool:
        return bool(self._fragments)

    def add(self, fragment: str) -> str:
        """Take a fragment, and return the part of it that is new."""
        if self._fragments == ["{}"] and fragment.lstrip().startswith("{"):  # A placeholder.
            self._fragments.clear()
        if len(self._fragments) == 1 and fragment.startswith(before := self._fragments[0]):
            self._repeated.append(len(before))
            self._fragments[0] = fragment
            return fragment[len(before) :]
        self._fragments.append(fragment)
        return fragment

    def may_be_whole(self) -> bool:
        return bool(self._fragments) and self._fragments[-1].rstrip().endswith("}")

    def text(self) -> str:
        joined = "".join(self._fragments)
        if self._repeated and not _is_json(joined) and len(self._repeated) < _MAX_NESTING:
            # They were ordinary fragments after all, of an object that nests its own key.
            nested = "".join(joined[:length] for length in self._repeated) + joined
            return nested if _is_json(nested) else joined
        last = self._fragments[-1] if self._fragments else ""
        return last if joined == last * 2 and _is_json(last) else joined  # Again whole at the end.


def _is_json(text: str) -> bool:
    try:
        load(text)
    except ValueError:
        return False
    return True


@dataclass(slots=True)
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: _Arguments = field(default_factory=_Arguments)
    extra: Json = field(default_factory=dict)

    def is_followed_by(self, name: str, call_id: str, arguments: str) -> bool:
        """Whether a delta that has a name starts the next call, or only repeats the name."""
        if name != self.name:
            return True
        if (call_id and not arguments) or arguments.lstrip()[:1] not in ("", "{"):
            return False
        return self.arguments.may_be_whole() and _is_json(self.arguments.text())


class ChatReader(WireReader):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._usage: Json | None = None
        self._drafts: list[_PartialCall] = []
        self._by_index: dict[object, _PartialCall] = {}
        self._by_id: dict[str, _PartialCall] = {}
        self._kept: dict[str, list[Any]] = {}
        self._thinking: list[str] = []
        self._streamed = False

    def _done(self) -> None:
        self.whole = self.ended = True

    def _event(self, event: Json) -> None:
        if "base_resp" in event and (event["base_resp"] or {}).get("status_code"):  # MiniMax
            raise classify(self._provider, event)
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self._usage = usage
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta")
            if not delta and "message" in choice and not self._streamed:
                delta, self.whole = choice["message"], True
                calls = delta.get("tool_calls") or ()
                delta["tool_calls"] = [{**call, "index": i} for i, call in enumerate(calls)]
            if delta:
                self._streamed = True
                if len(delta) > 1 or "content" not in delta:
                    self._other_fields(delta)
                if content := delta.get("content"):
                    self._add_text(content) if type(content) is str else self._parts(content)
            if choice.get("error"):
                raise classify(self._provider, choice)
            if reason := choice.get("finish_reason"):
                self._usage = choice.get("usage") or self._usage  # Moonshot puts it here.
                self.whole = True
                if self._reason in ("", "stop", "tool_calls"):  # A cut or a refusal stands.
                    self._reason = str(reason)
        if usage:
            self._covered = self._characters

    def _other_fields(self, delta: Json) -> None:
        thought = ""
        for key, value in delta.items():
            if not value or key in ("content", "role"):
                continue
            if key == "tool_calls":
                for call in value:
                    self._call_delta(call)
            elif key == "function_call":
                self._call_delta({"function": value})
            elif key == "refusal":
                self._refusal.append(self._counted(value))
            elif key in _READABLE or _GOES_BACK.search(key):
                self._kept.setdefault(key, []).append(value)
                # The same words may come in two fields, and are shown once.
                if key in _READABLE and isinstance(value, str):
                    thought = value
                elif key == "reasoning_details" and not thought:
                    thought = "".join(d.get("text") or d.get("summary") or "" for d in value)
        self._add_reasoning(thought)

    def _parts(self, parts: list[Json]) -> None:
        for part in parts:
            if thinking := part.get("thinking"):
                if not isinstance(thinking, str):
                    thinking = "".join(each.get("text") or "" for each in thinking)
                self._thinking.append(thinking)
                self._add_reasoning(thinking)
            elif part.get("text"):
                self._add_text(part["text"])

    def _call_delta(self, delta: Json) -> None:
        function = delta.get("function") or {}
        index, call_id = delta.get("index"), str(delta.get("id") or "").strip()
        name, arguments = (function.get("name") or "").strip(), function.get("arguments")
        if arguments is not None and not isinstance(arguments, str):
            arguments = dump(arguments).decode()

        latest = self._drafts[-1] if self._drafts else None
        draft = self._by_id.get(call_id, latest) if index is None else self._by_index.get(index)
        if draft and call_id and draft.id and call_id != draft.id:
            # Some servers make up a new id for each fragment, but a new call needs a name.
            draft = self._by_id.get(call_id) or (None if name else draft)
        if draft and name and draft.name:
            if not draft.arguments and self._continues(draft.name, name):
                draft.name += name
            elif draft.is_followed_by(name, call_id, arguments or ""):
                draft = None
        if draft is None:
            self._drafts.append(draft := _PartialCall())

        self._by_index[index] = draft
        if call_id and not draft.id:
            draft.id, self._by_id[call_id] = call_id, draft
        draft.name = draft.name or name
        if arguments:
            self._counted(draft.arguments.add(arguments))
        for key, value in delta.items():
            if value and key not in ("index", "id", "type", "function"):
                draft.extra[key] = value

    def _continues(self, start: str, more: str) -> bool:
        """Whether a name is itself arriving in fragments."""
        names = self._real_names
        return start not in names and any(name.startswith(start + more) for name in names)

    def _result(self) -> tuple[list[WireCall], Usage | None, Any]:
        drafts: list[_PartialCall] = []
        for draft in self._drafts:
            if draft.name or draft.arguments:
                drafts.append(draft)
            elif drafts:  # Only a signature, under an index of its own.
                drafts[-1].extra |= draft.extra
        calls = [self._call(d.name, d.arguments.text(), d.id) for d in drafts]
        kept: Json = {}
        if self._kept:
            kept["message"] = {key: _merge(values) for key, values in self._kept.items()}
        for draft, call in zip(drafts, calls, strict=True):
            if draft.extra:
                kept.setdefault("calls", []).append({**draft.extra, "id": call.id})
        if self._thinking:
            kept["thinking"] = "".join(self._thinking)
        return calls, _usage_of(self._usage) if isinstance(self._usage, dict) else None, kept


def _usage_of(figures: Json) -> Usage:
    details = figures.get("prompt_tokens_details")
    details = details if isinstance(details, dict) else {}
    read = tokens(figures.get("prompt_tokens"))
    # Gemini and xAI count thinking only in the total.
    written = max(
        tokens(figures.get("completion_tokens")), tokens(figures.get("total_tokens")) - read
    )
    cached = (
        details.get("cached_tokens")
        or figures.get("prompt_cache_hit_tokens")
        or figures.get("cached_tokens")
    )
    stored = (
        details.get("cache_write_tokens")
        or details.get("cache_creation_input_tokens")  # Qwen
        or figures.get("cache_creation_input_tokens")  # gateways to Anthropic
    )
    return Usage(read, written, tokens(cached), cache_written_tokens=tokens(stored))


def _merge(fragments: list[Any]) -> Any:
    """Join fragments into the value that the field would have had in an unstreamed reply."""
    if isinstance(fragments[0], str):
        return "".join(fragments)
    if not isinstance(fragments[0], list):
        return fragments[-1]
    blocks: list[tuple[Json, dict[str, list[str]]]] = []
    for part in (part for fragment in fragments for part in fragment):
        block, texts = blocks[-1] if blocks else ({}, {})
        same = block and all(block.get(key) == part.get(key) for key in ("type", "index"))
        if not same or block.get("signature") or "data" in part:
            block, texts = {}, {}
            blocks.append((block, texts))
        for key, value in part.items():
            if key in _DETAIL_TEXT and isinstance(value, str):
                texts.setdefault(key, []).append(value)
            elif value or key not in block:
                block[key] = value
    return [block | {key: "".join(each) for key, each in texts.items()} for block, texts in blocks]


class Chat(Format):
    api = "chat"
    reader_type = ChatReader

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._cache_mark = None
        if self.name.startswith(self.provider.cache_marks):
            self._cache_mark = self._fields.pop("cache_control", {"type": "ephemeral"})

    def _defaults(self, max_tokens: int | None) -> Json:
        return {
            "stream_options": {"include_usage": True},
            self.provider.max_tokens_field: max_tokens,
        }

    def _remedy(self, request: Request, fault: Fault) -> str | None:
        if fault.status in (400, 422) and "stream_options" in fault.message:
            return "no usage"
        if fault.is_unexplained_refusal:
            unknown = re.search("(?i)unsupported|not supported|unrecognized|unknown", fault.message)
            if unknown and self._max_tokens and self.provider.max_tokens_field in fault.message:
                return "other limit name"  # OpenAI's reasoning models, behind another provider.
            if re.search("reasoning_content.{0,60}(passed back|missing)", fault.message):
                return "reasoning everywhere"  # DeepSeek or Kimi, likewise.
        return super()._remedy(request, fault)

    def _adapted(self, fields: Json) -> Json:
        if "no usage" in self.settings or not fields["stream"]:
            fields["stream_options"] = None
        if "other limit name" in self.settings:
            old, new = _LIMIT_NAMES
            fields[old], fields[new] = fields.get(new), fields.get(old)
        return fields

    def _tool(self, tool: ToolSpec) -> Json:
        described = {"name": tool.name, "description": tool.description}
        return {"type": "function", "function": {**described, "parameters": tool.parameters}}

    def _system(self, system: str) -> tuple[Json, list[Json]]:
        message = {"role": "system", "content": system}
        return {}, [self._marked(message) or message]

    def _marked(self, message: Json) -> Json | None:
        if not self._cache_mark:
            return None
        content = message["content"]
        *parts, last = _parts(content, ()) if isinstance(content, str) else content
        return {**message, "content": [*parts, {**last, "cache_control": self._cache_mark}]}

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
        if "reasoning everywhere" in self.settings:
            message["reasoning_content"] = " "
        message |= self.provider.assistant_fields if turn.calls else self.provider.answer_fields
        return [message | raw.get("message", {})]


def _parts(text: str, images: Sequence[Image]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
