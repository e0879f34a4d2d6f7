"""Numbers and dates as people write them, and the type of a column that holds them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

Written = str | float
"""A cell. Only a workbook gives a float, and then there is no doubt about its decimal mark."""
Value = str | int | float | None

POINT, COMMA = "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
DATE = "date"

_LONGEST = 50  # characters of a number or a date
_ENOUGH = 2000  # values. If most of that many are text, the rest of the column is not looked at.
_BLANK = re.compile(r"(?i)|[-—–/?.]+|n/?a|n\.a\.|nan|null|none|nil|\\N|无|暂无|空")
_ERROR = re.compile(r"#(N/A|NOT CALCULATED|[A-Z/0]+[!?])")  # what a formula left
_PLAIN = r"-?+(?:0|[1-9][0-9]{0,14}+)"
_ALL_WHOLE = re.compile(rf"(?:(?:{_PLAIN})?+\0)*+")
# Three digits after a point could be thousands, so those are left to `_number`.
_ALL_PLAIN = re.compile(rf"(?:(?:{_PLAIN}(?:\.(?![0-9]{{3}}\0)[0-9]++)?+)?+\0)*+")
_ONE_PLAIN = re.compile(rf"{_PLAIN}(?:\.[0-9]+)?")
_ALL_MOMENTS = re.compile(r"(?:(?:\d{4}-\d\d-\d\d (?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d)?+\0)*+", re.A)
_SHAPE = bytes.maketrans(b"23456789", b"11111111")
_BARE = {
    POINT: str.maketrans("", "", "¥￥$€£元 \xa0\u202f,"),
    COMMA: str.maketrans(",", ".", "¥￥$€£元 \xa0\u202f."),
}
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}|\+[0-9]{8,}")  # leading zeros, an id, a phone number
_MONEY = (
    r"(?:US|HK|NT|[ACR])?\$|[¥€£₹₩₽₺₴]|USD|EUR|GBP|CNY|RMB|JPY|CHF|HKD|TWD|SGD|CAD|AUD"
    r"|PLN|CZK|HUF|RON|SEK|NOK|DKK|zł|Kč|Ft|lei|kr\.?|Fr\.|руб\.?|[Ee]uros?"
)
_NO_CENTS = re.compile(r"(?<=[0-9][.,])[-–—]{1,2}(?![0-9])")  # as in 120,-
_UNIT = (
    rf"{_MONEY}|%|[美欧港日]?元|[mk]?g|[mck]?m|m[lL23]|lbs?|oz|pcs|°[CF]|kWh|ms|min"
    r"|公斤|千克|公里|[克斤吨米升件个台人次箱天岁]"
)
_NUMBER = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<before>{_MONEY})? ?(?P<inner>[-(]?)(?P<digits>[0-9.,][0-9.,' ’]*?)"
    rf"(?P<power>[eE][-+][0-9]{{1,3}}|(?<=[.,][0-9])[0-9]*[eE][0-9]{{1,2}})?"
    rf" ?(?P<scale>[万亿]?)(?P<after>{_UNIT})?(?P<end>[-)]?)"
)
_DIGITS = {
    way: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ’][0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+"
        rf"{group}[0-9]{{3}})(?:{mark}([0-9]+))?"
    )
    for way, group, mark in [(POINT, ",", r"\."), (COMMA, r"\.", ",")]
}
_SAME_UNIT = {
    name: names.split()[0]
    for names in ("¥ 元 CNY RMB", "$ USD US$ 美元", "€ EUR 欧元 Euro euro Euros euros", "£ GBP")
    for name in names.split()
}
_POWERS = {"万": 4, "亿": 8, "%": -2}

_MONTHS = "january february march april may june july august september october november december"
_CLOCK = re.compile(
    r"(?:,? |T)(上午|下午)? ?(\d\d?):([0-5]\d)(?::([0-5]\d)(\.\d+)?)? ?([AaPp][Mm])?"
    r" ?(Z|UTC|[-+]\d\d:?\d\d)?$"
)
_YEAR_FIRST = re.compile(r"(\d{4}) ?([-/.]|年) ?(\d\d?) ?(?:\2|月) ?(\d\d?) ?[日号]?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_NAMED = re.compile(
    r"(?:(\d\d?)(?:st|nd|rd|th)?[-. ]+([a-z]{3,9})|([a-z]{3,9})[. ]+(\d\d?)(?:st|nd|rd|th)?)"
    r"[-,. ]+(\d{4}|\d\d)"
)
_MONTH = re.compile(r"((?:19|20)\d\d)[-/年](0?[1-9]|1[0-2])月?")
_DATE_NAME = re.compile(
    r"(?i)(?<![a-z])(?<!to[-_ ])(date|datum|fecha)$|^date(?![a-z])|日期$|(?-i:[a-z](?<!To)Date$)"
    r"|^(day|birthday|dob|deadline|(created|updated|modified)([-_ ]?(at|on))?|生日|日付)$"
)
# Excel's count of days from 1954 to 2050, or a day such as 20260305.
_DAY_NUMBER = r"(?:[2-4]\d|5[0-4])\d{3}(?:[.,]\d++)?+|(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_ALL_DAY_NUMBERS = re.compile(rf"(?:(?:{_DAY_NUMBER}|[^\d\0]*+)\0)*+", re.A)


class CellMeaning(NamedTuple):
    """What a cell may mean."""

    kind: Literal["number", "date", "code", "text", "error", "blank"]
    ways: dict[str, Value]
    """Its value under each convention that it fits."""
    unit: str = ""


def meaning(cell: Written) -> CellMeaning:
    return CellMeaning("text", {}) if len(str(cell)) > _LONGEST else _short_meaning(cell)


@lru_cache(16384)
def _short_meaning(cell: Written) -> CellMeaning:
    if isinstance(cell, float):
        return CellMeaning("number", {POINT: cell, COMMA: cell})
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if _BLANK.fullmatch(text):
        return CellMeaning("blank", {})
    if _ERROR.fullmatch(text):
        return CellMeaning("error", {})
    if _CODE.fullmatch(text):
        return CellMeaning("code", {})
    return _date(text) or _number(text) or CellMeaning("text", {})


def forget_cells() -> None:
    _short_meaning.cache_clear()


def is_typed(cell: Written) -> bool:
    """Whether it is a number, a date or an id, as a heading seldom is."""
    return meaning(cell).kind in ("number", "date", "code")


def is_unit(cell: Written) -> bool:
    return bool(re.fullmatch(rf"[(\[（].*[)\]）]|[万亿千]?(?:{_UNIT})|￥|℃|[-hstL]", str(cell)))


def _number(text: str) -> CellMeaning | None:
    if not (found := _NUMBER.fullmatch(_NO_CENTS.sub("00", text))):
        return None
    signs = found["sign"] + found["inner"] + found["end"]
    if signs not in ("", "+", "-", "()") or re.match("0[0-9]", found["digits"]):
        return None
    unit = found["before"] or found["after"] or ""
    more, _, power = (found["power"] or "").lower().partition("e")
    shift = int(power or 0) + _POWERS.get(found["scale"], 0) + _POWERS.get(unit, 0)
    ways: dict[str, Value] = {}
    for way, pattern in _DIGITS.items():
        if parts := pattern.fullmatch(found["digits"] + more):
            whole = re.sub(r"\D", "", parts[1])
            number = Decimal(f"{'-' * (signs in ('-', '()'))}{whole}.{parts[2] or 0}e{shift}")
            exact = number == number.to_integral() and abs(number) < 2**63
            ways[way] = int(number) if exact else float(number)
    return CellMeaning("number", ways, _SAME_UNIT.get(unit, unit)) if ways else None


def _date(text: str) -> CellMeaning | None:
    clock = ""
    if found := _CLOCK.search(text):
        text, hour, half = text[: found.start()], int(found[2]), found[1] or found[6]
        hour = hour % 12 + 12 * (half[0] in "下Pp") if half else hour
        if hour > 23:
            return None
        zone = re.sub(r"(\d\d)(\d\d)", r"\1:\2", found[7] or "").replace("UTC", "Z")
        clock = f" {hour:02}:{found[3]}:{found[4] or '00'}{found[5] or ''}{zone}"
    every = (DAY_FIRST, MONTH_FIRST, YEAR_FIRST)
    if found := _YEAR_FIRST.fullmatch(text):
        ways = dict.fromkeys(every, _day(found[1], found[3], found[4]))
    elif found := _YEAR_LAST.fullmatch(text):
        first, mark, second, last = found.groups()
        if mark != "/" and len(last) == 2 and len(text) < 8:  # a version, such as 1.2.10
            return None
        ways = {DAY_FIRST: _day(last, second, first), MONTH_FIRST: _day(last, first, second)}
        if len(first) == len(last):
            ways[YEAR_FIRST] = _day(first, second, last)
    elif found := _NAMED.fullmatch(text.lower()):
        names = enumerate(_MONTHS.split(), 1)
        month = next((n for n, name in names if name.startswith(found[2] or found[3])), 0)
        ways = dict.fromkeys(every, _day(found[5], str(month), found[1] or found[4]))
    elif found := _MONTH.fullmatch(text):
        ways = dict.fromkeys(every, f"{found[1]}-{found[2]:0>2}")
    else:
        return None
    real: dict[str, Value] = {way: day + clock for way, day in ways.items() if day}
    return CellMeaning("date", real) if real else None


def _day(year: str, month: str, day: str) -> str:
    """The day in ISO form, or "" if there is none such. A short year is read as Excel reads it."""
    century = 0 if len(year) == 4 else 2000 if int(year) < 30 else 1900
    with suppress(ValueError):
        return date(century + int(year), int(month), int(day)).isoformat()
    return ""


def _numbered_day(cell: Written) -> str:
    """The day that a number stands for: Excel's count of days, or 20260305."""
    if re.fullmatch(r"[2-6][0-9]{4}(\.[0-9]+)?", text := str(cell).replace(",", ".")):
        days, seconds = divmod(round(float(text) * 86400), 86400)
        clock = f" {timedelta(seconds=seconds)!s:0>8}" if seconds else ""
        return f"{date(1899, 12, 30) + timedelta(days)}{clock}"
    return _day(text[:4], text[4:6], text[6:]) if re.fullmatch(r"[12][0-9]{7}", text) else ""


