"""Where the table is in a CSV file or a sheet: its rows, its header, and what is not data."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from itertools import chain, islice, pairwise, zip_longest
from typing import Any, NamedTuple

from thinkact.core.decoding import find_encoding
from thinkact.readers import Sheet, UnreadableFile
from thinkact.readers.document import Cell
from thinkact.toolsets.sql.cells import Written, is_typed, is_unit, meaning
from thinkact.toolsets.support import is_binary

Line = tuple[int, list[Written]]
"""A row that is not empty: its number as a spreadsheet shows it, and its cells."""

MAX_ROWS, MAX_COLUMNS = 5_000_000, 500
_WIDEST = 16_384  # cells in a row, empty ones too, as in Excel
_HEAD = 50  # rows in which the separator and the header are looked for
_WIDE = rb"(?s).{0,2000}?(?:[ -~\r\n\t]\0){6}"  # letters with a NUL after each
_TITLE_ROWS, _PAGE_ROWS = 5, 20  # the most rows of a title, and the fewest of a printed page
_PAGE_MARK = re.compile(r"(?i)\b(page|seite)\s*\d|\bcontinued\b|第\s*\d+\s*页|续表|[(（]续[)）]")
_HAS_AMOUNT = re.compile(r"(?<![A-Za-z0-9])(?!(19|20)\d\d\b)\d")  # unlike Q1 or a year
_END = "\uffff"  # a last line, which a quotation that never closes swallows


class CsvRows:
    """The rows of a CSV file. They can be read again and again, and are never all in memory."""

    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        if max(data.count(b"\n"), data.count(b"\r")) > MAX_ROWS + 1:
            raise UnreadableFile(f"{name} has more than the limit of {MAX_ROWS:,} rows. Split it.")
        self.encoding = find_encoding(data)
        head = list(islice(self._lines(), _HEAD))
        if is_binary(start := "".join(head)):
            raise UnreadableFile(f"{name} is not a CSV file or a workbook.")
        if self.encoding.name != "utf_16" and re.match(_WIDE, data):
            raise UnreadableFile(f"{name} is UTF-16 with no byte-order mark. Save it as UTF-8.")
        if re.match(r"\s*<(\?xml|!doctype|html|table|meta|head)", start, re.I):
            raise UnreadableFile(f"{name} is a web page or XML. Open it in Excel and save as xlsx.")
        if any(max(map(line.count, ",;\t|")) > _WIDEST for line in head):
            raise too_wide(name)
        declared = re.match(r'"?sep=(.)"?\s*$', start, re.I | re.M)
        self.separator = declared[1] if declared else max(",;\t|", key=lambda s: _fit(head, s))

    def _lines(self) -> Iterator[str]:
        codec = self.encoding.name.replace("utf_8", "utf_8_sig")
        lines = io.TextIOWrapper(io.BytesIO(self._data), codec, "replace")
        if b"\0" in self._data or self._data.find(BOM_UTF8, 1) > 0:  # padded, or files joined
            return (line.replace("\0", "").removeprefix("\ufeff") for line in lines)
        return lines

    def __iter__(self) -> Iterator[Line]:
        last = ""

        def remembered() -> Iterator[str]:
            nonlocal last
            for line in self._lines():
                yield (last := line)

        reader = csv.reader(remembered(), strict=True, **_dialect(self.separator))
        number = 0
        while True:
            number, before = number + 1, reader.line_num
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                row = self._despite(error, last if reader.line_num == before + 1 else "", number)
            if len(row) > _WIDEST:
                raise too_wide(self._name)
            cells: list[Written] = list(map(str.strip, row))
            if any(cells) and not (len(row) == 1 and row[0].startswith(("```", "sep="))):
                yield number, cells

    def _despite(self, error: csv.Error, line: str, number: int) -> list[str]:
        """A row with text after a closing quote, as in `"a" ,b`, if that is all that is wrong."""
        with suppress(csv.Error):
            rows = list(csv.reader([line, _END], **_dialect(self.separator)))
            if line and len(rows) == 2:
                return rows[0]
        cause = 'a " that is never closed'
        if "limit" in str(error):
            cause += f", or a cell of over {csv.field_size_limit():,} characters"
        raise UnreadableFile(f"Row {number} of {self._name} has {cause}. Correct that row.")


def too_wide(place: str) -> UnreadableFile:
    return UnreadableFile(f"{place} has more than the limit of {MAX_COLUMNS} columns.")


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _fit(head: list[str], separator: str) -> tuple[int, bool]:
    """How many rows it cuts into the same number of cells. In a tie, commas are in the text."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for row in csv.reader(head, **_dialect(separator)):
            widths[len(row)] += 1
    count = max((count for width, count in widths.items() if width > 1), default=0)
    is_likely = count * 2 > widths[1] or count > 1
    return (count, separator != ",") if is_likely else (0, separator == ",")


