"""How much one turn may spend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from thinkact.core.errors import UsageError

Reason = Literal["steps", "tokens", "seconds", "repeats", "unreadable"]


@dataclass(frozen=True, slots=True)
class Limits:
    """At a limit the model gets one more reply, with calls forbidden. `None` is no limit."""

    steps: int | None = 20
    """Replies from the model."""
    tokens: int | None = None
    """Input and output together, sub-agents included."""
    seconds: float | None = None
    """The clock starts again when a paused or crashed turn is carried on."""

    def __post_init__(self) -> None:
        for name in ("steps", "tokens", "seconds"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise UsageError(f"The {name} limit must be a number above 0, not {value!r}.")
