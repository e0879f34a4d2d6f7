"""A model trained for native calls may write its own markup, whatever format it was asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from thinkact.core.model import Completion
from thinkact.core.protocol import Answer, Channel, Reading
from thinkact.protocols.reading.leaks import CALL_OPENING, LeakReader
from thinkact.protocols.reading.marks import Marks
from thinkact.protocols.reading.reader import ReplyReader, wrapper
from thinkact.protocols.reading.scanner import Step

_OPENING = Marks(call=CALL_OPENING, **wrapper(CALL_OPENING).patterns)


class TextReader(ReplyReader):
    """A reply that opens with such markup is also read as `native` would read it."""

    _habit: int | None = None
    """Where the markup starts."""

    def feed(self, text: str) -> Sequence[tuple[Channel, str]]:
        shown = super().feed(text)
        return shown if self._habit is None else [d for d in shown if d[0] == "thought"]

    def finish(self, completion: Completion) -> Reading:
        own = super().finish(completion)
        if self._habit is None:
            return own
        leaks = LeakReader(self.brief, self.toolbox, self._transcript)
        leaks.feed(self.text()[self._habit :])
        leaked = leaks.finish(completion)
        if isinstance(leaked.outcome, tuple):
            return replace(leaked, written="")  # so the model sees the call in the right format
        return own if self.calls or isinstance(leaked.outcome, Answer) else leaked

    def _body(self) -> Step[None]:
        self._habit = None
        yield from self.space()
        if self.brief.profile.leaks_calls and (yield from self.peek(_OPENING)):
            self._habit = self.offset
        yield from super()._body()
