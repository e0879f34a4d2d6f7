"""The SQL tools."""

from __future__ import annotations

import difflib
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from thinkact.core.concurrency import PerProcess, in_new_thread
from thinkact.core.errors import ToolError
from thinkact.core.events import UserMessage
from thinkact.core.files import File
from thinkact.core.wording import clip, say
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool, tool
from thinkact.tools.toolset import Toolset, marked_methods
from thinkact.toolsets.sql.database import QueryResult, SqlSource, as_csv, mentions, unfenced
from thinkact.toolsets.sql.spreadsheets import SheetDatabase, SheetStores, remove_abandoned
from thinkact.toolsets.sql.sqlite import SqliteFile
from thinkact.toolsets.support import check_positive

_CONNECTING = 10.0  # seconds allowed on top of the query's own
_SHOWN_TABLES, _SHOWN_SCHEMA = 12, 2000  # the most tables, and characters, that the prompt holds
_SCHEMA_LIFE = 300.0  # seconds
QUERY_NOTE = "thinkact.sql"

_SMALL_TABLE = 500  # rows. To prove a value absent from a larger one could outlast the query.
_LONGEST_VALUE = 60
_MOST_TRIED = 4
_NOTHING = re.compile(r".*\n(\(no rows\)|NULL|0)")  # the last two are a sum and a count
_COMPARED = re.compile(r"\b(\w{1,64}) ?= ?'([^'\\]{2,60})'(?!')")


def sqlite_path(database: str) -> Path | None:
    """The file that a path or a sqlite:/// URL names, or `None` for any other URL."""
    if url := re.match(r"sqlite(?:\+\w+)?://(?:/([^?]*))?", database):
        return Path(url[1] or "")
    return None if "://" in database else Path(database)


def _is_spreadsheet(name: str) -> bool:
    """An input guard that changes a file's text adds .txt to its name."""
    return bool(re.search(r"(?i)\.(csv|tsv|xls[xmb]?|ods)(\.txt)?$", name))