def sheet_rows(sheet: Sheet) -> list[Line]:
    rows = sheet.rows
    for top, left, bottom, _ in sheet.merged:
        cell = next(iter(rows[top][left:]), None) if top < len(rows) else None
        # A merged label or id belongs to each of its rows. A merged amount must count once.
        if cell is not None and not (isinstance(cell, int | float) and any(rows[top][:left])):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = cell if any(row) else None
    lines = ((number, list(map(_written, row))) for number, row in enumerate(rows, 1))
    return [line for line in lines if filled(line[1])]


def written_sheets(text: str, name: str) -> list[tuple[str, Iterable[Line]]]:
    """The sheets in the text that an input guard has left of a workbook or a TSV file."""
    if re.search(r"^\[Cut after .*\]\Z", text, re.M):
        raise UnreadableFile(f"{name} was too long to be checked whole. Split it.")
    _, *parts = re.split(r"^\[sheet (.*)\]\n", text, flags=re.M)
    if not parts:
        return [("", CsvRows(text.encode(), name))]

    def cells(line: str) -> list[Written]:
        return [c.strip().replace(r"\|", "|") for c in re.split(r"(?<!\\)\|", line)[1:-1]]

    return [
        (title, [row for row in enumerate(map(cells, rows.split("\n")), 1) if any(row[1])])
        for title, rows in zip(parts[::2], parts[1::2], strict=True)
    ]


