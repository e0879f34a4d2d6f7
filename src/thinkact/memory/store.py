"""A memory's entries, and the SQL for them that SQLite and PostgreSQL share.

`user` is a name, or "" for the user with none. Every statement filters by it.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any

from thinkact.core.terms import terms_of, token
from thinkact.search.vectors import Vector

Sql = Callable[..., list[Any]]
"""Runs a statement that has a `?` for each further argument, and gives its rows."""

_FIELDS = "id, time, role, content, tool, result, thread, turn, until, replaced_by, untrusted"
_LONGEST_LIST = 500

MAX_CHARACTERS = 1_000_000
FACT = "fact"
FORMER = "former fact"

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing that was said, done or noted."""

    id: str
    time: float
    """In seconds since the epoch."""
    role: str
    """One of "user", "assistant", "staff", "task", "tool", "fact" and "former fact", or whatever
    an imported file said."""
    content: str
    """For a tool, the call with its arguments."""
    tool: str | None = None
    result: str | None = None
    thread_id: str = ""
    turn: str = ""
    """The same for a user's message and all that the agent did about it."""
    _: KW_ONLY
    until: float | None = None
    """For a former fact, when it was replaced."""
    replaced_by: str = ""
    """For a former fact, the id of the current one."""
    untrusted: bool = False
    """Whether it may hold a stranger's text."""

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def text(self) -> str:
        """The content, with the tool and its result."""
        named = not self.tool or self.content.startswith(f"{self.tool}(")
        text = self.content if named else f"{self.content} [{self.tool}]".lstrip()
        return f"{text} → {self.result}" if self.result else text


@dataclass(frozen=True, slots=True)
class Stats:
    """One user's memory in figures."""

    entries: int
    roles: dict[str, int]
    tools: dict[str, int]
    first: float | None
    last: float | None
    embedded: int
    """How many entries have a vector."""


@dataclass(frozen=True, slots=True)
class Forgotten:
    """What a user has deleted, kept so that an old thread or a copy cannot bring it back."""

    ids: set[str]
    until: float
    """When the user was last erased."""


