"""CSV files and workbooks as a SQLite database, in a temporary folder."""

from __future__ import annotations

import os
import re
import shutil
import sqlite3
import tempfile
import threading
import unicodedata
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice, starmap, zip_longest
from operator import ne
from pathlib import Path, PurePath
from typing import NamedTuple

from filelock import BaseFileLock, FileLock

from thinkact.core.errors import ToolError
from thinkact.core.files import File
from thinkact.core.messages import Language
from thinkact.core.wording import clip, say
from thinkact.readers import MAX_BYTES, UnreadableFile, is_packed, read_sheets
from thinkact.readers.document import hidden_gap
from thinkact.toolsets.sql.cells import forget_cells
from thinkact.toolsets.sql.database import Rows, mentions
from thinkact.toolsets.sql.layout import CsvRows, Line, sheet_rows, written_sheets
from thinkact.toolsets.sql.loading import LoadedTable, load_tables
from thinkact.toolsets.sql.sqlite import SqliteFile
from thinkact.toolsets.support import walk

MAX_FILES = 500
_KEPT_SETS = 32  # of attached files. One that is dropped is loaded again when it is next needed.
_WORTH_KEEPING = 200_000  # bytes. A smaller set loads in a moment, so it goes when its turn ends.
_KEPT_SECONDS = 300.0  # after a set's last use, as any process may have deleted its thread
_PREFIX = "thinkact-sql-"
_QUOTED = re.compile(
    r"""'(?:[^']|'')*'|((?:[=<>]|\b(?:LIKE|THEN|ELSE))\s*)?"((?:[^"]|"")*)\"""", re.I
)
# A division, or something in which a slash is none: a string, a quoted name or a comment.
_SLASH = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/|/""", re.S)
_COMPARING = 3.0  # seconds to find out whether a division drops a fraction
_ALL_COLUMNS = re.compile(r"(?i)(select|,|\.)\s*\*")
_CONVERTS = re.compile(r"(?i)\b(cast|read_as|replace)\s*\(")
_SUMMED = re.compile(r"""(?i)\b(?:sum|avg|total)\s*\(\s*(?:\w+\.)?("[^"]*"|[^()]+)\s*\)""")
# A column in a date function, or compared with text. For a number, either gives nonsense.
_AS_DATE = (
    r"(?i)\b(date|datetime|strftime|julianday|substr)\s*\([^()]*(?<!\w)NAME(?!\w)"
    r"""|(?<!\w)NAME["`\]]?\s*([<=>!]+|between|like|in\s*\()\s*'"""
)
_UNNAMED_SHEET = re.compile(r"(?i)(sheet|工作表|tabelle|feuil|hoja|foglio|planilha|シート) ?1?")


class SheetFile(NamedTuple):
    name: str
    version: Hashable
    """It changes when the content does."""
    size: int
    read: Callable[[], bytes]


def _files_at(path: Path, is_wanted: Callable[[str], bool]) -> list[SheetFile]:
    """The file itself, or a folder's spreadsheets. Hidden files and Excel's locks are not."""
    is_folder = path.is_dir()
    paths = [path]
    if is_folder:
        entries = walk(path, lambda folder: not folder.name.startswith("."))
        paths = [
            Path(entry)
            for entry in entries
            if is_wanted(entry.name)
            and not entry.name.startswith((".", "~$"))
            and entry.is_file(follow_symlinks=False)
        ]
    if len(paths) > MAX_FILES:
        raise ToolError(f"{path.name} holds more than the limit of {MAX_FILES} spreadsheets.")
    files = []
    for each in paths:
        name = each.relative_to(path).as_posix() if is_folder else each.name
        try:
            stat = each.stat()
        except OSError as error:
            raise ToolError(f"{name} cannot be read: {error.strerror}.") from None
        version = (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)
        files.append(SheetFile(name, version, stat.st_size, each.read_bytes))
    return files


class _Loaded(NamedTuple):
    version: Hashable
    tables: list[LoadedTable]
    problems: list[str]


