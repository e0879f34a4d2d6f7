"""The cells of a workbook, typed or as text."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import cast

import python_calamine as calamine

from thinkact.readers.document import (
    LOCKED,
    MAX_CELLS,
    MAX_ROWS,
    Cell,
    Document,
    NotReadable,
    Part,
    Sheet,
    from_pages,
    hidden_gap,
    table_text,
)
from thinkact.readers.office import XmlPart

NOT_CALCULATED = "#NOT CALCULATED"

# The attributes and the value of a cell that has a formula.
_FORMULA = re.compile(
    rb"<(?:\w+:)?c ([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^<]*<[^>]*>)"
    rb"\s*(?:<(?:\w+:)?v\b[^>/]*>([^<]*))?"
)
_ADDRESS = re.compile(rb"""\br=["']([A-Z]{1,3})(\d+)""")
# In a number format: `[$€-407]`, or a currency's sign or code as plain text.
_CURRENCY = re.compile(
    r'\[\$([^-\]]+)|(?<!\[)((?:US|HK|NT)?[$¥￥€£₹₩₽元])|" ?([A-Z]{3}|zł|Kč|kr) ?"'
)
# The record that begins a workbook of Excel 97, followed by the one that holds its password.
_LOCKED_XLS = re.compile(rb"\x09\x08\x10\0\0\x06\x05\0.{12}(\x86\0\0\0)?\x2f\0", re.S)


def sheets(data: bytes, *, for_text: bool = False) -> list[Sheet]:
    workbook = _opened(data)
    names = zipfile.ZipFile(io.BytesIO(data)).namelist() if data.startswith(b"PK") else []
    has_merged = "mimetype" not in names  # calamine cannot tell them in OpenDocument
    main = XmlPart.main(data) if "_rels/.rels" in names and "xl/workbook.bin" not in names else None
    found, cells, looks = [], 0, _looks(main, for_text) if main else {}
    for index, about in enumerate(workbook.sheets_metadata):
        if about.typ != calamine.SheetTypeEnum.WorkSheet:
            continue
        sheet = workbook.get_sheet_by_index(index, load_merged_cells=has_merged)
        pending = _not_calculated(main, about.name) if main else []
        ends = [sheet.end or (-1, -1), *pending]
        height, width = (max(numbers) + 1 for numbers in zip(*ends, strict=True))
        if (cells := cells + height * width) > MAX_CELLS:
            raise NotReadable(f"has more than the limit of {MAX_CELLS:,} cells. Split it.")
        height = min(height, MAX_ROWS + 1) if for_text else height
        rows = [
            list(map(_typed, row)) for row in sheet.to_python(False, height, preserve_errors=True)
        ]
        if pending:
            rows += [[]] * (height - len(rows))
            rows = [row + [None] * (width - len(row)) for row in rows]
            for row, column in pending:
                if row < height and not rows[row][column]:
                    rows[row][column] = NOT_CALCULATED
        if main and looks:
            _apply(looks, _xml(main, about.name), rows, for_text)
        ranges = sheet.merged_cell_ranges if has_merged else None
        merged = [(*first, *last) for first, last in ranges or ()]
        hidden = about.visible != calamine.SheetVisibleEnum.Visible
        found.append(Sheet(about.name, rows, hidden, merged))
    return found


def document(data: bytes) -> Document:
    """A part for each sheet that Excel shows, and that is not empty."""
    found = sheets(data, for_text=True)
    shown, hidden = [sheet for sheet in found if not sheet.hidden], hidden_gap(found)
    parts = [Part(text, f"sheet {sheet.name}") for sheet in shown if (text := _text(sheet))]
    if hidden and not parts:
        raise NotReadable(f"has no text in its visible sheets. {hidden}")
    long = ", ".join(f"sheet {sheet.name}" for sheet in shown if len(sheet.rows) > MAX_ROWS)
    cut = long and f"Cut after {MAX_ROWS:,} rows: {long}."
    return Document(from_pages(parts).parts, f"{cut} {hidden}".strip())


