"""The base of every reader: it separates reasoning, skips quoted code and decides the outcome."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Sequence
from typing import ClassVar

from thinkact.core.errors import ContentRefused
from thinkact.core.messages import Call, Json, Message
from thinkact.core.model import Completion, ToolSpec
from thinkact.core.protocol import ASK_USER, Answer, Brief, Channel, Correction, Reading
from thinkact.core.wording import clip
from thinkact.protocols.literals import unfence
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.reading.calls import Coercion, ToolFinder
from thinkact.protocols.reading.families import REASONING
from thinkact.protocols.reading.labels import NEXT_ROUND, leaves_bold_open
from thinkact.protocols.reading.net import disguised_call, may_open_call
from thinkact.protocols.reading.scanner import (
    INDENT,
    MAX_REPLY,
    THINK_END,
    EndOfReasoning,
    Found,
    Marks,
    Scanner,
    Step,
    Text,
    kind_of,
)

MAX_CALLS = 1000

FENCE = r"```{1,9}[\w+#. \t-]{0,30}\r?$"
CLOSING_FENCE = rf"```{{1,9}}{INDENT}\r?$"
FENCES = {"fence1": FENCE, "fence2": rf"^{INDENT}~~~{{1,9}}[\w+# -]{{0,30}}\r?$"}
CODE = {**FENCES, "code": "`{1,9}"}
"""Marks that `prose` reads past, with all that they enclose."""

END = Marks(**THINK_END)
OPEN_FENCE = Marks(fence=FENCE)
JSON_FENCE = Marks(fence="```(?:json)?")
_THINK = Marks(think="|".join(map(re.escape, REASONING)))
_IN_THOUGHT = {
    opening: Marks(
        quoted1=f'"{re.escape(end)}"',
        quoted2=f"'{re.escape(end)}'",
        quoted3=f"“{re.escape(end)}”",
        end=re.escape(end),
        ticks="`{1,9}",
    )
    for opening, end in REASONING.items()
}
_SPAN_CLOSES = Marks(end=r"[^`\s]{0,40}`")
_FENCE_CLOSES = Marks(end=rf"[^`]{{0,300}}\n{INDENT}```\r?$")
_ANSWER_END = Marks(**THINK_END, round=NEXT_ROUND)
_ANSWER_PROSE = Marks(**_ANSWER_END.patterns, **FENCES)
_LATE_THINK_END = Marks(late=r"[\s\S]{0,1000}\n" + THINK_END["think_end"][1:])
_FENCE_END = Marks(**THINK_END, end1=CLOSING_FENCE, end2=rf"~~~{{1,9}}{INDENT}\r?$")
_CODE_END = Marks(end="`{1,9}", line=r"\n")
_BOLD_END = Marks(end=r"\*\*", line=r"\n")
_BRACKETS = Marks(**THINK_END, open=r"\[", close=r"\]")


def wrapper(opening: str) -> Marks:
    """Marks for a fence that starts with a protocol's markup, and so may wrap the whole reply."""
    return Marks(wrapper=rf"{FENCE}\n\s{{0,40}}(?:{opening})")


class _OnlyQuoted(Exception):
    """The reply opened with a fence, but prose follows it, so the markup inside was an example."""


