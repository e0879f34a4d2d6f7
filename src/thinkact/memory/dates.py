"""The day, week or month that a question names, in English or Chinese."""

from __future__ import annotations

import calendar
import re
from datetime import date, datetime, time, timedelta

Span = tuple[float, float]

_DAYS_AGO = {
    "大前天": 3,
    "day before yesterday": 2,
    "前天": 2,
    "yesterday": 1,
    "last night": 1,
    "昨": 1,
}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    "(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|(?:sept?|nov|dec)(?:ember)?|oct(?:ober)?)\b\.?"
)
_DAY = r"\b(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR = r",? ?(?P<year>\d{4})"
_WRITTEN = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)",
        r"(?:(?P<year>\d{4}) ?年 ?)?(?P<month>\d\d?) ?月 ?(?:(?P<day>\d\d?)(?!\d))?",
        rf"{_DAY} (?:of )?{_MONTH}(?:{_YEAR})?",
        rf"\b{_MONTH} {_DAY}(?:{_YEAR})?",
        rf"\b{_MONTH}{_YEAR}",
        rf"\b(?:in|during|of) {_MONTH}",
    )
]


def span_named(query: str, now: datetime) -> Span | None:
    """When it starts and ends, in the zone of `now`. A date with no year is the latest such."""
    try:
        days = _days_named(query[-4000:].lower(), now.date())
        if days is None:
            return None
        start = datetime.combine(days[0], time(), now.tzinfo)
        return start.timestamp(), (start + timedelta(days[1])).timestamp()
    except (ValueError, OverflowError, OSError):
        return None


def _days_named(query: str, today: date) -> tuple[date, int] | None:
    """The first day, and how many there are."""
    for pattern in _WRITTEN:
        if written := pattern.search(query):
            name, year, day = map(written.groupdict().get, ("month", "year", "day"))
            assert name
            month = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1
            ahead = (month, int(day or 1)) > (today.month, today.day)
            first = date(int(year or today.year - ahead), month, int(day or 1))
            return first, 1 if day else calendar.monthrange(first.year, month)[1]
    for word, ago in _DAYS_AGO.items():
        if word in query:
            return today - timedelta(ago), 1
    if found := re.search("last week|(上)?上个?(?:周|星期|礼拜)", query):
        return today - timedelta(today.weekday() + (14 if found[1] else 7)), 7
    if found := re.search("last month|(上)?上个?月", query):
        end = today - timedelta(today.day)
        end -= timedelta(end.day if found[1] else 0)
        return end.replace(day=1), end.day
    return None
