"""Why a query found nothing: a model compares a column with 'open' where it holds 'OPEN'."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice, product

from thinkact.core.errors import ToolError
from thinkact.toolsets.sql.database import Database

_SAMPLE = 500  # rows
_LONGEST_VALUE = 60
_MOST_TRIED = 4
_NOTHING = re.compile(r".*\n(\(no rows\)|NULL|0)")  # the last two are a sum and a count
_COMPARED = re.compile(r"\b(\w{1,64}) ?= ?'([^']{2,60})'")
_TABLE = re.compile(r"\b(?:FROM|JOIN)\s+(\w+)", re.IGNORECASE)


def with_advice(database: Database, sql: str, result: str) -> str:
    """A near miss is raised, since a small model reads past a note and reports "none"."""
    if "'" not in sql or not _NOTHING.fullmatch(result):
        return result
    pairs = product(_COMPARED.findall(sql), _TABLE.findall(sql))
    for (column, guess), table in islice(pairs, _MOST_TRIED):
        values = _first_texts(database, table, column)
        # Only at the start, as "unpaid" is no spelling of "paid", nor "A-10" of "A-1".
        begins = re.compile(rf"{re.escape(guess)}(?!\d)", re.IGNORECASE)
        near = list(filter(begins.match, values))
        if near and guess not in near:
            raise ToolError(
                f"Nothing was found with {column} = {guess!r}. "
                f"Did you mean {column} = {min(near, key=len)!r}?"
            )
    return f"{result}\n[If you guessed a value, see the real ones with SELECT DISTINCT.]"


def _first_texts(database: Database, table: str, column: str) -> list[str]:
    sql = f"SELECT {column} FROM {table}"  # both are single words of the query
    with suppress(ToolError), database.select(sql, _SAMPLE) as (_, rows):
        values = (row[0] for row in islice(rows, _SAMPLE))
        return [text for text in values if isinstance(text, str) and len(text) <= _LONGEST_VALUE]
    return []  # the column is another table's
