"""Loading one sheet into a SQLite table, and what the model must know about the result."""

from __future__ import annotations

import marshal
import math
import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import zip_longest
from typing import IO, NamedTuple

from thinkact.core.messages import Language
from thinkact.core.wording import clip, say
from thinkact.readers import UnreadableFile
from thinkact.toolsets.sql.cells import (
    COMMA,
    DATE,
    POINT,
    SheetColumn,
    Value,
    Written,
    is_typed,
    meaning,
    read_as,
)
from thinkact.toolsets.sql.layout import MAX_COLUMNS, CsvRows, FirstTable, Line, filled, too_wide

MAX_TABLES = 50  # in one sheet
_BATCH = 15_000  # cells
_EXAMPLES, _ALL_VALUES = 3, 8  # a column with no more values than the second has all shown
_TOTAL_WORDS = (
    r"(grand |sub-?|sous-)?tot(ale?|als|aal|alt|aux)|(zwischen|gesamt|end)?summe|gesamt(betrag)?"
    r"|insgesamt|summa|i alt|yhteensä|razem|celkem|összesen|toplam|итого|всего"
)
_TOTAL = re.compile(rf"(?i)\b({_TOTAL_WORDS})\b|[合总總小共] *[计計]|^(sum|suma|汇总)\W*$")
_ALSO_NAMES = ("total", "totale", "summa", "razem")
_FOOTNOTE = re.compile(r"(?i)[*#] |(sources?|notes?|备?注|说明|(数据|资料)?来源|制表人?)[:：]")
_ONLY_TOTAL = re.compile(rf"(?i)({_TOTAL_WORDS}|[合总總小共] *[计計])\W*")


class Remark(NamedTuple):
    """An entry of words/tables.toml, kept until the reader's language is known."""

    key: str
    values: dict[str, object]
    column: str | None = None
    """Whose queries must be told: those that use this column, or with "" all on the table."""

    def text(self, language: Language) -> str:
        return say(language, f"tables.{self.key}", **self.values)


class LoadedTable(NamedTuple):
    name: str
    rows: int
    columns: list[str]
    """A line for each, with its type and a few values."""
    remarks: list[Remark]
    types: dict[str, str]

    def definition(self, language: Language) -> str:
        title = say(language, "tables.table", name=quoted(self.name), rows=self.rows)
        remarks = (f"-- {remark.text(language)}" for remark in self.remarks)
        return "\n  ".join([title, *self.columns, *remarks])

    @property
    def outline(self) -> str:
        """Its columns and their types, with nothing from its rows."""
        columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in self.types.items())
        return f"{quoted(self.name)} ({columns})"


@cache
def _is_keyword(word: str) -> bool:
    connection = sqlite3.connect(":memory:")
    try:
        return bool(
            connection.execute(f"SELECT {word} FROM (SELECT 7 AS [{word}])").fetchone() != (7,)
        )
    except sqlite3.Error:
        return True
    finally:
        connection.close()


def quoted(name: str) -> str:
    """A table's or a column's name, as a query must write it."""
    is_word = re.fullmatch(r"[^\W\d]\w*", name)
    is_bare = is_word and not (re.fullmatch("[A-Za-z_]{2,17}", name) and _is_keyword(name))
    return name if is_bare else '"' + name.replace('"', '""') + '"'


def unused(name: str, taken: Iterable[str]) -> str:
    """`name`, with a number after it if it is taken in any letter case."""
    lowered, free, number = {each.lower() for each in taken}, name, 1
    while free.lower() in lowered:
        free = f"{name}_{(number := number + 1)}"
    return free


def load_tables(
    connection: sqlite3.Connection, rows: Iterable[Line], place: str, name: str, taken: list[str]
) -> Iterator[LoadedTable]:
    """Make a table of a sheet, and one of each that stands under its first."""
    rest, names = iter(rows), list(taken)
    for number in range(MAX_TABLES):
        part = FirstTable(rest)
        names.append(unused(name, names))
        if table := _SheetLoader(rows, part, place).load(connection, names[-1]):
            if number or part.rest:
                facts: dict[str, object] = {"place": place, "name": quoted(table.name)}
                table.remarks.append(Remark("several_tables", facts, ""))
            yield table
        if not part.rest:
            return
        rest = part.rest
    raise UnreadableFile(
        f"{place} has more than the limit of {MAX_TABLES} tables, and was not read from row "
        f"{next(rest)[0]} on. Make one table of them, with a column for their titles."
    )


