"""When a reminder is due, from words that a model can write with no arithmetic.

The forms are few and must match whole, so a time is either read rightly or refused.
"""

from __future__ import annotations

import math
import re
import unicodedata
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from thinkact.core.shapes import CHINESE_NUMBER, in_digits
from thinkact.journal.reminders import DAY

MAX_YEARS = 10
DAWN = 5
"""The hours before this one belong to the night of the day before."""

_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_COUNTS += "thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty".split()  # noqa: SIM905
_WORD_NUMBERS = {word: str(number) for number, word in enumerate(_COUNTS)} | {
    "thirty": "30", "forty": "40", "fifty": "50", "a": "1", "an": "1", "half an": "0.5",
}  # fmt: skip
_WORD_NUMBER = re.compile(rf"\b({'|'.join(_WORD_NUMBERS)})\b(?![.-])")

_UNITS = {
    "seconds?|secs?|s|秒钟?": 1,
    "minutes?|mins?|m|分钟?": 60,
    "hours?|hrs?|h|小时|钟头": 3600,
    "days?|d|天": DAY,
    "weeks?|w|周|星期": 7 * DAY,
}
_SPAN = re.compile(rf"(\d+(?:\.\d+)?) ?个?({'|'.join(_UNITS)})(?![a-z]),? ?(?:and )?")

_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_CHINESE_WEEKDAY = re.compile(
    "(?<![0-9一二两三四五六七八九十个])(?:周|星期|礼拜)([一二三四五六日天])"
)
_WEEKDAY = "|".join(f"{name}|{name[:3]}" for name in _WEEKDAYS)
_DAYS_AHEAD = {"today": 0, "tonight": 0, "tomorrow": 1, "今天": 0, "明天": 1, "后天": 2}
_HALVES = {"am": "am|a.m.|凌晨|早上|早晨|上午", "pm": "pm|p.m.|中午|下午|傍晚|晚上"}
_HALF = "|".join(_HALVES.values()).replace(".", r"\.")
_CLOCK = re.compile(
    rf"(?:at )?(?P<before>{_HALF})? ?(?<![\d.:-])(?P<hour>\d\d?)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?|点(?:(?P<past>\d\d?)分?|(?P<half>半)|整|钟)?)?"
    rf" ?(?P<after>{_HALF}|o'clock)?"
)

_PERIODS = {
    "daily|day|天|日": "* * *",
    "weekdays?|workdays?|个?工作日": "* * 1-5",
    "weekends?|个?周末": "* * 0,6",
    "weekly|week|周|个?星期": "* * {weekday}",
    "monthly|month|个?月": "{day} * *",
    "yearly|annually|year|年": "{day} {month} *",
}


class Unclear(ValueError):
    """Its argument is the key of the words that say what is wrong."""


class Schedule(NamedTuple):
    """The first time, and as in `Reminder` how it repeats."""

    due: float
    cron: str = ""
    every: float = 0


def schedule_of(when: str, repeat: str, now: datetime) -> Schedule:
    """`now` is in the user's zone."""
    when, repeat = _normal(when), re.sub("^(every|each|每隔?) ?", "", _normal(repeat))
    if re.fullmatch(r"(\S*[\d*]\S* ){2}\S+ \S+ \S+", repeat) and not _span(repeat):
        try:  # the expression has times of its own, so `when` can only put off the first
            start = max(_moment(when, now).timestamp() - 1, now.timestamp())
        except Unclear:
            start = now.timestamp()
        return Schedule(next_time(Schedule(0, repeat), start, now.tzinfo), repeat)
    gap = _span({"hourly": "1h", "hour": "1h", "小时": "1h", "minute": "1m"}.get(repeat, repeat))
    moment = _moment(when, now) if when or not gap else _moment(repeat, now)
    due = moment.timestamp()
    if repeat in ("", "once", "no", "none", "never", "false", "1次", "不重复"):
        if due <= now.timestamp():
            raise Unclear("past")
        return Schedule(due)
    if gap and gap not in (DAY, 7 * DAY):
        plan = Schedule(due, every=gap)
    else:
        named = {DAY: "daily", 7 * DAY: "weekly"}.get(int(gap), repeat)
        plan = Schedule(due, _cron(named, moment))
        due -= moment.second + moment.microsecond / 1e6
    # The first of a series is `when` itself if the series has it, and it has not passed.
    start = max(due - 3601 * _is_skipped(moment) - 1, now.timestamp())
    return plan._replace(due=next_time(plan, start, now.tzinfo))


