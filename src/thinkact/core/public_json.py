"""Events as other programs read them. Unlike a journal's records, these have every field."""

from __future__ import annotations

import dataclasses
from decimal import Decimal
from typing import Any

from thinkact.core.events import Event
from thinkact.core.files import File
from thinkact.core.messages import Json
from thinkact.core.thread import Result

# A provider's sealed reasoning, and what the engine keeps for its own use.
_INNER = {"raw", "sent", "fingerprint", "in_order", "bill", "wasted"}
_PLAIN = (str, int, float)


def event_json(event: Event) -> Json:
    return {"type": event.type, "thread_id": event.thread_id, **to_json(event)}


def to_json(value: Any) -> Any:
    """A `Result`, a `Pending`, a `ThreadInfo` or the like, as dicts and lists."""
    if value is None or isinstance(value, _PLAIN):
        return value
    if isinstance(value, Result):
        names = ("status", "reason", "answer", "pending", "steps", "usage", "files")
        return {"thread_id": value.thread.id} | {n: to_json(getattr(value, n)) for n in names}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, File):
        return {name: getattr(value, name) for name in ("name", "size", "media_type", "digest")}
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value) if field.name not in _INNER)
        return {name: to_json(getattr(value, name)) for name in fields}
    return value
