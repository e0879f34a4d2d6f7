"""The prompt of `small`, and which grammar each reply gets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import takewhile

from thinkact.core.messages import Call, Language, Message
from thinkact.core.model import Request, ToolSpec
from thinkact.core.protocol import ASK_USER, Brief, Dialect
from thinkact.core.wording import clip, fill, wording, words_in
from thinkact.protocols.base import PromptParts, TextDialect, escape_chat_tokens
from thinkact.protocols.days import meanings
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.react import ReactProtocol
from thinkact.protocols.small.grammar import UNKNOWN, After, Grammars
from thinkact.protocols.small.reader import SmallReader, is_same
from thinkact.protocols.small.tools import finders

_REPEATED: dict[After, After] = {"retry": "error", "refusal": "refusals"}
"""What the second of a kind in one turn counts as."""

_FAULTY_ANSWERS: dict[str, After] = {
    "claims": "urged",
    "only_shows": "urged",
    "unseen_output": "urged",
    "failed_claim": "reword",
    "wrong_sum": "reword",
    "language": "reword",
}
"""What follows each note from the check of answers, by the key of its words."""
_WORD = re.compile(r"(?!\d{4}-\d\d)[\w.-]{2,30}")  # but no date, which is rightly worked out
_TRY_AGAIN = re.compile(r"(?i)(?<!not )(?<!n't )(?<!never )(?:try again|retry)|(?<![要勿])[重再]试")
_QUESTION = re.compile(r"(?i)[?？吗]\W*$|多少|^(?:what|how)\b")
_BROKEN_OFF = re.compile(rf"Action: (\S+)\s+Action Input: .*{re.escape(UNKNOWN)}")
_MOST_FAILURES = 3  # of one tool in a row
_LONGEST_CALL = 120  # characters, where a result is shown under its call
_LONGEST_TASK = 300  # characters, where the task is repeated after a result


@dataclass(frozen=True, slots=True)
class _UserTurn(Message):
    """A user turn of the prompt, with what decides the grammar of the reply to it."""

    after: After = "task"
    task: str = ""
    results: tuple[Message, ...] = ()
    meant: str = ""
    """The tool that a correction names, after the model gave it a wrong name."""


class SmallDialect(TextDialect):
    def request(self, messages: Sequence[Message], *, last: bool) -> Request:
        return super().request(list(self._reminding(messages)), last=last)

    def _reminding(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Repeat the task after each result, or the model forgets the rest of it."""
        task = known = put_off = ""
        for message in messages:
            if not isinstance(message, _UserTurn):
                put_off = put_off or "".join(_BROKEN_OFF.findall(message.content)[:1])
            else:
                task, put_off = message.task or task, _still_put_off(put_off, message)
                reminder = fill(self.words.get(f"after_{message.after}", ""), task=task)
                if put_off and message.after == "result":
                    reminder = f"{fill(self.words['put_off'], tool=put_off)} {reminder}"
                if task and (text := f"{self._hint(message, known)} {reminder}".strip()):
                    message = replace(message, content=f"{message.content}\n\n{text}")
                known += message.content.casefold()
            yield message

    def _hint(self, turn: _UserTurn, known: str) -> str:
        """Point out a guess that failed, or the tool that may give a value that was refused."""
        if turn.after == "error" and (guesses := _guesses(turn.results, known)):
            return fill(self.words["guessed"], value=guesses[0])
        tools = {tool.name: tool for tool in self.brief.tools}
        for result in turn.results:
            if result.outcome == "skipped" and (call := result.call) and call.name in tools:
                refused = (k for k, value in call.arguments.items() if str(value) in result.content)
                for name in refused:
                    if found := finders(tools[call.name], name, self.brief.tools):
                        return fill(self.words["finder"], tool=found[0].name)
        return ""

    def _user_turn(self, incoming: Sequence[Message]) -> Message:
        turn = super()._user_turn(list(self._with_days(incoming)))
        said = [message for message in incoming if message.kind == "said"]
        task = " ".join(message.content for message in said if message.role == "user")
        results = tuple(m for m in said if m.call and m.call.name != ASK_USER)
        after = _after(incoming, self.brief.language)
        return _UserTurn(
            "user",
            turn.content,
            images=turn.images,
            after=after,
            task=clip(task, _LONGEST_TASK),
            results=results,
            meant=self._meant(turn.content) if after == "slip" else "",
        )

    def _meant(self, correction: str) -> str:
        words = wording(self.brief.language)["problems"]["misnamed"].partition("{name}")[2]
        return next(
            (t.name for t in self.brief.tools if fill(words, tool=t.name) in correction), ""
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
        if not isinstance(grammars, Grammars):
            return None
        turns = [message for message in reversed(messages) if isinstance(message, _UserTurn)]
        steps = list(takewhile(lambda turn: turn.after != "task", turns))
        results = [result for step in steps for result in reversed(step.results)]
        after = steps[0].after if steps else "task"
        if any(step.after == after for step in steps[1:]):
            after = _REPEATED.get(after, after)
        # It wants a tool that does not exist, and has gone back to one that told it nothing new.
        last = last or (_repeats(results) and any(step.after == "slip" for step in steps))
        task = next((turn.task for turn in turns if turn.task), "")
        if after == "reword" or (after == "sum" and _QUESTION.search(task)):
            return grammars.answer  # offered the tools, it would try one
        if last:
            return grammars.last
        barred = {*_spent(results), *self._unmentioned(messages)}
        # Once it has misnamed a tool twice, it would only repeat its detour through the others.
        if steps and (meant := steps[0].meant) and any(meant == x.meant for x in steps[1:]):
            barred |= {tool.name for tool in self.brief.tools} - {meant}
        return grammars.step(after, barred)

    def _unmentioned(self, messages: Sequence[Message]) -> Iterator[str]:
        """The unlisted tools that the prompt has not named, which only a slip would call."""
        text = "\n".join([self.system, *(message.content for message in messages)])
        return (tool.name for tool in self.brief.unlisted if tool.name not in text)


def _after(incoming: Sequence[Message], language: Language) -> After:
    said = [message for message in incoming if message.kind == "said"]
    if any(m.role == "user" or (m.call and m.call.name == ASK_USER and not m.failed) for m in said):
        return "task"
    if corrections := [message.content for message in incoming if message.kind == "correction"]:
        if UnreadableReply("unasked").say(language) in corrections:
            return "reword"
        return "sum" if UnreadableReply("computes").say(language) in corrections else "slip"
    for key, after in _FAULTY_ANSWERS.items():
        # The note on a wrong language is in the one that is wanted, which may not be the thread's.
        openings = tuple(words[key].partition("{")[0] for words in words_in("values").values())
        if any(m.kind == "note" and m.content.startswith(openings) for m in incoming):
            return after
    outcomes = {message.outcome for message in said if message.failed}
    if not said or outcomes - {"error", "skipped"} or any(m.kind == "note" for m in incoming):
        return "note"  # a denial, an interruption and a note each bring their own advice
    if "skipped" in outcomes:
        return "refusal"
    if any(message.failed and _TRY_AGAIN.search(message.content) for message in said):
        return "retry"
    return "error" if outcomes else "result"


def _still_put_off(tool: str, turn: _UserTurn) -> str:
    """The tool whose call lacked a value in this turn, until it has been made. Else ""."""
    for result in turn.results:
        if result.call and result.outcome == "skipped":
            tool = tool or result.call.name
        elif result.call and result.call.name == tool:
            tool = ""
    return "" if turn.after == "task" else tool


def _guesses(results: Sequence[Message], known: str) -> list[str]:
    """The one-word values of failed calls that neither the user nor a result had given."""
    values = (value for m in results if m.failed and m.call for value in m.call.arguments.values())
    words = (value for value in values if isinstance(value, str) and _WORD.fullmatch(value))
    return [word for word in words if word.casefold() not in known]


def _spent(results: Sequence[Message]) -> Iterator[str]:
    """The tools that sit out the next step, as they were refused or told nothing new."""
    if not results or not (call := results[0].call):
        return
    same = list(takewhile(lambda m: m.call and m.call.name == call.name, results))
    failures = len(list(takewhile(lambda m: m.failed, same)))
    if failures >= _MOST_FAILURES or _repeats(results) or same[0].outcome == "skipped":
        yield call.name


def _repeats(results: Sequence[Message]) -> bool:
    """Whether the last two calls, and their results, were the same. The latest comes first."""
    match results:
        case [Message(call=Call() as call) as last, before, *_]:
            return is_same(call, before.call) and last.content == before.content
    return False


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
        return Grammars(brief, self._words(brief)) if self._constrains(brief) else None

    def _dialect(self, brief: Brief, parts: PromptParts) -> Dialect:
        return SmallDialect(self, brief, parts)
