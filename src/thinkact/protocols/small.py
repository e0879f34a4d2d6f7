"""`small`: the lines of `react`, with a grammar that leads a small model through each step.

Left to write freely, such a model calls whichever tool it has, on values that it makes up, and
goes on after it has finished. So the grammar begins each line, and what the model writes there
decides which moves are left. No rule here depends on what a tool or a parameter is called.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import takewhile
from typing import Literal

from thinkact.core.messages import Call, Message
from thinkact.core.model import Completion, Request, ToolSpec
from thinkact.core.protocol import ASK_USER, Answer, Brief, Dialect
from thinkact.core.wording import clip, fill, wording, words_in
from thinkact.protocols import listing
from thinkact.protocols.base import PromptParts, TextDialect, escape_chat_tokens
from thinkact.protocols.days import meanings
from thinkact.protocols.listing import GAP, literal
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.react import ReactProtocol, ReactReader
from thinkact.protocols.reading.calls import from_text, parameters
from thinkact.protocols.reading.scanner import Marks

_After = Literal["task", "result", "error", "retry", "refusal", "refusals", "slip", "note"]
"""What the model has just been told. A "retry" is an error that says to try again, a "refusal" is
a call that the agent's checks stopped, and a "slip" is a reply that could not be read."""

_REPEATED: dict[_After, _After] = {"retry": "error", "refusal": "refusals"}
"""What the second of a kind in one turn counts as."""

_UNKNOWN = "UNKNOWN}"
"""Ends the arguments at a value that the model does not have. No JSON can end like this."""
_SENTENCE = r"/([^\n.。]|\.[^\n ]){1,240}[.。]?/"
_WORD = re.compile(r"(?!\d{4}-\d\d)[\w-]{2,30}")  # but no date, which is rightly worked out
_NAME_PART = re.compile("[a-z0-9]+")
_SPEAKS = re.compile(
    r"(?:reply|respond|answer|say|tell|inform|notify|remind)(?:_to)?(?:_the)?(?:_user)?"
)
_TRY_AGAIN = re.compile(r"(?i)(?<!not )(?<!n't )(?<!never )(?:try again|retry)|(?<![要勿])[重再]试")
_PRETENDED = re.compile(r"(?s)```.*?```|\n(Action|Observation):")
"""Its group matches a step that is acted out inside an answer, but not one in a code block."""
_MOST_CALLS = 8  # in one reply
_MOST_FAILURES = 3  # of one tool in a row
_LONGEST_CALL = 120  # characters, where a result is shown under its call
_LONGEST_TASK = 300  # characters, where the task is repeated after a result


@dataclass(frozen=True, slots=True)
class _UserTurn(Message):
    """A user turn of the prompt, with what decides the grammar of the reply to it."""

    after: _After = "task"
    task: str = ""
    results: tuple[Message, ...] = ()


class SmallReader(ReactReader):
    """Keeps the scaffolding out of the thought, and drops a call that the model broke off."""

    PROSE = Marks(**ReactReader.PROSE.patterns, scaffold="^next:")

    def take_call(self, tool: ToolSpec, value: str, markup: slice) -> None:
        if value.endswith(_UNKNOWN):
            return
        self.call(tool, lambda: from_text(tool, value), markup)
        *earlier, call = self.calls
        if any(_is_same(call, other) for other in earlier):  # it would go on repeating itself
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
        return outcome


