"""`code`: a fenced block of Python that calls tools as functions, or plain text to answer."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from thinkact.core.messages import Call
from thinkact.core.model import ToolSpec
from thinkact.core.protocol import RUN_PYTHON, python_name
from thinkact.protocols.base import TextProtocol
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.reading import labels
from thinkact.protocols.reading.reader import CLOSING_FENCE, CODE, ReplyReader
from thinkact.protocols.reading.scanner import INDENT, THINK_END, Marks, Step, Text, kind_of

_BLOCK = ToolSpec(RUN_PYTHON, "", {"type": "object", "properties": {"code": {"type": "string"}}})
_PROSE = Marks(**THINK_END, block=rf"```{{1,9}}(?:python3?|py){INDENT}\r?$", **CODE)
_AFTER_BLOCK = Marks(**_PROSE.patterns, **labels.RESULTS, answer=labels.ANSWER)
_BLOCK_END = Marks(**THINK_END, end=CLOSING_FENCE)


class CodeReader(ReplyReader):
    OBSERVATION = labels.RESULT
    CALL_PATTERN = "```py"

    def read(self) -> Step[None]:
        while found := (
            yield from self.prose(*((_AFTER_BLOCK, None) if self.calls else (_PROSE, self.lead)))
        ):
            if kind_of(found) == "observation":
                return (yield from self.invented(found))
            if kind_of(found) == "answer":
                raise UnreadableReply("call_and_answer")
            self.marked = True
            yield from self._block(found[0])
        return None

    def _block(self, opening: str) -> Step[None]:
        start, body = self.offset - len(opening), Text()
        while found := (yield from self.until(_BLOCK_END, body)):
            if found[0].count("`") >= opening.count("`"):
                break
            self.put(body, found[0])
        else:
            raise UnreadableReply("unclosed", closer="```")
        # Later blocks of a reply use the earlier ones' variables, so they run as one.
        earlier = [self.calls.pop().arguments["code"]] if self.calls else []
        code = "\n".join([*earlier, textwrap.dedent(str(body)).strip()])
        self.call(_BLOCK, lambda: {"code": code}, slice(start, self.offset))


class CodeProtocol(TextProtocol):
    """The model writes Python, which runs in a sandbox. What it prints is the observation."""

    name = "code"
    _reader = CodeReader
    python_calls = True

    def __init__(
        self,
        *,
        template: str | None = None,
        observation: str | None = None,
        correction: str | None = None,
    ) -> None:
        super().__init__(template=template, observation=observation, correction=correction)

    def _write(self, thought: str, calls: Sequence[Call], words: dict[str, str]) -> str:
        lines = (
            call.arguments["code"]
            if call.name == RUN_PYTHON and "code" in call.arguments
            else f"print({replace(call, name=python_name(call.name))})"
            for call in calls
        )
        return "\n".join((thought, "```python", *lines, "```")).lstrip()