class _Sort(NamedTuple):
    """What cells have in common when they say the same about their column."""

    kind: str
    ways: tuple[str, ...]
    unit: str = ""
    differs: bool = False
    """Whether its ways give different values."""


class SheetColumn:
    """One column: it is shown all its cells, then `settle`s on a type, and then converts them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.kind = "text"
        self.unit = ""
        self.doubt: Written = ""
        """A cell that can be read in several ways, if nothing shows which is meant."""
        self.choices: Sequence[str] = ()
        self.mixes_units = False
        self.seldom_has_unit = False
        """Whether most of its numbers lack the unit, and so may be in another."""
        self.may_be_days = ""
        """One of its numbers, if each could stand for a day though its heading does not say so."""
        self._has_other_numbers = False
        self._way = ""
        self._is_dated = bool(_DATE_NAME.search(name))
        self._counts: Counter[_Sort] = Counter()
        self._examples: dict[_Sort, Written] = {}
        self._is_text = self._is_uniform = self._has_errors = self._ends_in_zero = False
        self._fractions: set[str] = set()
        """The conventions under which it holds a number that is not whole."""

    def see(self, cells: Sequence[Written]) -> None:
        if self._is_text:
            return
        joined = _joined(cells)
        self._has_other_numbers = self._has_other_numbers or not _ALL_DAY_NUMBERS.fullmatch(joined)
        if not (self._has_other_numbers or self.may_be_days):
            # Round numbers alone, as salaries are, are seldom days.
            found = re.search(r"(?<![\d.,])\d{3,6}(?!00)\d\d(?!\d)", joined)
            self.may_be_days = found[0] if found and _numbered_day(found[0]) else ""
        if _ALL_MOMENTS.fullmatch(joined):
            cells = [str(cell)[:10] for cell in cells]  # the days are few, and say it all
        elif not self._is_dated and _ALL_PLAIN.fullmatch(joined):
            # A point here rules out a decimal comma, unless the cell is a workbook's own number.
            pointed = "." in joined and any("." in c for c in cells if isinstance(c, str))
            sort = _Sort("number", (POINT,) if pointed else (POINT, COMMA))
            self._counts += Counter({sort: len(cells) - cells.count("")})
            if re.search(r"\.0*[1-9]", joined):
                self._fractions |= {POINT, COMMA}
            return
        for cell, count in self._distinct(cells).items():
            kind, ways, unit = self._meaning(cell)
            self._has_errors |= kind == "error"
            if kind not in ("blank", "error"):
                sort = _Sort(kind, tuple(ways), unit, len(set(ways.values())) > 1)
                self._counts[sort] += count
                self._examples.setdefault(sort, cell)
                self._ends_in_zero |= sort.differs and bool(re.search(r"\.\d\d0", str(cell)))
                self._fractions.update(way for way in ways if isinstance(ways[way], float))
        total = self._counts.total()
        self._is_text = total >= _ENOUGH and self._counts[_Sort("text", ())] * 2 > total

    def _distinct(self, cells: Sequence[Written]) -> Counter[Written]:
        """The cells, counted. Of numbers that differ only in their digits, one stands for all."""
        counts = Counter(cells)
        if self._is_dated or len(counts) < 200 or float in map(type, counts):
            return counts
        shapes = _joined(cells).encode(errors="replace").translate(_SHAPE).split(b"\0")[:-1]
        if len(shapes) != len(cells):  # a workbook's cell can hold a NUL
            return counts
        examples = dict(zip(shapes, cells, strict=True))
        numbers = {s: cell for s, cell in examples.items() if meaning(cell).kind == "number"}
        return Counter(map(numbers.get, shapes, cells))

    @property
    def marks(self) -> set[str]:
        """The decimal marks that its numbers prove."""
        return {s.ways[0] for s in self._counts if s.kind == "number" and len(s.ways) == 1}

    @property
    def is_typed(self) -> bool:
        """Whether most of its cells are numbers, or most are dates."""
        return self._majority() != "text"

    @property
    def sql_type(self) -> str:
        if self.kind != "number":
            return "TEXT"
        return (
            "REAL"
            if self._fractions & ({self._way} if self._way else {POINT, COMMA})
            else "INTEGER"
        )

    def settle(self, usual: set[str], *, is_proven: bool) -> None:
        """Choose the type.

        Args:
            usual: The decimal marks that the rest of the table allows.
            is_proven: Whether a number in the table shows that, and not only its separator.
        """
        if self._has_errors and not self._counts:
            self.kind = "number"  # so that they are named, as those among numbers are
        kind = self._majority()
        if self._has_other_numbers or kind != "number":
            self.may_be_days = ""
        sorts = [sort for sort in self._counts if sort.kind == kind]
        if kind == "text" or (kind == "number" and self._holds_codes()):
            return
        ways = set.intersection(*(set(sort.ways) for sort in sorts))
        # Whoever writes 1.200 for 1.2 writes 23.000 too, so beside 23 it may be twelve hundred.
        is_odd = self._ends_in_zero and not all(sort.differs for sort in sorts)
        if kind == "number" and len(ways) > 1 and (is_proven or not is_odd):
            ways &= usual
        unsure = [sort for sort in sorts if sort.differs and len(ways) != 1]
        if ways == {COMMA} and (COMMA not in usual or self._holds_lists()):
            unsure = [sort for sort in sorts if sort.ways == (COMMA,)]  # "1,2" may be a list
        if unsure:
            self.doubt, self.choices = self._examples[unsure[0]], unsure[0].ways
            return
        units: Counter[str] = Counter()
        for sort in sorts:
            units[sort.unit] += self._counts[sort]
        self.seldom_has_unit = units.pop("", 0) > units.total() > 0
        self.kind, self._way = kind, min(ways, default="")
        self._is_uniform = bool(ways) and len(units) < 2 and len(sorts) == len(self._counts)
        self.unit, self.mixes_units = max(units, key=units.__getitem__, default=""), len(units) > 1

    def convert(self, cells: Sequence[Written]) -> tuple[list[Value], list[int]]:
        """The values to store, and the places of the cells that did not fit and became `None`."""
        joined = _joined(cells)
        if self.kind == "text":
            if float in map(type, cells) or _as_text(joined) != joined:
                cells = list(map(_as_text, cells))
            return [cell or None for cell in cells], []
        if self.kind == "number" and _ALL_WHOLE.fullmatch(joined):
            return [int(cell) if cell else None for cell in cells], []
        if self.kind == "number" and _ALL_PLAIN.fullmatch(joined):
            return [None if cell == "" else float(cell) for cell in cells], []
        if self.kind == "date" and self._is_uniform and _ALL_MOMENTS.fullmatch(joined):
            return [cell or None for cell in cells], []
        known: dict[Written, Value] = {}
        odd = set()
        # Where all are numbers of one convention, most need only lose their signs and commas.
        bare = _BARE.get(self._way) if self._is_uniform else None
        for cell in set(cells):
            if (
                bare
                and isinstance(cell, str)
                and _ONE_PLAIN.fullmatch(text := cell.translate(bare))
            ):
                known[cell] = float(text)
                continue
            kind, ways, unit = self._meaning(cell)
            if kind == self.kind and unit in ("", self.unit):
                known[cell] = ways.get(self._way, next(iter(ways.values())))
            elif kind != "blank":
                odd.add(cell)
        places = [place for place, cell in enumerate(cells) if cell in odd] if odd else []
        return list(map(known.get, cells)), places

    def _meaning(self, cell: Written) -> CellMeaning:
        if self._is_dated and (day := _numbered_day(cell)):
            return CellMeaning("date", dict.fromkeys((DAY_FIRST, MONTH_FIRST, YEAR_FIRST), day))
        return meaning(cell)

    def _majority(self) -> str:
        for kind in ("number", "date"):
            count = sum(count for sort, count in self._counts.items() if sort.kind == kind)
            if count * 2 > self._counts.total():
                return kind
        return "text"

    def _holds_codes(self) -> bool:
        """Whether its numbers are names, as they are beside 00123 or A12."""
        other = str(self._examples.get(_Sort("text", ()), ""))
        is_like_a_code = re.fullmatch(r"(?=.*\d)[A-Za-z0-9][-A-Za-z0-9_]+", other)
        return not self.marks and bool(is_like_a_code or self._counts[_Sort("code", ())])

    def _holds_lists(self) -> bool:
        return bool(re.fullmatch(r"\d+(,\d+)+", str(self._examples.get(_Sort("text", ()), ""))))


def _joined(cells: Sequence[Written]) -> str:
    """The cells as one text, so that one match can tell that all are plain numbers."""
    try:
        return "\0".join(cells) + "\0"  # type: ignore[arg-type]
    except TypeError:
        return "\0".join(map(str, cells)) + "\0"


def _as_text(cell: Written) -> str:
    """The cell as a query would spell it: with whole accented letters, and plain spaces."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").replace("\u202f", " ")


def read_as(cell: Value, way: str) -> Value:
    """The SQL function with which a query says how to read a column that is in doubt."""
    if cell is None or way == "text":
        return cell
    if way == DATE:
        return _numbered_day(str(cell)) or None
    kind, ways, _ = meaning(str(cell))
    return None if kind == "blank" else ways[way]
