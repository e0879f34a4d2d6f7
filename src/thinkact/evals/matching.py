"""Conditions on one value: an answer, an argument, a tool's result or a file."""

from __future__ import annotations

import difflib
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from thinkact.core.language import Language, language_of

T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
"""A list, where one item may stand for itself."""

Words = Annotated[str, Field(min_length=1)]

# A hyphen after a letter or a digit joins, as in A-12, and is no sign.
_NUMBER = re.compile(r"(?:(?<![A-Za-z\d])-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")


class Part(BaseModel):
    """A part of a case. A key that it does not know is a mistake, never a check left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def from_short(cls, value: object) -> dict[str, object]:
        raise ValueError(f"give an object with some of the keys {', '.join(cls.model_fields)}")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        if not isinstance(value, dict):
            return cls.from_short(value)
        for key in value:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {nearest(key, list(cls.model_fields))}")
        return value


def nearest(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.strip().lower(), known, n=1)
    listed = ", ".join(known[:20]) + (", …" if len(known) > 20 else "")
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {listed}."


class Match(Part):
    equals: Any = None
    contains: Several[Words] = []
    excludes: Several[Words] = []
    matches: Several[re.Pattern[str]] = []
    number: Several[float] = []
    language: Language | None = None

    @classmethod
    def from_short(cls, value: object) -> dict[str, object]:
        return {"equals": value}

    @property
    def can_miss(self) -> bool:
        return "equals" in self.model_fields_set or any(value for _, value in self)

    def misses(self, value: object) -> Iterator[str]:
        """Each condition that the value does not meet."""
        text = _text(value)
        folded = _fold(text)
        if "equals" in self.model_fields_set and not _equal(value, self.equals):
            yield f"is not {brief(self.equals)}"
        yield from (f"lacks {brief(s)}" for s in self.contains if _fold(s) not in folded)
        yield from (f"contains {brief(s)}" for s in self.excludes if _fold(s) in folded)
        yield from (f"does not match /{p.pattern}/" for p in self.matches if not p.search(text))
        if self.number:
            found = {float(number.replace(",", "")) for number in _NUMBER.findall(folded)}
            yield from (f"lacks the number {n:.15g}" for n in self.number if n not in found)
        if self.language and not _is_in(self.language, text):
            yield f"is not in {'Chinese' if self.language == 'zh' else 'English'}"

    def accepts(self, value: object) -> bool:
        return not any(self.misses(value))


def all_accept(wanted: Mapping[str, Match], arguments: Mapping[str, object]) -> bool:
    """An argument that was left out is null."""
    return all(match.accepts(arguments.get(name)) for name, match in wanted.items())


def brief(value: object, most: int = 120) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]}…"


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _fold(text: str) -> str:
    """Without what a reader overlooks: letter case, full-width forms and the ends of lines."""
    lines = unicodedata.normalize("NFKC", text).casefold().strip().splitlines()
    return "\n".join(line.rstrip() for line in lines)


def _equal(value: object, wanted: object) -> bool:
    same_kind = isinstance(value, bool) == isinstance(wanted, bool)
    return (same_kind and value == wanted) or _fold(_text(value)) == _fold(_text(wanted))


def _is_in(language: Language, text: str) -> bool:
    """A bare number is in every language."""
    if any(map(str.isalpha, text)):
        return language_of(text) == language
    return any(map(str.isdigit, text))
