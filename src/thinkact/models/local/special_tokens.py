"""Keeps text such as `<|im_end|>` from being read as one of a model's special tokens.

llama.cpp looks for them in the whole prompt, once the template has joined its own markup and our
text. So each one in our text gets a zero-width space after its first character. A model may copy
that space, so it is taken out of the reply again.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import astuple, replace
from functools import partial
from typing import Any

from thinkact.core.messages import Call, Message
from thinkact.core.model import Completion, Piece, Reasoning, Request, ToolSpec, WireCall
from thinkact.core.protocol import CHAT_TOKEN

SPACE = "\u200b"
UNKNOWN, CONTROL, USER_DEFINED, BYTE = 2, 3, 4, 6  # types of token in a GGUF file

# Many files give markup the type of a plain word, and llama.cpp knows it by its name.
_MARKUP = re.compile(r"[_▁]?[<\[].*[A-Za-z].*[>\]\[]")
# Gemma and SmolLM3 have tokens for these, which stand for just that text. `</s>` can end a turn.
_HTML = re.compile(
    "</?(?:[abiu]|h[1-6]|t[dhr]|t(?:able|body|foot|head)|su[bp]|blockquote|body|caption|code|div"
    "|em|footer|html|iframe|img|li|span|strong|ul)>"
)


class SpecialTokens:
    """The special tokens in one model's vocabulary, which holds each token's text and type."""

    def __init__(self, vocabulary: Iterable[tuple[str, int]]) -> None:
        special = {
            text: kind
            for text, kind in vocabulary
            if (kind in (UNKNOWN, CONTROL) and len(text.strip()) > 1)
            or (kind != BYTE and _MARKUP.fullmatch(text) and not _HTML.fullmatch(text))
        }
        self._openers = {text[0] for text in special}
        self._break_all = _breaker(special)
        # Tags such as `<think>` are the model's to write, and it is shown them as it wrote them.
        self._break_in_reply = _breaker(
            text
            for text, kind in special.items()
            if kind != USER_DEFINED or re.fullmatch(f"<{CHAT_TOKEN}", text)
        )

    def escape(self, request: Request) -> Request:
        system, impersonal = self._escaped([request.system, request.impersonal])
        tools = tuple(
            ToolSpec(*self._escaped([tool.name, tool.description, tool.parameters]))
            for tool in request.tools
        )
        return replace(
            request,
            system=system,
            impersonal=impersonal,
            messages=list(map(self._message, request.messages)),
            tools=request.tools if tools == request.tools else tools,
        )

    def _message(self, message: Message) -> Message:
        """The same object if nothing changes, as it holds its encoded form."""
        break_up = self._break_in_reply if message.role == "assistant" else self._break_all
        raw = message.raw
        escaped = replace(
            message,
            content=break_up(message.content),
            calls=tuple(map(self._call, message.calls)),
            call=message.call and self._call(message.call),
            raw=raw and replace(raw, data=self._escaped(raw.data)),
        )
        return message if escaped == message else escaped

    def _call(self, call: Call) -> Call:
        return Call(*self._escaped([call.name, call.arguments, call.id, call.wire_id]))

    def _escaped(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escaped(key): self._escaped(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._escaped, value))
        return self._break_all(value) if isinstance(value, str) else value

    async def unescape(self, stream: AsyncGenerator[Piece, None]) -> AsyncGenerator[Piece, None]:
        """A reply's pieces, without the spaces that `escape` adds."""
        last = ""  # of the piece before, since a space may come first in the next
        async with aclosing(stream) as pieces:
            async for piece in pieces:
                if isinstance(piece, str | Reasoning):
                    text = piece if isinstance(piece, str) else piece.text
                    text, last = self._whole(last + text)[len(last) :], text[-1:]
                    piece = text if isinstance(piece, str) else Reasoning(text)
                elif isinstance(piece, Completion):
                    calls = (WireCall(*map(self._whole, astuple(call))) for call in piece.calls)
                    piece = replace(piece, calls=tuple(calls))
                yield piece

    def _whole(self, text: str) -> str:
        for opener in self._openers if SPACE in text else ():
            text = text.replace(opener + SPACE, opener)
        return text


def _breaker(tokens: Iterable[str]) -> Callable[[str], str]:
    """A function that puts a space into each of these tokens.

    Where the text has such a space of its own it gets a second, so that one is left in a copy.
    """
    endings: dict[str, set[str]] = defaultdict(lambda: {SPACE})
    for token in tokens:  # thousands may differ only in a number
        endings[token[0]].add(re.sub("[0-9]+", "[0-9]+", re.escape(token[1:])))
    starts = (f"{re.escape(first)}(?={'|'.join(rest)})" for first, rest in endings.items())
    return partial(re.compile("|".join(starts) or "(?!)").sub, rf"\g<0>{SPACE}")
