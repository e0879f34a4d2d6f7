"""Reading with a user's own function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from thinkact.core.messages import Call
from thinkact.core.model import Completion
from thinkact.core.protocol import ASK_USER, Answer, Brief, Correction, Question
from thinkact.protocols.reading.reader import END, ReplyReader
from thinkact.protocols.reading.scanner import Step
from thinkact.protocols.reading.toolbox import Toolbox, from_object
from thinkact.protocols.wording import Unreadable, clip

Parser = Callable[[str], Call | Sequence[Call] | Answer | Question | Correction]


class ParserReader(ReplyReader):
    """Shows only reasoning as it streams, since the rest may be markup of any shape."""

    OBSERVATION = END

    def __init__(self, brief: Brief, toolbox: Toolbox, parser: Parser) -> None:
        super().__init__(brief, toolbox, ())
        self._parser = parser

    def unwraps(self) -> bool:
        return False

    def read(self) -> Step[None]:
        yield from ()

    def outcome(self, text: str, completion: Completion) -> tuple[Call, ...] | Answer:
        if self.cut:  # only the format's author could tell a whole call from half of one
            raise Unreadable("cut")
        reply = super().outcome(text, completion)
        assert isinstance(reply, Answer)
        try:
            parsed = self._parser(reply.text)
        except Exception as error:
            raise Unreadable(
                "parser", error=clip(f"{type(error).__name__}: {error}", 300)
            ) from None
        match parsed:
            case Answer(str(answer)) if answer.strip():
                return Answer(answer.strip())
            case Correction(problem):
                raise Unreadable("custom", problem=problem)
            case Question(question):
                parsed = [Call(ASK_USER, {"question": question})]
            case Call():
                parsed = [parsed]
            case [_, *_] if all(isinstance(call, Call) for call in parsed):
                pass
            case _:
                raise Unreadable("thought_only")
        for call in parsed:
            self.call(self.toolbox.find(call.name), partial(from_object, call.arguments))
        return tuple(self.calls)
