"""The grammar of each kind of step in `small`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

from thinkact.core.model import ToolSpec
from thinkact.core.protocol import Brief
from thinkact.protocols import listing
from thinkact.protocols.listing import GAP, literal
from thinkact.protocols.reading.calls import parameters
from thinkact.protocols.small.tools import finders

After = Literal[
    "task",
    "result",
    "error",
    "retry",
    "refusal",
    "refusals",
    "slip",
    "sum",
    "urged",
    "note",
    "reword",
]
"""What the model has just been told.

A "retry" is an error that says to try again, and a "refusal" is a call that the agent's checks
stopped. A "slip" is a reply that could not be read, and a "sum" one that asked for a tool to do
arithmetic. It is "urged" when it has answered where it should have used a tool, and told to
"reword" an answer whose arithmetic or language is wrong, or a step that nobody asked for.
"""

UNKNOWN = "UNKNOWN}"
"""Ends the arguments at a value that the model does not have. No JSON can end like this."""
_CHARACTER = r'(?:[^"\\\x00-\x1f]|\\["\\\/bfnrt]|\\u[0-9a-fA-F]{4})'
_QUOTED = rf'[(\[{{=+ ]"[^"\\\x00-\x20,:}}\]]{_CHARACTER}*"'
TEXT = rf'"(?:{_QUOTED}|{_CHARACTER})*"'
"""A JSON string that may also hold bare pairs of quotes, as in `print("hi")`.

A small model forgets to escape them. Held to JSON, its code would be cut off at the first.
"""
_SENTENCE = r"/([^\n.。]|\.[^\n ]){1,240}[.。]?/"
_ACTION = '"Action:"'
"""It stands apart from the name. Otherwise each token that could end a thought is tried with
every tool, and with many tools llama.cpp finds that too much work and drops the grammar."""
_MOST_CALLS = 8  # in one reply
_FEW_TOOLS = 4


class Grammars:
    """Builds the grammar of each kind of step, for one agent's tools."""

    def __init__(self, brief: Brief, words: dict[str, str]) -> None:
        self._brief = brief
        self._tools = (*brief.tools, *brief.unlisted)
        self._words = words

    def step(self, after: After, barred: Collection[str]) -> str:
        """The grammar of the next step. `barred` names the tools that may not be called now."""
        free = [n for n, tool in enumerate(self._tools) if tool.name not in barred]
        asks = ["ask"] * self._brief.ask_user
        # After two refusals it would guess with each tool in turn, and with no tool left it cannot
        # look the value up.
        if asks and (after == "refusals" or (after == "refusal" and not free)):
            return f'start: "Thought:" {self._say("refusals")} SENTENCE {GAP} ask\n{self._endings}'
        if not free:
            return self.last if self._brief.tools else self.answer
        calls = [f"calls{n}" for n in free]
        # A model that is kept from misnaming a tool takes any that begins with the same letters.
        # So it may misname one, and is then corrected. Among a few, its first choice needs no help.
        is_crowded = len(self._brief.tools) > _FEW_TOOLS
        may_stray = after in ("result", "error", "urged") or (after == "task" and is_crowded)
        stray = [f"STRAY {GAP}"] * may_stray
        gaps = self._gaps(free, after == "task") if asks else []
        act = f"{_ACTION} {_either([*calls, *stray, *gaps])}"
        if after == "task":
            start = f"{self._say('wants')} reason {_either([act, 'answer'])}"
        elif after == "note":
            start = f"reason {_either([*asks, act, 'answer', 'final'])}"
        else:
            # Offered a list of tools, the model picks one even when it has finished. So it first
            # says whether it needs any. Offered a question, it would ask what a tool can tell.
            may_answer = not (asks and after == "refusal")  # it would claim to have done it
            may_back_out = may_answer and after != "urged"  # it would repeat the same answer
            moves = [f'" use a tool." {GAP} {_either([act, *["answer"] * may_back_out])}']
            moves += [
                f'" ask the user." {GAP} ask'
                for _ in asks
                if after in ("refusal", "retry", "urged")
            ]
            moves += [f'" reply to the user." {GAP} final'] * may_answer
            start = f'{self._say(after)} reason "Next:" {_either(moves)}'
        return f'start: "Thought:" {start}\n{self._moves}'

    def _gaps(self, free: Sequence[int], is_first: bool) -> Iterator[str]:
        """Each way to break a call off at a missing value, with what may follow.

        One other tool may look for the value, and if that lacks one too, the user is asked. The
        model would sooner ask, so at first it has to try a tool that seems to give the value.
        """
        tools = self._tools
        stops = {n: [f"gap{n}_{k}" for k in range(len(_required(tools[n])))] for n in free}

        def look_with(chosen: Sequence[int]) -> str:
            lacking = [stop for n in chosen for stop in stops[n]]
            ways = [*(f"calls{n}" for n in chosen), *[f"{_either(lacking)} ask"] * bool(lacking)]
            return f"{_ACTION} {_either(ways)}"

        open_ended = []
        for n in free:
            for stop, name in zip(stops[n], _required(tools[n]), strict=True):
                fitting = finders(tools[n], name, self._brief.tools) if is_first else []
                if chosen := [other for other in free if tools[other] in fitting]:
                    yield f"{stop} {look_with(chosen)}"
                else:
                    open_ended.append(stop)
        if open_ended:
            yield f"{_either(open_ended)} {_either(['ask', look_with(free)])}"

    @cached_property
    def answer(self) -> str:
        return f"start: final\n{self._endings}"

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
            f'answer: {_ACTION} " None" {GAP} final',
            f'final: "Final Answer:" {text}',
            f'ask: "Request:" {listing.LINE}',
        ]
        return "\n".join(rules)

    @cached_property
    def _moves(self) -> str:
        rules = (rule for n, tool in enumerate(self._tools) for rule in _call_rules(n, tool))
        names = " | ".join(f"{literal(tool.name)}i" for tool in self._tools)
        stray = f'STRAY: " " (/[a-z][a-z0-9_]{{2,40}}/ & ~("none" | {names}))'
        return "\n".join([self._endings, stray, f"TEXT: /{TEXT}/", *rules])

    def _say(self, key: str) -> str:
        return literal(text) if (text := self._words[key]) else ""