def _written(cell: Cell) -> Written:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e21 else cell
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(round(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return "" if cell is None else str(cell).strip()


class Header(NamedTuple):
    names: list[str]
    """Empty for a column that has none."""
    skipped: int
    """How many rows come before the data."""
    above: list[Line]
    """The title, and a row of groups or of units."""


class FirstTable:
    """The first table in some rows. Iterating gives those under its header, and can be done once.

    It ends where a gap is followed by another header, or by a new title and the same header.
    """

    def __init__(self, rows: Iterator[Line]) -> None:
        head = list(islice(rows, _HEAD))
        self.header = _find_header(head)
        self.top = [cells for _, cells in head[: self.header.skipped]] if self.header.names else []
        """The header's rows, and the title's."""
        self.repeats: list[int] = []
        """The rows in which the header comes again, and may begin a page or a table."""
        self.rest: Iterator[Line] | None = None
        """The rows from the next table on, once this one has been read."""
        self._rows = chain(head[self.header.skipped :], rows)
        self._header_rows = [head[self.header.skipped - 1][0] if self.header.skipped else 0]
        self._names = max(reversed(self.top), key=lambda row: len(filled(row)), default=[])
        # In a single column, a cell that equals the header may as well be data.
        self._on_each_page = self.top if len(self._names) > 1 else []

    def __iter__(self) -> Iterator[Line]:
        held: list[Line] = []  # short rows: a title if a header follows, and otherwise data
        above: list[Written] = []
        last, spacing, after_gap = self._header_rows[0], math.inf, False
        end: Line = (0, [])
        for line, below in pairwise(chain(self._rows, [end])):
            number, cells = line
            if number - last > spacing and not after_gap:  # some files have a gap after every row
                yield from self._data(held)
                held, after_gap = [], True
            last, spacing = number, min(spacing, number - last)
            repeats = cells in self._on_each_page
            if repeats and cells == self._names:
                begins, is_short = self._begins_again(number, held, after_gap=after_gap), False
            else:
                begins = after_gap and not repeats and self._is_new_header(cells, above, below[1])
                is_short = repeats or len(cells) - cells.count("") < 2
                is_short = is_short or (after_gap and self._is_caption(cells))
            if begins and above:
                self.rest = chain(held, [line], [below] if below[1] else [], self._rows)
                return
            if is_short and len(held) < _TITLE_ROWS:
                held.append(line)
                continue
            if held:
                yield from self._data(held, ends_page=repeats)
            held, after_gap = [], False
            if not repeats:
                above = cells
                yield line
        yield from self._data(held, ends_page=len(self._header_rows) > 1)

    def _begins_again(self, number: int, held: list[Line], *, after_gap: bool) -> bool:
        """Whether the header, repeated under the `held` rows, begins a table and not a page."""
        is_page_long = number - self._header_rows[-1] > _PAGE_ROWS
        self._header_rows.append(number)
        if any(_PAGE_MARK.search(str(cells)) for _, cells in held):
            return False
        has_new_title = any(cells not in self.top for _, cells in held)
        if has_new_title and after_gap:
            return True
        if has_new_title or (after_gap and not (held or is_page_long)):
            self.repeats.append(number)
        return False

    def _data(self, held: list[Line], *, ends_page: bool = False) -> Iterator[Line]:
        """Those that are neither the title again nor a page's number."""
        for number, cells in held:
            if not (cells in self._on_each_page or (ends_page and _PAGE_MARK.search(str(cells)))):
                yield number, cells

    def _is_caption(self, cells: list[Written]) -> bool:
        said = filled(cells)
        return len(said) * 2 <= len(filled(self._names)) and not any(map(is_typed, said))

    def _is_new_header(self, *rows: list[Written]) -> bool:
        """Whether a row has names where the row above or the row below it has numbers or dates."""
        table = list(zip_longest(*rows, self._names, fillvalue=""))
        row, above, below, names = map(list, zip(*table, strict=True))
        if min(len(filled(row)), len(filled(below))) < 2 or not _is_header(row, below):
            return False
        if any(cell == name != "" for cell, name in zip(row, names, strict=True)):
            return True
        is_wide = not self._is_caption(row)  # notes also stand under numbers
        words = [
            str(cell)
            for cell, over, under in zip(row, above, below, strict=True)
            if meaning(cell).kind == "text" and cell != under
            if is_typed(under) or (is_wide and is_typed(over))
        ]
        # One such cell may be data that does not fit, as "about 9" does not.
        return not any(map(is_typed, row)) and len(words) > any(map(_HAS_AMOUNT.search, words))


def _find_header(head: list[Line]) -> Header:
    """The first row of names that is not a title. A row of groups or of units may join it."""
    width = max((len(cells) for _, cells in head), default=0)
    grid = [[*cells, *[""] * (width - len(cells))] for _, cells in head] + [[""] * width] * 2
    counts = [len(filled(cells)) for cells in grid]
    wide = [at for at, count in enumerate(counts) if count * 2 > max(counts)]
    data = len(head)  # where it begins, if it has a number or a date
    for at, (row, below) in enumerate(pairwise(grid[: len(head) + 1])):
        if counts[at] < 2 <= max(counts) and not _names_a_series(row, below):
            continue
        if at > data and counts[at] <= counts[data]:
            break
        if not _is_header(row, below):
            data = at if at in wide and data == len(head) else data
            continue
        names = list(map(_name, row))
        lower = _last_names(grid, at)
        is_unnamed = below[0] == "" and at + 2 < len(head) and _typed_below(row, grid[at + 2])
        if (lower > at or is_unnamed) and all(map(is_unit, filled(below))):
            return Header(names, at + 2, [*head[:at], head[at + 1]])
        is_apart = lower > at and head[lower][0] > head[at][0] + 1
        if is_apart and (counts[lower] > counts[at] or head[at + 1][0] > head[at][0] + 1):
            continue
        fills_gaps = any(cell and not name for name, cell in zip(names, below, strict=True))
        if lower == at + 1 and fills_gaps:
            return Header(_stacked(names, list(map(_name, below))), at + 2, head[: at + 1])
        if at in wide or _typed_below(row, below):
            return Header(names, at + 1, head[:at])
    return Header([], wide[0] if wide else 0, head[: wide[0]] if wide else [])


def _last_names(grid: list[list[Written]], at: int) -> int:
    """The row of names just above the first numbers or dates. `at` itself if there is no other."""
    for lower in range(at + 1, min(at + 6, len(grid) - 1)):
        row, below = grid[lower : lower + 2]
        if not _is_header(row, below):
            break
        if _typed_below(row, below):
            return lower
    return at


def filled(cells: Iterable[Written]) -> list[Written]:
    return [cell for cell in cells if cell != ""]


def _names_a_series(row: Sequence[Written], below: Sequence[Written]) -> bool:
    """Whether this is the header of two columns of which the first has no name."""
    return len(row) == 2 and row[0] == "" and is_typed(below[1])


def _typed_below(row: Sequence[Written], below: Sequence[Written]) -> bool:
    pairs = zip(row, below, strict=True)
    return any(meaning(cell).kind != "blank" and is_typed(under) for cell, under in pairs)


def _is_header(row: Sequence[Written], below: Sequence[Written]) -> bool:
    """Whether its cells are names. Years, months and days in order can be names too."""
    typed = [(meaning(a), meaning(b)) for a, b in zip(row, below, strict=True) if is_typed(a)]
    if all(a.kind == "date" and b.kind == "number" for a, b in typed):
        return bool(filled(row))
    numbers = [str(cell) for cell in row if is_typed(cell)]
    if not all(re.fullmatch("[0-9]{1,4}", number) for number in numbers):
        return False
    steps = {int(second) - int(first) for first, second in pairwise(numbers)}
    if len(numbers) > 1 and all(1900 <= int(number) <= 2100 for number in numbers):
        return len({step > 0 for step in steps}) == 1
    return len(numbers) > 2 and steps == {1} and not is_typed(row[0])


def _name(cell: Written) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def _stacked(groups: list[str], names: list[str]) -> list[str]:
    """Names from two rows. A group's name is kept where the name under it says too little."""
    stacked, group = [], ""
    for above, name in zip(groups, names, strict=True):
        group = above or group
        is_vague = name and (names.count(name) > 1 or is_typed(name))
        stacked.append(f"{group} {name}".strip() if is_vague else name or above)
    return stacked