class MemoryStore(ABC):
    """Stores and finds entries. A subclass adds transactions, the token index and vectors."""

    _WITH_TOKEN: str
    """Selects the `seq` of the entries that have the token `?`."""
    _TOKENS: str
    """Selects the tokens of the entry `e`, joined by spaces."""

    def __init__(self) -> None:
        self._open = threading.local()  # this thread's transaction, while it has one

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _read(self) -> AbstractContextManager[Sql]: ...

    @abstractmethod
    def _write(self, user: str) -> AbstractContextManager[Sql]:
        """A transaction that no other writer of this user's entries overlaps."""

    @abstractmethod
    def _index(self, sql: Sql, seq: int, tokens: Sequence[str]) -> None: ...

    @abstractmethod
    def _wipe_deleted(self) -> None:
        """Remove any traces that the database keeps of deleted rows."""

    @abstractmethod
    def _vector_columns(self, vector: Vector) -> dict[str, object]: ...

    @abstractmethod
    def _unpack(self, stored: Any) -> Vector: ...

    @abstractmethod
    def nearest(self, user: str, model: str, vector: Vector, n: int) -> dict[str, float]:
        """The ids of the most similar entries, with their cosines."""

    @contextmanager
    def changing(self, user: str) -> Iterator[Sql]:
        """One transaction for all that this thread reads and writes of a user inside the block."""
        if outer := getattr(self._open, "sql", None):
            yield outer
            return
        self._open.deleted = False
        with self._write(user) as sql:
            self._open.sql = sql
            try:
                yield sql
            finally:
                self._open.sql = None
        if self._open.deleted:
            self._wipe_deleted()

    def _reading(self) -> AbstractContextManager[Sql]:
        sql: Sql | None = getattr(self._open, "sql", None)
        return nullcontext(sql) if sql else self._read()

    def add(self, user: str, entries: Iterable[Entry], *, revive: bool = False) -> list[Entry]:
        """Store entries and return those that were new. Skips forgotten ones, unless `revive`."""
        indexed = [(e, [token(user, term) for term in terms_of(e.text)]) for e in entries]
        added = []
        with self.changing(user) as sql:
            until = self._erased(sql, user)
            tombstone = "FROM thinkact_memory_forgotten WHERE owner = ? AND id = ?"
            for e, tokens in indexed:
                if revive:
                    sql(f"DELETE {tombstone}", user, e.id)
                elif e.time < until or sql(f"SELECT 1 {tombstone}", user, e.id):
                    continue
                for (seq,) in sql(
                    f"INSERT INTO thinkact_memory (owner, {_FIELDS}) VALUES ({_marks(12)}) "
                    "ON CONFLICT (owner, id) DO NOTHING RETURNING seq",
                    *(user, e.id, e.time, e.role, e.content, e.tool, e.result, e.thread_id),
                    *(e.turn, e.until, e.replaced_by, e.untrusted),
                ):
                    self._index(sql, seq, tokens)
                    added.append(e)
        return added

    def revise(self, user: str, e: Entry) -> None:
        """Store what has changed of a fact that was stated again or replaced. Its text stays."""
        with self.changing(user) as sql:
            sql(
                "UPDATE thinkact_memory SET time = ?, role = ?, thread = ?, turn = ?, until = ?, "
                "replaced_by = ?, untrusted = ? WHERE owner = ? AND id = ?",
                *(e.time, e.role, e.thread_id, e.turn, e.until, e.replaced_by, e.untrusted),
                *(user, e.id),
            )

    def forget(self, user: str, ids: Collection[str], *, unseen: bool = False) -> int:
        """Delete entries for good, and return how many there were.

        With `unseen`, ids that are not stored yet are also barred from being added later.
        """
        with self.changing(user) as sql:
            delete = "DELETE FROM thinkact_memory WHERE owner = ? AND id"
            gone = [row[0] for row in _where_in(sql, delete, ids, user, then="RETURNING id")]
            bar = "INSERT INTO thinkact_memory_forgotten VALUES (?, ?) ON CONFLICT DO NOTHING"
            for entry_id in ids if unseen else gone:
                sql(bar, user, entry_id)
            self._open.deleted |= bool(gone)
        return len(gone)

    def erase(self, user: str, time: float, *, everything: bool = True) -> int:
        """Delete a user's entries, or those before `time`, and bar events from before it."""
        with self.changing(user) as sql:
            gone = sql(
                "DELETE FROM thinkact_memory WHERE owner = ? AND (? OR time < ?) RETURNING 1",
                *(user, everything, time),
            )
            if everything:
                sql("DELETE FROM thinkact_memory_forgotten WHERE owner = ?", user)
            sql(
                "INSERT INTO thinkact_memory_erased VALUES (?, ?) "
                "ON CONFLICT (owner) DO UPDATE SET time = excluded.time",
                *(user, time),
            )
            self._open.deleted = True
        return len(gone)

    def forgotten(self, user: str) -> Forgotten:
        with self._reading() as sql:
            rows = sql("SELECT id FROM thinkact_memory_forgotten WHERE owner = ?", user)
            return Forgotten({row[0] for row in rows}, self._erased(sql, user))

    def _erased(self, sql: Sql, user: str) -> float:
        rows = sql("SELECT time FROM thinkact_memory_erased WHERE owner = ?", user)
        return float(rows[0][0] if rows else "-inf")

    def users(self) -> list[str]:
        tables = ("thinkact_memory", "thinkact_memory_forgotten", "thinkact_memory_erased")
        with self._reading() as sql:
            return [row[0] for row in sql(" UNION ".join(f"SELECT owner FROM {t}" for t in tables))]

    def latest(
        self,
        user: str,
        n: int | None = None,
        *,
        role: str | None = None,
        between: tuple[float, float] | None = None,
        but: str = "",
    ) -> list[Entry]:
        """The last `n` entries, or all, oldest first. Those whose role is `but` are left out."""
        query = f"SELECT {_FIELDS} FROM thinkact_memory WHERE owner = ? AND role <> ?"
        query += " AND role = ?" * bool(role) + " AND time >= ? AND time < ?" * bool(between)
        arguments = [user, but, *([role] if role else []), *(between or ())]
        limit = 2**62 if n is None else min(n, 2**62)
        with self._reading() as sql:
            rows = sql(f"{query} ORDER BY time DESC, seq DESC LIMIT ?", *arguments, limit)
        return [_entry(row) for row in reversed(rows)]

    def having(self, user: str, column: str, values: Collection[str]) -> list[Entry]:
        """The entries with one of these values as their "id" or "turn"."""
        select = f"SELECT {_FIELDS} FROM thinkact_memory WHERE owner = ? AND {column}"
        with self._reading() as sql:
            return [_entry(row) for row in _where_in(sql, select, values, user)]

    def count(self, user: str, most: int) -> int:
        with self._reading() as sql:
            return _count(sql, "SELECT 1 FROM thinkact_memory WHERE owner = ?", user, most)

    def stats(self, user: str) -> Stats:
        mine = "FROM thinkact_memory WHERE owner = ?"
        most = "GROUP BY 1 ORDER BY 2 DESC, 1"
        with self._reading() as sql:
            roles = dict(sql(f"SELECT role, count(*) {mine} {most}", user))
            tools = dict(sql(f"SELECT tool, count(*) {mine} AND tool <> '' {most}", user))
            first, last = sql(f"SELECT min(time), max(time) {mine}", user)[0]
            embedded = sql(f"SELECT count(*) {mine} AND model > ''", user)[0][0]
        return Stats(sum(roles.values()), roles, tools, first, last, embedded)

    def frequencies(self, tokens: Iterable[str], most: int) -> dict[str, int]:
        """How many entries have each token, counting no further than `most`."""
        with self._reading() as sql:
            return {each: _count(sql, self._WITH_TOKEN, each, most) for each in tokens}

    def matches(self, user: str, weights: Mapping[str, int], n: int) -> dict[Entry, str]:
        """The `n` entries whose matching tokens weigh the most, each with all of its tokens."""
        if not weights:
            return {}
        hits = " UNION ALL ".join(
            f"SELECT seq, {weight:d} AS weight FROM ({self._WITH_TOKEN}) t"
            for weight in weights.values()
        )
        best = (
            f"SELECT seq FROM ({hits}) h GROUP BY seq ORDER BY sum(weight) DESC, seq DESC LIMIT ?"
        )
        query = (
            f"SELECT {_FIELDS}, ({self._TOKENS}) FROM ({best}) b CROSS JOIN thinkact_memory e "
            "WHERE e.seq = b.seq AND e.owner || '' = ? "  # `||` rules out a scan of all of theirs
            "ORDER BY e.seq DESC"
        )
        with self._reading() as sql:
            return {_entry(row): row[-1] for row in sql(query, *weights, n, user)}

    def with_tokens(self, user: str, ids: Collection[str]) -> dict[Entry, str]:
        if not ids:
            return {}
        select = f"SELECT {_FIELDS}, ({self._TOKENS}) FROM thinkact_memory e WHERE owner = ? AND id"
        with self._reading() as sql:
            return {_entry(row): row[-1] for row in _where_in(sql, select, ids, user)}

    def around(self, user: str, entries: Sequence[Entry], reach: int) -> list[dict[Entry, str]]:
        """For each entry: `reach` before it, itself and `reach` after it, with their tokens."""
        if not entries:
            return []
        side = (
            f"SELECT * FROM (SELECT {{0}} AS run, seq, {_FIELDS}, ({self._TOKENS}) AS tokens "
            f"FROM thinkact_memory e WHERE owner = ? AND role NOT IN ('{FACT}', '{FORMER}') "
            "AND (time, seq) {1} (?, ?) ORDER BY time {2}, seq {2} LIMIT {3}) s"
        )
        places = "SELECT time, seq FROM thinkact_memory WHERE owner = ? AND id"
        with self._reading() as sql:
            sides, arguments = [], []
            for run, place in enumerate(_where_in(sql, places, [e.id for e in entries], user)):
                sides += [
                    side.format(run, "<", "DESC", reach),
                    side.format(run, ">=", "", reach + 1),
                ]
                arguments += [user, *place] * 2
            rows = (
                sql(f"{' UNION ALL '.join(sides)} ORDER BY run, time, seq", *arguments)
                if sides
                else []
            )
        runs = itertools.groupby(rows, key=lambda row: row[0])
        return [{_entry(row[2:]): row[-1] for row in run} for _, run in runs]

    def unembedded(self, user: str, model: str, n: int) -> list[Entry]:
        """Entries with no vector from this model."""
        select = f"SELECT {_FIELDS} FROM thinkact_memory WHERE owner = ? AND model"
        with self._reading() as sql:
            rows = sql(f"{select} < ? ORDER BY model LIMIT ?", user, model, n)
            rows += sql(f"{select} > ? ORDER BY model LIMIT ?", user, model, n - len(rows))
        return [_entry(row) for row in rows]

    def set_vectors(self, user: str, vectors: Iterable[tuple[str, str, Vector]]) -> None:
        """Store vectors, each given as the entry's id, the model's name and the vector."""
        rows = [(each, {"model": model, **self._vector_columns(v)}) for each, model, v in vectors]
        with self.changing(user) as sql:
            for each, columns in rows:
                changes = ", ".join(f"{name} = ?" for name in columns)
                update = f"UPDATE thinkact_memory SET {changes} WHERE owner = ? AND id = ?"
                sql(update, *columns.values(), user, each)

    def vectors(self, user: str, ids: Collection[str]) -> list[tuple[str, str, Vector]]:
        select = "SELECT id, model, vector FROM thinkact_memory WHERE owner = ? AND id"
        with self._reading() as sql:
            rows = _where_in(sql, select, ids, user)
        return [(each, model, self._unpack(stored)) for each, model, stored in rows if model]


