"""`react`: labelled lines of Thought, Action and Action Input, then Final Answer or Request."""

from __future__ import annotations

import re
from collections.abc import Sequence

from thinkact.core.messages import Call
from thinkact.core.model import ToolSpec
from thinkact.core.protocol import ASK_USER, Brief
from thinkact.protocols import listing
from thinkact.protocols.base import TextProtocol
from thinkact.protocols.listing import GAP, LINE, dumps
from thinkact.protocols.literals import unfence
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.reading import labels
from thinkact.protocols.reading.calls import from_text
from thinkact.protocols.reading.labels import label
from thinkact.protocols.reading.leaks import TextReader
from thinkact.protocols.reading.reader import CLOSING_FENCE, FENCE, FENCES, wrapper
from thinkact.protocols.reading.scanner import INDENT, THINK_END, Marks, Step, Text, kind_of

_LABELS = {
    "thought": label("thought"),
    "input": labels.INPUT,
    "action": label("action"),
    "observation": label("observation"),
    "answer": labels.ANSWER,
    "request": label("request"),
}
_LABEL = Marks(**THINK_END, **_LABELS, observation1=labels.OBSERVATION)
_AFTER_CALL = Marks(**_LABEL.patterns, **FENCES)
_NAME_END = Marks(**_LABEL.patterns, fence=f"^{INDENT}{FENCE}")
_CODE = Marks(fence=FENCE, inline1=r"```(?:json)? ?[{\"]", inline2=r"`[{\"]")
_TICKS = Marks(ticks="`{1,3}(?:json)?")
_CODE_END = Marks(fence=CLOSING_FENCE)


class ReactReader(TextReader):
    WRAPPER = wrapper("|".join(pattern[1:] for pattern in _LABELS.values()))
    PROSE = Marks(**THINK_END, **_LABELS, **FENCES)
    OBSERVATION = labels.RESULT
    CALL_PATTERN = labels.ACTION_ANYWHERE

    def read(self) -> Step[None]:
        into: Text | None = self.lead
        while found := (yield from self.prose(_AFTER_CALL if self.calls else self.PROSE, into)):
            self.marked = True
            kind = kind_of(found)
            into = self.thought if kind == "thought" else None
            if kind == "action":
                yield from self._action(self.offset - len(found[0]))
            elif kind == "input":
                raise UnreadableReply("input_only")
            elif kind == "observation" and self.calls:
                return (yield from self.invented(found))
            elif kind == "answer":
                self.answer = yield from self.rest(found, self.begin_answer())
            elif kind == "request":
                yield from self._request(found)

    def _request(self, opening: re.Match[str]) -> Step[None]:
        if self.calls:
            raise UnreadableReply("call_and_question")
        question = yield from self.rest(opening, Text())
        if not self.brief.ask_user:
            raise UnreadableReply("no_questions")
        if self.cut:
            raise UnreadableReply("cut")
        self.call(self.finder.find(ASK_USER), lambda: {"question": question})

    def _action(self, start: int) -> Step[None]:
        text = Text()
        found = yield from self.until(_NAME_END, text)
        name, _, below = str(text).strip().partition("\n")
        input_label = found if found and kind_of(found) == "input" else None
        if found and not input_label:
            self.unread(found)
        if labels.is_no_action(name) and not self.finder.get(name):
            return
        tool = self.finder.find(name)
        value, end = "", self.offset
        if input_label:
            value, end = yield from self._input()
            value = value.removesuffix("**" if labels.leaves_bold_open(input_label) else "")
        elif self.cut and not found:
            raise UnreadableReply("cut")
        elif below.lstrip().startswith("{") or (
            found and kind_of(found) == "fence" and not self.wrapped
        ):
            raise UnreadableReply("no_input_label")
        self.take_call(tool, value, slice(start, end))

    def take_call(self, tool: ToolSpec, value: str, markup: slice) -> None:
        self.call(tool, lambda: from_text(tool, value), markup)

    def _input(self) -> Step[tuple[str, int]]:
        """Read one input, without a fence around it or remarks after it. Also gives its end."""
        value = Text()
        yield from self.space(keep_indent=True)
        if (yield from self.peek(_LABEL)):
            return "", self.offset
        yield from self.space()
        code = yield from self.peek(_CODE)
        fenced = code is not None and kind_of(code) == "fence"
        if code:
            yield from self.take(_CODE if fenced else _TICKS)
        first = yield from self.space()
        start = self.offset
        if first and first in "{[\"'":
            yield from self.nested(value)
        end = self.offset
        while first == "{" and (yield from self.space(keep_indent=True)) == "{":
            yield from self.nested(value)
        if first == "{" or (code and not fenced):
            if code and (yield from self.space(keep_indent=True)) == "`":
                yield from self.space()
                yield from self.take(_TICKS)
            return str(value), end
        rest = Text()
        ends = _CODE_END if fenced else _NAME_END if self.wrapped else _LABEL
        if (found := (yield from self.until(ends, rest))) and not fenced:
            self.unread(found)
        if value.parts and not str(rest).partition("\n")[0].strip():
            return str(value), end
        if not found and (self.cut or (fenced and first)):
            raise UnreadableReply("unclosed", closer="```")
        bare = _without_label_stub(f"{value}{rest}".rstrip())
        return unfence(bare), start + len(bare)


def _without_label_stub(text: str) -> str:
    """Drop the first letters of "Observation", which a stop sequence may leave at the end."""
    head, newline, last = text.rpartition("\n")
    stub = newline and len(last) > 3 and "Observation".startswith(last.strip())
    return head.rstrip() if stub else text


class ReactProtocol(TextProtocol):
    """`Thought:`, `Action:` and `Action Input:` lines; then `Final Answer:` or `Request:`."""

    name = "react"
    _reader = ReactReader
    _lists_ask_user = False

    def _write(self, thought: str, calls: Sequence[Call], words: dict[str, str]) -> str:
        lines = [f"Thought: {labels.quote_labels(thought)}"] if thought else []
        for call in calls:
            if call.name == ASK_USER and len(calls) == 1:
                lines.append(f"Request: {call.arguments.get('question', '')}")
            else:
                lines.append(f"Action: {call.name}\nAction Input: {dumps(call.arguments)}")
        return "\n".join(lines)

    def _lark(self, brief: Brief, tools: Sequence[ToolSpec]) -> str:
        def call(tool: ToolSpec) -> str:
            name = listing.literal(f"Action: {tool.name}")
            return f'{name} {GAP} "Action Input: " {listing.arguments(tool)}'

        text = listing.ANYTHING if brief.output is None else '" " ' + listing.value(brief.output)
        # Without "Action: None", a model that writes "Action:" from habit must call a tool.
        answer = f'("Action: None" {GAP})? "Final Answer:" {text}'
        answer += f' | "Request:" {LINE}' if brief.ask_user else ""
        return listing.lark(f'("Thought:" {LINE} {GAP})? move', answer, tools, call)
