"""What a database may turn out to have lost."""

from __future__ import annotations

from thinkact.core.errors import StorageError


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
