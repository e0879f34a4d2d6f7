"""A big result stays out of the prompt: the model sees its two ends, and can read the rest."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from thinkact.core.errors import ToolError
from thinkact.core.files import File
from thinkact.core.messages import Language, Message, end_of, estimate_tokens, start_of
from thinkact.core.model import result_tokens
from thinkact.core.past import at_hand
from thinkact.core.protocol import calls_natively, runs_code
from thinkact.core.state import late_id, with_files
from thinkact.core.wording import say
from thinkact.tools.context import Context
from thinkact.tools.tool import FunctionTool, Tool, tool
from thinkact.tools.toolset import Toolset

MAX_MATCHES = 10
MIN_FILE_TOKENS = 200


class BigResults(Toolset):
    """Clips each result or file that is too big for the prompt, and adds a tool to read on."""

    async def tools_for(self, tools: Sequence[Tool], context: Context[Any]) -> Sequence[Tool]:
        if not (tools or runs_code(context.protocol) or (context.thread and context.thread.files)):
            return tools
        # A model with native calls can call only what is listed. Others learn of it from the clip.
        return [*tools, _LISTED if calls_natively(context.protocol) else _UNLISTED]

    def view(self, message: Message, context: Context[Any]) -> Message:
        tokens, language = result_tokens(context.profile), context.language
        if files := message.files:
            share = max(tokens // len(files), MIN_FILE_TOKENS)
            shown = [f.with_text(_clipped(f.text or "", _id_of(f), share, language)) for f in files]
            return replace(message, content=with_files(message.content, shown, language), files=())
        if message.call is None or message.kind != "said":
            return message
        text = _clipped(message.content, message.call.id, tokens, language)
        return message if text is message.content else replace(message, content=text)


def _clipped(text: str, result_id: str, tokens: int, language: Language) -> str:
    if estimate_tokens(text) <= tokens:
        return text
    head, tail = start_of(text, tokens // 3), end_of(text, tokens // 6)
    missing = len(text) - len(head) - len(tail)
    facts = {"missing": missing, "total": len(text), "id": result_id, "start": len(head)}
    return head + say(language, "clipped", **facts) + tail


def _id_of(file: File) -> str:
    return file.digest[:16]


@tool(read_only=True)
async def read_result(id: str, context: Context[Any], start: int = 0, search: str = "") -> str:  # noqa: A002
    """Read or search a result that was shown cut short."""
    if (text := _text_of(id, context)) is None and context.thread:
        await context.thread.aload()
        text = _text_of(id, context)
    if text is None:
        raise ToolError(say(context.language, "no_such_result", id=id))
    if context.thread and context.thread.untrusted:
        events = at_hand(context.thread.log)  # a result's event is in memory if its message is
        marked = (e.call.id for e in events if e.type == "call_finished" and e.untrusted)
        if any(id in (each, late_id(each)) for each in marked):
            context.mark_untrusted()
    tokens, start = result_tokens(context.profile) * 3 // 4, max(start, 0)
    if search:
        return _search(text, search, start, tokens, context.language)
    end = start + len(page := start_of(text[start : start + tokens * 3], tokens))
    rest = "read_on" if end < len(text) else "read_to_the_end"
    return f"{page}\n{say(context.language, rest, start=start, end=end, total=len(text))}"


def _text_of(name: str, context: Context[Any]) -> str | None:
    """The result or the file with that id, if it is among the messages in memory."""
    messages = at_hand(context.transcript)
    results = (m.content for m in reversed(messages) if m.call and m.call.id == name)
    files = (f.text or "" for m in messages for f in m.files if _id_of(f) == name)
    return next(itertools.chain(results, files), None)


_LISTED = FunctionTool(read_result)
_UNLISTED = _LISTED.unlisted()


def _search(text: str, words: str, start: int, tokens: int, language: Language) -> str:
    matches = re.compile(re.escape(words), re.IGNORECASE).finditer(text, start)
    places = [match.start() for match in itertools.islice(matches, MAX_MATCHES + 1)]
    share = min(tokens // max(len(places), 1), 150)
    lines = [
        say(language, "match_at", place=place)
        + end_of(text[max(place - share, 0) : place], share // 3)
        + start_of(text[place : place + share * 2], share // 2)
        for place in places[:MAX_MATCHES]
    ]
    if len(places) > MAX_MATCHES:
        lines.append(say(language, "more_matches", start=places[-1]))
    return "\n".join(lines) or say(language, "no_match", words=words)
