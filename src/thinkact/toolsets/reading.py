"""Reading and searching text files, a bounded piece at a time."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
import subprocess
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from thinkact.core.concurrency import isolated_python
from thinkact.core.decoding import Encoding, find_encoding
from thinkact.core.errors import ToolError
from thinkact.core.messages import estimate_tokens, start_of
from thinkact.toolsets.workspace import KnownKeys, Workspace

MAX_RESULT = 7000  # characters, leaving room for a note
_NOTE_TOKENS = 60
END = 2**53  # the end of any file, and the largest integer that JSON carries safely
EMPTY = "The file is empty."
DAMAGED = "[\ufffd marks bytes that are not text. An edit keeps them.]"

# "10-20" or "10-", and "10+7000-20" to begin 7000 characters into line 10.
_RANGE = re.compile(r"(\d{0,15})(?:\+(\d{1,15}))?(?:(?:[-:,~]|\.\.|to)(\d{0,15})(?:end)?)?")
_UTF_16 = {codecs.BOM_UTF16_LE: "utf_16_le", codecs.BOM_UTF16_BE: "utf_16_be"}
_SNIFFED = 4096  # bytes
_SAMPLE = 1 << 20  # bytes
_SAMPLES_SKIPPED = 64
_BLOCK = 1 << 18  # characters
_LONGEST_KEY = 4096  # characters

SECONDS = 10.0  # for one search
_LONGEST_PATTERN = 1000
_BIG = 1 << 20  # bytes
_BEFORE, _SHOWN = 60, 200  # characters of a long line

# The program that searches. It takes the pattern both as plain text and as a regular expression,
# since models write `f(x)` as often as `def \w+`.
_MATCHER = r"""
import faulthandler, json, re, sys
pattern, seconds = json.loads(input())
faulthandler.dump_traceback_later(seconds, exit=True)
find = literal = re.compile(re.escape(pattern), re.I).search
try:
    if set(pattern) & set(".^$*+?{[(|\\"):
        expression = re.compile(pattern, re.I).search
        find = lambda line: literal(line) or expression(line)
except Exception:
    pass
for block in map(json.loads, sys.stdin):
    if find is not literal or literal(block):
        for index, match in enumerate(map(find, block.split("\n"))):
            if match:
                print(index, match.start(), flush=True)
    print(flush=True)
"""


class TextPage(NamedTuple):
    text: str
    start: int
    """How many characters of the file come before the page."""
    end: int
    """How many come up to its end, or `END` if the file ends there."""


class OpenText(io.TextIOWrapper):
    doubt = ""
    """What to tell its reader about its encoding."""


def encoding_of(file: BinaryIO) -> Encoding | None:
    """What reads and writes the file, byte order included. None if it is binary."""
    head = file.read(_SNIFFED)
    if head[:2] in _UTF_16:
        wide = Encoding(_UTF_16[head[:2]])
        return None if "\0" in wide.text(head) else wide
    file.seek(0)
    return None if b"\0" in head else find_encoding(_sample(file))


def _sample(file: BinaryIO) -> bytes:
    """The first megabyte or two that is not all ASCII."""
    for _ in range(_SAMPLES_SKIPPED):
        if not (block := file.read(_SAMPLE)):
            break
        if not block.isascii():
            sample = block + file.read(_SAMPLE)
            # A character's first byte alone, at the cut, would look like a Western accent.
            return sample[:-1] if sample[-2:-1].isascii() and file.read(1) else sample
    return b""


def open_text(workspace: Workspace, path: Path) -> OpenText:
    """The file without its byte-order mark, and with every line ending as a newline."""
    workspace.refuse_database(path)
    file = workspace.open(path)
    try:
        if not (encoding := encoding_of(file)):
            raise ToolError(
                f"{workspace.show(path)} has NUL bytes, so it cannot be read as text. "
                "It is binary, or UTF-16 with no byte-order mark."
            )
        file.seek(0)
        text = OpenText(file, encoding=encoding.name, errors="replace")
        text.doubt = encoding.doubt
        if text.read(1) != "\ufeff":
            text.seek(0)
    except BaseException:
        file.close()
        raise
    return text


def _blocks(file: TextIO, keys: KnownKeys) -> Iterator[str]:
    """The text in blocks of whole lines, with keys hidden. A huge line is split between words."""
    while block := file.read(_BLOCK) + file.readline(_BLOCK):
        word = block[-1]
        while word[-1] not in " \t\n\"'" and len(word) < _LONGEST_KEY and (more := file.read(1)):
            word += more
        yield keys.hide(block + word[1:])


def _pieces(file: TextIO, keys: KnownKeys) -> Iterator[tuple[int, int, str]]:
    """Each line's number, an offset in it, and its text. A long line comes in several pieces."""
    number, offset = 1, 0
    for block in map(io.StringIO, _blocks(file, keys)):
        while text := block.readline(MAX_RESULT):
            yield number, offset, text
            number, offset = (number + 1, 0) if text[-1] == "\n" else (number, offset + len(text))


