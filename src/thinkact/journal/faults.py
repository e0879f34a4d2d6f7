"""What can go wrong with a journal on a server, and with no other."""

from __future__ import annotations

from thinkact.core.errors import StorageError


def out_of_step(thread_id: str) -> StorageError:
    return StorageError(
        f"The journal no longer has thread {thread_id!r} as this run left it, as after a restore "
        "or a failover that lost writes. Check what its tools have done before you carry it on."
    )
