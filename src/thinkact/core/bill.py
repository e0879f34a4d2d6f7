"""What one request to a model has used, whether or not its reply ran to the end."""

from __future__ import annotations

import time
from dataclasses import replace

from thinkact.core.messages import Usage, estimate_tokens, new_id
from thinkact.core.model import Completion, Piece, Profile, Reasoning, Restart
from thinkact.core.money import priced


class Bill:
    """Follows one reply as it streams. `input_tokens` is an estimate of the prompt's size."""

    def __init__(self, profile: Profile, input_tokens: int) -> None:
        self.id = new_id()
        """Stored with the reply, so that a report counts it once however often it is copied."""
        self._input_tokens = input_tokens
        self.start(profile)

    def start(self, profile: Profile) -> None:
        """The request goes to this model, and any attempt before has failed."""
        self.model = profile.name
        self.time = time.time()
        self.counted = False
        """Whether a budget has been charged for it."""
        self._price = profile.price
        self.said: list[str] = []
        """The reply so far. Text is added to it directly, as a reply has thousands of pieces."""
        self._final: Usage | None = None

    def note(self, piece: Reasoning | Restart | Completion) -> Piece:
        """Count a piece, and return it. A `Completion` comes back with its cost."""
        if isinstance(piece, Reasoning):
            self.said.append(piece.text)
        elif isinstance(piece, Restart):
            self.said.clear()
            if piece.profile:
                self.start(piece.profile)
        elif isinstance(piece, Completion):
            self.said += [call.arguments for call in piece.calls]
            self.model = piece.model or self.model
            self._final = priced(piece.usage or self._estimate(), self._price, self.time)
            if piece.usage and piece.usage is not self._final:
                return replace(piece, usage=self._final)
        return piece

    @property
    def cut_short(self) -> bool:
        """Whether the model has begun its reply, and has not ended it."""
        return bool(self.said) and not self._final

    @property
    def usage(self) -> Usage:
        """The provider's count, else an estimate. It is empty until the model has said anything."""
        if self.cut_short:
            return priced(self._estimate(), self._price, self.time)
        return self._final or Usage()

    def _estimate(self) -> Usage:
        return Usage(self._input_tokens, estimate_tokens("".join(self.said)))
