"""The base of the wire formats' readers, which turn a response body into a reply's pieces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from thinkact.core.errors import ContextOverflow
from thinkact.core.messages import Json, Raw, Usage, new_id
from thinkact.core.model import Completion, Finish, Reasoning, WireCall
from thinkact.models.codec import dump, load, mend
from thinkact.models.faults import Fault, classify
from thinkact.models.providers import Provider

MAX_CHARACTERS = 32_000_000
MAX_STREAM_BYTES = 2**30
MAX_EVENT_BYTES = 64 * 2**20

_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "sensitive", "refusal", "safety", "recitation"), "refused"),
    **dict.fromkeys(("schema_enforcement_failed", "malformed_function_call"), "malformed"),
}
_FINISHES |= dict.fromkeys(("prohibited_content", "blocklist", "spii", "image_safety"), "refused")
_FINISHES |= dict.fromkeys(("function_call_filter", "unexpected_tool_call"), "malformed")
_FAILURES = ("error", "network_error", "insufficient_system_resource", "abort")
_DONE = {"type": "[DONE]"}
_PING = [{"type": "ping"}]


class WireReader(ABC):
    """Reads one reply. Subclasses handle the events of their format."""

    def __init__(
        self,
        provider: Provider,
        real_names: dict[str, str],
        max_tokens: int | None,
        tag: Callable[[Any], Raw],
    ) -> None:
        self.whole = False
        """The reply is complete, though its usage may be still to come."""
        self.ended = False
        self.begun = False
        """The server has taken the request up, and so charges for it."""
        self.progressed = False
        """The last block was more than a keep-alive."""
        self.paused: Json | None = None
        """A message to send back, for the server to carry on from."""
        self._provider = provider
        self._real_names = real_names
        self._max_tokens = max_tokens
        self._tag = tag
        self._decoder = _EventDecoder()
        self._pieces: list[str | Reasoning] = []
        self._reason = ""
        self._refusal: list[str] = []
        self._surrogate = ""
        self._characters = self._bytes = 0
        self._covered = 0
        """How many of the characters had come when the provider last sent its count."""

    @abstractmethod
    def _event(self, event: Json) -> None: ...

    @abstractmethod
    def _result(self) -> tuple[list[WireCall], Usage | None, Any]:
        """The calls, the usage, and whatever has to go back to this model."""

    def _pause(self) -> bool:
        """Set `paused` and get ready for another response, if the server asks for that."""
        return False

    def feed(self, block: bytes) -> Iterator[str | Reasoning]:
        """The pieces that this block completes. An empty block is the end of the body."""
        self._bytes += len(block)
        if self._bytes > MAX_STREAM_BYTES:
            raise Fault(f"the reply's stream is over {MAX_STREAM_BYTES >> 30} GiB")
        events = self._decoder.feed(block) if block else self._decoder.close()
        self.progressed = self._decoder.progressed
        pieces = self._pieces
        for event in events:
            try:
                if event is _DONE:
                    self._done()
                elif isinstance(event, list) or event.get("error") or event.get("type") == "error":
                    raise classify(self._provider, event)
                else:
                    self._event(event)
                    self.begun = True
            except (AttributeError, LookupError, TypeError, ValueError):
                # Half an event at the end is a cut, and a stray word is a keep-alive.
                if block and str(event).startswith("{"):
                    raise Fault(f"part of the reply is unreadable: {event!r}", retry=True) from None
            if pieces:
                yield from pieces
                pieces.clear()
            if self.ended:
                break
        self.ended = self.ended or not block

    def finish(self) -> Completion | None:
        """The completion, or None if the reply is paused. Raises if it was cut off or failed."""
        if not self.whole:
            raise self._unfinished()
        reason = str(self._reason).lower()
        if reason == "model_context_window_exceeded":
            raise Fault("the reply ran into the end of the context window", kind=ContextOverflow)
        if reason in _FAILURES:
            raise Fault(f"the server ended the reply with {reason!r}", retry=True)
        try:
            if self._pause():
                self._decoder, self.whole, self.ended = _EventDecoder(), False, False
                return None
            calls, usage, kept = self._result()
            refusal = "".join(self._refusal)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Fault(f"the reply is unreadable: {error!r}", retry=True) from None
        # Gemini adds a cause, as in "content_filter: RECITATION".
        known = map(_FINISHES.get, map(str.strip, reason.split(":")))
        finish: Finish = "refused" if refusal else next(filter(None, known), "stop")
        detail = (refusal or reason) if finish in ("refused", "malformed") else ""
        raw = self._tag(load(dump(kept))) if kept else None  # The round trip mends surrogates.
        return Completion(tuple(calls), finish, detail, usage, raw)

    def so_far(self) -> Completion:
        """The calls and the figures of a reply that will not be finished."""
        with suppress(Fault, AttributeError, LookupError, TypeError, ValueError):
            self._pause()  # which gathers what is still open
            calls, usage, _ = self._result()
            return Completion(tuple(calls), usage=usage)
        return Completion()

    @property
    def count_is_behind(self) -> bool:
        """Whether more of the reply has come since the provider last counted it."""
        return not self.whole and self._characters > self._covered

    def _done(self) -> None:
        self.ended = True

    def _unfinished(self) -> Fault:
        opening = self._decoder.opening
        if not opening.startswith((b"<", b"{")):
            return Fault("the reply was cut off before its end", retry=True)
        text = opening.decode(errors="replace")
        return Fault(f"the server sent no whole reply (is base_url right?): {text}", retry=True)

    def _counted(self, text: str) -> str:
        """Count the text towards the limit on a reply's size, and return it."""
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise Fault(f"the reply is over {MAX_CHARACTERS:,} characters long")
        return text

    def _add_text(self, text: str) -> None:
        if self._surrogate or not text.isascii():
            # A server that counts in UTF-16 may split one character between two chunks.
            text, self._surrogate = self._surrogate + text, ""
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._surrogate = text[:-1], text[-1]
            text = mend(text)
        if text:
            self._pieces.append(self._counted(text))

    def _add_reasoning(self, text: str) -> None:
        if text:
            self._pieces.append(Reasoning(self._counted(mend(text))))

    def _call(self, name: str | None, arguments: Any, call_id: object) -> WireCall:
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dump(arguments).decode()
        name = mend(name or "")
        return WireCall(
            self._real_names.get(name, name),
            mend(arguments) if arguments.strip() else "{}",
            str(call_id or f"call_{new_id()}"),
        )


