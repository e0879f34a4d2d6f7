"""Bytes in a tool's result: their text if they are text, and otherwise a note that says so."""

from __future__ import annotations

import codecs
import re

from thinkact.core.decoding import find_encoding

BINARY = "bytes of binary data"

_MAX_HEX = 256  # bytes: enough for an id, a hash or a signature
_LONG_ENOUGH = 32  # Fewer bytes of noise too often look like text in some encoding.
_CONTROL = r"[\x00-\x06\x0e-\x1a\x1c-\x1f\x7f]"  # all but those that a terminal's text has
_KINDS = {
    b"%PDF-": "a PDF",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"GIF87a": "a GIF image",
    b"GIF89a": "a GIF image",
    b"PK\x03\x04": "a ZIP or Office file",
    b"\x1f\x8b\x08": "gzip",
}


def text_of_bytes(data: bytes) -> str:
    kind = next((f" ({name})" for start, name in _KINDS.items() if data.startswith(start)), "")
    if not kind and (text := _text(data)) is not None:
        return text
    shown = f"; in hex: {data.hex()}" if len(data) <= _MAX_HEX else ""
    return f"[{len(data)} {BINARY}{kind}, not text{shown}]"


def _text(data: bytes) -> str | None:
    wide = len(data) > 4 and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    if re.search(_CONTROL, text):
        return None
    lost = text.count("\ufffd") - data.count("\ufffd".encode())
    if lost <= 0:
        return text
    if wide:
        return None
    damaged = len(data) > 4 and lost <= max(1, len(data) // 100)
    # Characters beyond ASCII that did decode show that it is UTF-8.
    if not (damaged and not text.replace("\ufffd", "").isascii()) and (older := _older(data)):
        return older
    return f"{text}\n[\ufffd stands for bytes that are not text]" if damaged else None


def _older(data: bytes) -> str | None:
    """The text, if it is in an encoding from before Unicode."""
    if len(data) < _LONG_ENOUGH:
        text = data.decode("gb2312", "replace")  # only common characters, so noise seldom passes
        return text if "\ufffd" not in text and re.search("[\u4e00-\u9fff]{2}", text) else None
    encoding = find_encoding(data)
    # In a one-byte encoding anything decodes, but real text is mostly ASCII.
    mostly_ascii = len(data.decode("ascii", "ignore")) > 0.75 * len(data)
    is_text = encoding.is_sure or encoding.name == "gb18030" or mostly_ascii
    return encoding.text(data) if is_text and encoding.name != "utf_8" else None
