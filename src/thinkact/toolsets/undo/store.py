"""What undo records about a workspace, and the SQLite file that holds it with the copies."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, NamedTuple

from thinkact.core.errors import StorageError, check_version
from thinkact.toolsets.support import short_hash, undo_folder

FORMAT = 1
KEPT_RECORDS = 100
KEPT_DAYS = 30
KEPT_BYTES = 3_000_000_000

_DAY = 86_400
_PART = 1 << 20
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
-- Each version of a file once, under its SHA-256.
CREATE TABLE content (hash TEXT, part INT, data BLOB, PRIMARY KEY (hash, part));
-- The workspace as last seen. A file whose stamp is the same is not read again.
CREATE TABLE seen (path BLOB PRIMARY KEY, entry TEXT, stamp TEXT) WITHOUT ROWID;
-- Calls that have started to change files and have not ended. No paths: it may change any.
CREATE TABLE calls (id TEXT PRIMARY KEY, thread TEXT, began REAL, turn INT, paths TEXT);
-- A turn, or with a source, the undo or redo that reversed that record.
CREATE TABLE records (
    id INTEGER PRIMARY KEY AUTOINCREMENT, thread TEXT, began REAL, turn INT,
    is_undo INT DEFAULT 0, source INT, finished INT DEFAULT 1, time REAL
);
-- A change is removed once it has been reversed.
CREATE TABLE changes (
    record INT, path BLOB, before TEXT, after TEXT, shared INT, PRIMARY KEY (record, path)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


Kind = Literal["file", "link", "folder", "uncopied file", "uncopied folder"]

UNLISTED = ""
"""In place of a path: the part of a workspace that had too many files to list."""

_CACHE = re.compile(r"(^|/)(__pycache__|\.(mypy|pytest|ruff)_cache)(/|$)")


@dataclass(frozen=True, slots=True)
class PathState:
    """What is at a path."""

    kind: Kind
    mode: int = 0
    data: str = ""
    """A file's SHA-256, a link's target, or a stamp that changes when an uncopied thing does."""
    uid: int = field(default=-1, compare=False)
    gid: int = field(default=-1, compare=False)


class Change(NamedTuple):
    """What was at a path before and after. `None` means that nothing was."""

    path: str
    before: PathState | None
    after: PathState | None
    shared: bool = False
    """Whether some of the change may be the work of the user or of another thread."""


class TurnKey(NamedTuple):
    thread: str
    began: float
    """When the thread began, since a deleted thread's name can be used again."""
    number: int


class OpenCall(NamedTuple):
    """A tool call that has begun to change files and has not ended."""

    id: str
    turn: TurnKey
    paths: list[str] | None
    """None for a command, which may change any."""


class UndoRecord(NamedTuple):
    """The changes of one turn, or of the undo or redo that reversed the record `source`."""

    id: int
    turn: TurnKey
    is_undo: bool
    source: int | None
    finished: bool
    time: float


def kind_of(entry: PathState | None) -> Kind | None:
    return entry.kind if entry else None


def is_folder(entry: PathState | None) -> bool:
    return kind_of(entry) in ("folder", "uncopied folder")


def is_cache(path: str) -> bool:
    """Whether this is a tool's cache. Those are undone too, but never shown or objected to."""
    return _CACHE.search(path) is not None