def _opened(data: bytes) -> calamine.CalamineWorkbook:
    # Given bytes, calamine says only that no format fitted, whatever the cause.
    try:
        return calamine.load_workbook(io.BytesIO(data))
    except calamine.CalamineError as error:
        if isinstance(error, calamine.PasswordError) or _LOCKED_XLS.search(data):
            raise NotReadable(LOCKED) from None
    # It is stricter than Excel about the archive's headers, so they are written afresh.
    with suppress(calamine.CalamineError, zipfile.BadZipFile):
        old, copy = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
        with zipfile.ZipFile(copy, "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
        return calamine.load_workbook(io.BytesIO(copy.getvalue()))
    raise NotReadable("is damaged, or has too many cells.")


def _not_calculated(main: XmlPart, name: str) -> list[tuple[int, int]]:
    """The row and column of each formula that has no result yet, which calamine takes for empty.

    Programs that write formulas leave the results out, or make them all 0 and ask Excel for them.
    """
    blank, zero, has_results = [], [], False
    for xml in _xml(main, name):
        for cell, value in _FORMULA.findall(xml) if b"f>" in xml or b"f " in xml else ():
            if not value and not re.search(rb"""\bt=["']str""", cell):  # or it is the text ""
                blank.append(cell)
            elif value == b"0":
                zero.append(cell)
            else:
                has_results = True
    if not has_results and main.root.find("calcPr[@fullCalcOnLoad='1']") is not None:
        blank += zero
    return [place for cell in blank if (place := _place(cell))]


def _xml(main: XmlPart, name: str) -> Iterator[bytes]:
    """A sheet's XML, in blocks of whole rows."""
    link = next((e.get("r:id") for e in main.root.iter("sheet") if e.get("name") == name), None)
    with main.open(link) as file:
        rest = b""
        while block := file.read(1 << 22):
            xml, _, rest = (rest + block).rpartition(b"row>")
            yield xml


def _place(attributes: bytes) -> tuple[int, int] | None:
    if not (found := _ADDRESS.search(attributes)):
        return None
    return int(found[2]) - 1, reduce(lambda n, letter: n * 26 + letter - 64, found[1], 0) - 1


def _looks(main: XmlPart, for_text: bool) -> dict[int, str]:
    """By style, what its number format adds to the meaning: "%", a currency, or "000" for 007.

    calamine does not give formats. A table needs no "%", and a currency only beside another.
    """
    looks = {}
    for styles in main.of_kind("styles"):
        codes = {
            e.get("numFmtId"): e.get("formatCode", "") for e in styles.root.iterfind("*/numFmt")
        }
        codes = {"9": "0%", "10": "0.00%"} | codes
        for number, style in enumerate(styles.root.iterfind("cellXfs/xf")):
            code = codes.get(style.get("numFmtId"), "").partition(";")[0]
            if re.fullmatch("00+", code):
                looks[number] = code
            elif found := _CURRENCY.search(re.sub(r"_.|\\", "", code)):
                looks[number] = found[found.lastindex or 0].replace("￥", "¥")
            elif for_text and "%" in re.sub(r'"[^"]*"|[\\_].', "", code):
                looks[number] = "%"
    padding = {number: look for number, look in looks.items() if look.isdigit()}
    return looks if for_text or len({*looks.values()} - {*padding.values()}) > 1 else padding


def _apply(
    looks: dict[int, str], xml: Iterator[bytes], rows: list[list[Cell]], for_text: bool
) -> None:
    """Make text of the numbers that have one of those looks. No digit is rounded away."""
    styles = b"|".join(b"%d" % number for number in looks)
    styled = re.compile(rb"""<(?:\w+:)?c ([^>]*?\bs=["'](%s)["'][^>]*)""" % styles)
    columns: dict[int, dict[str, list[int]]] = {}
    for cell, style in (found for block in xml for found in styled.findall(block)):
        row, column = _place(cell) or (len(rows), 0)
        if row < len(rows) and column < len(rows[row]) and type(rows[row][column]) in (int, float):
            columns.setdefault(column, {}).setdefault(looks[int(style)], []).append(row)
    for column, by_look in columns.items():
        for look, numbers in by_look.items():
            for row in numbers if for_text or look.isdigit() or len(by_look) > 1 else ():
                rows[row][column] = _with_look(cast(float, rows[row][column]), look)


def _with_look(number: float, look: str) -> Cell:
    if look == "%":
        return f"{number * 100:.15g}%"
    if look.isdigit():
        return str(number).zfill(len(look)) if isinstance(number, int) and number >= 0 else number
    # Three digits after a point could be taken for thousands.
    return re.sub(r"\.\d{3}$", r"\g<0>0", f"{number:.15g}") + f" {look}"


def _typed(cell: Cell | calamine.CellError) -> Cell:
    if isinstance(cell, calamine.CellError):
        return cell.value
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


def _text(sheet: Sheet) -> str:
    rows = sheet.rows[:MAX_ROWS]
    for top, column, bottom, _ in sheet.merged:  # so that each row makes sense by itself
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    used = sorted({index for row in rows for index, cell in enumerate(row) if cell is not None})
    return table_text((_shown(row[index]) for index in used) for row in rows)


def _shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # as many digits as Excel keeps
    return "" if cell is None else str(cell)
