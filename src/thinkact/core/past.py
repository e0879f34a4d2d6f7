"""The old part of a long thread, which stays in the journal until someone asks for it."""

from __future__ import annotations

import base64
import hashlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

if TYPE_CHECKING:
    from thinkact.core.state import State

T = TypeVar("T")


def mark_of(name: str) -> str:
    """Five characters that stand for an id. Two ids seldom share them."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).digest()
    return base64.b64encode(digest[:6]).decode()[:5]


@dataclass(eq=False)
class Past:
    """The events before a snapshot."""

    began: float
    """The time of the first."""
    untrusted: bool
    """Whether a stranger's text is among them."""
    marks: str
    """The `mark_of` each request's id and each pause's id among them."""
    resume: Callable[[Past], State]
    """Makes the state that they lead to, from the snapshot."""
    fetch: Callable[[], Callable[[], State]]
    """Reads their records from the journal, and returns the slower work of folding those."""
    folded: State | None = None
    _fold: Callable[[], State] | None = None
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def may_hold(self, name: str | None) -> bool:
        """Whether a request or a pause may have this id. A false alarm only costs a `load`."""
        return isinstance(name, str) and mark_of(name) in self.marks

    def keep(self) -> None:
        """Read the records now, as the journal is about to be closed or to lose them."""
        with self._lock:
            if not (self.folded or self._fold):
                self._fold = self.fetch()

    def load(self) -> State:
        """The state that they lead to, with all its events and messages. This blocks."""
        with self._lock:
            if self.folded is None:
                self.folded, self._fold = (self._fold or self.fetch())(), None
            return self.folded


class PartlyRead(Sequence[T], Generic[T]):
    """A list of events or messages whose first `start` items are in a `Past`.

    Reading one of those loads them all. Only the later ones can be changed.
    """

    def __init__(self, past: Past, part: Literal["events", "messages"], start: int) -> None:
        self.past = past
        self.start = start
        self.tail: list[T] = []
        self._part = part

    def _older(self) -> list[T]:
        older: list[T] = getattr(self.past.load(), self._part)
        return older

    def __len__(self) -> int:
        return self.start + len(self.tail)

    def __getitem__(self, index: Any) -> Any:
        at = range(len(self))[index]
        if isinstance(at, int):
            return self.tail[at - self.start] if at >= self.start else self._older()[at]
        if at.step == 1 and at.start >= self.start:
            return self.tail[at.start - self.start : max(at.stop - self.start, 0)]
        return [*self][index] if at else []

    def __iter__(self) -> Iterator[T]:
        return itertools.chain(self._older(), self.tail)

    def __reversed__(self) -> Iterator[T]:
        yield from reversed(self.tail)
        yield from reversed(self._older())

    def __setitem__(self, index: int, item: T) -> None:
        self.tail[index if index < 0 else index - self.start] = item

    def __iadd__(self, items: Iterable[T]) -> Self:
        self.tail += items
        return self

    def append(self, item: T) -> None:
        self.tail.append(item)

    def extend(self, items: Iterable[T]) -> None:
        self.tail += items

    def pop(self) -> T:
        return self.tail.pop()


def at_hand(log: Sequence[T], end: int | None = None) -> list[T]:
    """The part of `log[:end]` that is in memory.

    It has at least the last two turns, and every call that is still open.
    """
    start = log.start if isinstance(log, PartlyRead) and log.past.folded is None else 0
    return list(log[start:end])
