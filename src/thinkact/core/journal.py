"""The journal interface: append-only records, and one writer to a thread."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from thinkact.core.errors import ClaimLost, ThreadBusy


@dataclass(frozen=True, slots=True)
class Head:
    """What is kept beside a thread's records so that threads can be listed without them."""

    id: str
    user: str | None
    status: str
    updated: float
    summary: str


@runtime_checkable
class Journal(Protocol):
    """Stores strings, and knows nothing of events.

    The methods block, and are called from several threads at once. A failure is a
    `StorageError`. `thinkact.testing.JournalConformance` checks an implementation.
    """

    def claim(self, thread_id: str, token: str, seconds: float, *, force: bool = False) -> None:
        """Make `token` the thread's writer, whether or not the thread exists yet.

        Raises `ThreadBusy` if another token's claim has not expired, unless forced.
        """
        ...

    def renew(self, claims: Mapping[str, str], seconds: float) -> Collection[str]:
        """Extend claims, given as tokens by thread id. Return the ids of those that are lost."""
        ...

    def release(self, thread_id: str, token: str) -> None:
        """End a claim, if it is still this token's."""
        ...

    def append(
        self, thread_id: str, token: str, start: int, records: Sequence[str], head: Head | None
    ) -> None:
        """Durably add all the records or none. `start` is how many the thread has.

        In the same transaction, raise `ThreadBusy` if the claim is no longer this token's.
        `head` comes with the first records, and whenever it changes.
        """
        ...

    def read(self, thread_id: str, start: int = 0) -> tuple[Head, list[str]] | None:
        """A thread's head and its records from `start` on, as of one moment."""
        ...

    def heads(
        self, *, status: str | None = None, user: str | None = None, limit: int | None = None
    ) -> list[Head]:
        """The threads that match, most recently updated first."""
        ...

    def delete(self, thread_id: str, token: str) -> None:
        """Remove a thread, under a claim as in `append`."""
        ...

    def close(self) -> None:
        """Close connections. A later call opens them again."""
        ...


def busy(thread_id: str) -> ThreadBusy:
    return ThreadBusy(
        f"Thread {thread_id!r} is being run elsewhere. Wait for that run to end; "
        "if its process has died, the thread is free within 10 seconds."
    )


def lost(thread_id: str) -> ThreadBusy:
    return ClaimLost(
        f"Thread {thread_id!r} was cancelled or taken over elsewhere, so this run has stopped."
    )
