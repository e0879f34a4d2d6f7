"""The grammar of each kind of step.

Left to think freely, a small model calls whichever tool it has, on values that it makes up, even
just after writing that the tool does not fit or that a value was not given. It answers a closed
question about either far better. So the grammar writes the question, the model chooses the
answer, and the answer decides which moves are left.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Literal

from thinkact.core.model import ToolSpec
from thinkact.core.protocol import Brief
from thinkact.protocols import grammar
from thinkact.protocols.grammar import GAP, LINE, literal
from thinkact.protocols.reading.toolbox import parameters
from thinkact.protocols.wording import fill, wording

After = Literal["task", "reply", "result", "error", "note"]
"""What the model has just been told. A reply is the user's, to its question."""

_MOST_CHECKED = 4  # parameters of one tool: each question takes a CPU over a second
_MOST_CALLS = 9

# What a model writes or finds for itself. Asked whether the user gave it, the model says no.
_COMPOSED = re.compile(
    r"(?:\w+_)?(?:command|cmd|script|sql|table|query|expression|pattern|path|files|content|text"
    r"|old|new|task|prompt|message|subject|body|summary|description|reason|fact|words)|code",
    re.IGNORECASE,
)


def facts(tool: ToolSpec) -> list[str]:
    """The required parameters whose values must come from the user or from another tool."""
    return [name for name in parameters(tool)[1] if not _COMPOSED.fullmatch(name)]


def has_checklist(brief: Brief) -> bool:
    """A shell, files or a database can help with anything, and need nothing from the user."""
    return any(map(facts, brief.tools))


def _either(choices: Iterable[str]) -> str:
    return f"({' | '.join(choices)})"


class Grammars:
    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._tools = (*brief.tools, *brief.unlisted)
        self._words = wording(brief.language)["guided"] | wording(brief.language)["checklist"]
        self._has_checklist = has_checklist(brief)

    def step(self, after: After, barred: Collection[str], *, owing: bool) -> str:
        """`barred` names the tools that may not be called now. `owing` says that work is left."""
        calls = [f"call{n}" for n, tool in enumerate(self._tools) if tool.name not in barred]
        if after in ("task", "reply") and self._has_checklist and calls:
            checklist = self._opening if after == "task" else self._reopening
            return f"{checklist}\ncall: {_either(calls)}"
        # After a result, all that the model ever asks is whether there is anything else.
        asks = ["ask"] * (self._brief.ask_user and after != "result")
        # Without "Action: None", the line that the model starts from habit has to name a tool.
        answer = "final" if owing and calls and after != "note" else "answer"
        moves = _either([answer, *asks, *calls])
        if after == "error" and calls:  # or it says that it will try again, and ends its turn
            trying = f"{self._say('try_again')} reason {_either([*asks, *calls])}"
            thought = _either([trying, f"{self._say('give_up')} reason answer"])
        else:
            thought = f"{self._say('result') if after == 'result' else ''} reason {moves}"
        bare = "" if self._tools else f" | {moves}"
        return f'start: "Thought:" {thought}{bare}\n{self._moves}'

    @cached_property
    def last(self) -> str:
        return f'start: ("Thought:" reason)? answer\n{self._endings}'

    @cached_property
    def _opening(self) -> str:
        return self._checklist(asking=self._brief.ask_user)

    @cached_property
    def _reopening(self) -> str:
        """Checks no value again, or the user could be asked the same thing for ever."""
        return self._checklist(asking=False)

    def _checklist(self, *, asking: bool) -> str:
        listed = range(len(self._brief.tools))
        # Offered more calls than it has counted, a model that runs on repeats its last one.
        several = [f'"{n + 1}." plan call ({GAP} call){{0,{n}}}' for n in range(1, _MOST_CALLS)]
        counts = _either(['"1." plan call', *several])
        rules = [
            f'start: "Thought:" {_either(f"fits{n}" for n in listed)}',
            *(rule for n in listed for rule in self._questions(n, asking)),
            f"count: {self._say('count')} {counts}",
            f"plan: {self._say('plan')} reason",
            f"unaided: {self._say('unaided')} {GAP} final",
            f"asking: {self._say('asking')} {LINE}",
        ]
        return "\n".join([*rules, self._moves])

    def _questions(self, n: int, asking: bool) -> Iterator[str]:
        tool = self._brief.tools[n]
        names = facts(tool)[:_MOST_CHECKED] if asking else []
        # Commands and file edits depend on each other's results, so those come one at a time.
        calling = "count" if facts(tool) else "plan call"
        steps = [*(f"given{n}_{k}" for k in range(len(names))), calling]
        # Made to name a tool in the middle of a question, the model takes any.
        choice = self._say("best", tool=tool.name) if len(self._brief.tools) > 1 else ""
        yield f"fits{n}: {choice} {self._ask('fits', steps[0], 'unaided', tool=tool.name)}"
        for name, step, rest in zip(names, steps, steps[1:], strict=False):
            value = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()
            finders = [
                self._ask("finds", f"plan call{m}", "asking", tool=other.name, value=value)
                for m, other in enumerate(self._brief.tools)
                if name not in facts(other)
            ]
            derived = self._ask("derived", rest, _either(finders or ["asking"]))
            yield f"{step}: {self._ask('given', rest, derived, value=value)}"

    @cached_property
    def _endings(self) -> str:
        """Allows `Action: None`, or a model that starts that line from habit must call a tool."""
        output = self._brief.output
        text = grammar.ANYTHING if output is None else '" " ' + grammar.value(output)
        rules = [
            f"reason: {LINE} {GAP}",
            f'answer: ("Action: None" {GAP})? final',
            f'final: "Final Answer:" {text}',
            f'ask: "Request:" {LINE}',
        ]
        return "\n".join(rules)

    @cached_property
    def _moves(self) -> str:
        calls = (
            f'call{n}: {literal(f"Action: {tool.name}")} {GAP} "Action Input: " '
            + grammar.arguments(tool)
            for n, tool in enumerate(self._tools)
        )
        return "\n".join([self._endings, *calls])

    def _ask(self, key: str, if_yes: str, if_no: str, **values: str) -> str:
        return f'{self._say(key, **values)} (" Yes." {if_yes} | " No." {if_no})'

    def _say(self, key: str, **values: str) -> str:
        return literal(fill(text, **values)) if (text := self._words[key]) else ""
