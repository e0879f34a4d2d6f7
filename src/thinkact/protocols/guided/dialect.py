"""Following each result with a reminder, and choosing the grammar of the next step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from thinkact.core.messages import Json, Message
from thinkact.core.model import Completion
from thinkact.core.protocol import ASK_USER, Channel, Reader, Reading
from thinkact.core.wording import say
from thinkact.protocols.base import TextDialect, defuse
from thinkact.protocols.guided.files import owes_a_file
from thinkact.protocols.guided.grammars import After, Grammars, facts
from thinkact.protocols.wording import clip, fill

_LOOKED_BACK = 16  # messages
_LONGEST_CALL = 120  # characters, where a result is shown under its call

_Result = tuple[str, Json, str, bool]
"""A call's tool and arguments, its result, and whether it failed."""


@dataclass(frozen=True, slots=True)
class Told(Message):
    """A user turn of the prompt, which knows what it was made from."""

    after: After = "task"
    results: tuple[_Result, ...] = ()


@dataclass(frozen=True, slots=True)
class EachCallOnce:
    """A model that has counted too many calls makes up the number by repeating one."""

    reader: Reader

    @property
    def done(self) -> bool:
        return self.reader.done

    def feed(self, text: str) -> Sequence[tuple[Channel, str]]:
        return self.reader.feed(text)

    def finish(self, completion: Completion) -> Reading:
        reading = self.reader.finish(completion)
        if not isinstance(calls := reading.outcome, tuple):
            return reading
        made = [(call.name, call.arguments) for call in calls]
        first = tuple(call for at, call in enumerate(calls) if made[at] not in made[:at])
        return reading if first == calls else Reading(first, reading.thought)


class GuidedDialect(TextDialect):
    def reader(self, transcript: Sequence[Message]) -> Reader:
        return EachCallOnce(super().reader(transcript))

    def _turn(self, heard: Sequence[Message]) -> Message:
        turn, after = super()._turn(heard), self._after(heard)
        noted = any(message.kind == "note" for message in heard)  # it says what to do instead
        reminder = "" if noted else self.words.get(f"after_{after}", "")
        names = ", ".join(tool.name for tool in self.brief.tools)
        text = "\n\n".join(filter(None, [turn.content, fill(reminder, tools=names)]))
        results = tuple(
            (m.call.name, m.call.arguments, m.content, m.failed)
            for m in heard
            if m.call and m.kind == "said"
        )
        return Told("user", text, images=turn.images, after=after, results=results)

    def _after(self, heard: Sequence[Message]) -> After:
        said = [message for message in heard if message.kind == "said"]
        if any(message.role == "user" for message in said):
            return "task"
        if failures := [message.content for message in said if message.failed]:
            # A call that was denied or interrupted has failed too, and must not be urged on.
            error = say(self.brief.language, "error", problem="")
            return "error" if all(text.startswith(error) for text in failures) else "note"
        if any(message.call and message.call.name == ASK_USER for message in said):
            return "reply"
        return "result" if said else "note"

    def _observation(self, message: Message, text: str) -> str:
        """Unless each result is shown under its call, the model mixes them up."""
        if not message.call or self.protocol._own["observation"]:
            return super()._observation(message, text)
        name = message.call.name
        call = clip(str(message.call), _LONGEST_CALL) if self._takes_facts(name) else name
        return fill(self.words["observation"], call=defuse(call), observation=text)

    def _takes_facts(self, name: str) -> bool:
        return bool((tool := self.kit.toolbox.get(name)) and facts(tool))

    def _grammar(self, messages: Sequence[Message], last: bool) -> str:
        grammars: Grammars = self.kit.grammars
        if last:
            return grammars.last
        told = [message for message in messages[-_LOOKED_BACK:] if isinstance(message, Told)]
        turn = takewhile(lambda message: message.after != "task", reversed(told))
        results = [result for message in turn for result in reversed(message.results)]
        barred = {*self._going_round(results), *self._unheard_of(messages)}
        owing = owes_a_file(self.brief, [arguments for _, arguments, _, _ in results])
        return grammars.step(told[-1].after if told else "task", barred, owing=owing)

    def _unheard_of(self, messages: Sequence[Message]) -> Iterator[str]:
        """The unlisted tools that nothing has named. The model would only slip into them."""
        text = "\n".join([self.system, *(message.content for message in messages)])
        return (tool.name for tool in self.brief.unlisted if tool.name not in text)

    def _going_round(self, results: Sequence[_Result]) -> Iterator[str]:
        """The tools of the latest calls, for as far back as those told the model nothing new."""
        for at, result in enumerate(results):
            name, _, _, failed = result
            if self._takes_facts(name):  # a service's fault may pass
                stale = results[at:].count(result) >= (3 if failed else 2)
            else:  # a command is rightly run again after anything else has happened
                stale = result in results[at + 1 : at + 2]
            if not stale:
                return
            yield name
