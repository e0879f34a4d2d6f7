"""A query's result as a CSV file or a workbook, in which text stays text."""

from __future__ import annotations

import csv
import io
import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import chain
from typing import Any

from thinkact.core.errors import ToolError, needs_extra
from thinkact.core.messages import Language
from thinkact.core.wording import say
from thinkact.toolsets.sql.database import QueryResult, is_number, whole_cell

_EXCEL_ROWS, _EXCEL_CELL = 1_048_575, 32_767
# Some spreadsheet programs start a formula after spaces, or with the full-width signs.
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@＝＋－＠]")
_DAY = re.compile(r"(19[1-9]|[2-9]\d\d)\d-\d\d-\d\d( \d\d:\d\d:\d\d)?")


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as a spreadsheet keeps
    return "" if value is None else whole_cell(value)


def as_csv_file(result: QueryResult) -> bytes:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    text = io.StringIO()
    # Text is always quoted, so that a program that splits at semicolons finds no formula in it.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_csv_cell, row) for row in chain([result.columns], result.rows))
    return text.getvalue().encode("utf-8-sig", "replace")


def _csv_cell(value: Any) -> Any:
    if is_number(value):
        return Decimal(as_text(value))
    return f"'{text}" if _FORMULA.match(text := as_text(value)) else text


def as_xlsx_file(result: QueryResult, language: Language) -> bytes:
    with needs_extra("reports", "An xlsx file"):
        import xlsxwriter  # type: ignore[import-untyped]

    if len(result.rows) > _EXCEL_ROWS:
        raise ToolError(say(language, "tables.too_many_rows", rows=_EXCEL_ROWS))
    with xlsxwriter.Workbook(data := io.BytesIO(), {"constant_memory": True}) as workbook:
        sheet, bold = workbook.add_worksheet(), workbook.add_format({"bold": True})
        day = workbook.add_format({"num_format": "yyyy-mm-dd"})
        moment = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        for place, name in enumerate(result.columns):
            texts = [name, *(as_text(row[place]) for row in result.rows[:100])]
            width = max(len(text.encode("gb18030", "replace")) for text in texts)  # Chinese is 2
            sheet.set_column(place, place, min(max(width + 2, 10), 60))
            _write_text(sheet, 0, place, name, bold)
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(result.rows, 1):
            for place, value in enumerate(row):
                if is_number(value) and (isinstance(value, float) or abs(value) < 10**15):
                    sheet.write_number(number, place, value)  # a longer id would lose its end
                elif when := _moment(text := as_text(value)):
                    sheet.write_datetime(number, place, when, moment if " " in text else day)
                elif len(text) > _EXCEL_CELL:
                    raise ToolError(say(language, "tables.cell_too_long", row=number))
                elif text:
                    _write_text(sheet, number, place, text)
    return data.getvalue()


def _write_text(sheet: Any, row: int, place: int, text: str, *style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # In one piece, the library would take it for its own markup and not escape it.
        sheet.write_rich_string(row, place, text[0], text[1], text[2:], *style)
    else:
        sheet.write_string(row, place, text, *style)


def _moment(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text) if _DAY.fullmatch(text) else None
    return None