def joined(pieces: Iterator[str | Reasoning]) -> Iterator[str | Reasoning]:
    """The pieces, with neighbours of one kind as one. Those before a fault still come out."""
    read: list[Any] = []
    fault = None
    try:
        read += pieces
    except Fault as error:
        fault = error
    for kind, group in groupby(read, type):
        text = "".join([piece if kind is str else piece.text for piece in group])
        yield text if kind is str else Reasoning(text)
    if fault:
        raise fault


def tokens(figures: Any, *path: str) -> int:
    """A token count from somewhere in a usage object, any level of which may be missing."""
    for key in path:
        figures = figures.get(key) if isinstance(figures, dict) else None
    return int(figures) if type(figures) in (int, float) else 0


class _EventDecoder:
    """Splits a response body, block by block, into JSON events. An unstreamed body is one event."""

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
        data = self._data
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line:
                self._held = 0
                if len(data) != 1 or self._is_error:
                    self._dispatch(events)
                elif only := data.pop().strip():  # Nearly every event is one line.
                    events.append(_parse(only))
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
            elif line.startswith(b"error:"):  # Older llama.cpp servers.
                self._is_error = True
                data.append(line[6:])
        self.progressed = bool(events) and events != _PING
        return events

    def close(self) -> list[Any]:
        """What is left at the end of the body, which may be half an event."""
        if self._streamed:
            return self.feed(b"\n\n\n")
        return [_parse(b"".join(self._partial))]

    def _dispatch(self, events: list[Any]) -> None:
        lines, is_error, self._is_error = self._data[:], self._is_error, False
        self._data.clear()
        data = b"\n".join(lines).strip()
        if not data:
            return
        event = _parse(data)
        if is_error:
            events.append({"error": event})
        elif isinstance(event, str):  # No blank lines between the events.
            events += [_parse(line.strip()) for line in lines]
        else:
            events.append(event)


def _parse(data: bytes) -> Any:
    """The JSON value, or else the text."""
    try:
        return _DONE if data == b"[DONE]" else load(data)
    except ValueError:
        return data.decode(errors="replace")
