"""What the model sees of a long thread."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from thinkact.core.errors import UsageError
from thinkact.core.messages import Message


@dataclass(frozen=True, slots=True)
class Compact:
    """Leave a thread as it is until it nears the model's window, then summarise its older part.

    Args:
        at: The share of the window at which to summarise.
        keep: The share of the window that the latest messages may keep, word for word.
    """

    at: float = 0.8
    keep: float = 0.3

    def __post_init__(self) -> None:
        if not 0 <= self.keep < self.at <= 1:
            raise UsageError("Compact takes shares of the window, with 0 <= keep < at <= 1.")


@dataclass(frozen=True, slots=True)
class Window:
    """Show the last `size` messages, and the current task."""

    size: int

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or self.size < 1:
            raise UsageError(f"Window takes a number of messages, 1 or more, not {self.size!r}.")

    def __call__(self, messages: Sequence[Message]) -> Sequence[Message]:
        start = max(len(messages) - self.size, 0)
        if all(message.role == "tool" for message in messages[start:]):
            # The latest step is shown whole, even if it is larger than the window.
            while start and messages[start].role == "tool":
                start -= 1
        return messages[start:]


Selector = Callable[[Sequence[Message]], Sequence[Message] | Awaitable[Sequence[Message]]]
History = Compact | Selector


def mended(chosen: Sequence[Message], task: Message | None) -> list[Message]:
    """Make any choice of messages one that providers accept, with the task in it.

    Reasoning data goes too, as it is bound to the messages that came before it.
    """
    results = {message.call.id for message in chosen if message.call}
    calls: set[str] = set()
    has_task = task is None or any(m.role == "user" and m.content == task.content for m in chosen)
    kept = [task] if task and not has_task else []
    for message in chosen:
        if message.role == "assistant":
            ids = {call.id for call in message.calls}
            if kept and ids <= results:
                calls |= ids
                kept.append(replace(message, raw=None) if message.raw else message)
        elif message.kind != "system" and (message.call is None or message.call.id in calls):
            kept.append(message)
    return kept
