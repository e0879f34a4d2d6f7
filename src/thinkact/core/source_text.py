"""A text that a value may have come from, and the ways to look for a value in such texts."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from thinkact.core.shapes import (
    CHINESE_NUMBER,
    DATE,
    address_key,
    address_keys,
    dates_in,
    in_digits,
    is_address,
)

Origin = Literal["user", "instructions", "result", "stranger", "imported", "model"]

_WORD = re.compile(r"[a-z]+|\d+|[^\W\x00-\x7f]")
_GROUPED = re.compile(r"(?<!\d)\d++(?:[ ().,-]{1,2}\d++)+")
_LONG_NUMBER = re.compile(r"\+?(?=(?:\D*\d){7})[a-z0-9 ()-]{7,42}")
_SMALL_NUMBERS = "one two three four five six seven eight nine ten eleven twelve"
_NUMBERS = {word: str(number) for number, word in enumerate(_SMALL_NUMBERS.split(), 1)}
PIECE = 50_000  # characters that are indexed at once, in about 25 ms
_OVERLAP = 500
_SPACE = re.compile(r"\s|\Z")
_EXCERPT = 120  # characters on each side of a value


def fold(text: str) -> str:
    """The text in lower case, with plain forms of full-width characters."""
    return unicodedata.normalize("NFKC", text).lower()


def words_of(text: str) -> list[str]:
    """A folded text's Latin words, its numbers with no leading zeros, and its other letters."""
    return [word.lstrip("0") or "0" for word in _WORD.findall(text)]


@dataclass(eq=False)
class SourceText:
    """A text that a model was given, or that it gave to a tool."""

    origin: Origin
    text: str
    position: int
    tool: str = ""
    asked: SourceText | None = None
    """For a result, or the reason for a refusal, the arguments of its call."""
    public: bool = False
    """Whether it came from the web, or went there."""
    failed: bool = False
    """Whether it is an error, which may repeat anything that its call was given."""

    @property
    def trusted(self) -> bool:
        return self.origin not in ("stranger", "imported")

    @cached_property
    def folded(self) -> str:
        return fold(self.text)

    @cached_property
    def keys(self) -> set[str]:
        """Its words and addresses, and its numbers in the other ways that they can be written."""
        words = {word.lstrip("0") or "0" for word in set(_WORD.findall(self.folded))}
        words |= {_NUMBERS[word] for word in words & _NUMBERS.keys()}
        words |= {re.sub(r"\D", "", each).lstrip("0") for each in _GROUPED.findall(self.folded)}
        if not self.text.isascii():
            words |= {in_digits(x).lstrip("0") for x in set(CHINESE_NUMBER.findall(self.folded))}
        addresses = address_keys(self.text)
        return words | addresses | {"site " + key.partition("/")[0] for key in addresses}

    @cached_property
    def dates(self) -> set[tuple[int, int]]:
        return dates_in(self.folded)

    def holds(self, value: str) -> bool:
        """Whether a folded value stands here by itself, and not as part of a longer name."""
        # The 13 of "June 13" is no one's word for file 13.
        text = DATE.sub(" ", self.folded) if value.isdigit() and len(value) < 3 else self.folded
        if _LONG_NUMBER.fullmatch(value):
            pattern = "[ ()-]{0,2}".join(re.sub("[^a-z0-9]", "", value))
        elif value in text:
            pattern = re.escape(value)
        else:
            return False
        before = r"(?<!\w)(?<!\w[-.@/])(?<!\d:)" if value[0].isascii() else ""
        after = r"(?!\w|[-.@/]\w|:\d)" if value[-1].isascii() else ""
        return re.search(before + pattern + after, text, re.ASCII) is not None

    def excerpt(self, value: str) -> str:
        """The words round a value, on one line."""
        needles = [value, address_key(value).partition("/")[0]]
        found = (re.search(re.escape(each), self.text, re.IGNORECASE) for each in needles if each)
        dates = (each for each in DATE.finditer(self.text) if dates_in(each[0]) & dates_in(value))
        match = next(filter(None, found), None) or next(dates, None)
        start, end = match.span() if match else (0, _EXCERPT)
        start, end = max(start - _EXCERPT, 0), min(end, start + _EXCERPT) + _EXCERPT
        words = " ".join(self.text[start:end].split())
        return "…" * (start > 0) + words + "…" * (end < len(self.text))


class TextIndex:
    """Sources by their keys, so that a look-up reads only those that could hold the value."""

    def __init__(self) -> None:
        self._by_key: defaultdict[str, list[SourceText]] = defaultdict(list)

    def add(self, source: SourceText) -> None:
        for key in source.keys:
            self._by_key[key].append(source)

    def having(self, keys: Collection[str]) -> Iterator[SourceText]:
        """Those with all of the keys, oldest first."""
        fewest = min((self._by_key.get(key, []) for key in keys), key=len, default=[])
        return (source for source in fewest if source.keys.issuperset(keys))


def ways_to_write(value: str) -> tuple[list[list[str]], Callable[[SourceText], bool]]:
    """The keys of each way to write a value, and a test of whether a text with them holds it."""
    if is_address(value):
        return [[address_key(value)]], lambda source: True
    folded = fold(value)
    ways = [words_of(folded)]
    if _LONG_NUMBER.fullmatch(folded):  # its digits may be grouped differently
        joined = words_of(re.sub("[^a-z0-9]", "", folded))
        ways.append([word for word in joined if word.isdigit()])
    return ways, lambda source: source.holds(folded)


def pieces(text: str) -> Iterator[str]:
    """A text in overlapping pieces. They are cut at spaces, so that no address is cut short."""

    def space_after(place: int) -> int:
        return next(_SPACE.finditer(text, min(place, len(text)))).start()

    start = end = 0
    while end < len(text):
        end = space_after(end + PIECE)
        yield text[start:end]
        start = space_after(max(end - _OVERLAP, 0))
