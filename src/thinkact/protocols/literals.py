"""Parses JSON as models write it, and Python literals.

Nothing is evaluated, and a value that was cut short is never completed.
"""

from __future__ import annotations

import json
import math
import re
from functools import cache
from typing import Any

from thinkact.core.messages import Json
from thinkact.core.wording import clip
from thinkact.protocols.problems import UnreadableReply
from thinkact.tools.digits import Real, as_float

MAX_DEPTH = 100
MAX_VALUES = 100_000

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?"
STRING_BODIES = {
    '"""': r'(?:[^"\\]++|\\[\s\S]|"(?="?[^"]))*+',
    "'''": r"(?:[^'\\]++|\\[\s\S]|'(?='?[^']))*+",
    '"': r'(?:[^"\\]++|\\[\s\S])*+',
    "'": r"(?:[^'\\]++|\\[\s\S])*+",
}
"""For each kind of quote, what may stand between two of them."""
DRIVE_PATH = r"[A-Za-z]:\\[^QUOTE\n]{0,260}QUOTE"
"""The rest of a string that may be a Windows path, whose last backslash escapes nothing."""

_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_INTEGER = r"-?(?:0|[1-9][0-9]{0,999})"
_KEYWORD = r"(?:[^\W\d]|[$@])[\w$@.\[\]-]*+"  # web APIs have names such as $top and page[size]
_BAD_ESCAPE = r'\\(?!["/bfnrt]|u[0-9a-fA-F]{4})'
_DECODER = json.JSONDecoder(parse_float=Real, parse_constant=Real, strict=False)


def read_json(text: str) -> Any:
    """The one value in `text`, which may be fenced or sloppy. A `ValueError` says what is wrong."""
    return plain(decode(text))


def decode(text: str) -> Any:
    """As `read_json`, but fractions are `Real` and the value's size is not yet checked."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise UnreadableReply("too_deep", limit=MAX_DEPTH) from None
    except ValueError:
        return Literals(unfence(text)).only_value()


def plain(value: Any) -> Any:
    """Copy a value into JSON's own types, refusing one that is too large or too deep."""
    left = MAX_VALUES

    def copy(value: Any, depth: int) -> Any:
        nonlocal left
        left -= 1
        if left < 0:
            raise UnreadableReply("too_many", limit=MAX_VALUES)
        if depth > MAX_DEPTH:
            raise UnreadableReply("too_deep", limit=MAX_DEPTH)
        if isinstance(value, dict):
            return {key: copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, depth + 1) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            raise UnreadableReply("syntax", found=value)
        return as_float(value) if isinstance(value, float) else value

    return copy(value, 0)


def unfence(text: str) -> str:
    text = text.strip()
    opening = re.match(r"(`{3,}+)(?:[\w+-]*+[ \t\r]*+\n|json\b)?", text)
    if opening and len(text) >= opening.end() + 3 and text.endswith(opening[1]):
        return text[opening.end() : -len(opening[1])].strip()
    return text


def _escaped(body: str, quote: str) -> str:
    """A string's body with JSON's quoting. Every backslash left in it starts an escape."""
    body = body.replace("\\\\", "\\u005c").replace("\\" + quote, quote)
    return body.replace('\\"', '"').replace('"', '\\"')


def is_literal_path(body: str, quote: str) -> bool:
    """Whether a string is a Windows path whose backslashes were not escaped."""
    return bool(re.match(r"[A-Za-z]:\\", body) and re.search(_BAD_ESCAPE, _escaped(body, quote)))


@cache
def _after_space(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*+(?:{pattern})")


class Literals:
    """Reads literals from a text, one after another."""

    _token = re.compile(
        rf"""\s*+(?:(?P<quote>r?(?:"{{3}}|'{{3}}|["']))|(?P<number>{NUMBER})|(?P<word>\w+)|(\S|\Z))"""
    )

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self._left = MAX_VALUES

    def only_value(self) -> Any:
        """Read the whole text as one value. Of objects glued together, drop empty or equal ones."""
        value = self.value()
        while isinstance(value, dict) and self.skip(r"(?=\{)"):
            other = self.value()
            if value and other and other != value:
                raise UnreadableReply("glued")
            value = value or other
        self.expect(r"\Z")
        return value

    def arguments(self) -> tuple[list[Any], Json]:
        """Read `(1, "two", name=3)`."""
        values: list[Any] = []
        named: Json = {}
        self.expect(r"\(")
        while not self.skip(r"\)"):
            if keyword := self.skip(rf"({_KEYWORD})\s*+="):
                if keyword[1] in named:
                    raise UnreadableReply("twice", name=keyword[1])
                named[keyword[1]] = self.value()
            elif named:
                raise self._unexpected()
            else:
                values.append(self.value())
            self.expect(r"[,，]|(?=\))")
        return values, named

    def value(self, depth: int = 0) -> Any:
        self._left -= 1
        if self._left < 0:
            raise UnreadableReply("too_many", limit=MAX_VALUES)
        token = self._token.match(self.text, self.at)
        assert token
        kind, text = token.lastgroup, token[0].lstrip()
        if kind not in ("quote", "number") and text not in _WORDS and text not in _CLOSERS:
            raise self._unexpected()
        self.at = token.end()
        if kind == "quote":
            return self._string(text.removeprefix("r"), raw=text[0] == "r")
        if kind == "number":
            return int(text) if _after_space(_INTEGER).fullmatch(text) else Real(text)
        return _WORDS[text] if kind == "word" else self._collection(text, depth + 1)

    def skip(self, pattern: str) -> re.Match[str] | None:
        found = _after_space(pattern).match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def expect(self, pattern: str) -> None:
        if not self.skip(pattern):
            raise self._unexpected()

    def _collection(self, opener: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise UnreadableReply("too_deep", limit=MAX_DEPTH)
        closer = "\\" + _CLOSERS[opener]
        items = []
        while not self.skip(closer):
            item = self.value(depth)
            if opener == "{":
                if not isinstance(item, str | int):
                    raise self._unexpected()
                self.expect("[:：]")
                item = (str(item), self.value(depth))
            items.append(item)
            self.expect(f"[,，]|(?={closer})")
        return dict(items) if opener == "{" else items

    def _string(self, quote: str, *, raw: bool) -> str:
        start = self.at
        path = re.compile(DRIVE_PATH.replace("QUOTE", quote[0])).match(self.text, start)
        if path and len(quote) == 1 and is_literal_path(path[0], quote):
            self.at = path.end()
            return path[0][:-1]
        found = re.compile(STRING_BODIES[quote] + quote).match(self.text, start)
        if not found:
            raise UnreadableReply("unclosed", closer=quote)
        self.at = found.end()
        body = found[0][: -len(quote)]
        if raw or "\\" not in body or is_literal_path(body, quote[0]):
            return body
        repaired = "\\u005c".join(re.split(_BAD_ESCAPE, _escaped(body, quote[0])))
        return str(_DECODER.decode(f'"{repaired}"'))

    def _unexpected(self) -> UnreadableReply:
        rest = self.text[self.at :].strip()
        return (
            UnreadableReply("syntax", found=clip(rest, 40))
            if rest
            else UnreadableReply("ends_early")
        )
