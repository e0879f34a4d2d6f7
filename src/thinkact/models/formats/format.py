"""What the wire formats share in writing a request, which is mostly not writing anything twice."""

from __future__ import annotations

import logging
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from thinkact.core.errors import ModelError, UsageError
from thinkact.core.messages import Json, Message, Raw
from thinkact.core.model import Request, ToolSpec
from thinkact.models.codec import dump
from thinkact.models.faults import Fault
from thinkact.models.formats.history import AssistantTurn, Turns, UserTurn
from thinkact.models.formats.portable import portable_tool
from thinkact.models.formats.reader import Reader
from thinkact.models.providers import Api, Provider

log = logging.getLogger("thinkact")

NO_GRAMMAR = "no grammar"
_REMEMBERED = 32
"""How many tool lists and system prompts a model keeps encoded: agents may share it."""
_BLOCK_BYTES = 2**18


@dataclass(slots=True)
class _Tools:
    source: tuple[ToolSpec, ...]
    """Held so that its id is not reused."""
    encoded: bytes
    real_names: dict[str, str]


@dataclass(slots=True)
class _Transcript:
    """A prompt's messages, encoded. It is left in the last one's cache for the next step."""

    turns: Turns
    before: list[Message] = field(default_factory=list)
    blocks: list[bytes] = field(default_factory=list)
    """Full ones, which are sent as they are: a long prompt is not even copied again."""
    rest: bytes = b""


