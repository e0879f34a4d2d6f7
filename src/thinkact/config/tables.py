"""Checking a table of settings, with errors that show keys and never values."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from thinkact.core.errors import UsageError

_KINDS = {
    "string_type": "text, in quotes",
    "int_type": "a whole number, without quotes",
    "float_type": "a number, without quotes",
    "bool_type": "true or false, without quotes",
    "list_type": "a list, in [ ]",
    "dict_type": "a table of names and values",
    "model_type": "a table of names and values",
}


class Table(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True, hide_input_in_errors=True)

    elsewhere: ClassVar[dict[str, str]] = {}
    """Keys that people put in this table, and what to tell them."""
    short_for: ClassVar[str | None] = None
    """The key that a bare value, in place of the table, stands for."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if data is True:
            return {}
        if not isinstance(data, dict):
            return {cls.short_for: data} if cls.short_for else data
        for key in data:
            if key not in cls.model_fields:
                advice = cls.elsewhere.get(key) or nearest(key, cls.model_fields)
                raise ValueError(f"Unknown key {key!r:.60}. {advice}")
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def read(cls, data: Any, where: str = "") -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problem = error.errors()[0]
        place = ".".join(map(str, filter(lambda part: part != "", [where, *problem["loc"]])))
        if problem["type"] == "missing":
            raise UsageError(f"`{place}` is missing.")
        if problem["type"] in _KINDS:
            raise UsageError(f"`{place}` must be {_KINDS[problem['type']]}.")
        text = problem["msg"].removeprefix("Value error, ").removesuffix(".")
        text += "" if text.endswith("?") else "."
        raise UsageError(f"In `{place}`: {text}" if place else text)

    def given(self, *without: str) -> dict[str, Any]:
        """Only what the file sets, so that each default is stated once, where it is used."""
        return {key: getattr(self, key) for key in self.model_fields_set if key not in without}


def nearest(key: str, known: Iterable[str]) -> str:
    known = list(known)
    plain = key.lower().replace("-", "_")
    near = difflib.get_close_matches(plain, known, n=1)
    near += [name for name in known if name in plain]
    return f"Did you mean {near[0]!r}?" if near else f"The keys are {', '.join(known)}."


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """For `json.loads`, which would silently keep the later of two equal keys."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise UsageError(f"The key {key!r} is given twice. Keep one.")
        table[key] = value
    return table
