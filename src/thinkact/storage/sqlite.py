"""A SQLite file that threads and processes share, with a versioned schema."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from weakref import WeakSet

from thinkact.core.errors import StorageError, check_version

LOCK_WAIT_SECONDS = 10.0

_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another program holds its lock: end that, then carry on.",
    sqlite3.SQLITE_FULL: "Free some disk space, then carry on.",
    sqlite3.SQLITE_IOERR: "Check that the disk works and has space, then carry on.",
    sqlite3.SQLITE_NOTADB: "Give the path of a SQLite file, or of a new one.",
    sqlite3.SQLITE_CANTOPEN: "Give the path of a file in a folder that you can write to.",
    sqlite3.SQLITE_READONLY: "Make the file and its folder writable.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
}


class SqliteDatabase:
    """Opens on first use, and again after `close`.

    Args:
        part: "journal" or "memory". Each has its own version, so both can live in one file.
        migrations: The statements that lead to version 1, from there to version 2, and so on.
    """

    def __init__(
        self, path: str | os.PathLike[str], part: str, migrations: Sequence[Sequence[str]]
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self._part = part
        self._migrations = migrations
        # One connection to write and one to read, so that a read never waits for a lock.
        self._connections: dict[str, sqlite3.Connection] = {}
        self._locks = {"IMMEDIATE": threading.Lock(), "DEFERRED": threading.Lock()}
        self._gathering: int | None = None
        with _listing:
            _databases.add(self)

    def write(self) -> AbstractContextManager[sqlite3.Connection]:
        """A transaction that survives a power cut once the block ends."""
        if self._gathering == threading.get_ident():
            return nullcontext(self._connections["IMMEDIATE"])
        return self._transaction("IMMEDIATE")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Make this thread's writes inside the block one transaction."""
        with self.write():
            self._gathering = threading.get_ident()
            try:
                yield
            finally:
                self._gathering = None

    def read(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("DEFERRED")

    def finds_nothing(self, query: str, *parameters: object) -> bool:
        """Whether a look-up by key is known to give no row. It never waits, so a loop may ask."""
        if not (lock := self._locks["DEFERRED"]).acquire(blocking=False):
            return False
        try:
            return not self._connections["DEFERRED"].execute(query, parameters).fetchall()
        except (KeyError, sqlite3.Error):  # it is not open, or a proper read will say what is wrong
            return False
        finally:
            lock.release()

    def wipe_deleted(self) -> None:
        """Empty the write-ahead log, which still has the old pages of rows that were deleted."""
        with self.write() as connection:
            connection.commit()
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        for mode, lock in self._locks.items():
            with lock:
                if connection := self._connections.pop(mode, None):
                    connection.close()

    def __del__(self) -> None:
        for connection in getattr(self, "_connections", {}).values():
            connection.close()

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with self._locks[mode]:
                if mode not in self._connections:
                    self._connections[mode] = self._open()
                with self._connections[mode] as connection:
                    connection.execute(f"BEGIN {mode}")
                    yield connection
        except (sqlite3.Error, OSError) as error:
            advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")
            raise StorageError(
                f"Cannot use the {self._part} at {self.path}: {error}. {advice}".strip()
            ) from error

    def _open(self) -> sqlite3.Connection:
        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _create_private(self.path)
        connection = sqlite3.connect(
            self.path, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            _use_wal(connection)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # macOS's plain fsync stops at the cache
            connection.execute("PRAGMA secure_delete = ON")
            # Keep the log short: syncing pages that are reused costs less than growing the file.
            connection.execute("PRAGMA wal_autocheckpoint = 128")
            if self._version(connection) < len(self._migrations):
                self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _version(self, connection: sqlite3.Connection) -> int:
        if not connection.execute("PRAGMA table_info(thinkact_formats)").fetchall():
            return 0
        query = "SELECT coalesce(max(version), 0) FROM thinkact_formats WHERE part = ?"
        version: int = connection.execute(query, (self._part,)).fetchone()[0]
        check_version(f"The {self._part} at {self.path}", version, len(self._migrations))
        return version

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            # Read again under the lock: another process may have just done it.
            for statements in self._migrations[self._version(connection) :]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(
                "CREATE TABLE IF NOT EXISTS thinkact_formats (part TEXT PRIMARY KEY, version INT)"
            )
            connection.execute(
                "REPLACE INTO thinkact_formats VALUES (?, ?)", (self._part, len(self._migrations))
            )


_databases: WeakSet[SqliteDatabase] = WeakSet()
_listing = threading.RLock()  # held through a fork, so that no database is made and missed
_held: list[threading.Lock] = []
_creating = threading.Lock()


def live_files() -> frozenset[Path]:
    """The real paths of this process's SQLite journals and memories, opened yet or not.

    Nothing but SQLite may open one of these: closing any descriptor of a file drops every lock
    that the process holds on it.
    """
    with _listing:
        databases = list(_databases)
    paths = {os.path.realpath(database.path) for database in databases}
    return frozenset(Path(path + end) for path in paths for end in ("", "-wal", "-shm", "-journal"))


def is_live(path: Path) -> bool:
    """Whether this is one of `live_files` by any name, a hard link included."""
    for live in live_files():
        with suppress(OSError):
            if live.samefile(path):
                return True
    return False


def _before_fork() -> None:
    """Close every connection: one that crosses a fork can corrupt the file. Both sides reopen."""
    _listing.acquire()
    for database in list(_databases):
        for mode, lock in database._locks.items():
            lock.acquire()
            _held.append(lock)
            if connection := database._connections.pop(mode, None):
                connection.close()


def _after_fork() -> None:
    while _held:
        _held.pop().release()
    _listing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


def _create_private(path: Path) -> None:
    """Create the file, readable only by its owner.

    An existing file is never opened: closing it would drop this process's locks on it.
    """
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def _use_wal(connection: sqlite3.Connection) -> None:
    """Switch to the write-ahead log, retrying while the file is locked.

    SQLite does not wait for the lock on this statement, and processes often start together.
    """
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
