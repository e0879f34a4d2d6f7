"""The date and time in a user's zone."""

from __future__ import annotations

from datetime import datetime
from functools import lru_cache

from thinkact.core.errors import UsageError
from thinkact.core.messages import Language
from thinkact.core.wording import say


def local_time(seconds: float, zone: str | None) -> datetime:
    """That moment in an IANA zone, or with none in the machine's."""
    if not zone:
        return datetime.fromtimestamp(seconds).astimezone()
    from zoneinfo import ZoneInfo  # few agents name a zone

    return datetime.fromtimestamp(seconds, ZoneInfo(zone))


def check_zone(zone: object) -> None:
    try:
        if zone is not None and not (zone and isinstance(zone, str) and local_time(0, zone)):
            raise ValueError
    except (ValueError, LookupError, OSError):
        raise UsageError(
            f'A timezone is an IANA name, such as "Asia/Shanghai" or "UTC", not {zone!r:.60}.'
        ) from None


def date_note(seconds: float, zone: str | None, language: Language) -> str:
    """What the model is told of when a message was sent."""
    return _date_note(seconds // 60, zone, language)


@lru_cache(256)  # runs that begin in the same minute have the same note
def _date_note(minute: float, zone: str | None, language: Language) -> str:
    time = local_time(minute * 60, zone)
    return say(
        language,
        "turns.date",
        date=f"{time:%Y-%m-%d}",
        weekday=say(language, "turns.weekdays").split()[time.weekday()],
        time=f"{time:%H:%M}",
        zone=zone or f"UTC{time:%z}".removesuffix("+0000"),
    )
