"""Why a query found nothing: a model compares a column with 'open' where it holds 'OPEN'."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from thinkact.core.errors import ToolError
from thinkact.toolsets.sql.database import Database

_SMALL_TABLE = 500  # rows. To prove a value absent from a larger one could outlast the query.
_LONGEST_VALUE = 60
_MOST_TRIED = 4
_NOTHING = re.compile(r".*\n(\(no rows\)|NULL|0)")  # the last two are a sum and a count
_COMPARED = re.compile(r"\b(\w{1,64}) ?= ?'([^'\\]{2,60})'(?!')")


def with_advice(database: Database, sql: str, result: str) -> str:
    """A near miss is raised, since a small model reads past a note and reports "none"."""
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


def _tables_in(database: Database, sql: str) -> list[str]:
    words = set(re.findall(r"\w+", sql.lower()))
    with suppress(ToolError):
        return [table for table in database.tables() if table.lower() in words]
    return []


def _meant(database: Database, tables: list[str], column: str, guess: str) -> str | None:
    """Only if no table can hold the guess, or a true zero would become an error."""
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


def _first(database: Database, sql: str) -> list[Any]:
    with suppress(ToolError), database.select(sql, _SMALL_TABLE + 1) as (_, rows):
        return [row[0] for row in islice(rows, _SMALL_TABLE + 1)]
    return []  # the column is another table's