@dataclass(frozen=True, slots=True)
class UserShelf:
    """One user's entries, as an `Embedder` sees them."""

    store: MemoryStore
    user: str

    def unembedded(self, model: str, n: int) -> dict[str, str]:
        return {entry.id: entry.text for entry in self.store.unembedded(self.user, model, n)}

    def set_vectors(self, model: str, vectors: Mapping[str, Vector]) -> None:
        self.store.set_vectors(self.user, [(each, model, v) for each, v in vectors.items()])


def make_id(*parts: object) -> str:
    """An id made from the content, so that storing the same thing again adds nothing."""
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=6).hexdigest()


def fact_id(text: str) -> str:
    return make_id(FACT, storable(text).strip())


def storable(text: str) -> str:
    """Replace NUL and half a surrogate pair, which databases refuse."""
    return _UNSTORABLE.sub("\ufffd", text)


def local_time(time: float) -> str:
    return datetime.fromtimestamp(time).isoformat(" ", "seconds")


def copy(source: MemoryStore, target: MemoryStore) -> int:
    """Copy every user's entries, vectors and deletions, and return how many entries were new.

    What either side has forgotten ends up absent from the target. It is safe to repeat.
    """
    added = 0
    for user in source.users():
        here, there = source.forgotten(user), target.forgotten(user)
        if here.until > there.until:
            target.erase(user, here.until, everything=False)
        target.forget(user, here.ids - there.ids, unseen=True)
        barred_until = there.until if there.until > here.until else float("-inf")
        present, new = {entry.id: entry for entry in target.latest(user)}, []
        for entry in source.latest(user):
            if (old := present.get(entry.id)) is None:
                new += [entry] if entry.id not in there.ids and entry.time >= barred_until else []
            elif entry != old and (entry.until or (entry.time > old.time and not old.until)):
                target.revise(user, entry)
        for batch in _batches(new):
            added += len(target.add(user, batch, revive=True))
            target.set_vectors(user, source.vectors(user, [entry.id for entry in batch]))
    return added


def _entry(row: Sequence[Any]) -> Entry:
    return Entry(*row[:8], until=row[8], replaced_by=row[9], untrusted=bool(row[10]))


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, _LONGEST_LIST)):
        yield batch


def _where_in(
    sql: Sql, start: str, values: Iterable[object], *arguments: object, then: str = ""
) -> list[Any]:
    """Run `start IN (values) then` in batches, since a statement takes only so many arguments."""
    return [
        row
        for batch in _batches(values)
        for row in sql(f"{start} IN ({_marks(len(batch))}) {then}", *arguments, *batch)
    ]


def _count(sql: Sql, select: str, argument: str, most: int) -> int:
    return int(sql(f"SELECT count(*) FROM ({select} LIMIT ?) c", argument, most)[0][0])


def _marks(count: int) -> str:
    return ", ".join("?" * count)
