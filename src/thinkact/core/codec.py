"""Events as JSON records. Fields at their default are left out, so a default never changes."""

from __future__ import annotations

import dataclasses
import functools
import json
import typing
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

from thinkact.core.errors import check_version
from thinkact.core.events import StoredEvent
from thinkact.core.messages import Json

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT = 1
"""On every record, since one journal outlives many releases."""

_EVENTS = {kind.type: kind for kind in typing.get_args(StoredEvent)}


@functools.cache
def _defaults(kind: Any) -> tuple[tuple[str, Any], ...]:
    return tuple((field.name, field.default) for field in dataclasses.fields(kind))


def fields_of(value: Any) -> Json:
    kind: type = type(value)
    return {
        name: item for name, default in _defaults(kind) if (item := getattr(value, name)) != default
    }


_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=fields_of)


def dumps(value: Any) -> str:
    """Readable JSON that any database takes: Chinese as it is, NUL and lone surrogates escaped."""
    text = _encoder.encode(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def to_record(event: StoredEvent, thread_id: str) -> Json:
    """The thread's own id is left out, so that records can be copied under another."""
    record = {"v": FORMAT, "type": event.type, **fields_of(event)}
    if path := record.pop("thread_id")[len(thread_id) :]:
        record["in"] = path
    return record


@functools.cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter  # slow to import, and needed only to read

    return TypeAdapter(kind)


def check_format(version: object, what: str) -> None:
    if not isinstance(version, int):
        raise ValueError("it has no format version")
    check_version(what, version, FORMAT)


def from_record(record: Json, thread_id: str) -> StoredEvent:
    """Raises `ValueError`, `KeyError` or the like on a damaged record."""
    check_format(record.get("v"), f"Thread {thread_id!r}")
    values = record | {"thread_id": thread_id + record.get("in", "")}
    try:
        event: StoredEvent = adapter(_EVENTS[record["type"]]).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
    return event
