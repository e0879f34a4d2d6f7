"""Replacing one piece of a file and leaving every other byte alone."""

from __future__ import annotations

import difflib

from thinkact.core.errors import ToolError

_LINES_COMPARED = 5000
_HINT = 200  # characters


def replace_once(content: bytes, old: bytes, new: bytes) -> tuple[bytes, int]:
    """The changed content, and the line where the change begins."""
    if not old:
        raise ToolError(
            "old is empty. To add text, give a line as old, and it and your text as new."
        )
    # The model is shown plain newlines, whatever the file has.
    plain = content.replace(b"\r\n", b"\n")
    old, new = old.replace(b"\r\n", b"\n"), new.replace(b"\r\n", b"\n")
    start = plain.find(old)
    if start < 0:
        raise ToolError(f"old was not found, so nothing changed. {_advice(plain, old)}")
    line = plain.count(b"\n", 0, start) + 1
    if (again := plain.find(old, start + 1)) >= 0:
        other = plain.count(b"\n", 0, again) + 1
        raise ToolError(
            f"old is there more than once (lines {line} and {other}), so nothing changed. "
            "Give the whole line as old, and the whole changed line as new."
        )
    begin, end = (_real_offset(content, plain, at) for at in (start, start + len(old)))
    if content.count(b"\r\n") * 2 > content.count(b"\n"):
        new = new.replace(b"\n", b"\r\n")
    return content[:begin] + new + content[end:], line


def _real_offset(content: bytes, plain: bytes, offset: int) -> int:
    """Where a place in `plain` lies in `content`: on the same line, in the same column."""
    column = offset - plain.rfind(b"\n", 0, offset) - 1
    line_start = 0
    for _ in range(plain.count(b"\n", 0, offset)):
        line_start = content.index(b"\n", line_start) + 1
    return line_start + column


def _advice(plain: bytes, old: bytes) -> str:
    lines = plain.decode("utf-8-sig", "replace").split("\n", _LINES_COMPARED)[:_LINES_COMPARED]
    wanted = old.decode().strip().partition("\n")[0][:_HINT]
    # Whole lines only: a cut could leave half of a key, which would no longer be recognised.
    near = difflib.get_close_matches(wanted, [line for line in lines if len(line) <= _HINT], n=1)
    if not near or not near[0]:
        return "Copy it exactly from the file."
    return f"Copy the text exactly. The closest is line {lines.index(near[0]) + 1}:\n{near[0]}"