class ReplyReader(Scanner):
    """Reads one reply as it streams. A subclass supplies `read`, which finds calls or an answer."""

    WRAPPER: ClassVar[Marks | None] = None
    """A code fence that may be around the whole reply."""
    OBSERVATION: ClassVar[Marks]
    """How a model begins a tool result that it has made up."""
    CALL_PATTERN: ClassVar[str]
    """Matches any text that holds a call in this format."""

    def __init__(self, brief: Brief, finder: ToolFinder, transcript: Sequence[Message]) -> None:
        super().__init__()
        self.brief = brief
        self.finder = finder
        self.cut = False
        """Whether the length limit ended the reply."""
        self.reasoning_end = 0
        """Where the block of reasoning that opens the reply ends."""
        self._transcript = transcript
        self._coercion = Coercion()
        self._answer_shown = False
        self._steps: Step[None] | None = None
        self._openings: dict[Channel, str] = {"text": "", "answer": ""}
        """What is withheld on each channel that has shown nothing yet, as it may be a call."""
        self._suspect: set[Channel] = set()
        self._reset()

    def _reset(self) -> None:
        self.lead = Text("text")
        """What comes before the first marker: a preamble, or a direct answer."""
        self.thought = Text("thought")
        self.marked = False
        """Whether any of the protocol's markup has been found."""
        self.wrapped = False
        """Whether the reader is inside a `WRAPPER` fence."""
        self.answer: str | None = None
        self.calls: list[Call] = []
        self._spans: list[slice] = []
        self._problem: UnreadableReply | None = None
        self._start = 0
        self._end: int | None = None

    def read(self) -> Step[None]:
        raise NotImplementedError

    def unwraps(self) -> bool:
        """Whether a fence around the whole reply may hold a call."""
        return True

    def feed(self, text: str) -> Sequence[tuple[Channel, str]]:
        if self.done or not text:
            return ()
        if self._idle and not self._idle[0].search(text) and self._size + len(text) <= MAX_REPLY:
            self._chunks.append(text)
            self._size += len(text)
            into = self._idle[1]
            if into is not None and into.channel == "text" and "text" not in self._openings:
                into.parts.append(text)
                return [("text", text)]
            self.put(into, text)
            return self._drain()
        self._append(text)
        self._steps = self._steps or self._run()
        next(self._steps, None)
        return self._drain()

    def _drain(self) -> list[tuple[Channel, str]]:
        """Withhold text that opens like a call. If it is the answer, the engine sends it later."""
        shown = []
        for channel, text in super()._drain():
            if channel in self._suspect:
                continue
            if channel in self._openings:
                text = self._openings[channel] + text
                verdict = may_open_call(text, self.finder) if text.strip() else None
                if verdict:
                    self._suspect.add(channel)
                    continue
                if verdict is None and len(text) < 1000:
                    self._openings[channel] = text
                    continue
                del self._openings[channel]
            shown.append((channel, text))
        return shown

    def finish(self, completion: Completion) -> Reading:
        self.cut = completion.finish == "length" and not self.done
        self.done = True
        if self._steps:
            next(self._steps, None)
        text = self.text()
        if completion.finish == "refused" and self._is_prompt_refused(text, completion):
            raise ContentRefused(f"The provider refused to reply. {clip(completion.detail, 300)}")
        written = text[self._start : self._end].strip()
        thought = f"{str(self.lead).strip()}\n{str(self.thought).strip()}".strip()
        try:
            if self._size > MAX_REPLY:
                written = thought = clip(written, 1000)
                raise UnreadableReply("too_long", limit=MAX_REPLY)
            if completion.finish in ("refused", "malformed"):
                raise UnreadableReply(completion.finish, detail=clip(completion.detail, 300))
            outcome = self.outcome(text, completion)
        except UnreadableReply as problem:
            return Reading(Correction(problem.say(self.brief.language).strip()), thought, written)
        direct = isinstance(outcome, Answer) and not self.marked
        fenced = self._fenced_calls(written) if direct else None
        if isinstance(outcome, Answer) and not fenced:
            typed = self.brief.output is not None
            if tool := disguised_call(outcome.text, self.finder, typed=typed):
                disguised = UnreadableReply("disguised", tool=tool.name)
                return Reading(Correction(disguised.say(self.brief.language)), "", written)
        return fenced or Reading(outcome, "" if direct else thought, written)

    def _is_prompt_refused(self, text: str, completion: Completion) -> bool:
        """Whether a filter's verdict is about the prompt, so that asking again would not help.

        Gemini and Claude block a prompt with only a finish reason. A reply that is stopped after
        it began gets one more try.
        """
        began = text or completion.calls or re.search("(?i)recitation|output", completion.detail)
        return not began or any(last.kind == "correction" for last in self._transcript[-1:])

    def _fenced_calls(self, reply: str) -> Reading | None:
        """Read again a reply that is one plain fence: it looked like code, but may hold calls."""
        if not (self.unwraps() and re.match(r"```(text)?\r?\n", reply) and reply.endswith("```")):
            return None
        if reply.count("```") != 2:
            return None
        inner = type(self)(self.brief, self.finder, self._transcript)
        inner.feed(unfence(reply))
        reading = inner.finish(Completion())
        return reading if inner.calls else None

    def outcome(self, text: str, completion: Completion) -> tuple[Call, ...] | Answer:
        if self.cut and (self._problem or not self.calls):
            raise UnreadableReply("cut")
        if self._problem:
            raise self._problem
        if any(_is_quoted(text[span], self._transcript, self.CALL_PATTERN) for span in self._spans):
            raise UnreadableReply("quoted")
        if self.calls:
            return tuple(self.calls)
        answer = self.answer if self.marked else text[self._start :]
        if not answer or answer.isspace():
            raise UnreadableReply("thought_only" if self.marked and answer is None else "empty")
        return Answer(answer.strip())

    def call(
        self,
        tool: ToolSpec,
        arguments: Callable[[], Json],
        markup: slice | None = None,
        wire_id: str | None = None,
    ) -> None:
        """Add a call. `markup` is where the reply holds it, unless it came as a native call."""
        if markup and self.calls and (tool.name == ASK_USER) != (self.calls[0].name == ASK_USER):
            raise UnreadableReply("call_and_question")
        if len(self.calls) == MAX_CALLS:
            raise UnreadableReply("too_many", limit=MAX_CALLS)
        try:
            values = self._coercion.arguments(arguments(), tool.parameters)
            if tool.name == ASK_USER:
                values = {"question": str(values.get("question", "")).strip()}
                if not values["question"]:
                    raise UnreadableReply("missing", names="question")
        except UnreadableReply as problem:
            raise UnreadableReply("arguments", tool=tool.name, problem=problem) from None
        self.calls.append(Call(tool.name, values, wire_id=wire_id))
        if markup:
            self._spans.append(markup)

    def begin_answer(self) -> Text:
        """The `Text` to read an answer into. It streams as plain text if it may not be final."""
        if self.calls:
            raise UnreadableReply("call_and_answer")
        self.marked = True
        if self.wrapped or self._answer_shown or self._may_be_draft():
            return Text("text")
        self._answer_shown = True
        return Text("answer")

    def rest(self, label: re.Match[str], into: Text) -> Step[str]:
        """Read from a label to the end of the reply, or to a further round that is made up."""
        if self.wrapped:
            into.channel = None
        if leaves_bold_open(label) and (end := (yield from self.until(_BOLD_END, into))):
            self.put(into, end[0].strip("*"))
        found = yield from (
            self.until(_ANSWER_END, into) if self.wrapped else self.prose(_ANSWER_PROSE, into)
        )
        if found and str(into).rstrip()[-1:] not in ":：":
            yield from self.invented(found)
        elif found:  # the answer introduces it, so it is an example
            self.put(into, found[0])
            yield from self.until(END, into)
        return str(into).rstrip().removesuffix("```" if self.wrapped else "")

    def bracketed(self, into: Text) -> Step[None]:
        """Read on to the `]` that matches a `[` just read."""
        depth = 1
        while found := (yield from self.until(_BRACKETS, into)):
            depth += 1 if found[0] == "[" else -1
            if not depth:
                return
            self.put(into, found[0])
        raise UnreadableReply("unclosed", closer="]")

    def invented(self, found: re.Match[str]) -> Step[None]:
        """Drop a result or a round that the model has begun to make up, and all that follows it."""
        self._end = self.offset - len(found[0])
        if not (self._may_be_draft() and (yield from self.peek(_LATE_THINK_END))):
            self.stop_at(self.offset)

    def end_at(self, offset: int) -> None:
        """Stop reading, and keep only what was written before `offset`."""
        self._end = offset
        self.stop_at(self.offset)

    def prose(self, marks: Marks, into: Text | None) -> Step[Found]:
        """Read up to the next mark that is not inside code."""
        while found := (yield from self.until(marks, into)):
            kind = kind_of(found)
            if kind not in ("fence", "code"):
                break
            if kind == "fence" and self.wrapped:
                yield from self._unwrap(marks)
                continue
            self.put(into, found[0])
            ticks = re.findall("`+|~+", found[0])[0]
            while end := (yield from self.until(_CODE_END if kind == "code" else _FENCE_END, into)):
                self.put(into, end[0])
                if end[0] in (ticks, "\n") or (kind == "fence" and end[0].startswith(ticks)):
                    break
        return found

    def _unwrap(self, marks: Marks) -> Step[None]:
        """Go on after a wrapping fence has closed. Only another fence or more markup may follow."""
        more = yield from self.space(keep_indent=True)
        self.wrapped = bool(self.WRAPPER and (yield from self.peek(self.WRAPPER)))
        if self.wrapped:
            yield from self.take(OPEN_FENCE)
        elif more:
            found = yield from self.peek(marks)
            if not found or kind_of(found) in ("fence", "code"):
                raise _OnlyQuoted

    def _may_be_draft(self) -> bool:
        """Whether the text so far may prove to be reasoning, which can lack its `<think>`."""
        return self.may_be_reasoning and bool(str(self.lead).strip())

    def _run(self) -> Step[None]:
        try:
            if (yield from self.space()) == "<" and (opening := (yield from self.take(_THINK))):
                self.may_be_reasoning = False
                yield from self._reasoning(_IN_THOUGHT.get(opening[0].lower(), END))
                self.reasoning_end = self.offset
            try:
                yield from self._body()
            except EndOfReasoning:
                self._reset()
                yield from self._body()
        except UnreadableReply as problem:
            self._problem = problem
            self.done = True

    def _reasoning(self, marks: Marks) -> Step[None]:
        """Read to the closing tag. One in quotes, or in code that visibly closes, is only text."""
        thought, fenced, span = Text("thought"), False, False
        while True:
            seen = len(thought.parts)
            if not (found := (yield from self.until(marks, thought))):
                return
            span = span and not any("\n" in part for part in thought.parts[seen:])
            if kind_of(found) == "end":
                closes = _FENCE_CLOSES if fenced else _SPAN_CLOSES
                if not ((fenced or span) and (yield from self.peek(closes))):
                    return
            elif found[0].startswith("```"):
                fenced, span = not fenced, False
            elif kind_of(found) == "ticks":
                span = not span
            self.put(thought, found[0])

    def _body(self) -> Step[None]:
        first = yield from self.space()
        self.start_line()
        self._start = start = self.offset
        wrapping = self.WRAPPER if first == "`" and self.unwraps() else None
        fence = (yield from self.peek(wrapping)) if wrapping else None
        if fence and not re.match(r"`+ya?ml\s+[a-z]", fence[0]):  # there, `action:` is a key
            self.wrapped = True
            yield from self.take(OPEN_FENCE)
            yield from self.space(keep_indent=True)
        try:
            yield from self.read()
        except _OnlyQuoted:
            self._reset()
            self._start = start
        except UnreadableReply as problem:
            self._problem = problem
            if found := (yield from self.until(self.OBSERVATION)):
                yield from self.invented(found)
        yield from self.until(END)


