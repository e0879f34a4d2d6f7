"""Keeps every digit of a number that a model writes for a `Decimal`.

A float holds about 16 digits and no trailing zeros. So such a number is recorded as text, which
journals, approvals and browsers all carry unchanged, and which a `Decimal` accepts.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from thinkact.core.messages import Json
from thinkact.tools.schema import resolved

DECIMAL = "decimal"
"""The `format` of a string that holds a decimal number."""

_MAX_CHOICES = 1000
_MAX_EXPONENT = 5  # characters: the number is written out in full
_LITERAL = re.compile(r"(?<![\w.])(?:[0-9]++\.[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]{1,4})?")


class Real(float):
    """A number that remembers its spelling, so that 1.10 reaches a `str` parameter as "1.10"."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


def as_float(number: float) -> float:
    """A plain float, unless that would forget how the number was written."""
    return number if isinstance(number, Real) and number.text != repr(number) else float(number)


def with_digits(value: Any, schema: Json) -> Any:
    """`value`, with each `Real` as its text where `schema` takes a decimal, and else as a float."""

    return _walk(value, [schema], schema)


def _walk(value: Any, schemas: list[Any], root: Json) -> Any:
    if not _has_real(value):
        return value
    choices = list(_choices(schemas, root))
    if isinstance(value, Real):
        exact = len(value.text.lower().partition("e")[2]) <= _MAX_EXPONENT and any(
            c.get("format") == DECIMAL and c.get("type") == "string" for c in choices
        )
        return f"{Decimal(value.text):f}" if exact else float(value)
    if isinstance(value, dict):
        fields = value.items()
        return {k: _walk(v, [s for c in choices for s in _field(c, k)], root) for k, v in fields}
    return [_walk(v, [_item(c, n) for c in choices], root) for n, v in enumerate(value)]


def as_spelled_in(code: str, value: Any) -> Any:
    """`value`, with each float that is a literal of the Python `code` spelled as it is there."""
    spellings = {float(text): text for text in _LITERAL.findall(code)}

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(walk, value))
        if isinstance(value, float) and (text := spellings.get(abs(value))):
            return as_float(Real("-" * (value < 0) + text))
        return value

    return walk(value)


def _has_real(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_real, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Real)


def _choices(schemas: list[Any], root: Json) -> Iterator[Json]:
    """The schemas, and the members of their unions at any depth."""
    left = list(schemas)
    seen: set[int] = set()
    while left and len(seen) < _MAX_CHOICES:
        if id(part := left.pop()) not in seen:
            seen.add(id(part))
            yield (choice := resolved(part, root))
            left += [*choice.get("anyOf", ()), *choice.get("oneOf", ())]


def _field(schema: Json, name: str) -> list[Any]:
    if name in schema.get("properties", {}):
        return [schema["properties"][name]]
    return [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]


def _item(schema: Json, position: int) -> Any:
    heads = schema.get("prefixItems", ())
    return heads[position] if position < len(heads) else schema.get("items")