class Spreadsheets:
    """The tables of some files. The database is deleted by `remove`, or with this object.

    Args:
        alone: Whether there is only ever one file, so that a sheet's name is name enough.
    """

    def __init__(self, *, alone: bool = False) -> None:
        remove_abandoned()
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        in_use = FileLock(folder / "lock", thread_local=False)
        in_use.acquire()
        self.remove = weakref.finalize(self, _remove, folder, in_use, os.getpid())
        self.path = folder / "tables.db"
        self.tables: dict[str, LoadedTable] = {}
        self.problems: list[str] = []
        """Why a file or a sheet has no table."""
        self._alone = alone
        self._loaded: dict[str, _Loaded] = {}
        self._lock = threading.Lock()
        with closing(sqlite3.connect(self.path)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")  # a query goes on during a reload

    def update(self, files: Sequence[SheetFile], taken: Iterable[str] = ()) -> None:
        """Load the files that are new or changed, and drop the tables of those that are gone."""
        stems = Counter(_stem(file.name).lower() for file in files)
        named = [
            (file, _word(file.name) if stems[_stem(file.name).lower()] > 1 else _stem(file.name))
            for file in files
        ]
        wanted = {file.name: (file.version, stem) for file, stem in named}
        with self._lock:
            loaded = {n: f for n, f in self._loaded.items() if f.version == wanted.get(n)}
            if len(loaded) == len(wanted) == len(self._loaded):
                return
            # One transaction, so that a query sees the old tables or the new.
            with closing(sqlite3.connect(self.path)) as connection, connection:
                connection.executescript("PRAGMA synchronous = OFF; BEGIN")
                for name in self._loaded.keys() - loaded.keys():
                    for table in self._loaded[name].tables:
                        connection.execute(f'DROP TABLE "{table.name}"')
                names = [*taken, *(table.name for f in loaded.values() for table in f.tables)]
                for file, stem in named:
                    if file.name not in loaded:
                        found = self._load(connection, file, stem, names)
                        loaded[file.name] = _Loaded(wanted[file.name], *found)
            self._loaded = loaded
            tables, self.problems = self.of(wanted)
            self.tables = {table.name: table for table in tables}

    def of(self, names: Iterable[str]) -> tuple[list[LoadedTable], list[str]]:
        """The tables of some of the files, and their problems."""
        files = [file for name, file in self._loaded.items() if name in names]
        return [t for f in files for t in f.tables], [p for f in files for p in f.problems]

    def _load(
        self, connection: sqlite3.Connection, file: SheetFile, stem: str, names: list[str]
    ) -> tuple[list[LoadedTable], list[str]]:
        try:
            sheets, hidden = _sheets(file)
        except UnreadableFile as error:
            return [], [str(error)]
        tables, problems = [], [f"{file.name}: {hidden}"] if hidden else []
        for title, rows in sheets:
            name = _word(title)
            if not title or _UNNAMED_SHEET.fullmatch(title) or name.lower() == stem.lower():
                name = stem
            elif not self._alone:
                name = f"{stem}_{name}"
            place = f"sheet {title} of {file.name}" if title else file.name
            try:
                for table in load_tables(connection, rows, place, name, names):
                    tables.append(table)
                    names.append(table.name)
            except UnreadableFile as error:
                problems.append(str(error))
        return tables, problems or ([] if tables else [f"{file.name} is empty."])


_SetKey = tuple[tuple[File, ...], tuple[str, ...]]
"""Some files, and the names that their tables cannot have."""


class SheetStores:
    """What one toolset has loaded: its own files, and the sets of files that threads hold."""

    def __init__(self) -> None:
        self._stores: dict[_SetKey, tuple[Spreadsheets, threading.Timer]] = {}
        self._holders: Counter[Spreadsheets] = Counter()
        """The calls that use a set, and one more while it is kept. It is removed with the last."""
        self._own: Spreadsheets | None = None
        self._lock = threading.Lock()

    def at(self, path: Path, is_wanted: Callable[[str], bool]) -> Spreadsheets:
        with self._lock:
            store = self._own = self._own or Spreadsheets(alone=not path.is_dir())
        store.update(_files_at(path, is_wanted))
        return store

    @contextmanager
    def holding(self, files: Sequence[File], taken: list[str]) -> Iterator[Spreadsheets]:
        """A database of just these files. It is found by their content, so only by who has them."""
        key = (tuple(File(f.name, f.size, f.digest) for f in files), tuple(taken))  # no bytes
        expiry = threading.Timer(_KEPT_SECONDS, self._drop, [key.__eq__])
        expiry.daemon = True
        with self._lock:
            store = self._stores[key][0] if key in self._stores else Spreadsheets()
            self._holders[store] += 2
            if key in self._stores:
                self._take(key)
            self._stores[key] = store, expiry  # the latest used is last
            expiry.start()
            if len(self._stores) > _KEPT_SETS:
                self._take(next(iter(self._stores)))
        try:
            store.update([SheetFile(f.name, f.digest, f.size, f.read) for f in files], taken)
            yield store
        finally:
            with self._lock:
                self._let_go(store)

    def release(self, files: Sequence[File]) -> None:
        """Drop the tables that a thread has or had of these files, if they are quick to load."""
        self._drop(
            lambda key: {*key[0]} & {*files} and sum(f.size for f in key[0]) < _WORTH_KEEPING
        )

    def clear(self, *, own: bool) -> None:
        """Drop every thread's tables, and with `own` the toolset's too."""
        self._drop(lambda key: True)
        self._own = None if own else self._own

    def _drop(self, is_meant: Callable[[_SetKey], object]) -> None:
        with self._lock:
            for key in list(filter(is_meant, self._stores)):
                self._take(key)
        forget_cells()

    def _take(self, key: _SetKey) -> None:
        store, expiry = self._stores.pop(key)
        expiry.cancel()
        self._let_go(store)

    def _let_go(self, store: Spreadsheets) -> None:
        self._holders -= Counter([store])
        if store not in self._holders:
            store.remove()


class SheetDatabase:
    """Spreadsheets, and perhaps a SQLite file, as one database for the length of a call."""

    name, dialect = "spreadsheets", "SQLite"

    def __init__(
        self,
        base: SqliteFile | None,
        stores: list[Spreadsheets],
        timeout: float,
        language: Language,
    ) -> None:
        self.stores = stores
        self.problems = [problem for store in stores for problem in store.problems]
        self._base, self._language = base, language
        self._tables = {name: table for store in stores for name, table in store.tables.items()}
        first, *others = [each.path for each in (base, *stores) if each]
        self._file = SqliteFile(first, timeout, others)
        self._hasty = SqliteFile(first, min(timeout, _COMPARING), others)
        if self.problems and not (base or self._tables):
            raise ToolError("\n".join(self.problems))

    def tables(self) -> list[str]:
        return [*(self._base.tables() if self._base else ()), *self._tables]

    def definition(self, table: str) -> str:
        if table in self._tables:
            return self._tables[table].definition(self._language)
        return self._file.definition(table)

    def outline(self, table: str) -> str:
        return self._tables[table].outline

    @contextmanager
    def select(self, sql: str, rows: int) -> Iterator[Rows]:
        """With 15 digits, as a spreadsheet has, so that a sum of cents has no tail of nines."""
        with self._file.select(sql, rows) as (columns, found):
            yield (
                columns,
                ([float(f"{v:.15g}") if type(v) is float else v for v in r] for r in found),
            )

    def check(self, sql: str, rows: int) -> list[str]:
        """What the reader of a query's first rows must be told. Raises if they would be wrong."""
        tables = [table for name, table in self._tables.items() if mentions(sql, name)]
        self._check_names(sql, tables)
        warnings, query = [], sql
        sql = _QUOTED.sub(lambda found: "''" if found[2] is None else found[0], sql)
        for remark in (remark for table in tables for remark in table.remarks):
            named = bool(remark.column and mentions(sql, remark.column))
            if named and remark.key in ("doubt", "may_be_days"):
                name = re.escape(remark.column or "").replace('"', '""?')
                if re.search(rf"""(?i)read_as\(\s*(\S+\.)?["`\[]?{name}(?!\w)""", sql):
                    continue
                if remark.key == "doubt" or re.search(_AS_DATE.replace("NAME", name), sql):
                    raise ToolError(remark.text(self._language))
            if named or remark.column == "" or (remark.column and _ALL_COLUMNS.search(sql)):
                warnings.append(remark.text(self._language))
        self._check_sums(sql, tables)
        if self._drops_fractions(query, rows):
            warnings.append(say(self._language, "tables.whole_division"))
        return warnings

    def _drops_fractions(self, sql: str, rows: int) -> bool:
        """SQLite gives 7 / 2 as 3. That matters if the query differs with exact divisions."""
        exact = _SLASH.sub(lambda found: " * 1.0 /" if found[0] == "/" else found[0], sql)
        if exact == sql:
            return False
        select = self._hasty.select
        with suppress(ToolError), select(sql, rows) as (_, one), select(exact, rows) as (_, other):
            return any(starmap(ne, islice(zip_longest(one, other), rows)))
        return True  # it took too long to tell

    def _check_sums(self, sql: str, tables: list[LoadedTable]) -> None:
        """SQLite sums text as 0, which a spreadsheet does not."""
        if _CONVERTS.search(sql):
            return
        summed = {name.strip('"`[] ').lower() for name in _SUMMED.findall(sql)}
        used = [(t, n, kind) for t in tables for n, kind in t.types.items() if mentions(sql, n)]
        for table, name, kind in used:
            if kind == "TEXT" and name.lower() in summed:
                facts = {"column": name, "table": table.definition(self._language)}
                raise ToolError(clip(say(self._language, "tables.summed_text", **facts), 2000))

    def _check_names(self, sql: str, tables: list[LoadedTable]) -> None:
        """SQLite takes a misspelt "Unit price" for text, whose sum is 0. Backticks catch it."""
        if not re.match(r"(?i)\s*(select|with)\b", sql):
            return
        try:
            with self.select(f"EXPLAIN {_QUOTED.sub(_in_backticks, sql)}", 1):
                pass
        except ToolError as error:
            if "no such column" in str(error):
                known = [table.definition(self._language) for table in tables]
            elif "no such table" in str(error):
                names = say(self._language, "tables.tables_are", names=", ".join(self.tables()))
                known = [names, *self.problems]
            else:
                return  # the query itself will fail, in its own words
            raise ToolError(clip("\n".join([str(error), *known]), 2000)) from None


def _in_backticks(found: re.Match[str]) -> str:
    """A name in double quotes, unless it stands where models put a value or a date's format."""
    if found[1] or found[2] is None or found[2].startswith("%"):
        return found[0]
    return "`" + found[2].replace('""', '"').replace("`", "``") + "`"


def _sheets(file: SheetFile) -> tuple[list[tuple[str, Iterable[Line]]], str]:
    """The visible sheets by title, and a sentence that names any hidden ones."""
    if file.size > MAX_BYTES:
        raise UnreadableFile(f"{file.name} is over the limit of {MAX_BYTES // 10**6} MB. Split it.")
    try:
        data = file.read()
    except OSError as error:
        raise UnreadableFile(f"{file.name} cannot be read: {error.strerror}.") from None
    if file.name.lower().endswith(".txt"):
        return written_sheets(data.decode(errors="replace"), file.name), ""
    # Many systems export text and call it .xls, so the content decides.
    if not is_packed(data[:1024], file.name):
        return [("", CsvRows(data, file.name))], ""
    sheets = read_sheets(data, file.name)
    return [(s.name, sheet_rows(s)) for s in sheets if not s.hidden], hidden_gap(sheets)


def _stem(name: str) -> str:
    return _word(str(PurePath(name.removesuffix(".txt")).with_suffix("")))


def _word(name: str) -> str:
    """A name for a table. SQLite keeps those that begin with sqlite_ for itself."""
    word = re.sub(r"\W+", "_", unicodedata.normalize("NFC", name)).strip("_") or "sheet"
    return f"_{word}" if word.lower().startswith("sqlite") else word


def _remove(folder: Path, in_use: BaseFileLock, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves it to its parent
        in_use.release()
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned() -> None:
    """Remove the tables that killed processes have left. A live one holds its folder's lock."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is locked, or another account's
            # The database is made once the lock is held.
            if not folder.is_symlink() and {"lock", "tables.db"} <= {*os.listdir(folder)}:
                (lock := FileLock(folder / "lock")).acquire(blocking=False)
                _remove(folder, lock, os.getpid())
