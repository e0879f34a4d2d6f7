"""Tell a call from call markup that the model has copied out of an observation."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from thinkact.core.messages import Message
from thinkact.core.protocol import ASK_USER


def is_quoted(markup: str, transcript: Sequence[Message], sign: str) -> bool:
    """`sign` is a pattern that any text with this protocol's call markup in it matches."""
    suspects = _suspects(transcript, sign)
    if not suspects:
        return False
    markup = _skeleton(markup)
    return any(markup in suspect for suspect in suspects)


def _suspects(transcript: Sequence[Message], sign: str) -> tuple[str, ...]:
    """The observations that hold markup.

    The last message remembers them, so a step looks only at the messages that are new.
    """
    key = (__name__, sign)
    start = len(transcript)
    while start and key not in transcript[start - 1].cache:
        start -= 1
    suspects: tuple[str, ...] = transcript[start - 1].cache[key] if start else ()
    for index in range(start, len(transcript)):
        message = transcript[index]
        asked = message.call and message.call.name == ASK_USER
        observed = message.role == "tool" and message.kind == "said" and not asked
        if observed and re.search(sign, message.content, re.I):
            suspects += (_skeleton(message.content),)
    if transcript:
        transcript[-1].cache[key] = suspects
    return suspects


def _unescaped(escapes: re.Match[str]) -> str:
    return bytes.fromhex(re.sub(r"[\\u]", "", escapes[0])).decode("utf-16-be", "replace")


def _skeleton(text: str) -> str:
    """Text without what copying may change: spacing, quotes, emphasis, case and escapes."""
    text = re.sub(r"(?<!\\)(?:\\++u[0-9a-fA-F]{4})++", _unescaped, text)
    text = re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text)
    text = text.lower().replace("：", ":")
    return re.sub(r"""(?:\\++[nrt]?|[\s"'`*>,])++""", "", text)