def read_range(file: TextIO, lines: str, keys: KnownKeys, max_tokens: int) -> TextPage:
    """The lines asked for, or as many as fit and a note that asks for the next ones.

    The engine hides the middle of a result over `max_tokens`, and a page must be seen whole.
    """
    numbered = any(map(str.isdigit, lines))  # models also write "all", or what they look for
    asked = _RANGE.fullmatch(lines.lower().replace(" ", "") if numbered else "")
    if not asked:
        raise ToolError('Give lines like "10-20", or leave it out.')
    first, skipped, last = (int(number or 0) for number in asked.groups())
    if last and last < first:
        raise ToolError(f'Give the lower line first: "{last}-{first}".')
    shown: list[str] = []
    page_tokens = max_tokens - _NOTE_TOKENS
    room, tokens, number, note = MAX_RESULT, page_tokens, 0, ""
    start, is_last = 0, False
    for number, offset, text in _pieces(file, keys):
        if last and number > last:
            break
        if number < first:
            start += len(text)
            continue
        if number == first and offset < skipped:
            start += min(skipped - offset, len(text))
            text, offset = text[skipped - offset :], skipped
        room, tokens = room - len(text), tokens - estimate_tokens(text)
        if room < 0 or tokens < 0:
            if not any(shown):  # one line that is more than a page
                shown.append(start_of(text, page_tokens))
                offset += len(shown[-1])
            rest = f"{number}{f'+{offset}' if offset else ''}-{last or ''}"
            note = f'\n[Cut. For the rest, call read_file with lines="{rest}"]'
            break
        shown.append(text)
    else:
        is_last = True
    if not number:
        return TextPage(EMPTY, 0, END)
    if not (text := "".join(shown)):
        raise ToolError(f"The file ends at line {number}. To read it all, leave lines out.")
    if "\ufffd" in text:
        note = f"\n{DAMAGED}{note}"
    elif isinstance(file, OpenText) and file.doubt and not text.isascii():
        note = f"\n[{file.doubt}]{note}"
    return TextPage(text + note, start, END if is_last else start + len(text))


def search(workspace: Workspace, pattern: str, paths: Iterable[Path]) -> Generator[str]:
    """Each matching line as `path:number: text`, and then a note if the time ran out.

    The pattern runs in a child process, as `re` cannot be interrupted.
    """
    if not 0 < len(pattern) <= _LONGEST_PATTERN:
        raise ToolError(f"Give a pattern of 1 to {_LONGEST_PATTERN} characters.")
    deadline = time.monotonic() + SECONDS
    matcher = subprocess.Popen(
        isolated_python("-c", _MATCHER),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ},
    )
    assert matcher.stdin
    assert matcher.stdout
    pieces = _numbered_blocks(workspace, _big_ones_last(paths))
    path, number, found = workspace.root, 1, False
    try:
        matcher.stdin.write(json.dumps([pattern, SECONDS]).encode() + b"\n")
        for path, number, block in pieces:
            if time.monotonic() > deadline:
                raise TimeoutError
            if block is None:
                continue
            matcher.stdin.write(json.dumps(block).encode() + b"\n")
            matcher.stdin.flush()
            lines: list[str] = []
            while (match := matcher.stdout.readline()).strip():
                index, column = map(int, match.split())
                lines, found = lines or block.split("\n"), True
                yield f"{workspace.show(path)}:{number + index}: {_excerpt(lines[index], column)}"
            if not match:  # the matcher has ended itself
                raise TimeoutError
    except OSError:
        stopped = (
            f"The search stopped after {SECONDS:g} s, in {workspace.show(path)} from line {number}."
            " Files over 1 MB come last. For the rest, use a simpler pattern or a smaller path."
        )
        if not found:
            raise ToolError(f"{stopped} No line had matched.") from None
        yield f"[{stopped}]"
    finally:
        pieces.close()
        matcher.kill()
        matcher.communicate()


def _big_ones_last(paths: Iterable[Path]) -> Iterator[Path]:
    """Put big files last, so that one data file cannot use up the time or fill the pages."""
    big: list[tuple[int, Path]] = []
    for path in paths:
        with suppress(OSError):
            if (size := path.lstat().st_size) > _BIG:
                big.append((size, path))
            else:
                yield path
    yield from (path for _, path in sorted(big))


def _numbered_blocks(
    workspace: Workspace, paths: Iterable[Path]
) -> Generator[tuple[Path, int, str | None]]:
    """Each file's blocks, with the number of their first line. None marks the start of a file."""
    keys = KnownKeys(workspace.root)  # hidden first, or one could be guessed a letter at a time
    for path in paths:
        yield path, 1, None
        keys.look_above(path)
        with suppress(OSError, ToolError), open_text(workspace, path) as file:
            number, overlap = 1, ""
            for block in _blocks(file, keys):
                yield path, number, overlap + block.removesuffix("\n")
                number += block.count("\n")
                overlap = block[-_SHOWN:].rpartition("\n")[2]  # so that a match can span a split


def _excerpt(text: str, column: int) -> str:
    if len(text) <= _SHOWN:
        return text
    start = max(0, column - _BEFORE)
    return f"{'…' * (start > 0)}{text[start : start + _SHOWN]}{'…' * (start + _SHOWN < len(text))}"
