"""What a run comes to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, Literal

from typing_extensions import TypeVar

from thinkact.core.errors import ThinkactError
from thinkact.core.limits import Reason
from thinkact.core.messages import Usage
from thinkact.core.pauses import Pending
from thinkact.core.thread import Thread

Output = TypeVar("Output", default=str)


@dataclass(frozen=True, slots=True)
class Result(Generic[Output]):
    """`steps` and `usage` cover the whole turn, across its pauses."""

    status: Literal["answered", "waiting", "limit"]
    reason: Reason | None
    answer: str
    """Empty while the run waits."""
    pending: list[Pending]
    thread: Thread
    steps: int
    usage: Usage
    _output: tuple[Output, ...] = field(default=(), repr=False)

    @property
    def output(self) -> Output:
        """The validated answer. Raises `ThinkactError` if there is none."""
        if self._output:
            return self._output[0]
        why = {
            "waiting": "the run is waiting; see `pending`",
            "limit": f"the run ended at a limit ({self.reason}) with no valid answer",
            "answered": "the answer does not fit this agent's output type",
        }
        error = ThinkactError(f"There is no output: {why[self.status]}.")
        error.thread = self.thread
        raise error
