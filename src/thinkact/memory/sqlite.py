"""A memory in a SQLite file: FTS5 for the tokens, and sign bits to shortlist vectors."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from thinkact.memory.store import MemoryStore, Sql
from thinkact.search import vectors
from thinkact.search.vectors import Vector
from thinkact.storage.sqlite import SqliteDatabase

_MIGRATIONS = [
    [
        """CREATE TABLE thinkact_memory (
            seq INTEGER PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL, time REAL NOT NULL,
            role TEXT NOT NULL, content TEXT NOT NULL, tool TEXT, result TEXT,
            thread TEXT NOT NULL, turn TEXT NOT NULL,
            model TEXT NOT NULL DEFAULT '', sketch BLOB, vector BLOB, UNIQUE (owner, id))""",
        "CREATE INDEX thinkact_memory_time ON thinkact_memory (owner, time)",
        "CREATE INDEX thinkact_memory_role ON thinkact_memory (owner, role, time)",
        "CREATE INDEX thinkact_memory_turn ON thinkact_memory (owner, turn)",
        "CREATE INDEX thinkact_memory_model ON thinkact_memory (owner, model, sketch)",
        """CREATE VIRTUAL TABLE thinkact_memory_tokens
            USING fts5(tokens, tokenize = ascii, detail = none, columnsize = 0)""",
        """CREATE TRIGGER thinkact_memory_unindex AFTER DELETE ON thinkact_memory
            BEGIN DELETE FROM thinkact_memory_tokens WHERE rowid = old.seq; END""",
        """CREATE TABLE thinkact_memory_forgotten (
            owner TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (owner, id)) WITHOUT ROWID""",
        "CREATE TABLE thinkact_memory_erased (owner TEXT PRIMARY KEY, time REAL NOT NULL)",
    ],
    [
        "ALTER TABLE thinkact_memory ADD until REAL",
        "ALTER TABLE thinkact_memory ADD replaced_by TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE thinkact_memory ADD untrusted INTEGER NOT NULL DEFAULT 0",
    ],
]


class SqliteStore(MemoryStore):
    _WITH_TOKEN = "SELECT rowid AS seq FROM thinkact_memory_tokens(?)"
    _TOKENS = "SELECT tokens FROM thinkact_memory_tokens WHERE rowid = e.seq"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._database = SqliteDatabase(path, "memory", _MIGRATIONS)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _read(self) -> Iterator[Sql]:
        with self._database.read() as connection:
            yield _runner(connection)

    @contextmanager
    def _write(self, user: str) -> Iterator[Sql]:
        with self._database.write() as connection:
            yield _runner(connection)

    def _index(self, sql: Sql, seq: int, tokens: Sequence[str]) -> None:
        sql(
            "INSERT INTO thinkact_memory_tokens (rowid, tokens) VALUES (?, ?)",
            seq,
            " ".join(tokens),
        )

    def _wipe_deleted(self) -> None:
        with self._write("") as sql:  # FTS5 keeps a deleted row's tokens until it merges its parts
            sql("INSERT INTO thinkact_memory_tokens (thinkact_memory_tokens) VALUES ('optimize')")
        self._database.wipe_deleted()

    def _vector_columns(self, vector: Vector) -> dict[str, object]:
        return {"vector": vectors.pack(vector), "sketch": vectors.sketch(vector)}

    def _unpack(self, stored: bytes) -> Vector:
        return vectors.unpack(stored)

    def nearest(self, user: str, model: str, vector: Vector, n: int) -> dict[str, float]:
        select = "SELECT seq, sketch FROM thinkact_memory WHERE owner = ? AND model = ?"
        with self._database.read() as connection:
            sketches = (
                (s, int.from_bytes(b)) for s, b in connection.execute(select, (user, model))
            )
            seqs = ", ".join(map(str, vectors.shortlist(vector, sketches)))
            rows = connection.execute(
                f"SELECT id, vector FROM thinkact_memory WHERE seq IN ({seqs}) ORDER BY seq DESC"
            ).fetchall()
        return vectors.nearest(vector, rows, n)


def _runner(connection: sqlite3.Connection) -> Sql:
    return lambda statement, *arguments: connection.execute(statement, arguments).fetchall()
