"""A response body, block by block, as JSON events. An unstreamed body is one event."""

from __future__ import annotations

from codecs import BOM_UTF8
from typing import Any

from thinkact.models.codec import load
from thinkact.models.faults import Fault

MAX_EVENT_BYTES = 64 * 2**20
DONE = {"type": "[DONE]"}
_PING = [{"type": "ping"}]


class EventDecoder:
    def __init__(self) -> None:
        self.opening = b""
        """The first bytes, to show if they prove not to be a reply."""
        self.progressed = False
        """The last block was more than comments, pings and blank lines."""
        self._streamed: bool | None = None
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._held = 0
        self._after_cr = False
        self._is_error = False

    def feed(self, block: bytes) -> list[Any]:
        self.progressed = False
        if self._streamed is None:
            block = self.opening = (self.opening + block).removeprefix(BOM_UTF8).lstrip()
            if BOM_UTF8.startswith(block):
                return []
            self._streamed = not block.startswith((b"{", b"["))
        self._held += len(block)
        if self._held > MAX_EVENT_BYTES:
            raise Fault(f"one event of the reply is over {MAX_EVENT_BYTES >> 20} MiB")
        if not self._streamed:
            self._partial.append(block)
            self.progressed = not block.isspace()
            return []

        lines = block.splitlines()  # On bytes this knows only CR, LF and CRLF, as it should.
        if self._after_cr and block.startswith(b"\n"):
            del lines[0]
        self._after_cr = block.endswith(b"\r")
        unfinished = None if self._after_cr or block.endswith(b"\n") else lines.pop()
        if self._partial and lines:
            lines[0] = b"".join((*self._partial, lines[0]))
            self._partial.clear()
        if unfinished:
            self._partial.append(unfinished)

        events: list[Any] = []
        for line in lines:
            if not line:
                self._dispatch(events)
            elif line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
            elif line.startswith(b"error:"):  # Older llama.cpp servers.
                self._is_error = True
                self._data.append(line[6:])
        self.progressed = bool(events) and events != _PING
        return events

    def close(self) -> list[Any]:
        """What is left at the end of the body, which may be half an event."""
        if self._streamed:
            return self.feed(b"\n\n\n")
        return [_parse(b"".join(self._partial))]

    def _dispatch(self, events: list[Any]) -> None:
        lines, is_error = self._data, self._is_error
        self._data, self._is_error, self._held = [], False, 0
        data = b"\n".join(lines).strip()
        if not data:
            return
        event = _parse(data)
        if is_error:
            events.append({"error": event})
        elif isinstance(event, str) and len(lines) > 1:  # No blank lines between the events.
            events += [_parse(line.strip()) for line in lines]
        else:
            events.append(event)


def _parse(data: bytes) -> Any:
    """The JSON value, or else the text."""
    try:
        return DONE if data == b"[DONE]" else load(data)
    except ValueError:
        return data.decode(errors="replace")