def next_time(plan: Schedule, after: float, zone: object) -> float:
    """A repeating schedule's first time that is later than `after`."""
    if plan.every:
        steps = max(math.floor((after - plan.due) / plan.every) + 1, 0)
        if plan.every % DAY:
            return plan.due + steps * plan.every
        first = datetime.fromtimestamp(plan.due, ZoneInfo(str(zone)))  # days keep the time of day
        times = (first + timedelta(seconds=n * plan.every) for n in range(steps - 1, steps + 2))
        return next(t for each in times if (t := each.timestamp()) > after and t >= plan.due)
    start = datetime.fromtimestamp(after, ZoneInfo(str(zone)))
    try:
        series = ((each.timestamp() for each in CronSim(c, start)) for c in plan.cron.split(";"))
        return min(next(each for each in times if each > after) for times in series)
    except (CronSimError, ValueError, RuntimeError):  # the last, if it has no time left
        raise Unclear("bad_repeat") from None


def most_in_a_day(plan: Schedule) -> int:
    if not plan.cron:
        return math.ceil(DAY / plan.every) if plan.every else 1
    parsed = CronSim(plan.cron.split(";")[0], datetime.min)
    return len(parsed.minutes) * len(parsed.hours)


def _is_skipped(moment: datetime) -> bool:
    """Whether the clocks jump over this time of day, which then comes just after the jump."""
    return datetime.fromtimestamp(moment.timestamp(), moment.tzinfo).hour != moment.hour


def _normal(text: str) -> str:
    """In lower case, with numbers as digits and Chinese weekdays in English."""
    text = unicodedata.normalize("NFKC", text[:200]).lower().replace("_", " ")
    text = text.replace("今晚", "今天晚上").replace("明早", "明天早上").replace("明晚", "明天晚上")
    text = _CHINESE_WEEKDAY.sub(
        lambda found: f" {_WEEKDAYS[min('一二三四五六日天'.index(found[1]), 6)]} ", text
    )
    text = CHINESE_NUMBER.sub(lambda found: in_digits(found[0]), text)
    text = re.sub("(?<!个)半个?(?=小时|钟头)", "0.5", text)
    text = re.sub(r"\bnoon\b", "12:00 pm", text)
    return " ".join(_WORD_NUMBER.sub(lambda found: _WORD_NUMBERS[found[1]], text).split())


def _span(text: str) -> float:
    """The seconds in "1 hour 30 minutes", or 0 if that is not what it is."""
    if _SPAN.sub("", text):
        return 0
    return sum(
        float(count) * next(size for names, size in _UNITS.items() if re.fullmatch(names, unit))
        for count, unit in _SPAN.findall(text)
    )


def _ahead(text: str) -> float:
    """The seconds in "in 2 minutes", or 0."""
    seconds = _span(re.sub(r"^(in |after |\+|过)| ?(from now|later|[以之]?后)$", "", text))
    if seconds > MAX_YEARS * 366 * DAY:
        raise Unclear("too_far")
    return seconds


def _moment(when: str, now: datetime) -> datetime:
    if seconds := _ahead(when):
        if seconds % DAY or not re.search("d|w|天|周|星期", when):
            return datetime.fromtimestamp(now.timestamp() + seconds, now.tzinfo)
        return now + timedelta(seconds=seconds)  # whole days keep the time of day
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d[t ]\d\d:[\d:.]+(z|[+-][\d:]+)?", when):
            moment = datetime.fromisoformat(when.upper())
            moment = moment.replace(tzinfo=moment.tzinfo or now.tzinfo).astimezone(now.tzinfo)
        else:
            moment = _on_the_clock(when, now)
    except (ValueError, OverflowError):
        raise Unclear("bad_when") from None
    if moment.year > now.year + MAX_YEARS:
        raise Unclear("too_far")
    return moment