class _SheetLoader:
    """Goes through the rows twice: once to find each column's type, and once to store them."""

    def __init__(self, rows: Iterable[Line], part: FirstTable, place: str) -> None:
        self._rows, self._part, self._place = rows, part, place
        self._header = part.header
        self._columns: list[SheetColumn] = []
        self._used = {place for place, name in enumerate(self._header.names) if name}
        self._left_out: list[Line] = []
        self._kept_totals: list[str] = []
        self._odd: dict[int, list[tuple[int, int, Written]]] = {}
        """By column, each cell that does not fit: its row in the table and in the file."""
        self._spooled: list[int] = []
        """The size of each batch that has been put aside."""
        self._count = 0

    def load(self, connection: sqlite3.Connection, name: str) -> LoadedTable | None:
        """Make the table, unless the sheet is empty."""
        with tempfile.TemporaryFile() as spool:
            self._survey(spool)
            spool.seek(0)
            return self._store(connection, name, spool) if self._used else None

    def _store(self, connection: sqlite3.Connection, name: str, spool: IO[bytes]) -> LoadedTable:
        used = sorted(self._used)
        names: list[str] = []
        for number, place in enumerate(used, 1):
            names.append(unused(self._columns[place].name or f"column_{number}", names))
            self._columns[place].name = names[-1]
        types = {self._columns[place].name: self._columns[place].sql_type for place in used}
        listed = ", ".join(f"{quoted(n)} {type_}" for n, type_ in types.items())
        table = quoted(name)
        connection.execute(f"CREATE TABLE {table} ({listed})")
        insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(used))})"
        for values in self._converted(spool):
            connection.executemany(insert, zip(*(values[place] for place in used), strict=True))
        lines = [_described(connection, table, self._columns[place]) for place in used]
        remarks = list(self._remarks())
        for place, odd in sorted(self._odd.items()):
            column = self._columns[place]
            names.append(side := unused(f"{column.name}_text", names))
            connection.execute(f"ALTER TABLE {table} ADD COLUMN {quoted(side)} TEXT")
            update = f"UPDATE {table} SET {quoted(side)} = ? WHERE _rowid_ = ?"
            connection.executemany(update, ((cell, rowid) for rowid, _, cell in odd))
            lines.append(f"{quoted(side)} TEXT")
            facts = {"count": len(odd), "row": odd[0][1], "value": _literal(odd[0][2])}
            facts |= {"column": quoted(column.name), "side": quoted(side), "unit": column.unit}
            key = "other_unit" if column.mixes_units else f"not_a_{column.kind}"
            remarks.append(Remark(key, facts, column.name))
        return LoadedTable(name, self._count, lines, remarks, types)

    def _survey(self, spool: IO[bytes]) -> None:
        """Find each column's type, and put the batches aside for `_converted`."""
        for lines, is_total in self._batches():
            by_column = list(zip_longest(*(cells for _, cells in lines), fillvalue=""))
            self._widen(len(by_column))
            batch = marshal.dumps(([number for number, _ in lines], by_column, is_total))
            self._spooled.append(spool.write(batch))
            if is_total and _ONLY_TOTAL.fullmatch(_label(lines[0])):
                continue
            for place, cells in enumerate(by_column):
                if place in self._used or cells.count("") < len(cells):
                    self._used.add(place)
                    self._columns[place].see(cells)
        self._widen(len(self._header.names))
        marks = {mark for column in self._columns if column.is_typed for mark in column.marks}
        if isinstance(self._rows, CsvRows) and self._rows.separator == ";":
            usual = marks or {POINT, COMMA}
        else:  # a decimal comma is rare here, so a decimal point anywhere speaks against it
            usual = {COMMA} if marks == {COMMA} else {POINT}
        for column in self._columns:
            column.settle(usual, is_proven=bool(marks))

    def _widen(self, width: int) -> None:
        names = self._header.names + [""] * width
        self._columns += map(SheetColumn, names[len(self._columns) : width])
        if len(self._used) > MAX_COLUMNS:
            raise too_wide(self._place)

    def _batches(self) -> Iterator[tuple[list[Line], bool]]:
        """The rows under the header. One that may be a total comes alone, and is marked.

        The last row may be one whatever it says, as a sum often has no label.
        """
        batch: list[Line] = []
        for line in self._body():
            label = line[1][0] or _label(line)
            is_total = isinstance(label, str) and not label.isdigit() and bool(_TOTAL.search(label))
            if batch and (is_total or len(batch) * max(len(line[1]), len(batch[0][1])) >= _BATCH):
                yield batch, False
                batch = []
            if is_total:
                yield [line], True
            else:
                batch.append(line)
        if batch[:-1]:
            yield batch[:-1], False
        if batch:
            yield batch[-1:], True

    def _body(self) -> Iterator[Line]:
        """The rows under the header, without the notes below the table."""
        width, previous = max(map(len, self._part.top), default=math.inf), None
        notes: list[Line] = []
        for line in self._part:
            number, cells = line
            is_sparse = "" in cells or len(cells) == 1  # a quick test, which most rows fail
            may_end = is_sparse and previous and (notes or self._may_end_at(previous, line))
            # A note that has a comma in it is cut into cells, of which one may be a number.
            if (may_end and self._is_note(cells)) or (notes and len(cells) * 2 <= width < math.inf):
                notes.append(line)
                continue
            if len(cells) > width and filled(cells[int(width) :]):
                raise UnreadableFile(
                    f"Row {number} of {self._place} has more cells than the header. Put quotes "
                    "round the cell that holds a separator, or give every column a name."
                )
            if notes:  # data follows, so they were data too
                yield from notes
                notes = []
            yield (previous := line)
        self._left_out += notes

    def _may_end_at(self, previous: Line, line: Line) -> bool:
        if line[0] > previous[0] + 1 or len(line[1]) == 1:
            return True
        return bool(_FOOTNOTE.match(_label(line)) or _ONLY_TOTAL.fullmatch(_label(previous)))

    def _is_note(self, cells: list[Written]) -> bool:
        said = filled(cells)
        return len(said) * 2 <= len(filled(self._header.names)) and not any(map(is_typed, said))

    def _converted(self, spool: IO[bytes]) -> Iterator[list[list[Value]]]:
        """Batches of values, by column. Rows that only add up those above them are left out."""
        numeric = [place for place, column in enumerate(self._columns) if column.kind == "number"]
        overall, since = dict.fromkeys(numeric, 0.0), dict.fromkeys(numeric, 0.0)
        always = set(self._used)  # the columns that every row so far has filled
        for size in self._spooled:
            numbers, cells, may_be_total = marshal.loads(spool.read(size))
            cells += [[""] * len(numbers)] * (len(self._columns) - len(cells))
            converted = [c.convert(own) for c, own in zip(self._columns, cells, strict=True)]
            values = [own for own, _ in converted]
            sums = {place: sum(map(float, filter(None, values[place]))) for place in numeric}
            line = (numbers[0], [c[0] for c in cells])
            # With a word for it, half a total's numbers may be others, such as averages.
            share = 0.5 if _TOTAL.search(_label(line)) else 1
            adds_up = may_be_total and any(_agree(sums, s, share) for s in (since, overall))
            still = {place for place in always if "" not in cells[place]}
            if may_be_total and self._leaves_out(line, adds_up, has_gaps=still != always):
                since = dict.fromkeys(numeric, 0.0)
                continue
            always = still
            for place in numeric:
                overall[place] += 0 if adds_up else sums[place]
                since[place] = 0 if adds_up else since[place] + sums[place]
            for place, (_, odd) in enumerate(converted):
                for at in odd:
                    found = (self._count + at + 1, numbers[at], cells[place][at])
                    self._odd.setdefault(place, []).append(found)
            self._count += len(numbers)
            yield values

    def _leaves_out(self, line: Line, adds_up: bool, *, has_gaps: bool) -> bool:
        """Decide on a row that may be a total. A firm can be called Total.

        Args:
            has_gaps: Whether it lacks a cell that every row above it has.
        """
        label = _label(line)
        column = self._columns[line[1].index(filled(line[1])[0])]
        is_bare = bool(_ONLY_TOTAL.fullmatch(label))
        is_misplaced = column.kind != "text" and meaning(label).kind == "text"
        if _TOTAL.search(label):
            is_sure = is_misplaced or (is_bare and label.lower() not in _ALSO_NAMES)
            is_sure = is_sure or (adds_up and (is_bare or has_gaps))
            is_likely = is_bare or adds_up
        else:  # its numbers alone must show it, and a second row may well repeat the first
            is_likely = adds_up and self._count > 1 and (has_gaps or is_misplaced)
            is_sure = is_likely and (is_misplaced or (has_gaps and self._is_only_numbers(line)))
        if is_sure:
            self._left_out.append(line)
        elif is_likely:
            self._kept_totals.append(label)
        return is_sure

    def _is_only_numbers(self, line: Line) -> bool:
        """Whether it has only numbers, in a table whose first column says what a row is."""
        kinds = {c.kind for c, cell in zip(self._columns, line[1], strict=True) if cell != ""}
        return kinds == {"number"} and line[1][min(self._used)] == ""

    def _remarks(self) -> Iterator[Remark]:
        if isinstance(self._rows, CsvRows) and not self._rows.encoding.is_sure:
            yield Remark("unclear_encoding", {"encoding": self._rows.encoding.name}, "")
        if not self._header.names:
            yield Remark("no_header", {})
        if self._header.above:
            yield Remark("above", {"rows": _shown(self._header.above)})
        if self._left_out:
            yield Remark(
                "left_out", {"count": len(self._left_out), "rows": _shown(sorted(self._left_out))}
            )
        if self._part.repeats:
            yield Remark("header_again", {"row": self._part.repeats[0]}, "")
        if self._kept_totals:
            facts = {"count": len(self._kept_totals), "label": _literal(self._kept_totals[0])}
            yield Remark("kept_totals", facts, "")
        for column in self._columns:
            if column.seldom_has_unit:
                facts = {"column": quoted(column.name), "unit": column.unit}
                yield Remark("seldom_unit", facts, column.name)
            if column.may_be_days:
                day = column.may_be_days
                facts = {"column": quoted(column.name), "value": day, "day": read_as(day, DATE)}
                yield Remark("may_be_days", facts, column.name)
            if column.doubt:
                name, ways = quoted(column.name), [*column.choices, "text"]
                calls = ", ".join(f"read_as({name}, '{way}')" for way in ways)
                facts = {"column": name, "value": _literal(column.doubt), "calls": calls}
                yield Remark("doubt", facts, column.name)


