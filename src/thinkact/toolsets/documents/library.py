"""The stored index of a folder's passages, kept in step with its files."""

from __future__ import annotations

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from filelock import FileLock

from thinkact.core.decoding import decode
from thinkact.core.errors import ToolError, UsageError
from thinkact.readers import MAX_BYTES, read
from thinkact.search.index import Index
from thinkact.search.vectors import Meaning, Vector
from thinkact.storage.sqlite import SqliteDatabase
from thinkact.toolsets.documents.passages import Passage, passages, searched_text
from thinkact.toolsets.support import walk
from thinkact.toolsets.workspace import KnownKeys, Workspace

logger = logging.getLogger("thinkact")

# The last few cannot be read, and are listed so that their owner is told.
SUFFIXES = (
    "pdf docx docm pptx ppsx xlsx xlsm xls ods csv tsv html htm md markdown rst txt doc ppt rtf odt"
)
_ENDINGS = tuple(f".{suffix}" for suffix in SUFFIXES.split())

_READING = 3  # raise it when a file would give other passages or terms, and all are read again
_FEW_FILES = 200  # so many are looked at before every search
_FILES_A_SECOND = 200  # with more, the pause between two looks grows with their number
_BATCH = 500  # writes in a transaction, so that no other process waits long
_TICK = 2 * 10**9  # nanoseconds: the coarsest clock of a file system

_TABLES = [
    """CREATE TABLE files (
        file TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL, problem TEXT NOT NULL)""",
    "CREATE INDEX files_with_problems ON files (file) WHERE problem != ''",
    """CREATE TABLE passages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        file TEXT NOT NULL, place TEXT NOT NULL, text TEXT NOT NULL)""",
    "CREATE INDEX passages_by_file ON passages (file)",
]


class _Row(NamedTuple):
    """What is stored about a file."""

    file: str
    stamp: str = ""
    digest: str = ""
    problem: str = ""

    def save(self, db: Connection) -> None:
        db.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", self)


