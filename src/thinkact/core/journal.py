"""The journal interface: append-only records, and one writer to a thread."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, cast, runtime_checkable

from thinkact.core.errors import ClaimLost, StorageError, ThreadBusy

PAST_THE_END = 2**31 - 1
"""A position from which `read` gives a head and no records."""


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
    """Where threads are kept. It stores strings, and knows nothing of events.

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


@runtime_checkable
class ReadsHeads(Protocol):
    """A journal that can read one head by itself.

    Each optional ability is an interface like this one, with a way to do without it, so that a
    journal with only the eight methods keeps working.
    """

    def head(self, thread_id: str) -> Head | None:
        """A thread's head, more cheaply than `read` gives it."""
        ...


@runtime_checkable
class ReadsPages(Protocol):
    """A journal that can begin a list at a time, so that a late page is as cheap as the first."""

    def heads_until(
        self, time: float, *, status: str | None, user: str | None, limit: int | None
    ) -> list[Head]:
        """What `heads` gives, of the threads that were last updated at that time or before."""
        ...


def heads_until(
    journal: Journal, time: float, *, status: str | None, user: str | None, limit: int | None
) -> list[Head]:
    """Such a list, from any journal."""
    if time == math.inf:
        return journal.heads(status=status, user=user, limit=limit)
    if hasattr(journal, "heads_until"):
        return cast(ReadsPages, journal).heads_until(time, status=status, user=user, limit=limit)
    return [head for head in journal.heads(status=status, user=user) if head.updated <= time][
        :limit
    ]


def wipe_deleted(journal: Journal) -> None:
    """Have a journal with a `wipe_deleted` method clear its files of what was deleted."""
    if wipe := getattr(journal, "wipe_deleted", None):
        wipe()


def surely_lacks(journal: Journal, thread_id: str) -> bool:
    """Whether a journal can tell, with no wait and so on the event loop, that a thread is absent.

    One that can has a method of this name, which gives `False` whenever it is unsure.
    """
    lacks = getattr(journal, "surely_lacks", None)
    return bool(lacks and lacks(thread_id))


def head_in(journal: Journal, thread_id: str) -> Head | None:
    """A thread's head, from any journal."""
    if hasattr(journal, "head"):  # `isinstance` with a protocol is slow
        return cast(ReadsHeads, journal).head(thread_id)
    stored = journal.read(thread_id, PAST_THE_END)
    return stored and stored[0]


def busy(thread_id: str) -> ThreadBusy:
    return ThreadBusy(
        f"Thread {thread_id!r} is being run elsewhere. Wait for that run to end; "
        "if its process has died, the thread is free within 10 seconds."
    )


def lost(thread_id: str) -> ThreadBusy:
    return ClaimLost(
        f"Thread {thread_id!r} was cancelled or taken over elsewhere, so this run has stopped."
    )


def has_gaps(thread_id: str) -> StorageError:
    return StorageError(
        f"Thread {thread_id!r} is damaged: some of its records are missing. "
        "Restore it from a backup, or delete it."
    )


def out_of_step(thread_id: str) -> StorageError:
    return StorageError(
        f"The journal no longer has thread {thread_id!r} as this run left it, as after a restore "
        "or a failover that lost writes. Check what its tools have done before you carry it on."
    )