def _label(line: Line) -> str:
    return str(next(cell for cell in line[1] if cell != ""))


def _agree(row: dict[int, float], sums: dict[int, float], share: float) -> bool:
    """Whether that share of a row's numbers are the sums."""
    same = [math.isclose(n, sums[place], abs_tol=0.011) for place, n in row.items() if n]
    return any(same) and sum(same) >= len(same) * share


def _described(connection: sqlite3.Connection, table: str, column: SheetColumn) -> str:
    name = quoted(column.name)
    query = f"SELECT DISTINCT {name} FROM {table} WHERE {name} NOT NULL LIMIT {_ALL_VALUES + 1}"
    values = [value for (value,) in connection.execute(query)]
    kind = "DATE" if column.kind == "date" else column.sql_type
    count = len(values) if kind == "TEXT" and len(values) <= _ALL_VALUES else _EXAMPLES
    shown = [*map(_literal, values[:count]), *["…"] * (len(values) > count)]
    unit = {"": "", "%": " (1 = 100%)"}.get(column.unit, f" ({column.unit})")
    return f"{name} {kind}{unit}: {', '.join(shown) or 'NULL'}"


def _literal(value: Value) -> str:
    if not isinstance(value, str):
        return f"{value:.15g}"
    return "'" + clip(" ".join(value.split()), 32).replace("'", "''") + "'"


def _shown(lines: list[Line]) -> str:
    texts = (" ".join(" | ".join(map(str, filled(cells))).split()) for _, cells in lines[:3])
    return "; ".join(repr(clip(text, 80)) for text in texts)