def _is_quoted(markup: str, transcript: Sequence[Message], pattern: str) -> bool:
    """Whether a call was copied out of a tool's result, which must not be able to give orders."""
    results = _results_with_markup(transcript, pattern)
    if not results:
        return False
    markup = _normalised(markup)
    return any(markup in result for result in results)


def _results_with_markup(transcript: Sequence[Message], pattern: str) -> tuple[str, ...]:
    """The tool results that match `pattern`, normalised.

    They are cached on the last message, so that a step looks only at the messages that are new.
    """
    key = (__name__, pattern)
    start = len(transcript)
    while start and key not in transcript[start - 1].cache:
        start -= 1
    results: tuple[str, ...] = transcript[start - 1].cache[key] if start else ()
    for index in range(start, len(transcript)):
        message = transcript[index]
        asked = message.call and message.call.name == ASK_USER
        observed = message.role == "tool" and message.kind == "said" and not asked
        if observed and re.search(pattern, message.content, re.I):
            results += (_normalised(message.content),)
    if transcript:
        transcript[-1].cache[key] = results
    return results


def _unescaped(escapes: re.Match[str]) -> str:
    return bytes.fromhex(re.sub(r"[\\u]", "", escapes[0])).decode("utf-16-be", "replace")


def _normalised(text: str) -> str:
    """Text without what copying may change: spacing, quotes, emphasis, case, escapes, numbering."""
    text = re.sub(r"(?<!\\)(?:\\++u[0-9a-fA-F]{4})++", _unescaped, text)
    text = re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text)
    text = text.lower().replace("：", ":")
    text = re.sub(
        r':\d{1,9}(?=\s{0,40}<\|tool_call_arg)| index=\\*+"\d++', "", text
    )  # Kimi's count
    return re.sub(r"""(?:\\++[nrt]?|[\s"'`*>,])++""", "", text)
