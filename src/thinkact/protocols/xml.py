"""`xml`: tagged parts, with an action written as a call with literal arguments."""

from __future__ import annotations

import re
from collections.abc import Sequence

from thinkact.core.messages import Call, Json
from thinkact.core.model import ToolSpec
from thinkact.core.protocol import STEP_TAG, Brief
from thinkact.protocols import listing
from thinkact.protocols.base import TextProtocol
from thinkact.protocols.listing import dumps
from thinkact.protocols.literals import Literals
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.reading import labels
from thinkact.protocols.reading.calls import from_positions, parameters
from thinkact.protocols.reading.leaks import TextReader
from thinkact.protocols.reading.reader import CODE, OPEN_FENCE, wrapper
from thinkact.protocols.reading.scanner import THINK_END, Marks, Step, Text, kind_of
from thinkact.tools.schema import resolved

_TAGS = {"thought": "<thought>", "action": "<action>", "answer": "<final_answer>"}
_PROSE = Marks(**THINK_END, **_TAGS, **CODE)
_AFTER_CALL = Marks(**_PROSE.patterns, **labels.RESULTS)
_THOUGHT_END = Marks(**THINK_END, end="</thought>")
_THOUGHT_TEXT = Marks(**_THOUGHT_END.patterns, markup="<(?:action|final_answer)>")
_CLOSE = "</final_answer>"
_ANSWER_END = Marks(**THINK_END, end=_CLOSE)
_NAME_END = Marks(**THINK_END, arguments=r"\(", end="</action>")
_ACTION_END = Marks(**THINK_END, end="</action>", **labels.RESULTS)
_ANY_TAG = rf"<(?={STEP_TAG})"


class XmlReader(TextReader):
    WRAPPER = wrapper("|".join(_TAGS.values()))
    OBSERVATION = labels.RESULT
    CALL_PATTERN = r"(<|&lt;|u003c)action(>|&gt;|\\+u003e)"

    def read(self) -> Step[None]:
        into: Text | None = self.lead
        while found := (yield from self.prose(_AFTER_CALL if self.calls else _PROSE, into)):
            self.marked, into = True, None
            kind = kind_of(found)
            if kind == "thought":
                yield from self._thought()
            elif kind == "action":
                yield from self._action(self.offset - len(found[0]))
            elif kind == "answer":
                answer = self.begin_answer()
                yield from self.until(_ANSWER_END, answer)
                self.answer = str(answer)
                return None
            else:
                return (yield from self.invented(found))
        return None

    def _thought(self) -> Step[None]:
        """Read a thought. A tag inside it is not acted on, and the rest of it is not shown."""
        self.put(self.thought, "\n")
        found = yield from self.until(_THOUGHT_TEXT, self.thought)
        if found and kind_of(found) == "markup" and not (yield from self.until(_THOUGHT_END)):
            raise UnreadableReply("unclosed", closer="</thought>")

    def _action(self, start: int) -> Step[None]:
        name, arguments, after = Text(), Text(), Text()
        yield from self.space()
        yield from self.take(OPEN_FENCE)
        found = yield from self.until(_NAME_END, name)
        if not found:
            raise UnreadableReply("unclosed", closer="</action>")
        self.unread(found)
        if kind_of(found) == "arguments":
            yield from self.nested(arguments)
        markup = slice(start, self.offset)
        found = yield from self.until(_ACTION_END, after)
        if found and kind_of(found) == "observation":
            self.unread(found)
        begun_tag = "</action>".startswith(str(after).strip().strip("`*;").strip())
        if not begun_tag or (self.cut and not found):
            raise UnreadableReply("one_call")
        if labels.is_no_action(str(name)) and not self.finder.get(str(name)):
            return
        tool = self.finder.find(str(name))
        self.call(tool, lambda: _arguments(tool, str(arguments) or "()"), markup)


def _arguments(tool: ToolSpec, text: str) -> Json:
    values, named = Literals(text).arguments()
    names, _ = parameters(tool)
    if len(values) == 1 and not named:
        only = values[0]
        if only is None or (not names and only in ("", {})):
            return {}
        if only and isinstance(only, dict) and only.keys() <= set(names):
            first = resolved(tool.parameters, tool.parameters)["properties"][names[0]]
            if resolved(first, tool.parameters).get("type") not in ("object", None):
                return only
    return from_positions(tool, values, named)


class XmlProtocol(TextProtocol):
    """`<thought>`, then `<action>tool("value", name=1)</action>` or `<final_answer>`."""

    name = "xml"
    _reader = XmlReader

    def _escape(self, observation: str) -> str:
        return re.sub(_ANY_TAG, "&lt;", observation)

    def _write(self, thought: str, calls: Sequence[Call], words: dict[str, str]) -> str:
        lines = [f"<thought>{self._escape(thought)}</thought>"] if thought else []
        for call in calls:
            values = ", ".join(f"{name}={dumps(value)}" for name, value in call.arguments.items())
            lines.append(f"<action>{call.name}({values})</action>")
        return "\n".join(lines)

    def _lark(self, brief: Brief, tools: Sequence[ToolSpec]) -> str:
        start = rf'("<thought>" /[^<]{{1,1000}}/ "</thought>" {listing.GAP}?)? move'
        answer = "text" if brief.output is None else f'{listing.value(brief.output)} "{_CLOSE}"'
        rules = listing.lark(start, f'"<final_answer>" {answer}', tools, _call_rule)
        # The closing tag is part of the text's pattern, as llguidance never takes a character back.
        return f'{rules}\ntext[lazy]: {listing.ANYTHING} "{_CLOSE}"'


def _call_rule(tool: ToolSpec) -> str:
    """A call that gives the required values, by name or by position, and then any others."""
    names, required = parameters(tool)
    schemas = resolved(tool.parameters, tool.parameters).get("properties", {})
    ordered = sorted(names, key=lambda name: name not in required)

    def form(positional: bool) -> str:
        rule = ""
        for name in ordered:
            label = "" if positional and name in required else f"{name}="
            value = listing.value(schemas[name], tool.parameters)
            first = f"{listing.literal(label)} {value}" if label else value
            later = f"{listing.literal(f', {label}')} {value}"
            if not rule:
                rule = first
            elif name in required:
                rule += f" {later}"
            else:  # where none is required, any may come first, with no comma
                rule = f"{rule} ({later})?" if required else f"({rule} ({later})? | {first})"
        return rule if required or not rule else f"({rule})?"

    forms = f"({form(False)} | {form(True)})" if required and ordered == names else form(False)
    return f'{listing.literal(f"<action>{tool.name}(")} {forms} ")</action>"'
