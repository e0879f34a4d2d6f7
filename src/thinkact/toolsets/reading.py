"""Text files, read a bounded piece at a time."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from thinkact.core.errors import ToolError
from thinkact.toolsets.workspace import Workspace

MAX_RESULT = 7000  # characters, leaving room for a note

# "10-20" or "10-", and "10+7000-20" to begin 7000 characters into line 10.
_RANGE = re.compile(r"(\d{0,15})(?:\+(\d{1,15}))?(?:(?:[-:,~]|\.\.|to)(\d{0,15})(?:end)?)?")
_SNIFFED = 4096


def open_text(workspace: Workspace, path: Path) -> TextIO:
    """The file without its byte-order mark, and with every line ending as a newline."""
    file = workspace.open(path)
    if b"\0" in file.read(_SNIFFED):
        file.close()
        raise ToolError(f"{workspace.show(path)} is binary or UTF-16, not UTF-8 text.")
    file.seek(0)
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def _pieces(file: TextIO) -> Iterator[tuple[int, int, str]]:
    """Line number, offset in the line, and text. A long line comes in several."""
    number, offset = 1, 0
    while text := file.readline(MAX_RESULT):
        yield number, offset, text
        number, offset = (number + 1, 0) if text[-1] == "\n" else (number, offset + len(text))


def read_range(file: TextIO, lines: str) -> str:
    """The lines asked for, or as many as fit and a note that asks for the next ones."""
    numbered = any(map(str.isdigit, lines))  # models also write "all", or what they look for
    asked = _RANGE.fullmatch(lines.lower().replace(" ", "") if numbered else "")
    if not asked:
        raise ToolError('Give lines like "10-20", or leave it out.')
    first, skipped, last = (int(number or 0) for number in asked.groups())
    if last and last < first:
        raise ToolError(f'Give the lower line first: "{last}-{first}".')
    shown: list[str] = []
    room, number, note = MAX_RESULT, 0, ""
    for number, offset, text in _pieces(file):
        if last and number > last:
            break
        if number == first and offset < skipped:
            text, offset = text[skipped - offset :], skipped
        if number < first or not text:
            continue
        if len(text) > room:
            rest = f"{number}{f'+{offset}' if offset else ''}-{last or ''}"
            note = f'\n[Cut. For the rest, call read_file with lines="{rest}"]'
            break
        shown.append(text)
        room -= len(text)
    if not number:
        return "The file is empty."
    if not shown:
        raise ToolError(f"The file ends at line {number}. To read it all, leave lines out.")
    text = "".join(shown)
    if "\ufffd" in text:
        note = f"\n[\ufffd marks bytes that are not UTF-8. Convert the file with iconv.]{note}"
    return text + note