def parents(path: str) -> Iterator[str]:
    """The folders above a path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def store_folder(root: Path) -> Path:
    return undo_folder() / short_hash(str(root))[:24]


@contextmanager
def open_store(root: Path) -> Iterator[UndoStore]:
    """Open the store and lock it. What the block wrote is committed unless it raises."""
    from filelock import FileLock

    folder = store_folder(root)
    try:
        for private in (folder.parent.parent, folder.parent, folder):
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / "lock", mode=0o600):
            mark = folder / "root"  # which workspace this is, and the day of its last use
            if not mark.exists() or mark.stat().st_mtime < time.time() - _DAY / 2:
                mark.write_bytes(os.fsencode(root))
                _remove_abandoned(folder)
            (folder / "copies.db").touch(mode=0o600)
            with closing(sqlite3.connect(folder / "copies.db")) as connection:
                version = connection.execute("PRAGMA user_version").fetchone()[0]
                check_version(f"The undo store at {folder}", version, FORMAT)
                if not version:
                    connection.executescript(_SCHEMA)
                with connection:
                    yield UndoStore(folder, connection)
    except (sqlite3.Error, OSError) as error:
        damaged = type(error) is sqlite3.DatabaseError
        advice = "Delete that folder to start afresh" if damaged else "Check its space and rights"
        raise StorageError(f"Cannot use the undo store at {folder}: {error}. {advice}.") from error


def _remove_abandoned(own: Path) -> None:
    """Remove the stores unused for `KEPT_DAYS`, or for two days if their workspace is gone."""
    from filelock import FileLock

    for mark in own.parent.glob("*/root"):
        with suppress(OSError):  # including filelock's Timeout, when the store is in use
            idle = (time.time() - mark.stat().st_mtime) / _DAY
            if idle > KEPT_DAYS or (idle > 2 and not os.path.isdir(mark.read_bytes())):
                with FileLock(mark.with_name("lock"), timeout=0):
                    shutil.rmtree(mark.parent)


class UndoStore:
    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self.commit = connection.commit
        self._run = connection.execute

    def keep(self, file: IO[bytes]) -> str:
        """Copy a file and return its hash. It is read once, so the two always agree."""
        part = file.read(_PART)
        digest = hashlib.sha256(part)
        if len(part) < _PART:
            self._run("INSERT OR IGNORE INTO content VALUES (?, 0, ?)", (digest.hexdigest(), part))
            return digest.hexdigest()
        self._run("DELETE FROM content WHERE hash = ''")
        number = 0
        while part:  # stored under an empty hash, as the real one is known only at the end
            self._run("INSERT INTO content VALUES ('', ?, ?)", (number, part))
            number += 1
            digest.update(part := file.read(_PART))
        self._run("UPDATE OR IGNORE content SET hash = ? WHERE hash = ''", (digest.hexdigest(),))
        self._run("DELETE FROM content WHERE hash = ''")
        return digest.hexdigest()

    def parts(self, digest: str) -> Iterator[bytes]:
        """A copy's bytes. Raises `StorageError` after the last if they are not what was kept."""
        check = hashlib.sha256()
        for (part,) in self._run("SELECT data FROM content WHERE hash = ? ORDER BY part", [digest]):
            check.update(part)
            yield part
        if check.hexdigest() != digest:
            raise StorageError(f"A copy in {self.folder} is damaged.")

    def size(self, digest: str) -> int:
        query = "SELECT total(length(data)) FROM content WHERE hash = ?"
        return int(self._run(query, [digest]).fetchone()[0])

    def seen(self, paths: Iterable[str]) -> dict[str, tuple[PathState, str]]:
        """The state and stamp of these paths, as they were last seen."""
        query = "SELECT * FROM seen WHERE path = ?"
        rows = [row for path in paths for row in self._run(query, [os.fsencode(path)])]
        entries = json.loads(f"[{','.join(row[1] for row in rows)}]")
        return {
            os.fsdecode(path): (PathState(*entry), stamp)
            for (path, _, stamp), entry in zip(rows, entries, strict=True)
        }

    def stamps(self) -> dict[str, str]:
        """Each path that was seen, with its stamp if it is a file that has a copy."""
        query = """SELECT path, CASE WHEN entry LIKE '["file"%' THEN stamp ELSE '' END FROM seen"""
        return {os.fsdecode(path): stamp for path, stamp in self._run(query)}

    def see(self, path: str, entry: PathState | None, stamp: str) -> None:
        if entry:
            self._run(
                "REPLACE INTO seen VALUES (?, ?, ?)", (os.fsencode(path), _text(entry), stamp)
            )
        else:
            self._run("DELETE FROM seen WHERE path = ?", [os.fsencode(path)])

    def calls(self) -> list[OpenCall]:
        rows = self._run("SELECT * FROM calls")
        return [OpenCall(row[0], TurnKey(*row[1:4]), json.loads(row[4])) for row in rows]

    def start_call(self, call: OpenCall) -> None:
        values = (call.id, *call.turn, json.dumps(call.paths))
        self._run("INSERT INTO calls VALUES (?, ?, ?, ?, ?)", values)

    def end_call(self, call: OpenCall) -> None:
        self._run("DELETE FROM calls WHERE id = ?", [call.id])

    def records(self) -> list[UndoRecord]:
        """Newest first."""
        rows = self._run("SELECT * FROM records ORDER BY time DESC, id DESC")
        return [UndoRecord(row[0], TurnKey(*row[1:4]), *row[4:]) for row in rows]

    def record_of(self, turn: TurnKey) -> int:
        """The id of a turn's own record, which becomes the newest."""
        query = "SELECT id FROM records WHERE (thread, began, turn) = (?, ?, ?) AND source IS NULL"
        if found := self._run(query, turn).fetchone():
            self._run("UPDATE records SET time = ? WHERE id = ?", (time.time(), found[0]))
            return int(found[0])
        query = "INSERT INTO records (thread, began, turn, time) VALUES (?, ?, ?, ?)"
        return self._run(query, (*turn, time.time())).lastrowid or 0

    def start_reversal(self, source: UndoRecord) -> int:
        values = (*source.turn, not source.is_undo, source.id, time.time())
        query = "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, 0, ?)"
        return self._run(query, values).lastrowid or 0

    def finish_reversal(self, record: int) -> None:
        self._run("UPDATE records SET finished = 1, time = ? WHERE id = ?", (time.time(), record))

    def changes(self, record: int) -> list[Change]:
        """Sorted by path, so that a folder comes before what it holds."""
        rows = self._run("SELECT * FROM changes WHERE record = ? ORDER BY path", [record])
        return [
            Change(os.fsdecode(path), _entry(before), _entry(after), bool(shared))
            for _, path, before, after, shared in rows
        ]

    def put_change(self, record: int, change: Change) -> None:
        path, before, after, shared = change
        values = (record, os.fsencode(path), _text(before), _text(after), shared)
        self._run("REPLACE INTO changes VALUES (?, ?, ?, ?, ?)", values)

    def drop_change(self, record: int, path: str) -> None:
        self._run("DELETE FROM changes WHERE (record, path) = (?, ?)", (record, os.fsencode(path)))

    def prune(self) -> None:
        """Drop the oldest records past the limits, but never the newest, and unused copies."""
        records = self.records()
        while records[1:] and (
            len(records) > KEPT_RECORDS or records[-1].time < time.time() - KEPT_DAYS * _DAY
        ):
            self._drop_record(records.pop().id)
        self._drop_unused_copies()
        while records[1:] and self._bytes_in_use() > KEPT_BYTES:
            self._drop_record(records.pop().id)
            self._drop_unused_copies()

    def forget(self, thread: str, began: float) -> None:
        """Drop a thread's records, and the copies that no other thread's undo needs."""
        self._run("PRAGMA secure_delete = ON")
        self._run("DELETE FROM calls WHERE (thread, began) = (?, ?)", (thread, began))
        own = [record.id for record in self.records() if record.turn[:2] == (thread, began)]
        # The files as last seen are copies too. But a running call would seem to have made them.
        is_idle = not self.calls()
        for record in own:
            for change in self.changes(record) if is_idle else ():
                if kind_of(change.after) == "file":
                    self.see(change.path, None, "")
            self._drop_record(record)
        self._drop_unused_copies()

    def _drop_record(self, record: int) -> None:
        self._run("DELETE FROM records WHERE id = ?", [record])
        self._run("DELETE FROM changes WHERE record = ?", [record])

    def _drop_unused_copies(self) -> None:
        self._run(
            """DELETE FROM content WHERE rowid IN (SELECT rowid FROM content WHERE hash NOT IN (
                SELECT json_extract(entry, '$[2]') FROM (
                    SELECT entry FROM seen
                    UNION ALL SELECT before FROM changes UNION ALL SELECT after FROM changes
                ) WHERE entry IS NOT NULL
            ))"""
        )

    def _bytes_in_use(self) -> int:
        pages, free, size = (
            self._run(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size)


def _text(entry: PathState | None) -> str | None:
    return json.dumps([entry.kind, entry.mode, entry.data, entry.uid, entry.gid]) if entry else None


def _entry(text: str | None) -> PathState | None:
    return PathState(*json.loads(text)) if text else None
