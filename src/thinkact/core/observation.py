"""Whatever a tool returns, as text and images that a model can read."""

from __future__ import annotations

import dataclasses
import json
import operator
import re
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from thinkact.core.binary import BINARY, text_of_bytes
from thinkact.core.files import File
from thinkact.core.messages import Image
from thinkact.core.tables import unpacked

MAX_CHARACTERS = 8_000_000
NOTHING = "(no output)"
_SCALARS = frozenset([str, int, float, bool, type(None)])
_CONTROL = re.compile(r"\\u00[01]|%PDF-")  # in JSON text, a sign that bytes were read as text
_MAX_BITS = 14_000  # Python refuses to write an integer of over 4300 digits.
_encoder = json.JSONEncoder(ensure_ascii=False)


class Observation(NamedTuple):
    text: str
    images: tuple[Image, ...] = ()
    structured: bool = False
    """Whether `text` is JSON, or stands for `None`, and not a string's own text."""
    files: tuple[File, ...] = ()


class Unfinished(list[Any]):
    """The first items of an iterator that had more than a result can hold."""


def read_out(value: Any, depth: int = 3) -> Any:
    """The value with its generators and cursors read into lists, each up to the size limit.

    They do their work as they are read, so call this where they were made.
    """
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, Iterator) or kind is range:
        items, size = [], 0
        for item in value:
            items.append(item := read_out(item, depth - 1) if depth > 0 else item)
            if (size := size + size_of(item)) > MAX_CHARACTERS:
                if isinstance(value, Generator):
                    value.close()
                return Unfinished(items)
        return items
    if depth > 0 and kind in (dict, list, tuple):
        before = list(value.values() if kind is dict else value)
        after = [read_out(item, depth - 1) for item in before]
        if any(map(operator.is_not, before, after)):
            return dict(zip(value, after, strict=True)) if kind is dict else after
    return value


def size_of(item: Any) -> int:
    """About how many characters an item adds to a list's text."""
    if isinstance(item, Image):
        return len(item.url)
    if isinstance(item, File):
        return len(item.name)
    return len(item if type(item) is str else _written(item)[0]) + 2


def observe(value: Any) -> Observation:
    """Turn a tool's return value into text. An `Image` or `File`, alone or in a list, is kept."""
    if type(value) is str and len(value) <= MAX_CHARACTERS:
        return Observation(value or NOTHING)
    if isinstance(value, Image | File):
        value = [value]
    if isinstance(value, list | tuple) and any(isinstance(item, Image | File) for item in value):
        text = "\n".join(observe(item).text for item in value if not isinstance(item, Image | File))
        images = tuple(item for item in value if isinstance(item, Image))
        files = tuple(item for item in value if isinstance(item, File))
        return Observation(text or ("(image)" if images else ""), images, files=files)
    if value is None:
        return Observation(NOTHING, structured=True)
    text, structured = (value, False) if type(value) is str else _written(value)
    if isinstance(value, Unfinished):
        return Observation(f"{text[:MAX_CHARACTERS]}\n[There was more, which was not read]")
    if (lost := len(text) - MAX_CHARACTERS) > 0:
        return Observation(f"{text[:MAX_CHARACTERS]}\n[{lost} more characters were lost]")
    return Observation(text or NOTHING, structured=structured)


def value_of(text: str, structured: bool) -> Any:
    """Turn an observation back into a value, as far as JSON allows."""
    if text == NOTHING:
        return None if structured else ""
    return json.loads(text) if structured else text


def as_stored(value: Any) -> Any:
    """A value as a journal would give it back, with only JSON's types in it."""
    return json.loads(json.dumps(value, default=to_jsonable_python))


def _written(value: Any) -> tuple[str, bool]:
    """A value's text, and whether that is JSON."""
    try:
        if not isinstance(value, bytes | bytearray):
            with suppress(ValueError, TypeError):
                text = _encoder.encode(plain := _jsonable(value))
                if not (_CONTROL.search(text) and _has_binary(value)):
                    return (plain, False) if isinstance(plain, str) else (text, True)
        plain = _piece_by_piece(value)
    except RecursionError:  # a cycle
        plain = repr(value)
    return (plain, False) if isinstance(plain, str) else (_encoder.encode(plain), True)


def _has_binary(value: Any) -> bool:
    return BINARY in _encoder.encode(_piece_by_piece(value))


def _jsonable(value: Any) -> Any:
    return to_jsonable_python(value, fallback=_plain, inf_nan_mode="strings")


def _piece_by_piece(value: Any) -> Any:
    """The slow way, for a value that holds bytes, a huge integer or a part with no JSON form."""
    if isinstance(value, bytes | bytearray | memoryview):
        return text_of_bytes(bytes(value))
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        return str(Decimal(value))
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Iterator):  # the fast way has used it up
        return "[an iterator, which could not be read]"
    if isinstance(value, Mapping):
        return {_key(key): _piece_by_piece(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_piece_by_piece(item) for item in value]
    if hasattr(value, "__pydantic_serializer__") and not isinstance(value, type):
        return _piece_by_piece(value.__pydantic_serializer__.to_python(value, by_alias=True))
    if dataclasses.is_dataclass(value):
        return _piece_by_piece({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    try:
        return to_jsonable_python(value, fallback=lambda other: _piece_by_piece(_plain(other)))
    except (ValueError, TypeError):
        return repr(value)


def _key(key: Any) -> str:
    return key if type(key) is str else _written(key)[0]


def _plain(value: Any) -> Any:
    if isinstance(value, memoryview):
        return text_of_bytes(bytes(value))
    if (whole := unpacked(value)) is not value:
        return whole
    kind: Any = type(value)
    if kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__:
        return str(value)
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # such as sqlite3.Row
        return dict(value)
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return public or f"<{kind.__name__}>"
