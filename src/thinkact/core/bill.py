"""What one request to a model has used, in every attempt, whether or not that ran to the end."""

from __future__ import annotations

import copy
import time
from contextvars import ContextVar
from dataclasses import replace

from thinkact.core import events as ev
from thinkact.core.messages import Usage, estimate_tokens, new_id
from thinkact.core.model import Completion, Piece, Profile, Reasoning, Restart
from thinkact.core.money import priced

Paying = ev.Replied | ev.Compacted | ev.Answered | ev.Failed
"""The events that can say what was paid."""

current_bill: ContextVar[Bill | None] = ContextVar("thinkact_bill", default=None)
"""That of the request being sent. A stream that is being closed cannot yield what it has used."""


class Bill:
    """Follows one reply as it streams. `input_tokens` is an estimate of the prompt's size."""

    def __init__(self, profile: Profile, input_tokens: int) -> None:
        self.id = new_id()
        """Stored with the reply, so that a report counts it once however often it is copied."""
        self.earlier: tuple[Bill, ...] = ()
        """One for each attempt before this one that the provider had begun to answer."""
        self._input_tokens = input_tokens
        self._begin(profile)

    def _begin(self, profile: Profile) -> None:
        self._profile, self.model, self.time = profile, profile.name, time.time()
        self.counted = False
        """Whether a budget has been charged for it."""
        self.said: list[str] = []
        """The reply so far. Text is added to it directly, as a reply has thousands of pieces."""
        self._partial: Usage | None = None
        self._is_behind = False
        self._final: Usage | None = None

    def start(self, profile: Profile) -> None:
        """The request goes to this model, and any attempt before is given up."""
        if self._final or self.cut_short:
            self.earlier, self.id = (*self.earlier, copy.copy(self)), new_id()
        self._begin(profile)

    def note(self, piece: Reasoning | Restart | Completion) -> Piece:
        """Count a piece, and return it. A `Completion` comes back with its cost."""
        if isinstance(piece, Reasoning):
            self.said.append(piece.text)
        elif isinstance(piece, Restart):
            self.start(piece.profile or self._profile)
        elif isinstance(piece, Completion):
            self.said += [call.arguments for call in piece.calls]
            self.model = piece.model or self.model
            self._final = priced(piece.usage or self._estimate(), self._profile.price, self.time)
            if piece.usage and piece.usage is not self._final:
                return replace(piece, usage=self._final)
        return piece

    def note_unfinished(self, so_far: Completion, is_behind: bool) -> None:
        """Count what an attempt had sent beside its text when it ended: calls, and any figures.

        Args:
            is_behind: Whether more of the reply came after those figures.
        """
        self.said += [call.arguments for call in so_far.calls]
        self._partial, self._is_behind = so_far.usage or Usage(), is_behind

    @property
    def cut_short(self) -> bool:
        """Whether the model has begun its reply, and has not ended it."""
        return bool(self.said or self._partial) and not self._final

    @property
    def usage(self) -> Usage:
        """Of the latest attempt: the provider's count, else an estimate. Empty until it begins."""
        if self.cut_short:
            return priced(self._estimate(), self._profile.price, self.time)
        return self._final or Usage()

    def _estimate(self) -> Usage:
        known = self._partial or Usage()
        read, written = known.input_tokens or self._input_tokens, known.output_tokens
        if self._is_behind or not written:
            written = max(written, estimate_tokens("".join(self.said)))
        return replace(known, input_tokens=read, output_tokens=written)


def with_waste(event: Paying, bills: list[Bill]) -> Paying:
    """The event, with what the bills' attempts have used apart from the one that it records."""
    own = event.bill if isinstance(event, ev.Replied | ev.Compacted) else ""
    lost = [each.usage for bill in bills for each in (*bill.earlier, bill) if each.id != own]
    if not lost or (wasted := sum(lost, Usage())) == Usage():
        return event
    return replace(event, wasted=wasted)


def paid_for(event: Paying) -> Usage:
    """All that an event adds to its turn's usage."""
    usage = event.usage if isinstance(event, ev.Replied | ev.Compacted) else Usage()
    return usage + event.wasted if event.wasted else usage
