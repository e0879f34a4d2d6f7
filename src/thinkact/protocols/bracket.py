"""`bracket`: the ReAct paper's `Action: search[value]` and `Finish[answer]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinkact.core.messages import Call, Json
from thinkact.core.model import ToolSpec
from thinkact.core.protocol import Brief
from thinkact.protocols import listing
from thinkact.protocols.base import TextProtocol
from thinkact.protocols.listing import dumps
from thinkact.protocols.literals import decode, unfence
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.reading import labels
from thinkact.protocols.reading.calls import from_positions, from_text, parameters
from thinkact.protocols.reading.leaks import TextReader
from thinkact.protocols.reading.reader import FENCES, JSON_FENCE, OPEN_FENCE, wrapper
from thinkact.protocols.reading.scanner import THINK_END, Marks, Step, Text, kind_of

_LABELS = {
    "thought": labels.label("thought|思考"),
    "finish": labels.FINISH,
    "action": labels.ACTION,
    "observation": labels.OBSERVATION,
    "answer": labels.ANSWER,
}
_LABEL = Marks(**THINK_END, **_LABELS)
_PROSE = Marks(**_LABEL.patterns, **FENCES)
_BRACKETED_NAME = Marks(name=r"\[[^\[\]\n]{1,130}\]")
_NAME_END = Marks(arguments=r"\[", line=r"\n")
_VALUE_END = Marks(**THINK_END, open=r"\[", close=r"\]", comma="[,，]")
_JSON_LIST = Marks(list=r"\[\s{0,40}[\"'{]")
_MOST_NESTED = 5  # brackets within an answer, under a grammar


class BracketReader(TextReader):
    WRAPPER = wrapper("|".join(pattern[1:] for pattern in _LABELS.values()))
    OBSERVATION = labels.RESULT
    CALL_PATTERN = labels.ACTION_ANYWHERE

    def read(self) -> Step[None]:
        into: Text | None = self.lead
        while self.answer is None and (found := (yield from self.prose(_PROSE, into))):
            self.marked = True
            kind = kind_of(found)
            into = self.thought if kind == "thought" else None
            if kind == "action":
                yield from self._action(self.offset - len(found[0]))
            elif kind == "finish":
                yield from self._finish()
            elif kind == "answer":
                self.answer = yield from self.rest(found, self.begin_answer())
            elif kind == "observation" and self.calls:
                return (yield from self.invented(found))
        return None

    def _finish(self) -> Step[None]:
        answer = self.begin_answer()
        yield from self.bracketed(answer)
        self.answer = str(answer)

    def _action(self, start: int) -> Step[None]:
        yield from self.space(keep_indent=True)
        if (yield from self.peek(_LABEL)):
            return
        yield from self.space()
        if fenced := (yield from self.take(OPEN_FENCE)):
            yield from self.space()
        text = Text()
        yield from self.take(_BRACKETED_NAME, text)
        found = yield from self.until(_NAME_END, text)
        name = str(text).strip()
        opened = found is not None and kind_of(found) == "arguments"
        if opened and name.strip("`*").lower() == "finish":
            yield from self._finish()
        elif self.finder.get(name) or not labels.is_no_action(name):
            if not opened and (self.cut or not self.finder.get(name)):
                raise UnreadableReply("no_brackets")
            tool = self.finder.find(name)
            values = (yield from self._values(tool)) if opened else [""]
            self.call(tool, lambda: _arguments(tool, values), slice(start, self.offset))
        if fenced:
            yield from self.space(keep_indent=True)
            yield from self.take(OPEN_FENCE)

    def _values(self, tool: ToolSpec) -> Step[list[str]]:
        """Read to the matching `]`, cutting at commas if the tool needs several values."""
        several = len(parameters(tool)[1]) > 1
        values, depth, comma = [Text()], 0, ""
        yield from self._literal(values[-1])
        if not several:
            yield from self.bracketed(values[-1])
        while several:
            if not (found := (yield from self.until(_VALUE_END, values[-1]))):
                raise UnreadableReply("unclosed", closer="]")
            if depth or found[0] == "[" or (found[0] == "，" and comma == ","):
                depth += {"[": 1, "]": -1}.get(found[0], 0)
                self.put(values[-1], found[0])
            elif found[0] == "]":
                break
            else:
                comma = found[0]
                values.append(Text())
                yield from self._literal(values[-1])
        return [unfence(str(value)) for value in values]

    def _literal(self, into: Text) -> Step[None]:
        """Read past a string or JSON that starts a value, as its brackets and commas are text."""
        yield from self.space()
        yield from self.take(JSON_FENCE, into)
        while (first := (yield from self.space(into))) and first in "{[\"'":
            yield from self.nested(into) if first != "[" else self._list(into)
            if first != "{":
                break

    def _list(self, into: Text) -> Step[None]:
        if (yield from self.peek(_JSON_LIST)):
            yield from self.nested(into)


def _arguments(tool: ToolSpec, texts: list[str]) -> Json:
    if len(texts) > 1 and not texts[-1]:
        texts = texts[:-1]
    if len(texts) == 1:
        return from_text(tool, texts[0])
    if not all(texts):
        raise UnreadableReply("not_object")
    values: list[Any] = [decode(text) if text[0] in "\"'" else text for text in texts]
    return from_positions(tool, values, {})


class BracketProtocol(TextProtocol):
    """`Thought:` and `Action: tool[value]`, or `思考：` and `行动：`; then `Finish[answer]`."""

    name = "bracket"
    _reader = BracketReader

    def _write(self, thought: str, calls: Sequence[Call], words: dict[str, str]) -> str:
        lines = [words["thought_label"] + labels.quote_labels(thought)] if thought else []
        lines += (f"{words['action_label']}{call.name}[{dumps(call.arguments)}]" for call in calls)
        return "\n".join(lines)

    def _lark(self, brief: Brief, tools: Sequence[ToolSpec]) -> str:
        def call(tool: ToolSpec) -> str:
            _, required = parameters(tool)
            inside = listing.arguments(tool)
            only = tool.parameters.get("properties", {}).get(required[0]) if required else None
            if len(required) == 1 and isinstance(only, dict) and only.get("type") == "string":
                inside = rf"""({inside} | /[^\[\]{{"'\s][^\[\]\n]*/)"""
            optional = "" if required else "?"
            return f'action {listing.literal(f"{tool.name}[")} ({inside}){optional} "]"'

        piece = r"[^\[\]]"
        for _ in range(_MOST_NESTED):
            piece = rf"([^\[\]]|\[{piece}*\])"
        answer = f"/{piece}+/" if brief.output is None else listing.value(brief.output)
        start = f'(("Thought:" | "思考：") {listing.LINE} {listing.GAP})? move'
        rules = listing.lark(start, f'action? "Finish[" {answer} "]"', tools, call)
        return rules + '\naction: "Action: " | "行动："'