def _on_the_clock(when: str, now: datetime) -> datetime:
    """A day and a time of day, in either order. With no day, or a weekday, it is the next such."""
    for cut in range(len(when) + 1):
        head, tail = when[:cut].strip(" ,"), when[cut:].strip(" ,")
        for day, clock in ((head, tail), (tail, head)):
            splits_a_number = when[max(cut - 1, 0) : cut + 1].isdigit() and 0 < cut < len(when)
            found = None if splits_a_number else _CLOCK.fullmatch(clock)
            if found and (days := _days(day, now.date())):
                at = _time(found, "pm" if day == "tonight" else "")
                if at.hour < DAWN and ("晚上" in clock or day == "tonight"):
                    # "Tonight at 1" is on the next date, unless this night has already reached it.
                    days = [d for d in days if d == now.date()] + [d + timedelta(1) for d in days]
                moments = [datetime.combine(d, at, now.tzinfo) for d in days]
                return next((m for m in moments if m.timestamp() > now.timestamp()), moments[-1])
    raise ValueError


def _time(found: re.Match[str], half: str) -> time:
    said = found["before"] or found["after"]
    at_night = said == "晚上" or (half and not said)
    half = next((name for name, words in _HALVES.items() if said in words.split("|")), half)
    hour, minute = int(found["hour"]), int(found["minute"] or found["past"] or 0)
    if at_night and hour <= 12 and hour % 12 < DAWN:
        hour %= 12
    elif half and hour <= 12 and (said, hour) not in [("中午", 10), ("中午", 11), ("上午", 12)]:
        hour = hour % 12 + 12 * (half == "pm")
    return time(hour, 30 if found["half"] else minute, int(found["second"] or 0))


def _days(text: str, today: date) -> list[date]:
    """The days that the words may mean, soonest first; none if they are not a day."""
    text = re.sub("^(on|this|这|本) ?", "", text)
    ahead: list[float] = []
    if not text:
        ahead = [0, 1]
    elif text in _DAYS_AHEAD:
        ahead = [_DAYS_AHEAD[text]]
    elif found := re.fullmatch(rf"(next |下 )?({_WEEKDAY})", text):
        weekday = _weekday(found[2])
        coming = (weekday - today.weekday()) % 7
        ahead = {
            None: [coming, coming + 7],
            "next ": [coming or 7],
            "下 ": [7 - today.weekday() + weekday],  # that day of next week
        }[found[1]]  # type: ignore[assignment]
    elif found := re.fullmatch(
        rf"(?:(?:{_WEEKDAY}),? )?(\d{{4}})[-/年](\d+)[-/月](\d+)[日号]?", text
    ):
        return [date(*map(int, found.groups()))]
    elif (seconds := _ahead(text)) and not seconds % DAY:
        ahead = [seconds / DAY]
    return [today + timedelta(days=days) for days in ahead]


def _weekday(name: str) -> int:
    return next(index for index, full in enumerate(_WEEKDAYS) if full.startswith(name))


def _cron(repeat: str, moment: datetime) -> str:
    clock = f"{moment.minute} {moment.hour}"
    if re.fullmatch(rf"(({_WEEKDAY})s?(,| |and|和|、)*)+", repeat):
        days = {(_weekday(name) + 1) % 7 for name in re.findall(_WEEKDAY, repeat)}
        return f"{clock} * * {','.join(map(str, sorted(days)))}"
    form = next((form for names, form in _PERIODS.items() if re.fullmatch(names, repeat)), None)
    if form is None:
        raise Unclear("bad_repeat")
    day, monthly = moment.day, form == "{day} * *"
    # A month that lacks the day has the reminder on its last.
    is_last = day == 31 or (moment.month, day, monthly) == (2, 29, False)
    fields = form.format(
        weekday=moment.isoweekday() % 7, day="L" if is_last else day, month=moment.month
    )
    february = f";{clock} L 2 *" if monthly and day in (29, 30) else ""
    return f"{clock} {fields}{february}"
