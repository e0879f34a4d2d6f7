"""Telling what a file is, and reading it: plain text here, and all else in a child process."""

from __future__ import annotations

import re
from pathlib import PurePath

from thinkact.core.concurrency import in_new_thread
from thinkact.core.decoding import find_encoding
from thinkact.readers.children import parse
from thinkact.readers.document import MAX_BYTES, MAX_SECONDS, Document, Part, Sheet, UnreadableFile

_PARSERS = "thinkact.readers.parsers"
_ZIP, _OLD_OFFICE, _PDF = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF-"
_PACKED = re.compile(r"\.(pdf|(doc|dot|ppt|pps|xls|xlt)[xm]?|xlsb|ods)")
_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_HTML = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|html|head|meta|body|table)\b", re.I)
_CONTROL = re.compile(r"[\x00-\x06\x10-\x19\x1c-\x1e\ufffd]")


def is_packed(start: bytes, name: str) -> bool:
    """Whether a file that starts so is a PDF, an Office file or an archive, and not text."""
    is_named_pdf = name.lower().endswith(".pdf")  # a few bytes may come before the signature
    return start.startswith((_ZIP, _OLD_OFFICE, _PDF)) or (is_named_pdf and _PDF in start[:1024])


def read(data: bytes, name: str, *, timeout: float = MAX_SECONDS) -> Document:
    """The text of a file. Its content says what kind it is, and failing that its name.

    Raises `UnreadableFile`, which names the cause, if it has no text or is over a limit.
    """
    _check_size(data, name)
    if is_packed(data[:1024], name):
        parts, gaps = parse(f"{_PARSERS}:document", data, name, timeout=timeout)
        return Document(tuple(Part(*part) for part in parts), gaps)
    suffix = PurePath(name).suffix.lower()
    encoding = find_encoding(data)
    text = encoding.text(data)
    if text.startswith("{\\rtf"):
        raise UnreadableFile(f"{name} is in Rich Text Format. Save it as docx or PDF.")
    # Many systems export a web page and call it a workbook or a Word file.
    if suffix in _HTML_SUFFIXES or (_HTML.match(text) and _PACKED.fullmatch(suffix or ".doc")):
        return Document((Part(parse("thinkact.readers.html:text", data, name, timeout=timeout)),))
    is_binary = len(_CONTROL.findall(start := text[:4096])) > len(start) / 50 + 2
    if _PACKED.fullmatch(suffix) and (is_binary or suffix != ".xls" or not data):
        cause = "damaged, or is not the kind of file that its name says" if data else "empty"
        raise UnreadableFile(f"{name} is {cause}.")
    if is_binary:
        raise UnreadableFile(f"{name} is not text, a PDF, or a Word, PowerPoint or Excel file.")
    return Document((Part(text.replace("\r\n", "\n").replace("\r", "\n")),), encoding.doubt)


async def aread(data: bytes, name: str, *, timeout: float = MAX_SECONDS) -> Document:
    """`read`, without holding up the event loop."""
    return await in_new_thread(lambda: read(data, name, timeout=timeout))


def read_sheets(data: bytes, name: str, *, timeout: float = MAX_SECONDS) -> list[Sheet]:
    """The typed rows of an Excel or OpenDocument workbook. It raises as `read` does."""
    _check_size(data, name)
    sheets = parse(f"{_PARSERS}:sheets", data, name, timeout=timeout, extra="sql")
    return [
        Sheet(title, rows, hidden, list(map(tuple, merged)))
        for title, rows, hidden, merged in sheets
    ]


def _check_size(data: bytes, name: str) -> None:
    if len(data) > MAX_BYTES:
        raise UnreadableFile(f"{name} is over the limit of {MAX_BYTES // 10**6} MB. Split it.")