class SQL(Toolset):
    """List, describe and query the tables of a database or of spreadsheets. Nothing is written.

    Spreadsheets that a user attaches are tables too, in that thread alone, except beside a server.

    Args:
        database: The path of a SQLite file, a CSV file, a workbook or a folder of spreadsheets,
            or a SQLAlchemy URL. With none, there are only the attached spreadsheets.
        max_rows: The most rows that one query shows.
        timeout: Seconds after which a query is stopped.
        read_only_account: Your word that the URL's account can only read. It is needed for
            databases other than SQLite, PostgreSQL, MySQL and MariaDB, and for PostgreSQL
            functions that could act, such as `dblink`.
    """

    def __init__(
        self,
        database: str | os.PathLike[str] | None = None,
        *,
        max_rows: int = 100,
        timeout: float = 30,
        read_only_account: bool = False,
    ) -> None:
        check_positive(max_rows=max_rows, timeout=timeout)
        self._database: SqlSource | None = None
        self._files: Path | None = None
        """The spreadsheet, or the folder of them, that stands in for a database."""
        path = None if database is None else sqlite_path(os.fspath(database))
        if path and path.expanduser().is_dir() and database and "://" not in os.fspath(database):
            self._files = path.expanduser().resolve()
        elif path and _is_spreadsheet(path.name) and path.expanduser().is_file():
            self._files = path.expanduser().absolute()
        elif path:
            self._database = SqliteFile(path, timeout)
        elif database is not None:
            from thinkact.toolsets.sql.server import ServerDatabase

            self._database = ServerDatabase(os.fspath(database), timeout, read_only_account)
        self._takes_attachments = database is None or path is not None
        self._stores = PerProcess(SheetStores)
        self._max_rows, self._timeout = int(max_rows), timeout
        self._schema, self._schema_expires = "", 0.0
        self._outline = ""
        """The schema without the sample values that a spreadsheet's has."""
        self._tools = marked_methods(self)
        for each in self._tools:
            each.timeout = timeout + _CONNECTING

    @property
    def name(self) -> str:
        name = self._database.name if self._database else self._files and self._files.stem
        return re.sub(r"\W+", "_", name or "attachments")

    @property
    def instructions(self) -> str:
        return self._instructions(self._schema)

    @property
    def guarded_instructions(self) -> str:
        return self._instructions(self._outline)

    def _instructions(self, schema: str) -> str:
        if not (self._database or self._files):
            return say("en", "tables.attachments_only")
        dialect = self._database.dialect if self._database else "SQLite"
        opening = f"You can read the {dialect} database {self.name}."
        if schema:
            advice = "Plan one query that answers the whole question. Join tables to get names."
            return f"{opening} Its tables:\n{schema}\n{advice}"
        return f"{opening} Look up its tables and columns before you write a query."

    def tools(self) -> Sequence[Tool]:
        return ()

    async def discover(self) -> Sequence[Tool]:
        """Refresh the schema. Tools given here are renamed if another database has them too."""
        if self._files or (self._database and time.monotonic() >= self._schema_expires):
            self._schema_expires = time.monotonic() + _SCHEMA_LIFE
            self._schema, self._outline = await in_new_thread(self._small_schemas)
        return self._tools

    async def before_turn(self, context: Context[Any]) -> str | None:
        """Tell the model of the tables that come with the message."""
        return await self._about(context.attached, context)

    async def pinned(self, context: Context[Any]) -> str | None:
        return await self._about(await _attached_so_far(context), context)

    async def after_turn(self, context: Context[Any]) -> None:
        if files := await _attached_so_far(context):
            await in_new_thread(lambda: self._stores.get().release(files))

    async def on_erase(self, user: str) -> None:
        await in_new_thread(remove_abandoned)
        self._stores.get().clear(own=False)  # other users' attachments load again when needed

    async def aclose(self) -> None:
        self._stores.get().clear(own=True)

    async def _about(self, files: Sequence[File], context: Context[Any]) -> str | None:
        names = {file.name for file in files if _is_spreadsheet(file.name)}
        if not (names and self._takes_attachments):
            return None

        def load() -> SqlSource:
            with self._source(context) as source:
                return source

        try:
            source = await in_new_thread(load)
        except ToolError:  # the tools will report it
            return None
        assert isinstance(source, SheetDatabase)
        tables, problems = source.stores[-1].of(names)
        schema = "\n".join(table.definition(context.language) for table in tables)
        if len(schema) > _SHOWN_SCHEMA:
            schema = clip(", ".join(table.name for table in tables), _SHOWN_SCHEMA)
        said = [say(context.language, "tables.attached", tables=schema)] if tables else []
        return "\n".join([*said, *problems])

    @contextmanager
    def _source(self, context: Context[Any] | None) -> Iterator[SqlSource]:
        """What this thread can query. Spreadsheets that are new or changed are loaded now."""
        files = _attached(context) if context and self._takes_attachments else []
        if self._database and not files:
            yield self._database
            return
        stores, language = [], context.language if context else "en"
        if self._files:
            stores.append(self._stores.get().at(self._files, _is_spreadsheet))
        with ExitStack() as held:
            if files:
                own = self._database.tables() if self._database else []
                taken = [*own, *(name for store in stores for name in store.tables)]
                stores.append(held.enter_context(self._stores.get().holding(files, taken)))
            if not stores:
                raise ToolError(say(language, "tables.none_attached"))
            base = self._database if isinstance(self._database, SqliteFile) else None
            yield SheetDatabase(base, stores, self._timeout, language)

    def _small_schemas(self) -> tuple[str, str]:
        """The schema and its outline, if short. Without one, a small model guesses columns."""
        try:
            with self._source(None) as source:
                tables = source.tables()
                if len(tables) > _SHOWN_TABLES:
                    return "", ""
                outline = schema = "\n".join([*map(source.definition, tables), *_problems(source)])
                if isinstance(source, SheetDatabase):
                    outline = "\n".join([*map(source.outline, tables), *source.problems])
        except ToolError:  # the tools will report it, if the run needs them
            return "", ""
        return (
            schema if len(schema) <= _SHOWN_SCHEMA else "",
            outline if len(outline) <= _SHOWN_SCHEMA else "",
        )

    @tool(read_only=True)
    def list_tables(self, context: Context[Any] | None = None) -> str:
        """List the database's tables."""
        with self._source(context) as source:
            return (
                "\n".join([*source.tables(), *_problems(source)]) or "The database has no tables."
            )

    @tool(read_only=True)
    def describe_table(self, table: str, context: Context[Any] | None = None) -> str:
        """Show a table's columns and keys."""
        with self._source(context) as source:
            tables = source.tables()
            if table not in tables:
                known = {name.lower(): name for name in tables}
                wanted = table.strip("\"'`[] ").lower()
                if wanted not in known:
                    near = difflib.get_close_matches(wanted, known, n=10, cutoff=0)
                    names = ", ".join(known[name] for name in near) or "none"
                    raise ToolError(f"There is no table {table!r}. The nearest are: {names}.")
                table = known[wanted]
            return source.definition(table)

    @tool(read_only=True)
    def run_query(self, sql: str, context: Context[Any] | None = None) -> str:
        """Run one SELECT statement. The rows come as CSV."""
        sql = unfenced(sql)
        with self._source(context) as source:
            warnings = _warnings(source, sql, self._max_rows + 1)
            with source.select(sql, self._max_rows + 1) as (columns, rows):
                text = as_csv(columns, rows, self._max_rows)
            if context and context.key:
                context.notes[QUERY_NOTE] = sql  # as it ran, which an interceptor may have changed
            return "\n".join([_with_advice(source, sql, text), *warnings])

    def whole_result(self, sql: str, context: Context[Any], max_cells: int) -> QueryResult:
        """Every row of a query, for a chart or a file. One with more cells is refused."""
        with self._source(context) as source:
            if not any(mentions(sql, table.rpartition(".")[2]) for table in source.tables()):
                raise ToolError(say(context.language, "tables.reads_no_table"))
            warnings = _warnings(source, sql, max_cells + 1)
            with source.select(sql, max_cells + 1) as (columns, rows):
                result = QueryResult.of(columns, rows, max_cells, context.language)
            return result._replace(warnings=warnings)