class Library:
    """Every method blocks, and is safe from any thread or process."""

    def __init__(self, workspace: Workspace, path: Path) -> None:
        self._workspace = workspace
        self._index = Index("passages")
        self._database = SqliteDatabase(path, "document index", [[*_TABLES, *self._index.schema]])
        self._paths: dict[str, str] = {}  # of each file, at the last look
        self._next_look = 0.0
        self.changes = 0
        """How many files this object has indexed."""

    def close(self) -> None:
        self._database.close()

    def keep_up(self) -> None:
        """Update the index, unless the folder is large and was looked at a moment ago."""
        if time.monotonic() >= self._next_look:
            self.update()

    def update(self, *, retry: bool = False) -> None:
        """Index the files that are new or changed, and with `retry` those that had a problem."""
        if not self._workspace.root.is_dir():
            raise ToolError(f"The folder of documents, {self._workspace.root}, is gone.")
        if any(self._outdated(retry)):
            # Whoever comes second waits, and then finds the work done.
            with FileLock(f"{self._database.path}.lock", mode=0o600):
                keys = KnownKeys(self._workspace.root)
                writes = (w for known in self._outdated(retry) for w in self._writes(known, keys))
                while batch := list(islice(writes, _BATCH)):
                    with self._database.write() as db:
                        for write in batch:
                            write(db)
        count = len(self._paths)
        self._next_look = time.monotonic() + (count / _FILES_A_SECOND if count > _FEW_FILES else 0)

    def search(self, query: str, n: int, meaning: Meaning | None) -> list[Passage]:
        """The best passages. None is from a file that has changed or gone since it was indexed."""
        stamps = self._search(query, n, meaning)
        if any(stamp != _stamp(self._paths.get(p.file)) for p, stamp in stamps.items()):
            self.update()
            stamps = self._search(query, n, meaning)
        return list(stamps)

    def problems(self) -> dict[str, str]:
        """What is wrong with each file that was not read, or not all of it."""
        with self._database.read() as db:
            return dict(db.execute("SELECT file, problem FROM files WHERE problem != ''"))

    def unembedded(self, model: str, n: int) -> dict[int, str]:
        with self._database.read() as db:
            rows = self._index.unembedded(db, model, n)
            return {row: searched_text(_passage(db, row)) for row in rows}

    def set_vectors(self, model: str, vectors: Mapping[int, Vector]) -> None:
        with self._database.write() as db:
            self._index.set_vectors(db, model, vectors.items())

    def _search(self, query: str, n: int, meaning: Meaning | None) -> dict[Passage, str | None]:
        select = "SELECT max(stamp) FROM files WHERE file = ?"
        with self._database.read() as db:
            found = [_passage(db, row) for row, _ in self._index.search(db, query, n, meaning)]
            return {passage: db.execute(select, passage[:1]).fetchone()[0] for passage in found}

    def _files(self) -> Iterator[tuple[str, str]]:
        """Each document's name and path. Hidden files and Office's lock files are passed over."""

        def is_seen(entry: os.DirEntry[str]) -> bool:
            return not entry.name.startswith((".", "~$", "__MACOSX", "node_modules"))

        start = len(os.path.join(self._workspace.root, ""))
        for entry in walk(self._workspace.root, is_seen):
            if is_seen(entry) and entry.name.lower().endswith(_ENDINGS) and os.path.isfile(entry):
                yield "/".join(map(_readable, entry.path[start:].split(os.sep))), entry.path

    def _outdated(self, retry: bool) -> list[_Row]:
        """What is known of each file that is to be read or dropped."""
        self._paths = paths = dict(self._files())
        with self._database.read() as db:
            stored = {row[0]: _Row(*row) for row in db.execute("SELECT * FROM files")}
        return [
            row._replace(digest="") if retry and row.problem else row
            for row in ({file: _Row(file) for file in paths} | stored).values()
            if row.stamp != _stamp(paths.get(row.file)) or (retry and row.problem)
        ]

    def _writes(self, known: _Row, keys: KnownKeys) -> Iterator[Callable[[Connection], object]]:
        """What brings a file up to date. Its row comes last, so work that is cut off is redone."""
        file, path = known.file, self._paths.get(known.file)
        row, found = self._read(known, path, keys) if path else (None, [])
        if found is not None:
            with self._database.read() as db:
                select = "SELECT id, file, place, text FROM passages WHERE file = ?"
                had = {Passage(*fields): number for number, *fields in db.execute(select, (file,))}
            wanted = dict.fromkeys(found)  # those that it had already stay, and keep their vectors
            if had.keys() != wanted.keys():
                yield _Row(file).save
                yield from (partial(self._remove, had[old]) for old in had if old not in wanted)
                yield from (partial(self._add, new) for new in wanted if new not in had)
                self.changes += 1
                known = _Row(file)
        if row is None:
            yield lambda db: db.execute("DELETE FROM files WHERE file = ?", (file,))
        elif row != known:
            yield row.save

    def _read(self, known: _Row, path: str, keys: KnownKeys) -> tuple[_Row, list[Passage] | None]:
        """A file's new row and its passages, or None for those if its content is the same."""
        file, stamp, digest, found = known.file, _stamp(path, settled=True), "", []
        try:
            real = Path(os.path.realpath(path))
            if not real.is_relative_to(self._workspace.root) or self._workspace.is_private(real):
                raise ToolError(f"{file} is a link that leads out of the documents.")
            with self._workspace.explaining(real):
                data = self._workspace.read(real, min(real.stat().st_size, MAX_BYTES) + 1)
            if (digest := f"{_READING} {hashlib.sha256(data).hexdigest()}") == known.digest:
                return known._replace(stamp=stamp), None
            document = read(data, file)
            keys.look_above(real)
            found = list(passages(file, document, keys.hide))
            problem = document.gaps and f"{file} may not be read in full. {document.gaps}"
        except ToolError as error:
            problem = str(error)
            # The disk failed or a library is missing. Neither is the file's fault, so try again.
            if not digest or isinstance(error.__cause__, UsageError):
                stamp = digest = ""
        if problem not in ("", known.problem):
            logger.warning("%s", problem)
        return _Row(file, stamp, digest, problem), found

    def _add(self, passage: Passage, db: Connection) -> None:
        added = db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?)", passage)
        self._index.add(db, added.lastrowid or 0, searched_text(passage))

    def _remove(self, number: int, db: Connection) -> None:
        db.execute("DELETE FROM passages WHERE id = ?", (number,))
        self._index.remove(db, number)


def _readable(name: str) -> str:
    """A name as text. One that was unzipped from a Chinese Windows is often in GBK."""
    return name if name.isprintable() else decode(os.fsencode(name)).text


def _passage(db: Connection, row: int) -> Passage:
    select = "SELECT file, place, text FROM passages WHERE id = ?"
    return Passage(*db.execute(select, (row,)).fetchone())


def _stamp(path: str | None, *, settled: bool = False) -> str:
    """What changes whenever the file does.

    A file that was written just now could change again within the same tick of the clock. With
    `settled` it gets a stamp that matches nothing, so its content is compared next time too.
    """
    with suppress(OSError):
        status = os.stat(path or "")
        if not (settled and 0 <= time.time_ns() - status.st_ctime_ns < _TICK):
            return f"{_READING} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return "" if settled else "gone"
