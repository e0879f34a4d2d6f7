"""Small JSON documents that are kept in a journal beside its threads.

Each is stored as a thread whose status is its kind, so any journal can hold them, and no list of
threads shows them.
"""

from __future__ import annotations

import base64
import hashlib
import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from thinkact.core import codec
from thinkact.core.errors import ThreadBusy
from thinkact.core.journal import Head, Journal, head_in, surely_lacks
from thinkact.core.messages import Json, new_id

FORMAT = 2
"""Above that of the first events, so that a release from before these calls them newer."""
CLAIM_SECONDS = 5.0
CHUNK_BYTES = 3 * 2**18
PREFIX = "0" * 24 + ":"
"""How the id of each entry begins. No user of a server can choose such an id for a thread."""


@dataclass(frozen=True, slots=True)
class JournalEntry:
    key: str
    user: str | None
    at: float
    data: Json


class Entries:
    """The documents of one kind, by key. Its methods block, as a journal's do."""

    def __init__(self, journal: Journal, kind: str) -> None:
        self.journal = journal
        self._kind = kind

    def get(self, key: str) -> JournalEntry | None:
        head = head_in(self.journal, self._id(key))
        return _read(head)[0] if head else None

    def surely_lacks(self, key: str) -> bool:
        """Whether there is known to be no such entry. This alone never blocks."""
        return surely_lacks(self.journal, self._id(key))

    def list(self, *, user: str | None = None, limit: int | None = None) -> list[JournalEntry]:
        """The entries with the earliest `at` first."""
        heads = self.journal.heads(status=self._kind, user=user, limit=limit)
        return [_read(head)[0] for head in heads]

    def update(
        self,
        key: str,
        change: Callable[[Json | None], Json | None],
        *,
        user: str | None = None,
        at: float | Callable[[Json], float] | None = None,
        body: bytes = b"",
    ) -> Json | None:
        """Replace an entry's data with `change(data)`, atomically among all processes.

        `None` is "no entry", both ways. Returns the new data.

        Args:
            user: Whose it is. That is fixed when the entry is made.
            at: Its place in `list`, or a function of the new data that gives it. By default it is
                when the entry was made.
            body: Bytes to keep with a new entry. They never change, and only `body` reads them.
        """
        entry_id = self._id(key)
        with self._claimed(entry_id, CLAIM_SECONDS + len(body) / 2**21) as token:
            head = head_in(self.journal, entry_id)
            old, writes = _read(head) if head else (None, 0)
            data = change(old.data if old else None)
            if data is None:
                if old:
                    self.journal.delete(entry_id, token)
                return None
            place = (
                at(data) if callable(at) else (old.at if old else time.time()) if at is None else at
            )
            mark = {"v": FORMAT, "type": self._kind, "id": token}
            chunks = range(0, 0 if old else len(body), CHUNK_BYTES)
            parts = [base64.b64encode(body[i : i + CHUNK_BYTES]).decode() for i in chunks]
            records = [codec.dumps(mark | {"body": part}) for part in parts] or [codec.dumps(mark)]
            saved = {"v": FORMAT, "key": key, "writes": writes + len(records), "data": data}
            # The time is negative, so that entries sort after all threads, and earliest first.
            head = Head(entry_id, old.user if old else user, self._kind, -place, codec.dumps(saved))
            self.journal.append(entry_id, token, writes, records, head)
            return data

    def body(self, key: str) -> bytes | None:
        if (stored := self.journal.read(self._id(key))) is None:
            return None
        return b"".join(base64.b64decode(json.loads(each).get("body", "")) for each in stored[1])

    def remove(self, key: str) -> None:
        """Remove an entry if there is one, even a damaged one."""
        if head_in(self.journal, entry_id := self._id(key)):
            with self._claimed(entry_id, CLAIM_SECONDS) as token:
                self.journal.delete(entry_id, token)

    def _id(self, key: str) -> str:
        digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
        return f"{PREFIX}{self._kind} {digest}"

    @contextmanager
    def _claimed(self, entry_id: str, seconds: float) -> Iterator[str]:
        """Claim an entry. Another process has it only for a moment, or has died with it."""
        token, began = new_id(), time.monotonic()
        while True:
            try:
                self.journal.claim(entry_id, token, seconds)
                break
            except ThreadBusy:
                waited = time.monotonic() - began
                if waited > 3 * seconds:
                    raise
                time.sleep(random.uniform(0.001, min(0.005 + waited, 0.05)))
        try:
            yield token
        finally:
            self.journal.release(entry_id, token)


def _read(head: Head) -> tuple[JournalEntry, int]:
    """The entry, and how many records it has."""
    saved = json.loads(head.summary)
    codec.check_format(saved.get("v"), f"An entry of kind {head.status!r}", FORMAT)
    return JournalEntry(saved["key"], head.user, -head.updated, saved["data"]), saved["writes"]
