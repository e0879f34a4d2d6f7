"""What reading a file gives, and the limits on it."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from thinkact.core.errors import ToolError

MAX_BYTES = 100_000_000
MAX_UNPACKED = 1_000_000_000  # bytes, of everything in an Office file
MAX_PAGES = 5000  # or slides
MAX_CELLS = 20_000_000  # counting the empty ones between the others
MAX_ROWS = 100_000  # of a sheet as text
MAX_MEMORY = 2_000_000_000  # bytes, for a parser
MAX_SECONDS = 120.0

LOCKED = "is locked with a password. Save a copy without one."

Cell = str | int | float | bool | date | datetime | time | timedelta | None


class UnreadableFile(ToolError):
    """A file has no text that can be read. The message names the file and the cause."""


class NotReadable(Exception):
    """Raised by a parser, with the words that follow the file's name: "is locked..."."""


class Part(NamedTuple):
    text: str
    place: str = ""
    """Such as "page 3", "slide 3" or "sheet Sales". Empty in a file that has no such parts."""


@dataclass(frozen=True, slots=True)
class Document:
    """The text of a file. Headings and tables are written as in Markdown."""

    parts: tuple[Part, ...]
    gaps: str = ""
    """What is missing or in doubt: scanned pages, the end of a long sheet, or the encoding."""

    @property
    def text(self) -> str:
        """All the parts, each under its place, and then the gaps."""
        texts = [f"[{place}]\n{text}" if place else text for text, place in self.parts]
        return "\n\n".join([*texts, f"[{self.gaps}]"] if self.gaps else texts)


class Sheet(NamedTuple):
    name: str
    rows: list[list[Cell]]
    """From cell A1, all of one length. An empty cell is None, and an error is its text."""
    hidden: bool
    merged: list[tuple[int, int, int, int]]
    """Each merged range's first row, first column, last row and last column, counted from 0."""


def check_count(count: int, pages: str) -> None:
    if count > MAX_PAGES:
        raise NotReadable(f"has {count:,} {pages}, and the limit is {MAX_PAGES:,}. Split it.")


def hidden_gap(sheets: Iterable[Sheet]) -> str:
    """A sentence that names the hidden sheets, if any has cells."""
    names = [f"sheet {sheet.name}" for sheet in sheets if sheet.hidden and sheet.rows]
    return f"Hidden, and so not read: {_first_ten(names)}." if names else ""


def _first_ten(places: list[str]) -> str:
    return ", ".join(places[:10]) + (f" and {len(places) - 10} more" if places[10:] else "")


def from_pages(pages: list[Part], scanned: Container[str] = ()) -> Document:
    """A document of the pages that are not blank. One with no text is taken to be a picture.

    `scanned` holds the places that are pictures although they have a few words.
    """
    if not pages:
        raise NotReadable("has no text.")
    if not (parts := tuple(page for page in pages if page.text)):
        raise NotReadable("is a scan or has only pictures. Run text recognition (OCR) on it.")
    pictures = [place for text, place in pages if not text or place in scanned]
    gaps = f"A scan or a picture, which was not read: {_first_ten(pictures)}."
    return Document(parts, gaps if pictures else "")


def table_text(rows: Iterable[Iterable[str]]) -> str:
    """A line for each row that is not empty, with a bar round each cell."""
    cleaned = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cleaned if any(row))