class SmallDialect(TextDialect):
    def request(self, messages: Sequence[Message], *, last: bool) -> Request:
        return super().request(list(self._reminding(messages)), last=last)

    def _reminding(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Repeat the task after each result, or the model forgets the rest of it."""
        task = known = ""
        for message in messages:
            if isinstance(message, _UserTurn):
                task = message.task or task
                if task and (reminder := self.words.get(f"after_{message.after}")):
                    guesses = _guesses(message.results, known) if message.after == "error" else []
                    hints = [fill(self.words["guessed"], value=value) for value in guesses[:1]]
                    text = " ".join([*hints, fill(reminder, task=task)])
                    message = replace(message, content=f"{message.content}\n\n{text}")
                known += message.content.casefold()
            yield message

    def _user_turn(self, incoming: Sequence[Message]) -> Message:
        turn = super()._user_turn(list(self._with_days(incoming)))
        said = [message for message in incoming if message.kind == "said"]
        task = " ".join(message.content for message in said if message.role == "user")
        results = tuple(m for m in said if m.call and m.call.name != ASK_USER)
        after = _after(incoming)
        task = clip(task, _LONGEST_TASK)
        return _UserTurn(
            "user", turn.content, images=turn.images, after=after, task=task, results=results
        )

    def _with_days(self, incoming: Sequence[Message]) -> Iterator[Message]:
        """Add to the note of the date what the user's "tomorrow" or "next Friday" comes to."""
        said = " ".join(m.content for m in incoming if m.role == "user" and m.kind == "said")
        for message in incoming:
            if message.kind == "date" and (today := re.search(r"\d{4}-\d\d-\d\d", message.content)):
                days = meanings(said, date.fromisoformat(today[0])).items()
                glosses = [fill(self.words["day"], words=words, date=day) for words, day in days]
                message = replace(message, content=" ".join([message.content, *glosses]))
            yield message

    def _observation(self, message: Message, text: str) -> str:
        """Show a result under its call, or the model mixes results up."""
        if not (call := message.call):
            return super()._observation(message, text)
        shown = escape_chat_tokens(clip(str(call), _LONGEST_CALL))
        return fill(self.words["observation"], call=shown, tool=call.name, observation=text)

    def _grammar(self, messages: Sequence[Message], last: bool) -> str | None:
        grammars = self.parts.grammars
        if not isinstance(grammars, _Grammars):
            return None
        turns = [message for message in reversed(messages) if isinstance(message, _UserTurn)]
        steps = list(takewhile(lambda turn: turn.after != "task", turns))
        barred = {*_spent(steps), *self._unmentioned(messages)}
        after = steps[0].after if steps else "task"
        if any(step.after == after for step in steps[1:]):
            after = _REPEATED.get(after, after)
        # It wants a tool that does not exist, and has gone back to one that told it nothing new.
        last = last or (_repeats(steps) and any(step.after == "slip" for step in steps))
        return grammars.last if last else grammars.step(after, barred)

    def _unmentioned(self, messages: Sequence[Message]) -> Iterator[str]:
        """The unlisted tools that the prompt has not named, which only a slip would call."""
        text = "\n".join([self.system, *(message.content for message in messages)])
        return (tool.name for tool in self.brief.unlisted if tool.name not in text)


def _misnamed(name: str, tools: Sequence[ToolSpec]) -> UnreadableReply:
    """The correction of a wrong name. It names no unlisted tool, which would then be tried."""
    if _SPEAKS.fullmatch(name):
        return UnreadableReply("speaks", name=name)
    if tool := _meant_by(name, tools):
        return UnreadableReply("misnamed", name=name, tool=tool.name)
    return UnreadableReply("unknown_tool", name=name, tools=", ".join(t.name for t in tools))


def _meant_by(name: str, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    """The tool whose name is inside a wrong one, or else the first that has all of its words."""
    if named := [tool for tool in tools if tool.name.lower() in name]:
        return max(named, key=lambda tool: len(tool.name))
    wanted = set(_NAME_PART.findall(name)) - {"use", "call", "get", "tool"}
    texts = ((tool, f"{tool.name} {tool.description}".lower()) for tool in tools)
    fitting = (tool for tool, text in texts if wanted.issubset(_NAME_PART.findall(text)))
    return next(fitting, None) if wanted else None


def _after(incoming: Sequence[Message]) -> _After:
    said = [message for message in incoming if message.kind == "said"]
    if any(m.role == "user" or (m.call and m.call.name == ASK_USER and not m.failed) for m in said):
        return "task"
    if any(message.kind == "correction" for message in incoming):
        return "slip"
    outcomes = {message.outcome for message in said if message.failed}
    if not said or outcomes - {"error", "skipped"} or any(m.kind == "note" for m in incoming):
        return "note"  # a denial, an interruption and a note each bring their own advice
    if "skipped" in outcomes:
        return "refusal"
    if any(message.failed and _TRY_AGAIN.search(message.content) for message in said):
        return "retry"
    return "error" if outcomes else "result"


def _guesses(results: Sequence[Message], known: str) -> list[str]:
    """The one-word values of failed calls that neither the user nor a result had given."""
    values = (value for m in results if m.failed and m.call for value in m.call.arguments.values())
    words = (value for value in values if isinstance(value, str) and _WORD.fullmatch(value))
    return [word for word in words if word.casefold() not in known]


def _spent(steps: Sequence[_UserTurn]) -> Iterator[str]:
    """The tools that sit out the next step, as they were refused or told nothing new."""
    results = [result for step in steps for result in reversed(step.results)]
    if not results or not (call := results[0].call):
        return
    same = list(takewhile(lambda m: m.call and m.call.name == call.name, results))
    failures = len(list(takewhile(lambda m: m.failed, same)))
    if failures >= _MOST_FAILURES or _repeats(steps) or same[0].outcome == "skipped":
        yield call.name


def _repeats(steps: Sequence[_UserTurn]) -> bool:
    """Whether the last two calls, and their results, were the same."""
    match [result for step in steps for result in reversed(step.results)]:
        case [Message(call=Call() as call) as last, before, *_]:
            return _is_same(call, before.call) and last.content == before.content
    return False


def _is_same(call: Call, other: Call | None) -> bool:
    return other is not None and (call.name, call.arguments) == (other.name, other.arguments)


class _Grammars:
    """Builds the grammar of each kind of step, for one agent's tools."""

    def __init__(self, brief: Brief, words: dict[str, str]) -> None:
        self._brief = brief
        self._tools = (*brief.tools, *brief.unlisted)
        self._words = words

    def step(self, after: _After, barred: Collection[str]) -> str:
        """The grammar of the next step. `barred` names the tools that may not be called now."""
        free = [n for n, tool in enumerate(self._tools) if tool.name not in barred]
        asks = ["ask"] * self._brief.ask_user
        # After two refusals it would guess with each tool in turn, and with no tool left it cannot
        # look the value up.
        if asks and (after == "refusals" or (after == "refusal" and not free)):
            return f'start: "Thought:" {self._say("refusals")} SENTENCE {GAP} ask\n{self._endings}'
        if not free:
            return self.last if self._brief.tools else f"start: final\n{self._endings}"
        calls = [f"calls{n}" for n in free]
        gaps = [f"gap{n}" for n in free if asks and _required(self._tools[n])]
        # After a missing value, one other tool may look for it. If that lacks one too, it asks.
        lookup = _either([*asks, *calls, *([f"{_either(gaps)} ask"] if gaps else [])])
        # A model that is kept from misnaming a tool takes any that begins with the same letters.
        # So it may misname one, and is then corrected.
        stray = [f"STRAY {GAP}"] * (after in ("task", "result", "error"))
        act = _either([*calls, *stray, *([f"{_either(gaps)} {lookup}"] if gaps else [])])
        if after == "task":
            start = f"{self._say('wants')} reason {_either([act, 'answer'])}"
        elif after == "note":
            start = f"reason {_either([*asks, act, 'answer', 'final'])}"
        else:
            # Offered a list of tools, the model picks one even when it has finished. So it first
            # says whether it needs any. After a result, a question would be "Anything else?".
            may_answer = not (asks and after == "refusal")  # it would claim to have done it
            moves = [f'" use a tool." {GAP} {_either([act, *["answer"] * may_answer])}']
            moves += [
                f'" ask the user." {GAP} ask' for _ in asks if after not in ("result", "slip")
            ]
            moves += [f'" reply to the user." {GAP} final'] * may_answer
            start = f'{self._say(after)} reason "Next:" {_either(moves)}'
        return f'start: "Thought:" {start}\n{self._moves}'

    @cached_property
    def last(self) -> str:
        return f'start: ("Thought:" reason)? (answer | final)\n{self._endings}'

    @cached_property
    def _endings(self) -> str:
        output = self._brief.output
        text = listing.ANYTHING if output is None else '" " ' + listing.value(output)
        rules = [
            f"SENTENCE: {_SENTENCE}",
            "SENTENCES: SENTENCE (/[.。] ?/ SENTENCE)?",
            f"reason: SENTENCES {GAP}",
            f'answer: "Action: None" {GAP} final',
            f'final: "Final Answer:" {text}',
            f'ask: "Request:" {listing.LINE}',
        ]
        return "\n".join(rules)

    @cached_property
    def _moves(self) -> str:
        rules = (rule for n, tool in enumerate(self._tools) for rule in _call_rules(n, tool))
        names = " | ".join(f"{literal(tool.name)}i" for tool in self._tools)
        stray = f'STRAY: "Action: " (/[a-z][a-z0-9_]{{2,40}}/ & ~("none" | {names}))'
        return "\n".join([self._endings, stray, *rules])

    def _say(self, key: str) -> str:
        return literal(text) if (text := self._words[key]) else ""


def _call_rules(n: int, tool: ToolSpec) -> Iterator[str]:
    """The rules `calls<n>`, for calls of a tool, and `gap<n>`, for one that breaks off.

    Only calls of one tool come together. Another tool would need their results first.
    """
    yield f'head{n}: {literal(f"Action: {tool.name}")} {GAP} "Action Input: "'
    # The model ends a call by beginning its result. Refused that, it writes the call again.
    more = f"({GAP} call{n}){{0,{_MOST_CALLS - 1}}}"
    yield f'calls{n}: call{n} {more} ({GAP} "Observation:"?)?'
    if not (required := _required(tool)):
        yield f"call{n}: head{n} {listing.arguments(tool)}"
        return
    schemas = tool.parameters["properties"]
    names = [*required, *(name for name in schemas if name not in required)]
    pairs = []
    for k, name in enumerate(names):
        yield f"key{n}_{k}: {literal((', ' if k else '{') + literal(name) + ': ')}"
        yield f"value{n}_{k}: {listing.value(schemas[name], tool.parameters)}"
        pairs.append(f"key{n}_{k} value{n}_{k}")
    given = [pair if k < len(required) else f"({pair})?" for k, pair in enumerate(pairs)]
    yield f'call{n}: head{n} {" ".join(given)} "}}"'
    stops = (" ".join([*pairs[:k], f"key{n}_{k}"]) for k in range(len(required)))
    yield f"gap{n}: head{n} {_either(stops)} {literal(_UNKNOWN)} {GAP}"


def _required(tool: ToolSpec) -> list[str]:
    """The required parameters, if the schema is a plain list that can be written key by key."""
    schema = tool.parameters
    names, required = parameters(tool)
    plain = {"type", "properties", "required", "title", "description", "$defs", "definitions"}
    closed = not schema.get("additionalProperties")
    if schema.keys() - plain - {"additionalProperties", "$schema"} or not closed:
        return []
    return [name for name in names if name in required] if set(required) <= set(names) else []


def _either(choices: Iterable[str]) -> str:
    return f"({' | '.join(choices)})"


class SmallProtocol(ReactProtocol):
    """`react` for a model of a few billion parameters, which a grammar leads through each step."""

    name = "small"
    _reader = SmallReader

    def __init__(
        self,
        *,
        template: str | None = None,
        observation: str | None = None,
        correction: str | None = None,
    ) -> None:
        """Each argument replaces the built-in wording, as in `NativeProtocol`."""
        super().__init__(
            template=template, observation=observation, correction=correction, grammar=True
        )

    def _words(self, brief: Brief) -> dict[str, str]:
        tables = wording(brief.language)
        own = words_in("small")[brief.language]
        # With no examples of replies to go by, it would translate or summarise the date note too.
        alone = {} if brief.tools else {"answer": own["date_is_no_message"]}
        return tables["common"] | tables["react"] | own | alone

    def _grammars(self, brief: Brief, tools: Sequence[ToolSpec]) -> object:
        return _Grammars(brief, self._words(brief)) if self._constrains(brief) else None

    def _dialect(self, brief: Brief, parts: PromptParts) -> Dialect:
        return SmallDialect(self, brief, parts)
