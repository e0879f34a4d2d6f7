"""The journal in a SQLite file."""

from __future__ import annotations

import math
import os
import sqlite3
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager

from thinkact.core.journal import Head, busy, has_gaps, lost
from thinkact.storage.sqlite import SqliteDatabase

_MIGRATIONS = [
    [
        """CREATE TABLE journal_threads (
            number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, user TEXT,
            status TEXT NOT NULL, updated REAL NOT NULL, summary TEXT NOT NULL)""",
        "CREATE INDEX journal_by_time ON journal_threads (updated)",
        "CREATE INDEX journal_by_status ON journal_threads (status, updated)",
        "CREATE INDEX journal_by_user ON journal_threads (user, updated)",
        """CREATE TABLE journal_events (
            thread INTEGER NOT NULL, position INTEGER NOT NULL, record TEXT NOT NULL,
            PRIMARY KEY (thread, position))""",
        """CREATE TABLE journal_claims (
            thread_id TEXT PRIMARY KEY, token TEXT NOT NULL, expires REAL NOT NULL)
            WITHOUT ROWID""",
    ]
]
_NUMBER = "(SELECT number FROM journal_threads WHERE id = ?)"
_HEADS = "SELECT id, user, status, updated, summary FROM journal_threads"


class SqliteJournal:
    """Any number of processes on one machine can share the file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._database = SqliteDatabase(path, "journal", _MIGRATIONS)

    def claim(self, thread_id: str, token: str, seconds: float, *, force: bool = False) -> None:
        with self._database.write() as db:
            now = time.time()
            # A claim that expires over an hour from now is stale: the clock has been set back.
            taken = db.execute(
                """INSERT INTO journal_claims VALUES (:id, :token, :expires)
                ON CONFLICT (thread_id) DO UPDATE SET token = :token, expires = :expires
                WHERE :force OR expires NOT BETWEEN :now AND :now + 3600""",
                {
                    "id": thread_id,
                    "token": token,
                    "expires": now + seconds,
                    "now": now,
                    "force": force,
                },
            )
            if not taken.rowcount:
                raise busy(thread_id)

    def renew(self, claims: Mapping[str, str], seconds: float) -> Collection[str]:
        query = "UPDATE journal_claims SET expires = ? WHERE thread_id = ? AND token = ?"
        with self._database.write() as db:
            expires = time.time() + seconds
            return [
                thread_id
                for thread_id, token in claims.items()
                if not db.execute(query, (expires, thread_id, token)).rowcount
            ]

    def release(self, thread_id: str, token: str) -> None:
        with self._database.write() as db:
            db.execute(
                "DELETE FROM journal_claims WHERE thread_id = ? AND token = ?", (thread_id, token)
            )

    def append(
        self, thread_id: str, token: str, start: int, records: Sequence[str], head: Head | None
    ) -> None:
        with self._database.write() as db:
            _check_claim(db, thread_id, token)
            if head:
                db.execute(
                    """INSERT INTO journal_threads VALUES (NULL, ?, ?, ?, ?, ?)
                    ON CONFLICT (id) DO UPDATE SET status = excluded.status,
                    updated = excluded.updated, summary = excluded.summary""",
                    (thread_id, head.user, head.status, head.updated, head.summary),
                )
            db.executemany(
                f"INSERT INTO journal_events VALUES ({_NUMBER}, ?, ?)",
                [(thread_id, position, record) for position, record in enumerate(records, start)],
            )

    def read(self, thread_id: str, start: int = 0) -> tuple[Head, list[str]] | None:
        with self._database.read() as db:
            head = db.execute(f"{_HEADS} WHERE id = ?", (thread_id,)).fetchone()
            rows = db.execute(
                f"""SELECT position, record FROM journal_events
                WHERE thread = {_NUMBER} AND position >= ? ORDER BY position""",
                (thread_id, start),
            ).fetchall()
        if rows and rows[-1][0] != start + len(rows) - 1:
            raise has_gaps(thread_id)
        return (Head(*head), [record for _, record in rows]) if head else None

    def head(self, thread_id: str) -> Head | None:
        with self._database.read() as db:
            row = db.execute(f"{_HEADS} WHERE id = ?", (thread_id,)).fetchone()
        return Head(*row) if row else None

    def surely_lacks(self, thread_id: str) -> bool:
        return self._database.finds_nothing("SELECT 1 FROM journal_threads WHERE id = ?", thread_id)

    def heads(
        self, *, status: str | None = None, user: str | None = None, limit: int | None = None
    ) -> list[Head]:
        return self.heads_until(math.inf, status=status, user=user, limit=limit)

    def heads_until(
        self, time: float, *, status: str | None, user: str | None, limit: int | None
    ) -> list[Head]:
        wanted = {k: v for k, v in {"status": status, "user": user}.items() if v is not None}
        where = " AND ".join(f"{column} = :{column}" for column in wanted) or "TRUE"
        with self._database.read() as db:
            rows = db.execute(
                f"{_HEADS} WHERE {where} AND updated <= :time ORDER BY updated DESC LIMIT :limit",
                {**wanted, "time": time, "limit": -1 if limit is None else limit},
            )
            return [Head(*row) for row in rows]

    def delete(self, thread_id: str, token: str) -> None:
        with self._database.write() as db:
            _check_claim(db, thread_id, token)
            db.execute(f"DELETE FROM journal_events WHERE thread = {_NUMBER}", (thread_id,))
            db.execute("DELETE FROM journal_threads WHERE id = ?", (thread_id,))

    def together(self) -> AbstractContextManager[None]:
        """Commit the writes inside the block at its end, or none of them if it raises."""
        return self._database.together()

    def wipe_deleted(self) -> None:
        self._database.wipe_deleted()

    def close(self) -> None:
        self._database.close()


def _check_claim(db: sqlite3.Connection, thread_id: str, token: str) -> None:
    query = "SELECT 1 FROM journal_claims WHERE thread_id = ? AND token = ?"
    if not db.execute(query, (thread_id, token)).fetchone():
        raise lost(thread_id)