class Format(ABC):
    api: ClassVar[Api]
    reader_type: ClassVar[type[Reader]]
    messages_field: ClassVar[str] = "messages"
    valid_id: ClassVar[re.Pattern[str]] = re.compile(r"\S+")
    no_calls: ClassVar[Any] = "none"
    calls_need_tools: ClassVar[bool] = False

    def __init__(
        self, provider: Provider, model: str, max_tokens: int | None, fields: Json
    ) -> None:
        self.provider = provider
        self.model = model
        self.name = model.partition(":")[2]
        self.settings: frozenset[str] = frozenset()
        """The changes that this server has been found to need."""
        for name in {self.messages_field, "system"} & fields.keys():
            raise UsageError(f"The agent writes the request's {name!r}. Use its instructions.")
        self._max_tokens = max_tokens
        self._fields: Json = {"model": self.name, "stream": True}
        self._fields |= self._defaults(max_tokens) | fields
        self._server_tools: list[Json] = self._fields.pop("tools", None) or []
        try:
            dump([self._fields, *self._server_tools])
        except (TypeError, ValueError) as error:
            raise UsageError(f"A request field given to connect is not JSON: {error}") from None
        self._tools: dict[int, _Tools] = {}
        self._heads: dict[object, tuple[bytes, tuple[ToolSpec, ...]]] = {}

    @abstractmethod
    def _defaults(self, max_tokens: int | None) -> Json: ...

    @abstractmethod
    def _tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def _system(self, system: str) -> tuple[Json, list[Json]]:
        """The fields, and the first messages, that carry the system prompt."""

    @abstractmethod
    def _user(self, turn: UserTurn) -> list[Json]: ...

    @abstractmethod
    def _assistant(self, turn: AssistantTurn, raw: Any) -> list[Json]: ...

    def _opening(self) -> list[Json]:
        """What goes before a history that starts with the assistant."""
        return []

    def _adapted(self, fields: Json) -> Json:
        return fields

    def _remedy(self, request: Request, fault: Fault) -> str | None:
        """The setting that would avoid this fault."""
        refused = fault.kind is ModelError and fault.status in (400, 422, 500, 501)
        about = re.search("(?i)grammar|guidance|structured.output|lark", fault.message)
        sent = request.grammar and self.provider.grammar and not request.tools
        return NO_GRAMMAR if sent and refused and about else None

    def change(self, setting: str) -> None:
        if setting == NO_GRAMMAR and setting not in self.settings:
            log.warning(
                "%s cannot take the grammar, so its replies will be unconstrained. "
                "(llama.cpp has to be built with -DLLAMA_LLGUIDANCE=ON.)",
                self.model,
            )
        self.settings |= {setting}

    def adapt(self, request: Request, sent_with: frozenset[str], fault: Fault) -> bool:
        """Change later requests so as to avoid the fault, if possible and not yet tried."""
        remedy = self._remedy(request, fault)
        if remedy is None or remedy in sent_with:
            return False
        self.change(remedy)
        return True

    def headers(self) -> dict[str, str]:
        return {}

    def reader(self, request: Request) -> Reader:
        names = self._encode_tools(request.tools).real_names
        return self.reader_type(self.provider, names, self._max_tokens, self._tag)

    def _tag(self, kept: Any) -> Raw:
        return Raw(self.model, {self.api: kept})

    def body(self, request: Request, paused: Json | None = None) -> list[bytes]:
        """In blocks, of which a short prompt has one."""
        key = (id(request.tools), request.system, request.forbid_calls, request.grammar)
        head = self._heads.get((key, self.settings))
        if head is None:
            if len(self._heads) >= _REMEMBERED:
                self._heads.clear()
            head = self._heads[key, self.settings] = (self._encode_head(request), request.tools)
        messages, as_text = list(request.messages), self.calls_need_tools and not request.tools
        cache_key = (self.api, self.model, as_text)
        done, transcript = _resume(messages, cache_key)
        transcript = transcript or _Transcript(Turns(self.valid_id, calls_as_text=as_text))
        if not done or done < len(messages):
            self._extend(transcript, messages[done:])
        end = b"," + dump(paused) + b"]}" if paused else b"]}"
        if transcript.blocks:
            body = [head[0], *transcript.blocks, transcript.rest + end]
        else:
            body = [b"".join((head[0], transcript.rest, end))]
        if messages and messages[-1].role != "assistant":
            last = messages.pop()
            transcript.before = messages
            last.cache[cache_key] = transcript
        return body

    def _encode_tools(self, tools: tuple[ToolSpec, ...]) -> _Tools:
        known = self._tools.get(id(tools))
        if known is None:
            if len(self._tools) >= _REMEMBERED:
                self._tools.clear()
            sent = [portable_tool(tool) for tool in tools]
            encoded = dump([*map(self._tool, sent), *self._server_tools])
            names = {wire.name: real.name for wire, real in zip(sent, tools, strict=True)}
            known = self._tools[id(tools)] = _Tools(tools, encoded, names)
        return known

    def _encode_head(self, request: Request) -> bytes:
        fields, first = self._system(request.system) if request.system.strip() else ({}, [])
        fields = self._adapted({**self._fields, **fields})
        tools = b""
        if request.tools or self._server_tools:
            tools = b',"tools":' + self._encode_tools(request.tools).encoded
            if request.forbid_calls:
                fields["tool_choice"] = self.no_calls
        else:
            fields |= {"tool_choice": None, "parallel_tool_calls": None}  # Refused without tools.
            if request.grammar and self.provider.grammar and NO_GRAMMAR not in self.settings:
                fields |= self.provider.grammar(request.grammar)
        if self.provider.cache_key:
            from hashlib import sha256

            fields.setdefault("prompt_cache_key", sha256(tools + dump(first)).hexdigest()[:32])
        start = dump({name: value for name, value in fields.items() if value is not None})
        opening = b"".join(dump(message) + b"," for message in first)
        return b'%b%b,"%b":[%b' % (start[:-1], tools, self.messages_field.encode(), opening)

    def _extend(self, transcript: _Transcript, messages: list[Message]) -> None:
        items: list[Json] = []
        begun = bool(transcript.blocks or transcript.rest)
        for turn in transcript.turns.feed(messages):
            if isinstance(turn, UserTurn):
                items += self._user(turn)
                continue
            if not (items or begun):
                items += self._opening()
            own = turn.raw.data if turn.raw and turn.raw.model == self.model else None
            items += self._assistant(turn, own.get(self.api) if isinstance(own, dict) else None)
        transcript.rest += (b"," if begun else b"") + dump(items)[1:-1]
        if len(transcript.rest) >= _BLOCK_BYTES:
            transcript.blocks.append(transcript.rest)
            transcript.rest = b""


def _resume(messages: list[Message], key: object) -> tuple[int, _Transcript | None]:
    """Take over the previous step's transcript, if this prompt only adds whole turns to it."""
    for index in range(len(messages) - 1, -1, -1):
        if transcript := messages[index].cache.pop(key, None):
            whole = all(after.role == "assistant" for after in messages[index + 1 : index + 2])
            if whole and transcript.before == messages[:index]:
                return index + 1, transcript
            break
    return 0, None