def _has_spreadsheets(context: Context[Any]) -> bool:
    return any(_is_spreadsheet(f.name) for f in (context.thread.files if context.thread else ()))


async def _attached_so_far(context: Context[Any]) -> list[File]:
    if context.thread and _has_spreadsheets(context):
        await context.thread.aload()
    return _attached(context)


def _attached(context: Context[Any]) -> list[File]:
    """The spreadsheets that the thread's user has sent: of each name, the latest."""
    events = context.thread.log if context.thread and _has_spreadsheets(context) else []
    sent = [file for event in events if isinstance(event, UserMessage) for file in event.files]
    files = (file for file in [*sent, *context.attached] if _is_spreadsheet(file.name))
    return list({file.name: file for file in files}.values())


def _problems(source: SqlSource) -> list[str]:
    return [f"[{each}]" for each in source.problems] if isinstance(source, SheetDatabase) else []


def _warnings(source: SqlSource, sql: str, rows: int) -> list[str]:
    found = source.check(sql, rows) if isinstance(source, SheetDatabase) else []
    return [f"[{each}]" for each in found]


def _with_advice(database: SqlSource, sql: str, result: str) -> str:
    """Say why a query may have found nothing, as when it asks for 'open' and the value is 'OPEN'.

    Such a near miss is raised as an error, since a small model ignores a note and reports "none".
    """
    if "'" not in sql or not _NOTHING.fullmatch(result):
        return result
    compared = _COMPARED.findall(sql)[:_MOST_TRIED]
    tables = _tables_in(database, sql) if compared else []
    for column, guess in compared:
        if meant := _meant(database, tables, column, guess):
            raise ToolError(
                f"Nothing was found with {column} = {guess!r}. Did you mean {column} = {meant!r}?"
            )
    return f"{result}\n[If you guessed a value, see the real ones with SELECT DISTINCT.]"


def _tables_in(database: SqlSource, sql: str) -> list[str]:
    words = set(re.findall(r"\w+", sql.lower()))
    with suppress(ToolError):
        return [table for table in database.tables() if table.lower() in words]
    return []


def _meant(database: SqlSource, tables: list[str], column: str, guess: str) -> str | None:
    """The value that `guess` probably stands for.

    None if any table may hold the guess itself, so that a true zero never becomes an error.
    """
    queries = [f"SELECT {column} FROM {table}" for table in tables]  # single words of the query
    texts: list[str] = []
    for query in queries:
        values = _first(database, query)
        if len(values) > _SMALL_TABLE:
            return None
        texts += (text for text in values if isinstance(text, str) and len(text) <= _LONGEST_VALUE)
    # Only at the start, as "unpaid" is no spelling of "paid", nor "A-10" of "A-1".
    begins = re.compile(rf"{re.escape(guess)}(?!\d)", re.IGNORECASE)
    near = min(filter(begins.match, texts), key=len, default=None)
    if near and any(_first(database, f"{query} WHERE {column} = '{guess}'") for query in queries):
        return None
    return near


def _first(database: SqlSource, sql: str) -> list[Any]:
    """The first column of a query's first rows."""
    with suppress(ToolError), database.select(sql, _SMALL_TABLE + 1) as (_, rows):
        return [row[0] for row in islice(rows, _SMALL_TABLE + 1)]
    return []  # the column is another table's