def _call_rules(n: int, tool: ToolSpec) -> Iterator[str]:
    """The rules `calls<n>`, for calls of a tool, and `gap<n>_<k>`, for one that breaks off.

    Only calls of one tool come together. Another tool would need their results first.
    """
    yield f'head{n}: {literal(f" {tool.name}")} {GAP} "Action Input: "'
    # The model ends a call by beginning its result. Refused that, it writes the call again.
    more = f"({GAP} {_ACTION} call{n}){{0,{_MOST_CALLS - 1}}}"
    yield f'calls{n}: call{n} {more} ({GAP} "Observation:"?)?'
    if not (needed := _required(tool)):
        yield f"call{n}: head{n} {listing.arguments(tool)}"
        return
    schemas = tool.parameters["properties"]
    names = [*needed, *(name for name in schemas if name not in needed)]
    pairs = []
    for k, name in enumerate(names):
        yield f"key{n}_{k}: {literal((', ' if k else '{') + literal(name) + ': ')}"
        yield f"value{n}_{k}: {_value(schemas[name], tool)}"
        pairs.append(f"key{n}_{k} value{n}_{k}")
    given = [pair if k < len(needed) else f"({pair})?" for k, pair in enumerate(pairs)]
    yield f'call{n}: head{n} {" ".join(given)} "}}"'
    for k in range(len(needed)):
        yield f"gap{n}_{k}: head{n} {' '.join(pairs[:k])} key{n}_{k} {literal(UNKNOWN)} {GAP}"


def _value(schema: object, tool: ToolSpec) -> str:
    rules = dict(schema) if isinstance(schema, dict) else {}
    for note in ("title", "description", "default"):
        rules.pop(note, None)
    return "TEXT" if rules == {"type": "string"} else listing.value(schema, tool.parameters)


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
