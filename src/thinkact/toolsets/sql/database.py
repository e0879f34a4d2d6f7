"""What the SQL tools need from a database, and how its rows are shown."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from thinkact.core.errors import ToolError
from thinkact.core.messages import Language
from thinkact.core.wording import say

MAX_CELL = 2000  # characters
MAX_RESULT = 20_000
MAX_WHOLE = 50_000_000  # characters of text in a result that is not for the model

_PRIVATE = re.compile(r"(?i)\b(journal_(threads|events|claims)|thinkact_(formats|memory\w*))\b")
# These give a table's content without naming it: as samples, as raw pages or files, or as XML.
_INDIRECT = re.compile(
    r"(?i)\b(sqlite_(stat[34]|dbpage|dbdata)|pg_(stats|statistic|toast|read_\w*file)\w*"
    r"|get_raw_page|bt_page_items|lo_import|(table|schema|database)_to_xml\w*)\b"
)

Rows = tuple[Sequence[str], Iterable[Sequence[Any]]]
"""The names of the columns, and the rows."""


def unfenced(sql: str) -> str:
    fenced = re.fullmatch(r"```(?:\w*\n)?(.*)```", sql.strip(), re.S)
    return fenced[1] if fenced else sql


def mentions(sql: str, name: str) -> bool:
    """Whether a query has the name of a table or a column in it."""
    escaped = re.escape(name).replace('"', '""?')
    return bool(re.search(rf"(?<!\w){escaped}(?!\w)", sql, re.IGNORECASE))


def without_private(tables: list[str]) -> list[str]:
    """All but the tables of a journal or a memory, which hold every user's conversations.

    Those come with thinkact_formats. Without it, a journal_events is the application's own.
    """
    if not any(mentions(table, "thinkact_formats") for table in tables):
        return tables
    return [table for table in tables if not _PRIVATE.search(table)]


def check_private(sql: str, tables: Callable[[], list[str]], *more: re.Pattern[str]) -> None:
    """Refuse a query that could read a journal or a memory, if one is among all the `tables`.

    Args:
        more: The dialect's other ways to hide a table's name.
    """
    for pattern in (_PRIVATE, _INDIRECT, *more):
        if (found := pattern.search(sql)) and without_private(names := tables()) != names:
            raise ToolError(f"A query cannot use {found[0]}, which reaches private tables.")


class SqlSource(Protocol):
    """A database. Every method opens a connection of its own, and fails with a `ToolError`."""

    name: str
    dialect: str

    def tables(self) -> list[str]: ...

    def definition(self, table: str) -> str: ...

    def select(self, sql: str, rows: int) -> AbstractContextManager[Rows]:
        """Run a query, of which the caller will read no more than `rows` rows."""


class QueryResult(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]
    warnings: Sequence[str] = ()
    """What the model must know of these rows, each in brackets."""

    @classmethod
    def of(
        cls, columns: Sequence[str], rows: Iterable[Sequence[Any]], cells: int, language: Language
    ) -> QueryResult:
        """All the rows. If there are too many it raises, as a part must not pass for the whole."""
        kept: list[tuple[Any, ...]] = []
        most, size = cells // max(len(columns), 1), 0
        for row in rows:
            kept.append(tuple(row))
            size += sum(len(value) for value in row if isinstance(value, str | bytes))
            if len(kept) > most or size > MAX_WHOLE:
                raise ToolError(say(language, "tables.too_many_rows", rows=len(kept) - 1))
        return cls(list(columns), kept)


def is_number(value: Any) -> bool:
    return type(value) in (int, float, Decimal) and math.isfinite(value)


def too_slow(seconds: float) -> str:
    return f"The query was stopped after {seconds:g} seconds. Write a cheaper one."


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]], max_rows: int) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    count = 0
    for row in rows:
        if count >= max_rows or text.tell() > MAX_RESULT:
            advice = "Aggregate, filter, or page with LIMIT and OFFSET."
            return f"{text.getvalue()}[Only the first {count} rows are shown. {advice}]"
        writer.writerow(map(_cell, row))
        count += 1
    return text.getvalue().removesuffix("\n") if count else f"{text.getvalue()}(no rows)"


def _cell(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview) and len(value) > 32:
        return f"<{len(value)} bytes>"
    text = whole_cell(value)
    return text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}[cut: {len(text)} characters]"


def whole_cell(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bytes | bytearray | memoryview):
        return f"0x{value.hex()}"
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
