"""Reads the replies of `small`, and words the correction of a tool that does not exist."""

from __future__ import annotations

import re
from collections.abc import Sequence

from thinkact.core.messages import Call
from thinkact.core.model import Completion, ToolSpec
from thinkact.core.protocol import ASK_USER, Answer
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.react import ReactReader
from thinkact.protocols.reading.calls import from_text
from thinkact.protocols.reading.scanner import Marks
from thinkact.protocols.small.grammar import TEXT, UNKNOWN
from thinkact.protocols.small.tools import ARITHMETIC, meant_by

_TEXT = re.compile(rf"(?<!\\){TEXT}")
_SPEAKS = re.compile(
    r"(?:reply|respond|answer|say|tell|inform|notify|remind)(?:_to)?(?:_the)?(?:_user)?"
)
_PRETENDED = re.compile(r"(?s)```.*?```|\n(Action|Observation):")
"""Its group matches a step that is acted out inside an answer, but not one in a code block."""
_GUESSES_A_WISH = re.compile(
    r"(?i)\s*(?:so far i\b.*\buser (?:might|may) (?:also |now )?(?:want|like|wish|need)"
    r"|我已经.*用户(?:可能|也许|或许)[还也会]?(?:想|希望|需要))"
)
"""A thought, after a result, that goes beyond what the user said."""


class SmallReader(ReactReader):
    """Keeps the scaffolding out of the thought, and drops a call that the model broke off."""

    PROSE = Marks(**ReactReader.PROSE.patterns, scaffold="^next:")

    def take_call(self, tool: ToolSpec, value: str, markup: slice) -> None:
        if value.endswith(UNKNOWN):
            return
        text = _TEXT.sub(_escaped, value) if value.startswith("{") else value
        self.call(tool, lambda: from_text(tool, text), markup)
        *earlier, call = self.calls
        if any(is_same(call, other) for other in earlier):  # it would go on repeating itself
            self.calls.pop()
            self.end_at(markup.start)

    def outcome(self, text: str, completion: Completion) -> tuple[Call, ...] | Answer:
        try:
            outcome = super().outcome(text, completion)
        except UnreadableReply as problem:
            if problem.problem != "unknown_tool":
                raise
            raise _misnamed(str(problem.details["name"]), self.brief.tools) from None
        if isinstance(outcome, Answer) and any(_PRETENDED.findall("\n" + outcome.text)):
            raise UnreadableReply("pretended")
        calls = () if isinstance(outcome, Answer) else outcome
        if any(c.name != ASK_USER for c in calls) and _GUESSES_A_WISH.match(str(self.thought)):
            raise UnreadableReply("unasked")
        return outcome


def _escaped(string: re.Match[str]) -> str:
    """A `TEXT` as a JSON string."""
    body = re.sub(r'(\\.)|"', lambda found: found[1] or '\\"', string[0][1:-1])
    return f'"{body}"'


def _misnamed(name: str, tools: Sequence[ToolSpec]) -> UnreadableReply:
    """The correction of a wrong name. It names no unlisted tool, which would then be tried."""
    if _SPEAKS.fullmatch(name):
        return UnreadableReply("speaks", name=name)
    if tool := meant_by(name, tools):
        return UnreadableReply("misnamed", name=name, tool=tool.name)
    if ARITHMETIC.search(name):
        return UnreadableReply("computes")
    return UnreadableReply("unknown_tool", name=name, tools=", ".join(t.name for t in tools))


def is_same(call: Call, other: Call | None) -> bool:
    return other is not None and (call.name, call.arguments) == (other.name, other.arguments)
