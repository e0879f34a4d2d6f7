"""Passing a whole result through the agent's result guards, before it goes into a file."""

from __future__ import annotations

import asyncio
import csv
import io
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from thinkact.core.errors import ToolError
from thinkact.core.wording import say
from thinkact.tools.context import Context
from thinkact.toolsets.sql.database import MAX_RESULT, QueryResult, is_number, whole_cell


async def guarded_rows(result: QueryResult, context: Context[Any]) -> QueryResult:
    """The result as the guards have it. They may change cells and drop rows or columns."""
    parts: list[QueryResult] = []
    for text, part in _batches(result):
        changed = await context.guarded(text, "result")
        kept = part if changed == text else _read_back(changed, part)
        if not kept or (parts and kept.columns != parts[0].columns):
            raise ToolError(say(context.language, "tables.rewritten"))
        parts.append(kept)
        await asyncio.sleep(0)  # other runs go on meanwhile
    return result._replace(columns=parts[0].columns, rows=[row for p in parts for row in p.rows])


def _batches(result: QueryResult) -> Iterator[tuple[str, QueryResult]]:
    """Parts of a result, each also as `run_query` writes it, so that a guard knows its form."""
    start = 0
    while True:
        writer, end = csv.writer(text := io.StringIO(), lineterminator="\n"), start
        writer.writerow(result.columns)
        while end < len(result.rows) and (end == start or text.tell() < MAX_RESULT):
            writer.writerow(map(whole_cell, result.rows[end]))
            end += 1
        yield text.getvalue().removesuffix("\n"), result._replace(rows=result.rows[start:end])
        if (start := end) == len(result.rows):
            return


def _read_back(text: str, before: QueryResult) -> QueryResult | None:
    """The table in a guard's text, if it still is one. A cell that it left keeps its type."""
    try:
        header, *rows = [row or [""] for row in csv.reader(io.StringIO(text), strict=True)]
    except (csv.Error, ValueError):
        return None
    if not set(header) & set(before.columns) or any(len(row) != len(header) for row in rows):
        return None
    known: dict[str, dict[str, Any]] = {name: {} for name in [*before.columns, *header]}
    for row in before.rows:
        for name, value in zip(before.columns, row, strict=True):
            known[name][whole_cell(value)] = value
    numeric = {name for name, cells in known.items() if any(map(is_number, cells.values()))}

    def value_of(name: str, cell: str) -> Any:
        is_new_number = name in numeric and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", cell)
        return known[name].get(cell, Decimal(cell) if is_new_number else cell)

    return QueryResult(header, [tuple(map(value_of, header, row)) for row in rows])
